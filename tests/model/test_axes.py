"""The factors are shown on their principal axes."""

import numpy as np
import pytest
from support import METHODS, factors, fitted, quietly, stars

import pmfkit


@pytest.mark.parametrize("method", [METHODS["gibbs"], METHODS["als"], pmfkit.Implicit(rank=4, sweeps=30)])
def test_two_seeds_give_the_same_leading_factors(method):
    """One strong direction, and one of half its size, which are skewed so that their signs mean something."""
    rng = np.random.default_rng(0)
    users, items = rng.normal(size=(400, 2)), (rng.exponential(size=(120, 2)) - 1) * [1, 0.5]
    scores = users @ items.T + 0.3 * rng.normal(size=(400, 120))
    user, item = np.nonzero(scores > 0.5 if isinstance(method, pmfkit.Implicit) else rng.random(scores.shape) < 0.3)
    table = {"user": user, "item": item, "rating": scores[user, item]}
    first, second = (factors(quietly(pmfkit.fit, table, method, seed=seed))[1] for seed in (0, 1))
    for axis in 0, 1:
        assert np.corrcoef(first[:, axis], second[:, axis])[0, 1] > 0.98


@pytest.mark.parametrize("name", METHODS)
def test_the_axes_are_in_order_of_their_shares_and_change_no_dot_product(name):
    model = fitted(name)
    users, items = factors(model)
    variances = users.var(axis=0) * items.var(axis=0)
    shares = model.summary().factor_shares
    np.testing.assert_allclose(shares, variances / variances.sum(), atol=1e-6)
    assert list(shares) == sorted(shares, reverse=True)
    fitted_users, fitted_items = (model.fitted.factors(side)[:, :-1] for side in (0, 1))
    unit = model.fitted.likelihood.score_unit
    np.testing.assert_allclose(users @ items.T, unit * fitted_users @ fitted_items.T, atol=1e-5)


@pytest.mark.parametrize("name", ["gibbs", "als"])
def test_the_items_factors_are_uncorrelated(name):
    leading = factors(fitted(name))[1][:, :3]
    np.testing.assert_allclose(np.corrcoef(leading.T), np.eye(3), atol=1e-3)


def test_an_update_and_a_file_keep_the_axes(tmp_path):
    model = fitted("gibbs")
    model.update(stars()[1].to_frame().filter(user=7)).save(tmp_path / "model.pmf")
    before, after = (each.user_factors.filter(user=8) for each in (model, pmfkit.load(tmp_path / "model.pmf")))
    assert before.equals(after)
