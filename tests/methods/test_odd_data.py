"""Data that is far from the model's assumptions."""

import numpy as np
import polars as pl
import pytest
from support import METHODS, fitted, quietly, rmse, stars, unbiased

import pmfkit
from pmfkit import ALS, SGD, Gibbs


@pytest.mark.parametrize(
    "shape", [lambda y: (y > 1.5) * 1.0, lambda y: (y - 1.3).clip(0), lambda y: (y + 5.9).round().clip(1, 5)]
)
def test_ratings_piled_on_one_value(shape):
    train, test = unbiased(300, 200, 0.2, shape=shape)
    model = pmfkit.fit(train)
    result = pmfkit.evaluate(model, test)
    assert result.rmse < 0.9 * result.bias_rmse
    assert model.summary().noise_std < test["rating"].std()
    assert 0.88 < result.coverage < 0.96


@pytest.mark.parametrize("power", [1.5, 2.5])
def test_a_heavy_tail_is_fitted_no_worse_than_by_the_mean(power):
    train, test = unbiased(300, 200, 0.2, shape=lambda y: np.exp(power * y))
    with pytest.warns(pmfkit.PmfkitWarning, match="fit their logarithms"):
        model = pmfkit.fit(train)
    assert rmse(model, test) < 1.005 * test["rating"].std()


def with_slips(ratings, slip):
    return ratings.to_frame().with_columns(rating=pl.when(pl.row_index() % 4000 == 9).then(slip).otherwise("rating"))


@pytest.mark.parametrize("name", ["gibbs", "als", "sgd"])
@pytest.mark.parametrize("slip", [999, -1e30])
def test_a_few_slips_do_not_sway_the_fit(name, slip, tmp_path):
    train, test = stars()
    with pytest.warns(pmfkit.PmfkitWarning, match="would sway the fit, so they count as (13|-7):"):
        pmfkit.fit(with_slips(train, slip), METHODS[name]).save(tmp_path / "model.pmf")
    model = pmfkit.load(tmp_path / "model.pmf")
    result, clean = (pmfkit.evaluate(each, test) for each in (model, fitted(name)))
    assert result.rmse < 1.03 * clean.rmse
    assert result.bias_rmse < 1.01 * clean.bias_rmse
    assert result.ndcg > 0.95 * clean.ndcg
    assert slip in model.ratings.values.tolist()
    assert "would sway the fit" in model.summary().notes[0]


def test_a_later_slip_counts_as_lying_on_the_fence():
    model = fitted("gibbs")
    slipped, fenced = (quietly(model.update, [(1, 2, rating)]) for rating in (999, 13))
    np.testing.assert_array_equal(slipped.user_factors, fenced.user_factors)
    assert model.predict_for({2: 999}, range(20)).equals(model.predict_for({2: 13}, range(20)))


@pytest.mark.parametrize("options", [{"scale": (1, 1000)}, {"method": METHODS["textbook"]}])
def test_a_given_scale_and_the_textbook_objective_count_every_rating_in_full(options):
    table = with_slips(stars()[0], 999)
    assert quietly(pmfkit.fit, table, **options).summary().mean_rating == pytest.approx(table["rating"].mean())


def test_large_values_that_their_row_and_column_bear_out_count_in_full():
    shops, products = np.exp(np.random.default_rng(0).standard_normal((2, 300)))
    train, test = (
        part.with_columns(rating=pl.col("rating") / 10 + shops[part["user"]] * products[part["item"]])
        for part in unbiased(300, 300, 0.2)
    )
    assert train["rating"].max() > 3 * train["rating"].quantile(0.99)
    assert rmse(pmfkit.fit(train), test) < 0.1 * test["rating"].std()


def test_an_item_that_is_far_out_for_everyone_counts_in_full():
    train, _ = unbiased(300, 400, 0.15)
    model = pmfkit.fit(train.with_columns(pl.col("rating") + 200 * (pl.col("item") == 7)), ALS())
    assert model.predict(range(300), 7)["prediction"].mean() == pytest.approx(200, rel=0.05)


def test_a_rare_low_rating_is_no_slip():
    train, _ = unbiased(300, 200, 0.2, shape=lambda y: np.select([y > -0.5, y > -3.5], [5.0, 4.0], 1.0))
    assert 0.001 < (train["rating"] == 1).mean() < 0.01
    assert pmfkit.fit(train).summary().mean_rating == pytest.approx(train["rating"].mean())


@pytest.mark.parametrize("method", [ALS(prior="diagonal"), ALS(prior="spherical"), SGD(prior="diagonal")])
def test_the_search_goes_on_until_the_factors_come_alive(method):
    train, test = unbiased(1000, 800, 0.05, rank=5, noise=0.3)
    assert rmse(pmfkit.fit(train, method), test) < 0.55


@pytest.mark.parametrize("method", [Gibbs(), ALS()])
@pytest.mark.parametrize("sides", [["user"], ["item"], ["user", "item"]])
def test_intervals_for_strangers_are_honest(method, sides):
    train, test = unbiased(400, 300, 0.15, noise=0.3)
    result = quietly(pmfkit.evaluate, pmfkit.fit(train, method), test.with_columns(pl.col(sides) + 10**6))
    assert 0.86 < result.coverage < 0.94


@pytest.mark.parametrize("name", ["gibbs", "als"])
@pytest.mark.parametrize("stray", [3.9, 4.1])
def test_one_stray_rating_takes_no_chance_from_its_neighbours(name, stray):
    before, after = fitted(name), fitted(name).update([(1, 2, stray)])
    asked = range(10, 100), 20
    assert after.probabilities(*asked)[f"p_{stray}"].max() < 0.005
    for column, at_least in ("p_4", None), ("probability", 4):
        np.testing.assert_allclose(*(m.probabilities(*asked, at_least)[column] for m in (before, after)), atol=0.02)


@pytest.mark.parametrize(("method", "tolerance"), [(Gibbs(), 0.02), (ALS(), 0.05)])
def test_chances_follow_how_often_half_stars_are_used(method, tolerance):
    """A point estimate's scores spread wider on its training pairs, which place the edges, than on others."""

    def mostly_whole(values):
        return np.where(np.arange(len(values)) % 4, (values + 3).round(), (2 * values + 6).round() / 2).clip(1, 5)

    train, test = unbiased(400, 300, 0.2, shape=mostly_whole)
    chances = pmfkit.fit(train, method).probabilities(test["user"], test["item"]).drop("user", "item")
    shares = np.unique(test["rating"], return_counts=True)[1] / len(test)
    np.testing.assert_allclose(chances.mean().row(0), shares, atol=tolerance)
