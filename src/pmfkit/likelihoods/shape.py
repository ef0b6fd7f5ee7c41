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
_POINT_MASS_COUNT, _POINT_MASS_SHARE = 3, 0.01
_MOST_TIED = 0.3


@dataclass(frozen=True, eq=False)
class Shape:
    sample: np.ndarray
    """It holds the least and the greatest rating."""

    @functools.cached_property
    def ends(self) -> Range:
        return float(self.sample.min()), float(self.sample.max())

    @functools.cached_property
    def is_scale(self) -> bool:
        """Whether they are stars, with none astray."""
        return is_stars(self.sample) and outliers.suspected(self.sample, 1) is None

    @property
    def is_skewed(self) -> bool:
        amounts = self.sample.clip(0) / self.ends[1]
        return bool(np.mean((amounts - amounts.mean()) ** 3) > _SKEWED * amounts.std() ** 3)

    @functools.cached_property
    def majority(self) -> float | None:
        """The value that most ratings, and not all, have. Gaussian noise could fit those exactly, at any cost."""
        middle = float(np.median(self.sample))
        is_majority = len(self.sample) >= _FEWEST_FOR_A_MAJORITY and 0.5 < np.mean(self.sample == middle) < 1
        return middle if is_majority else None

    @functools.cached_property
    def point_masses(self) -> Range:
        """Each end on which more ratings lie than any density could put there, or else an infinity."""
        least, count = max(_POINT_MASS_COUNT, _POINT_MASS_SHARE * len(self.sample)), len(self.sample)
        low, high = (least <= np.sum(self.sample == end) < count for end in self.ends)
        return self.ends[0] if low else -math.inf, self.ends[1] if high else math.inf

    @property
    def natural_bounds(self) -> Range:
        """For continuous values: point masses, and zero."""
        return max(self.point_masses[0], 0.0 if self.ends[0] >= 0 else -math.inf), self.point_masses[1]

    def between(self, point_masses: Range) -> np.ndarray:
        return self.sample[(self.sample > point_masses[0]) & (self.sample < point_masses[1])]

    def has_ties(self, point_masses: Range) -> bool:
        """Whether many of the ratings between `point_masses` are equal, so that tails could write off the rest."""
        between = self.between(point_masses)
        return bool(np.unique(between, return_counts=True)[1].max(initial=0) >= _MOST_TIED * len(between))

    def cuts(self, point_masses: Range) -> Range:
        """For each point mass, half a step short of the nearest other rating. For an empty bound, halfway to it."""
        if not len(values := np.unique(self.between(point_masses))):
            return (3 * point_masses[0] + point_masses[1]) / 4, (point_masses[0] + 3 * point_masses[1]) / 4
        cuts = list(OPEN)
        for end, inward in enumerate((values, values[::-1])):
            step = inward[0] - point_masses[end]
            if len(inward) > 1 and point_masses[end] == self.ends[end]:
                step = min(inward[1] - inward[0], step, key=abs)
            cuts[end] = float(inward[0] - step / 2)
        return cuts[0], cuts[1]
