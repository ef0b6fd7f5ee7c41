"""Measurements, amounts and ordinary stars: Gaussian noise, perhaps with a warp, point masses and heavy tails.

z = score + noise
rating = point_masses[0] under the lower cut, point_masses[1] over the upper, else z with its warp undone
"""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from pmfkit.backends import NOISE_WIDTHS, Latents, Sample
from pmfkit.likelihoods import tails
from pmfkit.likelihoods.base import Likelihood, Rated, Scores
from pmfkit.likelihoods.normal import opened, truncated_means
from pmfkit.likelihoods.scale import OPEN, Range
from pmfkit.threads import blocks, run, thread_count

_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(24)
_REACH = 5.0  # Standard deviations. What lies beyond adds nothing to a mean.
_BLOCK = 2048


@dataclass(frozen=True, eq=False)
class Continuous(Likelihood):
    """With its defaults, this is the plain Gaussian model. The cuts of its point masses are the scale's `limits`."""

    name: ClassVar[str] = "gaussian"

    point_masses: Range = OPEN
    """The rating at the bottom and the one at the top that have a probability of their own, or else infinities."""
    censored: bool = False
    """Whether fitting takes a rating on a point mass to say only that z is beyond the cut, and not that it is on it."""
    shares: np.ndarray = dataclasses.field(default_factory=lambda: tails.GAUSSIAN)
    """The probability that a rating's noise has each of the `NOISE_WIDTHS`."""
    jitter: float = 0.0
    """How far a rating that belongs to a point mass may differ from it."""

    @functools.cached_property
    def _cuts(self) -> np.ndarray:
        return self.scale.standardized(np.array(self.scale.limits))

    @property
    def _is_plain(self) -> bool:
        """Whether a rating is z itself in other units, with no warp and no point mass."""
        return self.scale.warp.power == 1 and self.point_masses == OPEN

    @property
    def is_linear(self) -> bool:
        return self._is_plain and not self.has_heavy_tails

    @functools.cached_property
    def _mixture(self) -> tails.Mixture:
        return tails.Mixture(self.shares)

    def description(self) -> str:
        parts = ["heavy-tailed" if self.has_heavy_tails else "gaussian"]
        if self.scale.warp.power != 1:
            parts.append(f"after a {self.scale.warp.description()}")
        if self.censored:
            parts.append(
                "censored at "
                + " and ".join(f"{point_mass:g}" for point_mass in self.point_masses if math.isfinite(point_mass))
            )
        return ", ".join(parts)

    @property
    def parameters(self) -> np.ndarray:
        return self.shares if self.has_heavy_tails else np.empty(0)

    def next_parameters(
        self, old: np.ndarray, sample: Sample, rows: list[np.ndarray], precisions: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        distances = (sample.values - sample.scores(rows)) * np.sqrt(precisions)
        return tails.draw_shares(old, distances, sample.bounds, rng)

    def with_parameters(self, parameters: np.ndarray) -> Self:
        return dataclasses.replace(self, shares=parameters) if parameters.size else self

    def latents(self, parameters: np.ndarray, warming: bool) -> Latents:
        """Ask for noise widths, but not while `warming`, or a far row would pass for noise."""
        return Latents(shares=parameters[:0] if warming else parameters)

    @property
    def has_heavy_tails(self) -> bool:
        return len(self.shares) > 1

    @property
    def noise_inflation(self) -> float:
        return float(self._mixture.variances(np.ones(1))[0])

    def targets(self, ratings: np.ndarray) -> np.ndarray:
        targets = self.scale.standardized(ratings)
        if self.point_masses != OPEN and (is_past := self._past_point_masses(ratings).any(axis=0)).any():
            targets[is_past] = dataclasses.replace(self.scale, limits=OPEN).standardized(ratings[is_past])
        return targets

    def sides(self, ratings: Rated) -> np.ndarray | None:
        """Return the ratings' own bounds and, if point masses are censored, the side of each rating on one."""
        if not self.censored:
            return ratings.bounds
        values, (lower, upper) = ratings.values, np.array(self.scale.limits)
        sides = (values >= upper).astype(np.int8) - (values <= lower)
        sides[self._past_point_masses(values).any(axis=0)] = 0
        return sides if ratings.bounds is None else np.where(ratings.bounds, ratings.bounds, sides)

    def past_the_ends(self, ratings: np.ndarray) -> np.ndarray:
        return np.asarray(super().past_the_ends(ratings) | self._past_point_masses(ratings))

    def _past_point_masses(self, ratings: np.ndarray) -> np.ndarray:
        """Return whether each rating lies further beyond each point mass than its cut lies short of it, as two rows."""
        lowest, highest = (
            2 * point_mass - cut if math.isfinite(point_mass) else point_mass
            for point_mass, cut in zip(self.point_masses, self.scale.limits, strict=True)
        )
        return np.array([ratings < lowest - np.float64(self.jitter), ratings > highest + np.float64(self.jitter)])

    def decoded(self, targets: np.ndarray) -> np.ndarray:
        return self._restored(targets, self._cuts)

    def _restored(self, latents: np.ndarray, cuts: np.ndarray) -> np.ndarray:
        """Return the rating that each latent gives: a point mass if it is beyond the lower or upper of `cuts`."""
        ratings = self.scale.restored(latents)
        if self.point_masses == OPEN:
            return ratings
        return np.select([latents <= cuts[0], latents >= cuts[1]], self.point_masses, ratings)

    def residuals(self, scores: Scores, ratings: Rated) -> np.ndarray:
        """Return each target less its score. A censored rating's target is the mean of z beyond its limit."""
        residuals, sides = self.targets(ratings.values) - scores.means, self.sides(ratings)
        if sides is not None:
            censored = sides != 0
            spreads = sides[censored] * np.sqrt(scores.variances[censored])
            residuals[censored] = spreads * truncated_means(residuals[censored] / spreads, np.inf)
        return residuals

    def weights(self, scores: Scores, ratings: Rated) -> np.ndarray:
        """Return each rating's expected noise precision given its residual, relative to the narrowest noise's."""
        if not self.has_heavy_tails:
            return super().weights(scores, ratings)
        distances = (self.targets(ratings.values) - scores.means) / np.sqrt(scores.variances)
        return NOISE_WIDTHS**-2 @ tails.width_chances(self.shares, distances, self.sides(ratings))

    def moments(self, scores: Scores) -> tuple[np.ndarray, np.ndarray]:
        if self._is_plain:
            inflation = self._mixture.variances(scores.noise_shares) if self.has_heavy_tails else 1
            stds = np.sqrt(scores.variances * inflation, dtype=np.float64)
            return self.scale.restored(scores.means), self.calibration.spread * self.scale.unit * stds
        noise = scores.noise_shares
        cuts = np.broadcast_to(scores.ends(self._cuts), (2, len(noise)))
        parts = run(
            lambda b: self._mixed(scores.means[b], scores.variances[b], noise[b], cuts[:, b]),
            blocks(len(noise), _BLOCK),
            thread_count(None),
        )
        means, stds = np.hstack([np.empty((2, 0)), *parts])
        return means, self.calibration.spread * stds

    def _mixed(self, means: np.ndarray, variances: np.ndarray, noise: np.ndarray, cuts: np.ndarray) -> np.ndarray:
        """Return the mean and the standard deviation of each rating as two rows, averaged over the noise widths."""
        shares, widths = self.shares, NOISE_WIDTHS[: len(self.shares)]
        if self.scale.warp.power != 1:  # Through a warp, the rare wide noise would be all of a small amount's mean.
            variance = shares @ widths.clip(max=NOISE_WIDTHS[1]) ** 2
            shares, widths = np.ones(1), np.sqrt([variance])
        variances = np.minimum(variances, self.calibration.widest) * (1 + np.outer(widths**2 - 1, noise))
        stds = np.sqrt(self.calibration.smearing * variances)
        own_means, own_stds = np.stack([self._integrated(means, each, cuts) for each in stds], axis=1)
        mean = shares @ own_means
        return np.array([mean, np.sqrt(shares @ (own_stds**2 + (own_means - mean) ** 2))])

    def _integrated(self, means: np.ndarray, stds: np.ndarray, cuts: np.ndarray) -> np.ndarray:
        """Return the mean and the standard deviation of each rating as two rows, for z ~ N(means, stds²).

        The point masses count exactly, and what lies between the `cuts` by Gauss-Legendre quadrature.
        """
        from scipy.special import ndtr

        # The integral is over t, where z = mean + sign · std · t, so that the long tail is always toward high t.
        warp = self.scale.warp
        lower, upper = (warp.sign * (cuts - means) / stds)[:: warp.sign]
        # Undoing a warp magnifies that tail, so the integral must reach further into it by `tilt`.
        tilt = 0.0 if warp.power == 1 else 2 * self.scale.unit * stds if warp.power == 0 else 1.0
        start = lower.clip(-_REACH, upper.clip(min=-_REACH))
        stop = np.minimum(upper, start.clip(0) + _REACH + tilt).clip(start)
        nodes = start[:, None] + np.outer(stop - start, (_NODES + 1) / 2)
        # The density is relative to its value at the start, so that a far tail does not underflow.
        log_densities = (np.square(start.clip(0))[:, None] - np.square(nodes)).clip(-700, 0) / 2
        chances = _NODE_WEIGHTS * np.exp(log_densities)
        chance_between = ndtr(-lower) - ndtr(-upper)
        chances *= (chance_between / chances.sum(axis=1))[:, None]
        chances = np.column_stack([ndtr(lower), ndtr(-upper), chances])
        point_masses = np.tile(np.nan_to_num(self.point_masses, posinf=0, neginf=0)[:: warp.sign], (len(means), 1))
        at_nodes = self.scale.restored(means[:, None] + warp.sign * stds[:, None] * nodes).clip(-1e150, 1e150)
        values = np.hstack([point_masses, at_nodes])
        mean = np.einsum("pn,pn->p", chances, values)
        return np.array([mean, np.sqrt(np.einsum("pn,pn->p", chances, np.square(values - mean[:, None])))])

    def normal_scores(self, scores: Scores, ratings: np.ndarray) -> np.ndarray:
        if self.point_masses == OPEN:
            return self._normal_scores(scores, self._latents(ratings))
        limits, point_masses = (scores.ends(ends)[:, :, None] for ends in (self.scale.limits, self.point_masses))
        normal_scores = self._normal_scores(scores, self._latents(ratings.clip(*limits)))
        return np.select([ratings <= point_masses[0], ratings > point_masses[1]], [-np.inf, np.inf], normal_scores)

    def normal_score_ranges(self, scores: Scores, encoded: Rated) -> tuple[np.ndarray, np.ndarray]:
        normal_scores = self._normal_scores(scores, encoded.values[:, None])[:, 0]
        return opened(normal_scores, normal_scores, encoded.bounds)

    def _latents(self, ratings: np.ndarray) -> np.ndarray:
        return (self.scale.warp(ratings) - self.scale.center) / self.scale.unit

    def _normal_scores(self, scores: Scores, latents: np.ndarray) -> np.ndarray:
        """Return the normal score of `latents`, which broadcast to (pairs, any), under each pair's distribution."""
        errors = (latents - scores.means[:, None]) / np.sqrt(scores.variances, dtype=np.float64)[:, None]
        if self.has_heavy_tails:
            errors = self._mixture.normal_scores(errors, scores.noise_shares[:, None])
        return self.calibration.unstretched(errors)

    def ratings_at(self, scores: Scores, normal_scores: np.ndarray) -> np.ndarray:
        errors = self.calibration.stretched(normal_scores)
        if self.has_heavy_tails:
            errors = self._mixture.quantiles(errors, scores.noise_shares[:, None])
        latents = scores.means[:, None] + np.sqrt(scores.variances, dtype=np.float64)[:, None] * errors
        return self._restored(latents, scores.ends(self._cuts)[:, :, None])

    def interval(self, scores: Scores, reach: float) -> tuple[np.ndarray, np.ndarray]:
        low, high = super().interval(scores, reach)
        return low - self.jitter, high + self.jitter

    def draws(self, scores: Scores, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw (pairs, count) ratings. Through a warp, they reach no further than the integral for the mean does."""
        drawn, warp = super().draws(scores, count, rng), self.scale.warp
        if warp.power == 1:
            return drawn
        farthest = scores.means + warp.sign * _REACH * self.calibration.width * np.sqrt(scores.variances)
        reach = self._restored(farthest, scores.ends(self._cuts))[:, None]
        return np.minimum(drawn, reach) if warp.sign > 0 else np.maximum(drawn, reach)

    def liked_above(self, users: np.ndarray) -> np.ndarray:
        return np.full(len(users), self._latents(np.array([self.scale.mean]))[0])

    def log_densities(self, scores: Scores, ratings: np.ndarray) -> np.ndarray:
        """Return the log density of each rating or, on a point mass, its log probability.

        The density is the probability of a narrow interval over its width, which includes the warp's Jacobian.
        """
        spreads = np.abs(np.diff(self.ratings_at(scores, np.array([-1.0, 1.0]))))[:, 0]
        reach = np.maximum(1e-4 * spreads + 1e-9 * np.abs(ratings), 1e-300)
        on_point_mass = (ratings <= self.point_masses[0]) | (ratings >= self.point_masses[1])
        log_widths = np.where(on_point_mass, 0, np.log(2 * reach))
        return self.log_chances(scores, ratings - reach, ratings + reach) - log_widths
