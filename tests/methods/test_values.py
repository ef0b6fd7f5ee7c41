"""Values as they come: changes that mean nothing, price tiers, ceilings, limits of detection and replicates."""

import functools

import numpy as np
import polars as pl
import pytest
from support import quietly, rmse, unbiased

import pmfkit
from pmfkit import ALS, Gibbs, PmfkitError
from pmfkit.data.straight_lining import straight_liners
from pmfkit.likelihoods.outliers import usual_range, usual_range_of

GIBBS = Gibbs(rank=6, sweeps=60)
TIERS = np.array([5.0, 10, 20, 25, 50, 100, 250, 500])
KINDS = {
    "amounts": lambda y: np.exp(0.5 * y),
    "zeros": lambda y: y.clip(0),
    "tiers": lambda y: TIERS[np.digitize(y, [-1, -0.3, 0.2, 0.6, 1.1, 1.6, 2.1])],
    "stars": lambda y: (3.2 + 0.8 * y).round().clip(1, 5),
}


def fit(table, method=GIBBS, **reading):
    return quietly(pmfkit.fit, pmfkit.read_ratings(table, missing="nan", implicit=False, **reading), method)


@functools.cache
def split_of(kind):
    return unbiased(200, 100, 0.4, shape=KINDS[kind])


@functools.cache
def model_of(kind):
    return fit(split_of(kind)[0])


def predicted(model, test, level=0.9):
    return model.predict(test["user"], test["item"], level)


def coverage(model, test, level=0.9):
    found = predicted(model, test, level)
    return test["rating"].is_between(found["low"], found["high"]).mean()


@pytest.mark.parametrize(("kind", "factor", "shift"), [("amounts", 1, -1.2), *((kind, -1e4, 3e6) for kind in KINDS)])
def test_a_shift_a_sign_or_a_unit_changes_next_to_nothing(kind, factor, shift):
    train, test = (part.with_columns(pl.col("rating") * factor + shift) for part in split_of(kind))
    assert rmse(fit(train), test) / abs(factor) == pytest.approx(rmse(model_of(kind), split_of(kind)[1]), rel=0.03)


@pytest.mark.parametrize("kind", KINDS)
def test_a_little_jitter_changes_next_to_nothing(kind):
    train, test = split_of(kind)
    jitter = 0.001 * train["rating"].std() * np.random.default_rng(0).standard_normal(len(train))
    model = fit(train.with_columns(pl.col("rating") + jitter))
    assert rmse(model, test) == pytest.approx(rmse(model_of(kind), test), rel=0.03)


def test_the_top_tiers_of_a_price_list_count():
    model, (train, test) = model_of("tiers"), split_of("tiers")
    assert model.outliers.is_empty()
    assert predicted(model, test)["prediction"].mean() == pytest.approx(train["rating"].mean(), rel=0.05)


def test_a_top_tier_that_many_share_counts_though_nothing_foresees_it():
    prices = np.random.default_rng(0).choice([9.0, 29, 99, 999], 5000, p=[0.5, 0.3, 0.18, 0.02])
    assert usual_range(prices)[1] > 999


def test_a_long_tail_of_very_many_values_has_no_outliers():
    values = 1 + np.random.default_rng(0).pareto(1.2, (2000, 1000))
    assert usual_range_of(pmfkit.read_ratings(values).by_user)[1] > values.max()


def sparse_stars():
    train, test = unbiased(500, 300, 0.04, shape=KINDS["stars"])
    account = pl.DataFrame({"user": 999, "item": train["item"].unique().sort(), "rating": 5.0}).cast(train.schema)
    return train, account, test


@pytest.mark.parametrize("method", [GIBBS, ALS(rank=3)], ids=["gibbs", "als"])
@pytest.mark.parametrize("others", [0, 5], ids=["always", "nearly always"])
def test_an_account_that_repeats_one_rating_has_no_effect_on_others(method, others):
    train, account, test = sparse_stars()
    account = account.with_columns(
        rating=pl.when(pl.row_index() % 50 == 9, pl.row_index() < 50 * others).then(2.0).otherwise(5.0)
    )
    clean, model = fit(train, method), fit(pl.concat([train, account]), method)
    assert rmse(model, test) == pytest.approx(rmse(clean, test), rel=0.01)
    assert coverage(model, test) == pytest.approx(coverage(clean, test), abs=0.02)
    assert model.predict(999, account["item"])["prediction"].mean() > 4.5
    assert len(model.ratings) == len(train) + len(account)


def test_such_an_account_does_little_harm_in_an_update():
    train, account, test = sparse_stars()
    clean = fit(train)
    assert rmse(clean.update(account), test) < 1.03 * rmse(clean, test)


def test_many_rows_of_zeros_are_no_straight_liners():
    table = np.random.default_rng(0).poisson(3.0, (200, 60)).astype(float)
    table[0] = 0
    assert straight_liners(pmfkit.read_ratings(table, missing="nan", implicit=False).by_user).tolist() == [0]
    table[:40] = 0
    assert straight_liners(pmfkit.read_ratings(table, missing="nan", implicit=False).by_user).tolist() == []


def test_one_more_rating_on_the_commonest_star_makes_no_jump():
    train, test = unbiased(200, 100, 0.4, shape=lambda y: y)
    order = train["rating"].rank("ordinal").to_numpy() / len(train)
    edges = [0.05, 0.15, 0.3, 0.8]
    half = train.with_columns(rating=1.0 + np.digitize(order, edges, right=True))
    more = train.with_columns(rating=1.0 + np.digitize(order, np.add(edges, [0, 0, 0, 1.5 / len(train)]), right=True))
    assert (more["rating"] == 4).sum() > len(train) / 2 >= (half["rating"] == 4).sum()
    before, after = (
        predicted(fit(table), test).select("prediction", "low", "high").to_numpy() for table in (half, more)
    )
    assert np.abs(after - before).mean() < 0.05


def test_a_row_that_strays_has_a_sane_mean_through_a_log():
    model = fit(split_of("amounts")[0], Gibbs(rank=3, sweeps=20, warp=0, heavy_tails=False))
    usual = model.predict(0, 1)["prediction"].item()
    model.fitted.rating_model.rows[0].draws[0] *= 100
    found = model.predict(0, 1).row(0, named=True)
    assert found["high"] > 100 * usual
    assert found["prediction"] < 2 * usual


@pytest.mark.parametrize("options", [{}, {"censoring": False}, {"censoring": True, "heavy_tails": True}])
def test_a_ceiling_does_not_hold_for_someone_who_has_passed_it(options, tmp_path):
    train, test = unbiased(200, 100, 0.4, shape=lambda y: (72 + 8 * y).clip(max=80))
    model = fit(train, Gibbs(rank=6, sweeps=60, **options))
    given = dict(enumerate(100 + np.random.default_rng(0).normal(0, 2, 30)))
    quietly(model.update, [(999, *entry) for entry in given.items()]).save(tmp_path / "model.pmf", lists=False)
    updated = pmfkit.load(tmp_path / "model.pmf")
    for found in model.predict_for(given, range(30, 100)), updated.predict(999, range(30, 100)):
        assert found["prediction"].mean() == pytest.approx(100, abs=2)
        assert found["high"].mean() > 100
    if "censored" in model.summary().likelihood:  # The ceiling still holds for everyone else.
        assert predicted(updated, test)["high"].max() == 80


def test_intervals_hold_where_two_blocks_differ_a_hundredfold():
    in_block = pl.when(pl.col("user") < 100).then(100).otherwise(1)
    train, test = (part.with_columns(pl.col("rating") * in_block) for part in unbiased(200, 100, 0.4))
    model = fit(train, Gibbs())
    assert 0.86 < coverage(model, test) < 0.94


def with_limits(table, limits):
    """Each item's values under its limit become text such as "<0.4"."""
    limit = pl.lit(pl.Series(limits[table["item"]]))
    text = (
        pl.when(pl.col("rating") < limit).then("<" + limit.cast(pl.String)).otherwise(pl.col("rating").cast(pl.String))
    )
    return table.with_columns(rating=text)


@pytest.mark.parametrize("shape", [lambda y: y, KINDS["amounts"]], ids=["gaussian", "amounts"])
def test_a_fifth_of_the_values_under_limits_costs_little(shape):
    train, test = unbiased(200, 100, 0.4, shape=shape)
    limits = np.quantile(train["rating"], np.random.default_rng(0).uniform(0, 0.4, 100)).round(2)
    censored = pmfkit.read_ratings(with_limits(train, limits))
    assert np.mean(censored.bounds != 0) == pytest.approx(0.2, abs=0.03)
    model = quietly(pmfkit.fit, censored, GIBBS)
    assert rmse(model, test) < 1.1 * rmse(fit(train), test)
    assert 0.86 < coverage(model, test) < 0.94
    # Values under their limits are predicted there.
    under = test.filter(pl.col("rating") < pl.Series(limits[test["item"]]))
    assert (predicted(model, under)["prediction"] < limits[under["item"]]).mean() > 0.55


@pytest.mark.parametrize("method", [GIBBS, ALS(rank=3)], ids=["gibbs", "als"])
def test_bounds_reach_visitors_and_updates(method):
    train, _ = unbiased(200, 100, 0.4, shape=lambda y: y)
    model = fit(train.with_columns(pl.col("rating") + pl.col("user") % 7 - 3), method)

    def mean_after(text):
        visitor = model.predict_for(dict.fromkeys(range(20), text), range(20, 100))
        updated = model.update([(999, item, text) for item in range(20)]).predict(999, range(20, 100))
        return np.array([visitor["prediction"].mean(), updated["prediction"].mean()])

    assert (mean_after("<-1") < mean_after(-1.0) - 0.3).all()
    assert (mean_after(">1") > mean_after(1.0) + 0.3).all()


def test_a_point_estimate_is_not_fitted_to_bounds():
    with pytest.raises(PmfkitError, match="they need Gibbs"):
        pmfkit.fit([(1, 1, "<1"), (1, 2, "2"), (2, 1, "3")], ALS())


@pytest.mark.parametrize("method", [GIBBS, ALS(rank=3)], ids=["gibbs", "als"])
@pytest.mark.parametrize("shared", [0.01, 0.4], ids=["independent", "correlated"])
def test_an_interval_from_replicates_is_for_one_more_measurement(method, shared):
    rng = np.random.default_rng(0)
    train, test = unbiased(200, 100, 0.4, noise=shared)
    train = train[np.repeat(np.arange(len(train)), rng.integers(1, 8, len(train)))]
    train, test = (part.with_columns(pl.col("rating") + rng.normal(0, 0.5, len(part))) for part in (train, test))
    model = fit(train, method, duplicates="mean")
    assert 0.87 < coverage(model, test) < 0.93
    correlation = shared**2 / (shared**2 + 0.5**2)
    assert model.fitted.scale.replicates.correlation == pytest.approx(correlation, abs=0.08)


def test_a_cell_counts_for_its_measurements():
    rng = np.random.default_rng(0)
    train, test = unbiased(200, 100, 0.4, noise=0.01)
    train = train[np.repeat(np.arange(len(train)), rng.choice([1, 16], len(train)))]
    train = train.with_columns(pl.col("rating") + rng.normal(0, 1, len(train)))
    means = train.group_by("user", "item").agg(pl.col("rating").mean())
    assert rmse(fit(train, duplicates="mean"), test) < 0.7 * rmse(fit(means), test)


@pytest.mark.parametrize("spread", [1.5, 3])
def test_the_small_values_of_a_wide_lognormal_are_no_point_mass(spread):
    train, test = unbiased(200, 100, 0.4, shape=lambda y: np.exp(spread * y))
    model = fit(train, Gibbs(rank=4, sweeps=40, warp=0, heavy_tails=False))
    assert "censored" not in model.summary().likelihood
    assert 0.86 < coverage(model, test) < 0.94


def test_jittered_zeros_are_covered_and_their_ends_stay_private(tmp_path):
    rng = np.random.default_rng(0)
    train, test = (part.with_columns(pl.col("rating") + rng.normal(0, 5e-4, len(part))) for part in split_of("zeros"))
    model = fit(train, Gibbs(rank=4, sweeps=40, warp=1, censoring=True, heavy_tails=False))
    assert "censored" in model.summary().likelihood
    assert coverage(model, test) > 0.88
    model.save(tmp_path / "model.pmf", users=False)
    assert pmfkit.load(tmp_path / "model.pmf").summary().scale[0] < train["rating"].min() == model.summary().scale[0]


def test_one_strange_rating_does_not_open_the_scale():
    train, _ = split_of("stars")
    model = fit(pl.concat([train, pl.DataFrame({"user": 0, "item": 777, "rating": 999.0}).cast(train.schema)]))
    for found in model.predict(range(200), 777), model.predict_for({0: 0}, range(100)):
        assert 1 <= found["low"].min() < found["high"].max() <= 5


def test_a_given_scale_holds_beyond_a_ceiling():
    train, _ = unbiased(200, 100, 0.4, shape=lambda y: (72 + 8 * y).clip(max=80))
    model = quietly(pmfkit.fit, train, Gibbs(rank=4, sweeps=20, censoring=True, warp=1), scale=(0, 100))
    found = model.predict_for(dict.fromkeys(range(30), 99), range(30, 100))
    assert found["prediction"].mean() > 90
    assert found["high"].max() == 100


@pytest.mark.parametrize("slip", [10, 55, 99])
def test_a_slip_among_a_few_stars_is_an_outlier(slip):
    assert usual_range(np.append(np.repeat([1, 2, 3, 4, 5], [2, 3, 8, 10, 7]), slip).astype(float))[1] < slip


def test_a_far_bound_counts_and_does_little_harm():
    train, test = unbiased(200, 100, 0.4)
    text = pl.when(pl.row_index() == 0).then(pl.lit(">10000")).otherwise(pl.col("rating").cast(pl.String))
    method = Gibbs(rank=4, sweeps=30, heavy_tails=False)
    model = fit(train.with_columns(rating=text), method)
    assert rmse(model, test) < 1.03 * rmse(fit(train, method), test)
    updated = model.update([(999, item, ">10000") for item in range(20)])
    assert updated.outliers.is_empty()
    for found in updated.predict(999, range(20, 100)), model.predict_for(dict.fromkeys(range(20), ">10000"), [50]):
        assert found["prediction"].mean() > 3


def test_means_of_replicates_add_up_through_a_warp():
    rng = np.random.default_rng(0)
    train, test = unbiased(200, 100, 0.4, noise=0.01, shape=KINDS["amounts"])
    train = train[np.repeat(np.arange(len(train)), 6)]
    train = train.with_columns(pl.col("rating") * rng.lognormal(-0.32, 0.8, len(train)))
    model = fit(train, Gibbs(rank=4, sweeps=40, warp=0, heavy_tails=False), duplicates="mean")
    assert predicted(model, test)["prediction"].sum() == pytest.approx(test["rating"].sum(), rel=0.06)


def test_a_point_estimate_gets_a_warp_where_rows_differ_widely_in_size():
    rng, years = np.random.default_rng(0), np.linspace(0, 1, 12)
    table = np.exp(1.7 * rng.normal(size=(140, 1)) + rng.uniform(0, 1.5, (140, 1)) * years)
    assert fit(table * rng.lognormal(0, 0.01, table.shape), ALS(rank=4)).summary().warp < 1
