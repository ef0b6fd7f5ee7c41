"""Tables with a row for each user and a column for each item."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from pmfkit.errors import PmfkitError, warn
from pmfkit.io import names
from pmfkit.io.cells import Missing, is_blank, numeric_share, read_values, to_limits
from pmfkit.io.columns import Roles
from pmfkit.io.frames import ambiguous_layout, cells_table
from pmfkit.io.options import option
from pmfkit.io.raw_ids import as_ids, integers_if_all, is_sparse, normalized
from pmfkit.io.table import Table
from pmfkit.io.terminal import quoted
from pmfkit.io.times import looks_like_dates

Filled = dict[int, tuple[np.ndarray, np.ndarray]]
"""For each column, the rows that have a number, and those numbers."""


def _id_column(table: Table) -> int:
    """Return the column of ids: the first, unless that only numbers a frame's rows or dates a form's answers."""
    header = table.header or []
    first = 0
    while first + 2 < len(header) and (names.is_index(header[first]) or looks_like_dates(table.sample[:, first])):
        following = header[first + 1]
        is_subject = names.closeness(following, "user") is not None or names.is_id(following)
        if not is_subject and numeric_share(table.sample[:, first + 1]) >= 0.5:
            break
        first += 1
    return first


def is_wide(table: Table) -> bool:
    """Whether the header holds items' ids rather than the names of roles.

    A wide table has each id once, and then columns of numbers that are many, have blanks or share one scale. A small
    table that could be either is an error.
    """
    if not table.header or table.width - (first := _id_column(table)) < 3:
        return False
    if table.header == [str(number) for number in range(table.width)]:  # Columns that were never named.
        return False
    roles = Roles(table, {})
    rest = list(range(first + 1, min(table.width, 200)))
    named = sum(any(c > first for c in roles.named(role)) for role in ("user", "item", "rating", "count"))
    if named > (1 if table.width > 8 else 0):  # One of many titles may happen to be "Stars" or "Game".
        return False
    cells = table.sample.filter(~is_blank(roles.cells(first)))
    if cells.is_empty() or cells[:, first].is_duplicated().any():
        return False
    numeric = [column for column in rest if numeric_share(cells[:, column]) >= 0.5]
    if len(numeric) < len(rest) and (len(numeric) < 4 or len(numeric) < 2 * (len(rest) - len(numeric))):
        return False
    rest = [column for column in numeric if not names.is_attribute(table.header[column])] or numeric
    values = np.abs(np.column_stack([to_limits(cells[:, column]).to_numpy() for column in rest]))
    blank = ~np.isfinite(values)
    if len(rest) > 20 or blank.any(axis=0).mean() > 2 / 3:  # A long table's ids have no blanks.
        return True
    peaks = np.where(blank, 0, values).max(axis=0)
    if peaks.max() > max(10, 3 * np.quantile(peaks, 0.25, method="lower")):  # Some are ids or times.
        return False
    is_indexed = names.is_index(table.header[first])
    has_holes = blank[:, 0].any() or (len(rest) > 2 and blank.any())
    if len(rest) > 3 or has_holes or (is_indexed and numeric_share(cells[:, first]) < 0.5):
        return True
    if is_indexed and len(rest) < 3:
        return False
    raise ambiguous_layout(table.name, "wide")


def from_wide(table: Table, missing: Missing, has_ids: bool, implicit: bool | None) -> Table:
    """Convert a wide table to one with a row for each filled cell. Users and items with no ids are numbered from 0."""
    header = table.header or []
    first = _id_column(table) + 1 if has_ids else int(bool(header) and names.is_index(header[0]))
    if table.width <= first:
        raise PmfkitError(f"{table.name} is not a wide table, with a header of items and a first column of users")
    frame = table.whole(range(table.width))
    labels = normalized(as_ids(frame[:, first - 1])) if has_ids else pl.Series(np.arange(frame.height))
    rest = range(first, table.width)
    numeric = [column for column in rest if numeric_share(table.sample[:, column])] or rest
    filled, bounds = {}, {}
    for column in numeric:
        numbers, sides = read_values(table, column, frame[:, column], 0, missing, are_counts=bool(implicit))
        rows = np.flatnonzero(~np.isnan(numbers))
        filled[column] = rows, numbers[rows]
        bounds[column] = np.zeros(len(rows), np.int8) if sides is None else sides[rows]
    if first in filled and _counts_the_rest(filled, frame.height):
        del filled[first]
        first += 1
    _drop_non_items(table, filled)
    unused = [column for column in rest if column not in filled]
    notes = [f"columns not used: {', '.join(map(table.label, unused))}"] if unused else []
    is_named = has_ids and bool(header)
    for column, (rows, _) in filled.items():
        if is_named and len(rows) and not header[column].strip():
            raise table.fault(int(rows[0]), column, "the column has ratings but no id in the header")

    row, value = map(np.concatenate, zip(*filled.values(), strict=True))
    item = np.repeat(np.array(list(filled)) - first, [len(rows) for rows, _ in filled.values()])
    has_blanks = any(len(rows) < labels.count() for rows, _ in filled.values())
    _check_zeros(table.name, value, has_blanks, missing, implicit)
    users = labels.gather(row)
    for at in users.is_null().arg_true().head(1):
        raise table.fault(int(row[at]), first - 1, "the row has ratings but no id")
    items = integers_if_all(pl.Series(header[first:])).gather(item) if is_named else pl.Series(item)
    if has_ids and header and names.closeness(key := header[_id_column(table)], "item") is not None:
        users, items = items, users
        notes += [f"rows are items and columns are users, since the first column is {quoted(key)}"]
    bound = np.concatenate([bounds[column] for column in filled])
    format = ", ".join(filter(None, [table.format, "wide"]))
    long = cells_table(users, items, value, table.name, format, bound if bound.any() else None)
    return replace(long, textual=table.textual, skipped=table.skipped, notes=notes)


def _counts_the_rest(filled: Filled, height: int) -> bool:
    """Whether the first column gives the number of ratings in each row, as Jester's does."""
    (rows, numbers), *others = filled.values()
    if len(others) < 3 or len(np.unique(numbers)) < 3:
        return False
    counts = np.bincount(np.concatenate([at for at, _ in others]), minlength=height)
    return np.array_equal(counts[rows], numbers)


def _drop_non_items(table: Table, filled: Filled) -> None:
    """Remove from `filled` each column that is both off the items' scale and named like an attribute, such as "age".

    A column with only one of those signs is kept, and gets a warning if the scale ends at 10 or below.
    """
    peaks = {column: float(np.abs(numbers).max()) for column, (_, numbers) in filled.items() if len(numbers)}
    usual = float(np.quantile(list(peaks.values()), 0.75, method="lower")) if len(peaks) > 2 else np.inf
    for column in peaks if usual <= 100 else []:
        _, numbers = filled[column]
        label = f"{table.name}: {table.label(column)}"
        is_apart = np.median(np.abs(numbers)) > 2 * usual
        is_named = bool(table.header) and names.is_beside_items((table.header or [])[column])
        if is_named and is_apart:
            del filled[column]
            warn(f"{label} is not on the items' scale, and was left out: rename it if it is an item")
        elif (is_named and usual <= 10) or (is_apart and usual <= 10 and len(np.unique(numbers)) > 1):
            warn(f"{label} was read as an item, but does not look like one: remove it if it is not")


def from_dense(matrix: np.ndarray, missing: Missing, implicit: bool | None) -> Table:
    """Make a table with a row for each cell of an array that is not NaN, masked or missing."""
    if matrix.ndim != 2:
        raise PmfkitError(f"a matrix of ratings has two dimensions, and this one has {matrix.ndim}")
    cells = np.asarray(matrix)
    filled = ~(
        np.ma.getmaskarray(matrix)
        | np.isnan(cells)
        | np.isin(cells, missing.numbers.astype(np.result_type(cells, np.float32)))
    )
    values = cells[filled]
    _check_zeros("the matrix", values, not filled.all(), missing, implicit)
    users, items = np.nonzero(filled)
    return cells_table(users, items, values, "the matrix", "")


def is_sparse_matrix(source: Any) -> bool:
    """Whether `source` is a pandas frame of sparse columns, whose names are not those of a long table's roles."""
    kinds = list(source.dtypes) if hasattr(source, "iloc") and source.ndim == 2 else []
    if not (kinds and all(is_sparse(kind) and kind.kind in "iufb" for kind in kinds)):
        return False
    return not all(any(names.closeness(str(c), role) is not None for c in source.columns) for role in ("user", "item"))


def from_sparse_frame(frame: Any, has_ids: bool) -> Table:
    """Make a table with a row for each cell of a frame of sparse columns, but for blanks and unstored zeros."""
    rows, values = [], []
    for _, column in frame.items():
        cells = column.to_numpy(np.float64, na_value=np.nan)
        is_left_out = (cells == 0) & (column.dtype.fill_value == 0)
        rows.append(np.flatnonzero(~(np.isnan(cells) | is_left_out)))
        values.append(cells[rows[-1]])
    users = pl.Series(np.concatenate(rows))
    items = pl.Series(np.repeat(np.arange(len(rows)), list(map(len, rows))))
    if has_ids:
        users, items = as_ids(frame.index).gather(users), as_ids(frame.columns).gather(items)
        if names.closeness(str(frame.index.name), "item") is not None:
            users, items = items, users
    return cells_table(users, items, np.concatenate(values), "the table", "sparse columns")


def _check_zeros(name: str, values: np.ndarray, blanks: bool, missing: Missing, implicit: bool | None) -> None:
    """Refuse a matrix that has zeros and no blanks, unless an option says whether 0 means not rated."""
    if not (blanks or missing.given or implicit or values.all()):
        raise PmfkitError(
            f"{name} has zeros and no blanks: set {option('missing', 0)} if 0 means not rated, "
            f"or {option('missing', 'nan')} to keep the zeros as ratings"
        )
