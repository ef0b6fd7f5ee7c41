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
from pmfkit.data.column import Column, Columns, concatenate_rows, take_rows
from pmfkit.data.declarations import plain_columns
from pmfkit.data.reading import Request, finished
from pmfkit.data.repeats import Repeats
from pmfkit.data.settling import Findings, Rules, settled
from pmfkit.data.sparse import offsets_of
from pmfkit.data.spilling import spilled
from pmfkit.errors import PmfkitError
from pmfkit.io.columns import Roles
from pmfkit.io.formats import opened, readable


@dataclass(frozen=True, eq=False)
class Kept:
    """The token of a worker that still holds its shard of ratings that it has read."""

    ratings: Ratings
    shards: list[slice]


@dataclass(frozen=True, eq=False)
class _Shard:
    """What a worker reports of the stretch of users that it has settled, before it hands over their ratings."""

    findings: Findings
    counts: np.ndarray
    """Each user's number of ratings."""
    dtypes: dict[str, np.dtype]
    """The type of each column, the ratings included."""
    masked: set[str]
    """The columns that have blanks."""
    repeats: Repeats | None


def read(pool: WorkerPool, source: Any, options: dict[str, Any]) -> Ratings:
    """Read ratings, on the workers if they are Parquet with a row for each rating.

    Any other source is read by the driver, and sent out when it is fitted.
    """
    path = os.path.expanduser(source) if isinstance(source, str | os.PathLike) else ""
    if os.path.isdir(path) or (path.lower().endswith(".parquet") and os.path.isfile(path)):
        request = Request.of(**options)
        path = os.path.abspath(path)
        with opened(path, request.format_options, "ratings") as table:
            # The workers need the absolute path, but messages show the one that the user gave.
            table.name = table.name.replace(printable(path), printable(os.path.normpath(source)))
            if table.scan is not None and request.layout_of(table, source) == "long":
                return pool.attempt(functools.partial(_gather, pool, request, request.rules(table)))
    return read_ratings(source, **options)


def _gather(pool: WorkerPool, request: Request, rules: Rules) -> Ratings:
    """Have the workers read, trade and settle the rows, and join their shards in temporary files here."""
    table = rules.roles.table
    everyone = range(len(pool))
    pool.holdings[:] = [None] * len(pool)
    edges = [sum(table.sizes) * worker // len(pool) for worker in range(len(pool) + 1)]
    reports = results([pool.call(w, _collect, request, rules, *edges[w : w + 2]) for w in everyone])
    tallies, own_users, own_items, own_counts, own_names = zip(*reports, strict=True)
    tally = sum(tallies, Tally())
    tally.check(table.name)
    rules = rules.given(tally)

    users, items = _merged(own_users), _merged(own_items)
    counts = np.zeros(len(users), np.int64)
    maps = [(users.find(own_users[w].values), items.find(own_items[w].values)) for w in everyone]
    for (places, _), own in zip(maps, own_counts, strict=True):
        counts[places] += own
    shards = spans(counts, len(pool))
    names = set.intersection(*own_names)  # A column that one worker could not read is dropped by all.
    names |= set.union(*own_names) & {"bound"}  # A worker has these only if its own rows spell some.
    first_rows = edges if rules.repeats == "error" else [None] * len(pool)
    pieces = results([pool.call(w, _deal, *maps[w], shards, names, first_rows[w]) for w in everyone])
    calls = [
        pool.call(
            w, _settle, Ids(users.values[shard]), items, rules.repeats, rules.averages, *(dealt[w] for dealt in pieces)
        )
        for w, shard in enumerate(shards)
    ]
    reported: list[_Shard] = results(calls)
    del pieces
    found = functools.reduce(operator.add, (shard.findings for shard in reported))
    source = dataclasses.replace(rules.source(tally, found), is_file=True)

    item_index, columns = _spilled_table(pool, reported)
    values = columns.pop("rating").values
    offsets = offsets_of(np.concatenate([shard.counts for shard in reported]))
    repeats = _joined([shard.repeats for shard in reported], [offsets[shard.start] for shard in shards])
    pairs = users, items, offsets, item_index
    ratings = Ratings(*pairs, values, columns, rules.implicit, source, repeats, averaged=rules.averages)
    ratings = finished(ratings, rules, found, request.missing)
    # If the ratings were settled further or lost a column, the workers' shards are out of date.
    if ratings.values is values and ratings.columns.keys() == columns.keys():
        pool.holdings[: len(shards)] = [Kept(ratings, shards)] * len(shards)
    return ratings


def _spilled_table(pool: WorkerPool, shards: list[_Shard]) -> tuple[np.ndarray, Columns]:
    """Fetch the shards into temporary files, one at a time. Return the index of each rating's item, and the columns."""
    names = list(shards[0].dtypes)
    masked = [name for name in names if any(name in shard.masked for shard in shards)]
    dtypes = [np.result_type(*(shard.dtypes[name] for shard in shards)) for name in names]
    fetched = (ray.get(pool.call(worker, _hand_over, names, masked)) for worker in range(len(shards)))
    item_index, *arrays = spilled(fetched, [np.int32, *dtypes, *[np.bool] * len(masked)])
    masks = dict(zip(masked, arrays[len(names) :], strict=True))
    return item_index, {name: Column(arrays[at], masks.get(name)) for at, name in enumerate(names)}


def _joined(repeats: list[Repeats | None], starts: list[int]) -> Repeats | None:
    """Join the shards' repeats, given the place of each shard's first rating."""
    parts = [(part, start) for part, start in zip(repeats, starts, strict=True) if part]
    if not parts:
        return None
    places = np.concatenate([part.places + start for part, start in parts])
    return Repeats(places, concatenate_rows([part.table for part, _ in parts]), parts[0][0].rule)


def _merged(parts: tuple[Ids, ...]) -> Ids:
    """Return the sorted union of the workers' ids. As in the reader, all become text if any of them is text."""
    series = [ids.values for ids in parts if len(ids)]
    kind = pl.String if any(ids.dtype == pl.String for ids in series) else pl.Int64
    return Ids(pl.concat([ids.cast(kind) for ids in series]).unique().sort())


def _collect(
    worker: Worker, request: Request, rules: Rules, start: int, stop: int
) -> tuple[Tally, Ids, Ids, np.ndarray, set[str]]:
    """Read and hold a stretch of rows. Return its tally, its ids, each user's count and the columns that were read."""
    worker.held = None
    name = rules.roles.table.name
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
    return tally, entries.users, entries.items, counts, set(entries.table)


def _deal(
    worker: Worker,
    user_map: np.ndarray,
    item_map: np.ndarray,
    shards: list[slice],
    names: set[str],
    first_row: int | None,
) -> list[ray.ObjectRef]:
    """Cut the held rows into a piece for each shard, and return references to the pieces.

    A piece has the columns in `names`, the indexes of its users and items and, if `first_row` is given, its rows'
    numbers in the source. It keeps the source's order, on which "last" depends.
    """
    entries, worker.held = worker.held, None
    piece = {name: column for name, column in entries.table.items() if name in names}
    piece |= plain_columns(names - piece.keys(), len(entries.codes))
    # Whatever depends only on the id is worked out once for each code. A code that is not in use has any index.
    users, items = (
        places.take(indexes, mode="clip") if len(places) else places
        for places, indexes in zip((user_map, item_map), entries.indexes, strict=True)
    )
    starts = np.array([shard.start for shard in shards], np.int32)
    homes = starts.searchsorted(users, "right") - 1  # The shard of each user code.
    codes = entries.codes[:, 0].astype(np.intp)
    owners = homes.astype(np.min_scalar_type(len(shards))).take(codes)
    piece["user"] = Column((users - starts[homes]).take(codes))
    piece["item"] = Column(items.take(entries.codes[:, 1]))
    if first_row is not None:
        piece["row"] = Column(first_row + entries.rows(np.arange(len(codes))))
    order = owners.argsort(kind="stable")
    ends = owners.searchsorted(np.arange(len(shards) + 1, dtype=owners.dtype), sorter=order)
    return [ray.put(take_rows(piece, order[low:high])) for low, high in itertools.pairwise(ends)]


def _settle(worker: Worker, users: Ids, items: Ids, rule: str, averages: bool, *pieces: Columns) -> _Shard:
    """Join the pieces that were dealt to this worker, settle them and hold the ratings."""
    table = concatenate_rows(pieces)
    codes = np.column_stack([table.pop("user").values, table.pop("item").values]).view(np.uint32)
    no_rows = np.empty(0, np.int64)
    rows = table.pop("row").values if "row" in table else no_rows
    indexes = np.arange(len(users), dtype=np.int32), np.arange(len(items), dtype=np.int32)
    entries = Entries(users, items, codes, indexes, table, dropped=no_rows)
    ratings, findings = settled(entries, rule, averages, rows.take, worker.threads)
    worker.held = dataclasses.replace(ratings, repeats=None)
    dtypes = {name: column.values.dtype for name, column in ratings.table.items()}
    masked = {name for name, column in ratings.columns.items() if column.mask is not None}
    return _Shard(findings, np.diff(ratings.offsets), dtypes, masked, ratings.repeats)


def _hand_over(worker: Worker, names: list[str], masked: list[str]) -> list[np.ndarray]:
    """Return the held ratings' items, the values of `names` and the masks of `masked`. Keep only what a fit needs."""
    ratings: Ratings = worker.held
    worker.held = ratings.by_user
    values = [ratings.table[name].values for name in names]
    masks = [ratings.table[name].is_blank() for name in masked]
    return [ratings.item_index, *values, *masks]
