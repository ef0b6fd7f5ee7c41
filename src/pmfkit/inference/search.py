"""Choose a penalty on held-out data, walking down a path of values so that each fit starts from the last."""

from dataclasses import dataclass, field

import numpy as np

_LEAP = 0.8  # While each step cuts the squared error below this share, take two at a time.
_WORSE = 0.002
_FLAT = 12


@dataclass
class Search:
    penalty: float
    """The λ being tried, and at the end the one chosen."""
    ratio: float = 0.75
    """Of each λ to the last."""
    span: float = 1e6
    """The path ends once it has fallen by more than this factor."""
    patience: int = 2
    """Or once this many trials past the best are clearly worse."""
    tried: list[float] = field(default_factory=list)
    errors: list[np.ndarray] = field(default_factory=list)
    """For each λ tried, the loss of each held-out rating or user."""
    dead: int = 0
    done: bool = False

    @property
    def best(self) -> int:
        return int(np.argmin([errors.mean() for errors in self.errors]))

    def record(self, errors: np.ndarray, alive: bool = True) -> None:
        """Move on to the next λ, or settle on the strongest that chance cannot tell from the best.

        Until the factors come `alive`, a fit is only its biases, and says nothing of what lies further on.
        """
        self.dead += not alive
        self.tried.append(self.penalty)
        self.errors.append(errors)
        least = self.errors[self.best]
        gaps = [errors - least for errors in self.errors]
        worse = [gap.mean() > _margin(gap) + _WORSE * least.mean() for gap in gaps[max(self.best + 1, self.dead) :]]
        flat = len(worse) >= _FLAT
        self.done = sum(worse) >= self.patience or flat or self.penalty < self.tried[0] / self.span
        if not self.done:
            leap = len(self.errors) > 1 and errors.mean() < _LEAP * self.errors[-2].mean()
            self.penalty *= self.ratio ** (2 if leap else 1)
        else:
            self.penalty = max(p for p, gap in zip(self.tried, gaps, strict=True) if gap.mean() <= _margin(gap))


def _margin(differences: np.ndarray) -> float:
    """Half a standard error of the mean."""
    return float(differences.std() / np.sqrt(len(differences)) / 2)
