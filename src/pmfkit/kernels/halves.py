"""Float16, which Numba lacks and NumPy converts one number at a time."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from pmfkit.kernels.jit import kernel
from pmfkit.kernels.simd import FLOATS, INTS, WIDTH, Code, instruction, load, store, vector

LARGEST = 65504.0


@instruction(vector)
def load_half(code: Code, array: Any, i: Any, j: Any) -> Any:
    """Load a vector of finite float16 numbers, held as int16, as float32. This needs no support from the CPU."""
    bits = code.ir.shl(code.ir.sext(code.load(array, i, j), INTS), code.splat(13))
    unscaled = code.ir.bitcast(code.ir.and_(bits, code.splat(0x8FFFFFFF)), FLOATS)
    return code.ir.fmul(unscaled, code.splat(2.0**112))


@instruction(types.void)
def _store_half(code: Code, array: Any, i: Any, j: Any, value: Any) -> None:
    """Store a float32 vector as float16 bits, rounded to the nearest and clipped to ±LARGEST."""
    b, size = code.ir, code.extreme("<", code.call("fabs", value), LARGEST)
    bits = b.lshr(b.add(b.bitcast(b.fmul(size, code.splat(2.0**-112)), INTS), code.splat(1 << 12)), code.splat(13))
    sign = b.and_(b.lshr(b.bitcast(value, INTS), code.splat(16)), code.splat(0x8000))
    code.store(array, i, j, b.trunc(b.or_(bits, sign), ir.VectorType(ir.IntType(16), WIDTH)))


@kernel
def _convert(singles: np.ndarray, halves: np.ndarray, narrowing: bool) -> None:
    """Copy `singles` to `halves` if `narrowing`, or else the other way. Both have rows of WIDTH."""
    for row in range(len(singles)):
        if narrowing:
            _store_half(halves, row, 0, load(singles, row, 0))
        else:
            store(singles, row, 0, load_half(halves, row, 0))


def convert(source: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Convert float32 to float16, clipped to its range, or float16 to float32. `out` must be contiguous."""
    narrowing = source.dtype == np.float32
    out = np.empty(source.shape, np.float16 if narrowing else np.float32) if out is None else out
    flat, flat_out, whole = source.reshape(-1), out.reshape(-1), source.size - source.size % WIDTH
    singles, halves = (flat, flat_out) if narrowing else (flat_out, flat)
    _convert(singles[:whole].reshape(-1, WIDTH), halves[:whole].view(np.int16).reshape(-1, WIDTH), narrowing)
    flat_out[whole:] = flat[whole:].clip(-LARGEST, LARGEST)
    return out
