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
"""A function from ratings as they were read to the values that a method fits. It treats each rating alone."""


@dataclass(frozen=True)
class Latents:
    """How to draw each rating's latent target and weight, given the rows. That comes before the rows are drawn."""

    cuts: np.ndarray = field(default_factory=lambda: np.empty(0))
    """For ordinal ratings, level k lies between cuts k − 1 and k. Otherwise it is empty."""
    shares: np.ndarray = field(default_factory=lambda: np.empty(0))
    """For heavy tails, how often a rating's noise is each of `NOISE_WIDTHS` times as wide. Otherwise it is empty."""

    def are_needed_for(self, matrix: Sparse) -> bool:
        """Return whether there is anything to draw: exact ratings with Gaussian noise are their own latents."""
        return bool(len(self.cuts) or len(self.shares)) or matrix.bounds is not None

    @property
    def edges(self) -> np.ndarray:
        """The cuts in float32, with the outer end of the lowest level and of the highest, all finite."""
        cuts = [-np.inf, *self.cuts, np.inf] if len(self.cuts) else []
        return np.array(cuts, np.float32).clip(-latent.ENDLESS, latent.ENDLESS)


@dataclass(frozen=True, kw_only=True)
class Conditional:
    """All that one side's rows depend on. A row is `rank` factors and then a bias, in float32.

    Row i has the prior N(features[i] · coefficients, precision⁻¹). Its rating of j, less j's bias, is
    N(x_i · (v_j, 1), 1 / (row_weights[i] · other_weights[j] · the rating's own weight)).
    """

    others: np.ndarray
    precision: np.ndarray
    """The prior's precision: (rank + 1)², or rank² for a model with no biases, whose rows then end in 0."""
    features: np.ndarray | None = None
    """The regressors of each row's prior mean. None stands for a column of ones."""
    coefficients: np.ndarray | None = None
    """What turns `features` into the prior means. None stands for zeros."""
    prior_weights: np.ndarray | None = None
    """Each row's precision scale, which multiplies `precision`."""
    row_weights: np.ndarray | float = 1.0
    other_weights: np.ndarray | float = 1.0
    target: np.ndarray | None = None
    """For each of `others`, a value to use in place of its ratings."""
    draws: int = 0
    """How many samples of each row to return after its mean."""
    relaxation: float = 0.0
    """The correlation of each draw with `previous`. Any value leaves the conditional invariant."""
    previous: np.ndarray | None = None
    key: int = 0
    """Selects the random numbers."""
    latents: Latents | None = None
    """If given, the ratings' latent targets and weights are first drawn, given the `previous` rows."""
    shifts: np.ndarray | None = None
    """What is added to each rating's score. Only a solver of the ratings in hand takes it."""
    l1: float = 0.0
    """The rate of a Laplace prior on the factors. Rows are then improved from `previous`, with a diagonal precision."""
    nonnegative: bool = False
    """Whether factors must be at least zero. Rows are then improved from `previous`, with a diagonal precision."""
    inexact: bool = False
    """A few cheap steps from `previous` will do. The prior is a diagonal Gaussian at zero, and there are no draws."""

    @property
    def is_smooth(self) -> bool:
        """Whether the conditional is Gaussian, with no L1 term or constraint, and so has a closed form."""
        return not (self.l1 or self.nonnegative)

    def whitening(self) -> tuple[np.ndarray, np.ndarray]:
        """Return U and its inverse, where precision = U Uᵀ and U is upper triangular. x·U has the prior precision I.

        Both are (rank + 1)² in float32. With no biases, their last row and column are zeros.
        """
        size, width = len(self.precision), self.others.shape[1]
        root = np.linalg.cholesky(self.precision[::-1, ::-1])[::-1, ::-1]
        whiten, unwhiten = np.zeros((2, width, width), np.float32)
        whiten[:size, :size], unwhiten[:size, :size] = root, np.linalg.inv(root)
        return whiten, unwhiten


@dataclass(frozen=True)
class Solution:
    """The result of a half-sweep: one side's new rows, and how well each fits."""

    rows: np.ndarray
    """(1 + draws, rows, rank + 1): the mean, then the draws."""
    errors: np.ndarray
    """Each row's weighted sum of squared residuals, at the last of `rows`."""
    distances: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Each row's squared distance from its prior mean under `precision`, at the last of `rows`, if solved exactly."""


class Backend(Protocol):
    """Holds the ratings, and solves all the rows of one side at a time."""

    threads: int

    def counts(self, side: int) -> np.ndarray:
        """Return how many ratings each row of `side` has."""

    def sums(self, side: int) -> np.ndarray:
        """Return the sum of the ratings of each row of `side`."""

    def solve(self, side: int, conditional: Conditional, meanwhile: Sequence[Job] = ()) -> Solution:
        """Run a half-sweep: return the conditional mean of each row of `side`, and any draws that are asked for.

        The jobs of `meanwhile` run beside an exact solve, and are done when it returns.
        """

    def sample(self, places: np.ndarray) -> Sample:
        """Return the ratings at `places`, which are ascending positions in the by-user order."""

    def without(self, places: np.ndarray) -> Backend:
        """Return a back end that lacks the ratings at `places`, which are ascending positions in the by-user order."""

    def rest(self) -> None:
        """Free the caches and scratch memory, which are built again when next needed."""
