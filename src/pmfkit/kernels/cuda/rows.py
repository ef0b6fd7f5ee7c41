"""The row conditional on a GPU. `pmfkit.kernels.rows` gives the notation, in which a row's prior is N(m, I).

A block of threads solves one row, for its change from an origin o. With the residuals r_p = t_p − φ_p·o, it adds up

    Σ w_p (φ_p, r_p)(φ_p, r_p)ᵀ

which holds P − I, the right-hand side and the squared error at once. Each thread keeps one square tile of that
matrix's lower triangle in its registers, and the matrix is factored there too. A row's own block adds its first
`SEGMENT` ratings. Each further segment has a block of its own, and those sums are added in order, so that the result
is the same every time.

The *objective* of a change δ is its squared error plus the prior's part, Σ_k δ_k · (ridge_k · δ_k − 2 (m − o)_k).
The mean change makes it least, and elimination leaves that least value in the matrix's last cell.

`width` is the rank, padded. It is a constant in each compiled kernel, so loops unroll and a tile stays in registers.
An index is cast to uint32 where that saves the test for a negative one.
"""

import functools
import math
from typing import Any, NamedTuple

from numba_cuda_mlir import cuda
from numpy import float32, uint32

from pmfkit.kernels.cuda.jit import inlined, kernel, launch
from pmfkit.kernels.rows import FIRST_JITTER

MAX_RANK = 128
"""The factor of a larger matrix does not fit in a block's shared memory."""
SEGMENT = 2048
"""The most ratings that one block adds up. No block then holds up the rest, and float32 keeps a sum's digits."""
EDGE = 5
"""Of a tile. At rank 32 there are then 28 tiles, which one warp takes."""

_WARP = 32
_UNROLLED = 8  # Ratings that are added in one pass of the innermost loop, which shares out the cost of indexing.

# Rows of the shared array `vectors`, each of which has an entry for every factor and one for the bias.
ORIGIN = 0  # o
PRIOR = 1  # m
RIDGE = 2  # What the prior adds to the diagonal.
INVERSE_PIVOT = 3
MEAN = 4  # The mean change, times the pivot.
LAST = 5  # The last change, times the pivot.
ERROR = 6  # The terms that take the least objective to the squared error at the last change.
DISTANCE = 7  # The terms of |x − m|².
_VECTORS = 8


class Problem(NamedTuple):
    """One half-sweep. Row i's ratings are p in offsets[i] : offsets[i + 1], and j = indexes[p].

    φ_p = (table[j], lead), t_p = gain · values[p] − terms[j, 0] and w_p = row_weights[i] · terms[j, 1] · weights[p].
    """

    offsets: Any
    indexes: Any
    values: Any
    gain: float32  # 1, or 0 if the targets are all in `terms`.
    weights: Any  # One for each rating, or one for all.
    table: Any  # (columns, width), zero beyond the rank.
    terms: Any  # (columns, 2)
    lead: float32  # What multiplies the whitened bias: 0 if there is none.
    row_weights: Any
    means: Any  # (rows, width + 1), or one row for all.
    origins: Any  # (rows, width + 1), or one row for all.
    segment_offsets: Any  # Row i's further segments are segment_offsets[i] : segment_offsets[i + 1].
    segment_rows: Any  # The row of each of those.
    segment_sums: Any  # (segments, EDGE, EDGE, threads): scratch memory for their tiles.


class Results(NamedTuple):
    """A row's last change is (1 − relaxation) · its mean change + L⁻ᵀ · noise, where P = L Lᵀ."""

    relaxation: float32
    noise: Any  # (rows, width + 1), or one row for all.
    changes: Any  # (2, rows, width + 1): filled with the mean changes and the last ones.
    errors: Any  # Filled with Σ w (t − x·φ)², at x = o + the last change.
    distances: Any  # Filled with |x − m|².


class Layout(NamedTuple):
    """How a block shares out a row's matrix."""

    width: int
    tiles: int  # Along one side of the matrix.
    threads: int  # Never fewer than `width`.
    stride: int  # From one staged rating to the next. It is odd, to spread a column over shared memory's banks.


def layout(rank: int) -> Layout:
    width = _WARP * math.ceil(max(rank, 1) / _WARP)
    tiles = math.ceil((width + 2) / EDGE)
    return Layout(width, tiles, _WARP * math.ceil(tiles * (tiles + 1) / 2 / _WARP), tiles * EDGE | 1)


@inlined
def _corner(shape: Layout) -> tuple[Any, Any]:
    """The first row and column of this thread's tile. Tiles go down the columns, and spare threads repeat the last."""
    place, column = cuda.threadIdx.x, 0
    while column < shape.tiles - 1 and place >= shape.tiles - column:
        place -= shape.tiles - column
        column += 1
    return uint32(min(column + place, shape.tiles - 1) * EDGE), uint32(column * EDGE)


@inlined
def _read_row(table: Any, row: int, vectors: Any, vector: int, shape: Layout) -> None:
    for k in range(cuda.threadIdx.x, shape.width + 1, shape.threads):
        vectors[vector, k] = table[min(row, len(table) - 1), k]


@inlined
def _stage(problem: Problem, row: int, first: int, count: int, stage: Any, vectors: Any, shape: Layout) -> None:
    """Put √w·(φ, r) in `stage` for `count` ratings from `first` on, and zeros for the rest of a warp's worth."""
    columns, roots = cuda.shared.array(_WARP, uint32), cuda.shared.array(_WARP, float32)
    thread, width, stride = uint32(cuda.threadIdx.x), shape.width, shape.stride
    j, root, target = uint32(0), float32(0), float32(0)
    if thread < count:
        p = first + thread
        j = uint32(problem.indexes[p])
        weight = problem.weights[min(p, len(problem.weights) - 1)]
        root = float32(math.sqrt(problem.row_weights[row] * problem.terms[j, 1] * weight))
        target = problem.gain * problem.values[p] - problem.terms[j, 0]
    if thread < _WARP:
        columns[thread], roots[thread] = j, root
    cuda.syncthreads()
    if thread < width:  # Side by side, the threads read a whole row of the table in one transaction.
        loaded = cuda.local.array(_WARP, float32)
        for slot in range(_WARP):  # With no store between them, all these loads are under way at once.
            loaded[slot] = problem.table[columns[slot], thread]
        for slot in range(_WARP):
            stage[slot * stride + thread] = loaded[slot] * roots[slot]
    cuda.syncthreads()
    if thread < _WARP:
        residual = root * (target - problem.lead * vectors[ORIGIN, width])
        for k in range(width):
            residual -= stage[thread * stride + k] * vectors[ORIGIN, k]
        stage[thread * stride + width] = root * problem.lead
        stage[thread * stride + width + 1] = residual
    cuda.syncthreads()


@inlined
def _add_outer(tile: Any, source: Any, down: int, across: int, multiple: float32) -> None:
    """tile += multiple · source[down:] · source[across:]ᵀ"""
    for r in range(EDGE):
        scaled = multiple * source[down + r]
        for c in range(EDGE):
            tile[r, c] += scaled * source[across + c]


@inlined
def _sum_segment(problem: Problem, row: int, segment: int, tile: Any, stage: Any, vectors: Any, shape: Layout) -> None:
    """Set `tile` to its part of the sum over one of the row's segments."""
    top, left = _corner(shape)
    _read_row(problem.origins, row, vectors, ORIGIN, shape)
    for r in range(EDGE):
        for c in range(EDGE):
            tile[r, c] = 0
    start = problem.offsets[row] + segment * SEGMENT
    stop = min(start + SEGMENT, problem.offsets[row + 1])
    for first in range(start, stop, _WARP):
        count = min(stop - first, _WARP)
        _stage(problem, row, first, count, stage, vectors, shape)
        for group in range(0, count, _UNROLLED):
            for slot in range(_UNROLLED):
                place = uint32(group * shape.stride) + slot * shape.stride
                _add_outer(tile, stage, place + top, place + left, float32(1))


@inlined
def _add_prior(tile: Any, vectors: Any, shape: Layout) -> None:
    """Add a ridge of 1 to the diagonal, with a little more against rounding. Add m − o to the right-hand side."""
    top, left = _corner(shape)
    size = shape.width + 1
    has_right_side = top == size - size % EDGE  # It is row `size` of the matrix.
    for c in range(EDGE):
        if left + c < size and top == left:
            ridge = float32(1) + float32(FIRST_JITTER) * tile[c, c]
            vectors[RIDGE, left + c] = ridge
            tile[c, c] += ridge
        if left + c < size and has_right_side:
            tile[size % EDGE, c] += vectors[PRIOR, left + c] - vectors[ORIGIN, left + c]


@inlined
def _column(k: Any, shape: Layout) -> Any:
    """Entry (i, k) of the packed lower triangle lies at this place plus i."""
    return uint32(k * (2 * shape.tiles * EDGE - k - 1) >> 1)


@inlined
def _eliminate(tile: Any, factor: Any, vectors: Any, shape: Layout) -> None:
    """Gaussian elimination. Each column goes to `factor` as it is when its turn comes, not divided by its pivot.

    A tile's cells above or left of the pivot are updated too, with whatever lies there, and are never read again.
    """
    top, left = _corner(shape)
    size = shape.width + 1
    for first in range(0, size + 1, EDGE):
        for c in range(EDGE):
            k = uint32(first) + c
            column = _column(k, shape)
            if left == first:
                for r in range(EDGE):
                    if top + r >= k:
                        factor[column + top + r] = tile[r, c]
            cuda.syncthreads()
            if k < size and left >= first:
                pivot = max(factor[column + k], vectors[RIDGE, k])  # Only rounding can put it under its ridge.
                inverse = float32(1) / pivot
                vectors[INVERSE_PIVOT, k] = inverse
                _add_outer(tile, factor, column + top, column + left, -inverse)


@inlined
def _substitute(results: Results, row: int, factor: Any, vectors: Any, shape: Layout) -> None:
    """Back-substitute for the mean change and the last one.

    ERROR gets the squares of Lᵀ·(the last change − the mean one): what that step adds to the least objective.
    """
    thread, size = uint32(cuda.threadIdx.x), shape.width + 1
    for k in range(thread, size, shape.threads):
        right, inverse_root = factor[_column(k, shape) + size], math.sqrt(vectors[INVERSE_PIVOT, k])
        step = results.noise[min(row, len(results.noise) - 1), k] - results.relaxation * right * inverse_root
        vectors[MEAN, k] = right
        vectors[LAST, k] = right + step / inverse_root
        vectors[ERROR, k] = step * step
    for done in range(size - 1):
        i = uint32(size - 1 - done)
        cuda.syncthreads()
        if thread < i:
            entry = factor[_column(thread, shape) + i] * vectors[INVERSE_PIVOT, i]
            vectors[MEAN, thread] -= entry * vectors[MEAN, i]
            vectors[LAST, thread] -= entry * vectors[LAST, i]
    cuda.syncthreads()


@inlined
def _write(results: Results, row: int, factor: Any, vectors: Any, shape: Layout) -> None:
    """Fill in the row's results. Its squared error is its objective less the prior's part."""
    size = shape.width + 1
    for k in range(cuda.threadIdx.x, size, shape.threads):
        change, prior = vectors[LAST, k] * vectors[INVERSE_PIVOT, k], vectors[PRIOR, k] - vectors[ORIGIN, k]
        results.changes[0, row, k] = vectors[MEAN, k] * vectors[INVERSE_PIVOT, k]
        results.changes[1, row, k] = change
        vectors[ERROR, k] -= change * (vectors[RIDGE, k] * change - float32(2) * prior)
        vectors[DISTANCE, k] = (change - prior) * (change - prior)
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        error, distance = factor[_column(size, shape) + size], float32(0)
        for k in range(size):
            error += vectors[ERROR, k]
            distance += vectors[DISTANCE, k]
        results.errors[row], results.distances[row] = max(error, float32(0)), distance


@functools.cache
def _kernels(shape: Layout) -> tuple[Any, Any]:
    side, staged = shape.tiles * EDGE, _WARP * shape.stride
    scratch_size, vectors_shape = max(staged, side * (side + 1) // 2), (_VECTORS, shape.width + 1)

    def sum_segments(problem: Problem) -> None:
        stage, vectors = cuda.shared.array(staged, float32), cuda.shared.array(vectors_shape, float32)
        tile, segment = cuda.local.array((EDGE, EDGE), float32), cuda.blockIdx.x
        if segment >= len(problem.segment_rows):
            return
        row = problem.segment_rows[segment]
        _sum_segment(problem, row, 1 + segment - problem.segment_offsets[row], tile, stage, vectors, shape)
        for r in range(EDGE):
            for c in range(EDGE):
                problem.segment_sums[segment, r, c, cuda.threadIdx.x] = tile[r, c]

    def solve(problem: Problem, results: Results) -> None:
        scratch, vectors = cuda.shared.array(scratch_size, float32), cuda.shared.array(vectors_shape, float32)
        tile, row = cuda.local.array((EDGE, EDGE), float32), cuda.blockIdx.x
        if row >= len(results.errors):
            return
        _read_row(problem.means, row, vectors, PRIOR, shape)
        _sum_segment(problem, row, 0, tile, scratch, vectors, shape)
        for segment in range(problem.segment_offsets[row], problem.segment_offsets[row + 1]):
            for r in range(EDGE):
                for c in range(EDGE):
                    tile[r, c] += problem.segment_sums[segment, r, c, cuda.threadIdx.x]
        cuda.syncthreads()  # From here on, `scratch` holds the factor in place of the staged ratings.
        _add_prior(tile, vectors, shape)
        _eliminate(tile, scratch, vectors, shape)
        _substitute(results, row, scratch, vectors, shape)
        _write(results, row, scratch, vectors, shape)

    return kernel(sum_segments), kernel(solve)


def solve_rows(problem: Problem, results: Results, shape: Layout) -> None:
    """Start the kernels that fill `results`."""
    sum_segments, solve = _kernels(shape)
    if segments := len(problem.segment_rows):
        launch(sum_segments, segments, shape.threads, problem)
    launch(solve, len(results.errors), shape.threads, problem, results)
