"""Draws of what lies behind a rating: an ordinal or censored one's latent Gaussian, and the width of its noise."""

import math
from typing import Any

import numpy as np

from pmfkit.kernels.jit import kernel
from pmfkit.kernels.normals import logarithm, polynomial, threefry, uniform
from pmfkit.kernels.pairs import score
from pmfkit.kernels.simd import FLOATS, INT64, INTS, WIDTH, Code, instruction, load, sqrt, store, vector

WIDTHS = (1.0, 3.0, 9.0, 27.0)
"""Heavy-tailed noise is a mixture of Gaussians, whose standard deviations are these multiples of the usual one."""

ENDLESS = np.float32(1e6)  # This stands for infinity at the open end of an interval.
_FAR = 12.0  # Beyond this many standard deviations a tail underflows.


def exponential(code: Code, x: Any) -> Any:
    """Emit eˣ for x from −87 to 0. It is computed as 2ⁿ·eʳ, with n whole and |r| under ½·log 2."""
    b = code.ir
    n = b.fptosi(code.call("fmuladd", x, 1 / math.log(2), -0.5), INTS)
    rest = code.call("fmuladd", b.sitofp(n, FLOATS), -math.log(2), x)
    power = b.bitcast(b.shl(b.add(n, code.splat(127)), code.splat(23)), FLOATS)
    return b.fmul(power, polynomial(code, rest, [1 / math.factorial(k) for k in range(7)]))


def _mirrored(code: Code, where: Any, value: Any, about: float = 0.0) -> Any:
    """Emit `value`, reflected about the number `about` in the lanes that `where` selects."""
    return code.ir.select(where, code.ir.fsub(code.splat(2 * about), value), value)


def _upper_tail(code: Code, x: Any) -> Any:
    """Emit 1 − Φ(x), accurate to 1e-7 (Abramowitz and Stegun 26.2.17)."""
    b, size = code.ir, code.extreme("<", code.call("fabs", x), _FAR)
    t = b.fdiv(code.splat(1.0), code.call("fmuladd", size, 0.2316419, 1.0))
    density = exponential(code, code.call("fmuladd", b.fmul(size, size), -0.5, -math.log(2 * math.pi) / 2))
    series = polynomial(code, t, [0.0, 0.319381530, -0.356563782, 1.781477937, -1.821255978, 1.330274429])
    return _mirrored(code, b.fcmp_ordered("<", x, code.splat(0.0)), b.fmul(density, series), 0.5)


def _tail_point(code: Code, tail: Any) -> Any:
    """Emit the x for which 1 − Φ(x) = tail, accurate to 5e-4 (Abramowitz and Stegun 26.2.23)."""
    b = code.ir
    negative = b.fcmp_ordered(">", tail, code.splat(0.5))
    small = code.extreme(">", _mirrored(code, negative, tail, 0.5), 1e-33)
    t = code.call("sqrt", b.fmul(logarithm(code, small), code.splat(-2.0)))
    above, below = [2.515517, 0.802853, 0.010328], [1.0, 1.432788, 0.189269, 0.001308]
    return _mirrored(code, negative, b.fsub(t, b.fdiv(polynomial(code, t, above), polynomial(code, t, below))))


def _random_bits(code: Code, key: Any, row: Any, first: Any) -> tuple[Any, Any]:
    """Emit two vectors of random bits, in which lane l depends only on (key, row, first + l)."""
    b = code.ir
    row, first = (code.splat(b.trunc(number, INTS.element)) for number in (row, first))
    return threefry(code, key, row, b.not_(b.add(first, INTS(list(range(WIDTH))))))


@instruction(vector)
def _noise_width(code: Code, low: Any, high: Any, shares: Any, key: Any, row: Any, first: Any) -> Any:
    """Draw one of `WIDTHS` from its posterior, given its prior `shares` and what is known of the noise.

    The standardised noise is either exactly low = high, or lies between the two, of which one is infinite.
    """
    b, total, totals = code.ir, code.splat(0.0), []
    near, is_exact = code.extreme(">", low, b.fneg(high)), b.fcmp_ordered("==", low, high)
    for place, width in enumerate(WIDTHS):
        # Densities are measured against the widest one's, so that they cannot all underflow.
        exponent = b.fmul(b.fmul(near, near), code.splat((WIDTHS[-1] ** -2 - width**-2) / 2))
        density = b.fmul(exponential(code, code.extreme(">", exponent, -80.0)), code.splat(1 / width))
        chance = b.select(is_exact, density, _upper_tail(code, b.fmul(near, code.splat(1 / width))))
        share = b.load(b.gep(shares.data, [INT64(place)]))
        totals.append(total := code.call("fmuladd", chance, share, total))
    point, drawn = b.fmul(total, uniform(code, _random_bits(code, key, row, first)[1])), code.splat(WIDTHS[0])
    for below, width in zip(totals, WIDTHS[1:], strict=False):
        drawn = b.select(b.fcmp_ordered(">", point, below), code.splat(width), drawn)
    return drawn


@instruction(vector)
def truncated_normal(code: Code, low: Any, high: Any, key: Any, row: Any, first: Any) -> Any:
    """Draw a standard normal number between `low` and `high` in each lane, by inverting the distribution.

    An interval that is mostly below zero is mirrored first, since only the upper tail is accurate far out.
    """
    b, (bits, _) = code.ir, _random_bits(code, key, row, first)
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
    targets: np.ndarray,
    weights: np.ndarray,
    bounds: np.ndarray,
    shifts: np.ndarray,
    rows: np.ndarray,
    others: np.ndarray,
    row_weights: np.ndarray,
    other_weights: np.ndarray,
    edges: np.ndarray,
    shares: np.ndarray,
    key: int,
    first_row: int,
    work: np.ndarray,
    out: np.ndarray,
    out_weights: np.ndarray,
) -> None:
    """Draw each rating's latent z, and set out[p] = z − score − shifts[p].

    With `shares`, it first draws the noise's width, and sets out_weights[p] = weights[p] / width².

    Each rating confines z to an interval. That is its target alone or, with `edges`, the target is a level and the
    interval runs from edges[level] to edges[level + 1]. With `bounds`, −1 opens the interval downward and 1 upward.
    `work` is (3, WIDTH).
    """
    for i in range(len(rows)):
        for start in range(offsets[i], offsets[i + 1], WIDTH):
            count, first = min(WIDTH, offsets[i + 1] - start), start - offsets[i]
            for lane in range(count):
                p = np.uint64(start + lane)
                j, target = np.uint32(indexes[p]), targets[p]
                lowest = highest = target
                if len(edges):
                    lowest, highest = edges[np.uint32(target)], edges[np.uint32(target) + np.uint32(1)]
                if len(bounds):
                    lowest = -ENDLESS if bounds[p] < 0 else lowest
                    highest = ENDLESS if bounds[p] > 0 else highest
                mean = score(rows, i, others, np.int64(j)) + (shifts[p] if len(shifts) else np.float32(0))
                work[0, lane], work[1, lane] = lowest - mean, highest - mean
                work[2, lane] = other_weights[j] * weights[p] if len(weights) else other_weights[j]
            root, low, high = sqrt(load(work, 2, 0) * row_weights[i]), load(work, 0, 0), load(work, 1, 0)
            if len(shares):
                width = _noise_width(low * root, high * root, shares, key, first_row + i, first)
                root = root / width
                store(work, 1, 0, 1.0 / (width * width))
                for lane in range(count):
                    p = np.uint64(start + lane)
                    out_weights[p] = work[1, lane] * weights[p] if len(weights) else work[1, lane]
            store(work, 0, 0, truncated_normal(low * root, high * root, key, first_row + i, first) / root)
            for lane in range(count):
                out[np.uint64(start + lane)] = work[0, lane]
