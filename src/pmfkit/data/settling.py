"""Reduce entries to one rating for each pair, which is called settling them, and report what reading found.

A cluster settles each stretch of users apart and adds up the findings, so it gives the same errors and notes.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pmfkit.data.collecting import Entries, Tally
from pmfkit.data.column import compact
from pmfkit.data.declarations import DECLARATIONS, MEASUREMENTS, plain_columns
from pmfkit.data.ordering import Ordered
from pmfkit.data.ratings import Ratings
from pmfkit.data.source import Source
from pmfkit.errors import PmfkitError
from pmfkit.io.cells import tidy
from pmfkit.io.columns import Roles, unless_untimed
from pmfkit.io.options import option
from pmfkit.io.terminal import counted, listed, quoted

_OUTCOMES = {"last": "the last one counts", "mean": "averaged", "sum": "counted up"}
_ENOUGH_ONES = 10  # Fewer may be a few one-star ratings.


@dataclass(frozen=True)
class Findings:
    """What settling some entries found. The findings of a table's stretches of users add up to those of the whole."""

    ratings: int
    low: float
    high: float
    repeats: int
    repeats_differ: bool
    refused: tuple[int | str, int | str, int, int] | None
    """If repeats are an error, the first one: its user, its item and its two rows of the table."""
    timed: bool
    """Whether any rating has a time."""
    blank_times: int
    bounds: int

    def __add__(self, later: Findings) -> Findings:
        return Findings(
            self.ratings + later.ratings,
            min(self.low, later.low),
            max(self.high, later.high),
            self.repeats + later.repeats,
            self.repeats_differ or later.repeats_differ,
            self.refused or later.refused,
            self.timed or later.timed,
            self.blank_times + later.blank_times,
            self.bounds + later.bounds,
        )


def settled(
    entries: Entries, rule: str, averages: bool, rows_of: Callable[[np.ndarray], np.ndarray], threads: int
) -> tuple[Ratings, Findings]:
    """Sort the entries and leave one for each pair, by `rule`.

    `averages` is as in `Rules`, and `rows_of` gives the source's rows that some entries came from.
    """
    ordered = Ordered(entries, threads)
    if averages and "replicates" not in ordered.table:
        ordered.table |= plain_columns(MEASUREMENTS, len(ordered.item_index))
    repeats = ordered.repeats
    differ = ordered.repeats_differ()
    refused = events = None
    if len(repeats) and rule == "error":
        user = entries.users.values[int(ordered.offsets.searchsorted(repeats[0], "right")) - 1]
        item = entries.items.values[int(ordered.item_index[repeats[0]])]
        first, second = rows_of(np.array(ordered.first_repeat)).tolist()
        refused = user, item, first, second
    elif len(repeats):
        events = ordered.settle(rule)

    columns = dict(ordered.table)
    values = compact(columns.pop("rating").values)
    times = columns.get("time")
    findings = Findings(
        ratings=len(values),
        low=float(values.min()),
        high=float(values.max()),
        repeats=len(repeats),
        repeats_differ=differ,
        refused=refused,
        timed=times is not None and not times.is_all_blank(),
        blank_times=0 if times is None or times.mask is None else int(times.mask.sum()),
        bounds=int(np.count_nonzero(columns["bound"].values)) if "bound" in columns else 0,
    )
    pairs = entries.users, entries.items, ordered.offsets, ordered.item_index
    return Ratings(*pairs, values, columns, repeats=events if columns else None, averaged=averages), findings


@dataclass(frozen=True)
class Rules:
    """How one table is read."""

    roles: Roles
    implicit: bool
    repeats: str
    """For a pair that comes more than once: last, mean, sum or error."""
    needs_times: bool
    """Whether the caller named the time column, so that a time that cannot be read is an error."""
    may_be_clicks: bool
    """Whether the caller left it to the data to say if it is implicit."""

    @property
    def averages(self) -> bool:
        """Whether a pair's rows are replicates, of which the mean, the number and the spread are kept."""
        return self.repeats == "mean" and not self.implicit

    def given(self, tally: Tally) -> Rules:
        """Return the rules once every row has been seen: a column of nothing but ones marks implicit data."""
        if not (self.may_be_clicks and tally.all_ones and tally.kept >= _ENOUGH_ONES):
            return self
        return dataclasses.replace(self, implicit=True, repeats="sum" if self.repeats == "last" else self.repeats)

    def source(self, tally: Tally, found: Findings) -> Source:
        """Return the record of what was read, or raise the error that the findings call for."""
        roles, table = self.roles, self.roles.table
        notes = list(table.notes)
        reasons = dict(roles.reasons)
        if tally.time_fault:
            if self.needs_times:
                raise tally.time_fault
            if self.repeats == "last" and found.repeats_differ:
                raise PmfkitError(f"{tally.time_fault}; {unless_untimed()}")
            del reasons["time"]
            notes.append(f"times were not read: {tally.time_fault}")
        if found.refused:
            user, item, first, second = found.refused
            raise PmfkitError(
                f"{table.name}, {table.place(second)}: user {quoted(user)} and item {quoted(item)} are also at "
                f"{table.place(first)} ({counted(found.repeats, 'repeat')} in all): "
                f"set {option('duplicates')} to 'last' or 'mean'"
            )
        if found.blank_times:
            notes.append(f"a blank time counts as the earliest ({counted(found.blank_times, 'row')})")
        if found.bounds:
            notes.append(f"a value with < or > is censored at its limit ({counted(found.bounds, 'rating')})")
        if self.implicit:
            advice = f": to predict their values, zeros included, set {option('implicit', False)}"
            is_guess = self.may_be_clicks and "rating" in roles
            notes.append(f"the rows were read as clicks or counts, not as ratings{advice if is_guess else ''}")
        elif found.low == found.high and found.ratings > 1:
            notes.append(
                f"every rating is {found.low:g}, which looks like implicit data: see {option('implicit', True)}"
            )
        if unused := roles.free():
            notes.append(f"columns not used: {listed(roles.name(column) for column in unused)}")
        order = [role for role in ("user", "item", "rating", *DECLARATIONS) if role in reasons]
        shown = {role: "count" if self.implicit and role == "rating" else role for role in order}
        columns = {shown[role]: reasons[role] for role in order}
        guessed = [] if table.is_matrix else [role for role in order if role in roles.guessed]
        examples = {shown[role]: text for role in guessed for text in tidy(roles.cells(roles[role])).drop_nulls()[:1]}
        by_time = self.repeats == "last" and found.timed
        return Source(
            name=table.name,
            format=table.format,
            columns={} if table.is_matrix else columns,
            examples=examples,
            scale=(found.low, found.high),
            duplicates=found.repeats,
            duplicate_rule="the latest counts" if by_time else _OUTCOMES.get(self.repeats, ""),
            skipped=dict(tally.skipped),
            notes=tuple(notes),
        )
