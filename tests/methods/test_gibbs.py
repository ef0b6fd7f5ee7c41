"""What the default method learns, on data whose truth is known."""

import numpy as np
import polars as pl
import pytest
from support import BASE, accuracy, predictions, quietly, rmse, stars

import pmfkit
from pmfkit import Gibbs
from pmfkit.datasets import simulate
from pmfkit.inference import memory
from pmfkit.inference.gibbs.averaging import blend


@pytest.mark.parametrize("noise", [3.0, 1.0, 0.3, 0.1, 0.01, 0.001])
def test_noise_is_recovered_and_intervals_are_honest(noise):
    train, test = pmfkit.split(simulate(noise_std=noise, seed=1).ratings)
    model = pmfkit.fit(train)
    assert model.summary().noise_std == pytest.approx(noise, rel=0.05)
    assert model.summary().rank == 16 or noise < 0.01
    assert 0.88 < accuracy(model, test).coverage < 0.92


@pytest.mark.parametrize("rank", [2, 8])
def test_summary_finds_the_rank_the_prior_and_lambda(rank):
    truth = simulate(rank=rank, noise_std=0.4)
    summary = pmfkit.fit(truth.ratings).summary()
    assert summary.effective_rank == rank
    assert summary.user_prior_std == pytest.approx(truth.prior_std, rel=0.08)
    assert summary.lambda_item == pytest.approx((summary.noise_std / summary.item_prior_std) ** 2)
    assert summary.lambda_user == pytest.approx(truth.regularization, rel=0.2)
    assert summary.converged


@pytest.mark.parametrize("sweeps", [20, 40, None])
@pytest.mark.parametrize(("users", "items"), [(4, 3), (30, 4), (60, 40), (400, 5)])
def test_noise_supports_no_dimension(sweeps, users, items):
    user, item = np.divmod(np.arange(users * items), items)
    for seed in range(3):
        noise = pl.DataFrame({"user": user, "item": item, "rating": np.random.default_rng(seed).normal(size=len(user))})
        assert quietly(pmfkit.fit, noise, Gibbs(sweeps=sweeps)).summary().effective_rank == 0


@pytest.mark.parametrize(("rank", "learned"), [(2, 16), (16, 32), (36, 64)])
def test_the_rank_grows_past_what_is_in_use(rank, learned):
    train, test = pmfkit.split(simulate(300, 300, 70_000, rank=rank, noise_std=0.3).ratings)
    model = pmfkit.fit(train, Gibbs(exposure_features=False))
    assert (model.summary().rank, model.summary().effective_rank) == (learned, rank)
    assert rmse(model, test) < 0.45


@pytest.mark.parametrize(("method", "rank"), [(Gibbs(rank=5), 5), (Gibbs(sweeps=30), 32), (Gibbs(burn_in=5), 32)])
def test_the_rank_stays_where_it_is_given_or_has_no_room_to_grow(method, rank):
    assert quietly(pmfkit.fit, simulate(100, 80, 6000, rank=12).ratings, method).summary().rank == rank


@pytest.mark.parametrize("rank", [0, 3])
def test_a_learned_rank_starts_at_16_from_a_smaller_model(rank):
    data = simulate(100, 80, 6000, rank=2).ratings
    assert pmfkit.fit(data, Gibbs(), start=quietly(pmfkit.fit, data, Gibbs(rank=rank))).summary().rank == 16


def test_a_fit_resumes_and_restarts_at_the_rank_that_it_has_grown_to(tmp_path):
    def interrupt(step):
        if step.sweep == 45:
            raise KeyboardInterrupt

    data, method = simulate(100, 80, 6000, rank=14, noise_std=0.5).ratings, Gibbs(sweeps=100)
    whole = pmfkit.fit(data, method)
    with pytest.raises(KeyboardInterrupt):
        pmfkit.fit(data, method, checkpoint=tmp_path / "state", progress=interrupt)
    resumed, again = pmfkit.fit(data, method, checkpoint=tmp_path / "state"), pmfkit.fit(data, start=whole)
    assert whole.summary().rank == again.summary().rank == 32
    np.testing.assert_array_equal(resumed.item_factors, whole.item_factors)


def test_a_rank_that_would_outgrow_the_memory_is_not_taken(monkeypatch):
    def fill_memory(_):
        monkeypatch.setattr(memory, "_SURELY_FITS", 0)
        monkeypatch.setattr(memory, "available", lambda: 0)

    ratings = simulate(100, 80, 6000, rank=14, noise_std=0.5).ratings
    with pytest.warns(pmfkit.PmfkitWarning, match="stays at 16: 32 would"):
        model = pmfkit.fit(ratings, progress=fill_memory)
    assert model.summary().rank == 16
    monkeypatch.undo()
    assert pmfkit.fit(ratings, Gibbs(sweeps=60), start=model).summary().rank == 16


@pytest.mark.parametrize(("users", "items", "ratings", "rank"), [(200, 100, 20_000, 1), (1000, 500, 40_000, 4)])
def test_ratings_with_no_noise_at_all(users, items, ratings, rank):
    data = simulate(users, items, ratings, rank=rank, noise_std=0).ratings
    model = pmfkit.fit(data)
    assert model.summary().noise_std < 1e-3
    assert rmse(model, data) < 1e-3


def test_five_ratings_give_a_sane_spread():
    stds = pmfkit.fit(BASE).predict(["a", "c", "c"], ["z", "x", "z"])["std"]
    assert stds.min() > 0.7
    assert stds.max() < 3


def test_a_small_matrix_is_filled_to_near_its_noise():
    errors = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        clean = rng.standard_normal((30, 2)) @ rng.standard_normal((2, 20))
        blank = rng.random(clean.shape) < 0.4
        model = pmfkit.fit(np.where(blank, np.nan, clean + 0.1 * rng.standard_normal(clean.shape)), scale="unbounded")
        errors.append(model.predict(*np.nonzero(blank))["prediction"].to_numpy() - clean[blank])
    assert np.sqrt(np.mean(np.concatenate(errors) ** 2)) < 0.1


@pytest.mark.parametrize("size", [4, 12, 60])
def test_exposure_stands_on_small_data(size):
    """Two crowds choose from their own halves of the shelf and rate alike, so only the interactions tell them apart."""
    rng, ids = np.random.default_rng(0), range(2 * size)
    rows = [(u, i, rng.integers(1, 6)) for u in ids for i in ids if u // size == i // size and u != i]
    best = quietly(pmfkit.fit, rows).recommend(n=3)
    assert best["score"].min() > 0
    assert best.filter(pl.col("position") == 1).select(pl.col("user") == pl.col("item")).to_series().all()


def test_each_term_earns_its_place():
    """On data where people choose by taste, rate few items, and differ in how noisy they are."""
    table = simulate(4000, 300, 40_000, rank=3, noise_std=0.1).ratings.to_frame()
    rng = np.random.default_rng(0)
    noise = np.where(table["user"].to_numpy() % 2, 1.2, 0.2) * rng.standard_normal(len(table))
    train, test = pmfkit.split(table.with_columns(pl.col("rating") + noise))

    def score(**options):
        return accuracy(pmfkit.fit(train, Gibbs(rank=8, sweeps=100, **options)), test)

    full = score()
    assert full.rmse < score(exposure_features=False).rmse - 0.01
    assert full.log_loss < score(user_noise=False).log_loss - 0.05


def test_it_picks_its_own_burn_in_and_length():
    clean, noisy = (pmfkit.fit(simulate(300, 200, 20_000, noise_std=std).ratings).summary() for std in (0.002, 0.7))
    assert clean.burn_in > noisy.burn_in >= 10
    assert clean.sweeps >= clean.burn_in + 90
    fixed = pmfkit.fit(stars()[0], Gibbs(sweeps=57, burn_in=23)).summary()
    assert (fixed.sweeps, fixed.burn_in) == (57, 23)


@pytest.mark.parametrize(("sweeps", "why"), [(1, "too few|still falling"), (21, "still falling")])
def test_it_says_when_it_has_not_converged(sweeps, why):
    data = simulate(300, 200, 20_000, noise_std=0.001).ratings
    with pytest.warns(pmfkit.PmfkitWarning, match=f"not converged.*({why})"):
        model = pmfkit.fit(data, Gibbs(sweeps=sweeps))
    assert not model.summary().converged
    assert np.isfinite(predictions(model, data)).all()


def test_progress_is_a_callback_and_the_library_is_silent(capfd):
    steps = []
    model = pmfkit.fit(stars()[0], progress=steps.append)
    assert [step.sweep for step in steps] == model.history["sweep"].to_list()
    assert (steps[0].stage, steps[-1].stage, steps[-1].total) == ("burn-in", "sampling", len(steps))
    assert capfd.readouterr() == ("", "")
    pmfkit.fit(stars()[0], progress=True)
    assert "sampling" in capfd.readouterr().err


def test_blending_rotated_copies_keeps_their_product():
    rng = np.random.default_rng(0)
    old = [rng.standard_normal((count, 5), np.float32) for count in (50, 40)]
    mix = np.eye(5, dtype=np.float32)
    mix[:4, :4] = np.linalg.qr(rng.standard_normal((4, 4)))[0] * [1.2, 0.9, 1, 1.1]
    users, items = blend(old, [old[0] @ mix, old[1] @ np.linalg.inv(mix).T], 0.5, 1)
    np.testing.assert_allclose(users[:, :4] @ items[:, :4].T, old[0][:, :4] @ old[1][:, :4].T, atol=1e-3)
    np.testing.assert_allclose(users[:, 4], old[0][:, 4], atol=1e-6)


def test_ordinal_learns_uneven_stars():
    table = simulate(600, 200, 30_000, rank=3, noise_std=0.4, mean=0).ratings.to_frame()
    train, test = pmfkit.split(table.with_columns(rating=np.digitize(table["rating"], [-1.2, -1.0, 0.5, 0.7]) + 1))
    ordinal, gaussian = (pmfkit.fit(train, Gibbs(rank=8, likelihood=name)) for name in ("ordinal", "gaussian"))
    assert accuracy(ordinal, test).log_loss < min(0.7, accuracy(gaussian, test).log_loss - 0.02)
    held = test.to_frame()
    chances = quietly(ordinal.probabilities, held["user"], held["item"]).drop("user", "item")
    np.testing.assert_allclose(chances.mean().row(0), np.bincount(held["rating"].cast(int))[1:] / len(held), atol=0.02)


def test_binary_gives_calibrated_chances():
    table = simulate(600, 200, 30_000, rank=3, mean=0).ratings.to_frame()
    train, test = pmfkit.split(table.with_columns((pl.col("rating") > 0.5).cast(int)), test=0.2)
    chances = quietly(predictions, pmfkit.fit(train, Gibbs(rank=8, likelihood="binary")), test)
    for low, high in (0, 0.1), (0.1, 0.5), (0.5, 0.9), (0.9, 1):
        band = (low <= chances) & (chances < high)
        assert test.values[band].mean() == pytest.approx(chances[band].mean(), abs=0.04)
    with pytest.raises(pmfkit.PmfkitError, match="needs exactly 2 different ratings, and there are 5"):
        pmfkit.fit(BASE, Gibbs(likelihood="binary"))
