"""What every likelihood does. Fitting, intervals, probabilities, log loss and fold-in all come from this."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from pmfkit.backends import Latents, Sample
from pmfkit.likelihoods.scale import Scale


@dataclass(frozen=True, eq=False)
class Scores:
    """The standardised score of some pairs, and its variance with the noise included."""

    means: np.ndarray
    variances: np.ndarray
    users: np.ndarray
    """Each pair's user, as a row index."""
    noise: np.ndarray | None = None
    """The noise's part of each variance, if it is not all."""

    @property
    def noise_shares(self) -> np.ndarray:
        return np.ones(len(self.means)) if self.noise is None else np.minimum(self.noise / self.variances, 1)

    def given(self, scores: np.ndarray) -> "Scores":
        """The same pairs, were their scores known to be these."""
        return Scores(scores, self.variances if self.noise is None else self.noise, self.users)


@dataclass(frozen=True, eq=False)
class Likelihood(ABC):
    """A rating is a rising function of a Gaussian about the pair's score. Ratings are always in the user's units."""

    name: ClassVar[str]
    latent: ClassVar[bool] = False
    """Whether scores are on a scale of their own, and not standardised ratings."""
    is_linear: ClassVar[bool] = False
    """Whether one least-squares solve on `residuals` fits a row."""

    scale: Scale
    kurtosis: float = field(default=0.0, kw_only=True)
    """The excess kurtosis that uncertain rows and uncertain noise levels give a prediction's error."""

    @property
    def score_unit(self) -> float:
        """What turns a score into the user's units. A latent scale has none."""
        return 1.0 if self.latent else self.scale.unit

    def description(self) -> str:
        return self.name

    # Fitting.

    def targets(self, ratings: np.ndarray) -> np.ndarray:
        """What a back end holds in place of the ratings, in float32."""
        return self.scale.standardized(ratings)

    def first_parameters(self, targets: np.ndarray) -> np.ndarray:
        """Where a fit starts from, for whatever the likelihood learns beside the rows."""
        return self.parameters

    def next_parameters(
        self, old: np.ndarray, sample: Sample, rows: list[np.ndarray], precisions: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """One Gibbs step for the parameters, given a `sample` of the ratings and their noise `precisions`."""
        return old

    @property
    def parameters(self) -> np.ndarray:
        """As `with_parameters` takes them."""
        return np.empty(0)

    def with_parameters(self, parameters: np.ndarray) -> Self:
        return self

    def latents(self, parameters: np.ndarray, warming: bool) -> Latents | None:
        """What a half-sweep must draw for each rating, if its target and weight are not plain."""
        return None

    @property
    def has_heavy_tails(self) -> bool:
        return False

    def share_seen(self, targets: np.ndarray) -> float:
        """Of these, how many are not censored."""
        return 1.0

    @property
    def noise_inflation(self) -> float:
        """The noise's variance, as a multiple of the one that the sampler learns."""
        return 1.0

    @property
    def curve(self) -> tuple[float, float, float] | None:
        """The low, span and shift of a logistic curve that SGD must pass the score through."""
        return None

    def residuals(self, scores: Scores, ratings: np.ndarray) -> np.ndarray:
        """The change of score that each rating asks for. Least squares on these, repeated, fits the likelihood."""
        return self.targets(ratings) - scores.means

    def weights(self, scores: Scores, ratings: np.ndarray) -> np.ndarray:
        """How much each of the `residuals` counts."""
        return np.ones(len(ratings))

    def errors(self, scores: Scores, targets: np.ndarray) -> np.ndarray:
        """How far each prediction lies from its target, in standardised units."""
        return scores.means.clip(*self.targets(np.array([self.scale.low, self.scale.high]))) - targets

    def calibrated(self, scores: Scores, targets: np.ndarray) -> Self:
        """The same likelihood, adjusted so that its predictions for a sample of ratings add up to them."""
        return self

    def of_users(self, indexes: np.ndarray) -> Self:
        """The same likelihood with its users renumbered: user k is the one that was `indexes[k]`."""
        return self

    # The predictive distribution.

    @property
    def own_levels(self) -> np.ndarray | None:
        """The only values that a rating can take, if the likelihood is discrete."""
        return None

    @abstractmethod
    def moments(self, scores: Scores) -> tuple[np.ndarray, np.ndarray]:
        """The rating's mean, not yet clipped to the scale, and its standard deviation."""

    @abstractmethod
    def normal_scores(self, scores: Scores, ratings: np.ndarray) -> np.ndarray:
        """z, where Φ(z) is the chance of a rating under `ratings`. Those are (pairs, any), or broadcast to it."""

    @abstractmethod
    def ratings_at(self, scores: Scores, normal_scores: np.ndarray) -> np.ndarray:
        """The inverse of `normal_scores`: the quantiles at Φ(normal_scores), not yet clipped to the scale."""

    @abstractmethod
    def liked_above(self, users: np.ndarray) -> np.ndarray:
        """The score at which each user's rating passes the mean."""

    def cdf(self, scores: Scores, ratings: np.ndarray) -> np.ndarray:
        from scipy.special import ndtr

        return ndtr(self.normal_scores(scores, ratings))

    def draws(self, scores: Scores, count: int, rng: np.random.Generator) -> np.ndarray:
        """(pairs, count) independent ratings, not yet clipped to the scale."""
        return self.ratings_at(scores, rng.standard_normal((count, len(scores.means))).T)

    def interval(self, scores: Scores, reach: float) -> tuple[np.ndarray, np.ndarray]:
        """The ends of the central interval that holds a rating with probability 2Φ(reach) − 1."""
        low, high = (self.ratings_at(scores, np.array([z]))[:, 0] for z in (-reach, reach))
        return low, high

    def log_chances(self, scores: Scores, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """The log probability that each pair's rating lies between its `low` and its `high`."""
        return _log_between(*self.normal_scores(scores, np.column_stack([low, high])).T)

    @abstractmethod
    def log_densities(self, scores: Scores, ratings: np.ndarray) -> np.ndarray:
        """Of each rating; for a discrete likelihood, its log probability."""


def truncated_means(lower: np.ndarray, upper: np.ndarray | float) -> np.ndarray:
    """Of a standard normal that lies between the two."""
    chances = _log_between(lower, upper) + np.log(2 * np.pi) / 2
    return np.clip(np.exp(-np.square(lower) / 2 - chances) - np.exp(-np.square(upper) / 2 - chances), lower, upper)


def _log_between(lower: np.ndarray, upper: np.ndarray | float) -> np.ndarray:
    from scipy.special import log_ndtr

    # Tails are exact only on the left.
    far, near = np.where(lower > 0, -upper, lower), np.where(lower > 0, -lower, upper)
    with np.errstate(divide="ignore", invalid="ignore"):
        chances = log_ndtr(near) + np.log(-np.expm1(log_ndtr(far) - log_ndtr(near)))
    return np.where(lower < upper, chances, -np.inf)
