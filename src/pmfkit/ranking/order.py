"""What people interacted with next: a first-order Markov chain that also looks a few interactions further.

With n an item's count plus 1:   Q_jk = Σ_d (the times that k came d interactions after j) / (d n_j^a n_k^b)
"""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from pmfkit.data.sparse import Sparse
from pmfkit.kernels.item_item import Windows
from pmfkit.ranking import tables
from pmfkit.ranking.history import History
from pmfkit.ranking.terms import ItemItem, Signal

_MOST_INTERACTIONS = 5_000_000  # Building the tables takes about 60 bytes for each.


@dataclass(frozen=True, eq=False)
class Order:
    """The ranking term of which item follows which. `Term` describes its methods."""

    needs_times: ClassVar[bool] = True

    tables: dict[str, Sparse]
    """The table "next" is Q. The table "nearby" also counts the interactions before j, at half the weight."""
    powers: tuple[float, float] = (0.7, 0.2)
    """The exponents a and b."""
    reach: int = 8
    """The greatest d."""
    decays: tuple[float, float] = (0.3, 0.8)
    """How much each interaction counts of the next: to follow a user's last one or two, and their last ten."""

    @classmethod
    def fit(
        cls,
        history: History,
        threads: int,
        wanted: Collection[str] | None = None,
        asked: np.ndarray | None = None,
        support: int = 1,
    ) -> Self:
        names = [name for name in ("next", "nearby") if wanted is None or any(name in signal for signal in wanted)]
        rows = np.arange(history.interactions.columns) if asked is None else asked
        return cls({})._rebuilt(names, history, rows, threads, support)

    def updated(self, history: History, items: np.ndarray, threads: int) -> Self:
        return self._rebuilt(self.tables, history, items, threads)

    def reindexed(self, sources: np.ndarray) -> Self:
        return dataclasses.replace(self, tables={name: tables.reindexed(t, sources) for name, t in self.tables.items()})

    def signals(self) -> dict[str, Signal]:
        signals: dict[str, Signal] = {name: ItemItem(table, self.decays[0]) for name, table in self.tables.items()}
        if "nearby" in self.tables:
            signals["nearby lately"] = ItemItem(self.tables["nearby"], self.decays[1])
        return signals

    def _rebuilt(
        self, names: Collection[str], history: History, rows: np.ndarray, threads: int, support: int = 1
    ) -> Self:
        """Return the term with these `rows` of the tables in `names` computed again from `history`.

        A table is a product of two sparse matrices: from each item to its places in the users' sequences, and from each
        place to the items in a window around it.
        """
        if not names:
            return self
        history = history.thinned(_MOST_INTERACTIONS)
        counts = history.interactions.column_counts() + 1.0
        if len(rows) < len(counts):
            history = history.take(np.unique(tables.in_columns(history.interactions, rows).row_index))
        interactions, reach = history.interactions, self.reach
        a, b = self.powers

        sequence = interactions.indexes[history.order]
        offsets = np.arange(len(sequence) + 1)
        by_place = Sparse(offsets, sequence, np.ones(len(sequence), np.float32), None, interactions.columns)
        by_item = tables.scaled(by_place.transposed(), counts**-a)

        places = offsets[:-1]
        user_starts = np.repeat(interactions.offsets[:-1], history.counts)
        user_stops = np.repeat(interactions.offsets[1:], history.counts)
        stops = np.minimum(places + reach + 1, user_stops)
        distances = np.arange(-reach, reach + 1)
        taper = (np.where(distances < 0, 0.5, 1) / np.abs(distances).clip(1)).astype(np.float32)
        made = {}
        for name in names:
            starts = places + 1 if name == "next" else np.maximum(places - reach, user_starts)
            windows = Windows(starts, stops, starts - places + reach, sequence, taper)
            fresh = tables.product(by_item, windows, counts**-b, rows, tables.WIDTH, threads, support)
            made[name] = tables.with_rows(self.tables.get(name), rows, fresh)
        return dataclasses.replace(self, tables=made)
