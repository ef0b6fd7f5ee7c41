"""The rating is a logistic curve of the score, plus Gaussian noise."""

import dataclasses
import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from pmfkit.errors import PmfkitError
from pmfkit.likelihoods.base import Likelihood, Rated, Scores
from pmfkit.likelihoods.continuous import Continuous
from pmfkit.likelihoods.scale import Scale


@dataclass(frozen=True, eq=False, kw_only=True)
class Logistic(Continuous):
    """The rating is low + span · g(4·score/span + shift) plus Gaussian noise, all standardised.

    The 4 gives the curve a slope of 1 in the middle, so that a score and λ keep the units of the ratings.
    """

    name: ClassVar[str] = "logistic"

    low: float
    span: float
    shift: float

    @classmethod
    def of(cls, scale: Scale, centered: bool) -> Likelihood:
        """Return the likelihood whose curve spans the scale. If `centered`, a score of 0 gives the mean rating."""
        if scale.low == scale.high:
            return Continuous(scale)
        if not math.isfinite(scale.high - scale.low):
            raise PmfkitError("link='logistic' is not supported with an unbounded scale")
        low, span = (scale.low - scale.center) / scale.unit, (scale.high - scale.low) / scale.unit
        share = min(max(-low / span, 0.01), 0.99)
        return cls(scale, low=low, span=span, shift=math.log(share / (1 - share)) if centered else 0.0)

    def description(self) -> str:
        return self.name

    @property
    def is_linear(self) -> bool:
        return False

    @property
    def curve(self) -> tuple[float, float, float]:
        return self.low, self.span, self.shift

    def moments(self, scores: Scores) -> tuple[np.ndarray, np.ndarray]:
        return super().moments(self._curved(scores))

    def _normal_scores(self, scores: Scores, latents: np.ndarray) -> np.ndarray:
        return super()._normal_scores(self._curved(scores), latents)

    def ratings_at(self, scores: Scores, normal_scores: np.ndarray) -> np.ndarray:
        return super().ratings_at(self._curved(scores), normal_scores)

    def residuals(self, scores: Scores, ratings: Rated) -> np.ndarray:
        """Return each rating's residual times the slope of the curve at its score."""
        curved = self._curved(scores)
        heights = (curved.means - self.low) / self.span
        return super().residuals(curved, ratings) * 4 * heights * (1 - heights)

    def errors(self, scores: Scores, targets: np.ndarray) -> np.ndarray:
        return self._squashed(scores.means) - targets

    def liked_above(self, users: np.ndarray) -> np.ndarray:
        """Return the score at which the curve gives the mean rating, kept a little inside the ends of the scale."""
        heights = np.clip(2 * (super().liked_above(users) - self.low) / self.span - 1, -0.99, 0.99)
        return (np.arctanh(heights) - self.shift / 2) * self.span / 2

    def _curved(self, scores: Scores) -> Scores:
        return dataclasses.replace(scores, means=self._squashed(scores.means))

    def _squashed(self, scores: np.ndarray) -> np.ndarray:
        """Pass scores through the logistic curve, written with tanh so that it cannot overflow."""
        return self.low + self.span / 2 * (1 + np.tanh(2 * scores / self.span + self.shift / 2))
