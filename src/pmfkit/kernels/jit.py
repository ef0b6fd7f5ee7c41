"""The decorators that turn Python functions into kernels: compiled on first use and cached on disk."""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

# Kernels allocate nothing, so they need no reference counting. Fusing a multiply with an add is the only
# liberty taken with floats: full fastmath would assume NaN and infinity away.
_OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy", "fastmath": {"contract"}}

_SOURCE = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))).hexdigest()


class _CacheFiles(IndexDataCacheFile):
    """One file for each compilation, named for the hash of all that its machine code depends on.

    Numba numbers its files and lists them in an index, which it writes first. After a full disk, or a race between
    processes, that index points at other code. And it misses an edit to a callee in another source file.
    """

    def _name(self, key: object) -> str:
        """Return the file name for a compilation, whose `key` holds the argument types and the CPU."""
        digest = hashlib.sha256(repr((key, _SOURCE, numba.__version__)).encode()).hexdigest()
        return self._data_name(int(digest[:16], 16))

    def load(self, key: object) -> object:
        with contextlib.suppress(Exception):  # A missing file is a miss, and so is one that does not unpickle.
            return self._load_data(self._name(key))
        return None

    def save(self, key: object, data: object) -> None:
        self._save_data(self._name(key), data)


class _Cache(FunctionCache):
    """Numba's cache on disk for one function, kept in `_CacheFiles`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _CacheFiles(self.cache_path, self._impl.filename_base, _SOURCE)

    def load_overload(self, sig: object, target_context: object) -> object:
        """Load the cached code directly. Numba would first import its compiler and SciPy, doubling the start-up."""
        return self._load_overload(sig, target_context)

    def save_overload(self, sig: object, data: object) -> None:
        with contextlib.suppress(OSError):  # A full disk costs a recompilation, not the fit.
            super().save_overload(sig, data)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls. It releases the GIL and checks no index."""
    compiled = numba.njit(no_cfunc_wrapper=True, **_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # No folder is writable: compile in each process.
        compiled._cache = _Cache(function)
    return compiled


def subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call."""
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a `subroutine` that is copied into its callers. For a short row, a call costs as much as the work."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
