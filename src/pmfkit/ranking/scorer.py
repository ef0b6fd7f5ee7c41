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

_USERS_PER_TASK = 4096
_PAIRS_PER_TASK = 100_000


class Scorer:
    """The blend's signals are the exposure model's, then those of item-item tables, and then the shared ones."""

    def __init__(self, ranker: Ranker, exposure: Exposure, blend: Blend) -> None:
        self._every = {name: signal for term in ranker.signals(exposure).values() for name, signal in term.items()}
        self.ranker, self.exposure, self.blend = ranker, exposure, blend
        self._items = functools.cache(functools.partial(laid_out, ranker.counts, exposure.vectors[ITEMS]))

    def under(self, blend: Blend) -> "Scorer":
        """It shares the items' layout."""
        other = copy.copy(self)
        other.blend = blend
        vars(other).pop("_scan", None)
        return other

    def among(self, items: np.ndarray) -> "Scorer":
        """For these items only. It is the faster for many users."""
        other = self.under(self.blend)
        other._every = {
            name: dataclasses.replace(signal, table=tables.in_columns(signal.table, items))
            if isinstance(signal, ItemItem)
            else signal
            for name, signal in zip(self.blend.signals, self.signals, strict=True)
        }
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
        return self.blend.context(self.ranker.traits(history))

    def log_scores(self, history: History, pairs: Sparse, threads: int) -> np.ndarray:
        """Of each entry of `pairs`, which has a row for each user."""

        def part(block: slice) -> np.ndarray:
            own, asked = history.take(block), pairs.between(block)
            return self.blend.log_scores(self.blend.logs(self.values(own, asked)), self.context(own), asked.row_index)

        return np.concatenate(run(part, _by_cost(pairs.offsets), threads))

    def top(self, history: History, skips: Sparse, n: int, shifts: np.ndarray, liking: Liking, threads: int) -> Lists:
        """Each user's `n` highest log scores, with each item's shift added. A shift of −∞ rules an item out."""
        return self._scan.top(history, self.context(history), skips, n, shifts, liking, threads)

    def lifts(self, vector: np.ndarray, items: np.ndarray | slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """For each of `items`, how much an exposure vector raises the log of that signal, and its opposite does."""
        propensity, floor = self.signals[0], self.blend.floors[0] / self.blend.gains[0]
        assert isinstance(propensity, Propensity)
        ratios = np.einsum("jk,k->j", self.exposure.vectors[ITEMS][items], vector) / (propensity.levels[items] + floor)
        return np.log1p(np.maximum(ratios, 0)), np.log1p(np.maximum(-ratios, 0))

    def reasons(self, history: History, approvals: np.ndarray, pairs: Sparse, n: int, threads: int) -> Sparse:
        """For each entry of `pairs`, a row of the user's `n` interactions that raise its score most, to first order.

        Each interaction's part is multiplied by its approval, from 0 to 1, so a disliked item is never a reason.
        """

        def part(block: slice) -> Sparse:
            own, asked = history.take(block), pairs.between(block)
            users = asked.row_index
            gradients = self.blend.gradients(self.values(own, asked), self.context(own), users)
            counts = own.counts[users]
            interactions, entries = (
                stretches(own.interactions.offsets[users], counts),
                np.repeat(np.arange(len(users)), counts),
            )
            items, credits = asked.indexes[entries], np.zeros(len(interactions), np.float32)
            for signal, gradient in zip(self.signals, gradients, strict=True):
                credits += signal.credits(own, interactions, items) * gradient[entries]
            reasons = own.interactions.indexes[interactions]
            credits *= approvals[history.interactions.offsets[block.start] + interactions]
            credits[credits <= 0] = -np.inf
            scored = Sparse(offsets_of(counts), reasons, credits, None, pairs.columns)
            return best_of(scored, n).pairs(len(users), pairs.columns)

        return tables.stacked(run(part, _by_cost(offsets_of(np.diff(pairs.offsets) * history.counts)), threads))

    @functools.cached_property
    def _scan(self) -> Scan:
        return Scan(self._items(), self.blend, self.signals)


def _by_cost(totals: np.ndarray) -> list[slice]:
    """Stretches of users that cost about the same, given the running total before each one and after the last."""
    users = len(totals) - 1
    cuts = np.union1d(
        totals.searchsorted(np.arange(0, totals[-1], _PAIRS_PER_TASK)), [*range(0, users, _USERS_PER_TASK), users]
    )
    return [slice(start, stop) for start, stop in itertools.pairwise(cuts.tolist())] or [slice(0, 0)]
