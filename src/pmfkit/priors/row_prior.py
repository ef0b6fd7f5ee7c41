"""The prior of a new row, as a fit leaves it."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class RowPrior:
    """What a new row is before its ratings are counted: N(features · coefficients, precision⁻¹).

    Every method leaves one for each side, so fold-in and the model file need not know which prior was fitted.
    """

    precision: np.ndarray
    """It has a row and a column for each factor, and then for the bias if the model has biases."""
    coefficients: np.ndarray
    """The first row is the common mean. Any others multiply the features of the row's exposure vector."""
    fewest: float = 1.0
    """A row with fewer ratings than this is drawn toward the unknown row instead."""
    noise_shape: float | None = None
    """The a of τ ~ Gamma(a, a), if each row has a noise level of its own."""
    noise_excess: float = 0.0
    """A point estimate's row with n ratings has the noise factor 1 + noise_excess/(1 + n)."""
    per_rating: bool = False
    """Whether the precision is multiplied by the row's number of ratings."""
    l1: float = 0.0
    """The weight of an L1 penalty on the factors."""
    pooled: np.ndarray | None = None
    """Constrained PMF's vector for each row of the other side. Their mean over those rated joins the prior's."""
    tail_shape: float | None = None
    """If the prior is heavy-tailed, the a of s ~ Gamma(a, a), which is a row's precision scale."""
    nonnegative: bool = False
    """Whether no factor may be below zero."""

    def distances(self, offsets: np.ndarray) -> np.ndarray:
        """dᵀ · precision · d for each row d of `offsets`, which says how far a row lies from its prior mean."""
        offsets = offsets[:, : len(self.precision)]
        return np.einsum("ik,ik->i", offsets @ self.precision, offsets)
