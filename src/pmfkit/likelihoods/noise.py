"""Gaussian noise with precision α·τ_i·ρ_j: one level overall, one for each user and one for each item.

α ~ Gamma(½, b)     b ~ Gamma(½, 1)         a half-Cauchy on the noise's spread, which sets no floor
τ_i ~ Gamma(a, a)   a uniform on SHAPES     and ρ likewise, with its own a
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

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
    def initial(cls, rows: int) -> "RowNoise":
        return cls(np.ones(rows, np.float32), np.ones(rows, np.float32), len(SHAPES) // 4)


def expected_variance(shape: float, counts: np.ndarray | float, squares: np.ndarray | float) -> np.ndarray:
    """E[1/τ] for a row whose `counts` residuals have α Σ ρ e² = `squares`."""
    return np.divide(2 * shape + squares, 2 * shape + counts - 2)


@functools.lru_cache
def _constants(count: int) -> np.ndarray:
    """What a row with `count` residuals adds to each shape's log odds, whatever they are."""
    return np.array([math.lgamma(a + count / 2) - math.lgamma(a) - count / 2 * math.log(a) for a in SHAPES])


class RowNoiseSampler:
    def __init__(self, counts: np.ndarray) -> None:
        """One count may stand for every row's."""
        self._counts = counts.astype(np.float32)
        distinct, times = np.unique(counts, return_counts=True)
        self._constants = times / len(counts) @ np.array(list(map(_constants, distinct.tolist())))

    def draw(self, old: RowNoise, squares: np.ndarray, rng: np.random.Generator) -> RowNoise:
        """a with τ integrated out, then τ, given each row's α Σ ρ e².

        a moves within a window placed at random around it, which is a valid Gibbs step on part of the grid.
        """
        first = old.shape_index - int(rng.integers(_WINDOW))
        window = range(max(first, 0), min(first + _WINDOW, len(SHAPES)))
        halves = self._counts / 2
        shapes = SHAPES[window, None].astype(np.float32)
        terms = (shapes + halves) * np.log(1 + squares / (2 * shapes))
        odds = len(squares) * self._constants[window] - terms.sum(axis=1, dtype=np.float64)
        index = window[np.argmax(odds + rng.gumbel(size=len(window)))]
        shape = float(SHAPES[index])
        weights = rng.standard_gamma(shape + halves, len(squares), np.float32) / (shape + squares / 2)
        return RowNoise(weights, expected_variance(shape, self._counts, squares), index)
