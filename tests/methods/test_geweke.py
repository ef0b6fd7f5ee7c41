"""Geweke's (2004) test of the whole sampler.

Draw parameters from the prior and ratings from them, then take turns at a Gibbs sweep and at fresh ratings. If
every conditional is right, the parameters still follow the prior, and so every statistic keeps its mean.
"""

import dataclasses

import numpy as np
import pytest
from scipy import special, stats

from pmfkit.backends import NOISE_WIDTHS, Latents
from pmfkit.backends.cpu import CpuBackend
from pmfkit.data.sparse import Sparse
from pmfkit.likelihoods import noise, tails
from pmfkit.likelihoods.continuous import Continuous
from pmfkit.likelihoods.gaussian import Gaussian
from pmfkit.likelihoods.ordinal import Ordinal
from pmfkit.likelihoods.scale import Scale
from pmfkit.methods.gibbs.sampler import Chain, ChainSide, Sampler
from pmfkit.priors import hierarchical

RATED = np.array([[1, 1, 1, 1], [1, 0, 0, 0], [0, 1, 1, 0], [0, 0, 0, 0], [1, 1, 0, 1]], bool)
USERS, ITEMS = np.nonzero(RATED)
SIZE, TURNS, LIMIT = 3, 4, 4.2
CUTS = np.array([-0.5, 0.75])
LIKELIHOODS = {
    "gaussian": Gaussian(Scale()),
    "ordinal": Ordinal(Scale(), np.arange(3.0), CUTS[None]),
    "continuous": Continuous(Scale(limits=tuple(CUTS)), (-1.0, 1.0), censored=True),
}
"""The last one is censored at both ends, with heavy tails on the noise and on the rows."""


@pytest.fixture(autouse=True)
def common_tails(monkeypatch):
    """Under the real prior, ten ratings would hardly ever have the wider noise."""
    monkeypatch.setattr(tails, "PRIOR", np.array([2.0, 1.0, 1.0, 0.5]))


def row_weights(count, rng):
    index = int(rng.integers(len(noise.SHAPES)))
    weights = rng.gamma(noise.SHAPES[index], 1 / noise.SHAPES[index], count).astype(np.float32)
    return noise.RowNoise(weights, weights, index)


def prior_side(design, heavy_tailed, rng):
    scale, count = rng.gamma(hierarchical.SCALE_SHAPE, 1 / hierarchical.SCALE_RATE), len(design.features)
    precision = stats.wishart.rvs(SIZE + hierarchical.EXTRA_FREEDOM, np.eye(SIZE) / scale, random_state=rng)
    root, shrinkage = np.linalg.cholesky(np.linalg.inv(precision)), np.array([1, rng.exponential(1 / design.rates[1])])
    coefficients = rng.standard_normal((3, SIZE)) @ root.T / np.sqrt(shrinkage[design.groups])[:, None]
    firmness, offsets = row_weights(count, rng) if heavy_tailed else None, rng.standard_normal((count, SIZE)) @ root.T
    rows = design.features @ coefficients + (offsets / np.sqrt(firmness.weights)[:, None] if firmness else offsets)
    prior = hierarchical.Hyperparameters(precision, coefficients, shrinkage, scale)
    return ChainSide(rows.astype(np.float32), prior, row_weights(count, rng), firmness)


def means_and_stds(chain):
    (u, tau), (v, rho) = ((s.rows[i], s.noise.weights[i]) for s, i in zip(chain.sides, (USERS, ITEMS), strict=True))
    return (u[:, :-1] * v[:, :-1]).sum(axis=1) + u[:, -1] + v[:, -1], (chain.level.precision * tau * rho) ** -0.5


def simulated_targets(name, chain, rng):
    means, stds = means_and_stds(chain)
    if name == "continuous":
        return rng.normal(means, stds * rng.choice(NOISE_WIDTHS, len(means), p=chain.parameters)).clip(*CUTS)
    return CUTS.searchsorted(rng.normal(means, stds)) if name == "ordinal" else rng.normal(means, stds)


def fit_statistics(name, chain, targets):
    means, stds = means_and_stds(chain)
    if name == "gaussian":
        return [np.mean(((targets - means) / stds) ** 2)]
    places = targets if name == "ordinal" else (targets > CUTS[0]).astype(int) + (targets >= CUTS[1])
    edges = np.array([-np.inf, *CUTS, np.inf])
    found = [np.mean(special.ndtr((edges[places + 1] - means) / stds) - special.ndtr((edges[places] - means) / stds))]
    return found if name == "ordinal" else [*found, *chain.parameters, np.log(np.abs(targets - means) / stds).mean()]


def statistics(name, chain, designs, targets):
    found = [np.log(chain.level.precision), np.log(chain.level.rate), *fit_statistics(name, chain, targets)]
    for side, design in zip(chain.sides, designs, strict=True):
        prior, root = side.prior, np.linalg.cholesky(side.prior.precision)
        found += [np.log(prior.scale), np.log(prior.shrinkage[1]), np.linalg.slogdet(prior.precision * prior.scale)[1]]
        squares = np.mean(((side.rows - design.features @ prior.coefficients) @ root) ** 2, axis=1)
        found += [np.mean(squares * (side.firmness.weights if side.firmness else 1)), np.log(side.rows**2).mean()]
        found += [np.mean((prior.coefficients @ root) ** 2 * prior.shrinkage[design.groups, None])]
        for own in filter(None, (side.noise, side.firmness)):
            found += [own.shape_index, np.mean(noise.SHAPES[own.shape_index] * (own.weights - 1) ** 2)]
            found += [own.weights.mean()]
    return found


def worst_z_score(name, replicates):
    rng = np.random.default_rng(0)
    tables = [np.column_stack([np.ones(count), rng.standard_normal((count, 2))]) for count in RATED.shape]
    designs = [
        hierarchical.Design(table.astype(np.float32), np.array([0, 1, 1]), np.array([1, 0.5]), 1) for table in tables
    ]
    offsets = np.append(0, RATED.sum(axis=1).cumsum())
    backend = CpuBackend(Sparse(offsets, ITEMS.astype(np.int32), np.zeros(len(ITEMS), np.float32), None, 4), 1)
    sample, changes = backend.sample(np.arange(len(ITEMS))), []
    gibbs = Sampler(backend, designs, (True, True), LIKELIHOODS[name], sample)
    for _ in range(replicates):
        rate, sides = rng.gamma(0.5), [prior_side(design, name == "continuous", rng) for design in designs]
        parameters = {"gaussian": np.empty(0), "ordinal": CUTS, "continuous": rng.dirichlet(tails.PRIOR)}[name]
        chain = Chain(sides, noise.NoiseLevel(rng.gamma(0.5, 1 / rate), rate), parameters)
        for turn in range(TURNS):
            sample.values[:] = backend.matrix(0).values[:] = targets = simulated_targets(name, chain, rng)
            backend.matrix(1).values[:] = targets[np.lexsort((USERS, ITEMS))]
            if turn == 0:
                before = statistics(name, chain, designs, targets)
            gibbs.sweep(chain, rng)
        changes.append(np.subtract(statistics(name, chain, designs, targets), before))
    return np.abs(np.mean(changes, axis=0) / stats.sem(changes)).max()


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_the_sampler_leaves_the_joint_distribution_alone(name):
    assert worst_z_score(name, 1500) < LIMIT


def spoiled(change):
    """The row conditional, with some of its fields changed."""
    return (
        CpuBackend,
        "solve",
        lambda solve: lambda b, side, c, **rest: solve(b, side, dataclasses.replace(c, **change(c)), **rest),
    )


def far_out(solution):
    return dataclasses.replace(solution, distances=2 * solution.distances)


BREAKAGES = {
    "wishart": ("gaussian", hierarchical, "wishart_roots", lambda root: lambda scale, n, rng: root(scale, n + 1, rng)),
    "rows": ("gaussian", *spoiled(lambda c: {"precision": 1.25 * c.precision})),
    "row noise": ("gaussian", noise.RowNoiseSampler, "draw", lambda draw: lambda s, old, e, r: draw(s, old, 2 * e, r)),
    "ordinal latents": ("ordinal", *spoiled(lambda c: {"latents": Latents(CUTS + 0.8, is_ordinal=True)})),
    "censoring": ("continuous", *spoiled(lambda c: {"latents": dataclasses.replace(c.latents, cuts=9 * CUTS)})),
    "noise widths": ("continuous", *spoiled(lambda c: {"latents": Latents(CUTS, False, c.latents.shares[::-1])})),
    "shares": ("continuous", tails, "draw_shares", lambda draw: lambda old, e, *rest: draw(old, 2 * e, *rest)),
    "far rows": (
        "continuous",
        CpuBackend,
        "solve",
        lambda solve: lambda *given, **rest: far_out(solve(*given, **rest)),
    ),
}


@pytest.mark.parametrize("broken", BREAKAGES)
def test_a_broken_conditional_is_caught(broken, monkeypatch):
    name, owner, attribute, spoil = BREAKAGES[broken]
    monkeypatch.setattr(owner, attribute, spoil(getattr(owner, attribute)))
    assert worst_z_score(name, 500) > LIMIT
