"""Ratings that take only a few values, such as stars."""

import math

import numpy as np
import polars as pl

from pmfkit.threads import blocks

MAX_LEVELS = 256
FEWEST_STEPS = 4
"""A scale has five values or more, however few of them people use."""
MOST_STRAY = 0.15
"""More than this share of the ratings are no outliers, but another kind of rating."""

_BLOCK = 1 << 22
_LEAST_TOP = 0.005  # The share of the ratings that the top of a scale has, unless they lean toward it.
_MOST_STARS = 21  # 0 to 10 in halves.


def levels_of(values: np.ndarray, within: tuple[float, float] = (-np.inf, np.inf)) -> np.ndarray | None:
    """The distinct ratings, ascending, if they are few."""
    levels = np.empty(0, values.dtype)
    for block in [slice(0, 4 * MAX_LEVELS), *blocks(len(values), _BLOCK)]:
        levels = np.union1d(levels, pl.Series(values[block]).unique().to_numpy())
        levels = levels[(levels >= np.float64(within[0])) & (levels <= np.float64(within[1]))]
        if len(levels) > MAX_LEVELS:
            return None
    return levels.astype(np.float64)


def plain_edges(levels: np.ndarray) -> np.ndarray:
    """What lies from edges[k] to edges[k + 1] is nearest to level k."""
    return np.concatenate([[-np.inf], (levels[1:] + levels[:-1]) / 2, [np.inf]])


def level_indexes(levels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The place of the level nearest to each value, as float32."""
    return plain_edges(levels)[1:-1].searchsorted(values).astype(np.float32)


def bins(levels: np.ndarray, edges: np.ndarray, ratings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two `edges` of each rating's level."""
    places = level_indexes(levels, ratings).astype(np.int64)
    return edges[places], edges[places + 1]


def is_stars(sample: np.ndarray) -> bool:
    """Whether ratings are the few values of a scale, with perhaps some strays. Counts thin out and have no top."""
    levels, counts = np.unique(sample, return_counts=True)
    if not 1 < len(levels) <= _MOST_STARS:
        return len(levels) == 1
    if len(sample) < 2 * len(levels):  # They are too few to repeat, so even steps must show it.
        steps = (levels - levels[0]) / np.diff(levels).min()
        return bool(steps[-1] < _MOST_STARS and np.allclose(steps, steps.round()))
    low, high = joined_levels(levels, counts)
    joined = (levels >= low) & (levels <= high)
    levels, counts = levels[joined], counts[joined]
    leans_low = levels[_quantiles(counts, 0.5)] < (2 * levels[0] + levels[-1]) / 3
    return not (leans_low and levels[0] >= 0 and len(levels) > 2 and counts[-1] < _LEAST_TOP * counts.sum())


def _quantiles(counts: np.ndarray, shares: float | list[float]) -> np.ndarray:
    """As places among the levels that have these `counts`."""
    return counts.cumsum().searchsorted(np.round(np.multiply(shares, counts.sum() - 1)), "right")


def joined_levels(levels: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """The stars that the usual ones lead to, step by step."""
    first, last = _quantiles(counts, [MOST_STRAY, 1 - MOST_STRAY])
    if len(levels) < 3:
        return -math.inf, math.inf
    step = (
        np.median(np.diff(levels[first : last + 1]))
        if last > first
        else np.diff(levels)[max(first - 1, 0) : first + 1].min()
    )
    gaps = np.diff(levels) > 1.5 * step
    while first > 0 and (not gaps[first - 1] or levels[last] - levels[first - 1] <= FEWEST_STEPS * step):
        first -= 1
    while last < len(gaps) and (not gaps[last] or levels[last + 1] - levels[first] <= FEWEST_STEPS * step):
        last += 1
    return float(levels[first] - 1.25 * step), float(levels[last] + 1.25 * step)
