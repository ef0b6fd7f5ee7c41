"""The user's own ids, and the indexes that stand for them inside pmfkit."""

import bisect
import functools
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from pmfkit.errors import PmfkitError
from pmfkit.io.raw_ids import as_ids, integers_if_all, normalized, whole_numbers
from pmfkit.threads import check_not_forked


class Ids:
    """The sorted, distinct ids of the users or of the items. An id's index is its position."""

    def __init__(self, values: pl.Series) -> None:
        """Wrap `values`, which must already be Int64 or String, normalized, sorted and distinct: see `Ids.of`."""
        self._values = values.rechunk().alias("id")

    @classmethod
    def of(cls, ids: Any) -> Ids:
        """Collect the distinct ones among `ids`, leaving out blanks."""
        check_not_forked()
        return cls(normalized(as_ids(ids).unique()).drop_nulls().unique().sort())

    @property
    def values(self) -> pl.Series:
        check_not_forked()
        return self._values

    def __len__(self) -> int:
        return len(self._values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ids) and self._values.equals(other._values, check_dtypes=True)

    def __repr__(self) -> str:
        return f"Ids({len(self):,} of {self._values.dtype})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Ids, (self._values,)

    def take(self, indexes: Any) -> pl.Series:
        """Return the ids at `indexes`."""
        check_not_forked()
        return taken(self._values, np.atleast_1d(np.asarray(indexes, np.int64)))

    def find(self, ids: Any) -> np.ndarray:
        """Return the int32 index of each of `ids`, or -1 for an unknown one. 1, "1" and 1.0 are the same id."""
        if ids is self._values:
            return np.arange(len(self), dtype=np.int32)
        asked = as_ids(ids)
        if not len(self) or not len(asked):
            return np.full(len(asked), -1, np.int32)
        if self._values.dtype == pl.String:
            return self._find_text(asked.cast(pl.String) if asked.dtype != pl.String else asked)
        if asked.dtype == pl.String:
            asked = whole_numbers(normalized(asked))
        if not asked.has_nulls():
            return self._find_numbers(asked.to_numpy())
        return np.where(asked.is_null().to_numpy(), -1, self._find_numbers(asked.fill_null(0).to_numpy()))

    def _find_numbers(self, asked: np.ndarray) -> np.ndarray:
        """Find integer ids: in a lookup table if there are many to find, and otherwise by binary search."""
        known = self._values.to_numpy()
        if len(asked) > 1000 + len(known) // 16 and self._table is not None:
            return self._table.take(asked - (known[0] - 1), mode="clip")
        places = np.minimum(known.searchsorted(asked), len(known) - 1).astype(np.int32)
        places[known[places] != asked] = -1
        return places

    def _find_text(self, asked: pl.Series) -> np.ndarray:
        """Find text ids as they are spelled, and then try the missed ones again once normalized."""
        places = self._find_exactly(asked)
        if len(missed := np.flatnonzero(places < 0)):
            places[missed] = self._find_exactly(normalized(asked.gather(missed)))
        return places

    def _find_exactly(self, asked: pl.Series) -> np.ndarray:
        """Find text ids as they are spelled: by a cast to an enum if there are many, and otherwise by binary search."""
        if len(asked) > 10 + len(self) // 100:  # The cast has a cost for each known id, however few are asked.
            places = asked.cast(self._enum, strict=False).to_physical().cast(pl.Int32)
            return places.fill_null(-1).to_numpy(writable=True)

        def find(text: str) -> int:
            place = bisect.bisect_left(self._values, text, hi=len(self) - 1)
            return place if self._values[place] == text else -1

        return np.array([-1 if text is None else find(text) for text in asked.to_list()], np.int32)

    @functools.cached_property
    def _enum(self) -> pl.Enum:
        return pl.Enum(self._values)

    @functools.cached_property
    def _table(self) -> np.ndarray | None:
        """The index of each number from just below the first id to just above the last, or None if that is too many."""
        known = self._values.to_numpy()
        low, high = int(known[0]), int(known[-1])
        if high - low > 16 * len(known) + 2**20 or max(-low, high) > 2**62:
            return None
        table = np.full(high - low + 3, -1, np.int32)
        table[known - (low - 1)] = np.arange(len(known))
        return table

    def union(self, other: Ids) -> Ids:
        """Return these ids together with the other's. They stay integers if they are, and if the other's can be."""
        lacking = np.flatnonzero(self.find(other.values) < 0)
        if not len(lacking):
            return self
        added = other.take(lacking)
        added = integers_if_all(added) if self._values.dtype == pl.Int64 else added
        kind = added.dtype if added.dtype == self._values.dtype else pl.String
        return Ids(pl.concat([self._values.cast(kind), added.cast(kind)]).unique().sort())

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return plain arrays for a model file: the integers, or UTF-8 bytes with the end of each id."""
        if self._values.dtype == pl.Int64:
            return {"integers": self._values.to_numpy(writable=True)}
        return {
            "utf8": np.frombuffer(bytearray(self._values.str.join("").item().encode()), np.uint8),
            "ends": self._values.str.len_bytes().cast(pl.Int64).cum_sum().to_numpy(writable=True),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Ids:
        """Rebuild ids from what `to_arrays` gave, and refuse arrays that have been damaged."""
        damaged = PmfkitError("the stored ids are damaged")
        kinds = {name: (array.dtype.name, array.ndim) for name, array in arrays.items()}
        if kinds == {"integers": ("int64", 1)}:
            values = pl.Series(arrays["integers"].copy())
        elif kinds == {"utf8": ("uint8", 1), "ends": ("int64", 1)}:
            data, ends = arrays["utf8"].tobytes(), [0, *arrays["ends"].tolist()]
            if ends[-1] != len(data) or ends != sorted(ends):
                raise damaged
            try:
                texts = [data[start:end].decode() for start, end in itertools.pairwise(ends)]
            except UnicodeDecodeError:
                raise damaged from None
            values = pl.Series(texts, dtype=pl.String)
        else:
            raise damaged
        if not (values[1:] > values[:-1]).all():
            raise damaged
        return cls(values)


def taken(values: pl.Series, indexes: np.ndarray) -> pl.Series:
    """Return `values.gather(indexes)` without Polars' query planning, which takes 0.1 ms however few they are."""
    is_plain = values.dtype == pl.Int64 and not values.has_nulls()
    return pl.Series(values.name, values.to_numpy()[indexes]) if is_plain else values[indexes]
