"""What every likelihood does. Fitting, intervals, probabilities, log loss and fold-in all come from this."""

import dataclasses
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from pmfkit.backends import Latents
from pmfkit.data.sparse import Sample, Sparse
from pmfkit.likelihoods.calibration import Calibration
from pmfkit.likelihoods.normal import log_between
from pmfkit.likelihoods.scale import OPEN, Range, Scale

FEWEST_FAR = 3
"""A row needs so many strange ratings for them to bear each other out."""

Rated = Sparse | Sample
"""Some ratings, of which a likelihood reads the values and the bounds."""


@dataclass(frozen=True, eq=False)
class Scores:
    """The mean of some pairs' scores, in standardised units, and their variance with the noise included."""

    means: np.ndarray
    variances: np.ndarray
    users: np.ndarray
    """Each pair's user, as a row index."""
    noise: np.ndarray | None = None
    """The part of each variance that is noise. None means that all of it is."""
    unbounded: np.ndarray | None = None
    """Whether each pair's user or item has passed the scale's lower end, and its upper, as (2, pairs), if any has."""

    @property
    def noise_shares(self) -> np.ndarray:
        return np.ones(len(self.means)) if self.noise is None else np.minimum(self.noise / self.variances, 1)

    def given(self, scores: np.ndarray) -> Scores:
        """Return the same pairs with their scores known to be `scores`, so that only the noise is uncertain."""
        variances = self.variances if self.noise is None else self.noise
        return dataclasses.replace(self, means=scores, variances=variances, noise=None)

    def ends(self, ends: Range | np.ndarray) -> np.ndarray:
        """Return the lower and the upper of `ends` as two rows for the pairs, open where they are passed."""
        column = np.array(ends)[:, None]
        return column if self.unbounded is None else np.where(self.unbounded, np.array(OPEN)[:, None], column)


@dataclass(frozen=True, eq=False)
class Likelihood(ABC):
    """A rating is a rising function of a Gaussian about the pair's score. Ratings are always in the user's units."""

    name: ClassVar[str]
    latent: ClassVar[bool] = False
    """Whether scores are on a scale of their own, and not standardised ratings."""

    scale: Scale
    calibration: Calibration = field(default_factory=Calibration, kw_only=True)

    @property
    def is_linear(self) -> bool:
        """Whether a prediction is the score in other units, and one least-squares solve fits a row's exact ratings."""
        return False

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

    def sides(self, ratings: Rated) -> np.ndarray | None:
        """Return −1 where a rating's latent may lie anywhere under its target, 1 where over, and otherwise 0."""
        return ratings.bounds

    def encoded[R: (Sparse, Sample)](self, ratings: R) -> R:
        """Return the ratings as a method fits them: their targets, their `sides` as bounds, and relative weights."""
        ratings = self.scale.prepared(ratings)
        return dataclasses.replace(ratings, values=self.targets(ratings.values), bounds=self.sides(ratings))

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

    def latents(self, parameters: np.ndarray, warming: bool) -> Latents:
        """Return what a half-sweep must know to draw each rating's latent target and weight.

        `warming` is true in a chain's first sweeps, when the residuals do not yet show the noise.
        """
        return Latents()

    @property
    def has_heavy_tails(self) -> bool:
        return False

    @property
    def noise_inflation(self) -> float:
        """The noise's variance, as a multiple of the one that the sampler learns."""
        return 1.0

    @property
    def curve(self) -> tuple[float, float, float] | None:
        """The low, span and shift of a logistic curve that SGD must pass the score through."""
        return None

    @abstractmethod
    def residuals(self, scores: Scores, ratings: Rated) -> np.ndarray:
        """Return the change of score that each rating asks for. Least squares on these, repeated, fits a row."""

    def weights(self, scores: Scores, ratings: Rated) -> np.ndarray:
        """Return the weight of each of the `residuals` in iteratively reweighted least squares."""
        return np.ones(len(ratings.values))

    def errors(self, scores: Scores, targets: np.ndarray) -> np.ndarray:
        """Return each pair's prediction less its target, in standardised units."""
        return scores.means.clip(*self.targets(np.array([self.scale.low, self.scale.high]))) - targets

    @abstractmethod
    def normal_score_ranges(self, scores: Scores, encoded: Rated) -> tuple[np.ndarray, np.ndarray]:
        """Return the least and the greatest normal score that each of the `encoded` ratings allows."""

    @abstractmethod
    def decoded(self, targets: np.ndarray) -> np.ndarray:
        """Return the ratings that these targets stand for."""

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

    def past_the_ends(self, ratings: np.ndarray) -> np.ndarray:
        """Return whether each rating lies under all predictions, and whether over them, as (2, ratings)."""
        return np.array([ratings < np.float64(self.scale.low), ratings > np.float64(self.scale.high)])

    def unbounded(self, ratings: np.ndarray, owners: np.ndarray, rows: int) -> np.ndarray:
        """Return which ends do not hold for each row, as (2, rows): those that most of its ratings have passed."""
        passed = np.array([np.bincount(owners[is_past], minlength=rows) for is_past in self.past_the_ends(ratings)])
        return np.asarray(passed >= np.maximum(FEWEST_FAR, np.bincount(owners, minlength=rows) / 2))

    def clipped(self, scores: Scores, ratings: np.ndarray) -> np.ndarray:
        """Return ratings of the pairs, which are their last axis, held to the scale. A given one always holds."""
        ends = self.scale.low, self.scale.high
        low, high = scores.ends(ends) if self.scale.observed else ends
        return np.clip(ratings, low, high)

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
        return log_between(*self.normal_scores(scores, np.column_stack([low, high])).T)

    @abstractmethod
    def log_densities(self, scores: Scores, ratings: np.ndarray) -> np.ndarray:
        """Return the log density of each pair's rating or, for a discrete likelihood, its log probability."""
