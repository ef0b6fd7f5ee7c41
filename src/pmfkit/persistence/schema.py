"""The model file's format: every name, type and shape in it, and every constant that gives its arrays a meaning.

Each record lists what the file holds of one class, and `ModelFileRecord` at the end is the whole file. The file holds
no class's name, so classes can be renamed freely. To rename an attribute, rename its field here and keep the file's
name with `field(name="old_name")`. Any other change to a released version needs a new one, a migration and fixtures.

Arrays that name the same dimension must agree in its length. `users`, `items` and `ratings` count those. A row has
`rank` factors and a bias, of which a prior covers `prior_size`. An exposure vector has `exposure_rank` numbers.
Within `Sides`, "{side}" is `users` or `items`, and "{other}" is the other one. A dimension with "{record}" in its
name is shared only within one record.
"""

import sys
from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta, field
from numpy import ndarray

from pmfkit.data.sparse import Sparse
from pmfkit.inference.options import ALS, SGD, Gibbs, Implicit
from pmfkit.inference.posterior import Axes, Census, Certificate, Parts, RatingModel, Rows, Spreads, Step, Training
from pmfkit.likelihoods.calibration import Calibration
from pmfkit.likelihoods.continuous import Continuous
from pmfkit.likelihoods.logistic import Logistic
from pmfkit.likelihoods.ordinal import Hinge, Ordinal
from pmfkit.likelihoods.replicates import Replicates
from pmfkit.likelihoods.scale import Scale
from pmfkit.likelihoods.warp import Warp
from pmfkit.persistence.arrays import (
    NOT_EMPTY,
    NOT_NEGATIVE,
    POSITIVE,
    POSITIVE_DEFINITE,
    Array,
    Rule,
    require_sparse_rows,
)
from pmfkit.persistence.packing import PackedColumn, PackedEvents, PackedIds, PackedRatings
from pmfkit.persistence.records import Record, Sides
from pmfkit.priors.attributes import AttributePrior, Attributes, FeatureColumn
from pmfkit.priors.drift import TERMS, Drift
from pmfkit.priors.features import FeatureMap
from pmfkit.priors.row_prior import RowPrior
from pmfkit.ranking.blend import Blend
from pmfkit.ranking.exposure import Exposure, Settings
from pmfkit.ranking.neighbors import Neighbors
from pmfkit.ranking.order import Order
from pmfkit.ranking.ranker import Ranker
from pmfkit.ranking.trend import Trend

KIND = "pmfkit model"
VERSION = 4

PER_RATING = [".ratings.item_index", ".ratings.values", ".ratings.columns.*.values", ".ratings.events.*"]
"""Patterns for the names of the large tensors, which have a number for each rating or each event."""

# A plain `float` may be infinite, and these may not. No number may be NaN.
Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
Positive = Annotated[float, Meta(gt=0, le=sys.float_info.max)]
NotNegative = Annotated[float, Meta(ge=0, le=sys.float_info.max)]

Option = bool | int | float | str | tuple[float, ...] | None
"""A method's option, which the method checks when it is built."""


# The ratings


class IdsRecord(Record):
    stands_for = PackedIds

    integers: Annotated[ndarray | None, Array("int64", "{side}")]
    utf8: Annotated[ndarray | None, Array("uint8", "bytes of {side}")]
    ends: Annotated[ndarray | None, Array("int64", "{side}")]


class ColumnRecord(Record):
    """One optional column. Its name, its type and its valid values are those in `data/declarations.py`."""

    stands_for = PackedColumn

    values: Annotated[ndarray, Array("int8 int32 uint32 int64 float32 float64", "rows of {record}")]
    origin: int | None
    mask_bits: Annotated[ndarray | None, Array("uint8", "bytes of the mask of {record}")]


class EventsRecord(Record):
    stands_for = PackedEvents

    places: Annotated[ndarray, Array("int32 int64", "events")]
    counts: Annotated[ndarray, Array("float32 float64", "events")]
    columns: dict[str, ColumnRecord]


class RatingsRecord(Record):
    stands_for = PackedRatings

    ids: Sides[IdsRecord]
    offsets: Annotated[ndarray, Array("int64", "users + 1")]
    item_index: Annotated[ndarray, Array("uint16 int32", "ratings")]
    values: Annotated[ndarray, Array("uint8 float32 float64", "ratings")]
    levels: Annotated[ndarray | None, Array("float64", "rated levels")]
    columns: dict[str, ColumnRecord]
    implicit: bool
    events: EventsRecord | None


class CensusRecord(Record):
    stands_for = Census

    ratings: int
    users: int
    outliers: int
    usual_range: tuple[Finite, Finite]
    levels: Annotated[ndarray | None, Array("float64", "usual levels")]
    user_mean_squares: Annotated[ndarray | None, Array("float32", "rank + 1")]


# The likelihoods


class WarpRecord(Record):
    stands_for = Warp

    power: Annotated[float, Meta(ge=0, le=1)]
    origin: Finite
    sign: Literal[-1, 1]
    curved: tuple[NotNegative, Annotated[float, Meta(gt=0)]]


class ReplicatesRecord(Record):
    stands_for = Replicates

    correlation: Annotated[float, Meta(ge=0, le=1)]
    averaged_variance: NotNegative


class ScaleRecord(Record):
    stands_for = Scale

    center: Finite
    unit: Positive
    warp: WarpRecord
    low: float
    high: float
    mean: Finite
    observed: bool
    weight: Positive = field(name="typical_weight")
    replicates: ReplicatesRecord
    usual: tuple[float, float]
    limits: tuple[float, float]


class CalibrationRecord(Record):
    stands_for = Calibration

    spread: Positive
    width: Positive
    kurtosis: NotNegative
    smearing: Positive
    widest: Annotated[float, Meta(gt=0)]


class LikelihoodRecord(Record, tag_field="kind"):
    scale: ScaleRecord
    calibration: CalibrationRecord


class ContinuousRecord(LikelihoodRecord, tag="continuous"):
    """The noise shares are of noise that is 1, 3, 9 and 27 times as wide."""

    stands_for = Continuous

    point_masses: tuple[float, float] = field(name="piles")
    censored: bool
    shares: Annotated[ndarray, Array("float64", "noise widths", rule=POSITIVE)] = field(name="noise_shares")
    jitter: NotNegative


class LogisticRecord(LikelihoodRecord, tag="logistic"):
    stands_for = Logistic

    low: Finite
    span: Positive
    shift: Finite


class OrdinalRecord(LikelihoodRecord, tag="ordinal"):
    stands_for = Ordinal

    levels: Annotated[ndarray, Array("float64", "cuts + 1")]
    cuts: Annotated[ndarray, Array("float32", 1, "cuts", rule=NOT_EMPTY)]


class HingeRecord(LikelihoodRecord, tag="hinge"):
    stands_for = Hinge

    levels: Annotated[ndarray, Array("float64", "cuts + 1")]
    cuts: Annotated[ndarray, Array("float32", "users + 1", "cuts", rule=NOT_EMPTY)]


# The rating model


class RowsRecord(Record):
    """The last row is the unknown id's."""

    stands_for = Rows

    means: Annotated[ndarray, Array("float32", "{side} + 1", "rank + 1")]
    draws: Annotated[ndarray, Array("float16", "{side} + 1", "rank + 1", "draws")]
    noise: Annotated[ndarray, Array("float32", "{side} + 1", rule=POSITIVE)] = field(name="noise_factors")


class RowPriorRecord(Record):
    stands_for = RowPrior

    precision: Annotated[ndarray, Array("float64", "prior_size", "prior_size", rule=POSITIVE_DEFINITE)]
    coefficients: Annotated[ndarray, Array("float64", "features", "prior_size")]
    fewest: Positive = field(name="fewest_ratings")
    noise_shape: Positive | None
    noise_excess: Finite
    per_rating: bool
    l1: Finite
    nonnegative: bool
    tail_shape: Positive | None
    pooled: Annotated[ndarray | None, Array("float32", "{other}", "rank + 1")]


class SpreadsRecord(Record):
    stands_for = Spreads

    noise: Finite
    user_prior: Finite
    item_prior: Finite
    strengths: tuple[Finite, ...]
    effective_rank: int


class FeatureMapRecord(Record):
    stands_for = FeatureMap

    gain: Finite
    count_weight: Finite
    center: Annotated[ndarray, Array("float32", "exposure_rank + 2")]


class DriftRecord(Record):
    """Ages are measured in the second of the `spans`, up to the last."""

    stands_for = Drift

    spans: Annotated[ndarray, Array("float64", TERMS, rule=POSITIVE)]
    variances: Annotated[ndarray, Array("float64", TERMS, rule=POSITIVE)]
    aging: Finite
    trend: Annotated[ndarray, Array("float64", 2, "knots of {side}", rule=NOT_EMPTY)]
    noise_share: Annotated[float, Meta(gt=0, le=1)]
    explained: NotNegative
    present: Annotated[ndarray, Array("float32", "{side} + 1")]
    blank_time: Finite | None


class CertificateRecord(Record):
    stands_for = Certificate

    spectral_ratio: Finite
    duality_gap: Finite


class RatingModelRecord(Record):
    stands_for = RatingModel

    rows: Sides[RowsRecord]
    priors: Sides[RowPriorRecord]
    noise_variance: Positive
    spreads: SpreadsRecord
    likelihood: ContinuousRecord | LogisticRecord | OrdinalRecord | HingeRecord
    feature_maps: Sides[FeatureMapRecord] | None
    drifts: Sides[DriftRecord | None]
    certificate: CertificateRecord | None


# The attributes of users and items


class FeatureColumnRecord(Record):
    stands_for = FeatureColumn

    name: str
    center: Finite
    spread: Positive
    categories: tuple[str, ...]
    has_blanks: bool
    number_size: Finite
    number_limit: Finite
    category_size: Finite


class AttributePriorRecord(Record):
    stands_for = AttributePrior

    coefficients: Annotated[ndarray, Array("float64", "attributes of {side}", "prior_size")]
    to_rows: Annotated[ndarray, Array("float64", "attributes of {side} + 1", "prior_size")]
    covariance: Annotated[ndarray, Array("float64", "prior_size", "prior_size")]
    shifts: Annotated[ndarray, Array("float32", "{side} + 1", "prior_size")]


class AttributesRecord(Record):
    stands_for = Attributes

    columns: tuple[FeatureColumnRecord, ...]
    center: Annotated[ndarray, Array("float64", "attributes of {side}")]
    to_vectors: Annotated[ndarray, Array("float64", "attributes of {side} + 1", "exposure_rank")]
    has: Annotated[ndarray, Array("uint8", "{side} + 1", "bytes of attributes of {side}")]
    prior: AttributePriorRecord | None


# The ranker


class ExposureSettingsRecord(Record):
    stands_for = Settings

    powers: tuple[Finite, Finite]
    confidence: Positive
    shrinkage: Finite
    popularity: Positive


class ExposureRecord(Record):
    stands_for = Exposure

    vectors: Annotated[Sides[ndarray], Array("float32", "{side}", "exposure_rank")]
    precisions: Annotated[Sides[ndarray], Array("float64", "exposure_rank", "exposure_rank", rule=POSITIVE_DEFINITE)]
    penalty: Finite
    settings: ExposureSettingsRecord
    count_unit: Positive


class ItemTableRecord(Record):
    """An item-item table, in compressed sparse rows."""

    stands_for = Sparse

    offsets: Annotated[ndarray, Array("int64", "items + 1")]
    indexes: Annotated[ndarray, Array("int32", "entries of {record}")]
    values: Annotated[ndarray, Array("float32", "entries of {record}", rule=POSITIVE)]

    @classmethod
    def build(cls, **arrays: ndarray) -> Sparse:
        items = len(arrays["offsets"]) - 1
        require_sparse_rows(arrays["offsets"], arrays["indexes"], items, "an item-item table")
        return Sparse(**arrays, weights=None, columns=items)


_SIZES = Rule(
    "no negative number, and no zero in the first row",
    lambda sizes: NOT_NEGATIVE.holds(sizes) and POSITIVE.holds(sizes[0]),
)
_CLOCK = Rule("at least one time, and all below 2^62", lambda clock: len(clock) and clock.max() < 2**62)
_COUNTS = Rule("counts from 0 to below 2^31", lambda counts: ((counts >= 0) & (counts < 2**31)).all())


class NeighborsRecord(Record):
    stands_for = Neighbors

    tables: dict[Literal["neighbors", "two hops", "shared neighbors"], ItemTableRecord]
    sizes: Annotated[ndarray, Array("float32", 3, "items", rule=_SIZES)]
    powers: tuple[Finite, Finite]
    decay: Positive


class OrderRecord(Record):
    stands_for = Order

    tables: dict[Literal["next", "nearby"], ItemTableRecord]
    powers: tuple[Finite, Finite]
    reach: Annotated[int, Meta(ge=1, le=1000)]
    decays: tuple[Positive, Positive]


class TrendRecord(Record):
    stands_for = Trend

    counts: Annotated[ndarray, Array("float32", "half-lives", "items", rule=NOT_NEGATIVE)]
    clock: Annotated[ndarray, Array("int64 float64", "ticks", rule=_CLOCK)]
    half_lives: tuple[Positive, ...]


class BlendRecord(Record):
    stands_for = Blend

    signals: Annotated[tuple[str, ...], Meta(min_length=1)]
    gains: Annotated[ndarray, Array("float32", "signals of {record}", rule=POSITIVE)]
    floors: Annotated[ndarray, Array("float32", "signals of {record}", rule=NOT_NEGATIVE)]
    weights: Annotated[ndarray, Array("float32", "signals of {record}", "signals of {record} + 4")]
    intercepts: Annotated[ndarray, Array("float32", 4)]
    ranges: Annotated[ndarray, Array("float32", 2, 2)]
    least: Annotated[ndarray, Array("float32", "signals of {record}", rule=NOT_NEGATIVE)]
    earned: dict[Literal["exposure", "popularity", "neighbors", "order", "trend"], Finite]


class RankerRecord(Record):
    stands_for = Ranker

    counts: Annotated[ndarray, Array("int64", "items", rule=_COUNTS)]
    users: Annotated[int, Meta(ge=0)]
    stride: Annotated[int, Meta(ge=1)]
    neighbors: NeighborsRecord | None
    order: OrderRecord | None
    trend: TrendRecord | None
    anytime: BlendRecord
    upcoming: BlendRecord | None


# The training


class MethodRecord(Record, tag_field="kind"):
    rank: Option


class GibbsRecord(MethodRecord, tag="gibbs"):
    stands_for = Gibbs

    sweeps: Option
    burn_in: Option
    chains: Option
    biases: Option
    user_noise: Option
    item_noise: Option
    exposure_features: Option
    likelihood: Option
    warp: Option
    censoring: Option
    heavy_tails: Option
    heavy_tailed_prior: Option
    outliers: Option
    time_effects: Option


class PointEstimateRecord(MethodRecord):
    regularization: Option
    regularization_per_rating: Option
    noise_std: Option
    user_prior_std: Option
    item_prior_std: Option
    prior: Option
    constrained: Option
    biases: Option
    early_stopping: Option
    warp: Option
    outliers: Option


class ALSRecord(PointEstimateRecord, tag="als"):
    stands_for = ALS

    sweeps: Option
    nonnegative: Option


class SGDRecord(PointEstimateRecord, tag="sgd"):
    stands_for = SGD

    epochs: Option
    learning_rate: Option
    link: Option
    loss: Option


class ImplicitRecord(MethodRecord, tag="implicit"):
    stands_for = Implicit

    sweeps: Option


class StepRecord(Record):
    stands_for = Step

    stage: str
    sweep: int
    total: int
    noise_std: float | None
    monte_carlo_error: float | None
    objective: float | None
    validation_rmse: float | None
    regularization: float | None


class TrainingRecord(Record):
    stands_for = Training

    method: GibbsRecord | ALSRecord | SGDRecord | ImplicitRecord
    seed: int
    history: tuple[StepRecord, ...]
    convergence_problem: str | None
    date: str | None
    trace: Annotated[ndarray | None, Array("float32", "chains", "kept sweeps", "traced pairs + 1")]
    updates: tuple[str, ...]


# The whole file


class AxesRecord(Record):
    stands_for = Axes

    maps: Annotated[Sides[ndarray], Array("float64", "axes", "axes")]
    shares: Annotated[ndarray, Array("float64", "axes")]


class PartsRecord(Record):
    stands_for = Parts

    rating_model: RatingModelRecord | None
    count_scale: ScaleRecord | None
    exposure: ExposureRecord | None
    ranker: RankerRecord | None = field(name="relevance")
    attributes: Sides[AttributesRecord | None]
    axes: AxesRecord


@dataclass(frozen=True)
class ModelFile:
    """All that a model file holds."""

    ratings: PackedRatings
    parts: Parts
    training: Training
    census: Census | None


class ModelFileRecord(Record):
    stands_for = ModelFile

    ratings: RatingsRecord
    parts: PartsRecord
    training: TrainingRecord
    census: CensusRecord | None
