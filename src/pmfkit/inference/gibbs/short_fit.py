"""Fits that only predict held-out ratings: a few sweeps to compare likelihoods, and a whole run to calibrate one."""

import dataclasses

import numpy as np

from pmfkit.backends import USERS, Sample
from pmfkit.data.holdout import at_random
from pmfkit.inference.gibbs.prior_choice import featureless_priors
from pmfkit.inference.gibbs.run import GibbsRun
from pmfkit.inference.gibbs.sampler import Chain, Sampler
from pmfkit.inference.options import Gibbs
from pmfkit.inference.run import Task
from pmfkit.kernels import pairs
from pmfkit.likelihoods.base import Likelihood, Scores

_BLOCK = 7  # Sweeps of burn-in between two looks at the noise.
_MOST_BLOCKS = 10
_FALLING = 1.3  # The noise is still falling if a block multiplies its precision by this much.
_KEPT = 12  # Sweeps after burn-in.
_SAMPLE = 5000  # Ratings from which the likelihood learns its parameters.


def short_fit(task: Task, held: Sample, rank: int, is_plain: bool) -> tuple[Likelihood, Scores]:
    """Fit Bayesian PMF briefly. Returns the likelihood with its learned parameters, and the `held` pairs' scores.

    If it `is_plain`, it has one noise level and a Gaussian prior, and so stands in for a point estimate.
    """
    backend, likelihood = task.backend, task.likelihood
    rng = np.random.default_rng([task.seed, 5])
    ratings = int(backend.counts(USERS).sum())
    sample = backend.sample(at_random(ratings, _SAMPLE, rng))
    priors = featureless_priors(backend, heavy_tails=not is_plain)
    sampler = Sampler(backend, priors, (not is_plain, not is_plain), likelihood, sample)
    chain = sampler.start(rank, biases=True, rng=rng)
    _burn_in(sampler, chain, rng)

    drawn, noise = [], np.zeros(len(held.values))
    for _ in range(_KEPT):
        sampler.sweep(chain, rng)
        users, items = chain.sides
        drawn.append(held.scores(chain.rows))
        noise += users.noise.variances[held.users] * items.noise.variances[held.items] / chain.level.precision
    noise /= _KEPT * (1 if held.weights is None else held.weights)
    table = np.array(drawn, np.float64)
    scores = Scores(table.mean(axis=0), noise + table.var(axis=0, ddof=1), held.users, noise)
    return likelihood.with_parameters(chain.parameters), scores


def full_fit(task: Task, held: Sample, method: Gibbs) -> tuple[Likelihood, Scores]:
    """Do as `short_fit` does, but by `method` itself, which stops as soon as it settles."""
    if not method.is_brief:
        method = dataclasses.replace(method, sweeps=None, burn_in=None)
    run = GibbsRun(dataclasses.replace(method, chains=1), task)
    while not run.state.finished:
        run.step()
    model = run.result().rating_model
    assert model is not None
    users, items = model.rows
    variances = np.empty(len(held.values), np.float32)
    pairs.variances(users.bits, items.bits, users.draws.shape[2], held.users, held.items, variances)
    noise = model.noise_variance * users.noise[held.users] * items.noise[held.items]
    noise /= 1 if held.weights is None else held.weights
    return model.likelihood, Scores(held.scores([users.means, items.means]), variances + noise, held.users, noise)


def _burn_in(sampler: Sampler, chain: Chain, rng: np.random.Generator) -> None:
    """Sweep for as long as the noise falls. That can be long, since the right warp may leave no noise at all."""
    precision_before = 0.0
    for block in range(_MOST_BLOCKS):
        end = _BLOCK * (block + 1)
        for age in range(end - _BLOCK + 1, end + 1):
            sampler.sweep(chain, rng, sampler.held(age, burn_in=end))
        if chain.level.precision < _FALLING * precision_before:
            return
        precision_before = chain.level.precision
