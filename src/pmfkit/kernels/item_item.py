"""Products of sparse matrices: the strongest entries of each row, which make an item-item table, or given entries."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from pmfkit.kernels.jit import kernel, subroutine
from pmfkit.kernels.simd import CACHE_LINE, INT32, INT64, WIDTH, Code, instruction, prefetch

Matrix = tuple[np.ndarray, np.ndarray, np.ndarray]
"""A sparse matrix stored by row, as its offsets, indexes and values."""

_COLUMNS, _BITS = np.arange(2)
_TINY = np.float32(1e-30)


class Windows(NamedTuple):
    """A sparse matrix whose rows may overlap. Row i has the columns indexes[starts[i] : stops[i]].

    Its values start at values[firsts[i]], so that all rows can share one stretch of them.
    """

    starts: np.ndarray
    stops: np.ndarray
    firsts: np.ndarray
    indexes: np.ndarray
    values: np.ndarray


class Workspace(NamedTuple):
    sums: np.ndarray  # For each column. All zeros between rows.
    tallies: np.ndarray  # For each column, how many terms its sum has. All zeros between rows.
    found: np.ndarray  # (2, room): a row's columns, and the bits of their values, which sort as the values do.


def workspace(columns: int) -> Workspace:
    sums, tallies = np.zeros((2, columns), np.float32)
    return Workspace(sums, tallies, np.empty((2, columns + WIDTH), np.int32))


@instruction(types.int64)
def _count_lanes_above(code: Code, array: Any, i: Any, j: Any, bar: Any) -> Any:
    """Return how many of the WIDTH integers from array[i, j] on are greater than `bar`."""
    above = code.ir.icmp_signed(">", code.load(array, i, j), code.splat(code.ir.trunc(bar, INT32)))
    return code.ir.ctpop(code.ir.zext(code.ir.bitcast(above, ir.IntType(WIDTH)), INT64))


@subroutine
def prefetch_entries(indexes: np.ndarray, values: np.ndarray, start: int, stop: int) -> None:
    """Start loading a sparse matrix's entries from `start` to `stop` into the cache."""
    for q in range(start, stop, CACHE_LINE // 4):
        prefetch(indexes, 0, q)
        prefetch(values, 0, q)


@subroutine
def _count_above(found: np.ndarray, which: int, count: int, bar: int) -> int:
    """Return how many of found[which, :count] are greater than `bar`. They must be padded to whole vectors."""
    above = 0
    for p in range(0, count, WIDTH):
        above += _count_lanes_above(found, which, p, bar)
    return above


@subroutine
def _keep_above(found: np.ndarray, count: int, bar: int, ties: int) -> int:
    """Move the entries whose bits exceed `bar` to the front of `found`, and return how many were kept.

    It also keeps the first `ties` that equal the bar, and pads what it keeps with zeros.
    """
    kept = np.uint64(0)
    for p in range(np.uint64(count)):
        column, bits = found[0, p], found[1, p]
        found[0, kept], found[1, kept] = column, bits
        ties -= bits == bar
        kept += np.uint64(bits + (ties >= 0) > bar)
    for p in range(kept, kept + np.uint64(WIDTH)):
        found[0, p] = found[1, p] = 0
    return int(np.int64(kept))


@subroutine
def _keep_largest(found: np.ndarray, count: int, width: int) -> int:
    """Move the `width` largest of the `count` entries in `found` to its front, and return how many were kept.

    It bisects for the least value to keep. Unlike a heap, that counts in vectors and has few branches to mispredict.
    """
    low, high, beyond = 0, 2**31 - 1, 0
    for p in range(count, count + WIDTH):
        found[1, p] = 0
    while count > width and high - low > 1:
        middle = (low + high) >> 1
        above = _count_above(found, _BITS, count, middle)
        if above <= width:
            high, beyond = middle, above
        if above >= width:
            low = middle
            count = _keep_above(found, count, low, 0) if 3 * above < count else count
    return _keep_above(found, count, high, width - beyond) if count > width else _keep_above(found, count, 0, 0)


@subroutine
def _add_row(
    row: int, left: Matrix, right: Windows, longest: int, gain: float, extra: float, sums: np.ndarray, found: np.ndarray
) -> int:
    """Add gain · term + extra to `sums`, for each term of a row of left · right.

    It lists the columns that it reached in `found`, and returns their number.
    """
    (offsets, indexes, values), count = left, np.uint64(0)
    for p in range(offsets[row], offsets[row + 1]):
        i, ahead = np.uint32(indexes[p]), np.uint32(indexes[min(p + 3, len(indexes) - 1)])
        for q in range(min(right.stops[ahead] - right.starts[ahead], 4 * CACHE_LINE) * 4 // CACHE_LINE + 1):
            prefetch(right.indexes, 0, right.starts[ahead] + q * (CACHE_LINE // 4))
            prefetch(right.values, 0, right.firsts[ahead] + q * (CACHE_LINE // 4))
        start, first, length = right.starts[i], right.firsts[i], right.stops[i] - right.starts[i]
        step, q, weight = 1, 0, gain * values[p]
        if length > longest:
            step = (length + longest - 1) // longest
            q, weight = (i + row) % step, weight * np.float32(step)
        while q < length:
            k = np.uint32(right.indexes[np.uint64(start + q)])
            before = sums[k]
            # With the extra, no sum stays at zero, so no column is found twice.
            sums[k] = before + (weight * right.values[np.uint64(first + q)] + extra)
            found[0, count] = k
            count += np.uint64(np.float32(before).view(np.int32) == 0)
            q += step
    return int(np.int64(count))


@kernel
def strongest(
    rows: np.ndarray,
    left: Matrix,
    right: Windows,
    longest: int,
    scales: np.ndarray,
    width: int,
    support: int,
    work: Workspace,
    out: Matrix,
) -> None:
    """Fill `out` with these `rows` of left · right · diag(scales), each cut to its `width` largest entries.

    The entries must be positive. The diagonal is left out, and so is an entry that is the sum of fewer than `support`
    terms. A row of `right` with over `longest` entries is sampled evenly.
    """
    (offsets, columns, values), (sums, tallies, found) = out, work
    for at in range(len(rows)):
        row = np.int64(rows[at])
        count = _add_row(row, left, right, longest, np.float32(1), _TINY, sums, found)
        sums[row] = 0
        if support > 1:
            _add_row(row, left, right, longest, np.float32(0), np.float32(1), tallies, found)
            for p in range(np.uint64(count)):
                k = np.uint32(found[0, p])
                sums[k] *= np.float32(tallies[k] >= support)
                tallies[k] = 0
        for p in range(np.uint64(count)):
            k = np.uint32(found[0, p])
            found[1, p], sums[k] = np.float32(sums[k] * scales[k]).view(np.int32), 0
        count = _keep_largest(found, count, width)
        offsets[at + 1] = stop = offsets[at] + count
        for p in range(count):
            place = np.uint64(stop - 1 - _count_above(found, _COLUMNS, count, np.int64(found[0, p])))
            columns[place], values[place] = found[0, p], np.int32(found[1, p]).view(np.float32)


@kernel
def entries(
    left: Matrix,
    right: Matrix,
    offsets: np.ndarray,
    columns: np.ndarray,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out` with left · right at given entries: in row i, those at columns[offsets[i] : offsets[i + 1]]."""
    for row in range(len(offsets) - 1):
        for p in range(offsets[row], offsets[row + 1]):
            sums[columns[p]] = 0  # No other sum is read, so no other needs clearing.
        for p in range(left[0][row], left[0][row + 1]):
            i, weight = left[1][p], left[2][p]
            for q in range(np.uint64(right[0][i]), np.uint64(right[0][i + 1] if weight else 0)):
                sums[np.uint32(right[1][q])] += weight * right[2][q]
        for p in range(offsets[row], offsets[row + 1]):
            out[p] = sums[columns[p]]


@kernel
def even_weights(offsets: np.ndarray, longest: int, out: np.ndarray) -> None:
    """Give each of a row's n entries the weight 1/√(n + 1) in `out`, which comes in as zeros.

    In a row of over `longest` entries, an even sample shares the same total weight.
    """
    for row in range(len(offsets) - 1):
        count = offsets[row + 1] - offsets[row]
        if count:
            step = (count + longest - 1) // longest
            weight = count / ((count + step - 1) // step) / np.sqrt(count + 1)
            for p in range(offsets[row], offsets[row + 1], step):
                out[p] = weight


@kernel
def copy_rows(source: Matrix, rows: np.ndarray, target: Matrix, places: np.ndarray) -> None:
    """Copy row rows[k] of `source` to row places[k] of `target`, for each k. The two must be equally long."""
    for at in range(len(rows)):
        start, to = np.uint64(source[0][rows[at]]), np.uint64(target[0][places[at]])
        for q in range(np.uint64(source[0][rows[at] + 1]) - start):
            target[1][to + q], target[2][to + q] = source[1][start + q], source[2][start + q]
