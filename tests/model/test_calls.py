"""Ordinary calls that are easy to take for something else."""

import dataclasses

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import BASE, METHODS, fitted, predictions, quietly, rmse, stars

import pmfkit
from pmfkit import ALS, Gibbs, PmfkitError
from pmfkit.imputer import Imputer


@pytest.fixture(scope="module")
def plays():
    return pmfkit.fit(stars()[0].to_frame().select("user", "item", plays=5))


def test_a_series_of_clicks_is_a_list_or_is_refused(plays):
    assert_frame_equal(plays.recommend_for(pd.Series([1, 50, 120])), plays.recommend_for([1, 50, 120]))
    counted = pd.DataFrame({"item": [1, 50, 50]})["item"].value_counts()
    assert_frame_equal(plays.recommend_for(counted), plays.recommend_for({50: 2, 1: 1}))
    with pytest.raises(PmfkitError, match=r"to_dict.*to_list"):
        plays.recommend_for(pd.Series([1, 50, 120], index=[7, 3, 9]))


def test_a_repeated_click_counts_twice(plays):
    """A click with no count is a typical one."""
    assert_frame_equal(plays.recommend_for([1, 50, 50]), plays.recommend_for({1: 5, 50: 10}))


def test_a_series_of_ratings_needs_items_for_its_index():
    model = fitted("gibbs")
    assert_frame_equal(model.recommend_for(pd.Series({10: 5, 20: 2})), model.recommend_for({10: 5, 20: 2}))
    for series in pd.Series([5, 2]), pd.Series([5, 2], index=[7, 3], name="rating"):
        with pytest.raises(PmfkitError, match="to_dict"):
            model.recommend_for(series)


@pytest.mark.parametrize("name", [None, "plays", "count", "rating", "n"])
def test_counts_add_up_whatever_their_column_is_called(plays, name):
    user, item, _ = plays.ratings.to_frame().row(0)
    news = [(user, item, 50)] if name is None else pl.DataFrame({"user": [user], "item": [item], name: [50]})
    assert plays.update(news).ratings.to_frame().row(0) == (user, item, 55)


def test_the_latest_rating_counts_in_an_update(tmp_path):
    pmfkit.fit(stars()[0].to_frame().with_columns(time=1_600_000_000), METHODS["als"]).save(tmp_path / "model.pmf")
    model = pmfkit.load(tmp_path / "model.pmf")
    row = model.ratings.to_frame().filter(rating=5).head(1)
    newer = model.update(row.with_columns(rating=1, time=1_700_000_000))
    with pytest.warns(pmfkit.PmfkitWarning, match="keeps its own"):
        older = model.update(row.with_columns(rating=1, time=1_500_000_000))
    assert_frame_equal(older.ratings.to_frame(), model.ratings.to_frame())
    assert predictions(older, row) == predictions(model, row) > predictions(newer, row)


@pytest.mark.parametrize("method", [METHODS["gibbs"], METHODS["als"], METHODS["sgd"], pmfkit.Implicit(rank=8)])
def test_the_units_of_weights_change_nothing(method):
    table = stars()[0].to_frame().with_columns(weight=1 + pl.row_index() % 3)
    answers = []
    for unit in 1, 128:
        model = quietly(pmfkit.fit, table.with_columns(pl.col("weight") * unit), method)
        weighed = pl.DataFrame({"user": [2, 9999], "item": 5, "rating": 1, "weight": 3 * unit})
        newer = model.update([(1, 2, 1), (9998, 3, 5)]).update(weighed)
        answers.append([model.recommend(), model.recommend_for({1: 5, 2: 1}), newer.recommend([1, 2, 9998, 9999])])
    for one, other in zip(*answers, strict=True):
        assert_frame_equal(one, other)


@pytest.mark.parametrize("name", ["gibbs", "als", "sgd"])
@pytest.mark.parametrize("place", [0, 777])
def test_one_huge_weight_leaves_the_other_ratings_alone(name, place):
    table = stars()[0].to_frame().with_columns(weight=pl.when(pl.row_index() == place).then(1e6).otherwise(1.0))
    result, plain = (pmfkit.evaluate(model, stars()[1]) for model in (pmfkit.fit(table, METHODS[name]), fitted(name)))
    assert result.coverage == pytest.approx(plain.coverage, abs=0.015)
    assert result.rmse < 1.01 * plain.rmse
    assert result.ndcg > 0.95 * plain.ndcg


def test_a_warm_start_keeps_the_rank_that_the_nuclear_norm_grew():
    old = fitted("nuclear")
    assert old.summary().rank > old.method.rank
    new = pmfkit.fit(old.ratings, start=old)
    assert len(new.history) < len(old.history)
    assert rmse(new, stars()[1]) == pytest.approx(rmse(old, stars()[1]), abs=0.005)


def test_ids_that_turn_into_text_are_pointed_out():
    with pytest.warns(pmfkit.PmfkitWarning, match="text"):
        fitted("gibbs").update([(1, "x", 5)])


@pytest.mark.parametrize("nothing", [[], {}, None, pl.DataFrame(), pd.DataFrame(columns=["user", "item", "rating"])])
def test_an_empty_update_changes_nothing(nothing):
    assert_frame_equal(fitted("gibbs").update(nothing).recommend(), fitted("gibbs").recommend())


@pytest.mark.parametrize("path", [None, True, 3, b"model.pmf", ["model.pmf"]])
def test_a_path_must_be_one(path):
    for call in fitted("gibbs").save, pmfkit.load, lambda path: pmfkit.fit(BASE, checkpoint=path or 0):
        with pytest.raises(PmfkitError, match="must be a file's name"):
            call(path)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pmfkit.fit(BASE, sead=1), "fit has no argument 'sead': did you mean seed"),
        (lambda: Gibbs(rnak=3), "Gibbs has no argument 'rnak': did you mean rank"),
        (lambda: ALS(epochs=3), "ALS has no argument 'epochs'"),
        (lambda: fitted("gibbs").predict(1, 2, levle=0.5), "did you mean level"),
        (lambda: fitted("gibbs").recommend_for({}, novlty=1), "Model.recommend_for has no .* did you mean novelty"),
        (lambda: pmfkit.complete(np.eye(3), sead=1), "did you mean seed"),
        (lambda: pmfkit.evaluate(fitted("gibbs"), stars()[1], k=5), "it takes model, test"),
    ],
)
def test_a_mistyped_keyword_is_named(call, message):
    with pytest.raises(PmfkitError, match=message):
        call()


def test_a_short_point_estimate_says_that_it_has_not_converged():
    short, long = (pmfkit.fit(stars()[0], dataclasses.replace(METHODS["textbook"], sweeps=n)) for n in (2, 40))
    assert (short.summary().converged, long.summary().converged) == (False, True)
    assert "not converged after 2 sweeps" in short.summary().notes[0]


@pytest.mark.parametrize("same_units", [False, True])
@pytest.mark.parametrize("value", [0.0, 7.0])
def test_a_constant_table_is_filled_with_its_value(value, same_units):
    table = np.full((5, 4), value)
    table[1, 2] = np.nan
    assert (quietly(pmfkit.complete, table, same_units=same_units).values == value).all()


@pytest.mark.parametrize("size", [1e200, 1e-200])
def test_a_table_of_extreme_values_is_filled_or_refused(size):
    table = np.outer(np.arange(1.0, 21), [1, 2, 3])
    table[9, 1] = np.nan
    assert quietly(pmfkit.complete, table * size).values[9, 1] / size == pytest.approx(20, rel=0.05)
    with pytest.raises(PmfkitError, match="rescale"):
        pmfkit.complete(table * size, same_units=True)


def test_the_imputer_takes_random_states_as_scikit_learn_does():
    table = np.random.default_rng(0).standard_normal((30, 4))
    table[::3, 1] = np.nan

    def filled(state):
        return quietly(Imputer(Gibbs(rank=2, sweeps=12), random_state=state).fit_transform, table)

    np.testing.assert_array_equal(filled(np.random.RandomState(0)), filled(np.random.RandomState(0)))
    assert not np.array_equal(filled(None), filled(None))
