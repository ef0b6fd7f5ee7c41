"""Intervals for a point estimate, from its errors on ratings that it has not seen."""

from dataclasses import dataclass

import numpy as np

from pmfkit.backends import SIDES, Backend, Sample
from pmfkit.likelihoods.base import Likelihood, Scores

_EXCESSES = np.append(0, np.geomspace(0.1, 3000, 19))
_FEWEST = 20  # With fewer held-out ratings than this, the data's own variance makes up the number.
_LEAST_VARIANCE = 1e-12


@dataclass(frozen=True)
class Calibration:
    """A rating's variance is `variance` · (1 + excesses[0]/(1 + user's count)) · (1 + excesses[1]/(1 + item's))."""

    variance: float = 1.0
    excesses: tuple[float, float] = (0.0, 0.0)
    typical: float = 1.0
    """Its mean over the held-out ratings."""

    def factors(self, side: int, counts: np.ndarray) -> np.ndarray:
        return 1 + self.excesses[side] / (1 + counts)


class Validation:
    """Scores a fit on the held-out ratings, each by its weight."""

    def __init__(self, held_out: Sample, rest: Backend) -> None:
        self.held_out = held_out
        self._counts = [rest.counts(side)[(held_out.users, held_out.items)[side]] for side in SIDES]
        self.weights: np.ndarray | float = 1.0
        if held_out.weights is not None and len(self):
            # A heavy rating has less noise, but the model's own error on it is like any other's.
            weights = held_out.weights.clip(max=1)
            self.weights = weights / weights.mean(dtype=np.float64)

    def __len__(self) -> int:
        return len(self.held_out.values)

    def squared_errors(self, rows: list[np.ndarray], likelihood: Likelihood) -> np.ndarray:
        scores = Scores(self.held_out.scores(rows), np.ones(len(self)), self.held_out.users)
        return self.weights * np.square(likelihood.errors(scores, self.held_out.values), dtype=np.float64)

    def calibration(self, rows: list[np.ndarray], likelihood: Likelihood) -> Calibration:
        """The variances under which the held-out ratings are most likely."""
        if likelihood.latent:
            return self._latent(rows, likelihood)
        squares = self.squared_errors(rows, likelihood) + _LEAST_VARIANCE
        if len(self) < _FEWEST:
            variance = float(squares.sum() + _FEWEST - len(self)) / _FEWEST
            return Calibration(variance, (0.0, 0.0), variance)
        users, items = (1 + _EXCESSES[:, None] / (1 + counts) for counts in self._counts)
        variances = (squares / users) @ (1 / items).T / len(self)
        losses = np.log(variances) + np.log(users).mean(axis=1)[:, None] + np.log(items).mean(axis=1)
        # Where all counts are alike, any excess fits as well as any other. A prior of 1/(1 + excess) then prefers none.
        losses += 2 * np.add.outer(np.log1p(_EXCESSES), np.log1p(_EXCESSES)) / len(self)
        best = np.unravel_index(losses.argmin(), losses.shape)
        excesses = float(_EXCESSES[best[0]]), float(_EXCESSES[best[1]])
        return Calibration(float(variances[best]), excesses, float(squares.mean()))

    def scores(self, means: np.ndarray, calibration: Calibration) -> Scores:
        users, items = (calibration.factors(side, self._counts[side]) for side in SIDES)
        return Scores(means, calibration.variance * users * items, self.held_out.users)

    def _latent(self, rows: list[np.ndarray], likelihood: Likelihood) -> Calibration:
        """The latent noise at which the ratings' predicted variance is their squared error."""
        if len(self) < _FEWEST:
            return Calibration()
        means = self.held_out.scores(rows)

        def mismatch(variance: float) -> float:
            scores = Scores(means, np.full(len(self), variance), self.held_out.users)
            errors, stds = likelihood.errors(scores, self.held_out.values), likelihood.moments(scores)[1]
            return abs(float(np.mean(self.weights * (errors**2 - (stds / likelihood.scale.unit) ** 2))))

        variance = min(np.geomspace(0.05, 10, 40).tolist(), key=mismatch)
        return Calibration(variance, (0.0, 0.0), variance)
