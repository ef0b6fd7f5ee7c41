"""Choose the likelihood: fit each candidate briefly, and keep the one under which held-out ratings are likeliest."""

import dataclasses
import math

import numpy as np

from pmfkit.backends import Backend
from pmfkit.backends.cpu import CpuBackend
from pmfkit.data.sparse import Sparse
from pmfkit.inference.gibbs.short_fit import short_fit
from pmfkit.inference.options import ALS, SGD, Gibbs
from pmfkit.inference.run import Task
from pmfkit.likelihoods.base import Likelihood
from pmfkit.likelihoods.candidates import Candidates, Form
from pmfkit.likelihoods.levels import is_stars
from pmfkit.likelihoods.outliers import stray_density
from pmfkit.likelihoods.scale import Bounds, Scale

_RANK = 12
_FEWEST = 50  # Ratings. With fewer, a trial tells nothing.
_LEAST_TRIED, _MOST_TRIED = 50_000, 2_000_000  # Between those, a tenth of the ratings.
_FOLDS, _MOST_FOLDS_RUN, _ENOUGH_HELD, _MOST_HELD = 6, 3, 1000, 20_000
_MOST_SUSPECTS = 100
_FORESIGHT = math.log(1.5)
_CAPPED = 0.998  # Errors count up to this quantile, or one huge amount would choose the warp.


def selected(method: Gibbs | ALS | SGD, matrix: Sparse, bounds: Bounds, seed: int, threads: int) -> Likelihood:
    candidates = Candidates(method.wishes, matrix, bounds)
    ladder = candidates.ladder()
    best, suspects = ladder[0]
    if (len(ladder) > 1 or suspects) and len(matrix.values) >= _FEWEST:
        trial = _Trial(
            candidates, matrix, suspects, _RANK if method.rank is None else min(method.rank, _RANK), seed, threads
        )
        best = trial.best([trial.decided(*rung) for rung in ladder])
    elif suspects and is_stars(matrix.values):
        best = suspects
    return candidates.built(best, matrix.values)


def encoded(likelihood: Likelihood, matrix: Sparse) -> Sparse:
    """What a method fits."""
    weights = likelihood.scale.relative(matrix.weights)
    return dataclasses.replace(matrix, values=likelihood.targets(matrix.values), weights=weights)


def without_outliers(backend: Backend, scale: Scale, ratings: np.ndarray) -> Backend:
    return backend.without(places) if len(places := scale.outliers(ratings)) else backend


class _Trial:
    """Cross-validation of short fits, on a part of the ratings if they are many."""

    def __init__(
        self, candidates: Candidates, matrix: Sparse, strict: Form | None, rank: int, seed: int, threads: int
    ) -> None:
        """The ratings that `strict` sets aside are what is in question, so some of them are surely held out."""
        self._candidates, self._rank, self._seed, self._threads = candidates, rank, seed, threads
        rng, suspecting = np.random.default_rng([seed, 4]), Scale(usual=strict.usual) if strict else Scale()
        self._matrix = matrix = _part(matrix, rng.permutation(suspecting.outliers(matrix.values))[:_MOST_SUSPECTS], rng)
        count, suspects = len(matrix.values), rng.permutation(suspecting.outliers(matrix.values))[:_MOST_SUSPECTS]
        folds = rng.integers(max(_FOLDS, count // _MOST_HELD), size=count)
        folds[suspects] = np.arange(len(suspects)) % _FOLDS
        tried = range(min(math.ceil(_ENOUGH_HELD * _FOLDS / count), _MOST_FOLDS_RUN))
        self._folds = [np.flatnonzero(folds == fold) for fold in tried]
        self._held = matrix.values[np.concatenate(self._folds)].astype(np.float64)
        self._results: dict[Form, np.ndarray] = {}

        # Each rating stands for the stretch that rounds to it, so that a pile and a density can be compared.
        distinct = np.unique(matrix.values).astype(np.float64)
        self._step = float(np.quantile(np.diff(distinct), 0.1))
        self._middle = float(np.median(matrix.values))
        self._spread = float(np.quantile(np.abs(distinct - self._middle), 0.25)) or self._step

    def decided(self, keeping: Form, strict: Form | None) -> Form:
        """The form that sets aside those of the suspects, from the farthest in, that a model cannot foresee."""
        if strict is None:
            return keeping
        form = self._against(keeping, strict)
        # Gross slips spoil the model that keeps them. So the nearer suspects are tried again without those.
        held, distances = (
            np.unique(np.abs(values[Scale(usual=form.usual).is_outlier(values)].astype(np.float64) - self._middle))
            for values in (self._held, self._matrix.values)
        )
        if len(held) < 2:
            return form
        distances = distances[(held[0] <= distances) & (distances <= held[-1])]
        reach, (low, high) = _widest_gap(distances), form.usual
        nearer = Form(strict.power, (min(low, self._middle - reach), max(high, self._middle + reach)))
        return self._against(nearer, form)

    def _against(self, keeping: Form, strict: Form) -> Form:
        as_outliers = np.concatenate([self._outlier_chances(strict, fold)[0] for fold in self._folds])
        # The model that keeps a rating may take it for an outlier too, so it must do better to have foreseen it.
        gains, values = as_outliers + _FORESIGHT - self._tried(keeping)[0], self._matrix.values
        low = -_reach(-values, -self._held, gains, -self._middle, -strict.usual[0], -keeping.usual[0])
        high = _reach(values, self._held, gains, self._middle, strict.usual[1], keeping.usual[1])
        return Form(strict.power, (low, high))

    def best(self, forms: list[Form]) -> Form:
        """The log chance judges the intervals, and the log of the mean error judges in the user's own units."""
        if len(forms) == 1:
            return forms[0]
        counted = ~np.any([Scale(usual=form.usual).is_outlier(self._held) for form in forms], axis=0)
        chances, errors = np.stack([self._tried(form) for form in forms], axis=1)
        errors = errors[:, counted].clip(max=np.quantile(errors[:, counted], _CAPPED, axis=1, keepdims=True))
        scores = chances.mean(axis=1) - np.log(errors.sum(axis=1) + 1e-300)
        return forms[np.argmax(scores)]

    def _tried(self, form: Form) -> np.ndarray:
        """Each held-out rating's log chance, as an outlier or not, and its distance from the predicted median."""
        if form not in self._results:
            likelihood = self._candidates.built(form, self._matrix.values)
            self._results[form] = np.hstack([self._fold(form, likelihood, fold) for fold in self._folds])
        return self._results[form]

    def _fold(self, form: Form, likelihood: Likelihood, fold: np.ndarray) -> np.ndarray:
        scale, ratings = likelihood.scale, self._matrix.values[fold].astype(np.float64)
        train = self._matrix.without(fold)
        backend = without_outliers(CpuBackend(encoded(likelihood, train), self._threads), scale, train.values)
        held = CpuBackend(encoded(likelihood, self._matrix), 1).sample(fold)
        likelihood, scores = short_fit(Task(backend, likelihood, self._seed), held, self._rank)
        low, high = ratings - self._step / 2, ratings + self._step / 2
        low[low < scale.low], high[high > scale.high] = -np.inf, np.inf
        chances = np.where(scale.is_outlier(ratings), -np.inf, likelihood.log_chances(scores, low, high))
        as_outliers, share = self._outlier_chances(form, fold)
        errors = np.abs(scale.clipped(likelihood.ratings_at(scores, np.zeros(1))[:, 0]) - ratings)
        return np.array([np.logaddexp(chances + math.log1p(-share), as_outliers), errors])

    def _outlier_chances(self, form: Form, fold: np.ndarray) -> tuple[np.ndarray, float]:
        """Each held-out rating's log chance of coming up as an outlier, and the outliers' share.

        An outlier is one that was met before, as a code for "not rated" is, or else anything at all.
        """
        ratings, others = self._matrix.values[fold], np.delete(self._matrix.values, fold)
        aside = np.sort(others[Scale(usual=form.usual).outliers(others)])
        repeats = aside.searchsorted(ratings, "right") - aside.searchsorted(ratings)
        distances = np.abs(ratings.astype(np.float64) - self._middle) / self._spread
        novel = stray_density(distances, float(distances.max(initial=0))) * self._step / self._spread
        singles = np.sum(np.unique(aside, return_counts=True)[1] == 1)
        return np.log((repeats + (singles + 1) * novel) / len(others)), len(aside) / len(others)


def _reach(ratings: np.ndarray, held: np.ndarray, gains: np.ndarray, middle: float, least: float, most: float) -> float:
    """Above what to set `ratings` aside, given what that `gains` on each one that is `held` out."""
    suspects = np.flatnonzero((held > least) & (held <= most))
    suspects = suspects[np.argsort(-held[suspects])]
    count = int(np.flatnonzero(np.append(1, gains[suspects].cumsum()) > 0)[-1])
    if not count:
        return most
    if count == len(suspects):
        return least
    # Those between the last outlier and the first that is none were not held out. They go with their kind.
    innermost, next_in = held[suspects[count - 1 : count + 1]]
    next_in = min(next_in, ratings[ratings < innermost].max())
    return middle + _widest_gap(np.unique(ratings[(next_in <= ratings) & (ratings <= innermost)]) - np.float64(middle))


def _widest_gap(distances: np.ndarray) -> float:
    """Its middle. The distances ascend, and a gap is measured by their ratio."""
    gap = int(np.argmax(distances[1:] / distances[:-1].clip(1e-300)))
    return float(distances[gap : gap + 2].mean())


def _part(matrix: Sparse, suspects: np.ndarray, rng: np.random.Generator) -> Sparse:
    """Where some of a large matrix's users meet some of its items, those of the `suspects` among them."""
    share = np.clip(len(matrix.values) / 10, _LEAST_TRIED, _MOST_TRIED) / len(matrix.values)
    if share >= 1:
        return matrix
    # Thinning the longer side first leaves each row the most ratings.
    user_share = float(np.clip(math.sqrt(share * matrix.columns / matrix.rows), share, 1))
    users, items = rng.random(matrix.rows) < user_share, rng.random(matrix.columns) < share / user_share
    users[matrix.offsets.searchsorted(suspects, "right") - 1], items[matrix.indexes[suspects]] = True, True
    rows = matrix.take(np.flatnonzero(users))
    return rows.only(np.flatnonzero(items[rows.indexes])).compacted()[1]
