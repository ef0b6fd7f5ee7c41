"""From a pair's score to the rating that a person would give."""

from dataclasses import dataclass

import numpy as np

from pmfkit.scale import Scale


@dataclass(frozen=True, eq=False)
class Scores:
    """The standardised score of some pairs, and its variance with the noise included."""

    means: np.ndarray
    variances: np.ndarray
    users: np.ndarray
    """Each pair's user, as a row index."""


@dataclass(frozen=True, eq=False)
class Gaussian:
    """The rating is the score plus Gaussian noise."""

    def moments(self, scores: Scores, scale: Scale) -> tuple[np.ndarray, np.ndarray]:
        """The rating's mean, not yet clipped, and its standard deviation, in the user's units."""
        return scale.restored(scores.means), scale.unit * np.sqrt(scores.variances, dtype=np.float64)

    def margins(self, scores: Scores, scale: Scale, ratings: np.ndarray) -> np.ndarray:
        """z, where Φ(z) is the chance of a rating under `ratings`. Those are (pairs, any), or broadcast to it."""
        means, stds = self.moments(scores, scale)
        return (ratings - means[:, None]) / stds[:, None]

    def liked_above(self, users: np.ndarray, scale: Scale) -> tuple[np.ndarray, float]:
        """The score at which each user's rating passes the mean, and the score per unit of noise there."""
        return np.full(len(users), (scale.mean - scale.center) / scale.unit), 1.0


Response = Gaussian
