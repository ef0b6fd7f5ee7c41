"""The row conditional: the one solve behind Gibbs, ALS, the exposure model and fold-in.

Everything here is whitened, so that a row's prior is N(m, I). Rating p of the row, with target t_p and
precision w_p, meets the other side's row φ_p = (table[j], lead); the constant `lead` multiplies the bias.

    P = I + Σ w_p φ_p φ_pᵀ      h = m + Σ w_p t_p φ_p      x ~ N(P⁻¹h, P⁻¹)

Rows go WIDTH at a time, one in each vector lane. Long rows factor P. Short ones factor a count × count matrix.
"""

from typing import Any, NamedTuple

import numpy as np

from pmfkit.kernels.atomics import take_ticket
from pmfkit.kernels.jit import kernel, subroutine
from pmfkit.kernels.lanes import (
    factor_plus_identity,
    prefetch_rows,
    read_rows,
    row_products,
    solve_lower,
    solve_upper,
    transform,
    write_rows,
)
from pmfkit.kernels.normals import normal_pair
from pmfkit.kernels.simd import WIDTH, aligned_zeros, load, padded, prefetch, splat, sqrt, store, total
from pmfkit.kernels.tiles import (
    BAND_CELLS,
    BANDS,
    BLOCK,
    HALF,
    add_bands,
    add_outer,
    add_tile,
    add_wide_outer,
    add_wide_tile,
    transpose,
    zero_bands,
    zero_tile,
)

# Rows of `Workspace.vectors`. DATA is what the targets give, PRIOR is m, and SOLUTION is the mean or draw being made.
# ANCHOR is the point that draws are centred on, and before that holds Σ w v.
DATA, SOLUTION, ANCHOR, PRIOR, SPARE, SCALARS = range(6)
# Cells of its `SCALARS` row.
TARGET_SQUARES, JITTER, SPREAD = range(3)

_L1_BYTES = 16_384  # The neighbours of one chunk of ratings stay in the first-level cache between tiles.
FIRST_JITTER = 2.0**-18  # Just above what rounding can take from the least eigenvalue of a Gram matrix.
_ATTEMPTS = 6


class Problem(NamedTuple):
    """One half-sweep. Row i's ratings are p in offsets[i] : offsets[i + 1], and j = indexes[p].

    t_p = gain · values[p] − terms[j, 0] and w_p = row_weights[i] · terms[j, 1] · weights[p].
    """

    offsets: np.ndarray
    indexes: np.ndarray
    values: np.ndarray
    gain: np.float32
    weights: np.ndarray  # Empty when all are 1.
    table: np.ndarray  # (columns, padded rank), aligned, zero beyond the rank.
    terms: np.ndarray  # (columns, 2)
    lead: np.float32
    row_weights: np.ndarray
    means: np.ndarray  # (rows, rank + 1), or one row for all.
    unwhiten: np.ndarray  # Upper triangular: takes a whitened row back to the model's own terms.


class Sampling(NamedTuple):
    """A draw is mean + a·(previous − mean) + √(1 − a²)·deviation, for a = relaxation (Adler 1981)."""

    key: int
    first_row: int  # Where this matrix starts, if it is a shard of a larger one.
    relaxation: np.float32
    previous: np.ndarray  # (rows, rank + 1), not whitened. Unread when a = 0.
    whiten: np.ndarray  # The inverse of `unwhiten`.
    spreads: np.ndarray  # What each row's deviation is multiplied by.
    distances: np.ndarray  # Filled with each row's |x − m|², at its last draw.


class Workspace(NamedTuple):
    """One thread's scratch memory."""

    matrix: np.ndarray
    design: np.ndarray  # The √w·φ of a batch of short rows, or the diagonal tiles of long ones.
    vectors: np.ndarray
    chunk: np.ndarray  # (2, length): the √w and √w·t of the ratings in hand.
    neighbors: np.ndarray  # (length, padded rank): their √w·φ.


def workspace(rank: int) -> Workspace:
    width = padded(rank)
    length = padded(max(32, _L1_BYTES // (4 * width)))
    size = (width + WIDTH + BLOCK) | 1  # An odd stride spreads a column over the cache's sets.
    return Workspace(
        aligned_zeros(size, size, WIDTH),
        aligned_zeros(max(short_limit(rank) + BLOCK, BANDS), size, WIDTH),
        aligned_zeros(SCALARS + 1, 2 * size, WIDTH),
        aligned_zeros(2, length),
        aligned_zeros(length, width),
    )


def short_limit(rank: int) -> int:
    """Return the most ratings that a row can have for the count × count solve to be the cheaper."""
    return (3 * rank + 4) // 4


def batches(offsets: np.ndarray, rank: int) -> np.ndarray:
    """Return the rows' indexes in batches of WIDTH, padded with -1: the long rows, then the short ones by count."""
    counts = np.diff(offsets)
    is_short = counts <= short_limit(rank)
    short = np.flatnonzero(is_short)
    # Sorting within neighbourhoods gives a batch equal counts and still walks through memory in order.
    short = short[np.argsort((short >> 13) * (rank + 2) + counts[short], kind="stable")]
    parts = [np.flatnonzero(~is_short), short]
    parts = [np.concatenate([part, np.full(-len(part) % WIDTH, -1)]) for part in parts]
    return np.concatenate(parts).astype(np.int32).reshape(-1, WIDTH)


@subroutine
def _weight_and_target(problem: Problem, p: np.uint64) -> tuple[float, float]:
    """Return rating p's precision w, without its row's weight, and its target t."""
    j = np.uint32(problem.indexes[p])
    weight = problem.terms[j, 1] * problem.weights[p] if len(problem.weights) else problem.terms[j, 1]
    return weight, problem.gain * problem.values[p] - problem.terms[j, 0]


@subroutine
def _add_gram(problem: Problem, work: Workspace, row: int, lane: int, rank: int) -> None:
    """Add up one long row's Σ w v vᵀ, Σ w v and Σ w t v, where v is the other side's factors.

    Each vector of sums goes to the cell (its row, its column + lane), and `prepare_long` transposes them into lanes.
    """
    table, indexes, vectors, chunk = problem.table, problem.indexes, work.vectors, work.chunk
    length, row_weight, stop = chunk.shape[1], problem.row_weights[row], problem.offsets[row + 1]
    sum_w = sum_wt = sum_wtt = splat(0.0)
    for start in range(problem.offsets[row], stop, length):
        count = min(length, stop - start)
        ahead = min(start + length, len(indexes) - count)
        store(chunk, 0, (count - 1) & -WIDTH, splat(0.0))
        for p in range(np.uint64(count)):
            chunk[0, p], chunk[1, p] = _weight_and_target(problem, np.uint64(start) + p)
        for p in range(0, count, WIDTH):
            roots = sqrt(load(chunk, 0, p) * row_weight)
            targets = roots * load(chunk, 1, p)
            store(chunk, 0, p, roots)
            store(chunk, 1, p, targets)
            sum_w, sum_wt, sum_wtt = sum_w + roots * roots, sum_wt + roots * targets, sum_wtt + targets * targets
        for column in range(0, table.shape[1], WIDTH):
            bands, bias, target = zero_bands(), splat(0.0), splat(0.0)
            for p in range(count):
                prefetch(table, np.uint32(indexes[np.uint64(ahead + p)]), column)
                neighbor = load(table, np.uint32(indexes[np.uint64(start + p)]), column) * chunk[0, p]
                store(work.neighbors, p, column, neighbor)
                bands = add_bands(bands, neighbor)
                bias += neighbor * chunk[0, p]
                target += neighbor * chunk[1, p]
            add_tile(work.design, 0, column + lane, bands)
            store(vectors, ANCHOR, column + lane, load(vectors, ANCHOR, column + lane) + bias)
            store(vectors, DATA, column + lane, load(vectors, DATA, column + lane) + target)
        _add_below_diagonal(work.neighbors, count, rank, lane, work.matrix)
    work.vectors[SPARE, 0, lane] = total(sum_w)
    work.vectors[SPARE, 1, lane] = total(sum_wt)
    work.vectors[SCALARS, TARGET_SQUARES, lane] = total(sum_wtt)


@subroutine
def _add_below_diagonal(neighbors: np.ndarray, count: int, rank: int, lane: int, matrix: np.ndarray) -> None:
    """Add to `matrix` the tiles of Σ v vᵀ that lie below the diagonal, over the first `count` `neighbors`."""
    for column in range(0, rank - WIDTH, 2 * WIDTH):
        tile = zero_tile()
        for p in range(count):
            tile = add_outer(tile, neighbors, p, column + WIDTH, load(neighbors, p, column))
        add_tile(matrix, column + WIDTH, column + lane, tile)
        for below in range(column + 2 * WIDTH, rank, HALF):
            tile = zero_tile()
            for p in range(count):
                tile = add_wide_outer(tile, neighbors, p, below, column)
            add_wide_tile(matrix, below, column + lane, tile)


@subroutine
def prepare_long(problem: Problem, work: Workspace, rows: np.ndarray, batch: int, rank: int) -> None:
    """Build the normal equations of a batch of long rows: work.matrix = P − I, and work.vectors[DATA] = h − m."""
    matrix, bands, vectors, width = work.matrix, work.design, work.vectors, problem.table.shape[1]
    for j in range(width):
        for i in range(j - j % WIDTH + WIDTH, width):
            store(matrix, i, j, splat(0.0))
        for d in range(BANDS):
            store(bands, d, j, splat(0.0))
        store(vectors, DATA, j, splat(0.0))
        store(vectors, ANCHOR, j, splat(0.0))
    for lane in range(WIDTH):
        if rows[batch, lane] >= 0:
            _add_gram(problem, work, np.int64(rows[batch, lane]), lane, rank)
    for column in range(0, width, WIDTH):
        for i in range(column + WIDTH, rank):
            transpose(matrix, i, column)
        for d in range(BANDS):
            transpose(bands, d, column)
            for x in range(WIDTH):
                store(matrix, column + BAND_CELLS[d, 1, x], column + BAND_CELLS[d, 0, x], load(bands, d, column + x))
        transpose(vectors, DATA, column)
        transpose(vectors, ANCHOR, column)
    for j in range(rank):
        store(matrix, rank, j, load(vectors, ANCHOR, j) * problem.lead)
    store(matrix, rank, rank, load(vectors, SPARE, 0) * (problem.lead * problem.lead))
    store(vectors, DATA, rank, load(vectors, SPARE, 1) * problem.lead)


@subroutine
def _prepare_short(problem: Problem, work: Workspace, rows: np.ndarray, batch: int, rank: int, n: int) -> None:
    """Build the dual equations of a batch of short rows, each padded with zeros to `n` ratings.

    `work.design` becomes Φ, whose row p is √w_p·φ_p. `work.matrix` becomes ΦΦᵀ, and `work.vectors[DATA]` becomes √w·t.
    """
    design, vectors, table = work.design, work.vectors, problem.table
    for lane in range(WIDTH):
        row = np.uint32(max(rows[batch, lane], 0))
        start, stop, row_weight = problem.offsets[row], problem.offsets[row + 1], problem.row_weights[row]
        for slot in range(n):
            j, weight, target = np.uint32(0), np.float32(0), np.float32(0)
            if rows[batch, lane] >= 0 and start + slot < stop:
                weight, target = _weight_and_target(problem, np.uint64(start + slot))
                j = np.uint32(problem.indexes[np.uint64(start + slot)])
            for column in range(0, table.shape[1], WIDTH):
                store(design, slot, column + lane, load(table, j, column))
            vectors[SPARE, slot, lane], vectors[DATA, slot, lane] = weight * row_weight, target
    for slot in range(n):
        roots = sqrt(load(vectors, SPARE, slot))
        for column in range(0, table.shape[1], WIDTH):
            transpose(design, slot, column)
            for k in range(column, column + WIDTH):
                store(design, slot, k, load(design, slot, k) * roots)
        store(design, slot, rank, roots * problem.lead)
        store(vectors, DATA, slot, load(vectors, DATA, slot) * roots)
    row_products(design, n, rank + 1, work.matrix)


@subroutine
def _factor(
    problem: Problem, work: Workspace, rows: np.ndarray, batch: int, rank: int, longest: int, is_long: bool
) -> None:
    """Build and factor a batch's matrices, again with more on the diagonal wherever float32 breaks down."""
    store(work.vectors, SCALARS, JITTER, splat(FIRST_JITTER))
    for _ in range(_ATTEMPTS):
        if is_long:
            prepare_long(problem, work, rows, batch, rank)
        else:
            _prepare_short(problem, work, rows, batch, rank, longest)
        jitter = load(work.vectors, SCALARS, JITTER)
        spoiled = factor_plus_identity(work.matrix, rank + 1 if is_long else longest, jitter)
        if not spoiled:
            return
        for lane in range(WIDTH):
            if spoiled >> lane & 1:
                work.vectors[SCALARS, JITTER, lane] *= 8


@subroutine
def _solve_long(work: Workspace, size: int, is_mean: bool) -> None:
    """Turn `SOLUTION` from m into the mean L⁻ᵀL⁻¹h if `is_mean`, or else from normal z into the deviation L⁻ᵀz."""
    vectors = work.vectors
    if is_mean:
        for k in range(size):
            store(vectors, SOLUTION, k, load(vectors, SOLUTION, k) + load(vectors, DATA, k))
        solve_lower(work.matrix, size, vectors, np.int64(SOLUTION))
    solve_upper(work.matrix, size, vectors, np.int64(SOLUTION))


@subroutine
def _short_residuals(work: Workspace, size: int, n: int, source: int, first: int) -> None:
    """Set vectors[SPARE] = vectors[source, first:] − Φ · vectors[SOLUTION], for a batch of short rows."""
    design, vectors = work.design, work.vectors
    for slot in range(n):
        value = load(vectors, source, first + slot)
        for k in range(size):
            value -= load(design, slot, k) * load(vectors, SOLUTION, k)
        store(vectors, SPARE, slot, value)


@subroutine
def _solve_short(work: Workspace, size: int, n: int, is_mean: bool) -> None:
    """Turn `SOLUTION` from u into u + Φᵀ(ΦΦᵀ + I)⁻¹(d − Φu), for a batch of short rows.

    For u = m and d = √w·t, that is the mean. For standard normal u and d, it is a draw's deviation from the mean
    (Bhattacharya, Chakraborty and Mallick 2016), and that d comes after u in `SOLUTION`.
    """
    design, vectors = work.design, work.vectors
    _short_residuals(work, size, n, DATA if is_mean else SOLUTION, 0 if is_mean else size)
    solve_lower(work.matrix, n, vectors, np.int64(SPARE))
    solve_upper(work.matrix, n, vectors, np.int64(SPARE))
    for slot in range(n):
        dual = load(vectors, SPARE, slot)
        for k in range(size):
            store(vectors, SOLUTION, k, load(vectors, SOLUTION, k) + load(design, slot, k) * dual)


@subroutine
def _long_error(work: Workspace, size: int) -> Any:
    """Return each long row's Σ w (t − x·φ)² at `SOLUTION`.

    It equals Σ w t² + |Lᵀx|² − xᵀDx − 2 xᵀ(h − m), which needs no second pass over the ratings.
    """
    factor, vectors = work.matrix, work.vectors
    error = load(vectors, SCALARS, TARGET_SQUARES)
    for k in range(size):
        x = load(vectors, SOLUTION, k)
        value = x / load(factor, k, k)
        for i in range(k + 1, size):
            value += load(factor, i, k) * load(vectors, SOLUTION, i)
        error += value * value - x * (x * load(factor, k, size + BLOCK) + 2.0 * load(vectors, DATA, k))
    return error


@subroutine
def _short_error(work: Workspace, size: int, n: int) -> Any:
    """Return each short row's Σ w (t − x·φ)² at `SOLUTION`."""
    _short_residuals(work, size, n, np.int64(DATA), np.int64(0))
    error = splat(0.0)
    for slot in range(n):
        error += load(work.vectors, SPARE, slot) * load(work.vectors, SPARE, slot)
    return error


@subroutine
def _distance(vectors: np.ndarray, size: int) -> Any:
    """Return each row's |x − m|²: the squared distance from its prior's mean to `SOLUTION`."""
    squares = splat(0.0)
    for k in range(size):
        offset = load(vectors, SOLUTION, k) - load(vectors, PRIOR, k)
        squares += offset * offset
    return squares


@kernel
def solve_rows(
    problem: Problem,
    sampling: Sampling,
    rows: np.ndarray,
    tickets: np.ndarray,
    short: int,
    out: np.ndarray,
    errors: np.ndarray,
    work: Workspace,
) -> None:
    """Solve the batches of `rows` that this thread draws from the shared counter `tickets`.

    out[0, i] is row i's mean and out[1:, i] are draws, no longer whitened. errors[i] is Σ w (t − x·φ)² at the
    last of them.
    """
    size, vectors, offsets = out.shape[2], work.vectors, problem.offsets
    solution, spare, anchor = np.int64(SOLUTION), np.int64(SPARE), np.int64(ANCHOR)
    relaxation = sampling.relaxation
    while True:
        batch = take_ticket(tickets)
        if batch >= len(rows):
            return
        longest = 0
        for lane in range(WIDTH):
            if rows[batch, lane] >= 0:
                longest = max(longest, offsets[rows[batch, lane] + 1] - offsets[rows[batch, lane]])
                vectors[SCALARS, SPREAD, lane] = sampling.spreads[rows[batch, lane]] * np.sqrt(1 - relaxation**2)
        is_long = longest > short
        prefetch_rows(problem.means, rows, batch)
        prefetch_rows(sampling.previous, rows, batch)
        for copy in range(len(out)):
            prefetch_rows(out[copy], rows, batch)
        _factor(problem, work, rows, batch, size - 1, longest, is_long)
        for copy in range(len(out)):
            if copy == 0:
                read_rows(problem.means, rows, batch, vectors, solution)
                for k in range(size):
                    store(vectors, PRIOR, k, load(vectors, SOLUTION, k))
            else:
                for k in range(0, size if is_long else size + longest, 2):
                    first, second = normal_pair(sampling.key, sampling.first_row, rows, batch, (copy << 16) + k)
                    store(vectors, SOLUTION, k, first)
                    store(vectors, SOLUTION, k + 1, second)
            if is_long:
                _solve_long(work, size, copy == 0)
            else:
                _solve_short(work, size, longest, copy == 0)
            if copy == 0 and relaxation:
                read_rows(sampling.previous, rows, batch, vectors, spare)
                transform(vectors, spare, sampling.whiten, anchor)
            for k in range(size):
                x = load(vectors, SOLUTION, k)
                if copy:
                    store(vectors, SOLUTION, k, load(vectors, ANCHOR, k) + x * load(vectors, SCALARS, SPREAD))
                else:
                    store(
                        vectors,
                        ANCHOR,
                        k,
                        x + (load(vectors, ANCHOR, k) - x) * relaxation if relaxation else x,
                    )
            transform(vectors, solution, problem.unwhiten, spare)
            write_rows(vectors, spare, rows, batch, out[copy])
        store(vectors, SPARE, 0, _long_error(work, size) if is_long else _short_error(work, size, longest))
        store(vectors, SPARE, 1, _distance(vectors, size if problem.lead else size - 1))
        for lane in range(WIDTH):
            if rows[batch, lane] >= 0:
                errors[rows[batch, lane]] = max(vectors[SPARE, 0, lane], 0)
                sampling.distances[rows[batch, lane]] = vectors[SPARE, 1, lane]
