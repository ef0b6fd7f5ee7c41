"""The blend: the log of the chance that a user interacts with an item, as a quadratic in the logs of the signals.

With z_t = log(gain_t · x_t + floor_t), and c a few numbers that describe the user,

    log score = Σ_t z_t (Σ_{s ≥ t} W_ts z_s + Σ_u W_tu c_u) + intercepts · c
"""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

CONTEXT = 4
"""The length of c: a 1, the user's log count, its square, and the log of the time since their last interaction."""


@dataclass(frozen=True, eq=False)
class Blend:
    """The constants and the learned weights of the module's formula."""

    signals: tuple[str, ...]
    gains: np.ndarray
    floors: np.ndarray
    weights: np.ndarray
    """W, of shape (signals, signals + CONTEXT). It is zero below the diagonal."""
    intercepts: np.ndarray
    """These make each user's scores add up to about 1."""
    ranges: np.ndarray
    """The least and the most of each trait among the users of the fit, of shape (2, traits)."""
    least: np.ndarray
    """Each signal is clipped below at this, since an item rarer than any in the fit could get any score."""
    earned: dict[str, float] = dataclasses.field(default_factory=dict)
    """What each term adds to the log likelihood of a held-out interaction, given the others."""

    @classmethod
    def plain(cls, signals: Sequence[str] = ("exposure",)) -> Self:
        """Return the blend whose score is simply the product of the signals."""
        count = len(signals)
        weights = np.zeros((count, count + CONTEXT), np.float32)
        weights[:, count] = 1
        ones, zeros = np.ones(count, np.float32), np.zeros(count, np.float32)
        intercepts, ranges = np.zeros(CONTEXT, np.float32), np.zeros((2, 2), np.float32)
        return cls(tuple(signals), ones, zeros, weights, intercepts, ranges, zeros)

    def logs(self, values: np.ndarray) -> np.ndarray:
        """Return z = log(gain · value + floor) for the signals' `values`, of shape (signals, pairs)."""
        return np.log(np.maximum(values, self.least[:, None]) * self.gains[:, None] + self.floors[:, None])

    def context(self, traits: np.ndarray) -> np.ndarray:
        """Return each user's c, given their `Ranker.traits`, which are clipped to `ranges` and centred in them."""
        low, high = self.ranges
        clipped = np.minimum(np.maximum(traits, low), high)
        context = np.ones((len(traits), CONTEXT), np.float32)
        context[:, 1::2] = (2 * clipped - (low + high)) / np.maximum(high - low, 1)
        context[:, 2] = np.square(context[:, 1])
        return context

    def slopes(self, context: np.ndarray) -> np.ndarray:
        """Return Σ_u W_tu c_u, which is each user's linear weight on each z_t, with shape (users, signals)."""
        return np.einsum("iu,tu->it", context, self.weights[:, -CONTEXT:])

    def levels(self, context: np.ndarray) -> np.ndarray:
        """Return intercepts · c, the part of each user's log scores that is the same for all items."""
        return np.einsum("iu,u->i", context, self.intercepts)

    def log_scores(self, logs: np.ndarray, context: np.ndarray, users: np.ndarray) -> np.ndarray:
        """Return the log score of each pair, given its z in `logs` and its row of `context` in `users`."""
        inner = np.einsum("ts,sp->tp", self.weights[:, :-CONTEXT], logs) + self.slopes(context)[users].T
        return np.einsum("tp,tp->p", logs, inner) + self.levels(context)[users]

    def gradients(self, values: np.ndarray, context: np.ndarray, users: np.ndarray) -> np.ndarray:
        """Return the derivative of each pair's log score by each of its signals' `values`."""
        logs, square = self.logs(values), self.weights[:, :-CONTEXT]
        slopes = np.einsum("ts,sp->tp", square + square.T, logs) + self.slopes(context)[users].T
        return slopes * self.gains[:, None] / np.exp(logs)

    def toward_exposure(self, share: float) -> Self:
        """Return a weighted geometric mean of this blend and the exposure signal, which has the weight `share`.

        The exposure signal's floor shrinks toward zero along with the rest of the blend.
        """
        kept = np.float32(1 - share)
        weights, floors = kept * self.weights, self.floors.copy()
        weights[0, -CONTEXT] += share
        floors[0] *= kept
        return dataclasses.replace(self, floors=floors, weights=weights, intercepts=kept * self.intercepts)

    def only(self, kept: np.ndarray) -> Self:
        """Return the blend of just the signals that the mask `kept` selects."""
        return dataclasses.replace(
            self,
            signals=tuple(itertools.compress(self.signals, kept)),
            gains=self.gains[kept],
            floors=self.floors[kept],
            least=self.least[kept],
            weights=np.ascontiguousarray(self.weights[kept][:, np.append(kept, [True] * CONTEXT)]),
        )
