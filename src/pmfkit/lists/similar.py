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
    """The similarity of two items: the mean of the cosines of their factors and of their sets of users.

    It is multiplied by the trust in each item, which is lower for an item with few interactions.
    """

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted

    def nearest(self, items: np.ndarray, n: int, allowed: np.ndarray | None) -> Lists:
        """Return the `n` most similar items to each of `items`, among those that the mask `allowed` selects.

        The cosine of users is zero outside an item's row of the item-item table. So the candidates are that row, and
        the other items that are nearest by their factors alone.
        """
        neighbors = self._fitted.ranker.neighbors
        selves = Sparse(np.arange(len(items) + 1), items, np.zeros(len(items), np.float32), None, 0)
        if neighbors is None:
            return top_lists(self.directions[items], self._catalogue, selves, n, allowed)
        in_table = neighbors.cosines(items)
        if allowed is not None:
            in_table = in_table.only(np.flatnonzero(allowed[in_table.indexes]))
        owners = items[in_table.row_index]
        sums = in_table.values * self._trust[owners] * self._trust[in_table.indexes]
        sums += dots_at(self.directions, owners, self.directions, in_table.indexes)
        in_table = dataclasses.replace(in_table, values=sums, columns=0)
        others = top_lists(self.directions[items], self._catalogue, side_by_side([selves, in_table]), n, allowed)
        lists = best_of(side_by_side([in_table, others.pairs(len(items), len(self._trust))]), n)
        return dataclasses.replace(lists, scores=lists.scores / 2)

    def support(self, items: np.ndarray, lists: Lists) -> np.ndarray:
        """Return, for each entry of the `lists` of `items`, how many users have both items."""
        pairs = lists.pairs(len(items), len(self._trust))
        by_user = self._ones

        def part(block: slice) -> np.ndarray:
            by_item = self._fitted.places_of(ITEMS, items[block])
            ones = dataclasses.replace(by_item, values=np.ones(len(by_item.values), np.float32))
            return product_at(ones, by_user, pairs.between(block))

        parts = run(part, blocks(len(items), _ITEMS_PER_TASK) or [slice(0, 0)], thread_count(None))
        return np.concatenate(parts).astype(np.int64)

    @functools.cached_property
    def _ones(self) -> Sparse:
        """The 0/1 matrix of which user has which item."""
        matrix = self._fitted.ratings.by_user
        return matrix.with_just(np.ones(len(matrix.values), np.float32))

    @functools.cached_property
    def _trust(self) -> np.ndarray:
        """Each item's √(n / (n + 5)) for its n interactions, since a few ratings can put an item anywhere.

        An item that has only attributes counts as having half an interaction.
        """
        counts = self._fitted.ranker.counts.clip(0.5)
        return np.sqrt(counts / (counts + _HALF_TRUST), dtype=np.float32)

    @functools.cached_property
    def directions(self) -> np.ndarray:
        """Each item's factors, less what all items share, scaled so that their length is the trust in it."""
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
