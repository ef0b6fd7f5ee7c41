"""`pmfkit update`"""

from typing import Annotated

import typer

import pmfkit
from pmfkit.cli.shared.fitting import FitOptions, Lists, NewModelPath, check_model_output, save_model
from pmfkit.cli.shared.groups import grouped
from pmfkit.cli.shared.options import ModelPath
from pmfkit.cli.shared.reading import FeatureOptions, RatingsOptions
from pmfkit.errors import PmfkitError


@grouped
def update(
    model: ModelPath,
    output: NewModelPath,
    fitting: FitOptions,
    reading: RatingsOptions,
    features: FeatureOptions,
    ratings: Annotated[str | None, typer.Argument(metavar="[RATINGS]", help="New or changed ratings.")] = None,
    refit: Annotated[bool, typer.Option("--refit", help="Then fit in full, starting from the updated model.")] = False,
    lists: Lists = True,
) -> None:
    """Merge new ratings, users and items into a model. -o may be MODEL itself, which is replaced atomically."""
    check_model_output("--output", output, [ratings, *features.paths])
    if not (ratings or refit or any(features.paths)):
        raise PmfkitError("there is nothing to add: give ratings, features or --refit")
    if fitting.scale and not refit:
        raise PmfkitError("--scale can change only with --refit")
    old = pmfkit.load(model)
    tables = features.read()
    added = None if ratings is None else reading.like(old).read(ratings, fitting.quiet)
    new = old.update(added, **tables)
    if refit:
        new = pmfkit.fit(new.ratings, start=new, **tables, **fitting.keywords)
    save_model(new, output, fitting.quiet, lists)
