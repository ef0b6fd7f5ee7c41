"""A half-sweep that only improves each row, at a fraction of the cost of solving it."""

import itertools

import numpy as np

from pmfkit.backends import Conditional, Solution
from pmfkit.data.sparse import Sparse
from pmfkit.kernels import conjugate
from pmfkit.kernels.simd import WIDTH, aligned_zeros, padded
from pmfkit.threads import run

_RATINGS_PER_TASK = 200_000


def improved(matrix: Sparse, conditional: Conditional, threads: int) -> Solution:
    """Move each row from `conditional.previous` towards its conditional mean, by a few conjugate gradient steps."""
    rows, others = conditional.previous, conditional.others
    assert rows is not None
    rank = others.shape[1] - 1
    diagonal = conditional.precision.diagonal()
    has_biases = len(diagonal) > rank
    table = aligned_zeros(matrix.columns, padded(rank))
    table[:, :rank] = others[:, :rank]
    precision = np.ones((1, padded(rank) + WIDTH), np.float32)
    precision[0, :rank] = diagonal[:rank]
    precision[0, -WIDTH:] = diagonal[-1]  # The bias has a whole vector, after the factors.
    quadratic = conjugate.Quadratic(table, np.float32(has_biases), precision)
    problem = conjugate.Problem(
        matrix.offsets,
        matrix.indexes,
        matrix.values,
        np.empty(0, np.float32) if matrix.weights is None else matrix.weights,
        np.full(matrix.rows, conditional.row_weights, np.float32),
        others[:, rank].copy(),
        np.float32(0 if conditional.nonnegative else -np.inf),
        np.float32(1 - conditional.relaxation),
    )
    out = np.empty((1, *rows.shape), np.float32)
    errors = np.empty(matrix.rows, np.float32)
    longest = int(np.diff(matrix.offsets).max(initial=0))
    tasks = 4 * threads - 3 + len(matrix.values) // _RATINGS_PER_TASK
    shares = 1 - (1 - np.arange(tasks) / tasks) ** 2  # The tasks shrink, so that the threads end together.
    starts = matrix.offsets.searchsorted((shares * len(matrix.values)).astype(np.int64)).tolist()

    def improve(span: tuple[int, int]) -> None:
        conjugate.improve_rows(problem, quadratic, rows, *span, out[0], errors, conjugate.scratch(rank, longest))

    run(improve, list(itertools.pairwise([*starts, matrix.rows])), threads)
    return Solution(out, errors)
