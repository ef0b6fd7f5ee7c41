"""Merge newer ratings into older ones, with the result that reading both from one file would give."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from pmfkit.data.clock import blanks_first, in_unit_of, is_after, resolution
from pmfkit.data.column import Column, concatenate_rows, take_rows
from pmfkit.data.ids import Ids
from pmfkit.data.repeats import Repeats
from pmfkit.data.sparse import offsets_of
from pmfkit.errors import warn
from pmfkit.io.raw_ids import whole_numbers
from pmfkit.io.terminal import quoted

if TYPE_CHECKING:
    from pmfkit.data.ratings import Ratings


def merge(older: Ratings, newer: Ratings) -> Ratings:
    """Insert the pairs that only `newer` has, and settle those that both have from the events of both.

    The older ratings are copied once and never sorted, so a small batch costs little more than that copy.
    """
    users, items = _union(older.users, newer.users, "user"), _union(older.items, newer.items, "item")
    rule = "sum" if older.implicit else "mean" if newer.averaged else "last"
    if rule == "mean":
        newer = newer.filled(replicates=1, spread=0)
    old = older.under(users, items).with_columns_of(newer)
    new = newer.under(users, items).with_columns_of(older)
    time_resolution = 0.0
    if "time" in old.columns:
        old_times = old.columns["time"]
        new = new.with_times_converted(lambda times: in_unit_of(times, old_times))
        time_resolution = resolution(new.columns["time"])
        new = _with_blank_times_as_latest(new, old_times)

    new_users = new.user_index
    old_places, is_shared = old.by_user.places(new_users, new.item_index)
    is_added = ~is_shared
    gaps = old_places[is_added]  # Each added pair goes just ahead of this old one.
    added = take_rows(new.table, is_added)
    table = {name: column.inserted(gaps, added[name]) for name, column in old.table.items()}

    # Both sides' events get the places that their pairs have in the merged table.
    merged_places = old_places + is_added.cumsum() - is_added
    old_events = events_of(old, old_places[is_shared], rule)
    new_events = events_of(new, np.flatnonzero(is_shared), rule)
    old_event_places = old_events.places + gaps.searchsorted(old_events.places, "right")
    new_event_places = merged_places[new_events.places]
    if "time" in table and rule == "last":  # Other rules have no ties to break, so their events keep their times.
        times = new_events.table["time"]
        new_events.table["time"] = _tied_unless_earlier(times, table["time"][new_event_places], time_resolution)

    places = np.concatenate([old_event_places, new_event_places])
    events = Repeats(places, concatenate_rows([old_events.table, new_events.table]), rule).moved(places)
    events.take(np.isin(events.places, merged_places[is_shared])).settle_into(table)
    return dataclasses.replace(
        old.with_table(table),
        offsets=old.offsets + offsets_of(np.bincount(new_users[is_added], minlength=len(users))),
        item_index=np.insert(old.item_index, gaps, new.item_index[is_added]),
        repeats=events if len(places) and old.columns else None,
    )


def _union(older: Ids, newer: Ids, side: str) -> Ids:
    """Return the ids of both, with a warning if that turns the older ones from integers into text."""
    ids = older.union(newer)
    if len(older) and ids.values.dtype != older.values.dtype:
        text = newer.values.filter(whole_numbers(newer.values).is_null())[0]
        warn(f"the new {side} {quoted(text)} is not an integer, so every {side} id is now text")
    return ids


def events_of(ratings: Ratings, places: np.ndarray, rule: str) -> Repeats:
    """Return the events that `ratings` has kept, and one for each pair at `places` that has none among those.

    They are not in the order of their places. Events that were settled by another `rule` are left out.
    """
    kept = ratings.repeats
    if kept is None or kept.rule != rule:
        return Repeats(places, take_rows(ratings.table, places), rule)
    singles = places[~np.isin(places, kept.places)]
    table = concatenate_rows([kept.table, take_rows(ratings.table, singles)])
    return Repeats(np.concatenate([kept.places, singles]), table, rule)


def _with_blank_times_as_latest(new: Ratings, old_times: Column) -> Ratings:
    """Give each new rating that has no time the latest of the old times, so that it replaces an old rating."""
    if new.event_times().mask is None or (latest := old_times.greatest()) is None:
        return new
    return new.with_times_converted(lambda times: Column(times.filled(latest)))


def _tied_unless_earlier(new: Column, old: Column, time_resolution: float) -> Column:
    """Raise each new time to the old one beside it, unless it is surely earlier.

    A date is no earlier than any time of its day. Raising it makes a tie, and in a tie the newer rating counts.
    """
    new_times, old_times = blanks_first(new), blanks_first(old)
    is_raised = (new_times < old_times) & ~is_after(old_times, new_times, time_resolution)
    return Column(np.where(is_raised, old.values, new.values), new.mask)
