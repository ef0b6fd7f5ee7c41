"""A sparse matrix stored by row, in the arrays that kernels take."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pmfkit.threads import run

_DEFAULTS = {"weights": 1, "bounds": 0, "replicates": 1}
"""The optional arrays that have a number for each entry, and what each entry has where the array is None."""


@dataclass(frozen=True)
class Sample:
    """Some ratings as a plain list: each array has an entry for each rating."""

    users: np.ndarray
    items: np.ndarray
    values: np.ndarray
    weights: np.ndarray | None
    bounds: np.ndarray | None = None
    replicates: np.ndarray | None = None

    def scores(self, rows: list[np.ndarray]) -> np.ndarray:
        """Return the score of each rating's pair, given the users' table of `rows` and then the items'."""
        from pmfkit.kernels.pairs import scores_at

        user_rows, item_rows = rows
        return scores_at(user_rows, item_rows, self.users, self.items)


@dataclass(frozen=True, eq=False)
class Sparse:
    """A matrix in CSR form: row r holds entries `offsets[r]` to `offsets[r + 1]`, whose column `indexes` ascend.

    An entry's *place* is its position in `indexes`, `values` and the optional arrays. `columns` counts the columns.
    """

    offsets: np.ndarray
    indexes: np.ndarray
    values: np.ndarray
    weights: np.ndarray | None
    columns: int
    bounds: np.ndarray | None = None
    """For each entry, as int8: -1 if the true value is below the one in `values`, 1 if it is above, and 0 if exact."""
    replicates: np.ndarray | None = None
    """For each entry, the number of measurements that its value is the mean of."""

    @property
    def rows(self) -> int:
        return len(self.offsets) - 1

    @property
    def row_index(self) -> np.ndarray:
        """The row of each entry."""
        return np.repeat(np.arange(self.rows, dtype=np.int32), np.diff(self.offsets))

    def column_counts(self) -> np.ndarray:
        """Return the number of entries in each column."""
        from pmfkit.kernels.sorting import count

        counts = np.zeros(self.columns, np.int64)
        count(self.indexes, counts)
        return counts

    def _moved(self, move: Callable[[np.ndarray], np.ndarray]) -> dict[str, Any]:
        """Apply `move` to the values and to each optional array that there is, and return the results by name."""
        arrays = {name: getattr(self, name) for name in ("values", *_DEFAULTS)}
        return {name: None if array is None else move(array) for name, array in arrays.items()}

    def with_just(self, values: np.ndarray) -> Sparse:
        """Return the same pairs with these values, and with no weights, bounds or replicates."""
        return Sparse(self.offsets, self.indexes, values, None, self.columns)

    def entries_at(self, places: Sparse) -> Sparse:
        """Take a matrix whose values are places in this one, and return it with the entries that lie there."""
        return replace(places, **self._moved(lambda array: array[places.values]))

    def _entries(self, offsets: np.ndarray, which: np.ndarray | slice) -> Sparse:
        """Make a matrix of the entries that `which` selects, divided into rows by `offsets`."""
        return Sparse(offsets, self.indexes[which], columns=self.columns, **self._moved(lambda array: array[which]))

    def only(self, places: np.ndarray) -> Sparse:
        """Return the same rows, with just the entries at these ascending places."""
        return self._entries(places.searchsorted(self.offsets), places)

    def sample(self, places: np.ndarray) -> Sample:
        """List the entries at these ascending places, taking the rows for users and the columns for items."""
        part = self.only(places)
        return Sample(part.row_index, part.indexes, **part._moved(np.asarray))

    def without(self, places: np.ndarray) -> Sparse:
        """Return the same rows, without the entries at these ascending places."""
        kept = np.ones(len(self.values), bool)
        kept[places] = False
        return self._entries(self.offsets - places.searchsorted(self.offsets), kept)

    def between(self, rows: slice) -> Sparse:
        """Return a span of rows, which shares this matrix's memory."""
        offsets = self.offsets[rows.start : rows.stop + 1]
        return self._entries(offsets - offsets[0], slice(offsets[0], offsets[-1]))

    def take(self, rows: np.ndarray) -> Sparse:
        """Return a copy of these rows, in the order given."""
        starts = self.offsets[rows]
        counts = self.offsets[rows + 1] - starts
        return self._entries(offsets_of(counts), stretches(starts, counts))

    def compacted(self) -> tuple[np.ndarray, Sparse]:
        """Return the columns that are in use, and the matrix over just those. A large matrix keeps all its columns."""
        if not 0 < len(self.indexes) < 4 * self.columns:
            return np.arange(self.columns), self
        used, indexes = np.unique(self.indexes, return_inverse=True)
        return used, replace(self, indexes=indexes.astype(np.int32), columns=len(used))

    def row_means(self, table: np.ndarray) -> np.ndarray:
        """Return, for each row, the mean of `table`'s rows at its columns. An empty row gives zeros."""
        return np.asarray(self.averaging() @ table)

    def averaging(self) -> Any:
        """Return a SciPy matrix with the same entries, each worth one over its row's length."""
        from scipy.sparse import csr_array

        counts = np.diff(self.offsets)
        shares = np.repeat(np.float32(1 / counts.clip(1)), counts)
        return csr_array((shares, self.indexes, self.offsets), (self.rows, self.columns))

    def places(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the place where each pair is or would go, and whether it is there, by binary search of all at once."""
        low, ends = self.offsets[rows], self.offsets[rows + 1]
        if not len(self.indexes):
            return low, low < ends
        for bit in reversed(range(int((ends - low).max(initial=0)).bit_length())):
            ahead = low + (1 << bit)
            low = np.where((ahead <= ends) & (self.indexes.take(ahead - 1, mode="clip") < columns), ahead, low)
        return low, (low < ends) & (self.indexes.take(low, mode="clip") == columns)

    def transposed(self, threads: int = 1) -> Sparse:
        """Return the same entries stored by column, by a counting sort whose result does not depend on `threads`."""
        from pmfkit.kernels.sorting import count, scatter

        # Each part has a cursor for every column: together they should not outweigh the entries.
        parts = range(max(1, min(threads, len(self.indexes) // (4 * self.columns + 10_000))))
        cuts = np.searchsorted(self.offsets, np.linspace(0, len(self.indexes), len(parts) + 1)).tolist()
        edges = self.offsets[cuts]
        counts = np.zeros((len(parts), self.columns), np.int64)
        run(lambda part: count(self.indexes[edges[part] : edges[part + 1]], counts[part]), parts, threads)
        offsets = offsets_of(counts.sum(axis=0))
        starts = offsets[:-1] + counts.cumsum(axis=0) - counts
        indexes = np.empty_like(self.indexes)

        def moved(values: np.ndarray) -> np.ndarray:
            out = np.empty_like(values)
            arrays = self.offsets, self.indexes, values
            run(lambda p: scatter(*cuts[p : p + 2], *arrays, starts[p].copy(), indexes, out), parts, threads)
            return out

        return Sparse(offsets, indexes, columns=self.rows, **self._moved(moved))


def side_by_side(parts: Sequence[Sparse]) -> Sparse:
    """Join matrices that have the same rows, each one's columns after the last one's."""
    offsets = offsets_of(np.sum([np.diff(part.offsets) for part in parts], axis=0))
    indexes = np.empty(offsets[-1], np.int32)
    arrays: dict[str, Any] = {"values": np.empty(offsets[-1], parts[0].values.dtype)}
    for name, default in _DEFAULTS.items():
        given = [array for part in parts if (array := getattr(part, name)) is not None]
        arrays[name] = np.full(offsets[-1], default, given[0].dtype) if given else None
    cursors = offsets[:-1]  # Where each row's next entries go.
    columns = 0
    for part in parts:
        counts = np.diff(part.offsets)
        places = np.repeat(cursors - part.offsets[:-1], counts) + np.arange(len(part.values))
        indexes[places] = part.indexes + columns
        for name, joined in arrays.items():
            if (own := getattr(part, name)) is not None:
                joined[places] = own
        cursors = cursors + counts
        columns += part.columns
    return Sparse(offsets, indexes, columns=columns, **arrays)


def stretches(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Concatenate `range(start, start + count)` for each start and count."""
    offsets = offsets_of(counts)
    return np.repeat(starts - offsets[:-1], counts) + np.arange(offsets[-1])


def offsets_of(counts: np.ndarray) -> np.ndarray:
    """Return where each row starts, and where the last one ends, given the rows' lengths."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets
