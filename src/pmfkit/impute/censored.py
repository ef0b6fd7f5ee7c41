"""Censored cells of a table, such as "<0.4", which are filled like blanks but beyond their limit.

A table's matrix holds such a cell's limit. Beside it, `bounds` is -1 where the true value is below the limit, 1 where
it is above, and 0 for every other cell.
"""

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

_FARTHEST_LIMIT = 30.0  # In standard deviations. A limit further out has no probability beyond it in float64.


def exact_cells(matrix: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return the matrix with NaN for every cell that is to be filled: the blanks, and the censored cells too."""
    return np.where(bounds == 0, matrix, np.nan) if bounds.any() else matrix


def scores_between(normal_scores: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Return the quantiles at Φ(normal_scores) of standard normals that lie from `lower` to `upper`, which broadcast.

    The quantile at p is Φ⁻¹((1 − p) Φ(lower) + p Φ(upper)). That keeps its digits only on the left, so an interval on
    the right is mirrored.
    """
    lower, upper = lower.clip(max=_FARTHEST_LIMIT), upper.clip(min=-_FARTHEST_LIMIT)
    signs = np.where(lower > -upper, -1, 1)
    from_lower = log_ndtr(-normal_scores) + log_ndtr(signs * lower)
    from_upper = log_ndtr(normal_scores) + log_ndtr(signs * upper)
    return np.asarray(signs * ndtri_exp(np.logaddexp(from_lower, from_upper)))


def beyond(values: np.ndarray, limits: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Move each value that is on the wrong side of its limit to that limit. With a side of 0, it stays."""
    if not sides.any():
        return values
    return values.clip(np.where(sides > 0, limits, -np.inf), np.where(sides < 0, limits, np.inf))
