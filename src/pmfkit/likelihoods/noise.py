"""Gaussian noise with precision α·τ_i·ρ_j: one level overall, one for each user and one for each item.

α ~ Gamma(½, b)     b ~ Gamma(½, 1)         a half-Cauchy on the noise's spread, which sets no floor
τ_i ~ Gamma(a, a)   a uniform on SHAPES     and ρ likewise, with its own a
"""

import math
from dataclasses import dataclass

import numpy as np

from pmfkit.kernels import gammas
from pmfkit.kernels.placement import on_host

SHAPES = np.geomspace(3, 200, 24)
"""Under 3, a few rows that repeat one value pull the whole fit toward no noise at all."""

LEAST_VARIANCE = 1e-7
"""No row's residuals count as smaller than this: float32 cannot resolve a sharper posterior."""

_WINDOW = 5


@dataclass(frozen=True)
class NoiseLevel:
    precision: float = 1.0
    """α"""
    rate: float = 1.0
    """b"""

    def draw(self, squares: float, count: int, rng: np.random.Generator) -> "NoiseLevel":
        """Given Σ τ ρ e² over `count` residuals e."""
        precision = rng.standard_gamma((1 + count) / 2) / (self.rate + squares / 2)
        return NoiseLevel(precision, rng.standard_exponential() / (1 + precision))


@dataclass(frozen=True)
class RowNoise:
    weights: np.ndarray
    """τ"""
    variances: np.ndarray
    """The conditional mean of 1/τ."""
    shape_index: int

    @classmethod
    def initial(cls, rows: np.ndarray) -> "RowNoise":
        """For a table of `rows`."""
        ones = np.ones_like(rows, shape=len(rows))
        return cls(ones, ones, len(SHAPES) // 4)


def expected_variance(shape: float, counts: np.ndarray | float, squares: np.ndarray | float) -> np.ndarray:
    """E[1/τ] for a row whose `counts` residuals have α Σ ρ e² = `squares`."""
    return np.divide(2 * shape + squares, 2 * shape + counts - 2)


def _constants(counts: np.ndarray) -> np.ndarray:
    """What a row with each of `counts` residuals adds to each shape's log odds, whatever they are."""
    grid = np.append(0, counts / 2)[:, None] + SHAPES
    logs = np.fromiter(map(math.lgamma, grid.ravel().tolist()), float).reshape(grid.shape)
    return logs[1:] - logs[0] - np.outer(counts / 2, np.log(SHAPES))


class RowNoiseSampler:
    def __init__(self, counts: np.ndarray) -> None:
        """`counts` are of each row's residuals, in float32."""
        self._counts = counts
        distinct, times = np.unique(on_host(counts).astype(np.int64), return_counts=True)
        self._constants = times @ _constants(distinct)

    def draw(self, old: RowNoise, squares: np.ndarray, rng: np.random.Generator) -> RowNoise:
        """a with τ integrated out, then τ, given each row's α Σ ρ e².

        a moves within a window placed at random around it, which is a valid Gibbs step on part of the grid.
        """
        first = old.shape_index - int(rng.integers(_WINDOW))
        window = slice(max(first, 0), first + _WINDOW)
        losses = gammas.misfits(squares, self._counts, SHAPES[window]) - self._constants[window]
        index = window.start + int(np.argmax(rng.gumbel(size=len(losses)) - losses))
        shape = float(SHAPES[index])
        weights = gammas.standard_gammas(shape + self._counts / 2, int(rng.integers(2**63))) / (shape + squares / 2)
        return RowNoise(weights, expected_variance(shape, self._counts, squares), index)
