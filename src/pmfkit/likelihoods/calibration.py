"""Calibration: what held-out ratings show that a likelihood's own predictive distribution gets wrong."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """Corrections to the width and the tails of the intervals, and to the mean after a warp is undone."""

    spread: float = 1.0
    """What a prediction's standard deviation is multiplied by."""
    width: float = 1.0
    kurtosis: float = 0.0
    """Quantiles come from normal scores that are stretched to this standard deviation and this excess kurtosis."""
    smearing: float = 1.0
    """What a variance is multiplied by when a mean is transformed back, so that predictions add up (Duan 1983)."""
    widest: float = math.inf
    """No variance counts for more than this when a mean is transformed back."""

    def stretched(self, normal_scores: np.ndarray) -> np.ndarray:
        """Give normal scores z this width and kurtosis: return a multiple of sinh(c·z), for a suitable c."""
        c, factor = self._stretch
        return factor * (np.sinh(c * normal_scores) if c else normal_scores)

    def unstretched(self, values: np.ndarray) -> np.ndarray:
        """Return the normal scores that `stretched` turns into `values`."""
        c, factor = self._stretch
        return np.arcsinh(values / factor) / c if c else values / factor

    @property
    def _stretch(self) -> tuple[float, float]:
        """The c at which sinh(c·z) has this kurtosis for a standard normal z, and what then gives it this width."""
        squared = math.log(math.sqrt(2 * self.kurtosis + 4) - 1) / 2  # The excess is ((exp(2c²) + 1)² − 4)/2.
        return math.sqrt(squared), self.width / (math.sqrt(math.expm1(2 * squared) / 2) or 1)
