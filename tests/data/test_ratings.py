"""The canonical form, against plain Python dictionaries."""

import numpy as np
import polars as pl
import pytest
import scipy.sparse
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pmfkit.data import folds, ordering, read_ratings, split, write_table
from pmfkit.errors import PmfkitError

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
    ratings = read_ratings(named(rows))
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
    assert as_dict(read_ratings(named(older)).merged(read_ratings(named(newer)))) == latest(older + newer)


def test_merging_fills_times_and_weights():
    older = read_ratings(named([("a", "x", 1, 10), ("b", "x", 2, 20)], "time"))
    newer = read_ratings(named([("a", "y", 3, 2.0)], "weight"))
    assert older.merged(newer).to_frame().rows() == [
        ("a", "x", 1, 10, 1),
        ("a", "y", 3, 20, 2),
        ("b", "x", 2, 20, 1),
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
    [{"test": 0}, {"test": 10}, {"test": "a"}, {"seed": -1}, {"by": "item"}, {"by": "time"}, {"by": "user"}],
)
def test_a_split_that_cannot_be_made(options):
    with pytest.raises(PmfkitError):
        split([("a", "x", 1), ("b", "x", 2)], **options)
