"""Read Parquet on the workers: each reads a stretch of rows, then they trade until each has a stretch of users."""

import dataclasses
import functools
import itertools
import operator
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import ray

from pmfkit.backends.ray.balance import spans
from pmfkit.backends.ray.workers import Worker, WorkerPool, results
from pmfkit.data import Ids, Ratings, printable, read_ratings
from pmfkit.data.collecting import Collector, Entries, Tally
from pmfkit.data.reading import Request, finished
from pmfkit.data.repeats import Repeats
from pmfkit.data.settling import Findings, Rules, settled
from pmfkit.data.sparse import Sparse, offsets_of
from pmfkit.data.spilling import spilled
from pmfkit.errors import PmfkitError
from pmfkit.io.columns import Roles
from pmfkit.io.formats import opened, readable

Piece = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Kept:
    """The token of a worker that still holds its shard of ratings that it has read."""

    ratings: Ratings
    shards: list[slice]


def read(pool: WorkerPool, source: Any, options: dict[str, Any]) -> Ratings:
    """Whatever is not Parquet with a row for each rating is read here, and sent out when it is fitted."""
    path = os.path.expanduser(source) if isinstance(source, str | os.PathLike) else ""
    if os.path.isdir(path) or (path.lower().endswith(".parquet") and os.path.isfile(path)):
        request = Request.of(**options)
        with opened(path := os.path.abspath(path), request.spelling, "ratings") as table:
            table.name = table.name.replace(printable(path), printable(os.path.normpath(source)))
            if table.scan is not None and request.layout_of(table, source) == "long":
                return pool.attempt(functools.partial(_gather, pool, request, request.rules(table)))
    return read_ratings(source, **options)


def _gather(pool: WorkerPool, request: Request, rules: Rules) -> Ratings:
    table, everyone = rules.roles.table, range(len(pool))
    pool.holdings[:] = [None] * len(pool)
    edges = [sum(table.sizes) * worker // len(pool) for worker in range(len(pool) + 1)]
    reports = results([pool.call(w, _collect, request, rules, *edges[w : w + 2]) for w in everyone])
    tallies, own_users, own_items, own_counts = zip(*reports, strict=True)
    tally = sum(tallies, Tally())
    tally.check(table.name)
    rules = rules.given(tally)

    users, items = _merged(own_users), _merged(own_items)
    counts = np.zeros(len(users), np.int64)
    maps = [(users.find(own_users[w].values), items.find(own_items[w].values)) for w in everyone]
    for (places, _), own in zip(maps, own_counts, strict=True):
        counts[places] += own
    shards = spans(counts, len(pool))
    timed, placed = not tally.time_fault, rules.repeats == "error"
    pieces = results([pool.call(w, _deal, *maps[w], shards, timed, edges[w] if placed else None) for w in everyone])
    calls = [
        pool.call(w, _settle, Ids(users.values[shard]), items, rules.repeats, *(dealt[w] for dealt in pieces))
        for w, shard in enumerate(shards)
    ]
    findings, lengths, kinds, time_kinds, histories = zip(*results(calls), strict=True)
    del pieces
    found = functools.reduce(operator.add, findings)
    source = dataclasses.replace(rules.source(tally, found), is_file=True)

    dtypes = [np.dtype(np.int32), np.result_type(*kinds)] + [np.dtype(np.float32)] * ("weight" in rules.roles)
    item_index, values, *weights = spilled((ray.get(pool.call(w, _arrays)) for w in range(len(shards))), dtypes)
    offsets = offsets_of(np.concatenate(lengths))
    times = None
    if found.timed:
        (times,) = spilled(([ray.get(times)] for times, _ in histories), [np.result_type(*time_kinds)])
    repeats = _joined([ray.get(repeats) for _, repeats in histories], [offsets[shard.start] for shard in shards])
    arrays = offsets, item_index, values, times, weights[0] if weights else None
    ratings = finished(Ratings(users, items, *arrays, rules.implicit, source, repeats), rules, found, request.missing)
    if ratings.values is values:  # Otherwise it was settled further, and the workers' shards are out of date.
        pool.holdings[: len(shards)] = [Kept(ratings, shards)] * len(shards)
    return ratings


def _joined(repeats: list[Repeats | None], starts: list[int]) -> Repeats | None:
    if not (parts := [(part, start) for part, start in zip(repeats, starts, strict=True) if part]):
        return None
    first = parts[0][0]
    arrays = {role: np.concatenate([part.arrays[role] for part, _ in parts]) for role in first.arrays}
    return Repeats(np.concatenate([part.places + start for part, start in parts]), arrays, first.rule)


def _merged(parts: tuple[Ids, ...]) -> Ids:
    """The reader makes all the ids text if one of them has to be."""
    series = [ids.values for ids in parts if len(ids)]
    kind = pl.String if any(ids.dtype == pl.String for ids in series) else pl.Int64
    return Ids(pl.concat([ids.cast(kind) for ids in series]).unique().sort())


def _collect(
    worker: Worker, request: Request, rules: Rules, start: int, stop: int
) -> tuple[Tally, Ids, Ids, np.ndarray]:
    worker.held, name = None, rules.roles.table.name
    try:
        with readable(name):
            roles = Roles(rules.roles.table.between(start, stop), {})
            roles.columns = rules.roles.columns
            entries, tally = Collector(roles, request.missing, rules.implicit).collect(
                request.day_first, worker.threads
            )
    except PmfkitError as error:
        if isinstance(error.__cause__, FileNotFoundError):
            raise PmfkitError(f"a worker cannot find {name}: it must be at the same path on every node") from None
        raise
    worker.held = entries
    counts = np.bincount(entries.indexes[0].take(entries.codes[:, 0]), minlength=len(entries.users))
    return tally, entries.users, entries.items, counts


def _deal(
    worker: Worker, user_map: np.ndarray, item_map: np.ndarray, shards: list[slice], timed: bool, first_row: int | None
) -> list[ray.ObjectRef]:
    """A reference to the piece for each shard. Pieces keep the table's order, on which "last" depends."""
    entries, worker.held = worker.held, None
    piece = {role: array for role, array in entries.arrays.items() if timed or role != "time"}
    # Whatever depends only on the id is worked out once for each code. A code that is not in use has any index.
    users, items = (
        places.take(indexes, mode="clip") if len(places) else places
        for places, indexes in zip((user_map, item_map), entries.indexes, strict=True)
    )
    starts = np.array([shard.start for shard in shards], np.int32)
    homes, codes = starts.searchsorted(users, "right") - 1, entries.codes[:, 0].astype(np.intp)
    owners = homes.astype(np.min_scalar_type(len(shards))).take(codes)
    piece["user"], piece["item"] = (users - starts[homes]).take(codes), items.take(entries.codes[:, 1])
    if first_row is not None:
        piece["row"] = first_row + entries.rows(np.arange(len(codes)))
    order = owners.argsort(kind="stable")
    ends = owners.searchsorted(np.arange(len(shards) + 1, dtype=owners.dtype), sorter=order)
    return [
        ray.put({role: array.take(order[low:high]) for role, array in piece.items()})
        for low, high in itertools.pairwise(ends)
    ]


def _settle(
    worker: Worker, users: Ids, items: Ids, rule: str, *pieces: Piece
) -> tuple[Findings, np.ndarray, np.dtype, np.dtype | None, list[ray.ObjectRef]]:
    arrays = {role: np.concatenate([piece[role] for piece in pieces]) for role in pieces[0]}
    codes = np.column_stack([arrays.pop("user"), arrays.pop("item")]).view(np.uint32)
    rows, none = arrays.pop("row", np.empty(0, np.int64)), np.empty(0, np.int64)
    indexes = np.arange(len(users), dtype=np.int32), np.arange(len(items), dtype=np.int32)
    worker.held, times, repeats, findings = settled(
        Entries(users, items, codes, indexes, arrays, none), rule, rows.take, worker.threads
    )
    history: list[Any] = [ray.put(times), ray.put(repeats if repeats and len(repeats.arrays) > 1 else None)]
    return (
        findings,
        np.diff(worker.held.offsets),
        worker.held.values.dtype,
        None if times is None else times.dtype,
        history,
    )


def _arrays(worker: Worker) -> list[np.ndarray]:
    matrix: Sparse = worker.held
    return [array for array in (matrix.indexes, matrix.values, matrix.weights) if array is not None]
