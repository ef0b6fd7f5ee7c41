"""Every user's top-N list, written to Parquet by the workers."""

import copy
import os
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl
import ray

from pmfkit.backends import USERS
from pmfkit.backends.ray.workers import Worker, WorkerPool, results
from pmfkit.data import Ids, printable, write_table
from pmfkit.errors import PmfkitError
from pmfkit.fitted.reindex import reindexed
from pmfkit.fitted.state import Fitted
from pmfkit.io.files import AnyPath
from pmfkit.lists.candidates import as_table
from pmfkit.model import Model
from pmfkit.threads import blocks


def check_folder(folder: AnyPath) -> Path:
    """Files from an earlier run would be read as part of this one."""
    path = Path(os.path.abspath(os.path.expanduser(folder)))
    if os.path.lexists(path) and not (os.path.isdir(path) and os.access(path, os.R_OK) and not any(path.iterdir())):
        raise PmfkitError(f"{printable(folder)} is in the way: the lists go to a new or empty folder")
    return path


def write(pool: WorkerPool, model: Model, folder: AnyPath, n: int, options: dict[str, Any]) -> None:
    if options.get("explore") is True:  # All the workers must rank by one draw.
        options = options | {"explore": secrets.randbits(62)}
    for name in options.keys() & {"candidates", "exclude"}:  # A file need only be on this machine.
        if (table := as_table(model.fitted, name, options[name])) is not None:
            options = options | {name: table}
    model.recommend_batches([], n, **options)  # Any mistake in the options shows here.
    asked = _listed(model, options.get("candidates"))
    path, users = check_folder(folder), len(model.fitted.ids[USERS])
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise PmfkitError(f"cannot write {printable(folder)}: {error.strerror}") from error
    shards = blocks(users, -(-users // len(pool)))  # Scanning the items costs each user the same.
    files = [path / f"part-{worker:05}.parquet" for worker in range(len(shards))]

    def work() -> None:
        pool.holdings[:], calls = [None] * len(pool), []
        for worker, shard in enumerate(shards):
            if not files[worker].exists():
                ray.get(pool.call(worker, _hold, _part(model.fitted, shard)))
                calls.append(pool.call(worker, _write, files[worker], asked(shard), n, options))
        results(calls)

    pool.attempt(work)


def _listed(model: Model, candidates: object) -> Callable[[slice], pl.Series | None]:
    """Who gets a list from each shard: all its users, or those with candidates. The first takes the unknown ones."""
    if not isinstance(candidates, pl.DataFrame):
        return lambda shard: None
    users = Ids.of(candidates["user"]).values
    indexes = model.fitted.ids[USERS].find(users).clip(0)
    return lambda shard: users.filter((shard.start <= indexes) & (indexes < shard.stop))


def _part(fitted: Fitted, users: slice) -> Fitted:
    """A model of some users that gives them the lists that the whole would."""
    return reindexed(fitted, fitted.ratings.of_users(users))


def _hold(worker: Worker, part: Fitted) -> None:
    worker.held = copy.deepcopy(part)  # What Ray delivers is read-only, and for that the kernels would compile again.


def _write(worker: Worker, file: Path, users: pl.Series | None, n: int, options: dict[str, Any]) -> None:
    if not file.parent.is_dir():
        raise PmfkitError(f"a worker cannot find {printable(file.parent)}: it must be on storage that all nodes share")
    part, worker.held = worker.held, None
    write_table(Model(part).recommend_batches(users, n, **options), file)
