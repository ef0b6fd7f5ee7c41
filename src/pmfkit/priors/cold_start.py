"""What to expect of a user or item that the model has not seen, or has seen very little of."""

import numpy as np

from pmfkit.backends import USERS, Sample
from pmfkit.kernels.dense import weighted_cross

_FEWEST_SHARE = 0.01
_RIDGE = 10  # The known rows' weighted mean counts for this many sampled ratings in each dimension.
_ORDERS = 64  # How many random orders of an unknown item's draws are tried.


def fewest(counts: np.ndarray) -> float:
    """The least number of ratings that a row usually has: the first percentile of `counts`, and at least 1."""
    place = int(_FEWEST_SHARE * len(counts))
    return max(1.0, float(np.partition(counts, place)[place]))


def unknown_row(side: int, rows: list[np.ndarray], counts: np.ndarray, sample: Sample, size: int) -> np.ndarray:
    """The one row that best stands in for this side's known rows, on the pairs that they chose to rate.

    It starts as a weighted mean of the rows. Where rows with one rating are common, a new row is one more of that
    crowd, and all rows weigh the same. Where short histories were filtered out, being new says nothing about
    activity, and all ratings weigh the same. A ridge regression then moves its first `size` numbers, so that it
    scores a `sample` of the rated pairs as their own rows do.
    """
    row_weights = counts ** (1 - 1 / fewest(counts))
    row = ((row_weights / row_weights.sum()).astype(np.float32) @ rows[side]).astype(np.float64)
    if not len(sample.values):
        return row
    own, other = (sample.users, sample.items) if side == USERS else (sample.items, sample.users)
    design = rows[1 - side].take(other, axis=0)
    design[:, -1] = 1
    offsets = rows[side].take(own, axis=0) - row.astype(np.float32)
    errors = np.einsum("pk,pk->p", design, offsets)[:, None]
    weights = (row_weights / counts.clip(1)).astype(np.float32)[own]
    moments = weighted_cross(design, weights, [design, errors], 1)[:size]
    gram, right = moments[:, :size], moments[:, -1]
    ridge = _RIDGE * gram.trace() / len(own) + 1e-12
    row[:size] += np.linalg.solve(gram + ridge * np.eye(size), right)
    return row


def trust(counts: np.ndarray, fewest: float) -> np.ndarray:
    """How far each row's own prior mean applies, from 0 to 1, as a column. The unknown row makes up the rest.

    The prior was learned from hardly any row with under `fewest` ratings, so it says little about those.
    """
    return np.minimum(counts / fewest, 1, dtype=np.float32)[:, None] ** 2


def matched_deviations(covariance: np.ndarray, count: int, side: int) -> np.ndarray:
    """(size, count) deviations that have this covariance: exactly so along its `count` − 1 widest axes.

    Random ones would make every unknown id's interval too wide or too narrow together. So each axis gets a cosine of
    its own frequency, since those have a mean of zero and are orthogonal. Each side has its own order of draws, or a
    new user and a new item would move as one.
    """
    variances, axes = np.linalg.eigh(covariance)
    frequencies = 1 + np.arange(len(variances))[::-1] % (count - 1)
    places = np.random.default_rng(side).permutation(count) + 0.5
    cosines = np.cos(np.pi * np.outer(frequencies, places) / count)
    amplitudes = np.sqrt(variances.clip(0) * 2 * (count - 1) / count)
    return (axes * amplitudes) @ cosines


def unrelate(user: np.ndarray, item: np.ndarray) -> None:
    """Reorder the unknown `item`'s draws in place, so that they seem independent of the unknown `user`'s.

    Both are (rank + 1, draws). Of many random orders, the one is kept under which their score has the most typical
    variance.
    """
    u, v = user.astype(np.float64), item.astype(np.float64)
    scores = u[:-1].T @ v[:-1] + u[-1][:, None] + v[-1]  # Of each draw of the user with each draw of the item.
    draws = np.arange(len(scores))
    orders = np.random.default_rng(0).permuted(np.tile(draws, (_ORDERS, 1)), axis=1)
    variances = scores[draws, orders].var(axis=1)
    most_typical = np.abs(variances - variances.mean()).argmin()
    item[:] = item[:, orders[most_typical]]
