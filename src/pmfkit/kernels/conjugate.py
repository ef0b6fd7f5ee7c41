"""An inexact row solve, by conjugate gradients. A step costs ratings × rank, where an exact solve costs × rank².

A row x, which is its factors and then its bias, is moved so as to lower

    f(x) = Σ_p w_p (t_p − x·φ_p)² + Σ_k precision_k · x_k²      φ_p = (table[j_p], lead)

with no factor below `floor`. Those that press against it stay there, and the others' step is projected onto it.
"""

from typing import Any, NamedTuple

import numpy as np

from pmfkit.kernels.jit import inlined, kernel
from pmfkit.kernels.simd import (
    WIDTH,
    Code,
    aligned_zeros,
    instruction,
    load,
    maximum,
    minimum,
    padded,
    splat,
    store,
    total,
    vector,
)

# Rows of `Scratch.vectors`. Each has padded factors, and then a vector that starts with the bias.
# START is the row as it came, WAY is the sum of the steps so far, and ROW is the present point.
# PULL is −½∇f there, DIRECTION is the next step's, and SCALES and CENTER are the preconditioner.
START, WAY, ROW, PULL, DIRECTION, SCALES, CENTER = range(7)
# Rows of `Scratch.ratings`. FIRST has the residuals of START, MOVED the scores of WAY, and RESIDUALS those of ROW.
WEIGHTS, FIRST, MOVED, RESIDUALS, SCORES = range(5)

_MOST_STEPS = 12
_LITTLE = 0.1  # A step that gains this share of what all have gained is the last.
_NEWTON = 0.7  # So is a first step of this length: the preconditioner foresaw most of the curvature.
_SAMPLE = 64  # About this many of a row's neighbours are enough for the preconditioner.
_HALVINGS = 8


class Problem(NamedTuple):
    """One half-sweep. Row i's ratings are p in offsets[i] : offsets[i + 1], with t_p = values[p] − biases[j_p]."""

    offsets: np.ndarray
    indexes: np.ndarray
    values: np.ndarray
    weights: np.ndarray  # Empty when all are 1.
    row_weights: np.ndarray
    biases: np.ndarray
    floor: np.float32
    reach: np.float32  # Over-relaxation: how many times as far as the solution a row goes, below 2.


class Quadratic(NamedTuple):
    """What all rows' f have in common."""

    table: np.ndarray  # (columns, padded rank), aligned, zero beyond the rank.
    lead: np.float32  # 1, or 0 for a model with no biases.
    precision: np.ndarray  # One row, laid out like `Scratch.vectors`, and positive in the padding too.


class Scratch(NamedTuple):
    """One thread's memory for the row being solved. Ratings of no weight pad the row's own to whole vectors."""

    vectors: np.ndarray
    ratings: np.ndarray
    neighbors: np.ndarray


def scratch(rank: int, longest: int) -> Scratch:
    length = padded(longest) + WIDTH
    return Scratch(aligned_zeros(7, padded(rank) + WIDTH), aligned_zeros(5, length), np.zeros(length, np.uint32))


@instruction(vector)
def _totals(code: Code, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Return the `total` of each of four vectors, in the first four lanes, for the price of two."""

    def merged(left: Any, right: Any, bit: int) -> Any:
        lanes = [lane + WIDTH * bool(lane & bit) for lane in range(WIDTH)]
        partners = code.shuffle(left, right, [lane ^ bit for lane in lanes])
        return code.ir.fadd(code.shuffle(left, right, lanes), partners)

    value, bit = merged(merged(a, b, 1), merged(c, d, 1), 2), 2
    while (bit := 2 * bit) < WIDTH:
        value = merged(value, value, bit)
    return value


@inlined
def _score(f: Quadratic, work: Scratch, count: int, source: int) -> None:
    """Set SCORES to each rating's φ times vectors[source]. Four ratings share each load of the vector."""
    table, vectors, js = f.table, work.vectors, work.neighbors
    bias = vectors[source, table.shape[1]] * f.lead
    for p in range(0, count, 4):
        a = b = c = d = splat(0.0)
        ja, jb, jc, jd = js[np.uint32(p)], js[np.uint32(p + 1)], js[np.uint32(p + 2)], js[np.uint32(p + 3)]
        for k in range(0, table.shape[1], WIDTH):
            x = load(vectors, source, k)
            a, b = a + load(table, ja, k) * x, b + load(table, jb, k) * x
            c, d = c + load(table, jc, k) * x, d + load(table, jd, k) * x
        store(work.ratings, SCORES, p, _totals(a, b, c, d) + bias)


@inlined
def _pull(f: Quadratic, work: Scratch, count: int) -> None:
    """Set PULL to −½∇f at ROW, from its RESIDUALS. It overwrites SCORES."""
    table, vectors, ratings, js = f.table, work.vectors, work.ratings, work.neighbors
    width, bias, terms = table.shape[1], splat(0.0), ratings[SCORES]
    for k in range(0, width + WIDTH, WIDTH):
        store(vectors, PULL, k, 0.0 - load(f.precision, 0, k) * load(vectors, ROW, k))
    for p in range(0, count, WIDTH):
        store(ratings, SCORES, p, load(ratings, WEIGHTS, p) * load(ratings, RESIDUALS, p))
        bias += load(ratings, SCORES, p)
    for p in range(0, count, 4):
        a, b, c, d = np.uint32(p), np.uint32(p + 1), np.uint32(p + 2), np.uint32(p + 3)
        ja, jb, jc, jd, ta, tb, tc, td = js[a], js[b], js[c], js[d], terms[a], terms[b], terms[c], terms[d]
        for k in range(0, width, WIDTH):
            value = load(table, ja, k) * ta + load(table, jb, k) * tb + load(table, jc, k) * tc
            store(vectors, PULL, k, load(vectors, PULL, k) + (value + load(table, jd, k) * td))
    vectors[PULL, width] += total(bias) * f.lead


@inlined
def _precondition(f: Quadratic, work: Scratch, count: int, floor: float) -> None:
    """Set SCALES to the inverse of the Hessian's diagonal, once the φ's mean, CENTER, is moved into the bias.

    Non-negative factors all share a large mean, which would otherwise dwarf the rest of the curvature.
    """
    table, vectors, js, width = f.table, work.vectors, work.neighbors, f.table.shape[1]
    ws, stride, weights, sampled = work.ratings[WEIGHTS], 2 + count // _SAMPLE * 2, splat(0.0), np.float32(1e-30)
    for p in range(0, count, WIDTH):
        weights += load(work.ratings, WEIGHTS, p)
    for p in range(0, count, stride):
        sampled += ws[np.uint32(p)] + ws[np.uint32(p + 1)]
    curvature, share = total(weights) * f.lead + f.precision[0, width], total(weights) / sampled
    for k in range(0, width, WIDTH):
        sums = squares = splat(0.0)
        for p in range(0, count, stride):
            a, b = load(table, js[np.uint32(p)], k), load(table, js[np.uint32(p + 1)], k)
            wa, wb = a * ws[np.uint32(p)], b * ws[np.uint32(p + 1)]
            sums, squares = sums + (wa + wb), squares + (wa * a + wb * b)
        center = sums * (share * f.lead / curvature)
        diagonal = maximum(squares * share - center * center * curvature, 0.0) + load(f.precision, 0, k)
        room = maximum(load(vectors, ROW, k) - floor, load(vectors, PULL, k) - center * vectors[PULL, width])
        store(vectors, CENTER, k, center)
        store(vectors, SCALES, k, minimum(room * 1e30, 1.0) / diagonal)
    vectors[SCALES, width] = 1 / curvature


@inlined
def _turn(vectors: np.ndarray, width: int, before: float) -> float:
    """Set DIRECTION to the next conjugate direction, and return the slope along it. `before` was the last slope."""
    slopes = shifts = splat(0.0)
    bias_pull = vectors[PULL, width]
    for k in range(0, width, WIDTH):
        pull = load(vectors, PULL, k) - load(vectors, CENTER, k) * bias_pull
        step = pull * load(vectors, SCALES, k)
        store(vectors, PULL, k, step)
        slopes, shifts = slopes + step * pull, shifts + step * load(vectors, CENTER, k)
    vectors[PULL, width] = bias_pull * vectors[SCALES, width] - total(shifts)
    slope = total(slopes) + bias_pull * bias_pull * vectors[SCALES, width]
    for k in range(0, width + WIDTH, WIDTH):
        store(vectors, DIRECTION, k, load(vectors, PULL, k) + load(vectors, DIRECTION, k) * (slope / before))
    return slope


@inlined
def _squares(weights: np.ndarray, table: np.ndarray, row: int, length: int) -> float:
    """Return Σ_k weights[0, k] · table[row, k]², for k below `length`."""
    sums = splat(0.0)
    for k in range(0, length, WIDTH):
        sums += load(weights, 0, k) * load(table, row, k) * load(table, row, k)
    return total(sums)


@inlined
def _add(table: np.ndarray, target: int, times: float, source: int, length: int) -> None:
    """Add `times` the row `source` of `table` to its row `target`."""
    for k in range(0, length, WIDTH):
        store(table, target, k, load(table, target, k) + load(table, source, k) * times)


@inlined
def _descend(f: Quadratic, work: Scratch, count: int, floor: float) -> None:
    """Find the WAY to near the least f over the factors that are free, whether or not they cross the floor."""
    vectors, width, slope, gained = work.vectors, f.table.shape[1], np.float32(np.inf), np.float32(0)
    direction, scores = np.int64(DIRECTION), np.int64(SCORES)
    for step in range(_MOST_STEPS):
        _pull(f, work, count)
        if step == 0:
            _precondition(f, work, count, floor)
        slope = _turn(vectors, width, slope)
        _score(f, work, count, direction)
        curvature = _squares(work.ratings, work.ratings, scores, count)
        curvature += _squares(f.precision, vectors, direction, width + WIDTH)
        length = slope / (curvature + np.float32(1e-30))
        _add(vectors, np.int64(WAY), length, direction, width + WIDTH)
        _add(work.ratings, np.int64(MOVED), length, scores, count)
        gained += length * slope
        if length * slope <= _LITTLE * gained or (step == 0 and length > _NEWTON):
            return
        _add(vectors, np.int64(ROW), length, direction, width + WIDTH)
        _add(work.ratings, np.int64(RESIDUALS), -length, scores, count)


@inlined
def _take_up(problem: Problem, f: Quadratic, work: Scratch, rows: np.ndarray, i: int) -> int:
    """Load row i and its ratings into `work`, compute their residuals, and return how many they are."""
    vectors, ratings, rank, width = work.vectors, work.ratings, rows.shape[1] - 1, f.table.shape[1]
    first, count = np.uint64(problem.offsets[i]), problem.offsets[i + 1] - problem.offsets[i]
    for p in range(np.uint64(count)):
        j = work.neighbors[p] = np.uint32(problem.indexes[first + p])
        ratings[RESIDUALS, p] = problem.values[first + p] - problem.biases[j]
    for p in range(0, count, WIDTH):
        store(ratings, WEIGHTS, p, splat(problem.row_weights[i]))
    for p in range(np.uint64(count if len(problem.weights) else 0)):
        ratings[WEIGHTS, p] *= problem.weights[first + p]
    store(ratings, WEIGHTS, count, splat(0.0))
    store(ratings, RESIDUALS, count, splat(0.0))
    for k in range(np.uint64(rank)):
        vectors[START, k] = max(rows[i, k], problem.floor)
    vectors[START, width] = rows[i, rank] * f.lead
    for k in range(0, width + WIDTH, WIDTH):
        store(vectors, ROW, k, load(vectors, START, k))
        store(vectors, WAY, k, splat(0.0))
    _score(f, work, count, np.int64(ROW))
    for p in range(0, count, WIDTH):
        store(ratings, RESIDUALS, p, load(ratings, RESIDUALS, p) - load(ratings, SCORES, p))
        store(ratings, FIRST, p, load(ratings, RESIDUALS, p))
        store(ratings, MOVED, p, splat(0.0))
    return count


@inlined
def _land(f: Quadratic, work: Scratch, count: int, floor: float, reach: float) -> None:
    """Set ROW to START + reach · WAY, raise any factor that is below the floor, and update the RESIDUALS."""
    vectors, ratings, width, lifts = work.vectors, work.ratings, f.table.shape[1], splat(0.0)
    for p in range(0, count, WIDTH):
        store(ratings, RESIDUALS, p, load(ratings, FIRST, p) - load(ratings, MOVED, p) * reach)
    for k in range(0, width + WIDTH, WIDTH):
        x = load(vectors, START, k) + load(vectors, WAY, k) * reach
        lift = maximum(floor - x, 0.0) if k < width else splat(0.0)
        store(vectors, ROW, k, x + lift)
        store(vectors, DIRECTION, k, lift)
        lifts += lift
    if total(lifts):
        _score(f, work, count, np.int64(DIRECTION))
        _add(ratings, np.int64(RESIDUALS), np.float32(-1), np.int64(SCORES), count)


@kernel
def improve_rows(
    problem: Problem,
    f: Quadratic,
    rows: np.ndarray,
    first: int,
    last: int,
    out: np.ndarray,
    errors: np.ndarray,
    work: Scratch,
) -> None:
    """Improve the rows from `first` to `last`, so that out[i] has a lower f than rows[i].

    errors[i] becomes the new row's Σ w (t − x·φ)².
    """
    vectors, ratings, rank, width = work.vectors, work.ratings, rows.shape[1] - 1, f.table.shape[1]
    size, row, residuals = width + WIDTH, np.int64(ROW), np.int64(RESIDUALS)
    for i in range(first, last):
        count = _take_up(problem, f, work, rows, i)
        before = _squares(ratings, ratings, residuals, count) + _squares(f.precision, vectors, row, size)
        _descend(f, work, count, problem.floor)
        reach = problem.reach
        for _ in range(_HALVINGS):  # Only the floor can make it worse.
            _land(f, work, count, problem.floor, reach)
            errors[i], reach = _squares(ratings, ratings, residuals, count), reach / np.float32(2)
            if errors[i] + _squares(f.precision, vectors, row, size) <= before * np.float32(1 + 1e-6):
                break
        for k in range(np.uint64(rank)):
            out[i, k] = vectors[ROW, k]
        out[i, rank] = vectors[ROW, width]
