"""What a rating is worth if it is the mean of several measurements."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Replicates:
    """A measurement's noise has two parts: its own, which averaging reduces, and one that its whole cell shares."""

    correlation: float = 0.0
    """The share of one measurement's noise variance that is the cell's."""
    averaged_variance: float = 0.0
    """How much noise variance averaging has taken from a typical training rating, in standardised units."""

    @classmethod
    def of(cls, counts: np.ndarray, variances: np.ndarray, noise: float) -> Replicates:
        """Divide the noise, given each cell's count of measurements and their sample variance.

        `noise` is the variance that a fit finds if it gives each cell its count as a weight. That is a measurement's
        own variance, plus the cell's times the count.
        """
        own = float(np.average(variances, weights=counts - 1))
        shared = max(noise - own, 0) / float(counts.mean())
        return cls(shared / (shared + own) if own else 1.0, own * float(np.mean(1 - 1 / counts)))

    def worths(self, counts: np.ndarray) -> np.ndarray:
        """Return the precision of a mean of so many measurements, over that of one (Kish's effective sample size)."""
        return (counts / (1 + self.correlation * (counts - 1))).astype(np.float32)
