"""Seeded logs with what real ones have and the simulator lacks, and a method to fit each with."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from support import METHODS

from pmfkit import ALS, SGD, Gibbs, Implicit

SIZES = [20, 20_000, 60, 6000, 200, 4000, 700, 9000, 30, 2000, 100]
"""Lists learn their blend only from some thousands of ratings, so the sizes lie on both sides of that."""

RATING_METHODS = [
    None,
    Gibbs(rank=1, sweeps=2),
    Gibbs(rank=3, sweeps=30, chains=2),
    Gibbs(rank=4, sweeps=40, warp=0.5, censoring=True, heavy_tails=True),
    ALS(),
    ALS(rank=0),
    SGD(rank=8, early_stopping=True),
    *(METHODS[name] for name in ("ordinal", "textbook", "nuclear", "plain", "logistic", "hinge", "spherical")),
    *(METHODS[name] for name in ("nonnegative", "ard", "laplace", "constrained", "diagonal", "per-rating")),
]
CLICK_METHODS = [None, Implicit(rank=8), Implicit(rank=1, sweeps=1)]

_DAY, _START = 86_400, 1_500_000_000


@dataclass(frozen=True)
class Log:
    rows: pl.DataFrame
    """Columns user and item, and perhaps rating or count, time and weight."""
    method: object
    description: str


def pick(rng, choices):
    """One of `choices` as it is, where NumPy would convert them all to one type."""
    choices = list(choices)
    return choices[rng.integers(len(choices))]


def long_tail(rng, count, size, exponent):
    """`size` indexes under `count`, by Zipf's law."""
    shares = np.arange(1, count + 1) ** -float(exponent)
    return rng.choice(count, size, p=shares / shares.sum())


USERS = {
    "a few long histories": lambda rng, size: long_tail(rng, rng.integers(3, 60), size, 0.6),
    "long histories": lambda rng, size: long_tail(rng, 4 + size // 120, size, 0.8),
    "even histories": lambda rng, size: long_tail(rng, 2 + size // 15, size, 0),
    "a long tail of users": lambda rng, size: long_tail(rng, size // 2, size, 1.1),
    "mostly one row a user": lambda rng, size: long_tail(rng, 3 * size, size, 0.3),
    "one or two users": lambda rng, size: long_tail(rng, rng.integers(1, 3), size, 2),
}


def interacted_items(rng, users):
    """Each user has a taste for one stretch of the items, and may work through a series. `users` ascend."""
    size = len(users)
    count = pick(rng, [rng.integers(1, 12), 5 + size // 30, 10 + size // 5, 10 + size // 5, 2 * size])
    favorites = rng.integers(4, size=users.max() + 1) * count // 4
    items = long_tail(rng, count, size, pick(rng, [0.4, 0.8, 1.2])) + favorites[users] * (rng.random(size) < 0.7)
    is_sequel = rng.random(size) < pick(rng, [0, 0.3, 0.8])
    is_sequel &= np.diff(users, prepend=-1) == 0
    first_of_series = np.maximum.accumulate(np.where(is_sequel, 0, np.arange(size)))
    return (items[first_of_series] + np.arange(size) - first_of_series) % count


def scores_of(rng, users, items):
    """Of about unit spread, from a taste that may be absent and noise that may be too."""
    tastes, traits = (rng.standard_normal((ids.max() + 1, 3)) for ids in (users, items))
    signal = (tastes[users, :2] * traits[items, :2]).sum(axis=1) + tastes[users, 2] + traits[items, 2]
    noise_share = pick(rng, [0, 0.3, 0.3, 0.6, 1])
    return (1 - noise_share) ** 0.5 * signal / 2 + noise_share**0.5 * rng.standard_normal(len(users))


def stars(rng, scores):
    return (3.5 + scores).round().clip(1, 5)


RATINGS = {
    "stars": stars,
    "half stars": lambda rng, scores: (7 + 2 * scores).round().clip(1, 10) / 2,
    "mostly five stars": lambda rng, scores: stars(rng, scores + 2),
    "stars with outliers": lambda rng, scores: np.where(rng.random(len(scores)) < 0.01, 55, stars(rng, scores)),
    "thumbs": lambda rng, scores: np.where(scores > pick(rng, [0, -1.5]), 1.0, -1.0),
    "one value": lambda rng, scores: np.full(len(scores), 5.0),
    "prices": lambda rng, scores: np.exp(3 + 1.5 * scores).round(2),
    "amounts, often zero": lambda rng, scores: np.expm1(scores.clip(0)) * 10.0 ** rng.integers(-6, 10),
    "gains and losses": lambda rng, scores: 100 * (scores + 0.3 * rng.standard_t(2, len(scores))),
    "readings far from zero": lambda rng, scores: (1013 + scores).round(1),
}
COUNTS = {
    "clicks": None,
    "plays": lambda rng, scores: np.ceil(np.exp(scores) * rng.pareto(1.2, len(scores))),
}


def in_bursts(rng, users, span):
    """Each user comes at some time in `span` seconds, gives rows seconds apart, and now and then comes back."""
    gaps = rng.exponential(np.where(rng.random(len(users)) < 0.01, 3 * _DAY, 20)).cumsum()
    since_arrival = gaps - gaps[users.searchsorted(users)]
    return _START + (rng.uniform(0, span, users.max() + 1)[users] + since_arrival).astype(np.int64)


def spread_out(rng, users):
    times = _START + rng.integers(900 * _DAY, size=len(users))
    return times[np.lexsort((times, users))]


TIMES = {
    "no times": None,
    "times spread out": spread_out,
    "bursts over years": lambda rng, users: in_bursts(rng, users, 3000 * _DAY),
    "bursts over months": lambda rng, users: in_bursts(rng, users, 200 * _DAY),
    "shared days": lambda rng, users: in_bursts(rng, users, 30 * _DAY) // _DAY * _DAY,
    "one time for most": lambda rng, users: np.where(
        rng.random(len(users)) < pick(rng, [0.9, 1]), _START, spread_out(rng, users)
    ),
}
UNITS = {
    "seconds": lambda seconds: seconds,
    "milliseconds": lambda seconds: 1000 * seconds,
    "datetimes": lambda seconds: pl.from_epoch(seconds),
    "years": lambda seconds: pl.from_epoch(seconds).dt.year(),
}
IDS = {
    "small ids": lambda ids: ids,
    "huge ids": lambda ids: 2**60 + 1009 * ids,
    "text ids": lambda ids: pl.format("é <{}>", ids),
}


def log_of(seed):
    """Sizes and methods go in turn, so that a few dozen seeds meet them all. Every third log is of clicks."""
    rng, size, is_clicks = np.random.default_rng(seed), SIZES[seed % len(SIZES)], seed % 3 == 2
    values, methods = (COUNTS, CLICK_METHODS) if is_clicks else (RATINGS, RATING_METHODS)
    method = methods[(seed // 3 if is_clicks else seed - seed // 3) % len(methods)]
    histories, kind, timing, unit, spelling = (pick(rng, table) for table in (USERS, values, TIMES, UNITS, IDS))
    if not is_clicks and rng.random() < 0.3:
        kind = "stars"

    users = np.sort(USERS[histories](rng, size))
    items = interacted_items(rng, users)
    rows = pl.DataFrame({"user": users, "item": items}).with_columns(
        IDS[spelling](pl.col(side)).alias(side) for side in ("user", "item")
    )
    if values[kind]:
        column = values[kind](rng, scores_of(rng, users, items))
        rows = rows.with_columns(pl.Series("count" if is_clicks else "rating", column))
    if TIMES[timing]:
        is_blank = rng.random(size) < pick(rng, [0, 0, 0.02, 0.6])
        seconds = pl.when(pl.Series(is_blank)).then(None).otherwise(pl.Series(TIMES[timing](rng, users)))
        rows = rows.with_columns(time=UNITS[unit](seconds))
        timing += f" in {unit}, {is_blank.sum()} blank"
    if rng.random() < 0.2:
        rows = rows.with_columns(weight=rng.lognormal(0, pick(rng, [0.3, 3]), size))
    if rng.random() < 0.5:
        rows = rows.unique(["user", "item"], keep="first", maintain_order=True)
    rows = rows.sample(fraction=1, shuffle=True, seed=seed)
    return Log(rows, method, f"{len(rows):,} rows of {rows.columns}: {kind}, {histories}, {timing}, {spelling}")
