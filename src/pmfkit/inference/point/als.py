"""A sweep of alternating least squares: the row conditional's mean, for each side in turn."""

import numpy as np

from pmfkit.backends import SIDES, Backend, Conditional
from pmfkit.inference.point.state import PointState
from pmfkit.priors.penalties import Penalty

# A row moves this many times as far as its solution: during the search for λ, and at most.
_SEARCH_REACH, _MOST_REACH = 1.3, 1.8


class RidgeSweeper:
    """Runs the sweeps of ALS. If `inexact`, a sweep only improves each row, and does not solve for it."""

    def __init__(self, backend: Backend, biases: bool, nonnegative: bool = False, inexact: bool = False) -> None:
        self._backend, self._biases, self._nonnegative, self._inexact = backend, biases, nonnegative, inexact

    def advance(self, state: PointState, elapsed: float, rng: np.random.Generator) -> float:
        """Run one sweep on `state`, and return its loss.

        Over-relaxation hastens what is slow to settle and delays what is quick, so it grows as a run goes on.
        """
        reach = min(2 - 3 / (state.done + 2), _MOST_REACH) if state.done else _SEARCH_REACH
        state.rows, loss = self.sweep(state.rows, state.priors, reach if self._inexact else 1.0)
        return loss

    def sweep(
        self, rows: list[np.ndarray], penalties: list[Penalty], reach: float = 1.0
    ) -> tuple[list[np.ndarray], float]:
        """Return new rows, moved `reach` times as far as their solutions, and half their sum of squared errors."""
        rows = list(rows)
        size = rows[0].shape[1] - 1 + self._biases
        for side in SIDES:
            penalty = penalties[side]
            # A penalty that is paid once for each rating is the same as ratings that weigh 1/count.
            counts = self._backend.counts(side).clip(1) if penalty.per_rating else 1.0
            means = penalty.means
            solution = self._backend.solve(
                side,
                Conditional(
                    others=rows[1 - side],
                    precision=np.diag(penalty.precision[:size]),
                    features=means,
                    coefficients=None if means is None else np.eye(means.shape[1], size),
                    row_weights=1 / counts,
                    previous=rows[side],
                    l1=penalty.l1,
                    nonnegative=self._nonnegative,
                    inexact=self._inexact,
                    relaxation=1 - reach,
                ),
            )
            rows[side] = solution.rows[0]
        return rows, float(np.sum(solution.errors * counts, dtype=np.float64)) / 2
