"""The optional columns that ratings may have, each declared once.

Code that only moves ratings about carries whichever columns there are, and looks here for how to treat them.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from pmfkit.data.column import Column, Columns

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


def common_side(bounds: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return the bound of each group's mean: the side on which, net, at least half of its values are, or else 0."""
    balance = np.add.reduceat(bounds, starts, dtype=np.int64)
    return np.asarray(np.sign(balance) * (2 * np.abs(balance) >= np.diff(starts, append=len(bounds))))


@dataclass(frozen=True)
class Declaration:
    """How one optional column is stored, and what becomes of it when ratings meet."""

    dtype: type[np.number]
    """The type of its values."""
    combine: Combine | None
    """How the values of a repeated pair become one when its ratings are averaged or summed. Blanks are left out.
    When the last rating counts instead, it keeps its own value. With None, averaging the ratings sets it."""
    default: Callable[[np.ndarray], float] | None = None
    """The value for ratings that lack the column when they are merged with ratings that have it, given the values of
    those. With None they get blanks."""
    plain: float | None = None
    """The value of an ordinary rating, if there is one. It stands in for a blank, and for the column where that is
    absent."""
    allows: Callable[[np.ndarray], np.ndarray] | None = None
    """Which of some values are valid, if not every finite number is. A source or model file with others is refused."""
    rule: str = ""
    """What `allows` asks, in words."""
    may_be_blank: bool = True
    may_be_float64: bool = False
    """Whether its reader gives float64 where `dtype` cannot hold the values."""
    moves_factors: bool = True
    """Whether the factors depend on it, so that an update that changes it must solve the user and the item again."""


def _median_weight(weights: np.ndarray) -> float:
    return float(np.median(weights)) if len(weights) else 1.0


DECLARATIONS = {
    "time": Declaration(np.int64, combine=greatest, may_be_float64=True, moves_factors=False),
    "weight": Declaration(
        np.float32,
        combine=mean,
        default=_median_weight,
        allows=lambda weights: weights > 0,
        rule="above 0",
        may_be_blank=False,
    ),
    "bound": Declaration(
        np.int8,
        combine=common_side,
        plain=0,
        allows=lambda bounds: np.isin(bounds, (-1, 0, 1)),
        rule="-1, 0 or 1",
        may_be_blank=False,
    ),
    "replicates": Declaration(
        np.int32,
        combine=None,
        plain=1,
        allows=lambda counts: (counts >= 1) & (counts < 2**31) & (counts % 1 == 0),
        rule="a whole number, 1 or more",
        may_be_blank=False,
    ),
    "spread": Declaration(
        np.float64,
        combine=None,
        plain=0,
        allows=lambda spreads: spreads >= 0,
        rule="0 or more",
        may_be_blank=False,
    ),
}
"""Every optional column, in the order in which frames and reports show them."""

MEASUREMENTS = "replicates", "spread"
"""The columns that describe the measurements behind an averaged rating. Ratings have both or neither."""

OF_RATINGS_ALONE = "bound", *MEASUREMENTS
"""The columns that clicks and counts cannot have."""


def plain_columns(names: Iterable[str], size: int) -> Columns:
    """Make the named columns as `size` ordinary ratings would have them."""
    return {name: Column.full(size, DECLARATIONS[name].plain, DECLARATIONS[name].dtype) for name in names}
