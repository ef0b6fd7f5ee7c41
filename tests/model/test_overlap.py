"""Counts with times count once, however the files that bring them overlap."""

import functools

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import quietly

import pmfkit
from pmfkit import Implicit, PmfkitWarning

DAY = 86_400
MONDAY = 19_730 * DAY


def orders(*rows):
    """Each row is a user, an item, a quantity and a day."""
    table = pl.DataFrame(rows, ["user", "item", "quantity", "time"], orient="row", strict=False)
    return table.with_columns(time=MONDAY + pl.col("time") * DAY)


@functools.cache
def shop():
    """User 1 has bought item 1 on days 0 and 2, and item 2 on day 1."""
    others = [(user, item, 1, 0) for user in range(2, 6) for item in range(1, 5)]
    return pmfkit.fit(orders((1, 1, 1, 0), (1, 1, 1, 2), (1, 2, 3, 1), *others), Implicit(rank=2))


def counts(model):
    return dict(model.ratings.to_frame().filter(pl.col("user").cast(str) == "1").select("item", "count").rows())


@pytest.mark.parametrize("step", [1, DAY], ids=["seconds", "dates"])
def test_daily_exports_of_the_last_week_add_up_to_the_log(step, tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "shop.pmf"
    times = MONDAY + rng.integers(14 * DAY, size=2000) // step * step
    log = pl.DataFrame({"user": rng.integers(20, size=2000), "item": rng.zipf(1.5, 2000) % 30, "time": times})

    def week_before(day):
        return log.filter(pl.col("time").is_between(MONDAY + (day - 7) * DAY, MONDAY + day * DAY, "left"))

    pmfkit.fit(week_before(7), Implicit(rank=4)).save(path, lists=False)
    for day in 8, 9, 9, 12, 14, 10:
        with pytest.warns(PmfkitWarning, match="already has the user, item and time"):
            pmfkit.load(path).update(week_before(day)).save(path, lists=False)
    assert_frame_equal(pmfkit.load(path).ratings.to_frame(), pmfkit.read_ratings(log).to_frame())


@pytest.mark.parametrize(
    ("rows", "expected"),
    {
        "an earlier event of a pair": ([(1, 1, 1, 0), (1, 1, 1, 3)], {1: 3, 2: 3}),
        "one that arrives late": ([(1, 1, 1, 0), (1, 1, 1, 1), (1, 1, 1, 2)], {1: 3, 2: 3}),
        "repeats within the file": ([(1, 1, 1, 2), (1, 1, 1, 2), (1, 3, 1, 2), (1, 3, 1, 2)], {1: 3, 2: 3, 3: 2}),
        "a day's total that grew": ([(1, 2, 5, 1)], {1: 2, 2: 5}),
        "a part of a day": ([(1, 2, 1, 1)], {1: 2, 2: 3}),
        "fractions": ([(1, 2, 3.1, 1), (1, 2, 0.2, 1)], {1: 2, 2: 3.3}),
        "a return on the day of its purchase": ([(1, 2, 3, 1), (1, 2, -1, 1)], {1: 2, 2: 2}),
        "a return that nets out in the file": ([(1, 1, 1, 2), (1, 1, -1, 3)], {1: 1, 2: 3}),
        "a return of more than the file has": ([(1, 1, 1, 0), (1, 2, -2, 3)], {1: 2, 2: 1}),
        "a return in full": ([(1, 2, 3, 1), (1, 2, -3, 3)], {1: 2}),
        "a blank time": ([(1, 1, 1, 2), (1, 1, 1, None)], {1: 3, 2: 3}),
    }.values(),
)
def test_only_what_is_new_counts(rows, expected):
    with pytest.warns(PmfkitWarning, match="already has the user, item and time of"):
        once = shop().update(orders(*rows))
    assert counts(once) == pytest.approx(expected)
    assert counts(quietly(once.update, orders(*rows))) == counts(once)


def test_an_event_is_known_in_another_unit_and_among_text_ids():
    newer = orders(("1", 1, 1, 0), ("1", 1, 1, 3), ("guest", 1, 1, 3)).with_columns(pl.col("time") * 1000)
    assert counts(quietly(shop().update, newer)) == {1: 3, 2: 3}


def test_a_date_is_known_again_beside_a_time_of_the_same_day():
    model = shop().update(orders((1, 3, 1, 4)).with_columns(pl.col("time") + 3601))
    assert counts(quietly(model.update(orders((1, 3, 1, 4))).update, orders((1, 3, 1, 4))))[3] == 2


def test_events_are_known_after_a_refit_and_after_others_are_forgotten():
    model = pmfkit.fit(shop().ratings, start=shop()).forget(users=[2], items=[2])
    assert counts(quietly(model.update, orders((1, 1, 1, 0)))) == {1: 2}


def test_counts_that_are_read_without_their_times_all_count():
    assert counts(shop().update(pmfkit.read_ratings(orders((1, 1, 1, 0)), time="none"))) == {1: 3, 2: 3}
