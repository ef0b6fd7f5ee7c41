"""What a fit learned, in the user's units."""

import math
from dataclasses import InitVar, dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from pmfkit.fitted.state import Fitted
from pmfkit.inference.gibbs import diagnostics
from pmfkit.inference.posterior import Census, Certificate
from pmfkit.inference.verdict import Convergence
from pmfkit.likelihoods.outliers import outlier_note
from pmfkit.temporal.effects import explained_share, term_stds

_SAMPLE = 100_000
_MOST_COLUMNS = 64  # Ratings of more items than this are not taken for a table.
_MIXED = 50  # Columns whose spreads differ by this factor are taken to be in different units.


class _RankerFigures:
    """What a summary says of a model's ranker. It holds on to the model only until that has been fitted."""

    def __init__(self, fitted: Fitted) -> None:
        self._fitted: Fitted | None = fitted
        self.terms: dict[str, float] = {}
        self.has_recency = False
        if fitted.parts.ranker is not None:
            self.read()

    def read(self) -> Self:
        """Fill in the figures, which fits the ranker if it has not been fitted."""
        if (fitted := self._fitted) is not None:
            self.terms = fitted.ranker.blend(recency=True).earned
            self.has_recency = fitted.ranker.upcoming is not None
            self._fitted = None
        return self

    def __getstate__(self) -> dict[str, object]:
        """Return the figures to pickle, without the model and its ratings."""
        return vars(self.read())


@dataclass(frozen=True, kw_only=True)
class Summary:
    """What a fit learned, in the user's units.

    Ratings fix only the product of the two prior spreads, so a fit that learns them reports them equal.
    """

    method: str
    likelihood: str
    """The likelihood in words, with its warp, censoring and tails."""
    warp: float
    """The power that ratings were raised to: 1 is none, and 0 the log."""
    heavy_tailed_prior: bool
    outliers: int
    """How many training ratings were set aside."""
    ratings: int
    users: int
    items: int
    scale: tuple[float, float]
    mean_rating: float
    usual_range: tuple[float, float]
    """The 1st and the 99th percentile of the ratings."""
    offset: float
    """What every prediction starts from, before biases and factors."""
    rank: int
    effective_rank: int
    """The number of directions of UVᵀ that stand above the noise."""
    strengths: tuple[float, ...]
    """The standard deviation that each direction of UVᵀ adds to a score, largest first."""
    factor_shares: tuple[float, ...]
    """For each column of `user_factors` and `item_factors`, its share of the variance of their dot products."""
    latent: bool
    """Whether factors and spreads are on a latent or a warped scale, and not in the ratings' units."""
    noise_std: float
    """σ, the standard deviation of a typical rating's noise."""
    user_prior_std: float
    """σ_U, the prior standard deviation of a user's factors, over the dimensions in use."""
    item_prior_std: float
    lambda_user: float
    """σ²/σ_U², the penalty that is equivalent to the users' prior."""
    lambda_item: float
    sweeps: int
    """The number of sweeps that were run, with any that chose the method's settings."""
    burn_in: int
    converged: bool
    """False if any check of convergence failed, or if the run was too short to make one."""
    convergence: str
    """The whole account in words, as the warning and the report give it."""
    r_hat: float | None
    """For Gibbs, the worst split R-hat over a sample of predictions. Over 1.2, it has not converged."""
    effective_sample_size: float | None
    """For Gibbs, the least effective sample size over a sample of predictions."""
    convergence_problem: str | None
    """Why it has not converged, if it has not."""
    certificate: Certificate | None
    """For the nuclear norm: how near to the global optimum the fit provably is."""
    time_share: float | None
    """The share of the noise that the times of earlier ratings foresee. None if times were not tried."""
    time_terms: dict[str, float]
    """How far a score moves with "sessions", "user drift" and "item drift": a standard deviation for each."""
    seed: int
    fitted_at: str | None
    """The day of the fit in UTC, as YYYY-MM-DD, if its file says."""
    notes: tuple[str, ...]
    _of_ranker: InitVar[_RankerFigures | None] = None

    def __post_init__(self, of_ranker: _RankerFigures | None) -> None:
        # It is no field, so `asdict` and `==` leave it out. `dataclasses.replace` reads it back by this name.
        object.__setattr__(self, "_of_ranker", of_ranker)

    @property
    def terms(self) -> dict[str, float]:
        """What each ranking term adds to the log likelihood of a held-out interaction, given the others, in nats.

        One that earned nothing is left out. With too little data to hold out it is empty, and lists use the exposure
        model alone.
        """
        return dict(vars(self)["_of_ranker"].read().terms)

    @property
    def has_recency(self) -> bool:
        """Whether lists have learned from times, so that `recency` matters."""
        return bool(vars(self)["_of_ranker"].read().has_recency)


def summarize(fitted: Fitted) -> Summary:
    scale, training = fitted.scale, fitted.training
    burn_in = max((step.sweep for step in training.history if step.stage == "burn-in"), default=0)
    census = census_of(fitted)
    trace = training.trace
    convergence = Convergence.of(training)
    return Summary(
        method=training.method.name,
        warp=scale.warp.power,
        outliers=census.outliers,
        ratings=census.ratings,
        users=census.users,
        items=len(fitted.ratings.items),
        scale=(scale.low, scale.high),
        mean_rating=scale.mean,
        usual_range=census.usual_range,
        offset=scale.center,
        rank=fitted.factors(0).shape[1] - 1,
        factor_shares=tuple(fitted.axes.shares.tolist()),
        sweeps=len(training.history),
        burn_in=burn_in,
        converged=convergence.problem is None,
        convergence=convergence.account,
        r_hat=None if trace is None else diagnostics.r_hat(trace[:, :, 1:]),
        effective_sample_size=None if trace is None else diagnostics.effective_sample_size(trace[:, :, 1:]),
        convergence_problem=convergence.problem,
        _of_ranker=_RankerFigures(fitted),
        seed=training.seed,
        fitted_at=training.date,
        notes=_notes(fitted, with_convergence=True),
        **(_of_rating_model(fitted) if fitted.has_ratings else _without_rating_model()),
    )


def _of_rating_model(fitted: Fitted) -> dict[str, Any]:
    """Return the fields of a summary that describe the rating model."""
    rating_model, likelihood = fitted.rating_model, fitted.likelihood
    spreads, unit = rating_model.spreads, likelihood.score_unit
    noise = unit * spreads.noise
    user_std, item_std = math.sqrt(unit) * spreads.user_prior, math.sqrt(unit) * spreads.item_prior
    return {
        "likelihood": likelihood.description(),
        "heavy_tailed_prior": rating_model.priors[0].tail_shape is not None,
        "effective_rank": spreads.effective_rank,
        "strengths": tuple(unit * strength for strength in spreads.strengths),
        "latent": likelihood.latent or fitted.scale.warp.power != 1,
        "noise_std": noise,
        "user_prior_std": user_std,
        "item_prior_std": item_std,
        "lambda_user": (noise / user_std) ** 2 if user_std else math.inf,
        "lambda_item": (noise / item_std) ** 2 if item_std else math.inf,
        "certificate": rating_model.certificate,
        "time_share": explained_share(fitted),
        "time_terms": term_stds(fitted),
    }


def _without_rating_model() -> dict[str, Any]:
    """Return the rating model's fields of a summary for implicit feedback, which has no rating model."""
    return {
        "likelihood": "none",
        "heavy_tailed_prior": False,
        "effective_rank": 0,
        "strengths": (),
        "latent": True,
        **dict.fromkeys(("noise_std", "user_prior_std", "item_prior_std"), 0.0),
        **dict.fromkeys(("lambda_user", "lambda_item"), math.inf),
        "certificate": None,
        "time_share": None,
        "time_terms": {},
    }


def census_of(fitted: Fitted) -> Census:
    """Return the counts and ranges of the training ratings, or those saved in their place if the model has none."""
    if fitted.census:
        return fitted.census
    scale, values = fitted.scale, fitted.ratings.values
    some = values[:: 1 + len(values) // _SAMPLE].astype(np.float64)
    low, high = np.quantile(some[~scale.is_outlier(some)].clip(*scale.limits), [0.01, 0.99]).tolist()
    mean_squares = fitted.mean_squares[0] if fitted.has_ratings else None
    users = len(fitted.ratings.users)
    outliers = len(scale.outliers(values, fitted.ratings.bounds))
    return Census(len(values), users, outliers, (low, high), fitted.usual_levels, mean_squares)


def warnings_of(fitted: Fitted) -> tuple[str, ...]:
    """Return the notes that `fit` warns of, which leave out the milder problems of convergence."""
    return _notes(fitted, with_convergence=Convergence.of(fitted.training).warns)


def _notes(fitted: Fitted, with_convergence: bool) -> tuple[str, ...]:
    """Return messages about outliers, mixed units, constant ratings and, if asked for, a failure to converge."""
    values = fitted.ratings.values
    convergence = Convergence.of(fitted.training)
    found = []
    if note := outlier_note(fitted.scale, values, fitted.ratings.bounds):
        found.append(note)
    if _has_mixed_units(fitted):
        found.append("the items look like columns in different units, which one scale cannot fit: use pmfkit.complete")
    if len(values) and values.min() == values.max() and fitted.has_ratings:
        found.append(
            f"every rating is {values[0]:g}, so that is every prediction: this looks like implicit data "
            "(clicks or purchases), where only the recommendations mean something"
        )
    elif with_convergence and convergence.problem:
        found.append(convergence.account)
    return tuple(found)


def _has_mixed_units(fitted: Fitted) -> bool:
    """Return whether the ratings are a tall, mostly full table whose columns' spreads are far apart."""
    ratings = fitted.ratings
    users, items = map(len, fitted.ids)
    is_tall = 1 < items <= min(_MOST_COLUMNS, users / 2)
    is_mostly_full = len(ratings) >= users * items / 2
    if not (fitted.has_ratings and is_tall and is_mostly_full):
        return False
    some = pl.DataFrame({"item": ratings.item_index[:_SAMPLE], "rating": ratings.values[:_SAMPLE]})
    spread = pl.col("rating").quantile(0.9) - pl.col("rating").quantile(0.1)
    spreads = some.group_by("item").agg(spread).filter(pl.col("rating") > 0)["rating"].to_numpy()
    return len(spreads) > 1 and bool(spreads.max() > _MIXED * spreads.min())
