"""Score pairs, list the best items, and give the reasons, under one blend."""

import contextlib
import copy
import functools
import itertools

import numpy as np

from pmfkit.backends import ITEMS
from pmfkit.data.sparse import Sparse, offsets_of
from pmfkit.kernels import blending
from pmfkit.kernels.blending import GROUP, Liking
from pmfkit.kernels.simd import WIDTH, aligned_zeros, padded
from pmfkit.ranking import tables
from pmfkit.ranking.blend import CONTEXT, Blend
from pmfkit.ranking.exposure import Exposure, Propensity
from pmfkit.ranking.history import History, stretches
from pmfkit.ranking.relevance import Relevance
from pmfkit.ranking.terms import ItemItem, Shared
from pmfkit.ranking.top_n import Lists, best_of, unfilled
from pmfkit.threads import blocks, run

NO_LIKING = Liking(*np.empty((2, 0, 0), np.float32), *np.empty((3, 0), np.float32))

_USERS_PER_TASK = 256
_PAIRS_PER_TASK = 100_000
_MOST_KEPT = 2_000_000  # The scores in a workspace that outlives its call.


class Scorer:
    """The blend's signals are the exposure model's, then those of item-item tables, and then the shared ones."""

    def __init__(self, relevance: Relevance, exposure: Exposure, blend: Blend) -> None:
        every = {name: signal for term in relevance.signals(exposure).values() for name, signal in term.items()}
        self.relevance, self.exposure, self.blend = relevance, exposure, blend
        self.signals = [every[name] for name in blend.signals]
        self._spread = [signal for signal in self.signals if isinstance(signal, ItemItem)]
        self._spare: list[blending.Workspace] = []  # Fresh memory costs a page fault for every thousand scores.

    def under(self, blend: Blend) -> "Scorer":
        return Scorer(self.relevance, self.exposure, blend)

    def toward_exposure(self, share: float) -> "Scorer":
        """`under` that blend, without laying the items out again."""
        other, kept, (items, bases) = copy.copy(self), np.float32(1 - share), self._items
        other.blend = self.blend.toward_exposure(share)
        scaled = {name: kept * getattr(items, name) for name in ("bend", "tilts", "weights")}
        bases = np.multiply(kept, bases, out=bases.copy(), where=bases > -np.inf)
        other._items = items._replace(floors=other.blend.floors, **scaled), bases
        return other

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
        (items, bases), (scores, places) = self._items, unfilled(len(history), n)
        bases, group = bases + shifts.take(items.items).astype(np.float32, copy=False), min(GROUP, len(history))
        spare = self._spare if group * len(items.items) <= _MOST_KEPT else []

        def fill(b: slice) -> None:
            own, theirs = history, liking
            if b.stop - b.start < len(history):
                own = history.take(b)
                theirs = liking._replace(
                    users=liking.users[b], thresholds=liking.thresholds[b], user_stds=liking.user_stds[b]
                )
            assert own.vectors is not None
            context, weights = self.context(own), np.empty((len(self._spread), len(own.liked)), np.float32)
            for row, signal in enumerate(self._spread):
                weights[row] = signal.weights(own)
            users = blending.Users(
                own.vectors,
                own.picks.offsets,
                own.picks.indexes,
                weights,
                self.blend.slopes(context),
                skips.offsets[b.start :],
                skips.indexes,
            )
            work = None
            with contextlib.suppress(IndexError):
                work = spare.pop()
            if work is None or len(work.dots) < group:
                work = blending.workspace(items, group)
            blending.top_blended(items, bases, users, theirs, work, scores[b], places[b])
            spare.append(work)
            scores[b] += self.blend.levels(context)[:, None]

        run(fill, blocks(len(history), _USERS_PER_TASK), threads)
        return Lists.of(scores, places, items.items)

    def lifts(self, vector: np.ndarray) -> np.ndarray:
        """For each item, how much an exposure vector raises the log of that signal."""
        propensity, floor = self.signals[0], self.blend.floors[0] / self.blend.gains[0]
        assert isinstance(propensity, Propensity)
        return np.log1p(
            np.einsum("jk,k->j", self.exposure.vectors[ITEMS], vector).clip(0) / (propensity.levels + floor)
        )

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
    def _items(self) -> tuple[blending.Items, np.ndarray]:
        """And their bases. Popular items go first, which raises the bar early and keeps the busiest sums together."""
        propensity, blend, counts = self.signals[0], self.blend, self.relevance.counts
        assert isinstance(propensity, Propensity)
        items = np.resize(np.argsort(-counts, kind="stable").astype(np.int32), padded(len(counts)))
        places = np.argsort(items[: len(counts)]).astype(np.int32)
        vectors = self.exposure.vectors[ITEMS]
        panels = aligned_zeros(len(items) // WIDTH, vectors.shape[1], WIDTH)
        panels[:] = vectors[items.reshape(-1, WIDTH)].transpose(0, 2, 1)
        distinct = list(dict.fromkeys(signal.table for signal in self._spread))
        table, personal = tables.stacked([tables.empty(len(counts)), *distinct]), 1 + len(self._spread)
        shared = aligned_zeros(len(self.signals) - personal, len(items))
        for row, signal in enumerate(self.signals[personal:]):
            assert isinstance(signal, Shared)
            shared[row] = np.log(signal.values[items] * blend.gains[personal + row] + blend.floors[personal + row])
        square = blend.weights[:, :-CONTEXT]
        bases = np.einsum("tp,ts,sp->p", shared, square[personal:, personal:], shared)
        bases[len(counts) :] = -np.inf
        weights = square[1:personal].copy()
        weights[:, 0] = square[0, 1:personal]
        laid_out = blending.Items(
            panels.reshape(-1, WIDTH),
            propensity.levels[items][None],
            table.offsets,
            places.take(table.indexes)[None],
            table.values[None],
            np.array([len(counts) * distinct.index(signal.table) for signal in self._spread], np.int64),
            shared,
            blend.gains,
            blend.floors,
            square[0, 0],
            np.einsum("t,tp->p", square[0, personal:], shared)[None],
            weights,
            items,
            places,
        )
        return laid_out, bases[None]


def _by_cost(totals: np.ndarray) -> list[slice]:
    """Stretches of users that cost about the same, given the running total before each one and after the last."""
    users = len(totals) - 1
    cuts = np.union1d(
        totals.searchsorted(np.arange(0, totals[-1], _PAIRS_PER_TASK)), [*range(0, users, 16 * _USERS_PER_TASK), users]
    )
    return [slice(start, stop) for start, stop in itertools.pairwise(cuts.tolist())] or [slice(0, 0)]
