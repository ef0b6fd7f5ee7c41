"""A column that is declared, and named nowhere else, stays with its ratings through all that moves them."""

import numpy as np
import polars as pl
import pytest
from extra_columns import EXTRA, with_extra_columns
from polars.testing import assert_frame_equal
from support import quietly

import pmfkit
from pmfkit import ALS, PmfkitError
from pmfkit.data import Ids
from pmfkit.data.declarations import DECLARATIONS
from pmfkit.data.spilling import is_on_disk
from pmfkit.persistence import container, model_file, schema

PAIR = ["user", "item"]


@pytest.fixture(autouse=True)
def declared(monkeypatch):
    for name, declaration in EXTRA.items():
        monkeypatch.setitem(DECLARATIONS, name, declaration)


@pytest.fixture(scope="module")
def table():
    """Shuffled, with a different time in each row."""
    ratings = pmfkit.datasets.simulate(40, 30, 600, stars=True, seed=1).ratings.to_frame()
    shuffled = ratings.sample(fraction=1, shuffle=True, seed=0)
    return with_extra_columns(shuffled.with_columns(time=pl.int_range(pl.len())))


def read(source, **options):
    return pmfkit.read_ratings(source, flag="flag", tries="tries", **options)


def fit(ratings):
    return quietly(pmfkit.fit, ratings, ALS(rank=2, regularization=3.0))


def assert_holds(ratings, table):
    assert_frame_equal(ratings.to_frame(), table.sort(PAIR))


def test_reading_sorts_it_and_skips_rows(table, small_parts, tmp_path):
    gappy = table.with_columns(rating=pl.when(pl.col("time") % 11 > 0).then("rating"))
    gappy.write_csv(tmp_path / "ratings.csv")
    for source in gappy, gappy.sort(PAIR), tmp_path / "ratings.csv":
        assert_holds(read(source), gappy.drop_nulls("rating"))
    assert list(read(table).source.columns) == table.columns


def test_only_a_column_with_blanks_has_a_mask_and_one_of_only_blanks_is_dropped(table):
    ratings = read(table)
    assert [name for name, column in ratings.columns.items() if column.mask is not None] == ["flag"]
    assert ratings.select(~ratings.columns["flag"].mask).columns["flag"].mask is None
    assert_holds(read(table.with_columns(flag=pl.lit(None, pl.Int8))), table.drop("flag"))
    with pytest.raises(PmfkitError, match=r"row 1.*the tries is blank"):
        read(table.with_columns(tries=pl.when(pl.col("time") > 0).then("tries")))


def test_duplicates_combine_as_declared(table):
    again = table.head(200).with_columns(pl.col("flag").shift(3), pl.col("tries") + 1, pl.col("time") + 1000)
    again = again.with_columns(flag=pl.when(pl.col("time") % 2 == 0).then("flag"))
    both = pl.concat([again, table])
    assert_holds(read(both), pl.concat([again, table[200:]]))
    combined = pl.col("rating").mean(), pl.col("time", "flag").max(), pl.col("tries").sum()
    wanted = both.group_by(PAIR).agg(combined).sort(PAIR)
    assert_frame_equal(read(both, duplicates="mean").to_frame().drop("replicates", "spread"), wanted)


@pytest.mark.parametrize("by", ["random", "user", "time"])
def test_splitting_and_merging(table, by):
    train, test = pmfkit.split(read(table), 0.3, by=by)
    assert_holds(test, table.join(test.to_frame(), PAIR, "semi"))
    assert_holds(train.merged(test), table)


def test_a_split_by_time_gives_a_repeated_pair_the_values_of_each_part(table):
    again = table.head(200).with_columns(pl.col("flag").shift(1), pl.col("time") + 1000)
    train, test = pmfkit.split(read(pl.concat([again, table])), 0.25, by="time")
    assert_holds(train, table)
    assert_holds(test, again)


def test_merged_counts_combine_as_if_read_together(table):
    table = table.with_columns(rating=1.0 + pl.col("time") % 50)
    older, newer = table[:400], with_extra_columns(table[201:])
    merged = read(older, implicit=True).merged(read(newer, implicit=True))
    assert_holds(merged, read(pl.concat([older, newer]), implicit=True).to_frame())
    assert_holds(pmfkit.read_ratings(read(older), implicit=True), older.rename({"rating": "count"}))


def test_a_side_without_it_gets_the_default_or_blanks(table):
    older, newer = table[:400], table[400:]
    defaults = {"flag": pl.lit(None, pl.Int8), "tries": pl.lit(1, pl.Int32)}
    merged = read(older).merged(pmfkit.read_ratings(newer.drop(*EXTRA)))
    assert_holds(merged, pl.concat([older, newer.with_columns(**defaults)]))
    merged = pmfkit.read_ratings(older.drop(*EXTRA)).merged(read(newer))
    assert_holds(merged, pl.concat([older.with_columns(**defaults), newer]))


def test_other_ids(table):
    ratings = read(table)
    as_text = Ids.of(ratings.users.values.cast(pl.String).append(pl.Series(["x"])))
    assert_holds(ratings.under(as_text, ratings.items), table.cast({"user": pl.String}))
    assert_holds(ratings.of_users(slice(5, 9)), table.filter(pl.col("user").is_between(5, 8)))


def test_updating_and_forgetting(table):
    model = quietly(fit(read(table[:500])).update, read(table[500:]))
    assert_holds(model.ratings, table)
    assert_holds(model.forget(users=[3], items=[4]).ratings, table.filter(pl.col("user") != 3, pl.col("item") != 4))


@pytest.mark.parametrize(("changed", "moves"), [("flag", True), ("tries", True), ("time", False)])
def test_an_update_solves_a_row_again_if_a_column_that_moves_factors_changes(table, changed, moves):
    model, row = fit(read(table)), table[1]
    updated = model.update(read(row.with_columns(pl.col(changed) + 1)))
    before, after = (each.predict(row["user"], row["item"])["prediction"].item() for each in (model, updated))
    assert (before != after) == moves


def test_saving_and_loading(table, tmp_path):
    fit(read(table)).save(path := tmp_path / "model.pmf")
    assert_holds(pmfkit.load(path).ratings, table)
    on_disk = model_file.load(path, on_disk=True)[0]
    assert all(is_on_disk(column.values) for column in on_disk.columns.values())
    assert_holds(on_disk, table)


@pytest.mark.parametrize(
    ("name", "change", "reason"),
    [
        ("colour", {}, "unknown column, 'colour'"),
        ("tries", {}, "'tries' has blanks"),
        ("flag", {"mask_bits": np.ones(3, np.uint8)}, "the mask of 'flag' has the wrong length"),
        ("flag", {"values": np.ones(600)}, "'flag' cannot be of float64"),
        ("flag", {"origin": 5}, "'flag' has an origin"),
        ("weight", {"values": np.zeros(600, np.float32), "mask_bits": None}, "'weight' has a value that is not"),
    ],
)
def test_a_file_s_column_must_be_as_declared(table, tmp_path, name, change, reason):
    fit(read(table)).save(path := tmp_path / "model.pmf", lists=False)
    tree = container.read(path, schema.KIND, schema.VERSION).tree
    columns = tree["ratings"]["columns"]
    columns[name] = columns.pop("flag") | change
    container.write(path, schema.KIND, schema.VERSION, tree)
    with pytest.raises(PmfkitError, match=f"is damaged.*{reason}"):
        pmfkit.load(path)
