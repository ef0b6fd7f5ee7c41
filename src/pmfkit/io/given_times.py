"""The times that a caller asks about, read as a table's time column is."""

import datetime
import numbers

import numpy as np
import polars as pl

from pmfkit.errors import PmfkitError
from pmfkit.io.times import UnreadableTimeError, are_day_numbers, looks_like_dates, quick_times, to_times

_FORMS = "give numbers such as Unix seconds, datetimes, or text such as '2024-01-31 18:30'"


def read_times(cells: pl.Series, name: str = "", day_first: bool | None = None) -> pl.Series:
    """Read the column called `name` as numeric times, with null for a blank, or raise `UnreadableTimeError`."""
    are_days = not cells.dtype.is_temporal() and are_day_numbers(name, cells.head(1000))
    times = None if are_days else quick_times(cells)
    return to_times(cells.cast(pl.String), day_first, are_days) if times is None else times


def as_times(times: object) -> pl.Series:
    """Read one time, or any sequence of them, as a series of numbers. A datetime with no zone is in UTC."""
    cells = _cells(times)
    cells = cells.fill_nan(None) if cells.dtype.is_float() else cells
    if cells.dtype.is_numeric() or cells.dtype == pl.String:
        for row in (cells.cast(pl.Float64, strict=False).fill_nan(None).abs() >= 2.0**63).arg_true().head(1):
            raise PmfkitError(f"times[{row}]: {cells[row]} is not a time")
    if cells.null_count() == len(cells):
        return pl.Series([None] * len(cells), dtype=pl.Int64)
    if not (cells.dtype.is_numeric() or cells.dtype in (pl.Date, pl.Datetime, pl.String, pl.Categorical)):
        raise PmfkitError(f"times cannot be of the type {cells.dtype}: {_FORMS}")
    try:
        return read_times(cells.cast(pl.String) if cells.dtype == pl.Categorical else cells)
    except UnreadableTimeError as error:
        raise PmfkitError(_why_unreadable(cells.cast(pl.String), error)) from None


def _why_unreadable(text: pl.Series, error: UnreadableTimeError) -> str:
    """Word the error for given times. Its remedy is left out, since no reading option applies to them."""
    is_number = text.cast(pl.Float64, strict=False).is_not_null()
    is_other = ~is_number & text.is_not_null()
    if is_number.any() and looks_like_dates(text.filter(is_other)):
        number, date = is_number.arg_true()[0], is_other.arg_true()[0]
        return f"times[{number}] is a number and times[{date}] is a date: give them all in one form"
    return f"times[{error.row}]: {error.reason}: {_FORMS}"


def _cells(times: object) -> pl.Series:
    """Put the times in a series. An array of numbers or datetimes keeps its type, and anything else becomes text."""
    if isinstance(times, pl.Series):
        return times
    array = np.array(times, object, ndmin=1) if isinstance(times, list | tuple) else np.atleast_1d(np.asarray(times))
    if array.ndim > 1:
        raise PmfkitError(f"times must be one time or a flat sequence, and not of the shape {array.shape}")
    if array.dtype.kind in "iufM":
        return pl.Series(array.astype("datetime64[us]") if array.dtype.kind == "M" else array)
    return pl.Series([_text(time) for time in array], dtype=pl.String)


def _text(time: object) -> str | None:
    """Return one time as text, or None for a blank. Text holds numbers and every type of date, for one parser."""
    if isinstance(time, bool) or not isinstance(time, str | numbers.Real | datetime.date | np.datetime64 | None):
        if type(time).__name__ == "NAType":  # pandas's
            return None
        raise PmfkitError(f"times cannot be of the type {type(time).__name__}: {_FORMS}")
    if time is None or time != time:
        return None
    return str(time.astype("datetime64[us]") if isinstance(time, np.datetime64) else time)
