"""Top-N lists of items, by row index: for users by relevance or by rating, and for items by similarity."""

import functools
from dataclasses import dataclass

import numpy as np

from pmfkit.backends import ITEMS
from pmfkit.kernels import top
from pmfkit.kernels.simd import WIDTH, aligned_zeros
from pmfkit.model.fitted import Fitted
from pmfkit.posterior import Rows
from pmfkit.threads import blocks, run, thread_count

# What popularity adds to every propensity. It keeps the score positive, and orders the list of a user whom the
# exposure model knows nothing about.
_POPULARITY = 0.02
_SCORES_PER_TASK = 2_000_000

_NO_LIKING = top.Liking(*np.empty((2, 0, 0), np.float32), *np.empty((3, 0), np.float32))


@dataclass(frozen=True)
class Audience:
    """Those whom lists are for. Member m is rows[indexes[m]], and has rated rated[starts[m] : stops[m]]."""

    rows: Rows
    indexes: np.ndarray
    picks: np.ndarray | None
    """Their exposure vectors, to rank by relevance. None ranks by rating."""
    starts: np.ndarray
    stops: np.ndarray
    rated: np.ndarray


@dataclass(frozen=True)
class Lists:
    """One entry for each listed item, by query and then by position."""

    queries: np.ndarray
    positions: np.ndarray
    items: np.ndarray
    scores: np.ndarray


class Ranker:
    def __init__(self, fitted: Fitted) -> None:
        self._fitted, self._items = fitted, fitted.posterior.rows[ITEMS].means

    def known(self, indexes: np.ndarray, by_relevance: bool) -> Audience:
        """The model's own users. The unknown one has rated nothing and has an exposure vector of zeros."""
        ratings, last = self._fitted.ratings, len(self._fitted.ratings.users)
        picks = None
        if by_relevance:
            picks = self._fitted.exposure.vectors[0].take(indexes, axis=0, mode="clip")
            picks[indexes == last] = 0
        starts, stops = ratings.offsets[indexes], ratings.offsets.take(indexes + 1, mode="clip")
        return Audience(self._fitted.posterior.rows[0], indexes, picks, starts, stops, ratings.item_index)

    def recommend(self, audience: Audience, n: int, allowed: np.ndarray | None) -> Lists:
        """By rating, the score is u·v plus the item's bias. By relevance it is propensity × P(liked)."""
        fitted, users = self._fitted, audience.rows.means[audience.indexes]
        skips = audience.starts, audience.stops, audience.rated
        if audience.picks is None:
            return _top(users[:, :-1].copy(), self._by_rating, _NO_LIKING, skips, n, allowed)
        posterior = fitted.posterior
        thresholds = posterior.response.liked_above(audience.indexes, fitted.scale)
        # The noise that spare dimensions stand in for is most of what the draws would add, at no cost.
        variance = max(posterior.noise_variance, posterior.spreads.noise**2)
        stds = np.sqrt(variance * audience.rows.noise[audience.indexes])
        liking = top.Liking(users, self._items, np.float32(thresholds), np.float32(stds), self._item_stds)
        return _top(audience.picks, self._by_relevance, liking, skips, n, allowed)

    def similar(self, indexes: np.ndarray, n: int, allowed: np.ndarray | None) -> Lists:
        places = np.arange(len(indexes) + 1)
        skips = places[:-1], places[1:], indexes
        return _top(self.directions[indexes], self._by_similarity, _NO_LIKING, skips, n, allowed)

    @functools.cached_property
    def directions(self) -> np.ndarray:
        """The items' factors at unit length, less what all items share. A zero vector stays zero."""
        factors = self._items[:-1, :-1].astype(np.float64)
        if self._fitted.training.method.biases:
            factors -= factors.mean(axis=0)
        lengths = np.linalg.norm(factors, axis=1, keepdims=True)
        return (factors / np.maximum(lengths, 1e-30)).astype(np.float32)

    @functools.cached_property
    def _item_stds(self) -> np.ndarray:
        return np.sqrt(self._fitted.posterior.rows[ITEMS].noise)

    @functools.cached_property
    def _by_rating(self) -> top.Catalogue:
        factors, biases = self._items[:-1, :-1], self._items[:-1, -1]
        typical = self._fitted.posterior.rows[0].means[:, :-1].mean(axis=0)
        return top.catalogue(factors, biases, -np.inf, biases + np.einsum("jk,k->j", factors, typical))

    @functools.cached_property
    def _by_relevance(self) -> top.Catalogue:
        user_counts, counts = self._fitted.counts
        popularity = _POPULARITY * (counts + 0.5) / (len(user_counts) + 1)
        return top.catalogue(self._fitted.exposure.vectors[ITEMS], popularity, 0, popularity)

    @functools.cached_property
    def _by_similarity(self) -> top.Catalogue:
        counts = self._fitted.counts[ITEMS]
        return top.catalogue(self.directions, np.zeros(len(counts)), -np.inf, counts)


def _top(
    queries: np.ndarray,
    catalogue: top.Catalogue,
    liking: top.Liking,
    skips: tuple[np.ndarray, np.ndarray, np.ndarray],
    n: int,
    allowed: np.ndarray | None,
) -> Lists:
    count = len(catalogue.items)
    closed = np.full(catalogue.bases.size, top.ALL_LANES, np.uint16)
    closed[slice(count) if allowed is None else catalogue.places[allowed]] = 0
    shape = len(queries), max(1, min(n, count if allowed is None else len(allowed)))
    scores, places = np.full(shape, -np.inf, np.float32), np.full(shape, -1, np.int32)
    starts, stops, skipped = skips

    def fill(b: slice) -> None:
        own = top.Liking(liking.users[b], liking.items, liking.thresholds[b], liking.user_stds[b], liking.item_stds)
        blocked = np.zeros((2, len(closed)), np.uint16)
        blocked[0] = closed
        work = aligned_zeros(3, max(queries.shape[1], WIDTH), WIDTH)
        top.top_items(queries[b], catalogue, own, starts[b], stops[b], skipped, blocked, work, scores[b], places[b])

    run(fill, blocks(len(queries), WIDTH * (1 + _SCORES_PER_TASK // (WIDTH * count))), thread_count(None))
    listed = places >= 0
    rows, columns = np.nonzero(listed)
    return Lists(rows, columns + 1, catalogue.items.take(places[listed]), scores[listed])
