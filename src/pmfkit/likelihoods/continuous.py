"""Amounts and measurements: a warp, censoring of a point mass on a bound, and heavy-tailed noise.

z = score + noise
rating = point_masses[0] under the lower cut, point_masses[1] over the upper, else z restored
"""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from pmfkit.backends import NOISE_WIDTHS, Latents, Sample
from pmfkit.likelihoods import tails
from pmfkit.likelihoods.base import Likelihood, Scores, truncated_means
from pmfkit.likelihoods.scale import OPEN, Range
from pmfkit.threads import blocks, run, thread_count

_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(24)
_REACH = 5.0  # Standard deviations. What lies beyond adds nothing to a mean.
_BLOCK = 2048
_SMEARINGS = (0.25, 1.0, 1.4, 2.0)  # The predictions' total is computed at these, and interpolated between them.
_SMEARING_SPREAD = 0.5  # The prior standard deviation of the smearing's logarithm.
_TOLERANCE = 0.005  # The share by which the predictions' total may be off without its mattering.


@dataclass(frozen=True, eq=False)
class Continuous(Likelihood):
    """A likelihood for ratings with a warp, point masses or heavy tails. Its two cuts are the scale's `limits`."""

    name: ClassVar[str] = "gaussian"

    point_masses: Range = OPEN
    """The rating at the bottom and the one at the top that have a probability of their own, or else infinities."""
    censored: bool = False
    """Whether fitting takes a rating on a point mass to say only that z is beyond the cut, and not that it is on it."""
    shares: np.ndarray = dataclasses.field(default_factory=lambda: tails.GAUSSIAN)
    """The probability that a rating's noise has each of the `NOISE_WIDTHS`."""
    smearing: float = 1.0
    """What a variance is multiplied by when a mean is transformed back, so that predictions add up."""

    @functools.cached_property
    def _cuts(self) -> np.ndarray:
        return self.targets(np.array(self.scale.limits))

    @property
    def _is_plain(self) -> bool:
        """Whether a rating is z itself in other units, with no warp and no point mass."""
        return self.scale.power == 1 and self.scale.limits == OPEN

    @functools.cached_property
    def _mixture(self) -> tails.Mixture:
        return tails.Mixture(self.shares)

    def description(self) -> str:
        parts = ["heavy-tailed" if self.has_heavy_tails else "gaussian"]
        if self.scale.power != 1:
            parts.append(f"after a power warp of {self.scale.power:g}" if self.scale.power else "after a log warp")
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
        distances, censored = self._distances(sample.scores(rows), precisions**-0.5, sample.values)
        return tails.draw_shares(old, distances, censored, rng)

    def with_parameters(self, parameters: np.ndarray) -> Self:
        return dataclasses.replace(self, shares=parameters) if parameters.size else self

    def latents(self, parameters: np.ndarray, warming: bool) -> Latents | None:
        """Ask for censored targets and noise widths. While `warming`, no widths, or a far row would pass for noise."""
        shares = parameters[:0] if warming else parameters
        if not (self.censored or len(shares)):
            return None
        return Latents(self._cuts if self.censored else np.array(OPEN), is_ordinal=False, shares=shares)

    @property
    def has_heavy_tails(self) -> bool:
        return len(self.shares) > 1

    def share_seen(self, targets: np.ndarray) -> float:
        censored = self._distances(targets, np.ones(1), targets)[1]
        return 1 - censored.sum() / (len(targets) + 1)

    def calibrated(self, scores: Scores, targets: np.ndarray) -> Self:
        """Return the likelihood with the `smearing` at which its predictions add up to these ratings' total.

        Noise that is not quite Gaussian on the warped scale biases every mean one way (Duan 1983).
        """
        if self._is_plain:
            return self
        ratings = np.select(
            [targets <= self._cuts[0], targets >= self._cuts[1]], self.point_masses, self.scale.restored(targets)
        )
        means = [dataclasses.replace(self, smearing=each).moments(scores)[0] for each in _SMEARINGS]
        smearings = np.geomspace(_SMEARINGS[0], _SMEARINGS[-1], 61)
        totals = np.polyval(np.polyfit(_SMEARINGS, np.sum(means, axis=1), len(_SMEARINGS) - 1), smearings)
        # The sample's mean differs by chance from the mean of all ratings. The share of that difference which the
        # predictions do not explain is taken out of the wanted total. Squaring the share leaves strong fits nearly
        # alone, where one large amount could set it.
        deviations = ratings - ratings.mean()
        unexplained = np.clip((ratings - means[1]) @ deviations / (deviations @ deviations or 1), 0, 1)
        wanted = ratings.sum() - unexplained**2 * (ratings - self.scale.mean).sum()
        # A total that is off by no more than chance, or by too little to matter, asks for little change.
        leeway = np.linalg.norm(means[1] - ratings) + _TOLERANCE * np.abs(ratings).sum()
        misfit = np.square((totals - wanted) / leeway) + np.square(np.log(smearings) / _SMEARING_SPREAD)
        return dataclasses.replace(self, smearing=float(smearings[misfit.argmin()]))

    @property
    def noise_inflation(self) -> float:
        return float(self._mixture.variances(np.ones(1))[0])

    def residuals(self, scores: Scores, ratings: np.ndarray) -> np.ndarray:
        """Return each target less its score. A censored rating's target is the mean of z beyond its cut."""
        targets, stds = self.targets(ratings), np.sqrt(scores.variances)
        residuals = targets - scores.means
        distances, censored = self._distances(scores.means, stds, targets)
        beyond = stds[censored] * truncated_means(distances[censored], np.inf)
        residuals[censored] = np.where(targets[censored] <= self._cuts[0], -beyond, beyond)
        return residuals

    def weights(self, scores: Scores, ratings: np.ndarray) -> np.ndarray:
        """Return each rating's expected noise precision given its residual, relative to the narrowest noise's."""
        distances = self._distances(scores.means, np.sqrt(scores.variances), self.targets(ratings))
        return NOISE_WIDTHS[: len(self.shares)] ** -2 @ tails.width_chances(self.shares, *distances)

    def _distances(self, means: np.ndarray, stds: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each target's residual in units of `stds`, and whether it is censored.

        A censored residual is signed so that it is positive if the score falls short of the cut.
        """
        below, above = (self.censored & side for side in (targets <= self._cuts[0], targets >= self._cuts[1]))
        return np.where(below, means - targets, targets - means) / stds, below | above

    def moments(self, scores: Scores) -> tuple[np.ndarray, np.ndarray]:
        noise = scores.noise_shares
        if self._is_plain:
            stds = np.sqrt(scores.variances * self._mixture.variances(noise), dtype=np.float64)
            return self.scale.restored(scores.means), self.scale.unit * stds
        parts = run(
            lambda b: self._mixed(scores.means[b], scores.variances[b], noise[b]),
            blocks(len(noise), _BLOCK),
            thread_count(None),
        )
        means, stds = np.hstack([np.empty((2, 0)), *parts])
        return means, stds

    def _mixed(self, means: np.ndarray, variances: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Return the mean and the standard deviation of each rating as two rows, averaged over the noise widths."""
        shares, widths = self.shares, NOISE_WIDTHS[: len(self.shares)]
        if self.scale.power != 1:  # Through a warp, the rare wide noise would be all of a small amount's mean.
            variance = shares @ widths.clip(max=NOISE_WIDTHS[1]) ** 2
            shares, widths = np.ones(1), np.sqrt([variance])
        stds = np.sqrt(self.smearing * variances * (1 + np.outer(widths**2 - 1, noise)))
        own_means, own_stds = np.stack([self._integrated(means, each) for each in stds], axis=1)
        mean = shares @ own_means
        return np.array([mean, np.sqrt(shares @ (own_stds**2 + (own_means - mean) ** 2))])

    def _integrated(self, means: np.ndarray, stds: np.ndarray) -> np.ndarray:
        """Return the mean and the standard deviation of each rating as two rows, for z ~ N(means, stds²).

        The point masses count exactly, and what lies between the cuts by Gauss-Legendre quadrature.
        """
        from scipy.special import ndtr

        lower, upper = (self._cuts[:, None] - means) / stds
        # Undoing a warp magnifies high values, so the integral must reach further up by `tilt` standard deviations.
        tilt = 0.0 if self.scale.power == 1 else 2 * self.scale.unit * stds if self.scale.power == 0 else 1.0
        start = lower.clip(-_REACH, upper.clip(min=-_REACH))
        stop = np.minimum(upper, start.clip(0) + _REACH + tilt).clip(start)
        nodes = start[:, None] + np.outer(stop - start, (_NODES + 1) / 2)
        # The density is relative to its value at the start, so that a far tail does not underflow.
        log_densities = (np.square(start.clip(0))[:, None] - np.square(nodes)).clip(-700, 0) / 2
        chances = _NODE_WEIGHTS * np.exp(log_densities)
        chance_between = ndtr(-lower) - ndtr(-upper)
        chances *= (chance_between / chances.sum(axis=1))[:, None]
        chances = np.column_stack([ndtr(lower), ndtr(-upper), chances])
        point_masses = np.tile(np.nan_to_num(self.point_masses, posinf=0, neginf=0), (len(means), 1))
        at_nodes = self.scale.restored(means[:, None] + stds[:, None] * nodes).clip(-1e150, 1e150)
        values = np.hstack([point_masses, at_nodes])
        mean = np.einsum("pn,pn->p", chances, values)
        return np.array([mean, np.sqrt(np.einsum("pn,pn->p", chances, np.square(values - mean[:, None])))])

    def normal_scores(self, scores: Scores, ratings: np.ndarray) -> np.ndarray:
        targets = (self.scale.warped(ratings) - self.scale.center) / self.scale.unit
        values = (targets - scores.means[:, None]) / np.sqrt(scores.variances)[:, None]
        normal_scores = tails.unstretched(
            self._mixture.normal_scores(values, scores.noise_shares[:, None]), self.kurtosis
        )
        return np.select(
            [ratings <= self.point_masses[0], ratings > self.point_masses[1]], [-np.inf, np.inf], normal_scores
        )

    def ratings_at(self, scores: Scores, normal_scores: np.ndarray) -> np.ndarray:
        values = self._mixture.quantiles(tails.stretched(normal_scores, self.kurtosis), scores.noise_shares[:, None])
        values = scores.means[:, None] + np.sqrt(scores.variances, dtype=np.float64)[:, None] * values
        return np.select(
            [values <= self._cuts[0], values >= self._cuts[1]], self.point_masses, self.scale.restored(values)
        )

    def draws(self, scores: Scores, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw (pairs, count) ratings. Through a warp, they reach no further than the integral for the mean does."""
        drawn = super().draws(scores, count, rng)
        if self.scale.power == 1:
            return drawn
        reach = self.scale.restored(scores.means + _REACH * np.sqrt(scores.variances))
        return np.minimum(drawn, np.maximum(reach, self.point_masses[0])[:, None])

    def liked_above(self, users: np.ndarray) -> np.ndarray:
        return np.full(len(users), self.targets(np.array([self.scale.mean]))[0])

    def log_densities(self, scores: Scores, ratings: np.ndarray) -> np.ndarray:
        """Return the log density of each rating or, on a point mass, its log probability.

        The density is the probability of a narrow interval over its width, which includes the warp's Jacobian.
        """
        spreads = np.abs(np.diff(self.ratings_at(scores, np.array([-1.0, 1.0]))))[:, 0]
        reach = np.maximum(1e-4 * spreads + 1e-9 * np.abs(ratings), 1e-300)
        on_point_mass = (ratings <= self.point_masses[0]) | (ratings >= self.point_masses[1])
        log_widths = np.where(on_point_mass, 0, np.log(2 * reach))
        return self.log_chances(scores, ratings - reach, ratings + reach) - log_widths
