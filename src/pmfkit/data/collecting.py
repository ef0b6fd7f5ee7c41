"""Gather a table's parts into compact arrays, checking every cell on the way.

Parts are written straight to their place in arrays that are allocated once, so that reading takes little more
memory than its result.
"""

import itertools
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import DTypeLike

from pmfkit.data.column import Column, Columns, compact
from pmfkit.data.declarations import DECLARATIONS, OF_RATINGS_ALONE
from pmfkit.data.ids import Ids
from pmfkit.errors import PmfkitError
from pmfkit.io.cells import Missing, check_points, is_blank, read_numbers, read_values
from pmfkit.io.columns import NONE, Roles
from pmfkit.io.names import is_quantity
from pmfkit.io.options import option
from pmfkit.io.raw_ids import as_ids, check_not_rounded, integers_if_all, normalized
from pmfkit.io.table import PLAIN_ID, Kind
from pmfkit.io.times import UnreadableTimeError, are_day_numbers, quick_times, to_times
from pmfkit.threads import run

MAX_BLANK_IDS = 0.05  # More than this share is a sign of merged cells or of the wrong column.
_MAX_PLAIN_ID = 1 << 27
_EMPTY = "empty"  # The reason for leaving out a row with no user, item or rating, which is not worth reporting.


@dataclass
class Tally:
    """What became of a table's rows. Those of its stretches add up, in order, to that of the whole."""

    kept: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    first_blanks: dict[str, str] = field(default_factory=dict)
    """For the user and the item: the fault of the first row that has none."""
    time_fault: PmfkitError | None = None
    all_ones: bool = True

    def __add__(self, later: Tally) -> Tally:
        return Tally(
            kept=self.kept + later.kept,
            skipped=self.skipped + later.skipped,
            first_blanks=later.first_blanks | self.first_blanks,
            time_fault=self.time_fault or later.time_fault,
            all_ones=self.all_ones and later.all_ones,
        )

    def check(self, name: str) -> None:
        """Refuse the table called `name` if too many of its ids are blank, or if no row was kept."""
        for role in ("user", "item"):
            blanks = self.skipped[f"blank {role}"]
            if role in self.first_blanks and blanks > MAX_BLANK_IDS * (self.kept + blanks):
                more = f", here and in {blanks - 1:,} more rows" if blanks > 1 else ""
                raise PmfkitError(self.first_blanks[role] + more)
        if not self.kept:
            reasons = "".join(f"; skipped {count:,} ({why})" for why, count in self.skipped.items())
            advice = f"; to keep the zeros, set {option('implicit', False)}" if self.skipped["count of 0"] else ""
            raise PmfkitError(f"{name} holds no ratings{reasons}{advice}")


@dataclass
class Entries:
    """Ratings in the order of their source, in which a pair may come more than once."""

    users: Ids
    items: Ids
    codes: np.ndarray
    """A row of two uint32 for each entry: its user's code and its item's."""
    indexes: tuple[np.ndarray, np.ndarray]
    """For the users and for the items, the index that each code stands for."""
    table: Columns
    """The entries' "rating" and their optional columns."""
    dropped: np.ndarray
    """The table's rows that were left out, ascending."""

    def rows(self, entries: np.ndarray) -> np.ndarray:
        """Return the table's rows that some entries came from."""
        return entries + np.searchsorted(self.dropped - np.arange(len(self.dropped)), entries, "right")


class _IdCoder:
    """Gives each id a small code. A small whole number is its own code, which needs no hashing."""

    def __init__(self, codes: np.ndarray, textual: bool) -> None:
        self.codes, self.textual = codes, textual
        self.categories = pl.Categories.random()
        self.plain: list[slice] = []
        """The spans of rows whose ids are their own codes."""
        self.largest = [0]
        self.keepers: list[pl.Series] = []  # Categories last only as long as a series of their type.
        self.has_text = False

    def prepared(self, cells: pl.Series) -> pl.Series:
        """Return the cells as ids, integers or text, with null for a blank."""
        cells = cells if cells.dtype.is_integer() else as_ids(cells)
        if cells.dtype != pl.String:
            return cells
        self.has_text = True
        blank = is_blank(cells)
        return cells.set(blank, None) if blank.sum() > cells.null_count() else cells

    def put(self, rows: slice, ids: pl.Series) -> None:
        """Write the codes of `ids` at `rows`."""
        numbers = ids.to_numpy() if ids.dtype.is_integer() and ids.dtype != pl.Int128 else None
        if numbers is not None and numbers.min(initial=0) >= 0 and (top := numbers.max(initial=0)) < _MAX_PLAIN_ID:
            self.codes[rows] = numbers
            self.plain.append(rows)
            self.largest.append(int(top))
        else:
            self._put_text(rows, ids)

    def _put_text(self, rows: slice, ids: pl.Series) -> None:
        """Write the codes of `ids` at `rows`, taking them from Polars' categories of the ids as text."""
        coded = ids.cast(pl.String).cast(pl.Categorical(self.categories))
        self.keepers.append(coded.gather([0]))
        self.codes[rows] = coded.to_physical().to_numpy()

    def finish(self) -> tuple[Ids, np.ndarray]:
        """Return the distinct ids, and the index that each code stands for.

        If any id is text, all are coded as text.
        """
        if self.keepers:
            for rows in self.plain:
                self._put_text(rows, pl.Series(self.codes[rows]))
            spellings = normalized(self.categories.to_series())
            check_not_rounded(spellings)
            ids = Ids.of(integers_if_all(spellings) if self.textual or not self.has_text else spellings)
            return ids, ids.find(spellings)
        seen = np.zeros(max(self.largest) + 1, bool)
        for rows in self.plain:
            seen[self.codes[rows].astype(np.intp)] = True
        numbers = np.flatnonzero(seen)
        indexes = np.empty(len(seen), np.int32)
        indexes[numbers] = np.arange(len(numbers))
        return Ids(pl.Series(numbers, dtype=pl.Int64)), indexes


class _ColumnBuilder:
    """Takes the parts of one column, in any order and from any thread."""

    def __init__(self, size: int, dtype: DTypeLike) -> None:
        self._values = np.empty(size, dtype)
        self._precise: dict[int, np.ndarray] = {}
        """The parts that need float64, by the row where they start."""
        self._masks: dict[int, np.ndarray] = {}
        """The masks of the parts that have blanks, by the row where they start."""

    def put(self, start: int, part: Column) -> None:
        if part.values.dtype == self._values.dtype:
            self._values[start : start + len(part)] = part.values
        else:
            self._precise[start] = part.values
        if part.mask is not None:
            self._masks[start] = part.mask

    def finish(self) -> Column:
        """Return the whole column, which is float64 if any part is."""
        if self._precise:
            with np.errstate(invalid="ignore"):  # The rows of the precise parts were never written.
                self._values = self._values.astype(np.float64)
            _move_into(self._values, self._precise)
        mask = None
        if self._masks:
            mask = np.zeros(len(self._values), bool)
            _move_into(mask, self._masks)
        return Column(self._values, mask)


def _move_into(array: np.ndarray, parts: dict[int, np.ndarray]) -> None:
    """Copy each part into `array` at the row that is its key, and free it."""
    while parts:
        start, part = parts.popitem()
        array[start : start + len(part)] = part


class Collector:
    """Reads the columns that `roles` names.

    Ids and times each have a reader of their own. Every other column is read as numbers.
    """

    def __init__(self, roles: Roles, missing: Missing, implicit: bool) -> None:
        self.roles, self.table, self.missing, self.implicit = roles, roles.table, missing, implicit
        self.starts = list(itertools.accumulate(self.table.sizes, initial=0))
        size = self.starts[-1]
        self.codes = np.empty((size, 2), np.uint32)
        self.coders = {
            role: _IdCoder(self.codes[:, at], self.table.textual) for at, role in enumerate(("user", "item"))
        }
        self.builders = {"rating": _ColumnBuilder(size, np.float32)}
        for name, declared in DECLARATIONS.items():
            if name in roles:
                self.builders[name] = _ColumnBuilder(size, declared.dtype)
        self.number_roles = [role for role in self.builders if role in roles and role != "time"]
        self.bounds: dict[int, np.ndarray] = {}
        """The bounds of the parts whose ratings spell some, as "<0.4" does, by the row where they start."""
        self.dates: dict[int, pl.Series] = {}
        """Times that can only be read together, by the row where they start."""
        self.are_days = "time" in roles and are_day_numbers(roles.name(roles["time"]), roles.cells(roles["time"]))
        self.has_returns = "rating" in roles and ("rating" in roles.told or is_quantity(roles.name(roles["rating"])))
        self.types = {column: self._type(role) for role, column in roles.columns.items()}
        if "rating" in roles:
            check_points(self.table, roles["rating"], implicit)

    def _type(self, role: str) -> Kind:
        """Return the type that a text column's first cells suggest. Parsing straight to it is twice as fast."""
        kind = PLAIN_ID if role in self.coders else pl.Int64 if role == "time" else pl.Float64
        cells = self.roles.cells(self.roles[role])
        if not self.table.textual or cells.cast(kind, strict=False).count() < cells.count():
            return None
        return None if kind == pl.Float64 and self.table.decimal == "," else kind

    def collect(self, day_first: bool | None, threads: int) -> tuple[Entries, Tally]:
        """Read every part of the table. Return the rows that were kept, and what became of the others."""
        parts = run(self._read, range(len(self.table.sizes)), threads)
        gaps = {why: np.concatenate([part[why] for part in parts]) for why in (parts[0] if parts else [])}
        dropped = np.sort(np.concatenate([np.empty(0, np.int64), *gaps.values()]))
        tally = self._tally(gaps, kept=len(self.codes) - len(dropped))

        (users, user_indexes), (items, item_indexes) = run(_IdCoder.finish, list(self.coders.values()), threads)
        sizes = [size - sum(map(len, part.values())) for size, part in zip(self.table.sizes, parts, strict=True)]
        entries = Entries(
            users, items, self._without_gaps(self.codes, sizes), (user_indexes, item_indexes), {}, dropped
        )
        if self.dates:
            tally.time_fault = self._read_dates(entries, sizes, day_first)
        for name, builder in self.builders.items():
            column = builder.finish()
            mask = None if column.mask is None else self._without_gaps(column.mask, sizes)
            entries.table[name] = Column(self._without_gaps(column.values, sizes), mask)
        if self.bounds:
            entries.table["bound"] = Column(self._all_bounds(sizes, entries.table.get("bound")))
        ratings = entries.table["rating"].values
        tally.all_ones = bool((ratings[:100] == 1).all() and (ratings == 1).all())  # The first few mostly settle it.
        tally.all_ones &= entries.table.keys().isdisjoint(OF_RATINGS_ALONE)
        return entries, tally

    def _all_bounds(self, sizes: list[int], column: Column | None) -> np.ndarray:
        """Return the bound of each kept row: the one that its rating spells, or else the one in the bounds' column."""
        spelled = np.zeros(len(self.codes), np.int8)
        _move_into(spelled, self.bounds)
        spelled = self._without_gaps(spelled, sizes)
        return spelled if column is None else np.where(spelled == 0, column.values, spelled)

    def _tally(self, gaps: dict[str, np.ndarray], kept: int) -> Tally:
        """Count the rows that were left out for each reason, and word the fault of each side's first blank id."""
        skipped = Counter({why: len(rows) for why, rows in gaps.items() if why != _EMPTY})
        tally = Tally(kept, Counter(self.table.skipped) + skipped)
        for role in self.coders:
            blanks = gaps.get(f"blank {role}", np.empty(0))
            if len(blanks) and not (role == "user" and self._has_guests()):
                fault = self.table.fault(int(blanks[0]), self.roles[role], f"the {role} is blank")
                tally.first_blanks[role] = str(fault)
        return tally

    def _has_guests(self) -> bool:
        """Whether a blank user is a visitor who did not sign in. Under a merged cell, each user comes just once."""
        users = self.roles.cells(self.roles["user"])
        named = users.filter(~is_blank(users))
        return self.implicit and (bool(is_blank(users)[0]) or named.n_unique() < 0.9 * len(named))

    def _read(self, part: int) -> dict[str, np.ndarray]:
        """Check one part of the table and store its rows. Return the rows that were left out, by reason."""
        frame = self.table.load(part, self.types)
        start = self.starts[part]
        cells = {role: frame[str(column)] for role, column in self.roles.columns.items()}
        ids = {role: coder.prepared(cells[role]) for role, coder in self.coders.items()}
        numbers, bounds = self._numbers(cells, start)
        times = cells.get("time")

        keep = np.ones(frame.height, bool)
        gaps = {}
        for why, applies in self._reasons_to_skip(ids, numbers).items():
            rows = np.flatnonzero(applies & keep)
            keep[rows] = False
            gaps[why] = start + rows
        self._check_as_declared(numbers, keep, start)
        if times is not None and "rating" in numbers:
            self._check_not_shifted(numbers["rating"], times, keep, start)

        if not keep.all():
            ids = {role: series.filter(keep) for role, series in ids.items()}
            numbers = {role: array[keep] for role, array in numbers.items()}
            times = None if times is None else times.filter(keep)
        if bounds is not None:
            self.bounds[start] = bounds[keep]
        if keep.any():
            self._store(start, ids, numbers)
            if times is not None:
                self._store_times(start, times)
        return gaps

    def _numbers(self, cells: dict[str, pl.Series], start: int) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
        """Read one part of each column of numbers, with NaN for a blank. Also return the ratings' bounds, if any."""
        numbers, bounds = {}, None
        for role in self.number_roles:
            part = self.table, self.roles[role], cells[role], start
            if role == "rating":
                numbers[role], bounds = read_values(*part, self.missing, are_counts=self.implicit)
            else:
                numbers[role] = read_numbers(*part, Missing(None))
                if (plain := DECLARATIONS[role].plain) is not None:
                    numbers[role] = np.nan_to_num(numbers[role], nan=plain)
            self._check_range(role, numbers[role], start)
        return numbers, bounds

    def _check_range(self, role: str, numbers: np.ndarray, start: int) -> None:
        """Refuse a weight or a count that is negative, or too large for float32."""
        is_count = role == "rating" and self.implicit
        if role == "weight" or is_count:
            low = -1e38 if is_count and self.has_returns else 0
            for row in np.flatnonzero((numbers < low) | (numbers > 1e38))[:1]:
                problem = f"must be from 0 to 1e38, not {numbers[row]:g}"
                problem = f"a count {problem}{self._advice_on_counts()}" if is_count else f"a weight {problem}"
                raise self.table.fault(start + row, self.roles[role], problem)

    def _advice_on_counts(self) -> str:
        """Return the options that would make sense of a value that cannot be a count."""
        advice = f"; if the values are ratings or measurements, set {option('implicit', False)}"
        if not self.table.is_matrix:
            advice += f"; if it is a return, set {option('rating', self.roles.key(self.roles['rating']))} and "
            advice += f"{option('implicit', True)}; to count each row once, set {option('rating', NONE)}"
        return advice

    def _reasons_to_skip(self, ids: dict[str, pl.Series], numbers: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return, for each reason to leave a row out, which rows it applies to. The first that applies is counted."""
        no_user, no_item = ids["user"].is_null().to_numpy(), ids["item"].is_null().to_numpy()
        reasons = {_EMPTY: no_user & no_item}
        if "rating" in numbers:
            no_rating = np.isnan(numbers["rating"])
            reasons[_EMPTY] &= no_rating
            reasons["blank or missing rating" if self.missing.given else "blank rating"] = no_rating
            if self.implicit:
                reasons["count of 0"] = numbers["rating"] == 0
        reasons |= {"blank user": no_user, "blank item": no_item}
        if "weight" in numbers:
            reasons["weight of 0"] = numbers["weight"].astype(np.float32) == 0
        return reasons

    def _check_as_declared(self, numbers: dict[str, np.ndarray], keep: np.ndarray, start: int) -> None:
        """Refuse a blank or a value in a row that is kept, if its column's declaration does not allow it."""
        for name, declared in DECLARATIONS.items():
            if name in numbers and not declared.may_be_blank:
                for row in np.flatnonzero(keep & np.isnan(numbers[name]))[:1]:
                    raise self.table.fault(start + row, self.roles[name], f"the {name} is blank")
            if name in numbers and declared.allows is not None:
                for row in np.flatnonzero(keep & ~np.isnan(numbers[name]) & ~declared.allows(numbers[name]))[:1]:
                    problem = f"the {name} must be {declared.rule}, not {numbers[name][row]:g}"
                    raise self.table.fault(start + row, self.roles[name], problem)

    def _check_not_shifted(self, ratings: np.ndarray, times: pl.Series, keep: np.ndarray, start: int) -> None:
        """Refuse a line of text that has lost a cell, so that its time stands where its rating should."""
        if not (self.table.textual and times.has_nulls()):
            return
        untimed = times.is_null().to_numpy()
        largest = ratings[keep & ~untimed].max(initial=0)
        for row in np.flatnonzero(keep & untimed & (ratings >= max(1e8, 1000 * largest)))[:1]:
            problem = "this looks like the row's time: is a cell missing?"
            raise self.table.fault(start + row, self.roles["rating"], problem)

    def _store(self, start: int, ids: dict[str, pl.Series], numbers: dict[str, np.ndarray]) -> None:
        """Store the ids and the numbers of a part's kept rows. With no column of ratings, each row counts as 1."""
        size = len(ids["user"])
        for role, coder in self.coders.items():
            coder.put(slice(start, start + size), ids[role])
        ratings = compact(numbers["rating"]) if "rating" in numbers else np.ones(size, np.float32)
        self.builders["rating"].put(start, Column(ratings))
        for name, declared in DECLARATIONS.items():
            if name in numbers:
                mask = np.isnan(numbers[name])
                values = np.where(mask, 0, numbers[name]) if mask.any() else numbers[name]
                self.builders[name].put(start, Column(values.astype(declared.dtype), mask))

    def _store_times(self, start: int, cells: pl.Series) -> None:
        """Store a part's times, or keep its cells for `_read_dates` if their meaning depends on the other parts."""
        if self.are_days or (times := quick_times(cells)) is None:
            self.dates[start] = cells.cast(pl.String)
        else:
            self.builders["time"].put(start, Column.of(times))

    def _read_dates(self, entries: Entries, sizes: list[int], day_first: bool | None) -> PmfkitError | None:
        """Read the times that were kept as text. If one cannot be read, drop the column and return the fault."""
        starts = sorted(self.dates)
        edges = list(itertools.accumulate((len(self.dates[start]) for start in starts), initial=0))
        try:
            times = to_times(pl.concat([self.dates[start] for start in starts]), day_first, self.are_days)
        except UnreadableTimeError as error:
            at = int(np.searchsorted(edges, error.row, "right")) - 1
            entry = sum(sizes[: self.starts.index(starts[at])]) + error.row - edges[at]
            del self.builders["time"]
            return self.table.fault(int(entries.rows(np.array(entry))), self.roles["time"], error.problem)
        for start, (low, high) in zip(starts, itertools.pairwise(edges), strict=True):
            self.builders["time"].put(start, Column.of(times[low:high]))
        return None

    def _without_gaps(self, array: np.ndarray, sizes: list[int]) -> np.ndarray:
        """Return `array` without the room that skipped rows left at the end of each part."""
        end = 0
        for start, size in zip(self.starts, sizes, strict=False):
            if start != end:
                array[end : end + size] = array[start : start + size]
            end += size
        return array[:end]
