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
        """These rows, with `fresh` ones' columns for the dimensions that the earlier model did not use."""
        tables = [np.insert(old, [-1] * (fresh[0].shape[1] - old.shape[1]), 0, axis=1) for old in self.rows]
        return [np.where(old.any(axis=0), old, new) for old, new in zip(tables, fresh, strict=True)]


@dataclass(frozen=True, eq=False)
class Task:
    """The back end holds the likelihood's targets."""

    backend: Backend
    likelihood: Likelihood
    seed: int
    attributes: tuple[pl.DataFrame | None, pl.DataFrame | None] = (None, None)
    start: Start | None = None


@dataclass(frozen=True, eq=False)
class ImplicitTask:
    """What a fit of implicit feedback is given. The back end holds who interacted with what."""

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
        """Whether its tables have the shapes of `start`'s. Kernels index them unchecked."""


class Stepper[S](Protocol):
    """All that the training loop needs."""

    state: S

    def step(self) -> Step: ...


class Run[S: State](Stepper[S], Protocol):
    def convergence_problem(self) -> str | None:
        """Why the finished run has not converged, if it has not."""

    def trace(self) -> np.ndarray | None:
        """See `Training.trace`."""

    def result(self) -> Parts: ...
