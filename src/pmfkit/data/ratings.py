"""Ratings in the one form that the rest of pmfkit takes."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from pmfkit.data.ids import Ids
from pmfkit.data.repeats import Repeats, compact
from pmfkit.data.source import Source
from pmfkit.data.sparse import Sparse, offsets_of
from pmfkit.data.spilling import converted
from pmfkit.errors import PmfkitError, warn
from pmfkit.io.clock import NO_TIME, in_seconds, in_unit_of, is_after, mixes_units, resolution
from pmfkit.io.options import option
from pmfkit.io.raw_ids import whole_numbers
from pmfkit.io.terminal import quoted


@dataclass(frozen=True, eq=False, repr=False)
class Ratings:
    """At most one rating for each pair, sorted by user and then by item. Make one with `read_ratings`.

    User u's ratings are entries `offsets[u]` to `offsets[u + 1]` of the other arrays, and every id has at
    least one. The arrays are writeable only because read-only ones make Numba compile again.
    """

    users: Ids
    items: Ids
    offsets: np.ndarray
    item_index: np.ndarray
    values: np.ndarray
    times: np.ndarray | None = None
    """See `io.clock` for their unit, their type and the number that stands for a blank."""
    weights: np.ndarray | None = None
    implicit: bool = False
    """The values count clicks, purchases or plays, and are not opinions."""
    source: Source = field(default_factory=Source)
    repeats: Repeats | None = None
    """The rows behind the pairs that came more than once, if they have times or weights."""
    returns: "Ratings | None" = None
    """The pairs with more returned than bought, as negative counts, which `merged` takes off earlier purchases."""

    def __post_init__(self) -> None:
        sizes = {"ratings": len(self), "users": len(self.users), "items": len(self.items)}
        object.__setattr__(self, "source", dataclasses.replace(self.source, **sizes))  # type: ignore[arg-type]

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        return f"Ratings({len(self):,} by {len(self.users):,} users of {len(self.items):,} items)"

    @property
    def user_index(self) -> np.ndarray:
        return self.by_user.row_index

    @property
    def by_user(self) -> Sparse:
        return Sparse(self.offsets, self.item_index, self.values, self.weights, len(self.items))

    @property
    def may_be_ratings(self) -> bool:
        """Whether these counts are a column of nothing but ones, which may as well be a batch of thumbs up."""
        return self.implicit and "count" in self.source.columns and bool((self.values == 1).all())

    @functools.cached_property
    def latest(self) -> float:
        """The last of the times, or a blank if there are none."""
        return NO_TIME if self.times is None else self.times.max(initial=NO_TIME).item()

    def to_frame(self) -> pl.DataFrame:
        """Columns user, item and rating (count, for implicit data), then time and weight if there are any."""
        columns = {
            "user": self.users.take(self.user_index),
            "item": self.items.take(self.item_index),
            "count" if self.implicit else "rating": self.values.astype(np.float64),
            "time": None if self.times is None else _with_nulls(self.times),
            "weight": self.weights,
        }
        return pl.DataFrame({name: column for name, column in columns.items() if column is not None})

    def select(self, mask: ArrayLike) -> "Ratings":
        """The ratings where `mask` is true, without the ids that are left with none."""
        mask = np.asarray(mask)
        if mask.dtype != bool or mask.shape != (len(self),):
            raise PmfkitError(f"the mask must hold True or False for each of the {len(self):,} ratings")
        counts = np.diff(self.offsets)
        counts[counts > 0] = np.add.reduceat(mask, self.offsets[:-1][counts > 0], dtype=np.int64)
        item_index = self.item_index[mask]
        rated = np.zeros(len(self.items), bool)
        rated[item_index] = True
        if repeats := self.repeats and self.repeats.take(mask[self.repeats.places]):
            repeats = dataclasses.replace(repeats, places=mask.cumsum()[repeats.places] - 1)
        return Ratings(
            Ids(self.users.values.filter(counts > 0)),
            Ids(self.items.values.filter(rated)),
            offsets_of(counts[counts > 0]),
            item_index if rated.all() else (rated.cumsum(dtype=np.int32) - 1)[item_index],
            compact(self.values[mask]),
            None if self.times is None else self.times[mask],
            None if self.weights is None else self.weights[mask],
            self.implicit,
            Source(name=f"part of {self.source.name}", columns=self.source.columns),
            repeats,
        )

    def without_unrated_ids(self) -> "Ratings":
        """The same ratings, over just the users and the items that have some."""
        return self.select(np.ones(len(self), bool))

    def during(self, start: float, stop: float) -> "Ratings":
        """What reading only the rows whose time is from `start` to just before `stop` would give."""
        assert self.times is not None
        mask = (self.times >= start) & (self.times < stop)
        if self.repeats is None:
            return self.select(mask)
        times = self.repeats.arrays["time"]
        events = self.repeats.take((times >= start) & (times < stop))
        arrays = {role: array.copy() for role, array in self._arrays().items()}
        events.settle_into(arrays)
        mask[self.repeats.places] = False
        mask[events.places] = arrays["rating"][events.places] > 0 if self.implicit else True
        return self._with(arrays, repeats=events).select(mask)

    def events(self, role: str) -> np.ndarray:
        """The "rating", "time" or "weight" of every row that is kept: pairs that came once, and then `repeats`."""
        array = self._arrays()[role]
        if self.repeats is None:
            return array
        return np.concatenate([np.delete(array, self.repeats.places), self.repeats.arrays[role]])

    def merged(self, newer: "Ratings") -> "Ratings":
        """These ratings and the `newer` ones, as if both had been read from one file.

        Counts add up, and the newer side's returns offset these purchases. Of two ratings of a pair the later counts,
        and in a tie the newer. The newer side's times are put in this side's unit, and where it has none it counts as
        the latest. A side with no weights takes the other's median weight.
        """
        if not isinstance(newer, Ratings):
            raise PmfkitError(f"expected Ratings, not {type(newer).__name__}: see read_ratings")
        if self.implicit != newer.implicit:
            kinds = ["ratings", "clicks or counts"]
            raise PmfkitError(
                f"{newer.source.name} holds {kinds[newer.implicit]}, which cannot be merged into "
                f"{kinds[self.implicit]}: check its columns, or set {option('implicit', self.implicit)}"
            )
        merged = self._joined(newer)
        if newer.returns is None:
            return merged
        merged = merged._joined(newer.returns)
        return merged.select(merged.values > 0)

    def filled(self, time: float | None = None, weight: float | None = None) -> "Ratings":
        """With this time and this weight for every rating, unless they have their own."""
        given = {"time": (time, type(time)), "weight": (weight, np.float32)}
        fills = {role: fill for role, fill in given.items() if fill[0] is not None and role not in self._arrays()}

        def filled(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
            return arrays | {role: np.full(len(arrays["rating"]), *fill) for role, fill in fills.items()}

        if not fills:
            return self
        repeats = self.repeats and dataclasses.replace(self.repeats, arrays=filled(self.repeats.arrays))
        returns = self.returns and self.returns.filled(time, weight)
        return self._with(filled(self._arrays()), repeats=repeats, returns=returns)

    def in_one_unit_of_time(self) -> "Ratings":
        """With the times in seconds if they came in several units, and with each repeated pair settled by those."""
        if self.times is None or not mixes_units(self.times, *([self.repeats.arrays["time"]] if self.repeats else [])):
            return self
        ratings = self._retimed(in_seconds)
        arrays = {role: array.copy() for role, array in ratings._arrays().items()}
        if ratings.repeats:
            ratings.repeats.settle_into(arrays)
        return ratings._with(arrays)

    def _retimed(self, convert: Callable[[np.ndarray], np.ndarray]) -> "Ratings":
        """With `convert` applied to the times of the pairs and of the rows behind them."""
        assert self.times is not None
        if self.repeats is None:
            return dataclasses.replace(self, times=convert(self.times))
        times, repeated = np.split(convert(np.append(self.times, self.repeats.arrays["time"])), [len(self)])
        repeats = dataclasses.replace(self.repeats, arrays=self.repeats.arrays | {"time": repeated})
        return dataclasses.replace(self, times=times, repeats=repeats)

    def _joined(self, newer: "Ratings") -> "Ratings":
        users, items = _union(self.users, newer.users, "user"), _union(self.items, newer.items, "item")
        old = self.under(users, items)._like(newer, is_newer=False)
        new = newer.under(users, items)._like(self, is_newer=True)
        if (own := self.times) is not None and newer.times is not None:
            new = new._retimed(lambda times: np.where(times == NO_TIME, self.latest, in_unit_of(times, own)))
        rows = new.user_index
        places, found = old.by_user.places(rows, new.item_index)
        added = ~found
        gaps = places[added]
        new_places = places + added.cumsum() - added

        def merge(older: np.ndarray, values: np.ndarray) -> np.ndarray:
            return np.insert(older.astype(np.result_type(older, values), copy=False), gaps, values[added])

        arrays = {role: merge(array, new._arrays()[role]) for role, array in old._arrays().items()}
        rule = "sum" if self.implicit else "last"
        first, second = old._history(places[found], rule), new._history(np.flatnonzero(found), rule)
        if self.times is not None and newer.times is not None:
            # A date is no earlier than any time of its day. Raising it to that time makes a tie, which the newer wins.
            theirs, ours = second.arrays["time"], arrays["time"][new_places[second.places]]
            is_earlier = is_after(ours, theirs, resolution(in_unit_of(newer.times, self.times)))
            second.arrays["time"] = np.where(is_earlier, theirs, np.maximum(theirs, ours))
        both = np.concatenate([first.places + gaps.searchsorted(first.places, "right"), new_places[second.places]])
        events = {role: np.concatenate([first.arrays[role], second.arrays[role]]) for role in arrays}
        repeats = Repeats(both, events, rule).moved(both)
        repeats.take(np.isin(repeats.places, new_places[found])).settle_into(arrays)
        return old._with(
            arrays,
            offsets=old.offsets + offsets_of(np.bincount(rows[added], minlength=len(users))),
            item_index=merge(old.item_index, new.item_index),
            repeats=repeats if len(both) and len(arrays) > 1 else None,
        )

    def _arrays(self) -> dict[str, np.ndarray]:
        arrays = {"rating": self.values, "time": self.times, "weight": self.weights}
        return {role: array for role, array in arrays.items() if array is not None}

    def _with(self, arrays: dict[str, np.ndarray], **fields: object) -> "Ratings":
        fields |= {"values": compact(arrays["rating"]), "times": arrays.get("time"), "weights": arrays.get("weight")}
        return dataclasses.replace(self, **fields)  # type: ignore[arg-type]

    def _like(self, other: "Ratings", is_newer: bool) -> "Ratings":
        """With a time and a weight for each rating, if only the other has them."""
        time = weight = None
        if self.times is None and other.times is not None:
            time = other.latest if is_newer else NO_TIME
        if self.weights is None and other.weights is not None:
            weight = float(np.median(other.weights)) if other else 1
        return self.filled(time, weight)

    def _history(self, places: np.ndarray, rule: str) -> Repeats:
        """The rows behind the pairs at `places`, and behind those that `rule` has settled already."""
        arrays = self._arrays()
        known = (
            self.repeats
            if self.repeats and self.repeats.rule == rule
            else Repeats(places, arrays, rule).take(places[:0])
        )
        single = places[~np.isin(places, known.places)]
        events = {role: np.concatenate([known.arrays[role], array[single]]) for role, array in arrays.items()}
        return Repeats(np.concatenate([known.places, single]), events, rule)

    def under(self, users: Ids, items: Ids) -> "Ratings":
        """The same ratings indexed by wider sets of ids, some of which then have no rating."""
        if users is self.users and items is self.items:
            return dataclasses.replace(self, source=Source(), returns=None)
        user_map, item_map = users.find(self.users.values), items.find(self.items.values)
        counts = np.zeros(len(users), np.int64)
        np.add.at(counts, user_map, np.diff(self.offsets))
        item_index = self.item_index if items is self.items else converted(self.item_index, np.int32, item_map.take)
        arrays, repeats = self._arrays(), self.repeats
        if (np.diff(user_map) < 0).any() or (np.diff(item_map) < 0).any():  # "10" sorts before "9".
            order = np.argsort(user_map.astype(np.int64)[self.user_index] * len(items) + item_index)
            item_index, arrays = item_index[order], {role: array[order] for role, array in arrays.items()}
            repeats = repeats and repeats.moved(order.argsort()[repeats.places])
        values, times, weights = arrays["rating"], arrays.get("time"), arrays.get("weight")
        return Ratings(
            users, items, offsets_of(counts), item_index, values, times, weights, self.implicit, repeats=repeats
        )

    def places_of(self, other: "Ratings") -> tuple[np.ndarray, np.ndarray]:
        """Where each of the other's pairs is here, and whether it is."""
        rows = self.users.find(other.users.values)[other.user_index]
        places, found = self.by_user.places(rows.clip(0), self.items.find(other.items.values)[other.item_index])
        return places, found & (rows >= 0)


def _with_nulls(times: np.ndarray) -> pl.Series:
    return pl.Series(times).scatter(np.flatnonzero(times == NO_TIME), None)


def _union(older: Ids, newer: Ids, side: str) -> Ids:
    ids = older.union(newer)
    if len(older) and ids.values.dtype != older.values.dtype:
        text = newer.values.filter(whole_numbers(newer.values).is_null())[0]
        warn(f"the new {side} {quoted(text)} is not an integer, so every {side} id is now text")
    return ids
