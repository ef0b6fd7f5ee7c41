"""`fit`: from the user's arguments to a run of a method, and from its result to a model."""

import contextlib
import dataclasses
import datetime
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

import numpy as np

from pmfkit import checks
from pmfkit.backends import Backend, Encode
from pmfkit.backends.cpu import CpuBackend
from pmfkit.data import Ratings, read_ratings
from pmfkit.data.holdout import places_of
from pmfkit.data.sparse import Sparse
from pmfkit.data.straight_lining import straight_liners
from pmfkit.errors import PmfkitError, warn
from pmfkit.fitted.lookup import NAMES
from pmfkit.fitted.reindex import FeatureTables, feature_tables, widened
from pmfkit.fitted.state import Fitted
from pmfkit.inference import memory
from pmfkit.inference.gibbs.run import GibbsRun
from pmfkit.inference.implicit import ImplicitRun
from pmfkit.inference.options import Gibbs, Implicit, Method
from pmfkit.inference.point.run import PointRun
from pmfkit.inference.posterior import Parts, Training
from pmfkit.inference.progress import Callback, reporter
from pmfkit.inference.run import ImplicitTask, Run, Task
from pmfkit.inference.selection import selected
from pmfkit.io.files import AnyPath, checked_path
from pmfkit.io.options import option
from pmfkit.likelihoods.candidates import count_scale
from pmfkit.likelihoods.scale import Bounds, Scale
from pmfkit.model import Model
from pmfkit.online.fold_in import with_users_folded_in
from pmfkit.online.warm_start import exposure_start, warm_start
from pmfkit.persistence.checkpoints import Checkpoint
from pmfkit.ranking import exposure
from pmfkit.summary import warnings_of
from pmfkit.temporal.learning import with_time_effects
from pmfkit.threads import serial_blas, thread_count
from pmfkit.training import train

if TYPE_CHECKING:
    from pmfkit.cluster import Cluster

_RUNS: dict[str, Callable[[Any, Any], Run[Any]]] = {
    "gibbs": GibbsRun,
    "als": PointRun,
    "sgd": PointRun,
    "implicit": ImplicitRun,
}


class Machines(Protocol):
    """Where a fit reads and holds its ratings."""

    is_local: bool

    @property
    def threads(self) -> int:
        """For work in this process."""

    def read_ratings(self, source: object) -> Ratings: ...

    def hold(self, ratings: Ratings, encode: Encode) -> Backend: ...


@dataclasses.dataclass
class ThisMachine:
    threads: int
    is_local: bool = True

    def read_ratings(self, source: object) -> Ratings:
        return read_ratings(source)

    def hold(self, ratings: Ratings, encode: Encode) -> Backend:
        return CpuBackend(encode(ratings.by_user), self.threads)


class _Job(NamedTuple):
    """The arguments of `fit` that decide the model, once they have been read and checked."""

    method: Method
    data: Ratings
    bounds: Bounds
    seed: int
    tables: FeatureTables
    start: Model | None
    straight_liners: np.ndarray
    """The users who are left out of the fit, and folded in after it."""


@checks.keywords
def fit(
    ratings: object,
    method: Method | None = None,
    *,
    user_features: object = None,
    item_features: object = None,
    scale: Bounds = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | Callback = False,
    checkpoint: AnyPath | None = None,
    start: Model | None = None,
    backend: "Literal['cpu', 'ray'] | Cluster" = "cpu",  # noqa: UP037 (`inspect.signature` evaluates it.)
    address: str | None = None,
    workers: int | None = None,
) -> Model:
    """Fit a model to whatever `read_ratings` takes. It warns if it has not converged.

    The ranker, which only lists need, is fitted when it is first needed, with the same seed and threads.

    Args:
        method: `Gibbs()` by default, or `Implicit()` for data with no ratings.
        user_features, item_features: Tables of attributes with an id column, for the prior mean. An id that
            has attributes and no ratings can then be predicted and recommended.
        scale: The lowest and highest possible rating, or "unbounded". By default, the range of the data.
        seed: The same seed gives the same model, on any number of threads.
        threads: By default, as many as the process may use. On a cluster, the number for each worker.
        progress: True for a bar on standard error, or a function to call with each `Step`.
        checkpoint: A file to save the state in as the fit goes. If it is there, the fit resumes from it.
        start: A model to start from. Its method and any scale that it was given are then the defaults.
        backend: "ray" gives the same model from the workers of a Ray cluster, which read Parquet themselves.
        address, workers: For "ray": see `pmfkit.cluster.connect`, whose result is a `backend` too.

    >>> fit([("ann", "Heat", 5), ("ann", "Up", 3), ("bo", "Heat", 4), ("bo", "Jaws", 2)])
    Model(gibbs, fitted to Ratings(4 by 2 users of 3 items))
    """
    seed = checks.whole_number("seed", seed, 0)
    checkpoint = None if checkpoint is None else checked_path(checkpoint, "checkpoint")
    if start is not None:
        method, scale = _inherited(start, method, scale, (user_features, item_features))
    if not isinstance(method, Method | None):
        raise PmfkitError(f"method must be Gibbs(), ALS(), SGD() or Implicit(), not {method!r}")

    with _machines(backend, address, workers, threads, method) as machines, serial_blas():
        method, data = _matched(method, machines.read_ratings(ratings))
        ids = data.users, data.items
        tables = feature_tables(ids, user_features, item_features, joined=True)
        if any(tables) and not isinstance(method, Gibbs | Implicit):
            raise PmfkitError(f"features are not supported with {type(method).__name__}: they need Gibbs or Implicit")
        memory.check(data, method, machines.is_local)
        if data.bounds is not None and data.bounds.any() and not isinstance(method, Gibbs):
            raise PmfkitError(f"values such as '<0.4' are not supported with {type(method).__name__}: they need Gibbs")
        job = _Job(method, data, scale, seed, tables, start, _straight_liners(method, data))
        with reporter(progress) as report:
            parts, training, workers_hold = _trained(job, machines, report, checkpoint)
        fitted = Fitted(data, parts, training, threads=threads if machines.is_local else None)
        fitted = with_users_folded_in(fitted, job.straight_liners, machines.threads)
        fitted = with_time_effects(fitted, machines.threads)
        if workers_hold is not None:
            fitted = _with_ranker(fitted, workers_hold)
        fitted = widened(fitted, data, tables) if any(tables) else fitted
    for note in warnings_of(fitted):
        warn(note)
    return Model(fitted)


def _straight_liners(method: Method, data: Ratings) -> np.ndarray:
    """Return the users who give nearly everything one rating, unless the method is to set nothing aside."""
    if isinstance(method, Implicit) or not method.likelihood_options.outliers:
        return np.empty(0, np.int64)
    return straight_liners(data.by_user)


def _trained(
    job: _Job, machines: Machines, report: Callback, checkpoint: str | None
) -> tuple[Parts, Training, Backend | None]:
    """Run the method to its end. On a cluster, this also returns the back end whose workers hold the ratings.

    All the other memory of training is let go of on the way out.
    """
    task, held = _task(job, machines)
    run, saver = _RUNS[job.method.name](job.method, task), None
    if checkpoint is not None:
        saver = Checkpoint(checkpoint, _inputs(job.method, job.data, task), run.state)
    history = train(run, report, saver)
    task.backend.rest()  # Gathering the result is when a large fit needs the most memory.
    today, updates = datetime.datetime.now(datetime.UTC).date().isoformat(), _updates(job.start, job.data)
    parts = run.result()
    training = Training(job.method, job.seed, history, run.convergence_problem(), today, run.trace(), updates)
    return parts, training, None if machines.is_local else held


def _with_ranker(fitted: Fitted, workers: Backend) -> Fitted:
    """A cluster needs the ranker at once, since its workers will be gone when a list is first asked for."""
    exposure_model = fitted.parts.exposure or exposure.fit_exposure(workers, fitted.training.seed)
    fitted = fitted.with_parts(exposure=exposure_model)
    return fitted.with_parts(ranker=fitted.fit_ranker(workers))


def _task(job: _Job, machines: Machines) -> tuple[Task | ImplicitTask, Backend]:
    """What the method is to fit, and a back end that has the ratings that are set aside too."""
    method, data, bounds, seed, tables, start, _ = job
    users, items = (
        None if table is None else table.of(ids) for table, ids in zip(tables, (data.users, data.items), strict=True)
    )
    if isinstance(method, Implicit):
        scale, unit = count_scale(data.by_user, bounds), exposure.typical_count(data.values) if data.implicit else None
        held = machines.hold(data, functools.partial(_interactions, scale, unit))
        earlier = None if start is None else exposure_start(start.fitted, data, method.rank)
        return ImplicitTask(held, scale, seed, (users, items), earlier, unit), held
    set_aside = places_of(data.offsets, job.straight_liners)
    matrix, spreads = data.by_user, data.spreads
    if len(set_aside):
        matrix, spreads = matrix.without(set_aside), None if spreads is None else np.delete(spreads, set_aside)
    likelihood, may_pool_chains = selected(method, matrix, spreads, bounds, seed, machines.threads)
    held = machines.hold(data, likelihood.encoded)
    begin = None if start is None else warm_start(start.fitted, data, method, likelihood)
    set_aside = np.union1d(set_aside, likelihood.scale.outliers(data.values, data.bounds))
    backend = held.without(set_aside) if len(set_aside) else held
    return Task(backend, likelihood, seed, (users, items), begin, may_pool_chains), held


def _updates(start: Model | None, data: Ratings) -> tuple[str, ...]:
    """The batches that `data` is known to hold: those of the model to start from, if this is a refit of its ratings."""
    if start is None or not start.fitted.training.updates:
        return ()
    own = start.fitted.ratings
    is_refit = len(own) == len(data) and start.ratings.to_frame().equals(data.to_frame())
    return start.fitted.training.updates if is_refit else ()


def _inputs(method: Method, data: Ratings, task: Task | ImplicitTask) -> object:
    """All that a fit depends on."""
    attributes = [None if cells is None else cells.write_csv() for cells in task.attributes]
    values = task.scale if isinstance(task, ImplicitTask) else task.likelihood
    ratings = data.users, data.items, data.offsets, data.item_index, data.table
    return ratings, method, values, task.seed, attributes, task.start


def _inherited(
    start: Model, method: Method | None, scale: Bounds, features: tuple[object, object]
) -> tuple[Method, Bounds]:
    """The method and scale of a fit that starts from an earlier model."""
    if not isinstance(start, Model):
        raise PmfkitError(f"start must be a fitted model, not {type(start).__name__}")
    old = start.fitted.with_users()
    for name, attributes, given in zip(NAMES, old.parts.attributes, features, strict=True):
        if attributes and given is None:
            raise PmfkitError(f"the model to start from has {name} features: give them again, or they are lost")
    if scale is None and not old.scale.observed:
        scale = old.scale.low, old.scale.high
    return start.method if method is None else method, scale


@contextlib.contextmanager
def _machines(
    backend: str | Cluster, address: str | None, workers: int | None, threads: int | None, method: Method | None
) -> Iterator[Machines]:
    if not hasattr(backend, "hold"):
        checks.choice("backend", backend, ("cpu", "ray"))
    if backend != "ray" and (address is not None or workers is not None):
        raise PmfkitError(f"address and workers need {option('backend', 'ray')}")
    if backend == "cpu":
        yield ThisMachine(thread_count(threads))
        return
    from pmfkit import cluster

    cluster.check_method(method)
    if isinstance(backend, str):
        with cluster.connect(address, workers, threads) as joined:
            yield joined
    elif threads is None:
        yield backend
    else:
        raise PmfkitError("a cluster's workers already have their threads: give the number to connect")


def _matched(method: Method | None, ratings: Ratings) -> tuple[Method, Ratings]:
    """The method that suits the data. A column of ones is read as clicks, but a method for ratings may have it."""
    if not len(ratings):
        raise PmfkitError("there are no ratings to fit")
    if method is None:
        return Implicit() if ratings.implicit else Gibbs(), ratings
    if not ratings.implicit or isinstance(method, Implicit):
        return method, ratings
    if ratings.may_be_ratings:
        return method, dataclasses.replace(ratings, implicit=False)
    raise PmfkitError(
        f"{type(method).__name__} needs ratings, and {ratings.source.name} holds clicks or counts: "
        f"leave the method out, or read the values as ratings with {option('implicit', False)}"
    )


def _interactions(scale: Scale, count_unit: float | None, matrix: Sparse) -> Sparse:
    """What a fit of implicit feedback takes: who interacted with what, and how much each interaction weighs."""
    return exposure.interactions(dataclasses.replace(matrix, weights=scale.relative(matrix.weights)), count_unit)
