"""A Gibbs run: burn in, average until the predictions settle, and keep a small posterior."""

import math
from dataclasses import dataclass, field

import numpy as np

from pmfkit.backends import SIDES
from pmfkit.data.holdout import at_random
from pmfkit.errors import warn
from pmfkit.inference import memory
from pmfkit.inference.gibbs import growth
from pmfkit.inference.gibbs.averaging import Average, pooled
from pmfkit.inference.gibbs.convergence import GOALS, TOLERABLE_ERROR, TRACED_PAIRS, Probe, Trace, mixing_problem
from pmfkit.inference.gibbs.prior_choice import choose_prior
from pmfkit.inference.gibbs.result import Result, draws_kept, typical_noise
from pmfkit.inference.gibbs.sampler import Chain, Sampler
from pmfkit.inference.options import USUAL_RANK, Gibbs
from pmfkit.inference.posterior import Parts, Step
from pmfkit.inference.run import TOO_FEW, Task
from pmfkit.kernels.placement import on_host
from pmfkit.ranking import exposure

_BLOCK = 10
_FEWEST_KEPT = 30  # Shorter batches hide the slowest changes, in the priors.
_MOST_SWEEPS = 1000
_SAMPLE = 30_000


@dataclass
class GibbsState:
    chains: list[Chain]
    averages: list[Average]
    born: int
    """The last sweep before these chains began."""
    burn_in: int
    """The last sweep of it, as far as is known."""
    sweep: int
    trace: Trace = field(default_factory=Trace)
    noise_sum: float = 0.0
    """Of the noise variance over the open block."""
    noise_before: float = math.inf
    """The noise variance as burn-in ended."""
    falling: bool = False
    error: float = math.inf
    finished: bool = False

    def fits(self, start: "GibbsState") -> bool:
        def shapes(chain: Chain) -> list[object]:
            """Apart from the rank, which may have grown."""
            found: list[object] = [chain.parameters.shape]
            for side in chain.sides:
                found += [len(side.rows), side.rows.dtype, side.noise.weights.shape, side.noise.weights.dtype]
                found += [size - chain.rank for size in (*side.rows.shape[1:], *side.prior.precision.shape)]
            return found

        return list(map(shapes, self.chains)) == list(map(shapes, start.chains))


class GibbsRun:
    def __init__(self, method: Gibbs, task: Task) -> None:
        backend, self._method, self._task, self._threads = task.backend, method, task, task.backend.threads
        self._counts = [backend.counts(side) for side in SIDES]
        self._shares = [backend.placed((counts / counts.sum()).astype(np.float32)) for counts in self._counts]
        self._draws = draws_kept(sum(map(len, self._counts)))
        self._limit = method.sweeps or (method.burn_in or 0) + _MOST_SWEEPS
        self._learns_rank = method.rank is None and method.burn_in is None and not method.is_brief

        self._exposure = None
        if method.exposure_features or any(cells is not None for cells in task.attributes):
            self._exposure = exposure.fit_exposure(backend, task.seed, min(exposure.SWEEPS, 1 + self._limit // 10))
        self._priors = [choose_prior(method, task, self._exposure, side) for side in SIDES]

        rng, ratings = np.random.default_rng([task.seed, 1]), int(self._counts[0].sum())
        self._probe = Probe(self._counts, rng)
        self._sample = backend.sample(at_random(ratings, _SAMPLE, rng))
        row_noise = method.user_noise, method.item_noise
        self._sampler = Sampler(backend, self._priors, row_noise, task.likelihood, self._sample)
        rank = growth.FIRST_RANK if self._learns_rank or task.start else USUAL_RANK
        rank = max(rank, task.start.rank if task.start else 0)
        self.state = self._started(rank if method.rank is None else method.rank, 0, rng)

    def _started(self, rank: int, sweep: int, rng: np.random.Generator) -> GibbsState:
        """New chains. A higher rank takes nothing from the lower one's: dimensions that join late never catch up."""
        method, start = self._method, self._task.start
        chains = [self._sampler.start(rank, method.biases, rng) for _ in range(method.chains)]
        if start is not None:
            for chain in chains:
                rows = start.over(on_host([side.rows for side in chain.sides]))
                self._sampler.move(chain, rows, start.noise_variance, rng)
        usual = min(_BLOCK // 2 if start else _BLOCK, 2 * self._limit // 5)
        burn_in = usual if method.burn_in is None else method.burn_in
        return GibbsState(chains, [Average() for _ in chains], sweep, sweep + burn_in, sweep)

    def step(self) -> Step:
        state, first = self.state, self.state.averages[0]
        state.sweep += 1
        rng, noises = np.random.default_rng([self._task.seed, 2, state.sweep]), []
        held = self._sampler.held(state.sweep - state.born, state.burn_in - state.born, self._task.start is None)
        for number, (chain, average) in enumerate(zip(state.chains, state.averages, strict=True)):
            means = self._sampler.sweep(chain, rng, held)
            noises.append(
                typical_noise(1 / chain.level.precision, [s.noise.variances for s in chain.sides], self._shares)
            )
            if state.sweep > state.burn_in:
                average.add(chain, means, 1 if number else self._draws, self._threads)
        noise = float(np.mean(noises))
        if state.sweep <= state.burn_in:
            state.noise_before = noise
        else:
            state.noise_sum += noise
            scores = [self._probe.scores([side.rows for side in chain.sides], TRACED_PAIRS) for chain in state.chains]
            state.trace.add_sweep(np.column_stack([np.sqrt(noises), scores]))
            if first.block_sweeps == _BLOCK or state.sweep == self._limit:
                self._end_block(rng)
        state = self.state
        return Step(
            stage="sampling" if state.averages[0].sweeps else "burn-in",
            sweep=state.sweep,
            total=self._expected_sweeps(),
            noise_std=self._task.likelihood.score_unit * math.sqrt(noise),
            monte_carlo_error=state.error if math.isfinite(state.error) else None,
        )

    def _end_block(self, rng: np.random.Generator) -> None:
        state, trace = self.state, self.state.trace
        trace.noise_variances.append(state.noise_sum / state.averages[0].block_sweeps)
        state.noise_sum = 0.0
        means = [self._probe.scores(average.close_block(self._threads)) for average in state.averages]
        trace.scores.append(np.add.reduce(means) / len(means))
        trace.drawn_scores.append(self._probe.scores([side.rows for side in state.chains[0].sides]))
        state.falling = trace.is_falling(state.noise_before, int(self._counts[0].sum()))
        if state.falling and self._method.burn_in is None and 5 * state.sweep <= 4 * self._limit:
            state.averages, state.trace = [Average() for _ in state.chains], Trace()
            state.burn_in, state.noise_before = state.sweep, trace.noise_variances[-1]
        elif self._learns_rank and len(trace.scores) == 1 and 2 * state.sweep <= self._limit:
            self._grow(rng)
        self.state.error = self.state.trace.error()
        self.state.finished = state.sweep >= self._expected_sweeps()

    def _grow(self, rng: np.random.Generator) -> None:
        state, method = self.state, self._method
        noise, draw = state.trace.noise_variances[-1], [side.rows for side in state.chains[0].sides]
        rank = growth.next_rank(state.averages[0].means, draw, self._counts, noise, method.biases, self._threads)
        if rank == (old := state.chains[0].rank):
            return
        size = memory.for_rows(sum(map(len, self._counts)), method, rank)
        if memory.has_room(size) and self._task.backend.has_room(size):
            self.state = self._started(rank, state.sweep, rng)
        else:
            warn(f"the rank stays at {old}: {rank} would predict better, but there is too little memory for it")

    def _expected_sweeps(self) -> int:
        state, average = self.state, self.state.averages[0]
        if self._method.sweeps:
            return self._method.sweeps
        kept = average.sweeps - average.block_sweeps
        needed = [min(kept * state.error / goal, most) for goal, most in GOALS if math.isfinite(state.error)]
        blocks = math.ceil(max(*needed, _FEWEST_KEPT, self._draws) / _BLOCK)
        return min(state.burn_in + _BLOCK * blocks, self._limit)

    def convergence_problem(self) -> str | None:
        if self.state.falling:
            return "the noise was still falling"
        if math.isinf(self.state.error):
            return f"{TOO_FEW} how precise the average is"
        if self.state.error > TOLERABLE_ERROR:
            return f"a longer run could lower the RMSE by about {self.state.error:.0%}"
        return mixing_problem(self.trace()) if self._method.chains > 1 else None

    def trace(self) -> np.ndarray:
        assert self.state.trace.sweeps is not None
        return self.state.trace.sweeps

    def result(self) -> Parts:
        chain, average = on_host((self.state.chains[0], pooled(self.state.averages, self._threads)))
        return Result(self._method, self._task, chain, average, self._priors, self._sample).parts(self._exposure)
