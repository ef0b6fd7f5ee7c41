"""Half-sweeps on this machine's threads."""

import functools

import numpy as np

from pmfkit.backends import USERS, Conditional, HeldOut, Solution
from pmfkit.data.sparse import Sparse
from pmfkit.dense import by_blocks, product
from pmfkit.kernels import lasso, pairs
from pmfkit.kernels import rows as kernel
from pmfkit.kernels.simd import aligned_zeros, padded
from pmfkit.threads import run

_RATINGS_PER_THREAD = 4000  # Less work than this is done before another thread has woken.
_SHARP = 20_000  # How far a row's ratings may outweigh its prior before float32 needs help.


def residuals(matrix: Sparse, rows: np.ndarray, others: np.ndarray, threads: int) -> np.ndarray:
    out = np.empty_like(matrix.values)

    def fill(block: slice) -> None:
        pairs.residuals(matrix.offsets[block.start :], matrix.indexes, matrix.values, rows[block], others, out)

    by_blocks(fill, matrix.rows, threads)
    return out


class RowSolver:
    """Solves the rows of one float32 matrix, and keeps its scratch memory from one call to the next."""

    def __init__(self, matrix: Sparse, rank: int, threads: int) -> None:
        self.matrix, self.rank = matrix, rank
        self._threads = max(1, min(threads, len(matrix.values) // _RATINGS_PER_THREAD))
        self._batches = kernel.batches(matrix.offsets, rank)
        self._workspaces = [kernel.workspace(rank) for _ in range(self._threads)]
        self._table = aligned_zeros(matrix.columns, padded(rank))
        self._terms = np.empty((matrix.columns, 2), np.float32)

    def solve(self, conditional: Conditional) -> Solution:
        """With precision = U Uᵀ and U upper triangular, x·U has the prior precision I, as the kernel wants."""
        matrix, rank, size, threads = self.matrix, self.rank, len(conditional.precision), self._threads
        root = np.linalg.cholesky(conditional.precision[::-1, ::-1])[::-1, ::-1]
        whiten, unwhiten = np.zeros((2, rank + 1, padded(rank + 1)), np.float32)
        whiten[:size, :size], unwhiten[:size, :size] = root, np.linalg.inv(root)
        self._whiten_others(conditional, unwhiten)

        coefficients = np.zeros((1, size)) if conditional.coefficients is None else conditional.coefficients
        means = (coefficients @ whiten[:size, : rank + 1]).astype(np.float32)
        if conditional.features is not None:
            means = product(conditional.features, means, threads)
        values, previous = matrix.values, conditional.previous
        origin = previous if not conditional.l1 and self._is_sharp(conditional) else None
        if origin is not None:
            # Solving for the change makes rounding error proportional to the residuals, not to the ratings.
            values, previous = residuals(matrix, origin, conditional.others, threads), np.zeros_like(origin[:1])
            means = means - product(origin, whiten[:, : rank + 1], threads)
            self._terms[:, 0] = 0

        problem = kernel.Problem(
            matrix.offsets,
            matrix.indexes,
            values,
            np.float32(conditional.target is None),
            np.empty(0, np.float32) if matrix.weights is None else matrix.weights,
            self._table,
            self._terms,
            unwhiten[rank, rank],
            np.full(matrix.rows, conditional.row_weights, np.float32),
            means,
            unwhiten,
        )
        relaxation = np.float32(conditional.relaxation)
        sampling = kernel.Sampling(conditional.key, relaxation, means if previous is None else previous, whiten)
        out = np.empty((1 + conditional.draws, matrix.rows, rank + 1), np.float32)
        errors = np.empty(matrix.rows, np.float32)
        solve, setting = kernel.solve_rows, kernel.short_limit(rank)
        if conditional.l1:
            solve, setting = lasso.improve_rows, conditional.l1 * unwhiten[0, 0]
        shared = self._batches, np.zeros(1, np.int64), setting, out, errors
        run(lambda work: solve(problem, sampling, work, *shared), self._workspaces, threads)
        if origin is not None:
            out += origin
        return Solution(out, errors)

    def _whiten_others(self, conditional: Conditional, unwhiten: np.ndarray) -> None:
        """table[j] is the first `rank` numbers of U⁻¹(v_j, 1). The last is the same for every j."""
        rank, others = self.rank, conditional.others
        transform = np.zeros((rank + 1, self._table.shape[1]), np.float32)
        transform[:, :rank] = unwhiten[:rank, : rank + 1].T

        def whiten(block: slice) -> None:
            np.matmul(others[block, :rank], transform[:rank], out=self._table[block])
            self._table[block] += transform[rank]
            self._terms[block, 0] = others[block, rank]

        by_blocks(whiten, len(others), self._threads)
        if conditional.target is not None:
            self._terms[:, 0] -= conditional.target
        self._terms[:, 1] = conditional.other_weights

    def _is_sharp(self, conditional: Conditional) -> bool:
        some = self._table[:: 1 + len(self._table) // 64].astype(np.float64)
        signal = np.vdot(some, some) / len(some) + 1 / conditional.precision[-1, -1]
        count = max(100, len(self.matrix.values) / self.matrix.rows)
        return bool(count * signal * np.mean(conditional.row_weights) > _SHARP)


class CpuBackend:
    def __init__(self, by_user: Sparse, threads: int) -> None:
        self.by_user, self.threads = by_user, threads
        self._solvers: dict[int, RowSolver] = {}

    @functools.cached_property
    def _by_item(self) -> Sparse:
        return self.by_user.transposed(self.threads)

    @functools.cached_property
    def _totals(self) -> tuple[np.ndarray, np.ndarray]:
        matrix = self.by_user
        by_user, by_item = np.zeros((matrix.rows, 2)), np.zeros((matrix.columns, 2))
        pairs.totals(matrix.offsets, matrix.indexes, matrix.values, by_user, by_item)
        return by_user, by_item

    def matrix(self, side: int) -> Sparse:
        return self.by_user if side == USERS else self._by_item

    def counts(self, side: int) -> np.ndarray:
        return self._totals[side][:, 0].astype(np.int64)

    def sums(self, side: int) -> np.ndarray:
        return self._totals[side][:, 1]

    def solve(self, side: int, conditional: Conditional) -> Solution:
        rank = conditional.others.shape[1] - 1
        if side not in self._solvers or self._solvers[side].rank != rank:
            self._solvers[side] = RowSolver(self.matrix(side), rank, self.threads)
        return self._solvers[side].solve(conditional)

    def holding_out(self, places: np.ndarray) -> "tuple[CpuBackend, HeldOut]":
        matrix = self.by_user
        kept = np.ones(len(matrix.values), bool)
        kept[places] = False
        offsets = matrix.offsets - places.searchsorted(matrix.offsets)
        weights = None if matrix.weights is None else matrix.weights[kept]
        rest = Sparse(offsets, matrix.indexes[kept], matrix.values[kept], weights, matrix.columns)
        users = (matrix.offsets.searchsorted(places, "right") - 1).astype(np.int32)
        return CpuBackend(rest, self.threads), HeldOut(users, matrix.indexes[places], matrix.values[places])
