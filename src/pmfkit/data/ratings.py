"""Ratings in the one form that the rest of pmfkit takes."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from pmfkit.data.ids import Ids
from pmfkit.data.source import Source
from pmfkit.data.sparse import Sparse, offsets_of
from pmfkit.data.spilling import converted
from pmfkit.errors import PmfkitError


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
    weights: np.ndarray | None = None
    implicit: bool = False
    """The values count clicks, purchases or plays, and are not opinions."""
    source: Source = field(default_factory=Source)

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

    def to_frame(self) -> pl.DataFrame:
        """Columns user, item and rating (count, for implicit data), then time and weight if there are any."""
        columns = {
            "user": self.users.take(self.user_index),
            "item": self.items.take(self.item_index),
            "count" if self.implicit else "rating": self.values.astype(np.float64),
            "time": self.times,
            "weight": self.weights,
        }
        return pl.DataFrame({name: column for name, column in columns.items() if column is not None})

    def select(self, mask: Any) -> "Ratings":
        """The ratings where `mask` is true, without the ids that are left with none."""
        mask = np.asarray(mask)
        if mask.dtype != bool or mask.shape != (len(self),):
            raise PmfkitError(f"the mask must hold True or False for each of the {len(self):,} ratings")
        counts = np.diff(self.offsets)
        counts[counts > 0] = np.add.reduceat(mask, self.offsets[:-1][counts > 0], dtype=np.int64)
        item_index = self.item_index[mask]
        rated = np.zeros(len(self.items), bool)
        rated[item_index] = True
        return Ratings(
            Ids(self.users.values.filter(counts > 0)),
            Ids(self.items.values.filter(rated)),
            offsets_of(counts[counts > 0]),
            item_index if rated.all() else (rated.cumsum(dtype=np.int32) - 1)[item_index],
            compact(self.values[mask]),
            None if self.times is None else self.times[mask],
            None if self.weights is None else self.weights[mask],
            self.implicit,
            Source(name=f"part of {self.source.name}"),
        )

    def merged(self, newer: "Ratings") -> "Ratings":
        """These ratings and the `newer` ones, which win where both have the same pair.

        A missing weight is 1. Newer ratings with no times take the latest time of the older ones.
        """
        if self.implicit != newer.implicit:
            kinds = ["ratings", "clicks or counts"]
            raise PmfkitError(
                f"{newer.source.name} holds {kinds[newer.implicit]}, which cannot be merged into "
                f"{kinds[self.implicit]}: check its columns, or set the rating column or implicit option"
            )
        users, items = self.users.union(newer.users), self.items.union(newer.items)
        old, new = self.under(users, items), newer.under(users, items)
        rows = new.user_index
        places, found = old.by_user.places(rows, new.item_index)
        added = ~found

        def merge(older: np.ndarray, values: Any) -> np.ndarray:
            values = np.broadcast_to(values, len(new))
            result = np.insert(older.astype(np.result_type(older, values), copy=False), places[added], 0)
            result[places + added.cumsum() - added] = values
            return result

        times = weights = None
        if old.times is not None:
            times = merge(old.times, old.times.max(initial=0) if new.times is None else new.times)
        if old.weights is not None or new.weights is not None:
            older = np.ones(len(old), np.float32) if old.weights is None else old.weights
            weights = merge(older, np.float32(1) if new.weights is None else new.weights)
        offsets = old.offsets + offsets_of(np.bincount(rows[added], minlength=len(users)))
        item_index, values = merge(old.item_index, new.item_index), compact(merge(old.values, new.values))
        return Ratings(users, items, offsets, item_index, values, times, weights, self.implicit)

    def under(self, users: Ids, items: Ids) -> "Ratings":
        """The same ratings indexed by wider sets of ids, some of which then have no rating."""
        user_map, item_map = users.find(self.users.values), items.find(self.items.values)
        counts = np.zeros(len(users), np.int64)
        np.add.at(counts, user_map, np.diff(self.offsets))
        item_index = self.item_index if items is self.items else converted(self.item_index, np.int32, item_map.take)
        arrays: list[Any] = [item_index, self.values, self.times, self.weights]
        if (np.diff(user_map) < 0).any() or (np.diff(item_map) < 0).any():  # "10" sorts before "9".
            order = np.argsort(user_map.astype(np.int64)[self.user_index] * len(items) + item_index)
            arrays = [None if array is None else array[order] for array in arrays]
        item_index, values, times, weights = arrays
        return Ratings(users, items, offsets_of(counts), item_index, values, times, weights, self.implicit)

    def places_of(self, other: "Ratings") -> tuple[np.ndarray, np.ndarray]:
        """Where each of the other's pairs is here, and whether it is."""
        rows = self.users.find(other.users.values)[other.user_index]
        places, found = self.by_user.places(rows.clip(0), self.items.find(other.items.values)[other.item_index])
        return places, found & (rows >= 0)


def compact(values: np.ndarray) -> np.ndarray:
    """`values` as float32 if that loses nothing, and otherwise as float64."""
    if values.dtype == np.float32:
        return values
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
    return narrow if np.array_equal(narrow, values) else values.astype(np.float64, copy=False)
