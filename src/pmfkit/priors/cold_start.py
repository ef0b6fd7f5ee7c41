"""What to expect of a user or item that the model has not seen, or has seen very little of."""

import numpy as np

from pmfkit.backends import Sample
from pmfkit.kernels.dense import weighted_cross

_FEWEST_SHARE = 0.01
_RIDGE = 10  # The votes' mean counts for this many sampled ratings in each dimension.


def fewest(counts: np.ndarray) -> float:
    """Hardly any row has fewer ratings than this."""
    place = int(_FEWEST_SHARE * len(counts))
    return max(1.0, float(np.partition(counts, place)[place]))


def unknown_row(side: int, rows: list[np.ndarray], counts: np.ndarray, sample: Sample, size: int) -> np.ndarray:
    """The one row that best stands in for the known ones, on the pairs that they chose to rate.

    Where rows with one rating are common, a new row is one more of that crowd, and each row has one vote. Where
    short histories were filtered out, being new says nothing about activity, and each rating has one.
    """
    votes = counts ** (1 - 1 / fewest(counts))
    row = ((votes / votes.sum()).astype(np.float32) @ rows[side]).astype(np.float64)
    if len(sample.values):
        own, other = (sample.users, sample.items)[:: 1 - 2 * side]
        design = rows[1 - side].take(other, axis=0)
        design[:, -1] = 1
        offsets = rows[side].take(own, axis=0) - row.astype(np.float32)
        errors = np.einsum("pk,pk->p", design, offsets)[:, None]
        weights = (votes / counts.clip(1)).astype(np.float32)[own]
        moments = weighted_cross(design, weights, [design, errors], 1)[:size]
        normal = moments[:, :size] + (_RIDGE * moments[:, :size].trace() / len(own) + 1e-12) * np.eye(size)
        row[:size] += np.linalg.solve(normal, moments[:, -1])
    return row


def trust(counts: np.ndarray, fewest: float) -> np.ndarray:
    """How far a row's own prior applies. It was learned from no history shorter than `fewest`."""
    return np.minimum(counts / fewest, 1, dtype=np.float32)[:, None] ** 2


def matched_deviations(covariance: np.ndarray, count: int, side: int) -> np.ndarray:
    """(size, count) deviations with this covariance: exactly so along the count − 1 widest axes.

    Random ones would make every unknown id's interval too wide or too narrow together. Each side has its own order of
    draws, or two new rows would move as one.
    """
    variances, axes = np.linalg.eigh(covariance)
    waves = 1 + np.arange(len(variances))[::-1] % (count - 1)
    cosines = np.cos(np.pi * np.outer(waves, np.random.default_rng(side).permutation(count) + 0.5) / count)
    return (axes * np.sqrt(variances.clip(0) * 2 * (count - 1) / count)) @ cosines


def unrelate(user: np.ndarray, item: np.ndarray) -> None:
    """Reorder the unknown `item`'s draws, (rank + 1, draws), until its score with `user`'s varies as if by chance."""
    u, v, rng = user.astype(np.float64), item.astype(np.float64), np.random.default_rng(0)
    scores = u[:-1].T @ v[:-1] + u[-1][:, None] + v[-1]
    orders = rng.permuted(np.tile(np.arange(len(scores)), (64, 1)), axis=1)
    variances = scores[np.arange(len(scores)), orders].var(axis=1)
    item[:] = item[:, orders[np.abs(variances - variances.mean()).argmin()]]
