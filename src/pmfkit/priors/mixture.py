"""A Gaussian mixture as the prior on rows u_i, each of which has a label k.

    u_i ~ N(μ_k, Λ_k⁻¹)         k ~ π          π ~ Dirichlet(3, ..., 3)
    μ_k ~ N(0, (κ Λ_k)⁻¹)       Λ_k ~ Wishart(I/ν, ν + rank + 1)
    κ ~ Gamma(1, 0.1)           log ν is uniform

κ and ν say how much alike the components are. Where rows are Gaussian both grow, and the components are then one.
"""

from dataclasses import dataclass

import numpy as np

from pmfkit.priors.hierarchical import wishart_roots

_CONCENTRATION = 3.0
_SHRINKAGE_RATE = 0.1
_FREEDOM_RANGE = 1 / 8, 128  # In ranks: from components that share nothing, to ones of the same shape.
_FREEDOM_STEP = 0.4


@dataclass(frozen=True, eq=False)
class Mixture:
    weights: np.ndarray
    """π"""
    means: np.ndarray
    """μ, as (components, rank)"""
    roots: np.ndarray
    """R, where Λ = R Rᵀ"""
    shrinkage: float
    """κ"""
    freedom: float
    """ν"""

    @classmethod
    def standard(cls, rank: int) -> "Mixture":
        return cls(np.ones(1), np.zeros((1, rank)), np.eye(rank)[None], 1.0, rank)


def draw(old: Mixture, rows: np.ndarray, labels: np.ndarray, components: int, rng: np.random.Generator) -> Mixture:
    """ν with the components integrated out, then Λ, μ, κ and π, each from its conditional."""
    rank, counts = rows.shape[1], np.bincount(labels, minlength=components)
    parts = np.split(rows[labels.argsort(kind="stable")].astype(np.float64), counts.cumsum()[:-1])
    sums, precisions = np.array([part.sum(axis=0) for part in parts]), (counts + old.shrinkage)[:, None]
    scatters = np.array([part.T @ part for part in parts]) - sums[:, :, None] * (sums / precisions)[:, None]
    freedom, factors = _draw_freedom(old.freedom, scatters, counts, rng)

    roots = wishart_roots(factors, freedom + rank + 1 + counts, rng)
    deviations = np.linalg.solve(roots.mT, rng.standard_normal((components, rank, 1)))[:, :, 0]
    means = sums / precisions + deviations / np.sqrt(precisions)

    squares = np.square(means[:, None] @ roots).sum()
    shrinkage = rng.standard_gamma(1 + means.size / 2) / (_SHRINKAGE_RATE + squares / 2)
    return Mixture(rng.dirichlet(_CONCENTRATION + counts), means, roots, shrinkage, freedom)


def _draw_freedom(
    old: float, scatters: np.ndarray, counts: np.ndarray, rng: np.random.Generator
) -> tuple[float, np.ndarray]:
    """A Metropolis step on log ν. With ν come the Cholesky factors of νI + each component's scatter."""
    from scipy.special import gammaln

    rank = scatters.shape[1]

    def log_evidence(freedom: float) -> tuple[float, np.ndarray]:
        factors = np.linalg.cholesky(scatters + freedom * np.eye(rank))
        before = freedom + rank + 1
        after, steps = (before + counts)[:, None], np.arange(rank)
        terms = gammaln((after - steps) / 2) - after * np.log(factors.diagonal(axis1=1, axis2=2))
        return (terms - gammaln((before - steps) / 2) + before / 2 * np.log(freedom)).sum(), factors

    new = old * np.exp(_FREEDOM_STEP * rng.standard_normal())
    (staying, old_factors), (moving, new_factors) = log_evidence(old), log_evidence(new)
    if _FREEDOM_RANGE[0] < new / rank < _FREEDOM_RANGE[1] and staying - moving < rng.standard_exponential():
        return new, new_factors
    return old, old_factors
