"""Titles to show beside item ids."""

import os
from typing import Any

import numpy as np
import polars as pl

from pmfkit.data.ids import Ids
from pmfkit.data.lookups import read_titles
from pmfkit.errors import warn
from pmfkit.io.terminal import printable, quoted

_TITLED = {"item": "title", "neighbor": "neighbor_title", "rated_item": "rated_title"}


class Titles:
    """A lookup from item ids to their titles."""

    def __init__(self, source: object, **options: Any) -> None:
        """Read the titles from whatever `read_titles` takes, or from the frame that it gave."""
        self.table = table = read_titles(source, **options)
        self._name = printable(os.fspath(source)) if isinstance(source, str | os.PathLike) else "the titles"
        self._ids = Ids.of(table["item"])
        # The titles go in the order of `_ids`, and then comes a null, which is what an unknown id's index of -1 finds.
        rows = np.full(len(self._ids) + 1, len(table))
        rows[self._ids.find(table["item"])] = np.arange(len(table))
        rows[-1] = len(table)
        self._titles = table["title"].extend_constant(None, 1).gather(rows)

    def of(self, items: pl.Series) -> pl.Series:
        """Return each item's title, or null where it has none."""
        return self._titles[self._ids.find(items) % len(self._titles)]

    def labels(self, items: pl.Series) -> pl.Series:
        """Return each item's title or else its id. `items` are all of a model's, so it warns if none has a title."""
        if len(items) and (self._ids.find(items) < 0).all():
            warn(
                f"no id in {self._name} is an item of the model: found {quoted(self.table['item'][0])} where the model "
                f"has {quoted(items[0])}. Check the source, or name the column of ids with read_titles' item= "
                "(--items-item-column)"
            )
        return self._labels(items)

    def beside(self, table: pl.DataFrame) -> pl.DataFrame:
        """Return `table` with a column of titles after each column of items."""
        columns = []
        for column in table.get_columns():
            columns.append(column)
            if column.name in _TITLED:
                columns.append(self.of(column).alias(_TITLED[column.name]))
            elif column.name == "reasons":
                columns.append(self._in_lists(column).alias("reason_titles"))
        return pl.DataFrame(columns)

    def _labels(self, items: pl.Series) -> pl.Series:
        return self.of(items).fill_null(items.cast(pl.String))

    def _in_lists(self, lists: pl.Series) -> pl.Series:
        """Replace each item in a column of lists by its title, or else by its id: a null would vanish from a|b."""
        items = lists.explode().drop_nulls().unique()
        return lists.list.eval(pl.element().replace_strict(items, self._labels(items), return_dtype=pl.String))
