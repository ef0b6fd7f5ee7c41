"""One sweep of the Gibbs sampler. Users and items are the same code with the sides swapped."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from pmfkit.backends import SIDES, Backend, Sample, Solution
from pmfkit.likelihoods.base import Likelihood
from pmfkit.likelihoods.noise import LEAST_VARIANCE, NoiseLevel
from pmfkit.priors.base import Prior, PriorState
from pmfkit.priors.precision_scales import PrecisionScales, ScaleSampler

RELAXATION = -0.6
"""Successive draws of a row fall on opposite sides of its mean, so the average settles several times sooner."""

_WARM_UP = 3  # Sweeps in which a chain that began as noise learns little but its rows.
_WARM_UP_FOR_TAILS = 9  # Heavy-tailed noise is held for longer, since it can explain any rating away.
_PER_ROW_PERIOD = 5  # After burn-in, a prior's per-row parameters are drawn once in so many sweeps.
_START_SPREAD = 0.1
_START_PRECISION = 15.0


@dataclass(frozen=True)
class Held:
    """Which parameters a sweep leaves as they are."""

    prior_precision: bool = False
    """Rows start as noise, and a precision that was learned from them would only lock that in."""
    prior_per_row: bool = False
    """Whatever the prior has for each row. After burn-in, drawing that in every sweep gains nothing."""
    noise: bool = False
    """Each row's noise and each rating's. Until a far row is fitted, its ratings could pass for noise for good."""


_NOTHING = Held()


@dataclass
class ChainSide:
    """The present draw of all that belongs to the users, or to the items."""

    rows: np.ndarray
    prior: PriorState
    noise: PrecisionScales
    """What the noise precision of each row's ratings is multiplied by."""


@dataclass
class Chain:
    """The present draw of everything in the model."""

    sides: list[ChainSide]
    level: NoiseLevel
    parameters: np.ndarray
    """The likelihood's own parameters, such as the cuts between stars."""

    @property
    def rows(self) -> list[np.ndarray]:
        return [side.rows for side in self.sides]

    @property
    def rank(self) -> int:
        return self.sides[0].rows.shape[1] - 1


class Sampler:
    """Starts and advances chains. It holds only what is fixed for a fit, so several chains can share it."""

    def __init__(
        self,
        backend: Backend,
        priors: list[Prior],
        row_noise: tuple[bool, bool],
        likelihood: Likelihood,
        sample: Sample,
    ) -> None:
        """`row_noise` says for each side whether its rows have noise levels of their own.

        The likelihood learns its parameters from a `sample` of the ratings.
        """
        self._backend, self._priors = backend, priors
        self._likelihood, self._sample = likelihood, sample
        self._counts = [backend.counts(side).astype(np.float32) for side in SIDES]
        self._ratings = int(backend.counts(0).sum())
        self._noise_samplers = [ScaleSampler(self._counts[side]) if row_noise[side] else None for side in SIDES]

    def start(self, rank: int, biases: bool, rng: np.random.Generator) -> Chain:
        """A new chain, with small random factors."""
        # Censoring hides how far the scores spread, and a prior that starts too narrow can lock them at zero.
        censored = 0 if self._sample.bounds is None else np.count_nonzero(self._sample.bounds)
        precision = _START_PRECISION * (1 - censored / (len(self._sample.values) + 1))
        sides = []
        for prior, counts in zip(self._priors, self._counts, strict=True):
            rows = _START_SPREAD * rng.standard_normal((len(counts), rank + 1), np.float32)
            rows[:, rank] = 0
            sides.append(ChainSide(rows, prior.start(rank + biases, precision), PrecisionScales.initial(rows)))
        return Chain(sides, NoiseLevel(), self._likelihood.first_parameters(self._sample.values))

    def move(self, chain: Chain, rows: list[np.ndarray], noise_variance: float, rng: np.random.Generator) -> None:
        """Put a new chain at the rows and the noise with which an earlier fit ended."""
        chain.level = NoiseLevel(1 / noise_variance)
        for side in SIDES:
            chain.sides[side].rows = rows[side]
            # The prior's mean starts at zero, and must find the rows before their spread about it is measured.
            self._draw_prior(chain, side, rng, hold_precision=True)
            self._draw_prior(chain, side, rng, hold_precision=False)

    def held(self, age: int, burn_in: int, is_fresh: bool = True) -> Held:
        """What to hold in sweep number `age` of a chain, counted from 1. A fresh chain is one that was not moved."""
        noise_warm_up = _WARM_UP
        if self._likelihood.has_heavy_tails:
            noise_warm_up = max(_WARM_UP, min(_WARM_UP_FOR_TAILS, burn_in - 1))
        is_warming = is_fresh and age <= _WARM_UP
        is_skipped = age > burn_in and age % _PER_ROW_PERIOD > 0
        return Held(
            prior_precision=is_warming, prior_per_row=is_warming or is_skipped, noise=is_fresh and age <= noise_warm_up
        )

    def sweep(self, chain: Chain, rng: np.random.Generator, held: Held = _NOTHING) -> list[np.ndarray]:
        """Advance `chain`. Returns each side's conditional means, which average with less noise than draws."""
        if not held.noise:
            self._draw_likelihood_parameters(chain, rng)
        means = []
        for side in SIDES:
            solution = self._draw_rows_and_other_prior(chain, side, rng, held)
            squares = self._squared_errors(chain, side, solution)
            if not held.noise:
                self._draw_row_noise(chain, side, squares, rng)
            if not held.prior_per_row:
                self._draw_prior_per_row(chain, side, solution.distances, rng)
            self._draw_noise_level(chain, side, squares, rng)
            means.append(solution.rows[0])
        return means

    def _draw_likelihood_parameters(self, chain: Chain, rng: np.random.Generator) -> None:
        if not len(chain.parameters):
            return
        (users, items), sample = chain.sides, self._sample
        user_weights = users.noise.weights[sample.users]
        item_weights = items.noise.weights[sample.items]
        precisions = chain.level.precision * user_weights * item_weights
        if sample.weights is not None:
            precisions = precisions * sample.weights
        chain.parameters = self._likelihood.next_parameters(chain.parameters, sample, chain.rows, precisions, rng)

    def _draw_rows_and_other_prior(self, chain: Chain, side: int, rng: np.random.Generator, held: Held) -> Solution:
        """Given the other side's rows, its prior and this side's rows are independent, so they are drawn at once."""
        own, other = chain.sides[side], chain.sides[1 - side]
        conditional = replace(
            self._priors[side].conditional(own.prior, other.rows),
            row_weights=chain.level.precision * own.noise.weights,
            other_weights=other.noise.weights,
            draws=1,
            relaxation=0.0 if held.prior_precision else RELAXATION,
            previous=own.rows,
            latents=self._likelihood.latents(chain.parameters, held.noise),
            key=int(rng.integers(2**63)),
        )
        draw_other_prior = functools.partial(self._draw_prior, chain, 1 - side, rng, held.prior_precision)
        solution = self._backend.solve(side, conditional, meanwhile=[draw_other_prior])
        own.rows = solution.rows[1]
        return solution

    def _draw_prior(self, chain: Chain, side: int, rng: np.random.Generator, hold_precision: bool) -> None:
        own = chain.sides[side]
        own.prior = self._priors[side].draw_shared(own.prior, own.rows, rng, hold_precision)

    def _draw_prior_per_row(self, chain: Chain, side: int, distances: np.ndarray, rng: np.random.Generator) -> None:
        own = chain.sides[side]
        own.prior = self._priors[side].draw_per_row(own.prior, distances, rng)

    def _squared_errors(self, chain: Chain, side: int, solution: Solution) -> np.ndarray:
        """Each row's sum of squared residuals, weighted by all of their noise precision but the row's own scale."""
        own, other = chain.sides[side], chain.sides[1 - side]
        least = LEAST_VARIANCE * chain.level.precision * float(other.noise.weights.mean())
        return np.maximum(solution.errors / own.noise.weights, least * self._counts[side])

    def _draw_row_noise(self, chain: Chain, side: int, squares: np.ndarray, rng: np.random.Generator) -> None:
        if sampler := self._noise_samplers[side]:
            own = chain.sides[side]
            own.noise = sampler.draw(own.noise, squares, rng)

    def _draw_noise_level(self, chain: Chain, side: int, squares: np.ndarray, rng: np.random.Generator) -> None:
        total = np.sum(chain.sides[side].noise.weights * squares, dtype=np.float64) / chain.level.precision
        chain.level = chain.level.draw(float(total), self._ratings, rng)
