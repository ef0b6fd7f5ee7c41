"""Temporal dynamics: a user's or an item's level moves about its average, over spans from a session to years.

g_i(t) = aging · log(1 + age_i(t) / spans[1]) + a GP with the covariance σ² Σ_k variances[k] · exp(−|t − t'| / spans[k])
"""

import itertools
from dataclasses import dataclass

import numpy as np

from pmfkit.data.column import Column
from pmfkit.data.sparse import Sparse
from pmfkit.kernels import kalman
from pmfkit.threads import run

TERMS = kalman.STATES - 1
BLANK = -np.inf
"""The time of a rating that has none."""

NO_TREND = np.zeros((2, 1))

# The prior variance of a row's level, as a multiple of that of the noise and the terms together. It is as good as
# flat, and float32 can still subtract it.
_LEVEL_VARIANCE = 30.0
_ENDLESS = 1e30  # The gap before an event that has nothing to do with the one before it.
_EVENTS_PER_TASK = 8192


@dataclass(frozen=True, eq=False)
class Drift:
    """How the levels of one side's rows move over time, as a fit learned it."""

    spans: np.ndarray
    """How long each of the `TERMS` terms lasts, in the unit of the ratings' times."""
    variances: np.ndarray
    """The variance of each term, as a multiple of σ²."""
    aging: float
    """How a row's level changes with the log of the time since its first rating."""
    trend: np.ndarray
    """(2, knots): ascending times, and how far all ratings are off at each. The users' terms add it, and the
    items' only set it aside."""
    noise_share: float
    """σ², the noise that these terms leave, as a share of the model's."""
    explained: float
    """The share of the residuals' variance that they foresee. It is less: one rating of a session tells little."""
    present: np.ndarray
    """(rows + 1,) float32: the part of each bias that is drift, for predictions that are given no time."""
    blank_time: float | None = None
    """A time that the fit took to mean "no time". Only a model from a file of format 3 can have one."""


def clock(times: Column) -> np.ndarray:
    """Return times as the terms take them: in float64, with `BLANK` for a blank."""
    return times.filled(BLANK).astype(np.float64, copy=False)


def trend_at(trend: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The value of a `Drift.trend` at each of `times`, which is 0 at a blank."""
    return np.where(times > BLANK, np.interp(times, trend[0], trend[1]), 0).astype(np.float32)


class Timeline:
    """Each row's events in the order of time. An event is a rating, or a time that is asked about."""

    def __init__(self, owners: np.ndarray, rows: int, times: np.ndarray, weights: np.ndarray) -> None:
        """Each event has an owner among so many `rows`, a time, and a weight that multiplies its precision.

        An event that is only asked about has a weight of 0.
        """
        self._owners, self._rows, self._times, self._weights = owners, rows, times, weights
        order = np.argsort(times)
        # One long row has all events by time, each in its owner's column. Transposing it groups them and keeps order.
        by_time = Sparse(np.array([0, len(order)]), owners.take(order).astype(np.int32), order, None, rows)
        by_row = by_time.transposed()
        self._offsets, self._places = by_row.offsets, by_row.values
        with np.errstate(invalid="ignore"):  # A blank is endlessly far from all others, even from other blanks.
            self._gaps = np.fmin(np.diff(times.take(self._places), prepend=BLANK), _ENDLESS).astype(np.float32)
        first_events = self._offsets[:-1][np.diff(self._offsets) > 0]
        self._gaps[first_events] = _ENDLESS

    def spans(self, longest: float) -> np.ndarray | None:
        """The terms' spans, in equal ratios from the short gaps up to `longest`. None if no row has two times.

        A span that hardly any gap is within could not be told from noise. The shortest serves for ties too.
        """
        gaps = self._gaps[self._gaps < _ENDLESS]
        if not gaps.any():
            return None
        shortest = float(np.quantile(gaps[gaps > 0], 0.03))
        return np.geomspace(shortest, max(longest, shortest), TERMS)

    def foreseen(self, spans: np.ndarray, aging: float, trend: np.ndarray) -> np.ndarray:
        """The terms that all rows have in common, at each event."""
        return aging * self.log_ages(spans) + trend_at(trend, self._times)

    def log_ages(self, spans: np.ndarray) -> np.ndarray:
        """Each event's log time since its row's first rating, less the row's mean. Ages stop at the longest span."""
        has_time = self._times > BLANK
        weights = self._weights * has_time
        firsts = np.full(self._rows, np.inf)
        np.minimum.at(firsts, self._owners[weights > 0], self._times[weights > 0])
        ages = np.log1p(np.clip(self._times - firsts[self._owners], 0, spans[-1]) / spans[1])
        total_weights = np.bincount(self._owners, weights, self._rows)
        mean_ages = np.bincount(self._owners, weights * ages, self._rows) / total_weights.clip(1e-30)
        return np.where(has_time, ages - mean_ages[self._owners], 0).astype(np.float32)

    def smoothed(
        self,
        spans: np.ndarray,
        variances: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray | None = None,
        key: int = 0,
        threads: int = 1,
        centered: bool = True,
    ) -> tuple[kalman.Smoothed, np.ndarray]:
        """The GP's posterior at each event for σ² = 1, and the sums from which the `variances` are learned.

        `weights` multiply the events' own. If `centered`, each row has a free level too, which is left out.
        """
        settings = np.zeros((2 + kalman.STATES, kalman.LANES), np.float32)
        settings[0, :TERMS] = 1 / spans
        settings[1, :TERMS] = variances
        settings[1, TERMS] = centered * _LEVEL_VARIANCE * (1 + variances.sum())
        settings[2:] = np.eye(kalman.STATES, kalman.LANES)
        weights = self._weights if weights is None else self._weights * weights
        targets, weights = (array.astype(np.float32, copy=False) for array in (targets, weights))
        problem = kalman.Problem(self._offsets, self._places, self._gaps, targets, weights, settings, key)
        # The results start as the prior's, which a row with no ratings keeps.
        out = kalman.Smoothed(*(np.full(len(targets), value, np.float32) for value in (0, variances.sum(), 0)))

        def fill(ends: tuple[int, int]) -> np.ndarray:
            sums = np.zeros(kalman.SUMS)
            longest = np.diff(self._offsets[ends[0] : ends[1] + 1]).max()
            kalman.smooth(problem, *ends, kalman.scratch(longest), out, sums)
            return sums

        edges = np.union1d(self._offsets.searchsorted(np.arange(0, len(targets), _EVENTS_PER_TASK)), self._rows)
        return out, np.sum(run(fill, list(itertools.pairwise(edges.tolist())), threads), axis=0)
