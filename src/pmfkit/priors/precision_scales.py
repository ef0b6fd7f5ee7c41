"""A factor for each row, by which a precision that all rows share is multiplied.

    s_i ~ Gamma(a, a)       a is uniform on SHAPES

The scales average 1, and a small shape a lets them differ widely. They give each row a noise level of its own, and
they give a prior heavy tails. Either way, row i has n_i residuals that are N(0, 1/s_i) under the shared precision.
"""

import math
from dataclasses import dataclass

import numpy as np

from pmfkit.kernels import gammas

SHAPES = np.geomspace(3, 200, 24)
"""The values that a can take. Under 3, a few rows that repeat one value pull the whole fit toward no noise at all."""

_WINDOW = 5  # How many neighbouring shapes one step chooses among.


@dataclass(frozen=True)
class PrecisionScales:
    """One draw of every row's scale, and of the shape of their distribution."""

    weights: np.ndarray
    """The scales s themselves."""
    variances: np.ndarray
    """The conditional mean of each 1/s, which averages with less noise than the draws do."""
    shape_index: int
    """The place of a in `SHAPES`."""

    @classmethod
    def initial(cls, rows: np.ndarray) -> PrecisionScales:
        """A scale of 1 for each of `rows`, on the same device as they are."""
        ones = np.ones(len(rows), np.float32)
        return cls(ones, ones, len(SHAPES) // 4)

    @property
    def shape(self) -> float:
        return float(SHAPES[self.shape_index])


def expected_variance(shape: float, counts: np.ndarray | float, squares: np.ndarray | float) -> np.ndarray:
    """E[1/s] for rows that have `counts` residuals, whose squares under the shared precision add up to `squares`."""
    return np.divide(2 * shape + squares, 2 * shape + counts - 2)


def unseen_variance(shape: float | None) -> float:
    """E[1/s] for a row that has no residuals. A `shape` of None means that the rows have no scales."""
    return float(expected_variance(shape, 0, 0)) if shape else 1.0


class ScaleSampler:
    """Gibbs steps for the precision scales of one side's rows."""

    def __init__(self, counts: np.ndarray) -> None:
        """`counts` says how many residuals each row has, in float32."""
        self._counts = counts
        distinct, times = np.unique(counts.astype(np.int64), return_counts=True)
        self._log_normalizers = times @ _log_normalizers(distinct)

    def draw(self, old: PrecisionScales, squares: np.ndarray, rng: np.random.Generator) -> PrecisionScales:
        """Draw the shape with the scales integrated out, and then the scales, given each row's sum of `squares`.

        The shape moves within a window placed at random around it, which is a valid Gibbs step on part of the grid.
        """
        first = old.shape_index - int(rng.integers(_WINDOW))
        window = slice(max(first, 0), first + _WINDOW)
        log_odds = self._log_normalizers[window] - gammas.misfits(squares, self._counts, SHAPES[window])
        index = window.start + int(np.argmax(log_odds + rng.gumbel(size=len(log_odds))))
        shape, key = float(SHAPES[index]), int(rng.integers(2**63))
        weights = gammas.standard_gammas(shape + self._counts / 2, key) / (shape + squares / 2)
        return PrecisionScales(weights, expected_variance(shape, self._counts, squares), index)


def _log_normalizers(counts: np.ndarray) -> np.ndarray:
    """log Γ(a + n/2) − log Γ(a) − (n/2) log a, for each n of `counts` and each shape a.

    That is the part of a row's log likelihood of a that does not depend on the sizes of its n residuals.
    """
    grid = np.append(0, counts / 2)[:, None] + SHAPES
    logs = np.fromiter(map(math.lgamma, grid.ravel().tolist()), float).reshape(grid.shape)
    return logs[1:] - logs[0] - np.outer(counts / 2, np.log(SHAPES))
