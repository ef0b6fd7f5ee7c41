"""Parquet and Arrow data as tables, with the index that pandas saved in them as their first columns."""

import contextlib
import json
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from pmfkit.errors import PmfkitError
from pmfkit.io.table import Table
from pmfkit.io.terminal import first_line
from pmfkit.io.unpacking import Data

PATH = "\0path"
_UNNAMED = "__index_level_0__"  # What pandas calls the column of an index that has no name.
_ANY_ZONE = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"


class _ZoneCheck:
    """Polars cannot open Parquet with a time zone such as +05:30, unless a variable turns off its check of zones."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.readers = 0
        self.callers_value: str | None = None

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        """Turn the check off within this context. The variable is process-wide, so the last thread out puts it back."""
        with self.lock:
            if not self.readers:
                self.callers_value = os.environ.get(_ANY_ZONE)
                os.environ[_ANY_ZONE] = "1"
            self.readers += 1
        try:
            yield
        finally:
            with self.lock:
                self.readers -= 1
                if not self.readers and self.callers_value is None:
                    del os.environ[_ANY_ZONE]
                elif not self.readers and self.callers_value is not None:
                    os.environ[_ANY_ZONE] = self.callers_value


zone_check = _ZoneCheck()


@dataclass(frozen=True)
class SavedIndex:
    """A frame's index, as the metadata that pandas writes describes it."""

    columns: tuple[str, ...] = ()
    labels: range | None = None
    """Evenly spaced labels, such as the ids 1 to 1,682, are in the metadata alone, and in no column."""

    @classmethod
    def of(cls, metadata: str | bytes | None, rows: pl.LazyFrame) -> SavedIndex:
        """Read the index from pandas's metadata.

        Other programs keep the metadata when they drop rows or columns, so it counts only if it fits `rows`.
        """
        try:
            levels = json.loads(metadata or "{}").get("index_columns", [])
        except ValueError, AttributeError:  # It is not pandas's after all.
            levels = []
        present = rows.collect_schema().names()
        match levels:
            case [{"kind": "range", "name": name, "start": start, "stop": stop, "step": step}]:
                labels = range(start, stop, step)
                column = _UNNAMED if name is None else str(name)
                is_default = name is None and (start, step) == (0, 1)
                if is_default or column in present or len(labels) != rows.select(pl.len()).collect().item():
                    return cls()
                return cls((column,), labels)
            case _:
                return cls(tuple(level for level in levels if level in present))

    def added_to(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """Return `rows` with a column for the index's labels, if those are in the metadata alone."""
        if self.labels is None:
            return rows
        position = pl.col(self.columns[0]).cast(pl.Int64)
        return rows.with_row_index(self.columns[0]).with_columns(position * self.labels.step + self.labels.start)


def scan(parquet: Path | bytes | list[Path], with_paths: bool = False) -> pl.LazyFrame:
    """Scan Parquet files lazily, with zoned times in UTC. `with_paths` adds each row's file, in the column `PATH`."""
    rows = pl.scan_parquet(
        parquet, glob=False, hive_partitioning=False, include_file_paths=PATH if with_paths else None
    )
    schema = rows.collect_schema()
    # Polars cannot load a 256-bit decimal, which must not keep the other columns from being read.
    wide = [name for name, kind in schema.items() if isinstance(kind, pl.Decimal) and kind.precision > 38]
    zoned = [name for name, kind in schema.items() if isinstance(kind, pl.Datetime) and kind.time_zone]
    return rows.drop(wide).with_columns(pl.selectors.by_name(zoned).dt.convert_time_zone("UTC"))


def saved_index(parquet: Path | bytes) -> SavedIndex:
    return SavedIndex.of(pl.read_parquet_metadata(parquet).get("pandas"), scan(parquet))


def parquet_table(parquet: Path | bytes, name: str) -> Table:
    index = saved_index(parquet)
    return indexed_table(index.added_to(scan(parquet)), index.columns, name, "Parquet", isinstance(parquet, Path))


def feather_table(data: Data, name: str) -> Table:
    """Read an Arrow IPC file, also called Feather. PyArrow reads it, since Polars does not give its metadata."""
    import pyarrow as pa

    try:
        return arrow_table(pa.ipc.open_file(pa.py_buffer(data)).read_all(), name, "Arrow")
    except pa.ArrowException as error:
        raise PmfkitError(f"cannot read {name}: {first_line(error)}") from None


def arrow_table(source: Any, name: str, format: str) -> Table:
    """Make a table of any object that offers its rows as a stream of Arrow data."""
    import pyarrow as pa

    try:
        table = pa.table(source)
    except pa.ArrowException as error:
        raise PmfkitError(f"cannot read {name}: {first_line(error)}") from None
    for at, field in enumerate(table.schema):
        if pa.types.is_timestamp(field.type) and field.type.tz:
            table = table.set_column(at, field.name, table[at].cast(pa.timestamp(field.type.unit, "UTC")))
    rows = pl.DataFrame(table).lazy()
    index = SavedIndex.of((table.schema.metadata or {}).get(b"pandas"), rows)
    return indexed_table(index.added_to(rows), index.columns, name, format, on_disk=False)


def indexed_table(rows: pl.LazyFrame, index: tuple[str, ...], name: str, format: str, on_disk: bool) -> Table:
    """Make a table of `rows` with the columns `index` first, which is where a pandas frame has them."""
    schema = rows.collect_schema()
    order = [*index, *(column for column in schema if column not in index)]
    rows = rows.select(pl.selectors.by_name(order))
    return Table.of(
        rows,
        name,
        format,
        header=["" if column == _UNNAMED and column in index else column for column in order],
        index_levels=len(index),
        uncounted=int(index == (_UNNAMED,) and schema[_UNNAMED].is_integer()),
        scan=rows if on_disk else None,
    )
