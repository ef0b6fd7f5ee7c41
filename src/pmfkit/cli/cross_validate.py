"""`pmfkit cross-validate`"""

from typing import Annotated

import typer

import pmfkit
from pmfkit.cli.shared.fitting import FitOptions
from pmfkit.cli.shared.groups import grouped
from pmfkit.cli.shared.methods import MethodOptions
from pmfkit.cli.shared.options import Count, Level, RatingsPath
from pmfkit.cli.shared.output import Output
from pmfkit.cli.shared.reading import FeatureOptions, RatingsOptions


@grouped
def cross_validate(
    ratings: RatingsPath,
    output: Output,
    fitting: FitOptions,
    method: MethodOptions,
    reading: RatingsOptions,
    features: FeatureOptions,
    k: Annotated[int, typer.Option("-k", "--folds", help="How many folds.")] = 5,
    level: Level = 0.9,
    n: Count = 10,
) -> None:
    """Fit and evaluate on each of k folds."""
    import polars as pl

    chosen = method.build()
    output.check(ratings, *features.paths)
    data = reading.read(ratings, fitting.quiet)
    options = features.read() | fitting.keywords
    table = pmfkit.cross_validate(data, chosen, k=k, level=level, n=n, **options)
    if output.is_terminal:  # A row for each figure is what fits on a screen.
        figures = table.drop("fold", "level", "n").cast(pl.Float64)
        names = [*(f"fold {fold}" for fold in table["fold"]), "mean"]
        table = figures.vstack(figures.mean()).transpose(include_header=True, header_name="figure", column_names=names)
    output.table([table])
