"""The conditional of a fitted model's rows given the other side's, as the row kernel takes it.

Fold-in, joint draws, the time terms and explanations all start from this one builder.
"""

import dataclasses

import numpy as np

from pmfkit.backends import Conditional
from pmfkit.data.sparse import Sparse
from pmfkit.fitted.state import Fitted
from pmfkit.inference.posterior import Rows
from pmfkit.kernels import pairs
from pmfkit.priors import cold_start, features


def row_conditional(
    fitted: Fitted,
    side: int,
    *,
    noise: np.ndarray,
    counts: np.ndarray,
    others: Rows,
    columns: np.ndarray,
    centers: np.ndarray | None = None,
    given_draws: bool = False,
) -> Conditional:
    """Return the conditional of some rows of one side, whose ratings are of the other side's rows at `columns`.

    Args:
        noise: Each row's noise factor.
        counts: How many ratings each row has.
        others: All of the other side's rows.
        centers: The mean of each row's prior, from `prior_means`. By default it is zero.
        given_draws: Whether the caller will put draws in place of the other side's means. A mean is uncertain, which
            makes its ratings count for less, and a draw is not.
    """
    rating_model = fitted.rating_model
    precision = _prior_precision(fitted, side)
    row_weights: np.ndarray | float
    other_weights: np.ndarray | float
    if not others.draws.size:  # A point estimate's penalty is relative to ratings that all weigh 1.
        row_weights = 1 / counts.clip(1) if rating_model.priors[side].per_rating else 1.0
        other_weights = 1.0
    elif given_draws:
        row_weights = 1 / (rating_model.noise_variance * noise)
        other_weights = 1 / others.noise[columns]
    else:
        uncertainty = _score_variances(fitted, side, others, columns)
        row_weights = 1 / noise
        other_weights = 1 / (rating_model.noise_variance * others.noise[columns] + uncertainty)
    return Conditional(
        others=others.means[columns],
        precision=precision,
        features=centers,
        coefficients=None if centers is None else np.eye(centers.shape[1], len(precision)),
        row_weights=np.broadcast_to(row_weights, len(noise)),
        other_weights=np.broadcast_to(other_weights, len(columns)),
    )


def noise_variances(fitted: Fitted, weights: np.ndarray) -> np.ndarray:
    """Return the variance of the noise of ratings that have these `weights` in a row's conditional.

    A point estimate's weights are relative to its penalty, and say nothing of that.
    """
    if fitted.rating_model.rows[0].draws.size:
        return 1 / weights
    return np.full(len(weights), 1.0 if fitted.likelihood.latent else fitted.rating_model.noise_variance)


def of_the_change(conditional: Conditional) -> Conditional:
    """Turn the conditional of some rows into that of a change in them.

    A change is fitted to residuals, from which the other side's biases are already subtracted, so those become zero.
    """
    others = conditional.others.copy()
    others[:, -1] = 0
    return dataclasses.replace(conditional, others=others)


def prior_means(fitted: Fitted, side: int, rows: np.ndarray, matrix: Sparse, vectors: np.ndarray) -> np.ndarray:
    """Return the prior mean of each of `rows`, if it had the ratings of `matrix` and these exposure `vectors`.

    It is a regression on the row's exposure features, moved toward the unknown row if the row has few ratings. The
    row's attributes, and under a constrained prior the items that it rated, add to that.
    """
    rating_model = fitted.rating_model
    prior = rating_model.priors[side]
    counts = np.diff(matrix.offsets)
    means = np.zeros((len(rows), rating_model.rows[side].means.shape[1]), np.float32)
    table = np.ones((1, 1), np.float32)
    if rating_model.feature_maps is not None:
        table = features.features(rating_model.feature_maps[side], vectors, np.maximum(counts, prior.fewest))
    means[:, : len(prior.precision)] = table @ prior.coefficients.astype(np.float32)
    means += (1 - cold_start.trust(counts, prior.fewest)) * (rating_model.rows[side].means[-1] - means)
    if (attributes := fitted.parts.attributes[side]) and attributes.prior:
        means[:, : len(prior.precision)] += attributes.prior.shifts[rows]
    if prior.pooled is not None:
        means += matrix.row_means(prior.pooled)
    return means


def _prior_precision(fitted: Fitted, side: int) -> np.ndarray:
    """Return the side's prior precision. An L1 penalty becomes one that pulls as hard on a typical factor."""
    prior = fitted.rating_model.priors[side]
    if not prior.l1:
        return prior.precision
    extra = np.append(prior.l1 / (np.sqrt(fitted.mean_squares[side][:-1]) + 1e-6), 0)
    return prior.precision + np.diag(extra[: len(prior.precision)])


def _score_variances(fitted: Fitted, side: int, others: Rows, columns: np.ndarray) -> np.ndarray:
    """Return the posterior variance of a typical row's score with each of the other side's rows at `columns`."""
    variances = np.empty(len(columns), np.float32)
    pairs.row_variances(
        others.bits, others.draws.shape[2], fitted.mean_squares[side], columns.astype(np.int32), variances
    )
    return variances
