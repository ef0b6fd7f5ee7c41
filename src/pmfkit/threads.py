"""Run GIL-free work on plain threads.

Numba's own threading layers abort under threaded servers or after a fork, so kernels are serial and are
spread over threads here.
"""

import contextlib
import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from pmfkit.errors import PmfkitError

T = TypeVar("T")
R = TypeVar("R")

MAX_THREADS = 1024


def thread_count(threads: int | None) -> int:
    """The number asked for, or the CPUs that this process may use (affinity and container quota counted)."""
    if threads is None:
        import polars

        return polars.thread_pool_size()
    if isinstance(threads, bool) or not hasattr(threads, "__index__") or not 1 <= threads <= MAX_THREADS:
        raise PmfkitError(f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}")
    return int(threads)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="pmfkit")


@functools.cache
def _blas_keeper() -> ThreadPoolExecutor:
    """threadpoolctl lets only the thread that set OpenBLAS's limit restore it, so one thread does both."""
    return ThreadPoolExecutor(1, thread_name_prefix="pmfkit-blas")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(after_in_child=_blas_keeper.cache_clear)


def run(function: Callable[[T], R], tasks: Sequence[T], threads: int) -> list[R]:
    """`function` of each task, in the tasks' order. The calling thread works too, so it sees Ctrl-C."""
    results: list[Any] = [None] * len(tasks)
    tickets = itertools.count()
    failed = False

    def work() -> None:
        nonlocal failed
        try:
            while not failed and (ticket := next(tickets)) < len(tasks):
                results[ticket] = function(tasks[ticket])
        except BaseException:
            failed = True
            raise

    helpers = [_pool().submit(work) for _ in range(min(threads, len(tasks)) - 1)]
    try:
        work()
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        for helper in started:
            helper.result()
    return results


def blocks(length: int, size: int) -> list[slice]:
    """Cut `range(length)` into slices. They ignore the thread count, so that sums over them do too."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


class _BlasLimit:
    """BLAS's thread limit is process-wide: the first caller in sets it and the last one out restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._limit = contextlib.ExitStack()

    @functools.cached_property
    def _controller(self) -> Any:
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController()

    @contextlib.contextmanager
    def hold(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                limit = functools.partial(self._controller.limit, limits=1, user_api="blas")
                _blas_keeper().submit(lambda: self._limit.enter_context(limit())).result()
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    _blas_keeper().submit(self._limit.close).result()


serial_blas = _BlasLimit().hold
