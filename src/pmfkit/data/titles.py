"""Titles to show beside item ids, and to find items by."""

from typing import Any

import numpy as np
import polars as pl

from pmfkit.data.ids import Ids
from pmfkit.data.lookups import read_titles

_TITLED = {"item": "title", "neighbor": "neighbor_title", "rated_item": "rated_title"}
_YEAR = r"\(\d{4}\)$"


class Titles:
    def __init__(self, source: Any) -> None:
        """From whatever `read_titles` takes."""
        table = read_titles(source)
        self.ids = Ids.of(table["item"])
        rows = np.full(len(self.ids) + 1, len(table))
        rows[self.ids.find(table["item"])] = np.arange(len(table))
        rows[-1] = len(table)
        self._titles = table["title"].extend_constant(None, 1).gather(rows)

    def of(self, items: Any) -> pl.Series:
        """Null where an item has no title."""
        return self._titles.gather(self.ids.find(items))

    def labels(self, items: pl.Series) -> pl.Series:
        """Each item's title, or else its id."""
        return self.of(items).fill_null(items.cast(pl.String))

    def beside(self, table: pl.DataFrame) -> pl.DataFrame:
        """`table` with a column of titles after each column of items."""
        columns = []
        for column in table:
            columns += [column, self.of(column).alias(_TITLED[column.name])] if column.name in _TITLED else [column]
        return pl.DataFrame(columns)


class TitleSearch:
    """Finds labels by their words, in any order, whatever the case, accents and punctuation."""

    def __init__(self, labels: pl.Series, popularity: np.ndarray) -> None:
        order = np.argsort(-popularity.astype(np.int64), kind="stable")
        self._table = pl.DataFrame({"index": order, "label": labels.gather(order)}).with_columns(
            words=_words(pl.col("label")), name=_words(pl.col("label").str.replace(_YEAR, ""))
        )

    def find(self, query: str, n: int) -> np.ndarray:
        """The indexes of up to `n` labels that hold every word of `query`. A blank query matches all.

        The very title comes first, then labels whose words start with the query's, each by popularity.
        """
        if not query.strip():
            return self._table["index"].head(n).to_numpy()
        asked: str = pl.select(_words(pl.lit(query))).item()
        if not (words := asked.split()):  # Some titles are all punctuation.
            return self._table.filter(pl.col("label").str.contains(query.strip(), literal=True))["index"][:n].to_numpy()

        def holds(prefix: str) -> pl.Expr:
            return pl.all_horizontal(pl.col("words").str.contains(prefix + word, literal=True) for word in words)

        found = self._table.filter(holds("")).sort(pl.col("name") != asked, ~holds(" "), maintain_order=True)
        return found["index"].head(n).to_numpy()


def _words(text: pl.Expr) -> pl.Expr:
    """Plain lowercase words, each after one space."""
    plain = text.str.normalize("NFKD").str.to_lowercase().str.replace_all(r"[\u0300-\u036f'’]", "")
    return " " + plain.str.replace_all(r"[^\p{L}\p{M}\p{N}]+", " ").str.strip_chars()
