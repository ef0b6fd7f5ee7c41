"""Read the tables that go with ratings: pairs to predict, titles, and features."""

import contextlib
import dataclasses
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import polars as pl

from pmfkit.data.ratings import Ratings
from pmfkit.errors import PmfkitError
from pmfkit.io import names
from pmfkit.io.cells import (
    INEQUALITY,
    NOT_AVAILABLE,
    Missing,
    MissingValues,
    is_blank,
    numeric_share,
    read_numbers,
    read_values,
    tidy,
)
from pmfkit.io.columns import NONE, Column, Roles, find_ids, find_time, unless_untimed
from pmfkit.io.formats import opened
from pmfkit.io.given_times import read_times
from pmfkit.io.options import FormatOptions, check_choice, flag_prefix, option
from pmfkit.io.raw_ids import as_ids, check_not_rounded, integers_if_all, normalized
from pmfkit.io.table import Table
from pmfkit.io.terminal import quoted
from pmfkit.io.times import UnreadableTimeError, looks_like_dates, to_times


def read_pairs(
    source: object,
    *,
    user: Column | None = None,
    item: Column | None = None,
    time: Column | None = NONE,
    day_first: bool | None = None,
    **options: object,
) -> pl.DataFrame:
    """Read a frame of the columns user and item, in the source's order and with repeats. Other columns are ignored.

    A `time` column is added, with null for a blank, if it is named or, with `time=None`, if one is found.
    """
    check_choice("day_first", day_first, (None, True, False))
    if isinstance(source, Ratings):
        if any(value is not None for value in (user, item, *options.values())):
            raise PmfkitError("options cannot apply to Ratings, which are read already: pass them with their source")
        has_time = time != NONE and "time" in source.columns
        return source.to_frame().select(["user", "item", "time"] if has_time else ["user", "item"])
    layout = options.pop("layout", None)
    check_choice("layout", layout, (None, "long", "lists"))
    with opened(source, dataclasses.replace(FormatOptions.of(options), as_lists=layout == "lists"), "ratings") as table:
        roles = Roles(table, {"user": user, "item": item, "time": None if time == NONE else time})
        find_ids(roles)
        if time is None and layout != "lists":
            find_time(roles)
        frame, rows = _filled_rows(table, [roles[role] for role in ("user", "item", "time") if role in roles])
        pairs = pl.DataFrame({role: _ids(roles, role, frame, rows) for role in ("user", "item")})
        if "time" not in roles:
            return pairs
        try:
            return pairs.with_columns(time=read_times(frame[:, 2], roles.name(roles["time"]), day_first))
        except UnreadableTimeError as error:
            problem = error.problem if "time" in roles.told else f"{error.problem}; {unless_untimed()}"
            raise table.fault(int(rows[error.row]), roles["time"], problem) from None


def read_titles(
    source: object, *, item: Column | None = None, title: Column | None = None, **options: object
) -> pl.DataFrame:
    """Read a frame of the columns item and title, with one row for each item that has a title: its last."""
    with flag_prefix("items-"), opened(source, FormatOptions.of(options), "items") as table:
        roles = Roles(table, {"item": item, "title": title})
        _find_key(roles, "item", "item")
        if "title" not in roles:
            _find_title(roles)
        frame, rows = _filled_rows(table, [roles["item"], roles["title"]])
        if table.overflows and roles["title"] != table.width - 1:
            raise table.overflows[0]
        titles = pl.DataFrame({"item": _ids(roles, "item", frame, rows), "title": normalized(tidy(frame[:, 1]))})
        if titles["title"].is_null().all():
            raise PmfkitError(f"{table.name} has no titles in {table.label(roles['title'])}")
        return titles.drop_nulls().unique("item", keep="last", maintain_order=True)


def read_features(
    source: object,
    *,
    id: Column | None = None,
    side: str | None = None,
    categories: Sequence[Column] = (),
    missing: MissingValues = None,
    bounds: bool = False,
    **options: object,
) -> pl.DataFrame:
    """Read a frame of features: the id, then every other column as Float64 or String, with null for a missing cell.

    `side`, "user" or "item", helps to find the id where it is not the first column. `categories` are columns
    to keep as text though they hold numbers, as those named like `region_id` are. A list becomes `a|b`.
    A date becomes days since 1970, and with a `side` so does text that spells one. With `bounds`, a column of numbers
    may have cells such as "<0.4", and is then given as text that `complete` reads.
    """
    check_choice("side", side, (None, "user", "item"))
    check_choice("bounds", bounds, (True, False))
    prefix = f"{side}-features-" if side else ""
    with flag_prefix(prefix), opened(source, FormatOptions.of(options), "features") as table:
        roles = Roles(table, {"id": id})
        _find_key(roles, "id", side)
        columns = [roles["id"], *roles.free()]
        frame, rows = _filled_rows(table, columns)
        ids = _ids(roles, "id", frame, rows)
        features = {roles.name(roles["id"]) or "id": ids}
        is_list = isinstance(categories, Iterable) and not isinstance(categories, str | Mapping)
        codes = [roles.lookup("categories", c) for c in (categories if is_list else [categories])]  # type: ignore[arg-type]
        for column in columns[1:]:
            name = roles.name(column)
            is_code = column in codes or names.is_id(name)
            name = name if name and name not in features else f"{name} (column {column + 1})".strip()
            cells = frame[str(column)]
            days = _days(cells) if side and not is_code else None
            features[name] = _feature(table, column, cells, rows, missing, is_code, bounds) if days is None else days
        result = pl.DataFrame(features).with_columns(pl.col(pl.Float64).fill_nan(None))
        distinct = result.select(pl.struct(pl.all()).is_first_distinct()).to_series()
        for at in (distinct & ~ids.is_first_distinct()).arg_true().head(1):
            raise table.fault(int(rows[at]), roles["id"], f"{quoted(ids[at])} came earlier with other features")
        return result.filter(distinct)


def _find_title(roles: Roles) -> None:
    """Assign the title column: one named as a title, or else the first of words whose name does not rule it out."""
    own = [column for column in roles.named("title") if column in roles.named("item")]
    wordy = [
        column
        for column in roles.free()
        if numeric_share(cells := roles.cells(column)) < 0.9 and not looks_like_dates(cells)
        if names.may_be_title(roles.name(column))
    ]
    if not (found := own or roles.named("title") or wordy):
        raise roles.doubt("title")
    roles.assign("title", found[0], "")


def _find_key(roles: Roles, role: str, side: str | None) -> None:
    """Assign `role` to the id column of a table that has a row for each id.

    In order of preference, that is a column named for `side`, one called "id", a frame's index, its row labels, one
    named like an id whose values are distinct, or the first.
    """
    if role in roles:
        return
    header = roles.table.header or []
    keys = [column for column in roles.free() if header and names.is_id(header[column])]
    plain = [column for column in keys if names.words(header[column]) == ["id"]]
    own = [column for meaning in ([side] if side else ["user", "item"]) for column in roles.named(meaning)]
    sure = [column for column in own if names.closeness(header[column], "title") is None]
    index = [0] if roles.table.index_levels == 1 and not names.is_index(header[0]) and 0 in roles.free() else []
    if not side:  # A column such as "artist" may be a feature of the songs, and then it repeats.
        distinct = roles.table.sample.unique()
        sure = [c for c in sure if c == 0 or (not (plain or index) and distinct[:, c].is_unique().all())]
        sure = sorted(sure)[:1]
    # Here a frame's row labels may well be the ids, as in a table indexed by them.
    labels = [0] if header and names.is_index(header[0]) and not _counts_from_zero(roles.cells(0)) else []
    if roles.table.uncounted and 1 in roles.free() and _are_codes(roles.cells(1)):
        labels = [1]  # The row labels are what a sort or a filter left of the row numbers.
    found = sure or plain or index or labels or [c for c in keys if roles.cells(c).is_unique().all()] or roles.free()
    if not found or len(sure) > 1:
        raise roles.doubt(role, sure)
    roles.assign(role, found[0], "")


def _are_codes(cells: pl.Series) -> bool:
    """Whether the cells are all different texts, as ids may be."""
    return cells.dtype == pl.String and cells.is_unique().all()


def _counts_from_zero(cells: pl.Series) -> bool:
    return tidy(cells).to_list() == [str(number) for number in range(len(cells))]


def _filled_rows(table: Table, columns: list[int]) -> tuple[pl.DataFrame, np.ndarray]:
    """Load the rows that have something in `columns`, and return them with their row numbers."""
    frame = table.whole(columns)
    filled = pl.select(pl.any_horizontal(~is_blank(cells) for cells in frame)).to_series()
    if table.header and tidy(frame[:1, 0]).to_list() == ["-"]:  # A row of units, in which the id has none.
        filled[0] = False
    if not filled.any():
        raise PmfkitError(f"{table.name} has no rows")
    return frame.filter(filled), np.flatnonzero(filled.to_numpy())


def _ids(roles: Roles, role: str, frame: pl.DataFrame, rows: np.ndarray) -> pl.Series:
    """Return the normalized ids in the column of `role`. A blank is an error, which `rows` places in the source."""
    ids = normalized(as_ids(frame[str(roles[role])]))
    for at in ids.is_null().arg_true().head(1):
        raise roles.table.fault(int(rows[at]), roles[role], f"the {role} is blank")
    if ids.dtype == pl.String:
        check_not_rounded(ids)
    return integers_if_all(ids) if roles.table.textual else ids


def _days(cells: pl.Series) -> pl.Series | None:
    """Return days since 1970 if the cells are text that is all dates and leaves no doubt of the month, or else None."""
    if cells.dtype == pl.String and looks_like_dates(cells):
        with contextlib.suppress(UnreadableTimeError):
            return to_times(cells, None, are_days=False) / 86_400
    return None


def _feature(
    table: Table,
    column: int,
    cells: pl.Series,
    rows: np.ndarray,
    missing: MissingValues,
    is_code: bool,
    with_bounds: bool,
) -> pl.Series:
    """Read one column of features as numbers or, if it holds labels or `is_code` says so, as text."""
    if cells.dtype in (pl.Date, pl.Datetime):
        return cells.dt.epoch("s") / 86_400
    if cells.dtype == pl.List:
        cells = cells.cast(pl.List(pl.String)).list.join("|")
    if is_code or not (cells.dtype.is_numeric() or cells.dtype == pl.Boolean):
        text = normalized(tidy(as_ids(cells) if cells.dtype.is_float() else cells))
        text = text.set(text.str.to_lowercase().is_in(Missing(missing).words).fill_null(False), None)
        cells = text.str.replace(r"^[$€£¥] ?|\s?[$€£%]$", "")
        # A frame's own text stays text. Leading zeros mark a code, such as a postcode.
        if is_code or not table.textual or cells.str.contains(r"^0\d").any():
            return text
        share = numeric_share(cells, with_bounds=False)
        is_censored = with_bounds and share > 0 and numeric_share(cells) == 1
        if share < 0.7 and not is_censored:
            return text
    placed = dataclasses.replace(table, place=lambda row: table.place(int(rows[row])))
    arguments = placed, column, cells, 0, Missing(missing, NOT_AVAILABLE)
    try:
        numbers, sides = read_values(*arguments) if with_bounds else (read_numbers(*arguments), None)
    except PmfkitError as error:
        raise PmfkitError(f"{error}; if the column holds labels, name it in {option('categories')}") from None
    if sides is None:
        return pl.Series(numbers)
    plain_numbers = pl.Series(numbers).fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return cells.str.extract(f"^({INEQUALITY})").fill_null("") + plain_numbers
