"""`pmfkit draws`"""

from typing import Annotated

import typer

import pmfkit
from pmfkit.cli.shared.groups import grouped
from pmfkit.cli.shared.options import Items, ModelPath, Noise, Seed, Users
from pmfkit.cli.shared.output import Output
from pmfkit.cli.shared.pairs import Pairs, TimedPairsOptions, Times, check_one_source
from pmfkit.errors import silenced


@grouped
def draws(
    model: ModelPath,
    output: Output,
    reading: TimedPairsOptions,
    pairs: Pairs = None,
    users: Users = None,
    items: Items = None,
    times: Times = None,
    n: Annotated[int, typer.Option("-n", help="How many draws.")] = 100,
    noise: Noise = True,
    seed: Seed = 0,
) -> None:
    """Draw the ratings of some pairs jointly from the posterior."""
    import polars as pl

    output.check(model, pairs)
    check_one_source(pairs, users, items)
    fitted = pmfkit.load(model)
    who, what, when = (users, items, times) if pairs is None else reading.read(pairs, fitted, times)
    drawn = fitted.draws(who, what, n, times=when, noise=noise, seed=seed)
    with silenced():
        asked = fitted.predict(who, what).select("user", "item")
    output.table(
        asked.select(pl.lit(k).alias("draw"), pl.all(), rating=pl.Series(row)) for k, row in enumerate(drawn, 1)
    )
