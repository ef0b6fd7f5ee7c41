"""`pmfkit predict`"""

from typing import Annotated

import typer

import pmfkit
from pmfkit.cli.shared.groups import grouped
from pmfkit.cli.shared.options import Items, Level, ModelPath, Noise, Rates, Users, visitor
from pmfkit.cli.shared.output import Output
from pmfkit.cli.shared.pairs import TimedPairsOptions, Times
from pmfkit.cli.shared.reading import TitleOptions
from pmfkit.errors import PmfkitError


@grouped
def predict(
    model: ModelPath,
    output: Output,
    titles: TitleOptions,
    reading: TimedPairsOptions,
    pairs: Annotated[
        str | None, typer.Argument(metavar="[PAIRS]", help="A file of users, items and perhaps times, or -.")
    ] = None,
    users: Users = None,
    items: Items = None,
    times: Times = None,
    rates: Rates = None,
    level: Level = 0.9,
    noise: Noise = True,
    probabilities: Annotated[bool, typer.Option("--probabilities", help="Add each rating value's chance.")] = False,
    at_least: Annotated[float | None, typer.Option(metavar="RATING", help="Add the chance of at least this.")] = None,
) -> None:
    """Predict ratings, with intervals."""
    output.check(model, pairs, titles.titles_path)
    is_one_source = not (users or items or rates) if pairs else bool(items and (users or rates))
    if not is_one_source:
        raise PmfkitError("give a file of pairs, or --item with --user or --rate")
    fitted = pmfkit.load(model)
    if rates:
        if probabilities or at_least is not None or times:
            raise PmfkitError("--probabilities, --at-least and --time are not supported with --rate")
        table = fitted.predict_for(visitor(fitted, rates, users), items, level, noise=noise)
    else:
        who, what, when = (users, items, times) if pairs is None else reading.read(pairs, fitted, times)
        table = fitted.predict(who, what, level, times=when, noise=noise)
        thresholds: list[float | None] = [None] if probabilities else []  # None asks for each rating value's chance.
        if at_least is not None:
            thresholds.append(at_least)
        for threshold in thresholds:
            table = table.hstack(fitted.probabilities(who, what, threshold, times=when).drop("user", "item"))
    output.table([table], titles.read_for(fitted))
