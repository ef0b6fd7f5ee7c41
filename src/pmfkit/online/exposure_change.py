"""Fold-in for the exposure model."""

import dataclasses

import numpy as np

from pmfkit.backends.cpu import RowSolver, residuals
from pmfkit.data.sparse import Sparse, stretches
from pmfkit.fitted.state import Fitted
from pmfkit.online.histories import Histories
from pmfkit.ranking import exposure

_MANY_INTERACTIONS = 100_000  # An update of rows with fewer is too quick to be worth sampling.
_MOST_OLD_INTERACTIONS = 48  # The size of each row's sample.


def moved_vectors(
    fitted: Fitted, histories: Histories, other_vectors: np.ndarray, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the exposure vectors of the rows of `histories`, before and after their new ratings.

    A row that starts afresh is zero before. Neither array has any columns if the exposure model is not fitted yet.
    """
    before = np.zeros((len(histories.rows), other_vectors.shape[1]), np.float32)
    if fitted.parts.exposure is None:
        return before, before
    before[~histories.afresh] = fitted.exposure.vectors[histories.side][histories.rows[~histories.afresh]]
    return before, before + _change(fitted, histories, before, other_vectors, threads)


def _change(
    fitted: Fitted, histories: Histories, vectors: np.ndarray, other_vectors: np.ndarray, threads: int
) -> np.ndarray:
    """Return the change in `vectors` that takes in the pending interactions, by a solve for their residuals."""
    side, settings = histories.side, fitted.exposure.settings
    columns, matrix = histories.compacted
    damping = exposure.damping(settings, 1 - side, fitted.counts[1 - side][columns])
    others = exposure.damped(other_vectors[columns], damping)
    conditional = exposure.conditional(settings, others, damping, fitted.exposure.precisions[side])
    assert conditional.target is not None

    interactions = fitted.interactions(matrix)
    pending = interactions.only(histories.pending)
    pending = dataclasses.replace(pending, values=conditional.target[pending.indexes])
    rows = exposure.damped(vectors, np.ones(1, np.float32))
    interactions.values[histories.pending] = residuals(pending, rows, others, threads)
    if len(interactions.values) > _MANY_INTERACTIONS:
        interactions = _thinned(interactions, histories)
    solver = RowSolver(interactions, vectors.shape[1], threads)
    return solver.solve(dataclasses.replace(conditional, target=None)).rows[0, :, :-1]


def _thinned(interactions: Sparse, histories: Histories) -> Sparse:
    """Keep the pending interactions, and an even sample of each row's others that is weighted to stand for them all.

    The old ones only add to a precision that the empty cells already give a good part of, so a sample is enough.
    """
    counts = histories.counts
    steps = (counts - 1).clip(0) // _MOST_OLD_INTERACTIONS + 1
    sizes = -(-counts // steps)
    positions = stretches(np.zeros_like(sizes), sizes)
    sampled = np.repeat(interactions.offsets[:-1], sizes) + np.repeat(steps, sizes) * positions
    weights = np.zeros(len(interactions.values), np.float32)
    weights[sampled] = np.repeat(counts / sizes.clip(1), sizes)
    weights[histories.pending] = 1
    weights = weights if interactions.weights is None else weights * interactions.weights
    return dataclasses.replace(interactions, weights=weights).only(np.flatnonzero(weights))
