"""Choose the likelihood: fit each candidate briefly, and keep the one under which held-out ratings are likeliest.

A candidate is given by its `Form`: the power of its warp, and the usual range beyond which a rating is an outlier. Each
power has a *lenient* form, which keeps every rating that it can. It may also have a *strict* form, and the ratings that
only the strict form sets aside are *suspects*. The trial first decides, for each power, which of the suspects are
outliers. It then compares the powers.
"""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from pmfkit.backends import Backend
from pmfkit.backends.cpu import CpuBackend
from pmfkit.data.holdout import Holdout, hold_out
from pmfkit.data.sparse import Sample, Sparse
from pmfkit.inference.gibbs.short_fit import short_fit
from pmfkit.inference.options import ALS, SGD, Gibbs
from pmfkit.inference.run import Task
from pmfkit.likelihoods.base import Likelihood
from pmfkit.likelihoods.candidates import Candidates, Form
from pmfkit.likelihoods.levels import is_stars
from pmfkit.likelihoods.outliers import outlier_density
from pmfkit.likelihoods.scale import Bounds, Scale

_RANK = 12
_FEWEST_RATINGS = 50  # With fewer, a trial tells nothing.
_FEWEST_TRIED, _MOST_TRIED = 50_000, 2_000_000  # Between these limits, a trial uses a tenth of the ratings.
_FOLDS = 6  # There are more if a fold would otherwise be larger than `_LARGEST_FOLD`.
_LARGEST_FOLD = 20_000
_ENOUGH_HELD_OUT, _MOST_FOLDS_RUN = 1000, 3  # Folds are run until either of these is reached.
_MOST_SUSPECTS = 100  # This many suspects are sure to be in the trial, and are dealt evenly among its folds.
_LOG_ODDS_TO_KEEP = math.log(1.5)  # A suspect is kept if that makes it this much likelier than setting it aside does.
_ERROR_CAP = 0.998  # Errors count up to this quantile, or one huge amount would choose the warp.


def selected(method: Gibbs | ALS | SGD, matrix: Sparse, bounds: Bounds, seed: int, threads: int) -> Likelihood:
    """Choose the likelihood for the ratings in `matrix`, among those that the method's options allow."""
    candidates = Candidates(method.likelihood_options, matrix, bounds)
    ladder = candidates.ladder()
    plainest, strict = ladder[0]
    has_choice = len(ladder) > 1 or strict is not None
    if has_choice and len(matrix.values) >= _FEWEST_RATINGS:
        rank = _RANK if method.rank is None else min(method.rank, _RANK)
        trial = _Trial(candidates, matrix, strict, rank, seed, threads)
        form = trial.best([trial.with_outliers_decided(*forms) for forms in ladder])
    elif strict is not None and is_stars(matrix.values):
        form = strict
    else:
        form = plainest
    return candidates.built(form, matrix.values)


def encoded[R: (Sparse, Sample)](likelihood: Likelihood, ratings: R) -> R:
    """Return the ratings as a method fits them: the likelihood's targets, with weights relative to the typical one."""
    weights = likelihood.scale.relative(ratings.weights)
    return dataclasses.replace(ratings, values=likelihood.targets(ratings.values), weights=weights)


def without_outliers(backend: Backend, scale: Scale, ratings: np.ndarray) -> Backend:
    """Drop the outliers from `backend`. `ratings` are its values as they were read, in the same order."""
    places = scale.outliers(ratings)
    return backend.without(places) if len(places) else backend


@dataclass(frozen=True, eq=False)
class _Outcome:
    """How well one form predicted each held-out rating."""

    log_chances: np.ndarray
    """The log probability of the rating, whether it came from the model or as an outlier."""
    errors: np.ndarray
    """The distance of the rating from the predicted median."""


class _Trial:
    """Cross-validation of short fits, on a part of the ratings if they are many."""

    def __init__(
        self, candidates: Candidates, matrix: Sparse, strict: Form | None, rank: int, seed: int, threads: int
    ) -> None:
        """The ratings that `strict` sets aside are the suspects, and the trial makes sure to hold some of them out."""
        self._candidates, self._rank, self._seed, self._threads = candidates, rank, seed, threads
        rng = np.random.default_rng([seed, 4])
        part = _submatrix(matrix, _some_suspects(matrix, strict, rng), rng)
        self._folds = _folds(part, _some_suspects(part, strict, rng), rng)
        self._ratings = part.values
        self._held_out = np.concatenate([fold.held_out.values for fold in self._folds], dtype=np.float64)
        self._outcomes: dict[Form, _Outcome] = {}

        # Each rating stands for an interval one step wide, so that a point mass and a density can be compared.
        distinct = np.unique(self._ratings).astype(np.float64)
        self._step = float(np.quantile(np.diff(distinct), 0.1))
        self._median = float(np.median(self._ratings))
        self._spread = float(np.quantile(np.abs(distinct - self._median), 0.25)) or self._step

    def best(self, forms: list[Form]) -> Form:
        """Return the form with the highest mean log probability, less the log of its total absolute error.

        The first term judges the intervals, and the second judges the predictions in the user's own units.
        """
        if len(forms) == 1:
            return forms[0]
        kept_by_all = ~np.any([_outlier_rule(form).is_outlier(self._held_out) for form in forms], axis=0)

        def score(form: Form) -> float:
            outcome = self._outcome(form)
            errors = outcome.errors[kept_by_all]
            capped = errors.clip(max=np.quantile(errors, _ERROR_CAP))
            return outcome.log_chances.mean() - np.log(capped.sum() + 1e-300)

        return forms[np.argmax([score(form) for form in forms])]

    def with_outliers_decided(self, lenient: Form, strict: Form | None) -> Form:
        """Return a form between the two, which sets aside just those suspects that a model cannot predict.

        Gross outliers spoil the model that keeps them, and then every suspect looks unpredictable. So the outliers of a
        first round are divided at their widest gap, and the nearer ones are tried again without the farther ones.
        """
        if strict is None:
            return lenient
        first_round = self._between(lenient, strict)
        held_out = self._outlier_distances(first_round, self._held_out)
        if len(held_out) < 2:
            return first_round
        distances = self._outlier_distances(first_round, self._ratings)
        reach = _widest_gap(distances[(held_out[0] <= distances) & (distances <= held_out[-1])])
        low, high = first_round.usual
        keeping_nearer = Form(strict.power, (min(low, self._median - reach), max(high, self._median + reach)))
        return self._between(keeping_nearer, first_round)

    def _outlier_distances(self, form: Form, ratings: np.ndarray) -> np.ndarray:
        """Return the distinct distances from the median, ascending, of those `ratings` that `form` sets aside."""
        outliers = ratings[_outlier_rule(form).is_outlier(ratings)]
        return np.unique(np.abs(outliers.astype(np.float64) - self._median))

    def _between(self, lenient: Form, strict: Form) -> Form:
        """Put each end of the usual range between the two forms' ends, by how well held-out suspects are predicted."""
        if_set_aside = np.concatenate([self._as_outliers(strict, fold)[0] for fold in self._folds])
        if_kept = self._outcome(lenient).log_chances
        # The lenient form may explain a rating as an outlier too, so it must do clearly better to have predicted it.
        gains = if_set_aside + _LOG_ODDS_TO_KEEP - if_kept
        ratings, held_out, median = self._ratings, self._held_out, self._median
        high = _upper_limit(ratings, held_out, gains, median, strict.usual[1], lenient.usual[1])
        # The lower limit is the upper limit of the negated ratings.
        low = -_upper_limit(-ratings, -held_out, gains, -median, -strict.usual[0], -lenient.usual[0])
        return Form(strict.power, (low, high))

    def _outcome(self, form: Form) -> _Outcome:
        """Cross-validate `form`, unless that has been done already."""
        if form not in self._outcomes:
            likelihood = self._candidates.built(form, self._ratings)
            folds = [self._fold_outcome(form, likelihood, fold) for fold in self._folds]
            self._outcomes[form] = _Outcome(
                log_chances=np.concatenate([fold.log_chances for fold in folds]),
                errors=np.concatenate([fold.errors for fold in folds]),
            )
        return self._outcomes[form]

    def _fold_outcome(self, form: Form, likelihood: Likelihood, fold: Holdout[Sparse]) -> _Outcome:
        """Make a short fit to the rest of the ratings, and judge it on the fold's held-out ones."""
        scale = likelihood.scale
        backend = CpuBackend(encoded(likelihood, fold.rest), self._threads)
        task = Task(without_outliers(backend, scale, fold.rest.values), likelihood, self._seed)
        likelihood, scores = short_fit(task, encoded(likelihood, fold.held_out), self._rank)

        # A rating at an end of the scale also stands for everything beyond that end.
        ratings = fold.held_out.values.astype(np.float64)
        low, high = ratings - self._step / 2, ratings + self._step / 2
        low[low < scale.low] = -np.inf
        high[high > scale.high] = np.inf
        from_model = np.where(scale.is_outlier(ratings), -np.inf, likelihood.log_chances(scores, low, high))
        as_outliers, outlier_share = self._as_outliers(form, fold)
        log_chances = np.logaddexp(from_model + math.log1p(-outlier_share), as_outliers)

        medians = scale.clipped(likelihood.ratings_at(scores, np.zeros(1))[:, 0])
        return _Outcome(log_chances, np.abs(medians - ratings))

    def _as_outliers(self, form: Form, fold: Holdout[Sparse]) -> tuple[np.ndarray, float]:
        """Return each held-out rating's log probability of arising as an outlier, and outliers' share of `fold.rest`.

        An outlier either repeats an earlier one, as a code for "not rated" does, or is a new value at any distance. As
        in the Good-Turing estimate, new values are about as frequent as the outliers that occur just once.
        """
        ratings, rest = fold.held_out.values, fold.rest.values
        outliers = np.sort(rest[_outlier_rule(form).outliers(rest)])
        repeats = outliers.searchsorted(ratings, "right") - outliers.searchsorted(ratings)
        _, occurrences = np.unique(outliers, return_counts=True)
        singletons = np.sum(occurrences == 1)
        distances = np.abs(ratings.astype(np.float64) - self._median) / self._spread
        chances_if_new = outlier_density(distances, float(distances.max(initial=0))) * self._step / self._spread
        chances = (repeats + (singletons + 1) * chances_if_new) / len(rest)
        return np.log(chances), len(outliers) / len(rest)


def _outlier_rule(form: Form) -> Scale:
    """Return a scale that knows only which ratings `form` sets aside."""
    return Scale(usual=form.usual)


def _upper_limit(
    ratings: np.ndarray, held_out: np.ndarray, gains: np.ndarray, median: float, strict: float, lenient: float
) -> float:
    """Choose the value above which ratings are outliers, from the `strict` limit up to the `lenient` one.

    `gains` says how much log probability each `held_out` rating gains by being set aside. Counting down from the
    highest suspect, as many are set aside as still gain in total.
    """
    suspects = np.flatnonzero((held_out > strict) & (held_out <= lenient))
    suspects = suspects[np.argsort(-held_out[suspects])]
    gaining = np.flatnonzero(gains[suspects].cumsum() > 0)
    if not len(gaining):
        return lenient
    last = gaining[-1]
    if last == len(suspects) - 1:
        return strict
    # Ratings that were not held out may lie between the lowest outlier and the next suspect. A gap divides them.
    lowest_outlier, next_suspect = held_out[suspects[last]], held_out[suspects[last + 1]]
    highest_kept = min(next_suspect, ratings[ratings < lowest_outlier].max())  # The two suspects may be equal.
    undecided = np.unique(ratings[(highest_kept <= ratings) & (ratings <= lowest_outlier)])
    return median + _widest_gap(undecided - np.float64(median))


def _widest_gap(distances: np.ndarray) -> float:
    """Return the midpoint of the two neighbours, among ascending `distances`, that have the largest ratio."""
    gap = int(np.argmax(distances[1:] / distances[:-1].clip(1e-300)))
    return float(distances[gap : gap + 2].mean())


def _some_suspects(matrix: Sparse, strict: Form | None, rng: np.random.Generator) -> np.ndarray:
    """Return the places, in random order, of a limited number of the ratings that `strict` sets aside."""
    if strict is None:
        return np.empty(0, np.int64)
    return rng.permutation(_outlier_rule(strict).outliers(matrix.values))[:_MOST_SUSPECTS]


def _submatrix(matrix: Sparse, suspects: np.ndarray, rng: np.random.Generator) -> Sparse:
    """Cut a large matrix down to random users and items, among them those of the ratings at the places `suspects`."""
    total = len(matrix.values)
    share = np.clip(total / 10, _FEWEST_TRIED, _MOST_TRIED) / total
    if share >= 1:
        return matrix
    # Thinning the longer side first leaves each row the most ratings.
    user_share = float(np.clip(math.sqrt(share * matrix.columns / matrix.rows), share, 1))
    keeps_user = rng.random(matrix.rows) < user_share
    keeps_item = rng.random(matrix.columns) < share / user_share
    suspected = matrix.sample(np.sort(suspects))
    keeps_user[suspected.users] = True
    keeps_item[suspected.items] = True
    rows = matrix.take(np.flatnonzero(keeps_user))
    _, part = rows.only(np.flatnonzero(keeps_item[rows.indexes])).compacted()
    return part


def _folds(matrix: Sparse, suspects: np.ndarray, rng: np.random.Generator) -> list[Holdout[Sparse]]:
    """Put each rating in a random fold, deal the places `suspects` out evenly, and return the folds that are to run."""
    total = len(matrix.values)
    fold_of = rng.integers(max(_FOLDS, total // _LARGEST_FOLD), size=total)
    fold_of[suspects] = np.arange(len(suspects)) % _FOLDS
    count = min(math.ceil(_ENOUGH_HELD_OUT * _FOLDS / total), _MOST_FOLDS_RUN)
    return [hold_out(matrix, np.flatnonzero(fold_of == fold)) for fold in range(count)]
