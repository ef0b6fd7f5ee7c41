"""Top-N lists on this machine's threads."""

from dataclasses import dataclass

import numpy as np

from pmfkit.data.sparse import Sparse
from pmfkit.kernels import top
from pmfkit.kernels.simd import WIDTH, aligned_zeros
from pmfkit.threads import blocks, run, thread_count

_SCORES_PER_TASK = 2_000_000


@dataclass(frozen=True)
class Lists:
    """Top-N lists. Each array has an entry for each listed item, sorted by query and then by position from 1."""

    queries: np.ndarray
    positions: np.ndarray
    items: np.ndarray
    scores: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, places: np.ndarray, items: np.ndarray) -> Lists:
        """Collect what a kernel filled in: a row for each query, of scores and of places in `items` or else -1."""
        listed = places >= 0
        rows, columns = np.nonzero(listed)
        return cls(rows, columns + 1, items.take(places[listed]), scores[listed])

    def pairs(self, queries: int, items: int) -> Sparse:
        """Return the lists as a sparse matrix of scores, with so many `queries` as rows and `items` as columns."""
        return Sparse(self.queries.searchsorted(np.arange(queries + 1)), self.items, self.scores, None, items)

    def judged(self, queries: np.ndarray, items: np.ndarray, wanted: np.ndarray, n: int) -> np.ndarray:
        """Return each query's nDCG, precision and recall at `n`, as three rows.

        `queries` and `items` are the relevant pairs, and `wanted` says how many of them each query has.
        """
        relevant = np.sort((queries.astype(np.int64) << 32) + items)
        listed = (self.queries << 32) + self.items
        is_hit = relevant.take(relevant.searchsorted(listed), mode="clip") == listed
        discounts = 1 / np.log2(2 + np.arange(min(n, wanted.max())))
        ideal_gains = np.cumsum(discounts)[np.minimum(wanted, n) - 1]
        gains = np.bincount(self.queries[is_hit], 1 / np.log2(1 + self.positions[is_hit]), len(wanted))
        hits = np.bincount(self.queries[is_hit], minlength=len(wanted))
        return np.array([gains / ideal_gains, hits / n, hits / wanted])


def unfilled(queries: int, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the empty lists that a kernel fills in: a row for each query, of scores of −∞ and places of -1."""
    return np.full((queries, max(n, 1)), -np.inf, np.float32), np.full((queries, max(n, 1)), -1, np.int32)


def best_of(scored: Sparse, n: int) -> Lists:
    """Return a list for each row of `scored`, of the `n` columns with the highest values. −∞ is never listed."""
    scores, places = unfilled(scored.rows, min(n, np.diff(scored.offsets).max(initial=0)))
    top.best_entries(scored.offsets, scored.values.astype(np.float32, copy=False), scores, places)
    return Lists.of(scores, places, scored.indexes)


def top_lists(
    queries: np.ndarray,
    catalogue: top.Catalogue,
    skips: Sparse,
    n: int,
    allowed: np.ndarray | None,
) -> Lists:
    """Return, for each vector in `queries`, the `n` items of the catalogue with the highest dot product plus base.

    Each query skips the items in its row of `skips`. `allowed` is a mask of the items that may be listed, or None for
    all.
    """
    count = len(catalogue.items)
    closed = np.full(catalogue.bases.size, top.ALL_LANES, np.uint16)
    closed[slice(count) if allowed is None else catalogue.places[allowed]] = 0
    scores, places = unfilled(len(queries), min(n, count if allowed is None else int(allowed.sum())))

    def fill(b: slice) -> None:
        blocked = np.zeros((2, len(closed)), np.uint16)
        blocked[0] = closed
        work = aligned_zeros(3, max(queries.shape[1], WIDTH), WIDTH)
        top.top_items(
            queries[b], catalogue, skips.offsets[b.start :], skips.indexes, blocked, work, scores[b], places[b]
        )

    run(fill, blocks(len(queries), WIDTH * (1 + _SCORES_PER_TASK // (WIDTH * count))), thread_count(None))
    return Lists.of(scores, places, catalogue.items)
