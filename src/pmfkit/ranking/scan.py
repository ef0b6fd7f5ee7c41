"""Lay the items and a blend out for the kernel that finds each user's best items, and run it on threads."""

import contextlib
from collections.abc import Callable, Sequence

import numpy as np

from pmfkit.data.sparse import Sparse
from pmfkit.kernels import blend_layout, blending
from pmfkit.kernels.blend_layout import (
    BASES,
    LENGTHS,
    LEVELS,
    MOST_TABLES,
    PANEL,
    SHARED,
    STRETCH,
    TILTS,
    Formula,
    Found,
    Items,
    Liking,
    Users,
    Workspace,
)
from pmfkit.kernels.simd import aligned_zeros, padded
from pmfkit.ranking import tables
from pmfkit.ranking.blend import CONTEXT, Blend
from pmfkit.ranking.exposure import Propensity
from pmfkit.ranking.history import History
from pmfkit.ranking.terms import ItemItem, Shared, Signal
from pmfkit.ranking.top_n import Lists, unfilled
from pmfkit.threads import blocks, run

_PANELS_AT_A_TIME = 64


def laid_out(counts: np.ndarray, vectors: np.ndarray) -> Items:
    """Arrange the items' exposure vectors for the scan.

    The most popular go first, which fills the lists with good scores early, so that more of the rest are skipped.
    """
    order = np.argsort(-counts, kind="stable").astype(np.int32)
    places = np.empty(len(counts), np.int32)
    places[order] = np.arange(len(counts))
    items = np.pad(order, (0, -len(counts) % STRETCH), "edge")
    panels = aligned_zeros(len(items) // PANEL, vectors.shape[1], PANEL)
    for block in blocks(len(panels), _PANELS_AT_A_TIME):
        panels[block] = vectors[items.reshape(-1, PANEL)[block]].transpose(0, 2, 1)
    return Items(np.ascontiguousarray(vectors), panels.reshape(-1, PANEL), items, places)


class Scan:
    """The search of all items for each user's best under one blend. It keeps what requests can share."""

    def __init__(self, items: Items, blend: Blend, signals: Sequence[Signal]) -> None:
        self._items, self._blend = items, blend
        self._formula = _formula(items, blend, signals)
        self._item_item = [signal for signal in signals if isinstance(signal, ItemItem)]
        padding = [tables.empty(0)] * (MOST_TABLES - len(self._item_item))
        filled = [signal.table for signal in self._item_item] + padding
        self._tables = tuple(tables.arrays(table) for table in filled)
        self._spare: list[Workspace] = []  # Fresh memory costs a page fault for every thousand scores.

    def top(
        self,
        history: History,
        context: np.ndarray,
        skips: Sparse,
        n: int,
        shifts: np.ndarray,
        liking: Liking,
        threads: int,
    ) -> Lists:
        """Return each user's `n` best items and their log scores. `Scorer.top` describes the arguments."""
        formula = self._shifted(shifts)
        slopes = self._blend.slopes(context)
        scores, places = unfilled(len(history), n)

        def fill(b: slice) -> None:
            own = history if b.stop - b.start == len(history) else history.take(b)
            assert own.vectors is not None
            weights = np.empty((len(self._item_item), len(own.values)), np.float32)
            for row, signal in enumerate(self._item_item):
                weights[row] = signal.weights(own)
            vectors = np.ascontiguousarray(own.vectors)
            skipped = skips.offsets[b.start :], skips.indexes
            users = Users(vectors, own.interactions.offsets, own.interactions.indexes, weights, slopes[b], *skipped)
            theirs = Liking(liking.users[b], liking.items, liking.thresholds[b], liking.user_stds[b], liking.item_stds)
            work = self._workspace(len(own))
            blending.top_blended(self._items, self._tables, formula, users, theirs, work, Found(scores[b], places[b]))
            self._spare.append(work)

        run(fill, blocks(len(history), blend_layout.group_size(formula)), threads)
        return Lists.of(scores + self._blend.levels(context)[:, None], places, self._items.items)

    def _shifted(self, shifts: np.ndarray) -> Formula:
        """Return the formula with each item's shift added to its log score."""
        if not shifts.any():
            return self._formula
        columns, highs = self._formula.columns.copy(), self._formula.highs.copy()
        columns[BASES] += shifts.take(self._items.items)
        highs[BASES] = _extremes(columns[BASES, None], np.max)[0]
        return self._formula._replace(columns=columns, highs=highs)

    def _workspace(self, users: int) -> Workspace:
        """Return scratch memory for so many users: a spare one if that is large enough, or else a new one."""
        with contextlib.suppress(IndexError):
            if len((work := self._spare.pop()).bounds) >= users:
                return work
        return blend_layout.workspace(self._formula, users)


def _formula(items: Items, blend: Blend, signals: Sequence[Signal]) -> Formula:
    """Work out, for each item in the scan's order, the parts of its log score that are the same for every user."""
    propensity = signals[0]
    assert isinstance(propensity, Propensity)
    order = items.items
    quadratic = blend.weights[:, :-CONTEXT]
    shared_values = [signal.values[order] for signal in signals if isinstance(signal, Shared)]
    personal = len(signals) - len(shared_values)  # The signals that depend on the user come first.

    columns = aligned_zeros(SHARED + len(shared_values), len(order))
    shared = columns[SHARED:]
    for t, values in enumerate(shared_values, personal):
        shared[t - personal] = np.log(np.maximum(values, blend.least[t]) * blend.gains[t] + blend.floors[t])
    columns[BASES] = np.einsum("tp,tp->p", shared, np.einsum("ts,sp->tp", quadratic[personal:, personal:], shared))
    columns[BASES, len(items.places) :] = -np.inf  # The padding is never listed.
    columns[LEVELS] = propensity.levels[order]
    columns[TILTS] = np.einsum("t,tp->p", quadratic[0, personal:], shared)
    columns[LENGTHS] = np.sqrt(np.einsum("jk,jk->j", items.vectors, items.vectors))[order]
    lows, highs = _extremes(columns, np.min), _extremes(columns, np.max)
    return Formula(blend.gains, blend.floors, quadratic[:personal].copy(), columns, lows, highs)


def _extremes(columns: np.ndarray, extreme: Callable[..., np.ndarray]) -> np.ndarray:
    """Apply `np.min` or `np.max` to each stretch of items in each row, and pad the result to whole vectors."""
    count = columns.shape[1] // STRETCH
    out = np.zeros((len(columns), padded(count)), np.float32)
    out[:, :count] = extreme(columns.reshape(len(columns), count, STRETCH), axis=2)
    return out
