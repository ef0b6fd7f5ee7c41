"""The user's rating units, and the standardised ones that fitting works in."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pmfkit import checks
from pmfkit.data.sparse import Sample, Sparse
from pmfkit.errors import PmfkitError
from pmfkit.likelihoods.replicates import Replicates
from pmfkit.likelihoods.warp import Warp
from pmfkit.threads import blocks

Range = tuple[float, float]
Bounds = Range | Literal["unbounded"] | None

OPEN: Range = (-math.inf, math.inf)
FARTHEST = 1000
"""How many units from the centre a later rating may lie. Much further out, half-precision draws overflow."""
REMOTE = 4.0
"""How many units from the centre a rating is remote from the rest."""

_BLOCK = 1 << 16
_HEAVIEST = 1000  # Typical weights. That pins a score to its rating, and more would only cost float32 its digits.


@dataclass(frozen=True, kw_only=True)
class Scale:
    """A rating, once warped, is center + unit · y for a standardised y. It lies from `low` to `high`."""

    center: float = 0.0
    unit: float = 1.0
    warp: Warp = dataclasses.field(default_factory=Warp)
    low: float = -math.inf
    high: float = math.inf
    mean: float = 0.0
    """A rating above this one counts as liked."""
    observed: bool = False
    """Whether the bounds come from the data, so that later ratings may widen them, and not from the user's word."""
    weight: float = 1.0
    """The typical rating's weight, which has the model's own noise level. All weights are divided by it."""
    replicates: Replicates = dataclasses.field(default_factory=Replicates)
    usual: Range = OPEN
    """A rating beyond this is an outlier, and is set aside."""
    limits: Range = OPEN
    """A rating beyond this is fitted as lying on it."""

    def measured(self, ratings: np.ndarray, centered: bool = True) -> Scale:
        """Return this scale with the centre, unit and mean of `ratings`, leaving out their outliers."""
        ends = np.array(self.range_of(ratings))
        if not 1e-100 < (size := float(np.abs(ends).max()) or 1.0) < 1e100:
            raise PmfkitError(f"ratings of size {size:g} are too extreme to work with: rescale them")
        sums = [(len(part), part.sum(), self.warped(part).sum()) for part in self._usual_blocks(ratings)]
        count, total, warped_total = np.sum(sums, axis=0)
        center = float(np.clip(warped_total / count, *self.warped(ends))) if centered else 0.0
        squares = math.fsum(np.square(self.warped(part) - center).sum() for part in self._usual_blocks(ratings))
        mean = float(np.clip(total / count, *ends))
        return dataclasses.replace(self, center=center, unit=math.sqrt(squares / count) or size, mean=mean)

    def range_of(self, ratings: np.ndarray) -> Range:
        """Return the least and the greatest of the ratings that are not outliers, or (inf, −inf) if all are."""
        low, high = float(ratings.min()), float(ratings.max())
        if self.usual[0] <= low and high <= self.usual[1]:
            return low, high
        ends = np.array([(part.min(initial=np.inf), part.max(initial=-np.inf)) for part in self._usual_blocks(ratings)])
        return float(ends[:, 0].min()), float(ends[:, 1].max())

    def is_outlier(self, ratings: np.ndarray, bounds: np.ndarray | None = None) -> np.ndarray:
        """Return whether each rating is an outlier. One that its bound puts further out, like ">1000", is not."""
        is_low, is_high = ratings < np.float64(self.usual[0]), ratings > np.float64(self.usual[1])
        return is_low | is_high if bounds is None else (is_low & (bounds >= 0)) | (is_high & (bounds <= 0))

    def outliers(self, ratings: np.ndarray, bounds: np.ndarray | None = None) -> np.ndarray:
        """Return the positions of the outliers among `ratings`."""
        if not len(ratings) or not self.is_outlier(np.array([ratings.min(), ratings.max()])).any():
            return np.empty(0, np.int64)
        parts = blocks(len(ratings), _BLOCK)
        places = np.concatenate([part.start + np.flatnonzero(self.is_outlier(ratings[part])) for part in parts])
        return places if bounds is None else places[self.is_outlier(ratings[places], bounds[places])]

    def covering(self, ratings: np.ndarray, bounds: np.ndarray | None) -> Scale:
        """Return this scale, widened if need be to hold later exact `ratings`. One that the user gave does not move."""
        ratings = ratings if bounds is None else ratings[bounds == 0]
        if not len(ratings):
            return self
        ends = np.array([ratings.min(), ratings.max()], np.float64)
        for rating, standardized in zip(ends, (self.warped(ends) - self.center) / self.unit, strict=True):
            is_on_scale = math.isfinite(self.high - self.low) and self.low <= rating <= self.high
            if abs(standardized) > FARTHEST and not is_on_scale:
                raise PmfkitError(
                    f"the rating {rating:g} is too far from those that the model was fitted to: check it, or fit again"
                )
        if not self.observed:
            return self.holding(ratings)
        low, high = self.range_of(ratings)
        return dataclasses.replace(self, low=min(low, self.low), high=max(high, self.high))

    def holding(self, ratings: np.ndarray) -> Scale:
        """Return this scale, after checking that every rating lies within its bounds."""
        for rating in float(ratings.min()), float(ratings.max()):
            if not self.low <= rating <= self.high:
                raise PmfkitError(f"the rating {rating:g} is outside the scale {self.low:g} to {self.high:g}")
        return self

    def warped(self, ratings: np.ndarray) -> np.ndarray:
        """Return the ratings in float64, clipped to the `limits` and warped, but not yet standardised."""
        ratings = ratings.astype(np.float64, copy=False)
        return self.warp(ratings if self.limits == OPEN else ratings.clip(*self.limits))

    def standardized(self, ratings: np.ndarray) -> np.ndarray:
        """Return the ratings in float32, warped, less the centre and over the unit."""
        out = np.empty(len(ratings), np.float32)
        with np.errstate(over="ignore"):  # Only an outlier can overflow.
            for block in blocks(len(ratings), _BLOCK):
                out[block] = (self.warped(ratings[block]) - self.center) * (1 / self.unit)
        return out

    def restored(self, standardized: np.ndarray) -> np.ndarray:
        """Return standardised values in the user's units."""
        return self.warp.inverse(self.center + self.unit * standardized.astype(np.float64))

    def relative(self, weights: np.ndarray | None) -> np.ndarray | None:
        """Return weights in units of the typical one, capped at `_HEAVIEST`."""
        if weights is None:
            return None
        return np.minimum(weights, np.float32(min(_HEAVIEST * self.weight, 3e38))) / np.float32(self.weight)

    def prepared[R: (Sparse, Sample)](self, ratings: R) -> R:
        """Return the ratings ready to be fitted, with weights that count their replicates too.

        A bound that lies as far out as an outlier is moved in. It then says less, but is still true.
        """
        values, weights = ratings.values, self.relative(ratings.weights)
        if ratings.bounds is not None:
            is_far = self.is_outlier(values) & ~self.is_outlier(values, ratings.bounds)
            low, high = self.restored(np.array([-REMOTE, REMOTE])).clip(*self.usual)
            values = np.where(is_far, values.clip(low, high), values)
        if ratings.replicates is not None:
            worths = self.replicates.worths(ratings.replicates)
            weights = np.minimum(worths if weights is None else weights * worths, np.float32(_HEAVIEST))
        return dataclasses.replace(ratings, values=values, weights=weights, replicates=None)

    def clipped(self, ratings: np.ndarray) -> np.ndarray:
        return np.clip(ratings, self.low, self.high)

    def _usual_blocks(self, ratings: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the ratings that are not outliers in float64, a block at a time."""
        for block in blocks(len(ratings), _BLOCK):
            part = ratings[block].astype(np.float64)
            yield part if self.usual == OPEN else part[~self.is_outlier(part)]


def parsed_bounds(bounds: Bounds) -> Range:
    """Check the user's `scale` option, and return it as the lowest and the highest rating."""
    if isinstance(bounds, str) and bounds == "unbounded":
        return OPEN
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise PmfkitError(f"scale must be (lowest, highest) or 'unbounded', not {bounds!r}")
    low = -math.inf if bounds[0] == -math.inf else checks.number("the scale's lowest rating", bounds[0])
    high = math.inf if bounds[1] == math.inf else checks.number("the scale's highest rating", bounds[1], low)
    return low, high
