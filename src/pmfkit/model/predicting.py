"""Predictions for pairs of rows."""

from statistics import NormalDist

import numpy as np

from pmfkit.kernels import pairs
from pmfkit.likelihoods.response import Scores
from pmfkit.model.fitted import Fitted
from pmfkit.posterior import Rows
from pmfkit.threads import blocks, run, thread_count

_BLOCK = 16_384


def scores(
    fitted: Fitted, users: Rows, user_index: np.ndarray, item_index: np.ndarray, exact: bool = True
) -> Scores:
    """`users` are the model's own or a visitor's. Unless `exact`, the variance is that of the noise alone."""
    items = fitted.posterior.rows[1]
    means, variances = np.zeros((2, len(user_index)), np.float32)
    draws = items.draws.shape[2] if exact else 0
    tables = [rows.draws.reshape(len(rows.draws), -1).view(np.int16) for rows in (users, items) if draws]

    def fill(block: slice) -> None:
        i, j = user_index[block], item_index[block]
        pairs.scores(users.means, items.means, i, j, means[block])
        if draws:
            pairs.variances(*tables, draws, i, j, variances[block])
        variances[block] += fitted.posterior.noise_variance * users.noise.take(i) * items.noise.take(j)

    run(fill, blocks(len(means), _BLOCK), thread_count(None))
    return Scores(means, variances, user_index)


def intervals(fitted: Fitted, scores: Scores, level: float) -> dict[str, np.ndarray]:
    means, stds = fitted.posterior.response.moments(scores, fitted.scale)
    reach = -NormalDist().inv_cdf((1 - level) / 2) * stds
    clipped = fitted.scale.clipped
    return {"prediction": clipped(means), "std": stds, "low": clipped(means - reach), "high": clipped(means + reach)}
