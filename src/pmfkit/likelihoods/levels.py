"""Ratings that take only a few values, such as stars."""

import math

import numpy as np
import polars as pl

from pmfkit.threads import blocks

MAX_LEVELS = 256
FEWEST_STEPS = 4
"""A scale has five values or more, however few of them people use."""
MOST_OUTLIER_SHARE = 0.15
"""More than this share of the ratings are no outliers, but another kind of rating."""

_BLOCK = 1 << 22
_LEAST_TOP = 0.005  # The share of the ratings that the top of a scale has, unless they lean toward it.
_MOST_STARS = 21  # 0 to 10 in halves.


def levels_of(values: np.ndarray, within: tuple[float, float] = (-np.inf, np.inf)) -> np.ndarray | None:
    """Return the distinct values that lie `within` a range, ascending, or None if there are over `MAX_LEVELS`."""
    levels = np.empty(0, values.dtype)
    for block in [slice(0, 4 * MAX_LEVELS), *blocks(len(values), _BLOCK)]:
        levels = np.union1d(levels, pl.Series(values[block]).unique().to_numpy())
        levels = levels[(levels >= np.float64(within[0])) & (levels <= np.float64(within[1]))]
        if len(levels) > MAX_LEVELS:
            return None
    return levels.astype(np.float64)


def plain_edges(levels: np.ndarray) -> np.ndarray:
    """Return the midpoints between levels, with infinite ends: level k is nearest from edges[k] to edges[k + 1]."""
    return np.concatenate([[-np.inf], (levels[1:] + levels[:-1]) / 2, [np.inf]])


def level_indexes(levels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the index of the level that is nearest to each value, as float32."""
    return plain_edges(levels)[1:-1].searchsorted(values).astype(np.float32)


def bins(levels: np.ndarray, edges: np.ndarray, ratings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and the upper edge of the level that is nearest to each rating."""
    places = level_indexes(levels, ratings).astype(np.int64)
    return edges[places], edges[places + 1]


def is_stars(sample: np.ndarray) -> bool:
    """Return whether the ratings take the few values of a scale, apart from some outliers.

    Small counts take few values too. They are told apart by leaning low and thinning out toward their top.
    """
    levels, counts = np.unique(sample, return_counts=True)
    if not 1 < len(levels) <= _MOST_STARS:
        return len(levels) == 1
    if len(sample) < 2 * len(levels):  # They are too few to repeat, so even steps must show it.
        steps = (levels - levels[0]) / np.diff(levels).min()
        return bool(steps[-1] < _MOST_STARS and np.allclose(steps, steps.round()))
    low, high = scale_range(levels, counts)
    on_scale = (levels >= low) & (levels <= high)
    levels, counts = levels[on_scale], counts[on_scale]
    leans_low = levels[_quantile_indexes(counts, 0.5)] < (2 * levels[0] + levels[-1]) / 3
    has_rare_top = counts[-1] < _LEAST_TOP * counts.sum()
    are_counts = leans_low and levels[0] >= 0 and len(levels) > 2 and has_rare_top
    return not are_counts


def _quantile_indexes(counts: np.ndarray, shares: float | list[float]) -> np.ndarray:
    """Return the index of the level at each quantile in `shares`, given how many ratings each level has."""
    return counts.cumsum().searchsorted(np.round(np.multiply(shares, counts.sum() - 1)), "right")


def scale_range(levels: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """Return the range of the levels that make up the rating scale, with a little over one step to spare.

    It grows outward from the common levels, and stops at a gap of more than one step unless the scale would then be too
    short. Whatever lies beyond may be an outlier.
    """
    first, last = _quantile_indexes(counts, [MOST_OUTLIER_SHARE, 1 - MOST_OUTLIER_SHARE])
    if len(levels) < 3:
        return -math.inf, math.inf
    step = (
        np.median(np.diff(levels[first : last + 1]))
        if last > first
        else np.diff(levels)[max(first - 1, 0) : first + 1].min()  # From the one common level to its nearest neighbour.
    )
    gaps = np.diff(levels) > 1.5 * step
    while first > 0 and (not gaps[first - 1] or levels[last] - levels[first - 1] <= FEWEST_STEPS * step):
        first -= 1
    while last < len(gaps) and (not gaps[last] or levels[last + 1] - levels[first] <= FEWEST_STEPS * step):
        last += 1
    return float(levels[first] - 1.25 * step), float(levels[last] + 1.25 * step)
