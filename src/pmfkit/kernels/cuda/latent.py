"""What lies behind a rating, drawn on a GPU. `pmfkit.kernels.latent` draws the same on a CPU.

Everything here is in standard deviations of the noise. A rating's noise lies between `low` and `high`, which are equal
if the rating is neither ordinal nor censored.
"""

import cupy
import numpy as np
from cupyx.scipy.special import ndtr, ndtri

from pmfkit.kernels.latent import WIDTHS

_TAILS = 1e-33, 1 - 2.0**-24  # The least and the greatest that float32 can invert.


def noise_widths(low: np.ndarray, high: np.ndarray, shares: np.ndarray, rng: cupy.random.Generator) -> np.ndarray:
    """One of `WIDTHS` for each rating, given their prior `shares`. A stretch is a point, or endless on one side."""
    near, is_exact = np.maximum(low, -high), low == high
    totals = [np.zeros_like(low)]
    for width, share in zip(WIDTHS, shares.tolist(), strict=True):
        # Densities are measured against the widest one's, so that they cannot all underflow.
        density = np.exp(near * near * ((WIDTHS[-1] ** -2 - width**-2) / 2)) / width
        totals.append(totals[-1] + share * np.where(is_exact, density, ndtr(near / -width)))
    point = totals[-1] * rng.random(len(low), dtype=np.float32)
    drawn = np.full_like(low, WIDTHS[-1])
    for width, total in zip(WIDTHS[-2::-1], totals[-2::-1], strict=False):
        drawn = np.where(point < total, np.float32(width), drawn)
    return drawn


def truncated_normals(low: np.ndarray, high: np.ndarray, rng: cupy.random.Generator) -> np.ndarray:
    """Standard normal numbers within their stretches. Each tail is inverted on the side where it is exact."""
    is_flipped = low + high < 0
    low, high = np.where(is_flipped, -high, low), np.where(is_flipped, -low, high)
    near, far = ndtr(-low), ndtr(-high)
    tails = far + (near - far) * rng.random(len(low), dtype=np.float32)
    points = np.minimum(np.maximum(-ndtri(tails.clip(*_TAILS)), low), high)
    return np.where(is_flipped, -points, points)
