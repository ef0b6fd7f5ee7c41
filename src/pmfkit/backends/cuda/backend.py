"""The ratings on a GPU, by user and by item."""

from collections.abc import Sequence

import cupy
import numpy as np

from pmfkit.backends import ITEMS, USERS, Backend, Conditional, Sample, Solution
from pmfkit.backends.cpu import CpuBackend
from pmfkit.backends.cuda.solver import RowSolver
from pmfkit.data.sparse import Sparse, offsets_of
from pmfkit.threads import Job


def free_memory() -> int:
    """The bytes that the GPU can give, counting those that CuPy keeps for reuse."""
    return cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()


class CudaBackend(Backend):
    def __init__(self, host: CpuBackend) -> None:
        """`host` has the same ratings, and answers the questions that are asked once. They go up on first use."""
        self._host, self.threads = host, host.threads
        self._solvers: dict[int, RowSolver] = {}

    def counts(self, side: int) -> np.ndarray:
        return self._host.counts(side)

    def sums(self, side: int) -> np.ndarray:
        return self._host.sums(side)

    def sample(self, places: np.ndarray) -> Sample:
        return self._host.sample(places)

    def without(self, places: np.ndarray) -> CudaBackend:
        return CudaBackend(self._host.without(places))

    def placed(self, array: np.ndarray) -> np.ndarray:
        return _uploaded(array)

    def has_room(self, size: int) -> bool:
        return size <= free_memory()

    def solve(self, side: int, conditional: Conditional, meanwhile: Sequence[Job] = ()) -> Solution:
        solution = self._solver(side).solve(conditional)
        for job in meanwhile:
            job()
        return solution

    def rest(self) -> None:
        self._solvers.clear()

    def _solver(self, side: int) -> RowSolver:
        if side not in self._solvers:
            self._solvers[side] = RowSolver(self._by_user() if side == USERS else self._by_item(), self.counts(side))
        return self._solvers[side]

    def _by_user(self) -> Sparse:
        matrix = self._host.by_user
        weights = None if matrix.weights is None else _uploaded(matrix.weights)
        return Sparse(
            _uploaded(matrix.offsets), _uploaded(matrix.indexes), _uploaded(matrix.values), weights, matrix.columns
        )

    def _by_item(self) -> Sparse:
        """CuPy's sort is stable, so each item's users ascend."""
        matrix = self._solver(USERS).matrix
        order = cupy.argsort(matrix.indexes)
        users = (cupy.searchsorted(matrix.offsets, order, side="right") - 1).astype(np.int32)
        weights = None if matrix.weights is None else matrix.weights[order]
        return Sparse(_uploaded(offsets_of(self.counts(ITEMS))), users, matrix.values[order], weights, matrix.rows)


def _uploaded(array: np.ndarray) -> np.ndarray:
    """`cupy.asarray` would first copy it to page-locked memory, which for a large array is slow to get."""
    copy = cupy.empty(array.shape, array.dtype)
    copy.set(array)
    return copy
