"""The likelihoods that are worth trying on some ratings, judged by their values alone.

Ordinary stars have one candidate, and cost no trial.
"""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from pmfkit.data.sparse import Sparse
from pmfkit.errors import PmfkitError
from pmfkit.likelihoods import outliers, tails
from pmfkit.likelihoods.base import Likelihood
from pmfkit.likelihoods.continuous import Continuous
from pmfkit.likelihoods.gaussian import Gaussian, Logistic
from pmfkit.likelihoods.levels import is_stars
from pmfkit.likelihoods.options import LikelihoodOptions
from pmfkit.likelihoods.ordinal import Hinge, Ordinal
from pmfkit.likelihoods.scale import OPEN, Bounds, Range, Scale, parsed_bounds
from pmfkit.likelihoods.shape import Shape

POWERS = (1.0, 0.5, 0.25, 0.0)

_SAMPLE = 20_000  # The ratings by which the shape of their distribution is judged.
_TAIL_SAMPLE = 2_000_000  # A tail is a small part of the ratings, so it takes more.
_MOST_NEGATIVE = 0.01  # More negative ratings than this are no typing errors among amounts.


@dataclass(frozen=True)
class Form:
    """The two choices that a trial fit settles: the power of the warp, and which ratings are outliers."""

    power: float
    usual: Range
    """Ratings outside this range are set aside. An open end is later set from how far the ratings spread."""


class Candidates:
    """Lists the forms of likelihood that the options and the ratings allow, and builds the one that is chosen."""

    def __init__(self, options: LikelihoodOptions, matrix: Sparse, bounds: Bounds) -> None:
        values = matrix.values
        self._options = options
        self._bounds = None if bounds is None else parsed_bounds(bounds)
        self._sample = _with_ends(_sample_of(values).astype(np.float64), Scale().range_of(values))
        self._weight = _typical_weight(matrix)
        # Finite bounds vouch for every rating within them.
        self._sets_aside = options.outliers and not (self._bounds and np.isfinite(self._bounds).all())
        if self._bounds:
            Scale(low=self._bounds[0], high=self._bounds[1]).holding(self._sample)
        sample = self._sample
        self._can_warp = sample.max() > 0 and np.mean(sample < 0) <= _MOST_NEGATIVE * self._sets_aside
        self._are_amounts = self._can_warp and not is_stars(sample) and Shape(sample).is_skewed
        if self._are_amounts:
            larger_sample = values[:: 1 + len(values) // _TAIL_SAMPLE]
            self._tail_end = outliers.tail_end(_with_ends(larger_sample, Shape(sample).ends))

    def ladder(self) -> list[tuple[Form, Form | None]]:
        """Return two forms for each power, mildest first: one keeps every rating, and one sets outliers aside.

        The second is None if no rating is suspected of being an outlier.
        """
        return [self._forms(power) for power in self._powers()]

    def built(self, form: Form, ratings: np.ndarray) -> Likelihood:
        """Return the likelihood of this form, with its scale measured on `ratings`."""
        scale = Scale(power=form.power, usual=form.usual, weight=self._weight, observed=self._bounds is None)
        ends = scale.range_of(ratings)
        kept = self._sample[~scale.is_outlier(self._sample)]
        shape = Shape(_with_ends(kept.clip(*ends), ends))
        name = self._name(shape, form.power)
        is_continuous = name in ("gaussian", "binned") and not shape.is_scale
        low, high = self._bounds or (shape.natural_bounds if is_continuous else ends)
        scale = dataclasses.replace(scale, low=low, high=high)
        if name == "gaussian":
            return self._gaussian(scale, shape, ratings)
        scale = self._measured(scale, ratings)
        match name:
            case "ordinal" | "binary":
                return Ordinal.of(scale, ratings, f"likelihood={name!r}", is_binary=name == "binary")
            case "binned":
                return Ordinal.binned(scale, shape.sample)
            case "hinge":
                return Hinge.of(scale, ratings, "loss='hinge'")
        return Logistic.of(scale, self._options.centered)

    def _powers(self) -> tuple[float, ...]:
        """Return the powers of the warp to try: the one that was given, all for skewed amounts, or else only 1."""
        sample, options = self._sample, self._options
        if options.power not in (None, 1) and not self._can_warp:
            raise PmfkitError(
                f"warp={options.power:g} needs ratings of 0 or more, with some above 0, and these run from "
                f"{sample.min():g} to {sample.max():g}: leave the warp out"
            )
        if options.power is not None:
            return (options.power,)
        return POWERS if self._are_amounts and options.name in (None, "gaussian") else (1.0,)

    def _forms(self, power: float) -> tuple[Form, Form | None]:
        """Return the form at this power that keeps every rating, and the one that sets outliers aside, if any.

        A warp cannot take negative ratings, so both set those aside. A point mass at the bottom is never an outlier,
        and is left out of the bulk against which the others are judged.
        """
        lowest = 0.0 if power != 1 and self._sample.min() < 0 else -math.inf
        keeping = Form(power, (lowest, math.inf))
        kept = self._sample[self._sample >= lowest]
        if not self._sets_aside:
            return keeping, None
        point_mass = -math.inf if is_stars(kept) else Shape(kept).point_masses[0]
        low, high = outliers.suspected(kept[kept > point_mass], power) or OPEN
        low = point_mass if math.isfinite(point_mass) else max(low, lowest)
        high = self._tail_end if self._are_amounts else high
        has_outliers = low > kept.min() or high < kept.max()
        return keeping, Form(power, (low, high)) if has_outliers else None

    def _name(self, shape: Shape, power: float) -> str:
        """Return the name of the likelihood: the one in the options, or else the one that suits the ratings' shape."""
        options = self._options
        if options.name or options.censoring is not None or power != 1 or shape.majority is None:
            return options.name or "gaussian"
        if shape.is_scale:
            return "ordinal"
        return "gaussian" if shape.majority in shape.ends else "binned"  # Censoring serves for a majority at an end.

    def _gaussian(self, scale: Scale, shape: Shape, ratings: np.ndarray) -> Likelihood:
        """Return a plain Gaussian, or a continuous likelihood if it needs a warp, censoring or heavy tails."""
        censoring, heavy = self._options.censoring, self._options.heavy_tails
        if censoring is None:  # The ends of ordinary stars are no more of a point mass than their middle is.
            censoring = not shape.is_scale or shape.majority is not None
        point_masses = shape.point_masses if censoring else OPEN
        censored = point_masses != OPEN
        if scale.power != 1:  # A warp ends at zero.
            point_masses = max(point_masses[0], 0.0), point_masses[1]
        if heavy is None:
            is_irregular = point_masses != OPEN or scale.usual != OPEN or outliers.has_heavy_tails(shape.sample)
            heavy = is_irregular and not shape.is_scale and not shape.has_ties(point_masses)
        if point_masses == OPEN and not heavy:
            return Gaussian(self._measured(scale, ratings))
        scale = self._measured(dataclasses.replace(scale, limits=shape.cuts(point_masses)), ratings)
        shares = tails.PRIOR / tails.PRIOR.sum() if heavy else tails.GAUSSIAN
        return Continuous(scale, point_masses, censored, shares)

    def _measured(self, scale: Scale, ratings: np.ndarray) -> Scale:
        """Return `scale` with the centre and unit of `ratings`, and the range beyond which later ones are outliers."""
        scale = scale.measured(ratings, self._options.centered)
        if not self._sets_aside:
            return scale
        low, high = outliers.plausible(scale, scale.range_of(ratings))
        return dataclasses.replace(scale, usual=(max(low, scale.usual[0]), min(high, scale.usual[1])))


def count_scale(matrix: Sparse, bounds: Bounds) -> Scale:
    """Return the range, mean and typical weight of implicit feedback, whose values no likelihood explains."""
    low, high = Scale().range_of(matrix.values) if bounds is None else parsed_bounds(bounds)
    scale = Scale(low=low, high=high, weight=_typical_weight(matrix), observed=bounds is None)
    return scale.holding(matrix.values).measured(matrix.values)


def _typical_weight(matrix: Sparse) -> float:
    return 1.0 if matrix.weights is None else float(np.median(_sample_of(matrix.weights)))


def _sample_of(values: np.ndarray) -> np.ndarray:
    return values[np.random.default_rng(0).integers(len(values), size=_SAMPLE)] if len(values) > _SAMPLE else values


def _with_ends(sample: np.ndarray, ends: Range) -> np.ndarray:
    """Return `sample` with the least and greatest ratings added, so that it shows a lone outlier and the range."""
    return np.append(sample, [end for end in ends if end not in sample])
