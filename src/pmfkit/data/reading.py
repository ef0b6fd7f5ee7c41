"""Read ratings from wherever they are."""

import dataclasses
from typing import Any, Literal

import numpy as np

from pmfkit.data.cells import NOT_AVAILABLE, Missing, is_blank
from pmfkit.data.collecting import NO_TIME, Collector
from pmfkit.data.columns import Column, Roles, find_ids, find_values
from pmfkit.data.formats import opened
from pmfkit.data.frames import ambiguous_layout, check_not_rows
from pmfkit.data.options import FileOptions, check_choice, option
from pmfkit.data.ordering import Ordered
from pmfkit.data.ratings import Ratings, compact
from pmfkit.data.source import Source
from pmfkit.data.table import Table
from pmfkit.data.terminal import counted, listed, quoted
from pmfkit.data.wide import from_dense, from_wide, is_wide
from pmfkit.errors import PmfkitError
from pmfkit.threads import thread_count

_OUTCOMES = {"last": "the last one counts", "mean": "averaged", "sum": "counted up"}


def read_ratings(
    source: Any,
    *,
    user: Column | None = None,
    item: Column | None = None,
    rating: Column | None = None,
    time: Column | None = None,
    weight: Column | None = None,
    duplicates: Literal["last", "mean", "error"] = "last",
    missing: Any = None,
    implicit: bool | None = None,
    layout: Literal["long", "wide", "matrix"] | None = None,
    day_first: bool | None = None,
    **options: Any,
) -> Ratings:
    """Ratings from a path ("-" is standard input), an open file, a data frame, a matrix or a list of rows.

    An option is needed only where the source is ambiguous, and the error then names it.

    Args:
        user, item, rating, time, weight: A column's name, or its number counted from 1.
        duplicates: For a pair that comes more than once, keep the last rating (by time, if there is one),
            take the mean, or stop. Repeated clicks and counts add up in place of "last".
        missing: A number or a word that stands for no rating, or a list of them.
        implicit: Whether the rows are clicks or counts rather than ratings.
        layout: "long" has a row for each rating, "wide" a row for each user and a column for each item,
            and "matrix" is a wide table without ids.
        day_first: Whether 01/02/2024 is in February.
        **options: For files: separator, header, skip_rows, decimal, encoding, member (of a zip) and sheet.

    >>> read_ratings([("ann", "Heat", 5), ("ann", "Up", 3), ("bo", "Heat", 4)])
    Ratings(3 by 2 users of 2 items)
    """
    if isinstance(source, Ratings):
        return source
    check_choice("duplicates", duplicates, ("last", "mean", "error"))
    check_choice("layout", layout, (None, "long", "wide", "matrix"))
    check_choice("implicit", implicit, (None, True, False))
    check_choice("day_first", day_first, (None, True, False))
    given = {"user": user, "item": item, "rating": rating, "time": time, "weight": weight}
    if any(column is not None for column in given.values()):
        if layout in ("wide", "matrix"):
            raise PmfkitError(f"columns cannot be chosen with {option('layout', layout)}: each one is an item")
        layout = "long"
    spelling, absent = FileOptions.of(options), Missing(missing)
    if layout in ("wide", "matrix") and spelling.header is None:
        spelling = dataclasses.replace(spelling, header=layout == "wide")

    if isinstance(source, np.ndarray) and source.dtype.kind in "iufb" and layout != "long":
        if layout is None and missing is None:
            check_not_rows(source)
        return _read_long(from_dense(source, absent, implicit), {}, duplicates, absent, implicit, day_first)
    with opened(source, spelling, "ratings") as table:
        layout = "long" if table.is_matrix else layout or _layout_of(table, source, absent)
        if layout != "long":
            table = from_wide(table, Missing(missing, NOT_AVAILABLE), layout == "wide", implicit)
        return _read_long(table, given, duplicates, absent, implicit, day_first)


def _layout_of(table: Table, source: Any, missing: Missing) -> Literal["long", "wide", "matrix"]:
    if table.format == "Matrix Market array":
        return "matrix"
    is_nested_list = isinstance(source, list) and table.width > 1 and isinstance(source[0], list)
    is_grid = is_nested_list and not table.header and all(kind.is_numeric() for kind in table.sample.dtypes)
    if is_grid and (missing.given or any(is_blank(table.sample[:, column]).any() for column in (0, 1))):
        raise ambiguous_layout(table.name, "matrix")
    return "wide" if is_wide(table) else "long"


def _read_long(
    table: Table,
    given: dict[str, Any],
    duplicates: str,
    missing: Missing,
    implicit: bool | None,
    day_first: bool | None,
) -> Ratings:
    roles = Roles(table, given | ({"rating": 3} if table.is_matrix and table.width > 2 and implicit else {}))
    find_ids(roles)
    implicit = find_values(roles, implicit)
    threads = thread_count(None)
    entries = Collector(roles, missing, implicit).collect(day_first, threads)
    ordered = Ordered(entries, threads)

    notes = list(table.notes)
    rule = "sum" if implicit and duplicates == "last" else duplicates
    if entries.time_fault:
        if given.get("time") is not None or (rule == "last" and ordered.repeats_differ()):
            raise entries.time_fault
        del roles.reasons["time"]
        notes.append(f"times were not read: {entries.time_fault}")
    if len(ordered.repeats):
        if rule == "error":
            user = entries.users.values[int(ordered.offsets.searchsorted(ordered.repeats[0], "right")) - 1]
            item = entries.items.values[int(ordered.arrays["item"][ordered.repeats[0]])]
            first, second = (table.place(entries.row(entry)) for entry in ordered.first_repeat)
            raise PmfkitError(
                f"{table.name}, {second}: user {quoted(user)} and item {quoted(item)} are also at {first} "
                f"({counted(len(ordered.repeats), 'repeat')} in all): "
                f"set {option('duplicates')} to 'last' or 'mean'"
            )
        ordered.settle(rule)

    values, times = compact(ordered.arrays["rating"]), ordered.arrays.get("time")
    if times is not None and times.min() == NO_TIME:
        blank = times == NO_TIME
        notes.append(f"a blank time counts as the earliest ({counted(int(blank.sum()), 'row')})")
        times = None if blank.all() else np.where(blank, times[~blank].min() - 1, times)
    scale = float(values.min()), float(values.max())
    if implicit:
        notes.append("the rows were read as clicks or counts, not as ratings")
    elif scale[0] == scale[1] and len(values) > 1:
        notes.append(f"every rating is {scale[0]:g}, which looks like implicit data: see {option('implicit', True)}")
    if unused := roles.free():
        notes.append(f"columns not used: {listed(roles.name(column) for column in unused)}")
    order = [role for role in ("user", "item", "rating", "time", "weight") if role in roles.reasons]
    source = Source(
        name=table.name,
        format=table.format,
        columns={}
        if table.is_matrix
        else {"count" if implicit and r == "rating" else r: roles.reasons[r] for r in order},
        scale=scale,
        duplicates=len(ordered.repeats),
        duplicate_rule="the latest counts" if rule == "last" and times is not None else _OUTCOMES.get(rule, ""),
        skipped=entries.skipped,
        notes=tuple(notes),
    )
    weights, item_index = ordered.arrays.get("weight"), ordered.arrays["item"]
    return Ratings(entries.users, entries.items, ordered.offsets, item_index, values, times, weights, implicit, source)
