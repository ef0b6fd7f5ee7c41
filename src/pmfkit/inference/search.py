"""Choose a penalty on held-out data, walking down a path of values so that each fit starts from the last."""

from dataclasses import dataclass, field

import numpy as np

_LEAP = 0.8  # While each step cuts the squared error below this share, take two at a time.
_WORSE = 0.002  # A trial is clearly worse if its error exceeds the best by this share, beyond chance.
_FLAT = 12  # The path ends after this many trials past the best, even if none is clearly worse.


@dataclass
class Search:
    """The state of a search for λ. The caller fits at `penalty` and calls `record`, until the search is `done`."""

    penalty: float
    """The λ being tried, and at the end the one chosen."""
    ratio: float = 0.75
    """The ratio of each λ to the one before it."""
    span: float = 1e6
    """The path ends once it has fallen by more than this factor."""
    patience: int = 2
    """The path also ends once this many trials past the best are clearly worse."""
    tried: list[float] = field(default_factory=list)
    errors: list[np.ndarray] = field(default_factory=list)
    """For each λ tried, the loss of each held-out rating or user."""
    dead: int = 0
    """How many trials left the factors at zero, because λ was too strong."""
    done: bool = False

    @property
    def best(self) -> int:
        """The index of the trial with the least mean error."""
        return int(np.argmin([errors.mean() for errors in self.errors]))

    def record(self, errors: np.ndarray, alive: bool = True) -> None:
        """Record a trial's held-out errors, and move on to the next λ or end the search.

        It ends on the strongest λ that chance cannot tell from the best. A trial is `alive` if its factors are not
        zero. One that is not has only biases, and says nothing of what lies further on.
        """
        self.dead += not alive
        self.tried.append(self.penalty)
        self.errors.append(errors)
        least = self.errors[self.best]
        gaps = [errors - least for errors in self.errors]
        past_best = gaps[max(self.best + 1, self.dead) :]
        worse = [gap.mean() > _margin(gap) + _WORSE * least.mean() for gap in past_best]
        flat = len(worse) >= _FLAT
        self.done = sum(worse) >= self.patience or flat or self.penalty < self.tried[0] / self.span
        if not self.done:
            leap = len(self.errors) > 1 and errors.mean() < _LEAP * self.errors[-2].mean()
            self.penalty *= self.ratio ** (2 if leap else 1)
        else:
            self.penalty = max(p for p, gap in zip(self.tried, gaps, strict=True) if gap.mean() <= _margin(gap))


def _margin(differences: np.ndarray) -> float:
    """Return the margin of error within which a mean difference is put down to chance: half its standard error."""
    return float(differences.std() / np.sqrt(len(differences)) / 2)
