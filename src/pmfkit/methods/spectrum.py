"""How many dimensions a fit uses, and what the others add to the noise.

Only the product UVᵀ is determined by the ratings, so everything here is a function of it.
"""

import math

import numpy as np

from pmfkit.backends import SIDES
from pmfkit.kernels.dense import weighted_cross
from pmfkit.methods.posterior import Spreads

# Directions that only fit noise reach a share of about 0.1, or 0.35 on clean data where true ones reach 1.
_LEAST_SHARE = 0.2
_LEAST_OF_FIRST = 0.4


def powers(rows: list[np.ndarray], weights: list[np.ndarray], biases: bool, threads: int) -> np.ndarray:
    """The variance that each direction of UVᵀ adds to a pair drawn with these weights, largest first."""
    moments = []
    for side in SIDES:
        shares = (weights[side] / weights[side].sum()).astype(np.float32)
        moment = weighted_cross(rows[side], shares, [rows[side]], threads)
        if biases:  # A direction that all rows share is the other side's bias by another name.
            moment -= np.outer(*[shares @ rows[side]] * 2)
        moments.append(moment[:-1, :-1])
    variances, axes = np.linalg.eigh(moments[0])
    root = axes * np.sqrt(variances.clip(0))
    return np.linalg.eigvalsh(root.T @ moments[1] @ root)[::-1].clip(0)


def spreads(
    means: list[np.ndarray],
    draws: list[list[np.ndarray]],
    counts: list[np.ndarray],
    noise_variance: float,
    biases: bool,
    threads: int,
) -> Spreads:
    """A direction is in use if a fair share of its variance is in the posterior mean, not the spread about it.

    What the posterior gives to the other directions cannot be predicted, and is noise under another name.
    """
    signal = powers(means, counts, biases, threads)
    drawn = np.mean([powers(rows, counts, biases, threads) for rows in draws], axis=0)
    shares = signal / (drawn + 1e-30)
    bar = max(_LEAST_SHARE, _LEAST_OF_FIRST * min(1, shares[:1].sum()))
    rank = int(np.argmin(np.append(shares > bar, False)))
    even = [np.ones(len(side)) for side in counts]
    prior = np.mean([powers(rows, even, biases, threads) for rows in draws], axis=0)
    spread = math.sqrt(np.sqrt(prior[: max(rank, 1)]).mean()) if len(prior) else 0.0
    noise = math.sqrt(noise_variance + drawn[rank:].sum())
    return Spreads(noise, spread, spread, tuple(np.sqrt(signal).tolist()), rank)
