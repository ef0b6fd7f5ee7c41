"""What is popular now: each item's count of interactions, with the older ones counting less.

Time is measured by how many interactions came later, so its unit and any quiet years do not matter.
"""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from pmfkit.ranking.history import History
from pmfkit.ranking.terms import Shared, Signal
from pmfkit.threads import blocks, run

_TICKS = 1000  # The clock ticks each time that another thousandth of the interactions has passed.
_SAMPLE = 200_000  # So many times are enough to find their quantiles.
_INTERACTIONS_PER_TASK = 500_000


@dataclass(frozen=True, eq=False)
class Trend:
    """The ranking term of recent popularity. `Term` describes its methods."""

    needs_times: ClassVar[bool] = True

    counts: np.ndarray
    """Each item's decayed count for each half-life, with shape (half-lives, items)."""
    clock: np.ndarray
    """The times of the ticks, which are evenly spaced quantiles of the interactions' times."""
    half_lives: tuple[float, ...] = (0.01, 0.05, 0.25)
    """Each is a share of all the interactions."""

    @classmethod
    def fit(
        cls,
        history: History,
        threads: int,
        wanted: Collection[str] | None = None,
        asked: np.ndarray | None = None,
        support: int = 1,
    ) -> Self:
        trend = cls(np.empty(0), np.empty(0)).updated(history, np.empty(0), threads)
        if support == 1:
            return trend
        # A faded count can be mostly its last interaction, whose time it then gives away. Kish's effective number
        # of interactions is the squared sum over the sum of squares, and the squares fade in half the time.
        halved = dataclasses.replace(trend, half_lives=tuple(life / 2 for life in trend.half_lives))
        squares = halved.updated(history, np.empty(0), threads).counts.astype(np.float64)
        is_shared = (squares > 0) & (trend.counts.astype(np.float64) ** 2 >= support * squares)
        return dataclasses.replace(trend, counts=trend.counts * is_shared)

    def updated(self, history: History, items: np.ndarray, threads: int) -> Self:
        times, interactions = history.times, history.interactions
        assert times is not None
        some = np.sort(times[:: 1 + len(times) // _SAMPLE])
        clock = some[np.arange(_TICKS) * len(some) // _TICKS]
        fading = 0.5 ** (np.linspace(1, 0, _TICKS + 1) / np.array(self.half_lives)[:, None])

        def counted(block: slice) -> list[np.ndarray]:
            ticks = clock.searchsorted(times[block], "right")
            return [
                np.bincount(interactions.indexes[block], weights[ticks], interactions.columns) for weights in fading
            ]

        parts = run(counted, blocks(len(times), max(_INTERACTIONS_PER_TASK, 20 * interactions.columns)), threads)
        return dataclasses.replace(self, counts=np.sum(parts, axis=0).astype(np.float32), clock=clock)

    def reindexed(self, sources: np.ndarray) -> Self:
        return dataclasses.replace(self, counts=np.pad(self.counts, ((0, 0), (0, 1)))[:, sources])

    def signals(self) -> dict[str, Signal]:
        return {f"trend {life:.0%}": Shared(counts) for life, counts in zip(self.half_lives, self.counts, strict=True)}

    def idleness(self, history: History) -> np.ndarray:
        """Return how many ticks of the clock have passed since each user's last interaction, or 0 if they have none."""
        assert history.times is not None
        ticks = np.zeros(len(history))
        active = history.counts > 0
        lasts = np.maximum.reduceat(history.times, history.interactions.offsets[:-1][active])
        ticks[active] = len(self.clock) - self.clock.searchsorted(lasts, "right")
        return ticks
