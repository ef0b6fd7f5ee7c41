"""The user's own ids, and the indexes that stand for them inside pmfkit."""

import bisect
import functools
import itertools
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl

from pmfkit.errors import PmfkitError

PADDING = " \t\r\n\0\xa0\u2009\u200b\u202f\u3000\ufeff"
_WHOLE_NUMBER = r"^(0|-?[1-9][0-9]*)(\.0+)?$"  # pandas writes 7 as 7.0 once a column has a blank.


class Ids:
    """The sorted, distinct ids of the users or of the items. An id's index is its position."""

    def __init__(self, values: pl.Series) -> None:
        """`values` must already be Int64 or String, normalized, sorted and distinct: see `Ids.of`."""
        self._values = values.rechunk().alias("id")

    @classmethod
    def of(cls, ids: Any) -> "Ids":
        """The distinct ones among `ids`."""
        return cls(normalized(as_ids(ids).unique()).drop_nulls().unique().sort())

    @property
    def values(self) -> pl.Series:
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
        """The ids at `indexes`."""
        return self._values.gather(np.atleast_1d(np.asarray(indexes, np.int64)))

    def find(self, ids: Any) -> np.ndarray:
        """The int32 index of each of `ids`, or -1 for an unknown one. 1, "1" and 1.0 are the same id."""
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
        known = self._values.to_numpy()
        if len(asked) > len(known) // 16 and self._table is not None:
            return self._table.take(asked - (known[0] - 1), mode="clip")
        places = np.minimum(known.searchsorted(asked), len(known) - 1).astype(np.int32)
        places[known[places] != asked] = -1
        return places

    def _find_text(self, asked: pl.Series) -> np.ndarray:
        places = self._find_exactly(asked)
        if len(missed := np.flatnonzero(places < 0)):
            places[missed] = self._find_exactly(normalized(asked.gather(missed)))
        return places

    def _find_exactly(self, asked: pl.Series) -> np.ndarray:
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
        """The index of each number from just below the first id to just above the last, if they are few."""
        known = self._values.to_numpy()
        low, high = int(known[0]), int(known[-1])
        if high - low > 16 * len(known) + 2**20 or max(-low, high) > 2**62:
            return None
        table = np.full(high - low + 3, -1, np.int32)
        table[known - (low - 1)] = np.arange(len(known))
        return table

    def union(self, other: "Ids") -> "Ids":
        """These ids and the other's. They stay integers if they are, and if the other's can be."""
        added = other.values.filter(self.find(other.values) < 0)
        if added.is_empty():
            return self
        added = integers_if_all(added) if self._values.dtype == pl.Int64 else added
        kind = added.dtype if added.dtype == self._values.dtype else pl.String
        return Ids(pl.concat([self._values.cast(kind), added.cast(kind)]).unique().sort())

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Plain arrays for a model file: the integers, or UTF-8 bytes with the end of each id."""
        if self._values.dtype == pl.Int64:
            return {"integers": self._values.to_numpy(writable=True)}
        return {
            "utf8": np.frombuffer(bytearray(self._values.str.join("").item().encode()), np.uint8),
            "ends": self._values.str.len_bytes().cast(pl.Int64).cum_sum().to_numpy(writable=True),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Ids":
        """The inverse of `to_arrays`, for arrays that may have been damaged."""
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


def as_ids(ids: Any) -> pl.Series:
    """One id, or any sequence of them, as an Int64 or String series in the same order."""
    series = ids if isinstance(ids, pl.Series) else as_series(ids)
    kind = series.dtype
    if kind in (pl.Int64, pl.String):
        return series
    if kind.is_nested() or kind == pl.Object:
        if kind == pl.Object:
            return as_ids(series.to_list())
        raise PmfkitError("an id must be a whole number or text, not a list or a record")
    if kind == pl.Binary:
        return pl.Series(series.name, [_text(value) for value in series], pl.String)
    if kind.is_float():
        series = series.fill_nan(None)
        exact = 2**53 if kind == pl.Float64 else 2**24
        if (series.abs() > exact).any():
            raise PmfkitError(
                f"the id {series.abs().max()!s} is stored as a float, which cannot hold it exactly: "
                "pass ids as integers or text"
            )
    if kind.is_numeric() or kind == pl.Null:
        numbers = series.cast(pl.Int64, strict=False)
        if numbers.null_count() == series.null_count() and (kind.is_integer() or (numbers == series).all()):
            return numbers
        return series.cast(pl.String).str.replace(r"\.0+$", "")
    return series.cast(pl.String) if kind != pl.Duration else series.dt.to_string()


def as_series(values: Any) -> pl.Series:
    """Python, NumPy, pandas or Arrow values as a series. A mixture of types becomes text."""
    if isinstance(values, pl.DataFrame) or getattr(values, "ndim", 1) > 1:
        raise PmfkitError("expected one id or a sequence of ids, not a table: pass one of its columns")
    if hasattr(values, "isna") and hasattr(values, "to_numpy"):  # pandas
        if isinstance(values.dtype, np.dtype) and values.dtype != object:
            values = values.to_numpy()
        elif "pyarrow" in sys.modules and values.dtype != object and values.dtype.name != "category":
            return pl.Series(sys.modules["pyarrow"].array(values))
        else:
            values = np.where(values.isna(), None, values.to_numpy(object))
    if hasattr(values, "__arrow_c_array__") or hasattr(values, "__arrow_c_stream__"):
        return pl.Series(values)
    if isinstance(values, np.ndarray | np.generic):
        array = np.atleast_1d(values)
        if array.dtype.kind in "iufb":
            return pl.Series(array.astype(array.dtype.newbyteorder("="), copy=False))
        values = array.astype("datetime64[us]").tolist() if array.dtype.kind == "M" else array.tolist()
    values = list(values) if isinstance(values, Iterable) and not isinstance(values, str | bytes) else [values]
    kinds = set(map(type, values)) - {type(None)}
    try:
        if len(kinds) <= 1:
            series = pl.Series(values, dtype=pl.Int64 if kinds <= {int} else None)
            if series.dtype != pl.Object:
                return series
        elif all(issubclass(kind, int | np.integer) for kind in kinds):
            return pl.Series(values, dtype=pl.Int64)
    except (TypeError, OverflowError, ValueError):  # Beyond 64 bits, or not valid Unicode.
        pass
    return pl.Series([_text(value) for value in values], dtype=pl.String)


def _text(value: object) -> str | None:
    if value is None:
        return None
    if isinstance(value, float | np.floating):
        return None if np.isnan(value) else str(int(value)) if float(value).is_integer() else str(value)
    data = value if isinstance(value, bytes) else str(value).encode(errors="backslashreplace")
    return data.decode(errors="backslashreplace")


def normalized(ids: pl.Series) -> pl.Series:
    """Text without stray spaces and with composed accents. What is then empty is null."""
    if ids.dtype != pl.String:
        return ids
    text = pl.first().str.strip_chars(PADDING).str.normalize("NFC")
    return ids.to_frame().select(pl.when(text != "").then(text)).to_series()


def whole_numbers(texts: pl.Series) -> pl.Series:
    """The Int64 that each text spells in the usual way, or null: "007" is not 7."""
    return texts.str.extract(_WHOLE_NUMBER).cast(pl.Int64, strict=False)


def integers_if_all(ids: pl.Series) -> pl.Series:
    """`ids` as Int64 if every one spells a whole number, and otherwise as they are."""
    if ids.dtype != pl.String:
        return ids
    numbers = whole_numbers(ids)
    return numbers if numbers.null_count() == ids.null_count() else ids
