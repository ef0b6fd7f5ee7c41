"""Learn each side's time terms once the rows are fitted, and move the biases toward the present.

The rows' residuals alone would show too little, since the factors took up part of the terms. So a short Gibbs chain
redraws a sample of the rows in turns with the terms, while the variances climb the restricted likelihood.
"""

import dataclasses
import math

import numpy as np

from pmfkit.backends import ITEMS, USERS
from pmfkit.backends.cpu import targets_left
from pmfkit.data.clock import blanks_first
from pmfkit.data.column import Column
from pmfkit.fitted.row_sampler import RowSampler
from pmfkit.fitted.state import Fitted
from pmfkit.kernels import kalman
from pmfkit.kernels.halves import convert
from pmfkit.likelihoods.base import Scores
from pmfkit.priors.drift import NO_TREND, TERMS, Drift
from pmfkit.temporal.effects import Events, TimeEffects, timeless_scores, uses_times
from pmfkit.threads import run

_SAMPLE = 100_000  # Ratings. More would only find terms too faint to matter.
_STEPS = 14
_TRIAL_STEPS = 6  # From this step on, a chain that has found too little evidence is given up.
_EVIDENCE = 6.0  # In nats. Noise alone gains as much in about one fit of a thousand.
_LEAST_VARIANCE, _FIRST_VARIANCE, _MOST_VARIANCE = 1e-6, 0.01, 1e3
_FIRST_STRIDE, _LONGEST_STRIDE = 0.7, 1.5  # Steps in a log variance.
_LEAST_NOISE_SHARE = 1e-3
_PER_PERIOD, _MOST_PERIODS = 100, 32  # The trend's periods have at least this many ratings, and are at most so many.
_TREND_STRICTNESS = 3
_MOST_GAIN = 3.0  # The largest factor by which the chain may scale the trend up.
_PRESENT = 0.4
"""The share of today's drift that a pair with no time gets. If it is a coming rating, that has 64% of the gain, and if
it is a gap in the past, 16% of the harm."""


def with_time_effects(fitted: Fitted, threads: int) -> Fitted:
    """Learn both sides' time terms, and return the model with them. The biases of `fitted` change in place."""
    if not uses_times(fitted):
        return fitted
    effects = TimeEffects(fitted)
    length, now = _extent(fitted.ratings.columns["time"])
    trend = _trend(effects)
    users = _side_drift(effects, USERS, length, now, trend, threads)
    items = _side_drift(effects, ITEMS, length, now, trend if users else NO_TREND, threads)
    for rows, drift in zip(fitted.rating_model.rows, (users, items), strict=True):
        if drift:
            rows.means[:, -1] += drift.present
            rows.draws[:, -1] += drift.present[:, None]
    return fitted.with_parts(rating_model=dataclasses.replace(fitted.rating_model, drifts=(users, items)))


def _extent(times: Column) -> tuple[float, float]:
    """Return the length of the history, and the time that counts as now: a new session just after its end.

    Stray dates change neither.
    """
    sample = times[:: 1 + len(times) // _SAMPLE].known().astype(np.float64)
    first, last = np.quantile(sample if len(sample) else [0], [0.01, 0.99], method="nearest")
    length = float(last - first)
    ordered = blanks_first(times)
    latest = ordered.max(where=ordered <= last + length / 4, initial=ordered.min())
    return length, float(latest) + length / 1000


def _trend(effects: TimeEffects) -> np.ndarray:
    """Return the trend that all ratings share, as two rows: each period's middle time, and its shrunk mean residual.

    If it were left in the residuals, each side would claim the whole of it.
    """
    fitted, ratings = effects.fitted, effects.fitted.ratings
    column = ratings.columns["time"]
    places = np.arange(0, len(ratings), 1 + len(ratings) // _SAMPLE)
    places = places[~column[places].is_blank() & ~fitted.scale.is_outlier(ratings.values[places])]
    if (periods := min(len(places) // _PER_PERIOD, _MOST_PERIODS)) < 2:
        return NO_TREND
    sample = ratings.by_user.only(places)
    times = column.values[places].astype(np.float64)
    users = sample.row_index
    noise = np.full(len(places), fitted.rating_model.noise_variance)
    scores = Scores(timeless_scores(fitted, users, sample.indexes), noise, users)
    left = fitted.likelihood.residuals(scores, sample)
    edges = np.quantile(times, np.arange(1, periods) / periods, method="nearest")
    _, own, counts = np.unique(edges.searchsorted(times), return_inverse=True, return_counts=True)
    means = np.bincount(own, left - left.mean()) / counts
    # James and Stein's factor, made stricter: a period's ratings come in sessions, and are not independent.
    kept = 1 - _TREND_STRICTNESS * left.var() * len(means) / max(counts @ means**2, 1e-30)
    middles = np.sort(times)[counts.cumsum() - (counts + 1) // 2]
    return np.array([middles, kept * means]) if kept > 0 else NO_TREND


def _side_drift(
    effects: TimeEffects, side: int, length: float, now: float, trend: np.ndarray, threads: int
) -> Drift | None:
    """Learn one side's time terms from a sample of its rows, and forecast every row's `present` level.

    The result is None if time says nothing about this side.
    """
    fitted = effects.fitted
    rng = np.random.default_rng([fitted.training.seed, 6, side])
    counts = fitted.counts[side]
    rows = rng.permutation(np.flatnonzero(counts > 2)).astype(np.int32)
    rows = rows[: 1 + counts[rows].cumsum().searchsorted(_SAMPLE)]
    if not len(rows):
        return None
    events = Events(effects, side, rows[:0], np.empty(0), rows=rows)
    spans = events.timeline.spans(length)
    if spans is None or not (drift := _fit_drift(fitted, side, events, spans, trend, rng, threads)):
        return None

    ageless = dataclasses.replace(drift, aging=0.0, trend=NO_TREND)  # Neither says where it goes next.

    def forecast(rows: np.ndarray) -> None:
        drift.present[rows] = _PRESENT * Events(effects, side, rows, np.full(len(rows), now)).effects(ageless)[0]

    run(forecast, effects.parts(side, np.arange(len(counts))), threads)
    return drift


def _fit_drift(
    fitted: Fitted,
    side: int,
    events: Events,
    spans: np.ndarray,
    trend: np.ndarray,
    rng: np.random.Generator,
    threads: int,
) -> Drift | None:
    """Fit the variances of one side's time terms by a short chain, or return None if there is no evidence for them.

    Each step redraws the rows given the terms, regresses their residuals on age and on the trend, and draws the rest of
    the terms by Kalman smoothing. The other side stays at its last draw.
    """
    sampler = RowSampler(fitted, side, events.rows, events.ratings, events.columns, threads)
    rows, others = (
        convert(np.ascontiguousarray(fitted.rating_model.rows[own].draws[indexes, :, -1]))
        for own, indexes in ((side, events.rows), (1 - side, events.columns))
    )
    count = events.count
    ages = events.timeline.log_ages(spans)
    optimizer = _Rprop()
    terms = np.zeros(count, np.float32)
    share = 1.0  # Of the noise's variance, which is left once the terms are known.
    gain = 1.0  # The factor on the trend.
    for step in range(_STEPS):
        conditional = sampler.conditional(rows, others, rng)
        conditional = dataclasses.replace(conditional, shifts=terms, row_weights=conditional.row_weights / share)
        if step >= _TRIAL_STEPS // 2:
            rows = sampler.solver.solve(conditional).rows[1]
        conditional = dataclasses.replace(conditional, previous=rows, key=conditional.key + 1)
        left, drawn_weights = targets_left(sampler.solver.matrix, conditional, threads)
        given = sampler.solver.matrix.weights
        weights = drawn_weights / (1 if given is None else given) if len(drawn_weights) else np.ones(count, np.float32)
        if not step:
            precisions = events.weights * weights / events.scales**2
            shared = events.timeline.foreseen(spans, 0, trend)
            aging, common_evidence = _slope(ages, left - shared, precisions)
            common_evidence += _slope(shared, left, precisions)[1] if side == USERS else 0
        elif side == USERS and shared.any():  # The trend was measured on residuals too, and grows as the rows let go.
            gain = min(_slope(shared, left + terms - aging * ages, precisions)[0], _MOST_GAIN)
            aging = _slope(ages, left + terms - gain * shared, precisions)[0]
        common = aging * ages + gain * shared
        targets = (left + terms - common) / events.scales
        key = int(rng.integers(2**63))
        found, sums = events.timeline.smoothed(spans, optimizer.variances, targets, weights, key, threads)
        if not sums[kalman.SQUARES] > 0:
            return None
        noise = sums[kalman.SQUARES] / sums[kalman.FREEDOM]
        evidence = sums[kalman.EVIDENCE] + common_evidence
        if not step:
            _, plain = events.timeline.smoothed(spans, optimizer.variances, left / events.scales, weights, key, threads)
            first_noise = plain[kalman.PLAIN_SQUARES] / plain[kalman.FREEDOM]
        if step >= _TRIAL_STEPS and evidence < _EVIDENCE * step / (_STEPS - 1):
            return None
        terms = common + events.scales * (found.means + math.sqrt(noise) * found.deviations)
        explained = -math.expm1(-2 * max(evidence, 0) / count)  # Cox and Snell's R².
        share = max(min(float(noise / first_noise), 1 - explained), _LEAST_NOISE_SHARE)
        optimizer.step(sums[:TERMS] > 0)
    trend = trend * [[1], [gain]]
    present = np.zeros(len(fitted.ids[side]) + 1, np.float32)
    return Drift(spans, optimizer.settled(), aging, trend, share, explained, present)


class _Rprop:
    """Steps each log variance by the sign of its gradient (Rprop). EM would crawl where a term is faint."""

    def __init__(self) -> None:
        self.variances = np.full(TERMS, _FIRST_VARIANCE)
        self._strides = np.zeros(TERMS)
        self._path: list[np.ndarray] = []

    def settled(self) -> np.ndarray:
        """Return the geometric mean of the last few steps' variances, which go back and forth about the optimum."""
        return np.asarray(np.exp(np.log(self._path[-4:]).mean(axis=0)))

    def step(self, is_upward: np.ndarray) -> None:
        """Move each variance up or down, by a stride that grows while its direction holds and shrinks when it turns."""
        signs = np.where(is_upward, 1, -1)
        sizes = np.abs(self._strides) * np.where(signs * self._strides > 0, 1.25, 0.6)
        self._strides = signs * np.where(sizes, np.minimum(sizes, _LONGEST_STRIDE), _FIRST_STRIDE)
        self.variances = np.clip(self.variances * np.exp(self._strides), _LEAST_VARIANCE, _MOST_VARIANCE)
        self._path.append(self.variances)


def _slope(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Return the slope of a weighted regression of y on a centred x, and its log likelihood ratio against no slope.

    The slope is shrunk, and both are 0 if it is within two standard errors of zero.
    """
    xx, xy, yy = (float(np.sum(weights * a * b, dtype=np.float64)) for a, b in ((x, x), (x, y), (y, y)))
    squared_z = len(x) * xy**2 / (xx * yy) if xx * yy else 0.0
    return (xy / xx * (1 - 4 / squared_z), squared_z / 2) if squared_z > 4 else (0.0, 0.0)
