"""How kernels on different threads share out work and wait for each other."""

from typing import Any

from numba import types

from pmfkit.kernels.simd import INT64, Code, instruction


@instruction(types.int64)
def take_ticket(code: Code, counter: Any) -> Any:
    """Return `counter[0]` and add one to it, atomically, so that no two threads get the same number."""
    return code.ir.atomic_rmw("add", counter.data, INT64(1), "monotonic")


@instruction(types.int64)
def read_progress(code: Code, counters: Any, i: Any) -> Any:
    """Return `counters[i]`. Whatever its writer stored before `write_progress` is then visible to this thread."""
    return code.ir.load_atomic(code.ir.gep(counters.data, [i]), "acquire", 8)


@instruction(types.void)
def write_progress(code: Code, counters: Any, i: Any, value: Any) -> None:
    """Set `counters[i]`, and publish this thread's earlier stores to any thread that reads the new value."""
    code.ir.store_atomic(value, code.ir.gep(counters.data, [i]), "release", 8)
