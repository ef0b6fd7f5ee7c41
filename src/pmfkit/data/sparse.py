"""A sparse matrix stored by row, in the arrays that kernels take."""

from dataclasses import dataclass

import numpy as np

from pmfkit.threads import run


@dataclass(frozen=True, eq=False)
class Sparse:
    """Row r holds entries `offsets[r]` to `offsets[r + 1]`, whose column `indexes` ascend."""

    offsets: np.ndarray
    indexes: np.ndarray
    values: np.ndarray
    weights: np.ndarray | None
    columns: int

    @property
    def rows(self) -> int:
        return len(self.offsets) - 1

    def transposed(self, threads: int = 1) -> "Sparse":
        """The same entries stored by column. The result does not depend on `threads`."""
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

        weights = None if self.weights is None else moved(self.weights)
        return Sparse(offsets, indexes, moved(self.values), weights, self.rows)


def offsets_of(counts: np.ndarray) -> np.ndarray:
    """Where each row starts, and the last one ends, given the rows' lengths."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets
