"""Delimited text as a table.

The text is cut into parts that are parsed side by side. Polars parses a regular part. One that it refuses, or
might read wrongly, goes to the slower `csv` module. Either way a part has one row per line, so that a row's
number gives its line.
"""

import codecs
import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from pmfkit.data import dialect
from pmfkit.data.formulas import unescaped
from pmfkit.data.ids import PADDING
from pmfkit.data.options import FileOptions, option
from pmfkit.data.table import SAMPLE_ROWS, Table
from pmfkit.data.terminal import quoted
from pmfkit.data.unpacking import Data
from pmfkit.errors import PmfkitError
from pmfkit.threads import run, thread_count

MAX_LINE = 16 << 20
PART_BYTES = 4 << 20

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def as_utf8(name: str, data: Data, encoding: str | None) -> tuple[Data, str]:
    """The text in UTF-8, with no line that ends in a bare CR, and the encoding that it had."""
    import chardet

    encoding = (
        encoding
        or chardet.detect(data[:PART_BYTES], include_encodings=_ENCODINGS, max_bytes=PART_BYTES)["encoding"]
    )
    if encoding is None:
        raise PmfkitError(
            f"{name} is neither text nor a format that pmfkit reads: if it is text, set {option('encoding')}"
        )
    if codecs.lookup(encoding).name != "utf-8":
        try:
            data = data[:].decode(encoding).encode()
        except (UnicodeError, LookupError):
            raise PmfkitError(f"{name} is not {encoding} text: set {option('encoding')}") from None
    if data.find(b"\r", 0) >= 0 and any(_has_bare_cr(data, at) for at in range(0, len(data), PART_BYTES)):
        data = data[:].replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data, encoding


def _has_bare_cr(data: Data, start: int) -> bool:
    part = np.frombuffer(data, np.uint8)[start : start + PART_BYTES + 1]
    return bool(((part[:-1] == ord("\r")) & (part[1:] != ord("\n"))).any())


def _count(data: Data, byte: str, start: int, stop: int) -> int:
    """Several times faster than `bytes.count`, and it lets other threads run."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8)[start:stop] == ord(byte)))


def _line_end(name: str, data: Data, at: int) -> int:
    end = data.find(b"\n", at, at + MAX_LINE) + 1
    if not end and len(data) - at > MAX_LINE:
        line = _count(data, "\n", 0, at) + 1
        raise PmfkitError(f"{name}, line {line}: the line is longer than the limit of {MAX_LINE >> 20} MiB")
    return end or len(data)


def _cuts(name: str, data: Data, start: int, stop: int) -> Iterator[int]:
    """The edges of the parts: at line ends, and not within quotes."""
    yield start
    while start < stop:
        end = min(_line_end(name, data, min(start + PART_BYTES, stop)), stop)
        if data.find(b'"', start, end) >= 0 and _count(data, '"', start, end) % 2:
            further, quotes = end, 1
            while quotes % 2 and further < min(stop, end + (1 << 17)):
                line, further = further, min(_line_end(name, data, further), stop)
                quotes += data[line:further].count(b'"')
            end = end if quotes % 2 else further
        yield (start := end)


def delimited_table(name: str, data: Data, options: FileOptions, header_is_usual: bool) -> Table:
    """The table in UTF-8 text, without the title above it or the totals below it."""
    start, line = 3 * (data[:3] == codecs.BOM_UTF8), 1
    while line <= (options.skip_rows or 0) and start < len(data):
        start, line = _line_end(name, data, start), line + 1
    edges = [start]
    while (
        edges[-1] < len(data)
        and len(edges) <= SAMPLE_ROWS
        and (edges[-1] - start < 1 << 20 or len(edges) < 9)
    ):
        edges.append(_line_end(name, data, edges[-1]))
    lines = [data[a:b].decode(errors="replace").rstrip("\r\n") for a, b in itertools.pairwise(edges)]
    if not any(map(str.strip, lines)):
        raise PmfkitError(f"{name} is empty")

    told = re.fullmatch(r'"?sep=(.)"?', lines[0], re.I)
    separator = options.separator or (told[1] if told else dialect.find_separator(lines))
    rows = [dialect.cells_of(text, separator) for text in lines]
    for index, text in enumerate(lines):  # Remarks above the table. One of them may be its header.
        if text.strip() and not dialect.is_remark(text) and not (told and index == 0):
            break
        names = dialect.cells_of(text.lstrip("#% "), separator)
        rows[index] = (
            names if len(names) == dialect.usual_width(rows[index + 1 :]) > 1 and options.header else []
        )
    if options.skip_rows is not None and options.header is not None:
        first, has_header = 0, options.header
    else:
        first, has_header = dialect.find_start(rows, options.header, header_is_usual)
    stop, totals = _table_end(data, edges[first + has_header], separator, rows[:-1])
    span = dialect.usual_width(rows[first:])
    width = max(len(dialect.trimmed(row)) for row in rows[first:] if len(row) <= span or row is rows[first])
    if has_header:
        width = max(len(dialect.trimmed(rows[first])), min(width, len(rows[first])))
    else:  # A third cell that is blank in every row so far may be a rating further down.
        width = max(width, span * (edges[-1] < len(data)))
    if width < 2:
        raise PmfkitError(
            f"{name} has only one column, which starts {quoted(lines[first])}: "
            f"if it has more, set {option('separator')}"
        )

    header = rows[first][:width] if has_header else None
    parser = _Parser(name, separator, width, max(span, width), header)
    line += first + has_header
    cuts = list(_cuts(name, data, edges[first + has_header], stop))
    spans = list(itertools.pairwise(cuts))
    sizes = run(lambda ends: _count(data, "\n", ends[0], ends[1] - 1) + 1, spans, thread_count(None))
    starts = list(itertools.accumulate(sizes, initial=line))

    def load(part: int, columns: Mapping[int, Any]) -> pl.DataFrame:
        text = memoryview(data)[slice(*spans[part])]
        return parser.parse(text, starts[part], sizes[part], columns).select(map(str, columns))

    sample = (
        load(0, dict.fromkeys(range(width)))
        if sizes
        else pl.DataFrame(schema=parser.schema({})).select(map(str, range(width)))
    )
    skipped = {
        "above the table": sum(bool(text.strip(separator + " ")) for text in lines[:first]),
        "totals": totals,
    }
    counting = has_header is False and rows[first][:width] == [str(number) for number in range(width)]
    return Table(
        name=name,
        format=f"text separated by {dialect.SEPARATORS.get(separator) or quoted(separator)}",
        header=header and pl.DataFrame({"": header}).select(unescaped(pl.first())).to_series().to_list(),
        sample=sample.head(SAMPLE_ROWS),
        sizes=sizes,
        load=load,
        place=lambda row: f"line {line + row}",
        textual=True,
        skipped={why: count for why, count in skipped.items() if count},
        notes=[f"line {line} was read as data; if it is a header, set {option('header', True)}"] * counting,
    )


def _table_end(data: Data, start: int, separator: str, rows: list[dialect.Row]) -> tuple[int, int]:
    """Where the table stops, and the number of totals rows after that."""
    stop, totals = len(data), 0
    while stop > start:
        begin = max(data.rfind(b"\n", start, stop - 1) + 1, start)
        text = data[begin:stop].decode(errors="replace").rstrip("\r\n")
        row = dialect.cells_of(text, separator)
        if not totals and dialect.is_totals(row, [other for other in rows if other != row]):
            totals = 1
        elif text.strip(PADDING + separator) not in ("", "```"):
            break
        stop = begin
    return stop, totals


@dataclass(frozen=True)
class _Parser:
    name: str
    separator: str
    width: int
    span: int
    """The usual number of cells in a line, which is more than `width` if lines end in separators."""
    header: list[str] | None

    def schema(self, types: Mapping[int, Any]) -> dict[str, Any]:
        return {str(column): types.get(column) or pl.String for column in range(self.span)}

    def parse(self, lines: memoryview, line: int, size: int, types: Mapping[int, Any]) -> pl.DataFrame:
        # With a line of names in front, Polars neither counts columns on a blank line nor sees magic bytes.
        names = self.separator.join(self.schema({})).encode() + b"\n"
        text = b"".join([names, lines])
        frame = self._regular(text, size, types)
        if frame is None:
            frame = self._irregular(text[len(names) :], line, size)
        if self.header and frame.dtypes[0] == pl.String and (frame[:, 0] == self.header[0]).any():
            cells = (pl.nth(at).cast(pl.String).str.strip_chars().fill_null("") for at in range(self.width))
            repeat = pl.all_horizontal(cell == name for cell, name in zip(cells, self.header, strict=True))
            frame = frame.select(pl.when(~repeat).then(pl.all()))  # Files that were joined end to end.
        return frame.with_columns(unescaped(pl.col(pl.String))) if b"'" in text else frame

    def _regular(self, text: bytes, size: int, types: Mapping[int, Any]) -> pl.DataFrame | None:
        delimiter = dialect.delimiter_of(self.separator)
        quote = '"' if delimiter == self.separator and b'"' in text else None
        if self.separator == " ":
            if any(padding in text for padding in (b"  ", b"\t", b"\n ")):
                return None
        elif quote and any(padding + b' "' in text for padding in (delimiter.encode(), b"\n", b" ")):
            return None
        if delimiter != self.separator:
            text = text.replace(self.separator.encode(), delimiter.encode())
        for schema in [self.schema(types)] + [self.schema({})] * any(types.values()):
            with contextlib.suppress(pl.exceptions.PolarsError):
                frame = pl.read_csv(text, separator=delimiter, quote_char=quote, schema=schema)
                surplus = any(frame[:, column].count() for column in range(self.width, self.span))
                return frame if frame.height == size and not surplus else None
        return None

    def _irregular(self, text: bytes, line: int, size: int) -> pl.DataFrame:
        def fault(row: int, problem: str) -> PmfkitError:
            return PmfkitError(f"{self.name}, line {line + row}: {problem}")

        try:
            lines = io.StringIO(text.decode(), newline=None).readlines()
        except UnicodeDecodeError as error:
            problem = f"the text is not UTF-8: set {option('encoding')}, for instance to cp1252"
            raise fault(text.count(b"\n", 0, error.start), problem) from None
        reader, blank = dialect.records(lines, self.separator), [""] * self.width
        rows: list[dialect.Row] = []
        try:
            for row in reader:
                if reader.line_num > len(rows) + 1 or (row and row[-1].endswith("\n")):
                    # A cell may span lines only if properly quoted: a stray quote must not swallow rows.
                    list(dialect.records(lines[len(rows) : reader.line_num], self.separator, strict=True))
                if any(map(str.strip, row[self.width :])):
                    advice = "put quotes around a cell that holds the separator"
                    raise fault(
                        len(rows),
                        f"{len(dialect.trimmed(row))} cells where {self.width} are expected; {advice}",
                    )
                rows.append((row + blank)[: self.width])
                rows += [blank] * (reader.line_num - len(rows))
        except csv.Error:
            limit = csv.field_size_limit()
            raise fault(
                len(rows), f"a quote is not closed, or a cell has over {limit:,} characters"
            ) from None
        columns = zip(*rows, *[blank] * (size - len(rows)), strict=True)
        return pl.DataFrame(
            {str(at): pl.Series(cells, dtype=pl.String) for at, cells in enumerate(columns)}
        ).select(pl.all().replace("", None))
