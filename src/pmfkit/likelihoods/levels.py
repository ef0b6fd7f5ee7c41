"""Ratings that take only a few values, such as stars."""

import numpy as np
import polars as pl

from pmfkit.threads import blocks

MAX_LEVELS = 256
MAX_ORDINAL_LEVELS = 32

_BLOCK = 1 << 22
_TIGHT = 0.1  # A level's ratings differ by less than this share of the gaps on either side of them.
_POINT_MASS_SHARE = 1 / 3
_LLOYD_ROUNDS = 10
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
    """Return whether the ratings take the few values of a scale."""
    levels = np.unique(sample)
    if len(levels) > _MOST_STARS or len(sample) >= 2 * len(levels) or len(levels) == 1:
        return len(levels) <= _MOST_STARS
    steps = (levels - levels[0]) / np.diff(levels).min()  # They are too few to repeat, so even steps must show it.
    return bool(steps[-1] < _MOST_STARS and np.allclose(steps, steps.round()))


def clustered_levels(sample: np.ndarray) -> np.ndarray | None:
    """Return the levels around which the ratings cluster tightly, or None if there are not from 2 to 32 of those."""
    ordered = np.sort(sample)
    gaps = np.diff(ordered)
    widest = np.argsort(-gaps, kind="stable")[: min(np.count_nonzero(gaps), MAX_ORDINAL_LEVELS - 1)]
    for count in range(len(widest), 0, -1):
        lasts = np.sort(widest[:count])
        clusters = np.split(ordered, lasts + 1)
        widths = np.array([cluster[-1] - cluster[0] for cluster in clusters])
        if (np.maximum(widths[:-1], widths[1:]) < _TIGHT * gaps[lasts]).all():
            return np.array([cluster[0] + np.mean(cluster - cluster[0]) for cluster in clusters])
    return None


def binned_levels(sample: np.ndarray) -> np.ndarray | None:
    """Return levels for ratings of many values, or None unless a point mass lies between their ends.

    The levels start at the point mass and at quantiles of the rest, and are then moved by k-means (Lloyd's method).
    """
    distinct, counts = np.unique(sample, return_counts=True)
    if counts[1:-1].max(initial=0) < _POINT_MASS_SHARE * len(sample):
        return None
    point_mass = distinct[1 + counts[1:-1].argmax()]
    shares = np.linspace(0.005, 0.995, MAX_ORDINAL_LEVELS - 1)
    levels = np.union1d([point_mass], np.quantile(sample[sample != point_mass], shares))
    for _ in range(_LLOYD_ROUNDS):
        places = level_indexes(levels, sample).astype(np.int64)
        counts = np.bincount(places)
        levels = np.bincount(places, sample)[counts > 0] / counts[counts > 0]
    return levels
