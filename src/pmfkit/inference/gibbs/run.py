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
from pmfkit.ranking import exposure

_BLOCK = 10  # Sweeps between two decisions about burn-in, the rank and stopping.
_FEWEST_KEPT = 30  # Sweeps after burn-in. Fewer would hide the slowest changes, which are in the priors.
_MOST_SWEEPS = 1000
_POOLED_CHAINS, _RATINGS_IN_ALL_CHAINS = 3, 100_000
_SAMPLE = 30_000  # Ratings from which the likelihood's parameters and the unknown rows are learned.


@dataclass
class GibbsState:
    """All that changes during a run, and so all that a checkpoint holds. Sweeps are counted from the run's start."""

    chains: list[Chain]
    averages: list[Average]
    """One for each chain."""
    born: int
    """The last sweep before these chains began. New chains begin whenever the rank grows."""
    burn_in: int
    """The last sweep of burn-in. It moves on for as long as the noise keeps falling."""
    sweep: int
    trace: Trace = field(default_factory=Trace)
    noise_sum: float = 0.0
    """The sum of the noise variance over the sweeps of the open block."""
    noise_before: float = math.inf
    """The noise variance as burn-in ended."""
    falling: bool = False
    """Whether the noise was still falling in the last block."""
    error: float = math.inf
    """The share by which Monte Carlo error raises the RMSE."""
    finished: bool = False

    def fits(self, start: GibbsState) -> bool:
        """Whether the chains' tables have the shapes and types of those of `start`, apart from a rank that grew."""
        return list(map(_layout, self.chains)) == list(map(_layout, start.chains))


def _layout(chain: Chain) -> list[object]:
    """The shapes and types of a chain's tables. A size that follows the rank is given as its excess over the rank."""
    layout: list[object] = [chain.parameters.shape]
    for side in chain.sides:
        layout += [len(side.rows), side.rows.dtype, side.noise.weights.shape, side.noise.weights.dtype]
        layout += [type(side.prior)]
        layout += [size - chain.rank for size in (*side.rows.shape[1:], *side.prior.precision.shape)]
    return layout


class GibbsRun:
    """A fit by Gibbs sampling, which the training loop advances one sweep at a time."""

    def __init__(self, method: Gibbs, task: Task) -> None:
        backend = task.backend
        self._method, self._task, self._threads = method, task, backend.threads
        self._counts = [backend.counts(side) for side in SIDES]
        self._shares = [(counts / counts.sum()).astype(np.float32) for counts in self._counts]
        self._draws = draws_kept(sum(map(len, self._counts)))
        self._limit = method.sweeps or (method.burn_in or 0) + _MOST_SWEEPS
        self._learns_rank = method.rank is None and method.burn_in is None and not method.is_brief

        self._exposure = None
        if method.exposure_features or any(cells is not None for cells in task.attributes):
            exposure_sweeps = min(exposure.SWEEPS, 1 + self._limit // 10)
            self._exposure = exposure.fit_exposure(backend, task.seed, exposure_sweeps)
        self._priors = [choose_prior(method, task, self._exposure, side) for side in SIDES]

        rng, ratings = np.random.default_rng([task.seed, 1]), int(self._counts[0].sum())
        # A chain stays near one mode. With few ratings the modes differ, and more chains help where more sweeps do not.
        may_pool = task.may_pool_chains and method.sweeps is None and task.start is None
        self._chains = max(method.chains, min(_RATINGS_IN_ALL_CHAINS // ratings, _POOLED_CHAINS) if may_pool else 1)
        self._probe = Probe(self._counts, rng)
        self._sample = backend.sample(at_random(ratings, _SAMPLE, rng))
        row_noise = method.user_noise, method.item_noise
        self._sampler = Sampler(backend, self._priors, row_noise, task.likelihood, self._sample)
        self.state = self._started(self._first_rank(), 0, rng)

    def _first_rank(self) -> int:
        if self._method.rank is not None:
            return self._method.rank
        if start := self._task.start:
            return max(growth.FIRST_RANK, start.rank)
        return growth.FIRST_RANK if self._learns_rank else USUAL_RANK

    def _started(self, rank: int, sweep: int, rng: np.random.Generator) -> GibbsState:
        """The state in which new chains of this rank begin, after so many sweeps.

        They take nothing from the chains of a lower rank, since dimensions that join late never catch up.
        """
        method, start = self._method, self._task.start
        chains = [self._sampler.start(rank, method.biases, rng) for _ in range(self._chains)]
        if start is not None:
            for chain in chains:
                rows = start.over(chain.rows)
                self._sampler.move(chain, rows, start.noise_variance, rng)
        burn_in = method.burn_in
        if burn_in is None:
            burn_in = min(_BLOCK // 2 if start else _BLOCK, 2 * self._limit // 5)
        return GibbsState(chains, [Average() for _ in chains], born=sweep, burn_in=sweep + burn_in, sweep=sweep)

    def step(self) -> Step:
        """Sweep every chain once, and at the end of a block decide how to go on."""
        state = self.state
        state.sweep += 1
        rng = np.random.default_rng([self._task.seed, 2, state.sweep])
        self._sweep_chains(rng)
        noises = [self._noise_variance(chain) for chain in state.chains]
        noise = float(np.mean(noises))
        if state.sweep <= state.burn_in:
            state.noise_before = noise
        else:
            state.noise_sum += noise
            traced = state.chains[: self._method.chains]
            scores = [self._probe.scores(chain.rows, TRACED_PAIRS) for chain in traced]
            state.trace.add_sweep(np.column_stack([np.sqrt(noises[: len(traced)]), scores]))
            if state.averages[0].block_sweeps == _BLOCK or state.sweep == self._limit:
                self._end_block(rng)
        state = self.state  # It is a new one if the rank has grown.
        return Step(
            stage="sampling" if state.averages[0].sweeps else "burn-in",
            sweep=state.sweep,
            total=self._expected_sweeps(),
            noise_std=self._task.likelihood.score_unit * math.sqrt(noise),
            monte_carlo_error=state.error if math.isfinite(state.error) else None,
        )

    def _sweep_chains(self, rng: np.random.Generator) -> None:
        state = self.state
        age, burn_in = state.sweep - state.born, state.burn_in - state.born
        held = self._sampler.held(age, burn_in, is_fresh=self._task.start is None)
        for number, (chain, average) in enumerate(zip(state.chains, state.averages, strict=True)):
            means = self._sampler.sweep(chain, rng, held)
            if age > burn_in:
                most_draws = self._draws if number == 0 else 1  # A model has only the first chain's draws.
                average.add(chain, means, most_draws, self._threads)

    def _noise_variance(self, chain: Chain) -> float:
        row_variances = [side.noise.variances for side in chain.sides]
        return typical_noise(1 / chain.level.precision, row_variances, self._shares)

    def _end_block(self, rng: np.random.Generator) -> None:
        """Record the block. Then prolong burn-in if the noise is still falling, or else try a higher rank, once."""
        state, trace = self.state, self.state.trace
        trace.noise_variances.append(state.noise_sum / state.averages[0].block_sweeps)
        state.noise_sum = 0.0
        means = [self._probe.scores(average.close_block(self._threads)) for average in state.averages]
        trace.scores.append(np.add.reduce(means) / len(means))
        trace.drawn_scores.append(self._probe.scores(state.chains[0].rows))
        state.falling = trace.is_falling(state.noise_before, int(self._counts[0].sum()))
        may_prolong = self._method.burn_in is None and 5 * state.sweep <= 4 * self._limit
        may_grow = self._learns_rank and len(trace.scores) == 1 and 2 * state.sweep <= self._limit
        if state.falling and may_prolong:
            state.averages, state.trace = [Average() for _ in state.chains], Trace()
            state.burn_in, state.noise_before = state.sweep, trace.noise_variances[-1]
        elif may_grow:
            self._grow(rng)
        self.state.error = self.state.trace.error()
        self.state.finished = state.sweep >= self._expected_sweeps()

    def _grow(self, rng: np.random.Generator) -> None:
        """Begin again at a higher rank, if that would predict better and there is memory for it."""
        state, method = self.state, self._method
        chain, means, noise = state.chains[0], state.averages[0].means, state.trace.noise_variances[-1]
        rank = growth.next_rank(means, chain.rows, self._counts, noise, method.biases, self._threads)
        if rank == chain.rank:
            return
        size = memory.for_rows(sum(map(len, self._counts)), method, rank)
        if memory.has_room(size):
            self.state = self._started(rank, state.sweep, rng)
        else:
            warn(f"the rank stays at {chain.rank}: {rank} would predict better, but there is too little memory for it")

    def _expected_sweeps(self) -> int:
        """The sweep at which the run will end, if the Monte Carlo error falls in proportion to the sweeps kept."""
        state, average = self.state, self.state.averages[0]
        if self._method.sweeps:
            return self._method.sweeps
        kept = average.sweeps - average.block_sweeps
        needed = [min(kept * state.error / goal, most) for goal, most in GOALS if math.isfinite(state.error)]
        blocks = math.ceil(max(*needed, _FEWEST_KEPT, self._draws) / _BLOCK)
        return min(state.burn_in + _BLOCK * blocks, self._limit)

    def convergence_problem(self) -> str | None:
        """Why the finished run has not converged, if it has not."""
        if self.state.falling:
            return "the noise was still falling"
        if math.isinf(self.state.error):
            return f"{TOO_FEW} how precise the average is"
        if self.state.error > TOLERABLE_ERROR:
            return f"a longer run could lower the RMSE by about {self.state.error:.0%}"
        return mixing_problem(self.trace()) if self._method.chains > 1 else None

    def trace(self) -> np.ndarray:
        """The figures of every sweep since burn-in, as `Training.trace` describes them."""
        assert self.state.trace.sweeps is not None
        return self.state.trace.sweeps

    def result(self) -> Parts:
        chain = self.state.chains[0]
        average = pooled(self.state.averages, self._threads)
        return Result(self._method, self._task, chain, average, self._priors, self._sample).parts(self._exposure)
