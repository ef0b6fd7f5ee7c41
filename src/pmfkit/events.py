"""Logs with several kinds of event, such as views, carts and purchases, as counts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from pmfkit import checks
from pmfkit.data import Ratings, printable, read_ratings
from pmfkit.data.sparse import Sparse
from pmfkit.errors import PmfkitError
from pmfkit.io import names
from pmfkit.io.cells import is_blank, tidy
from pmfkit.io.columns import Roles, find_ids, find_values
from pmfkit.io.formats import opened
from pmfkit.io.options import Spelling, option
from pmfkit.io.raw_ids import as_ids, integers_if_all
from pmfkit.io.table import Table
from pmfkit.ranking.history import History, entries_of
from pmfkit.ranking.neighbors import Neighbors
from pmfkit.ranking.terms import ItemItem
from pmfkit.threads import thread_count

_EVENT_WORDS = {"event", "action", "behavior", "behaviour", "interaction", "type"}
_MOST_KINDS = 50
_MOST_PICKS = 2_000_000
_MOST_USERS = 20_000
_PRIOR_PICKS = 100  # A kind with as few as this is drawn halfway to a weight of 1.
_HEAVIEST = 6.0  # A pick's weight is log₂(1 + its count), so this is a count of 63.


def read_events(source: object, weights: Mapping[str, float] | None = None, **options: Any) -> Ratings:
    """Counts from a log of events. Each adds the weight of its kind to its user and item, and 0 leaves a kind out.

    Args:
        weights: For each kind. By default, `event_weights` of this log. Give an update the weights of its model's log.
        **options: `event` names the column of kinds. Also user, item, time, day_first, and those for files.

    >>> log = {"user": [1, 1, 2], "item": [7, 7, 7], "event": ["view", "buy", "view"]}
    >>> read_events(log, {"view": 1, "buy": 5}).values.tolist()
    [6.0, 1.0]
    """
    log, roles = _read_log(source, options)
    if weights is None:
        weights = _learned(log)
    elif not isinstance(weights, Mapping):
        raise PmfkitError(f"weights must map each kind of event to a number, not be a {type(weights).__name__}")
    counts = {str(kind): checks.number(f"the weight of '{printable(kind)}'", value) for kind, value in weights.items()}
    for kind in log["event"].unique().sort():
        if counts.get(kind, -1) < 0:
            named = f"the event '{printable(kind)}'" if kind else "some rows have a blank event, whose kind ''"
            raise PmfkitError(f"{named} needs a weight of 0 or more: 0 leaves it out")
    log = log.with_columns(count=pl.col("event").replace_strict(counts, return_dtype=pl.Float64))
    log = log.filter(pl.col("count") > 0)
    # The counts keep the log's name and lines for messages, and the name of its times, which may say they are dates.
    headers = {"user": "user", "item": "item", "count": "count"}
    headers |= {"time": roles.name(roles["time"])} if "time" in roles else {}
    whole, rows = roles.table, log["row"]
    table = Table.of(
        log.select(*headers),
        whole.name,
        whole.format,
        header=list(headers.values()),
        place=lambda row: whole.place(rows[row]),
    )
    time = len(headers) if "time" in roles.told else None
    return read_ratings(table, user=1, item=2, rating=3, time=time, implicit=True, day_first=options.get("day_first"))


def event_weights(source: object, **options: Any) -> dict[str, float]:
    """What each kind of event is worth, against 1 for the commonest: how well it foretells its user's other picks."""
    return _learned(_read_log(source, options)[0])


def _read_log(source: object, options: dict[str, Any]) -> tuple[pl.DataFrame, Roles]:
    """Columns row, user, item, event and perhaps time, and which of the source's columns they are."""
    given = {role: options.get(role) for role in ("user", "item", "event", "time")}
    options = {name: value for name, value in options.items() if name not in (*given, "day_first")}
    with opened(source, Spelling.of(options), "ratings") as table:
        roles = Roles(table, given)
        if "event" not in roles:
            found = [
                c for c in roles.free() if {*names.words(roles.name(c))} - {"name"} <= _EVENT_WORDS and table.header
            ]
            if len(found) != 1:
                raise roles.doubt("event")
            roles.assign("event", found[0], "by name")
        roles.absent |= {"rating", "weight"}
        find_ids(roles)
        find_values(roles, implicit=True)
        log = table.whole(list(roles.columns.values())).rename({str(at): role for role, at in roles.columns.items()})
        is_empty = is_blank(log["user"]) & is_blank(log["item"]) & is_blank(log["event"])
        log = log.with_row_index("row").filter(~is_empty)
        ids = [
            (integers_if_all if table.textual else as_ids)(as_ids(log[role])).alias(role) for role in ("user", "item")
        ]
        kinds = tidy(log["event"].cast(pl.String)).fill_null("")
        if kinds.n_unique() > _MOST_KINDS:
            label = table.label(roles["event"])
            raise PmfkitError(f"{table.name}: {label} has over {_MOST_KINDS} kinds of event: set {option('event')}")
        return log.with_columns(*ids, kinds.alias("event")), roles


def _learned(log: pl.DataFrame) -> dict[str, float]:
    """A kind's worth is how much nearer its items are to the user's held-out pick than to a stranger's."""
    kinds = [kind for kind, _ in sorted(log["event"].value_counts().rows(), key=lambda row: (-row[1], row[0]))]
    pairs = log.drop_nulls(["user", "item"]).select(
        pl.col("user", "item").rank("dense") - 1, pl.col("event").cast(pl.Enum(kinds)).to_physical()
    )
    # A purchase comes with its views, so a pair is of its rarest kind.
    pairs = pairs.filter(pl.col("user") % (1 + len(pairs) // _MOST_PICKS) == 0).group_by("user", "item").max()
    users, items, codes = (column.to_numpy().astype(np.int32) for column in pairs.sort("user", "item"))
    offsets, rng = users.searchsorted(np.arange(users.max(initial=0) + 2)), np.random.default_rng(0)
    picks = Sparse(offsets, items, np.zeros(len(items), np.float32), None, int(items.max(initial=0)) + 1)
    history, kept = History(picks, np.ones(len(items), bool)), np.ones(len(items), bool)
    asked = rng.permutation(np.flatnonzero(history.counts > 1))[:_MOST_USERS]
    held = offsets[asked] + rng.integers(history.counts[asked])
    kept[held] = False
    rest = history.only(kept)
    signal, own = ItemItem(Neighbors.fit(rest, thread_count(None), ()).tables["neighbors"]), rest.take(asked)
    codes = codes[kept][entries_of(rest.picks.offsets, asked)[1]]
    theirs, strangers = (
        signal.credits(own, np.arange(len(codes)), np.repeat(answers, own.counts))
        for answers in (items[held], np.roll(items[held], 1))
    )
    weights = signal.weights(own)
    gains, totals, counts = (
        np.bincount(codes, each, len(kinds)) for each in (theirs - strangers, weights, weights > 0)
    )
    if not kinds or gains[0] <= 0:
        return dict.fromkeys(kinds, 1.0)
    ratios = gains / np.maximum(totals, 1e-30) / (gains[0] / totals[0])
    ratios = (1 + (ratios - 1) * counts / (counts + _PRIOR_PICKS)).clip(0.1, _HEAVIEST)
    return dict(zip(kinds, np.round(2**ratios - 1, 2).tolist(), strict=True))
