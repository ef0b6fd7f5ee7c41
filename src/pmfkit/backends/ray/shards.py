"""A worker's part in a fit: it holds one stretch of users and one of items, and solves their rows."""

import copy
import dataclasses
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import ray

from pmfkit.backends import ITEMS, USERS, Conditional, Encode, Solution
from pmfkit.backends.cpu import CpuBackend, RowSolver
from pmfkit.backends.ray.workers import Worker
from pmfkit.data.sparse import Sparse, side_by_side
from pmfkit.threads import serial_blas


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The ratings that a back end leaves out, as (user indexes, item indexes).

    `key` tells one such set from another.
    """

    key: str
    pairs: tuple[np.ndarray, np.ndarray]


@dataclass
class Shard:
    """The ratings of one span of rows, and what a worker caches for solving them."""

    matrix: Sparse
    first_row: int
    kept: dict[str, np.ndarray | None] = field(default_factory=dict)
    """Fields of the last conditional that the next one may use again."""
    solver: RowSolver | None = None
    _remaining: tuple[str, Sparse] | None = None
    """The key of the latest held-out set, and the matrix without that set."""

    def without(self, side: int, held_out: HeldOut | None) -> Sparse:
        """Return the shard's matrix without the held-out ratings."""
        if held_out is None:
            return self.matrix
        if self._remaining is None or self._remaining[0] != held_out.key:
            rows = held_out.pairs[side] - self.first_row
            columns = held_out.pairs[1 - side]
            own = (rows >= 0) & (rows < self.matrix.rows)
            places = self.matrix.places(rows[own], columns[own])[0]
            self._remaining = held_out.key, self.matrix.without(np.sort(places))
        return self._remaining[1]

    def solver_for(self, side: int, held_out: HeldOut | None, rank: int, threads: int) -> RowSolver:
        """Return a solver for the shard without the held-out ratings. The last one is used again if it still fits."""
        matrix = self.without(side, held_out)
        if self.solver is None or self.solver.matrix is not matrix or self.solver.rank != rank:
            self.solver = self._remaining = None  # Their memory goes first.
            self.solver = RowSolver(matrix, rank, threads, self.first_row)
            self._remaining = None if held_out is None else (held_out.key, matrix)
        return self.solver


def hold_users(worker: Worker, matrix: Sparse | None, first_row: int, encode: Encode) -> None:
    """Encode and keep a shard of users' ratings: `matrix`, or if that is None the one that this worker has read."""
    # What Ray delivers is read-only, and for that the kernels would compile again.
    matrix = worker.held if matrix is None else copy.deepcopy(matrix)
    worker.held = {USERS: Shard(encode(matrix), first_row)}


def hold_nothing(worker: Worker) -> None:
    worker.held = {}


def item_counts(worker: Worker) -> np.ndarray:
    """Return how many ratings each item has from this worker's users."""
    return np.asarray(worker.held[USERS].matrix.column_counts())


def deal_items(worker: Worker, shards: list[slice]) -> list[Any]:
    """Cut this worker's ratings into a piece for each span of items, and return references to the pieces."""
    by_item = worker.held[USERS].matrix.transposed(worker.threads)
    return [ray.put(by_item.between(shard)) for shard in shards]


def hold_items(worker: Worker, first_row: int, *pieces: Sparse) -> None:
    """Join the pieces that `deal_items` made on every worker for one span of items, and keep them as a shard."""
    worker.held[ITEMS] = Shard(side_by_side(pieces), first_row)


def totals(worker: Worker, side: int, held_out: HeldOut | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the count and the sum of the ratings of each row in this worker's shard of `side`."""
    rows = CpuBackend(worker.held[side].without(side, held_out), worker.threads)
    return rows.counts(USERS), rows.sums(USERS)


def solve(
    worker: Worker, side: int, held_out: HeldOut | None, shared: Conditional, own: dict[str, Any], again: list[str]
) -> Solution:
    """Solve the rows of this worker's shard of `side`.

    The conditional comes in three parts: `shared` has the fields that all shards have in common, `own` has this shard's
    per-row fields, and `again` names those that the shard kept from the last call.
    """
    shard: Shard = worker.held[side]
    solver = shard.solver_for(side, held_out, shared.others.shape[1] - 1, worker.threads)
    fields: dict[str, Any] = copy.deepcopy(own) | {name: shard.kept[name] for name in again}
    with serial_blas():
        solution = solver.solve(dataclasses.replace(shared, **fields))
    shard.kept = {"features": fields.get("features"), "previous": solution.rows[-1]}
    return solution
