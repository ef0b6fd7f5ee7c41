"""The default prior on one side's rows x_i, which is itself learned.

    x_i ~ N(Bᵀf_i, Λ⁻¹)                 f_i starts with a 1, so B's first row is the common mean
    B's row r ~ N(0, (κ_g Λ)⁻¹)         one κ for each group g of features; 1 for the first row
    Λ ~ Wishart(I/ψ, K + 8)             κ_g ~ Gamma(1, rate_g)        ψ ~ Gamma(2, 3)

K is the size of a row. The eight extra degrees of freedom give the rows a finite variance, which tiny data needs.
Learning ψ lets the unused dimensions of clean data shrink away. With heavy tails, row i's precision is s_i Λ, where
s_i is its precision scale: some tastes are stronger, and a row far from the rest is signal.
"""

import functools
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pmfkit.backends import Backend, Conditional
from pmfkit.kernels.dense import cross, weighted_cross
from pmfkit.priors.base import FittedPrior, Prior, PriorState, StandIn
from pmfkit.priors.design import Design
from pmfkit.priors.precision_scales import PrecisionScales, ScaleSampler, unseen_variance
from pmfkit.priors.row_prior import RowPrior

EXTRA_FREEDOM = 8
RIDGE_SHAPE, RIDGE_RATE = 2.0, 3.0

RELAXATION = -0.8
"""B and rows with few ratings hold each other in place. Over-relaxing both lets them settle in half the sweeps."""

_JITTER = 1e-5  # The moments are float32 sums, and must stay positive definite.


@dataclass(frozen=True)
class HierarchicalState(PriorState):
    """One draw of the prior's parameters. Its `precision` is Λ."""

    coefficients: np.ndarray
    """B, with a row for each column of the design."""
    shrinkage: np.ndarray
    """κ, for each group of the design's columns."""
    ridge: float
    """ψ, which the Wishart prior adds to the diagonal of the rows' scatter."""
    scales: PrecisionScales | None = None
    """Each row's s, if the prior has heavy tails."""
    gram: np.ndarray | None = None
    """Σ s_i f_i f_iᵀ. It is most of the cost of a step, so it is kept until the scales are next drawn."""

    def for_keeping(self) -> Self:
        return replace(self, scales=None, gram=None)


class HierarchicalPrior(Prior[HierarchicalState]):
    def __init__(self, design: Design, backend: Backend, heavy_tails: bool) -> None:
        self._design, self._threads, self._heavy_tails = design, backend.threads, heavy_tails
        self._ones = ones = np.ones(len(design.features), np.float32)
        # A row's distance from its prior mean is a sum of as many squared residuals as the row has numbers.
        self._scale_sampler = functools.cache(lambda size: ScaleSampler(np.full_like(ones, size)))

    def start(self, size: int, precision: float) -> HierarchicalState:
        return HierarchicalState(
            precision=precision * np.eye(size),
            coefficients=np.zeros((len(self._design.groups), size)),
            shrinkage=np.ones(len(self._design.rates)),
            ridge=1.0,
            scales=PrecisionScales.initial(self._ones) if self._heavy_tails else None,
        )

    def conditional(self, state: HierarchicalState, others: np.ndarray) -> Conditional:
        return Conditional(
            others=others,
            precision=state.precision,
            features=self._design.features if len(self._design.groups) > 1 else None,
            coefficients=state.coefficients,
            prior_weights=None if state.scales is None else state.scales.weights,
        )

    def draw_shared(
        self, state: HierarchicalState, rows: np.ndarray, rng: np.random.Generator, hold_precision: bool
    ) -> HierarchicalState:
        """Draw Λ, B, κ and ψ in turn, each from its conditional."""
        features, (columns, size) = self._design.features, state.coefficients.shape
        weights = self._ones if state.scales is None else state.scales.weights
        gram = weighted_cross(features, weights, [features], self._threads) if state.gram is None else state.gram
        row_moments = weighted_cross(rows, weights, [features, rows], self._threads)[:size, : columns + size]
        regression = _Regression(gram, row_moments, state.shrinkage[self._design.groups], state.ridge)

        if hold_precision:
            root = np.linalg.cholesky(state.precision)
        else:
            root = regression.draw_precision_root(state.coefficients, len(rows), rng)
        relaxation = 0.0 if hold_precision else RELAXATION
        coefficients = regression.draw_coefficients(state.coefficients, root, relaxation, rng)
        shrinkage = _draw_shrinkage(coefficients, root, self._design, rng)
        ridge = _draw_ridge(root, rng)
        ridge = state.ridge if hold_precision else ridge
        return HierarchicalState(root @ root.T, coefficients, shrinkage, ridge, state.scales, gram)

    def draw_per_row(
        self, state: HierarchicalState, distances: np.ndarray, rng: np.random.Generator
    ) -> HierarchicalState:
        """Draw the rows' precision scales, if the prior has heavy tails."""
        if state.scales is None:
            return state
        scales = self._scale_sampler(len(state.precision)).draw(state.scales, distances, rng)
        return replace(state, scales=scales, gram=None)

    def fitted(
        self, last: HierarchicalState, kept: list[HierarchicalState], rotations: list[np.ndarray], stand_in: StandIn
    ) -> FittedPrior:
        design, draws = self._design, list(zip(kept, rotations, strict=True))
        covariance = np.mean([turn.T @ np.linalg.inv(state.precision) @ turn for state, turn in draws], axis=0)
        drawn_coefficients = np.array([state.coefficients @ turn for state, turn in draws])
        coefficients = drawn_coefficients.mean(axis=0)

        # Uncertain coefficients make a new row uncertain too.
        moments = cross(design.features, design.features, self._threads) / len(design.features)
        covariance += np.mean([error.T @ moments @ error for error in drawn_coefficients - coefficients], axis=0)

        # A row whose features are unknown could be like any known row, so the spread of their means is added.
        tail_shape = None if last.scales is None else last.scales.shape
        spread_of_means = coefficients[1:].T @ moments[1:, 1:] @ coefficients[1:]
        return FittedPrior(
            RowPrior(np.linalg.inv(covariance), coefficients[: design.first_attribute], tail_shape=tail_shape),
            unknown_covariance=unseen_variance(tail_shape) * covariance + spread_of_means,
            feature_map=design.feature_map,
            attributes=design.fitted_attributes(coefficients, covariance, stand_in),
        )


class _Regression:
    """The weighted ridge regression of the rows X on the features F, from which Λ and B are drawn.

    One Cholesky factor of the moments of [F, X] holds all of it. Its three blocks are Pᵀ, Cᵀ and E, where
    PᵀP = FᵀSF + diag(κ), the best B is P⁻¹C, and EEᵀ is ψI plus the scatter that the best B leaves.
    """

    def __init__(self, gram: np.ndarray, row_moments: np.ndarray, shrinkage: np.ndarray, ridge: float) -> None:
        """`gram` is FᵀSF and `row_moments` is XᵀS[F, X], where S has the rows' precision scales on its diagonal."""
        columns, size = len(gram), len(row_moments)
        moments = np.zeros((columns + size, columns + size))  # Only the lower triangle is read.
        moments[:columns, :columns] = gram
        moments[columns:] = row_moments
        ridges = np.append(shrinkage, np.full(size, ridge))
        factor = np.linalg.cholesky(moments + np.diag(ridges + _JITTER * moments.diagonal()))
        self._whitening = factor[:columns, :columns].T  # P
        self._center = factor[columns:, :columns].T  # C
        self._residual_root = factor[columns:, columns:]  # E

    def draw_precision_root(self, coefficients: np.ndarray, rows: int, rng: np.random.Generator) -> np.ndarray:
        """Draw Λ given B, and return it as R, where Λ = R Rᵀ."""
        offsets = self._offsets(coefficients)
        scatter = self._residual_root @ self._residual_root.T + offsets.T @ offsets
        freedom = len(scatter) + EXTRA_FREEDOM + rows + len(coefficients)
        return wishart_roots(np.linalg.cholesky(scatter), freedom, rng)

    def draw_coefficients(
        self, old: np.ndarray, root: np.ndarray, relaxation: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw B given Λ = root · rootᵀ. The draw has the correlation `relaxation` with the `old` one."""
        noise = np.linalg.solve(root.T, rng.standard_normal(old.T.shape)).T
        whitened = self._center + relaxation * self._offsets(old) + (1 - relaxation**2) ** 0.5 * noise
        return np.linalg.solve(self._whitening, whitened)

    def _offsets(self, coefficients: np.ndarray) -> np.ndarray:
        """PB − C, whose rows are independent and N(0, Λ⁻¹) under B's conditional."""
        return self._whitening @ coefficients - self._center


def _draw_shrinkage(coefficients: np.ndarray, root: np.ndarray, design: Design, rng: np.random.Generator) -> np.ndarray:
    """Draw each group's κ given B and Λ = root · rootᵀ. That of the common mean stays 1."""
    squares = np.bincount(design.groups, np.square(coefficients @ root).sum(axis=1))
    counts = len(root) * np.bincount(design.groups)
    shrinkage = rng.standard_gamma(1 + counts / 2) / (design.rates + squares / 2)
    shrinkage[0] = 1
    return shrinkage


def _draw_ridge(root: np.ndarray, rng: np.random.Generator) -> float:
    """Draw ψ given Λ = root · rootᵀ."""
    size, trace = len(root), np.square(root).sum()
    return rng.standard_gamma(RIDGE_SHAPE + size * (size + EXTRA_FREEDOM) / 2) / (RIDGE_RATE + trace / 2)


def wishart_roots(factors: np.ndarray, freedom: float | np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw R, where R Rᵀ ~ Wishart((L Lᵀ)⁻¹, freedom), for each factor L of a stack, by Bartlett's decomposition."""
    bartlett = np.tril(rng.standard_normal(factors.shape), -1)
    diagonal = np.arange(factors.shape[-1])
    bartlett[..., diagonal, diagonal] = np.sqrt(rng.chisquare(np.asarray(freedom)[..., None] - diagonal))
    return np.linalg.solve(factors.mT, bartlett)
