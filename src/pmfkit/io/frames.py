"""Frames, arrays and Python collections as tables."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from pmfkit.errors import PmfkitError
from pmfkit.io.arrow import arrow_table
from pmfkit.io.names import is_known
from pmfkit.io.options import FormatOptions, option
from pmfkit.io.raw_ids import as_series
from pmfkit.io.table import Table

Cells = np.ndarray | pl.Series


def memory_table(source: Any, name: str = "the table", options: FormatOptions | None = None) -> Table:
    """Make a table of a frame of any library, a dict of columns or of each user's ratings, or a sequence of rows."""
    if isinstance(source, Table):
        return source
    options = options or FormatOptions()
    if options.as_lists and isinstance(source, Mapping | list | tuple):
        rows = source.items() if isinstance(source, Mapping) else map(_user_and_items, source)
        return _lists_table(rows, name)
    if isinstance(source, pl.LazyFrame):
        source = source.collect()
    if isinstance(source, pl.DataFrame):
        return Table.of(source, name, "")
    if hasattr(source, "iloc"):
        return _pandas_table(source, name)
    if hasattr(source, "__arrow_c_stream__"):
        return arrow_table(source, name, "")
    if hasattr(source, "fetchall") and getattr(source, "description", None):  # A database's cursor.
        records = (row.values() if isinstance(row, Mapping) else row for row in source.fetchall())
        return _columns_table(zip(*records, strict=True), (column[0] for column in source.description), name)
    if isinstance(source, np.ndarray) and source.dtype.names:
        source = {field: source[field] for field in source.dtype.names}
    if isinstance(source, np.ndarray) and source.ndim == 2:
        return _columns_table(source.T, None, name)
    if isinstance(source, Mapping):
        return _mapping_table(source, name)
    if isinstance(source, bytes | bytearray) or not isinstance(source, Iterable):
        raise PmfkitError(f"expected a path, a data frame, a matrix or a list of rows, not {type(source).__name__}")
    if isinstance(source, tuple) and source and all(hasattr(column, "dtype") for column in source):
        raise PmfkitError("a tuple of arrays may be rows or columns: pass a dict with the keys user, item and rating")
    return _rows_table(list(source), name, options.header)


def _columns_table(columns: Iterable[object], header: Iterable[object] | None, name: str) -> Table:
    series = {str(index): as_series(column) for index, column in enumerate(columns)}
    if len({len(column) for column in series.values()}) > 1:
        raise PmfkitError(f"the columns of {name} differ in length")
    return Table.of(pl.DataFrame(series), name, "", header=None if header is None else list(map(str, header)))


def _pandas_table(frame: Any, name: str) -> Table:
    """Make a table of a pandas frame or series, with the levels of its index as the first columns."""
    frame = frame.to_frame() if frame.ndim == 1 else frame
    labels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    header = ["" if label.name is None else label.name for label in labels] + list(frame.columns)
    table = _columns_table([*labels, *(column for _, column in frame.items())], header, name)
    return replace(table, index_levels=len(labels))


def _mapping_table(source: Mapping[object, Any], name: str) -> Table:
    """Make a table of a dict, which may hold columns, each user's ratings or items, or one value for each key."""
    values = list(source.values())
    if values and all(isinstance(value, Mapping) for value in values):
        if sum(is_known(str(key)) for key in source) > 1:  # What pandas's to_dict and to_json write.
            rows = dict.fromkeys(itertools.chain.from_iterable(values))
            return _columns_table(([column.get(row) for row in rows] for column in values), source, name)
        triples = [(user, item, value) for user, rated in source.items() for item, value in rated.items()]
        return _columns_table(zip(*triples, strict=True), ["user", "item", "rating"], name)
    if all(isinstance(value, str) or not isinstance(value, Iterable) for value in values):
        return _rows_table([(*key, v) if isinstance(key, tuple) else (key, v) for key, v in source.items()], name)
    if any(isinstance(key, str) and is_known(key) for key in source):
        return _columns_table(values, source, name)
    # With keys that name no column, these are each user's items, unless they could be a few columns as well.
    lists = [_row(value) for value in values]
    has_pairs = any(isinstance(cell, tuple | list) for cells in lists for cell in cells[:1])
    if has_pairs or len({len(cells) for cells in lists}) > 1 or any(isinstance(value, Set) for value in values):
        return _lists_table(zip(source, lists, strict=True), name)
    texts = [{cell for cell in cells if isinstance(cell, str)} for cells in lists[:2]]
    numbered = not all(isinstance(key, str) for key in source) and list(source) != list(range(len(source)))
    if numbered or len(lists) < 2 or texts[0] & texts[1]:
        raise PmfkitError(
            f"{name} may hold columns, or each user's items: name its keys user, item and rating, "
            f"or set {option('layout', 'lists')}"
        )
    return _columns_table(lists, source, name)


def _lists_table(lists: Iterable[tuple[object, object]], name: str) -> Table:
    """Make a table with a row for each entry of each user's list. An entry is an item, or (item, rating)."""
    rows = [(user, *_row(entry)) for user, entries in lists for entry in _row(entries)]
    return replace(_rows_table(rows, name, header=False), is_matrix=True)


def _user_and_items(row: object) -> tuple[object, object]:
    """Split a row into its user and its items, which are either the other cells or one list in the second."""
    user, *items = _row(row) or [None]
    return user, items[0] if len(items) == 1 else items


def _row(cells: object) -> list[object]:
    """Return a collection's elements as a list, or a single value as a list of one."""
    return list(cells) if isinstance(cells, Iterable) and not isinstance(cells, str | bytes) else [cells]


def _rows_table(rows: list[Any], name: str, header: bool | None = None) -> Table:
    """Make a table of dicts or of equally long rows. If `header` is None, a first row of known names is one."""
    if rows and all(isinstance(row, Mapping) for row in rows):
        keys = dict.fromkeys(itertools.chain.from_iterable(rows))
        return _columns_table(([row.get(key) for row in rows] for key in keys), keys, name)
    for number, row in enumerate(rows, 1):
        if type(row) not in (tuple, list) and not _is_row(row):
            raise PmfkitError(f"{name}, row {number}: expected a row such as (user, item, rating)")
        if len(row) != len(rows[0]):
            raise PmfkitError(f"{name}, row {number}: {len(row)} cells, but the first row has {len(rows[0])}")
    if 1 < len(rows) < 5 < len(rows[0]) and not isinstance(rows[0], tuple) and header is None:
        raise PmfkitError(
            f"{name} may hold columns rather than rows: pass columns as a dict with the keys user, item and rating, "
            f"or for a row for each user set {option('layout', 'matrix')}"
        )
    names = getattr(rows[0], "_fields", None) if rows else None
    if rows and header is None:
        header = all(isinstance(cell, str) for cell in rows[0]) and sum(map(is_known, rows[0])) > 1
    if rows and header:
        names, *rows = rows
    return _columns_table(zip(*rows, strict=True), names, name)


def _is_row(row: object) -> bool:
    is_column = isinstance(row, pl.Series) or getattr(row, "ndim", 1) != 1
    return isinstance(row, Collection) and not (
        is_column or isinstance(row, str | bytes | Mapping | Set | pl.DataFrame)
    )


def cells_table(
    users: Cells, items: Cells, values: Cells | None, name: str, format: str, bounds: Cells | None = None
) -> Table:
    """Make a table with a row for each of a matrix's filled cells. With no `values`, they are interactions."""
    columns = {"user": users, "item": items, "rating": values, "bound": bounds}
    frame = pl.DataFrame({role: as_series(column) for role, column in columns.items() if column is not None})
    return Table.of(
        frame,
        name,
        format,
        place=lambda row: f"cell ({frame[row, 0]}, {frame[row, 1]})",
        is_matrix=True,
    )


def sparse_table(matrix: Any, name: str = "the matrix", first: int = 0, pattern: bool = False) -> Table:
    """Make a table of a SciPy sparse matrix, whose rows are users and columns items, numbered from `first`.

    A stored 0 is a rating, unless it is padding. With `pattern`, the values are left out.
    """
    if matrix.ndim != 2 or matrix.dtype.kind not in "iufb":
        raise PmfkitError(f"{name} must have two dimensions and hold real numbers")
    is_padded = matrix.format in ("bsr", "dia")
    cells = matrix.tocoo(copy=is_padded)
    if is_padded:  # These formats store whole blocks or diagonals.
        cells.eliminate_zeros()
    rows, columns = (index + first if first else index for index in (cells.row, cells.col))
    return cells_table(rows, columns, None if pattern else cells.data, name, "sparse matrix")


def check_not_rows(matrix: np.ndarray) -> None:
    """Refuse a narrow array whose first two columns look like ids: it may be (user, item, rating) rows."""
    if matrix.ndim == 2 and 2 <= matrix.shape[1] <= 4 and len(matrix) > 1:
        ids = np.asarray(matrix[:1000, :2])
        whole = np.isfinite(ids).all() and (ids >= 0).all() and (ids % 1 == 0).all()
        if whole and (ids.max() > 10 or len(np.unique(ids, axis=0)) == len(ids) > 5):
            raise ambiguous_layout("the array", "matrix")


def ambiguous_layout(name: str, other: str) -> PmfkitError:
    """Make the error for a source that may have the long layout or the `other` one."""
    return PmfkitError(
        f"{name} may have a row for each rating, or a row for each user and a column for each item: "
        f"set {option('layout', 'long')} or {option('layout', other)}"
    )
