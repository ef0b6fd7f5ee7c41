"""The row solve under a Laplace prior or a bound: minimise ½ xᵀPx − hᵀx + l1 · Σ |factors| by coordinate descent."""

import numpy as np

from pmfkit.kernels.atomics import take_ticket
from pmfkit.kernels.jit import kernel
from pmfkit.kernels.lanes import read_rows, transform, write_rows
from pmfkit.kernels.rows import (
    DATA,
    SCALARS,
    SOLUTION,
    SPARE,
    TARGET_SQUARES,
    Problem,
    Sampling,
    Workspace,
    prepare_long,
)
from pmfkit.kernels.simd import WIDTH, load, maximum, minimum, store

_PASSES = 12


@kernel
def improve_rows(
    problem: Problem,
    sampling: Sampling,
    rows: np.ndarray,
    tickets: np.ndarray,
    slack: tuple[float, float],
    out: np.ndarray,
    errors: np.ndarray,
    work: Workspace,
) -> None:
    """Improve the rows in `sampling.previous` by coordinate descent, and fill `out` and `errors` as `solve_rows` does.

    The prior's mean must be zero, and the whitening diagonal. A factor whose gradient at zero is within `slack` stays
    at zero. That is (−l1, l1), or (−∞, l1) to keep the factors from going negative.
    """
    size, gram, vectors = out.shape[2], work.matrix, work.vectors
    solution, spare = np.int64(SOLUTION), np.int64(SPARE)
    while True:
        batch = take_ticket(tickets)
        if batch >= len(rows):
            return
        prepare_long(problem, work, rows, batch, size - 1)
        read_rows(sampling.previous, rows, batch, vectors, spare)
        transform(vectors, spare, sampling.whiten, solution)
        error = load(vectors, SCALARS, TARGET_SQUARES)
        for sweep in range(_PASSES + 1):
            for k in range(size):
                pull, x = load(vectors, DATA, k), load(vectors, SOLUTION, k)
                for other in range(k):
                    pull -= load(gram, k, other) * load(vectors, SOLUTION, other)
                for other in range(k + 1, size):
                    pull -= load(gram, other, k) * load(vectors, SOLUTION, other)
                if sweep == _PASSES:
                    error -= x * (load(vectors, DATA, k) + pull - load(gram, k, k) * x)
                else:
                    if k < size - 1:
                        pull -= minimum(maximum(pull, slack[0]), slack[1])
                    store(vectors, SOLUTION, k, pull / (load(gram, k, k) + 1.0))
        transform(vectors, solution, problem.unwhiten, spare)
        write_rows(vectors, spare, rows, batch, out[0])
        store(vectors, SPARE, 0, maximum(error, 0.0))
        for lane in range(WIDTH):
            if rows[batch, lane] >= 0:
                errors[rows[batch, lane]] = vectors[SPARE, 0, lane]
