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
    """Popular items go first, which raises the bar early."""
    order, places = np.argsort(-counts, kind="stable").astype(np.int32), np.empty(len(counts), np.int32)
    places[order] = np.arange(len(counts))
    items = np.pad(order, (0, -len(counts) % STRETCH), "edge")
    panels = aligned_zeros(len(items) // PANEL, vectors.shape[1], PANEL)
    for block in blocks(len(panels), _PANELS_AT_A_TIME):
        panels[block] = vectors[items.reshape(-1, PANEL)[block]].transpose(0, 2, 1)
    return Items(np.ascontiguousarray(vectors), panels.reshape(-1, PANEL), items, places)


class Scan:
    def __init__(self, items: Items, blend: Blend, signals: Sequence[Signal]) -> None:
        self._items, self._blend, self._formula = items, blend, _formula(items, blend, signals)
        self._spread = [signal for signal in signals if isinstance(signal, ItemItem)]
        filled = [signal.table for signal in self._spread] + [tables.empty(0)] * (MOST_TABLES - len(self._spread))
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
        formula, (scores, places), slopes = (
            self._shifted(shifts),
            unfilled(len(history), n),
            self._blend.slopes(context),
        )

        def fill(b: slice) -> None:
            own = history if b.stop - b.start == len(history) else history.take(b)
            assert own.vectors is not None
            interactions, weights = own.interactions, np.empty((len(self._spread), len(own.values)), np.float32)
            for row, signal in enumerate(self._spread):
                weights[row] = signal.weights(own)
            vectors, skipped = np.ascontiguousarray(own.vectors), (skips.offsets[b.start :], skips.indexes)
            users = Users(vectors, interactions.offsets, interactions.indexes, weights, slopes[b], *skipped)
            theirs = Liking(liking.users[b], liking.items, liking.thresholds[b], liking.user_stds[b], liking.item_stds)
            work = self._workspace(len(own))
            blending.top_blended(self._items, self._tables, formula, users, theirs, work, Found(scores[b], places[b]))
            self._spare.append(work)

        run(fill, blocks(len(history), blend_layout.group_size(formula)), threads)
        return Lists.of(scores + self._blend.levels(context)[:, None], places, self._items.items)

    def _shifted(self, shifts: np.ndarray) -> Formula:
        if not shifts.any():
            return self._formula
        columns, highs = self._formula.columns.copy(), self._formula.highs.copy()
        columns[BASES] += shifts.take(self._items.items)
        highs[BASES] = _extremes(columns[BASES, None], np.max)[0]
        return self._formula._replace(columns=columns, highs=highs)

    def _workspace(self, users: int) -> Workspace:
        with contextlib.suppress(IndexError):
            if len((work := self._spare.pop()).bounds) >= users:
                return work
        return blend_layout.workspace(self._formula, users)


def _formula(items: Items, blend: Blend, signals: Sequence[Signal]) -> Formula:
    propensity, order, square = signals[0], items.items, blend.weights[:, :-CONTEXT]
    assert isinstance(propensity, Propensity)
    values = [signal.values[order] for signal in signals if isinstance(signal, Shared)]
    columns, personal = aligned_zeros(SHARED + len(values), len(order)), len(signals) - len(values)
    for t, own in enumerate(values, personal):
        columns[SHARED + t - personal] = np.log(np.maximum(own, blend.least[t]) * blend.gains[t] + blend.floors[t])
    shared = columns[SHARED:]
    columns[BASES] = np.einsum("tp,tp->p", shared, np.einsum("ts,sp->tp", square[personal:, personal:], shared))
    columns[BASES, len(items.places) :] = -np.inf
    columns[LEVELS], columns[TILTS] = propensity.levels[order], np.einsum("t,tp->p", square[0, personal:], shared)
    columns[LENGTHS] = np.sqrt(np.einsum("jk,jk->j", items.vectors, items.vectors))[order]
    lows, highs = _extremes(columns, np.min), _extremes(columns, np.max)
    return Formula(blend.gains, blend.floors, square[:personal].copy(), columns, lows, highs)


def _extremes(columns: np.ndarray, extreme: Callable[..., np.ndarray]) -> np.ndarray:
    """Of each stretch."""
    count = columns.shape[1] // STRETCH
    out = np.zeros((len(columns), padded(count)), np.float32)
    out[:, :count] = extreme(columns.reshape(len(columns), count, STRETCH), axis=2)
    return out
