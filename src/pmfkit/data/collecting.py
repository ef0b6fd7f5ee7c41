"""Gather a table's parts into compact arrays, checking every cell on the way.

Parts are written straight to their place in arrays that are allocated once, so that reading takes little more
memory than its result.
"""

import itertools
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from pmfkit.data.ids import Ids
from pmfkit.data.repeats import compact
from pmfkit.errors import PmfkitError
from pmfkit.io.cells import Missing, check_points, is_blank, read_numbers
from pmfkit.io.clock import NO_TIME
from pmfkit.io.columns import NONE, Roles
from pmfkit.io.names import is_quantity
from pmfkit.io.options import option
from pmfkit.io.raw_ids import as_ids, check_not_rounded, integers_if_all, normalized
from pmfkit.io.table import PLAIN_ID, Kind
from pmfkit.io.times import UnreadableTimeError, are_day_numbers, quick_times, to_times
from pmfkit.threads import run

MAX_BLANK_IDS = 0.05  # More than this share is a sign of merged cells or of the wrong column.
_MAX_PLAIN_ID = 1 << 27


@dataclass
class Tally:
    """What became of a table's rows. Those of its stretches add up, in order, to that of the whole."""

    kept: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    first_blanks: dict[str, str] = field(default_factory=dict)
    """For the user and the item: the fault of the first row that has none."""
    time_fault: PmfkitError | None = None
    all_ones: bool = True

    def __add__(self, later: "Tally") -> "Tally":
        blanks, fault = later.first_blanks | self.first_blanks, self.time_fault or later.time_fault
        ones = self.all_ones and later.all_ones
        return Tally(self.kept + later.kept, self.skipped + later.skipped, blanks, fault, ones)

    def check(self, name: str) -> None:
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
    arrays: dict[str, np.ndarray]
    """The rating, and the weight and the time if there are any."""
    dropped: np.ndarray
    """The table's rows that were left out, ascending."""

    def rows(self, entries: np.ndarray) -> np.ndarray:
        """The table's rows that some entries came from."""
        return entries + np.searchsorted(self.dropped - np.arange(len(self.dropped)), entries, "right")


class _IdCoder:
    """Gives each id a small code. A small whole number is its own code, which needs no hashing."""

    def __init__(self, codes: np.ndarray, textual: bool) -> None:
        self.codes, self.textual = codes, textual
        self.categories = pl.Categories.random()
        self.plain: list[slice] = []
        self.largest = [0]
        self.keepers: list[pl.Series] = []  # Categories last only as long as a series of their type.
        self.has_text = False

    def prepared(self, cells: pl.Series) -> pl.Series:
        """Ids as integers or text, with null for a blank."""
        cells = cells if cells.dtype.is_integer() else as_ids(cells)
        if cells.dtype != pl.String:
            return cells
        self.has_text = True
        blank = is_blank(cells)
        return cells.set(blank, None) if blank.sum() > cells.null_count() else cells

    def put(self, rows: slice, ids: pl.Series) -> None:
        numbers = ids.to_numpy() if ids.dtype.is_integer() and ids.dtype != pl.Int128 else None
        if numbers is not None and numbers.min(initial=0) >= 0 and (top := numbers.max(initial=0)) < _MAX_PLAIN_ID:
            self.codes[rows] = numbers
            self.plain.append(rows)
            self.largest.append(int(top))
        else:
            self._put_text(rows, ids)

    def _put_text(self, rows: slice, ids: pl.Series) -> None:
        coded = ids.cast(pl.String).cast(pl.Categorical(self.categories))
        self.keepers.append(coded.gather([0]))
        self.codes[rows] = coded.to_physical().to_numpy()

    def finish(self) -> tuple[Ids, np.ndarray]:
        """The ids, and the index of each code."""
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
        numbers, indexes = np.flatnonzero(seen), np.empty(len(seen), np.int32)
        indexes[numbers] = np.arange(len(numbers))
        return Ids(pl.Series(numbers, dtype=pl.Int64)), indexes


class Collector:
    """Reads the columns that `roles` names."""

    def __init__(self, roles: Roles, missing: Missing, implicit: bool) -> None:
        self.roles, self.table, self.missing, self.implicit = roles, roles.table, missing, implicit
        self.starts = list(itertools.accumulate(self.table.sizes, initial=0))
        self.codes = np.empty((self.starts[-1], 2), np.uint32)
        self.coders = {
            role: _IdCoder(self.codes[:, at], self.table.textual) for at, role in enumerate(("user", "item"))
        }
        kinds = {"rating": np.float32, "weight": np.float32, "time": np.int64}
        self.arrays = {
            role: np.empty(len(self.codes), kind) for role, kind in kinds.items() if role in roles or role == "rating"
        }
        self.precise: dict[str, dict[int, np.ndarray]] = {"rating": {}, "time": {}}
        """Ratings that float32 cannot hold and times that int64 cannot, by the row where they start."""
        self.dates: dict[int, pl.Series] = {}
        """Times that can only be read together, by the row where they start."""
        self.are_days = "time" in roles and are_day_numbers(roles.name(roles["time"]), roles.cells(roles["time"]))
        self.has_returns = "rating" in roles and ("rating" in roles.told or is_quantity(roles.name(roles["rating"])))
        self.types = {column: self._type(role) for role, column in roles.columns.items()}
        if "rating" in roles:
            check_points(self.table, roles["rating"], implicit)

    def _type(self, role: str) -> Kind:
        """The type that a text column's first cells suggest. Parsing straight to it is twice as fast."""
        kind = {"rating": pl.Float64, "weight": pl.Float64, "time": pl.Int64}.get(role, PLAIN_ID)
        cells = self.roles.cells(self.roles[role])
        if not self.table.textual or cells.cast(kind, strict=False).count() < cells.count():
            return None
        return None if kind == pl.Float64 and self.table.decimal == "," else kind

    def collect(self, day_first: bool | None, threads: int) -> tuple[Entries, Tally]:
        parts = run(self._read, range(len(self.table.sizes)), threads)
        gaps = {why: np.concatenate([part[why] for part in parts]) for why in (parts[0] if parts else [])}
        skipped = Counter(self.table.skipped) + Counter({why: len(rows) for why, rows in gaps.items() if why})
        dropped = np.sort(np.concatenate([np.empty(0, np.int64), *gaps.values()]))
        tally = Tally(len(self.codes) - len(dropped), skipped)
        for role in self.coders:
            blanks = gaps.get(f"blank {role}", dropped[:0])
            for row in blanks[: 0 if role == "user" and len(blanks) and self._has_guests() else 1]:
                tally.first_blanks[role] = str(self.table.fault(int(row), self.roles[role], f"the {role} is blank"))

        (users, user_indexes), (items, item_indexes) = run(_IdCoder.finish, list(self.coders.values()), threads)
        entries = Entries(users, items, self.codes, (user_indexes, item_indexes), self.arrays, dropped)
        sizes = [size - sum(map(len, part.values())) for size, part in zip(self.table.sizes, parts, strict=True)]
        if self.dates:
            tally.time_fault = self._read_dates(entries, sizes, day_first)
        self._add_precise_parts()
        entries.codes = self._closed(self.codes, sizes)
        entries.arrays = {role: self._closed(array, sizes) for role, array in self.arrays.items()}
        tally.all_ones = all((values == 1).all() for values in np.split(entries.arrays["rating"], [100]))
        return entries, tally

    def _put(self, role: str, rows: slice, values: np.ndarray) -> None:
        """Store the values of these rows, or keep them aside if they need float64."""
        if values.dtype == self.arrays[role].dtype:
            self.arrays[role][rows] = values
        else:
            self.precise[role][rows.start] = values

    def _add_precise_parts(self) -> None:
        for role, parts in self.precise.items():
            if parts and role in self.arrays:
                with np.errstate(invalid="ignore"):  # The places of the precise parts were never written.
                    self.arrays[role] = self.arrays[role].astype(np.float64)
                while parts:
                    start, values = parts.popitem()
                    self.arrays[role][start : start + len(values)] = values

    def _has_guests(self) -> bool:
        """Whether a blank user is a visitor who did not sign in. Under a merged cell, each user comes just once."""
        users = self.roles.cells(self.roles["user"])
        named = users.filter(~is_blank(users))
        return self.implicit and (bool(is_blank(users)[0]) or named.n_unique() < 0.9 * len(named))

    def _read(self, part: int) -> dict[str, np.ndarray]:
        """Put one part in its place. Returns the rows left out for each reason; empty rows need none."""
        frame, start = self.table.load(part, self.types), self.starts[part]
        cells = {role: frame[str(column)] for role, column in self.roles.columns.items()}
        ids = {role: coder.prepared(cells[role]) for role, coder in self.coders.items()}
        numbers = {role: self._numbers(role, cells[role], start) for role in ("rating", "weight") if role in cells}

        tests = {"": (ids["user"].is_null() & ids["item"].is_null()).to_numpy()}
        if "rating" in numbers:
            tests[""] = tests[""] & (blank := np.isnan(numbers["rating"]))
            tests["blank or missing rating" if self.missing.given else "blank rating"] = blank
            if self.implicit:
                tests["count of 0"] = numbers["rating"] == 0
        tests |= {f"blank {role}": series.is_null().to_numpy() for role, series in ids.items()}
        if "weight" in numbers:
            tests["weight of 0"] = numbers["weight"].astype(np.float32) == 0
        keep, gaps = np.ones(frame.height, bool), {}
        for why, test in tests.items():
            gaps[why] = start + np.flatnonzero(test & keep)
            keep[gaps[why] - start] = False
        if "weight" in numbers:
            for row in np.flatnonzero(keep & np.isnan(numbers["weight"]))[:1]:
                raise self.table.fault(start + row, self.roles["weight"], "the weight is blank")

        if "time" in cells and "rating" in numbers and self.table.textual and cells["time"].has_nulls():
            untimed = cells["time"].is_null().to_numpy()
            largest = numbers["rating"][keep & ~untimed].max(initial=0)
            shifted = keep & untimed & (numbers["rating"] >= max(1e8, 1000 * largest))
            for row in np.flatnonzero(shifted)[:1]:
                raise self.table.fault(
                    start + row, self.roles["rating"], "this looks like the row's time: is a cell missing?"
                )

        columns: dict[str, Any] = cells | ids | numbers
        if not keep.all():
            columns = {role: c[keep] if role in numbers else c.filter(keep) for role, c in columns.items()}
        if keep.any():
            self._store(slice(start, start + len(columns["user"])), columns)
        return gaps

    def _store(self, rows: slice, columns: dict[str, Any]) -> None:
        for role, coder in self.coders.items():
            coder.put(rows, columns[role])
        self._put("rating", rows, compact(columns.get("rating", np.ones(1))))
        if "weight" in columns:
            self.arrays["weight"][rows] = columns["weight"]
        if "time" in columns:
            if self.are_days or (times := quick_times(columns["time"])) is None:
                self.dates[rows.start] = columns["time"].cast(pl.String)
            else:
                self._put("time", rows, times.fill_null(NO_TIME).to_numpy())

    def _numbers(self, role: str, cells: pl.Series, start: int) -> np.ndarray:
        column = self.roles[role]
        numbers = read_numbers(self.table, column, cells, start, self.missing if role == "rating" else Missing(None))
        if role == "weight" or self.implicit:
            low = -1e38 if role == "rating" and self.has_returns else 0
            for row in np.flatnonzero((numbers < low) | (numbers > 1e38))[:1]:
                problem = f"must be from 0 to 1e38, not {numbers[row]:g}"
                if role == "rating":
                    problem += f"; if the values are ratings or measurements, set {option('implicit', False)}"
                if role == "rating" and not self.table.is_matrix:
                    problem += f"; if it is a return, set {option('rating', self.roles.key(column))} and "
                    problem += f"{option('implicit', True)}; to count each row once, set {option('rating', NONE)}"
                raise self.table.fault(start + row, column, f"a {role.replace('rating', 'count')} {problem}")
        return numbers

    def _read_dates(self, entries: Entries, sizes: list[int], day_first: bool | None) -> PmfkitError | None:
        starts = sorted(self.dates)
        edges = list(itertools.accumulate((len(self.dates[start]) for start in starts), initial=0))
        try:
            times = to_times(pl.concat([self.dates[start] for start in starts]), day_first, self.are_days)
        except UnreadableTimeError as error:
            at = int(np.searchsorted(edges, error.row, "right")) - 1
            entry = sum(sizes[: self.starts.index(starts[at])]) + error.row - edges[at]
            del self.arrays["time"]
            return self.table.fault(int(entries.rows(np.array(entry))), self.roles["time"], error.problem)
        for start, (low, high) in zip(starts, itertools.pairwise(edges), strict=True):
            self._put("time", slice(start, start + high - low), times[low:high].fill_null(NO_TIME).to_numpy())
        return None

    def _closed(self, array: np.ndarray, sizes: list[int]) -> np.ndarray:
        """`array` without the room that skipped rows left at the end of each part."""
        end = 0
        for start, size in zip(self.starts, sizes, strict=False):
            if start != end:
                array[end : end + size] = array[start : start + size]
            end += size
        return array[:end]
