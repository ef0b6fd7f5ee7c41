"""Which of a user's ratings moved a prediction.

Given the items, a user's row is linear in their ratings: x = m + P⁻¹ Σ w_j e_j ṽ_j, where e_j is how far
rating j lies from what the prior m expected. So rating j adds w_j e_j ṽ_targetᵀ P⁻¹ ṽ_j to the target's score.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np
import polars as pl

from pmfkit import checks
from pmfkit.backends import ITEMS, USERS
from pmfkit.data.ids import taken
from pmfkit.data.sparse import Sparse
from pmfkit.fitted import predict
from pmfkit.fitted.conditional import noise_variances, prior_means, row_conditional
from pmfkit.fitted.lookup import Asked
from pmfkit.fitted.state import Fitted
from pmfkit.inference.posterior import Rows
from pmfkit.likelihoods.base import Likelihood, Scores


@dataclass(frozen=True)
class Subject:
    """The known user or visitor whose predictions are explained.

    `index` is their index in the model, and `rated` has their ratings. Their row is number `row` of `rows`, and
    `vectors` has their exposure vector, on which their prior's mean depends.
    """

    index: int
    rated: Sparse
    rows: Rows
    row: int
    vectors: np.ndarray


def table(fitted: Fitted, subject: Subject, items: Asked, n: int | None) -> pl.DataFrame:
    """Return a frame of the subject's `n` ratings that moved each item's prediction most, with their effects."""
    effects = _effects(fitted, subject, items.indexes)
    order = _largest(np.abs(effects), effects.shape[1] if n is None else checks.whole_number("n", n, 1))
    return pl.DataFrame(
        {
            "item": taken(items.ids, np.repeat(np.arange(len(order)), order.shape[1])),
            "rated_item": fitted.ids[ITEMS].take(subject.rated.indexes[order.ravel()]),
            "rating": subject.rated.values[order.ravel()].astype(np.float64),
            "effect": np.take_along_axis(effects, order, axis=1).ravel(),
        }
    )


def _largest(sizes: np.ndarray, n: int) -> np.ndarray:
    """Return the positions of each row's `n` largest sizes, largest first, without sorting the rest."""
    if n >= sizes.shape[1]:
        return np.argsort(-sizes, axis=1, kind="stable")
    places = np.sort(np.argpartition(-sizes, n, axis=1)[:, :n], axis=1)
    return np.take_along_axis(places, _largest(np.take_along_axis(sizes, places, axis=1), n), axis=1)


def _effects(fitted: Fitted, subject: Subject, targets: np.ndarray) -> np.ndarray:
    """Return what each rating adds to each target item's prediction, as (targets, ratings) in the user's units."""
    rated, rows, row = subject.rated, subject.rows, subject.row
    prior = fitted.rating_model.priors[USERS]
    items = fitted.rating_model.rows[ITEMS]
    likelihood = fitted.rating_model.likelihood
    size = len(prior.precision)

    def design(indexes: np.ndarray) -> np.ndarray:
        """Return ṽ for these items: their factors, and a 1 if users have a bias."""
        return np.column_stack([items.means[indexes, :-1], np.ones(len(indexes))])[:, :size]

    def scores(indexes: np.ndarray) -> Scores:
        return predict.scores(fitted, rows, np.full(len(indexes), row, np.int32), indexes)

    conditional = row_conditional(
        fitted, USERS, noise=rows.noise[[row]], counts=np.diff(rated.offsets), others=items, columns=rated.indexes
    )
    weights = np.multiply(conditional.row_weights, conditional.other_weights, dtype=np.float64)
    variances = noise_variances(fitted, weights)
    own = scores(rated.indexes)
    own = Scores(own.means, variances, own.users)
    rated_design = design(rated.indexes)
    is_outlier = fitted.scale.is_outlier(rated.values)
    usual = dataclasses.replace(rated, values=np.where(is_outlier, fitted.scale.mean, rated.values))
    weights *= likelihood.weights(own, usual) * ~is_outlier
    if (given := fitted.scale.prepared(rated).weights) is not None:
        weights *= given
    prior_mean = prior_means(fitted, USERS, np.array([subject.index]), rated, subject.vectors)[0]
    prior_residuals = likelihood.residuals(own, usual) + rated_design @ (rows.means[row] - prior_mean)[:size]
    precision = conditional.precision + rated_design.T * weights @ rated_design
    score_effects = design(targets) @ np.linalg.solve(precision, rated_design.T) * weights * prior_residuals
    return score_effects * _slopes(likelihood, scores(targets))[:, None]


def _slopes(likelihood: Likelihood, scores: Scores) -> np.ndarray:
    """Return the derivative of each pair's predicted rating with respect to its score, by central differences."""
    step = 1e-2
    ends = [dataclasses.replace(scores, means=scores.means.astype(np.float64) + move) for move in (-step, step)]
    below, above = (likelihood.moments(end)[0] for end in ends)
    return (above - below) / (2 * step)
