"""What every model does, whichever method, prior or likelihood made it."""

import dataclasses
import pickle

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import BASE, METHODS, fitted, predictions, quietly, rmse, stars

import pmfkit

pytestmark = pytest.mark.parametrize("name", METHODS)


def ratings_of(user):
    return dict(stars()[0].to_frame().filter(user=user).select("item", "rating").iter_rows())


def test_it_beats_the_baselines_with_honest_intervals(name):
    result = pmfkit.evaluate(fitted(name), stars()[1])
    assert result.rmse < 0.85 * result.bias_rmse < 0.85 * result.mean_rmse
    assert result.ndcg > result.popularity_ndcg
    assert 0.86 < result.coverage < 0.95
    assert result.log_loss < 1.15


def test_predictions_come_in_order_and_within_the_scale(name):
    users, items = [7, 3, 7, 399], [20, 1, 2, 20]
    table = fitted(name).predict(users, items)
    assert table.columns == ["user", "item", "prediction", "std", "low", "high", "known_user", "known_item"]
    assert (table["user"].to_list(), table["item"].to_list()) == (users, items)
    assert_frame_equal(
        table, pl.concat(fitted(name).predict(*pair) for pair in zip(users, items, strict=True)), check_exact=True
    )
    everything = fitted(name).predict(5, stars()[0].items.values)
    inside = everything.filter(pl.col("low") > 1, pl.col("high") < 5)
    assert 10 < len(inside) < len(everything)
    assert everything["prediction"].std() > 0.3
    np.testing.assert_allclose(inside["prediction"] - inside["low"], 1.645 * inside["std"], rtol=0.03)
    np.testing.assert_allclose(inside["high"] - inside["prediction"], 1.645 * inside["std"], rtol=0.03)
    narrow = fitted(name).predict(users, items, level=0.5)
    assert (narrow["high"] - narrow["low"] < table["high"] - table["low"]).all()


def test_unknown_ids_are_flagged_and_less_certain(name):
    table = fitted(name).predict([7, "new", 7, "new"], [20, 20, -1, -1])
    assert table.select("known_user", "known_item").rows() == [
        (True, True),
        (False, True),
        (True, False),
        (False, False),
    ]
    assert table["std"][1:].min() > table["std"][0]
    for side in "user", "item":
        means = stars()[0].to_frame().group_by(side).agg(pl.col("rating").mean(), pl.len()).filter(pl.col("len") > 30)
        asked = {"users": -1, "items": -1} | {f"{side}s": means[side]}
        found = quietly(fitted(name).predict, **asked)["prediction"]
        assert np.corrcoef(found, means["rating"])[0, 1] > 0.6


def test_chances_add_up_and_agree(name):
    chances = fitted(name).probabilities(7, [1, 2, 20]).drop("user", "item")
    assert chances.columns == ["p_1", "p_2", "p_3", "p_4", "p_5"]
    np.testing.assert_allclose(chances.sum_horizontal(), 1)
    for at_least, wanted in (4, chances["p_4"] + chances["p_5"]), (4.5, chances["p_5"]), (0, 1), (6, 0):
        np.testing.assert_allclose(
            fitted(name).probabilities(7, [1, 2, 20], at_least)["probability"], wanted, atol=1e-12
        )


@pytest.mark.parametrize("by", ["relevance", "rating"])
def test_lists_are_unrated_ordered_and_the_same_in_a_batch(name, by):
    model = fitted(name)
    lists = model.recommend(n=5, by=by)
    assert lists.columns == ["user", "position", "item", "score", "prediction", "known_user"]
    assert lists.join(stars()[0].to_frame(), on=["user", "item"]).is_empty()
    assert lists.select(pl.col("score").diff().over("user").max()).item() <= 1e-9
    np.testing.assert_allclose(lists["prediction"], predictions(model, lists), atol=1e-5)
    assert_frame_equal(model.recommend([9, 2], n=5, by=by), pl.concat([lists.filter(user=9), lists.filter(user=2)]))


def test_similar_items(name):
    table = fitted(name).similar_items([4, 2], n=3)
    assert table.columns == ["item", "position", "neighbor", "similarity", "support"]
    assert table["item"].to_list() == [4, 4, 4, 2, 2, 2]
    assert (table["item"] != table["neighbor"]).all()
    assert table["similarity"].is_between(0.25, 1).all(), "half of it is the cosine of the factors"


def test_saving_and_loading_change_nothing(name, tmp_path):
    model = fitted(name)
    model.save(tmp_path / "model.pmf")
    for copy in pmfkit.load(tmp_path / "model.pmf"), pickle.loads(pickle.dumps(model)):
        assert (copy.method, copy.summary()) == (model.method, model.summary())
        for ask in (
            lambda m: m.predict([1, 2, "new"], [3, "new", 4]),
            lambda m: m.recommend(),
            lambda m: m.recommend_for({1: 5, 2: 1}),
            lambda m: m.update([(1, 2, 5), (999, 3, 1)]).predict([1, 999], 4),
            lambda m: m.history,
            lambda m: m.ratings.to_frame(),
        ):
            assert_frame_equal(ask(copy), ask(model), check_exact=True)


def test_the_seed_and_not_the_thread_count_decides(name, tmp_path):
    data = pmfkit.datasets.simulate(4500, 300, 70_000, rank=2, stars=True).ratings
    method = dataclasses.replace(METHODS[name], **{METHODS[name].length_option: 24})
    files = set()
    for threads in 1, 2, 5:
        quietly(pmfkit.fit, data, method, seed=1, threads=threads).save(tmp_path / "model.pmf")
        files.add((tmp_path / "model.pmf").read_bytes())
    assert len(files) == 1
    other_seed = quietly(pmfkit.fit, stars()[0], METHODS[name], seed=1)
    assert not np.array_equal(predictions(other_seed, stars()[1]), predictions(fitted(name), stars()[1]))


def test_a_resumed_fit_is_the_uninterrupted_one(name, tmp_path):
    """It is stopped after its first sweep, in the middle, and just before its last."""
    sweeps, stops = [], {1, 17, len(fitted(name).history) - 1}

    def interrupt(step):
        sweeps.append(step.sweep)
        if step.sweep in stops:
            raise KeyboardInterrupt

    def run():
        return pmfkit.fit(stars()[0], METHODS[name], checkpoint=tmp_path / "state", progress=interrupt)

    for _ in stops:
        with pytest.raises(KeyboardInterrupt):
            run()
    run().save(tmp_path / "resumed")
    fitted(name).save(tmp_path / "whole")
    assert sweeps == fitted(name).history["sweep"].to_list()
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "whole").read_bytes()


def test_a_visitor_is_served_like_the_known_user_with_their_ratings(name):
    model, items = fitted(name), stars()[0].items.values
    for user in np.argsort(np.diff(stars()[0].offsets))[[200, 300]].tolist():
        visitor, known = model.predict_for(ratings_of(user), items), model.predict(user, items)
        assert (visitor["prediction"] - known["prediction"]).abs().mean() < 0.2
        assert visitor["std"].mean() == pytest.approx(known["std"].mean(), rel=0.25)
        listed = model.recommend_for(ratings_of(user), n=10)
        assert listed.columns == ["position", "item", "score", "prediction", "std", "low", "high"]
        assert not set(listed["item"]) & set(ratings_of(user))
        assert len(set(listed["item"]) & set(model.recommend(user)["item"])) >= 7


def test_a_visitor_with_no_ratings_is_the_unknown_user(name):
    model = fitted(name)
    assert_frame_equal(
        model.recommend_for({}).drop("std", "low", "high"), quietly(model.recommend, "new").drop("user", "known_user")
    )
    assert_frame_equal(model.predict_for({}, [1, 2]), quietly(model.predict, "new", [1, 2]).drop("user", "known_user"))


def test_an_update_nearly_matches_a_refit(name):
    table, test = stars()[0].to_frame(), stars()[1]
    late = (pl.col("user") % 10 == 0) | (pl.col("item") % 15 == 0) | (pl.int_range(pl.len()) % 20 == 0)
    old = quietly(pmfkit.fit, table.filter(~late), METHODS[name])
    before = rmse(old, test)
    new = old.update(table.filter(late))
    assert rmse(old, test) == before
    assert_frame_equal(new.ratings.to_frame(), table)
    assert rmse(new, test) < min(before - 0.05, rmse(fitted(name), test) + 0.02)


def test_a_warm_start_is_as_good_as_a_cold_one(name):
    assert (
        rmse(quietly(pmfkit.fit, stars()[0], start=fitted(name)), stars()[1]) < rmse(fitted(name), stars()[1]) + 0.015
    )


def test_explanations_say_what_a_changed_rating_does(name):
    model, own = fitted(name), ratings_of(7)
    target = next(item for item in range(150) if item not in own and 2 < model.predict(7, item)["prediction"][0] < 4)
    table = model.explain(7, target)
    assert sorted(table["rated_item"]) == sorted(own)
    assert table["effect"].abs().is_sorted(descending=True)
    item, rating = table["rated_item"][0], table["rating"][0]
    changed = own | {item: 1 if rating > 3 else 5}
    effects = [model.explain_for(given, target)["effect"].sum() for given in (own, changed)]
    moved = [model.predict_for(given, target)["prediction"][0] for given in (own, changed)]
    assert effects[1] - effects[0] == pytest.approx(moved[1] - moved[0], rel=0.35, abs=0.02)


@pytest.mark.parametrize("rows", [BASE, [("a", "x", 1), ("a", "y", 660), ("b", "x", 214), ("b", "y", 1)]])
def test_tiny_data_works_in_any_units(name, rows):
    method = METHODS[name]
    if getattr(method, "penalties", None) and getattr(method, "loss", None) != "hinge":
        method = dataclasses.replace(method, regularization="auto")
    small, large = (quietly(pmfkit.fit, [(u, i, r * factor) for u, i, r in rows], method) for factor in (1, 100))
    tables = [
        model.predict(["a", "b", "b"], ["x", "y", "new"]).select("prediction", "std").to_numpy()
        for model in (small, large)
    ]
    assert np.isfinite(tables[0]).all()
    np.testing.assert_allclose(100 * tables[0], tables[1], rtol=1e-3)
    assert np.isfinite(small.update([("d", "x", 2), ("a", "w", 1)]).recommend_for({"w": 2})["score"].to_numpy()).all()


def test_weights_mute_bad_ratings(name):
    table = stars()[0].to_frame()
    bad = pl.int_range(pl.len()) % 3 == 0
    table = table.with_columns(rating=pl.when(bad).then(6 - pl.col("rating")).otherwise("rating"))
    weighted = table.with_columns(weight=pl.when(bad).then(0.02).otherwise(1.0))
    errors = [rmse(quietly(pmfkit.fit, data, METHODS[name]), stars()[1]) for data in (weighted, table)]
    assert errors[0] < errors[1] - 0.1
