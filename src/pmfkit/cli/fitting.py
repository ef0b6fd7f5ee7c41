"""Commands that make a model."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pmfkit.cli.options import (
    ClusterOptions,
    FeatureOptions,
    FitOptions,
    MethodOptions,
    ModelPath,
    RatingsOptions,
    RatingsPath,
    grouped,
)
from pmfkit.cli.output import Output, note
from pmfkit.errors import PmfkitError

if TYPE_CHECKING:
    from pmfkit.model import Model

NewModelPath = Annotated[str, typer.Option("--output", "-o", metavar="MODEL", help="Where to write the model.")]


@grouped
def fit(
    ratings: RatingsPath,
    output: NewModelPath,
    fitting: FitOptions,
    features: FeatureOptions,
    method: MethodOptions,
    reading: RatingsOptions,
    machines: ClusterOptions,
    checkpoint: Annotated[
        str | None, typer.Option(metavar="FILE", help="Save progress here. Run the same command again to resume.")
    ] = None,
) -> None:
    """Fit a model to a ratings file."""
    import pmfkit
    from pmfkit.data import check_output

    chosen, inputs = method.build(), [ratings, *features.paths]
    check_output(output, inputs)
    if checkpoint is not None:
        check_output(checkpoint, inputs)
        if Path(checkpoint).expanduser().resolve() == Path(output).expanduser().resolve():
            raise PmfkitError("--checkpoint and --output must be different files")
    with machines.connect(fitting.threads, chosen) as cluster:
        data = reading.read(ratings, fitting.quiet, cluster)
        keywords: dict[str, Any] = fitting.keywords | ({"backend": cluster, "threads": None} if cluster else {})
        model = pmfkit.fit(data, chosen, **features.read(), **keywords, checkpoint=checkpoint)
    _save(model, output, fitting.quiet)
    if checkpoint is not None and os.path.isfile(place := os.path.expanduser(checkpoint)):
        os.remove(place)


@grouped
def update(
    model: ModelPath,
    output: NewModelPath,
    fitting: FitOptions,
    features: FeatureOptions,
    reading: RatingsOptions,
    ratings: Annotated[str | None, typer.Argument(metavar="[RATINGS]", help="New or changed ratings.")] = None,
    refit: Annotated[bool, typer.Option("--refit", help="Then fit in full, starting from the updated model.")] = False,
) -> None:
    """Merge new ratings, users and items into a model."""
    import pmfkit
    from pmfkit.data import check_output

    check_output(output, [model, ratings, *features.paths])
    if not (ratings or refit or any(features.paths)):
        raise PmfkitError("there is nothing to add: give ratings, features or --refit")
    if fitting.scale and not refit:
        raise PmfkitError("--scale can change only with --refit")
    old, tables = pmfkit.load(model), features.read()
    new = old.update(None if ratings is None else reading.read(ratings, fitting.quiet), **tables)
    if refit:
        new = pmfkit.fit(new.ratings, start=new, **tables, **fitting.keywords)
    _save(new, output, fitting.quiet)


def _save(model: "Model", path: str, quiet: bool) -> None:
    model.save(path)
    if not quiet:
        learned = model.summary()
        if model.fitted.has_ratings:
            note(f"Noise {learned.noise_std:.3g}; {learned.effective_rank} of {learned.rank} dimensions in use")
        note(f"Saved {path}: {learned.ratings:,} ratings, {learned.users:,} users, {learned.items:,} items")


@grouped
def complete(
    table: Annotated[str, typer.Argument(metavar="TABLE", help="A table with a header, row names first, and blanks.")],
    output: Output,
    fitting: FitOptions,
    method: MethodOptions,
    stds: Annotated[str | None, typer.Option(metavar="FILE", help="Write each filled cell's spread here.")] = None,
    same_units: Annotated[bool, typer.Option("--same-units", help="All columns are on one scale.")] = False,
) -> None:
    """Fill the blanks of a table of numbers."""
    import pmfkit

    chosen, spreads = method.build(), Output(stds)
    output.check(table)
    spreads.check(table)
    if stds and output.path and Path(stds).resolve() == Path(output.path).resolve():
        raise PmfkitError("--stds and --output must be different files")
    cells = pmfkit.read_features(table, id=1)
    names = cells.drop_in_place(cells.columns[0])
    result = pmfkit.complete(cells, chosen, same_units=same_units, **fitting.keywords)
    output.table([result.values.clone().insert_column(0, names)])
    if stds is not None:
        spreads.table([result.stds.clone().insert_column(0, names)])
