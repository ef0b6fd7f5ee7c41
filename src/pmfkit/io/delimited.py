"""Delimited text as a table.

The text is cut into parts that are parsed side by side. A part has one row for each line, so that a row's
number gives its line.
"""

import codecs
import csv
import itertools
import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from pmfkit.errors import PmfkitError
from pmfkit.io import dialect
from pmfkit.io.formulas import unescaped
from pmfkit.io.names import is_known
from pmfkit.io.options import FormatOptions, option
from pmfkit.io.parsing import Parser
from pmfkit.io.raw_ids import PADDING
from pmfkit.io.table import SAMPLE_ROWS, Table
from pmfkit.io.terminal import quoted
from pmfkit.io.unpacking import Data
from pmfkit.threads import run, thread_count

MAX_LINE = 16 << 20
PART_BYTES = 16 << 20


def _count(data: Data, byte: str, start: int, stop: int) -> int:
    """Count a byte in `data[start:stop]`. This is several times faster than `bytes.count`, and releases the GIL."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8)[start:stop] == ord(byte)))


def _line_end(name: str, data: Data, at: int) -> int:
    """Return the offset just past the line that holds offset `at`. A line beyond `MAX_LINE` is an error."""
    end = data.find(b"\n", at, at + MAX_LINE) + 1
    if not end and len(data) - at > MAX_LINE:
        line = _count(data, "\n", 0, at) + 1
        raise PmfkitError(f"{name}, line {line}: the line is longer than the limit of {MAX_LINE >> 20} MiB")
    return end or len(data)


def _past_quotes(name: str, data: Data, start: int, end: int) -> int:
    """Return `end` or, if a quote opened since `start` is still open there, the end of a near line that closes it."""
    further = end
    quotes = _count(data, '"', start, end) if data.find(b'"', start, end) >= 0 else 0
    while quotes % 2 and further < min(len(data), end + csv.field_size_limit()):
        line, further = further, _line_end(name, data, further)
        quotes += data[line:further].count(b'"')
    return end if quotes % 2 else further


def _cuts(name: str, data: Data, start: int, stop: int) -> Iterator[int]:
    """Yield the offsets that cut `data[start:stop]` into parts of about `PART_BYTES`, each ending with a record."""
    yield start
    while start < stop:
        end = _line_end(name, data, min(start + PART_BYTES, stop))
        start = min(_past_quotes(name, data, start, end), stop)
        yield start


def _first_edges(name: str, data: Data, skip: int) -> list[int]:
    """Return the offsets that bound the first records after `skip` lines. The table's shape is judged from those."""
    start = len(codecs.BOM_UTF8) if data[:3] == codecs.BOM_UTF8 else 0
    while skip and start < len(data):
        start = _line_end(name, data, start)
        skip -= 1
    edges = [start]
    # Past the first MiB, the lines are so long that a few will do.
    while (at := edges[-1]) < len(data) and len(edges) <= (SAMPLE_ROWS if at - start < 1 << 20 else 8):
        end = _line_end(name, data, at)
        opens_quote = re.search(rb'(^|[,;|\t]) *"([^"]|"")*+$', data[at:end])
        edges.append(_past_quotes(name, data, at, end) if opens_quote else end)
    return edges


def delimited_table(name: str, data: Data, options: FormatOptions, wanted: str) -> Table:
    """Find the table in UTF-8 text, without the title above it or the totals below it.

    The separator, the header and the width are judged from the first lines. The rest is parsed only as it is loaded.
    `wanted` is what the table should hold: "ratings", "items" or "features".
    """
    edges = _first_edges(name, data, options.skip_rows or 0)
    lines = [data[a:b].decode(errors="replace").rstrip("\r\n") for a, b in itertools.pairwise(edges)]
    if not any(map(str.strip, lines)):
        raise PmfkitError(f"{name} is empty")
    separator = options.separator or dialect.find_separator(lines)
    lines = [dialect.with_doubled_quotes(line.encode(), separator).decode() for line in lines]
    rows = dialect.rows_of(dialect.without_prose_commas(lines) if wanted == "items" else lines, separator)
    if options.skip_rows is not None and options.header is not None:
        first, has_header = 0, options.header
    else:
        first, has_header = dialect.find_start(rows, options.header, wanted == "features")
    if has_header and dialect.has_row_names(rows[first:], lines[first:], separator):
        rows[first].insert(0, "")
    if wanted == "ratings" and options.header is None and dialect.are_lists(rows[first:], has_header):
        raise PmfkitError(
            f"the lines of {name} differ in length: if each is a user and then that user's items, "
            f"set {option('layout', 'lists')}; if each is a basket of items alone, also start it with a number for "
            f"the basket; if they are a table's rows, give it a header, and quote each cell that holds the separator"
        )
    width = dialect.find_width(rows[first:], has_header, is_whole=edges[-1] == len(data))
    if width < 2:
        raise PmfkitError(
            f"{name} has only one column, which starts {quoted(lines[first])}: "
            f"if it has more, set {option('separator')}"
        )

    header = rows[first][:width] if has_header else None
    overflows: list[PmfkitError] | None = [] if wanted == "items" else None
    parser = Parser(name, separator, width, max(width, dialect.usual_width(rows[first:])), header, overflows)
    start = edges[first + has_header]
    stop, totals = _table_end(data, start, separator, rows)

    def lines_in(span: tuple[int, int]) -> int:
        return _count(data, "\n", span[0], span[1] - 1) + 1 if span[1] > span[0] else 0

    spans = list(itertools.pairwise(_cuts(name, data, start, stop)))
    sizes = run(lines_in, spans, thread_count(None))
    line = _count(data, "\n", 0, start) + 1
    starts = list(itertools.accumulate(sizes, initial=line))
    view = memoryview(data)
    head = start, min(edges[-1], stop)
    above = sum(bool(text.strip(separator + " ")) for text in lines[:first])
    # A header of unknown words may be a spoiled row, and 0,1,2 may be the names that pandas gives.
    counts_up = rows[first][:width] == [str(number) for number in range(width)]
    is_doubtful = options.header is None and (not any(map(is_known, header)) if header else counts_up)
    reading = f"line {line - has_header} was read as {'a header' if has_header else 'data'}"
    return Table(
        name=name,
        format=f"text separated by {dialect.SEPARATORS.get(separator) or quoted(separator)}",
        header=header and pl.DataFrame({"": header}).select(unescaped(pl.first())).to_series().to_list(),
        sample=parser.parse(view[slice(*head)], line, lines_in(head), dict.fromkeys(range(width))),
        sizes=sizes,
        load=lambda part, types: parser.parse(view[slice(*spans[part])], starts[part], sizes[part], types),
        place=lambda row: f"line {line + row}",
        first_line=line,
        overflows=[] if overflows is None else overflows,
        textual=True,
        skipped={why: count for why, count in {"above the table": above, "totals": totals}.items() if count},
        notes=[f"{reading}; if that is wrong, set {option('header', not has_header)}"] * is_doubtful,
    )


def _table_end(data: Data, start: int, separator: str, rows: list[dialect.Row]) -> tuple[int, int]:
    """Return the offset where the table stops, before any blank lines, and how many totals rows follow (0 or 1)."""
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
