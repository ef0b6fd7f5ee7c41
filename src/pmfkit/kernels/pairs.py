"""The score b_i + c_j + u_i·v_j of given pairs, and its posterior variance."""

import numpy as np

from pmfkit.kernels.halves import load_half
from pmfkit.kernels.jit import kernel, subroutine
from pmfkit.kernels.simd import WIDTH, load, splat, total


@subroutine
def dot(left: np.ndarray, i: int, right: np.ndarray, j: int, length: int) -> float:
    """Return the dot product of left[i, :length] and right[j, :length]."""
    whole = length - length % WIDTH
    sums = splat(0.0)
    for k in range(0, whole, WIDTH):
        sums += load(left, i, k) * load(right, j, k)
    value = total(sums)
    for k in range(whole, length):
        value += left[np.uint64(i), np.uint64(k)] * right[np.uint64(j), np.uint64(k)]
    return value


@subroutine
def score(users: np.ndarray, i: int, items: np.ndarray, j: int) -> float:
    """Return the dot product of user i's and item j's factors, plus their biases, which are the last column."""
    rank = users.shape[1] - 1
    return dot(users, i, items, j, rank) + users[i, rank] + items[j, rank]


@kernel
def scores(
    users: np.ndarray, items: np.ndarray, user_index: np.ndarray, item_index: np.ndarray, out: np.ndarray
) -> None:
    """Set out[p] to the score of user user_index[p] and item item_index[p]."""
    for p in range(len(out)):
        out[p] = score(users, np.int64(user_index[p]), items, np.int64(item_index[p]))


def scores_at(users: np.ndarray, items: np.ndarray, user_index: np.ndarray, item_index: np.ndarray) -> np.ndarray:
    """Return the pairs' `scores` as a new NumPy array."""
    out = np.empty(len(user_index), np.float32)
    scores(users, items, user_index, item_index, out)
    return out


@kernel
def dots(left: np.ndarray, right: np.ndarray, rows: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    """Set out[p] to the dot product of left[rows[p]] and right[columns[p]]."""
    for p in range(len(out)):
        out[p] = dot(left, np.int64(rows[p]), right, np.int64(columns[p]), left.shape[1])


@kernel
def residuals(
    offsets: np.ndarray,
    indexes: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
    others: np.ndarray,
    out: np.ndarray,
) -> None:
    """Set out[p] to entry p of a sparse matrix, less the score of its row in `rows` and its column in `others`."""
    for i in range(len(rows)):
        for p in range(offsets[i], offsets[i + 1]):
            out[p] = values[p] - score(rows, i, others, np.int64(indexes[p]))


@kernel
def totals(offsets: np.ndarray, indexes: np.ndarray, values: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> None:
    """Add up the count and the sum of each row's and each column's entries."""
    for i in range(len(rows)):
        row_sum = 0.0
        for p in range(np.uint64(offsets[i]), np.uint64(offsets[i + 1])):
            row_sum += values[p]
            columns[np.uint32(indexes[p]), 0] += 1
            columns[np.uint32(indexes[p]), 1] += values[p]
        rows[i, 0], rows[i, 1] = offsets[i + 1] - offsets[i], row_sum


@kernel
def variances(
    users: np.ndarray,
    items: np.ndarray,
    draws: int,
    user_index: np.ndarray,
    item_index: np.ndarray,
    out: np.ndarray,
) -> None:
    """Set out[p] to the sample variance of pair p's score over the stored draws.

    A row of `users` or `items` is (rank + 1) × draws float16 numbers. Each lane takes one draw.
    """
    bias = users.shape[1] - draws
    for p in range(len(out)):
        i, j = user_index[p], item_index[p]
        origin, sums, squares = np.float32(0), splat(0.0), splat(0.0)
        for first in range(0, draws, WIDTH):
            value = load_half(users, i, bias + first) + load_half(items, j, bias + first)
            for k in range(first, bias, draws):
                value += load_half(users, i, k) * load_half(items, j, k)
            if first == 0:  # Measuring from near the mean keeps a tiny variance from cancelling.
                origin = total(value) / np.float32(WIDTH)
            value -= origin
            sums, squares = sums + value, squares + value * value
        out[p] = max(0.0, total(squares) - total(sums) ** 2 / draws) / (draws - 1)


@kernel
def row_variances(table: np.ndarray, draws: int, weights: np.ndarray, indexes: np.ndarray, out: np.ndarray) -> None:
    """Set out[p] to Σ_k weights[k] · (the variance over draws of number k in row indexes[p] of `table`)."""
    for p in range(len(out)):
        summed = splat(0.0)
        for k in range(len(weights)):
            mean = splat(0.0)
            for d in range(k * draws, (k + 1) * draws, WIDTH):
                mean += load_half(table, indexes[p], d)
            mean = splat(total(mean) / np.float32(draws))
            for d in range(k * draws, (k + 1) * draws, WIDTH):
                deviation = load_half(table, indexes[p], d) - mean
                summed += deviation * deviation * weights[k]
        out[p] = total(summed) / draws
