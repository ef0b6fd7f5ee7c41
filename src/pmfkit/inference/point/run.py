"""A run of ALS or SGD: choose λ and calibrate with some ratings held out, then finish on all of them."""

import dataclasses
import math
from typing import Protocol

import numpy as np

from pmfkit.backends import ITEMS, SIDES, USERS, Backend
from pmfkit.data.holdout import at_random, hold_out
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
from pmfkit.priors import penalties

_HELD_OUT_TO_SEARCH, _HELD_OUT_TO_CALIBRATE = 20_000, 4000  # Never more than a tenth of the ratings are held out.
_FEWEST_TO_SEARCH = 8  # With fewer held-out ratings, λ is guessed.
_SOLVES_PER_TRIAL = 3
# A run has converged once a sweep changes the objective by less than one of these shares. An over-relaxed sweep gains
# at least twice as much as a plain one at the same distance from the optimum. The last is for runs of a set length.
_SETTLED, _SETTLED_RELAXED, _TOLERABLE = 5e-5, 1e-4, 1e-2
_LATENT_BIAS_VARIANCE = 0.15
_PENALTY_RANGE = 1e-9, 1e12  # In standardised units. Beyond it float32 sees no difference, or overflows.


class Sweeper(Protocol):
    def advance(self, state: PointState, elapsed: float, rng: np.random.Generator) -> float:
        """Make one sweep under `state.priors`, and return the loss without the penalty."""


class PointRun:
    """Takes ALS or SGD through its stages, one sweep in each step. Only the last stage sees the held-out ratings."""

    def __init__(self, method: ALS | SGD, task: Task) -> None:
        self._task = task
        self._counts = [task.backend.counts(side) for side in SIDES]
        total = int(self._counts[USERS].sum())
        given = _given_penalties(method, task)
        rng = np.random.default_rng([task.seed, 1])

        size = min(total // 10, _HELD_OUT_TO_CALIBRATE if given else _HELD_OUT_TO_SEARCH)
        holdout = hold_out(task.backend, at_random(total, size, rng))
        searching = not given and size >= _FEWEST_TO_SEARCH
        self._plan = plan = _plan(method, task, self._counts, Validation(holdout))
        self._stages = stages_of(plan, searching, holdout.rest, task.backend)
        self._parts: tuple[Backend, Penalizer, Sweeper] | None = None

        # A search starts just above the λ at which noise would be fitted, and walks down from there.
        first_penalty = plan.noise_edge * (1.2 if searching else 0.3) / plan.typical_count
        strengths = Strengths(given or [first_penalty] * 2, plan.bias_penalties(), _first_noise(plan))
        rows = _first_rows(method, task, self._counts, searching, rng)
        self.state = PointState(rows, np.empty(0), strengths, Search(first_penalty))
        if isinstance(method, SGD):
            self.state.rate = sgd.first_rate(method, total)
            self.state.parameters = sgd.first_parameters(task)

    def step(self) -> Step:
        """Make one sweep, and go on to the next stage if that ends the current one."""
        state = self.state
        stage = self._stages[state.stage]
        state.sweep += 1
        state.stage_sweep += 1
        if stage.is_final:
            state.done += 1
        rng = np.random.default_rng([self._task.seed, 2, state.sweep])
        self._sweep(stage, rng)
        errors = stage.squared_errors(state)
        step = self._progress(stage, errors)
        if stage.is_over(state, errors, rng):
            if len(errors):
                state.confirmed_rank = self._confirmed_rank()
            state.stage += 1
            state.stage_sweep = 0
            state.finished = state.stage == len(self._stages)
        return dataclasses.replace(step, total=step.sweep) if state.finished else step

    def _sweep(self, stage: Stage, rng: np.random.Generator) -> None:
        """Renew the priors, update both sides' rows, and record the objective and how much it changed."""
        state, backend = self.state, stage.backend
        penalizer, sweeper = self._parts_for(stage)
        state.rows, state.priors = penalizer.renewed(state.rows, state.priors, stage.strengths(state), stage.is_sparse)
        loss = sweeper.advance(state, stage.elapsed(state), rng)
        penalty = sum(state.priors[side].value(state.rows[side], backend.counts(side)) for side in SIDES)
        before, state.objective = state.objective, loss + penalty
        state.gain = abs(before - state.objective) / max(loss, before, 1e-300) if state.stage_sweep > 1 else math.inf

    def _parts_for(self, stage: Stage) -> tuple[Penalizer, Sweeper]:
        """Return the penalizer and the sweeper for the ratings of `stage`. Stages on the same ratings share them."""
        backend, finished = stage.backend, self.state.stage
        if self._parts is None or self._parts[0] is not backend:
            # Free the old ratings before building on the new ones. The old parts and the finished stages hold them.
            self._parts = None
            self._stages[:finished] = [stage] * finished
            self._parts = backend, Penalizer(self._plan.method, backend), self._sweeper(backend)
        return self._parts[1:]

    def _progress(self, stage: Stage, squared_errors: np.ndarray) -> Step:
        """Describe the sweep that has just been made, in the user's units."""
        state, likelihood = self.state, self._task.likelihood
        final_sweeps = self._plan.length or state.done + 10  # The length of an open-ended run can only be guessed.
        mean_penalty = math.sqrt(math.prod(state.strengths.factors))
        return Step(
            stage=stage.name,
            sweep=state.sweep,
            total=state.sweep - state.done + final_sweeps,
            objective=state.objective * likelihood.score_unit**2 * likelihood.scale.weight,
            validation_rmse=likelihood.scale.unit * math.sqrt(squared_errors.mean()) if len(squared_errors) else None,
            regularization=mean_penalty * _penalty_unit(self._task, laplace=bool(state.priors[USERS].l1)),
        )

    def _confirmed_rank(self) -> int | None:
        """Count the directions that help to predict the held-out ratings. Returns None if all of them do."""
        plan, rows = self._plan, self.state.rows
        likelihood = plan.likelihood.with_parameters(self.state.parameters)
        threads = self._task.backend.threads
        return confirmed_rank(rows, plan.validation.held_out, likelihood, self._counts, plan.method.biases, threads)

    def _sweeper(self, backend: Backend) -> Sweeper:
        method, task = self._plan.method, self._task
        if isinstance(method, ALS):
            return RidgeSweeper(backend, method.biases, method.nonnegative, method.is_inexact)
        eases = bool(method.penalties) and task.start is None
        return sgd.GradientSweeper(backend, method, task.likelihood.curve, task.seed, eases)

    def convergence_problem(self) -> str | None:
        return self.state.convergence_problem

    def trace(self) -> None:
        return None

    def result(self) -> Parts:
        return estimate(self._plan, self.state, self._counts, self._task.backend.threads)


def _penalty_unit(task: Task, laplace: bool) -> float:
    """Return what a λ of 1 in standardised units is in the user's units.

    The objective has the units of weight × rating², and a factor has those of √rating. λ multiplies a factor's square,
    or its absolute value under a Laplace prior.
    """
    return task.likelihood.scale.weight * task.likelihood.score_unit ** (1.5 if laplace else 1)


def _given_penalties(method: ALS | SGD, task: Task) -> list[float] | None:
    """Return each side's λ in standardised units, if the user gave it or an earlier fit chose it."""
    given = method.penalties
    if not given and task.start and task.start.regularization and method.prior != "ard":
        given = task.start.regularization, task.start.regularization
    if not given:
        return None
    standardized = np.divide(given, _penalty_unit(task, laplace=method.prior == "laplace"))
    return standardized.clip(*_PENALTY_RANGE).tolist()


def _plan(method: ALS | SGD, task: Task, counts: list[np.ndarray], validation: Validation) -> Plan:
    """Work out all that stays fixed during a run. `counts` holds each user's number of ratings, and each item's."""
    noise_edge = sum(math.sqrt(np.average(side, weights=side)) for side in counts)
    tolerance = _TOLERABLE
    if isinstance(method, ALS):
        length, trial_length = method.sweeps, _SOLVES_PER_TRIAL
        if not length:
            tolerance = _SETTLED_RELAXED if method.is_inexact else _SETTLED
        if method.nonnegative:
            noise_edge /= math.sqrt(2)  # Vectors with no negative entry find that much less in noise.
    else:
        epochs = sgd.default_epochs(int(counts[USERS].sum()))
        length, trial_length = method.epochs or epochs, epochs // 4
    typical_count = math.sqrt(counts[USERS].mean() * counts[ITEMS].mean()) if method.regularization_per_rating else 1.0
    between = [_LATENT_BIAS_VARIANCE] * 2 if task.likelihood.latent else penalties.bias_variances(task.backend)
    return Plan(
        method, task.likelihood, validation, length, trial_length, tolerance, noise_edge, typical_count, between
    )


def _first_noise(plan: Plan) -> float:
    """Return the noise variance to start from, in standardised units: the user's, or else what biases would leave."""
    if plan.method.noise_std:
        return (plan.method.noise_std / plan.likelihood.score_unit) ** 2 / plan.likelihood.scale.weight
    return max(1 - sum(plan.between), 0.1)


def _first_rows(
    method: ALS | SGD, task: Task, counts: list[np.ndarray], searching: bool, rng: np.random.Generator
) -> Factors:
    """Return the rows to start from: small random factors, or an earlier model's rows where there is one."""
    rank = method.rank
    if task.start is not None:
        rank = task.start.rank
    elif searching and method.prior == "nuclear":
        # This prior grows the rank, so its λ must not be chosen where a low rank does the regularising.
        rank = max(rank, ALS.rank)
    size = sgd.START if isinstance(method, SGD) and not searching else 1
    rows = [jolted(np.zeros((len(side), rank + 1), np.float32), size, rng) for side in counts]
    return rows if task.start is None else task.start.over(rows)
