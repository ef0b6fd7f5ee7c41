"""Products of tall matrices, on threads. Blocks are fixed, so the thread count changes no digit."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from pmfkit.kernels.jit import kernel, subroutine
from pmfkit.kernels.simd import WIDTH, aligned_zeros, load, padded, store
from pmfkit.kernels.tiles import HALF, add_wide_outer, add_wide_tile, zero_tile
from pmfkit.threads import blocks, run

R = TypeVar("R")

_BLOCK_ROWS = 3000
_CHUNK = 64  # Rows, which stay in the first-level cache.


def by_blocks(function: Callable[[slice], R], rows: int, threads: int) -> list[R]:
    """Equal blocks, an even number of them, and large enough to be worth waking a thread for."""
    count = 1 if rows < _BLOCK_ROWS else 2 * -(-rows // (2 * _BLOCK_ROWS + 1000))
    return run(function, blocks(rows, -(-rows // count) or 1), threads)


def product(tall: np.ndarray, small: np.ndarray, threads: int) -> np.ndarray:
    """tall · small, in float32."""
    small = small.astype(np.float32, copy=False)
    out = np.empty((len(tall), small.shape[1]), np.float32)
    by_blocks(lambda block: np.matmul(tall[block], small, out=out[block]), len(tall), threads)
    return out


def cross(left: np.ndarray, right: np.ndarray, threads: int) -> np.ndarray:
    """leftᵀ · right, with the blocks added in float64."""
    parts = by_blocks(lambda block: left[block].T @ right[block], len(left), threads)
    return added(parts)


def joint_moments(left: np.ndarray, right: np.ndarray, weights: np.ndarray, threads: int) -> np.ndarray:
    """Σ weights[i] · z zᵀ, where z is left[i] and then right[i]. BLAS would need a weighted copy of both."""
    size = left.shape[1] + right.shape[1]
    width = padded(size) + WIDTH

    def part(block: slice) -> np.ndarray:
        out = aligned_zeros(width, width)
        _add_moments(left[block], right[block], np.sqrt(weights[block]), aligned_zeros(_CHUNK, width), out)
        return out[:size, :size]

    lower = np.tril(added(by_blocks(part, len(left), threads)))
    return lower + np.tril(lower, -1).T


@kernel
def _add_moments(left: np.ndarray, right: np.ndarray, roots: np.ndarray, chunk: np.ndarray, out: np.ndarray) -> None:
    """To the lower triangle of `out`, and a little beyond."""
    size = left.shape[1] + right.shape[1]
    for start in range(0, len(roots), len(chunk)):
        count = min(len(chunk), len(roots) - start)
        _copy_scaled(left[start:], roots[start:], count, chunk, np.int64(0))
        _copy_scaled(right[start:], roots[start:], count, chunk, left.shape[1])
        for column in range(0, size, 2 * WIDTH):
            for row in range(column, size, HALF):
                tile = zero_tile()
                for p in range(count):
                    tile = add_wide_outer(tile, chunk, p, row, column)
                add_wide_tile(out, row, column, tile)


@subroutine
def _copy_scaled(table: np.ndarray, factors: np.ndarray, count: int, out: np.ndarray, first: int) -> None:
    whole = table.shape[1] - table.shape[1] % WIDTH
    for p in range(count):
        for k in range(0, whole, WIDTH):
            store(out, p, first + k, load(table, p, k) * factors[p])
        for k in range(np.uint64(whole), np.uint64(table.shape[1])):
            out[p, np.uint64(first) + k] = table[p, k] * factors[p]


def added(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.add.reduce(parts, dtype=np.float64)
