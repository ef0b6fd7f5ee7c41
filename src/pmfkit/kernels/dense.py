"""Products of tall matrices, on threads. Blocks are fixed, so the thread count changes no digit."""

from collections.abc import Callable, Sequence

import numpy as np

from pmfkit.threads import blocks, run

_BLOCK_ROWS = 3000
_SLAB = 256  # Rows. BLAS multiplies so few where they lie, and would first copy more.


def by_blocks[R](function: Callable[[slice], R], rows: int, threads: int) -> list[R]:
    """Call `function` on each block of the rows, on threads, and return the results in order.

    The blocks are equal, and large enough to be worth waking a thread for. There is one, or an even number.
    """
    count = 1 if rows < _BLOCK_ROWS else 2 * -(-rows // (2 * _BLOCK_ROWS + 1000))
    return run(function, blocks(rows, -(-rows // count) or 1), threads)


def product(tall: np.ndarray, small: np.ndarray, threads: int) -> np.ndarray:
    """Return the matrix product tall · small, in float32."""
    small = small.astype(np.float32, copy=False)
    out = np.empty((len(tall), small.shape[1]), np.float32)
    by_blocks(lambda block: multiply(tall[block], small, out[block]), len(tall), threads)
    return out


def multiply(tall: np.ndarray, small: np.ndarray, out: np.ndarray) -> None:
    """Set out = tall · small on this thread, a slab at a time."""
    for source, target in zip(slabs(tall), slabs(out), strict=True):
        np.matmul(source, small, out=target)


def cross(left: np.ndarray, right: np.ndarray, threads: int) -> np.ndarray:
    """Return leftᵀ · right, with the blocks' products added in float64."""
    return added(by_blocks(lambda block: left[block].T @ right[block], len(left), threads))


def weighted_cross(left: np.ndarray, weights: np.ndarray, rights: Sequence[np.ndarray], threads: int) -> np.ndarray:
    """Return leftᵀ · diag(weights) · right for each of `rights`, side by side."""

    def part(block: slice) -> np.ndarray:
        stack, rest = slabs(np.einsum("ik,i->ik", left[block], weights[block]))
        pairs = (slabs(right[block]) for right in rights)
        return np.hstack([(stack.mT @ most).sum(axis=0) + rest.T @ last for most, last in pairs])

    return added(by_blocks(part, len(left), threads))


def slabs(tall: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut `tall` into a stack of equal slabs, and return that and the rows that are left over."""
    count = len(tall) // _SLAB
    return tall[: count * _SLAB].reshape(count, _SLAB, tall.shape[1]), tall[count * _SLAB :]


def added(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Return the sum of the arrays, in float64."""
    return np.add.reduce(parts, dtype=np.float64)
