"""Joint draws from the posterior, intervals of the mean, and several chains."""

import numpy as np
import polars as pl
import pytest
from support import fitted, quietly, rmse, stars, unbiased

import pmfkit
from pmfkit import Gibbs, PmfkitError
from pmfkit.cli import run
from pmfkit.datasets import simulate
from pmfkit.inference.gibbs import diagnostics


@pytest.fixture(scope="module")
def known():
    """A model of sparse ratings, held-out ones, and their true means."""
    truth = simulate(3000, 1200, 50_000, rank=3, noise_std=0.4)
    train, test = pmfkit.split(truth.ratings, test=0.2)
    table = test.to_frame()
    users, items = table["user"].to_numpy(), table["item"].to_numpy()
    means = (truth.user_factors[users] * truth.item_factors[items]).sum(axis=1)
    means += truth.user_biases[users] + truth.item_biases[items]
    table = table.with_columns(mean=means + (table["rating"].to_numpy() - means).mean())
    return pmfkit.fit(train, Gibbs(rank=8)), table


@pytest.mark.parametrize("noise", [True, False])
def test_draws_have_the_moments_of_the_predictions_and_are_all_different(known, noise):
    model, pairs = known[0], known[1].sample(300, seed=0).select("user", "item")
    drawn, table = model.draws(*pairs, n=400, noise=noise), model.predict(*pairs, noise=noise)
    assert np.linalg.matrix_rank(drawn - drawn.mean(axis=0)) == 300
    assert np.abs((drawn.mean(axis=0) - table["prediction"].to_numpy()) / drawn.std(axis=0)).mean() < 0.15
    assert drawn.std(axis=0).mean() == pytest.approx(table["std"].mean(), rel=0.06)
    assert np.array_equal(model.draws(1, 2, n=3), model.draws(1, 2, n=3))
    assert not np.array_equal(model.draws(1, 2, n=3), model.draws(1, 2, n=3, seed=1))


def test_the_interval_of_the_mean_holds_the_true_mean(known):
    model, test = known
    table = model.predict(test["user"], test["item"], noise=False)
    assert 0.87 < test["mean"].is_between(table["low"], table["high"]).mean() < 0.94


def test_the_interval_of_a_sum_holds_the_true_sum(known):
    model, test = known
    fives = test.filter(pl.len().over("user") >= 5).group_by("user", maintain_order=True).head(5)
    sums = model.draws(fives["user"], fives["item"], n=200).reshape(200, -1, 5).sum(axis=2)
    true, (low, high) = fives["rating"].to_numpy().reshape(-1, 5).sum(axis=1), np.quantile(sums, [0.05, 0.95], axis=0)
    assert 0.86 < np.mean((low <= true) & (true <= high)) < 0.94


def test_each_new_id_has_draws_of_its_own(known):
    item = known[0].items.sort("ratings")["item"][-1]
    drawn = known[0].draws(["a", "a", "b", 1], item, n=1500, noise=False)
    np.testing.assert_array_equal(drawn[:, 0], drawn[:, 1])
    assert abs(np.corrcoef(drawn[:, 0], drawn[:, 2])[0, 1]) < 0.2
    assert drawn[:, 0].std() == pytest.approx(known[0].predict(["a", 1], item, noise=False)["std"][0], rel=0.1)


def test_draws_follow_an_update():
    heavy = int(np.diff(stars()[0].offsets).argmax())
    model, item = fitted("gibbs"), fitted("gibbs").recommend(heavy, n=1)["item"][0]
    newer = model.update(pl.DataFrame({"user": [heavy], "item": item, "rating": 1, "weight": 50}))
    before, after = (each.predict(heavy, item)["prediction"][0] for each in (model, newer))
    assert after < before - 0.5
    assert newer.draws(heavy, item, n=300, noise=False).mean() == pytest.approx(after, abs=0.3 * (before - after))


def test_draws_are_possible_ratings():
    assert set(fitted("ordinal").draws(7, range(50)).ravel()) == {1, 2, 3, 4, 5}
    train, test = unbiased(300, 200, 0.2, shape=lambda y: np.exp(y) * (y > -0.5))
    model = quietly(pmfkit.fit, train, Gibbs(rank=5, sweeps=100))
    drawn = model.draws(test["user"], test["item"], n=40)
    assert (drawn == 0).mean() == pytest.approx((test["rating"] == 0).mean(), abs=0.03)
    assert drawn.mean() == pytest.approx(test["rating"].mean(), rel=0.1)


def test_a_point_estimate_has_no_posterior():
    for ask in lambda m: m.draws(1, 2), lambda m: m.predict(1, 2, noise=False), lambda m: m.trace:
        with pytest.raises(PmfkitError, match="Gibbs"):
            ask(fitted("als"))
    assert fitted("als").summary().r_hat is None


def test_chains_that_agree_are_pooled(tmp_path):
    pmfkit.fit(stars()[0], Gibbs(rank=5, chains=4)).save(tmp_path / "model.pmf")
    model = pmfkit.load(tmp_path / "model.pmf")
    summary, result = model.summary(), pmfkit.evaluate(model, stars()[1])
    assert 1 <= summary.r_hat < 1.05
    assert summary.effective_sample_size > 100
    assert model.trace["score"].shape == (4, summary.sweeps - summary.burn_in, 32)
    assert model.trace["noise_std"].mean() == pytest.approx(summary.noise_std, rel=0.1)
    assert result.rmse < rmse(fitted("gibbs"), stars()[1]) + 0.002
    assert 0.88 < result.coverage < 0.92
    liked = dict(stars()[0].to_frame().filter(user=7).select("item", "rating").iter_rows())
    visitor, own = model.predict_for(liked, range(99), noise=False), model.predict(7, range(99), noise=False)
    assert visitor["std"].mean() == pytest.approx(own["std"].mean(), rel=0.3)


def test_the_diagnostics_know_a_slow_chain_and_chains_that_disagree():
    rng, trace = np.random.default_rng(0), np.zeros((4, 5000, 1))
    for step in range(1, 5000):
        trace[:, step] = 0.8 * trace[:, step - 1] + rng.standard_normal((4, 1))
    assert diagnostics.effective_sample_size(trace) == pytest.approx(20_000 * 0.2 / 1.8, rel=0.15)
    assert diagnostics.r_hat(trace) < 1.01
    trace[0] += 3
    assert diagnostics.r_hat(trace) > 1.2


def test_the_command(tmp_path, capsys):
    fitted("gibbs").save(path := str(tmp_path / "model.pmf"))
    assert run(["draws", path, "--user", "1", "--item", "2", "--item", "3", "-n", "4", "--no-noise"]) == 0
    table = pl.read_csv(capsys.readouterr().out.encode())
    assert table.columns == ["draw", "user", "item", "rating"]
    np.testing.assert_allclose(table["rating"], fitted("gibbs").draws(1, [2, 3], n=4, noise=False).ravel())
