"""When burn-in is over, and when the average is good enough.

Both are judged on what matters, the predictions, at a fixed sample of pairs. Factors never settle: they rotate.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from pmfkit.inference.gibbs.diagnostics import r_hat
from pmfkit.kernels.placement import on_host

TOLERABLE_ERROR = 0.03
"""A run has not converged if endless sweeps may still lower the RMSE by more than this share."""
GOALS = (0.0015, 70), (TOLERABLE_ERROR, 300)
"""Such shares, and how many sweeps it is worth keeping to get to each."""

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
        self._indexes = [np.searchsorted(c.cumsum(), rng.integers(c.sum(), size=_PAIRS), "right") for c in counts]

    def scores(self, rows: list[np.ndarray], count: int = _PAIRS) -> np.ndarray:
        users, items = (on_host(table[index[:count]]) for table, index in zip(rows, self._indexes, strict=True))
        return np.einsum("pk,pk->p", users[:, :-1], items[:, :-1]) + users[:, -1] + items[:, -1]


@dataclass
class Trace:
    """One entry for each block of sweeps since burn-in."""

    noise_variances: list[float] = field(default_factory=list)
    scores: list[np.ndarray] = field(default_factory=list)
    """Of the block's mean."""
    drawn_scores: list[np.ndarray] = field(default_factory=list)
    """Of its last draw."""
    sweeps: np.ndarray | None = None
    """See `Training.trace`."""

    def add_sweep(self, figures: np.ndarray) -> None:
        """(chains, 1 + pairs)"""
        latest = figures[:, None].astype(np.float32)
        self.sweeps = latest if self.sweeps is None else np.concatenate([self.sweeps, latest], axis=1)

    def is_falling(self, before: float, ratings: int) -> bool:
        """Whether the noise is still dropping, by more than chance, from `before` or from block to block."""
        chance = math.exp(-8 / math.sqrt(ratings))
        *_, previous, latest = before, *self.noise_variances
        return latest < chance * max(0.85 * previous, 0.25 * before)

    def error(self) -> float:
        """The share by which Monte Carlo error raises the RMSE, from the means of a few long batches."""
        if len(self.scores) < 2:
            return math.inf
        batches = np.array_split(np.array(self.scores), min(_BATCHES, len(self.scores)))
        variance = np.var([batch.mean(axis=0) for batch in batches], axis=0, ddof=1).mean() / len(batches)
        predictive = np.mean(self.noise_variances) + np.var(self.drawn_scores, axis=0, ddof=1).mean()
        return float(variance / predictive / 2)
