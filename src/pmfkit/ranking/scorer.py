"""Score pairs, list the best items, and give the reasons, under one blend."""

import copy
import dataclasses
import functools
import itertools

import numpy as np

from pmfkit.backends import ITEMS
from pmfkit.data.sparse import Sparse, offsets_of, stretches
from pmfkit.kernels.blend_layout import Liking
from pmfkit.ranking import tables
from pmfkit.ranking.blend import Blend
from pmfkit.ranking.exposure import Exposure, Propensity
from pmfkit.ranking.history import History
from pmfkit.ranking.ranker import Ranker
from pmfkit.ranking.scan import Scan, laid_out
from pmfkit.ranking.terms import ItemItem, Signal
from pmfkit.ranking.top_n import Lists, best_of
from pmfkit.threads import run

NO_LIKING = Liking(*np.empty((2, 0, 0), np.float32), *np.empty((3, 0), np.float32))
"""The `Liking` that leaves the scores alone."""

_USERS_PER_TASK = 4096
_PAIRS_PER_TASK = 100_000


class Scorer:
    """A ranker under one of its blends.

    The blend's signals must be in this order: the exposure model's, those of item-item tables, and the shared ones.
    """

    def __init__(self, ranker: Ranker, exposure: Exposure, blend: Blend) -> None:
        self._by_name = ranker.signals_by_name(exposure)
        self.ranker, self.exposure, self.blend = ranker, exposure, blend
        self._items = functools.cache(functools.partial(laid_out, ranker.counts, exposure.vectors[ITEMS]))

    def under(self, blend: Blend) -> Scorer:
        """Return a scorer with another blend, which shares this one's layout of the items."""
        other = copy.copy(self)
        other.blend = blend
        vars(other).pop("_scan", None)
        return other

    def among(self, items: np.ndarray) -> Scorer:
        """Return a scorer that is right only for these items, and is faster at scoring them for many users."""
        other = self.under(self.blend)
        other._by_name = {
            name: dataclasses.replace(signal, table=tables.in_columns(signal.table, items))
            if isinstance(signal, ItemItem)
            else signal
            for name, signal in zip(self.blend.signals, self.signals, strict=True)
        }
        return other

    def toward_exposure(self, share: float) -> Scorer:
        """Return a scorer whose blend is moved toward the exposure signal alone, by `share` from 0 to 1."""
        return self.under(self.blend.toward_exposure(share))

    @property
    def signals(self) -> list[Signal]:
        """The signals that the blend uses, in its order."""
        return [self._by_name[name] for name in self.blend.signals]

    def values(self, history: History, pairs: Sparse) -> np.ndarray:
        """Return each signal's value for each entry of `pairs`, with shape (signals, pairs)."""
        return np.stack([signal.scores(history, pairs) for signal in self.signals])

    def context(self, history: History) -> np.ndarray:
        """Return the few numbers by which the blend knows each user, which are its c."""
        return self.blend.context(self.ranker.traits(history))

    def log_scores(self, history: History, pairs: Sparse, threads: int) -> np.ndarray:
        """Return the log score of each entry of `pairs`, which has a row for each user of `history`."""

        def part(block: slice) -> np.ndarray:
            own, asked = history.take(block), pairs.between(block)
            return self.blend.log_scores(self.blend.logs(self.values(own, asked)), self.context(own), asked.row_index)

        return np.concatenate(run(part, _by_cost(pairs.offsets), threads))

    def top(self, history: History, skips: Sparse, n: int, shifts: np.ndarray, liking: Liking, threads: int) -> Lists:
        """Return each user's `n` best items and their log scores, leaving out the user's row of `skips`.

        Each item's shift is added to its log score, so a shift of −∞ rules it out. The log of the chance that the user
        likes the item is added too, as `liking` gives it.
        """
        return self._scan.top(history, self.context(history), skips, n, shifts, liking, threads)

    def lifts(self, vector: np.ndarray, items: np.ndarray | slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """Return how much a user's exposure `vector` raises each item's z for that signal, above a zero vector's.

        The second array is the same for the opposite vector.
        """
        propensity = self.signals[0]
        assert isinstance(propensity, Propensity)
        baselines = propensity.levels[items] + self.blend.floors[0] / self.blend.gains[0]
        ratios = np.einsum("jk,k->j", self.exposure.vectors[ITEMS][items], vector) / baselines
        return np.log1p(np.maximum(ratios, 0)), np.log1p(np.maximum(-ratios, 0))

    def reasons(self, history: History, approvals: np.ndarray, pairs: Sparse, n: int, threads: int) -> Sparse:
        """Return a row for each entry of `pairs`: the `n` items of the user's that raise its score most.

        An interaction's credit is its first-order effect on the log score, times its approval from 0 to 1. So a
        disliked item is never a reason.
        """

        def part(block: slice) -> Sparse:
            own, asked = history.take(block), pairs.between(block)
            users = asked.row_index
            gradients = self.blend.gradients(self.values(own, asked), self.context(own), users)
            counts = own.counts[users]

            # These have an element for each interaction of the user of each entry.
            places = stretches(own.interactions.offsets[users], counts)
            entries = np.repeat(np.arange(len(users)), counts)
            items = asked.indexes[entries]
            credits = np.zeros(len(places), np.float32)
            for signal, gradient in zip(self.signals, gradients, strict=True):
                credits += signal.credits(own, places, items) * gradient[entries]
            credits *= approvals[history.interactions.offsets[block.start] + places]
            credits[credits <= 0] = -np.inf
            scored = Sparse(offsets_of(counts), own.interactions.indexes[places], credits, None, pairs.columns)
            return best_of(scored, n).pairs(len(users), pairs.columns)

        costs = np.diff(pairs.offsets) * history.counts
        return tables.stacked(run(part, _by_cost(offsets_of(costs)), threads))

    @functools.cached_property
    def _scan(self) -> Scan:
        return Scan(self._items(), self.blend, self.signals)


def _by_cost(totals: np.ndarray) -> list[slice]:
    """Cut the users into tasks of about equal cost, given the total cost before each user and after the last."""
    users = len(totals) - 1
    by_pairs = totals.searchsorted(np.arange(0, totals[-1], _PAIRS_PER_TASK))
    cuts = np.union1d(by_pairs, [*range(0, users, _USERS_PER_TASK), users])
    return [slice(start, stop) for start, stop in itertools.pairwise(cuts.tolist())] or [slice(0, 0)]
