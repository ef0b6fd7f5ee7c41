"""A few sweeps of the sampler, which are enough to compare likelihoods on held-out ratings."""

import numpy as np

from pmfkit.backends import SIDES, USERS, Sample
from pmfkit.inference.gibbs.sampler import Sampler
from pmfkit.inference.run import Task
from pmfkit.likelihoods.base import Likelihood, Scores
from pmfkit.priors.hierarchical import Design

_BLOCK, _MOST_BLOCKS, _KEPT = 7, 10, 12
_FALLING = 1.3
_SAMPLE = 5000


def short_fit(task: Task, held: Sample, rank: int) -> tuple[Likelihood, Scores]:
    """A few sweeps of Bayesian PMF, and their scores of the `held` pairs."""
    backend, likelihood, rng = task.backend, task.likelihood, np.random.default_rng([task.seed, 5])
    ones = [np.ones((len(backend.counts(side)), 1), np.float32) for side in SIDES]
    designs = [Design(table, np.zeros(1, np.int64), np.ones(1), backend.threads) for table in ones]
    count = int(backend.counts(USERS).sum())
    sample = backend.sample(np.sort(rng.choice(count, min(count, _SAMPLE), replace=False)))
    sampler = Sampler(backend, designs, (True, True), likelihood, sample)
    chain, drawn, noise = sampler.start(rank, True, True, rng), [], np.zeros(len(held.values))
    before = 0.0
    for block in range(_MOST_BLOCKS):  # Burn-in lasts while the noise falls: the right warp may have none at all.
        for age in range(_BLOCK * block, _BLOCK * (block + 1)):
            sampler.sweep(chain, rng, sampler.held(age + 1, _BLOCK * (block + 1)))
        if chain.level.precision < _FALLING * before:
            break
        before = chain.level.precision
    for _ in range(_KEPT):
        sampler.sweep(chain, rng)
        users, items = chain.sides
        drawn.append(held.scores([users.rows, items.rows]))
        noise += users.noise.variances[held.users] * items.noise.variances[held.items] / chain.level.precision
    noise /= _KEPT * (1 if held.weights is None else held.weights)
    table = np.array(drawn, np.float64)
    scores = Scores(table.mean(axis=0), noise + table.var(axis=0, ddof=1), held.users, noise)
    return likelihood.with_parameters(chain.parameters), scores
