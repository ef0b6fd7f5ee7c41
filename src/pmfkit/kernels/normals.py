"""Standard normal numbers as a pure function of (key, row, counter), a vector of rows at a time.

Nothing is carried from one call to the next, so a draw does not depend on which thread or machine makes it.
"""

import math
from typing import Any

from numba import types

from pmfkit.kernels.simd import FLOATS, INT32, INT64, INTS, Code, instruction, vector

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_ROUNDS = 13


def threefry(code: Code, key: Any, x: Any, y: Any) -> tuple[Any, Any]:
    """Threefry-2x32 (Salmon, Moraes, Dror and Shaw 2011): 64 random bits for each lane's counter (x, y)."""
    b = code.ir
    keys = [code.splat(b.trunc(part, INT32)) for part in (key, b.lshr(key, INT64(32)))]
    keys.append(b.xor(b.xor(*keys), code.splat(0x1BD11BDA)))
    for step in range(_ROUNDS):
        if step % 4 == 0:
            n = step // 4
            x, y = b.add(x, keys[n % 3]), b.add(y, b.add(keys[(n + 1) % 3], code.splat(n)))
        turn = _ROTATIONS[step % 8]
        x = b.add(x, y)
        y = b.xor(x, b.or_(b.shl(y, code.splat(turn)), b.lshr(y, code.splat(32 - turn))))
    return x, y


def uniform(code: Code, bits: Any) -> Any:
    """Emit a uniform number in (0, 1], made from all but the lowest of each lane's random `bits`."""
    return code.call("fmuladd", code.ir.sitofp(code.ir.lshr(bits, code.splat(1)), FLOATS), 2.0**-31, 2.0**-32)


def polynomial(code: Code, x: Any, coefficients: list[float]) -> Any:
    """Emit Σ coefficients[n] · xⁿ, by Horner's rule."""
    value = code.splat(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        value = code.call("fmuladd", value, x, coefficient)
    return value


def logarithm(code: Code, x: Any) -> Any:
    """Emit log x. With x = m·2ᵉ and m in [√½, √2), it is e·log 2 + 2·atanh((m − 1)/(m + 1))."""
    b = code.ir
    bits = b.bitcast(x, INTS)
    exponent = b.ashr(b.sub(bits, code.splat(0x3F3504F3)), code.splat(23))
    m = b.bitcast(b.sub(bits, b.shl(exponent, code.splat(23))), FLOATS)
    s = b.fdiv(b.fsub(m, code.splat(1.0)), b.fadd(m, code.splat(1.0)))
    series = b.fmul(s, polynomial(code, b.fmul(s, s), [2 / n for n in (1, 3, 5, 7, 9)]))
    return code.call("fmuladd", b.sitofp(exponent, FLOATS), math.log(2), series)


@instruction(vector)
def log(code: Code, value: Any) -> Any:
    return logarithm(code, value)


@instruction(types.UniTuple(vector, 2))
def normal_pair(code: Code, key: Any, first_row: Any, rows: Any, batch: Any, counter: Any) -> Any:
    """Draw two independent normal numbers for each of first_row + rows[batch], by the Box–Muller transform."""
    b = code.ir
    lanes = b.add(code.load(rows, batch, INT64(0)), code.splat(b.trunc(first_row, INT32)))
    x, y = threefry(code, key, lanes, code.splat(b.trunc(counter, INT32)))
    radius = code.call("sqrt", b.fmul(logarithm(code, uniform(code, x)), code.splat(-2.0)))
    # The angle covers half the circle, where the series are short; x's spare bit selects which half.
    radius = b.bitcast(b.xor(b.bitcast(radius, INTS), b.shl(x, code.splat(31))), FLOATS)
    angle = b.fmul(b.sitofp(y, FLOATS), code.splat(math.pi * 2.0**-32))
    square = b.fmul(angle, angle)
    cosine, sine_over_angle = (
        polynomial(code, square, [(-1) ** n / math.factorial(2 * n + odd) for n in range(6)]) for odd in (0, 1)
    )
    return [b.fmul(radius, cosine), b.fmul(b.fmul(radius, angle), sine_over_angle)]
