"""Ranker: the ranking terms, and the blends that make one score of their signals."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pmfkit.ranking.blend import Blend
from pmfkit.ranking.exposure import Exposure, Propensity
from pmfkit.ranking.history import History
from pmfkit.ranking.neighbors import Neighbors
from pmfkit.ranking.order import Order
from pmfkit.ranking.terms import Shared, Signal, Term
from pmfkit.ranking.trend import Trend

TERMS: dict[str, type[Term]] = {"neighbors": Neighbors, "order": Order, "trend": Trend}
"""Besides the exposure model and popularity, which every ranker has."""

_RUNG = (
    1.05  # Fewer new interactions than this barely move an item's row, and the most popular rows cost the most to make.
)


def passes_rung(before: np.ndarray, after: np.ndarray, ratio: float) -> np.ndarray:
    """Whether each count has grown past a power of `ratio`. The rungs are fixed, so that a trickle gets there too."""
    return np.floor(np.log1p(after) / math.log(ratio)) > np.floor(np.log1p(before) / math.log(ratio))


@dataclass(frozen=True, eq=False)
class Ranker:
    """All that lists need besides the exposure model. It holds nothing about any user."""

    counts: np.ndarray
    """Of each item's interactions."""
    users: int
    stride: int = 1
    """The terms are fitted to one user in so many."""
    neighbors: Neighbors | None = None
    order: Order | None = None
    trend: Trend | None = None
    anytime: Blend = dataclasses.field(default_factory=Blend.plain)
    upcoming: Blend | None = None
    """For what a user will interact with next, if there were times to learn that from."""

    @property
    def terms(self) -> dict[str, Term]:
        return {name: term for name in TERMS if (term := getattr(self, name))}

    def signals(self, exposure: Exposure) -> dict[str, dict[str, Signal]]:
        """By term, and then by name."""
        return {
            "exposure": {"exposure": Propensity(exposure, self.counts, self.users)},
            "popularity": {"popularity": Shared(self.counts.astype(np.float32))},
            **{name: term.signals() for name, term in self.terms.items()},
        }

    def blend(self, recency: bool) -> Blend:
        return self.upcoming if recency and self.upcoming else self.anytime

    def traits(self, history: History) -> np.ndarray:
        """What a blend is told of each user: the logs of their count, and of the time since their last interaction."""
        idleness = self.trend.idleness(history) if self.trend and history.times is not None else np.zeros(len(history))
        return np.log1p(np.column_stack([history.counts, idleness]))

    def reindexed(self, sources: np.ndarray) -> Self:
        terms: dict[str, Any] = {name: term.reindexed(sources) for name, term in self.terms.items()}
        return dataclasses.replace(self, counts=np.append(self.counts, 0)[sources], **terms)

    def updated(self, sample: History, counts: np.ndarray, users: int, threads: int) -> Self:
        """The tables' rows are made again for the items whose count has fallen or has grown past a rung, and for those
        that have met a much more popular item, unless they dwarf it. The blends stay."""
        interactions, stale = sample.interactions, (counts < self.counts) | passes_rung(self.counts, counts, _RUNG)
        risen = np.flatnonzero((counts > 1.2 * self.counts)[interactions.indexes])
        owners, firsts = np.unique(interactions.offsets.searchsorted(risen, "right") - 1, return_index=True)
        met, largest = interactions.take(owners), np.maximum.reduceat(counts[interactions.indexes[risen]], firsts)
        stale[met.indexes[(_RUNG - 1) * counts[met.indexes] <= largest[met.row_index]]] = True
        rows = np.flatnonzero(stale)
        terms: dict[str, Any] = {name: term.updated(sample, rows, threads) for name, term in self.terms.items()}
        return dataclasses.replace(self, counts=counts, users=users, **terms)
