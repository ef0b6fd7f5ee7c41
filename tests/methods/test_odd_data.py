"""Data that is far from the model's assumptions."""

import numpy as np
import polars as pl
import pytest
from support import accuracy, fitted, quietly, rmse, unbiased

import pmfkit
from pmfkit import ALS, SGD, Gibbs


@pytest.mark.parametrize("method", [ALS(prior="diagonal"), ALS(prior="spherical"), SGD(prior="diagonal")])
def test_the_search_goes_on_until_the_factors_come_alive(method):
    train, test = unbiased(1000, 800, 0.05, rank=5, noise=0.3)
    assert rmse(pmfkit.fit(train, method), test) < 0.55


@pytest.mark.parametrize("method", [Gibbs(), ALS()])
@pytest.mark.parametrize("sides", [["user"], ["item"], ["user", "item"]])
def test_intervals_for_strangers_are_honest(method, sides):
    train, test = unbiased(400, 300, 0.15, noise=0.3)
    result = quietly(accuracy, pmfkit.fit(train, method), test.with_columns(pl.col(sides) + 10**6))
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
