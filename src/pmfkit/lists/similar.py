"""Similar items: those that the same people interact with, and like or dislike."""

import dataclasses
import functools

import numpy as np

from pmfkit.backends import ITEMS
from pmfkit.data.sparse import Sparse, side_by_side
from pmfkit.fitted.state import Fitted
from pmfkit.kernels import top
from pmfkit.ranking.exposure import dots_at
from pmfkit.ranking.terms import product_at
from pmfkit.ranking.top_n import Lists, best_of, top_lists
from pmfkit.threads import blocks, run, thread_count

_ITEMS_PER_TASK = 1024
_HALF_TRUST = 5  # An item with this many interactions keeps half of its similarity to one like it.


class Similarity:
    """The mean of two cosines, of the items' factors and of who interacted with them, times the trust in each item."""

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted

    def nearest(self, items: np.ndarray, n: int, allowed: np.ndarray | None) -> Lists:
        """The second cosine is never negative, so a neighbour is near by its factors or is in the table's row."""
        neighbors, count = self._fitted.ranker.neighbors, len(self._trust)
        selves = Sparse(np.arange(len(items) + 1), items, np.zeros(len(items), np.float32), None, 0)
        if neighbors is None:
            return top_lists(self.directions[items], self._catalogue, selves, n, allowed)
        met = neighbors.cosines(items)
        met = met if allowed is None else met.only(np.flatnonzero(allowed[met.indexes]))
        owners = items[met.row_index]
        both = met.values * self._trust[owners] * self._trust[met.indexes]
        both += dots_at(self.directions, owners, self.directions, met.indexes)
        met = dataclasses.replace(met, values=both, columns=0)
        others = top_lists(self.directions[items], self._catalogue, side_by_side([selves, met]), n, allowed)
        lists = best_of(side_by_side([met, others.pairs(len(items), count)]), n)
        return dataclasses.replace(lists, scores=lists.scores / 2)

    def support(self, items: np.ndarray, lists: Lists) -> np.ndarray:
        """How many users have both items of each entry."""
        pairs, by_user = lists.pairs(len(items), len(self._trust)), self._ones

        def part(block: slice) -> np.ndarray:
            by_item = self._fitted.places_of(ITEMS, items[block])
            ones = dataclasses.replace(by_item, values=np.ones(len(by_item.values), np.float32))
            return product_at(ones, by_user, pairs.between(block))

        parts = run(part, blocks(len(items), _ITEMS_PER_TASK) or [slice(0, 0)], thread_count(None))
        return np.concatenate(parts).astype(np.int64)

    @functools.cached_property
    def _ones(self) -> Sparse:
        matrix = self._fitted.ratings.by_user
        return dataclasses.replace(matrix, values=np.ones(len(matrix.values), np.float32), weights=None)

    @functools.cached_property
    def _trust(self) -> np.ndarray:
        """Two ratings can put an item anywhere. One that has only attributes counts as having half an interaction."""
        counts = self._fitted.ranker.counts.clip(0.5)
        return np.sqrt(counts / (counts + _HALF_TRUST), dtype=np.float32)

    @functools.cached_property
    def directions(self) -> np.ndarray:
        """The items' factors, less what all items share, at a length of the trust in them. A zero vector stays zero."""
        fitted = self._fitted
        factors = fitted.factors(ITEMS)[:, :-1].astype(np.float64)
        if fitted.has_ratings and fitted.training.method.biases:
            factors -= factors.mean(axis=0)
        lengths = np.linalg.norm(factors, axis=1, keepdims=True)
        return (factors / np.maximum(lengths, 1e-30)).astype(np.float32) * self._trust[:, None]

    @functools.cached_property
    def _catalogue(self) -> top.Catalogue:
        counts = self._fitted.ranker.counts
        return top.catalogue(self.directions, np.zeros(len(counts)), -np.inf, counts)
