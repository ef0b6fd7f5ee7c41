"""When burn-in is over, and when the average is good enough.

Both are judged on what matters, the predictions, at a fixed sample of pairs. Factors never settle: they rotate.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from pmfkit.inference.gibbs.diagnostics import r_hat

TOLERABLE_ERROR = 0.03
"""A run has not converged if endless sweeps may still lower the RMSE by more than this share."""
GOALS = (0.0015, 70), (TOLERABLE_ERROR, 300)
"""Each goal is a Monte Carlo error to aim for, and the most sweeps after burn-in that it is worth."""

TOLERABLE_R_HAT = 1.2
"""A run has not converged if the split R-hat of any traced pair is over this."""
TRACED_PAIRS = 32

_PAIRS = 1024
_BATCHES = 4


def mixing_problem(trace: np.ndarray) -> str | None:
    """What the worst split R-hat of a `Training.trace` says against convergence, if anything."""
    worst = r_hat(trace[:, :, 1:])
    if worst <= TOLERABLE_R_HAT:
        return None
    parts = "the chains" if len(trace) > 1 else "the chain's two halves"
    return f"{parts} disagree on some predictions, with an R-hat of {worst:.2f}"


class Probe:
    """Pairs like those that will be asked about: users and items drawn in proportion to their ratings."""

    def __init__(self, counts: list[np.ndarray], rng: np.random.Generator) -> None:
        self._indexes = []
        for side_counts in counts:
            ratings = rng.integers(side_counts.sum(), size=_PAIRS)
            self._indexes.append(np.searchsorted(side_counts.cumsum(), ratings, "right"))

    def scores(self, rows: list[np.ndarray], count: int = _PAIRS) -> np.ndarray:
        """The scores of the first `count` pairs under the users' and the items' `rows`."""
        users, items = (table[index[:count]] for table, index in zip(rows, self._indexes, strict=True))
        return np.einsum("pk,pk->p", users[:, :-1], items[:, :-1]) + users[:, -1] + items[:, -1]


@dataclass
class Trace:
    """What a run has measured since burn-in. Each list has an entry for each block of sweeps."""

    noise_variances: list[float] = field(default_factory=list)
    scores: list[np.ndarray] = field(default_factory=list)
    """The probe's scores under the block's mean rows."""
    drawn_scores: list[np.ndarray] = field(default_factory=list)
    """The probe's scores under the block's last draw."""
    sweeps: np.ndarray | None = None
    """The figures of every single sweep, as `Training.trace` describes them."""

    def add_sweep(self, figures: np.ndarray) -> None:
        """Add one sweep's `figures`: for each chain, its noise's spread and then its scores of the traced pairs."""
        latest = figures[:, None].astype(np.float32)
        self.sweeps = latest if self.sweeps is None else np.concatenate([self.sweeps, latest], axis=1)

    def is_falling(self, before: float, ratings: int) -> bool:
        """Whether the noise variance is still dropping, by more than chance can explain with so many `ratings`.

        It is compared with the previous block's, and with the variance `before` the first block.
        """
        chance = math.exp(-8 / math.sqrt(ratings))
        *_, previous, latest = before, *self.noise_variances
        return latest < chance * max(0.85 * previous, 0.25 * before)

    def error(self) -> float:
        """The share by which Monte Carlo error raises the RMSE, from the means of a few long batches."""
        if len(self.scores) < 2:
            return math.inf
        batches = np.array_split(np.array(self.scores), min(_BATCHES, len(self.scores)))
        batch_means = [batch.mean(axis=0) for batch in batches]
        monte_carlo_variance = np.var(batch_means, axis=0, ddof=1).mean() / len(batches)
        predictive_variance = np.mean(self.noise_variances) + np.var(self.drawn_scores, axis=0, ddof=1).mean()
        return float(monte_carlo_variance / predictive_variance / 2)  # A root grows by half the share.
