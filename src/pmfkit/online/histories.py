"""The ratings of the rows that are folded in."""

import functools
from dataclasses import dataclass

import numpy as np

from pmfkit.data.sparse import Sparse


@dataclass(frozen=True, eq=False)
class Histories:
    """All the ratings of some rows of one side, in the user's units, and which of them are new to those rows."""

    side: int
    rows: np.ndarray
    """The rows' indexes in the model. A visitor's is the unknown row's."""
    matrix: Sparse
    added: np.ndarray
    """The places of the new ratings."""
    changed: np.ndarray
    """For each row, whether one of its old ratings has changed."""

    @functools.cached_property
    def counts(self) -> np.ndarray:
        return np.diff(self.matrix.offsets)

    @functools.cached_property
    def old_counts(self) -> np.ndarray:
        """The number of ratings that each row had before the new ones."""
        return self.counts - np.diff(self.added.searchsorted(self.matrix.offsets))

    @functools.cached_property
    def afresh(self) -> np.ndarray:
        """For each row, whether it starts again from its prior."""
        return (self.old_counts == 0) | self.changed

    @functools.cached_property
    def pending(self) -> np.ndarray:
        """The places of the ratings to take in: the new ones, and all those of a row that has a changed one."""
        if not self.changed.any():
            return self.added
        return np.union1d(self.added, np.flatnonzero(np.repeat(self.changed, self.counts)))

    @functools.cached_property
    def compacted(self) -> tuple[np.ndarray, Sparse]:
        """The other side's rows that are rated, and the ratings over just those."""
        return self.matrix.compacted()
