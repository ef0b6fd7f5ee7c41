"""Geweke's (2004) test of the whole sampler.

Draw parameters from the prior and ratings from them, then take turns at a Gibbs sweep and at fresh ratings. If
every conditional is right, the parameters still follow the prior, and so every statistic keeps its mean.

An ordinal model's inner cuts are estimated and not drawn, so they keep their distribution only as the ratings grow
many. They have a case of their own, with thousands of ratings.
"""

import dataclasses

import numpy as np
import pytest
from scipy import special, stats

from pmfkit.backends import NOISE_WIDTHS, Latents
from pmfkit.backends.cpu import CpuBackend
from pmfkit.data.sparse import Sparse
from pmfkit.inference.gibbs.sampler import Chain, ChainSide, Sampler
from pmfkit.kernels import latent
from pmfkit.likelihoods import noise, tails
from pmfkit.likelihoods.continuous import Continuous
from pmfkit.likelihoods.ordinal import Ordinal
from pmfkit.likelihoods.scale import Scale
from pmfkit.priors import hierarchical
from pmfkit.priors.design import Design
from pmfkit.priors.precision_scales import SHAPES, PrecisionScales, ScaleSampler

RATED = np.array([[1, 1, 1, 1], [1, 0, 0, 0], [0, 1, 1, 0], [0, 0, 0, 0], [1, 1, 0, 1]], bool)
USERS, ITEMS = np.nonzero(RATED)
SIZE, TURNS, LIMIT = 3, 4, 4.2
CUTS = np.array([-0.5, 0.75])
LIKELIHOODS = {
    "gaussian": Continuous(Scale()),
    "ordinal": Ordinal(Scale(), np.arange(3.0), CUTS[None]),
    "continuous": Continuous(Scale(limits=tuple(CUTS)), (-1.0, 1.0), censored=True),
}
"""The last one is censored at both ends, with heavy tails on the noise and on the rows."""


@pytest.fixture(autouse=True)
def common_tails(monkeypatch):
    """Under the real prior, ten ratings would hardly ever have the wider noise."""
    monkeypatch.setattr(tails, "PRIOR", np.array([2.0, 1.0, 1.0, 0.5]))


def precision_scales(count, rng):
    index = int(rng.integers(len(SHAPES)))
    weights = rng.gamma(SHAPES[index], 1 / SHAPES[index], count).astype(np.float32)
    return PrecisionScales(weights, weights, index)


def prior_side(design, heavy_tailed, rng):
    ridge, count = rng.gamma(hierarchical.RIDGE_SHAPE, 1 / hierarchical.RIDGE_RATE), len(design.features)
    precision = stats.wishart.rvs(SIZE + hierarchical.EXTRA_FREEDOM, np.eye(SIZE) / ridge, random_state=rng)
    root, shrinkage = np.linalg.cholesky(np.linalg.inv(precision)), np.array([1, rng.exponential(1 / design.rates[1])])
    coefficients = rng.standard_normal((3, SIZE)) @ root.T / np.sqrt(shrinkage[design.groups])[:, None]
    scales = precision_scales(count, rng) if heavy_tailed else None
    offsets = rng.standard_normal((count, SIZE)) @ root.T
    rows = design.features @ coefficients + (offsets / np.sqrt(scales.weights)[:, None] if scales else offsets)
    prior = hierarchical.HierarchicalState(precision, coefficients, shrinkage, ridge, scales)
    return ChainSide(rows.astype(np.float32), prior, precision_scales(count, rng))


def means_and_stds(chain, pairs=(USERS, ITEMS)):
    (u, tau), (v, rho) = ((s.rows[i], s.noise.weights[i]) for s, i in zip(chain.sides, pairs, strict=True))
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
        found += [np.log(prior.ridge), np.log(prior.shrinkage[1]), np.linalg.slogdet(prior.precision * prior.ridge)[1]]
        squares = np.mean(((side.rows - design.features @ prior.coefficients) @ root) ** 2, axis=1)
        found += [np.mean(squares * (prior.scales.weights if prior.scales else 1)), np.log(side.rows**2).mean()]
        found += [np.mean((prior.coefficients @ root) ** 2 * prior.shrinkage[design.groups, None])]
        for own in filter(None, (side.noise, prior.scales)):
            found += [own.shape_index, np.mean(own.shape * (own.weights - 1) ** 2)]
            found += [own.weights.mean()]
    return found


def sampler_of(rated, likelihood, rng):
    """The sampler, its designs, and a function that gives it other targets."""
    users, items = np.nonzero(rated)
    tables = [np.column_stack([np.ones(count), rng.standard_normal((count, 2))]) for count in rated.shape]
    designs = [Design(table.astype(np.float32), np.array([0, 1, 1]), np.array([1, 0.5])) for table in tables]
    offsets, zeros = np.append(0, rated.sum(axis=1).cumsum()), np.zeros(len(items), np.float32)
    backend = CpuBackend(likelihood.encoded(Sparse(offsets, items.astype(np.int32), zeros, None, rated.shape[1])), 1)
    sample = backend.sample(np.arange(len(items)))

    def observe(targets):
        sample.values[:] = backend.matrix(0).values[:] = targets
        backend.matrix(1).values[:] = targets[np.lexsort((users, items))]
        if sample.bounds is not None:
            sample.bounds[:] = backend.matrix(0).bounds[:] = (targets >= CUTS[1]).astype(int) - (targets <= CUTS[0])
            backend.matrix(1).bounds[:] = sample.bounds[np.lexsort((users, items))]

    priors = [hierarchical.HierarchicalPrior(design, backend, likelihood.has_heavy_tails) for design in designs]
    return Sampler(backend, priors, (True, True), likelihood, sample), designs, observe


def worst_of(changes):
    return np.abs(np.mean(changes, axis=0) / stats.sem(changes)).max()


def worst_z_score(name, replicates):
    rng, changes = np.random.default_rng(0), []
    gibbs, designs, observe = sampler_of(RATED, LIKELIHOODS[name], rng)
    for _ in range(replicates):
        rate, sides = rng.gamma(0.5), [prior_side(design, name == "continuous", rng) for design in designs]
        parameters = {"gaussian": np.empty(0), "ordinal": CUTS, "continuous": rng.dirichlet(tails.PRIOR)}[name]
        chain = Chain(sides, noise.NoiseLevel(rng.gamma(0.5, 1 / rate), rate), parameters)
        for turn in range(TURNS):
            observe(targets := simulated_targets(name, chain, rng))
            if turn == 0:
                before = statistics(name, chain, designs, targets)
            gibbs.sweep(chain, rng)
        changes.append(np.subtract(statistics(name, chain, designs, targets), before))
    return worst_of(changes)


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


def ignoring_bounds(draw):
    return lambda *given: draw(*given[:4], np.empty(0, np.int8), *given[5:])


def far_out(solution):
    return dataclasses.replace(solution, distances=2 * solution.distances)


BREAKAGES = {
    "wishart": ("gaussian", hierarchical, "wishart_roots", lambda root: lambda scale, n, rng: root(scale, n + 1, rng)),
    "rows": ("gaussian", *spoiled(lambda c: {"precision": 1.25 * c.precision})),
    "row noise": ("gaussian", ScaleSampler, "draw", lambda draw: lambda s, old, e, r: draw(s, old, 2 * e, r)),
    "ordinal latents": ("ordinal", *spoiled(lambda c: {"latents": Latents(cuts=CUTS + 0.8)})),
    "censoring": ("continuous", latent, "draw_residuals", ignoring_bounds),
    "noise widths": ("continuous", *spoiled(lambda c: {"latents": Latents(shares=c.latents.shares[::-1])})),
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


def worst_z_score_of_cuts(replicates=200):
    """From other inner cuts, one sweep must land on those that made the ratings, wherever they lie and it began."""
    rng, rated, errors = np.random.default_rng(0), np.ones((100, 80), bool), []

    def some_cuts():
        return np.append(-1, 2 * rng.dirichlet([4, 4, 4]).cumsum() - 1)

    gibbs, designs, observe = sampler_of(rated, Ordinal(Scale(), np.arange(5.0), some_cuts()[None]), rng)
    for _ in range(replicates):
        true, start = some_cuts(), some_cuts()
        chain = Chain([prior_side(design, False, rng) for design in designs], noise.NoiseLevel(4.0, 1.0), start)
        # The prior's own rows often put no rating between the cuts. Only beside skewed scores does the noise matter.
        for side in chain.sides:
            side.rows = 0.4 * (rng.standard_exponential(side.rows.shape, np.float32) - 1)
        observe(true.searchsorted(rng.normal(*means_and_stds(chain, np.nonzero(rated)))))
        gibbs.sweep(chain, rng)
        np.testing.assert_allclose(chain.parameters[[0, -1]], [-1, 1])
        error, lean = (chain.parameters - true)[1:-1], (start - true)[1:-1]
        errors.append([*error, *error * lean, *error * true[1:-1]])
    return worst_of(errors)


def test_the_inner_cuts_keep_their_distribution():
    assert worst_z_score_of_cuts() < LIMIT


BROKEN_CUTS = {
    "too little noise": lambda update, own, old, sample, rows, precisions, rng: update(
        own, old, sample, rows, 2 * precisions, rng
    ),
    "one noise for all": lambda update, own, old, sample, rows, precisions, rng: update(
        own, old, sample, rows, np.full_like(precisions, precisions.mean()), rng
    ),
    "a short step": lambda update, own, old, *rest: old + 0.9 * (update(own, old, *rest) - old),
}


@pytest.mark.parametrize("broken", BROKEN_CUTS)
def test_a_broken_update_of_the_cuts_is_caught(broken, monkeypatch):
    update = Ordinal.next_parameters
    monkeypatch.setattr(Ordinal, "next_parameters", lambda *given: BROKEN_CUTS[broken](update, *given))
    assert worst_z_score_of_cuts() > LIMIT
