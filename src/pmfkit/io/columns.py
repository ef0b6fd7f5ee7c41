"""Decide which column plays which role: as told, else by name, else by position. Doubt is an error."""

import numbers
from collections.abc import Mapping

import numpy as np
import polars as pl

from pmfkit.errors import PmfkitError, warn
from pmfkit.io import names
from pmfkit.io.cells import numeric_share, to_limits, to_numbers
from pmfkit.io.options import option
from pmfkit.io.table import Table
from pmfkit.io.terminal import listed, quoted
from pmfkit.io.times import looks_like_dates, looks_like_timestamps

Column = str | int
"""A column's name, or its number counted from 1."""
NONE = "none"
"""Given for a role's column, it says that there is none."""
_REQUIRED = "user", "item", "event", "id", "title"  # For these roles, "none" is only a column's name.


class Roles:
    """The column of a table that plays each role found so far, such as "user" or "rating", and the reason for it."""

    def __init__(self, table: Table, given: Mapping[str, Column | None]) -> None:
        """Start with the columns that the caller has `given`, by role. None leaves a role open."""
        self.table = table
        self.columns: dict[str, int] = {}
        self.reasons: dict[str, str] = {}
        if table.width < 2:
            raise PmfkitError(f"{table.name} " + ("has only one column" if table.width else "is empty"))
        self.absent: set[str] = set()
        """The roles that the caller says have no column."""
        for role, column in given.items():
            if role not in _REQUIRED and str(column) == NONE and NONE not in (table.header or []):
                self.absent.add(role)
            elif column is not None:
                self.assign(role, self.lookup(role, column), "as told")
        self.told = set(self.columns)
        """The roles whose columns the caller gave."""
        self.guessed: set[str] = set()
        """The roles that were filled by position."""

    def __contains__(self, role: str) -> bool:
        return role in self.columns

    def __getitem__(self, role: str) -> int:
        return self.columns[role]

    def assign(self, role: str, column: int, reason: str) -> None:
        for other, taken in self.columns.items():
            if taken == column:
                raise PmfkitError(f"{self.table.label(column)} cannot be both the {other} and the {role} column")
        self.columns[role] = column
        self.reasons[role] = f"{self.table.label(column)} ({reason})"

    def guess(self, role: str, column: int) -> None:
        """Give `role` to `column` on the evidence of its position alone."""
        self.assign(role, column, "by position")
        self.guessed.add(role)

    def is_open(self, role: str) -> bool:
        """Tell whether `role` has no column yet, and the caller has not said that it has none."""
        return role not in self.columns and role not in self.absent

    def name(self, column: int) -> str:
        return self.table.header[column] if self.table.header else f"column {column + 1}"

    def key(self, column: int) -> Column:
        """Return the name or the number by which the user would give `column` in an option."""
        if self.table.header and self.name(column).isidentifier():
            return self.name(column)
        return self.table.number(column)

    def cells(self, column: int) -> pl.Series:
        """Return the cells of `column` in the table's sample of first rows."""
        return self.table.sample[:, column]

    def free(self) -> list[int]:
        """Return the columns that have no role, apart from a frame's row numbers."""
        return [c for c in range(self.table.width) if c not in self.columns.values() and not self._is_row_number(c)]

    def _is_row_number(self, column: int) -> bool:
        cells = self.cells(column)
        return names.is_index(self.name(column)) and (
            not cells.count() or (numeric_share(cells) == 1 and cells.is_unique().all())
        )

    def doubt(self, role: str, candidates: list[int] | None = None, advice: str = "") -> PmfkitError:
        """Make the error for a role whose column cannot be told. It lists `candidates`, and ends with `advice`."""
        table = self.table
        name = "rating" if role == "count" else role
        if table.header:
            choices = f"one of {listed(self.name(column) for column in candidates or range(table.width))}"
        else:
            choices = f"a number from 1 to {table.width}"
            choices += f" (the first row is {listed(table.sample.row(0))})" if table.sample.height else ""
        return PmfkitError(
            f"{table.name}: cannot tell which column is the {role}: set {option(name)} to {choices}{advice}"
        )

    def lookup(self, role: str, column: Column) -> int:
        """Find the column that the caller gave for `role`: by its exact name, a like name, or its number from 1."""
        if isinstance(column, bool) or not isinstance(column, str | numbers.Integral):
            raise PmfkitError(f"{option(role)} takes a column's name or number, not {quoted(repr(column))}")
        header = self.table.header or []
        text = str(column)
        exact = [at for at, name in enumerate(header) if name == text]
        alike = [at for at, name in enumerate(header) if "".join(names.words(name)) == "".join(names.words(text))]
        if len(exact or alike) == 1:
            return (exact or alike)[0]
        if (isinstance(column, numbers.Integral) or text.isdecimal()) and 1 <= int(column) <= self.table.width:
            return (int(column) - 1 + self.table.uncounted) % self.table.width
        choices = f"one of {listed(header)}, or " if header else ""
        raise PmfkitError(
            f"{self.table.name} has {'more than one' if alike else 'no'} column {quoted(column)}: "
            f"set {option(role)} to {choices}a number from 1 to {self.table.width}"
        )

    def named(self, meaning: str) -> list[int]:
        """Return the columns with no role whose names most surely mean `meaning`. Several are returned in a tie."""
        free = [column for column in range(len(self.table.header or [])) if column not in self.columns.values()]
        ranks = {c: rank for c in free if (rank := names.closeness(self.name(c), meaning)) is not None}
        if meaning in ("rating", "count"):  # A column "note" or "label" may well hold words.
            ranks = {c: rank for c, rank in ranks.items() if rank < 4 or numeric_share(self.cells(c)) >= 0.5}
        best = min(ranks.values(), default=None)
        return [column for column, rank in ranks.items() if rank == best]

    def by_name(self, role: str, meaning: str | None = None) -> bool:
        """Fill `role` by name if it is still open, and say whether that was done."""
        found = self.named(meaning or role) if self.is_open(role) else []
        if len(found) > 1:
            raise self.doubt(role, found)
        if found:
            self.assign(role, found[0], "by name")
        return bool(found)


def find_ids(roles: Roles) -> None:
    """Assign the user and the item columns: by name, or else by position among those that can hold ids."""
    for role in ("user", "item"):
        roles.by_name(role)
    open_roles = [role for role in ("user", "item") if role not in roles]
    if not open_roles:
        return
    taken = [column for meaning in ("rating", "count", "time", "weight") for column in roles.named(meaning)]
    free = [c for c in roles.free() if c not in taken and not looks_like_dates(roles.cells(c))]
    if roles.table.header:
        has_rating = "rating" in roles or roles.named("rating") or roles.named("count")
        spare = [c for c in free[len(open_roles) :] if not looks_like_timestamps(roles.cells(c))]
        # One spare column may be an unnamed rating. With more, position proves nothing, so the names must say "id".
        if len(spare) > (0 if has_rating else 1):
            free = [c for c in free if names.is_id(roles.name(c)) and names.words(roles.name(c)) != ["id"]]
            free = free if len(free) == len(open_roles) else []
    for index, role in enumerate(open_roles):
        if index >= len(free) or _has_fractions(roles.cells(free[index])):
            raise roles.doubt(role, advice=_wide_advice(roles))
        roles.guess(role, free[index])


def find_values(roles: Roles, implicit: bool | None) -> bool:
    """Assign the rating's column and the optional ones, where there are any. Return whether the data is implicit."""
    if roles.is_open("time"):
        find_time(roles)
    is_count = False
    for meaning in ("count", "rating") if implicit else ("rating", "count"):
        is_count |= roles.by_name("rating", meaning) and meaning == "count"
    if roles.is_open("rating"):
        if candidates := _unnamed_values(roles):
            _guess_rating(roles, candidates, bool(implicit))
        elif roles.is_open("weight"):  # With nothing to weigh, it is the strength of the tie, as in a graph's edges.
            is_count = roles.by_name("rating", "weight")
    roles.by_name("weight")
    if "rating" not in roles and implicit is False:
        raise roles.doubt("rating", advice=f"; if there is none, set {option('implicit', True)}")
    implicit = (is_count or "rating" not in roles) if implicit is None else implicit
    if not implicit and roles.name(roles["rating"]) == "rating":
        _find_written_columns(roles)
    if ("replicates" in roles) != ("spread" in roles):
        raise PmfkitError(f"{option('replicates')} and {option('spread')} go together: name both columns, or neither")
    return implicit


def _find_written_columns(roles: Roles) -> None:
    """Assign the columns that `Ratings.to_frame` writes for bounds and for replicates.

    Their names are common words, so they count only as that writes them: spelled so, and with numbers that fit.
    """
    free = {roles.name(column): column for column in roles.free()}

    def fits(role: str) -> bool:
        cells = roles.cells(free[role])
        are_sides = to_numbers(cells).drop_nulls().is_in([-1.0, 0.0, 1.0]).all()
        return numeric_share(cells, with_bounds=False) == 1 and (are_sides or role != "bound")

    for group in ["bound"], ["replicates", "spread"]:
        if all(role in free and roles.is_open(role) and fits(role) for role in group):
            for role in group:
                roles.assign(role, free[role], "by name")


def find_time(roles: Roles) -> None:
    """Assign the time column, if exactly one is named as a time or, failing that, holds dates or timestamps."""
    values = roles.named("rating") + roles.named("count")
    free = [c for c in roles.free() if not names.is_id(roles.name(c)) and c not in values]
    named = roles.named("time")
    found = named or [c for c in free if looks_like_dates(roles.cells(c)) or looks_like_timestamps(roles.cells(c))]
    for words in names.EVENT_TIME_WORDS:
        found = [c for c in found if words & set(names.words(roles.name(c)))] or found
    if len(found) == 1:
        roles.assign("time", found[0], "by name" if named else "by its values")


def unless_untimed() -> str:
    """Return the advice for a column that was taken for the times, and cannot be read as such."""
    return f"if the column holds no times, set {option('time', NONE)}"


def _unnamed_values(roles: Roles) -> list[int]:
    """Return the columns that may be the rating, though their names do not say so."""
    others = roles.named("weight") + roles.named("time")
    candidates = []
    for column in roles.free():
        cells = roles.cells(column)
        may_be_filled = cells.count() or roles.table.header or sum(roles.table.sizes) > len(cells)
        if not may_be_filled or column in others:
            continue
        if not (names.is_description(roles.name(column)) or looks_like_dates(cells) or looks_like_timestamps(cells)):
            candidates.append(column)
    return candidates


def _guess_rating(roles: Roles, free: list[int], implicit: bool) -> None:
    """Choose the rating among the `free` columns by position, if only one of them is plausible.

    Otherwise that is an error, or for implicit data at most a warning, since each row can then count once.
    """
    table = roles.table
    numeric = [column for column in free if numeric_share(roles.cells(column)) >= 0.5]
    codes = [column for column in numeric if table.width > 3 and looks_like_ids(to_limits(roles.cells(column)))]
    likely = [column for column in numeric if column not in codes and not names.is_measure(roles.name(column))]
    if table.header:
        sure = len(likely) == 1 and (implicit or len(free) == 1)
    else:
        small = [c for c in numeric if (to_limits(roles.cells(c)).abs() <= 10).all()]
        sure = free[:1] in (likely, small) or (len(free) == 1 and not codes and not implicit)
    unless = f"if there is none, set {option('rating', NONE)}"
    if sure:
        roles.guess("rating", (likely or free)[0] if table.header else free[0])
    elif not implicit:
        ids = f"; {table.label(codes[0])} looks like ids" if codes else ""
        raise roles.doubt(
            "rating", free, f"{ids}; {unless}; for counts, add {option('implicit', True)}{_wide_advice(roles)}"
        )
    elif likely:
        warn(f"{roles.doubt('count', likely)}, or each row counts once; {unless}")


def looks_like_ids(numbers: pl.Series) -> bool:
    """Whether numbers are whole and large, without the long tail that counts have."""
    values = numbers.drop_nulls().drop_nans().to_numpy()
    return len(values) >= 10 and not (values % 1).any() and max(100, values.mean() / 1.5) < np.median(values)


def _has_fractions(cells: pl.Series) -> bool:
    return numeric_share(cells) == 1 and bool((to_limits(cells) % 1).is_between(0, 1, "none").fill_null(False).any())


def _wide_advice(roles: Roles) -> str:
    """Return advice that names the layout for a table whose columns are items, or nothing if it is no such table."""
    table = roles.table
    first = roles.cells(0).drop_nulls()
    if roles.told or sum(numeric_share(roles.cells(column)) >= 0.5 for column in roles.free()[:20]) < 2:
        return ""
    numbers = to_numbers(first)
    has_ids = numeric_share(first) < 0.5 or (first.is_unique().all() and (numbers.diff() > 0).all() and len(first) > 3)
    if table.header and (has_ids or names.is_known(table.header[0]) or names.is_index(table.header[0])):
        return f"; if each column is an item, set {option('layout', 'wide')}"
    if has_ids and not table.header and looks_like_ids(pl.concat(map(to_numbers, table.sample[:, 1:20]))):
        return f"; if each row is a user and then that user's items, set {option('layout', 'lists')}"
    if has_ids:
        return (
            f"; if each column after the first is an item, set {option('layout', 'wide')} and {option('header', False)}"
        )
    header = f" and {option('header', True)}" if table.header else ""
    return f"; if each column is an item, set {option('layout', 'matrix')}{header}"
