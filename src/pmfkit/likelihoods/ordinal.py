"""A rating says only which two cuts a latent Gaussian lies between."""

import dataclasses
from dataclasses import dataclass
from statistics import NormalDist
from typing import ClassVar, Self

import numpy as np

from pmfkit.backends import Latents, Sample
from pmfkit.likelihoods.base import Likelihood, Rated, Scores
from pmfkit.likelihoods.levels import bins, level_indexes, plain_edges
from pmfkit.likelihoods.normal import opened, truncated_means
from pmfkit.likelihoods.scale import Scale

_HINGE_SPREAD = 1.5  # The hinge loss wants a margin of 1 on both sides of a cut, so its cuts start further apart.


@dataclass(frozen=True, eq=False)
class Ordinal(Likelihood):
    """The rating is levels[k], where k is how many of the cuts lie under the score plus Gaussian noise."""

    name: ClassVar[str] = "ordinal"
    latent: ClassVar[bool] = True

    levels: np.ndarray
    cuts: np.ndarray
    """The thresholds between the levels, ascending: one row for all users, or one each with the unknown last."""

    @classmethod
    def of(cls, scale: Scale, levels: np.ndarray) -> Self:
        """Return the likelihood with these levels, and cuts midway between them."""
        return cls(scale, levels, scale.standardized(plain_edges(levels)[1:-1])[None])

    def targets(self, ratings: np.ndarray) -> np.ndarray:
        return level_indexes(self.levels, ratings)

    def first_parameters(self, targets: np.ndarray) -> np.ndarray:
        """Return the cuts that divide a standard normal into the observed share of each level."""
        return np.array([NormalDist().inv_cdf(share) for share in self._shares_below(targets)])

    def next_parameters(
        self, old: np.ndarray, sample: Sample, rows: list[np.ndarray], precisions: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the cuts at which ratings simulated from `rows` have the sample's share of each level.

        The outer two stay where they are: they fix the latent's origin and unit. Drawing a cut from its conditional
        would move it only as far as the nearest latent, which is nowhere once there are many ratings.
        """
        if len(old) < 3:
            return old
        latents = sample.scores(rows)
        latents += rng.standard_normal(len(latents), np.float32) / np.sqrt(precisions)
        latents.sort()
        positions = self._shares_below(sample.values) * (len(latents) - 1)
        found = np.interp(positions, np.arange(len(latents)), latents)
        return old[0] + (found - found[0]) * (old[-1] - old[0]) / (found[-1] - found[0])

    @property
    def parameters(self) -> np.ndarray:
        return self.cuts[-1]

    def with_parameters(self, parameters: np.ndarray) -> Self:
        return dataclasses.replace(self, cuts=np.sort(np.atleast_2d(parameters).astype(np.float32)))

    def latents(self, parameters: np.ndarray, warming: bool) -> Latents:
        return Latents(cuts=parameters)

    def residuals(self, scores: Scores, ratings: Rated) -> np.ndarray:
        """Return the mean of each latent, truncated to lie between its rating's two cuts, less the score."""
        encoded = dataclasses.replace(ratings, values=self.targets(ratings.values))
        return np.sqrt(scores.variances) * truncated_means(*self.normal_score_ranges(scores, encoded))

    def errors(self, scores: Scores, targets: np.ndarray) -> np.ndarray:
        return (self.moments(scores)[0] - self.decoded(targets)) / self.scale.unit

    def normal_score_ranges(self, scores: Scores, encoded: Rated) -> tuple[np.ndarray, np.ndarray]:
        ends = bins(self.levels, plain_edges(self.levels), self.decoded(encoded.values))
        lower, upper = self.normal_scores(scores, np.column_stack(ends)).T
        return opened(lower, upper, encoded.bounds)

    def decoded(self, targets: np.ndarray) -> np.ndarray:
        return self.levels[targets.astype(np.int64)]

    @property
    def own_levels(self) -> np.ndarray:
        return self.levels

    def moments(self, scores: Scores) -> tuple[np.ndarray, np.ndarray]:
        from scipy.special import ndtr

        above = ndtr(-self._standard_cuts(scores))
        heights = self.levels - self.levels[0]
        means = (above * np.diff(heights)).sum(axis=1)
        squares = (above * np.diff(heights**2)).sum(axis=1)
        return self.levels[0] + means, np.sqrt(np.maximum(squares - means**2, (1e-6 * self.scale.unit) ** 2))

    def normal_scores(self, scores: Scores, ratings: np.ndarray) -> np.ndarray:
        edges = np.pad(self._standard_cuts(scores), ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
        return np.take_along_axis(edges, np.atleast_2d(self.levels.searchsorted(ratings)), axis=1)

    def ratings_at(self, scores: Scores, normal_scores: np.ndarray) -> np.ndarray:
        return self.levels[sum(cut[:, None] < normal_scores for cut in self._standard_cuts(scores).T)]

    def interval(self, scores: Scores, reach: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the interval of a Gaussian with the same moments. One between levels would cover far too much."""
        means, stds = self.moments(scores)
        return means - reach * stds, means + reach * stds

    def liked_above(self, users: np.ndarray) -> np.ndarray:
        cut = np.clip(self.levels.searchsorted(self.scale.mean, "right") - 1, 0, len(self.levels) - 2)
        return self.cuts[:, cut].take(users, mode="clip")

    def log_densities(self, scores: Scores, ratings: np.ndarray) -> np.ndarray:
        return self.log_chances(scores, *bins(self.levels, plain_edges(self.levels), ratings))

    def _standard_cuts(self, scores: Scores) -> np.ndarray:
        """Return the normal score of each cut under each pair's latent, as (pairs, cuts)."""
        cuts = self.cuts.take(scores.users, axis=0, mode="clip").astype(np.float64)
        return self.calibration.unstretched((cuts - scores.means[:, None]) / np.sqrt(scores.variances)[:, None])

    def _shares_below(self, targets: np.ndarray) -> np.ndarray:
        """Return the share of the ratings under each cut, smoothed so that no share is 0 or 1."""
        counts = np.bincount(targets.astype(np.int64), minlength=len(self.levels)) + 0.5
        return counts.cumsum()[:-1] / counts.sum()


@dataclass(frozen=True, eq=False)
class Hinge(Ordinal):
    """Maximum-margin factorisation: SGD learns a row of cuts for each user."""

    name: ClassVar[str] = "hinge"

    def first_parameters(self, targets: np.ndarray) -> np.ndarray:
        return _HINGE_SPREAD * super().first_parameters(targets)

    def of_users(self, indexes: np.ndarray) -> Self:
        return dataclasses.replace(self, cuts=self.cuts[indexes])
