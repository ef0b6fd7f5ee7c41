"""Choose the likelihood: fit each candidate briefly, and keep the one that predicts held-out ratings best."""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np

from pmfkit.backends.cpu import CpuBackend
from pmfkit.data.holdout import Holdout, hold_out
from pmfkit.data.sparse import Sample, Sparse
from pmfkit.inference.calibration import are_gaussian, calibrated, capped
from pmfkit.inference.gibbs.short_fit import full_fit, short_fit
from pmfkit.inference.options import ALS, SGD, Gibbs
from pmfkit.inference.run import Task
from pmfkit.likelihoods.base import Likelihood, Scores
from pmfkit.likelihoods.candidates import Candidates, Member
from pmfkit.likelihoods.replicates import Replicates
from pmfkit.likelihoods.scale import Bounds

_RANK = 12
_FEWEST_RATINGS = 50  # With fewer, a trial tells nothing.
_FEWEST_TRIED, _MOST_TRIED = 30_000, 2_000_000  # Between these limits, a trial uses a tenth of the ratings.
_FOLDS = 6  # There are more if a fold would otherwise be larger than `_LARGEST_FOLD`.
_LARGEST_FOLD = 20_000
_ENOUGH_HELD_OUT = 4000  # No more folds are run once they have held out so many ratings.
_BEATEN = 3.0  # A member leaves the trial once its error exceeds the least by so many standard errors.
_TIE = 0.5  # A member must beat a simpler one by so many standard errors.


class Choice(NamedTuple):
    likelihood: Likelihood
    may_pool_chains: bool
    """It is false for ordinary ratings, which get the quickest fit: stars, and those whose errors are Gaussian."""


def selected(
    method: Gibbs | ALS | SGD, matrix: Sparse, spreads: np.ndarray | None, bounds: Bounds, seed: int, threads: int
) -> Choice:
    """Choose the likelihood for the ratings in `matrix`, among those that the method's options allow.

    `spreads` has the standard deviation of each rating's replicates, if there are any. For `Gibbs`, the likelihood is
    calibrated too. A point estimate holds ratings out anyway, and calibrates on those.
    """
    candidates = Candidates(method.likelihood_options, matrix, bounds)
    members = candidates.members()
    if len(matrix.values) < _FEWEST_RATINGS:
        return Choice(candidates.built(members[0], matrix.values), may_pool_chains=False)
    trial = _Trial(candidates, matrix, method, seed, threads)
    likelihood, is_ordinary = trial.chosen(members)
    if spreads is not None:
        likelihood = trial.with_replicates(likelihood, spreads)
    if isinstance(method, Gibbs) and not is_ordinary:
        likelihood = trial.with_calibration(likelihood, method)
    return Choice(likelihood, may_pool_chains=not is_ordinary)


class _Trial:
    """Cross-validation, on a part of the ratings if they are many. It does no work until it is asked something."""

    def __init__(
        self, candidates: Candidates, matrix: Sparse, method: Gibbs | ALS | SGD, seed: int, threads: int
    ) -> None:
        self._candidates, self._matrix = candidates, matrix
        self._seed, self._threads = seed, threads
        self._rank = _RANK if method.rank is None else min(method.rank, _RANK)
        self._is_plain = not isinstance(method, Gibbs)

    def chosen(self, members: list[Member]) -> tuple[Likelihood, bool]:
        """Return the best member's likelihood for all the ratings, and whether they are ordinary and need no race."""
        candidates, values = self._candidates, self._matrix.values
        if candidates.are_ordinary_stars:
            return candidates.built(members[0], values), True
        if candidates.differ_only_in_tails(members):
            simplest, has_gaussian_errors = self._first_look(candidates.built(members[0], values))
            if has_gaussian_errors:
                return simplest, True
        return candidates.built(self._best(members), values), False

    def _first_look(self, likelihood: Likelihood) -> tuple[Likelihood, bool]:
        """Fit one fold briefly. Return the likelihood with capped variances, and whether its errors are Gaussian."""
        task, held_out = self._task(likelihood, self._holdout(0))
        fitted, scores = short_fit(task, held_out, self._rank, self._is_plain)
        return capped(likelihood, scores), are_gaussian(fitted, scores, held_out)

    def _best(self, members: list[Member]) -> Member:
        """Return the member with the least squared error in the user's units. A tie goes to the earlier, simpler one.

        The members race: after each fold, those that are clearly beaten drop out.
        """
        if len(members) == 1:
            return members[0]
        likelihoods = {member: self._candidates.built(member, self._part.values) for member in members}
        losses = {member: np.empty(0) for member in members}
        for fold in range(min(math.ceil(_ENOUGH_HELD_OUT * self._fold_count / len(self._part.values)), _FOLDS)):
            holdout = self._holdout(fold)
            losses = {
                member: np.append(old, self._losses(likelihoods[member], holdout)) for member, old in losses.items()
            }
            least = min(losses.values(), key=np.mean)
            losses = {member: own for member, own in losses.items() if _mean_plus(own - least, -_BEATEN) <= 0}
            if len(losses) == 1:
                break
        best, *others = losses
        for member in others:
            if _mean_plus(losses[member] - losses[best], _TIE) < 0:
                best = member
        return best

    def with_replicates(self, likelihood: Likelihood, spreads: np.ndarray) -> Likelihood:
        """Return the likelihood with what replicates are worth, from their `spreads` and the noise of a short fit."""
        matrix, scale = self._matrix, likelihood.scale
        assert matrix.replicates is not None
        is_measured = ~scale.is_outlier(matrix.values) & (True if matrix.bounds is None else matrix.bounds == 0)
        counts = matrix.replicates[is_measured]
        if counts.max(initial=1) == 1:
            return likelihood
        slopes = scale.warp.slopes(matrix.values[is_measured].astype(np.float64)) / scale.unit
        holdout = self._holdout(0)
        fitted, scores = self._short_fit(likelihood, holdout)
        weights = scale.prepared(holdout.held_out).weights
        noise = fitted.noise_inflation * float(np.mean(scores.variances * scores.noise_shares * weights))
        replicates = Replicates.of(counts, np.square(slopes * spreads[is_measured]), noise)
        return dataclasses.replace(likelihood, scale=dataclasses.replace(scale, replicates=replicates))

    def with_calibration(self, likelihood: Likelihood, method: Gibbs) -> Likelihood:
        """Return the likelihood, calibrated on a fold. That takes the method itself: a short fit errs in other ways."""
        task, held_out = self._task(likelihood, self._holdout(0))
        fitted, scores = full_fit(task, held_out, method)
        return dataclasses.replace(likelihood, calibration=calibrated(fitted, scores, held_out).calibration)

    def _losses(self, likelihood: Likelihood, holdout: Holdout[Sparse]) -> np.ndarray:
        """Return each held-out rating's squared error. For "<0.4", a prediction under 0.4 has none.

        A point estimate is judged by absolute errors. Its stand-in fits the few largest cells far better than it does.
        """
        likelihood, scores = self._short_fit(likelihood, holdout)
        likelihood, held_out = capped(likelihood, scores), holdout.held_out
        errors = likelihood.clipped(scores, likelihood.moments(scores)[0]) - held_out.values
        if held_out.bounds is not None:
            errors[held_out.bounds * errors > 0] = 0
        return np.abs(errors / self._unit) ** (1 if self._is_plain else 2)

    def _short_fit(self, likelihood: Likelihood, holdout: Holdout[Sparse]) -> tuple[Likelihood, Scores]:
        return short_fit(*self._task(likelihood, holdout), self._rank, self._is_plain)

    def _task(self, likelihood: Likelihood, holdout: Holdout[Sparse]) -> tuple[Task, Sample]:
        """Return the task of fitting the rest of the ratings, and the held-out ones in the same encoding."""
        backend = CpuBackend(likelihood.encoded(holdout.rest), self._threads)
        return Task(backend, likelihood, self._seed, may_pool_chains=True), likelihood.encoded(holdout.held_out)

    def _holdout(self, fold: int) -> Holdout[Sparse]:
        order = np.random.default_rng([self._seed, 6]).permutation(len(self._part.values))
        return hold_out(self._part, np.sort(order[fold :: self._fold_count]))

    @property
    def _fold_count(self) -> int:
        return max(_FOLDS, len(self._part.values) // _LARGEST_FOLD)

    @functools.cached_property
    def _unit(self) -> float:
        """A unit in which errors can be squared twice without overflowing."""
        return float(np.ptp(self._part.values)) or 1.0

    @functools.cached_property
    def _part(self) -> Sparse:
        """The ratings of the trial, which has no outliers."""
        part = _submatrix(self._matrix, np.random.default_rng([self._seed, 4]))
        return part.without(self._candidates.scale.outliers(part.values))


def _mean_plus(differences: np.ndarray, standard_errors: float) -> float:
    """Return the mean of `differences`, plus so many of its standard errors."""
    return float(differences.mean() + standard_errors * differences.std() / math.sqrt(len(differences)))


def _submatrix(matrix: Sparse, rng: np.random.Generator) -> Sparse:
    """Cut a large matrix down to the ratings of random users and items."""
    total = len(matrix.values)
    share = np.clip(total / 10, _FEWEST_TRIED, _MOST_TRIED) / total
    if share >= 1:
        return matrix
    # Thinning the longer side first leaves each row the most ratings.
    user_share = float(np.clip(math.sqrt(share * matrix.columns / matrix.rows), share, 1))
    keeps_user = rng.random(matrix.rows) < user_share
    keeps_item = rng.random(matrix.columns) < share / user_share
    rows = matrix.take(np.flatnonzero(keeps_user))
    _, part = rows.only(np.flatnonzero(keeps_item[rows.indexes])).compacted()
    return part if len(part.values) >= _FEWEST_RATINGS else matrix
