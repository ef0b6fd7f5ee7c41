"""Dates and times as people write them, turned into numbers that sort the same way."""

import contextlib
from datetime import UTC, datetime

import polars as pl

from pmfkit.io.cells import NOT_AVAILABLE, tidy, to_numbers
from pmfkit.io.names import words
from pmfkit.io.options import option
from pmfkit.io.terminal import quoted

_DATE = r"^(\d{1,4}[-/. ]+(\d\d?|[A-Za-z]{3,9})|[A-Za-z]{3,9}[-/. ]+\d\d?)[-/., ]+\d{2,4}($|[Tt ,])"
_CLOCK = (
    r"[t ,]+(?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d)(?:[.,](?<fraction>\d+))?)? ?(?<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?:(?<zone_hour>[-+]\d\d):?(?<zone_minute>\d\d)?)?$"
)
_CLEAR_FORMATS = ["%Y %m %d", "%Y %b %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y"]
_FORMATS = {True: ["%d %m %Y", "%d %m %y"], False: ["%m %d %Y", "%m %d %y"]}
_DAY = 86_400
_SPREADSHEET_1970 = 25_569  # A spreadsheet's day number for 1 January 1970.


class UnreadableTimeError(Exception):
    """The time in `row` cannot be read. Whether that matters is the caller's to decide.

    `reason` says what is wrong with the time. `remedy`, if there is one, names a reading option that would settle it.
    """

    def __init__(self, row: int, reason: str, remedy: str | None = None) -> None:
        self.row, self.reason, self.remedy = row, reason, remedy

    @property
    def problem(self) -> str:
        """The reason with its remedy, for a caller that takes reading options."""
        return self.reason if self.remedy is None else f"{self.reason}: {self.remedy}"


def looks_like_dates(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return cells.dtype in (pl.Date, pl.Datetime)
    return _mostly(tidy(cells).str.contains(_DATE))


def looks_like_timestamps(cells: pl.Series) -> bool:
    """Whether the cells are Unix times, in seconds or finer, or dates such as 20240131."""
    numbers = to_numbers(cells)
    return _mostly((numbers >= 1e8) | numbers.is_between(19_000_101, 21_001_231))


def _mostly(flags: pl.Series) -> bool:
    """Whether more than half of the flags that are not null are true."""
    return 2 * flags.sum() > flags.count()


def quick_times(cells: pl.Series) -> pl.Series | None:
    """Convert integers, datetimes or plain ISO text as `to_times` would, but faster.

    Other cells can be read only with the rest of their column, and for those this returns None.
    """
    if cells.dtype == pl.String:
        with contextlib.suppress(pl.exceptions.PolarsError):
            return cells.cast(pl.Int64)
        if cells.str.len_bytes().min() == len("2024-01-31 23:59:59"):
            with contextlib.suppress(pl.exceptions.PolarsError):
                cells = cells.str.to_datetime("%Y-%m-%d %H:%M:%S")
    if cells.dtype in (pl.Date, pl.Datetime):
        seconds = cells.dt.epoch("s").cast(pl.Int64)
        microseconds = cells.dt.epoch("us")
        return seconds if (microseconds == seconds * 1_000_000).all() else microseconds / 1e6
    return cells.cast(pl.Int64, strict=False) if cells.dtype.is_integer() else None


def are_day_numbers(name: str, cells: pl.Series) -> bool:
    """Whether whole numbers stand for dates: 20240131, or a spreadsheet's 45322 in a column named as dates."""
    numbers = to_numbers(cells).drop_nulls()
    is_dated = bool({"date", "datum", "fecha", "day"} & set(words(name)))
    return len(numbers) > 0 and (_as_dates(numbers) is not None or (is_dated and numbers.is_between(2e4, 8e4).all()))


def _as_dates(numbers: pl.Series) -> pl.Series | None:
    """Return seconds since 1970 if every number spells a date, as 20240131 does, and otherwise None."""
    if not numbers.is_between(19_000_101, 21_001_231).all():
        return None
    dates = numbers.cast(pl.Int64).cast(pl.String).str.to_date("%Y%m%d", strict=False)
    return dates.dt.epoch("s") if dates.null_count() == numbers.null_count() else None


def to_times(cells: pl.Series, day_first: bool | None, are_days: bool) -> pl.Series:
    """Parse a whole column of times: dates become seconds since 1970, and numbers stay as they are.

    The result is Int64 unless some have a fraction. `are_days` is what `are_day_numbers` said of the column.

    A blank is null.
    """
    text = tidy(cells).str.to_lowercase().replace(NOT_AVAILABLE, [None] * len(NOT_AVAILABLE))
    numbers = to_numbers(text)
    if 2 * numbers.count() >= text.count():
        _check_read(cells, numbers.is_null() & text.is_not_null())
        if are_days and (seconds := _as_dates(numbers)) is not None:
            return seconds
        if numbers.is_between(1e4, 1e5).all() and (are_days or (numbers % 1 != 0).any()):  # A spreadsheet's days.
            return ((numbers - _SPREADSHEET_1970) * _DAY).round().cast(pl.Int64)
        whole = text.cast(pl.Int64, strict=False).fill_null(numbers.floor().cast(pl.Int64, strict=False))
        return _with_fractions(whole, numbers % 1)

    dates = text.str.replace(_CLOCK, "")
    if day_first is None and dates.str.contains(r"^\d\d?\.\d\d?\.").all():
        day_first = True
    orders = (True, False) if day_first is None else (day_first,)
    readings = sorted((_midnights(dates, order) for order in orders), key=pl.Series.null_count)
    best, other = readings[0], readings[-1]
    _check_read(cells, best.is_null() & text.is_not_null())
    if other.null_count() == best.null_count():
        for row in (best != other).arg_true().head(1):
            remedy = f"set {option('day_first', True)} or {option('day_first', False)}"
            raise UnreadableTimeError(row, f"{quoted(cells[row])} may start with the day or the month", remedy)
    clock = text.str.extract_groups(_CLOCK).struct.unnest()
    return _with_fractions(best + _seconds_after_midnight(clock), ("0." + clock["fraction"]).cast(pl.Float64))


def _with_fractions(whole: pl.Series, fractions: pl.Series) -> pl.Series:
    """Add fractions of a second to whole seconds, which stay integers if every fraction is zero."""
    fractions = fractions.fill_nan(None).fill_null(0)
    return whole + fractions if (fractions != 0).any() else whole


def _check_read(cells: pl.Series, unread: pl.Series) -> None:
    """Raise `UnreadableTimeError` for the first cell that `unread` marks, if there is one."""
    for row in unread.arg_true().head(1):
        raise UnreadableTimeError(row, f"{quoted(cells[row])} is not a date or a time")


def _midnights(dates: pl.Series, day_first: bool) -> pl.Series:
    """Return the start of each date in seconds since 1970, in UTC, with null where the text is not a date."""

    def midnight(date: str) -> int | None:
        for spelling in _CLEAR_FORMATS + _FORMATS[day_first]:
            with contextlib.suppress(ValueError):
                return int(datetime.strptime(date, spelling).replace(tzinfo=UTC).timestamp())
        return None

    # Python's parser is slow, but there are few days. A column of other text is given up on early.
    distinct = dates.drop_nulls().unique(maintain_order=True).head(100_000)
    seconds = pl.Series([midnight(date) for date in distinct.str.replace_all(r"[-/., ]+", " ")], dtype=pl.Int64)
    return dates.replace_strict(distinct, seconds, default=None, return_dtype=pl.Int64)


def _seconds_after_midnight(clock: pl.DataFrame) -> pl.Series:
    """Convert the groups that `_CLOCK` captured to seconds after midnight UTC. A missing group counts as 0."""

    def number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Int64, strict=False).fill_null(0)

    half = pl.col("half")
    hour = pl.when(half.is_null()).then(number("hour")).otherwise(number("hour") % 12 + 12 * (half == "pm"))
    zone = 60 * number("zone_hour") + number("zone_hour").sign() * number("zone_minute")
    seconds = 60 * (60 * hour + number("minute") - zone) + number("second")
    return clock.select(seconds).to_series()
