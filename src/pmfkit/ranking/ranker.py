"""The ranker: the ranking terms, and the blends that make one score of their signals."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pmfkit.data.sparse import Sparse
from pmfkit.ranking.blend import Blend
from pmfkit.ranking.exposure import Exposure, Propensity
from pmfkit.ranking.history import History
from pmfkit.ranking.neighbors import Neighbors
from pmfkit.ranking.order import Order
from pmfkit.ranking.terms import Shared, Signal, Term
from pmfkit.ranking.trend import Trend

TERMS: dict[str, type[Term]] = {"neighbors": Neighbors, "order": Order, "trend": Trend}
"""The optional terms. Every ranker has the exposure model and popularity as well."""

# Less growth than this in an item's count barely moves its row, and the most popular rows cost the most to make.
_GROWTH = 1.05
_SURGE = 1.2  # An item whose count grows by this factor in one update may enter other items' rows.


def passes_power(before: np.ndarray, after: np.ndarray, ratio: float) -> np.ndarray:
    """Return whether each count, plus 1, has grown past a power of `ratio`.

    The powers are fixed marks, so that many small updates pass one as surely as a large update does.
    """
    return np.floor(np.log1p(after) / math.log(ratio)) > np.floor(np.log1p(before) / math.log(ratio))


@dataclass(frozen=True, eq=False)
class Ranker:
    """All that lists by relevance need besides the exposure model. It holds nothing about any one user."""

    counts: np.ndarray
    """The number of each item's interactions."""
    users: int
    """The number of users."""
    stride: int = 1
    """The terms are fitted to one user in so many."""
    neighbors: Neighbors | None = None
    order: Order | None = None
    trend: Trend | None = None
    anytime: Blend = dataclasses.field(default_factory=Blend.plain)
    """The blend for what a user would interact with at any time."""
    upcoming: Blend | None = None
    """The blend for what a user will interact with next, if there were times to learn that from."""

    @property
    def terms(self) -> dict[str, Term]:
        """The optional terms that this ranker has, by name."""
        return {name: term for name in TERMS if (term := getattr(self, name))}

    def signals(self, exposure: Exposure) -> dict[str, dict[str, Signal]]:
        """Return every signal that a blend can use, by its term's name and then by its own."""
        return {
            "exposure": {"exposure": Propensity(exposure, self.counts, self.users)},
            "popularity": {"popularity": Shared(self.counts.astype(np.float32))},
            **{name: term.signals() for name, term in self.terms.items()},
        }

    def signals_by_name(self, exposure: Exposure) -> dict[str, Signal]:
        """Return the signals of all the terms in one mapping, each under its own name."""
        return {name: signal for term in self.signals(exposure).values() for name, signal in term.items()}

    def blend(self, recency: bool) -> Blend:
        """Return the blend for what comes next if `recency` asks for it and there is one, or else for any time."""
        return self.upcoming if recency and self.upcoming else self.anytime

    def traits(self, history: History) -> np.ndarray:
        """Return the logs of each user's count and of the time since their last interaction, as two columns."""
        idleness = self.trend.idleness(history) if self.trend and history.times is not None else np.zeros(len(history))
        return np.log1p(np.column_stack([history.counts, idleness]))

    def reindexed(self, sources: np.ndarray) -> Self:
        """Return the ranker over other items. `sources` has each one's old index, or one past the last if new."""
        terms: dict[str, Any] = {name: term.reindexed(sources) for name, term in self.terms.items()}
        return dataclasses.replace(self, counts=np.append(self.counts, 0)[sources], **terms)

    def updated(self, sample: History, counts: np.ndarray, users: int, threads: int) -> Self:
        """Return the ranker with its terms brought up to date, and the same blends.

        `sample` is the present history of one user in every `stride`. `counts` and `users` are the present totals.
        """
        stale = self._stale_items(sample.interactions, counts)
        terms: dict[str, Any] = {name: term.updated(sample, stale, threads) for name, term in self.terms.items()}
        return dataclasses.replace(self, counts=counts, users=users, **terms)

    def _stale_items(self, interactions: Sparse, counts: np.ndarray) -> np.ndarray:
        """Return the items whose rows in the item-item tables need to be computed again, given the new `counts`.

        An item is stale if its count has fallen or has grown noticeably. So is one that shares a user with an item
        whose count has surged, unless it is so much more popular that it would not notice.
        """
        is_stale = (counts < self.counts) | passes_power(self.counts, counts, _GROWTH)
        surged = np.flatnonzero((counts > _SURGE * self.counts)[interactions.indexes])
        users, firsts = np.unique(interactions.offsets.searchsorted(surged, "right") - 1, return_index=True)
        largest_surged = np.maximum.reduceat(counts[interactions.indexes[surged]], firsts)
        theirs = interactions.take(users)
        would_notice = (_GROWTH - 1) * counts[theirs.indexes] <= largest_surged[theirs.row_index]
        is_stale[theirs.indexes[would_notice]] = True
        return np.flatnonzero(is_stale)
