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
    """Return the folder's absolute path, if it is new or empty. Older files would be read as part of these lists."""
    path = Path(os.path.abspath(os.path.expanduser(folder)))
    is_empty_folder = os.path.isdir(path) and os.access(path, os.R_OK) and not any(path.iterdir())
    if os.path.lexists(path) and not is_empty_folder:
        raise PmfkitError(f"{printable(folder)} is in the way: the lists go to a new or empty folder")
    return path


def write(pool: WorkerPool, model: Model, folder: AnyPath, n: int, options: dict[str, Any]) -> None:
    """Give each worker a shard of the model's users, and have it write their lists to one Parquet file in `folder`."""
    if options.get("explore") is True:  # All the workers must rank by one draw.
        options = options | {"explore": secrets.randbits(62)}
    for name in options.keys() & {"candidates", "exclude"}:  # A file need only be on this machine.
        if (table := as_table(model.fitted, name, options[name])) is not None:
            options = options | {name: table}
    model.recommend_batches([], n, **options)  # Any mistake in the options shows here.
    users_to_list = _users_to_list(model, options.get("candidates"))
    path = check_folder(folder)
    users = len(model.fitted.ids[USERS])
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise PmfkitError(f"cannot write {printable(folder)}: {error.strerror}") from error
    shards = blocks(users, -(-users // len(pool)))  # Scanning the items costs each user the same.
    files = [path / f"part-{worker:05}.parquet" for worker in range(len(shards))]

    def work() -> None:
        """Write the files that are missing, so that an attempt after a worker's death repeats no finished shard."""
        pool.holdings[:] = [None] * len(pool)
        calls = []
        for worker, shard in enumerate(shards):
            if not files[worker].exists():
                ray.get(pool.call(worker, _hold, _model_of_users(model.fitted, shard)))
                calls.append(pool.call(worker, _write_lists, files[worker], users_to_list(shard), n, options))
        results(calls)

    pool.attempt(work)


def _users_to_list(model: Model, candidates: object) -> Callable[[slice], pl.Series | None]:
    """Return a function from a shard to the ids of its users who get a list, or to None if all of them do.

    With a table of candidates, only its users get a list. The first shard takes those that the model does not know.
    """
    if not isinstance(candidates, pl.DataFrame):
        return lambda shard: None
    users = Ids.of(candidates["user"]).values
    indexes = model.fitted.ids[USERS].find(users).clip(0)
    return lambda shard: users.filter((shard.start <= indexes) & (indexes < shard.stop))


def _model_of_users(fitted: Fitted, users: slice) -> Fitted:
    """Cut a model down to some of its users, who get from it the lists that the whole would give them."""
    return reindexed(fitted, fitted.ratings.of_users(users))


def _hold(worker: Worker, part: Fitted) -> None:
    """On a worker, keep a part of the model for `_write_lists`."""
    worker.held = copy.deepcopy(part)  # What Ray delivers is read-only, and for that the kernels would compile again.


def _write_lists(worker: Worker, file: Path, users: pl.Series | None, n: int, options: dict[str, Any]) -> None:
    """On a worker, write the lists of the part of the model that it holds, and let go of that part."""
    if not file.parent.is_dir():
        raise PmfkitError(f"a worker cannot find {printable(file.parent)}: it must be on storage that all nodes share")
    part, worker.held = worker.held, None
    write_table(Model(part).recommend_batches(users, n, **options), file)
