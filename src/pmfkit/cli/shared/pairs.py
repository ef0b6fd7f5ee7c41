"""The pairs that a command is asked about, and their times."""

from dataclasses import dataclass
from typing import Annotated

import typer

import pmfkit
from pmfkit.cli.shared.groups import given, option
from pmfkit.cli.shared.reading import COLUMN, PairsOptions
from pmfkit.errors import PmfkitError

Times = Annotated[
    list[str] | None, typer.Option("--time", metavar="TIME", help="When the rating is given: one for all, or one each.")
]
Pairs = Annotated[str | None, typer.Argument(metavar="[PAIRS]", help="A file of users and items, or -.")]


def check_one_source(pairs: str | None, users: list[str] | None, items: list[str] | None) -> None:
    if (users or items) if pairs else not (users and items):
        raise PmfkitError("give a file of pairs, or --user with --item")


@dataclass(frozen=True)
class TimedPairsOptions(PairsOptions):
    time_column: Annotated[str | None, option("Which column holds the times, or none.", COLUMN)] = None
    day_first: Annotated[bool | None, option("Whether 01/02/2024 is in February.")] = None

    def read(self, path: str, model: "pmfkit.Model", times: object) -> tuple[object, object, object]:
        """Users, items, and `times` or else the file's. A time column is looked for only if the model can use it."""
        default = None if model.has_time_effects and times is None else "none"
        table = pmfkit.read_pairs(path, **{"time": default, **given(self)})
        return table["user"], table["item"], table.get_column("time", default=None) if times is None else times
