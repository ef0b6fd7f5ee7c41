"""The decorators that turn Python functions into GPU kernels: compiled on first use and cached on disk."""

from collections.abc import Callable
from typing import Any

from numba_cuda_mlir import cuda

# With fastmath, a multiply and an add may be fused. The annotations are for readers, and name no kernel's types.
_OPTIONS = {"fastmath": True, "annotations_as_signatures": False}

_FEWEST_BLOCKS = 128  # A launch of fewer gives the user a warning about speed, which they can do nothing about.


def kernel(function: Callable[..., None]) -> Any:
    """Compile a function that `launch` starts. It checks no index."""
    try:
        return cuda.jit(function, cache=True, **_OPTIONS)
    except RuntimeError:  # No folder is writable: compile in each process.
        return cuda.jit(function, **_OPTIONS)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that is copied into the kernels that call it. It must be in their file, for the cache."""
    return cuda.jit(function, device=True, inline="always", **_OPTIONS)


def launch(compiled: Any, blocks: int, threads: int, *arguments: object) -> None:
    """Start a kernel on the default stream, in order with CuPy's own work. It may get more blocks than it asks for."""
    compiled[max(blocks, _FEWEST_BLOCKS), threads](*arguments)
