"""A run of ALS or SGD: choose λ and calibrate with some ratings held out, then finish on all of them."""

import dataclasses
import math
from typing import Protocol

import numpy as np

from pmfkit.backends import ITEMS, SIDES, USERS, Backend
from pmfkit.inference.options import ALS, SGD
from pmfkit.inference.point import sgd
from pmfkit.inference.point.als import RidgeSweeper
from pmfkit.inference.point.calibration import Validation
from pmfkit.inference.point.confirmation import confirmed_rank
from pmfkit.inference.point.estimate import estimate
from pmfkit.inference.point.penalizing import Factors, Penalizer, Strengths
from pmfkit.inference.point.stages import Stage, stages_of
from pmfkit.inference.point.state import Plan, PointState, jolted
from pmfkit.inference.posterior import Parts, Step
from pmfkit.inference.run import Task
from pmfkit.inference.search import Search
from pmfkit.kernels.placement import on_host
from pmfkit.priors import penalties

_HELD_OUT_TO_SEARCH, _HELD_OUT_TO_CALIBRATE = 20_000, 4000  # At most, and at most a tenth of the ratings.
_FEWEST_TO_SEARCH = 8
_SOLVES_PER_TRIAL = 3
# An over-relaxed sweep gains at least twice as much as a plain one, at the same distance from the optimum.
_SETTLED, _SETTLED_RELAXED, _TOLERABLE = 5e-5, 1e-4, 1e-2
_LATENT_BIAS_VARIANCE = 0.15
_PENALTY_RANGE = 1e-9, 1e12  # In standardised units. Beyond it float32 sees no difference, or overflows.


class Sweeper(Protocol):
    def advance(self, state: PointState, elapsed: float, rng: np.random.Generator) -> float:
        """One sweep under `state.priors`. Returns the loss, without the penalty."""


class PointRun:
    def __init__(self, method: ALS | SGD, task: Task) -> None:
        self._task, rng = task, np.random.default_rng([task.seed, 1])
        self._counts = [task.backend.counts(side) for side in SIDES]
        ratings, given = int(self._counts[USERS].sum()), _given_penalties(method, task)
        held = min(ratings // 10, _HELD_OUT_TO_CALIBRATE if given else _HELD_OUT_TO_SEARCH)
        places = np.sort(rng.choice(ratings, held, replace=False))
        rest, searching = task.backend.without(places), not given and held >= _FEWEST_TO_SEARCH
        self._plan = plan = _plan(method, task, self._counts, Validation(task.backend.sample(places), rest))
        self._stages = stages_of(plan, searching, rest, task.backend)
        self._parts: tuple[Backend, Penalizer, Sweeper] | None = None

        first = plan.noise_edge * (1.2 if searching else 0.3) / plan.typical_count
        noise = max(1 - sum(plan.between), 0.1)
        if method.noise_std:
            noise = (method.noise_std / task.likelihood.score_unit) ** 2 / task.likelihood.scale.weight
        strengths = Strengths(given or [first, first], plan.bias_penalties(), noise)
        rows = list(map(task.backend.placed, _first_rows(method, task, self._counts, searching, rng)))
        self.state = PointState(rows, np.empty(0), strengths, Search(first))
        if isinstance(method, SGD):
            self.state.rate, self.state.parameters = sgd.first_rate(method, ratings), sgd.first_parameters(task)

    def step(self) -> Step:
        state, stage, likelihood = self.state, self._stages[self.state.stage], self._task.likelihood
        state.sweep, state.stage_sweep = state.sweep + 1, state.stage_sweep + 1
        state.done += stage.is_final
        rng = np.random.default_rng([self._task.seed, 2, state.sweep])
        self._sweep(stage, rng)
        errors = stage.squared_errors(state)
        step = Step(
            stage=stage.name,
            sweep=state.sweep,
            total=state.sweep - state.done + (self._plan.length or state.done + 10),
            objective=state.objective * likelihood.score_unit**2 * likelihood.scale.weight,
            validation_rmse=likelihood.scale.unit * math.sqrt(errors.mean()) if len(errors) else None,
            regularization=math.sqrt(math.prod(state.strengths.factors))
            * _penalty_unit(self._task, bool(state.priors[0].l1)),
        )
        if stage.is_over(state, errors, rng):
            if len(errors):
                state.confirmed_rank = self._confirmed_rank()
            state.stage, state.stage_sweep = state.stage + 1, 0
            state.finished = state.stage == len(self._stages)
        return dataclasses.replace(step, total=step.sweep) if state.finished else step

    def _sweep(self, stage: Stage, rng: np.random.Generator) -> None:
        state, method, backend = self.state, self._plan.method, stage.backend
        if self._parts is None or self._parts[0] is not backend:
            self._parts = None  # Their memory goes first, and that of the stages that are over.
            self._stages[: state.stage] = [stage] * state.stage
            self._parts = backend, Penalizer(method, backend), self._sweeper(backend)
        _, penalizer, sweeper = self._parts
        state.rows, state.priors = penalizer.renewed(state.rows, state.priors, stage.strengths(state), stage.is_sparse)
        before, loss = state.objective, sweeper.advance(state, stage.elapsed(state), rng)
        state.objective = loss + sum(state.priors[s].value(state.rows[s], backend.counts(s)) for s in SIDES)
        state.gain = abs(before - state.objective) / max(loss, before, 1e-300) if state.stage_sweep > 1 else math.inf

    def _confirmed_rank(self) -> int | None:
        state, plan = self.state, self._plan
        likelihood, threads = plan.likelihood.with_parameters(state.parameters), self._task.backend.threads
        return confirmed_rank(
            on_host(state.rows), plan.validation.held_out, likelihood, self._counts, plan.method.biases, threads
        )

    def _sweeper(self, backend: Backend) -> Sweeper:
        if isinstance(method := self._plan.method, ALS):
            return RidgeSweeper(backend, method.biases, method.nonnegative, method.is_inexact)
        task = self._task
        eases = bool(method.penalties) and task.start is None
        return sgd.GradientSweeper(backend, method, task.likelihood.curve, task.seed, eases)

    def convergence_problem(self) -> str | None:
        return self.state.convergence_problem

    def trace(self) -> None:
        return None

    def result(self) -> Parts:
        return estimate(self._plan, on_host(self.state), self._counts, self._task.backend.threads)


def _penalty_unit(task: Task, laplace: bool) -> float:
    """E has the weights' units and the ratings' squared, and a factor the ratings' root."""
    return task.likelihood.scale.weight * task.likelihood.score_unit ** (1.5 if laplace else 1)


def _given_penalties(method: ALS | SGD, task: Task) -> list[float] | None:
    """The user's λ for each side, or the one that an earlier fit chose, in standardised units."""
    given = method.penalties
    if not given and task.start and task.start.regularization and method.prior != "ard":
        given = task.start.regularization, task.start.regularization
    if not given:
        return None
    return np.clip(np.divide(given, _penalty_unit(task, method.prior == "laplace")), *_PENALTY_RANGE).tolist()


def _plan(method: ALS | SGD, task: Task, counts: list[np.ndarray], validation: Validation) -> Plan:
    edge, tolerance = sum(math.sqrt(np.average(side, weights=side)) for side in counts), _TOLERABLE
    if isinstance(method, ALS):
        length, trial_length = method.sweeps, _SOLVES_PER_TRIAL
        if not length:
            tolerance = _SETTLED_RELAXED if method.is_inexact else _SETTLED
        if method.nonnegative:
            edge /= math.sqrt(2)  # Vectors with no negative entry find that much less in noise.
    else:
        epochs = sgd.default_epochs(int(counts[USERS].sum()))
        length, trial_length = method.epochs or epochs, epochs // 4
    typical = math.sqrt(counts[USERS].mean() * counts[ITEMS].mean()) if method.regularization_per_rating else 1.0
    between = [_LATENT_BIAS_VARIANCE] * 2 if task.likelihood.latent else penalties.bias_variances(task.backend)
    return Plan(method, task.likelihood, validation, length, trial_length, tolerance, edge, typical, between)


def _first_rows(
    method: ALS | SGD, task: Task, counts: list[np.ndarray], searching: bool, rng: np.random.Generator
) -> Factors:
    size, rank = sgd.START if isinstance(method, SGD) and not searching else 1, method.rank
    if task.start is not None:
        rank = task.start.rows[USERS].shape[1] - 1
    elif searching and method.prior == "nuclear":
        # It will grow the rank, so its λ must not be chosen where a low rank does the regularising.
        rank = max(rank, ALS.rank)
    rows = [jolted(np.zeros((len(side), rank + 1), np.float32), size, rng) for side in counts]
    return rows if task.start is None else task.start.over(rows)
