"""A cell such as "<0.4" is kept as its limit and its side, from every source and through all that moves ratings."""

import json
import sqlite3

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal
from support import quietly

import pmfkit
from pmfkit import PmfkitError, read_ratings
from pmfkit.data import write_table
from pmfkit.fitted import lookup

NAMES = ["user", "item", "rating"]
ROWS = [("a", "x", "<0.4"), ("a", "y", 2.5), ("b", "x", 7), ("b", "y", ">10000")]
AS_TEXT = pl.DataFrame([(*row[:2], str(row[2])) for row in ROWS], NAMES, orient="row")
WANTED = [("a", "x", 0.4, -1), ("a", "y", 2.5, 0), ("b", "x", 7, 0), ("b", "y", 10_000, 1)]


def read_text(tmp_path, text, **options):
    (tmp_path / "cells.csv").write_text(text, encoding="utf-8")
    return read_ratings(tmp_path / "cells.csv", **options)


@pytest.fixture(scope="module")
def table():
    """Measurements, of which those under 2.5 are known only to be so."""
    frame = pmfkit.datasets.simulate(40, 30, 600, seed=1, mean=3).ratings.to_frame()
    is_low = pl.col("rating") < 2.5
    return frame.with_columns(pl.col("rating").clip(2.5), bound=pl.when(is_low).then(-1).otherwise(0).cast(pl.Int8))


@pytest.fixture(scope="module")
def model(table):
    return quietly(pmfkit.fit, table[:500], pmfkit.Gibbs(rank=2, sweeps=20))


@pytest.mark.parametrize(
    "text",
    [
        "user,item,rating\na,x,<0.4\na,y,2.5\nb,x,7\nb,y,>10000\n",
        "a,x,<0.4\na,y,2.5\nb,x,7\nb,y,>10000\n",
        'compound,target,ic50\na,x,"<= 0.4"\na,y,2.5\nb,x,7\nb,y,">=10,000"\n',
        "user;item;rating\na;x;≤0,4\na;y;2,5\nb;x;7\nb;y;≥\xa010.000\n",
        "a\tx\t< .4\na\ty\t2.5\nb\tx\t7\nb\ty\t> 1e4\n",
        "a x <0,4\na y 2,5\nb x 7\nb y >10000\n",
    ],
)
def test_spellings_in_text(tmp_path, small_parts, text):
    ratings = read_text(tmp_path, text)
    assert ratings.to_frame().rows() == WANTED
    assert ratings.bounds.dtype == np.int8
    assert "Note: a value with < or > is censored at its limit (2 ratings)" in ratings.source.lines()


@pytest.mark.parametrize(
    "source",
    [
        ROWS,
        {"a": {"x": "<0.4", "y": 2.5}, "b": {"x": 7, "y": ">10000"}},
        pd.DataFrame(ROWS, columns=NAMES),
        AS_TEXT,
        AS_TEXT.cast({"rating": pl.Categorical}),
        pa.table(AS_TEXT),
    ],
)
def test_data_in_memory(source):
    assert read_ratings(source).to_frame().rows() == WANTED


def test_files_and_databases(tmp_path):
    for name in "cells.xlsx", "cells.parquet", "cells.json":
        write_table(AS_TEXT, tmp_path / name)
    (tmp_path / "cells.jsonl").write_text("\n".join(json.dumps(dict(zip(NAMES, row, strict=True))) for row in ROWS))
    database = sqlite3.connect(tmp_path / "cells.db", autocommit=True)
    database.execute("CREATE TABLE ratings (user, item, rating REAL)")
    database.executemany("INSERT INTO ratings VALUES (?, ?, ?)", ROWS)
    database.close()
    for path in tmp_path.glob("cells.*"):
        assert read_ratings(path).to_frame().rows() == WANTED, path


def test_a_wide_table_is_recognized_though_most_cells_are_bounds(tmp_path):
    ratings = read_text(tmp_path, "well,Pb,Cd,Hg,As\nw1,<1,<0.1,<2,3\nw2,<1,,<2,>9\nw3,4,<0.1,<2,<1\n")
    assert len(ratings) == 11
    assert ratings.to_frame().filter(user="w2").rows() == [("w2", "As", 9, 1), ("w2", "Hg", 2, -1), ("w2", "Pb", 1, -1)]


def test_bands_in_a_header_are_names(tmp_path):
    ratings = read_text(tmp_path, "region,<5,5-9,10-14,>14\nnorth,1,2,3,4\nsouth,2,3,4,5\n")
    assert (len(ratings), ratings.bounds) == (8, None)


def test_a_late_bound_stays_with_its_row(tmp_path, small_parts):
    lines = [f"{user},x,{'' if user % 7 == 0 else user}\n" for user in range(3000, 0, -1)]
    frame = read_text(tmp_path, "".join(["user,item,rating\n", *lines, "5,y,<3\n"])).to_frame()
    assert frame.filter(pl.col("bound") != 0).rows() == [(5, "y", 3, -1)]


def test_a_limit_is_no_code_for_a_missing_value():
    rows = [(user, 1, 1 + user % 5) for user in range(50)] + [(user, 2, ">999") for user in range(20)]
    assert len(read_ratings(rows)) == 70
    assert len(read_ratings([*rows, (0, 3, 999)], missing=999)) == 70
    assert read_ratings(rows, missing=">999").bounds is None
    assert not read_ratings([(user, 1, "<1") for user in range(20)]).implicit


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("user,item,plays\na,x,3\na,y,<5\n", {}, "line 3.*'<5' is a bound, which a count cannot have"),
        ("id,p,q,r,s\na,1,2,<5,1\nb,1,2,3,\n", {"implicit": True, "layout": "wide"}, "line 2.*'<5' is a bound"),
        ("user,item,plays,b\na,x,3,1\n", {"bound": "b"}, "clicks and counts have no bound column"),
        ("user,item,rating\na,x,3\na,y,<LOD\n", {}, "line 3.*'<LOD' is not a finite number"),
        ('user,item,rating\na,x,3\na,y,">10,000"\n', {}, "'>10,000' may have decimals or thousands"),
        ("user,item,rating\na,x,3\na,y,>10.000\n", {}, "'>10.000' may have decimals or thousands"),
        ("user,item,rating,weight\na,x,3,<1\n", {}, "'weight': '<1' is a bound"),
        ("user,item,rating,b\na,x,3,0\na,y,3,2\n", {"bound": "b"}, "line 3.*must be -1, 0 or 1, not 2"),
    ],
)
def test_refusals(tmp_path, text, options, message):
    with pytest.raises(PmfkitError, match=message):
        read_text(tmp_path, text, **options)


def test_another_column_called_bound_is_left_alone(table):
    assert read_ratings(table.with_columns(bound=pl.lit("north"))).bounds is None
    assert read_ratings(table.with_columns(bound=7)).bounds is None
    assert read_ratings(table.rename({"rating": "score"})).bounds is None
    assert read_ratings(table, bound="none").bounds is None


@pytest.mark.parametrize("extension", ["csv", "parquet", "jsonl", "xlsx"])
def test_the_halves_of_a_split_are_read_back(table, tmp_path, extension):
    halves = []
    for half in pmfkit.split(table, 0.3):
        write_table(half.to_frame(), tmp_path / f"half.{extension}")
        halves.append(read_ratings(tmp_path / f"half.{extension}"))
    assert_frame_equal(halves[0].merged(halves[1]).to_frame(), table)


def test_there_is_no_column_where_every_rating_is_exact():
    ratings = read_ratings(ROWS)
    assert ratings.select(ratings.bounds == 0).bounds is None
    assert ratings.merged(read_ratings([("a", "x", 0.3), ("b", "y", 9)])).bounds is None
    assert read_ratings([("c", "x", 1)]).merged(ratings).bounds.tolist() == [-1, 0, 0, 1, 0]


def test_updating_forgetting_and_saving(model, table, tmp_path):
    quietly(model.update, table[500:]).forget(users=[3]).save(tmp_path / "model.pmf", lists=False)
    assert_frame_equal(pmfkit.load(tmp_path / "model.pmf").ratings.to_frame(), table.filter(pl.col("user") != 3))


def test_a_visitor_s_bounds(model):
    row, _ = lookup.visitor_ratings(model.fitted, {7: "≥ 4", 999: "<1", 2: 3, 5: "<2,5"})
    assert (row.indexes.tolist(), row.values.tolist(), row.bounds.tolist()) == ([2, 5, 7], [3, 2.5, 4], [0, -1, 1])
    assert len(model.recommend_for({5: "<2.5"}, n=3, by="rating")) == 3
    assert model.explain_for({5: "<2.5"}, 1)["rating"].to_list() == [2.5]
    for rating, message in ("<1,000", "cannot read the limit"), ("<LOD", "the rating of '5'"):
        with pytest.raises(PmfkitError, match=message):
            model.predict_for({5: rating}, 1)
    with pytest.raises(PmfkitError, match="a count cannot be a bound"):
        pmfkit.fit([(1, 1), (1, 2), (2, 1)]).recommend_for({1: "<5"})


def test_censored_test_ratings_are_left_out_of_the_errors(model, table):
    test = table[500:]
    exact, censored = test.filter(bound=0), test.filter(bound=-1)
    scores, wanted, none = (quietly(pmfkit.evaluate, model, part) for part in (test, exact, censored))
    assert (scores.ratings, scores.censored_ratings) == (100, len(censored))
    assert (scores.rmse, scores.coverage, scores.log_loss) == (wanted.rmse, wanted.coverage, wanted.log_loss)
    assert f"{len(censored)} censored ratings among 100" in " ".join(scores.doubts)
    assert (none.rmse, none.can_judge_predictions) == (None, False)
