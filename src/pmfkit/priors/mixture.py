"""A Gaussian mixture as the prior on the rows u_i of a dense table, each of which has a label k.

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
    """One draw of the mixture's parameters."""

    weights: np.ndarray
    """π, each component's share of the rows."""
    means: np.ndarray
    """μ, as (components, rank)."""
    roots: np.ndarray
    """Each component's R, where Λ = R Rᵀ."""
    shrinkage: float
    """κ, which draws the components' means together."""
    freedom: float
    """ν, which draws their precisions together."""

    @classmethod
    def standard(cls, rank: int) -> Mixture:
        """The mixture whose only component is N(0, I)."""
        return cls(np.ones(1), np.zeros((1, rank)), np.eye(rank)[None], 1.0, rank)


def draw(old: Mixture, rows: np.ndarray, labels: np.ndarray, components: int, rng: np.random.Generator) -> Mixture:
    """One Gibbs step given the rows and their labels: ν with the components integrated out, then Λ, μ, κ and π."""
    rank, counts = rows.shape[1], np.bincount(labels, minlength=components)
    parts = np.split(rows[labels.argsort(kind="stable")].astype(np.float64), counts.cumsum()[:-1])
    sums = np.array([part.sum(axis=0) for part in parts])
    precision_scales = (counts + old.shrinkage)[:, None]  # Given Λ_k, the precision of μ_k is this times Λ_k.
    centers = sums / precision_scales
    scatters = np.array([part.T @ part for part in parts]) - sums[:, :, None] * centers[:, None]
    freedom, factors = _draw_freedom(old.freedom, scatters, counts, rng)

    roots = wishart_roots(factors, freedom + rank + 1 + counts, rng)
    deviations = np.linalg.solve(roots.mT, rng.standard_normal((components, rank, 1)))[:, :, 0]
    means = centers + deviations / np.sqrt(precision_scales)

    squares = np.square(means[:, None] @ roots).sum()
    shrinkage = rng.standard_gamma(1 + means.size / 2) / (_SHRINKAGE_RATE + squares / 2)
    return Mixture(rng.dirichlet(_CONCENTRATION + counts), means, roots, shrinkage, freedom)


def _draw_freedom(
    old: float, scatters: np.ndarray, counts: np.ndarray, rng: np.random.Generator
) -> tuple[float, np.ndarray]:
    """A Metropolis step on log ν. Returns ν, and the Cholesky factors of νI + each component's scatter."""
    from scipy.special import gammaln

    rank = scatters.shape[1]

    def log_evidence(freedom: float) -> tuple[float, np.ndarray]:
        factors = np.linalg.cholesky(scatters + freedom * np.eye(rank))
        # The evidence is a ratio of two Wisharts' normalisers: after the rows are seen, and before.
        before, steps = freedom + rank + 1, np.arange(rank)
        after = (before + counts)[:, None]
        posterior = gammaln((after - steps) / 2) - after * np.log(factors.diagonal(axis1=1, axis2=2))
        prior = gammaln((before - steps) / 2) - before / 2 * np.log(freedom)
        return (posterior - prior).sum(), factors

    new = old * np.exp(_FREEDOM_STEP * rng.standard_normal())
    old_evidence, old_factors = log_evidence(old)
    new_evidence, new_factors = log_evidence(new)
    is_in_range = _FREEDOM_RANGE[0] < new / rank < _FREEDOM_RANGE[1]
    if is_in_range and old_evidence - new_evidence < rng.standard_exponential():
        return new, new_factors
    return old, old_factors
