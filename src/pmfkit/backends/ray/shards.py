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
    """Pairs that a back end leaves out."""

    key: str
    pairs: tuple[np.ndarray, np.ndarray]


@dataclass
class Shard:
    matrix: Sparse
    first_row: int
    kept: dict[str, np.ndarray | None] = field(default_factory=dict)
    """Fields of the last conditional that the next one may use again."""
    solver: RowSolver | None = None
    _rest: tuple[str, Sparse] | None = None

    def without(self, side: int, held_out: HeldOut | None) -> Sparse:
        if held_out is None:
            return self.matrix
        if self._rest is None or self._rest[0] != held_out.key:
            rows, columns = held_out.pairs[side] - self.first_row, held_out.pairs[1 - side]
            own = (rows >= 0) & (rows < self.matrix.rows)
            self._rest = held_out.key, self.matrix.without(np.sort(self.matrix.places(rows[own], columns[own])[0]))
        return self._rest[1]

    def solver_for(self, side: int, held_out: HeldOut | None, rank: int, threads: int) -> RowSolver:
        matrix = self.without(side, held_out)
        if self.solver is None or self.solver.matrix is not matrix or self.solver.rank != rank:
            self.solver = self._rest = None  # Their memory goes first.
            self.solver = RowSolver(matrix, rank, threads, self.first_row)
            self._rest = None if held_out is None else (held_out.key, matrix)
        return self.solver


def hold_users(worker: Worker, matrix: Sparse | None, first_row: int, encode: Encode) -> None:
    """With no `matrix`, it is the one that this worker has read."""
    # What Ray delivers is read-only, and for that the kernels would compile again.
    worker.held = {USERS: Shard(encode(worker.held if matrix is None else copy.deepcopy(matrix)), first_row)}


def hold_nothing(worker: Worker) -> None:
    worker.held = {}


def item_counts(worker: Worker) -> np.ndarray:
    return np.asarray(worker.held[USERS].matrix.column_counts())


def deal_items(worker: Worker, shards: list[slice]) -> list[Any]:
    """For each stretch of items, a reference to what this worker's users gave them."""
    by_item = worker.held[USERS].matrix.transposed(worker.threads)
    return [ray.put(by_item.between(shard)) for shard in shards]


def hold_items(worker: Worker, first_row: int, *pieces: Sparse) -> None:
    worker.held[ITEMS] = Shard(side_by_side(pieces), first_row)


def totals(worker: Worker, side: int, held_out: HeldOut | None) -> tuple[np.ndarray, np.ndarray]:
    rows = CpuBackend(worker.held[side].without(side, held_out), worker.threads)
    return rows.counts(USERS), rows.sums(USERS)


def solve(
    worker: Worker, side: int, held_out: HeldOut | None, shared: Conditional, own: dict[str, Any], again: list[str]
) -> Solution:
    """`own` has the fields that differ from shard to shard, but for those that are used `again`."""
    shard: Shard = worker.held[side]
    solver = shard.solver_for(side, held_out, shared.others.shape[1] - 1, worker.threads)
    fields: dict[str, Any] = copy.deepcopy(own) | {name: shard.kept[name] for name in again}
    with serial_blas():
        solution = solver.solve(dataclasses.replace(shared, **fields))
    shard.kept = {"features": fields.get("features"), "previous": solution.rows[-1]}
    return solution
