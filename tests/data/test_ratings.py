"""The canonical form, against plain Python dictionaries."""

import numpy as np
import polars as pl
import pytest
import scipy.sparse
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pmfkit.data import folds, ordering, read_ratings, split, write_table
from pmfkit.errors import PmfkitError, PmfkitWarning, silenced

quick = settings(
    max_examples=25, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
VALUES = st.one_of(st.integers(-2, 10).map(float), st.floats(-1e6, 1e6))
NUMBERS = st.integers(0, 12)
TEXTS = st.text("ab07é=+-@'\",;|\t\n #", min_size=1, max_size=4).filter(lambda text: text == text.strip())


def tables(ids):
    return st.lists(st.tuples(ids, ids, VALUES), min_size=1, max_size=40)


def as_dict(ratings):
    frame = ratings.to_frame()
    assert frame.equals(frame.sort("user", "item"))
    assert (frame["user"].n_unique(), frame["item"].n_unique()) == (len(ratings.users), len(ratings.items))
    for array in ratings.offsets, ratings.item_index, ratings.values:
        assert array.flags.c_contiguous
        assert array.flags.writeable
    assert (ratings.offsets.dtype, ratings.item_index.dtype) == (np.int64, np.int32)
    return latest(frame.rows())


def latest(rows):
    return {(str(user), str(item)): value for user, item, value, *_ in rows}


def named(rows, *more):
    return pl.DataFrame(rows, ["user", "item", "rating", *more], orient="row")


def simulated(size=3000):
    random = np.random.default_rng(0)
    user, item = np.divmod(random.choice(200 * 50, size, replace=False), 50)
    columns = {"rating": random.integers(1, 6, size), "time": random.integers(0, 500, size)}
    return read_ratings({"user": user, "item": item, **columns, "weight": 1 + random.random(size)})


@quick
@given(st.one_of(tables(NUMBERS), tables(TEXTS)), st.sampled_from([64, 0]))
def test_the_last_rating_of_a_pair_counts(small_parts, monkeypatch, rows, key_bits):
    monkeypatch.setattr(ordering, "KEY_BITS", key_bits)
    ratings = read_ratings(named(rows), missing="nan")
    assert as_dict(ratings) == latest(rows)
    assert ratings.source.duplicates == len(rows) - len(ratings)


@quick
@given(tables(st.integers(0, 3)), st.randoms(), st.sampled_from(["last", "mean"]))
def test_row_order_does_not_matter(small_parts, rows, random, rule):
    rows = [(*row, time, 1.0 + time) for time, row in enumerate(rows)]
    frames = (named(order, "time", "weight") for order in (rows, random.sample(rows, len(rows)), sorted(rows)))
    first, *others = (read_ratings(frame, duplicates=rule).to_frame() for frame in frames)
    assert all(first.equals(other) for other in others)


@pytest.mark.parametrize("extension", ["csv", "tsv", "parquet", "json", "jsonl", "xlsx"])
@quick
@given(st.one_of(tables(st.integers(-(2**63), 2**63 - 1)), tables(TEXTS)))
def test_what_is_written_is_read_back(tmp_path, extension, rows):
    path = tmp_path / f"ratings.{extension}"
    write_table(named(rows).iter_slices(7), path)
    assert as_dict(read_ratings(path)) == pytest.approx(latest(rows), rel=1e-15, abs=0)


@quick
@given(tables(NUMBERS), st.one_of(tables(NUMBERS), tables(NUMBERS.map(str)), tables(TEXTS)), st.booleans())
def test_merging_is_reading_both(older, newer, swap):
    older, newer = (newer, older) if swap else (older, newer)
    with silenced():
        assert as_dict(read_ratings(named(older)).merged(read_ratings(named(newer)))) == latest(older + newer)


EVENTS = st.lists(st.tuples(*[st.integers(8, 11)] * 2, *[st.integers(2, 6)] * 3), min_size=1, max_size=30)


def timed(rows, implicit):
    return read_ratings(named(rows, "time", "weight"), rating="rating", implicit=implicit)


@quick
@given(EVENTS, EVENTS, EVENTS, st.booleans(), st.booleans())
def test_the_route_of_a_rating_does_not_matter(first, second, third, implicit, text):
    third = [("x" if text else 7, 8, 2, 2, 2)] + [(str(u) if text else u, *rest) for u, *rest in third]
    rows = [(str(u) if text else u, *rest) for u, *rest in first + second] + third
    with silenced():
        merged = timed(first, implicit).merged(timed(second, implicit)).merged(timed(third, implicit))
    assert merged.to_frame().equals(timed(rows, implicit).to_frame())
    assert merged.during(0, 4).to_frame().equals(timed([row for row in rows if row[3] < 4], implicit).to_frame())


def test_an_older_rating_does_not_overwrite_a_later_one():
    stored = read_ratings(named([("a", "x", 5, 20)], "time"))
    assert stored.merged(read_ratings(named([("a", "x", 1, 10)], "time"))).to_frame().rows() == [("a", "x", 5, 20)]
    assert stored.merged(read_ratings([("a", "x", 1)])).to_frame().rows() == [("a", "x", 1, 20)]
    untimed = read_ratings([("a", "x", 1), ("b", "x", 2)])
    assert untimed.merged(stored).to_frame().rows() == [("a", "x", 5, 20), ("b", "x", 2, None)]


def test_integer_ids_do_not_turn_into_text_silently():
    with pytest.warns(PmfkitWarning, match="item 'x' is not an integer, so every item id is now text"):
        assert read_ratings([(1, 2, 3)]).merged(read_ratings([(1, "x", 5)])).items.values.to_list() == ["2", "x"]


@pytest.mark.parametrize("name", [None, "plays", "rating", "n", "weight", "value"])
def test_counts_are_kept_whatever_their_name(name):
    source = {"user": [1], "item": [1], name: [50]} if name else [(1, 1, 50)]
    stored = read_ratings({"user": [1], "item": [1], "plays": [5]})
    for newer in source, read_ratings(source):
        assert stored.merged(read_ratings(newer, implicit=True)).to_frame().rows() == [(1, 1, 55)]
    assert read_ratings(source, rating="none").values.tolist() == [1]


@pytest.mark.parametrize("options", [{"missing": 0}, {"duplicates": "mean"}, {"user": 2}, {"separator": ";"}])
def test_an_option_is_not_ignored_for_ratings_that_are_read(options):
    with pytest.raises(PmfkitError, match="read already"):
        read_ratings(read_ratings([(1, 1, 0)]), **options)


def test_a_split_by_time_splits_events_and_then_sums_them():
    rows = [(user, item, day) for day in range(1, 9) for user in "ab" for item in ("milk", f"x{day}")]
    events = pl.DataFrame(rows, ["user", "item", "time"], orient="row")
    train, test = split(read_ratings(events), 0.25, by="time")
    assert train.to_frame().equals(read_ratings(events.filter(pl.col("time") < 7)).to_frame())
    assert as_dict(test) == {(user, item): 1 + (item == "milk") for user in "ab" for item in ("milk", "x7", "x8")}
    assert [as_dict(part)["a", "milk"] for part in split(train, 1 / 3, by="time")] == [4, 2]


def test_a_split_by_time_trains_on_the_rating_of_its_day():
    rows = [("a", "x", 2, 1), ("b", "x", 3, 2), ("a", "y", 4, 3), ("a", "x", 5, 4)]
    train, test = split(named(rows, "time"), 0.25, by="time")
    assert (as_dict(train), as_dict(test)) == (latest(rows[:3]), latest(rows[3:]))


def test_a_column_of_ones_is_clicks():
    rows = [(user, item, 1) for user in range(4) for item in (0, 1, 1)]
    assert read_ratings(rows).implicit
    assert read_ratings(rows).values.tolist() == [1, 2] * 4
    assert not read_ratings(rows, implicit=False).implicit
    assert not read_ratings([*rows, (0, 0, 0)]).implicit


def test_merging_fills_times_and_weights():
    older = read_ratings(named([("a", "x", 1, 10), ("b", "x", 2, 20)], "time"))
    newer = read_ratings(named([("a", "y", 3, 2.0)], "weight"))
    assert older.merged(newer).to_frame().rows() == [
        ("a", "x", 1, 10, 2),
        ("a", "y", 3, 20, 2),
        ("b", "x", 2, 20, 2),
    ]
    with pytest.raises(PmfkitError, match="clicks"):
        older.merged(read_ratings([("a", "x")]))


def test_duplicates_are_never_summed_unless_they_are_clicks():
    rows = [("a", "x", 1), ("a", "x", 5)]
    assert read_ratings(rows).values.tolist() == [5]
    assert read_ratings(rows, duplicates="mean").values.tolist() == [3]
    assert read_ratings(named([("a", "x", 1, 9), ("a", "x", 5, 8)], "time")).values.tolist() == [1]
    assert read_ratings([("a", "x"), ("a", "x"), ("b", "x")]).values.tolist() == [2, 1]
    with pytest.raises(PmfkitError, match="row 2: user 'a' and item 'x' are also at row 1"):
        read_ratings(rows, duplicates="error")


def test_values_are_float32_only_where_that_is_exact():
    assert read_ratings([(1, 1, 4.5)]).values.dtype == np.float32
    assert read_ratings([(1, 1, 0.1), (1, 2, 1e300)]).values.tolist() == [0.1, 1e300]


def test_equal_ratings_get_a_note():
    assert "looks like implicit" in read_ratings([("a", "x", 1), ("b", "x", 1)]).source.notes[0]


@pytest.mark.parametrize("threads", [1, 3])
def test_transposing_matches_scipy(threads):
    matrix = scipy.sparse.random_array((900, 80), density=0.6, dtype=np.float32, rng=0).tocoo()
    ratings = read_ratings({"user": matrix.row, "item": matrix.col, "rating": matrix.data, "weight": matrix.data + 1})
    ours, theirs = ratings.by_user.transposed(threads), matrix.tocsc()
    np.testing.assert_array_equal(ours.offsets, theirs.indptr)
    np.testing.assert_array_equal(ours.indexes, theirs.indices)
    np.testing.assert_array_equal(ours.values, theirs.data)
    np.testing.assert_array_equal(ours.weights, theirs.data + 1)
    assert ours.columns == 900


@pytest.mark.parametrize("by", ["random", "user", "time"])
def test_a_split_is_a_seeded_partition(by):
    ratings = simulated()
    train, test = split(ratings, 0.2, seed=1, by=by)
    assert len(train) + len(test) == len(ratings)
    assert train.merged(test).to_frame().equals(ratings.to_frame())
    assert len(test) == pytest.approx(600, abs=20)
    assert as_dict(split(ratings.to_frame().reverse(), 0.2, seed=1, by=by)[1]) == as_dict(test)
    if by == "time":
        assert train.times.max() < test.times.min()
    else:
        assert as_dict(split(ratings, 0.2, seed=2, by=by)[1]) != as_dict(test)


def test_a_split_by_user_leaves_everyone_in_training():
    ratings = simulated(400)
    assert split(ratings, 0.9, by="user")[0].users == ratings.users


def test_folds_test_each_rating_once():
    ratings = simulated(103)
    pairs = list(folds(ratings, 4))
    assert [(len(train), len(test)) for train, test in pairs] == [(77, 26)] * 3 + [(78, 25)]
    assert pl.concat(test.to_frame() for _, test in pairs).sort("user", "item").equals(ratings.to_frame())


@pytest.mark.parametrize(
    "options",
    [
        {"test": 0},
        {"test": 10},
        {"test": "a"},
        {"seed": -1},
        {"seed": True},
        {"by": ["user"]},
        {"by": "item"},
        {"by": "time"},
        {"by": "user"},
    ],
)
def test_a_split_that_cannot_be_made(options):
    with pytest.raises(PmfkitError):
        split([("a", "x", 1), ("b", "x", 2)], **options)


def test_a_split_by_time_of_nothing_but_returns_is_refused():
    returns = {"user": [1], "item": [1], "rating": [-1.0], "time": [3]}
    with pytest.raises(PmfkitError, match="no ratings"):
        split(read_ratings(returns, implicit=True, rating="rating"), by="time")
