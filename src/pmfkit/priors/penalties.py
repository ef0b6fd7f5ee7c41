"""Priors for point estimates. Each is a penalty on the rows, with parameters that may be re-estimated."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from pmfkit.backends import SIDES, Backend
from pmfkit.data.sparse import Sparse
from pmfkit.kernels.dense import cross, product
from pmfkit.kernels.placement import beside, on_host

_HYPERPRIOR_ROWS = 1.0  # An adaptive prior's hyperprior counts as this many rows for each real one.
_MEAN_ROWS = 0.05  # And the mean's, at zero, for this many.
_PRUNED = 1e-6  # A dimension that adds less than this to a rating's standard deviation is gone.
_RIDGE_UNDER_L1 = 1e-6
_CONJUGATE_STEPS = 3


@dataclass(frozen=True)
class Penalty:
    """One side's Σ_i n_i · ½ Σ_k precision_k (x_ik − m_ik)² + l1 ‖factors‖₁ + constant.

    n_i is 1, or the row's count if `per_rating`. m_i is `mean`, plus the mean of `pooled` over what it rated.
    """

    precision: np.ndarray
    """For each factor, and then the bias."""
    per_rating: bool = False
    l1: float = 0.0
    mean: np.ndarray | None = None
    pooled: np.ndarray | None = None
    pooled_squares: np.ndarray | None = None
    """What `pooled` adds to each column's sum of squares."""
    means: np.ndarray | None = None
    """(rows or 1, rank + 1), if any m_i is not zero."""
    constant: float = 0.0
    """What the prior's own parameters add to the objective."""

    @classmethod
    def fixed(cls, rank: int, factors: float, bias: float, per_rating: bool, laplace: bool) -> "Penalty":
        ridge = _RIDGE_UNDER_L1 * factors if laplace else factors
        return cls(np.append(np.full(rank, ridge), bias), per_rating, factors * laplace)

    def value(self, rows: np.ndarray, counts: np.ndarray) -> float:
        offsets = rows if self.means is None else rows - beside(self.means, rows)
        squares = np.square(offsets) @ beside(self.precision.astype(np.float32), rows)
        value = float((squares * beside(counts, rows) if self.per_rating else squares).sum(dtype=np.float64)) / 2
        if self.pooled_squares is not None:
            value += self.pooled_squares @ self.precision / 2
        return float(value + self.constant + (self.l1 and self.l1 * np.abs(rows[:, :-1]).sum(dtype=np.float64)))


def bias_variances(backend: Backend) -> list[float]:
    """How much of the unit variance of centred ratings lies between users, and between items."""
    between = []
    for side in SIDES:
        counts, sums = backend.counts(side), backend.sums(side)
        ratings, others = counts.sum(), np.count_nonzero(counts) - 1
        explained = (sums**2 / counts.clip(1)).sum() - sums.sum() ** 2 / ratings
        room = ratings - (counts**2.0).sum() / ratings - others
        between.append(float(np.clip((explained - others) / max(room, 1), 0.01, 0.8)))
    return between


def bias_penalties(between: list[float], noise: float | None = None) -> list[float]:
    """σ²/σ_bias² for each side.

    Where certain users rate certain items, both sides claim the same variance. A measured `noise`, the error
    that biases alone leave, corrects that.
    """
    noise = max(1 - sum(between), 0.1) if noise is None else noise
    overlap = float(np.clip((1 - noise) / sum(between), 0.25, 1))
    return [noise / (overlap * variance) for variance in between]


def adapted(base: Penalty, rows: np.ndarray, noise: float, spherical: bool) -> Penalty:
    """The mode of the prior's mean and variances, under a hyperprior centred on `base`'s.

    Without one, the joint mode is all factors zero and a variance of zero.
    """
    pooled_means = 0.0 if base.means is None else base.means
    offsets = rows - pooled_means
    mean = on_host(offsets.mean(axis=0, dtype=np.float64)) / (1 + _MEAN_ROWS)
    squares = on_host(np.square(offsets).mean(axis=0, dtype=np.float64)) - (1 + _MEAN_ROWS) * mean**2
    if base.pooled_squares is not None:
        squares += base.pooled_squares / len(rows)
    variances = squares[:-1].clip(0)
    if spherical and len(variances):
        variances[:] = variances.mean()
    ratios = (1 + _HYPERPRIOR_ROWS) / (_HYPERPRIOR_ROWS + variances * base.precision[:-1] / noise)
    terms = _HYPERPRIOR_ROWS * (ratios - 1) - (1 + _HYPERPRIOR_ROWS) * np.log(ratios)
    precision = base.precision * np.append(ratios, 1)
    return dataclasses.replace(
        base,
        precision=precision,
        mean=mean,
        means=np.atleast_2d(mean + pooled_means).astype(np.float32),
        constant=len(rows) * float(noise * terms.sum() + _MEAN_ROWS * precision @ mean**2) / 2,
    )


class Pooling:
    """Constrained PMF: a user's prior mean is the mean of learned vectors w_k over the items that they rated."""

    def __init__(self, by_user: Sparse) -> None:
        self._average = by_user.averaging()
        # For the median user, the pooled part and their own part then have the same prior variance.
        self.ratio = 1 / max(1.0, float(np.median(np.diff(by_user.offsets))))
        squares = np.bincount(by_user.indexes, self._average.data**2, by_user.columns)
        self._diagonal = (squares + self.ratio).astype(np.float32)[:, None]

    def means(self, pooled: np.ndarray) -> np.ndarray:
        return self._average @ pooled

    def improved(self, pooled: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """A few conjugate-gradient steps toward the ridge regression of `targets` on who rated what."""
        from scipy.sparse.linalg import LinearOperator, cg

        def operator(function: Any) -> Any:
            shape = pooled.size, pooled.size
            return LinearOperator(shape, lambda w: function(w.reshape(pooled.shape)).ravel(), dtype=np.float32)

        normal = operator(lambda w: self._average.T @ self.means(w) + np.float32(self.ratio) * w)
        right = (self._average.T @ targets).ravel()
        jacobi = operator(lambda w: w / self._diagonal)
        return cg(normal, right, pooled.ravel(), maxiter=_CONJUGATE_STEPS, M=jacobi)[0].reshape(pooled.shape)


def balanced(
    rows: list[np.ndarray], weights: list[np.ndarray | float], threads: int
) -> tuple[list[np.ndarray], np.ndarray]:
    """The same UVᵀ with the least Σ weight · ‖row‖², along its principal axes, and its singular values.

    Alternating solves take very many sweeps to find this balance for themselves.
    """
    roots = []
    for table, weight in zip(rows, weights, strict=True):
        scaled = table if np.isscalar(weight) else table * beside(np.sqrt(weight, dtype=np.float32), table)[:, None]
        variances, axes = np.linalg.eigh(cross(scaled, scaled, threads)[:-1, :-1])
        roots.append(axes * np.sqrt(variances.clip(0) * (weight if np.isscalar(weight) else 1)))
    left, values, right = np.linalg.svd(roots[0].T @ roots[1])
    alive = values > max(1e-7 * values.max(initial=0), 1e-20)
    gains = np.where(alive, values.clip(1e-20) ** -0.5, 0)
    maps = np.array([np.eye(len(values) + 1)] * 2)
    maps[0, :-1, :-1], maps[1, :-1, :-1] = roots[1] @ right.T * gains, roots[0] @ left * gains
    return [product(table, turn, threads) for table, turn in zip(rows, maps, strict=True)], values * alive


def rescaled(rows: list[np.ndarray], weights: list[np.ndarray | float]) -> list[np.ndarray]:
    """`balanced` with no rotation, which would make factors negative: each dimension is only stretched."""
    users, items = (
        np.full(len(table), weight, np.float32) @ np.square(table) for table, weight in zip(rows, weights, strict=True)
    )
    gains = np.where(users * items > 0, ((items + 1e-30) / (users + 1e-30)) ** 0.25, 1).astype(np.float32)
    gains[-1] = 1
    return [rows[0] * gains, rows[1] / gains]


def pruned(rows: list[np.ndarray], strengths: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Balanced rows without the dimensions that have shrunk to nothing."""
    alive = strengths > _PRUNED * np.sqrt(len(rows[0]) * len(rows[1]))
    return [table[:, np.append(alive, True)].copy() for table in rows], strengths[alive]


def relevance(bases: list[Penalty], strengths: np.ndarray, rows: int, noise: float) -> list[Penalty]:
    """Automatic relevance determination: each dimension's prior variance is its mean square over both sides.

    A dimension then survives only if it is stronger than noise of variance `noise` could make it.
    """
    precision = noise * rows / (2 * strengths)
    constant = noise * rows * float(np.log(strengths / (_PRUNED * rows)).sum() - len(strengths)) / 4
    return [Penalty(np.append(precision, base.precision[-1]), constant=constant) for base in bases]
