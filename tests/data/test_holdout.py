import numpy as np
import pytest

from pmfkit.backends.cpu import CpuBackend
from pmfkit.data import holdout
from pmfkit.data.sparse import Sparse, offsets_of, side_by_side
from pmfkit.ranking.history import History

COUNTS = np.array([3, 0, 400, 1, 600, 0])
OFFSETS = offsets_of(COUNTS)
USERS = np.repeat(np.arange(len(COUNTS)), COUNTS)
TOTAL = len(USERS)
ITEMS = (np.arange(TOTAL) - OFFSETS[USERS]).astype(np.int32)
VALUES = np.arange(TOTAL, dtype=np.float32)
BOUNDS = (ITEMS % 3 - 1).astype(np.int8)
MATRIX = Sparse(OFFSETS, ITEMS, VALUES, VALUES + 1, 600, BOUNDS, ITEMS + 1)
HISTORY = History(Sparse(OFFSETS, ITEMS, np.zeros_like(VALUES), VALUES + 1, 600), VALUES)


@pytest.mark.parametrize("ratings", [MATRIX, CpuBackend(MATRIX, 1), HISTORY], ids=["matrix", "backend", "history"])
@pytest.mark.parametrize("count", [0, 100, TOTAL])
def test_each_rating_is_either_held_out_or_among_the_rest(ratings, count):
    places = holdout.at_random(TOTAL, count, np.random.default_rng(0))
    divided = holdout.hold_out(ratings, places)
    rest = divided.rest.sample(np.arange(TOTAL - count))
    for part, own in (divided.held_out, places), (rest, np.setdiff1d(np.arange(TOTAL), places)):
        wanted = {"users": USERS[own], "items": ITEMS[own], "values": own, "weights": own + 1}
        is_history = ratings is HISTORY  # Interactions have no bounds or replicates.
        wanted |= {"bounds": None if is_history else BOUNDS[own], "replicates": None if is_history else ITEMS[own] + 1}
        np.testing.assert_equal(vars(part), wanted)


def test_shards_that_are_joined_by_item_keep_what_any_of_them_has():
    first, second = MATRIX.between(slice(0, 3)), MATRIX.between(slice(3, 6))
    joined = side_by_side([first.with_just(first.values).transposed(), second.transposed()]).transposed()
    is_second = USERS >= 3
    np.testing.assert_equal(joined.values, VALUES)
    np.testing.assert_equal(joined.weights, np.where(is_second, VALUES + 1, 1))
    np.testing.assert_equal(joined.bounds, np.where(is_second, BOUNDS, 0))
    np.testing.assert_equal(joined.replicates, np.where(is_second, ITEMS + 1, 1))


def test_asking_for_more_than_there_are_gives_them_all():
    assert holdout.at_random(4, 10, np.random.default_rng(0)).tolist() == [0, 1, 2, 3]


def test_a_share_is_chosen_within_the_given_users_alone():
    places = holdout.within_users(OFFSETS, np.array([1, 4]), 0.25, np.random.default_rng(0))
    assert set(USERS[places]) == {4}
    assert (np.diff(places) > 0).all()
    assert len(places) == pytest.approx(150, abs=3 * np.sqrt(600 * 0.25 * 0.75))


def test_any_one_rating_of_each_user_may_be_chosen():
    rng = np.random.default_rng(0)
    draws = np.array([holdout.one_per_user(OFFSETS, np.array([4, 0, 3]), rng) for _ in range(50)])
    assert (USERS[draws] == [0, 3, 4]).all()
    assert set(draws[:, 0]) == {0, 1, 2}


@pytest.mark.parametrize(("count", "places"), [(1, [1]), (2, [0, 1, 3]), (3, [0, 1, 3]), (5, [0, 1, 2, 3, 4])])
def test_the_latest_ratings_bring_those_of_the_same_time(count, places):
    assert holdout.latest(np.array([7, 9, 2, 7, 5]), count).tolist() == places
