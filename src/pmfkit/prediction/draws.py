"""Joint draws from the posterior, as many as are asked for.

A model keeps only a few draws. Each is the start of a chain that goes on by Gibbs steps over the rows in question,
given the ratings as they are now. So no draw is a repeat, and one made after an update has seen the new ratings.
"""

import numpy as np

from pmfkit.backends import ITEMS, SIDES, USERS, Sample
from pmfkit.fitted import predict
from pmfkit.fitted.lookup import Asked
from pmfkit.fitted.row_sampler import RowSampler
from pmfkit.fitted.state import Fitted
from pmfkit.kernels.halves import convert
from pmfkit.temporal.effects import TimeEffects, timeless, timeless_scores
from pmfkit.threads import thread_count


def ratings(
    effects: TimeEffects,
    user: Asked,
    item: Asked,
    times: np.ndarray | None,
    n: int,
    noise: bool,
    rng: np.random.Generator,
) -> np.ndarray:
    """(n, pairs), in the user's units."""
    predict.require_posterior(fitted := effects.fitted, "draws")
    likelihood, out = fitted.likelihood, np.empty((n, len(user.ids)))
    if not out.size:
        return out
    indexes = user.indexes, item.indexes
    known = effects.scores(*indexes, times, exact=False)
    # The chain knows nothing of time. What time adds is drawn beside it.
    shifts, deviations = known.means - timeless_scores(fitted, *indexes), effects.deviations(*indexes, times, rng)
    chain, stored = _Chain(fitted, [user, item]), fitted.rating_model.rows[USERS].draws.shape[2]
    for start, places in zip(rng.permutation(stored), (range(first, n, stored) for first in range(n)), strict=False):
        chain.restart(int(start))
        for place in places:
            scores = known.given(chain.step(rng) + shifts + next(deviations))
            out[place] = likelihood.draws(scores, 1, rng)[:, 0] if noise else likelihood.moments(scores)[0]
    return fitted.scale.clipped(out)


class _Chain:
    """Over the rows that are asked about, which move, and those that they are rated with, which stay."""

    def __init__(self, fitted: Fitted, asked: list[Asked]) -> None:
        self._fitted = fitted
        rated = [asked[s].known & (fitted.counts[s].take(asked[s].indexes, mode="clip") > 0) for s in SIDES]
        moving = [np.unique(asked[side].indexes[rated[side]]) for side in SIDES]
        matrices = [fitted.ratings_at(fitted.places_of(side, moving[side])) for side in SIDES]
        self._needed = [np.union1d(moving[side], matrices[1 - side].indexes) for side in SIDES]
        self._moving = [self._needed[side].searchsorted(moving[side]) for side in SIDES]
        self._steps = [
            RowSampler(fitted, side, moving[side], matrices[side], self._needed[1 - side], thread_count(None))
            for side in SIDES
        ]
        self._tables: list[np.ndarray] = []

        # An id with no ratings has only its prior. Each such id gets a row of its own, after the others.
        self._cold, places = [], []
        for side in SIDES:
            ids, indexes = asked[side].ids.rank("dense").fill_null(0).to_numpy(), asked[side].indexes
            keys = np.where(asked[side].known, -1 - indexes, ids.astype(np.int64))
            _, firsts, own = np.unique(keys[~rated[side]], return_index=True, return_inverse=True)
            self._cold.append(indexes[~rated[side]][firsts])
            places.append(self._needed[side].searchsorted(indexes).astype(np.int32))
            places[side][~rated[side]] = len(self._needed[side]) + own
        self._pairs = Sample(places[USERS], places[ITEMS], np.empty(len(places[USERS])), None)

    def restart(self, draw: int) -> None:
        rows = self._fitted.rating_model.rows
        self._tables = [
            timeless(self._fitted, side, own, convert(np.ascontiguousarray(rows[side].draws[own, :, draw])))
            for side, own in enumerate(self._needed)
        ]

    def step(self, rng: np.random.Generator) -> np.ndarray:
        """The scores of the pairs, one sweep on."""
        tables = self._tables
        for side, step in enumerate(self._steps):
            if len(self._moving[side]):
                tables[side][self._moving[side]] = step.drawn(tables[side][self._moving[side]], tables[1 - side], rng)
        return self._pairs.scores([np.vstack([tables[side], self._cold_rows(side, rng)]) for side in SIDES])

    def _cold_rows(self, side: int, rng: np.random.Generator) -> np.ndarray:
        """Gaussian, with the covariance that the rows' stored draws were made to have."""
        rows = self._fitted.rating_model.rows[side].take(self._cold[side])
        mixes = rng.standard_normal((len(rows.means), rows.draws.shape[2]), np.float32)
        mixes = (mixes - mixes.mean(axis=1, keepdims=True)) / np.sqrt(np.float32(mixes.shape[1] - 1))
        return rows.means + np.einsum("ikd,id->ik", convert(rows.draws), mixes)
