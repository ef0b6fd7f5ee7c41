"""Censored cells of a table, such as "<0.4", which are filled like blanks but beyond their limit.

A table's matrix holds such a cell's limit. Beside it, `bounds` is -1 where the true value is below the limit, 1 where
it is above, and 0 for every other cell.
"""

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from pmfkit.impute.columns import AmountColumn, ColumnLikelihood

_REACH = 8.0  # In standard deviations of a column's cells. A warp is a curve only as far as the values it has seen.
_FARTHEST_LIMIT = 30.0  # In standard deviations. A limit further out has no probability beyond it in float64.


def exact_cells(matrix: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return the matrix with NaN for every cell that is to be filled: the blanks, and the censored cells too."""
    return np.where(bounds == 0, matrix, np.nan) if bounds.any() else matrix


def reaching_beyond(likelihood: ColumnLikelihood, cells: np.ndarray, sides: np.ndarray) -> AmountColumn:
    """Return a censored column's likelihood with the same warp, and no floor or ceiling to stop a fill at its limit.

    It is made from the exact cells and a value beyond the outermost limit on each side. That value lies `_REACH`
    beyond the limit, but no lower than a tenth of a positive one.
    """
    assert isinstance(likelihood, AmountColumn)
    size = np.nanmax(np.abs(cells)) or 1  # Squares of the cells themselves might overflow.
    step = _REACH * size * (np.nanstd(cells / size) or 1)
    values = [cells[(sides == 0) & ~np.isnan(cells)]]
    if len(under := cells[sides < 0]):
        lowest = under.min()
        values.append(np.array([max(lowest - step, lowest / 10) if lowest > 0 else lowest - step]))
    if len(over := cells[sides > 0]):
        values.append(np.array([over.max() + step]))
    reach = np.concatenate(values)
    return AmountColumn.of(reach, is_count=False, power=likelihood.power if reach.min() >= 0 else 1.0)


def truncated_scores(normal_scores: np.ndarray, limits: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Return the quantiles at Φ(normal_scores) of standard normals that lie on the given `sides` of their `limits`.

    Below a limit b, the quantile at p is Φ⁻¹(p Φ(b)). Above it is the mirror image. The arguments broadcast.
    """
    limits = limits.clip(-_FARTHEST_LIMIT, _FARTHEST_LIMIT)
    return np.asarray(-sides * ndtri_exp(log_ndtr(-sides * normal_scores) + log_ndtr(-sides * limits)))


def beyond(values: np.ndarray, limits: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Move each value that is on the wrong side of its limit to that limit. With a side of 0, it stays."""
    if not sides.any():
        return values
    return values.clip(np.where(sides > 0, limits, -np.inf), np.where(sides < 0, limits, np.inf))
