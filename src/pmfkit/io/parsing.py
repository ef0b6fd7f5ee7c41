"""Parse some whole lines of delimited text into a frame with one row for each line.

Polars parses regular text. What it refuses, or might read wrongly, goes to the slower `csv` module.
"""

import contextlib
import csv
import io
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from pmfkit.errors import PmfkitError
from pmfkit.io import dialect
from pmfkit.io.formulas import unescaped
from pmfkit.io.options import option
from pmfkit.io.table import PLAIN_ID, Kind


@dataclass(frozen=True)
class Parser:
    """Parses the parts of one delimited file, whose separator, width and header are already known."""

    name: str
    separator: str
    width: int
    span: int
    """The usual number of cells in a line, which is more than `width` if lines end in separators."""
    header: list[str] | None
    overflows: list[PmfkitError] | None
    """If this is a list, a row with too many cells is noted in it, and keeps them in its last."""

    def schema(self, types: Mapping[int, Kind]) -> dict[str, type[pl.DataType]]:
        """Return the type of each cell of a line: the one in `types`, or else text."""
        return {str(column): types.get(column) or pl.String for column in range(self.span)}

    def parse(self, lines: memoryview, line: int, size: int, types: Mapping[int, Kind]) -> pl.DataFrame:
        """Parse `size` lines, of which the first is the file's `line`, and return the columns in `types`."""
        # With a line of names in front, Polars neither counts columns on a blank line nor sees magic bytes.
        names = self.separator.join(self.schema({})).encode() + b"\n"
        text = dialect.with_doubled_quotes(b"".join([names, lines]), self.separator)
        frame = self._parse_with_polars(text, size, types)
        if frame is None:
            frame = self._parse_with_csv(text[len(names) :], line, size)
        if self.header and frame.dtypes[0] == pl.String and (frame[:, 0].fill_null("") == self.header[0]).any():
            cells = (pl.nth(at).cast(pl.String).str.strip_chars().fill_null("") for at in range(self.width))
            repeat = pl.all_horizontal(cell == name for cell, name in zip(cells, self.header, strict=True))
            frame = frame.select(pl.when(~repeat).then(pl.all()))  # Files that were joined end to end.
        frame = frame.select(map(str, types))
        return frame.with_columns(unescaped(pl.col(pl.String))) if b"'" in text else frame

    def _parse_with_polars(self, text: bytes, size: int, types: Mapping[int, Kind]) -> pl.DataFrame | None:
        """Parse text quickly, or return None if Polars refuses it or might read it wrongly."""
        delimiter = dialect.delimiter_of(self.separator)
        quote = '"' if delimiter == self.separator and b'"' in text else None
        if self.separator == " ":
            if any(padding in text for padding in (b"  ", b"\t", b"\n ")):
                return None
        elif quote and any(padding + b' "' in text for padding in (delimiter.encode(), b"\n", b" ")):
            return None
        if delimiter != self.separator:
            text = text.replace(self.separator.encode(), delimiter.encode())
        if PLAIN_ID in types.values() and _has_padded_number(text, delimiter):
            types = {column: kind for column, kind in types.items() if kind != PLAIN_ID}
        schemas = [self.schema(types)]
        if any(types.values()):  # If the types do not fit, text will.
            schemas.append(self.schema({}))
        for schema in schemas:
            with contextlib.suppress(pl.exceptions.PolarsError):
                frame = pl.read_csv(text, separator=delimiter, quote_char=quote, schema=schema)
                surplus = any(frame[:, column].count() for column in range(self.width, self.span))
                return frame if frame.height == size and not surplus else None
        return None

    def _parse_with_csv(self, text: bytes, line: int, size: int) -> pl.DataFrame:
        """Parse text with the `csv` module, into `size` rows. A cell that spans lines is followed by blank rows.

        A cell that spans lines is followed by blank rows.
        """

        def fault(row: int, problem: str) -> PmfkitError:
            return PmfkitError(f"{self.name}, line {line + row}: {problem}")

        try:
            lines = io.StringIO(text.decode(), newline=None).readlines()
        except UnicodeDecodeError as error:
            problem = f"the text is not UTF-8: set {option('encoding')}, for instance to cp1252"
            raise fault(text.count(b"\n", 0, error.start), problem) from None
        reader = dialect.records(lines, self.separator)
        blank = [""] * self.width
        rows: list[dialect.Row] = []
        try:
            for row in reader:
                if reader.line_num > len(rows) + 1 or (row and row[-1].endswith("\n")):
                    # A cell may span lines only if properly quoted: a stray quote must not swallow rows.
                    list(dialect.records(lines[len(rows) : reader.line_num], self.separator, strict=True))
                if any(map(str.strip, row[self.width :])):
                    advice = "put quotes around a cell that holds the separator"
                    surplus = fault(
                        len(rows), f"{len(dialect.trimmed(row))} cells where {self.width} are expected; {advice}"
                    )
                    *first, rest = lines[len(rows)].rstrip("\n").split(self.separator, self.width - 1)
                    if self.overflows is None or rest.startswith('"') or first != row[: self.width - 1]:
                        raise surplus
                    if not self.overflows:  # The first is enough.
                        self.overflows.append(surplus)
                    row = [*first, rest]
                rows.append((row + blank)[: self.width])
                rows += [blank] * (reader.line_num - len(rows))
        except csv.Error:
            limit = csv.field_size_limit()
            raise fault(len(rows), f"a quote is not closed, or a cell has over {limit:,} characters") from None
        columns = zip(*rows, *[blank] * (size - len(rows)), strict=True)
        return pl.DataFrame({str(at): pl.Series(cells, dtype=pl.String) for at, cells in enumerate(columns)}).select(
            pl.all().replace("", None)
        )


def _has_padded_number(text: bytes, delimiter: str) -> bool:
    """Whether a cell may be like 007 or +7, which as an id is not 7."""
    everything = np.frombuffer(text, np.uint8)
    step = 1 << 18  # Pieces this small stay in the cache.
    for at in range(0, len(text), step):
        codes = everything[at : at + step + 2]
        padded = codes[:-2] <= ord(",")  # A line end, a quote or a space may also come before a cell.
        if delimiter > ",":
            padded |= codes[:-2] == ord(delimiter)
        padded &= codes[1:-1] == ord("0")
        padded &= codes[2:] >= ord("0")
        if padded.any() and (codes[2:][padded] <= ord("9")).any():
            return True
    return b"+" in text
