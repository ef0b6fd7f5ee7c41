"""The stages of a run of ALS or SGD. Each says what its sweeps are under, and judges when it is over."""

import dataclasses
import math
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from pmfkit.backends import ITEMS, USERS, Backend
from pmfkit.backends.cpu import local
from pmfkit.inference.point import nuclear
from pmfkit.inference.point.penalizing import Strengths
from pmfkit.inference.point.state import Plan, PointState, jolted
from pmfkit.inference.run import TOO_FEW
from pmfkit.inference.search import Search

_FEWEST_FOR_BIASES = 500  # It takes this many held-out ratings to set the biases' penalties from their error.
_MOST_SWEEPS = 500
_PATIENCE = 3  # Early stopping waits this many sweeps for a lower held-out error.
_ALIVE = 1e-3  # The share of the error that factors must add to the scores to count as there.
_NUCLEAR_CHECK = 10  # Sweeps between checks of the certificate.
_NEARLY_SETTLED = 1e-3  # The share by which a sweep may still lower the objective, to go on to all the ratings.


class Stage(ABC):
    """One stage of a run, which sweeps over the ratings in `backend` until `is_over`."""

    name: ClassVar[str]
    is_final: ClassVar[bool] = False
    """Whether λ is the one that the model will have."""
    is_sparse: ClassVar[bool] = True
    """Whether a prior that makes zeros is in force. If not, a Gaussian stands in for it."""

    def __init__(self, plan: Plan, backend: Backend) -> None:
        self.plan, self.backend = plan, backend

    def strengths(self, state: PointState) -> Strengths:
        """Return the penalties that this stage's sweeps are under."""
        return state.strengths

    def elapsed(self, state: PointState) -> float:
        """Return the share of this trial, or of the sweeps at the final λ, that has passed.

        SGD's rate falls with it.
        """
        length, done = (self.plan.length or 1, state.done) if self.is_final else (self.length, state.stage_sweep)
        return (done - 1) % length / length

    @property
    def length(self) -> int:
        """The number of sweeps in one trial."""
        return self.plan.trial_length

    def squared_errors(self, state: PointState) -> np.ndarray:
        """Return the squared error of each held-out rating."""
        return self.plan.validation.squared_errors(state.rows, self.plan.likelihood.with_parameters(state.parameters))

    @abstractmethod
    def is_over(self, state: PointState, errors: np.ndarray, rng: np.random.Generator) -> bool:
        """Take in a sweep's held-out errors, ready `state` for the next sweep, and return whether the stage is over."""


class WarmUp(Stage):
    """A few ridge sweeps, since an L1 penalty never leaves all zeros."""

    name, is_sparse = "warm-up", False

    def strengths(self, state: PointState) -> Strengths:
        return dataclasses.replace(state.strengths, factors=[0.3 * self.plan.noise_edge] * 2)

    def is_over(self, state: PointState, errors: np.ndarray, rng: np.random.Generator) -> bool:
        return state.stage_sweep == self.length


class _Path(Stage):
    """Trials of one λ after another, each from where the last ended."""

    def is_over(self, state: PointState, errors: np.ndarray, rng: np.random.Generator) -> bool:
        if state.stage_sweep % self.length:
            return False
        search = state.search
        signal = float(state.rows[USERS][:, :-1].var(axis=0) @ state.rows[ITEMS][:, :-1].var(axis=0))
        has_factors = signal > _ALIVE * min(float(errors.mean()), 1)
        search.record(errors, alive=not self.plan.method.rank or has_factors)
        if search.best == len(search.tried) - 1:
            state.best_rows = state.rows
        state.strengths.factors = [search.penalty] * 2
        if search.done:
            state.rows = state.best_rows or state.rows
            state.best_rows = state.ridge_rows = None
        else:
            size = 0.5 * math.sqrt(search.penalty / search.tried[0])
            state.rows = state.ridge_rows or [jolted(rows, size, rng) for rows in state.rows]
        return search.done


class RidgeSearch(_Path):
    """The path of λ under a Gaussian prior. It also measures what the other priors start from."""

    name, is_sparse = "search", False

    def is_over(self, state: PointState, errors: np.ndarray, rng: np.random.Generator) -> bool:
        if state.stage_sweep == self.length and len(errors) >= _FEWEST_FOR_BIASES:
            state.strengths.biases = self.plan.bias_penalties(max(float(errors.mean()), 1e-6))
        if not super().is_over(state, errors, rng):
            return False
        if self.plan.method.prior == "gaussian" and state.search.penalty in state.search.tried[: state.search.dead]:
            # No factor is left, so λ may as well be higher. Biases are shrunk no more than it says.
            state.strengths.factors = [max(state.search.penalty, *state.strengths.biases)] * 2
        if self.plan.method.prior == "ard":
            state.strengths.noise = float(state.search.errors[state.search.best].mean()) + 1e-12
        if self.plan.method.prior == "laplace":
            # An L1 penalty pulls on x as hard as a ridge penalty of l1/|x|. Its path starts well above that.
            first = 3 * state.search.penalty * float(state.rows[ITEMS][:, :-1].std(axis=0).max(initial=1e-3))
            state.search = Search(first)
            state.ridge_rows = state.rows
            state.strengths.factors = [first, first]
        return True


class SparseSearch(_Path):
    """The path of the L1 penalty."""

    name = "sparse search"

    @property
    def length(self) -> int:
        """The number of sweeps in one trial, which is higher since coordinate descent is slow to settle."""
        return 3 * self.plan.trial_length


class Validating(Stage):
    """The first half of the sweeps, which gives the held-out errors that intervals come from."""

    name, is_final = "validating", True

    def is_over(self, state: PointState, errors: np.ndarray, rng: np.random.Generator) -> bool:
        plan, length = self.plan, self.plan.length or _MOST_SWEEPS
        if plan.method.prior == "ard":
            state.strengths.noise = min(state.strengths.noise, float(errors.mean()) + 1e-12)
        over = state.done >= length // 2
        if plan.method.early_stopping:
            over = self._stops_early(state, float(errors.mean())) or state.done + 1 >= length
        over = over or (state.gain <= _NEARLY_SETTLED and not plan.length)
        if over:
            likelihood = plan.likelihood.with_parameters(state.parameters)
            state.calibration = plan.validation.calibration(state.rows, likelihood)
            state.best_rows = None
            state.held_out_scores = plan.validation.held_out.scores(state.rows)
        return over

    def _stops_early(self, state: PointState, error: float) -> bool:
        """Return whether the held-out error has stopped falling, and if so go back to the rows that had the least."""
        if error < state.best_error:
            state.best_rows, state.best_error, state.best_sweep = state.rows, error, state.done
        state.stopped_early = state.done - state.best_sweep >= _PATIENCE
        if state.stopped_early and state.best_rows:
            state.rows = state.best_rows
        return state.stopped_early


class Fitting(Stage):
    """The rest of the sweeps, on all the ratings."""

    name, is_final = "fitting", True

    def squared_errors(self, state: PointState) -> np.ndarray:
        return np.empty(0)

    def is_over(self, state: PointState, errors: np.ndarray, rng: np.random.Generator) -> bool:
        length = self.plan.length
        is_last = state.stopped_early or state.done >= (length or _MOST_SWEEPS)
        state.convergence_problem = self._problem(state, is_last, rng)
        return is_last or (not length and state.convergence_problem is None)

    def _problem(self, state: PointState, is_last: bool, rng: np.random.Generator) -> str | None:
        """Return why the fit has not converged yet, or None if it has."""
        if state.stopped_early or state.gain <= self.plan.tolerance:
            return None
        if math.isinf(state.gain):
            return f"{TOO_FEW} whether the objective has settled"
        return "the objective was still falling"


class Certifying(Fitting):
    """Fitting under the nuclear norm, whose rank grows until the optimum is certified."""

    def _problem(self, state: PointState, is_last: bool, rng: np.random.Generator) -> str | None:
        """Return None once the optimum is certified.

        A check that fails also adds dimensions to `state`, if they help.
        """
        if is_last or state.stage_sweep % _NUCLEAR_CHECK == 0:
            residual = nuclear.Residual(local(self.backend), state.rows, state.strengths.factors)
            state.certificate = residual.certificate(state.priors, self.plan.method.biases)
            if nuclear.is_optimal(state.certificate):
                return None
            if not is_last and state.certificate.spectral_ratio > 1 + nuclear.TOLERANCE:
                state.rows = residual.grown(rng)
        return "the optimum is not yet certified"


def stages_of(plan: Plan, searching: bool, rest: Backend, whole: Backend) -> list[Stage]:
    """Return a run's stages in order. `whole` has all the ratings, and `rest` lacks those that are held out."""
    stages: list[Stage] = [RidgeSearch(plan, rest)] if searching else []
    if plan.method.prior == "laplace":
        stages.append((SparseSearch if searching else WarmUp)(plan, rest))
    if plan.length != 1 and len(plan.validation):
        stages.append(Validating(plan, rest))
    return [*stages, (Certifying if plan.method.prior == "nuclear" else Fitting)(plan, whole)]
