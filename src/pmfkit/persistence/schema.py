"""The model file's format: every name, type and shape in it, and every constant that gives its arrays a meaning.

The keywords here are the file's names. Code may rename its classes and attributes freely, and say so with `From`.
Any other change needs a new version, a migration and new fixtures.

The named dimensions: `users`, `items` and `ratings` count those. A row has `rank` factors and a bias, of which a
prior covers `prior_size`. An exposure vector has `exposure_rank` numbers. `noise_shares` are of noise that is 1, 3,
9 and 27 times as wide.
"""

from dataclasses import dataclass

import numpy as np

from pmfkit.backends import NOISE_WIDTHS
from pmfkit.data.sparse import Sparse
from pmfkit.inference.options import ALS, MAX_RANK, SGD, Gibbs, Implicit
from pmfkit.inference.posterior import Axes, Census, Certificate, Parts, RatingModel, Rows, Spreads, Step, Training
from pmfkit.likelihoods.continuous import Continuous
from pmfkit.likelihoods.gaussian import Gaussian, Logistic
from pmfkit.likelihoods.ordinal import Hinge, Ordinal
from pmfkit.likelihoods.scale import Scale
from pmfkit.persistence.fields import (
    FLAG,
    NOT_NEGATIVE,
    NUMBER,
    NUMBER_OR_INFINITY,
    OPTION,
    POSITIVE,
    TEXT,
    WHOLE,
    Array,
    Field,
    From,
    Many,
    Maybe,
    Named,
    OneOf,
    Plain,
    Record,
    Sides,
    Sizes,
    require,
)
from pmfkit.persistence.packing import PackedIds, PackedRatings
from pmfkit.priors.attributes import AttributePrior, Attributes, FeatureColumn, groups
from pmfkit.priors.drift import TERMS, Drift
from pmfkit.priors.features import FeatureMap
from pmfkit.priors.row_prior import RowPrior
from pmfkit.ranking.blend import Blend
from pmfkit.ranking.exposure import Exposure, Settings
from pmfkit.ranking.neighbors import Neighbors
from pmfkit.ranking.order import Order
from pmfkit.ranking.relevance import Relevance
from pmfkit.ranking.terms import Shared
from pmfkit.ranking.trend import Trend

KIND = "pmfkit model"
VERSION = 4

PER_RATING = [f".ratings.{name}" for name in ("item_index", "values", "weights", "times")]
"""The tensors that grow with the number of ratings."""


@dataclass(frozen=True)
class ModelFile:
    ratings: PackedRatings
    parts: Parts
    training: Training
    census: Census | None


def _is_positive(array: np.ndarray) -> bool:
    return bool(array.min(initial=1) > 0)


def _is_not_negative(array: np.ndarray) -> bool:
    return bool(array.min(initial=0) >= 0)


def _precision(size: str) -> Field:
    return Array("float64", size, size, holds=lambda matrix: _is_positive(np.linalg.eigvalsh(matrix)))


def _options(*names: str) -> dict[str, Field]:
    return dict.fromkeys(names, OPTION)


def _ids(own: str, other: str) -> Field:
    utf8, ends = Array("uint8", f"bytes of {own}"), Array("int64", own)
    return Record(PackedIds, integers=Maybe(Array("int64", own)), utf8=Maybe(utf8), ends=Maybe(ends))


_RATINGS = Record(
    PackedRatings,
    ids=Sides(_ids),
    offsets=Array("int64", "users + 1"),
    item_index=Array("uint16 int32", "ratings"),
    values=Array("uint8 float32 float64", "ratings"),
    levels=Maybe(Array("float64", "rated levels")),
    weights=Maybe(Array("float32", "ratings", holds=_is_positive)),
    times=Maybe(Array("uint32 int64 float64", "ratings")),
    first_time=WHOLE,
    implicit=FLAG,
)

_RANGE = Many(NUMBER_OR_INFINITY, 2)

_SCALE = Record(
    Scale,
    center=NUMBER,
    unit=POSITIVE,
    power=NUMBER,
    low=NUMBER_OR_INFINITY,
    high=NUMBER_OR_INFINITY,
    mean=NUMBER,
    observed=FLAG,
    typical_weight=From("weight", POSITIVE),
    usual=_RANGE,
    limits=_RANGE,
)

_LEVELS = Array("float64", "cuts + 1", holds=lambda levels: len(levels) > 1)

_ANY_LIKELIHOOD: dict[str, Field] = {"scale": _SCALE, "kurtosis": NOT_NEGATIVE}

_LIKELIHOOD = OneOf(
    gaussian=Record(Gaussian, **_ANY_LIKELIHOOD),
    continuous=Record(
        Continuous,
        **_ANY_LIKELIHOOD,
        piles=_RANGE,
        censored=FLAG,
        noise_shares=From("shares", Array("float64", "noise widths", holds=_is_positive)),
        smearing=POSITIVE,
    ),
    logistic=Record(Logistic, **_ANY_LIKELIHOOD, low=NUMBER, span=POSITIVE, shift=NUMBER),
    ordinal=Record(Ordinal, **_ANY_LIKELIHOOD, levels=_LEVELS, cuts=Array("float32", "one", "cuts")),
    hinge=Record(Hinge, **_ANY_LIKELIHOOD, levels=_LEVELS, cuts=Array("float32", "users + 1", "cuts")),
)


def _rows(own: str, other: str) -> Field:
    """The last row is the unknown id's."""
    return Record(
        Rows,
        means=Array("float32", f"{own} + 1", "rank + 1"),
        draws=Array("float16", f"{own} + 1", "rank + 1", "draws"),
        noise_factors=From("noise", Array("float32", f"{own} + 1", holds=_is_positive)),
    )


def _prior(own: str, other: str) -> Field:
    return Record(
        RowPrior,
        precision=_precision("prior_size"),
        coefficients=Array("float64", "features", "prior_size"),
        fewest_ratings=From("fewest", POSITIVE),
        noise_shape=Maybe(POSITIVE),
        noise_excess=NUMBER,
        per_rating=FLAG,
        l1=NUMBER,
        nonnegative=FLAG,
        tail_shape=Maybe(POSITIVE),
        pooled=Maybe(Array("float32", other, "rank + 1")),
    )


def _feature_map(own: str, other: str) -> Field:
    return Record(FeatureMap, gain=NUMBER, count_weight=NUMBER, center=Array("float32", "exposure_rank + 2"))


def _attributes(own: str, other: str) -> Field:
    encoded = f"attributes of {own}"
    column = Record(
        FeatureColumn,
        name=TEXT,
        center=NUMBER,
        spread=POSITIVE,
        categories=Many(TEXT),
        has_blanks=FLAG,
        number_size=NUMBER,
        number_limit=NUMBER,
        category_size=NUMBER,
    )
    prior = Record(
        AttributePrior,
        coefficients=Array("float64", encoded, "prior_size"),
        to_rows=Array("float64", f"{encoded} + 1", "prior_size"),
        covariance=Array("float64", "prior_size", "prior_size"),
        shifts=Array("float32", f"{own} + 1", "prior_size"),
    )
    attributes = Record(
        Attributes,
        columns=Many(column),
        center=Array("float64", encoded),
        to_vectors=Array("float64", f"{encoded} + 1", "exposure_rank"),
        has=Array("uint8", f"{own} + 1", f"bytes of {encoded}"),
        prior=Maybe(prior),
    )
    return Maybe(attributes)


def _drift(own: str, other: str) -> Field:
    """Ages are measured in the second of the `spans`, up to the last."""
    terms = Array("float64", "time terms", holds=lambda array: len(array) == TERMS and _is_positive(array))
    present, trend = Array("float32", f"{own} + 1"), Array("float64", "two", f"knots of {own}", holds=np.size)
    shares = {"noise_share": Plain(lambda share: POSITIVE.is_valid(share) and share <= 1), "explained": NOT_NEGATIVE}
    return Maybe(
        Record(Drift, spans=terms, variances=terms, aging=NUMBER, trend=trend, **shares, present=present, blank=NUMBER)
    )


_EXPOSURE = Record(
    Exposure,
    vectors=Sides(lambda own, other: Array("float32", own, "exposure_rank")),
    precisions=Sides(lambda own, other: _precision("exposure_rank")),
    penalty=NUMBER,
    settings=Record(Settings, powers=Many(NUMBER, 2), confidence=POSITIVE, shrinkage=NUMBER, popularity=POSITIVE),
    count_unit=POSITIVE,
)


def _table(offsets: np.ndarray, indexes: np.ndarray, values: np.ndarray) -> Sparse:
    items = len(offsets) - 1
    require(offsets[0] == 0 and offsets[-1] == len(values) and (offsets[1:] >= offsets[:-1]).all(), "tables")
    require(indexes.min(initial=0) >= 0 and indexes.max(initial=0) < items, "tables")
    return Sparse(offsets, indexes, values, None, items)


def _tables(*names: str) -> Field:
    """Item-item tables, by row."""

    def table(entries: str) -> Field:
        values = Array("float32", entries, holds=_is_positive)
        return Record(_table, offsets=Array("int64", "items + 1"), indexes=Array("int32", entries), values=values)

    return Named({name: table(f"entries of {name}") for name in names})


def _blend(signals: str) -> Field:
    return Record(
        Blend,
        signals=Many(TEXT),
        gains=Array("float32", signals, holds=_is_positive),
        floors=Array("float32", signals, holds=_is_not_negative),
        weights=Array("float32", signals, f"{signals} + 4"),
        intercepts=Array("float32", "context", holds=lambda array: len(array) == 4),
        ranges=Array("float32", "two", "two"),
        least=Array("float32", signals, holds=_is_not_negative),
        earned=Named(dict.fromkeys(("exposure", "popularity", "neighbors", "order", "trend"), NUMBER)),
    )


_NEIGHBORS = Record(
    Neighbors,
    tables=_tables("neighbors", "two hops", "shared neighbors"),
    sizes=Array(
        "float32",
        "three",
        "items",
        holds=lambda sizes: len(sizes) == 3 and _is_positive(sizes[0]) and _is_not_negative(sizes),
    ),
    powers=Many(NUMBER, 2),
    decay=POSITIVE,
)
_ORDER = Record(Order, tables=_tables("next", "nearby"), powers=Many(NUMBER, 2), reach=WHOLE, decays=Many(POSITIVE, 2))
_TREND = Record(
    Trend,
    counts=Array("float32", "half-lives", "items", holds=_is_not_negative),
    clock=Array("int64 float64", "ticks", holds=lambda clock: len(clock) and clock.max() < 1 << 62),
    half_lives=Many(POSITIVE),
)

_RELEVANCE = Record(
    Relevance,
    counts=Array("int64", "items", holds=lambda counts: ((counts >= 0) & (counts < 1 << 31)).all()),
    users=WHOLE,
    stride=WHOLE,
    neighbors=Maybe(_NEIGHBORS),
    order=Maybe(_ORDER),
    trend=Maybe(_TREND),
    anytime=_blend("signals"),
    upcoming=Maybe(_blend("upcoming signals")),
)

_RATING_MODEL = Record(
    RatingModel,
    rows=Sides(_rows),
    priors=Sides(_prior),
    noise_variance=POSITIVE,
    spreads=Record(
        Spreads, noise=NUMBER, user_prior=NUMBER, item_prior=NUMBER, strengths=Many(NUMBER), effective_rank=WHOLE
    ),
    likelihood=_LIKELIHOOD,
    feature_maps=Maybe(Sides(_feature_map)),
    drifts=Sides(_drift),
    certificate=Maybe(Record(Certificate, spectral_ratio=NUMBER, duality_gap=NUMBER)),
)

_PARTS = Record(
    Parts,
    rating_model=Maybe(_RATING_MODEL),
    count_scale=Maybe(_SCALE),
    exposure=Maybe(_EXPOSURE),
    relevance=Maybe(_RELEVANCE),
    attributes=Sides(_attributes),
    axes=Record(Axes, maps=Sides(lambda own, other: Array("float64", "axes", "axes")), shares=Array("float64", "axes")),
)

_POINT_ESTIMATE = _options(
    *("rank", "regularization", "regularization_per_rating", "noise_std", "user_prior_std", "item_prior_std"),
    *("prior", "constrained", "biases", "early_stopping", "warp", "outliers"),
)
_GIBBS = _options(
    *("rank", "sweeps", "burn_in", "chains", "biases", "user_noise", "item_noise", "exposure_features"),
    *("likelihood", "warp", "censoring", "heavy_tails", "heavy_tailed_prior", "outliers", "time_effects"),
)

_TRAINING = Record(
    Training,
    method=OneOf(
        gibbs=Record(Gibbs, **_GIBBS),
        als=Record(ALS, **_POINT_ESTIMATE, sweeps=OPTION, nonnegative=OPTION),
        sgd=Record(SGD, **_POINT_ESTIMATE, **_options("epochs", "learning_rate", "link", "loss")),
        implicit=Record(Implicit, **_options("rank", "sweeps")),
    ),
    seed=WHOLE,
    history=Many(
        Record(
            Step,
            stage=TEXT,
            sweep=WHOLE,
            total=WHOLE,
            noise_std=Maybe(NUMBER_OR_INFINITY),
            monte_carlo_error=Maybe(NUMBER_OR_INFINITY),
            objective=Maybe(NUMBER_OR_INFINITY),
            validation_rmse=Maybe(NUMBER_OR_INFINITY),
            regularization=Maybe(NUMBER_OR_INFINITY),
        )
    ),
    convergence_problem=Maybe(TEXT),
    date=Maybe(TEXT),
    trace=Maybe(Array("float32", "chains", "kept sweeps", "traced pairs + 1")),
    updates=Many(TEXT),
)

_CENSUS = Record(
    Census,
    ratings=WHOLE,
    outliers=WHOLE,
    usual_range=Many(NUMBER, 2),
    levels=Maybe(Array("float64", "usual levels")),
    user_mean_squares=Maybe(Array("float32", "rank + 1")),
)

MODEL = Record(ModelFile, ratings=_RATINGS, parts=_PARTS, training=_TRAINING, census=Maybe(_CENSUS))


def check(model: ModelFile, sizes: Sizes) -> None:
    """What ties one field to another, beyond their sharing a dimension."""
    parts = model.parts
    require((parts.rating_model is None) == isinstance(model.training.method, Implicit), "rating_model")
    require((parts.rating_model is None) != (parts.count_scale is None), "count_scale")
    scale = parts.scale
    require(scale.low <= scale.high and all(low < high for low, high in (scale.usual, scale.limits)), "scale")
    require(0 <= scale.power <= 1, "scale")
    require((sizes["ratings"] == 0) == (model.census is not None), "ratings")
    require(sizes.get("two", 2) == 2, "relevance")
    require(parts.exposure is not None or not (parts.needs_exposure or parts.relevance), "exposure")
    require(1 <= sizes.get("exposure_rank", 1) <= MAX_RANK, "exposure")
    require(sizes["axes"] == sizes["rank" if parts.rating_model else "exposure_rank"], "axes")
    require(parts.relevance is not None or model.census is None, "relevance")
    for attributes in filter(None, parts.attributes):
        require(len(groups(attributes.columns)) == len(attributes.center), "attributes")
        require(attributes.has.shape[1] == -(-len(attributes.center) // 8), "attributes")
        require((attributes.prior is None) == (parts.rating_model is None), "attributes")
    if parts.rating_model:
        _check_rating_model(parts.rating_model, model, sizes)
    if parts.relevance and parts.exposure:
        _check_relevance(parts.relevance, parts.exposure)


def _check_rating_model(rating_model: RatingModel, model: ModelFile, sizes: Sizes) -> None:
    require(sizes.get("one", 1) == 1, "cuts")
    require(sizes["rank"] <= MAX_RANK and sizes["draws"] % 16 == 0, "rows")
    require(sizes["prior_size"] == sizes["rank"] + model.training.method.biases, "priors")
    require(sizes["features"] == (1 if rating_model.feature_maps is None else sizes["exposure_rank"] + 2), "priors")
    require(sizes.get("noise widths", 1) in (1, len(NOISE_WIDTHS)), "likelihood")
    require(not any(rating_model.drifts) or model.ratings.times is not None, "drifts")


def _check_relevance(relevance: Relevance, exposure: Exposure) -> None:
    require(min(relevance.users, relevance.stride - 1) >= 0, "relevance")
    require(relevance.order is None or 1 <= relevance.order.reach <= 1000, "order")
    require((relevance.upcoming is None) == (relevance.trend is None), "trend")
    signals = {name: signal for term in relevance.signals(exposure).values() for name, signal in term.items()}
    for blend in relevance.anytime, relevance.blend(recency=True):
        first, *others = blend.signals
        shared = [isinstance(signals[name], Shared) for name in others]
        require(len(blend.signals) == len(blend.gains) and first == "exposure" not in others, "signals")
        require(shared == sorted(shared) and (blend.floors[1 : 1 + shared.count(False)] == 1).all(), "signals")
