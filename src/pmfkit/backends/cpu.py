"""Half-sweeps on this machine's threads."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from pmfkit.backends import USERS, Backend, Conditional, Sample, Solution
from pmfkit.backends.inexact import improved
from pmfkit.data.sparse import Sparse
from pmfkit.kernels import lasso, latent, pairs
from pmfkit.kernels import rows as kernel
from pmfkit.kernels.dense import by_blocks, multiply, product
from pmfkit.kernels.simd import WIDTH, aligned_zeros, padded
from pmfkit.threads import Job, blocks, run, run_jobs

_RATINGS_PER_THREAD = 4000  # Less work than this is done before another thread has woken.
_ROWS_PER_TASK = 256
_WORK_PER_CALL = 2e10  # Ratings × rank². Ctrl-C is seen only between calls, which this keeps to a moment.
_ROW_OVERHEAD = 30  # Solving a row costs about as much as adding this many ratings to it.
_ILL_CONDITIONED = 20_000  # How far a row's ratings may outweigh its prior before float32 needs help.
_EMPTY = np.empty(0, np.float32)


def residuals(matrix: Sparse, rows: np.ndarray, others: np.ndarray, threads: int) -> np.ndarray:
    """Return each rating less its score, given the matrix's `rows` and the other side's."""
    out = np.empty_like(matrix.values)

    def fill(block: slice) -> None:
        pairs.residuals(matrix.offsets[block.start :], matrix.indexes, matrix.values, rows[block], others, out)

    run(fill, blocks(matrix.rows, _ROWS_PER_TASK), min(threads, len(out) // _RATINGS_PER_THREAD))
    return out


def targets_left(
    matrix: Sparse, conditional: Conditional, threads: int, first_row: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return each rating's target less its score at the `previous` rows, and each rating's weight.

    Targets and weights are drawn if the conditional has latents. The weights are empty if there are none.
    """
    rows, others = conditional.previous, conditional.others
    latents, shifts = conditional.latents, conditional.shifts
    assert rows is not None
    given = _EMPTY if matrix.weights is None else matrix.weights
    if latents is None or not latents.are_needed_for(matrix):
        out = residuals(matrix, rows, others, threads)
        return out if shifts is None else np.subtract(out, shifts, out), given
    out = np.empty_like(matrix.values)
    weights = np.empty_like(matrix.values) if len(latents.shares) else given
    edges = latents.edges
    bounds = np.empty(0, np.int8) if matrix.bounds is None else matrix.bounds
    row_weights = np.full(matrix.rows, conditional.row_weights, np.float32)
    other_weights = np.full(matrix.columns, conditional.other_weights, np.float32)

    shifts = _EMPTY if shifts is None else shifts
    shares = latents.shares.astype(np.float32)

    def fill(block: slice) -> None:
        ratings = matrix.offsets[block.start :], matrix.indexes, matrix.values, given, bounds, shifts
        model = rows[block], others, row_weights[block], other_weights, edges, shares
        work = np.ones((3, WIDTH), np.float32)
        latent.draw_residuals(*ratings, *model, conditional.key, first_row + block.start, work, out, weights)

    run(fill, blocks(matrix.rows, _ROWS_PER_TASK), threads)
    return out, weights


class RowSolver:
    """Solves the rows of one float32 matrix, and keeps its scratch memory from one call to the next."""

    def __init__(self, matrix: Sparse, rank: int, threads: int, first_row: int = 0) -> None:
        """Plan the batches of rows. A shard that gives its `first_row` draws the numbers that the whole would."""
        self.matrix, self.rank, self._first_row = matrix, rank, first_row
        self._threads = max(1, min(threads, len(matrix.values) // _RATINGS_PER_THREAD))
        batches = kernel.batches(matrix.offsets, rank)
        work = (len(matrix.values) + _ROW_OVERHEAD * matrix.rows) * padded(rank) ** 2
        calls = 1 + int(work / _WORK_PER_CALL)
        self._batches = [batches[first::calls].copy() for first in range(calls)]
        self._workspaces = [kernel.workspace(rank) for _ in range(self._threads)]
        self._weights = _EMPTY if matrix.weights is None else matrix.weights
        self._table = aligned_zeros(matrix.columns, padded(rank))
        """The other side's factors, whitened."""
        self._terms = np.empty((matrix.columns, 2), np.float32)
        """For each row of the other side, what to subtract from its ratings, and its weight."""

    def solve(self, conditional: Conditional, meanwhile: Sequence[Job] = ()) -> Solution:
        """Return each row's conditional mean and draws, while the jobs of `meanwhile` run on the same threads.

        The kernel works in whitened coordinates, in which every row's prior precision is the identity.
        """
        if conditional.inexact:
            assert not meanwhile
            return improved(self.matrix, conditional, self._threads)
        matrix, rank, threads = self.matrix, self.rank, self._threads
        size = len(conditional.precision)
        whiten, unwhiten = conditional.whitening()
        self._whiten_others(conditional, unwhiten)

        coefficients = np.zeros((1, size)) if conditional.coefficients is None else conditional.coefficients
        means = (coefficients @ whiten[:size]).astype(np.float32)
        if conditional.features is not None:
            means = product(conditional.features, means, threads)
        values = matrix.values if conditional.shifts is None else matrix.values - conditional.shifts
        weights = self._weights
        previous = conditional.previous
        origin = None
        has_latents = conditional.latents is not None and conditional.latents.are_needed_for(matrix)
        if previous is not None and (has_latents or (conditional.is_smooth and self._is_ill_conditioned(conditional))):
            # Solving for the change makes rounding error proportional to the residuals, not to the ratings.
            origin, previous = previous, np.zeros_like(previous[:1])
            values, weights = targets_left(matrix, conditional, threads, self._first_row)
            means = means - product(origin, whiten, threads)
            self._terms[:, 0] = 0

        # A higher precision scale gives the mean that lighter ratings would give, with less spread about it.
        prior_weights = 1.0 if conditional.prior_weights is None else conditional.prior_weights
        spreads = np.full(matrix.rows, prior_weights**-0.5, np.float32)
        problem = kernel.Problem(
            matrix.offsets,
            matrix.indexes,
            values,
            np.float32(conditional.target is None),
            weights,
            self._table,
            self._terms,
            unwhiten[rank, rank],
            np.full(matrix.rows, conditional.row_weights / prior_weights, np.float32),
            means,
            unwhiten,
        )
        relaxation = np.float32(conditional.relaxation)
        errors, distances = np.zeros((2, matrix.rows), np.float32)
        sampling = kernel.Sampling(
            conditional.key,
            self._first_row,
            relaxation,
            means if previous is None else previous,
            whiten,
            spreads,
            distances,
        )
        out = np.empty((1 + conditional.draws, matrix.rows, rank + 1), np.float32)
        solve: Callable[..., None] = kernel.solve_rows
        setting: object = kernel.short_limit(rank)
        if not conditional.is_smooth:
            l1 = np.float32(conditional.l1) * unwhiten[0, 0]
            lower_slack = np.float32(-np.inf) if conditional.nonnegative else -l1
            solve = lasso.improve_rows
            setting = lower_slack, l1
        for batches in self._batches:
            next_batch = np.zeros(1, np.int64)  # The threads share this counter.
            shared = problem, sampling, batches, next_batch, setting, out, errors
            first, *others = (functools.partial(solve, *shared, work) for work in self._workspaces)
            run_jobs([first, *meanwhile, *others], threads)  # Beside a kernel, a job has the GIL to itself.
            meanwhile = ()
        if origin is not None:
            out += origin
        return Solution(out, errors / spreads**2, distances)

    def _whiten_others(self, conditional: Conditional, unwhiten: np.ndarray) -> None:
        """Fill `_table` and `_terms` from the other side's rows.

        table[j] is the first `rank` numbers of U⁻¹(v_j, 1). The last number is the same for every j.
        """
        rank, others = self.rank, conditional.others
        transform = np.zeros((rank + 1, self._table.shape[1]), np.float32)
        transform[:, :rank] = unwhiten[:rank].T

        def whiten(block: slice) -> None:
            multiply(others[block, :rank], transform[:rank], self._table[block])
            self._table[block] += transform[rank]
            self._terms[block, 0] = others[block, rank]

        by_blocks(whiten, len(others), self._threads)
        if conditional.target is not None:
            self._terms[:, 0] -= conditional.target
        self._terms[:, 1] = conditional.other_weights

    def _is_ill_conditioned(self, conditional: Conditional) -> bool:
        """Estimate, from a sample of the other side, whether a typical row's ratings outweigh its prior too far.

        float32 then loses the residuals to rounding, unless the kernel solves for the change in each row.
        """
        some = self._table[:: 1 + len(self._table) // 64].astype(np.float64)
        signal = np.vdot(some, some) / len(some) + 1 / conditional.precision[-1, -1]
        count = max(100, len(self.matrix.values) / self.matrix.rows)
        return bool(count * signal * np.mean(conditional.row_weights) > _ILL_CONDITIONED)


class CpuBackend(Backend):
    """The default back end, which holds the ratings in this process's memory."""

    def __init__(self, by_user: Sparse, threads: int) -> None:
        self.by_user, self.threads = by_user, threads
        self._solvers: dict[int, RowSolver] = {}

    @functools.cached_property
    def _by_item(self) -> Sparse:
        return self.by_user.transposed(self.threads)

    @functools.cached_property
    def _totals(self) -> tuple[np.ndarray, np.ndarray]:
        """The count and the sum of the ratings of each user, and of each item, as two columns."""
        matrix = self.by_user
        by_user, by_item = np.zeros((matrix.rows, 2)), np.zeros((matrix.columns, 2))
        pairs.totals(matrix.offsets, matrix.indexes, matrix.values, by_user, by_item)
        return by_user, by_item

    def matrix(self, side: int) -> Sparse:
        """Return the ratings with a row for each user or for each item, as `side` says."""
        return self.by_user if side == USERS else self._by_item

    def counts(self, side: int) -> np.ndarray:
        return self._totals[side][:, 0].astype(np.int64)

    def sums(self, side: int) -> np.ndarray:
        return self._totals[side][:, 1]

    def solve(self, side: int, conditional: Conditional, meanwhile: Sequence[Job] = ()) -> Solution:
        rank = conditional.others.shape[1] - 1
        if side not in self._solvers or self._solvers[side].rank != rank:
            self._solvers[side] = RowSolver(self.matrix(side), rank, self.threads)
        return self._solvers[side].solve(conditional, meanwhile)

    def rest(self) -> None:
        self._solvers.clear()
        vars(self).pop("_by_item", None)

    def sample(self, places: np.ndarray) -> Sample:
        return self.by_user.sample(places)

    def without(self, places: np.ndarray) -> CpuBackend:
        return CpuBackend(self.by_user.without(places), self.threads)


def local(backend: Backend) -> CpuBackend:
    """Return `backend` as a `CpuBackend`, for the few methods that walk the ratings.

    `fit` refuses them on any other.
    """
    assert isinstance(backend, CpuBackend)
    return backend
