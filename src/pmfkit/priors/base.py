"""What the Gibbs sampler asks of the prior on one side's rows: the users' or the items'.

Given the prior's state, the rows must be independent Gaussians that share one precision matrix, up to a factor for
each row. That is what the row kernel can draw from. Anything that ties the rows together, such as a regression or a
Gaussian process over their features, belongs in the state and reaches each row through its mean.

A row has `size` numbers that the prior describes: its factors, and then its bias if the model has biases.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from pmfkit.backends import Conditional
from pmfkit.priors.attributes import Attributes
from pmfkit.priors.features import FeatureMap
from pmfkit.priors.row_prior import RowPrior

StandIn = Callable[[np.ndarray], np.ndarray]
"""Takes a (rows, size) table from the fitted rows, and returns the one row that best stands in for what is left."""


@dataclass(frozen=True)
class PriorState:
    """All that one chain has drawn for one side's prior. Each prior adds its own fields in a subclass.

    Checkpoints save those by their annotations, so they must be numbers, arrays, or lists and dataclasses of them.
    """

    precision: np.ndarray
    """The (size, size) precision of a row about its prior mean."""

    def for_keeping(self) -> Self:
        """This state without the large fields that `Prior.fitted` does not read. A run keeps up to 128 of these."""
        return self


@dataclass(frozen=True, eq=False)
class FittedPrior:
    """What a model keeps of one side's prior, so that it can place rows that were not in the fit."""

    row_prior: RowPrior
    """The prior of a new row that comes with ratings."""
    unknown_covariance: np.ndarray
    """The (size, size) covariance of a row about which nothing at all is known."""
    feature_map: FeatureMap | None = None
    """How exposure vectors become the features of `row_prior`. Either both sides have one, or neither has."""
    attributes: Attributes | None = None
    """How to place a row that has side information, if the fit was given any."""


class Prior[S: PriorState](ABC):
    """The prior on one side's rows. It holds what is fixed for a whole fit, and each chain holds a state of type S.

    The rows that it is given are (rows, rank + 1) in float32, and lie wherever the back end placed them.
    """

    @abstractmethod
    def start(self, size: int, precision: float) -> S:
        """The state of a new chain, under which each of a row's `size` numbers has this `precision`."""

    @abstractmethod
    def conditional(self, state: S, others: np.ndarray) -> Conditional:
        """The rows' conditional given the other side's rows, with the prior's terms set. The sampler sets the rest."""

    @abstractmethod
    def draw_shared(self, state: S, rows: np.ndarray, rng: np.random.Generator, hold_precision: bool) -> S:
        """One Gibbs step for the parameters that all rows share, given the `rows`.

        With `hold_precision` the rows are not yet to be trusted: learn where they lie, but not how far they spread.
        This runs on a thread beside the other side's row kernel.
        """

    def draw_per_row(self, state: S, distances: np.ndarray, rng: np.random.Generator) -> S:
        """One Gibbs step for any parameters that each row has to itself. After burn-in, most sweeps skip it.

        `distances` holds each row's (x − m)ᵀ Λ (x − m), where m is its prior mean and Λ is `state.precision`.
        """
        return state

    @abstractmethod
    def fitted(self, last: S, kept: list[S], rotations: list[np.ndarray], stand_in: StandIn) -> FittedPrior:
        """How to place a new row, given the chain's `last` state and those `kept` since burn-in, all in NumPy.

        Factors turn freely from draw to draw. Multiplying a row of `kept[k]` by the (size, size) `rotations[k]` puts
        it on the axes of the fitted model, which are those that the result must use.
        """
