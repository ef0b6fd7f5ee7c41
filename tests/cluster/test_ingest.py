"""Workers that each see a part of the table must come to what the one reader does."""

import datetime

import numpy as np
import polars as pl
import pytest
import ray
from extra_columns import EXTRA, with_extra_columns

import pmfkit
from pmfkit.data import declarations
from pmfkit.data.spilling import is_on_disk

ROW = pl.int_range(pl.len())
DAY = pl.lit(datetime.date(2020, 1, 1)) + pl.duration(days=ROW * 7919 % 500)


def repeated(frame):
    """The last file rates some pairs of the first one again."""
    return pl.concat([frame, frame.head(60).with_columns(rating=6 - pl.col("rating"))])


def blanked(column, where):
    return lambda frame: frame.with_columns(pl.when(~where).then(column).alias(column))


def changed(column, row, value):
    return lambda frame: frame.with_columns(pl.when(row == ROW).then(value).otherwise(column).alias(column))


def assert_same_ratings(got, wanted):
    assert got.source == wanted.source
    assert got.to_frame().equals(wanted.to_frame())
    assert (got.users, got.items, got.values.dtype) == (wanted.users, wanted.items, wanted.values.dtype)


READABLE = {
    "last": (repeated, {}),
    "mean": (repeated, {"duplicates": "mean"}),
    "mean of no repeats": (lambda frame: frame, {"duplicates": "mean"}),
    "bounds on one worker": (lambda f: changed("rating", 6999, pl.lit("<1"))(f.cast({"rating": pl.String})), {}),
    "latest": (lambda frame: repeated(frame).with_columns(date=DAY), {}),
    "dates as text": (lambda frame: repeated(frame).with_columns(date=DAY.dt.strftime("%d %b %Y")), {}),
    "blank times": (lambda frame: repeated(frame).with_columns(date=pl.when(ROW > 5000).then(DAY)), {}),
    "one bad time": (lambda f: changed("date", 6000, pl.lit("soon"))(f.with_columns(date=DAY.cast(pl.String))), {}),
    "clicks": (lambda frame: repeated(frame).select("user", "item"), {}),
    "named columns": (
        lambda frame: frame.select(a="rating", b="item", c="user"),
        {"user": "c", "item": "b", "rating": 1, "missing": 3},
    ),
    "one precise rating": (changed("rating", 6999, 0.1), {}),
    "one fractional id": (lambda frame: changed("user", 6999, 0.5)(frame.cast({"user": pl.Float64})), {}),
    "one negative id": (changed("user", 6999, -4), {}),
    "spellings": (changed("item", 6999, pl.lit(" film 3 ")), {}),
    "a worker with no ratings": (blanked("rating", ROW < 4000), {}),
    "blank ids in one part": (blanked("user", ROW < 300), {}),
    "ones": (lambda frame: repeated(frame).with_columns(rating=1), {}),
    "one row": (lambda frame: frame.head(1), {}),
}

FAULTY = {
    "repeats": (lambda frame: blanked("rating", ROW % 9 == 0)(repeated(frame)), {"duplicates": "error"}, "also at"),
    "a bad cell": (changed("rating", 6000, float("inf")), {}, "row 6001"),
    "two bad cells": (lambda f: changed("weight", 10, -1)(changed("weight", 6000, -2)(f)), {}, "row 11"),
    "blank ids": (blanked("user", ROW % 10 == 9), {}, "699 more rows"),
    "nothing": (blanked("rating", ROW >= 0), {}, "holds no ratings"),
    "a time that matters": (
        lambda frame: changed("date", 6000, pl.lit("soon"))(repeated(frame).with_columns(date=DAY.cast(pl.String))),
        {},
        "row 6001",
    ),
    "no such column": (lambda frame: frame, {"user": "who"}, "no column 'who'"),
    "no such option": (lambda frame: frame, {"colour": "red"}, "no reading option"),
}


@pytest.mark.parametrize(("change", "options"), READABLE.values(), ids=READABLE)
def test_same_ratings(two, frame, as_folder, change, options):
    folder = as_folder(change(frame))
    got = two.read_ratings(folder, **options)
    assert is_on_disk(got.values)
    assert_same_ratings(got, pmfkit.read_ratings(folder, **options))


@pytest.mark.parametrize(("change", "options", "words"), FAULTY.values(), ids=FAULTY)
def test_same_errors(two, frame, as_folder, change, options, words):
    folder, messages = as_folder(change(frame)), []
    for read in two.read_ratings, pmfkit.read_ratings:
        with pytest.raises(pmfkit.PmfkitError, match=words) as caught:
            read(folder, **options)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_files_and_partitions_by_relative_path(two, frame, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame.write_parquet("one.parquet")
    frame.write_csv("one.csv")
    for (stars,), part in frame.partition_by("rating", as_dict=True, include_key=False).items():
        part.write_parquet(f"parts/rating={stars:.0f}/0.parquet", mkdir=True)
    wide = pl.DataFrame({"user": ["a", "b"], **{f"film {n}": np.array([n + 1, 1.0]) for n in range(5)}})
    wide.write_parquet("wide.parquet")
    for name, by_workers in {"one.parquet": True, "parts": True, "one.csv": False, "wide.parquet": False}.items():
        got = two.read_ratings(name)
        assert is_on_disk(got.values) == by_workers
        assert_same_ratings(got, pmfkit.read_ratings(name))


def test_same_purchases_returns_and_split_by_time(two, frame, as_folder):
    orders = repeated(frame).select("user", "item", date=DAY, quantity=pl.when(ROW > 7040).then(-2).otherwise(2))
    folder = as_folder(orders)
    got, wanted = (read(folder) for read in (two.read_ratings, pmfkit.read_ratings))
    assert wanted.source.skipped == {"returned in full": 19}
    assert_same_ratings(got, wanted)
    for ours, theirs in zip(*(pmfkit.split(ratings, by="time") for ratings in (got, wanted)), strict=True):
        assert_same_ratings(ours, theirs)


def test_a_newly_declared_column_is_read_by_the_workers(two, frame, as_folder, monkeypatch):
    def on_workers(function):
        ray.get([two.pool.call(worker, function) for worker in range(len(two.pool))])

    def declare(worker):
        declarations.DECLARATIONS.update(extra)

    def undeclare(worker):
        for name in extra:
            del declarations.DECLARATIONS[name]

    extra = EXTRA  # A local name travels to the workers by value.
    for name, declaration in extra.items():
        monkeypatch.setitem(declarations.DECLARATIONS, name, declaration)
    table = blanked("flag", ROW < 3000)(with_extra_columns(repeated(frame)))
    folder, options = as_folder(table), {"duplicates": "mean"} | {name: name for name in extra}
    on_workers(declare)
    try:
        got = two.read_ratings(folder, **options)
    finally:
        on_workers(undeclare)
    assert is_on_disk(got.columns["flag"].mask)
    assert_same_ratings(got, pmfkit.read_ratings(folder, **options))


def test_a_damaged_file(two, frame, as_folder):
    folder = as_folder(frame)
    data = bytearray((last := folder / "part-4.parquet").read_bytes())
    data[4:2000] = bytes(1996)
    last.write_bytes(data)
    with pytest.raises(pmfkit.PmfkitError, match="cannot read"):
        two.read_ratings(folder)
