"""What a ranking term is, and the three kinds of signal that one can give.

A signal is a number, zero or more, for each user and item. The blend learns what it is worth.
"""

import functools
from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar, Protocol, Self

import numpy as np

from pmfkit.data.sparse import Sparse
from pmfkit.kernels import item_item
from pmfkit.ranking.history import History

LONGEST = 500  # An item-item signal reads at most this many of a user's interactions.
_FADED = 0.02  # An interaction whose weight has decayed to this is left out.


class Signal(Protocol):
    """A number for each user and item, which is zero or more."""

    def scores(self, history: History, pairs: Sparse) -> np.ndarray:
        """Return the signal's value for each entry of `pairs`, which has a row for each user of `history`."""

    def credits(self, history: History, interactions: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return what the interaction at each of these places adds to its user's value for the item beside it."""


class Term(Protocol):
    """A source of signals, fitted to everyone's interactions. It holds no user's id or row."""

    needs_times: ClassVar[bool]

    @classmethod
    def fit(
        cls,
        history: History,
        threads: int,
        wanted: Collection[str] | None = None,
        asked: np.ndarray | None = None,
        support: int = 1,
    ) -> Self:
        """Fit the term to everyone's `history`.

        It need give only the `wanted` signals, and only for users whose interactions are with the `asked` items. None
        stands for all. What it says of a pair of items must rest on at least `support` users.
        """

    def updated(self, history: History, items: np.ndarray, threads: int) -> Self:
        """Return the term for everyone's present `history`. Only what it says of these `items` need change."""

    def reindexed(self, sources: np.ndarray) -> Self:
        """Return the term over other items. `sources` has each one's old index, or one past the last if new."""

    def signals(self) -> dict[str, Signal]:
        """Return the term's signals by name. Blends and model files refer to them by those names."""


@dataclass(frozen=True, eq=False)
class Shared:
    """A signal that has one value for each item, the same for every user."""

    values: np.ndarray
    floor: float = 1.0
    """The blend adds this before it takes the log, so values far below it all count alike."""

    def scores(self, history: History, pairs: Sparse) -> np.ndarray:
        return self.values[pairs.indexes]

    def credits(self, history: History, interactions: np.ndarray, items: np.ndarray) -> np.ndarray:
        return np.zeros(len(interactions), np.float32)


@dataclass(frozen=True, eq=False)
class ItemItem:
    """A signal that is a weighted sum of the rows of an item-item table, over the user's items."""

    table: Sparse
    decay: float | None = None
    """Each interaction counts this much of the one after it. With None, all of n interactions count 1/√(n + 1)."""

    def weights(self, history: History) -> np.ndarray:
        """Return each interaction's weight in the sum. A long history is sampled evenly, to bound the cost."""
        interactions = history.interactions
        if self.decay is None:
            weights = np.zeros(len(interactions.indexes), np.float32)
            item_item.even_weights(interactions.offsets, LONGEST, weights)
        else:
            weights = self._fading.take(history.ages, mode="clip")
        return weights if interactions.weights is None else weights * interactions.weights

    def scores(self, history: History, pairs: Sparse) -> np.ndarray:
        interactions = history.interactions
        return product_at(
            Sparse(interactions.offsets, interactions.indexes, self.weights(history), None, 0), self.table, pairs
        )

    def credits(self, history: History, interactions: np.ndarray, items: np.ndarray) -> np.ndarray:
        places, found = self.table.places(history.interactions.indexes[interactions], items)
        credits = np.zeros(len(interactions), np.float32)
        credits[found] = self.table.values[places[found]] * self.weights(history)[interactions[found]]
        return credits

    @functools.cached_property
    def _fading(self) -> np.ndarray:
        """The weight of an interaction that has 0, 1, 2, ... later ones. The last weight is always zero."""
        assert self.decay is not None
        weights = np.float32(self.decay) ** np.arange(LONGEST + 1, dtype=np.float32)
        return weights * (weights > max(_FADED, weights[-1]))


def product_at(left: Sparse, right: Sparse, pairs: Sparse) -> np.ndarray:
    """Return the matrix product left · right, at just the entries of `pairs`."""
    out = np.empty(len(pairs.indexes), np.float32)
    sums = np.zeros(right.columns, np.float32)
    matrices = ((matrix.offsets, matrix.indexes, matrix.values) for matrix in (left, right))
    item_item.entries(*matrices, pairs.offsets, pairs.indexes, sums, out)
    return out


def shared_entries(pairs: Sparse, other: Sparse) -> np.ndarray:
    """Return, for each entry of `pairs`, whether `other` has an entry in the same row and column."""
    rows = np.arange(pairs.rows + 1)
    ones = np.ones(max(pairs.rows, len(other.indexes)), np.float32)
    identity = Sparse(rows, rows[:-1].astype(np.int32), ones, None, pairs.rows)
    return product_at(identity, Sparse(other.offsets, other.indexes, ones, None, pairs.columns), pairs) > 0
