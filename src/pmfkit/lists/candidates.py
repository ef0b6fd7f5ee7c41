"""`candidates` and `exclude`: one list of items for everyone, or each user's own."""

import itertools
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from pmfkit.backends import ITEMS
from pmfkit.data import Ids, Ratings, as_ids, read_pairs
from pmfkit.data.sparse import Sparse
from pmfkit.errors import PmfkitError
from pmfkit.fitted import lookup
from pmfkit.fitted.state import Fitted
from pmfkit.ranking.history import entries_of


@dataclass(frozen=True)
class OwnItems:
    """The known items that are named for each of some users, whom the model need not know."""

    users: Ids
    items: Sparse

    def of(self, users: pl.Series) -> Sparse:
        """Return a row of items for each of these user ids. A user who was not named has an empty one."""
        offsets, places = entries_of(self.items.offsets, self.users.find(users) % (len(self.users) + 1))
        return Sparse(offsets, self.items.indexes[places], self.items.values[places], None, self.items.columns)


@dataclass(frozen=True)
class Limits:
    """Which items a request allows in its lists."""

    allowed: np.ndarray | None
    """A mask of the items that anyone may be shown, or None for all."""
    candidates: OwnItems | None
    excluded: OwnItems | None

    @classmethod
    def of(cls, fitted: Fitted, candidates: object, exclude: object) -> Limits:
        """Read a request's `candidates` and `exclude`. Each is None, one list for all, or each user's own items."""
        allowed = None
        by_user = []
        for name, given in ("candidates", candidates), ("exclude", exclude):
            table = as_table(fitted, name, given)
            by_user.append(None if table is None else _own_items(fitted, table))
            if table is None and given is not None:
                is_named = np.zeros(len(fitted.ids[ITEMS]) + 1, bool)  # The last is for unknown ids.
                is_named[lookup.ask(fitted, ITEMS, given).indexes] = True
                passes = is_named[:-1] if name == "candidates" else ~is_named[:-1]
                allowed = passes if allowed is None else allowed & passes
        return cls(allowed, *by_user)

    def for_anyone(self, asker: str) -> np.ndarray | None:
        """Return `allowed`, for the function `asker`, which has no user ids and so refuses limits by user."""
        if self.candidates or self.excluded:
            raise PmfkitError(f"{asker} takes one list of items as candidates or exclude, not a dict or a table")
        return self.allowed


def as_table(fitted: Fitted, name: str, given: object) -> pl.DataFrame | None:
    """Return the option `name` as a table of user and item, or None if `given` is only items.

    A string is taken for an item, unless the model has no such item and there is such a file.
    """
    if isinstance(given, Mapping) and set(given) != {"user", "item"}:
        lists = [_as_list(name, own) for own in given.values()]
        users = as_ids(list(given)).gather(np.repeat(np.arange(len(lists)), [len(own) for own in lists]))
        return pl.DataFrame({"user": users, "item": as_ids(list(itertools.chain.from_iterable(lists)))})
    is_file = isinstance(given, str) and fitted.ids[ITEMS].find(given)[0] < 0 and os.path.exists(given)
    if is_file or hasattr(given, "columns") or isinstance(given, Mapping | os.PathLike | Ratings):
        if isinstance(given, pl.DataFrame) and given.columns == ["user", "item"]:
            return given
        return read_pairs(given)
    is_nested = isinstance(given, list | tuple) and given and isinstance(given[0], list | tuple | np.ndarray)
    if is_nested or getattr(given, "ndim", 1) > 1:
        raise PmfkitError(
            f"cannot tell whose {name} these rows are: give a dict of each user's items, "
            "or a table with the columns user and item"
        )
    return None


def _as_list(name: str, items: object) -> list[object]:
    """Return one user's entry in a dict of items as a list. A single item makes a list of one."""
    if isinstance(items, Mapping) or hasattr(items, "columns") or getattr(items, "ndim", 1) > 1:
        raise PmfkitError(f"{name} must map each user to a list of items, not to a dict or a table")
    items = items.tolist() if isinstance(items, np.ndarray) else items
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str | bytes) else [items]


def _own_items(fitted: Fitted, table: pl.DataFrame) -> OwnItems:
    """Group a table of user and item by user, dropping repeated rows and unknown items."""
    users = Ids.of(table["user"])
    items = lookup.ask(fitted, ITEMS, table["item"])
    rows = users.find(table["user"])
    # A key has the user's row in its high half and the item's index in its low half.
    keys = ((rows.astype(np.int64) << 32) + items.indexes)[items.known & (rows >= 0)]
    keys.sort()
    keys = keys[np.diff(keys, prepend=-1) > 0]
    offsets = keys.searchsorted(np.arange(len(users) + 1) << 32)
    zeros = np.zeros(len(keys), np.float32)
    return OwnItems(users, Sparse(offsets, keys.astype(np.int32), zeros, None, len(fitted.ids[ITEMS])))
