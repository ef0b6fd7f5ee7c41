"""Ratings in the one form that the rest of pmfkit takes."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from pmfkit.data.clock import blanks_first, in_seconds, mixes_units
from pmfkit.data.column import Column, Columns, compact, take_rows
from pmfkit.data.declarations import DECLARATIONS, MEASUREMENTS
from pmfkit.data.ids import Ids
from pmfkit.data.merging import merge
from pmfkit.data.repeats import Repeats
from pmfkit.data.source import Source
from pmfkit.data.sparse import Sparse, offsets_of
from pmfkit.data.spilling import converted
from pmfkit.errors import PmfkitError
from pmfkit.io.options import option


@dataclass(frozen=True, eq=False, repr=False)
class Ratings:
    """At most one rating for each pair, sorted by user and then by item. Make one with `read_ratings`.

    User u's ratings are entries `offsets[u]` to `offsets[u + 1]` of `item_index`, `values` and each of `columns`.
    A rating's position in those is its *place*. Every id has at least one rating, except after `under` or `of_users`.
    The arrays are writeable only because read-only ones make Numba compile again.
    """

    users: Ids
    items: Ids
    offsets: np.ndarray
    item_index: np.ndarray
    values: np.ndarray
    columns: Columns = field(default_factory=dict)
    """The optional columns that these ratings have, such as "time" and "weight". `data.declarations` lists them."""
    implicit: bool = False
    """The values count clicks, purchases or plays, and are not opinions."""
    source: Source = field(default_factory=Source)
    repeats: Repeats | None = None
    """The rows behind the pairs that came more than once. They are kept only if there are optional columns."""
    returns: Ratings | None = None
    """The pairs that returns leave with a count of 0 or less, which `merged` adds to earlier purchases."""
    averaged: bool = False
    """They were read with `duplicates="mean"`, so `merged` takes them for further replicates of the older ratings."""

    def __post_init__(self) -> None:
        source = dataclasses.replace(self.source, ratings=len(self), users=len(self.users), items=len(self.items))
        object.__setattr__(self, "source", source)

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        return f"Ratings({len(self):,} by {len(self.users):,} users of {len(self.items):,} items)"

    @property
    def user_index(self) -> np.ndarray:
        """The index of each rating's user."""
        return self.by_user.row_index

    @property
    def by_user(self) -> Sparse:
        """The values, weights, bounds and replicates as a sparse matrix, with a row for each user."""
        items = len(self.items)
        return Sparse(self.offsets, self.item_index, self.values, self.weights, items, self.bounds, self.replicates)

    def _values_of(self, name: str) -> np.ndarray | None:
        return self.columns[name].values if name in self.columns else None

    @property
    def weights(self) -> np.ndarray | None:
        """Each rating's weight, or None if they have none."""
        return self._values_of("weight")

    @property
    def bounds(self) -> np.ndarray | None:
        """For each rating, -1 if it is below its value, 1 if above, and 0 if exact. It is None if all are exact."""
        return self._values_of("bound")

    @property
    def replicates(self) -> np.ndarray | None:
        """The number of measurements that each rating is the mean of, or None if each is just one."""
        return self._values_of("replicates")

    @property
    def spreads(self) -> np.ndarray | None:
        """The sample standard deviation of each rating's measurements, or None if each is just one, which has 0."""
        return self._values_of("spread")

    @property
    def times(self) -> np.ndarray | None:
        """Each rating's time, or None if they have none. A blank is earlier than any time: see `clock.blanks_first`."""
        return blanks_first(self.columns["time"]) if "time" in self.columns else None

    @property
    def table(self) -> Columns:
        """The values, under the name "rating", and the optional columns: all that moves with a rating."""
        return {"rating": Column(self.values), **self.columns}

    @property
    def may_be_ratings(self) -> bool:
        """Whether these counts are a column of nothing but ones, which may as well be a batch of thumbs up."""
        return self.implicit and "count" in self.source.columns and bool((self.values == 1).all())

    def to_frame(self) -> pl.DataFrame:
        """Columns user, item and rating (count, for implicit data), then optional ones such as time and weight."""
        required = {
            "user": self.users.take(self.user_index),
            "item": self.items.take(self.item_index),
            "count" if self.implicit else "rating": self.values.astype(np.float64),
        }
        optional = {name: self.columns[name].to_series() for name in DECLARATIONS if name in self.columns}
        return pl.DataFrame(required | optional)

    def places_of(self, other: Ratings) -> tuple[np.ndarray, np.ndarray]:
        """Return the place here of each of the other's pairs, and whether the pair is here at all."""
        users = self.users.find(other.users.values)[other.user_index]
        items = self.items.find(other.items.values)[other.item_index]
        places, found = self.by_user.places(users.clip(0), items)
        return places, found & (users >= 0)

    # Fewer ratings, more ratings, or other ids.

    def select(self, mask: ArrayLike) -> Ratings:
        """Return the ratings where `mask` is true, without the ids that are left with none."""
        mask = np.asarray(mask)
        if mask.dtype != bool or mask.shape != (len(self),):
            raise PmfkitError(f"the mask must hold True or False for each of the {len(self):,} ratings")
        counts = np.diff(self.offsets)
        counts[counts > 0] = np.add.reduceat(mask, self.offsets[:-1][counts > 0], dtype=np.int64)
        item_index = self.item_index[mask]
        is_rated = np.zeros(len(self.items), bool)
        is_rated[item_index] = True
        if not is_rated.all():
            item_index = (is_rated.cumsum(dtype=np.int32) - 1)[item_index]
        repeats = self.repeats
        if repeats:
            repeats = repeats.take(mask[repeats.places])
            repeats = dataclasses.replace(repeats, places=mask.cumsum()[repeats.places] - 1)
        selected = Ratings(
            Ids(self.users.values.filter(counts > 0)),
            Ids(self.items.values.filter(is_rated)),
            offsets_of(counts[counts > 0]),
            item_index,
            compact(self.values[mask]),
            take_rows(self.columns, mask),
            self.implicit,
            Source(name=f"part of {self.source.name}", columns=self.source.columns),
            repeats,
            averaged=self.averaged,
        )
        return selected.without_plain_columns()

    def without_unrated_ids(self) -> Ratings:
        """Return the same ratings, over just the users and the items that have some."""
        return self.select(np.ones(len(self), bool))

    def of_users(self, users: slice) -> Ratings:
        """Return the ratings of a stretch of users, in the same memory, over all the items and without `repeats`."""
        offsets = self.offsets[users.start : users.stop + 1]
        places = slice(offsets[0], offsets[-1])
        return Ratings(
            Ids(self.users.values[users]),
            self.items,
            offsets - offsets[0],
            self.item_index[places],
            self.values[places],
            take_rows(self.columns, places),
            self.implicit,
        )

    def under(self, users: Ids, items: Ids) -> Ratings:
        """Return the same ratings indexed by wider sets of ids, some of which then have no rating."""
        if users is self.users and items is self.items:
            return dataclasses.replace(self, source=Source(), returns=None)
        user_map, item_map = users.find(self.users.values), items.find(self.items.values)
        counts = np.zeros(len(users), np.int64)
        np.add.at(counts, user_map, np.diff(self.offsets))
        item_index = self.item_index if items is self.items else converted(self.item_index, np.int32, item_map.take)
        values, columns, repeats = self.values, self.columns, self.repeats
        # Integers that have become text may have another order: "10" sorts before "9".
        if (np.diff(user_map) < 0).any() or (np.diff(item_map) < 0).any():
            order = np.argsort(user_map.astype(np.int64)[self.user_index] * len(items) + item_index)
            item_index, values, columns = item_index[order], values[order], take_rows(columns, order)
            repeats = repeats and repeats.moved(order.argsort()[repeats.places])
        return Ratings(users, items, offsets_of(counts), item_index, values, columns, self.implicit, repeats=repeats)

    def merged(self, newer: Ratings) -> Ratings:
        """Return these ratings and the `newer` ones, as if both had been read from one file.

        Counts add up, and the newer side's returns offset these purchases. Of two ratings of a pair the later counts,
        and in a tie the newer, unless the newer were read with `duplicates="mean"`: then all are replicates. The newer
        side's times are put in this side's unit, and where it has none it counts as the latest. A side with no weights
        takes the other's median weight.
        """
        if not isinstance(newer, Ratings):
            raise PmfkitError(f"expected Ratings, not {type(newer).__name__}: see read_ratings")
        if self.implicit != newer.implicit:
            kinds = ["ratings", "clicks or counts"]
            raise PmfkitError(
                f"{newer.source.name} holds {kinds[newer.implicit]}, which cannot be merged into "
                f"{kinds[self.implicit]}: check its columns, or set {option('implicit', self.implicit)}"
            )
        merged = merge(self, newer).without_plain_columns()
        if newer.returns is None:
            return merged
        merged = merge(merged, newer.returns)
        return merged.select(merged.values > 0)

    # The same pairs with other columns.

    def with_table(self, table: Columns) -> Ratings:
        """Return the same pairs with the values and the optional columns of `table`."""
        columns = dict(table)
        values = compact(columns.pop("rating").values)
        return dataclasses.replace(self, values=values, columns=columns)

    def filled(self, **values: float | None) -> Ratings:
        """Add each named column that is missing, with the given value for every rating. None gives blanks."""
        missing = {name: value for name, value in values.items() if name not in self.columns}
        if not missing:
            return self

        def added(size: int) -> Columns:
            return {name: Column.full(size, value, DECLARATIONS[name].dtype) for name, value in missing.items()}

        repeats = self.repeats
        if repeats:
            repeats = dataclasses.replace(repeats, table=repeats.table | added(len(repeats.places)))
        returns = self.returns and self.returns.filled(**values)
        return dataclasses.replace(self, columns=self.columns | added(len(self)), repeats=repeats, returns=returns)

    def with_columns_of(self, other: Ratings) -> Ratings:
        """Add each column that only `other` has, filled with its declared default."""
        defaults = {}
        for name, column in other.columns.items():
            if name not in self.columns:
                declared = DECLARATIONS[name]
                defaults[name] = declared.plain if declared.default is None else declared.default(column.known())
        return self.filled(**defaults)

    def without_blank_columns(self) -> Ratings:
        """Drop each optional column that has nothing but blanks."""
        return self._without({name for name, column in self.columns.items() if column.is_all_blank()})

    def without_plain_columns(self) -> Ratings:
        """Drop the bounds if every rating is exact, and the replicates and their spread if none has more than one.

        With times, a column also stays if one of the `repeats` needs it, since a split by time may bring that back.
        """
        tables = [self.columns, self.repeats.table] if self.repeats and "time" in self.columns else [self.columns]

        def is_plain(name: str) -> bool:
            return name in self.columns and all((t[name].values == DECLARATIONS[name].plain).all() for t in tables)

        groups = ("bound",), MEASUREMENTS
        return self._without({name for group in groups if is_plain(group[0]) for name in group})

    def _without(self, names: set[str]) -> Ratings:
        """Drop these optional columns, and the `repeats` too if no column is left."""
        columns = {name: column for name, column in self.columns.items() if name not in names}
        repeats = self.repeats if columns else None
        if repeats:
            repeats = dataclasses.replace(repeats, table={name: repeats.table[name] for name in ("rating", *columns)})
        return dataclasses.replace(self, columns=columns, repeats=repeats)

    # What only ratings with times can do.

    def event_times(self) -> Column:
        """Return the time of every row that was read: first the pairs that came once, and then `repeats`."""
        times = self.columns["time"]
        if self.repeats is None:
            return times
        came_once = np.ones(len(self), bool)
        came_once[self.repeats.places] = False
        return Column.concatenated([times[came_once], self.repeats.table["time"]])

    def during(self, start: float, stop: float) -> Ratings:
        """Return what reading only the rows whose time is from `start` to just before `stop` would give."""

        def is_within(column: Column) -> np.ndarray:
            times = blanks_first(column)
            return np.asarray((times >= start) & (times < stop))

        mask = is_within(self.columns["time"])
        if self.repeats is None:
            return self.select(mask)
        events = self.repeats.take(is_within(self.repeats.table["time"]))
        ratings = dataclasses.replace(self, repeats=events).settled_again()
        mask[self.repeats.places] = False
        mask[events.places] = ratings.values[events.places] > 0 if self.implicit else True
        return ratings.select(mask)

    def in_one_unit_of_time(self) -> Ratings:
        """Put the times in seconds if they came in several units, and settle each repeated pair by those."""
        if "time" not in self.columns:
            return self
        tables = [self.columns, self.repeats.table] if self.repeats else [self.columns]
        if not mixes_units(*(table["time"] for table in tables)):
            return self
        return self.with_times_converted(lambda times: times.mapped(in_seconds)).settled_again()

    def with_times_converted(self, convert: Callable[[Column], Column]) -> Ratings:
        """Apply `convert` to the times of the pairs and of their `repeats`, together so that they get one type."""
        if self.repeats is None:
            return dataclasses.replace(self, columns=self.columns | {"time": convert(self.columns["time"])})
        times = convert(Column.concatenated([self.columns["time"], self.repeats.table["time"]]))
        repeats = dataclasses.replace(self.repeats, table=self.repeats.table | {"time": times[len(self) :]})
        return dataclasses.replace(self, columns=self.columns | {"time": times[: len(self)]}, repeats=repeats)

    def settled_again(self) -> Ratings:
        """Return a copy in which each repeated pair is made anew from its events in `repeats`."""
        table = {name: column.copy() for name, column in self.table.items()}
        if self.repeats:
            self.repeats.settle_into(table)
        return self.with_table(table)
