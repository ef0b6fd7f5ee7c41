"""A back end owns the ratings and runs whole half-sweeps over them. It never holds a training loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from pmfkit.data.sparse import Sample, Sparse
from pmfkit.kernels import latent
from pmfkit.threads import Job

USERS, ITEMS = SIDES = (0, 1)
NOISE_WIDTHS = np.array(latent.WIDTHS)

Encode = Callable[[Sparse], Sparse]
"""From ratings as they were read to what a method fits. It treats each rating alone."""


@dataclass(frozen=True)
class Latents:
    """Each rating's target and weight are to be drawn, given the rows, before the rows are."""

    cuts: np.ndarray
    is_ordinal: bool
    """If so, rating k lies between cuts k − 1 and k. If not, one on either of the two cuts lies beyond it."""
    shares: np.ndarray = field(default_factory=lambda: np.empty(0))
    """If any, how often a rating's noise is each of `NOISE_WIDTHS` times as wide."""

    @property
    def edges(self) -> np.ndarray:
        """The cuts in float32, all finite. Ordinal ones gain the outer end of the lowest level and of the highest."""
        cuts = [-np.inf, *self.cuts, np.inf] if self.is_ordinal else self.cuts
        return np.array(cuts, np.float32).clip(-latent.ENDLESS, latent.ENDLESS)


@dataclass(frozen=True, kw_only=True)
class Conditional:
    """All that one side's rows depend on. A row is `rank` factors and then a bias, in float32.

    Row i has the prior N(features[i] · coefficients, precision⁻¹). Its rating of j, less j's bias, is
    N(x_i · (v_j, 1), 1 / (row_weights[i] · other_weights[j] · the rating's own weight)).
    """

    others: np.ndarray
    precision: np.ndarray
    """(rank + 1)², or rank² for a model with no biases, whose rows then end in 0."""
    features: np.ndarray | None = None
    """None stands for a column of ones."""
    coefficients: np.ndarray | None = None
    """None stands for zeros."""
    prior_weights: np.ndarray | None = None
    """What each row's `precision` is multiplied by."""
    row_weights: np.ndarray | float = 1.0
    other_weights: np.ndarray | float = 1.0
    target: np.ndarray | None = None
    """For each of `others`, a value to use in place of its ratings."""
    draws: int = 0
    relaxation: float = 0.0
    """The correlation of each draw with `previous`. Any value leaves the conditional invariant."""
    previous: np.ndarray | None = None
    key: int = 0
    """Selects the random numbers."""
    latents: Latents | None = None
    """They are drawn from `previous`."""
    shifts: np.ndarray | None = None
    """What is added to each rating's score. Only a solver of the ratings in hand takes it."""
    l1: float = 0.0
    """A Laplace prior on the factors. The rows are then improved from `previous`, with a diagonal precision."""
    nonnegative: bool = False
    """Likewise, with no factor below zero."""
    inexact: bool = False
    """A few cheap steps from `previous` will do. The prior is a diagonal Gaussian at zero, and there are no draws."""

    @property
    def is_smooth(self) -> bool:
        return not (self.l1 or self.nonnegative)

    def whitening(self) -> tuple[np.ndarray, np.ndarray]:
        """U and its inverse, where precision = U Uᵀ and U is upper triangular. Then x·U has the prior precision I.

        Both are (rank + 1)² in float32. With no biases, their last row and column are zeros.
        """
        size, width = len(self.precision), self.others.shape[1]
        root = np.linalg.cholesky(self.precision[::-1, ::-1])[::-1, ::-1]
        whiten, unwhiten = np.zeros((2, width, width), np.float32)
        whiten[:size, :size], unwhiten[:size, :size] = root, np.linalg.inv(root)
        return whiten, unwhiten


@dataclass(frozen=True)
class Solution:
    rows: np.ndarray
    """(1 + draws, rows, rank + 1): the mean, then the draws."""
    errors: np.ndarray
    """Each row's weighted sum of squared residuals, at the last of `rows`."""
    distances: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Likewise, its squared distance from its prior's mean, under `precision`. Only an exact solve gives it."""


class Backend(Protocol):
    """A `Solution`'s arrays lie where `placed` puts them. All else that a back end returns is NumPy's."""

    threads: int

    def counts(self, side: int) -> np.ndarray:
        """How many ratings each row has."""

    def sums(self, side: int) -> np.ndarray:
        """Each row's sum of ratings."""

    def solve(self, side: int, conditional: Conditional, meanwhile: Sequence[Job] = ()) -> Solution:
        """The jobs of `meanwhile` run beside an exact solve, and are done when it returns."""

    def sample(self, places: np.ndarray) -> Sample:
        """The ratings at these ascending places of the by-user order."""

    def without(self, places: np.ndarray) -> "Backend":
        """A back end that has all the others."""

    def rest(self) -> None:
        """Let go of all that can be built again."""

    def placed(self, array: np.ndarray) -> np.ndarray:
        """A NumPy `array`, where this back end wants a method to keep its rows: see `pmfkit.kernels.placement`."""
        return array

    def has_room(self, size: int) -> bool:
        """Whether so many more bytes can be `placed`, as far as the back end has a memory of its own."""
        return True
