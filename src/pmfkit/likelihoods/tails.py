"""Heavy-tailed noise: each rating's is one of a few Gaussians, each three times as wide as the last.

e ~ N(0, (σ · WIDTHS[k])²)      k ~ Categorical(shares)      shares ~ Dirichlet(PRIOR)

The shares are learned, so this is plain Gaussian noise, a Student's t or contamination, as the data has it.
"""

import functools
from dataclasses import dataclass

import numpy as np

from pmfkit.backends import NOISE_WIDTHS as WIDTHS

PRIOR = np.array([10, 0.5, 0.1, 0.05])
GAUSSIAN = np.array([1.0])

# The two axes of the table of quantiles. The noise shares are close together near 0, where the widest Gaussian
# first makes a difference.
_NORMAL_SCORES = np.linspace(0, 8, 161)
_NOISE_SHARES = np.linspace(0, 1, 65) ** 4


def log_odds(shares: np.ndarray, distances: np.ndarray, sides: np.ndarray | None) -> np.ndarray:
    """Return the unnormalised log probability of each noise width for each rating, as (widths, ratings).

    A rating's noise is `distances` times σ. Where `sides` is −1 it is at most that, and where it is 1 at least that.
    """
    from scipy.special import log_ndtr

    widths = WIDTHS[: len(shares), None]
    odds = -np.square(distances / widths) / 2 - np.log(widths)
    if sides is not None:
        censored = sides != 0
        odds[:, censored] = log_ndtr(-(sides * distances)[censored] / widths)
    return odds + np.log(shares)[:, None]


def draw_shares(
    old: np.ndarray, distances: np.ndarray, sides: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """Take one Gibbs step: draw each rating's noise width, and return a draw of the widths' shares given those."""
    chances = width_chances(old, distances, sides)
    widths = (chances[:-1].cumsum(axis=0) < rng.random(len(distances))).sum(axis=0)
    return rng.dirichlet(PRIOR + np.bincount(widths, minlength=len(PRIOR))).clip(1e-30)


def width_chances(shares: np.ndarray, distances: np.ndarray, sides: np.ndarray | None) -> np.ndarray:
    """Return the posterior probability of each noise width for each rating, as (widths, ratings)."""
    odds = log_odds(shares, distances, sides)
    odds = np.exp(odds - odds.max(axis=0))
    return odds / odds.sum(axis=0)


@dataclass(frozen=True, eq=False)
class Mixture:
    """The distribution of a Gaussian score plus heavy-tailed noise.

    It is scaled to have a variance of 1 when the noise has its narrowest width. Each method's `noise` is the share of
    that variance which is noise.
    """

    shares: np.ndarray

    def variances(self, noise: np.ndarray) -> np.ndarray:
        return 1 + noise * float(self.shares @ WIDTHS[: len(self.shares)] ** 2 - 1)

    def normal_scores(self, values: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Return z, where Φ(z) is the probability of a draw under `values`."""
        from scipy.special import ndtr, ndtri

        parts = zip(self.shares, WIDTHS, strict=True)
        tails = sum(share * ndtr(-np.abs(values) / np.sqrt(1 + noise * (width**2 - 1))) for share, width in parts)
        return np.copysign(ndtri(tails), values)

    def quantiles(self, normal_scores: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Return the quantiles at Φ(normal_scores), interpolated in a table."""
        from scipy.ndimage import map_coordinates

        rows = noise**0.25 * (len(_NOISE_SHARES) - 1)
        columns = np.abs(normal_scores) / _NORMAL_SCORES[1]
        sizes = map_coordinates(self._quantile_table, np.broadcast_arrays(rows, columns), order=1, mode="nearest")
        return np.copysign(sizes, normal_scores)

    @functools.cached_property
    def _quantile_table(self) -> np.ndarray:
        """The quantiles, with a row for each of `_NOISE_SHARES` and a column for each of `_NORMAL_SCORES`."""
        values = np.append(0, np.geomspace(0.01, 9 * WIDTHS[-1], 500))
        return np.array(
            [np.interp(_NORMAL_SCORES, self.normal_scores(values, noise), values) for noise in _NOISE_SHARES[:, None]]
        )
