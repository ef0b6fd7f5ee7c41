"""How many dimensions a fit uses, and what the others add to the noise.

Only the product UVᵀ is determined by the ratings, so everything here is a function of it.
"""

import math

import numpy as np

from pmfkit.backends import ITEMS, SIDES, USERS
from pmfkit.inference.posterior import Spreads
from pmfkit.kernels.dense import weighted_cross

# Directions that only fit noise reach a share of about 0.1, or 0.35 on clean data where true ones reach 1.
_LEAST_SHARE = 0.2
_LEAST_OF_FIRST = 0.4
_STANDARD_ERRORS = 3


def powers(rows: list[np.ndarray], weights: list[np.ndarray], biases: bool, threads: int) -> np.ndarray:
    """Return the variance that each direction of UVᵀ adds to a pair drawn with these weights, largest first."""
    moments = [_moments(rows[side], weights[side], biases, threads)[1] for side in SIDES]
    root = _root(moments[USERS])
    return np.linalg.eigvalsh(root.T @ moments[ITEMS] @ root)[::-1].clip(0)


def direction_scores(
    rows: list[np.ndarray], weights: list[np.ndarray], biases: bool, threads: int, users: np.ndarray, items: np.ndarray
) -> np.ndarray:
    """Return what each direction of UVᵀ adds to these pairs' scores, as (pairs, rank), strongest direction first."""
    (user_mean, user_moment), (item_mean, item_moment) = (_moments(rows[s], weights[s], biases, threads) for s in SIDES)
    root = _root(user_moment)
    axes = root @ np.linalg.eigh(root.T @ item_moment @ root)[1][:, ::-1]
    user_coordinates = (rows[USERS][users, :-1] - user_mean) @ np.linalg.pinv(axes).T
    return user_coordinates * ((rows[ITEMS][items, :-1] - item_mean) @ axes)


def _moments(rows: np.ndarray, weights: np.ndarray, biases: bool, threads: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted centre of the factors, and their second moment about it.

    The centre is their mean if there are biases, since a direction that all rows share is the other side's bias by
    another name. Otherwise it is zero.
    """
    shares = (weights / weights.sum()).astype(np.float32)
    center = shares @ rows * biases
    moment = weighted_cross(rows, shares, [rows], threads)
    moment -= np.outer(center, center)
    return center[:-1], moment[:-1, :-1]


def _root(moment: np.ndarray) -> np.ndarray:
    """Return a matrix R for which R Rᵀ is `moment`."""
    variances, axes = np.linalg.eigh(moment)
    return axes * np.sqrt(variances.clip(0))


def spreads(
    means: list[np.ndarray],
    draws: list[list[np.ndarray]],
    counts: list[np.ndarray],
    noise_variance: float,
    biases: bool,
    threads: int,
) -> Spreads:
    """Return the noise, the priors' spread and the effective rank, from the rows' posterior means and draws.

    A direction is in use if a fair share of its variance is in the posterior mean, not the spread about it.

    What the posterior gives to the other directions cannot be predicted, and is noise under another name.

    The shares mislead while a chain's prior is still too wide, as in a brief run on a small table. So the effective
    rank is 0 unless the variance that the first direction adds is clearly beyond the standard error of the noise's.
    """
    signal = powers(means, counts, biases, threads)
    drawn = np.mean([powers(rows, counts, biases, threads) for rows in draws], axis=0)
    shares = signal / (drawn + 1e-30)
    threshold = max(_LEAST_SHARE, _LEAST_OF_FIRST * min(1, shares[:1].sum()))
    rank = int(np.argmin(np.append(shares > threshold, False)))
    even = [np.ones(len(side)) for side in counts]
    prior = np.mean([powers(rows, even, biases, threads) for rows in draws], axis=0)
    spread = math.sqrt(np.sqrt(prior[: max(rank, 1)]).mean()) if len(prior) else 0.0
    noise = math.sqrt(noise_variance + drawn[rank:].sum())
    standard_error = noise_variance * math.sqrt(2 / counts[USERS].sum())
    is_clear = signal[:1].sum() > _STANDARD_ERRORS * standard_error
    return Spreads(noise, spread, spread, tuple(np.sqrt(signal).tolist()), rank if is_clear else 0)
