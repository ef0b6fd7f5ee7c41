"""Priors for point estimates. Each is a penalty on the rows, with parameters that may be re-estimated.

A penalty is the negative log of a prior, times the noise variance σ². It is minimised and never drawn from, so these
are not `Prior`s. Like those, they end in a `RowPrior`.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from pmfkit.backends import SIDES, Backend
from pmfkit.data.sparse import Sparse

NEGLIGIBLE = 1e-6
"""A dimension that adds less than this to a rating's standard deviation counts as gone."""

_HYPERPRIOR_ROWS = 1.0  # The hyperprior on learned variances counts as this many rows for each real one.
_MEAN_ROWS = 0.05  # The hyperprior on a learned mean counts as this many rows at zero for each real one.
_RIDGE_UNDER_L1 = 1e-6  # The row kernel needs a positive precision, even where the penalty is only L1.
_CONJUGATE_STEPS = 3


@dataclass(frozen=True)
class Penalty:
    """The penalty on one side's rows x_i:  Σ_i n_i · ½ Σ_k precision_k (x_ik − m_ik)² + l1 ‖factors‖₁ + constant.

    n_i is 1, or the row's count of ratings if `per_rating`. m_i is the row's prior mean.
    """

    precision: np.ndarray
    """A number for each factor, and then one for the bias."""
    per_rating: bool = False
    l1: float = 0.0
    mean: np.ndarray | None = None
    """The part of m_i that all rows share, if it is learned."""
    pooled: np.ndarray | None = None
    """Constrained PMF's vector for each item. Their mean over the items that a user rated is the rest of m_i."""
    pooled_squares: np.ndarray | None = None
    """What `pooled` adds to each column's sum of squares, since those vectors are penalised too."""
    means: np.ndarray | None = None
    """Every m_i as (rows, rank + 1), or as one row if they are all the same. None stands for zeros."""
    constant: float = 0.0
    """What the prior's own parameters add to the objective."""

    @classmethod
    def fixed(cls, rank: int, factors: float, bias: float, per_rating: bool, laplace: bool) -> Penalty:
        """A penalty that learns nothing, with one λ for the `factors` and one for the `bias`."""
        ridge, l1 = (_RIDGE_UNDER_L1 * factors, factors) if laplace else (factors, 0.0)
        return cls(np.append(np.full(rank, ridge), bias), per_rating, l1)

    def value(self, rows: np.ndarray, counts: np.ndarray) -> float:
        """The penalty on these `rows`, which have these `counts` of ratings."""
        offsets = rows if self.means is None else rows - self.means
        squares = np.square(offsets) @ self.precision.astype(np.float32)
        if self.per_rating:
            squares = squares * counts
        value = float(squares.sum(dtype=np.float64)) / 2
        if self.pooled_squares is not None:
            value += self.pooled_squares @ self.precision / 2
        absolutes = np.abs(rows[:, :-1]).sum(dtype=np.float64) if self.l1 else 0.0
        return float(value + self.constant + self.l1 * absolutes)


def bias_variances(backend: Backend) -> list[float]:
    """How much of the unit variance of centred ratings lies between users, and how much between items.

    Each is the method-of-moments estimate of a one-way analysis of variance, with groups of unequal sizes.
    """
    variances = []
    for side in SIDES:
        counts, sums = backend.counts(side), backend.sums(side)
        ratings, freedom = counts.sum(), np.count_nonzero(counts) - 1
        squares_between = (sums**2 / counts.clip(1)).sum() - sums.sum() ** 2 / ratings
        # The expectation of `squares_between` is freedom + slope · variance.
        slope = ratings - (counts**2.0).sum() / ratings - freedom
        variance = (squares_between - freedom) / max(slope, 1)
        variances.append(float(np.clip(variance, 0.01, 0.8)))
    return variances


def bias_penalties(between: list[float], noise: float | None = None) -> list[float]:
    """The λ of each side's biases, σ²/σ_bias², given the variances `between` rows from `bias_variances`.

    Where certain users rate certain items, both sides claim the same variance. A measured `noise`, the error
    that biases alone leave, corrects that.
    """
    noise = max(1 - sum(between), 0.1) if noise is None else noise
    real_share = float(np.clip((1 - noise) / sum(between), 0.25, 1))
    return [noise / (real_share * variance) for variance in between]


def adapted(base: Penalty, rows: np.ndarray, noise: float, spherical: bool) -> Penalty:
    """The penalty whose mean and variances are their mode given the `rows`, under a hyperprior centred on `base`.

    Without a hyperprior, the joint mode would have all factors zero and a variance of zero. A `spherical` prior has
    one variance for all factors. The bias keeps the variance of `base`.
    """
    pooled_means = 0.0 if base.means is None else base.means
    offsets = rows - pooled_means
    mean = offsets.mean(axis=0, dtype=np.float64) / (1 + _MEAN_ROWS)
    squares = np.square(offsets).mean(axis=0, dtype=np.float64) - (1 + _MEAN_ROWS) * mean**2
    if base.pooled_squares is not None:
        squares += base.pooled_squares / len(rows)
    variances = squares[:-1].clip(0)
    if spherical and len(variances):
        variances[:] = variances.mean()

    # Each factor's new precision, as a multiple of that of `base`.
    ratios = (1 + _HYPERPRIOR_ROWS) / (_HYPERPRIOR_ROWS + variances * base.precision[:-1] / noise)
    precision = base.precision * np.append(ratios, 1)
    variance_costs = _HYPERPRIOR_ROWS * (ratios - 1) - (1 + _HYPERPRIOR_ROWS) * np.log(ratios)
    mean_cost = _MEAN_ROWS * precision @ mean**2
    return dataclasses.replace(
        base,
        precision=precision,
        mean=mean,
        means=np.atleast_2d(mean + pooled_means).astype(np.float32),
        constant=len(rows) * float(noise * variance_costs.sum() + mean_cost) / 2,
    )


def automatic_relevance(bases: list[Penalty], singular_values: np.ndarray, rows: int, noise: float) -> list[Penalty]:
    """Both sides' penalties, under which each dimension's prior variance is its mean square over all `rows`.

    The factors must be balanced, so that a dimension's sum of squares on each side is its singular value. It then
    survives only if it is stronger than noise of variance `noise` could make it. The biases keep the λ of `bases`.
    """
    precision = noise * rows / (2 * singular_values)
    log_variances = np.log(singular_values / (NEGLIGIBLE * rows))
    constant = noise * rows * float(log_variances.sum() - len(singular_values)) / 4
    return [Penalty(np.append(precision, base.precision[-1]), constant=constant) for base in bases]


class Pooling:
    """Constrained PMF: a user's prior mean is the mean of learned vectors w_k over the items that they rated."""

    def __init__(self, by_user: Sparse) -> None:
        self._averaging = by_user.averaging()
        self.ratio = 1 / max(1.0, float(np.median(np.diff(by_user.offsets))))
        """The vectors' λ over the users'. With it, the median user's pooled part and own part vary as much."""
        squares = np.bincount(by_user.indexes, self._averaging.data**2, by_user.columns)
        self._normal_diagonal = (squares + self.ratio).astype(np.float32)[:, None]

    def means(self, pooled: np.ndarray) -> np.ndarray:
        """Each user's mean of the `pooled` vectors of the items that they rated."""
        return self._averaging @ pooled

    def improved(self, pooled: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """`pooled` after a few conjugate-gradient steps toward the ridge regression of `targets` on who rated what."""
        from scipy.sparse.linalg import LinearOperator, cg

        def operator(function: Any) -> Any:
            """SciPy solves for a vector, so a function of the table of vectors must take and give it flat."""
            shape = pooled.size, pooled.size
            return LinearOperator(shape, lambda w: function(w.reshape(pooled.shape)).ravel(), dtype=np.float32)

        normal = operator(lambda w: self._averaging.T @ self.means(w) + np.float32(self.ratio) * w)
        jacobi = operator(lambda w: w / self._normal_diagonal)
        right = (self._averaging.T @ targets).ravel()
        solution, _ = cg(normal, right, pooled.ravel(), maxiter=_CONJUGATE_STEPS, M=jacobi)
        return solution.reshape(pooled.shape)
