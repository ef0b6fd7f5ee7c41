"""Between the caller's array, pandas frame or Polars frame and a matrix of numbers with NaN for blanks."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from pmfkit.errors import PmfkitError
from pmfkit.impute.censored import exact_cells
from pmfkit.impute.kinds import FEW_LEVELS, Heading, given_kinds, title_of
from pmfkit.io.cells import bounds_in, is_bound, numeric_share, to_limits
from pmfkit.io.raw_ids import as_series, is_sparse
from pmfkit.io.terminal import quoted

_LARGEST = 1e300

Bounds = Mapping[int, np.ndarray]
"""For the position of each column that has censored cells, the bound of each of its cells: -1, 0 or 1."""


@dataclass(frozen=True, eq=False)
class Grid:
    """A table, and those of its columns that can be modelled. Text, categories and booleans become their ranks."""

    table: Any
    names: list[Hashable]
    """The names of all the table's columns, modelled or not."""
    places: list[int]
    """The position in the table of each column of `matrix`."""
    headings: list[Heading]
    matrix: np.ndarray
    """A censored cell, such as "<0.4", has its limit here and in `table`."""
    bounds: np.ndarray
    """For each cell of `matrix`, as int8: -1 if its value is below the limit, 1 if it is above, and otherwise 0."""

    @classmethod
    def of(cls, table: Any, kinds: Mapping[Any, str] | None, with_labels: bool, bounds: Bounds | None = None) -> Grid:
        """Read the columns that can be modelled. Text, categories and booleans are among them only `with_labels`.

        `bounds` are for a table that has been through `with_limits` already.
        """
        if bounds is None:
            given = kinds.items() if isinstance(kinds, Mapping) else ()
            labels = [name for name, kind in given if kind not in ("continuous", "count")]
            table, bounds = with_limits(table, labels, needs_exact=True)
        table = table if _is_frame(table) else _array(table)
        names = _names(table)
        found = {}
        for place, kind in enumerate(given_kinds(kinds, names)):
            column, title = _column(table, place), title_of(names[place])
            if place in bounds and kind != "ignored":
                if kind not in (None, "continuous"):
                    raise PmfkitError(f"{title} cannot be {kind}, as it has cells with < or >: make it continuous")
                found[place] = Heading(title, "continuous"), _numbers(column, title)
            elif kind != "ignored" and _is_numeric(column):
                found[place] = Heading(title, kind), _numbers(column, title)
            elif kind != "ignored" and with_labels and (labelled := _labels(column, title, kind)):
                found[place] = labelled
        if not found or not len(table):
            raise PmfkitError("complete needs a table with rows and at least one numeric column")
        headings, columns = zip(*found.values(), strict=True)
        matrix = np.column_stack(columns)
        return cls(table, names, list(found), list(headings), matrix, bounds_at(bounds, list(found), len(matrix)))

    @property
    def exact(self) -> np.ndarray:
        """The matrix with NaN for every cell that is to be filled. Censored cells count among the blanks."""
        return exact_cells(self.matrix, self.bounds)

    def holds_fractions(self, j: int) -> bool:
        """Return whether column `j` of the matrix has a type in the table that can hold a fraction."""
        column = _column(self.table, self.places[j])
        return _is_numeric(column) and not _is_integer(column)

    def holds_numbers(self, j: int) -> bool:
        return _is_numeric(_column(self.table, self.places[j]))

    def filled(self, fills: Sequence[np.ndarray]) -> Any:
        """Return the table with these values in each column's blanks. NaN leaves a blank."""
        changed = {}
        for place, cells, values in zip(self.places, self.exact.T, fills, strict=True):
            if len(values) and not np.isnan(values).all():
                changed[place] = _filled(_column(self.table, place), cells, values)
        return _with_columns(self.table, changed)

    def beside(self, figures: Sequence[np.ndarray]) -> Any:
        """Return a table of the same shape, with these floats at each column's blanks and 0 at its other cells."""
        out = np.zeros_like(self.matrix.T)
        out[np.isnan(self.exact.T)] = np.concatenate(figures)
        return _with_columns(self.table, dict(zip(self.places, out, strict=True)))


def with_limits(table: Any, labels: Collection[Hashable] = (), needs_exact: bool = False) -> tuple[Any, Bounds]:
    """Turn each text column of numbers and bounds into floats, with a bound's limit for it. Also return the bounds.

    The columns named in `labels` stay as they are. With `needs_exact`, so does one with nothing but bounds, such as
    "<50" and ">=50".
    """
    cells = table
    if isinstance(table, list | tuple) or (isinstance(table, np.ndarray) and table.dtype.kind in "OUT"):
        cells = np.array(table, object)
    if not (_is_frame(cells) or (isinstance(cells, np.ndarray) and cells.ndim == 2)):
        return table, {}
    limits, bounds = {}, {}
    for place, name in enumerate(_names(cells)):
        text = None if name in labels else _text_with_bounds(_column(cells, place))
        if text is None:
            continue
        numbers, sides = to_limits(text).to_numpy(), bounds_in(text)
        for row in np.flatnonzero(np.isnan(numbers) & to_limits(text, ".").is_finite().fill_null(False).to_numpy())[:1]:
            cell = quoted(text[int(row)])
            raise PmfkitError(f"row {row}, {title_of(name)}: {cell} may have decimals or thousands: take out its comma")
        if not needs_exact or np.isfinite(numbers[sides == 0]).any():
            limits[place], bounds[place] = numbers, sides
    return _with_columns(cells, limits) if bounds else table, bounds


def bounds_at(bounds: Bounds, places: Sequence[int], rows: int) -> np.ndarray:
    """Return the bounds of the columns at `places` as one int8 matrix."""
    return np.column_stack([bounds.get(place, np.zeros(rows, np.int8)) for place in places])


def _text_with_bounds(column: Any) -> pl.Series | None:
    """Return a column as text if it has a bound and nothing but bounds, numbers and blanks. Categories are labels."""
    if isinstance(column, pl.Series):
        has_bounds = column.dtype == pl.String and bool(bounds_in(column).any())
    else:
        has_bounds = column.dtype.kind in "OU" and column.dtype.name != "category" and any(map(is_bound, column))
    text = as_series(column) if has_bounds else None
    return text if text is not None and numeric_share(text) == 1 else None


def _with_columns(table: Any, columns: Mapping[int, Any]) -> Any:
    """Return a copy of the table in which the columns at these positions are replaced."""
    if isinstance(table, pl.DataFrame):
        return table.with_columns(pl.Series(table.columns[k], cells) for k, cells in columns.items())
    table = table.copy()
    for place, cells in columns.items():
        if isinstance(table, np.ndarray):
            table[:, place] = cells
        else:
            table.isetitem(place, cells)
    return table


def _is_frame(table: Any) -> bool:
    return isinstance(table, pl.DataFrame) or (hasattr(table, "iloc") and table.ndim == 2)


def _names(table: Any) -> list[Hashable]:
    return list(table.columns) if _is_frame(table) else list(range(table.shape[1]))


def _array(table: Any) -> np.ndarray:
    """Return `table` as a float64 matrix with NaN for masked cells, or an empty one if it is not two-dimensional."""
    try:
        matrix = np.array(np.ma.filled(np.ma.asarray(table, np.float64), np.nan))
    except TypeError, ValueError:
        raise PmfkitError("complete takes a matrix of numbers with NaN for blanks, or a data frame") from None
    return matrix if matrix.ndim == 2 else np.empty((0, 0))


def _column(table: Any, place: int) -> Any:
    return table.iloc[:, place] if hasattr(table, "iloc") else table[:, place]


def _is_numeric(column: Any) -> bool:
    return column.dtype.is_numeric() if isinstance(column, pl.Series) else column.dtype.kind in "iuf"


def _is_integer(column: Any) -> bool:
    return column.dtype.is_integer() if isinstance(column, pl.Series) else column.dtype.kind in "iu"


def _numbers(column: Any, title: str) -> np.ndarray:
    """Return a numeric column in float64 with NaN for blanks, and refuse a value that is infinite or nearly so."""
    if isinstance(column, pl.Series):
        column = column.cast(pl.Float64).to_numpy()
    cells: np.ndarray = column.to_numpy(np.float64, na_value=np.nan) if hasattr(column, "iloc") else column
    for row in np.flatnonzero(np.abs(cells) > _LARGEST)[:1]:
        fault = "infinite: only NaN stands for a blank" if np.isinf(cells[row]) else "too large: rescale it"
        raise PmfkitError(f"row {row}, {title} is {fault}")
    return cells


def _labels(column: Any, title: str, kind: str | None) -> tuple[Heading, np.ndarray] | None:
    """Return the heading of a column that is not numeric, and its cells as the ranks of their labels.

    The result is None for names, notes, dates and the like, unless the caller gave the column a kind.
    """
    ranks = _ranks(column)
    if kind is not None and (ranks is None or kind in ("continuous", "count")):
        raise PmfkitError(f"{title} cannot be {kind}, as its type is {column.dtype}: convert it")
    if ranks is None:
        return None
    seen = ranks[~np.isnan(ranks)]
    is_plain_text = column.dtype == pl.String if isinstance(column, pl.Series) else column.dtype.name != "category"
    most_that_repeat = max(len(seen) / 2, 2 * (len(seen) > 2))  # Text that seldom repeats is names, not categories.
    most = min(FEW_LEVELS, most_that_repeat) if is_plain_text else FEW_LEVELS
    if kind is None and not 0 < len(np.unique(seen)) <= most:
        return None
    return Heading(title, kind or ("ordinal" if getattr(column.dtype, "ordered", False) else "categorical")), ranks


def _ranks(column: Any) -> np.ndarray | None:
    """Return each cell's rank among the distinct labels, with NaN for blanks, or None if the cells are not labels."""
    if isinstance(column, pl.Series):
        is_text = column.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Boolean)
        return column.rank("dense").cast(pl.Float64).to_numpy() - 1 if is_text else None
    try:
        codes = column.factorize(sort=True)[0]
    except TypeError, NotImplementedError:  # Its cells are lists, or cannot be compared.
        return None
    return np.where(codes < 0, np.nan, codes) if column.dtype.kind in "bOU" else None


def _filled(column: Any, cells: np.ndarray, values: np.ndarray) -> Any:
    """Return `column` with `values` in its blanks, which are where `cells`, its form as numbers, has NaN.

    The column keeps its type, and so its other cells' digits, unless that type cannot hold the values.
    """
    blanks = np.flatnonzero(np.isnan(cells))
    as_floats = cells.copy()
    as_floats[blanks] = values
    if not _is_numeric(column):
        ranks, examples = np.unique(cells, return_index=True)
        rows = np.arange(len(cells))
        rows[blanks] = examples[ranks.searchsorted(values)]
        return column[rows] if isinstance(column, pl.Series) else column.take(rows).set_axis(column.index)
    if isinstance(column, np.ndarray) or (_is_integer(column) and (values != values.round()).any()):
        return as_floats
    if isinstance(column, pl.Series):
        fitting = pl.Series(values).cast(column.dtype, strict=False)
        return as_floats if fitting.has_nulls() else column.clone().scatter(blanks, fitting)
    if is_sparse(column.dtype):  # It cannot be changed in place.
        return column.sparse.to_dense().pipe(_filled, cells, values).astype(column.dtype)
    kind = np.dtype(getattr(column.dtype, "numpy_dtype", column.dtype))
    if kind.kind in "iu" and not np.iinfo(kind).min <= values.min() <= values.max() < np.iinfo(kind).max + 1:
        return as_floats
    column = column.copy()
    column.iloc[blanks] = values.astype(kind)
    return column
