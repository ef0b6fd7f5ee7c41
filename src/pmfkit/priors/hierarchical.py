"""The default prior on one side's rows x_i, which is itself learned.

    x_i ~ N(Bᵀf_i, Λ⁻¹)                 f_i starts with a 1, so B's first row is the common mean
    B's row r ~ N(0, (κ_g Λ)⁻¹)         one κ for each group g of features; 1 for the first row
    Λ ~ Wishart(I/ψ, K + 8)             κ_g ~ Gamma(1, rate_g)        ψ ~ Gamma(2, 3)

The eight extra degrees of freedom give the rows a finite variance, which tiny data needs. Learning ψ lets the
unused dimensions of clean data shrink away. Row i's precision is in fact s_i Λ, with s_i ~ Gamma(a, a) as for a
row's noise. That gives the prior heavy tails: some tastes are stronger, and a row far from the rest is signal.
"""

from dataclasses import dataclass

import numpy as np

from pmfkit.kernels.dense import weighted_cross

EXTRA_FREEDOM = 8
SCALE_SHAPE, SCALE_RATE = 2.0, 3.0

RELAXATION = -0.8
"""B and short rows hold each other in place. Over-relaxing both gets them there in half the sweeps."""

_JITTER = 1e-5  # The moments are float32 sums, and must stay positive definite.


@dataclass(frozen=True, eq=False)
class Design:
    """A side's features, (rows, f) in float32, and the group of each column. Group 0 is the column of ones."""

    features: np.ndarray
    groups: np.ndarray
    rates: np.ndarray
    threads: int

    def gram(self, weights: np.ndarray) -> np.ndarray:
        """Σ weights[i] · f fᵀ"""
        return weighted_cross(self.features, weights, [self.features], self.threads)


@dataclass(frozen=True)
class Hyperparameters:
    precision: np.ndarray
    """Λ"""
    coefficients: np.ndarray
    """B"""
    shrinkage: np.ndarray
    """κ, by group"""
    scale: float
    """ψ"""

    @classmethod
    def initial(cls, design: Design, size: int, precision: float) -> "Hyperparameters":
        coefficients = np.zeros((len(design.groups), size))
        return cls(precision * np.eye(size), coefficients, np.ones(len(design.rates)), 1.0)


def draw(
    old: Hyperparameters,
    design: Design,
    rows: np.ndarray,
    firmness: np.ndarray,
    gram: np.ndarray,
    rng: np.random.Generator,
    hold_precision: bool,
) -> Hyperparameters:
    """Λ, B, κ and ψ, each from its conditional. `firmness` is the rows' s, and `gram` the design's under that.

    One Cholesky factor holds the whole regression: of the features, what they explain, and what is left.
    """
    (count, size), freedom = old.coefficients.shape, len(old.precision) + EXTRA_FREEDOM
    moments = np.zeros((count + size, count + size))  # Only the lower triangle is read.
    moments[:count, :count] = gram
    moments[count:] = weighted_cross(rows, firmness, [design.features, rows], design.threads)[:size, : count + size]
    ridges = np.append(old.shrinkage[design.groups], np.full(size, old.scale))
    factor = np.linalg.cholesky(moments + np.diag(ridges + _JITTER * moments.diagonal()))
    pull, center = factor[:count, :count].T, factor[count:, :count].T
    offsets = pull @ old.coefficients - center  # Given Λ, each row of these is N(0, Λ⁻¹).
    if hold_precision:
        root = np.linalg.cholesky(old.precision)
    else:
        scatter = factor[count:, count:] @ factor[count:, count:].T + offsets.T @ offsets
        root = wishart_roots(np.linalg.cholesky(scatter), freedom + len(design.features) + count, rng)
    noise, a = np.linalg.solve(root.T, rng.standard_normal((size, count))).T, 0 if hold_precision else RELAXATION
    coefficients = np.linalg.solve(pull, center + a * offsets + (1 - a**2) ** 0.5 * noise)

    squares = np.bincount(design.groups, np.square(coefficients @ root).sum(axis=1))
    shrinkage = rng.standard_gamma(1 + size * np.bincount(design.groups) / 2) / (design.rates + squares / 2)
    shrinkage[0] = 1
    scale = rng.standard_gamma(SCALE_SHAPE + size * freedom / 2) / (SCALE_RATE + np.square(root).sum() / 2)
    return Hyperparameters(root @ root.T, coefficients, shrinkage, old.scale if hold_precision else scale)


def wishart_roots(factors: np.ndarray, freedom: float | np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """R, where R Rᵀ ~ Wishart((L Lᵀ)⁻¹, freedom), for each factor L of a stack, by Bartlett's decomposition."""
    bartlett, diagonal = np.tril(rng.standard_normal(factors.shape), -1), np.arange(factors.shape[-1])
    bartlett[..., diagonal, diagonal] = np.sqrt(rng.chisquare(np.asarray(freedom)[..., None] - diagonal))
    return np.linalg.solve(factors.mT, bartlett)
