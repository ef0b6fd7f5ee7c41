"""The latent Gaussian behind an ordinal rating: a normal draw, truncated to the rating's stretch between cuts."""

import math
from typing import Any

import numpy as np

from pmfkit.kernels.jit import kernel
from pmfkit.kernels.normals import logarithm, polynomial, threefry, uniform
from pmfkit.kernels.pairs import score
from pmfkit.kernels.simd import FLOATS, INTS, WIDTH, Code, instruction, load, sqrt, store, vector

_FAR = 12.0  # Beyond this many standard deviations a tail underflows.


def _exponential(code: Code, x: Any) -> Any:
    """For x from −87 to 0: 2ⁿ·eʳ, with n whole and |r| under ½·log 2."""
    b = code.ir
    n = b.fptosi(code.call("fmuladd", x, 1 / math.log(2), -0.5), INTS)
    rest = code.call("fmuladd", b.sitofp(n, FLOATS), -math.log(2), x)
    power = b.bitcast(b.shl(b.add(n, code.splat(127)), code.splat(23)), FLOATS)
    return b.fmul(power, polynomial(code, rest, [1 / math.factorial(k) for k in range(7)]))


def _mirrored(code: Code, where: Any, value: Any, about: float = 0.0) -> Any:
    return code.ir.select(where, code.ir.fsub(code.splat(2 * about), value), value)


def _upper_tail(code: Code, x: Any) -> Any:
    """1 − Φ(x), to 1e-7 (Abramowitz and Stegun 26.2.17)."""
    b, size = code.ir, code.extreme("<", code.call("fabs", x), _FAR)
    t = b.fdiv(code.splat(1.0), code.call("fmuladd", size, 0.2316419, 1.0))
    density = _exponential(code, code.call("fmuladd", b.fmul(size, size), -0.5, -math.log(2 * math.pi) / 2))
    series = polynomial(code, t, [0.0, 0.319381530, -0.356563782, 1.781477937, -1.821255978, 1.330274429])
    return _mirrored(code, b.fcmp_ordered("<", x, code.splat(0.0)), b.fmul(density, series), 0.5)


def _tail_point(code: Code, tail: Any) -> Any:
    """The inverse of `_upper_tail`, to 5e-4 (Abramowitz and Stegun 26.2.23)."""
    b = code.ir
    negative = b.fcmp_ordered(">", tail, code.splat(0.5))
    small = code.extreme(">", _mirrored(code, negative, tail, 0.5), 1e-33)
    t = code.call("sqrt", b.fmul(logarithm(code, small), code.splat(-2.0)))
    above, below = [2.515517, 0.802853, 0.010328], [1.0, 1.432788, 0.189269, 0.001308]
    return _mirrored(code, negative, b.fsub(t, b.fdiv(polynomial(code, t, above), polynomial(code, t, below))))


@instruction(vector)
def _truncated_normal(code: Code, low: Any, high: Any, key: Any, row: Any, first: Any) -> Any:
    """Inverts the tail on the side where it is exact. Lane l is keyed by (row, first + l)."""
    b = code.ir
    row, first = (code.splat(b.trunc(number, INTS.element)) for number in (row, first))
    bits, _ = threefry(code, key, row, b.not_(b.add(first, INTS(list(range(WIDTH))))))
    flip = b.fcmp_ordered("<", b.fadd(low, high), code.splat(0.0))
    low, high = b.select(flip, b.fneg(high), low), b.select(flip, b.fneg(low), high)
    near, far = _upper_tail(code, low), _upper_tail(code, high)
    share = code.extreme("<", uniform(code, bits), 1 - 2.0**-23)
    point = _tail_point(code, code.call("fmuladd", b.fsub(near, far), share, far))
    return _mirrored(code, flip, code.extreme("<", code.extreme(">", point, low), high))


@kernel
def draw_residuals(
    offsets: np.ndarray,
    indexes: np.ndarray,
    levels: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    others: np.ndarray,
    row_weights: np.ndarray,
    other_weights: np.ndarray,
    edges: np.ndarray,
    key: int,
    first_row: int,
    work: np.ndarray,
    out: np.ndarray,
) -> None:
    """out[p] = z − score, for z drawn from edges[level] to edges[level + 1]. `work` is (3, WIDTH)."""
    for i in range(len(rows)):
        for start in range(offsets[i], offsets[i + 1], WIDTH):
            count = min(WIDTH, offsets[i + 1] - start)
            for lane in range(count):
                p = np.uint64(start + lane)
                j, level = np.uint32(indexes[p]), np.uint32(levels[p])
                mean = score(rows, i, others, np.int64(j))
                work[0, lane], work[1, lane] = edges[level] - mean, edges[level + np.uint32(1)] - mean
                work[2, lane] = other_weights[j] * weights[p] if len(weights) else other_weights[j]
            root = sqrt(load(work, 2, 0) * row_weights[i])
            low, high = load(work, 0, 0) * root, load(work, 1, 0) * root
            store(work, 0, 0, _truncated_normal(low, high, key, first_row + i, start - offsets[i]) / root)
            for lane in range(count):
                out[np.uint64(start + lane)] = work[0, lane]
