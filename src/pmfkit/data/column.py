"""A column of numbers of which some may be blank, and the ways to move several named ones together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import DTypeLike

Rows = np.ndarray | slice
"""Some rows of a column, as their positions, a mask or a slice."""


@dataclass(frozen=True, eq=False)
class Column:
    """One number for each row, with a mask if some rows have none.

    >>> column = Column.of(pl.Series([7, None, 9]))
    >>> column.known().tolist(), column[1:].filled(-1).tolist()
    ([7, 9], [-1, 9])
    """

    values: np.ndarray
    """A blank row holds 0 here, which means nothing."""
    mask: np.ndarray | None = None
    """True for each blank row. It is None if there are no blanks, so that most columns pay nothing for it."""

    def __post_init__(self) -> None:
        if self.mask is not None and not self.mask.any():
            object.__setattr__(self, "mask", None)

    @classmethod
    def of(cls, series: pl.Series) -> Column:
        """Make a column of a series of numbers, whose nulls become blanks."""
        mask = series.is_null().to_numpy() if series.has_nulls() else None
        return cls(series.fill_null(0).to_numpy(), mask)

    @classmethod
    def full(cls, size: int, value: float | None, dtype: DTypeLike) -> Column:
        """Make a column with `value` in every row, or with a blank in every row if `value` is None."""
        if value is None:
            return cls(np.zeros(size, dtype), np.ones(size, bool))
        return cls(np.full(size, value, dtype))

    @classmethod
    def concatenated(cls, parts: Sequence[Column]) -> Column:
        """Join the parts end to end in new memory, with a type that can hold them all."""
        has_blanks = any(part.mask is not None for part in parts)
        mask = np.concatenate([part.is_blank() for part in parts]) if has_blanks else None
        return cls(np.concatenate([part.values for part in parts]), mask)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Rows) -> Column:
        return Column(self.values[rows], None if self.mask is None else self.mask[rows])

    def is_blank(self) -> np.ndarray:
        """Return whether each row is blank."""
        return np.zeros(len(self), bool) if self.mask is None else self.mask

    def is_all_blank(self) -> bool:
        return self.mask is not None and bool(self.mask.all())

    def known(self) -> np.ndarray:
        """Return the values of the rows that are not blank."""
        return self.values if self.mask is None else self.values[~self.mask]

    def greatest(self) -> float | None:
        """Return the greatest value that is not blank, or None if there is none."""
        greatest: float = self.values.max(initial=0).item()
        if greatest > 0:  # Blanks hold 0, so this is a known value, found without copying the known ones.
            return greatest
        known = self.known()
        return known.max().item() if len(known) else None

    def filled(self, value: float) -> np.ndarray:
        """Return the values, with `value` in place of each blank."""
        return self.values if self.mask is None else np.where(self.mask, value, self.values)

    def differs_from(self, other: Column) -> np.ndarray:
        """Return whether each row differs from the same row of `other`. Two blanks are equal."""
        return np.asarray((self.values != other.values) | (self.is_blank() != other.is_blank()))

    def mapped(self, convert: Callable[[np.ndarray], np.ndarray]) -> Column:
        """Return the column with the same blanks and with its values converted. `convert` must leave 0 as it is."""
        return Column(convert(self.values), self.mask)

    def inserted(self, before: np.ndarray, new: Column) -> Column:
        """Return a longer column, in which each row of `new` comes just ahead of the row that `before` names."""
        values = self.values.astype(np.result_type(self.values, new.values), copy=False)
        has_blanks = self.mask is not None or new.mask is not None
        mask = np.insert(self.is_blank(), before, new.is_blank()) if has_blanks else None
        return Column(np.insert(values, before, new.values), mask)

    def overwrite(self, rows: np.ndarray, new: Column) -> Column:
        """Return the column with `new`, cast to its type, at `rows`. This writes to its memory, and so uses it up."""
        self.values[rows] = new.values
        if self.mask is None and new.mask is None:
            return self
        mask = self.is_blank()
        mask[rows] = new.is_blank()
        return Column(self.values, mask)

    def copy(self) -> Column:
        return Column(self.values.copy(), None if self.mask is None else self.mask.copy())

    def to_series(self) -> pl.Series:
        """Return the column as a series, with null for each blank."""
        series = pl.Series(self.values)
        return series if self.mask is None else series.scatter(np.flatnonzero(self.mask), None)


Columns = dict[str, Column]
"""Columns of one length, by name."""


def take_rows(columns: Columns, rows: Rows) -> Columns:
    """Return the same rows of every column."""
    return {name: column[rows] for name, column in columns.items()}


def concatenate_rows(parts: Sequence[Columns]) -> Columns:
    """Join parts that have the same columns, end to end."""
    return {name: Column.concatenated([part[name] for part in parts]) for name in parts[0]}


def compact(values: np.ndarray) -> np.ndarray:
    """Return `values` as float32 if that loses nothing, and otherwise as float64."""
    if values.dtype == np.float32:
        return values
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
    return narrow if np.array_equal(narrow, values) else values.astype(np.float64, copy=False)
