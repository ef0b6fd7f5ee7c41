"""What the training loop and a method ask of each other."""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
import polars as pl

from pmfkit.backends import Backend
from pmfkit.inference.posterior import Parts, Step
from pmfkit.likelihoods.base import Likelihood
from pmfkit.likelihoods.scale import Scale
from pmfkit.ranking.exposure import Exposure

TOO_FEW = "that is too few to tell"
"""How a convergence problem begins if the run was too short to be checked, and so may have converged."""


@dataclass(frozen=True, eq=False)
class Start:
    """An earlier model's rows, in the new fit's order and units."""

    rows: list[np.ndarray]
    noise_variance: float
    regularization: float | None

    @property
    def rank(self) -> int:
        return self.rows[0].shape[1] - 1

    def over(self, fresh: list[np.ndarray]) -> list[np.ndarray]:
        """Return these rows, with the columns of `fresh` for the dimensions that the earlier model did not use."""
        added = fresh[0].shape[1] - self.rows[0].shape[1]
        tables = [np.insert(old, [-1] * added, 0, axis=1) for old in self.rows]  # Zeros go in before the bias.
        return [np.where(old.any(axis=0), old, new) for old, new in zip(tables, fresh, strict=True)]


@dataclass(frozen=True, eq=False)
class Task:
    """What a fit of ratings is given. The back end holds the likelihood's targets."""

    backend: Backend
    likelihood: Likelihood
    seed: int
    attributes: tuple[pl.DataFrame | None, pl.DataFrame | None] = (None, None)
    start: Start | None = None
    may_pool_chains: bool = False
    """Whether a small fit may run more chains than it was asked for, to improve its mean."""


@dataclass(frozen=True, eq=False)
class ImplicitTask:
    """What a fit of implicit feedback is given. The back end holds the interactions."""

    backend: Backend
    scale: Scale
    seed: int
    attributes: tuple[pl.DataFrame | None, pl.DataFrame | None]
    start: Exposure | None
    count_unit: float | None
    """If the values are counts: the typical one."""


class State(Protocol):
    """All that changes from step to step, as a dataclass that a checkpoint can hold."""

    finished: bool

    def fits(self, start: Self) -> bool:
        """Return whether its tables have the shapes of `start`'s. Kernels index them unchecked."""


class Stepper[S](Protocol):
    """All that the training loop needs."""

    state: S

    def step(self) -> Step:
        """Advance `state` by one sweep, and return its figures."""


class Run[S: State](Stepper[S], Protocol):
    """A method's fit in progress, which gives its result once its state is finished."""

    def convergence_problem(self) -> str | None:
        """Return why the finished run has not converged, or None if it has."""

    def trace(self) -> np.ndarray | None:
        """Return a sampler's noise level and a few scores at each kept sweep, laid out as `Training.trace` is."""

    def result(self) -> Parts: ...
