"""Item-item collaborative filtering: items that the same people interacted with.

It captures the long tail, which a model of low rank cannot. With A the 0/1 matrix and n a row's count plus 1,

    S_jk = Σ_i A_ij A_ik n_i^−a / (n_j^(1 − b) n_k^b)
"""

import dataclasses
import functools
from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from pmfkit.data.sparse import Sparse
from pmfkit.kernels.item_item import Windows
from pmfkit.ranking import tables
from pmfkit.ranking.history import History
from pmfkit.ranking.terms import ItemItem, Shared, Signal

_NEAR, _NEAREST = 50, 20  # The entries in a row of N, and in a row of M.
_SHARED_FLOOR = 0.02


@dataclass(frozen=True, eq=False)
class Neighbors:
    """The ranking term of item-item similarities. `Term` describes its methods."""

    needs_times: ClassVar[bool] = False

    tables: dict[str, Sparse]
    """The table "neighbors" is S. Let N be the strongest entries of each row of S at b = ½, and M the very strongest.
    Then "two hops" is M N, and "shared neighbors" is M Nᵀ over the lengths of N's rows.
    """
    sizes: np.ndarray
    """Three rows over the items: each one's n, its Σ_i A_ij n_i^−a, and its Σ_k N_jk²."""
    powers: tuple[float, float] = (0.45, 0.3)
    """The exponents a and b."""
    decay: float = 0.5
    """In "recent neighbors", each interaction counts this much of the one after it."""

    @classmethod
    def fit(
        cls,
        history: History,
        threads: int,
        wanted: Collection[str] | None = None,
        asked: np.ndarray | None = None,
        support: int = 1,
    ) -> Self:
        further = [name for name in ("two hops", "shared neighbors") if wanted is None or name in wanted]
        items = np.arange(history.interactions.columns)
        blank = cls({}, np.empty((3, len(items)), np.float32))
        asked = items if asked is None else asked
        return blank._rebuilt(["neighbors", *further], history, items, asked, threads, support)

    def updated(self, history: History, items: np.ndarray, threads: int) -> Self:
        return self._rebuilt(self.tables, history, items, items, threads)

    def reindexed(self, sources: np.ndarray) -> Self:
        moved = {name: tables.reindexed(table, sources) for name, table in self.tables.items()}
        return dataclasses.replace(
            self, tables=moved, sizes=np.column_stack([self.sizes, np.array([1, 0, 0], np.float32)])[:, sources]
        )

    def signals(self) -> dict[str, Signal]:
        return {
            **{name: ItemItem(table) for name, table in self.tables.items()},
            "close neighbors": ItemItem(self._squared),
            "recent neighbors": ItemItem(self.tables["neighbors"], self.decay),
            "cohesion": Shared(self.sizes[2], _SHARED_FLOOR),
            "choosiness": Shared(self.sizes[1] / self.sizes[0], _SHARED_FLOOR),
        }

    def cosines(self, items: np.ndarray) -> Sparse:
        """Return these items' rows of S, rescaled to cosines between columns of A in which user i weighs n_i^−a."""
        counts, masses, _ = self.sizes
        b = self.powers[1]
        rows = self.tables["neighbors"].take(items)
        rows = tables.scaled(rows, counts[items] ** (1 - b) / np.sqrt(masses[items] + 1e-30))
        cosines = rows.values * counts[rows.indexes] ** b / np.sqrt(masses[rows.indexes] + 1e-30)
        return dataclasses.replace(rows, values=cosines.clip(max=1))

    @functools.cached_property
    def _squared(self) -> Sparse:
        return dataclasses.replace(self.tables["neighbors"], values=np.square(self.tables["neighbors"].values))

    def _rebuilt(
        self,
        names: Collection[str],
        history: History,
        rows: np.ndarray,
        asked: np.ndarray,
        threads: int,
        support: int = 1,
    ) -> Self:
        """Return the term with some rows of the tables in `names` computed again from `history`.

        They are the `rows` of S and of the sizes, and the `asked` ones among those of the tables that derive from S.
        """
        a, b = self.powers
        interactions = history.interactions
        made = {}

        def rebuild(
            name: str, rows: np.ndarray, left: Sparse, right: Sparse | Windows, scales: np.ndarray, support: int = 1
        ) -> None:
            """Replace `rows` of the table `name` by the strongest entries of left · right · diag(scales)."""
            fresh = tables.product(left, right, scales, rows, tables.WIDTH, threads, support)
            made[name] = tables.with_rows(self.tables.get(name), rows, fresh)

        sizes = self.sizes.copy()
        lengths = history.counts
        by_item = tables.in_columns(dataclasses.replace(interactions, weights=None), rows).transposed(threads)
        by_item = dataclasses.replace(by_item, values=((lengths + 1.0) ** -a).astype(np.float32)[by_item.indexes])
        counts, masses, cohesions = sizes
        counts[rows] = np.diff(by_item.offsets)[rows] + 1
        masses[rows] = tables.sums(by_item)[rows]
        ones = np.ones(lengths.max(initial=0), np.float32)
        by_user = Windows(
            interactions.offsets[:-1], interactions.offsets[1:], np.zeros_like(lengths), interactions.indexes, ones
        )
        rebuild("neighbors", rows, tables.scaled(by_item, counts ** (b - 1)), by_user, counts**-b, support)

        def nearest(items: np.ndarray, width: int) -> Sparse:
            """Return S at b = ½, with the `width` strongest entries in the rows of `items` and none elsewhere."""
            every = np.arange(len(counts) + 1)
            diagonal = Sparse(every, every[:-1].astype(np.int32), counts ** (0.5 - b), None, len(counts))
            found = tables.product(diagonal, made["neighbors"], counts ** (b - 0.5), items, width, threads)
            return tables.with_rows(None, items, found)

        # A row of M N takes N's rows of the item's neighbours, and a row of M Nᵀ takes them all.
        first = nearest(asked if len(names) > 1 else asked[:0], _NEAREST)
        needed = np.full(len(counts), "shared neighbors" in names)
        needed[rows] = needed[first.indexes] = True
        near = nearest(np.flatnonzero(needed), _NEAR)
        squares = tables.sums(dataclasses.replace(near, values=np.square(near.values)))
        cohesions[rows] = squares[rows]
        if "two hops" in names:
            rebuild("two hops", asked, first, near, np.ones(len(counts)))
        if "shared neighbors" in names:
            left, right = (tables.scaled(each, (squares + 1e-30) ** -0.5) for each in (first, near))
            rebuild("shared neighbors", asked, left, right.transposed(threads), counts**0.1)
        return dataclasses.replace(self, tables=made, sizes=sizes)
