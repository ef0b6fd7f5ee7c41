"""The power warp, which makes skewed amounts about Gaussian: rᵖ for 0 < p ≤ 1, and log r for p = 0."""

import numpy as np


def warped(ratings: np.ndarray, power: float) -> np.ndarray:
    """Return the ratings raised to `power`, or their log for 0. Unless it is 1, a negative rating counts as 0."""
    if power == 1:
        return ratings
    with np.errstate(divide="ignore"):
        return np.maximum(ratings, 0) ** power if power else np.log(np.maximum(ratings, 0))


def unwarped(values: np.ndarray, power: float) -> np.ndarray:
    """Return the ratings whose warp at `power` is `values`."""
    if power == 1:
        return values
    with np.errstate(over="ignore"):
        return np.maximum(values, 0) ** (1 / power) if power else np.exp(values)
