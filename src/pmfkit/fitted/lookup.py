"""From what a caller asks about, in their own ids, to row indexes."""

import collections
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from pmfkit import checks
from pmfkit.backends import ITEMS, USERS
from pmfkit.data import as_ids, printable
from pmfkit.data.ids import taken
from pmfkit.data.sparse import Sparse
from pmfkit.errors import PmfkitError, warn
from pmfkit.fitted.state import Fitted
from pmfkit.io.cells import given_values

NAMES = ("user", "item")


@dataclass(frozen=True)
class Asked:
    """Some ids that a caller asked about, with their row indexes and whether the model knows each."""

    ids: pl.Series
    """The ids, as they were given."""
    indexes: np.ndarray
    """An unknown id has the index of the unknown row, which is the last."""
    known: np.ndarray

    def repeated(self, times: int) -> Asked:
        """Return the first id, so many `times` over."""
        zeros = np.zeros(times, np.int64)
        return Asked(taken(self.ids, zeros), self.indexes[zeros], self.known[zeros])


def ask(fitted: Fitted, side: int, ids: Any, must_know: bool = False) -> Asked:
    """Look up one side's `ids`, where None stands for all that the model has.

    With `must_know`, an unknown id is an error. Otherwise there is a warning only if all are unknown, which is likely a
    mix-up.
    """
    own = (fitted.with_users() if side == USERS else fitted).ids[side].values
    if ids is None:
        return Asked(own, np.arange(len(own), dtype=np.int32), np.ones(len(own), bool))
    asked = as_ids(ids)
    indexes = fitted.indexes(side, asked)
    known = indexes < len(own)
    if must_know and not known.all():
        raise PmfkitError(f"the model has no {NAMES[side]} '{printable(asked[int(known.argmin())])}'")
    if len(asked) and not known.any():
        warn(
            f"the model knows none of these {NAMES[side]}s: got '{printable(asked[0])}', "
            f"and its own look like '{printable(own[0])}'"
        )
    return Asked(asked if len(asked) else own.clear(), indexes, known)


def pairs(fitted: Fitted, users: Any, items: Any) -> list[Asked]:
    """Look up users and items that go in pairs. A single id on one side is paired with all of the other side's."""
    sides = [ask(fitted, USERS, as_ids(users)), ask(fitted, ITEMS, as_ids(items))]
    lengths = [len(side.ids) for side in sides]
    if lengths[0] != lengths[1]:
        if 1 not in lengths:
            raise PmfkitError("got {:,} users and {:,} items: give as many of each, or one".format(*lengths))
        sides[lengths.index(1)] = sides[lengths.index(1)].repeated(math.prod(lengths))
    return sides


def visitor_ratings(fitted: Fitted, ratings: Any) -> tuple[Sparse, np.ndarray]:
    """Return a visitor's {item: rating} as one sparse row, and each entry's position in the order given, from 1.

    Unknown items are left out. A rating may be a bound, such as "<0.4". A model with no ratings takes no bounds, but it
    also takes a list of items, each a typical interaction.
    """
    ratings = _by_item(fitted, ratings)
    values: list[Any] = list(ratings.values())
    bounds = None
    if not (set(map(type, values)) <= {int, float} and all(abs(value) < 1e100 for value in values)):
        limits, bounds = given_values(values)
        names = (f"the rating of '{printable(item)}'" for item in ratings)
        values = [checks.number(name, limit, -1e100, 1e100) for name, limit in zip(names, limits, strict=True)]
    numbers = np.array(values, np.float64)
    asked = ask(fitted, ITEMS, list(ratings))
    if fitted.has_ratings:
        fitted.scale.covering(numbers, bounds)  # This refuses a rating that the scale cannot hold.
    elif bounds is not None:
        raise PmfkitError("this model takes clicks or counts, and a count cannot be a bound such as '<5'")
    elif (numbers < 0).any():
        raise PmfkitError(f"a count cannot be negative, as {numbers.min():g} is")
    counted = asked.known & ((numbers > 0) | fitted.has_ratings)
    # Where one item is spelled two ways, the later counts.
    indexes, from_end = np.unique(asked.indexes[counted][::-1], return_index=True)
    given = np.flatnonzero(counted)[::-1][from_end]
    bounds = bounds[given] if bounds is not None and bounds[given].any() else None
    row = Sparse(np.array([0, len(indexes)]), indexes, numbers[given], None, len(fitted.ids[ITEMS]), bounds)
    return row, counted.sum() - from_end


def _by_item(fitted: Fitted, ratings: Any) -> Mapping[Any, Any]:
    """Return a visitor's ratings as a mapping of item to value, from a mapping, a pandas series or a list of items."""
    has_ratings = fitted.has_ratings
    if hasattr(ratings, "items") and getattr(ratings, "ndim", 0) == 1:  # A pandas series.
        is_numbered = ratings.index.name is None and list(ratings.index) == list(range(len(ratings)))
        is_column = ratings.index.name is None and ratings.name == "rating"
        if ratings.index.name == "item" or (has_ratings and not is_numbered and not is_column):
            return dict(ratings.dropna().items())
        if has_ratings or not is_numbered:
            raise PmfkitError(
                "cannot tell whether this series' index holds the items: if it does, pass series.to_dict()"
                + ("" if has_ratings else ", and if its values are the items, series.to_list()")
            )
    if isinstance(ratings, Mapping):
        return ratings
    if ratings is None or (isinstance(ratings, list | tuple) and not ratings):
        return {}
    if has_ratings:
        raise PmfkitError(f"a visitor's ratings must be a mapping of item to rating, not {type(ratings).__name__}")
    latest_first = collections.Counter(as_ids(ratings).reverse())
    return {item: count * fitted.exposure.count_unit for item, count in reversed(latest_first.items())}
