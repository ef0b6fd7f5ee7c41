"""Score pairs, list the best items, and give the reasons, under one blend."""

import contextlib
import copy
import functools
import itertools
from collections.abc import Callable

import numpy as np

from pmfkit.backends import ITEMS
from pmfkit.data.sparse import Sparse, offsets_of
from pmfkit.kernels import blending
from pmfkit.kernels.blending import BASES, LENGTHS, LEVELS, MOST_TABLES, PANEL, SHARED, STRETCH, TILTS, Liking
from pmfkit.kernels.item_item import Matrix
from pmfkit.kernels.simd import aligned_zeros, padded
from pmfkit.ranking import tables
from pmfkit.ranking.blend import CONTEXT, Blend
from pmfkit.ranking.exposure import Exposure, Propensity
from pmfkit.ranking.history import History, stretches
from pmfkit.ranking.relevance import Relevance
from pmfkit.ranking.terms import ItemItem, Shared, Signal
from pmfkit.ranking.top_n import Lists, best_of, unfilled
from pmfkit.threads import blocks, run

NO_LIKING = Liking(*np.empty((2, 0, 0), np.float32), *np.empty((3, 0), np.float32))

_USERS_PER_TASK = 96
_PAIRS_PER_TASK = 100_000
_PANELS_AT_A_TIME = 64


class Scorer:
    """The blend's signals are the exposure model's, then those of item-item tables, and then the shared ones."""

    def __init__(self, relevance: Relevance, exposure: Exposure, blend: Blend) -> None:
        self._every = {name: signal for term in relevance.signals(exposure).values() for name, signal in term.items()}
        self.relevance, self.exposure, self.blend = relevance, exposure, blend
        self._items = functools.cache(functools.partial(_laid_out, relevance.counts, exposure.vectors[ITEMS]))
        self._spare: list[blending.Workspace] = []  # Fresh memory costs a page fault for every thousand scores.

    def under(self, blend: Blend) -> "Scorer":
        """It shares the items' layout."""
        other = copy.copy(self)
        other.blend, other._spare = blend, self._spare if blend.signals == self.blend.signals else []
        vars(other).pop("_formula", None)
        return other

    def toward_exposure(self, share: float) -> "Scorer":
        return self.under(self.blend.toward_exposure(share))

    @property
    def signals(self) -> list[Signal]:
        return [self._every[name] for name in self.blend.signals]

    def values(self, history: History, pairs: Sparse) -> np.ndarray:
        """(signals, pairs)"""
        return np.stack([signal.scores(history, pairs) for signal in self.signals])

    def context(self, history: History) -> np.ndarray:
        return self.blend.context(self.relevance.traits(history))

    def log_scores(self, history: History, pairs: Sparse, threads: int) -> np.ndarray:
        """Of each entry of `pairs`, which has a row for each user."""

        def part(block: slice) -> np.ndarray:
            own, asked = history.take(block), pairs.between(block)
            return self.blend.log_scores(self.blend.logs(self.values(own, asked)), self.context(own), asked.row_index)

        return np.concatenate(run(part, _by_cost(pairs.offsets), threads))

    def top(self, history: History, skips: Sparse, n: int, shifts: np.ndarray, liking: Liking, threads: int) -> Lists:
        """Each user's `n` highest log scores, with each item's shift added. A shift of −∞ rules an item out."""
        items, (formula, spread, matrices) = self._items(), self._formula
        if shifts.any():
            columns, highs = formula.columns.copy(), formula.highs.copy()
            columns[BASES] += shifts.take(items.items)
            highs[BASES] = _extremes(columns[BASES, None], np.max)[0]
            formula = formula._replace(columns=columns, highs=highs)
        scores, places = unfilled(len(history), n)

        def fill(b: slice) -> None:
            own, theirs = history, liking
            if b.stop - b.start < len(history):
                own = history.take(b)
                theirs = liking._replace(
                    users=liking.users[b], thresholds=liking.thresholds[b], user_stds=liking.user_stds[b]
                )
            assert own.vectors is not None
            context, weights = self.context(own), np.empty((len(spread), len(own.liked)), np.float32)
            for row, signal in enumerate(spread):
                weights[row] = signal.weights(own)
            picks, slopes = own.picks, self.blend.slopes(context)
            users = blending.Users(
                own.vectors, picks.offsets, picks.indexes, weights, slopes, skips.offsets[b.start :], skips.indexes
            )
            work = None
            with contextlib.suppress(IndexError):
                work = self._spare.pop()
            if work is None or len(work.bounds) < len(own):
                work = blending.workspace(formula, len(own))
            blending.top_blended(items, matrices, formula, users, theirs, work, blending.Found(scores[b], places[b]))
            self._spare.append(work)
            scores[b] += self.blend.levels(context)[:, None]

        run(fill, blocks(len(history), _USERS_PER_TASK), threads)
        return Lists.of(scores, places, items.items)

    def lifts(self, vector: np.ndarray, items: np.ndarray | slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """For each of `items`, how much an exposure vector raises the log of that signal, and its opposite does."""
        propensity, floor = self.signals[0], self.blend.floors[0] / self.blend.gains[0]
        assert isinstance(propensity, Propensity)
        ratios = np.einsum("jk,k->j", self.exposure.vectors[ITEMS][items], vector) / (propensity.levels[items] + floor)
        return np.log1p(np.maximum(ratios, 0)), np.log1p(np.maximum(-ratios, 0))

    def reasons(self, history: History, pairs: Sparse, n: int, threads: int) -> Sparse:
        """For each entry of `pairs`, a row of the user's `n` liked picks that raise its score most, to first order."""

        def part(block: slice) -> Sparse:
            own, asked = history.take(block), pairs.between(block)
            users = asked.row_index
            gradients = self.blend.gradients(self.values(own, asked), self.context(own), users)
            counts = own.counts[users]
            picks, entries = stretches(own.picks.offsets[users], counts), np.repeat(np.arange(len(users)), counts)
            items, credits = asked.indexes[entries], np.zeros(len(picks), np.float32)
            for signal, gradient in zip(self.signals, gradients, strict=True):
                credits += signal.credits(own, picks, items) * gradient[entries]
            reasons = own.picks.indexes[picks]
            credits[(credits <= 0) | ~own.liked[picks]] = -np.inf
            scored = Sparse(offsets_of(counts), reasons, credits, None, pairs.columns)
            return best_of(scored, n).pairs(len(users), pairs.columns)

        return tables.stacked(run(part, _by_cost(offsets_of(np.diff(pairs.offsets) * history.counts)), threads))

    @functools.cached_property
    def _formula(self) -> tuple[blending.Formula, list[ItemItem], tuple[Matrix, ...]]:
        """And the signals of the tables, and those."""
        blend, signals, (vectors, _, items, _) = self.blend, self.signals, self._items()
        spread = [signal for signal in signals if isinstance(signal, ItemItem)]
        personal, square = 1 + len(spread), blend.weights[:, :-CONTEXT]
        columns, propensity = aligned_zeros(SHARED + len(signals) - personal, len(items)), signals[0]
        shared = columns[SHARED:]
        for row, signal in enumerate(signals[personal:]):
            assert isinstance(signal, Shared)
            shared[row] = np.log(signal.values[items] * blend.gains[personal + row] + blend.floors[personal + row])
        assert isinstance(propensity, Propensity)
        columns[BASES] = np.einsum("tp,tp->p", shared, np.einsum("ts,sp->tp", square[personal:, personal:], shared))
        columns[BASES, len(self.relevance.counts) :] = -np.inf
        columns[LEVELS], columns[TILTS] = propensity.levels[items], np.einsum("t,tp->p", square[0, personal:], shared)
        columns[LENGTHS] = np.sqrt(np.einsum("jk,jk->j", vectors, vectors))[items]
        lows, highs = _extremes(columns, np.min), _extremes(columns, np.max)
        formula = blending.Formula(blend.gains, blend.floors, square[:personal].copy(), columns, lows, highs)
        filled = [signal.table for signal in spread] + [tables.empty(0)] * (MOST_TABLES - len(spread))
        return formula, spread, tuple(tables.arrays(table) for table in filled)


def _extremes(columns: np.ndarray, extreme: Callable[..., np.ndarray]) -> np.ndarray:
    """Of each stretch."""
    count = columns.shape[1] // STRETCH
    out = np.zeros((len(columns), padded(count)), np.float32)
    out[:, :count] = extreme(columns.reshape(len(columns), count, STRETCH), axis=2)
    return out


def _laid_out(counts: np.ndarray, vectors: np.ndarray) -> blending.Items:
    """Popular items go first, which raises the bar early."""
    order, places = np.argsort(-counts, kind="stable").astype(np.int32), np.empty(len(counts), np.int32)
    places[order] = np.arange(len(counts))
    items = np.pad(order, (0, -len(counts) % STRETCH), "edge")
    panels = aligned_zeros(len(items) // PANEL, vectors.shape[1], PANEL)
    for block in blocks(len(panels), _PANELS_AT_A_TIME):
        panels[block] = vectors[items.reshape(-1, PANEL)[block]].transpose(0, 2, 1)
    return blending.Items(vectors, panels.reshape(-1, PANEL), items, places)


def _by_cost(totals: np.ndarray) -> list[slice]:
    """Stretches of users that cost about the same, given the running total before each one and after the last."""
    users = len(totals) - 1
    cuts = np.union1d(
        totals.searchsorted(np.arange(0, totals[-1], _PAIRS_PER_TASK)), [*range(0, users, 40 * _USERS_PER_TASK), users]
    )
    return [slice(start, stop) for start, stop in itertools.pairwise(cuts.tolist())] or [slice(0, 0)]
