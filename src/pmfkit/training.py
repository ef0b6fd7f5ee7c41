"""`fit`: the one training loop, for every method and back end."""

import dataclasses
import math
from typing import Any

import numpy as np

from pmfkit import checks, memory
from pmfkit.backends import SIDES
from pmfkit.backends.cpu import CpuBackend
from pmfkit.checkpoints import Checkpoint
from pmfkit.data import Ratings, read_ratings
from pmfkit.errors import PmfkitError, warn
from pmfkit.likelihoods.ordinal import level_indexes
from pmfkit.methods import exposure
from pmfkit.methods.gibbs import GibbsRun
from pmfkit.methods.implicit import ImplicitRun
from pmfkit.methods.options import SGD, Gibbs, Implicit, Method, PointEstimate
from pmfkit.methods.point import PointRun
from pmfkit.methods.run import Run, Start, Task
from pmfkit.model import Model
from pmfkit.model.asking import NAMES
from pmfkit.model.fitted import Fitted, Training
from pmfkit.model.summary import notes
from pmfkit.model.updating import attribute_tables, widened
from pmfkit.posterior import Step
from pmfkit.progress import Callback, reporter
from pmfkit.records import AnyPath
from pmfkit.scale import Bounds, Scale, ordinal_levels
from pmfkit.threads import serial_blas, thread_count


def fit(
    ratings: Any,
    method: Method | None = None,
    *,
    user_features: Any = None,
    item_features: Any = None,
    scale: Bounds = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | Callback = False,
    checkpoint: AnyPath | None = None,
    start: Model | None = None,
) -> Model:
    """Fit a model to whatever `read_ratings` takes. It warns if it has not converged.

    Args:
        method: `Gibbs()` by default, or `Implicit()` for data with no ratings.
        user_features, item_features: Tables of attributes with an id column, for the prior mean. An id that
            has attributes and no ratings can then be predicted and recommended.
        scale: The lowest and highest possible rating, or "unbounded". By default, the range of the data.
        seed: The same seed gives the same model, on any number of threads.
        threads: By default, as many as the process may use.
        progress: True for a bar on standard error, or a function to call with each `Step`.
        checkpoint: A file to save the state in as the fit goes. If it is there, the fit resumes from it.
        start: A model to start from. Its method and any scale that it was given are then the defaults.
    """
    seed, threads = checks.whole_number("seed", seed, 0), thread_count(threads)
    if start is not None and not isinstance(start, Model):
        raise PmfkitError(f"start must be a fitted model, not {type(start).__name__}")
    ratings = _rated(read_ratings(ratings))
    method = _method(method or (start and start.method), ratings)
    if scale is None and start is not None and not start.fitted.scale.observed:
        scale = start.fitted.scale.low, start.fitted.scale.high
    for side, given in enumerate((user_features, item_features)):
        if start is not None and start.fitted.posterior.attributes[side] and given is None:
            raise PmfkitError(f"the model to start from has {NAMES[side]} features: give them again, or they are lost")
    tables = attribute_tables((ratings.users, ratings.items), user_features, item_features, joined=True)
    if any(tables) and not isinstance(method, Gibbs):
        raise PmfkitError(f"features are not supported with {type(method).__name__}: they need Gibbs")
    memory.check(ratings, method)

    with reporter(progress) as report, serial_blas():
        task = _task(ratings, method, scale, seed, threads)
        cells = [table and table.of(ids) for table, ids in zip(tables, (ratings.users, ratings.items), strict=True)]
        begin = None if start is None else _start(start.fitted, ratings, method, task.scale)
        task = dataclasses.replace(task, attributes=(cells[0], cells[1]), start=begin)
        run, history, saver = _run(method, task), list[Step](), None
        if checkpoint is not None:
            texts = [None if part is None else part.write_csv() for part in cells]
            inputs = ratings.by_user, ratings.users, ratings.items, method, task.scale, seed, texts, begin
            saver = Checkpoint(checkpoint, inputs, run.state)
            run.state, history = saver.saved.state, saver.saved.history
        _loop(run, history, report, saver)
        fitted = Fitted(ratings, task.scale, run.result(), Training(method, seed, tuple(history), run.doubt()))
        fitted = widened(fitted, ratings, tables) if any(tables) else fitted
    for note in notes(fitted):
        warn(note)
    return Model(fitted)


def _loop(run: Run, history: list[Step], report: Callback, saver: Checkpoint | None) -> None:
    while not run.state.finished:
        history.append(run.step())
        stopping = True
        try:
            report(history[-1])
            stopping = False
        finally:
            if saver is not None:
                saver.save(history, run.state, now=stopping)


def _rated(ratings: Ratings) -> Ratings:
    if not len(ratings):
        raise PmfkitError("there are no ratings to fit")
    return ratings


def _method(method: Any, ratings: Ratings) -> Method:
    if method is None:
        return Implicit() if ratings.implicit else Gibbs()
    if not isinstance(method, Method):
        raise PmfkitError(f"method must be Gibbs(), ALS(), SGD() or Implicit(), not {method!r}")
    if ratings.implicit and not isinstance(method, Implicit):
        raise PmfkitError(
            f"{type(method).__name__} needs ratings, and {ratings.source.name} holds clicks or counts: "
            "leave the method out, or name the rating column"
        )
    return method


def _task(ratings: Ratings, method: Method, bounds: Bounds, seed: int, threads: int) -> Task:
    scale = Scale.of(ratings.values, bounds, centered=not isinstance(method, PointEstimate) or method.biases)
    if isinstance(method, Implicit):
        return Task(CpuBackend(exposure.picks(ratings.by_user, ratings.implicit), threads), scale, seed)
    levels, weights = None, ratings.weights
    if isinstance(method, Gibbs) and method.likelihood != "gaussian":
        levels = ordinal_levels(ratings.values, f"likelihood={method.likelihood!r}", method.likelihood == "binary")
    elif isinstance(method, SGD) and method.loss == "hinge":
        levels = ordinal_levels(ratings.values, "loss='hinge'")
    if isinstance(method, Gibbs) and weights is not None:
        scale = dataclasses.replace(scale, weight=float(weights.mean(dtype=np.float64)))
        weights = weights / np.float32(scale.weight)
    values = scale.standardized(ratings.values) if levels is None else level_indexes(levels, ratings.values)
    matrix = dataclasses.replace(ratings.by_user, values=values, weights=weights)
    return Task(CpuBackend(matrix, threads), scale, seed, levels)


def _run(method: Method, task: Task) -> Run:
    if isinstance(method, Gibbs):
        return GibbsRun(method, task)
    return ImplicitRun(method, task) if isinstance(method, Implicit) else PointRun(method, task)


def _start(old: Fitted, ratings: Ratings, method: Method, scale: Scale) -> Start | None:
    """A sampler starts from a draw: a mean has too little spread to learn a prior from."""
    if isinstance(method, Implicit):
        return None
    if (rank := old.posterior.rows[0].means.shape[1] - 1) > method.rank:
        raise PmfkitError(f"the model to start from has rank {rank}: the method's rank cannot be less")
    ratio = old.score_unit / scale.unit if old.score_unit == old.scale.unit else 1.0
    tables = []
    for side in SIDES:
        rows, index = old.posterior.rows[side], old.indexes(side, (ratings.users, ratings.items)[side].values)
        source = rows.draws[index, :, -1] if rows.draws.size and isinstance(method, Gibbs) else rows.means[index]
        table = np.zeros((len(index), method.rank + 1), np.float32)
        table[:, :rank], table[:, -1] = (
            source[:, :-1] * math.sqrt(ratio),
            source[:, -1] * ratio * method.biases,
        )
        tables.append(table)
    same = old.training.method == method
    penalty = old.training.history[-1].regularization if same and old.training.history else None
    return Start(tables, old.posterior.noise_variance * ratio**2, penalty)
