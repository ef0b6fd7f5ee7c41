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

LONGEST = 500
_FADED = 0.02


class Signal(Protocol):
    def scores(self, history: History, pairs: Sparse) -> np.ndarray:
        """Of each entry of `pairs`, which has a row for each user of `history`."""

    def credits(self, history: History, interactions: np.ndarray, items: np.ndarray) -> np.ndarray:
        """What the interaction at each of these places in `history` adds to its user's score for the item beside it."""


class Term(Protocol):
    """Evidence about items. It holds no user's id or row."""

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
        """From everyone's `history`. It need give only the `wanted` signals, for interactions of the `asked` items.

        What it says of a pair of items must rest on at least `support` users.
        """

    def updated(self, history: History, items: np.ndarray, threads: int) -> Self:
        """For everyone's `history` as it is now, in which these `items` have news."""

    def reindexed(self, sources: np.ndarray) -> Self:
        """Over other items. `sources` has each one's old index, which for a new item is one past the last."""

    def signals(self) -> dict[str, Signal]: ...


@dataclass(frozen=True, eq=False)
class Shared:
    """The same for every user."""

    values: np.ndarray
    floor: float = 1.0
    """Far below it, all values count alike."""

    def scores(self, history: History, pairs: Sparse) -> np.ndarray:
        return self.values[pairs.indexes]

    def credits(self, history: History, interactions: np.ndarray, items: np.ndarray) -> np.ndarray:
        return np.zeros(len(interactions), np.float32)


@dataclass(frozen=True, eq=False)
class ItemItem:
    """A weighted sum of the rows of an item-item table, over the user's interactions."""

    table: Sparse
    decay: float | None = None
    """Each interaction counts this much of the one after it. With None, all of n interactions count 1/√(n + 1)."""

    def weights(self, history: History) -> np.ndarray:
        """Of each interaction. A long history is sampled evenly, which bounds the cost of its list."""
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
        assert self.decay is not None
        weights = np.float32(self.decay) ** np.arange(LONGEST + 1, dtype=np.float32)
        return weights * (weights > max(_FADED, weights[-1]))


def product_at(left: Sparse, right: Sparse, pairs: Sparse) -> np.ndarray:
    """left · right, at the entries of `pairs`."""
    out, sums = np.empty(len(pairs.indexes), np.float32), np.zeros(right.columns, np.float32)
    matrices = ((matrix.offsets, matrix.indexes, matrix.values) for matrix in (left, right))
    item_item.entries(*matrices, pairs.offsets, pairs.indexes, sums, out)
    return out


def shared_entries(pairs: Sparse, other: Sparse) -> np.ndarray:
    """Whether `other` has each entry of `pairs`."""
    rows, ones = np.arange(pairs.rows + 1), np.ones(max(pairs.rows, len(other.indexes)), np.float32)
    identity = Sparse(rows, rows[:-1].astype(np.int32), ones, None, pairs.rows)
    return product_at(identity, Sparse(other.offsets, other.indexes, ones, None, pairs.columns), pairs) > 0
