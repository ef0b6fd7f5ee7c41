"""`evaluate` and `cross_validate`, the figures that they return, and the metrics of predicted ratings."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from pmfkit import checks
from pmfkit.backends import ITEMS, SIDES, USERS
from pmfkit.data import Ratings, folds, read_ratings
from pmfkit.errors import PmfkitError
from pmfkit.evaluation.baselines import bias_predictions
from pmfkit.evaluation.doubts import doubts_about
from pmfkit.evaluation.lists import is_later, list_figures, standard_error
from pmfkit.fitted import lookup, predict
from pmfkit.fitted.state import Fitted
from pmfkit.fitting import fit
from pmfkit.inference.options import Method
from pmfkit.io.options import option
from pmfkit.lists.listing import Lister
from pmfkit.model import Model
from pmfkit.prediction.probabilities import Rounding
from pmfkit.temporal.effects import TimeEffects, on_clock

_LEVELS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)  # The intervals whose coverage the calibration table gives.
_ACTIVITY = np.array([0, 1, 5, 10, 20, 50, 100, 200, 500])  # The number of training ratings at which each band starts.


@dataclass(frozen=True, kw_only=True, eq=False)
class Evaluation:
    """A model's figures on a test, beside those of the baselines.

    Only censored test ratings are left out, and only of the figures that need an exact value. A figure that does not
    apply is None: errors, for a model with no ratings.
    """

    ratings: int
    cold_ratings: int
    """The number of test ratings whose user or item has no training rating."""
    censored_ratings: int = 0
    """The number of test ratings that are bounds, such as "<0.4". They count in no error, coverage or log loss."""
    rmse: float | None = None
    rmse_se: float | None = None
    """Like every `_se`, a standard error. It is None if there is only one rating, or user, to tell it from."""
    mae: float | None = None
    level: float
    coverage: float | None = None
    """The share of ratings inside their interval at `level`."""
    log_loss: float | None = None
    """−log of the chance of the rating's value. For continuous ratings, of its density."""
    n: int
    recency: bool
    """Whether the lists were of what comes next, or for any time."""
    repeats: bool = False
    """Whether the lists could hold items that their user already has."""
    repeat_share: float = 0.0
    """The share of the test ratings whose user has that item in training. Only with `repeats` can a list hit those."""
    ndcg: float | None = None
    """Like precision and recall, at `n`, over the users who rated a test item above the training mean."""
    precision: float | None = None
    recall: float | None = None
    ndcg_se: float | None = None
    precision_se: float | None = None
    recall_se: float | None = None
    known_users: int = 0
    """How many of the users whose lists were judged have training ratings."""
    known_ndcg: float | None = None
    known_recall: float | None = None
    new_users: int = 0
    new_ndcg: float | None = None
    new_recall: float | None = None
    catalog_coverage: float | None = None
    """The share of the items that are in at least one of the lists that were judged."""
    mean_rmse: float | None = None
    """The RMSE of always predicting the training mean."""
    bias_rmse: float | None = None
    """The RMSE of the mean plus a bias for the user and one for the item."""
    rmse_gain_se: float | None = None
    """The standard error of bias_rmse − rmse."""
    popularity_ndcg: float | None = None
    popularity_precision: float | None = None
    popularity_recall: float | None = None
    ndcg_gain_se: float | None = None
    """The standard error of ndcg − popularity_ndcg."""
    recent_popularity_ndcg: float | None = None
    """The NDCG of a list of what was popular lately, if the training ratings have times."""
    recent_popularity_precision: float | None = None
    recent_popularity_recall: float | None = None
    doubts: tuple[str, ...] = ()
    """Why the figures may mislead: the test overlaps the training ratings, its ids are unknown, it is tiny, ..."""
    can_judge_predictions: bool = True
    """False if a doubt rules out any verdict from the errors and the coverage."""
    can_judge_lists: bool = True
    by_user_kind: pl.DataFrame | None = field(default=None, repr=False)
    """The lists and their baselines for known and for new users: user_kind, lists, users, ndcg, ndcg_se, ..."""
    calibration: pl.DataFrame | None = field(default=None, repr=False)
    """The coverage of the intervals at several levels: level, coverage."""
    by_user_activity: pl.DataFrame | None = field(default=None, repr=False)
    """The errors by how many training ratings the user has: training_ratings, ratings, rmse, bias_rmse, coverage."""
    by_item_activity: pl.DataFrame | None = field(default=None, repr=False)

    def figures(self) -> dict[str, Any]:
        """Return every field by name, except the doubts and the tables."""
        return {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.repr and f.name != "doubts"}

    def tables(self) -> dict[str, pl.DataFrame]:
        return {name: value for name, value in vars(self).items() if isinstance(value, pl.DataFrame)}


@checks.keywords
def evaluate(
    model: Model,
    test: object,
    *,
    level: float = 0.9,
    n: int = 10,
    by: str = "relevance",
    recency: bool | None = None,
    novelty: float = 0.0,
    repeats: bool = False,
) -> Evaluation:
    """Score `model` on `test`, which is whatever `read_ratings` takes, beside the baselines.

    The options from `n` on are those of `Model.recommend`. By default, `recency` is whether the test ratings come
    after their users' training ratings.

    >>> import pmfkit
    >>> train, test = pmfkit.split(pmfkit.datasets.simulate(200, 60, 5000).ratings)
    >>> result = evaluate(fit(train), test)
    >>> result.ratings, result.rmse < result.mean_rmse
    (500, True)
    """
    if not isinstance(model, Model):
        raise PmfkitError(f"evaluate takes a fitted model, not {type(model).__name__}")
    fitted = model.fitted
    test = test if isinstance(test, Ratings) else read_ratings(test, implicit=False if fitted.has_ratings else None)
    level, n = checks.number("level", level, 0, 1), checks.whole_number("n", n, 1)
    if not len(test):
        raise PmfkitError("there are no test ratings")
    if test.implicit and fitted.has_ratings and not test.may_be_ratings:
        raise PmfkitError(
            f"{test.source.name} was read as clicks or counts, and the model predicts ratings: "
            f"read it with {option('implicit', False)}"
        )
    indexes = [
        lookup.ask(fitted, USERS, test.users.values).indexes[test.user_index],
        lookup.ask(fitted, ITEMS, test.items.values).indexes[test.item_index],
    ]
    counts = [np.append(fitted.counts[side], 0)[indexes[side]] for side in SIDES]
    checks.choice("recency", recency, (None, True, False))
    can_tell = by == "relevance" and fitted.ranker.upcoming is not None
    recency = can_tell and (is_later(fitted, test, indexes[USERS]) if recency is None else recency)
    listing = Lister(fitted).listing(n, by=by, recency=recency, novelty=novelty, repeats=repeats)
    figures = list_figures(listing, test, indexes, n)
    is_exact = np.ones(len(test), bool) if test.bounds is None else test.bounds == 0
    figures["censored_ratings"] = int((~is_exact).sum())
    if fitted.has_ratings and is_exact.any():
        exact = test if is_exact.all() else test.select(is_exact)
        figures |= _accuracy(
            fitted, exact, [own[is_exact] for own in indexes], [own[is_exact] for own in counts], level
        )
    figures |= doubts_about(fitted, test, indexes, repeats)
    cold = int(((counts[USERS] == 0) | (counts[ITEMS] == 0)).sum())
    return Evaluation(
        ratings=len(test), cold_ratings=cold, level=level, n=n, recency=recency, repeats=repeats, **figures
    )


def cross_validate(
    ratings: Any,
    method: Method | None = None,
    *,
    k: int = 5,
    level: float = 0.9,
    n: int = 10,
    seed: int = 0,
    **options: Any,
) -> pl.DataFrame:
    """Return a row of `evaluate`'s figures for each of `k` folds. `options` go to `fit`."""
    rows = [
        {"fold": fold, **evaluate(fit(train, method, seed=seed, **options), test, level=level, n=n).figures()}
        for fold, (train, test) in enumerate(folds(ratings, k, seed), 1)
    ]
    return pl.DataFrame(rows)


def _accuracy(
    fitted: Fitted, test: Ratings, indexes: list[np.ndarray], counts: list[np.ndarray], level: float
) -> dict[str, Any]:
    """Return the fields of `Evaluation` that judge predicted ratings and their intervals.

    `indexes` has each test rating's user and item in the model, and `counts` how many training ratings those have.
    """
    times = on_clock(fitted, test.columns["time"]) if "time" in test.columns else None
    values = test.values.astype(np.float64)
    scores = TimeEffects(fitted).scores(indexes[USERS], indexes[ITEMS], times)

    def covered(level: float) -> np.ndarray:
        interval = predict.intervals(fitted, scores, level)
        return (interval["low"] <= values) & (values <= interval["high"])

    errors = predict.intervals(fitted, scores, level)["prediction"] - values
    rows = pl.DataFrame(
        {"rmse": errors, "bias_rmse": bias_predictions(fitted, *indexes) - values, "coverage": covered(level)}
    )
    metrics = pl.col("rmse", "bias_rmse").pow(2).mean().sqrt(), pl.col("coverage").mean()
    labels = pl.Series("training_ratings", _activity_labels())

    def by_activity(counts: np.ndarray) -> pl.DataFrame:
        bands = rows.with_columns(band=_ACTIVITY.searchsorted(counts, "right") - 1)
        table = bands.group_by("band").agg(pl.len().alias("ratings"), *metrics).sort("band")
        return table.drop("band").insert_column(0, labels.gather(table["band"]))

    own, baseline = (_rmse_influences(column) for column in rows["rmse", "bias_rmse"].to_numpy().T)
    return {
        "rmse_se": standard_error(own),
        "rmse_gain_se": standard_error(baseline - own),
        **rows.select(metrics).row(0, named=True),
        "mae": float(np.abs(errors).mean()),
        "log_loss": Rounding(fitted).log_loss(scores, values),
        "mean_rmse": math.sqrt(np.square(values - fitted.scale.mean).mean()),
        "calibration": pl.DataFrame({"level": _LEVELS, "coverage": [covered(each).mean() for each in _LEVELS]}),
        "by_user_activity": by_activity(counts[USERS]),
        "by_item_activity": by_activity(counts[ITEMS]),
    }


def _rmse_influences(errors: np.ndarray) -> np.ndarray:
    """Return e² / (2 · RMSE) for each error e. By the delta method, their mean has the RMSE's standard error."""
    squares = np.square(errors)
    return squares / (2 * np.sqrt(squares.mean()) or 1)


def _activity_labels() -> list[str]:
    """Return the name of each band of activity, such as "5-9"."""
    bands = zip(_ACTIVITY[1:], _ACTIVITY[2:] - 1, strict=False)
    return ["0", *(f"{low}-{high}" for low, high in bands), f"{_ACTIVITY[-1]}+"]
