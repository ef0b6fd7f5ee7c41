"""A point mass is an end of the values on which many of them lie, such as zeros or an instrument's ceiling."""

import math
from typing import NamedTuple

import numpy as np

from pmfkit.likelihoods.scale import OPEN, Range

_FEWEST = 3
_JITTER = 0.01  # How widely its values may differ, in standard deviations of all the values.
_CONTRAST = 10  # It has this many times the values that lie just beside it.


class PointMasses(NamedTuple):
    """Each pair has the lower end's figure and then the upper end's. They are infinite at an end that has none."""

    values: Range = OPEN
    cuts: Range = OPEN
    """A value at or beyond a cut belongs to the point mass."""
    jitter: float = 0.0
    """How far a value that belongs to a point mass may differ from it."""


def point_masses_of(values: np.ndarray, bounds: np.ndarray | None, least_share: float) -> PointMasses:
    """Find the ends on which at least this share of the values lie."""
    (low, low_cut, low_jitter), (high, high_cut, high_jitter) = (
        _at(side, values, bounds, least_share) for side in (-1, 1)
    )
    if low_cut >= high_cut:  # There is nothing between the two.
        low_cut, high_cut = (3 * low + high) / 4, (low + 3 * high) / 4
    return PointMasses((low, high), (low_cut, high_cut), max(low_jitter, high_jitter))


def natural_bounds(ends: Range, point_masses: Range, values: np.ndarray, bounds: np.ndarray | None) -> Range:
    """Return the bounds of continuous values: their `ends` that are point masses, and zero if none passes it."""
    (least, greatest), (has_floor, has_ceiling) = ends, np.isfinite(point_masses)
    is_positive = least >= 0 and not _passes(values, bounds, -1, 0)
    is_negative = least < 0 and greatest <= 0 and not _passes(values, bounds, 1, 0)
    low = least if has_floor else 0.0 if is_positive else -math.inf
    high = greatest if has_ceiling else 0.0 if is_negative else math.inf
    return low, high


def _passes(values: np.ndarray, bounds: np.ndarray | None, side: int, limit: float) -> bool:
    """Return whether a value's own bound puts it beyond `limit`: under it for a `side` of −1, and over it for 1."""
    return bounds is not None and bool((side * values[bounds == side] >= side * limit).any())


def _at(side: int, values: np.ndarray, bounds: np.ndarray | None, least_share: float) -> tuple[float, float, float]:
    """Return the point mass at one end, its cut and its jitter. The cut is half a step short of the next value.

    Equal limits, as in many a "<0.4", are no point mass: their `bounds` say that the true values lie beyond.
    """
    end = float(values.min() if side < 0 else values.max())
    depths = np.sort(side * (end - values))
    fewest = max(_FEWEST, least_share * len(values))
    count = ties if (ties := np.sum(depths == 0)) >= fewest else _jittered_count(depths)
    if fewest <= count < len(values):
        step = np.diff(np.unique(depths[count - 1 :])[:3]).min()
        cut = end - side * float(depths[count] - step / 2)
        if not _passes(values, bounds, side, cut):
            return end - side * float(depths[:count].mean()), cut, float(depths[count - 1])
    return side * math.inf, side * math.inf, 0.0


def _jittered_count(depths: np.ndarray) -> int:
    """Return how many values are one number plus jitter, given their ascending distances from an end. It may be 0.

    Jitter is narrow and symmetric. The small values of a skewed distribution are only narrow.
    """
    width = _JITTER * depths[-1] * np.std(depths / (depths[-1] or 1))
    count, with_next_span = depths.searchsorted([width, 2 * width], "right")
    symmetric = depths.searchsorted(2 * depths[count // 2], "right")
    return int(count) if _CONTRAST * (with_next_span - symmetric) <= symmetric else 0
