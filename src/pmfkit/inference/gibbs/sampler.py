"""One sweep of the Gibbs sampler. Users and items are the same code with the sides swapped."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from pmfkit.backends import SIDES, Backend, Conditional, Sample
from pmfkit.kernels.placement import on_host
from pmfkit.likelihoods.base import Likelihood
from pmfkit.likelihoods.noise import LEAST_VARIANCE, NoiseLevel, RowNoise, RowNoiseSampler
from pmfkit.priors import hierarchical
from pmfkit.priors.hierarchical import Design, Hyperparameters

RELAXATION = -0.6
"""Successive draws of a row fall on opposite sides of its mean, so the average settles several times sooner."""

_WARM_UP, _WARM_UP_FOR_TAILS, _FIRMING = 3, 9, 5
_START_SPREAD = 0.1
_START_PRECISION = 15.0


@dataclass(frozen=True)
class Held:
    """What a sweep leaves as it is."""

    precision: bool = False
    """The prior's. Rows start as noise, and what was learned from them would only lock that in."""
    noise: bool = False
    """Each row's and each rating's. Until a far row has been fitted, its ratings could pass for noise for good."""
    firmness: bool = False
    """After burn-in, drawing it often gains nothing."""


_NOTHING = Held()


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
        self._backend = backend
        self._designs = [replace(design, features=backend.placed(design.features)) for design in designs]
        self._counts = counts = [backend.placed(backend.counts(side).astype(np.float32)) for side in SIDES]
        self._count = int(backend.counts(0).sum())
        self._noise = [RowNoiseSampler(counts[side]) if row_noise[side] else None for side in SIDES]
        # A row's distance from its prior's mean is like the squares of as many residuals as the row has numbers.
        self._firmness = functools.cache(lambda side, size: RowNoiseSampler(np.full_like(counts[side], size)))

    def held(self, age: int, burn_in: int, is_fresh: bool = True) -> Held:
        """In this sweep of a chain's life, counted from 1."""
        trusted = max(_WARM_UP, min(_WARM_UP_FOR_TAILS * self._likelihood.has_heavy_tails, burn_in - 1))
        warming = is_fresh and age <= _WARM_UP
        return Held(warming, is_fresh and age <= trusted, warming or (age > burn_in and age % _FIRMING > 0))

    def start(self, rank: int, biases: bool, heavy_tailed_prior: bool, rng: np.random.Generator) -> Chain:
        sides = []
        # Censoring hides how far the scores spread, and a prior that starts too firm can lock them at zero.
        precision = _START_PRECISION * self._likelihood.share_seen(self._sample.values)
        for design in self._designs:
            rows = _START_SPREAD * rng.standard_normal((len(design.features), rank + 1), np.float32)
            rows[:, rank] = 0
            rows = self._backend.placed(rows)
            prior = Hyperparameters.initial(design, rank + biases, precision)
            firmness = RowNoise.initial(rows) if heavy_tailed_prior else None
            sides.append(ChainSide(rows, prior, RowNoise.initial(rows), firmness))
        return Chain(sides, NoiseLevel(), self._likelihood.first_parameters(self._sample.values))

    def move(self, chain: Chain, rows: list[np.ndarray], noise_variance: float, rng: np.random.Generator) -> None:
        """Put a new chain where an earlier fit ended."""
        chain.level = NoiseLevel(1 / noise_variance)
        for side, table, design in zip(chain.sides, rows, self._designs, strict=True):
            side.rows = self._backend.placed(table)
            for hold_precision in True, False:  # B first, or it would be over-relaxed from zero.
                _draw_prior(side, design, rng, hold_precision)

    def sweep(self, chain: Chain, rng: np.random.Generator, held: Held = _NOTHING) -> list[np.ndarray]:
        """Advance `chain`. Returns each side's conditional means, which average with less noise than draws."""
        if len(chain.parameters) and not held.noise:
            (users, items), sample = chain.sides, self._sample
            user_weights, item_weights = on_host((users.noise.weights[sample.users], items.noise.weights[sample.items]))
            precisions = chain.level.precision * user_weights * item_weights
            precisions = precisions if sample.weights is None else precisions * sample.weights
            rows = [users.rows, items.rows]
            chain.parameters = self._likelihood.next_parameters(chain.parameters, sample, rows, precisions, rng)
        return [self._half_sweep(chain, side, rng, held) for side in SIDES]

    def _half_sweep(self, chain: Chain, side: int, rng: np.random.Generator, held: Held) -> np.ndarray:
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
            relaxation=0.0 if held.precision else RELAXATION,
            previous=own.rows,
            latents=self._likelihood.latents(chain.parameters, held.noise),
            key=int(rng.integers(2**63)),
        )
        # Given the other side's rows, its prior and this side's rows are independent, so neither waits for the other.
        prior = functools.partial(_draw_prior, other, self._designs[1 - side], rng, held.precision)
        solution = self._backend.solve(side, conditional, meanwhile=[prior])
        means, own.rows = solution.rows
        least = LEAST_VARIANCE * chain.level.precision * float(other.noise.weights.mean())
        squares = np.maximum(solution.errors / own.noise.weights, least * self._counts[side])
        if (noise := self._noise[side]) and not held.noise:
            own.noise = noise.draw(own.noise, squares, rng)
        if own.firmness is not None and not held.firmness:
            own.firmness = self._firmness(side, len(own.prior.precision)).draw(own.firmness, solution.distances, rng)
            own.gram = None
        total = np.sum(own.noise.weights * squares, dtype=np.float64) / chain.level.precision
        chain.level = chain.level.draw(float(total), self._count, rng)
        return means


def _draw_prior(side: ChainSide, design: Design, rng: np.random.Generator, hold_precision: bool) -> None:
    weights = np.ones_like(side.noise.weights) if side.firmness is None else side.firmness.weights
    side.gram = design.gram(weights) if side.gram is None else side.gram
    side.prior = hierarchical.draw(side.prior, design, side.rows, weights, side.gram, rng, hold_precision)
