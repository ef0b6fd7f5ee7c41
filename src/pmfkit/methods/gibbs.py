"""A Gibbs run: burn in, average until the predictions settle, and keep a small posterior."""

import math
from dataclasses import dataclass, field

import numpy as np

from pmfkit.backends import SIDES, Backend
from pmfkit.dense import by_blocks
from pmfkit.likelihoods.noise import SHAPES, expected_variance
from pmfkit.methods import spectrum
from pmfkit.methods.averaging import Average, rotation
from pmfkit.methods.chain import WARM_UP, Chain, Sampler
from pmfkit.methods.convergence import GOOD_ERROR, TOLERABLE_ERROR, Probe, Trace
from pmfkit.methods.exposure import fit_exposure
from pmfkit.methods.options import Gibbs
from pmfkit.posterior import Exposure, FeatureMap, Posterior, RowPrior, Rows, Step
from pmfkit.priors import features
from pmfkit.priors.hierarchical import Design
from pmfkit.scale import Scale

_BLOCK = 10
_FEWEST_KEPT = 90  # Shorter batches hide the slowest changes, in the priors.
_MOST_KEPT = 300
_MOST_SWEEPS = 1000
_SPECTRUM_DRAWS = 8


def draws_kept(rows: int) -> int:
    """Draws are most of a model's size. Small data can afford more, and its intervals lean on them more."""
    return 128 if rows <= 500 else 32 if rows <= 4000 else 16


@dataclass
class GibbsState:
    chain: Chain
    sweep: int = 0
    average: Average = field(default_factory=Average)
    trace: Trace = field(default_factory=Trace)
    noise_sum: float = 0.0
    """Of the noise variance over the open block."""
    noise_before: float = math.inf
    """The noise variance as burn-in ended."""
    falling: bool = False
    error: float = math.inf
    finished: bool = False


class GibbsRun:
    def __init__(self, method: Gibbs, backend: Backend, scale: Scale, seed: int) -> None:
        self._method, self._unit, self._seed, self._threads = method, scale.unit, seed, backend.threads
        self._counts = [backend.counts(side) for side in SIDES]
        self._draws = draws_kept(sum(map(len, self._counts)))
        self._limit = method.sweeps or (method.burn_in or 0) + _MOST_SWEEPS
        self._burn_in = min(_BLOCK, self._limit // 3) if method.burn_in is None else method.burn_in

        self._exposure: Exposure | None = None
        self._maps: tuple[FeatureMap, FeatureMap] | None = None
        tables = [np.ones((len(counts), 1), np.float32) for counts in self._counts]
        if method.exposure_features:
            self._exposure = fit_exposure(backend, seed)
            sides = list(zip(self._exposure.vectors, self._counts, strict=True))
            self._maps = features.learn(*sides[0]), features.learn(*sides[1])
            tables = [features.features(self._maps[side], *sides[side]) for side in SIDES]
        self._designs = [Design(table, np.arange(table.shape[1]).clip(0, 1), self._threads) for table in tables]

        rng = np.random.default_rng([seed, 1])
        self._probe = Probe(self._counts, rng)
        self._sampler = Sampler(backend, self._designs, (method.user_noise, method.item_noise))
        self.state = GibbsState(self._sampler.start(method.rank, method.biases, rng))

    def step(self) -> Step:
        state, chain = self.state, self.state.chain
        state.sweep += 1
        rng = np.random.default_rng([self._seed, 2, state.sweep])
        means = self._sampler.sweep(chain, rng, warming=state.sweep <= WARM_UP)
        noise = self._mean_noise(1 / chain.level.precision, [side.noise.variances for side in chain.sides])
        if state.sweep <= self._burn_in:
            state.noise_before = noise
        else:
            state.noise_sum += noise
            state.average.add(chain, means, self._draws, self._threads)
            if state.average.block_sweeps == _BLOCK or state.sweep == self._limit:
                self._end_block()
        return Step(
            stage="sampling" if state.average.sweeps else "burn-in",
            sweep=state.sweep,
            total=self._expected_sweeps(),
            noise_std=self._unit * math.sqrt(noise),
            monte_carlo_error=state.error if math.isfinite(state.error) else None,
        )

    def _mean_noise(self, level: float, row_variances: list[np.ndarray]) -> float:
        """The noise variance of a typical rating."""
        means = (np.average(v, weights=counts) for v, counts in zip(row_variances, self._counts, strict=True))
        return level * float(math.prod(means))

    def _end_block(self) -> None:
        state, trace = self.state, self.state.trace
        trace.noise_variances.append(state.noise_sum / state.average.block_sweeps)
        state.noise_sum = 0.0
        trace.scores.append(self._probe.scores(state.average.close_block(self._threads)))
        trace.drawn_scores.append(self._probe.scores([side.rows for side in state.chain.sides]))
        state.falling = trace.is_falling(state.noise_before, int(self._counts[0].sum()))
        if state.falling and self._method.burn_in is None and 5 * state.sweep <= 4 * self._limit:
            state.average, state.trace, state.noise_before = Average(), Trace(), trace.noise_variances[-1]
        state.error = state.trace.error()
        state.finished = state.sweep >= self._expected_sweeps()

    def _expected_sweeps(self) -> int:
        state = self.state
        if self._method.sweeps:
            return self._method.sweeps
        kept = state.average.sweeps - state.average.block_sweeps
        needed = kept * state.error / GOOD_ERROR if math.isfinite(state.error) else 100
        blocks = math.ceil(max(min(needed, _MOST_KEPT), _FEWEST_KEPT, self._draws) / _BLOCK)
        return min(max(state.sweep - state.average.sweeps, self._burn_in) + _BLOCK * blocks, self._limit)

    def doubt(self) -> str | None:
        """Why the finished run has not converged, if it has not."""
        if self.state.falling:
            return "the noise was still falling"
        if math.isinf(self.state.error):
            return "that is too few to tell how precise the average is"
        if self.state.error > TOLERABLE_ERROR:
            return f"a longer run could lower the RMSE by about {self.state.error:.0%}"
        return None

    def result(self) -> Posterior:
        average, threads = self.state.average, self._threads
        turns = [rotation([r.astype(np.float32) for r in d.rows], average.means, threads) for d in average.draws]
        (users, user_prior), (items, item_prior) = (self._side(side, turns) for side in SIDES)
        level = average.noise_variance / average.sweeps
        noise = self._mean_noise(level, [users.noise[:-1], items.noise[:-1]])
        some = [draw.rows for draw in average.draws[:: math.ceil(len(average.draws) / _SPECTRUM_DRAWS)]]
        spreads = spectrum.spreads(average.means, some, self._counts, noise, self._method.biases, threads)
        return Posterior((users, items), (user_prior, item_prior), level, spreads, self._exposure, self._maps)

    def _side(self, side: int, turns: list[np.ndarray]) -> tuple[Rows, RowPrior]:
        """One side's rows and prior, with each kept draw rotated into line with the mean."""
        average, (count, width) = self.state.average, self.state.average.means[side].shape
        size = self._method.rank + self._method.biases
        pairs = [(draw, turn[:size, :size]) for draw, turn in zip(average.draws, turns, strict=True)]
        covariance = np.mean([t.T @ np.linalg.inv(d.precisions[side]) @ t for d, t in pairs], axis=0)
        coefficients = np.array([d.coefficients[side] @ t for d, t in pairs])
        # Doubt about the coefficients is doubt about a new row too.
        light = self._designs[side].features[features.lightest(self._counts[side])][:2000]
        predicted = light @ coefficients
        unsure = (predicted - predicted.mean(axis=0)).reshape(-1, size)
        covariance += unsure.T @ unsure / len(unsure)
        cold = predicted.mean(axis=0)
        cold_covariance = covariance + (cold - cold.mean(axis=0)).T @ (cold - cold.mean(axis=0)) / len(cold)

        means = np.zeros((count + 1, width), np.float32)
        means[:-1], means[-1, :size] = average.means[side], cold.mean(axis=0)
        draws = np.zeros((count + 1, width, self._draws), np.float16)
        draws[-1, :size] = means[-1, :size, None] + matched_deviations(cold_covariance, self._draws)

        def fill(block: slice) -> None:
            turned = np.array([d.rows[side][block] for d in average.draws], np.float32) @ np.float32(turns)
            draws[block] = turned[np.arange(self._draws) % len(turned)].transpose(1, 2, 0)

        by_blocks(fill, count, self._threads)
        shape = None
        if (self._method.user_noise, self._method.item_noise)[side]:
            shape = float(SHAPES[self.state.chain.sides[side].noise.shape_index])
        noise = np.append(average.row_variances[side] / average.sweeps, expected_variance(shape, 0, 0) if shape else 1)
        prior = RowPrior(np.linalg.inv(covariance), coefficients.mean(axis=0), shape)
        return Rows(means, draws, noise.astype(np.float32)), prior


def matched_deviations(covariance: np.ndarray, count: int) -> np.ndarray:
    """(size, count) deviations with this covariance: exactly so along the count − 1 widest axes.

    Random ones would make every unknown id's interval too wide or too narrow together.
    """
    variances, axes = np.linalg.eigh(covariance)
    waves = 1 + np.arange(len(variances))[::-1] % (count - 1)
    cosines = np.cos(np.pi * np.outer(waves, np.arange(count) + 0.5) / count)
    return (axes * np.sqrt(variances.clip(0) * 2 * (count - 1) / count)) @ cosines
