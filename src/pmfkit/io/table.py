"""The form in which every source reaches the readers: columns of cells, loaded a part at a time."""

import bisect
import itertools
import os
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from pmfkit.errors import PmfkitError
from pmfkit.io.terminal import quoted

SAMPLE_ROWS = 1000
PART_ROWS = 1 << 20
PLAIN_ID = pl.UInt32
"""The type to try for ids. It is granted only if no id has a sign or leading zeros."""
Kind = type[pl.DataType] | None


@dataclass(kw_only=True)
class Table:
    """Rows and columns whose meaning is not yet known. Frames name their columns "0", "1" and so on."""

    name: str
    format: str
    header: list[str] | None
    sample: pl.DataFrame
    """The first rows, from which the columns' roles are judged."""
    sizes: list[int]
    """The number of rows in each part, empty ones included."""
    load: Callable[[int, Mapping[int, Kind]], pl.DataFrame]
    """Loads some columns of one part. Each column comes with a type to try, or None, which only saves time."""
    place: Callable[[int], str] = lambda row: f"row {row + 1}"
    """Says where a row is in the source, for a message."""
    first_line: int = 1
    """In text, the line of the first row."""
    textual: bool = False
    """The cells have no types, so that "7" may be a number."""
    is_matrix: bool = False
    """The columns were made here, from the rows, columns and cells of a matrix."""
    index_levels: int = 0
    """How many of the first columns are a pandas frame's index."""
    uncounted: int = 0
    """1 if the first column is an unnamed index of whole numbers. Its file has it last, so options number it last."""
    decimal: str | None = None
    skipped: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    overflows: list[PmfkitError] = field(default_factory=list)
    """In a table of titles: a loaded row had too many cells, which went into its last. Only a title may do that."""
    scan: pl.LazyFrame | None = None
    """For Parquet on disk: the plan by which another process can read any of the rows."""

    @classmethod
    def of(cls, frame: pl.DataFrame | pl.LazyFrame, name: str, format: str, **fields: Any) -> Table:
        """Make a table over a frame, or over a scan of a file. `fields` sets any of its other fields."""
        header = frame.collect_schema().names()
        rows = frame.lazy().select(pl.nth(index).alias(str(index)) for index in range(len(header)))
        height = rows.select(pl.len()).collect().item() if header else 0

        def load(part: int, columns: Mapping[int, Kind]) -> pl.DataFrame:
            return rows.select(map(str, columns)).slice(part * PART_ROWS, PART_ROWS).collect()

        sizes = [min(PART_ROWS, height - start) for start in range(0, height, PART_ROWS)]
        fields = {"header": header, "sample": rows.head(SAMPLE_ROWS).collect(), **fields}
        return cls(name=name, format=format, sizes=sizes, load=load, **fields)

    @classmethod
    def joined(cls, tables: list[Table], name: str, format: str) -> Table:
        """Make one table of the rows of `tables`, which have the same columns, one after another."""
        parts = [(table, part) for table in tables for part in range(len(table.sizes))]
        starts = list(itertools.accumulate((sum(table.sizes) for table in tables), initial=0))

        def place(row: int) -> str:
            at = bisect.bisect_right(starts, row) - 1
            return f"{os.path.basename(tables[at].name)}, {tables[at].place(row - starts[at])}"

        return replace(
            tables[0],
            name=name,
            format=format,
            sample=pl.concat(table.sample for table in tables).head(SAMPLE_ROWS),
            sizes=[table.sizes[part] for table, part in parts],
            load=lambda at, columns: parts[at][0].load(parts[at][1], columns),
            place=place,
            skipped=dict(sum((Counter(table.skipped) for table in tables), Counter())),
        )

    def between(self, start: int, stop: int) -> Table:
        """Return a table of some rows of a scan.

        It keeps the same sample, and errors give a row's place in the whole.
        """
        assert self.scan is not None
        rows = self.scan.slice(start, stop - start)
        return Table.of(
            rows,
            self.name,
            self.format,
            sample=self.sample,
            decimal=self.decimal,
            place=lambda row: self.place(start + row),
        )

    @property
    def width(self) -> int:
        return self.sample.width

    def whole(self, columns: list[int] | range) -> pl.DataFrame:
        """Load all the rows of `columns` into one frame."""
        parts = [self.load(part, dict.fromkeys(columns)) for part in range(len(self.sizes))]
        return pl.concat(parts or [self.sample.select(map(str, columns))])

    def label(self, column: int) -> str:
        """Name a column for a message: by its header, or else by its number."""
        return quoted(self.header[column]) if self.header and self.header[column] else f"column {self.number(column)}"

    def number(self, column: int) -> int:
        """Return the number, counted from 1, by which an option names `column`."""
        return (column - self.uncounted) % self.width + 1

    def fault(self, row: int, column: int, problem: str) -> PmfkitError:
        """Make the error for one cell, which says where that cell is."""
        label = "" if self.is_matrix else f", column {self.label(column).removeprefix('column ')}"
        return PmfkitError(f"{self.name}, {self.place(int(row))}{label}: {problem}")
