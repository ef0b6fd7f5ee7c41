"""What a fit learns, in standardised units. Every method produces these same records."""

from dataclasses import dataclass

import numpy as np

from pmfkit.inference.options import Method
from pmfkit.likelihoods.base import Likelihood
from pmfkit.likelihoods.scale import Scale
from pmfkit.priors.attributes import Attributes
from pmfkit.priors.drift import Drift
from pmfkit.priors.features import FeatureMap
from pmfkit.priors.row_prior import RowPrior
from pmfkit.ranking.exposure import Exposure
from pmfkit.ranking.ranker import Ranker


@dataclass(frozen=True, eq=False)
class Rows:
    """The users' or the items' rows. The last one stands for any id that the model has not seen."""

    means: np.ndarray
    """(rows, rank + 1) float32: the factors, then the bias."""
    draws: np.ndarray
    """(rows, rank + 1, draws) float16. Draw d of a user goes with draw d of an item. A point estimate has none."""
    noise: np.ndarray
    """(rows,) float32: a rating's noise variance is the model's, times its user's, times its item's."""
    unbounded: np.ndarray | None = None
    """For visitors, which of the scale's ends each has passed. A model finds that of its own rows from its ratings."""

    @property
    def bits(self) -> np.ndarray:
        """The draws as kernels take them: a row of int16 for each id."""
        return self.draws.reshape(len(self.draws), self.draws[0].size).view(np.int16)

    def take(self, indexes: np.ndarray) -> Rows:
        """Return a copy of the rows at `indexes`."""
        return Rows(self.means[indexes], self.draws[indexes], self.noise[indexes])

    def put(self, indexes: np.ndarray, rows: Rows) -> None:
        """Overwrite some of a table that is still being built. If `rows` have no draws, the old ones stay."""
        self.means[indexes], self.noise[indexes] = rows.means, rows.noise
        if rows.draws.size:
            self.draws[indexes] = rows.draws


@dataclass(frozen=True)
class Spreads:
    """The standard deviations of the noise and of each side's prior, and the strength and number of the directions."""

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
class Axes:
    """The axes on which the factors are shown. Every dot product is the same on them."""

    maps: tuple[np.ndarray, np.ndarray]
    """For each side, the (rank, rank) matrix that its factors are multiplied by."""
    shares: np.ndarray
    """Each axis's share of the variance of the dot products."""


@dataclass(frozen=True, eq=False)
class RatingModel:
    """What predicts ratings: both sides' rows and priors, the noise, the likelihood and the time terms."""

    rows: tuple[Rows, Rows]
    priors: tuple[RowPrior, RowPrior]
    noise_variance: float
    spreads: Spreads
    likelihood: Likelihood
    feature_maps: tuple[FeatureMap, FeatureMap] | None = None
    """How the exposure vectors enter the priors, if they do."""
    certificate: Certificate | None = None
    drifts: tuple[Drift | None, Drift | None] = (None, None)
    """None for a side on which time says nothing."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Parts:
    """The parts of a model that have been fitted so far."""

    rating_model: RatingModel | None = None
    """Implicit feedback has none."""
    count_scale: Scale | None = None
    """Where there is no rating model: the range, the mean and the typical weight of the values."""
    exposure: Exposure | None = None
    """Who interacts with what. It is the ranker's first term, and the rating model's priors may read it too."""
    ranker: Ranker | None = None
    """The ranking terms and their blends. It is None until it is first needed."""
    attributes: tuple[Attributes | None, Attributes | None] = (None, None)
    axes: Axes | None = None

    @property
    def scale(self) -> Scale:
        """The units of the ratings or of the counts."""
        scale = self.rating_model.likelihood.scale if self.rating_model else self.count_scale
        assert scale is not None
        return scale

    @property
    def needs_exposure(self) -> bool:
        """Whether the exposure model is a part of the fit, and not only of the ranker."""
        return self.rating_model is None or self.rating_model.feature_maps is not None or any(self.attributes)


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


@dataclass(frozen=True)
class Training:
    """How a model came about."""

    method: Method
    seed: int
    history: tuple[Step, ...]
    convergence_problem: str | None
    """Why it has not converged, if it has not."""
    date: str | None
    """The day of the fit in UTC, as YYYY-MM-DD."""
    trace: np.ndarray | None
    """(chains, sweeps after burn-in, 1 + pairs): a sampler's noise level, and its score of a few fixed pairs."""
    updates: tuple[str, ...] = ()
    """A digest of each of the latest batches of replicates or untimed counts, to know one that comes again."""


@dataclass(frozen=True, eq=False)
class Census:
    """The few facts about the training ratings that outlive them, in a model that is saved without its users."""

    ratings: int
    users: int
    outliers: int
    usual_range: tuple[float, float]
    """The 1st and the 99th percentile of the ratings."""
    levels: np.ndarray | None
    """The distinct ratings, if they are few."""
    user_mean_squares: np.ndarray | None
