"""Who interacted with what, and when: all that a ranking term is fitted to, and all that it is told of a user."""

import dataclasses
import functools
import math
from dataclasses import dataclass

import numpy as np

from pmfkit.data.clock import EARLIEST
from pmfkit.data.sparse import Sample, Sparse, offsets_of, stretches


@dataclass(frozen=True, eq=False)
class History:
    """Some users' interactions, a row for each user."""

    interactions: Sparse
    """Its weights say how much each interaction counts, and its values are not read."""
    values: np.ndarray
    """The rating or the count of each interaction."""
    times: np.ndarray | None = None
    """Times serve only to put interactions in order, so a blank is given as `EARLIEST`."""
    vectors: np.ndarray | None = None
    """Each user's exposure vector. Scoring needs them, and fitting does not."""

    def __len__(self) -> int:
        return self.interactions.rows

    @functools.cached_property
    def counts(self) -> np.ndarray:
        """The number of each user's interactions."""
        return np.diff(self.interactions.offsets)

    @functools.cached_property
    def order(self) -> np.ndarray:
        """The places of the interactions, sorted by user and then by time. Blank times come first."""
        assert self.times is not None
        is_known = self.times > EARLIEST
        last = self.times.max(initial=EARLIEST)
        first = self.times.min(where=is_known, initial=last)
        # One key of the user and the time sorts several times faster than two. The time gets the bits that are left.
        bits = 61 - len(self).bit_length()
        elapsed = (self.times.clip(first) - first) * 2.0 ** (bits - math.frexp(last - first)[1])
        keys = (self.interactions.row_index.astype(np.int64) << (bits + 1)) + elapsed.astype(np.int64) + is_known
        return np.argsort(keys, kind="stable")

    @functools.cached_property
    def ages(self) -> np.ndarray:
        """For each interaction, how many later ones its user has."""
        ages = np.empty(len(self.order), np.int32)
        ages[self.order] = np.repeat(self.interactions.offsets[1:] - 1, self.counts) - np.arange(len(ages))
        return ages

    def take(self, rows: np.ndarray | slice) -> History:
        """Return the history of just the users at `rows`."""
        offsets, places = entries_of(self.interactions.offsets, rows)
        return dataclasses.replace(
            self._entries(offsets, places), vectors=None if self.vectors is None else self.vectors[rows]
        )

    def only(self, kept: np.ndarray) -> History:
        """Return the same users, with just the interactions that the mask `kept` selects, and no vectors."""
        dropped = np.flatnonzero(~kept)
        return self._entries(self.interactions.offsets - dropped.searchsorted(self.interactions.offsets), kept)

    def sample(self, places: np.ndarray) -> Sample:
        """List the interactions at these ascending places, each with its rating or count."""
        return dataclasses.replace(self.interactions.sample(places), values=self.values[places])

    def without(self, places: np.ndarray) -> History:
        """Return the same users, with all their interactions except those at these ascending places."""
        kept = np.ones(len(self.values), bool)
        kept[places] = False
        return self.only(kept)

    def thinned(self, most: int) -> History:
        """Return evenly spaced users, few enough to have no more than about `most` interactions in all."""
        step = -(-len(self.values) // most)
        return self if step <= 1 else self.take(np.arange(0, len(self), step))

    def _entries(self, offsets: np.ndarray, which: np.ndarray | slice) -> History:
        """Return the history of the interactions that `which` selects, cut into users at `offsets`."""
        indexes, weights = self.interactions.indexes[which], self.interactions.weights
        weights = None if weights is None else weights[which]
        interactions = Sparse(offsets, indexes, np.zeros(len(indexes), np.float32), weights, self.interactions.columns)
        return History(interactions, self.values[which], None if self.times is None else self.times[which])


def entries_of(offsets: np.ndarray, rows: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray | slice]:
    """Select `rows` of a sparse matrix: return their new offsets, and the places of their entries.

    A row past the last is empty. The places are a slice if the entries lie together, which saves a copy.
    """
    if isinstance(rows, slice):
        own = offsets[rows.start : rows.stop + 1]
        return own - own[0], slice(own[0], own[-1])
    starts, stops = offsets.take(rows, mode="clip"), offsets.take(rows + 1, mode="clip")
    if len(rows) and (starts[1:] == stops[:-1]).all():
        return offsets_of(stops - starts), slice(starts[0], stops[-1])
    return offsets_of(stops - starts), stretches(starts, stops - starts)
