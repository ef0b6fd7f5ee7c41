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
    """Draw `n` joint ratings of the pairs, as (n, pairs) in the user's units. Without `noise`, draw their means."""
    fitted = effects.fitted
    predict.require_posterior(fitted, "draws")
    likelihood = fitted.likelihood
    out = np.empty((n, len(user.ids)))
    if not out.size:
        return out
    indexes = user.indexes, item.indexes
    known = effects.scores(*indexes, times, exact=False)
    # The chain knows nothing of time. What time adds is drawn beside it.
    shifts = known.means - timeless_scores(fitted, *indexes)
    deviations = effects.deviations(*indexes, times, rng)
    chain = _Chain(fitted, [user, item])
    stored = fitted.rating_model.rows[USERS].draws.shape[2]
    for first, start in enumerate(rng.permutation(stored)[:n]):
        chain.restart(int(start))
        for place in range(first, n, stored):
            scores = known.given(chain.step(rng) + shifts + next(deviations))
            out[place] = likelihood.draws(scores, 1, rng)[:, 0] if noise else likelihood.moments(scores)[0]
    return likelihood.clipped(known, out)


class _Chain:
    """A Gibbs chain that redraws the rows that are asked about. The rows that they share ratings with stay fixed."""

    def __init__(self, fitted: Fitted, asked: list[Asked]) -> None:
        self._fitted = fitted
        rated = [asked[s].known & (fitted.counts[s].take(asked[s].indexes, mode="clip") > 0) for s in SIDES]
        moving = [np.unique(asked[side].indexes[rated[side]]) for side in SIDES]
        matrices = [fitted.ratings_at(fitted.places_of(side, moving[side])) for side in SIDES]
        self._needed = [np.union1d(moving[side], matrices[1 - side].indexes) for side in SIDES]
        self._moving = [self._needed[side].searchsorted(moving[side]) for side in SIDES]
        self._samplers = [
            RowSampler(fitted, side, moving[side], matrices[side], self._needed[1 - side], thread_count(None))
            for side in SIDES
        ]
        self._tables: list[np.ndarray] = []

        # An id with no ratings has only its prior. Each such id gets a row of its own, after the others.
        self._cold, places = [], []
        for side in SIDES:
            indexes = asked[side].indexes
            id_ranks = asked[side].ids.rank("dense").fill_null(0).to_numpy()
            # Unknown ids share one index, so their ranks tell them apart. Known ids get negative keys.
            keys = np.where(asked[side].known, -1 - indexes, id_ranks.astype(np.int64))
            _, firsts, own = np.unique(keys[~rated[side]], return_index=True, return_inverse=True)
            self._cold.append(indexes[~rated[side]][firsts])
            places.append(self._needed[side].searchsorted(indexes).astype(np.int32))
            places[side][~rated[side]] = len(self._needed[side]) + own
        self._pairs = Sample(places[USERS], places[ITEMS], np.empty(len(places[USERS])), None)

    def restart(self, draw: int) -> None:
        """Put every row at its stored posterior draw number `draw`."""
        rows = self._fitted.rating_model.rows
        self._tables = [
            timeless(self._fitted, side, own, convert(np.ascontiguousarray(rows[side].draws[own, :, draw])))
            for side, own in enumerate(self._needed)
        ]

    def step(self, rng: np.random.Generator) -> np.ndarray:
        """Redraw the users and then the items, and return the pairs' scores."""
        tables = self._tables
        for side, sampler in enumerate(self._samplers):
            moving = self._moving[side]
            if len(moving):
                tables[side][moving] = sampler.drawn(tables[side][moving], tables[1 - side], rng)
        return self._pairs.scores([np.vstack([tables[side], self._cold_rows(side, rng)]) for side in SIDES])

    def _cold_rows(self, side: int, rng: np.random.Generator) -> np.ndarray:
        """Draw the rows that have no ratings, from a Gaussian with the mean and covariance of their stored draws."""
        rows = self._fitted.rating_model.rows[side].take(self._cold[side])
        mixes = rng.standard_normal((len(rows.means), rows.draws.shape[2]), np.float32)
        mixes = (mixes - mixes.mean(axis=1, keepdims=True)) / np.sqrt(np.float32(mixes.shape[1] - 1))
        return rows.means + np.einsum("ikd,id->ik", convert(rows.draws), mixes)
