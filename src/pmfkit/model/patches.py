"""Small updates that cost what they touch.

A model is a base, which it shares with the models before it, and a patch: the ratings that have come since, and the
rows that they moved. An update cuts out the part of the base that it needs, lays the patch over that, and folds the
new ratings into the result as it would into a whole model. Laying the patch over all of the base waits until
something needs it.
"""

import dataclasses
import functools
from typing import Any

import numpy as np
import polars as pl

from pmfkit.backends import SIDES
from pmfkit.data import Ratings
from pmfkit.model import update
from pmfkit.model.fitted import Fitted
from pmfkit.model.reindex import FeatureTables, part_of, reindexed, widened
from pmfkit.threads import serial_blas, thread_count

_NONE = np.empty(0, np.int64)
_RATINGS_PER_PART = 10_000  # Patching a whole model of this many costs about as much as cutting out one part.


class Patched:
    def __init__(self, base: Fitted, patch: Fitted | None = None) -> None:
        self.base, self._patch, self._parts_cut = base, patch, 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Patched, (self.base, self._patch)

    @functools.cached_property
    def whole(self) -> Fitted:
        if self._patch is None:
            return self.base
        with serial_blas():
            return update.recounted(self._laid_over(self.base), thread_count(None))

    def with_rows_of(self, users: pl.Series, items: pl.Series) -> Fitted:
        """A model in which these ids have the rows that they have in the whole: a part, while that is cheaper."""
        self._parts_cut += 1
        cost = self._parts_cut * _RATINGS_PER_PART + 100 * (len(users) + len(items))
        if self._patch is None or "whole" in vars(self) or cost > len(self.base.ratings):
            return self.whole
        return self._part(self._known(users, items), _NONE)

    def updated(self, newer: Ratings | None, tables: FeatureTables, threads: int) -> "Patched":
        """It does not matter to the result whether `whole` has been made."""
        base = self.base.with_users()
        if newer is None or not (newer or newer.returns):
            return Patched(widened(self.whole, self.whole.ratings, tables))
        if any(tables) or not self._has_room_for(newer):
            return Patched(update.recounted(update.folded(self.whole, newer, tables, threads), threads))
        earlier = self._patch.ratings if self._patch else base.ratings.part(_NONE, _NONE, _NONE)
        if base.ratings.times is not None:
            newer = newer.filled(time=max(base.ratings.latest, earlier.latest))
        if base.ratings.weights is not None:
            newer = newer.filled(weight=base.scale.weight)
        touched = self._known(newer.users.values, newer.items.values)
        places = np.concatenate([base.places_of(side, touched[side]).values for side in SIDES])
        moved = update.folded(self._part(touched, places), newer, tables, threads)
        return Patched(base, reindexed(moved, earlier.merged(newer)))

    def _has_room_for(self, newer: Ratings) -> bool:
        """Each update copies the patch, and a full one costs a copy of the base: a square root balances the two.

        A patch only adds. Returns, ids that turn numbers into text, and a new column change the base itself.
        """
        own, size = self.base.ratings, len(newer) + (len(self._patch.ratings) if self._patch else 0)
        columns = (own.times, newer.times), (own.weights, newer.weights)
        return (
            max(size**2, _RATINGS_PER_PART) <= len(own)
            and newer.returns is None
            and own.users.can_hold(newer.users)
            and own.items.can_hold(newer.items)
            and all(ours is not None or theirs is None for ours, theirs in columns)
        )

    def _known(self, *ids: pl.Series) -> list[np.ndarray]:
        """The indexes of those users and items that the base has."""
        found = (own.find(asked) for own, asked in zip(self.base.ids, ids, strict=True))
        return [indexes[indexes >= 0] for indexes in found]

    def _part(self, indexes: list[np.ndarray], places: np.ndarray) -> Fitted:
        """The patch, laid over these rows of the base and its ratings at `places`."""
        base, places = self.base, np.append(places, 0)  # So that no part is empty.
        if self._patch:
            older, found = base.ratings.places_of(self._patch.ratings)
            patched = self._known(*(ids.values for ids in self._patch.ids))
            places, indexes = np.append(places, older[found]), list(map(np.append, indexes, patched))
        part = part_of(base, np.unique(places), indexes)
        return self._laid_over(part) if self._patch else part

    def _laid_over(self, under: Fitted) -> Fitted:
        patch = self._patch
        assert patch is not None
        model = reindexed(under, under.ratings.merged(patch.ratings))
        posterior = model.posterior
        for side in SIDES:
            moved = model.ids[side].find(patch.ids[side].values)
            posterior.rows[side].put(moved, patch.posterior.rows[side].take(np.arange(len(moved))))
            model.exposure.vectors[side][moved] = patch.exposure.vectors[side]
            if (drift := posterior.drifts[side]) and (theirs := patch.posterior.drifts[side]):
                drift.present[moved] = theirs.present[:-1]
        likelihood = dataclasses.replace(model.likelihood, scale=patch.scale)
        return dataclasses.replace(model, posterior=dataclasses.replace(posterior, likelihood=likelihood))
