"""Read ratings from wherever they are."""

import dataclasses
import numbers
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from pmfkit.data import plausibility
from pmfkit.data.collecting import Collector
from pmfkit.data.declarations import DECLARATIONS, OF_RATINGS_ALONE
from pmfkit.data.ratings import Ratings
from pmfkit.data.settling import Findings, Rules, settled
from pmfkit.errors import PmfkitError
from pmfkit.io.cells import NOT_AVAILABLE, Missing, MissingValues, is_blank
from pmfkit.io.columns import Column, Roles, find_ids, find_values
from pmfkit.io.formats import opened
from pmfkit.io.frames import ambiguous_layout, check_not_rows
from pmfkit.io.options import FormatOptions, check_choice, option
from pmfkit.io.table import Table
from pmfkit.io.wide import from_dense, from_sparse_frame, from_wide, is_sparse_matrix, is_wide
from pmfkit.threads import check_not_forked, thread_count

Layout = Literal["long", "wide", "matrix", "lists"]


def read_ratings(
    source: object,
    *,
    user: Column | None = None,
    item: Column | None = None,
    rating: Column | None = None,
    time: Column | None = None,
    weight: Column | None = None,
    bound: Column | None = None,
    replicates: Column | None = None,
    spread: Column | None = None,
    duplicates: Literal["last", "mean", "error"] = "last",
    missing: MissingValues = None,
    implicit: bool | None = None,
    layout: Layout | None = None,
    day_first: bool | None = None,
    **options: object,
) -> Ratings:
    """Read ratings from a path ("-" is standard input), an open file, a data frame, a matrix or a list of rows.

    A rating may be a bound, such as "<0.4" or ">10000", which says only that it lies beyond that limit.
    An option is needed only where the source is ambiguous, and the error then names it.

    Args:
        user, item, rating, time, weight: A column's name, or its number counted from 1. For the last three,
            "none" says that there is no such column.
        bound, replicates, spread: The columns that `Ratings.to_frame` writes under these names, or "none".
        duplicates: For a pair that comes more than once, keep the last rating (by time, if there is one),
            take the mean of its replicates, or stop. Repeated clicks and counts add up in place of "last".
        missing: A number or a word that stands for no rating, or a list of them. With "nan" among them,
            a 0 or a 99 that looks like such a code is kept.
        implicit: Whether the rows are clicks or counts rather than ratings. The values are then the counts.
        layout: "long" has a row for each rating, "wide" a row for each user and a column for each item,
            "matrix" is a wide table without ids, and "lists" has a user and then that user's items in each row.
        day_first: Whether 01/02/2024 is in February.
        **options: For files: separator, header, skip_rows, decimal, encoding, member (of a zip) and sheet.

    >>> read_ratings([("ann", "Heat", 5), ("ann", "Up", 3), ("bo", "Heat", 4)])
    Ratings(3 by 2 users of 2 items)
    """
    check_not_forked()
    given = {"user": user, "item": item, "rating": rating, "time": time, "weight": weight}
    given |= {"bound": bound, "replicates": replicates, "spread": spread}
    request = Request.of(
        **given,
        duplicates=duplicates,
        missing=missing,
        implicit=implicit,
        layout=layout,
        day_first=day_first,
        **options,
    )
    if isinstance(source, Ratings):
        return _as_read(source, request)
    if isinstance(source, Mapping) and not all(map(_is_entry, source.keys(), source.values(), strict=True)):
        raise PmfkitError("a dict must hold columns, or each user's ratings, as in {user: {item: rating}}")
    is_dense = isinstance(source, np.ndarray) and source.dtype.kind in "iufb"
    if (is_dense or is_sparse_matrix(source)) and request.layout not in ("long", "lists"):
        request.format_options.check_unused("a matrix", ("separator", "skip_rows", "encoding", "member", "sheet"))
        if not isinstance(source, np.ndarray):
            return _read_long(from_sparse_frame(source, has_ids=layout != "matrix"), request)
        if layout is None and missing is None:
            check_not_rows(source)
        return _read_long(from_dense(source, request.missing, implicit), request)
    with opened(source, request.format_options, "ratings") as table:
        if (layout := request.layout_of(table, source)) != "long":
            table = from_wide(table, Missing(missing, NOT_AVAILABLE), layout == "wide", implicit)
        ratings = _read_long(table, request)
    is_file = isinstance(source, str | os.PathLike)
    return dataclasses.replace(ratings, source=dataclasses.replace(ratings.source, is_file=is_file))


def _is_entry(key: object, value: object) -> bool:
    """Whether a dict's entry can be part of a table. {item: rating} is one visitor's, and is not {user: item}."""
    return isinstance(key, tuple) or not isinstance(value, numbers.Real)


@dataclass(frozen=True)
class Request:
    """The options of `read_ratings`, checked."""

    given: dict[str, Column | None]
    duplicates: str
    missing: Missing
    implicit: bool | None
    layout: Layout | None
    day_first: bool | None
    format_options: FormatOptions
    named: frozenset[str]
    """The options that were set."""

    @classmethod
    def of(cls, duplicates: str = "last", **options: Any) -> Request:
        """Check the keywords of `read_ratings`, and settle what one implies for another."""
        named = {name for name, value in options.items() if value is not None}
        given = {role: options.pop(role, None) for role in ("user", "item", "rating", *DECLARATIONS)}
        missing, implicit, layout, day_first = (
            options.pop(name, None) for name in ("missing", "implicit", "layout", "day_first")
        )
        check_choice("duplicates", duplicates, ("last", "mean", "error"))
        check_choice("layout", layout, (None, "long", "wide", "matrix", "lists"))
        check_choice("implicit", implicit, (None, True, False))
        check_choice("day_first", day_first, (None, True, False))
        if any(column is not None for column in given.values()):
            if layout not in (None, "long"):
                raise PmfkitError(f"columns cannot be chosen with {option('layout', layout)}: each one is an item")
            layout = "long"
        format_options = dataclasses.replace(FormatOptions.of(options), as_lists=layout == "lists")
        if layout in ("wide", "matrix") and format_options.header is None:
            format_options = dataclasses.replace(format_options, header=layout == "wide")
        implicit = None if implicit is None else bool(implicit)
        if duplicates != "last":
            named.add("duplicates")
        return cls(given, duplicates, Missing(missing), implicit, layout, day_first, format_options, frozenset(named))

    def layout_of(self, table: Table, source: object) -> Layout:
        """Return the table's layout: the one that its format has, the one that was asked for, or the one detected."""
        if table.format == "Matrix Market array" and self.layout != "long":
            return "matrix"
        return "long" if table.is_matrix else self.layout or _detected_layout(table, source, self.missing)

    def rules(self, table: Table) -> Rules:
        """Assign the columns' roles, and decide how to read a table that has a row for each rating."""
        roles = Roles(table, self.given)
        find_ids(roles)
        implicit = find_values(roles, self.implicit)
        for role in OF_RATINGS_ALONE:
            if implicit and role in roles:
                raise PmfkitError(
                    f"{table.name}: clicks and counts have no {role} column: "
                    f"for ratings or measurements, set {option('implicit', False)}"
                )
        repeats = "sum" if implicit and self.duplicates == "last" else self.duplicates
        return Rules(roles, implicit, repeats, "time" in roles.told, may_be_clicks=self.implicit is None)


def _detected_layout(table: Table, source: object, missing: Missing) -> Layout:
    """Tell a wide table from a long one. A nested list of numbers with gaps may be a matrix, which is an error."""
    is_nested_list = isinstance(source, list) and table.width > 1 and isinstance(source[0], list)
    is_grid = is_nested_list and not table.header and all(kind.is_numeric() for kind in table.sample.dtypes)
    if is_grid and (missing.given or any(is_blank(table.sample[:, column]).any() for column in (0, 1))):
        raise ambiguous_layout(table.name, "matrix")
    return "wide" if is_wide(table) else "long"


def _read_long(table: Table, request: Request) -> Ratings:
    """Read a table that has a row for each rating: collect its rows, sort them and leave one for each pair."""
    rules = request.rules(table)
    threads = thread_count(None)
    entries, tally = Collector(rules.roles, request.missing, rules.implicit).collect(request.day_first, threads)
    tally.check(table.name)
    rules = rules.given(tally)
    ratings, findings = settled(entries, rules.repeats, rules.averages, entries.rows, threads)
    ratings = dataclasses.replace(ratings, implicit=rules.implicit, source=rules.source(tally, findings))
    return finished(ratings, rules, findings, request.missing)


def finished(ratings: Ratings, rules: Rules, findings: Findings, missing: Missing) -> Ratings:
    """Do the steps that need all the ratings at once: put times in one unit, set returns aside and check the result."""
    ratings = ratings.without_blank_columns().without_plain_columns().in_one_unit_of_time()
    if ratings.implicit and findings.low <= 0:
        ratings = _without_returned(ratings, may_be_all=not rules.may_be_clicks)
    if ratings:
        plausibility.check(ratings, rules.roles, missing)
    return ratings


def _without_returned(ratings: Ratings, may_be_all: bool) -> Ratings:
    """Keep the pairs whose counts are positive, and move the others to `returns`.

    With `may_be_all`, a source of nothing but returns is allowed.
    """
    kept = ratings.select(ratings.values > 0)
    returns = ratings.select(ratings.values <= 0)
    source = ratings.source
    if not (kept or (returns and may_be_all)):
        raise PmfkitError(f"{source.name} holds nothing but returns: read them together with their purchases")
    in_full = int((returns.values == 0).sum())
    gone = {"returned in full": in_full, "more returned than bought": len(returns) - in_full}
    skipped = source.skipped | {why: count for why, count in gone.items() if count}
    scale = (float(kept.values.min()), float(kept.values.max())) if kept else None
    source = dataclasses.replace(source, skipped=skipped, scale=scale)
    return dataclasses.replace(kept, source=source, returns=returns or None)


def _as_read(ratings: Ratings, request: Request) -> Ratings:
    """Apply a request to ratings that are already read. Only `implicit` can change, and other options are refused."""
    if request.implicit is False and ratings.may_be_ratings:
        ratings = dataclasses.replace(ratings, implicit=False)
    if request.named - {"implicit"} or (ratings.implicit and request.implicit is False):
        if ratings.implicit and request.named == {"implicit"}:
            raise PmfkitError(
                f"{ratings.source.name} was read as clicks or counts, not as ratings: "
                f"check its columns, or read it with {option('implicit', False)}"
            )
        name = min(request.named - {"implicit"})
        raise PmfkitError(f"{name}= cannot apply to Ratings, which are read already: pass it with their source")
    if ratings.implicit or not request.implicit:
        return ratings
    if ratings.source.duplicates:
        raise PmfkitError(
            f"{ratings.source.name} was read as ratings, whose repeats do not add up: "
            f"read it with {option('implicit', True)}"
        )
    columns: dict[str, Any] = {name: name for name in ratings.columns}
    return read_ratings(ratings.to_frame(), implicit=True, **columns)
