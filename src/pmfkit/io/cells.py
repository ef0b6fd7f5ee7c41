"""Parse cells as numbers, with the decimal marks, thousands separators and blanks that people write.

A cell such as "<0.4" or ">10000" is a *bound*: the true value lies beyond the number, which is the cell's *limit*.
"""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl

from pmfkit.errors import PmfkitError
from pmfkit.io.options import option
from pmfkit.io.raw_ids import PADDING, as_series
from pmfkit.io.table import Table
from pmfkit.io.terminal import quoted

NOT_AVAILABLE = ["na", "n/a", "#n/a", "nan", "null", "none", "\\n", "-", "?", "."]
MissingValues = float | str | Iterable[float | str] | None
_BELOW, _ABOVE = "<≤＜≦", ">≥＞≧"
INEQUALITY = rf"[{_BELOW}{_ABOVE}]=?\s*"
"""A pattern for the sign that makes a bound of the number after it."""
_BOUND = rf"^\s*{INEQUALITY}([-+−]?[.,]?\d)"
_NUMBER = re.compile(rf"({INEQUALITY})?[-+−]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
_SPREADSHEET_ERROR = r"^#(div/0!|value!|ref!|num!|name\?|null!)$"
_TRUTH = {"true": "1", "yes": "1", "false": "0", "no": "0"}


def looks_numeric(text: str) -> bool:
    """Return whether `text` is spelled like a number or a bound."""
    return _NUMBER.fullmatch(text) is not None


def is_bound(cell: object) -> bool:
    """Return whether `cell` is text that starts as a bound does."""
    return isinstance(cell, str) and re.match(_BOUND, cell) is not None


def bounds_in(cells: pl.Series) -> np.ndarray:
    """Return an int8 for each cell: -1 if it says that its value is below a limit, 1 if above, and otherwise 0."""
    if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return np.zeros(len(cells), np.int8)
    text = cells.cast(pl.String).fill_null("")
    sides = np.where(text.str.contains(f"[{_BELOW}]").to_numpy(), np.int8(-1), np.int8(1))
    return np.asarray(sides * text.str.contains(_BOUND).to_numpy())


def limits_in(cells: pl.Series) -> pl.Series:
    """Return the cells with each bound's sign taken off, so that its limit reads as a number."""
    if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return cells
    text = cells if cells.dtype == pl.String else cells.cast(pl.String)
    # Comparing is far cheaper than matching. Numbers sort after padding, and before every sign of inequality.
    is_plain = str(text.min()) >= "!" and str(text.max()) < "<"
    return text if is_plain else text.str.replace(_BOUND, "${1}")


def tidy(cells: pl.Series) -> pl.Series:
    """Return the cells as text without padding, with null for an empty one."""
    if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Duration, pl.Binary):
        cells = pl.Series(cells.name, [None if cell is None else str(cell) for cell in cells.to_list()])
    return cells.cast(pl.String).str.strip_chars(PADDING).replace("", None)


def is_blank(cells: pl.Series) -> pl.Series:
    """Return whether each cell is null, NaN or nothing but padding."""
    if cells.dtype == pl.String:  # Comparing is far cheaper than stripping, and few cells start with padding.
        blank = cells.is_null()
        suspects = ((cells < "!") | (cells >= "\xa0")).arg_true()
        return blank.scatter(suspects, tidy(cells.gather(suspects)).is_null()) if len(suspects) else blank
    return cells.fill_nan(None).is_null() if cells.dtype.is_float() else cells.is_null()


def decimal_mark(cells: pl.Series) -> str | None:
    """Return the decimal mark that some cell proves, as 4,5 does and 1,234 does not, or None if none does."""
    if cells.dtype != pl.String:
        return None
    # M stands for the decimal mark, and G for the mark that groups thousands.
    proof = r"^\s*[-+−]?(\d*M(\d\d?|\d{4,})|(0|\d{4,})M\d+|\d+(G\d{3})+M\d+|\d+(G\d{3}){2,})([eE][-+]?\d+)?\s*$"
    cells = limits_in(cells)
    for mark, group in (".", ","), (",", "."):
        if cells.str.contains(proof.replace("M", f"[{mark}]").replace("G", f"[{group}]")).any():
            return mark
    return None


def to_numbers(cells: pl.Series, decimal: str | None = None) -> pl.Series:
    """Parse each cell as a Float64, with null where it is no number. Without `decimal`, the mark is detected."""
    if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
        return cells.cast(pl.Float64)
    if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return pl.Series(cells.name, dtype=pl.Float64).extend_constant(None, len(cells))
    cells = cells.cast(pl.String)
    numbers = cells.cast(pl.Float64, strict=False)
    if numbers.null_count() == cells.null_count() and (decimal != "," or not cells.count()):
        return numbers
    # A plain cast is not enough, so each distinct text is cleaned up and parsed once.
    spellings = cells.unique().drop_nulls()
    text = tidy(spellings).str.normalize("NFKC").str.to_lowercase().str.replace("−", "-").replace(_TRUTH)
    decimal = decimal or decimal_mark(text)
    groups = {".": "[, ']", ",": "[. ']", None: "[ ']"}[decimal]
    grouped = text.str.contains(rf"^[-+]?[1-9]\d{{0,2}}({groups}\d{{3}})+([.,]\d+)?$").fill_null(False)
    text = text.str.replace_all(groups, "").zip_with(grouped, text)
    text = text.str.replace(",", ".") if decimal else text
    return cells.replace_strict(spellings, text.cast(pl.Float64, strict=False), return_dtype=pl.Float64)


def to_limits(cells: pl.Series, decimal: str | None = None) -> pl.Series:
    """Parse each cell as `to_numbers` does, and take each bound for its limit."""
    return to_numbers(limits_in(cells), decimal)


def numeric_share(cells: pl.Series, with_bounds: bool = True) -> float:
    """Return the share of the filled cells that are numbers, or 1 if none is filled. N/A and #DIV/0! are unfilled."""
    cells = limits_in(cells) if with_bounds else cells
    if cells.dtype == pl.String:
        text = tidy(cells).str.to_lowercase()
        cells = cells.filter(~(text.is_in(NOT_AVAILABLE) | text.str.contains(_SPREADSHEET_ERROR)))
    filled = len(cells) - cells.null_count()
    return 1.0 if not filled else to_numbers(cells, decimal_mark(cells) or ".").count() / filled


class Missing:
    """The numbers and the words that the caller says stand for no value."""

    def __init__(self, missing: MissingValues, words: Sequence[str] = ()) -> None:
        given = as_series([] if missing is None else missing)
        if given.dtype.is_nested() or given.dtype == pl.Boolean:
            raise PmfkitError(f"{option('missing')} takes a number, a word or a list of them, not {quoted(missing)}")
        given = given.cast(pl.String)
        numbers = to_numbers(given).fill_nan(None)
        self.given = missing is not None
        self.keeps_numbers = bool((given.str.to_lowercase() == "nan").any())
        """The caller vouches that a 0 or a 99 is a value."""
        self.numbers = numbers.drop_nulls().to_numpy()
        self.words = [*tidy(given.filter(numbers.is_null())).drop_nulls().str.to_lowercase(), *words]


def read_numbers(table: Table, column: int, cells: pl.Series, start: int, missing: Missing) -> np.ndarray:
    """Parse a column's cells as finite numbers, with NaN for a blank or missing one. Anything else is an error.

    `start` is the table's row of the first cell, for the error's message.
    """
    numbers, bounds = read_values(table, column, cells, start, missing)
    if bounds is not None:
        row = int(bounds.nonzero()[0][0])
        raise table.fault(start + row, column, f"{quoted(cells[row].strip())} is a bound, and not a finite number")
    return numbers


def read_values(
    table: Table, column: int, cells: pl.Series, start: int, missing: Missing, are_counts: bool = False
) -> tuple[np.ndarray, np.ndarray | None]:
    """Parse cells as `read_numbers` does, but take bounds too, unless the cells `are_counts` of implicit feedback.

    Returns the numbers, among which a bound has its limit, and then what `bounds_in` gives, or None if all are exact.
    """
    is_text = not cells.dtype.is_numeric()
    decimal = (table.decimal or decimal_mark(table.sample[:, column])) if is_text else None
    numbers = to_numbers(cells, decimal).to_numpy()
    bounds = None
    rows = np.flatnonzero(~np.isfinite(numbers))
    if len(rows):
        # NaN is how a frame spells a blank, but in a text file it is the trace of a failed computation.
        blanks = ["", *missing.words] if table.textual else ["", "nan", *missing.words]
        allowed = tidy(cells.gather(rows)).str.to_lowercase().fill_null("").is_in(blanks).to_numpy()
        numbers = np.where(np.isfinite(numbers), numbers, math.nan)
        if len(others := rows[~allowed]):  # Each of these must be a bound.
            numbers[others] = to_limits(cells, decimal).to_numpy()[others]
            for row in others[~np.isfinite(numbers[others])][:1].tolist():
                raise table.fault(start + row, column, _not_a_number(cells[row]))
            if are_counts:
                raise table.fault(start + others[0], column, _bound_among_counts(cells[int(others[0])].strip()))
            bounds = np.zeros(len(cells), np.int8)
            bounds[others] = bounds_in(cells.gather(others))
    if len(missing.numbers):
        is_code = np.isin(numbers, missing.numbers)
        numbers = np.where(is_code if bounds is None else is_code & (bounds == 0), math.nan, numbers)
    return numbers, bounds


def given_values(values: Sequence[object]) -> tuple[list[Any], np.ndarray | None]:
    """Return a caller's values with each bound replaced by its limit, and then the bounds, or None if all are exact.

    >>> given_values([3, "<0.4", "≥ 10"])
    ([3, 0.4, 10.0], array([ 0, -1,  1], dtype=int8))
    """
    if not any(map(is_bound, values)):
        return list(values), None
    text = as_series([value if is_bound(value) else None for value in values])
    limits = to_limits(text)
    for row in (text.is_not_null() & limits.is_null()).arg_true().head(1):
        raise PmfkitError(f"cannot read the limit of {quoted(text[row])}: write it as in '<0.4' or '>10000'")
    return [value if limit is None else limit for value, limit in zip(values, limits, strict=True)], bounds_in(text)


def _bound_among_counts(cell: object) -> str:
    """Say that clicks and counts have no bounds, and which option reads the values as measurements."""
    return f"{quoted(cell)} is a bound, which a count cannot have: for measurements, set {option('implicit', False)}"


def check_points(table: Table, column: int, are_counts: bool) -> None:
    """Refuse a column in which 1.234 may mean 1234: among counts, or beside both 25.000 and 3."""
    cells = table.sample[:, column]
    if cells.dtype != pl.String or table.decimal or decimal_mark(cells):
        return
    grouped = tidy(limits_in(cells)).str.contains(r"^[-+]?[1-9]\d{0,2}\.\d{3}$")
    if are_counts or (cells.filter(grouped).str.contains(r"0\s*$").any() and not grouped.all()):
        for row in grouped.arg_true().head(1):
            raise table.fault(row, column, _not_a_number(cells[row]))


def _not_a_number(cell: object) -> str:
    """Say why a cell could not be read as a number, and which option would settle it."""
    text = str(cell).strip()
    if re.fullmatch(rf"({INEQUALITY})?[-+]?\d{{1,3}}[,.]\d{{3}}", text):
        return f"{quoted(text)} may have decimals or thousands: set {option('decimal')} to ',' or '.'"
    hint = f"; if it means no value, set {option('missing', text)}" if text.lower() in NOT_AVAILABLE else ""
    return f"{quoted(text)} is not a finite number{hint}"
