"""What the values of some ratings show at a glance: stars, point masses, skew and ties."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from pmfkit.likelihoods import outliers
from pmfkit.likelihoods.levels import is_stars
from pmfkit.likelihoods.scale import OPEN, Range

_SKEWED = 0.5  # Under this skewness, no warp makes a difference.
_FEWEST_FOR_A_MAJORITY = 50
_POINT_MASS_COUNT, _POINT_MASS_SHARE = 3, 0.01  # A point mass has at least this many ratings, and this share of them.
_MOST_TIED = 0.3  # The share of the ratings on one value from which heavy tails are not tried.


@dataclass(frozen=True, eq=False)
class Shape:
    sample: np.ndarray
    """A sample of the ratings, which includes the least and the greatest."""

    @functools.cached_property
    def ends(self) -> Range:
        return float(self.sample.min()), float(self.sample.max())

    @functools.cached_property
    def is_scale(self) -> bool:
        """Whether the ratings are the few values of a scale, such as stars, with no outlier."""
        return is_stars(self.sample) and outliers.suspected(self.sample, 1) is None

    @property
    def is_skewed(self) -> bool:
        amounts = self.sample.clip(0) / self.ends[1]
        return bool(np.mean((amounts - amounts.mean()) ** 3) > _SKEWED * amounts.std() ** 3)

    @functools.cached_property
    def majority(self) -> float | None:
        """The value that most ratings have, unless none or all do. Gaussian noise would shrink to fit it exactly."""
        middle = float(np.median(self.sample))
        is_majority = len(self.sample) >= _FEWEST_FOR_A_MAJORITY and 0.5 < np.mean(self.sample == middle) < 1
        return middle if is_majority else None

    @functools.cached_property
    def point_masses(self) -> Range:
        """The least and the greatest rating if many ratings equal them. An end that few equal is infinite here."""
        count = len(self.sample)
        least = max(_POINT_MASS_COUNT, _POINT_MASS_SHARE * count)
        low, high = (least <= np.sum(self.sample == end) < count for end in self.ends)
        return self.ends[0] if low else -math.inf, self.ends[1] if high else math.inf

    @property
    def natural_bounds(self) -> Range:
        """The bounds of continuous ratings: their point masses, and zero if no rating is negative."""
        return max(self.point_masses[0], 0.0 if self.ends[0] >= 0 else -math.inf), self.point_masses[1]

    def between(self, point_masses: Range) -> np.ndarray:
        return self.sample[(self.sample > point_masses[0]) & (self.sample < point_masses[1])]

    def has_ties(self, point_masses: Range) -> bool:
        """Return whether so many ratings between the point masses are equal that heavy tails would ignore the rest."""
        between = self.between(point_masses)
        return bool(np.unique(between, return_counts=True)[1].max(initial=0) >= _MOST_TIED * len(between))

    def cuts(self, point_masses: Range) -> Range:
        """Return the lower and the upper cut, beyond which a latent value becomes the point mass at that end.

        A cut lies half a step short of the nearest other rating or, if no rating is on the bound, halfway to it.
        """
        if not len(values := np.unique(self.between(point_masses))):
            return (3 * point_masses[0] + point_masses[1]) / 4, (point_masses[0] + 3 * point_masses[1]) / 4
        cuts = list(OPEN)
        for end, inward in enumerate((values, values[::-1])):
            step = inward[0] - point_masses[end]
            if len(inward) > 1 and point_masses[end] == self.ends[end]:
                step = min(inward[1] - inward[0], step, key=abs)
            cuts[end] = float(inward[0] - step / 2)
        return cuts[0], cuts[1]
