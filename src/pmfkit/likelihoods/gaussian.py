"""The rating is the score plus Gaussian noise, perhaps with a logistic curve between them."""

import dataclasses
import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from pmfkit.errors import PmfkitError
from pmfkit.likelihoods import tails
from pmfkit.likelihoods.base import Likelihood, Scores
from pmfkit.likelihoods.scale import Scale


@dataclass(frozen=True, eq=False)
class Gaussian(Likelihood):
    """The standardised rating is the score plus Gaussian noise."""

    name: ClassVar[str] = "gaussian"
    is_linear: ClassVar[bool] = True

    def moments(self, scores: Scores) -> tuple[np.ndarray, np.ndarray]:
        return self.scale.restored(scores.means), self.scale.unit * np.sqrt(scores.variances, dtype=np.float64)

    def normal_scores(self, scores: Scores, ratings: np.ndarray) -> np.ndarray:
        means, stds = self.moments(scores)
        return tails.unstretched((ratings - means[:, None]) / stds[:, None], self.kurtosis)

    def ratings_at(self, scores: Scores, normal_scores: np.ndarray) -> np.ndarray:
        means, stds = self.moments(scores)
        return means[:, None] + stds[:, None] * tails.stretched(normal_scores, self.kurtosis)

    def liked_above(self, users: np.ndarray) -> np.ndarray:
        return np.full(len(users), (self.scale.mean - self.scale.center) / self.scale.unit)

    def log_densities(self, scores: Scores, ratings: np.ndarray) -> np.ndarray:
        means, stds = self.moments(scores)
        values = (ratings - means) / stds
        normal_scores = tails.unstretched(values, self.kurtosis)
        log_densities = tails.log_slopes(values, self.kurtosis) - np.square(normal_scores) / 2
        return log_densities - np.log(stds * math.sqrt(2 * math.pi))


@dataclass(frozen=True, eq=False)
class Logistic(Gaussian):
    """The rating is low + span · g(4·score/span + shift) plus Gaussian noise, all standardised.

    The 4 gives the curve a slope of 1 in the middle, so that a score and λ keep the units of the ratings.
    """

    name: ClassVar[str] = "logistic"
    is_linear: ClassVar[bool] = False

    low: float
    span: float
    shift: float

    @classmethod
    def of(cls, scale: Scale, centered: bool) -> Gaussian:
        """Return the likelihood whose curve spans the scale. If `centered`, a score of 0 gives the mean rating."""
        if scale.low == scale.high:
            return Gaussian(scale)
        if not math.isfinite(scale.high - scale.low):
            raise PmfkitError("link='logistic' is not supported with an unbounded scale")
        low, span = (scale.low - scale.center) / scale.unit, (scale.high - scale.low) / scale.unit
        share = min(max(-low / span, 0.01), 0.99)
        return cls(scale, low, span, math.log(share / (1 - share)) if centered else 0.0)

    @property
    def curve(self) -> tuple[float, float, float]:
        return self.low, self.span, self.shift

    def moments(self, scores: Scores) -> tuple[np.ndarray, np.ndarray]:
        return super().moments(dataclasses.replace(scores, means=self._squashed(scores.means)))

    def residuals(self, scores: Scores, ratings: np.ndarray) -> np.ndarray:
        """Return each rating's residual times the slope of the curve at its score."""
        means = self._squashed(scores.means)
        heights = (means - self.low) / self.span
        return (self.targets(ratings) - means) * 4 * heights * (1 - heights)

    def errors(self, scores: Scores, targets: np.ndarray) -> np.ndarray:
        return self._squashed(scores.means) - targets

    def liked_above(self, users: np.ndarray) -> np.ndarray:
        """Return the score at which the curve gives the mean rating, kept a little inside the ends of the scale."""
        heights = np.clip(2 * (super().liked_above(users) - self.low) / self.span - 1, -0.99, 0.99)
        return (np.arctanh(heights) - self.shift / 2) * self.span / 2

    def _squashed(self, scores: np.ndarray) -> np.ndarray:
        """Pass scores through the logistic curve, written with tanh so that it cannot overflow."""
        return self.low + self.span / 2 * (1 + np.tanh(2 * scores / self.span + self.shift / 2))
