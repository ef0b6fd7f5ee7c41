"""The members of the family of likelihoods that the options allow, and that can apply to some ratings."""

import dataclasses
import functools
from dataclasses import dataclass

import numpy as np

from pmfkit.data.holdout import at_random
from pmfkit.data.sparse import Sparse
from pmfkit.errors import PmfkitError
from pmfkit.likelihoods import tails
from pmfkit.likelihoods.base import Likelihood
from pmfkit.likelihoods.continuous import Continuous
from pmfkit.likelihoods.levels import (
    MAX_LEVELS,
    MAX_ORDINAL_LEVELS,
    binned_levels,
    clustered_levels,
    is_stars,
    levels_of,
)
from pmfkit.likelihoods.logistic import Logistic
from pmfkit.likelihoods.options import LikelihoodOptions
from pmfkit.likelihoods.ordinal import Hinge, Ordinal
from pmfkit.likelihoods.outliers import usual_range_of
from pmfkit.likelihoods.point_masses import PointMasses, natural_bounds, point_masses_of
from pmfkit.likelihoods.scale import OPEN, Bounds, Range, Scale, parsed_bounds
from pmfkit.likelihoods.warp import POWERS, Warp, log_likelihoods, warps_for

_SAMPLE = 20_000  # The ratings by which the shape of their distribution is judged.
_WARP_SAMPLE = 3000  # And those by which a warp's origin is found.
_POINT_MASS_SHARE = 0.01
_MOST_NEGATIVE = 0.01  # More negative ratings than this are no typing errors among amounts.
_SKEWED = 0.3  # Under this skewness, no warp makes a difference.
_COMMON_SHARE = 0.01  # A level with fewer of the ratings is a stray, and says nothing of a scale's steps.
_LOPSIDED_SHARE, _LOPSIDED_SKEW = 0.45, 1.0  # Under both, no other member does better on stars than the plain one.


@dataclass(frozen=True)
class Member:
    """One member of the family. The defaults are the plain Gaussian model."""

    name: str = "gaussian"
    power: float = 1.0
    censored: bool = False
    heavy_tails: bool = False


class Candidates:
    """Lists the members that are worth a trial on the ratings of a matrix, and builds their likelihoods."""

    def __init__(self, options: LikelihoodOptions, matrix: Sparse, bounds: Bounds) -> None:
        self._options, self._matrix = options, matrix
        values = matrix.values
        self._given_range = None if bounds is None else parsed_bounds(bounds)
        if self._given_range:
            Scale(low=self._given_range[0], high=self._given_range[1]).holding(values)
        # Finite bounds vouch for every rating within them.
        sets_aside = options.outliers and not (self._given_range and np.isfinite(self._given_range).all())
        usual = usual_range_of(matrix) if sets_aside else OPEN
        self.scale = Scale(usual=usual, weight=_typical_weight(matrix), observed=self._given_range is None)
        """What the scales of all the members share."""
        places = _sample_places(values, self.scale.outliers(values))
        self._sample = values[places].astype(np.float64)
        self._sample_bounds = None if matrix.bounds is None else matrix.bounds[places]
        self._ends = float(self._sample.min()), float(self._sample.max())
        self._warps: dict[float, Warp] = {}

    def members(self) -> list[Member]:
        """Return the members to try, simplest first. What the options fix is the same in them all."""
        options = self._options
        if options.name not in (None, "gaussian"):
            return [Member(options.name)]
        if self.are_ordinary_stars:
            has_point_mass = bool(options.censoring) and self._point_masses.values != OPEN
            power = 1.0 if options.power is None else options.power
            return [Member("gaussian", power, has_point_mass, bool(options.heavy_tails))]
        allows_ordinal = options.name is None and options.power in (None, 1) and options.censoring is None
        has_ordinal = allows_ordinal and not options.heavy_tails and self._levels is not None
        if has_ordinal and is_stars(self._sample):  # For few values, its cuts do all that a warp and censoring could.
            return [Member(), Member("ordinal")]
        plainest, *others = self._continuous_members()
        return [plainest, Member("ordinal"), *others] if has_ordinal else [plainest, *others]

    def _continuous_members(self) -> list[Member]:
        """Return each warp with and without heavy tails. Only the plainest is also tried without censoring."""
        options = self._options
        powers = self._powers() if options.power is None else [options.power]
        censors = options.censoring is not False and self._point_masses.values != OPEN
        forms = [(power, censors) for power in powers]
        if censors and options.censoring is None:
            forms.insert(0, (powers[0], False))
        heavy_tails = [False, True] if options.heavy_tails is None else [options.heavy_tails]
        return [Member("gaussian", power, censored, heavy) for heavy in heavy_tails for power, censored in forms]

    @staticmethod
    def differ_only_in_tails(members: list[Member]) -> bool:
        return len({dataclasses.replace(member, heavy_tails=False) for member in members}) == 1

    def built(self, member: Member, ratings: np.ndarray) -> Likelihood:
        """Return the likelihood of this member, with its scale measured on `ratings`."""
        is_discrete = member.name != "gaussian" or (is_stars(self._sample) and self._matrix.bounds is None)
        low, high = self._given_range or (self._ends if is_discrete else self._natural_bounds)
        scale = dataclasses.replace(self.scale, low=low, high=high, warp=self._warp(member.power).without_end())
        # A mean through a warp must know where the ratings end, even if the fit takes those there for exact.
        has_point_masses = member.censored or member.power != 1
        point_masses = self._point_masses if has_point_masses else PointMasses()
        scale = dataclasses.replace(scale, limits=point_masses.cuts).measured(ratings, self._options.centered)
        match member.name:
            case "gaussian":
                shares = tails.PRIOR / tails.PRIOR.sum() if member.heavy_tails else tails.GAUSSIAN
                return Continuous(scale, point_masses.values, member.censored, shares, point_masses.jitter)
            case "logistic":
                return Logistic.of(scale, self._options.centered)
            case "hinge":
                return Hinge.of(scale, self._asked_levels("loss='hinge'"))
        if self._options.name is None and self._levels is not None:
            return Ordinal.of(scale, self._levels)
        return Ordinal.of(scale, self._asked_levels(f"likelihood={member.name!r}"))

    def _powers(self) -> list[float]:
        """Return the powers whose warps are worth a trial. One that is nearly the same curve as the last is not."""
        powers = [1.0]
        for power in POWERS[1:] if abs(_skew(self._sample)) > _SKEWED else ():
            if self._warp(power).differs_from(self._warp(powers[-1]), self._sample):
                powers.append(power)
        return powers

    @functools.cached_property
    def are_ordinary_stars(self) -> bool:
        """Whether the ratings are evenly spaced stars that are not lopsided, and so need not pay for a trial."""
        levels, counts = np.unique(self._sample, return_counts=True)
        if len(levels) == 1:
            return True
        if self._matrix.bounds is not None or not is_stars(self._sample):
            return False
        shares = counts / counts.sum()
        steps = np.diff(levels[shares >= _COMMON_SHARE])
        is_lopsided = shares.max() > _LOPSIDED_SHARE or abs(_skew(self._sample)) > _LOPSIDED_SKEW
        return not is_lopsided and bool(np.ptp(steps) < _COMMON_SHARE * steps.min())

    @functools.cached_property
    def _levels(self) -> np.ndarray | None:
        """The levels of an ordinal member, or None if the ratings have none. Rare ones may be missing from a sample."""
        if self._matrix.bounds is not None or self._matrix.replicates is not None:
            return None
        distinct = levels_of(self._matrix.values, self.scale.usual)
        if distinct is not None and len(distinct) <= MAX_ORDINAL_LEVELS:
            return distinct
        levels = clustered_levels(self._sample)
        return binned_levels(self._sample) if levels is None else levels

    def _asked_levels(self, option: str) -> np.ndarray:
        """Return the distinct ratings, for a discrete likelihood that the user asked for by this `option`."""
        levels = levels_of(self._matrix.values, self.scale.usual)
        is_binary = self._options.name == "binary"
        most = 2 if is_binary else MAX_ORDINAL_LEVELS
        if levels is None or not 2 <= len(levels) <= most:
            found = f"over {MAX_LEVELS}" if levels is None else len(levels)
            needs = "exactly 2" if is_binary else f"from 2 to {most}"
            raise PmfkitError(f"{option} needs {needs} different ratings, and there are {found}")
        return levels

    @functools.cached_property
    def _point_masses(self) -> PointMasses:
        return point_masses_of(self._sample, self._sample_bounds, _POINT_MASS_SHARE)

    @property
    def _natural_bounds(self) -> Range:
        return natural_bounds(self._ends, self._point_masses.values, self._matrix.values, self._matrix.bounds)

    def _warp(self, power: float) -> Warp:
        """Return the warp of this power. One that the user gave has its origin at zero, and another's is learned."""
        sample = self._sample
        if power == 1:
            return Warp()
        if self._options.power is None:
            if power not in self._warps:
                warps = warps_for(sample, self._sample_bounds, power)
                self._warps[power] = warps[log_likelihoods(warps, *self._regression).argmax()]
            return self._warps[power]
        if sample.max() <= 0 or np.mean(sample < 0) > _MOST_NEGATIVE:
            raise PmfkitError(
                f"warp={power:g} needs ratings of 0 or more, with some above 0, and these run from "
                f"{sample.min():g} to {sample.max():g}: leave the warp out"
            )
        return Warp.over(sample, power)

    @functools.cached_property
    def _regression(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Some ratings, the side of each that is censored, and regressors that stand in for a model of them.

        The regressors are a quadratic in two figures: the mean normal score of the rest of a rating's row, and that of
        the rest of its column.
        """
        from scipy.special import ndtri

        matrix, rng = self._matrix, np.random.default_rng(0)
        many = matrix.sample(at_random(len(matrix.values), 100 * _WARP_SAMPLE, rng))
        ordered = np.sort(self._sample)
        ranks = ordered.searchsorted(many.values) + ordered.searchsorted(many.values, "right")
        scores = ndtri((ranks + 1) / (2 * len(ordered) + 2))
        rows, columns = (
            (np.bincount(index, scores)[index] - scores) / np.bincount(index)[index].clip(2)
            for index in (many.users, many.items)
        )
        chosen = rng.permutation(np.flatnonzero(~self.scale.is_outlier(many.values)))[:_WARP_SAMPLE]
        values, rows, columns = many.values[chosen].astype(np.float64), rows[chosen], columns[chosen]
        lower, upper = OPEN if self._options.censoring is False else self._point_masses.cuts
        sides = (values >= upper).astype(np.int8) - (values <= lower)
        if many.bounds is not None:
            sides = np.where(many.bounds[chosen], many.bounds[chosen], sides)
        regressors = np.column_stack([rows, columns, rows**2, columns**2, rows * columns])
        return values.clip(lower, upper), sides, regressors


def count_scale(matrix: Sparse, bounds: Bounds) -> Scale:
    """Return the range, mean and typical weight of implicit feedback, whose values no likelihood explains."""
    low, high = Scale().range_of(matrix.values) if bounds is None else parsed_bounds(bounds)
    scale = Scale(low=low, high=high, weight=_typical_weight(matrix), observed=bounds is None)
    return scale.holding(matrix.values).measured(matrix.values)


def _skew(sample: np.ndarray) -> float:
    deviations = (sample - sample.mean()) / np.ptp(sample)
    squares = np.square(deviations)
    return float(np.mean(squares * deviations) / squares.mean() ** 1.5)


def _typical_weight(matrix: Sparse) -> float:
    weights = matrix.weights
    return 1.0 if weights is None else float(np.median(weights[_some_places(len(weights))]))


def _some_places(count: int) -> np.ndarray:
    return at_random(count, _SAMPLE, np.random.default_rng(0))


def _sample_places(values: np.ndarray, outliers: np.ndarray) -> np.ndarray:
    """Return the places of a sample without the `outliers`, which has the least and the greatest of the rest in it."""
    places = np.setdiff1d(_some_places(len(values)), outliers, assume_unique=True)
    if len(outliers):
        values = values.copy()
        values[outliers] = values[places[0]]
    ends = np.array([values.argmin(), values.argmax()])
    return np.append(places, ends[~np.isin(values[ends], values[places])])
