"""Results go to stdout: a table for a terminal, CSV for a pipe, or JSON. Notes go to stderr."""

import json
import math
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pmfkit.errors import PmfkitError
from pmfkit.io.files import check_output, checked_path
from pmfkit.io.terminal import printable

if TYPE_CHECKING:
    import polars as pl

_TERMINAL_ROWS = 500


def note(text: str) -> None:
    """Print a line to stderr, with its control characters escaped."""
    print(printable(text), file=sys.stderr)


@dataclass(frozen=True)
class Output:
    """The flags that say where a command's result goes, and the writing of it."""

    path: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Write here: .csv, .tsv, .parquet, .json, .jsonl or .xlsx, or - to print.",
        ),
    ] = None
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False

    @property
    def file(self) -> str | None:
        """The path to write to, or None for standard output."""
        return None if self.path == "-" else self.path

    @property
    def is_terminal(self) -> bool:
        """Whether the result is for a person to read, and not for a file, a pipe or JSON."""
        return self.path is None and not self.as_json and sys.stdout.isatty()

    def check(self, *inputs: str | None) -> None:
        """Check, before any work, that the file can be written and is none of the `inputs`."""
        if self.file is not None:
            from pmfkit.io.writing import writer_for

            if self.as_json and not self.file.lower().endswith(".json"):
                raise PmfkitError("--output goes by the file's extension: name a .json file, or leave out --json")
            writer_for(self.file)
            check_output(self.file, inputs)

    def table(self, frames: Iterable[pl.DataFrame], titles: pl.DataFrame | None = None) -> None:
        """Write a table that comes in batches of rows, with `titles` beside its items.

        A terminal gets its first rows.
        """
        from pmfkit.data import Titles, write_csv, write_json, write_table
        from pmfkit.io.writing import flattened

        if titles is not None:
            frames = map(Titles(titles).beside, frames)
        if self.file is not None:
            write_table(frames, self.file)
        elif not self.is_terminal:
            write = write_json if self.as_json else write_csv
            write(frames, sys.stdout.buffer)
        else:
            frames = iter(frames)
            first = next(frames)
            show(flattened(first.head(_TERMINAL_ROWS)))
            if len(first) > _TERMINAL_ROWS or next(frames, None) is not None:
                note(f"Only the first {_TERMINAL_ROWS} rows are shown. For all of them, use -o FILE or a pipe.")

    def record(self, figures: dict[str, Any], tables: dict[str, pl.DataFrame] | None = None) -> None:
        """Write named figures: as a JSON object, as one row of a table, or as a list for a terminal.

        The `tables` go into the JSON object and below the list. A row has no room for them.
        """
        import polars as pl

        tables = tables or {}
        if self.file is None and self.as_json:
            finite = {name: None if isinstance(v, float) and math.isinf(v) else v for name, v in figures.items()}
            print(json.dumps(finite | {name: table.to_dicts() for name, table in tables.items()}, indent=2))
        elif not self.is_terminal:
            row = {name: "; ".join(value) if isinstance(value, list) else value for name, value in figures.items()}
            self.table([pl.DataFrame([row])])
        else:
            shown = {name: _cell(value) for name, value in figures.items() if value not in (None, [])}
            show(pl.DataFrame({"figure": list(shown), "value": list(shown.values())}))
            for name, table in tables.items():
                show(table, name.replace("_", " "))


def check_different(names: str, *paths: str) -> None:
    """Refuse `paths` if two of them lead to one file. `names` is what the error calls them."""
    if len({os.path.realpath(checked_path(path)) for path in paths}) < len(paths):
        raise PmfkitError(f"{names} must be different files")


def write_together(tables: list[tuple[Output, pl.DataFrame]]) -> None:
    """Write each table to its output, so that after a failure none of the files has changed."""
    from pmfkit.io.writing import write_tables

    for output, frame in tables:
        if output.file is None:
            output.table([frame])
            sys.stdout.flush()
    write_tables((frame, output.file) for output, frame in tables if output.file is not None)


def show(frame: pl.DataFrame, title: str | None = None) -> None:
    """Print a table for a terminal. Cells are plain text: no markup or control character in them has any effect."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, title=title, title_justify="left", title_style="bold", pad_edge=False)
    for column in frame:
        justify: Any = "right" if column.dtype.is_numeric() else "left"
        table.add_column(Text(printable(column.name)), justify=justify, overflow="fold")
    for row in frame.iter_rows():
        table.add_row(*(Text(printable(_cell(value))) for value in row))
    Console(highlight=False).print(table)


def _cell(value: Any) -> str:
    """Format a value for a terminal's table."""
    if isinstance(value, float):
        return f"{value:.3f}" if 0.01 <= abs(value) < 1e6 else f"{value:.3g}"
    if isinstance(value, list):
        return "; ".join(value)
    return "" if value is None else str(value)
