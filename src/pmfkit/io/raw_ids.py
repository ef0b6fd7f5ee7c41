"""Ids as people give them, brought to one spelling: Int64 or text."""

import uuid
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl

from pmfkit.errors import PmfkitError

PADDING = " \t\r\n\0\xa0\u2009\u200b\u202f\u3000\ufeff"
_ATOMS = (str, bytes, bytearray)
_WHOLE_NUMBER = r"^(0|-?[1-9][0-9]*)(\.0+)?$"  # pandas writes 7 as 7.0 once a column has a blank.
_ODD_NUMBER = r"^([0-9](\.[0-9]+)?[eE]\+[0-9]{2}|[１-９][０-９]*)$"  # R writes 1e+05, and NumPy 7.000e+00.


def as_ids(ids: object) -> pl.Series:
    """Convert one id, or any sequence of them, to an Int64 or String series in the same order."""
    series = ids if isinstance(ids, pl.Series) else as_series(ids, _id_text)
    kind = series.dtype
    if kind in (pl.Int64, pl.String):
        return series
    if kind.is_nested() or kind == pl.Object:
        if kind == pl.Object:
            return as_ids(series.to_list())
        raise PmfkitError("an id must be a whole number or text, not a list or a record")
    if kind == pl.Boolean and series.count():
        raise PmfkitError("an id must be a whole number or text, not True or False: pass the ids, not a mask")
    if kind == pl.Binary:
        distinct = series.unique().drop_nulls()
        return series.replace_strict(distinct, list(map(_id_text, distinct)), default=None, return_dtype=pl.String)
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


def as_series(values: Any, text: Callable[[object], str | None] | None = None) -> pl.Series:
    """Convert Python, NumPy, pandas or Arrow values to a series. Mixed types become text, by `text` if given."""
    if isinstance(values, Mapping):
        raise PmfkitError("expected one value or a sequence of them, not a dict: pass its keys or its values")
    if isinstance(values, pl.DataFrame | pl.LazyFrame) or getattr(values, "ndim", 1) > 1:
        raise PmfkitError("expected one id or a sequence of ids, not a table: pass one of its columns")
    if hasattr(values, "isna") and hasattr(values, "to_numpy"):  # pandas
        if getattr(values.dtype, "tz", None):  # Polars knows no zone such as +05:30, and only the instants matter.
            values = getattr(values, "dt", values).tz_convert("UTC")
        if isinstance(values.dtype, np.dtype) and values.dtype != object:
            values = values.to_numpy()
        elif is_sparse(values.dtype):
            values = np.asarray(values)
        elif values.dtype != object and values.dtype.name != "category":
            import pyarrow as pa

            return pl.Series(pa.array(values))
        else:
            values = np.where(values.isna(), None, values.to_numpy(object))
    if hasattr(values, "__arrow_c_array__") or hasattr(values, "__arrow_c_stream__"):
        return pl.Series(values)
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    if isinstance(values, np.ndarray | np.generic):
        array = np.atleast_1d(values)
        if array.dtype.kind in "iufb":
            return pl.Series(array.astype(array.dtype.newbyteorder("="), copy=False))
        values = array.astype("datetime64[us]").tolist() if array.dtype.kind == "M" else array.tolist()
    values = list(values) if isinstance(values, Iterable) and not isinstance(values, _ATOMS) else [values]
    kinds = set(map(type, values)) - {type(None)}
    try:
        if len(kinds) <= 1:
            series = pl.Series(values, dtype=pl.Int64 if kinds <= {int} else None)
            if series.dtype != pl.Object:
                return series
        elif all(issubclass(kind, int | np.integer) and kind is not bool for kind in kinds):
            return pl.Series(values, dtype=pl.Int64)
    except TypeError, OverflowError, ValueError:  # Beyond 64 bits, or not valid Unicode.
        pass
    return pl.Series(list(map(text or _text, values)), dtype=pl.String)


def is_sparse(dtype: object) -> bool:
    """Whether `dtype` is that of a sparse column of pandas."""
    return hasattr(dtype, "fill_value")


def _id_text(value: object) -> str | None:
    """Return an id as text, or refuse a value that cannot be one. Unprintable bytes become a UUID or hex."""
    if isinstance(value, bytes | bytearray):
        if (text := value.decode(errors="replace")).isprintable() and "\ufffd" not in text:
            return text
        return str(uuid.UUID(bytes=bytes(value))) if len(value) == 16 else value.hex()
    has_text = isinstance(value, int | float | None) or type(value).__str__ is not object.__str__
    if not has_text or isinstance(value, bool) or (isinstance(value, Iterable) and not isinstance(value, str)):
        raise PmfkitError(f"an id must be a whole number or text, not {type(value).__name__}")
    return _text(value)


def _text(value: object) -> str | None:
    """Return a value as valid UTF-8 text, or None for None or NaN. A whole float loses its ".0"."""
    if value is None:
        return None
    if isinstance(value, float | np.floating):
        if np.isnan(value):
            return None
        return str(int(value)) if float(value).is_integer() else str(value)
    data = value if isinstance(value, bytes) else str(value).encode(errors="backslashreplace")
    return data.decode(errors="backslashreplace")


def normalized(ids: pl.Series) -> pl.Series:
    """Strip the padding from text ids and compose their accents. An id that is then empty becomes null."""
    if ids.dtype != pl.String:
        return ids
    text = pl.first().str.strip_chars(PADDING).str.normalize("NFC")
    return ids.to_frame().select(pl.when(text != "").then(text)).to_series()


def check_not_rounded(ids: pl.Series) -> None:
    """Refuse ids such as 9.78031E+12, which is how a spreadsheet saves long numbers: many ids then become one."""
    for text in ids.filter(ids.str.contains(r"^\d[.,]\d{1,16}[eE]\+(1[1-9]|[2-9]\d)$")).head(1):
        raise PmfkitError(f"the id '{text}' has lost digits in a spreadsheet: export the ids again, as text")


def whole_numbers(texts: pl.Series) -> pl.Series:
    """Return the Int64 that each text spells in the usual way, or else null: "007" is not 7."""
    numbers = texts.str.extract(_WHOLE_NUMBER).cast(pl.Int64, strict=False)
    if numbers.null_count() == texts.null_count() or not (is_odd := texts.str.contains(_ODD_NUMBER)).any():
        return numbers
    rows = is_odd.arg_true()
    values = texts.gather(rows).str.normalize("NFKC").cast(pl.Float64)
    is_inexact = (values % 1 != 0) | (values > 2**53)
    return numbers.scatter(rows, values.cast(pl.Int64, strict=False).set(is_inexact, None))


def integers_if_all(ids: pl.Series) -> pl.Series:
    """Return `ids` as Int64 if every one spells a whole number, and otherwise as they are."""
    if ids.dtype != pl.String:
        return ids
    numbers = whole_numbers(ids)
    return numbers if numbers.null_count() == ids.null_count() else ids
