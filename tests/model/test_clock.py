"""Times mean the same in any unit and at any precision, and a blank is only ever a blank."""

import datetime
import io

import numpy as np
import polars as pl
import pytest
import shops
from polars.testing import assert_frame_equal
from support import quietly

import pmfkit
from pmfkit import ALS, Gibbs, PmfkitWarning, read_ratings

TIME, DAY = pl.col("time"), 86_400
FORMS = {
    "seconds": TIME,
    "milliseconds": TIME * 1000,
    "microseconds": TIME * 10**6,
    "nanoseconds": TIME * 10**9,
    "fractions": TIME + 0.25,
    "datetimes": pl.from_epoch(TIME * 1000 + 250, "ms"),
    "text": pl.from_epoch(TIME).dt.to_string("%Y-%m-%dT%H:%M:%SZ"),
    "hours": TIME // 3600 * 3600,
    "dates": pl.from_epoch(TIME).dt.date(),
}


def written(table, form):
    return table.with_columns(FORMS[form].alias("time"))


def log():
    """Over about two years."""
    return shops.log().filter(pl.col("user") < 500).with_columns(1_600_000_000 + 31 * (TIME - 10**9))


def rating_of(ratings, user, item):
    return ratings.to_frame().filter(user=user, item=item)["rating"].item()


@pytest.mark.parametrize("older", FORMS)
@pytest.mark.parametrize("newer", FORMS)
def test_the_later_rating_counts_whatever_the_units(older, newer):
    def ratings(form, rating, days):
        rows = {"user": [1, 2], "item": 7, "rating": rating, "time": 1_700_000_123 + np.array(days) * DAY}
        return read_ratings(written(pl.DataFrame(rows), form))

    old = ratings(older, 3, [0, 0])
    merged = old.merged(ratings(newer, 5, [2, -2]))
    assert merged.values.tolist() == [5, 3]
    assert merged.times[0] / old.times[0] == pytest.approx(1 + 2 * DAY / 1.7e9, abs=DAY / 1.7e9)


def test_a_correction_with_only_a_date_or_a_blank_time_counts():
    old = read_ratings({"user": [1, 2], "item": [7, 7], "rating": [3, 3], "time": ["2024-01-31 18:30"] * 2})
    new = read_ratings({"user": [1, 2], "item": [7, 7], "rating": [5, 4], "time": ["2024-01-31", None]})
    assert old.merged(new).values.tolist() == [5, 4]
    assert old.merged(new).times.tolist() == old.times.tolist()


@pytest.mark.parametrize("form", ["seconds", "text"])
def test_an_update_takes_a_later_rating_and_tells_of_an_earlier_one(form):
    model = quietly(pmfkit.fit, written(log(), "milliseconds"), ALS(rank=2, regularization=3.0))
    row = log().filter(rating=5).head(1).with_columns(rating=1)
    pair = row["user"].item(), row["item"].item()
    assert rating_of(model.update(written(row.with_columns(TIME + 60), form)).ratings, *pair) == 1
    with pytest.warns(PmfkitWarning, match="a later rating of the same pair for 1 new rating.*time='none'"):
        assert rating_of(model.update(written(row.with_columns(TIME - 60), form)).ratings, *pair) == 5


@pytest.mark.parametrize(
    ("trained", "tested"),
    [
        ("seconds", "milliseconds"),
        ("milliseconds", "text"),
        ("dates", "seconds"),
        ("hours", "seconds"),
        ("seconds", "datetimes"),
    ],
)
def test_a_test_is_judged_alike_in_any_unit(trained, tested):
    cut = log()["time"].quantile(0.9) // DAY * DAY
    train, test = log().filter(cut > TIME), log().filter(cut <= TIME)
    model = quietly(pmfkit.fit, written(train, trained), ALS(rank=2, regularization=3.0))
    same, other = (quietly(pmfkit.evaluate, model, written(test, form)) for form in (trained, tested))
    assert (other.recency, other.ndcg, other.doubts) == (True, same.ndcg, same.doubts)
    with pytest.warns(PmfkitWarning, match="500 of the 500 test ratings are of pairs that the model was fitted to"):
        assert not pmfkit.evaluate(model, written(train[::7][:500], tested)).can_judge_predictions


def test_a_test_with_only_dates_may_start_on_the_last_day_of_training():
    squeezed = log().with_columns(1_600_000_000 // DAY * DAY + (TIME - 1_600_000_000) // 1000)
    train, test = pmfkit.split(squeezed, by="time")
    model = quietly(pmfkit.fit, train, ALS(rank=2, regularization=3.0))
    assert quietly(pmfkit.evaluate, model, written(test.to_frame(), "dates")).recency


@pytest.mark.parametrize(
    "times",
    [
        ["2024-01-01T10:00:00.900Z", "2024-01-01T10:00:00.100Z", "2024-01-01T10:00:01.000Z"],
        ["2024-01-01 10:00:00,9", "2024-01-01 10:00:00,15", "2024-01-01 10:00:01"],
        [datetime.datetime(2024, 1, 1, 10, 0, 0, microsecond) for microsecond in (900, 100, 0)],
        [1704103200.9, 1704103200.1, 1704103201.0],
        [0.9, 0.1, 0.5],
        [1704103300, 1704103200_000, 1704103201_000],
        [1704103300, 1704103200_000, 0],
    ],
)
def test_the_later_of_two_rows_counts_by_a_fraction_or_across_units(times, tmp_path):
    table = pl.DataFrame({"user": ["ann", "ann", "bo"], "item": ["lamp", "lamp", "rug"], "rating": [5, 1, 3]})
    table = table.with_columns(time=pl.Series(times))
    table.write_csv(tmp_path / "ratings.csv")
    for source in table, tmp_path / "ratings.csv":
        assert rating_of(read_ratings(source), "ann", "lamp") == 5
        earlier, _ = pmfkit.split(source, test=0.6, by="time")
        assert len(earlier) == 1


def test_dates_are_seconds_and_whole_numbers_stay_as_they_are():
    def read(*times):
        rows = "".join(f"{user},1,3,{time}\n" for user, time in enumerate(times))
        return read_ratings(io.StringIO(f"user,item,rating,time\n{rows}")).to_frame()["time"]

    assert read("2024-01-01 00:00:00.5", "").to_list() == [1704067200.5, None]
    assert read("2024-01-01 00:00:00.000").dtype == read(3.0, 4.0).dtype == pl.Int64
    for times in [1704067200123456789, 1704067200123456790], [10**8, 10**11, 3 * 10**11]:
        assert read(*times).to_list() == times


def drifting(years):
    """Each user's level jumps from year to year."""
    rng = np.random.default_rng(0)
    user, item = np.divmod(rng.choice(100 * 60, 3500, replace=False), 60)
    year = rng.integers(len(years), size=len(user))
    ratings = rng.normal(size=(100, len(years)))[user, year] + 0.3 * rng.normal(size=len(user))
    return pl.DataFrame({"user": user, "item": item, "rating": ratings, "time": pl.Series(years)[year]})


def test_the_first_year_is_no_blank():
    table = drifting([2019, 2020, 2022, 2023])
    model = quietly(pmfkit.fit, table, Gibbs(rank=2, sweeps=40))
    errors = model.predict(table["user"], table["item"], times=table["time"])["prediction"] - table["rating"]
    assert errors.filter(table["time"] == 2019).std() < 1.1 * errors.filter(table["time"] == 2023).std()


@pytest.mark.parametrize("years", [[None, 1, 2, 3], [None, 1.5, 2.5, 2.75], [None, 1, 2**40, 2**41]])
def test_a_blank_stays_one_in_a_frame_and_in_a_file(years, tmp_path):
    table = drifting(years).sort("user", "item")
    model = quietly(pmfkit.fit, table, Gibbs(rank=2, sweeps=40))
    model.save(tmp_path / "model.pmf")
    loaded = pmfkit.load(tmp_path / "model.pmf")
    assert_frame_equal(loaded.ratings.to_frame(), table)
    assert_frame_equal(loaded.predict(1, range(4), times=years), model.predict(1, range(4), times=years))
    assert_frame_equal(loaded.recommend(), model.recommend())
