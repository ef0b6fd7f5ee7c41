"""Updates, side information and data with no ratings."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import BASE, fitted, predictions, quietly, rmse, stars

import pmfkit
from pmfkit import ALS, Gibbs, PmfkitError
from pmfkit.datasets import simulate


def test_an_update_is_merged_with_the_earlier_ratings():
    model = pmfkit.fit(BASE).update([("a", "z", 2), ("b", "x", 1)])
    assert model.ratings.to_frame().rows() == [
        ("a", "x", 5),
        ("a", "y", 3),
        ("a", "z", 2),
        ("b", "x", 1),
        ("b", "z", 1),
        ("c", "y", 2),
    ]
    assert model.recommend("a").is_empty()


@pytest.mark.parametrize("name", ["gibbs", "ordinal", "als", "logistic"])
def test_a_changed_rating_moves_its_prediction_and_a_repeated_one_does_not(name):
    model, row = fitted(name), stars()[0].to_frame().filter(rating=5).head(1)
    assert predictions(model.update(row.with_columns(rating=1)), row)[0] < predictions(model, row)[0] - 0.05
    np.testing.assert_allclose(
        predictions(model.update(stars()[0]), stars()[1]), predictions(model, stars()[1]), atol=2e-3
    )


def test_twenty_updates_do_not_drift():
    train, test = pmfkit.split(simulate(800, 300, 50_000, rank=4).ratings)
    table = train.to_frame().sample(fraction=1, shuffle=True, seed=0)
    model = pmfkit.fit(table[9000:])
    for part in table[:9000].iter_slices(450):
        model = model.update(part)
    updated, refitted = pmfkit.evaluate(model, test), pmfkit.evaluate(pmfkit.fit(train), test)
    assert updated.rmse < refitted.rmse + 0.004
    assert updated.ndcg > 0.95 * refitted.ndcg
    assert 0.88 < updated.coverage < 0.92


def test_text_ids_can_join_numbers():
    model = fitted("gibbs")
    new = quietly(model.update, [("ann", "film", 5), ("ann", 3, 4)])
    untouched = stars()[1].to_frame().filter(pl.col("item") != 3)
    np.testing.assert_array_equal(predictions(new, untouched), predictions(model, untouched))
    assert new.predict("ann", "film").select("known_user", "known_item").row(0) == (True, True)


@pytest.fixture(scope="module")
def shop():
    """Ratings without every fifth item, the ratings of those items, and attributes that reveal the truth."""
    truth = simulate(800, 400, 40_000, rank=2, bias_std=0.5)
    table, traits = truth.ratings.to_frame(), truth.item_factors
    attributes = pl.DataFrame(
        {
            "item": np.arange(400),
            "name": [f"item {k}" for k in range(400)],
            "price": pl.Series(100 + 50 * truth.item_biases).scatter(np.arange(0, 400, 7), None),
            "colour": np.where(traits[:, 0] > 0, "red", "white"),
            "tags": np.where(traits[:, 1] > 0, "dry|still", "sweet | still"),
        }
    )
    return table.filter(pl.col("item") % 5 > 0), table.filter(pl.col("item") % 5 == 0), attributes


def test_attributes_place_items_that_nobody_has_rated(shop, tmp_path):
    warm, cold, attributes = shop
    plain = pmfkit.fit(warm, Gibbs(rank=8))
    pmfkit.fit(warm, Gibbs(rank=8), item_features=attributes.reverse()).save(tmp_path / "model.pmf")
    model = pmfkit.load(tmp_path / "model.pmf")
    result = pmfkit.evaluate(model, cold)
    assert result.rmse < 0.8 * rmse(plain, cold)
    assert 0.86 < result.coverage < 0.94
    assert result.cold_ratings == len(cold)
    for by in "rating", "relevance":
        assert (model.recommend(by=by)["item"] % 5 == 0).any()
    assert_frame_equal(model.ratings.to_frame(), warm)
    rated, rest = pmfkit.split(cold, test=0.5)
    assert rmse(model.update(rated), rest) < rmse(model, rest) - 0.05


def test_attributes_can_come_later(shop):
    warm, cold, attributes = shop
    at_once = pmfkit.fit(warm, Gibbs(rank=4), item_features=attributes)
    model = pmfkit.fit(warm, Gibbs(rank=4), item_features=attributes.filter(pl.col("item") % 5 > 0))
    np.testing.assert_allclose(
        predictions(model.update(item_features=attributes), cold), predictions(at_once, cold), atol=1e-5
    )
    with pytest.raises(PmfkitError, match="lack the column 'colour'"):
        model.update(item_features=attributes.drop("colour"))
    with pytest.raises(PmfkitError, match="give them again"):
        pmfkit.fit(warm, start=model)


def test_users_have_attributes_too(shop):
    warm, cold, attributes = (table.rename({"item": "user", "user": "item"}, strict=False) for table in shop)
    with_them, without = (pmfkit.fit(warm, Gibbs(rank=8), user_features=table) for table in (attributes, None))
    assert rmse(with_them, cold) < 0.8 * rmse(without, cold)


def test_attributes_that_are_noise_do_no_harm(shop):
    (warm, cold, _), rng = shop, np.random.default_rng(0)
    train, test = pmfkit.split(warm)
    noise = pl.DataFrame({"item": np.arange(400), **{f"x{k}": rng.standard_normal(400) for k in range(30)}})
    noisy, plain = (pmfkit.fit(train, Gibbs(rank=8), item_features=table) for table in (noise, None))
    assert rmse(noisy, test) < rmse(plain, test) + 0.002
    assert rmse(noisy, cold) < 1.02 * rmse(plain, cold)


def test_attributes_that_cannot_be_used_are_refused(shop):
    warm, _, attributes = shop
    with pytest.raises(PmfkitError, match="no id in the item features' column 'item' is a rated item"):
        pmfkit.fit(warm, item_features=attributes.with_columns(pl.col("item") + 1000))
    with pytest.raises(PmfkitError, match="features are not supported with ALS"):
        pmfkit.fit(warm, ALS(), item_features=attributes)
    with pytest.raises(PmfkitError, match="fitted without item features"):
        fitted("gibbs").update(item_features=attributes)


@pytest.mark.parametrize("counted", [False, True])
def test_clicks_alone_can_recommend(counted, tmp_path):
    train, test = (part.to_frame().drop("rating") for part in pmfkit.split(simulate().ratings))
    train = train.with_columns(plays=1 + pl.row_index() % 3) if counted else train
    pmfkit.fit(train).save(tmp_path / "model.pmf")
    model = pmfkit.load(tmp_path / "model.pmf")
    result = pmfkit.evaluate(model, test)
    assert result.ndcg > 1.05 * result.popularity_ndcg
    assert result.rmse is None
    own = train.filter(user=5)
    visitor = model.recommend_for(dict(own.select("item", "plays").iter_rows()) if counted else own["item"])
    assert_frame_equal(visitor, model.recommend(5).drop("user", "known_user"), rel_tol=1e-3)
    joined = model.update(own.with_columns(user=10**6))
    assert len(set(joined.recommend(10**6)["item"]) & set(visitor["item"])) >= 9
    assert model.similar_items(3)["similarity"].min() > 0
    with pytest.raises(PmfkitError, match="no ratings to predict"):
        model.predict(5, 3)
    with pytest.raises(PmfkitError, match="ALS needs ratings"):
        pmfkit.fit(train, ALS())


def test_ratings_can_be_taken_as_interactions():
    model = quietly(pmfkit.fit, stars()[0], pmfkit.Implicit(rank=8))
    assert model.summary().rank == 8
    assert model.update([(1, 9999, 2)]).recommend(2).columns == ["user", "position", "item", "score", "known_user"]


@pytest.mark.parametrize("name", ["gibbs", "als"])
def test_changing_a_rating_back_and_forth_does_not_drift(name):
    model, row = fitted(name), stars()[0].to_frame().filter(rating=3).head(1)
    before = predictions(model, row)[0]
    for _ in range(30):
        model = model.update(row.with_columns(rating=5)).update(row)
    assert predictions(model, row)[0] == pytest.approx(before, abs=0.1)


def test_a_changed_weight_counts():
    row = stars()[0].to_frame().filter(rating=1).head(1).with_columns(rating=5)
    model = fitted("gibbs").update(row)
    light, heavy = (predictions(model.update(row.with_columns(weight=weight)), row)[0] for weight in (0.001, 100))
    assert light < predictions(model, row)[0] < heavy - 1


def test_intervals_narrow_as_ratings_trickle_in():
    table, late = stars()[0].to_frame(), int(np.diff(stars()[0].offsets).argmax())
    model, own = pmfkit.fit(table.filter(pl.col("user") != late)), table.filter(user=late)[:60]
    at_once = model.update(own).predict(late, range(100))["std"].mean()
    for row in own.iter_slices(1):
        model = model.update(row)
    assert model.predict(late, range(100))["std"].mean() == pytest.approx(at_once, rel=0.1)


def test_ratings_beyond_the_scale_are_pointed_out_or_refused():
    with pytest.warns(pmfkit.PmfkitWarning, match="it is now 1 to 6"):
        fitted("gibbs").update([(1, 2, 6)])
    for ask in lambda m: m.update([(9999, 1, 1e7)]), lambda m: m.predict_for({1: -1e60}, 2):
        with pytest.raises(PmfkitError, match="too far from those that the model was fitted to"):
            ask(fitted("gibbs"))


def test_counts_add_up_and_zero_is_no_interaction():
    model = pmfkit.fit(stars()[0].to_frame().select("user", "item", plays=3))
    first = model.ratings.to_frame().head(1)
    assert model.update(first.drop("count")).ratings.to_frame()["count"][0] == 4
    assert_frame_equal(model.recommend_for({1: 0}), model.recommend_for([]))


def test_more_plays_of_a_known_item_move_the_list():
    table = stars()[0].to_frame().select("user", "item", plays=1)
    model, own = pmfkit.fit(table), table.filter(user=5)["item"]
    plays = {item: 1000 if item in own[:3] else 1 for item in own}
    updated = model.update(pl.DataFrame({"user": 5, "item": own[:3], "plays": 999}))
    before, after, wanted = (
        found.sort("item")["score"].to_numpy()
        for found in (model.recommend(5, 150), updated.recommend(5, 150), model.recommend_for(plays, 150))
    )
    assert np.abs(after - wanted).mean() < 0.25 * np.abs(before - wanted).mean()
