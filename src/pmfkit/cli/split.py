"""`pmfkit split`"""

from typing import Annotated, Literal

import typer

import pmfkit
from pmfkit.cli.shared.groups import grouped
from pmfkit.cli.shared.options import Quiet, RatingsPath, Seed
from pmfkit.cli.shared.output import Output, check_different, note, write_together
from pmfkit.cli.shared.reading import RatingsOptions


@grouped
def split(
    ratings: RatingsPath,
    train_path: Annotated[str, typer.Argument(metavar="TRAIN", help="Where to write the training ratings.")],
    test_path: Annotated[str, typer.Argument(metavar="TEST", help="Where to write the test ratings.")],
    reading: RatingsOptions,
    test: Annotated[float, typer.Option(help="The share to hold out.")] = 0.1,
    by: Annotated[
        Literal["random", "user", "time"], typer.Option(help="Of all ratings, of each user's, or the latest.")
    ] = "random",
    seed: Seed = 0,
    quiet: Quiet = False,
) -> None:
    """Split a ratings file into training and test files."""
    outputs = Output(train_path), Output(test_path)
    for output in outputs:
        output.check(ratings)
    check_different("TRAIN and TEST", train_path, test_path)
    data = reading.read(ratings, quiet)
    parts = dict(zip(outputs, pmfkit.split(data, test, seed, by), strict=True))
    write_together([(output, part.to_frame()) for output, part in parts.items()])
    if not quiet:
        for output, part in parts.items():
            note(f"Wrote {len(part):,} ratings to {output.file or 'standard output'}")
