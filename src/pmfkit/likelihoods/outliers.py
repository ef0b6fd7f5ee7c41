"""The one rule for outliers, such as 999 for 5: a few values beyond a wide gap, which nothing foresees.

Gaps are measured on a scale that is linear among ordinary values and logarithmic far from them:

    t = asinh((value − median) / typical distance from the median)

There a long tail, even a Pareto one, thins out exponentially. A gap is *wide* if the tail that leads up to it would
hardly ever leave one so large. The more values lie beyond it, the wider it must be.
"""

import math
from dataclasses import dataclass

import numpy as np

from pmfkit.backends import ITEMS, SIDES, USERS
from pmfkit.backends.cpu import CpuBackend
from pmfkit.data.holdout import at_random
from pmfkit.data.sparse import Sparse
from pmfkit.io.terminal import counted
from pmfkit.likelihoods.scale import OPEN, Range, Scale

_MOST_SHARE = 1 / 16  # What more values have in common is data. To set so many real ones aside would cost 3% of RMSE.
_LEAST_GAP = 1.5  # Among five stars, a lone 10 is then an outlier.
_GAP_FOR_MANY = 8.0  # This times the root of their share is added to that: a tier at ten times the last is data at 1%.
_TAIL_GAP = 7.0  # In mean excesses. An exponential tail leaves such a gap once in a thousand times.
_FEWEST_IN_TAIL = 10
_FORESEEN = 5.0  # Standard errors, by which the rows and columns of foreseen values stand out.
_SHRINKAGE = 2  # In ratings. It keeps a short row's level from resting on one of them.
_SAMPLE = 20_000


@dataclass(frozen=True)
class _Tail:
    """The values on one side of their median, measured as t. `sign` is 1 for the upper side and −1 for the lower."""

    median: float
    spread: float
    sign: int

    def distances(self, values: np.ndarray) -> np.ndarray:
        return np.arcsinh(self.sign * (values - np.float64(self.median)) / self.spread)

    def ends(self, values: np.ndarray, most_share: float = _MOST_SHARE) -> list[float]:
        """Return, from the median outward, each value at which a gap becomes wide. The last is beyond all `values`."""
        distances = self.distances(values)
        distances = np.append(0, np.sort(distances[distances > 0]))
        places = np.arange(len(distances))
        # The tail that leads up to a place starts so many values before it.
        length = max(int(_MOST_SHARE * len(values)), min(_FEWEST_IN_TAIL, 1 + len(values) // 8))
        starts = (places - length).clip(0)
        totals = distances.cumsum()
        mean_excesses = (totals - totals[starts]) / (places - starts).clip(1) - distances[starts]
        counts_beyond = places[::-1]
        least_gaps = _LEAST_GAP + _GAP_FOR_MANY * np.sqrt((counts_beyond - 1).clip(0) / len(values))
        reaches = distances + np.maximum(least_gaps, _TAIL_GAP * mean_excesses.clip(0))
        is_gap = reaches < np.append(distances[1:], np.inf)
        are_few = counts_beyond <= math.ceil(most_share * len(values))
        with np.errstate(over="ignore"):
            ends: list[float] = (self.median + self.sign * self.spread * np.sinh(reaches[is_gap & are_few])).tolist()
        return ends


def _tails(values: np.ndarray) -> list[_Tail]:
    """Return the lower tail and the upper. Values that are all equal have their own size as their spread."""
    median = float(np.median(values))
    distances = np.abs(values[values != median] - median)
    spread = float(np.median(distances)) if len(distances) else abs(median) or 1.0
    return [_Tail(median, spread, sign) for sign in (-1, 1)]


def usual_range(values: np.ndarray, most_share: float = _MOST_SHARE) -> Range:
    """Return the range outside which a value is an outlier, judged by the values alone."""
    low, high = (tail.ends(values, most_share)[0] for tail in _tails(values))
    return low, high


def usual_range_of(matrix: Sparse) -> Range:
    """Return the range outside which a rating is an outlier.

    A gap does not count if the ratings beyond it are foreseen.
    """
    sample = matrix.values[at_random(len(matrix.values), _SAMPLE, np.random.default_rng(0))].astype(np.float64)
    # All that lies beyond the sample joins it, or a long tail would seem to have gaps.
    sample = np.append(sample, matrix.values[Scale(usual=(sample.min(), sample.max())).outliers(matrix.values)])
    ends = []
    for tail in _tails(sample):
        *gaps, last = tail.ends(sample)
        ends.append(next((end for end in gaps if not _are_foreseen(matrix, tail, end)), last))
    return ends[0], ends[1]


def _are_foreseen(matrix: Sparse, tail: _Tail, end: float) -> bool:
    """Return whether the ratings beyond `end` are foreseen: the rest of their rows and columns lean the same way."""
    beyond = Scale(usual=(OPEN[0], end) if tail.sign > 0 else (end, OPEN[1])).outliers(matrix.values)
    reach = float(tail.distances(np.array(end)))
    distances = tail.distances(matrix.values).clip(-reach, reach).astype(np.float32)
    backend = CpuBackend(matrix.with_just(distances - distances.mean()), 1)

    def levels(places: np.ndarray) -> np.ndarray:
        """Return the mean distance of the other ratings in each rating's row, plus that in its column."""
        some = backend.sample(places)
        indexes = {USERS: some.users, ITEMS: some.items}
        sums = [backend.sums(side)[indexes[side]] - some.values for side in SIDES]
        counts = [backend.counts(side)[indexes[side]] - 1 + _SHRINKAGE for side in SIDES]
        return np.divide(sums, counts).sum(axis=0)

    typical = levels(at_random(len(distances), _SAMPLE, np.random.default_rng(0)))
    return bool((levels(beyond).mean() - typical.mean()) * math.sqrt(len(beyond)) > _FORESEEN * typical.std())


def outlier_note(scale: Scale, ratings: np.ndarray, bounds: np.ndarray | None) -> str | None:
    """Return a message about those of `ratings` that are set aside as outliers, or None if none is."""
    if not len(found := ratings[scale.outliers(ratings, bounds)]):
        return None
    return (
        f"{counted(len(found), 'rating')} as far out as {found[np.abs(found - scale.mean).argmax()]:g} "
        "will count for nothing, as outliers: check model.outliers, or give a scale to have them count"
    )
