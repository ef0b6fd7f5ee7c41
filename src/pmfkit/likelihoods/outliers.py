"""Which ratings lie far enough from the rest that they might be outliers, such as 999 for 5."""

import math

import numpy as np

from pmfkit.io.terminal import counted
from pmfkit.likelihoods.levels import FEWEST_STEPS, MOST_OUTLIER_SHARE, is_stars, scale_range
from pmfkit.likelihoods.scale import OPEN, Range, Scale
from pmfkit.likelihoods.warp import unwarped, warped

_LAPLACE_KURTOSIS = 6.0  # A product of Gaussians has exponential tails, so the model itself can give this much.
_LAPLACE_REACH = 12.0  # And one rating in 20 million this many standard deviations out.
_ROUNDS = 20


def has_heavy_tails(sample: np.ndarray) -> bool:
    """Return whether the sample's kurtosis, or its farthest value, is more than exponential tails would give."""
    deviations = sample - sample.mean()
    squares = np.square(deviations / (np.abs(deviations).max() or 1))
    variance = squares.mean()
    if not variance:
        return False
    has_high_kurtosis = np.mean(squares**2) > _LAPLACE_KURTOSIS * variance**2
    has_far_value = variance * _LAPLACE_REACH**2 < 1  # The largest of the squares is 1.
    return bool(has_high_kurtosis or has_far_value)


def suspected(sample: np.ndarray, power: float) -> Range | None:
    """Return the range outside which ratings may be outliers, or None if none lies outside it, or too many do.

    For stars it is the scale. For other values it is their Gaussian bulk, after the warp at `power`.
    """
    if is_stars(sample):
        usual = scale_range(*np.unique(sample, return_counts=True))
    elif len(values := warped(sample[sample > 0] if power == 0 else sample, power)) and has_heavy_tails(values):
        low, high = _gaussian_bulk(values)
        usual = float(unwarped(np.array(low), power)), float(unwarped(np.array(high), power))
    else:
        return None
    share_outside = np.mean((sample < usual[0]) | (sample > usual[1]))
    return usual if 0 < share_outside <= MOST_OUTLIER_SHARE else None


def tail_end(amounts: np.ndarray) -> float:
    """Return the value above which skewed amounts may be outliers, or infinity if their tail looks natural.

    The largest amounts are modelled as a Pareto tail, whose logs are exponential, with k outliers on top that are as
    likely in one decade as in another. If the likeliest k is not 0, what lies beyond a lognormal bulk counts too.
    """
    amounts = np.sort(amounts[amounts > 0]).astype(np.float64)[::-1]
    tail = amounts[amounts >= amounts[int(2 * MOST_OUTLIER_SHARE * len(amounts))]]
    # Ties at a round price include amounts that were rounded up to it, so the tail starts that much further down.
    start = amounts[len(tail) + np.sum(tail == tail[-1]) // 2 :].max(initial=tail[-1] / 2)
    logs = np.log(tail) - np.log(start)
    k = np.arange(1 + int(MOST_OUTLIER_SHARE * len(amounts)))
    others = len(logs) - k
    means = logs[::-1].cumsum()[::-1][k] / others
    log_likelihoods = others * (np.log(others / means) - 1) + k * np.log(k.clip(1) / (1 + logs[0]))
    if not (count := int(log_likelihoods.argmax())):
        return math.inf
    middle_of_gap = math.sqrt(amounts[count - 1]) * math.sqrt(amounts[count])
    end_of_bulk = (suspected(amounts, 0) or OPEN)[1]
    return min(middle_of_gap, end_of_bulk)


def plausible(scale: Scale, ends: Range) -> Range:
    """Return the range in which a later rating is no outlier: as far beyond the ratings' `ends` as those are apart."""
    low, high = scale.warped(np.array(ends))
    reach = max(high - low, FEWEST_STEPS * scale.unit)
    low, high = unwarped(np.array([low - reach, high + reach]), scale.power)
    return float(low) if scale.power == 1 else -math.inf, float(high)


def _gaussian_bulk(values: np.ndarray) -> Range:
    """Return the range in which a value is likelier to come from a Gaussian bulk than to be an outlier.

    The Gaussian and the share of outliers are fitted in turns with the range.
    """
    distances = np.abs(values - np.median(values))
    inside = distances <= np.quantile(distances, 1 - MOST_OUTLIER_SHARE)
    for _ in range(_ROUNDS):
        center, std = values[inside].mean(), values[inside].std()
        share = (np.sum(~inside) + 0.5) / len(values)
        if not std:
            return -math.inf, math.inf
        z = np.abs(values - center) / std
        reach = 4.0
        for _ in range(3):  # Fixed-point steps to the distance at which the two weighted densities are equal.
            odds = (1 - share) / share / outlier_density(np.array(reach), z.max())
            reach = math.sqrt(2 * math.log(odds / math.sqrt(2 * math.pi)))
        inside = z <= reach
    return center - reach * std, center + reach * std


def outlier_density(distances: np.ndarray, farthest: float) -> np.ndarray:
    """Return an outlier's density at these distances, on either side. Each decade of distance is equally likely."""
    return 1 / (2 * (1 + distances) * math.log(10 + farthest))


def outlier_note(scale: Scale, ratings: np.ndarray) -> str | None:
    """Return a message about those of `ratings` that are set aside as outliers, or None if none is."""
    if not len(found := ratings[scale.outliers(ratings)]):
        return None
    return (
        f"{counted(len(found), 'rating')} as far out as {found[np.abs(found - scale.mean).argmax()]:g} "
        "will count for nothing, as outliers: check model.outliers, or give a scale to have them count"
    )
