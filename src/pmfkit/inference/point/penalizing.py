"""The prior of a point estimate, put together from its parts before each sweep."""

import dataclasses
import math

import numpy as np

from pmfkit.backends import ITEMS, SIDES, USERS, Backend
from pmfkit.backends.cpu import local
from pmfkit.inference.options import ALS, SGD
from pmfkit.inference.point import balancing
from pmfkit.priors import penalties
from pmfkit.priors.penalties import Penalty, Pooling

Factors = list[np.ndarray]
"""The users' rows and the items'."""


@dataclasses.dataclass
class Strengths:
    """How strong the penalties are before anything is learned from the rows, in standardised units."""

    factors: list[float]
    """The λ of each side's factors."""
    biases: list[float]
    """The λ of each side's biases."""
    noise: float
    """The σ² that learned variances are measured against."""


class Penalizer:
    """Re-estimates whatever the prior learns from the rows. Like a sweep, that can only lower the objective."""

    def __init__(self, method: ALS | SGD, backend: Backend) -> None:
        self._method, self._backend = method, backend
        self._per_rating = method.regularization_per_rating is not None
        self._pooling = Pooling(local(backend).by_user) if method.constrained else None

    def renewed(
        self, rows: Factors, old: list[Penalty], strengths: Strengths, sparse: bool
    ) -> tuple[Factors, list[Penalty]]:
        """The rows, balanced if the method allows that, and each side's penalty for the next sweep.

        `old` has the last sweep's penalties, and is empty before the first. Until `sparse` is set, a prior that makes
        zeros acts as a plain Gaussian.
        """
        prior, singular_values = self._method.prior, None
        if old:
            rows, singular_values = self._balanced(rows, strengths, sparse)
        rank = rows[USERS].shape[1] - 1
        new = [
            Penalty.fixed(rank, factors, min(bias, factors), self._per_rating, laplace=sparse and prior == "laplace")
            for factors, bias in zip(strengths.factors, strengths.biases, strict=True)
        ]
        if sparse and prior == "ard" and singular_values is not None:
            new = penalties.automatic_relevance(new, singular_values, sum(map(len, rows)), strengths.noise)
        if self._pooling:
            new[USERS] = _with_pooled_means(new[USERS], old[USERS] if old else new[USERS], rows, self._pooling)
        if old and prior in ("spherical", "diagonal"):
            new = [penalties.adapted(new[side], rows[side], strengths.noise, prior == "spherical") for side in SIDES]
        return rows, new

    def _balanced(self, rows: Factors, strengths: Strengths, sparse: bool) -> tuple[Factors, np.ndarray | None]:
        """The same predictions at a lower penalty, and their singular values if the rows were rotated for it.

        Only ALS does this, and only under a penalty that is centred on zero and is not L1.
        """
        method = self._method
        if not isinstance(method, ALS):
            return rows, None
        if method.nonnegative:
            return balancing.rescaled(rows, self._weights(strengths)) if method.prior == "gaussian" else rows, None
        if method.constrained or method.prior not in ("gaussian", "ard", "nuclear"):
            return rows, None
        rows, singular_values = balancing.balanced(rows, self._weights(strengths), self._backend.threads)
        if sparse and method.prior != "gaussian":
            return balancing.pruned(rows, singular_values)
        return rows, singular_values

    def _weights(self, strengths: Strengths) -> balancing.Weights:
        """How much each row's squares cost, relative to the other side's."""
        counts = [self._backend.counts(side) if self._per_rating else 1.0 for side in SIDES]
        return [counts[side] * math.sqrt(strengths.factors[side] / strengths.factors[1 - side]) for side in SIDES]


def _with_pooled_means(base: Penalty, old: Penalty, rows: Factors, pooling: Pooling) -> Penalty:
    """The users' penalty `base`, centred by constrained PMF's vectors once those of `old` have been improved."""
    pooled = np.zeros_like(rows[ITEMS]) if old.pooled is None else old.pooled
    targets = rows[USERS] if old.mean is None else rows[USERS] - old.mean.astype(np.float32)
    pooled = pooling.improved(pooled, targets)
    squares = pooling.ratio * np.square(pooled).sum(axis=0)
    return dataclasses.replace(base, pooled=pooled, means=pooling.means(pooled), pooled_squares=squares)
