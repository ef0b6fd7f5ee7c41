"""What every likelihood does. Fitting, intervals, probabilities, log loss and fold-in all come from this."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from pmfkit.backends import Latents, Sample
from pmfkit.likelihoods.scale import Scale


@dataclass(frozen=True, eq=False)
class Scores:
    """The mean of some pairs' scores, in standardised units, and their variance with the noise included."""

    means: np.ndarray
    variances: np.ndarray
    users: np.ndarray
    """Each pair's user, as a row index."""
    noise: np.ndarray | None = None
    """The part of each variance that is noise. None means that all of it is."""

    @property
    def noise_shares(self) -> np.ndarray:
        return np.ones(len(self.means)) if self.noise is None else np.minimum(self.noise / self.variances, 1)

    def given(self, scores: np.ndarray) -> Scores:
        """Return the same pairs with their scores known to be `scores`, so that only the noise is uncertain."""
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
        """The factor that turns a score into the user's units, or 1 if scores are on a latent scale."""
        return 1.0 if self.latent else self.scale.unit

    def description(self) -> str:
        """Return the likelihood in words, for the summary."""
        return self.name

    # Fitting.

    def targets(self, ratings: np.ndarray) -> np.ndarray:
        """Return the float32 values that a back end holds, and fits, in place of the ratings."""
        return self.scale.standardized(ratings)

    def first_parameters(self, targets: np.ndarray) -> np.ndarray:
        """Return the values of `parameters` from which a fit to these targets starts."""
        return self.parameters

    def next_parameters(
        self, old: np.ndarray, sample: Sample, rows: list[np.ndarray], precisions: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Take one Gibbs step for the parameters, given a `sample` of the ratings and their noise `precisions`."""
        return old

    @property
    def parameters(self) -> np.ndarray:
        """What the likelihood learns beside the rows, such as ordinal cuts, as one array. It may be empty."""
        return np.empty(0)

    def with_parameters(self, parameters: np.ndarray) -> Self:
        """Return a copy of the likelihood that has these `parameters`."""
        return self

    def latents(self, parameters: np.ndarray, warming: bool) -> Latents | None:
        """Return what a half-sweep must draw for each rating, or None if targets and weights are fixed.

        `warming` is true in a chain's first sweeps, when the residuals do not yet show the noise.
        """
        return None

    @property
    def has_heavy_tails(self) -> bool:
        return False

    def share_seen(self, targets: np.ndarray) -> float:
        """Return the share of `targets` that are not censored."""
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
        """Return the change of score that each rating asks for. Least squares on these, repeated, fits a row."""
        return self.targets(ratings) - scores.means

    def weights(self, scores: Scores, ratings: np.ndarray) -> np.ndarray:
        """Return the weight of each of the `residuals` in iteratively reweighted least squares."""
        return np.ones(len(ratings))

    def errors(self, scores: Scores, targets: np.ndarray) -> np.ndarray:
        """Return each pair's prediction less its target, in standardised units."""
        return scores.means.clip(*self.targets(np.array([self.scale.low, self.scale.high]))) - targets

    def calibrated(self, scores: Scores, targets: np.ndarray) -> Self:
        """Return the likelihood, adjusted so that its predictions for a sample of ratings add up to their total."""
        return self

    def of_users(self, indexes: np.ndarray) -> Self:
        """Return the likelihood with its users renumbered: user k is the one that was `indexes[k]`."""
        return self

    # The predictive distribution.

    @property
    def own_levels(self) -> np.ndarray | None:
        """The only values that a rating can take, if the likelihood is discrete."""
        return None

    @abstractmethod
    def moments(self, scores: Scores) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean of each pair's rating, not yet clipped to the scale, and its standard deviation."""

    @abstractmethod
    def normal_scores(self, scores: Scores, ratings: np.ndarray) -> np.ndarray:
        """Return z, where Φ(z) is the probability of a rating under `ratings`, which broadcast to (pairs, any)."""

    @abstractmethod
    def ratings_at(self, scores: Scores, normal_scores: np.ndarray) -> np.ndarray:
        """Return each pair's quantiles at Φ(normal_scores), not yet clipped to the scale, as (pairs, any)."""

    @abstractmethod
    def liked_above(self, users: np.ndarray) -> np.ndarray:
        """Return the score above which each user's rating exceeds the mean rating, and so counts as liked."""

    def cdf(self, scores: Scores, ratings: np.ndarray) -> np.ndarray:
        """Return the probability of a rating under `ratings`, which broadcast to (pairs, any)."""
        from scipy.special import ndtr

        return ndtr(self.normal_scores(scores, ratings))

    def draws(self, scores: Scores, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw independent ratings, not yet clipped to the scale, as (pairs, count)."""
        return self.ratings_at(scores, rng.standard_normal((count, len(scores.means))).T)

    def interval(self, scores: Scores, reach: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the ends of the central interval that holds each pair's rating with probability 2Φ(reach) − 1."""
        low, high = (self.ratings_at(scores, np.array([z]))[:, 0] for z in (-reach, reach))
        return low, high

    def log_chances(self, scores: Scores, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Return the log probability that each pair's rating lies between its `low` and its `high`."""
        return _log_between(*self.normal_scores(scores, np.column_stack([low, high])).T)

    @abstractmethod
    def log_densities(self, scores: Scores, ratings: np.ndarray) -> np.ndarray:
        """Return the log density of each pair's rating or, for a discrete likelihood, its log probability."""


def truncated_means(lower: np.ndarray, upper: np.ndarray | float) -> np.ndarray:
    """Return the mean of a standard normal that is truncated to [lower, upper]: (φ(lower) − φ(upper)) / its mass."""
    log_normalizer = _log_between(lower, upper) + np.log(2 * np.pi) / 2
    at_lower = np.exp(-np.square(lower) / 2 - log_normalizer)
    at_upper = np.exp(-np.square(upper) / 2 - log_normalizer)
    return np.clip(at_lower - at_upper, lower, upper)


def _log_between(lower: np.ndarray, upper: np.ndarray | float) -> np.ndarray:
    """Return log(Φ(upper) − Φ(lower)), accurately in both tails."""
    from scipy.special import log_ndtr

    # Φ keeps its digits only in the left tail, so an interval on the right is mirrored.
    far, near = np.where(lower > 0, -upper, lower), np.where(lower > 0, -lower, upper)
    with np.errstate(divide="ignore", invalid="ignore"):
        chances = log_ndtr(near) + np.log(-np.expm1(log_ndtr(far) - log_ndtr(near)))
    return np.where(lower < upper, chances, -np.inf)
