"""A float32 vector as wide as the host's registers, for use inside kernels.

Vectors support `+ - * /`, among themselves and with numbers. `load(array, i, j)` reads WIDTH numbers from
`array[i, j]` on, whether that is part of a 2-D array's row or a whole cell of a (..., ..., WIDTH) array.
"""

import functools
import math
import operator
import platform
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model


def _width() -> int:
    """Return how many float32 numbers a vector holds on the CPU that Numba compiles for."""
    chosen = numba.config.CPU_FEATURES
    features = (get_host_cpu_features() if chosen is None else chosen).split(",")
    if "+avx512f" in features:
        return 16
    # NEON has 32 registers of four, which serve as 16 of eight.
    return 8 if "+avx" in features or platform.machine().lower() in ("arm64", "aarch64") else 4


WIDTH = _width()
CACHE_LINE = 64

INT32, INT64, FLOAT = ir.IntType(32), ir.IntType(64), ir.FloatType()
FLOATS, INTS = ir.VectorType(FLOAT, WIDTH), ir.VectorType(INT32, WIDTH)


class _Vector(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Vector")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, FLOATS)


vector = _Vector()


def padded(length: int) -> int:
    """Return `length` rounded up to whole vectors, and to one at least."""
    return max(1, -(-length // WIDTH)) * WIDTH


def aligned_zeros(*shape: int) -> np.ndarray:
    """Return float32 zeros that start on a cache line, so that no vector straddles two."""
    size = 4 * math.prod(shape)
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size].view(np.float32).reshape(shape)


class Code:
    """Writes LLVM instructions: the few that every vector operation is made of."""

    def __init__(self, context: Any, builder: ir.IRBuilder) -> None:
        self.context = context
        self.ir = builder

    def argument(self, numba_type: Any, value: Any) -> Any:
        """Unwrap a kernel's argument: integers become int64, reals float32, tuples lists, and arrays structs."""
        if isinstance(numba_type, types.Array):
            return self.context.make_array(numba_type)(self.context, self.ir, value)
        if isinstance(numba_type, types.BaseTuple):
            return cgutils.unpack_tuple(self.ir, value)
        if isinstance(numba_type, types.Integer | types.Float):
            wanted = types.int64 if isinstance(numba_type, types.Integer) else types.float32
            return self.context.cast(self.ir, value, numba_type, wanted)
        return value

    def plus(self, index: Any, step: int) -> Any:
        return self.ir.add(index, INT64(step))

    def address(self, array: Any, i: Any, j: Any) -> Any:
        """Emit the address of `array[i, j]`, or of `array[i, j, 0]` in a C-ordered (..., ..., WIDTH) array.

        A 1-D array is one row, so `i` is ignored.
        """
        shape = cgutils.unpack_tuple(self.ir, array.shape)
        offset = self.ir.add(self.ir.mul(i, shape[1]), j) if len(shape) > 1 else j
        if len(shape) == 3:
            offset = self.ir.mul(offset, INT64(WIDTH))
        return self.ir.gep(array.data, [offset], inbounds=True)

    def load(self, array: Any, i: Any, j: Any) -> Any:
        cells = ir.VectorType(array.data.type.pointee, WIDTH)
        return self.ir.load(self.ir.bitcast(self.address(array, i, j), cells.as_pointer()), align=1)

    def store(self, array: Any, i: Any, j: Any, value: Any) -> None:
        self.ir.store(value, self.ir.bitcast(self.address(array, i, j), value.type.as_pointer()), align=1)

    def splat(self, value: Any) -> Any:
        """Emit a vector with the number `value` in every lane. A vector is returned as it is."""
        if isinstance(value, float):
            return FLOATS([value] * WIDTH)
        if isinstance(value, int):
            return INTS([value] * WIDTH)
        if isinstance(value.type, ir.VectorType):
            return value
        one = self.ir.insert_element(ir.VectorType(value.type, WIDTH)(ir.Undefined), value, INT32(0))
        return self.shuffle(one, one, [0] * WIDTH)

    def shuffle(self, left: Any, right: Any, lanes: list[int]) -> Any:
        """Emit a vector of these `lanes` of the two vectors, where those of `right` count from WIDTH."""
        return self.ir.shuffle_vector(left, right, INTS(lanes))

    def extreme(self, order: str, left: Any, right: Any) -> Any:
        """Emit the lane-wise maximum if `order` is ">", or the minimum if it is "<"."""
        left, right = self.splat(left), self.splat(right)
        return self.ir.select(self.ir.fcmp_ordered(order, left, right), left, right)

    def call(self, name: str, *operands: Any) -> Any:
        """Emit a call of one of LLVM's lane-wise functions, such as `sqrt` or `fmuladd`."""
        kind = ir.FunctionType(FLOATS, [FLOATS] * len(operands))
        function = cgutils.get_or_insert_function(self.ir.module, kind, f"llvm.{name}.v{WIDTH}f32")
        return self.ir.call(function, [self.splat(operand) for operand in operands])


def instruction(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(code, *arguments)` callable from kernels, as code written in place that gives `result`."""

    def define(emit: Callable[..., Any]) -> Any:
        def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
            code = Code(context, builder)
            value = emit(code, *map(code.argument, signature.args, values, strict=True))
            if isinstance(value, list):
                return context.make_tuple(builder, result, value)
            return context.get_dummy_value() if value is None else value

        @functools.wraps(emit)
        def typer(_: Any, *arguments: Any) -> Any:
            return result(*arguments), lower

        return intrinsic(typer)

    return define


def _define_operator(operators: list[Any], name: str) -> None:
    """Teach Numba to compile these Python `operators` on vectors and numbers as the LLVM instruction `name`."""

    class Typing(AbstractTemplate):
        def generic(self, arguments: Any, _: Any) -> Any:
            if vector in arguments and all(a == vector or isinstance(a, types.Number) for a in arguments):
                return vector(*(a if a == vector else types.float32 for a in arguments))
            return None

    def lower(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> Any:
        return getattr(builder, name)(*map(Code(context, builder).splat, values), flags=["contract"])

    for function in operators:
        infer_global(function)(type(name, (Typing,), {}))
        for operands in (vector, vector), (vector, types.float32), (types.float32, vector):
            lower_builtin(function, *operands)(lower)


_define_operator([operator.add, operator.iadd], "fadd")
_define_operator([operator.sub, operator.isub], "fsub")
_define_operator([operator.mul, operator.imul], "fmul")
_define_operator([operator.truediv], "fdiv")


@instruction(vector)
def load(code: Code, array: Any, i: Any, j: Any) -> Any:
    return code.load(array, i, j)


@instruction(types.void)
def store(code: Code, array: Any, i: Any, j: Any, value: Any) -> None:
    code.store(array, i, j, value)


@instruction(types.void)
def prefetch(code: Code, array: Any, i: Any, j: Any) -> None:
    """Start loading the cache line of `array[i, j]`, without waiting for it."""
    address = code.ir.bitcast(code.address(array, i, j), cgutils.voidptr_t)
    kind = ir.FunctionType(ir.VoidType(), [address.type, INT32, INT32, INT32])
    function = cgutils.get_or_insert_function(code.ir.module, kind, "llvm.prefetch.p0")
    code.ir.call(function, [address, INT32(0), INT32(3), INT32(1)])


@instruction(vector)
def splat(code: Code, number: Any) -> Any:
    """Return a vector with `number` in every lane."""
    return code.splat(number)


@instruction(vector)
def sqrt(code: Code, value: Any) -> Any:
    return code.call("sqrt", value)


@instruction(vector)
def maximum(code: Code, left: Any, right: Any) -> Any:
    """Return the greater in each lane, or `right` where `left` is NaN."""
    return code.extreme(">", left, right)


@instruction(vector)
def minimum(code: Code, left: Any, right: Any) -> Any:
    """Return the lesser in each lane, or `right` where `left` is NaN."""
    return code.extreme("<", left, right)


@instruction(types.int64)
def lanes_above(code: Code, value: Any, threshold: Any) -> Any:
    """Return an integer with a bit for each lane, which is set where `value` exceeds `threshold`."""
    above = code.ir.fcmp_ordered(">", value, code.splat(threshold))
    return code.ir.zext(code.ir.bitcast(above, ir.IntType(WIDTH)), INT64)


@instruction(types.int64)
def lowest_bit(code: Code, bits: Any) -> Any:
    """Return the position of the lowest set bit in `bits`, which must not be zero."""
    return code.ir.cttz(bits, cgutils.true_bit)


@instruction(types.float32)
def greatest(code: Code, value: Any) -> Any:
    """Return the greatest of the vector's lanes."""
    step = WIDTH
    while step := step // 2:
        value = code.extreme(">", value, code.shuffle(value, value, [lane ^ step for lane in range(WIDTH)]))
    return code.ir.extract_element(value, INT32(0))


@instruction(types.float32)
def total(code: Code, value: Any) -> Any:
    """Return the sum of the vector's lanes."""
    step = WIDTH
    while step := step // 2:
        value = code.ir.fadd(value, code.shuffle(value, value, [lane ^ step for lane in range(WIDTH)]))
    return code.ir.extract_element(value, INT32(0))
