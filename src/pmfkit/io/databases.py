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
    """`member`, or the one whose name says `wanted`. The file is opened only to read."""
    if path is None:
        raise PmfkitError(f"{name} is a SQLite database, which is read only from its own file: pass that file's path")
    try:
        with contextlib.closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            title = unpacking.choose(name, [row[0] for row in database.execute(_TABLES)], member, wanted, "member")
            table = memory_table(database.execute('SELECT * FROM "{}"'.format(title.replace('"', '""'))), name)
    except sqlite3.Error as error:
        raise PmfkitError(f"cannot read {name} as a SQLite database: {first_line(error)}") from None
    return replace(table, format=f"SQLite table {quoted(title)}")
