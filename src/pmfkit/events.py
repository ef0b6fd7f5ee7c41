"""Turn a log with several kinds of event, such as views, carts and purchases, into counts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from pmfkit import checks
from pmfkit.data import Ratings, printable, read_ratings
from pmfkit.data.holdout import hold_out, one_per_user
from pmfkit.data.sparse import Sparse, offsets_of
from pmfkit.errors import PmfkitError
from pmfkit.io import names
from pmfkit.io.cells import is_blank, tidy
from pmfkit.io.columns import Roles, find_ids, find_values
from pmfkit.io.formats import opened
from pmfkit.io.options import FormatOptions, option
from pmfkit.io.raw_ids import as_ids, integers_if_all
from pmfkit.io.table import Table
from pmfkit.ranking.history import History
from pmfkit.ranking.neighbors import Neighbors
from pmfkit.ranking.terms import ItemItem
from pmfkit.threads import thread_count

_EVENT_WORDS = {"event", "action", "behavior", "behaviour", "interaction", "type"}
_MOST_KINDS = 50
_MOST_EVENTS = 2_000_000  # The weights of a longer log are learned from some of its users.
_MOST_VALIDATION_USERS = 20_000
_PRIOR_INTERACTIONS = 100  # A kind with this many interactions is shrunk halfway to the worth of the commonest kind.
_LEAST_WORTH, _MOST_WORTH = 0.1, 6.0  # An interaction is worth log₂(1 + its count), so 6 is a count of 63.


def read_events(source: object, weights: Mapping[str, float] | None = None, **options: Any) -> Ratings:
    """Read a log of events as counts. Each event adds the weight of its kind to the count of its user and item.

    Args:
        weights: The weight of each kind, where 0 leaves a kind out. The default is `event_weights` of this log.
            For an update, give the weights that the model's own log was read with.
        **options: `event` names the column of kinds. The others are user, item, time, day_first, and those for files.

    >>> log = {"user": [1, 1, 2], "item": [7, 7, 7], "event": ["view", "buy", "view"]}
    >>> read_events(log, {"view": 1, "buy": 5}).values.tolist()
    [6.0, 1.0]
    """
    log, roles = _read_log(source, options)
    if weights is None:
        weights = _learned_weights(log)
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
    """Learn a weight for each kind of event, against 1 for the commonest kind.

    A kind weighs more the better its items predict their user's other interactions. `options` are `read_events`'s.
    """
    log, _ = _read_log(source, options)
    return _learned_weights(log)


def _read_log(source: object, options: dict[str, Any]) -> tuple[pl.DataFrame, Roles]:
    """Read the columns row, user, item, event and perhaps time, and say which of the source's columns they are."""
    given = {role: options.get(role) for role in ("user", "item", "event", "time")}
    options = {name: value for name, value in options.items() if name not in (*given, "day_first")}
    with opened(source, FormatOptions.of(options), "ratings") as table:
        roles = Roles(table, given)
        if "event" not in roles:
            found = [column for column in roles.free() if table.header and _names_events(roles.name(column))]
            if len(found) != 1:
                raise roles.doubt("event")
            roles.assign("event", found[0], "by name")
        roles.absent |= {"rating", "weight"}
        find_ids(roles)
        find_values(roles, implicit=True)
        log = table.whole(list(roles.columns.values())).rename({str(at): role for role, at in roles.columns.items()})
        is_empty = is_blank(log["user"]) & is_blank(log["item"]) & is_blank(log["event"])
        log = log.with_row_index("row").filter(~is_empty)
        typed = integers_if_all if table.textual else as_ids
        ids = [typed(as_ids(log[role])).alias(role) for role in ("user", "item")]
        kinds = tidy(log["event"].cast(pl.String)).fill_null("")
        if kinds.n_unique() > _MOST_KINDS:
            label = table.label(roles["event"])
            raise PmfkitError(f"{table.name}: {label} has over {_MOST_KINDS} kinds of event: set {option('event')}")
        return log.with_columns(*ids, kinds.alias("event")), roles


def _names_events(header: str) -> bool:
    """Tell whether a column's header is one such as "event", "action_type" or "event name"."""
    return set(names.words(header)) - {"name"} <= _EVENT_WORDS


def _learned_weights(log: pl.DataFrame) -> dict[str, float]:
    """Weigh each kind of event by its mean evidence about a held-out interaction, relative to the commonest kind's."""
    by_frequency = log["event"].value_counts().sort("count", "event", descending=[True, False])
    kinds = by_frequency["event"].to_list()
    codes, evidence, weights = _evidence(_interactions(log, kinds))
    total_evidence = np.bincount(codes, evidence, len(kinds))
    total_weights = np.bincount(codes, weights, len(kinds))
    counts = np.bincount(codes, weights > 0, len(kinds))
    if not kinds or total_evidence[0] <= 0:
        return dict.fromkeys(kinds, 1.0)
    mean_evidence = total_evidence / np.maximum(total_weights, 1e-30)
    worth = mean_evidence / mean_evidence[0]
    shrunk = 1 + (worth - 1) * counts / (counts + _PRIOR_INTERACTIONS)
    as_counts = 2 ** shrunk.clip(_LEAST_WORTH, _MOST_WORTH) - 1
    return dict(zip(kinds, np.round(as_counts, 2).tolist(), strict=True))


def _interactions(log: pl.DataFrame, kinds: list[str]) -> History:
    """Make one interaction of each user and item in the log. Its value is the position of its kind in `kinds`.

    `kinds` run from the commonest to the rarest. A purchase comes with its views, so a pair takes its rarest kind.
    """
    indexes = pl.col("user", "item").rank("dense") - 1
    code = pl.col("event").cast(pl.Enum(kinds)).to_physical()
    events = log.drop_nulls(["user", "item"]).select(indexes, code)
    stride = 1 + len(events) // _MOST_EVENTS
    pairs = events.filter(pl.col("user") % stride == 0).group_by("user", "item").max().sort("user", "item")
    users, items, codes = (column.to_numpy().astype(np.int32) for column in pairs)
    offsets = offsets_of(np.bincount(users, minlength=1))
    matrix = Sparse(offsets, items, np.zeros(len(items), np.float32), None, int(items.max(initial=0)) + 1)
    return History(matrix, codes)


def _evidence(history: History) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Hold out one interaction of some users, and measure how well each of their other interactions points to it.

    An interaction's evidence is what it adds to the item-item score of its user's held-out item, less what it adds to
    the score of a stranger's. Returns each such interaction's value, its evidence, and its weight in those scores.
    """
    rng = np.random.default_rng(0)
    users = rng.permutation(np.flatnonzero(history.counts > 1))[:_MOST_VALIDATION_USERS]
    holdout = hold_out(history, one_per_user(history.interactions.offsets, users, rng))
    own_items = holdout.held_out.items[holdout.held_out.users.searchsorted(users)]
    strangers_items = np.roll(own_items, 1)  # The users are in random order.

    neighbors = Neighbors.fit(holdout.rest, thread_count(None), ())
    signal = ItemItem(neighbors.tables["neighbors"])
    shown = holdout.rest.take(users)
    places = np.arange(len(shown.values))
    for_own = signal.credits(shown, places, np.repeat(own_items, shown.counts))
    for_strangers = signal.credits(shown, places, np.repeat(strangers_items, shown.counts))
    return shown.values, for_own - for_strangers, signal.weights(shown)
