"""The worker processes: start them, call functions in them, and replace those that die."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, ObjectLostError, OutOfMemoryError, RayActorError, RayError, RayTaskError

from pmfkit.errors import PmfkitError, warn
from pmfkit.io.terminal import counted, quoted

_LOST_WORKER_ERRORS = RayActorError, ObjectLostError, OutOfMemoryError
_MOST_ATTEMPTS = 4
_SECONDS_TO_START = 120
_SECONDS_FOR_ROOM = 15


class Worker:
    """The state of one worker process, which is the first argument of each function that is called there."""

    def __init__(self, threads: int) -> None:
        os.environ["POLARS_MAX_THREADS"] = str(threads)  # Polars sizes its pool on first use.
        self.threads = threads
        self.held: Any = None
        """What one call leaves for the next."""

    def run[T](self, function: Callable[..., T], *arguments: Any) -> T:
        return function(self, *arguments)


class WorkerPool:
    """A fixed number of Ray actors, addressed by index, each of which is replaced if it dies."""

    def __init__(self, workers: int | None, threads: int | None) -> None:
        cpus = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
        size, self.threads = layout(cpus, workers, threads)
        self._actors: list[Any] = []
        self.holdings: list[object] = [None] * size
        """A token for what each worker holds. A new worker's is None."""

    def __len__(self) -> int:
        return len(self.holdings)

    def start(self) -> None:
        self._actors = [self._new_actor(self.threads) for _ in self.holdings]
        self._wait_until_started(self._actors, _SECONDS_TO_START)

    def close(self) -> None:
        while self._actors:
            ray.kill(self._actors.pop())

    def call(self, worker: int, function: Callable[..., Any], *arguments: Any) -> Any:
        """Start `function` on a worker, and return a reference to its result.

        References among the arguments arrive as their values.
        """
        if not self._actors:
            raise PmfkitError("this cluster's workers have stopped: use it inside its 'with' block")
        return self._actors[worker].run.remote(function, *arguments)

    def attempt[T](self, work: Callable[[], T]) -> T:
        """Return `work()`, starting it again whenever it loses a worker. It must give new workers what they lack."""
        for _ in range(_MOST_ATTEMPTS):
            try:
                return work()
            except RayError as error:
                cause = error.cause if isinstance(error, RayTaskError) else error
                if isinstance(cause, PmfkitError):
                    raise cause from None
                if not isinstance(cause, (*_LOST_WORKER_ERRORS, MemoryError)):
                    raise
                self._replace_the_dead()
        raise PmfkitError(
            f"the workers failed {_MOST_ATTEMPTS} times at one step ({quoted(cause, 200)}): "
            "if they ran out of memory, use more nodes"
        )

    def _new_actor(self, cpus: int) -> Any:
        """Start an actor that reserves `cpus` CPUs. With 0, it shares CPUs that are already reserved."""
        return ray.remote(num_cpus=cpus, scheduling_strategy="SPREAD")(Worker).remote(self.threads)

    def _replace_the_dead(self) -> None:
        """Start a new worker, which holds nothing, in place of each one that no longer answers."""
        for worker, actor in enumerate(self._actors):
            if _is_alive(actor, None):
                continue
            ray.kill(actor)
            self._actors[worker] = self._new_actor(self.threads)
            self.holdings[worker] = None
            if not _is_alive(self._actors[worker], _SECONDS_FOR_ROOM):
                # Its node is gone and the rest are full. Sharing their CPUs is slower, but the fit goes on.
                ray.kill(self._actors[worker])
                self._actors[worker] = self._new_actor(0)
                self._wait_until_started([self._actors[worker]], _SECONDS_TO_START)
            warn(f"worker {worker + 1} of {len(self)} died, and was replaced")

    def _wait_until_started(self, actors: list[Any], seconds: float) -> None:
        try:
            ray.get([actor.run.remote(id) for actor in actors], timeout=seconds)
        except GetTimeoutError:
            raise PmfkitError(
                f"the cluster had no free CPUs for the workers in {seconds} s: stop other jobs, or ask for fewer"
            ) from None
        except RayError as error:
            problem = quoted(str(error).strip().rpartition("\n")[2], 200)
            raise PmfkitError(f"a worker did not start ({problem}): is this pmfkit on every node?") from error


def _is_alive(actor: Any, seconds: float | None) -> bool:
    """Tell whether an actor answers a trivial call within `seconds`. None waits until it answers or dies."""
    try:
        ray.get(actor.run.remote(id), timeout=seconds)
    except RayError:
        return False
    return True


def results(references: Sequence[Any]) -> list[Any]:
    """Wait for the values of `references`.

    Of several errors the first worker's is raised, as reading in order would.
    """
    return [ray.get(reference) for reference in references]


def layout(cpus: list[int], workers: int | None, threads: int | None) -> tuple[int, int]:
    """Choose the number of workers and of threads for each, where not given, for nodes with these numbers of CPUs."""

    def room(size: int) -> int:
        """Count the workers of `size` threads that the nodes can hold."""
        return sum(count // size for count in cpus)

    workers = workers or max(1, room(threads) if threads else sum(count > 0 for count in cpus))
    threads = threads or next((size for size in range(max(cpus), 1, -1) if room(size) >= workers), 1)
    if room(threads) < workers:
        raise PmfkitError(
            f"the cluster has room for {counted(room(threads), 'worker')} of {counted(threads, 'thread')}, "
            f"not {workers:,}: ask for fewer, or add nodes"
        )
    return workers, threads
