"""Ids and ratings in the few bytes that a file gives them."""

from dataclasses import dataclass, replace

import numpy as np

from pmfkit.data import Ids, Ratings
from pmfkit.data.column import Column, compact
from pmfkit.data.declarations import DECLARATIONS, MEASUREMENTS
from pmfkit.data.repeats import Repeats
from pmfkit.data.spilling import converted
from pmfkit.persistence.arrays import require, require_sparse_rows


@dataclass(frozen=True)
class PackedIds:
    """Integers, or UTF-8 bytes with the end of each id."""

    integers: np.ndarray | None = None
    utf8: np.ndarray | None = None
    ends: np.ndarray | None = None

    def unpacked(self) -> Ids:
        return Ids.from_arrays({name: array for name, array in vars(self).items() if array is not None})


@dataclass(frozen=True)
class PackedColumn:
    """An optional column. A column of int64 whose range allows it is stored in uint32, counting from `origin`."""

    values: np.ndarray
    origin: int | None
    mask_bits: np.ndarray | None
    """One bit for each row, which is set for a blank."""

    @classmethod
    def of(cls, column: Column) -> PackedColumn:
        values, origin = column.values, None
        if values.dtype == np.int64 and len(known := column.known()):
            lowest, highest = int(known.min()), int(known.max())
            if highest - lowest < 2**32:
                origin = lowest
                values = converted(values, np.uint32, lambda part: part.clip(lowest, highest) - lowest)
        return cls(values, origin, None if column.mask is None else np.packbits(column.mask))

    def unpacked(self, name: str, rows: int) -> Column:
        """Return the column, or raise a ValueError unless it has that many `rows` and is as `name` is declared."""
        require(name in DECLARATIONS, f"the ratings have an unknown column, {name!r}")
        require(len(self.values) == rows, f"the column {name!r} has the wrong length")
        declared, values, mask = DECLARATIONS[name], self.values, None
        if self.mask_bits is not None:
            require(declared.may_be_blank, f"the column {name!r} has blanks")
            require(len(self.mask_bits) == -(-len(values) // 8), f"the mask of {name!r} has the wrong length")
            mask = np.unpackbits(self.mask_bits, count=len(values)).view(bool)
        if self.origin is not None:
            require(values.dtype == np.uint32, f"the column {name!r} has an origin, but is not of uint32")
            origin = np.int64(self.origin)
            values = converted(values, np.int64, lambda part: part + origin)
            if mask is not None:
                values[mask] = 0
        has_fractions = declared.may_be_float64 and values.dtype == np.float64
        require(values.dtype == declared.dtype or has_fractions, f"the column {name!r} cannot be of {values.dtype}")
        column = Column(values, mask)
        is_allowed = declared.allows is None or bool(declared.allows(column.known()).all())
        require(is_allowed, f"the column {name!r} has a value that is not allowed")
        return column


@dataclass(frozen=True)
class PackedEvents:
    """The events behind the counts that came more than once, by which an update knows an event that comes again."""

    places: np.ndarray
    counts: np.ndarray
    columns: dict[str, PackedColumn]

    @classmethod
    def of(cls, ratings: Ratings) -> PackedEvents | None:
        """Return the events of counts that have times. Nothing reads those of any other ratings."""
        events = ratings.repeats
        if events is None or events.rule != "sum" or "time" not in ratings.columns:
            return None
        places = events.places.astype(np.int32 if len(ratings) < 2**31 else np.int64, copy=False)
        columns = {name: PackedColumn.of(events.table[name]) for name in sorted(ratings.columns)}
        return cls(places, compact(events.table["rating"].values), columns)

    def unpacked(self, ratings: Ratings) -> Repeats:
        """Return the events, or raise a ValueError if they do not fit `ratings`."""
        places = self.places
        are_in_range = places.min(initial=0) >= 0 and places.max(initial=-1) < len(ratings)
        require(are_in_range and (places[1:] >= places[:-1]).all(), "the events are not in the order of the ratings")
        require(self.columns.keys() == ratings.columns.keys(), "the events do not have the columns of the ratings")
        columns = {name: column.unpacked(name, len(places)) for name, column in self.columns.items()}
        return Repeats(places, {"rating": Column(self.counts), **columns}, "sum")


@dataclass(frozen=True)
class PackedRatings:
    """Ratings, by user. Where `levels` is given, `values` are indexes into it."""

    ids: tuple[PackedIds, PackedIds]
    offsets: np.ndarray
    item_index: np.ndarray
    values: np.ndarray
    levels: np.ndarray | None
    columns: dict[str, PackedColumn]
    implicit: bool
    events: PackedEvents | None

    @classmethod
    def of(cls, ratings: Ratings, levels: np.ndarray | None) -> PackedRatings:
        values, item_index = ratings.values, ratings.item_index
        if levels is not None:
            values = converted(values, np.uint8, levels.astype(values.dtype).searchsorted)
        if len(ratings.items) <= 1 << 16:
            item_index = converted(item_index, np.uint16)
        ids = PackedIds(**ratings.users.to_arrays()), PackedIds(**ratings.items.to_arrays())
        columns = {name: PackedColumn.of(ratings.columns[name]) for name in sorted(ratings.columns)}
        return cls(
            ids, ratings.offsets, item_index, values, levels, columns, ratings.implicit, PackedEvents.of(ratings)
        )

    def unpacked(self) -> Ratings:
        """Return the ratings, or raise a ValueError if the arrays do not fit together."""
        users, items = (ids.unpacked() for ids in self.ids)
        item_index, values = self.item_index, self.values
        require_sparse_rows(self.offsets, item_index, len(items), "the ratings")
        require((values.dtype == np.uint8) == (self.levels is not None), "the ratings do not match their levels")
        if self.levels is not None:
            levels = compact(self.levels)
            values = converted(values, levels.dtype, levels.take)
        if item_index.dtype != np.int32:
            item_index = converted(item_index, np.int32)
        columns = {name: column.unpacked(name, len(values)) for name, column in self.columns.items()}
        require(len({name in columns for name in MEASUREMENTS}) == 1, "replicates and their spread must come together")
        ratings = Ratings(users, items, self.offsets, item_index, values, columns, self.implicit)
        return replace(ratings, repeats=self.events.unpacked(ratings)) if self.events else ratings
