"""With `duplicates="mean"`, a rating keeps the number of its measurements and their standard deviation."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import quietly

import pmfkit
from pmfkit import ALS, PmfkitError, PmfkitWarning, read_ratings
from pmfkit.data import write_table

PAIR = ["user", "item"]


@pytest.fixture(scope="module")
def measurements():
    rng = np.random.default_rng(0)
    pairs = {"user": rng.integers(20, size=600), "item": rng.integers(15, size=600)}
    return pl.DataFrame(pairs | {"rating": rng.normal(50, 3, 600), "time": np.arange(600)})


def averaged(source):
    return read_ratings(source, duplicates="mean")


def assert_summarizes(ratings, measurements):
    counts, spreads = pl.len().cast(pl.Int32), pl.col("rating").std().fill_null(0)
    groups = measurements.group_by(PAIR)
    wanted = groups.agg(pl.col("rating").mean(), pl.col("time").max(), replicates=counts, spread=spreads)
    assert_frame_equal(ratings.to_frame(), wanted.sort(PAIR))


def test_the_count_and_the_spread_of_each_pair(measurements, tmp_path):
    ratings = averaged(measurements)
    assert_summarizes(ratings, measurements)
    np.testing.assert_equal(ratings.by_user.replicates, ratings.to_frame()["replicates"].to_numpy())
    write_table(ratings.to_frame(), tmp_path / "means.csv")
    assert_summarizes(read_ratings(tmp_path / "means.csv"), measurements)


def test_there_are_no_columns_without_replicates(measurements):
    assert averaged(measurements.unique(PAIR)).columns.keys() == {"time"}
    assert read_ratings(measurements).columns.keys() == {"time"}
    assert read_ratings(measurements, duplicates="mean", implicit=True).columns.keys() == {"time"}
    assert read_ratings(measurements.with_columns(spread=-3.5)).columns.keys() == {"time"}
    with pytest.raises(PmfkitError, match="go together"):
        read_ratings(measurements, replicates="time")


def test_means_of_means_count_every_measurement(measurements):
    parts = [averaged(part).to_frame() for part in (measurements[:250], measurements[250:])]
    assert_summarizes(averaged(pl.concat(parts)), measurements)


def test_a_split_by_time_gives_each_part_its_own_measurements(measurements):
    train, test = pmfkit.split(averaged(measurements), 0.25, by="time")
    assert_summarizes(train, measurements[:450])
    assert_summarizes(test, measurements[450:])
    assert_summarizes(train.merged(test), measurements)


@pytest.mark.parametrize(
    ("cells", "mean", "bound"),
    [
        (["<1", "<1"], 1, -1),
        (["<1", "<1", 4], 2, -1),
        (["<1", 100, 100], 67, 0),
        ([8, ">10"], 9, 1),
        (["<1", ">9"], 5, 0),
    ],
)
def test_a_mean_is_bounded_on_the_side_that_its_measurements_are(cells, mean, bound):
    ratings = averaged([("a", "x", cell) for cell in cells] + [("b", "x", "<1")])
    assert (ratings.values[0], ratings.bounds[0], ratings.replicates[0]) == (mean, bound, len(cells))


def test_an_update_adds_replicates_once_or_else_replaces_them(measurements, tmp_path):
    model = quietly(pmfkit.fit, averaged(measurements[:400]), ALS(rank=1, regularization=3.0))
    quietly(model.update, averaged(measurements[400:])).save(tmp_path / "model.pmf", lists=False)
    model = pmfkit.load(tmp_path / "model.pmf")
    with pytest.warns(PmfkitWarning, match="added to this model already"):
        model = model.update(averaged(measurements[400:]))
    assert_summarizes(model.ratings, measurements)

    user, item = model.ratings.to_frame().filter(pl.col("replicates") > 1).row(0)[:2]
    corrected = model.update([(user, item, 51)]).ratings.to_frame().filter(user=user, item=item)
    assert corrected.select("rating", "replicates", "spread").row(0) == (51, 1, 0)
