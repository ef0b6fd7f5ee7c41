"""Workers on a Ray cluster that read ratings, run half-sweeps and write lists. It needs the `ray` extra."""

import contextlib
from collections.abc import Iterator
from typing import Any

from pmfkit.errors import PmfkitError, needs_extra
from pmfkit.fitted.state import Fitted

with needs_extra("ray"):
    from pmfkit.backends.ray.connection import connected

from pmfkit import checks
from pmfkit.backends import Backend, Encode
from pmfkit.backends.ray import ingest
from pmfkit.backends.ray.backend import Placement, RayBackend
from pmfkit.backends.ray.workers import WorkerPool
from pmfkit.cluster import lists
from pmfkit.data import Ratings
from pmfkit.inference.options import ALS, SGD
from pmfkit.io.files import AnyPath
from pmfkit.model import Model
from pmfkit.persistence import model_file
from pmfkit.threads import thread_count

__all__ = ["Cluster", "check_method", "connect"]

_MOST_WORKERS = 10_000


class Cluster:
    """Workers that take one job at a time. `connect` makes one, and `fit` takes it as its `backend`."""

    is_local = False

    def __init__(self, pool: WorkerPool) -> None:
        self.pool = pool

    @property
    def threads(self) -> int:
        """The number of threads that the driver, which is this process, may use."""
        return thread_count(None)

    def __repr__(self) -> str:
        return f"Cluster(workers={len(self.pool)}, threads={self.pool.threads})"

    def read_ratings(self, source: Any, **options: Any) -> Ratings:
        """Read ratings as `pmfkit.read_ratings` does. The workers read Parquet, whose ratings then stay on disk."""
        return ingest.read(self.pool, source, options)

    def hold(self, ratings: Ratings, encode: Encode) -> Backend:
        """Return a back end that spreads the ratings over the workers. `fit` calls this."""
        return RayBackend(Placement(self.pool, ratings, encode))

    def recommend(self, model: Model | AnyPath, folder: AnyPath, n: int = 10, **options: Any) -> None:
        """Write every user's list to a new folder of Parquet files, which all the workers must share.

        `model` may be a model's file, whose ratings then stay on disk. The options are those of `Model.recommend`.
        """
        model = model if isinstance(model, Model) else Model(Fitted(*model_file.load(model, on_disk=True)))
        lists.write(self.pool, model, folder, n, options)


@contextlib.contextmanager
def connect(address: str | None = None, workers: int | None = None, threads: int | None = None) -> Iterator[Cluster]:
    """Start workers, and stop them on the way out.

    Args:
        address: The head's "host:port", or "auto" for the cluster that this machine is in. By default, the one
            that the program has already joined, or else a new one on this machine's loopback.
        workers: By default, one for each node, or as many as there is room for if `threads` is given.
        threads: For each worker. By default, as many as there is room for.
    """
    workers = None if workers is None else checks.whole_number("workers", workers, 1, _MOST_WORKERS)
    threads = None if threads is None else thread_count(threads)
    local_cpus = max(thread_count(None), (workers or 1) * (threads or 1))
    with connected(address, local_cpus), contextlib.closing(WorkerPool(workers, threads)) as pool:
        pool.start()
        yield Cluster(pool)


def check_method(method: object) -> None:
    """Refuse the methods that walk the whole matrix in one process."""
    if isinstance(method, SGD):
        name = "SGD"
    elif isinstance(method, ALS) and (method.constrained or method.prior == "nuclear"):
        name = "ALS with constrained=True" if method.constrained else "ALS with prior='nuclear'"
    else:
        return
    raise PmfkitError(f"{name} is not supported on the ray back end: it needs all the ratings on one machine")
