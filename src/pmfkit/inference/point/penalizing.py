"""The prior of a point estimate, put together from its parts before each sweep."""

import dataclasses
import math

import numpy as np

from pmfkit.backends import ITEMS, SIDES, USERS, Backend
from pmfkit.backends.cpu import local
from pmfkit.inference.options import ALS, SGD
from pmfkit.priors import penalties
from pmfkit.priors.penalties import Penalty

Factors = list[np.ndarray]


@dataclasses.dataclass
class Strengths:
    """In standardised units."""

    factors: list[float]
    """λ for each side."""
    biases: list[float]
    noise: float
    """The σ² that learned variances are measured against."""


class Penalizer:
    """Re-estimates whatever the prior learns from the rows. Like a sweep, that can only lower the objective."""

    def __init__(self, method: ALS | SGD, backend: Backend) -> None:
        self._method, self._backend = method, backend
        self._per_rating = method.regularization_per_rating is not None
        self._pooling = penalties.Pooling(local(backend).by_user) if method.constrained else None

    def renewed(
        self, rows: Factors, old: list[Penalty], strengths: Strengths, sparse: bool
    ) -> tuple[Factors, list[Penalty]]:
        """`old` is empty before the first sweep. Until `sparse`, a prior that makes zeros is only a Gaussian."""
        method, values = self._method, None
        if old and isinstance(method, ALS) and method.nonnegative:
            if method.prior == "gaussian":
                rows = penalties.rescaled(rows, self._weights(strengths.factors))
        elif (
            old
            and isinstance(method, ALS)
            and method.prior in ("gaussian", "ard", "nuclear")
            and not method.constrained
        ):
            rows, values = penalties.balanced(rows, self._weights(strengths.factors), self._backend.threads)
            if sparse and method.prior != "gaussian":
                rows, values = penalties.pruned(rows, values)
        rank, laplace = rows[USERS].shape[1] - 1, sparse and method.prior == "laplace"
        priors = [
            Penalty.fixed(rank, factors, min(bias, factors), self._per_rating, laplace)
            for factors, bias in zip(strengths.factors, strengths.biases, strict=True)
        ]
        if sparse and method.prior == "ard" and values is not None:
            return rows, penalties.relevance(priors, values, sum(map(len, rows)), strengths.noise)
        if self._pooling:
            before = old[USERS] if old else priors[USERS]
            pooled = np.zeros_like(rows[ITEMS]) if before.pooled is None else before.pooled
            targets = rows[USERS] if before.mean is None else rows[USERS] - before.mean.astype(np.float32)
            pooled = self._pooling.improved(pooled, targets)
            means, squares = self._pooling.means(pooled), self._pooling.ratio * np.square(pooled).sum(axis=0)
            priors[USERS] = dataclasses.replace(priors[USERS], pooled=pooled, means=means, pooled_squares=squares)
        if old and method.prior in ("spherical", "diagonal"):
            spherical = method.prior == "spherical"
            priors = [penalties.adapted(priors[side], rows[side], strengths.noise, spherical) for side in SIDES]
        return rows, priors

    def _weights(self, lambdas: list[float]) -> list[np.ndarray | float]:
        """How much each row's squares cost, relative to the other side's."""
        counts = [self._backend.counts(side) if self._per_rating else 1.0 for side in SIDES]
        return [counts[side] * math.sqrt(lambdas[side] / lambdas[1 - side]) for side in SIDES]
