"""Data that is far from the model's assumptions."""

import numpy as np
import polars as pl
import pytest
from support import quietly, rmse, unbiased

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


def test_wild_values_get_a_warning_and_do_not_wreck_the_fit():
    train, test = unbiased(300, 200, 0.2, shape=lambda y: np.exp(1.5 * y))
    with pytest.warns(pmfkit.PmfkitWarning, match="fit their logarithms"):
        model = pmfkit.fit(train)
    assert rmse(model, test) < 1.3 * test["rating"].std()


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
