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
    """Check that the pairs come either from a file or from both --user and --item."""
    is_one_source = not (users or items) if pairs else bool(users and items)
    if not is_one_source:
        raise PmfkitError("give a file of pairs, or --user with --item")


@dataclass(frozen=True)
class TimedPairsOptions(PairsOptions):
    time_column: Annotated[str | None, option("Which column holds the times, or none.", COLUMN)] = None
    day_first: Annotated[bool | None, option("Whether 01/02/2024 is in February.")] = None

    def read(self, path: str, model: pmfkit.Model, times: object) -> tuple[object, object, object]:
        """Read a file's users, items and times. `times`, if given, takes the place of the file's.

        A time column is looked for only if the model can use it.
        """
        default = None if model.has_time_effects and times is None else "none"
        table = pmfkit.read_pairs(path, **{"time": default, **given(self)})
        if times is None:
            times = table.get_column("time", default=None)
        return table["user"], table["item"], times
