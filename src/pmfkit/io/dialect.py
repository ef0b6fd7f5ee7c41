"""Work out, from the first lines of a text table, its separator and where its header and its data are."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from pmfkit.io.cells import INEQUALITY, NOT_AVAILABLE, is_bound, looks_numeric
from pmfkit.io.names import is_known
from pmfkit.io.raw_ids import PADDING

if TYPE_CHECKING:
    from _csv import Reader

Row = list[str]

SEPARATORS = {"::": "'::'", "\t": "tabs", " ": "spaces", ";": "semicolons", "|": "'|'", ",": "commas"}
STAND_IN = "\x1f"  # Parsers take one byte, so this replaces a longer separator.

_MAX_TITLE_ROWS = 50
_SEPARATOR_LINE = re.compile(r'"?sep=([^"])"?', re.I)  # How Excel is told.
_SPOILED_NUMBER = re.compile(r"#\w+\W|\d\W|(-?inf|zero|one|two|three|four|five|six|seven|eight|nine|ten)\b")
_TOTALS = re.compile(r"(grand )?(totals?|sum|summe|gesamt|average|mean):?", re.I)


def delimiter_of(separator: str) -> str:
    """Return the one byte that a parser splits on: the separator itself, or `STAND_IN` for a longer one."""
    return separator if len(separator.encode()) == 1 else STAND_IN


def records(lines: Iterable[str], separator: str, strict: bool = False) -> Reader:
    """Return a `csv.reader` of the lines. The formats with a separator of several bytes have no quoting."""
    delimiter = delimiter_of(separator)
    if separator == " ":
        lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
    if delimiter != separator:
        return csv.reader(
            (line.replace(separator, delimiter) for line in lines),
            delimiter=delimiter,
            quoting=csv.QUOTE_NONE,
        )
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def with_doubled_quotes(text: bytes, separator: str) -> bytes:
    r"""Rewrite escaped quotes as CSV's "", if `text` shows that it spells them \" as MySQL and Spark do."""
    if b"\\" not in text:
        return text
    ends = re.escape(separator[0].encode())
    if not re.search(rb'\\"[^"\r\n%s]|\\""(%s["\d](?!")|\r?\n|$)' % (ends, ends), text):
        return text
    return re.sub(rb'\\(["\\])', lambda match: b'""' if match[1] == b'"' else b"\\", text)


def without_prose_commas(lines: list[str]) -> list[str]:
    """Drop each comma that has a space after it, as part of a title, if the file's separating commas have none."""
    is_tight = all(re.match(r"[^,]*(,[^ ]|,?$)", line) for line in lines[-100:])
    return [line.replace(", ", " ") for line in lines] if is_tight else lines


def cells_of(line: str, separator: str) -> Row:
    """Split one line into cells without padding. A line that cannot be parsed has none."""
    try:
        return [cell.strip(PADDING) for cell in next(records([line], separator), [])]
    except csv.Error:  # The parser proper reports it, with the line.
        return []


def find_separator(lines: list[str]) -> str:
    """Return the separator that splits the most lines, and into the most alike numbers of cells."""

    if told := _SEPARATOR_LINE.fullmatch(lines[0]):
        return told[1]

    def merit(separator: str) -> tuple[int, bool, int]:
        """Score a separator by the lines that it splits, then by how rarely it is mere text, then by the width."""
        rows = [cells_of(line, separator) for line in lines[:100] if not is_remark(line)]
        if separator == " ":  # Spaces also occur within cells, so they must leave nothing else to split.
            rows = [row for row in rows if all(_is_plain(cell) for cell in row)]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        width, alike = max(widths.items(), key=lambda pair: pair[::-1], default=(0, 0))
        return widths.total() + alike, separator in ("::", "\t", " "), width * (separator in ";|,")

    return max(SEPARATORS, key=merit)


def _is_plain(cell: str) -> bool:
    """Tell whether a cell holds no other separator, except for a decimal comma."""
    return not re.search(r"[,;|]|::", cell) or re.fullmatch(rf"({INEQUALITY})?-?\d+,\d+", cell) is not None


def is_remark(line: str) -> bool:
    """Tell whether a line is a comment, a Markdown fence or Excel's `sep=` line."""
    return line.startswith(("# ", "##", "% ", "%%", "```")) or _SEPARATOR_LINE.fullmatch(line) is not None


def rows_of(lines: list[str], separator: str) -> list[Row]:
    """Split each line into cells. Comments at the top get none, except one that names the columns, as NumPy's does."""
    rows = [cells_of(line, separator) for line in lines]
    for index, line in enumerate(itertools.takewhile(lambda line: is_remark(line) or not line.strip(), lines)):
        names = cells_of(line.lstrip("#% "), separator)
        rows[index] = names if sum(map(is_known, names)) > 1 and len(names) == usual_width(rows) else []
    return rows


def find_width(rows: list[Row], has_header: bool, is_whole: bool) -> int:
    """Return the number of columns, without the empty ones that trailing separators make.

    `is_whole` says whether `rows` are all the file's rows, and not only its first.
    """
    usual = usual_width(rows)
    used = max(len(trimmed(row)) for row in rows if len(row) <= usual or row is rows[0])
    if has_header:
        return min(used, len(rows[0]))
    return used if is_whole else max(used, usual)  # A column that is blank so far may be filled further down.


def usual_width(rows: list[Row]) -> int:
    """Return the commonest number of cells among the rows that have more than one filled."""
    widths = Counter(len(row) for row in rows if filled(row) > 1)
    return max(widths, key=lambda width: (widths[width], width), default=1)


def filled(row: Row) -> int:
    """Count a row's cells that are not empty."""
    return sum(map(bool, row))


def trimmed(row: Row) -> Row:
    """Return a row without the empty cells at its end."""
    return row[: max((index + 1 for index, cell in enumerate(row) if cell), default=0)]


def find_start(rows: list[Row], header: bool | None, header_is_usual: bool) -> tuple[int, bool]:
    """Return the index of the table's first row, below any title, and whether that row is a header.

    A header is a row that has known column names, or else words above columns of numbers. `header` is what the caller
    said, if anything. With `header_is_usual`, a first row of unknown words is taken for one too.
    """
    width = usual_width(rows)
    top = [index for index, row in enumerate(rows[:_MAX_TITLE_ROWS]) if filled(row) > 1]
    full = (i for i in top if len(rows[i]) >= width or any(map(looks_numeric, rows[i][2:3])))
    first = next(full, top[0] if top else 0)
    if header is False or not top:
        return first, bool(header)

    body = [row for row in rows[first + 1 : first + 200] if filled(row) > 1]
    columns = list(itertools.zip_longest(*body, fillvalue=""))
    numeric = [
        at for at, cells in enumerate(columns) if 2 * sum(map(looks_numeric, cells)) >= max(1, filled(list(cells)))
    ]

    def has_numbers(row: Row) -> bool:
        """Whether the row has numbers. Bounds count only with no word among them, as "<5" and "5-9" name columns."""
        if any(looks_numeric(cell) and not is_bound(cell) for cell in row):
            return True
        values = [row[at] for at in numeric if at < len(row) and row[at].lower() not in ("", *NOT_AVAILABLE)]
        return bool(values) and all(map(is_bound, values)) and not header_is_usual

    def is_new(index: int) -> bool:
        """Whether no cell of the row comes again in its column, as ids do and names do not."""
        below = [row for row in rows[index + 1 : index + 200] if row != rows[index]]
        return not any(cell and cell == other for row in below for cell, other in zip(rows[index], row, strict=False))

    def heads_numbers(row: Row) -> bool:
        """Whether the row has a word above a column of numbers, other than a blank's name or a spoiled number."""
        names = (row[at].lower() for at in numeric if at < len(row))
        return any(name not in ("", *NOT_AVAILABLE) and not _SPOILED_NUMBER.match(name) for name in names)

    known = {index: sum(map(is_known, rows[index][:100])) for index in top}
    above_data = list(itertools.takewhile(lambda i: i < first or not has_numbers(rows[i]), top))
    named = [i for i in top if known[i] > 1 and not has_numbers(rows[i]) and (i <= first or is_new(i))]
    wordy = [i for i in above_data if i >= first and heads_numbers(rows[i]) and is_new(i)]
    if named or wordy:
        return max(named or wordy, key=lambda index: (known[index], filled(rows[index]))), True
    row = rows[first]
    if has_numbers(row):  # Above a wide table, the items' ids may be numbers.
        labels = {other[0] for other in body}
        is_corner = (is_known(row[0]) or not row[0]) and row[0] not in labels and all(trimmed(row)[1:])
        return first, bool(header) or (is_corner and bool(labels))
    return first, bool(header) or ((header_is_usual or known[first] > 0) and is_new(first))


def has_row_names(rows: list[Row], lines: list[str], separator: str) -> bool:
    """Whether each row starts with a name that has no place in the header, as R's write.table leaves it."""
    header = rows[0]
    body = [row for row in rows[1:] if row]
    labels = [row[0] for row in body]
    if not body or len(set(labels)) < len(body) or any(len(row) != len(header) + 1 or not row[-1] for row in body):
        return False
    is_counted = separator != "," and labels == [str(number + 1) for number in range(len(body))]
    return is_counted or all(line.startswith('"') for line in lines if line.strip())


def are_lists(rows: list[Row], has_header: bool) -> bool:
    """Whether rows of many lengths hold nothing but ids, as users' lists and shoppers' baskets do."""
    if has_header and sum(map(is_known, rows[0])) > 1:
        return False
    fits_columns = max(len(trimmed(row)) for row in rows) <= (len(rows[0]) if has_header else usual_width(rows))
    rows = [trimmed(row) for row in rows if filled(row)]
    widths = Counter(map(len, rows))
    firsts = {row[0] for row in rows}
    starts_with_users = not has_header and len(firsts) == len(rows)
    starts_with_items = any(cell in firsts and not looks_numeric(cell) for row in rows for cell in row[2:])
    if len(widths) < 3 or (fits_columns and not (starts_with_users or starts_with_items)):
        return False
    is_ragged = max(widths) > 5 or 2 * max(widths.values()) <= len(rows)
    return is_ragged and all(all(row) and len(set(row[1:])) >= len(row) // 2 for row in rows)


def is_totals(row: Row, above: list[Row]) -> bool:
    """Whether `row` is a label such as "Total" and then numbers, with a label that no row `above` has."""
    label, *rest = [cell for cell in row if cell] or [""]
    seen = any(label in other for other in above)
    return _TOTALS.fullmatch(label) is not None and not seen and all(map(looks_numeric, rest))
