"""Which ratings lie far enough from the rest that they might be outliers, such as 999 for 5."""

import math

import numpy as np

from pmfkit.io.terminal import counted
from pmfkit.likelihoods.levels import FEWEST_STEPS, MOST_STRAY, is_stars, joined_levels
from pmfkit.likelihoods.scale import OPEN, Range, Scale
from pmfkit.likelihoods.warp import unwarped, warped

_LAPLACE_KURTOSIS = 6.0  # A product of Gaussians has exponential tails, so the model itself can give this much.
_LAPLACE_REACH = 12.0  # And one rating in 20 million this many standard deviations out.
_ROUNDS = 20


def has_heavy_tails(sample: np.ndarray) -> bool:
    deviations = sample - sample.mean()
    squares = np.square(deviations / (np.abs(deviations).max() or 1))
    variance = squares.mean()
    return bool(
        variance and (np.mean(squares**2) > _LAPLACE_KURTOSIS * variance**2 or variance * _LAPLACE_REACH**2 < 1)
    )


def suspected(sample: np.ndarray, power: float) -> Range | None:
    """The range beyond which some ratings are suspects, if any are."""
    if is_stars(sample):
        usual = joined_levels(*np.unique(sample, return_counts=True))
    elif len(values := warped(sample[sample > 0] if power == 0 else sample, power)) and has_heavy_tails(values):
        low, high = _gaussian_bulk(values)
        usual = float(unwarped(np.array(low), power)), float(unwarped(np.array(high), power))
    else:
        return None
    return usual if 0 < np.mean((sample < usual[0]) | (sample > usual[1])) <= MOST_STRAY else None


def tail_end(amounts: np.ndarray) -> float:
    """Above what skewed amounts are suspects. A long tail is theirs by right, so a Gaussian bulk alone cannot say.

    The largest are a Pareto tail, whose logs are exponential, with k strays on top that are as likely in one
    decade as in another. If the likeliest k is not 0, there may be nearer strays too, beyond a lognormal bulk.
    """
    amounts = np.sort(amounts[amounts > 0]).astype(np.float64)[::-1]
    tail = amounts[amounts >= amounts[int(2 * MOST_STRAY * len(amounts))]]
    # A heap on a round price has drawn in its neighbours, so the tail starts that much further down.
    start = amounts[len(tail) + np.sum(tail == tail[-1]) // 2 :].max(initial=tail[-1] / 2)
    logs = np.log(tail) - np.log(start)
    strays = np.arange(1 + int(MOST_STRAY * len(amounts)))
    others = len(logs) - strays
    means = logs[::-1].cumsum()[::-1][strays] / others
    fits = others * (np.log(others / means) - 1) + strays * np.log(strays.clip(1) / (1 + logs[0]))
    if not (count := int(fits.argmax())):
        return math.inf
    return min(math.sqrt(amounts[count - 1]) * math.sqrt(amounts[count]), (suspected(amounts, 0) or OPEN)[1])


def plausible(scale: Scale, ends: Range) -> Range:
    """For ratings that have no outliers: a later one may lie as far beyond their `ends` as those are apart."""
    low, high = scale.warped(np.array(ends))
    reach = max(high - low, FEWEST_STEPS * scale.unit)
    low, high = unwarped(np.array([low - reach, high + reach]), scale.power)
    return float(low) if scale.power == 1 else -math.inf, float(high)


def _gaussian_bulk(values: np.ndarray) -> Range:
    """Where a Gaussian is likelier than a share of outliers at any distance. Each is fitted to its own part in turn."""
    distances = np.abs(values - np.median(values))
    inside = distances <= np.quantile(distances, 1 - MOST_STRAY)
    for _ in range(_ROUNDS):
        center, std, share = values[inside].mean(), values[inside].std(), (np.sum(~inside) + 0.5) / len(values)
        if not std:
            return -math.inf, math.inf
        z = np.abs(values - center) / std
        reach = 4.0
        for _ in range(3):
            reach = math.sqrt(
                2 * math.log((1 - share) / share / stray_density(np.array(reach), z.max()) / math.sqrt(2 * math.pi))
            )
        inside = z <= reach
    return center - reach * std, center + reach * std


def stray_density(distances: np.ndarray, farthest: float) -> np.ndarray:
    """Of an outlier, on either side. It is as likely in one decade of distance as in another."""
    return 1 / (2 * (1 + distances) * math.log(10 + farthest))


def outlier_note(scale: Scale, ratings: np.ndarray) -> str | None:
    """What to tell the user, if any of `ratings` are set aside."""
    if not len(found := ratings[scale.outliers(ratings)]):
        return None
    return (
        f"{counted(len(found), 'rating')} as far out as {found[np.abs(found - scale.mean).argmax()]:g} "
        "will count for nothing, as outliers: check model.outliers, or give a scale to have them count"
    )
