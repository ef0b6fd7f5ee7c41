"""What a run of ALS or SGD is to do, and how far it has come."""

import math
from dataclasses import dataclass, field

import numpy as np

from pmfkit.backends import USERS
from pmfkit.inference.options import ALS, SGD
from pmfkit.inference.point.calibration import Calibration, Validation
from pmfkit.inference.point.penalizing import Factors, Strengths
from pmfkit.inference.posterior import Certificate
from pmfkit.inference.search import Search
from pmfkit.likelihoods.base import Likelihood
from pmfkit.priors import penalties
from pmfkit.priors.penalties import Penalty


@dataclass(frozen=True, eq=False)
class Plan:
    """The settings of a run of ALS or SGD, which are fixed before its first sweep."""

    method: ALS | SGD
    likelihood: Likelihood
    validation: Validation
    length: int | None
    """How many sweeps to run once λ is known. None is until the objective settles."""
    trial_length: int
    """How many sweeps to run at each λ of a search."""
    tolerance: float
    """The share by which the last sweep of a run that has converged may still change the objective."""
    noise_edge: float
    """About the largest singular value of noise. Only real structure survives a λ above it."""
    typical_count: float
    """How many times a typical row pays λ."""
    between: list[float]
    """The share of the ratings' variance that lies between users, and between items."""

    def bias_penalties(self, noise: float | None = None) -> list[float]:
        """Return the penalty on the users' and on the items' biases for this noise variance, in the units of λ."""
        return [penalty / self.typical_count for penalty in penalties.bias_penalties(self.between, noise)]


@dataclass
class PointState:
    """All that changes during a run of ALS or SGD, and so all that a checkpoint holds."""

    rows: Factors
    parameters: np.ndarray
    """The likelihood's parameters, such as the cuts of the hinge loss."""
    strengths: Strengths
    search: Search
    rate: float = 0.0
    """SGD's learning rate."""
    priors: list[Penalty] = field(default_factory=list)
    stage: int = 0
    sweep: int = 0
    stage_sweep: int = 0
    done: int = 0
    """The number of sweeps that have been run at the final λ."""
    objective: float = math.inf
    gain: float = math.inf
    """The share by which the last sweep changed the objective, if the one before was of the same stage."""
    ridge_rows: Factors | None = None
    """Where each trial of an L1 penalty starts."""
    best_rows: Factors | None = None
    best_error: float = math.inf
    best_sweep: int = 0
    stopped_early: bool = False
    calibration: Calibration = field(default_factory=Calibration)
    held_out_scores: np.ndarray | None = None
    """The held-out ratings' scores from before those ratings joined the fit."""
    confirmed_rank: int | None = 0
    """How many directions predicted the held-out ratings, or None if all did."""
    certificate: Certificate | None = None
    convergence_problem: str | None = None
    finished: bool = False

    def fits(self, start: PointState) -> bool:
        """Return whether its tables match those of `start` in all but the rank, which may have grown."""
        wanted = [((len(table), self.rows[USERS].shape[-1]), table.dtype) for table in start.rows]
        kept = [rows for rows in (self.rows, self.best_rows, self.ridge_rows) if rows is not None]
        same_rows = all([(table.shape, table.dtype) for table in rows] == wanted for rows in kept)
        return same_rows and self.parameters.shape == start.parameters.shape


def jolted(rows: np.ndarray, size: float, rng: np.random.Generator) -> np.ndarray:
    """Return the rows with a little noise on their factors, since factors that are all zero would stay so."""
    noise = rng.random(rows.shape, np.float32) - np.float32(0.5)
    noise[:, -1] = 0
    return rows + noise * np.float32(size * 0.15 * (32 / max(rows.shape[1], 16)) ** 0.5)
