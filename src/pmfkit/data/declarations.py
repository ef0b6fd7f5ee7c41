"""The optional columns that ratings may have, each declared once.

Code that only moves ratings about carries whichever columns there are, and looks here for how to treat them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

Combine = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Takes values that lie in groups, and the position at which each group starts. Returns one value for each group."""


def greatest(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return the greatest value of each group."""
    return np.maximum.reduceat(values, starts)


def total(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return the sum of each group. Values are added in ascending order, so rounding does not depend on row order."""
    groups = np.repeat(starts, np.diff(starts, append=len(values)))
    return np.add.reduceat(values[np.lexsort((values, groups))], starts, dtype=np.float64)


def mean(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return the mean of each group."""
    return np.asarray(total(values, starts) / np.diff(starts, append=len(values)))


@dataclass(frozen=True)
class Declaration:
    """How one optional column is stored, and what becomes of it when ratings meet."""

    dtype: type[np.number]
    """The type of its values."""
    combine: Combine
    """How the values of a repeated pair become one when its ratings are averaged or summed. Blanks are left out.
    When the last rating counts instead, it keeps its own value."""
    default: Callable[[np.ndarray], float] | None = None
    """The value for ratings that lack the column when they are merged with ratings that have it, given the values of
    those. With None they get blanks."""
    allows: Callable[[np.ndarray], bool] | None = None
    """Whether some values are all valid, if not every finite number is. A model file with others is refused."""
    may_be_blank: bool = True
    may_be_float64: bool = False
    """Whether its reader gives float64 where `dtype` cannot hold the values."""
    moves_factors: bool = True
    """Whether the factors depend on it, so that an update that changes it must solve the user and the item again."""


def _median_weight(weights: np.ndarray) -> float:
    return float(np.median(weights)) if len(weights) else 1.0


def _are_positive(values: np.ndarray) -> bool:
    return bool(values.min(initial=1) > 0)


DECLARATIONS = {
    "time": Declaration(np.int64, combine=greatest, may_be_float64=True, moves_factors=False),
    "weight": Declaration(np.float32, combine=mean, default=_median_weight, allows=_are_positive, may_be_blank=False),
}
"""Every optional column, in the order in which frames and reports show them."""
