"""Run GIL-free work on plain threads.

Numba's own threading layers abort under threaded servers or after a fork, so kernels are serial and are
spread over threads here.
"""

import contextlib
import functools
import itertools
import operator
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pmfkit.errors import PmfkitError

if TYPE_CHECKING:
    from threadpoolctl import LibController

Job = Callable[[], object]

MAX_THREADS = 1024


def thread_count(threads: int | None) -> int:
    """Return `threads` once checked, or for None the CPUs that this process may use, given its affinity and quota."""
    check_not_forked()
    if threads is None:
        import polars

        return polars.thread_pool_size()
    if isinstance(threads, bool) or not hasattr(threads, "__index__") or not 1 <= threads <= MAX_THREADS:
        raise PmfkitError(f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}")
    return int(threads)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="pmfkit")


class _ForkGuard:
    """Detects a process that was forked after Polars started its threads.

    A fork copies no threads, and Polars cannot start its own again: it would wait for them for ever.
    """

    def __init__(self) -> None:
        self._started = self._lost = False
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._before_fork, after_in_child=self._after_fork)

    def check(self) -> None:
        """Raise an error if a fork has lost Polars' threads. Call this before anything that may use them."""
        if self._lost:
            raise PmfkitError(
                "this process was forked after its parent had used pmfkit or Polars, whose threads do not survive a "
                "fork: start it with multiprocessing.get_context('spawn'), or in a server, load the model in each "
                "worker and do not preload it"
            )
        self._started = True

    def _before_fork(self) -> None:
        """Note whether the program has itself started Polars' threads, which Linux shows by their names."""
        if self._started:
            return
        for path in Path("/proc/self/task").glob("*/comm"):
            with contextlib.suppress(OSError):  # The thread has ended.
                self._started |= bool(re.fullmatch(rb"polars-\d+\n", path.read_bytes()))

    def _after_fork(self) -> None:
        self._lost = self._started
        _pool.cache_clear()


check_not_forked = _ForkGuard().check


def run[T, R](function: Callable[[T], R], tasks: Sequence[T], threads: int) -> list[R]:
    """Call `function` on each task, on up to `threads` threads, and return the results in the tasks' order.

    The calling thread works too, so it sees Ctrl-C. After a failure, no further task is started.
    """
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


def run_jobs(jobs: Sequence[Job], threads: int) -> list[Any]:
    """Call each of `jobs`, on up to `threads` threads, and return their results in order."""
    call: Callable[[Job], Any] = operator.call
    return run(call, jobs, threads)


def blocks(length: int, size: int) -> list[slice]:
    """Cut `range(length)` into slices of `size`. They ignore the thread count, so that sums over them do too."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


class _BlasLimit:
    """Holds BLAS to one thread. The limit is process-wide, so the first caller in sets it and the last out lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._limits: dict[LibController, int] = {}

    @contextlib.contextmanager
    def hold(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._limits = {library: library.num_threads for library in _blas_libraries(len(sys.modules))}
                _set_limits(dict.fromkeys(self._limits, 1))
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    _set_limits(self._limits)


@functools.lru_cache(1)
def _blas_libraries(_modules: int) -> list[LibController]:
    """Find the BLAS libraries that are loaded.

    The search is slow, so it is cached by the number of imported modules: an import may load SciPy's own BLAS.
    """
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set_limits(limits: dict[LibController, int]) -> None:
    for library, count in limits.items():
        # For OpenBLAS, threadpoolctl silently ignores all threads but the last to set a limit, until it is released.
        release = getattr(library, "clear_controlling_thread", lambda force: None)
        release(force=True)
        library.set_num_threads(count)
        release(force=True)


serial_blas = _BlasLimit().hold
