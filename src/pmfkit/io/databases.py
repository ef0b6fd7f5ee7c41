"""A table or a view of a SQLite file."""

import contextlib
import sqlite3
from dataclasses import replace
from pathlib import Path

from pmfkit.errors import PmfkitError
from pmfkit.io import unpacking
from pmfkit.io.frames import memory_table
from pmfkit.io.table import Table
from pmfkit.io.terminal import first_line, quoted

_TABLES = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*' ORDER BY name"


def sqlite_table(name: str, path: Path | None, member: str | None, wanted: str) -> Table:
    """Read the table or view `member`, or else the one whose name suggests `wanted`. The file is opened read-only."""
    if path is None:
        raise PmfkitError(f"{name} is a SQLite database, which is read only from its own file: pass that file's path")
    try:
        with contextlib.closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            titles = [row[0] for row in database.execute(_TABLES)]
            title = unpacking.choose(name, titles, member, wanted, "member")
            escaped_title = title.replace('"', '""')
            table = memory_table(database.execute(f'SELECT * FROM "{escaped_title}"'), name)
    except sqlite3.Error as error:
        raise PmfkitError(f"cannot read {name} as a SQLite database: {first_line(error)}") from None
    return replace(table, format=f"SQLite table {quoted(title)}")
