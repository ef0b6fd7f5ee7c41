"""The standard normal distribution, truncated to an interval."""

import numpy as np

_LOG_ROOT_TWO_PI = np.log(2 * np.pi) / 2
_FAR = 30.0  # Further out than this, a tail's variance is lost to rounding.


def log_between(lower: np.ndarray, upper: np.ndarray | float) -> np.ndarray:
    """Return log(Φ(upper) − Φ(lower)), accurately in both tails."""
    from scipy.special import log_ndtr

    # Φ keeps its digits only in the left tail, so an interval on the right is mirrored.
    far, near = np.where(lower > 0, -upper, lower), np.where(lower > 0, -lower, upper)
    with np.errstate(divide="ignore", invalid="ignore"):
        log_near = log_ndtr(near)
        chances = log_near + np.log(-np.expm1(log_ndtr(far) - log_near))
    return np.where(lower < upper, chances, -np.inf)


def truncated_means(lower: np.ndarray, upper: np.ndarray | float) -> np.ndarray:
    """Return the mean of a standard normal that is truncated to [lower, upper]: (φ(lower) − φ(upper)) / its mass."""
    log_normalizer = log_between(lower, upper) + _LOG_ROOT_TWO_PI
    at_lower = np.exp(-np.square(lower) / 2 - log_normalizer)
    at_upper = np.exp(-np.square(upper) / 2 - log_normalizer)
    return np.clip(at_lower - at_upper, lower, upper)


def truncated_moments(lower: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the variance of a standard normal that is known to exceed `lower`."""
    from scipy.special import erfcx

    lower = lower.clip(-_FAR, _FAR)
    means = np.sqrt(2 / np.pi) / erfcx(lower / np.sqrt(2))
    return means, 1 + means * (lower - means)


def opened(lower: np.ndarray, upper: np.ndarray, sides: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the ends of intervals, with the lower one infinite where `sides` is −1 and the upper one where it is 1."""
    if sides is None:
        return lower, upper
    return np.where(sides < 0, -np.inf, lower), np.where(sides > 0, np.inf, upper)
