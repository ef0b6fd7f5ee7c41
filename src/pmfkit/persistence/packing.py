"""Ids and ratings in the few bytes that a file gives them."""

from dataclasses import dataclass

import numpy as np

from pmfkit.data import Ids, Ratings
from pmfkit.data.clock import EARLIEST
from pmfkit.data.column import Column, compact
from pmfkit.data.spilling import converted
from pmfkit.persistence.arrays import require, require_sparse_rows

_BLANK = 2**32 - 1


@dataclass(frozen=True)
class PackedIds:
    """Integers, or UTF-8 bytes with the end of each id."""

    integers: np.ndarray | None = None
    utf8: np.ndarray | None = None
    ends: np.ndarray | None = None

    def unpacked(self) -> Ids:
        return Ids.from_arrays({name: array for name, array in vars(self).items() if array is not None})


@dataclass(frozen=True)
class PackedRatings:
    """By user. Where `levels` is given, `values` are indexes into it.

    In uint32, `times` count from `first_time`, and the greatest value is a blank.
    """

    ids: tuple[PackedIds, PackedIds]
    offsets: np.ndarray
    item_index: np.ndarray
    values: np.ndarray
    levels: np.ndarray | None
    weights: np.ndarray | None
    times: np.ndarray | None
    first_time: int
    implicit: bool

    @classmethod
    def of(cls, ratings: Ratings, levels: np.ndarray | None) -> "PackedRatings":
        values, item_index, times, first = ratings.values, ratings.item_index, ratings.times, 0
        if levels is not None:
            values = converted(values, np.uint8, levels.astype(values.dtype).searchsorted)
        if len(ratings.items) <= 1 << 16:
            item_index = converted(item_index, np.uint16)
        if times is not None and len(times) and times.dtype == np.int64:
            earliest = int(times.min(where=times > EARLIEST, initial=int(times.max())))
            if int(times.max()) - earliest < _BLANK:
                first = earliest
                times = converted(times, np.uint32, lambda part: np.where(part > EARLIEST, part - first, _BLANK))
        ids = PackedIds(**ratings.users.to_arrays()), PackedIds(**ratings.items.to_arrays())
        return cls(ids, ratings.offsets, item_index, values, levels, ratings.weights, times, first, ratings.implicit)

    def unpacked(self) -> Ratings:
        (users, items), offsets = (ids.unpacked() for ids in self.ids), self.offsets
        item_index, values, times = self.item_index, self.values, self.times
        require_sparse_rows(offsets, item_index, len(items), "the ratings")
        require((values.dtype == np.uint8) == (self.levels is not None), "the ratings do not match their levels")
        if self.levels is not None:
            levels = compact(self.levels)
            values = converted(values, levels.dtype, levels.take)
        if times is not None and times.dtype == np.uint32:
            first = np.int64(self.first_time)
            times = converted(times, np.int64, lambda part: np.where(part < _BLANK, part + first, EARLIEST))
        item_index = item_index if item_index.dtype == np.int32 else converted(item_index, np.int32)
        columns = {} if self.weights is None else {"weight": Column(self.weights)}
        if times is not None:
            mask = times == EARLIEST
            columns["time"] = Column(np.where(mask, 0, times) if mask.any() else times, mask)
        return Ratings(users, items, offsets, item_index, values, columns, self.implicit)
