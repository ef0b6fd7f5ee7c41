"""Take out of newer counts the events that older ones hold, as when each day's export covers the last seven days."""

import dataclasses

import numpy as np
import polars as pl

from pmfkit.data.clock import blanks_first, in_unit_of
from pmfkit.data.column import Column, compact
from pmfkit.data.merging import events_of, merge
from pmfkit.data.ratings import Ratings
from pmfkit.data.repeats import Repeats

_SAME_EVENT = "place", "time", "is_return"
_ROUNDING = 1e-9  # Counts with fractions, such as hours, differ by up to this share when added in another order.


def without_overlap(newer: Ratings, older: Ratings) -> tuple[Ratings, int]:
    """Return the counts of `newer` that `older` does not hold, and the number of events that `older` had a part of.

    An event is known by its user, its item and its time, so one with no time is always new. If `newer` counts more
    for those three than `older` does, the excess is new. Purchases and returns are compared apart.
    """
    if not (newer.implicit and "time" in newer.columns and "time" in older.columns):
        return newer, 0
    batch = merge(newer, newer.returns) if newer.returns else newer
    old_times = older.columns["time"]
    old_places, is_shared = older.places_of(batch)
    events = events_of(batch, np.arange(len(batch)), "sum")
    times = in_unit_of(events.table["time"], old_times)

    # A pair's time is that of its latest event, so most batches need no search among the older events.
    suspects = np.flatnonzero(is_shared[events.places] & ~times.is_blank())
    suspects = suspects[times.values[suspects] <= blanks_first(old_times[old_places[events.places[suspects]]])]
    if not len(suspects):
        return newer, 0
    places = old_places[events.places[suspects]]
    held = events_of(older, np.unique(places), "sum")
    held = held.take(np.isin(held.places, places))

    counts = events.table["rating"].values.astype(np.float64)
    table = {"rating": Column(counts[suspects]), "time": times[suspects]}
    excess = _excess(Repeats(places, table, "sum"), held)
    overlapping = int((excess != counts[suspects]).sum())
    if not overlapping:
        return newer, 0
    counts[suspects] = excess
    events = dataclasses.replace(events, table=events.table | {"rating": Column(compact(counts))})
    return _of_events(batch, events.take(counts != 0)), overlapping


def _excess(new: Repeats, held: Repeats) -> np.ndarray:
    """Return what is left of each `new` event's count, once the counts of the same `held` events have been used up."""
    time_type = np.result_type(new.table["time"].values, held.table["time"].values)
    totals = _frame(held, time_type).group_by(_SAME_EVENT).agg(held=pl.col("size").sum())
    joined = _frame(new, time_type).join(totals, _SAME_EVENT, how="left", maintain_order="left")
    size, beyond = pl.col("size"), pl.col("size").cum_sum().over(_SAME_EVENT) - pl.col("held")
    is_used_up = beyond <= _ROUNDING * pl.col("held")
    left = joined.select(pl.when(is_used_up).then(0.0).otherwise(pl.min_horizontal(size, beyond)))
    return np.asarray(np.copysign(left.to_series().to_numpy(), new.table["rating"].values))


def _frame(events: Repeats, time_type: np.dtype) -> pl.DataFrame:
    """Return the columns by which events are compared, and the size of each count."""
    counts = events.table["rating"].values.astype(np.float64)
    times = events.table["time"].mapped(lambda values: values.astype(time_type)).to_series()
    places = events.places.astype(np.int64)
    return pl.DataFrame({"place": places, "time": times, "is_return": counts < 0, "size": np.abs(counts)})


def _of_events(batch: Ratings, events: Repeats) -> Ratings:
    """Return what reading only these `events` of `batch` would give."""
    has_events = np.bincount(events.places, minlength=len(batch)) > 0
    settled = dataclasses.replace(batch, repeats=events.moved(events.places)).settled_again()
    returns = settled.select(has_events & (settled.values <= 0))
    return dataclasses.replace(settled.select(has_events & (settled.values > 0)), returns=returns or None)
