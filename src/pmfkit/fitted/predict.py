"""Predictions for pairs of rows."""

import functools
from statistics import NormalDist

import numpy as np

from pmfkit import checks
from pmfkit.backends import ITEMS, USERS
from pmfkit.errors import PmfkitError
from pmfkit.fitted.state import Fitted
from pmfkit.inference.posterior import Rows
from pmfkit.kernels import pairs
from pmfkit.likelihoods.base import Scores
from pmfkit.threads import blocks, run, thread_count

_BLOCK = 16_384


def scores(fitted: Fitted, users: Rows, user_index: np.ndarray, item_index: np.ndarray, exact: bool = True) -> Scores:
    """Return the mean and the variance, noise included, of each pair's score, in the model's internal units.

    `users` are the model's own rows or a visitor's. Unless `exact`, the variance leaves out the posterior's
    uncertainty.
    """
    rating_model = fitted.rating_model
    items = rating_model.rows[ITEMS]
    means, variances, noise = np.zeros((3, len(user_index)), np.float32)
    draws = items.draws.shape[2] if exact else 0
    tables = (users.bits, items.bits) if draws else ()

    def fill(block: slice) -> None:
        i, j = user_index[block], item_index[block]
        pairs.scores(users.means, items.means, i, j, means[block])
        if draws:
            pairs.variances(*tables, draws, i, j, variances[block])
        noise[block] = rating_model.noise_variance * users.noise.take(i) * items.noise.take(j)
        variances[block] += noise[block]

    run(fill, blocks(len(means), _BLOCK), thread_count(None))
    if not items.draws.size and not fitted.likelihood.latent:
        # A point estimate's two factors multiply, but knowing nothing is no worse than the data's own variance of 1.
        ceiling = max(1.2, 2 * rating_model.noise_variance, 2 * rating_model.spreads.noise**2)
        np.minimum(variances, ceiling, out=variances)
    is_own = users is rating_model.rows[USERS]
    own_index = user_index if is_own else np.full_like(user_index, len(fitted.ids[USERS]))
    unbounded = None if users.unbounded is None else users.unbounded[:, user_index]
    if flags := fitted.unbounded:
        of_rows = flags[USERS][:, own_index] | flags[ITEMS][:, item_index]
        unbounded = of_rows if unbounded is None else unbounded | of_rows
    return Scores(means, variances, own_index, noise, unbounded)


def intervals(fitted: Fitted, scores: Scores, level: float, noise: bool = True) -> dict[str, np.ndarray]:
    """Return the columns prediction, std, low and high, in the user's units.

    The interval holds the rating with probability `level` or, without `noise`, the rating's underlying mean.
    """
    reach = -NormalDist().inv_cdf((1 - checks.number("level", level, 0, 1)) / 2)
    checks.choice("noise", noise, (True, False))
    means, stds = fitted.likelihood.moments(scores)
    if noise:
        low, high = fitted.likelihood.interval(scores, reach)
    else:
        require_posterior(fitted, "noise=False")
        spreads = fitted.likelihood.calibration.spread * np.sqrt(scores.variances * (1 - scores.noise_shares))
        low, below, above, high = (
            fitted.likelihood.moments(scores.given(scores.means + z * spreads))[0] for z in (-reach, -1, 1, reach)
        )
        stds = (above - below) / 2
    clipped = functools.partial(fitted.likelihood.clipped, scores)
    return {"prediction": clipped(means), "std": stds, "low": clipped(low), "high": clipped(high)}


def require_posterior(fitted: Fitted, what: str) -> None:
    """Refuse the feature that `what` names if the model is a point estimate."""
    if not fitted.rating_model.rows[ITEMS].draws.size:
        raise PmfkitError(f"{what} needs a posterior, and {fitted.training.method.name} has none: use Gibbs")
