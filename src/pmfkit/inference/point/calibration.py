"""Give a point estimate predictive variances, by fitting them to its errors on held-out ratings."""

from dataclasses import dataclass

import numpy as np

from pmfkit.backends import ITEMS, SIDES, USERS, Backend
from pmfkit.data.holdout import Holdout
from pmfkit.likelihoods.base import Likelihood, Scores

_EXCESSES = np.append(0, np.geomspace(0.1, 3000, 19))  # The grid that each side's excess is chosen from.
_LATENT_VARIANCES = np.geomspace(0.05, 10, 40)  # The grid that the variance of a latent score is chosen from.
_FEWEST = 20  # With fewer held-out ratings than this, the data's own variance makes up the number.
_LEAST_VARIANCE = 1e-12


@dataclass(frozen=True)
class Calibration:
    """The predictive variance of a point estimate, which is larger for users and items with few ratings.

    A rating's variance is `variance` · (1 + excesses[0]/(1 + user's count)) · (1 + excesses[1]/(1 + item's count)).
    """

    variance: float = 1.0
    excesses: tuple[float, float] = (0.0, 0.0)
    typical: float = 1.0
    """The mean variance of the held-out ratings."""

    def factors(self, side: int, counts: np.ndarray) -> np.ndarray:
        """Return what the variance is multiplied by, for rows of this side that have `counts` ratings."""
        return 1 + self.excesses[side] / (1 + counts)


class Validation:
    """Scores a fit on the held-out ratings, each by its weight."""

    def __init__(self, holdout: Holdout[Backend]) -> None:
        self.held_out = held_out = holdout.held_out
        # For each held-out rating, how many ratings its user has among the rest, and how many its item has.
        self._counts = holdout.rest.counts(USERS)[held_out.users], holdout.rest.counts(ITEMS)[held_out.items]
        self.weights: np.ndarray | float = 1.0
        if held_out.weights is not None and len(self):
            # A heavy rating has less noise, but the model's own error on it is like any other's.
            weights = held_out.weights.clip(max=1)
            self.weights = weights / weights.mean(dtype=np.float64)

    def __len__(self) -> int:
        return len(self.held_out.values)

    def squared_errors(self, rows: list[np.ndarray], likelihood: Likelihood) -> np.ndarray:
        """Return each held-out rating's weighted squared error under `rows`, in standardised units."""
        scores = Scores(self.held_out.scores(rows), np.ones(len(self)), self.held_out.users)
        return self.weights * np.square(likelihood.errors(scores, self.held_out.values), dtype=np.float64)

    def calibration(self, rows: list[np.ndarray], likelihood: Likelihood) -> Calibration:
        """Find the variances under which the held-out ratings are likeliest, by trying every pair of excesses."""
        if likelihood.latent:
            return self._latent_calibration(rows, likelihood)
        squares = self.squared_errors(rows, likelihood) + _LEAST_VARIANCE
        if len(self) < _FEWEST:
            variance = float(squares.sum() + _FEWEST - len(self)) / _FEWEST
            return Calibration(variance, (0.0, 0.0), variance)

        # These two have a row for each excess, and a column for each held-out rating.
        user_factors, item_factors = (1 + _EXCESSES[:, None] / (1 + counts) for counts in self._counts)
        # These two have a row for each excess of the users, and a column for each of the items. They hold the likeliest
        # variance and, up to a constant, twice the mean negative log likelihood at that variance.
        variances = (squares / user_factors) @ (1 / item_factors).T / len(self)
        losses = np.log(variances) + np.log(user_factors).mean(axis=1)[:, None] + np.log(item_factors).mean(axis=1)
        # Where all counts are alike, any excess fits as well as any other. A prior of 1/(1 + excess) then prefers none.
        losses += 2 * np.add.outer(np.log1p(_EXCESSES), np.log1p(_EXCESSES)) / len(self)
        row, column = np.unravel_index(losses.argmin(), losses.shape)
        excesses = float(_EXCESSES[row]), float(_EXCESSES[column])
        return Calibration(float(variances[row, column]), excesses, float(squares.mean()))

    def scores(self, means: np.ndarray, calibration: Calibration) -> Scores:
        """Pair the `means` of the held-out ratings' scores with the variances that `calibration` gives them."""
        user_factors, item_factors = (calibration.factors(side, self._counts[side]) for side in SIDES)
        return Scores(means, calibration.variance * user_factors * item_factors, self.held_out.users)

    def _latent_calibration(self, rows: list[np.ndarray], likelihood: Likelihood) -> Calibration:
        """Find the latent score's variance at which the ratings' predicted variance matches their squared error."""
        if len(self) < _FEWEST:
            return Calibration()
        means = self.held_out.scores(rows)

        def mismatch(variance: float) -> float:
            scores = Scores(means, np.full(len(self), variance), self.held_out.users)
            errors = likelihood.errors(scores, self.held_out.values)
            stds = likelihood.moments(scores)[1] / likelihood.scale.unit
            return abs(float(np.mean(self.weights * (errors**2 - stds**2))))

        variance = min(_LATENT_VARIANCES.tolist(), key=mismatch)
        return Calibration(variance, (0.0, 0.0), variance)
