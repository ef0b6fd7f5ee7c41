"""Times as numbers, and how two sets of them are compared.

Times keep the unit that they came in: seconds for dates, and whatever a column of numbers has. They are int64, or
float64 if some have a fraction. Wherever two sets meet, one is first put in the other's unit.
"""

import numpy as np

from pmfkit.data.column import Column

EARLIEST = np.iinfo(np.int64).min
"""Earlier than every time. It is exact in float64 too."""

_FIRST_UNIX = 1e8  # That is in 1973. Smaller numbers count something else, such as days or years.
_FINER = np.array([2.6e11, 2.6e14, 2.6e17])  # The year 10000 in seconds, and so on. Beyond each, the unit is finer.
_OUR_AGE = 6e8, 4.2e9  # About 1990 to 2100, in seconds.
_STEPS = {86_400: 1, 3600: 10, 60: 10, 1: 1, 1e-3: 1}
"""The seconds to which times may be written, and how many different times it takes to show that. Events happen on the
hour and on the minute too, but a time at midnight is nearly always a date."""
_ROUNDING = 1e-6  # Of seconds since 1970 in float64.
_SAMPLE = 1000


def blanks_first(times: Column) -> np.ndarray:
    """Return the times as an array to sort or compare, in which a blank counts as `EARLIEST`."""
    return times.filled(EARLIEST)


def compact_times(times: np.ndarray) -> np.ndarray:
    """Return `times` as int64, unless some have a fraction."""
    return times if times.dtype == np.int64 or (times % 1).any() else times.astype(np.int64)


def in_unit_of(times: Column, own: Column) -> Column:
    """Put `times` in the unit of `own`. Only Unix times have a unit that can be told, so others stay as they are."""
    if (unit := _unit_of(own)) is None:
        return times
    values = times.values
    units = np.where(values < _FIRST_UNIX, unit, _units(values))
    if (units == unit).all():
        return times
    converted = np.where(units < unit, np.round(values * (unit / units)), values / (units / unit))
    return Column(compact_times(converted.clip(max=2.0**62)), times.mask)


def mixes_units(*columns: Column) -> bool:
    """Return whether the columns have Unix times in several units, as a log does whose writer was changed."""
    parts = [column.values for column in columns]
    last = max(times.max() for times in parts)
    first = min(times.min(where=times >= _FIRST_UNIX, initial=last) for times in parts)
    if _units(first) == _units(last):
        return False
    seconds = np.concatenate([in_seconds(times[times >= _FIRST_UNIX]) for times in parts])
    return bool(_OUR_AGE[0] < seconds.min() and seconds.max() < _OUR_AGE[1])  # Or it is a counter of something else.


def in_seconds(times: np.ndarray) -> np.ndarray:
    """Return Unix times in any units as seconds."""
    return compact_times(times / _units(times))


def resolution(times: Column) -> float:
    """Return how long a span each of these times stands for, in their unit: a bare date stands for its whole day.

    It is a little less than that stretch, so a time is surely later than another if it is ahead by more than this.
    """
    if (unit := _unit_of(times)) is None:
        return 0.0
    seconds = np.unique(_sample(times)) / unit
    for step, fewest in _STEPS.items():
        if len(seconds) >= fewest and np.abs(seconds - step * np.round(seconds / step)).max() < _ROUNDING / 2:
            return unit * (step - _ROUNDING)
    return unit * _ROUNDING / 2


def is_after(times: np.ndarray, others: np.ndarray, resolution: float) -> np.ndarray:
    """Whether each time is surely later than the one beside it in `others`, which have that `resolution`."""
    return (times > others) & (times.astype(np.float64) - others >= resolution)


def _sample(times: Column) -> np.ndarray:
    """Return a sample of the times that are not blank."""
    return times[:: 1 + len(times) // _SAMPLE].known()


def _unit_of(times: Column) -> float | None:
    """Return how many of these times' units make a second, or None if they are not Unix times."""
    some = _sample(times)
    typical = np.quantile(some, 0.5, method="lower") if len(some) else 0
    return float(_units(typical)) if typical >= _FIRST_UNIX else None


def _units(times: np.ndarray | float) -> np.ndarray:
    """Return how many units make a second, for each Unix time, judged by its size."""
    return np.asarray(1000.0 ** _FINER.searchsorted(times))
