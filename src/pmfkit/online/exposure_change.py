"""Fold-in for the exposure model."""

import dataclasses

import numpy as np

from pmfkit.backends.cpu import RowSolver, residuals
from pmfkit.data.sparse import Sparse, stretches
from pmfkit.fitted.state import Fitted
from pmfkit.online.histories import Histories
from pmfkit.ranking import exposure

_MANY_INTERACTIONS = 100_000  # Fewer take no time worth saving.
_MOST_OLD_INTERACTIONS = 48


def moved_vectors(
    fitted: Fitted, histories: Histories, other_vectors: np.ndarray, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """The rows' exposure vectors before their new ratings, and after. They have no columns if none are fitted yet."""
    before = np.zeros((len(histories.rows), other_vectors.shape[1]), np.float32)
    if fitted.parts.exposure is None:
        return before, before
    before[~histories.afresh] = fitted.exposure.vectors[histories.side][histories.rows[~histories.afresh]]
    return before, before + _change(fitted, histories, before, other_vectors, threads)


def _change(
    fitted: Fitted, histories: Histories, vectors: np.ndarray, other_vectors: np.ndarray, threads: int
) -> np.ndarray:
    """The correction to `vectors` for the pending interactions, as `fold_in` makes one to a row."""
    side, (columns, matrix) = histories.side, histories.compacted
    interactions = fitted.interactions(matrix)
    damping = exposure.damping(fitted.exposure.settings, 1 - side, fitted.counts[1 - side][columns])
    others = exposure.damped(other_vectors[columns], damping)
    conditional = exposure.conditional(fitted.exposure.settings, others, damping, fitted.exposure.precisions[side])
    assert conditional.target is not None
    new = interactions.only(histories.pending)
    new = dataclasses.replace(new, values=conditional.target[new.indexes])
    interactions.values[histories.pending] = residuals(
        new, exposure.damped(vectors, np.ones(1, np.float32)), others, threads
    )
    solver = RowSolver(
        _thinned(interactions, histories) if len(interactions.values) > _MANY_INTERACTIONS else interactions,
        vectors.shape[1],
        threads,
    )
    return solver.solve(dataclasses.replace(conditional, target=None)).rows[0, :, :-1]


def _thinned(interactions: Sparse, histories: Histories) -> Sparse:
    """The pending interactions, and a few of each row's others, evenly spaced and weighted to stand for all.

    Those only add to a precision that the empty cells already give a good part of, so a sample is enough.
    """
    counts, pending = histories.counts, histories.pending
    steps = (counts - 1).clip(0) // _MOST_OLD_INTERACTIONS + 1
    kept = -(-counts // steps)
    spaced = np.repeat(interactions.offsets[:-1], kept) + np.repeat(steps, kept) * stretches(np.zeros_like(kept), kept)
    shares = np.zeros(len(interactions.values), np.float32)
    shares[spaced], shares[pending] = np.repeat(counts / kept.clip(1), kept), 1
    shares = shares if interactions.weights is None else shares * interactions.weights
    return dataclasses.replace(interactions, weights=shares).only(np.flatnonzero(shares))
