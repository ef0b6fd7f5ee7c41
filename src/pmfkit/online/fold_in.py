"""Fold-in: take new ratings into fitted rows. A visitor, a new id and a known id with one more rating are all this.

A row that is settled on its old ratings needs only a correction: the row conditional with a prior mean of
zero, whose targets are zero for the old ratings and the residual for the new ones. That keeps what the full
fit had learned. A row whose old ratings have changed is solved afresh, since corrections back and forth add up.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np

from pmfkit.backends import ITEMS, USERS, Conditional, Solution
from pmfkit.backends.cpu import RowSolver, residuals
from pmfkit.data.sparse import Sparse
from pmfkit.fitted.conditional import noise_variances, of_the_change, prior_means, row_conditional
from pmfkit.fitted.state import Fitted
from pmfkit.inference.posterior import Rows
from pmfkit.kernels.halves import convert
from pmfkit.likelihoods.base import FEWEST_FAR, Scores
from pmfkit.likelihoods.scale import REMOTE
from pmfkit.online.histories import Histories
from pmfkit.priors.precision_scales import SHAPES, expected_variance
from pmfkit.ranking import exposure

_ITERATIONS = 7  # The rounds of reweighted least squares, where one solve is not exact.
_GAUSSIAN_SHAPE = 1e12  # With this shape, a Student-t prior is a Gaussian one.


@dataclass(frozen=True, eq=False)
class FoldedIn:
    """Some visitors' rows in the rating model, and their exposure vectors."""

    rows: Rows
    vectors: np.ndarray
    """They have no columns if the prior does not read them."""


def fold_in(
    fitted: Fitted,
    histories: Histories,
    others: Rows,
    old_vectors: np.ndarray,
    vectors: np.ndarray,
    redraw: bool,
    threads: int,
) -> Rows:
    """Return the rows of `histories` with their new ratings taken in, given their exposure vectors before and after.

    `fitted` has the rows as they were, and `others` is the other side as it is now. `redraw` asks for new draws.
    """
    side = histories.side
    draw_count = fitted.rating_model.rows[side].draws.shape[2] if redraw else 0
    start, shifts = _start(fitted, histories, old_vectors, vectors)
    change = _correction(fitted, histories, others, start, shifts, draw_count, threads)
    draws = convert(np.ascontiguousarray((start + change.rows[1:]).transpose(1, 2, 0)))
    means = start + change.rows[0]
    if fitted.rating_model.priors[side].nonnegative:
        means = _nonnegative(fitted, histories, others, means, threads)
    return Rows(means, draws, _noise(fitted, histories, change.errors))


def visitors(fitted: Fitted, matrix: Sparse, threads: int, vectors: np.ndarray | None = None) -> FoldedIn:
    """Fold in people whom the model has not seen, who have a row of `matrix` each.

    `vectors` are their exposure vectors, if the caller has those already. Someone with no ratings gets the unknown
    user's row.
    """
    if fitted.rating_model.feature_maps is None:  # The prior does not read them.
        vectors = np.empty((matrix.rows, 0), np.float32)
    elif vectors is None:
        vectors = exposure.folded_in(fitted.exposure, fitted.counts[ITEMS], fitted.interactions(matrix), threads)
    users, items = fitted.rating_model.rows
    unknown = np.full(matrix.rows, len(users.means) - 1)
    unchanged = np.zeros(matrix.rows, bool)
    histories = Histories(USERS, unknown, matrix, np.arange(len(matrix.values)), unchanged)
    rows = fold_in(fitted, histories, items, np.zeros_like(vectors), vectors, True, threads)
    if (silent := histories.counts == 0).any():
        rows.put(silent, users.take(unknown[silent]))
    unbounded = fitted.likelihood.unbounded(matrix.values, matrix.row_index, matrix.rows)
    return FoldedIn(dataclasses.replace(rows, unbounded=unbounded if unbounded.any() else None), vectors)


def with_users_folded_in(fitted: Fitted, users: np.ndarray, threads: int) -> Fitted:
    """Give rows to the `users` whom a fit left out, as if they were visitors. This writes to the fit's own tables."""
    if not len(users):
        return fitted
    matrix, rating_model = fitted.ratings.by_user.take(users), fitted.rating_model
    matrix = matrix.without(fitted.scale.outliers(matrix.values, matrix.bounds))
    likelihood = dataclasses.replace(rating_model.likelihood, scale=fitted.scale.covering(matrix.values, matrix.bounds))
    fitted = fitted.with_parts(rating_model=dataclasses.replace(rating_model, likelihood=likelihood))
    vectors = None
    if fitted.parts.exposure is not None:
        vectors = exposure.folded_in(fitted.exposure, fitted.counts[ITEMS], fitted.interactions(matrix), threads)
        fitted.exposure.vectors[USERS][users] = vectors
    rows = visitors(fitted, matrix, threads, vectors).rows
    # Their ratings would outweigh all others in a later update of an item, if they had as little noise as it seems.
    rating_model.rows[USERS].put(users, dataclasses.replace(rows, noise=rows.noise.clip(1)))
    return fitted


def _start(
    fitted: Fitted, histories: Histories, old_vectors: np.ndarray, vectors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return where each row starts from, and how far the new ratings move the mean of its prior.

    A settled row starts from its fitted mean. One that is solved afresh starts from its prior's mean, and has no shift.
    """
    side, rows = histories.side, histories.rows
    settled = ~histories.afresh[:, None]
    centers = prior_means(fitted, side, rows, histories.matrix, vectors)
    if not settled.any():
        return centers, np.zeros_like(centers)
    start = np.where(settled, fitted.rating_model.rows[side].means[rows], centers)
    shifts = centers - prior_means(fitted, side, rows, histories.matrix.without(histories.added), old_vectors)
    if fitted.rating_model.priors[side].per_rating:  # Each new rating brings its own share of the penalty.
        shifts -= start * (1 - histories.old_counts / histories.counts.clip(1))[:, None]
    return start, shifts * settled


def _conditional(fitted: Fitted, histories: Histories, others: Rows, centers: np.ndarray | None = None) -> Conditional:
    """Return the conditional of the rows that are folded in. A new row is given the typical noise."""
    side = histories.side
    columns, _ = histories.compacted
    noise = np.where(histories.old_counts == 0, 1, fitted.rating_model.rows[side].noise[histories.rows])
    return row_conditional(
        fitted, side, noise=noise, counts=histories.counts, others=others, columns=columns, centers=centers
    )


def _correction(
    fitted: Fitted, histories: Histories, others: Rows, start: np.ndarray, shifts: np.ndarray, draws: int, threads: int
) -> Solution:
    """Solve for each row's change from `start`, by iteratively reweighted least squares on the pending ratings.

    `shifts` is the prior mean of the change. The solution holds the change's mean, and then so many `draws` of it.
    """
    likelihood, places = fitted.likelihood, histories.pending
    columns, _ = histories.compacted
    matrix, is_far = _without_outliers(fitted, histories)
    of_rows = _conditional(fitted, histories, others, shifts)
    conditional = dataclasses.replace(of_the_change(of_rows), key=fitted.training.seed)

    # The solver reads `targets` and `weights` at each solve. A settled rating's target stays zero.
    given_weights = np.ones(len(matrix.values), np.float32) if matrix.weights is None else matrix.weights
    targets, weights = np.zeros_like(given_weights), given_weights.copy()
    solver = RowSolver(dataclasses.replace(matrix, values=targets, weights=weights), start.shape[1] - 1, threads)

    # These have an entry for each pending rating.
    pending = matrix.only(places)
    zeros = dataclasses.replace(pending, values=np.zeros(len(places), np.float32))
    owners = pending.row_index
    users = histories.rows[owners] if histories.side == USERS else columns[pending.indexes]
    precisions = np.take(of_rows.row_weights, owners) * np.take(of_rows.other_weights, pending.indexes)
    variances = noise_variances(fitted, precisions)

    def scores_of(rows: np.ndarray) -> Scores:
        return Scores(-residuals(zeros, rows, of_rows.others, threads), variances, users)

    at_start = scores_of(start)
    targets[places] = likelihood.residuals(at_start, pending)
    is_exact = likelihood.is_linear and pending.bounds is None and not is_far.any()
    for _ in range(0 if is_exact else _ITERATIONS):
        change = solver.solve(conditional).rows[0]
        scores = scores_of(start + change)
        targets[places] = scores.means - at_start.means + likelihood.residuals(scores, pending)
        weights[places] = given_weights[places] * likelihood.weights(scores, pending)
        scales = _precision_scales(fitted, histories, is_far, change - shifts)
        conditional = dataclasses.replace(conditional, prior_weights=scales)
    return solver.solve(dataclasses.replace(conditional, draws=draws))


def _nonnegative(fitted: Fitted, histories: Histories, others: Rows, rows: np.ndarray, threads: int) -> np.ndarray:
    """Solve for non-negative rows as the fit did, starting from `rows`, since a correction knows no bound."""
    prior = fitted.rating_model.priors[histories.side]
    matrix, _ = _without_outliers(fitted, histories)
    matrix = dataclasses.replace(matrix, values=fitted.likelihood.targets(matrix.values))
    conditional = dataclasses.replace(
        _conditional(fitted, histories, others), precision=prior.precision, previous=rows, l1=prior.l1, nonnegative=True
    )
    return RowSolver(matrix, rows.shape[1] - 1, threads).solve(conditional).rows[0]


def _without_outliers(fitted: Fitted, histories: Histories) -> tuple[Sparse, np.ndarray]:
    """Return the rows' ratings with no weight on the outliers, and a mask of the rows that are far.

    A row is far if at least half of its ratings are strange: outliers, remote, or past the ends of the scale. Those
    bear each other out, and so keep their weight.
    """
    matrix = fitted.scale.prepared(histories.compacted[1])
    is_outlier = fitted.scale.is_outlier(matrix.values)
    is_remote = np.abs(fitted.scale.standardized(matrix.values)) >= REMOTE
    is_strange = is_outlier | is_remote | fitted.likelihood.past_the_ends(matrix.values).any(axis=0)
    if not is_strange.any():
        return matrix, np.zeros(matrix.rows, bool)
    strange_counts = np.bincount(matrix.row_index[is_strange], minlength=matrix.rows)
    is_far = strange_counts >= np.maximum(FEWEST_FAR, histories.counts / 2)
    is_outlier &= ~is_far[matrix.row_index]
    values = np.where(is_outlier, fitted.scale.mean, matrix.values)
    weights = np.where(is_outlier, 0, 1 if matrix.weights is None else matrix.weights).astype(np.float32)
    return dataclasses.replace(matrix, values=values, weights=weights), is_far


def _precision_scales(fitted: Fitted, histories: Histories, far: np.ndarray, offsets: np.ndarray) -> np.ndarray | None:
    """Return what multiplies each row's prior precision under a Student-t prior, or None under a Gaussian.

    It is the scale's posterior mean, up to 1, given the row's `offsets` from its prior's mean. So a row that its
    ratings pull far away is held more loosely. The rows that are `far` get the heaviest tails.
    """
    prior = fitted.rating_model.priors[histories.side]
    if not (prior.tail_shape or far.any()) or not fitted.rating_model.rows[histories.side].draws.size:
        return None
    shapes = np.where(far, SHAPES[0], prior.tail_shape or _GAUSSIAN_SHAPE)
    dimensions = np.minimum(histories.counts, len(prior.precision))
    return np.minimum((2 * shapes + dimensions) / (2 * shapes + prior.distances(offsets)), 1)


def _noise(fitted: Fitted, histories: Histories, errors: np.ndarray) -> np.ndarray:
    """Return the factor on each row's noise variance, given its sum of squared `errors`.

    In a point estimate it falls with the row's count. In a posterior, a new row's comes from its errors, and an old row
    keeps its own.
    """
    own, prior = fitted.rating_model.rows[histories.side], fitted.rating_model.priors[histories.side]
    noise = own.noise[histories.rows]
    if not own.draws.size:
        noise = np.minimum(1 + prior.noise_excess / (1 + histories.counts), own.noise[-1])
    elif prior.noise_shape and not fitted.likelihood.latent:
        noise = np.where(histories.old_counts, noise, expected_variance(prior.noise_shape, histories.counts, errors))
    return noise.astype(np.float32)
