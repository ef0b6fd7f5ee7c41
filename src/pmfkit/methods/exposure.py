"""The exposure model: who picks what, whatever they then think of it.

It is implicit-feedback ALS (Hu, Koren and Volinsky 2008) on the 0/1 matrix A, with each cell divided by powers
of its user's and its item's counts so that a few heavy rows do not take all the dimensions:

    minimise  Σ_ij c_ij (p_i q_j A_ij − u_i·v_j)² + λ(‖U‖² + ‖V‖²),     c = 3 on picked cells and 1 elsewhere

λ is set from the largest singular value that noise alone would give a matrix of this energy, so it fits any
size of data, and it is always small enough to leave the first direction standing.
"""

import math

import numpy as np

from pmfkit.backends import ITEMS, SIDES, USERS, Backend, Conditional
from pmfkit.dense import cross
from pmfkit.posterior import Exposure

RANK = 64
SWEEPS = 5

_CONFIDENCE = 3.0
_POWERS = (0.15, 0.25)
_SHRINKAGE = 1.35
_OVERSHOOT = 0.6


def damping(side: int, counts: np.ndarray) -> np.ndarray:
    """p or q"""
    return (counts + np.float32(1)).astype(np.float32) ** np.float32(-_POWERS[side])


def conditional(others: np.ndarray, other_damping: np.ndarray, precision: np.ndarray) -> Conditional:
    """Its mean is a row's vector before damping. `others` are damped, and end in a bias of 0."""
    target = other_damping * np.float32(_CONFIDENCE / (_CONFIDENCE - 1))
    return Conditional(others=others, precision=precision, row_weights=_CONFIDENCE - 1, target=target)


def fit_exposure(backend: Backend, seed: int) -> Exposure:
    dampings = [damping(side, backend.counts(side)) for side in SIDES]
    sizes = [len(values) for values in dampings]
    rank = min(RANK, *sizes)
    penalty = _SHRINKAGE * math.sqrt(_energy(backend, dampings)) * sum(size**-0.5 for size in sizes)

    rows = np.zeros((sizes[ITEMS], rank + 1), np.float32)
    rows[:, :rank] = np.random.default_rng([seed, 0]).standard_normal((sizes[ITEMS], rank), np.float32)
    rows *= 0.3 * math.sqrt(penalty / sizes[ITEMS])
    vectors, precisions = [rows, rows], [np.eye(rank)] * 2
    # Users go last, so that a visitor with the same picks as a known user gets the same vector.
    for step, side in enumerate([*SIDES * SWEEPS, USERS]):
        precisions[side] = cross(rows, rows, backend.threads)[:rank, :rank] + penalty * np.eye(rank)
        rows = backend.solve(side, conditional(rows, dampings[1 - side], precisions[side])).rows[0]
        if 2 <= step < 2 * SWEEPS - 1:  # Overshooting a little gets there in half the sweeps.
            rows[:, :rank] += _OVERSHOOT * (rows[:, :rank] - vectors[side])
        vectors[side] = rows[:, :rank].copy()
        rows *= dampings[side][:, None]
    return Exposure((vectors[USERS], vectors[ITEMS]), (precisions[USERS], precisions[ITEMS]))


def _energy(backend: Backend, dampings: list[np.ndarray]) -> float:
    """Σ (p_i q_j)² over the picked cells: the squared error of a model that is all zeros."""
    nothing = np.zeros((len(dampings[ITEMS]), 2), np.float32)
    zero_model = Conditional(
        others=nothing, precision=np.eye(1), row_weights=dampings[USERS] ** 2, target=dampings[ITEMS]
    )
    return float(backend.solve(USERS, zero_model).errors.sum(dtype=np.float64))
