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

_SAMPLE, _TAIL_SAMPLE = 20_000, 2_000_000
_MOST_NEGATIVE = 0.01  # More negative ratings than this are no typing errors among amounts.


@dataclass(frozen=True)
class Form:
    power: float
    usual: Range
    """What lies beyond is set aside. Where it is open, the ratings will show how far a later one may lie."""


class Candidates:
    def __init__(self, options: LikelihoodOptions, matrix: Sparse, bounds: Bounds) -> None:
        self._options, self._bounds, values = options, None if bounds is None else parsed_bounds(bounds), matrix.values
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
            self._tail_end = outliers.tail_end(
                _with_ends(values[:: 1 + len(values) // _TAIL_SAMPLE], Shape(sample).ends)
            )

    def ladder(self) -> list[tuple[Form, Form | None]]:
        """For each power, from the mildest: the form that keeps every rating, and any that sets far ones aside."""
        return [self._forms(power) for power in self._powers()]

    def built(self, form: Form, ratings: np.ndarray) -> Likelihood:
        """The likelihood of that form, with the scale of `ratings`."""
        scale = Scale(power=form.power, usual=form.usual, weight=self._weight, observed=self._bounds is None)
        ends = scale.range_of(ratings)
        shape = Shape(_with_ends(self._sample[~scale.is_outlier(self._sample)].clip(*ends), ends))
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
        """A warp has no place for negative ratings. A point mass at the bottom is no outlier, nor in the bulk."""
        lowest = 0.0 if power != 1 and self._sample.min() < 0 else -math.inf
        keeping, kept = Form(power, (lowest, math.inf)), self._sample[self._sample >= lowest]
        if not self._sets_aside:
            return keeping, None
        point_mass = -math.inf if is_stars(kept) else Shape(kept).point_masses[0]
        low, high = outliers.suspected(kept[kept > point_mass], power) or OPEN
        low = point_mass if math.isfinite(point_mass) else max(low, lowest)
        high = self._tail_end if self._are_amounts else high
        return keeping, Form(power, (low, high)) if low > kept.min() or high < kept.max() else None

    def _name(self, shape: Shape, power: float) -> str:
        options = self._options
        if options.name or options.censoring is not None or power != 1 or shape.majority is None:
            return options.name or "gaussian"
        return "ordinal" if shape.is_scale else "gaussian" if shape.majority in shape.ends else "binned"

    def _gaussian(self, scale: Scale, shape: Shape, ratings: np.ndarray) -> Likelihood:
        censoring, heavy = self._options.censoring, self._options.heavy_tails
        if censoring is None:  # The ends of ordinary stars are no more of a point mass than their middle is.
            censoring = not shape.is_scale or shape.majority is not None
        point_masses = shape.point_masses if censoring else OPEN
        censored = point_masses != OPEN
        if scale.power != 1:  # A warp ends at zero.
            point_masses = max(point_masses[0], 0.0), point_masses[1]
        if heavy is None:
            is_odd = point_masses != OPEN or scale.usual != OPEN or outliers.has_heavy_tails(shape.sample)
            heavy = is_odd and not shape.is_scale and not shape.has_ties(point_masses)
        if point_masses == OPEN and not heavy:
            return Gaussian(self._measured(scale, ratings))
        scale = self._measured(dataclasses.replace(scale, limits=shape.cuts(point_masses)), ratings)
        return Continuous(scale, point_masses, censored, tails.PRIOR / tails.PRIOR.sum() if heavy else tails.GAUSSIAN)

    def _measured(self, scale: Scale, ratings: np.ndarray) -> Scale:
        scale = scale.measured(ratings, self._options.centered)
        if not self._sets_aside:
            return scale
        low, high = outliers.plausible(scale, scale.range_of(ratings))
        return dataclasses.replace(scale, usual=(max(low, scale.usual[0]), min(high, scale.usual[1])))


def count_scale(matrix: Sparse, bounds: Bounds) -> Scale:
    """The scale of implicit feedback, whose values no likelihood explains."""
    low, high = Scale().range_of(matrix.values) if bounds is None else parsed_bounds(bounds)
    scale = Scale(low=low, high=high, weight=_typical_weight(matrix), observed=bounds is None)
    return scale.holding(matrix.values).measured(matrix.values)


def _typical_weight(matrix: Sparse) -> float:
    return 1.0 if matrix.weights is None else float(np.median(_sample_of(matrix.weights)))


def _sample_of(values: np.ndarray) -> np.ndarray:
    return values[np.random.default_rng(0).integers(len(values), size=_SAMPLE)] if len(values) > _SAMPLE else values


def _with_ends(sample: np.ndarray, ends: Range) -> np.ndarray:
    """The ends show a lone outlier, and how far the scale runs."""
    return np.append(sample, [end for end in ends if end not in sample])
