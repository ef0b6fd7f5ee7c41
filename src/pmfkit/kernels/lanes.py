"""Dense linear algebra on WIDTH problems at once, one in each vector lane.

A matrix is a (rows, columns, WIDTH) array with BLOCK rows and columns to spare, and a vector is one row of
such an array. Only lower triangles are read.
"""

from typing import Any

import numpy as np

from pmfkit.kernels.jit import subroutine
from pmfkit.kernels.simd import CACHE_LINE, WIDTH, lanes_above, load, prefetch, splat, sqrt, store
from pmfkit.kernels.tiles import (
    BLOCK,
    add_outer,
    add_products,
    store_block,
    store_tile,
    subtract_block,
    transpose,
    zero_block,
    zero_tile,
)


@subroutine
def row_products(left: np.ndarray, size: int, length: int, out: np.ndarray) -> None:
    """Set the lower triangle of `out` to A Aᵀ, for A = left[:size, :length]."""
    for i in range(0, size, BLOCK):
        for j in range(0, i + 1, BLOCK):
            block = zero_block()
            for k in range(length):
                block = add_products(block, left, i, j, k)
            store_block(out, i, j, block)


@subroutine
def factor_plus_identity(matrix: np.ndarray, size: int, jitter: Any) -> int:
    """Replace the matrix G by the Cholesky factor L, where L Lᵀ = G + D and D = I + jitter · diag(G).

    The diagonal holds 1/L[j, j], and column size + BLOCK holds D. No true pivot is under 1.
    Returns a bit for each lane in which rounding has made one so, which spoils it.
    """
    spoiled = 0
    for j in range(size):
        store(matrix, j, size + BLOCK, load(matrix, j, j) * jitter + 1.0)
        store(matrix, j, j, load(matrix, j, j) + load(matrix, j, size + BLOCK))
    for first in range(0, size, BLOCK):
        for i in range(first, size if first else 0, BLOCK):
            block = zero_block()
            for k in range(first):
                block = add_products(block, matrix, i, first, k)
            subtract_block(matrix, i, first, block)
        for j in range(first, min(first + BLOCK, size)):
            inverse = splat(1.0)
            for i in range(j, size):
                value = load(matrix, i, j)
                for k in range(first, j):
                    value -= load(matrix, i, k) * load(matrix, j, k)
                if i == j:
                    spoiled |= lanes_above(splat(0.5), value)
                    inverse = 1.0 / sqrt(value)
                    store(matrix, j, j, inverse)
                else:
                    store(matrix, i, j, value * inverse)
    return spoiled


@subroutine
def solve_lower(factor: np.ndarray, size: int, vectors: np.ndarray, x: int) -> None:
    """Replace vectors[x] by L⁻¹ vectors[x], for the `factor` L from `factor_plus_identity`."""
    for j in range(size):
        value = load(vectors, x, j) * load(factor, j, j)
        store(vectors, x, j, value)
        for i in range(j + 1, size):
            store(vectors, x, i, load(vectors, x, i) - load(factor, i, j) * value)


@subroutine
def solve_upper(factor: np.ndarray, size: int, vectors: np.ndarray, x: int) -> None:
    """Replace vectors[x] by L⁻ᵀ vectors[x], for the `factor` L from `factor_plus_identity`."""
    for j in range(size - 1, -1, -1):
        value = load(vectors, x, j) * load(factor, j, j)
        store(vectors, x, j, value)
        for i in range(j - 1, -1, -1):
            store(vectors, x, i, load(vectors, x, i) - load(factor, j, i) * value)


@subroutine
def transform(vectors: np.ndarray, x: int, matrix: np.ndarray, y: int) -> None:
    """Set vectors[y] = vectors[x] · matrix, where all lanes share one upper triangular `matrix`."""
    whole = len(matrix) - len(matrix) % WIDTH
    for column in range(0, whole, WIDTH):
        tile = zero_tile()
        for k in range(column + WIDTH):
            tile = add_outer(tile, matrix, k, column, load(vectors, x, k))
        store_tile(vectors, y, column, tile)
    for column in range(whole, len(matrix)):
        value = splat(0.0)
        for k in range(column + 1):
            value += load(vectors, x, k) * matrix[np.uint64(k), np.uint64(column)]
        store(vectors, y, column, value)


@subroutine
def prefetch_rows(table: np.ndarray, rows: np.ndarray, batch: int) -> None:
    """Start loading table[rows[batch]] into the cache, for a later `read_rows` or `write_rows`."""
    for lane in range(WIDTH if len(table) > 1 else 0):
        for k in range(0, table.shape[1] + CACHE_LINE // 4 - 1, CACHE_LINE // 4):
            prefetch(table, np.uint32(max(rows[batch, lane], 0)), min(k, table.shape[1] - 1))


@subroutine
def read_rows(table: np.ndarray, rows: np.ndarray, batch: int, vectors: np.ndarray, x: int) -> None:
    """Put table[rows[batch]] in the lanes of vectors[x]. A table of one row serves every lane."""
    size = table.shape[1]
    whole = size - size % WIDTH
    for lane in range(WIDTH):
        row = np.uint32(max(rows[batch, lane], 0) if len(table) > 1 else 0)
        for k in range(0, whole, WIDTH):
            store(vectors, x, k + lane, load(table, row, k))
        for k in range(whole, size):
            vectors[x, k, lane] = table[row, k]
    for k in range(0, whole, WIDTH):
        transpose(vectors, x, k)


@subroutine
def write_rows(vectors: np.ndarray, x: int, rows: np.ndarray, batch: int, table: np.ndarray) -> None:
    """Write the lanes of vectors[x] to table[rows[batch]], skipping rows of -1. It spoils vectors[x]."""
    size = table.shape[1]
    whole = size - size % WIDTH
    for k in range(0, whole, WIDTH):
        transpose(vectors, x, k)
    for lane in range(WIDTH):
        if rows[batch, lane] >= 0:
            row = np.uint32(rows[batch, lane])
            for k in range(0, whole, WIDTH):
                store(table, row, k, load(vectors, x, k + lane))
            for k in range(whole, size):
                table[row, k] = vectors[x, k, lane]
