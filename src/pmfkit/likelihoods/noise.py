"""Gaussian noise with precision α·τ_i·ρ_j: one level overall, one for each user and one for each item.

α ~ Gamma(½, b)     b ~ Gamma(½, 1)         a half-Cauchy on the noise's spread, which sets no floor

The users' τ and the items' ρ are precision scales: see `pmfkit.priors.precision_scales`.
"""

from dataclasses import dataclass

import numpy as np

LEAST_VARIANCE = 1e-7
"""No row's residuals count as smaller than this: float32 cannot resolve a sharper posterior."""


@dataclass(frozen=True)
class NoiseLevel:
    """The overall precision of the noise, and the rate of its Gamma prior."""

    precision: float = 1.0
    """α"""
    rate: float = 1.0
    """b"""

    def draw(self, squares: float, count: int, rng: np.random.Generator) -> NoiseLevel:
        """Draw α and then b, given that Σ τ ρ e² over `count` residuals e is `squares`."""
        precision = rng.standard_gamma((1 + count) / 2) / (self.rate + squares / 2)
        return NoiseLevel(precision, rng.standard_exponential() / (1 + precision))
