"""What a fit learns, in standardised units. Every method produces these same records.

They are written to the model file field by field, so a change to one needs a new format version.
"""

from dataclasses import dataclass, field

import numpy as np

from pmfkit.likelihoods.response import Gaussian, Response


@dataclass(frozen=True, eq=False)
class Rows:
    """The users' or the items' rows. The last one stands for any id that the model has not seen."""

    means: np.ndarray
    """(rows, rank + 1) float32: the factors, then the bias."""
    draws: np.ndarray
    """(rows, rank + 1, draws) float16. Draw d of a user goes with draw d of an item. A point estimate has none."""
    noise: np.ndarray
    """(rows,) float32: a rating's noise variance is the model's, times its user's, times its item's."""

    @property
    def bits(self) -> np.ndarray:
        """The draws as kernels take them: a row of int16 for each id."""
        return self.draws.reshape(len(self.draws), self.draws[0].size).view(np.int16)


@dataclass(frozen=True, eq=False)
class RowPrior:
    """What a new row is before its ratings are counted: N(features · coefficients, precision⁻¹)."""

    precision: np.ndarray
    coefficients: np.ndarray
    fewest: float = 1.0
    """A row with fewer ratings than this is drawn toward the unknown row instead."""
    noise_shape: float | None = None
    """The a of τ ~ Gamma(a, a), if each row has a noise level of its own."""
    noise_excess: float = 0.0
    """A point estimate's row with n ratings has the noise factor 1 + noise_excess/(1 + n)."""
    per_rating: bool = False
    """Whether the precision is multiplied by the row's number of ratings."""
    l1: float = 0.0
    pooled: np.ndarray | None = None
    """Constrained PMF's vector for each row of the other side. Their mean over those rated joins the prior's."""


@dataclass(frozen=True)
class Recipe:
    """The exposure model's settings."""

    powers: tuple[float, float] = (0.15, 0.25)
    """A cell is divided by its user's and its item's counts, each to this power."""
    confidence: float = 3.0
    """The weight of a picked cell, against 1 for the others."""
    shrinkage: float = 1.35
    """λ, as a multiple of the largest singular value of noise."""


@dataclass(frozen=True, eq=False)
class Exposure:
    """Who picks what. The propensity of user i for item j is max(0, vectors[0][i] · vectors[1][j])."""

    vectors: tuple[np.ndarray, np.ndarray]
    precisions: tuple[np.ndarray, np.ndarray]
    """The part of a row's normal equations that does not depend on what it picked."""
    penalty: float
    recipe: Recipe


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """Turns a row's exposure vector and count into the features of its prior mean."""

    gain: float
    center: np.ndarray


@dataclass(frozen=True)
class Column:
    """How one column of side information becomes features: a number standardised, or one for each category."""

    name: str
    center: float
    spread: float
    categories: tuple[str, ...]
    has_blanks: bool


@dataclass(frozen=True, eq=False)
class Attributes:
    """What was learned from one side's table. Its features, less `center`, multiply each of the matrices."""

    columns: tuple[Column, ...]
    center: np.ndarray
    coefficients: np.ndarray
    """To the attributes' part of the prior mean."""
    to_rows: np.ndarray
    """To the mean of a row that has no ratings. The first row is the intercept."""
    to_vectors: np.ndarray
    """Likewise to its exposure vector."""
    covariance: np.ndarray
    """Of such a row."""
    shifts: np.ndarray
    """The attributes' part of each row's prior mean."""


@dataclass(frozen=True)
class Spreads:
    """The few numbers that describe a fit."""

    noise: float
    user_prior: float
    item_prior: float
    strengths: tuple[float, ...]
    """The standard deviation that each direction of UVᵀ adds to a rating, largest first."""
    effective_rank: int


@dataclass(frozen=True)
class Certificate:
    """Proof that a nuclear-norm fit is the global optimum."""

    spectral_ratio: float
    """The residual matrix's largest singular value over λ. It is at most 1 at the optimum."""
    duality_gap: float
    """No matrix has an objective lower than this fit's by more than this share."""


@dataclass(frozen=True, eq=False)
class Posterior:
    rows: tuple[Rows, Rows]
    priors: tuple[RowPrior, RowPrior]
    noise_variance: float
    spreads: Spreads
    exposure: Exposure | None = None
    feature_maps: tuple[FeatureMap, FeatureMap] | None = None
    attributes: tuple[Attributes | None, Attributes | None] = (None, None)
    response: Response = field(default_factory=Gaussian)
    certificate: Certificate | None = None


@dataclass(frozen=True, kw_only=True)
class Step:
    """One sweep or epoch, as the progress callback and the history show it. Errors are in the user's units."""

    stage: str
    sweep: int
    total: int
    """The present guess at how many there will be."""
    noise_std: float | None = None
    monte_carlo_error: float | None = None
    """The share by which a longer run could still lower the RMSE."""
    objective: float | None = None
    validation_rmse: float | None = None
    regularization: float | None = None
