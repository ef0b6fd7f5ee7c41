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
from pmfkit.fitted.conditional import of_the_change, prior_means, row_conditional
from pmfkit.fitted.state import Fitted
from pmfkit.inference.posterior import Rows
from pmfkit.kernels.halves import convert
from pmfkit.likelihoods.base import Scores
from pmfkit.online.histories import Histories
from pmfkit.priors.precision_scales import SHAPES, expected_variance
from pmfkit.ranking import exposure

_ITERATIONS = 7  # More solves, for a likelihood that one does not fit.
_FEWEST_FAR = 3
_GAUSSIAN_SHAPE = 1e12


@dataclass(frozen=True, eq=False)
class FoldedIn:
    rows: Rows
    vectors: np.ndarray
    """For the exposure model."""


def fold_in(
    fitted: Fitted,
    histories: Histories,
    others: Rows,
    old_vectors: np.ndarray,
    vectors: np.ndarray,
    redraw: bool,
    threads: int,
) -> Rows:
    """The rows of `histories` with their new ratings taken in, given their exposure vectors before and after.

    `fitted` has the rows as they were, and `others` is the other side as it is now. Draws are made on request.
    """
    side, own = histories.side, fitted.rating_model.rows[histories.side]
    start, shifts = _start(fitted, histories, old_vectors, vectors)
    change = _correction(fitted, histories, others, start, shifts, own.draws.shape[2] * redraw, threads)
    draws = convert(np.ascontiguousarray((start + change.rows[1:]).transpose(1, 2, 0)))
    means = start + change.rows[0]
    if fitted.rating_model.priors[side].nonnegative:
        means = _nonnegative(fitted, histories, others, means, threads)
    return Rows(means, draws, _noise(fitted, histories, change.errors))


def visitors(fitted: Fitted, matrix: Sparse, threads: int, vectors: np.ndarray | None = None) -> FoldedIn:
    """Rows for people whom the model has not seen, with exposure `vectors` if the caller has them already.

    One with no ratings is the unknown user.
    """
    if fitted.rating_model.feature_maps is None:  # The prior does not read them.
        vectors = np.empty((matrix.rows, 0), np.float32)
    elif vectors is None:
        vectors = exposure.folded_in(fitted.exposure, fitted.counts[ITEMS], fitted.interactions(matrix), threads)
    users, items = fitted.rating_model.rows
    unknown, unchanged = np.full(matrix.rows, len(users.means) - 1), np.zeros(matrix.rows, bool)
    histories = Histories(USERS, unknown, matrix, np.arange(len(matrix.values)), unchanged)
    rows = fold_in(fitted, histories, items, np.zeros_like(vectors), vectors, True, threads)
    if (silent := histories.counts == 0).any():
        rows.put(silent, users.take(unknown[silent]))
    return FoldedIn(rows, vectors)


def _start(
    fitted: Fitted, histories: Histories, old_vectors: np.ndarray, vectors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where each row starts from, and how far the new ratings move the mean of its prior."""
    side, rows, settled = histories.side, histories.rows, ~histories.afresh[:, None]
    centers = prior_means(fitted, side, rows, histories.matrix, vectors)
    if not settled.any():
        return centers, np.zeros_like(centers)
    start = np.where(settled, fitted.rating_model.rows[side].means[rows], centers)
    shifts = centers - prior_means(fitted, side, rows, histories.matrix.without(histories.added), old_vectors)
    if fitted.rating_model.priors[side].per_rating:  # Each new rating brings its own share of the penalty.
        shifts -= start * (1 - histories.old_counts / histories.counts.clip(1))[:, None]
    return start, shifts * settled


def _conditional(fitted: Fitted, histories: Histories, others: Rows, centers: np.ndarray | None = None) -> Conditional:
    """The conditional of the rows that are folded in. A new row has the typical noise."""
    side, (columns, _) = histories.side, histories.compacted
    noise = np.where(histories.old_counts == 0, 1, fitted.rating_model.rows[side].noise[histories.rows])
    return row_conditional(
        fitted, side, noise=noise, counts=histories.counts, others=others, columns=columns, centers=centers
    )


def _correction(
    fitted: Fitted, histories: Histories, others: Rows, start: np.ndarray, shifts: np.ndarray, draws: int, threads: int
) -> Solution:
    """The change from `start`, by iteratively reweighted least squares on the likelihood's residuals."""
    side, likelihood, (columns, _), places = histories.side, fitted.likelihood, histories.compacted, histories.pending
    matrix, far = _counted(fitted, histories)
    whole = _conditional(fitted, histories, others, shifts)
    table = whole.others
    given = np.ones(len(matrix.values), np.float32) if matrix.weights is None else matrix.weights
    targets, weights = np.zeros_like(given), given.copy()
    solver = RowSolver(dataclasses.replace(matrix, values=targets, weights=weights), table.shape[1] - 1, threads)
    conditional = dataclasses.replace(of_the_change(whole), key=fitted.training.seed)

    pending = matrix.only(places)
    owners, zeros = pending.row_index, dataclasses.replace(pending, values=np.zeros(len(places), np.float32))
    users = histories.rows[owners] if side == USERS else columns[pending.indexes]
    precisions = np.take(whole.row_weights, owners) * np.take(whole.other_weights, pending.indexes)
    variances = 1 / precisions if others.draws.size else np.ones(len(users))
    first = -residuals(zeros, start, table, threads)
    targets[places] = likelihood.residuals(Scores(first, variances, users), pending.values)
    for _ in range(0 if likelihood.is_linear and not far.any() else _ITERATIONS):
        change = solver.solve(conditional).rows[0]
        scores = Scores(-residuals(zeros, start + change, table, threads), variances, users)
        targets[places] = scores.means - first + likelihood.residuals(scores, pending.values)
        weights[places] = given[places] * likelihood.weights(scores, pending.values)
        scales = _precision_scales(fitted, histories, far, change - shifts)
        conditional = dataclasses.replace(conditional, prior_weights=scales)
    return solver.solve(dataclasses.replace(conditional, draws=draws))


def _nonnegative(fitted: Fitted, histories: Histories, others: Rows, rows: np.ndarray, threads: int) -> np.ndarray:
    """A correction knows no bound, so `rows` only start the same solve that the fit made."""
    prior, (matrix, _) = fitted.rating_model.priors[histories.side], _counted(fitted, histories)
    matrix = dataclasses.replace(matrix, values=fitted.likelihood.targets(matrix.values))
    conditional = dataclasses.replace(
        _conditional(fitted, histories, others), precision=prior.precision, previous=rows, l1=prior.l1, nonnegative=True
    )
    return RowSolver(matrix, rows.shape[1] - 1, threads).solve(conditional).rows[0]


def _counted(fitted: Fitted, histories: Histories) -> tuple[Sparse, np.ndarray]:
    """The ratings with no weight on their outliers, and the rows that are far, whose outliers bear each other out."""
    matrix, scale = fitted.relative(histories.compacted[1]), fitted.scale
    if not (aside := scale.is_outlier(matrix.values)).any():
        return matrix, np.zeros(matrix.rows, bool)
    far = np.bincount(matrix.row_index[aside], minlength=matrix.rows) >= np.maximum(_FEWEST_FAR, histories.counts / 2)
    aside &= ~far[matrix.row_index]
    weights = np.where(aside, 0, 1 if matrix.weights is None else matrix.weights).astype(np.float32)
    return dataclasses.replace(matrix, values=np.where(aside, scale.mean, matrix.values), weights=weights), far


def _precision_scales(fitted: Fitted, histories: Histories, far: np.ndarray, offsets: np.ndarray) -> np.ndarray | None:
    """Under a heavy-tailed prior, a row that its ratings pull far from its prior's mean is held more loosely."""
    prior = fitted.rating_model.priors[histories.side]
    if not (prior.tail_shape or far.any()) or not fitted.rating_model.rows[histories.side].draws.size:
        return None
    shapes = np.where(far, SHAPES[0], prior.tail_shape or _GAUSSIAN_SHAPE)
    dimensions = np.minimum(histories.counts, len(prior.precision))
    return np.minimum((2 * shapes + dimensions) / (2 * shapes + prior.distances(offsets)), 1)


def _noise(fitted: Fitted, histories: Histories, errors: np.ndarray) -> np.ndarray:
    """Each row's noise factor. A point estimate's follows its count, and a new row's in a posterior its residuals."""
    own, prior = fitted.rating_model.rows[histories.side], fitted.rating_model.priors[histories.side]
    noise = own.noise[histories.rows]
    if not own.draws.size:
        noise = np.minimum(1 + prior.noise_excess / (1 + histories.counts), own.noise[-1])
    elif prior.noise_shape and not fitted.likelihood.latent:
        noise = np.where(histories.old_counts, noise, expected_variance(prior.noise_shape, histories.counts, errors))
    return noise.astype(np.float32)
