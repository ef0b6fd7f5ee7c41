"""Arguments and flags that several commands take."""

import re
from dataclasses import dataclass
from typing import Annotated

import typer

import pmfkit
from pmfkit.errors import PmfkitError

_RATE = re.compile(r"(?P<item>.*?)=(?P<rating>([<>]=)?[^=]*)", re.S)  # An item may hold "=", and so may "<=0.4".

ModelPath = Annotated[str, typer.Argument(metavar="MODEL", help="A file that `pmfkit fit` wrote.")]
RatingsPath = Annotated[str, typer.Argument(metavar="RATINGS", help="A ratings file, or - for standard input.")]
Count = Annotated[int, typer.Option("-n", help="The length of a list.")]
Level = Annotated[float, typer.Option(help="The probability that an interval holds the rating.")]
Order = Annotated[str, typer.Option("--by", metavar="ORDER", help="Rank by relevance or by rating.")]
Recency = Annotated[bool, typer.Option(help="With times: rank what comes next, and not for any time.")]
Novelty = Annotated[float, typer.Option(help="From 0 to 1: trade popularity for personal taste.")]
Repeats = Annotated[bool, typer.Option("--repeats", help="Allow the items that a user already has.")]
Noise = Annotated[bool, typer.Option(help="Of the rating, or with --no-noise of its underlying mean.")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress or notes.")]
Users = Annotated[list[str] | None, typer.Option("--user", metavar="ID", help="A user. Repeat it for more.")]
Items = Annotated[list[str] | None, typer.Option("--item", metavar="ID", help="An item. Repeat it for more.")]
Rates = Annotated[
    list[str] | None,
    typer.Option("--rate", metavar="ITEM=RATING", help="Ask for a visitor who gave this rating. Repeat it for more."),
]


@dataclass(frozen=True)
class ServerOptions:
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Any but loopback needs a token.")] = "127.0.0.1"
    port: Annotated[int, typer.Option(help="The port to listen on. 0 takes a free one.")] = 8000
    token: Annotated[
        str | None,
        typer.Option(
            envvar="PMFKIT_TOKEN", help="What requests must bear. The variable keeps it out of process lists."
        ),
    ] = None


def visitor(model: pmfkit.Model, rates: list[str], users: list[str] | None) -> dict[str, object] | list[str]:
    """Parse the --rate flags into a visitor's ratings by item. For a model of implicit feedback they are bare items."""
    if users:
        raise PmfkitError("--rate describes a visitor, so it cannot go with a user")
    if not model.has_ratings:
        return rates
    ratings: dict[str, object] = {}
    for rate in rates:
        if not (parts := _RATE.fullmatch(rate)):
            raise PmfkitError(f"--rate takes ITEM=RATING, not '{rate}'")
        ratings[parts["item"]] = numbers(parts["rating"])
    return ratings


def numbers(text: str) -> float | tuple[float, ...] | str:
    """Parse one number, or several between commas. Any other text is returned as it is, for the library to judge."""
    try:
        values = tuple(map(float, text.split(",")))
    except ValueError:
        return text
    return values if len(values) > 1 else values[0]
