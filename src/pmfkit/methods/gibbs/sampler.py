"""One sweep of the Gibbs sampler. Users and items are the same code with the sides swapped."""

import functools
from dataclasses import dataclass

import numpy as np

from pmfkit.backends import SIDES, Backend, Conditional, Sample
from pmfkit.likelihoods.base import Likelihood
from pmfkit.likelihoods.noise import LEAST_VARIANCE, NoiseLevel, RowNoise, RowNoiseSampler
from pmfkit.priors import hierarchical
from pmfkit.priors.hierarchical import Design, Hyperparameters
from pmfkit.threads import together

RELAXATION = -0.6
"""Successive draws of a row fall on opposite sides of its mean, so the average settles several times sooner."""

# The rows start as noise. Until they hold some signal, what is learned from them would only lock that in.
# Heavy tails would also write a far row's ratings off as noise for good, so they wait until it has been fitted.
_WARM_UP, _WARM_UP_FOR_TAILS = 3, 9
_START_SPREAD = 0.1
_START_PRECISION = 15.0


@dataclass
class ChainSide:
    rows: np.ndarray
    prior: Hyperparameters
    noise: RowNoise
    firmness: RowNoise | None = None
    """For a heavy-tailed prior, what each row's prior precision is multiplied by."""
    gram: np.ndarray | None = None
    """The design's, under that. It is most of a prior's cost, so it is kept until the firmness is next drawn."""


@dataclass
class Chain:
    sides: list[ChainSide]
    level: NoiseLevel
    parameters: np.ndarray
    """The likelihood's own."""

    @property
    def rank(self) -> int:
        return self.sides[0].rows.shape[1] - 1


class Sampler:
    def __init__(
        self,
        backend: Backend,
        designs: list[Design],
        row_noise: tuple[bool, bool],
        likelihood: Likelihood,
        sample: Sample,
    ) -> None:
        """The likelihood learns its parameters from a `sample` of the ratings."""
        self._likelihood, self._sample = likelihood, sample
        self._backend, self._designs = backend, designs
        self._counts = [backend.counts(side).astype(np.float32) for side in SIDES]
        self._count = int(backend.counts(0).sum())
        self._noise = [RowNoiseSampler(backend.counts(side)) if row_noise[side] else None for side in SIDES]
        # A row's distance from its prior's mean is like the squares of as many residuals as the row has numbers.
        self._firmness = functools.cache(lambda side, size: RowNoiseSampler(np.full(len(designs[side].features), size)))

    def warm_up(self, burn_in: int) -> int:
        """How many of a new chain's sweeps are `warming`."""
        return max(_WARM_UP, min(_WARM_UP_FOR_TAILS * self._likelihood.has_heavy_tails, burn_in - 1))

    def start(self, rank: int, biases: bool, heavy_tailed_prior: bool, rng: np.random.Generator) -> Chain:
        sides = []
        # Censoring hides how far the scores spread, and a prior that starts too firm can lock them at zero.
        precision = _START_PRECISION * self._likelihood.share_seen(self._sample.values)
        for design in self._designs:
            rows = _START_SPREAD * rng.standard_normal((len(design.features), rank + 1), np.float32)
            rows[:, rank] = 0
            prior = Hyperparameters.initial(design, rank + biases, precision)
            firmness = RowNoise.initial(len(rows)) if heavy_tailed_prior else None
            sides.append(ChainSide(rows, prior, RowNoise.initial(len(rows)), firmness))
        return Chain(sides, NoiseLevel(), self._likelihood.first_parameters(self._sample.values))

    def move(self, chain: Chain, rows: list[np.ndarray], noise_variance: float, rng: np.random.Generator) -> None:
        """Put a new chain where an earlier fit ended."""
        chain.level = NoiseLevel(1 / noise_variance)
        for side, table, design in zip(chain.sides, rows, self._designs, strict=True):
            side.rows = table
            _draw_prior(side, design, rng, warming=False)

    def sweep(
        self, chain: Chain, rng: np.random.Generator, warming: bool = False, firms: bool = True
    ) -> list[np.ndarray]:
        """Advance `chain`, and if it `firms`, the rows' firmness too.

        Returns each side's conditional means, which average with less noise than draws.
        """
        if len(chain.parameters) and not warming:
            (users, items), sample = chain.sides, self._sample
            precisions = chain.level.precision * users.noise.weights[sample.users] * items.noise.weights[sample.items]
            precisions = precisions if sample.weights is None else precisions * sample.weights
            rows = [users.rows, items.rows]
            chain.parameters = self._likelihood.next_parameters(chain.parameters, sample, rows, precisions, rng)
        return [self._half_sweep(chain, side, rng, warming, firms) for side in SIDES]

    def _half_sweep(self, chain: Chain, side: int, rng: np.random.Generator, warming: bool, firms: bool) -> np.ndarray:
        own, other, design = chain.sides[side], chain.sides[1 - side], self._designs[side]
        conditional = Conditional(
            others=other.rows,
            precision=own.prior.precision,
            features=design.features if len(design.groups) > 1 else None,
            coefficients=own.prior.coefficients,
            prior_weights=None if own.firmness is None else own.firmness.weights,
            row_weights=chain.level.precision * own.noise.weights,
            other_weights=other.noise.weights,
            draws=1,
            relaxation=0.0 if warming else RELAXATION,
            previous=own.rows,
            latents=self._likelihood.latents(chain.parameters, warming),
            key=int(rng.integers(2**63)),
        )
        # Given the other side's rows, its prior and this side's rows are independent, so neither waits for the other.
        solution, _ = together(
            lambda: self._backend.solve(side, conditional),
            lambda: _draw_prior(other, self._designs[1 - side], rng, warming),
            self._backend.threads,
        )
        means, own.rows = solution.rows
        least = LEAST_VARIANCE * chain.level.precision * float(other.noise.weights.mean())
        squares = np.maximum(solution.errors / own.noise.weights, least * self._counts[side])
        if (noise := self._noise[side]) and not warming:
            own.noise = noise.draw(own.noise, squares, rng)
        if own.firmness is not None and firms and not warming:
            own.firmness = self._firmness(side, len(own.prior.precision)).draw(own.firmness, solution.distances, rng)
            own.gram = None
        total = np.sum(own.noise.weights * squares, dtype=np.float64) / chain.level.precision
        chain.level = chain.level.draw(float(total), self._count, rng)
        return means


def _draw_prior(side: ChainSide, design: Design, rng: np.random.Generator, warming: bool) -> None:
    weights = np.ones(len(side.rows), np.float32) if side.firmness is None else side.firmness.weights
    side.gram = design.gram(weights) if side.gram is None else side.gram
    side.prior = hierarchical.draw(side.prior, design, side.rows, weights, side.gram, rng, hold_precision=warming)
