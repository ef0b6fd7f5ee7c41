"""The likelihood that is learned from the ratings: outliers, amounts, point masses and rows that lie far out."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import integrate, stats
from support import METHODS, accuracy, fitted, quietly, rmse, stars, unbiased

import pmfkit
from pmfkit import ALS, Gibbs, PmfkitError, PmfkitWarning
from pmfkit.likelihoods.base import Scores
from pmfkit.likelihoods.calibration import Calibration
from pmfkit.likelihoods.continuous import Continuous
from pmfkit.likelihoods.scale import Scale
from pmfkit.likelihoods.warp import Warp

GIBBS = Gibbs(rank=8, sweeps=100)


def as_given(table):
    """The reader would refuse a code that fills many rows."""
    return pmfkit.read_ratings(table, missing="nan")


def with_outliers(outlier, every=4000, offset=0):
    rating = pl.when(pl.row_index() % every == 9).then(outlier).otherwise(pl.col("rating") + offset)
    return as_given(stars()[0].to_frame().with_columns(rating=rating))


def shaped(shape, users=300, items=200):
    rng = np.random.default_rng(1)
    return unbiased(users, items, 0.25, shape=lambda y: shape(y, rng).astype(float))


@pytest.mark.parametrize("name", ["gibbs", "ordinal", "als", "sgd", "hinge"])
@pytest.mark.parametrize(
    ("outlier", "every", "offset"), [(999, 20_000, 0), (-1e30, 4000, 0), (99, 20, 0), (0, 20, 1000)]
)
def test_outliers_neither_sway_the_fit_nor_widen_the_scale(name, outlier, every, offset, tmp_path):
    train, test = with_outliers(outlier, every, offset), stars()[1].to_frame().with_columns(pl.col("rating") + offset)
    with pytest.warns(PmfkitWarning, match="as outliers"):
        pmfkit.fit(train, METHODS[name]).save(tmp_path / "model.pmf", lists=False)
    model = pmfkit.load(tmp_path / "model.pmf")
    result, clean = accuracy(model, test), accuracy(fitted(name), stars()[1])
    assert result.rmse < 1.03 * clean.rmse
    assert result.bias_rmse < 1.01 * clean.bias_rmse
    assert model.summary().scale == (1 + offset, 5 + offset)
    assert model.probabilities(1, 2).width == 2 + 5
    assert_frame_equal(model.outliers, train.to_frame().filter(rating=outlier))
    assert_frame_equal(model.ratings.to_frame(), train.to_frame())


def test_outliers_of_many_values_are_set_aside():
    model = quietly(pmfkit.fit, with_outliers(100 + pl.row_index() % 89, every=20), METHODS["gibbs"])
    assert rmse(model, stars()[1]) < 1.03 * rmse(fitted("gibbs"), stars()[1])
    assert model.summary().scale == (1, 5)


@pytest.mark.parametrize("count", [30, 90])
@pytest.mark.parametrize("jitter", [0, 0.001])
def test_an_outlier_in_a_small_file_is_set_aside(count, jitter):
    rows = [(n % 10, n // 10, 1 + n % 4 + jitter * n * (count > 50)) for n in range(count)]
    assert quietly(pmfkit.fit, [*rows, (10, 0, 99999)], GIBBS).outliers["rating"].to_list() == [99999]


@pytest.mark.parametrize("every", [10_000, 150])
def test_outliers_among_amounts_are_set_aside(every):
    train, _ = unbiased(150, 60, 0.4, shape=lambda y: (y + 0.5).clip(0))
    outliers = pl.when(pl.row_index() % every == 9).then(999 + pl.row_index() / 1000).otherwise("rating")
    model = quietly(pmfkit.fit, as_given(train.with_columns(rating=outliers)), GIBBS)
    assert model.outliers["rating"].min() >= 999
    assert len(model.outliers) == -(-len(train) // every)


@pytest.mark.parametrize(
    "amounts",
    [
        lambda y, rng: np.exp(0.3 * y) * (1 + rng.pareto(1.5, len(y))),
        lambda y, rng: rng.poisson(np.exp(0.6 * y - 1.5)),
        lambda y, rng: np.where(rng.random(len(y)) < 0.2, 30, np.exp(3 + 0.5 * y).round(2)),
    ],
    ids=["pareto", "rare counts", "a heap on one price"],
)
def test_a_long_tail_is_kept(amounts):
    assert quietly(pmfkit.fit, as_given(shaped(amounts, 150, 100)[0]), ALS(rank=2)).outliers.is_empty()


def test_a_code_among_counts_is_set_aside():
    train, _ = shaped(lambda y, rng: np.where(rng.random(len(y)) < 0.002, 9999, rng.poisson(np.exp(1 + 0.7 * y))))
    assert_frame_equal(
        quietly(pmfkit.fit, given := as_given(train), ALS(rank=2)).outliers, given.to_frame().filter(rating=9999)
    )


def moved_by(model, rating):
    """How far one more rating moves each prediction: a known user's after an update, and a visitor's."""
    unrated, items, liked = model.recommend(1, 1)["item"][0], model.items["item"], dict.fromkeys(range(10, 30), 4)
    before = model.predict(1, items), model.predict_for(liked, items)
    updated = quietly(model.update, [(1, unrated, rating)])
    after = updated.predict(1, items), quietly(model.predict_for, liked | {149: rating}, items)
    return np.array([new["prediction"] - old["prediction"] for new, old in zip(after, before, strict=True)])


@pytest.mark.parametrize("name", ["plain", "als"])
@pytest.mark.parametrize("outlier", [999, -999])
def test_a_later_outlier_counts_for_nothing(name, outlier):
    """These models learn nothing from who rated what, so only a rating's value can move them."""
    assert np.abs(moved_by(fitted(name), 1)).max(axis=1).min() > 0.1
    np.testing.assert_allclose(moved_by(fitted(name), outlier), 0, atol=1e-5)


@pytest.mark.parametrize("name", ["gibbs", "ordinal"])
def test_a_later_outlier_says_only_that_its_item_was_rated(name):
    model = fitted(name)
    with pytest.warns(PmfkitWarning, match="1 rating as far out as 999"):
        assert model.update([(1, 149, 999)]).summary().scale == (1, 5)
    np.testing.assert_array_equal(moved_by(model, 999), moved_by(model, -999))
    assert model.explain_for({10: 4, 11: 4, 149: 999}, 3).filter(rated_item=149)["effect"][0] == 0


@pytest.mark.parametrize(
    "options", [{"scale": (1, 1000)}, {"method": METHODS["textbook"]}, {"method": ALS(outliers=False)}]
)
def test_outliers_can_be_made_to_count(options):
    ratings = with_outliers(999)
    model = quietly(pmfkit.fit, ratings, **options)
    assert model.summary().mean_rating == pytest.approx(ratings.values.mean(dtype=float))
    assert model.outliers.is_empty()


def test_a_rare_low_rating_is_no_outlier():
    train, _ = unbiased(300, 200, 0.2, shape=lambda y: np.select([y > -0.5, y > -3.5], [5.0, 4.0], 1.0))
    assert 0.001 < (train["rating"] == 1).mean() < 0.01
    assert quietly(pmfkit.fit, train, GIBBS).summary().mean_rating == pytest.approx(train["rating"].mean())


def test_clean_stars_keep_the_plain_likelihood():
    summary = fitted("gibbs").summary()
    assert (summary.likelihood, summary.warp, summary.outliers) == ("gaussian", 1, 0)


AMOUNTS = {
    "lognormal": (lambda y, rng: np.exp(0.8 * y), "log warp"),
    "zeros": (lambda y, rng: (y - 0.5).clip(0), "censored at 0"),
    "spending": (lambda y, rng: np.exp(3 + 0.6 * y) * (y + rng.normal(size=len(y)) > 0.5), "censored at 0"),
    "counts": (lambda y, rng: rng.poisson(np.exp(1 + 0.7 * y)), "warp"),
}


@pytest.mark.parametrize("method", [GIBBS, ALS(rank=8)], ids=["gibbs", "als"])
@pytest.mark.parametrize("name", AMOUNTS)
def test_amounts_are_predicted_in_their_own_units_and_add_up(name, method, tmp_path):
    train, test = shaped(AMOUNTS[name][0], users=600)
    quietly(pmfkit.fit, train, method).save(tmp_path / "model.pmf", lists=False)
    model = pmfkit.load(tmp_path / "model.pmf")
    result, table = accuracy(model, test), model.predict(test["user"], test["item"])
    assert result.rmse < 0.9 * result.mean_rmse
    tolerance = 0.08 if name == "lognormal" and method is not GIBBS else 0.05
    assert table["prediction"].sum() == pytest.approx(test["rating"].sum(), rel=tolerance)
    assert (model.summary().scale, model.summary().outliers) == ((0, np.inf), 0)
    assert table["low"].min() >= 0
    if method is GIBBS:
        assert AMOUNTS[name][1] in model.summary().likelihood
        assert 0.87 < result.coverage < 0.97  # An interval that starts at a point mass holds all of it.


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_amounts_that_are_all_noise_are_predicted_by_their_mean(seed):
    amounts = np.random.default_rng(seed).lognormal(0, 1.2, (80, 60))
    found = quietly(pmfkit.fit, amounts, ALS(rank=4)).predict(*np.indices((80, 60)).reshape(2, -1))["prediction"]
    assert found.mean() == pytest.approx(amounts.mean(), rel=0.04)
    assert found.std() < 0.1 * amounts.mean()


@pytest.mark.parametrize("name", ["lognormal", "zeros"])
def test_visitors_and_updates_follow_the_likelihood(name):
    train, test = shaped(AMOUNTS[name][0])
    late = pl.col("user") % 10 == 0
    method = Gibbs(rank=8, sweeps=60, heavy_tails=True, censoring=True, warp=0 if name == "lognormal" else 1)
    whole, model = (quietly(pmfkit.fit, part, method) for part in (train, train.filter(~late)))
    test, updated = test.filter(late), model.update(train.filter(late))
    # One large amount would be most of a squared error.
    after, refit = (
        (m.predict(test["user"], test["item"])["prediction"] - test["rating"]).abs() for m in (updated, whole)
    )
    assert after.mean() < 1.1 * refit.mean()
    visitor = model.predict_for(dict(train.filter(user=10).select("item", "rating").iter_rows()), range(200))
    assert np.corrcoef(visitor["prediction"], whole.predict(10, range(200))["prediction"])[0, 1] > 0.95


def test_a_record_amount_is_not_held_to_the_training_range():
    shops, products = np.exp(np.random.default_rng(0).standard_normal((2, 100)))
    table = np.outer(shops, products) * np.random.default_rng(1).lognormal(0, 0.02, (100, 100))
    record, place = table.max(), np.unravel_index(table.argmax(), table.shape)
    table[place] = np.nan
    found = pmfkit.fit(table, GIBBS).predict(*place, level=0.99).row(0, named=True)
    assert found["low"] < np.nanmax(table) < record < found["high"]
    assert found["prediction"] == pytest.approx(record, rel=0.06)


def test_a_skewed_matrix_with_no_noise_is_recovered():
    shops, products = np.exp(0.8 * np.random.default_rng(0).standard_normal((2, 300, 2)))
    train, test = (
        part.with_columns(rating=(shops[part["user"]] * products[part["item"]]).sum(axis=1))
        for part in unbiased(300, 200, 0.2)
    )
    model = pmfkit.fit(train)
    assert model.summary().warp == 1
    assert rmse(model, test) < 1e-4 * test["rating"].std()


def test_contaminated_noise_costs_little():
    train, test = unbiased(300, 200, 0.2, noise=0.3)
    wild = np.random.default_rng(1).normal(0, 10, len(train)) * (np.arange(len(train)) % 20 == 0)
    clean, spoiled = (quietly(pmfkit.fit, train.with_columns(pl.col("rating") + e), GIBBS) for e in (0, wild))
    assert rmse(spoiled, test) < 1.04 * rmse(clean, test)


@pytest.mark.parametrize("side", ["user", "item"])
@pytest.mark.parametrize("distance", [30, 200])
def test_a_row_far_from_the_rest_is_predicted_within_its_interval(side, distance):
    train, test = (
        part.with_columns(pl.col("rating") + distance * 1.1 * (pl.col(side) == 7)) for part in unbiased(300, 200, 0.2)
    )
    model, far = pmfkit.fit(train, GIBBS), test.filter(pl.col(side) == 7)
    assert model.summary().heavy_tailed_prior
    assert accuracy(model, far, level=0.99).coverage == 1
    assert rmse(model, far) < 1.5
    assert accuracy(model, test.filter(pl.col(side) != 7)).rmse < 0.6


@pytest.mark.parametrize("seed", range(4))
def test_a_row_with_a_course_of_its_own_is_not_written_off_as_noise(seed):
    rng, years = np.random.default_rng(seed), np.linspace(0, 1, 12)
    logs = rng.uniform(6, 9, (140, 1)) + rng.uniform(0, 2, (140, 1)) * years + rng.normal(0, 0.1, (140, 12)).cumsum(1)
    logs[0] = 11.7 - 1.5 * np.sin(2 * years)
    amounts = np.exp(logs)
    amounts[1:][rng.random((139, 12)) < 0.2] = amounts[0, 3] = np.nan
    model = quietly(
        pmfkit.fit, amounts, Gibbs(warp=1, heavy_tails=True, outliers=False, exposure_features=False), seed=seed
    )
    assert 0.7 < model.predict(0, 3)["prediction"].item() / np.exp(logs[0, 3]) < 1.5


def test_a_far_visitor_is_believed():
    train, _ = unbiased(300, 200, 0.2)
    found = pmfkit.fit(train, GIBBS).predict_for(dict.fromkeys(range(30), 35.0), range(30, 60))
    assert found["prediction"].mean() == pytest.approx(35, abs=1)


@pytest.mark.parametrize(
    "shape",
    [lambda y: (y > 1.5) * 1.0, lambda y: (y - 1.3).clip(0), lambda y: y - y.clip(-1.3, 1.3)],
    ids=["flags", "zeros", "middle"],
)
def test_ratings_with_a_point_mass(shape):
    train, test = unbiased(300, 200, 0.2, shape=shape)
    result = accuracy(quietly(pmfkit.fit, train), test)
    assert result.rmse < 0.9 * result.bias_rmse
    assert 0.88 < result.coverage < 0.98


def test_near_certainty_comes_true_on_stars_with_a_point_mass_at_the_top():
    train, test = unbiased(600, 300, 0.15, shape=lambda y: (y + 5.9).round().clip(1, 5))
    sure = quietly(pmfkit.fit, train).probabilities(test["user"], test["item"])["p_5"] > 0.99
    assert sure.mean() > 0.2
    assert (test.filter(sure)["rating"] == 5).mean() > 0.99


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"warp": 0.5, "heavy_tails": False}, "gaussian, after a power warp of 0.5, censored at 0"),
        ({"warp": 1, "censoring": False, "heavy_tails": True}, "heavy-tailed"),
        ({"warp": 1, "censoring": False, "heavy_tails": False}, "gaussian"),
    ],
)
def test_each_choice_can_be_set_by_hand(options, words):
    method = Gibbs(rank=3, sweeps=12, heavy_tailed_prior=True, outliers=False, **options)
    summary = quietly(pmfkit.fit, shaped(AMOUNTS["spending"][0])[0], method).summary()
    assert (summary.likelihood, summary.heavy_tailed_prior) == (words, True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Gibbs(warp=2), "a power from 0"),
        (lambda: Gibbs(likelihood="ordinal", warp=0), "not supported with likelihood='ordinal'"),
        (lambda: pmfkit.SGD(loss="hinge", warp=0.5), "not supported with the hinge"),
        (lambda: pmfkit.fit(unbiased(30, 20, 0.5)[0], Gibbs(warp=0)), "needs ratings of 0 or more"),
        (lambda: pmfkit.fit([(1, 1, 0), (1, 2, 0)], Gibbs(warp=0.5)), "some above 0, and these run from 0 to 0"),
    ],
)
def test_choices_that_cannot_be_met_are_refused(call, message):
    with pytest.raises(PmfkitError, match=message):
        call()


LIKELIHOODS = {
    "stretched": Continuous(Scale(center=3, unit=2), calibration=Calibration(spread=1.3, width=1.3, kurtosis=0.8)),
    "log": Continuous(Scale(center=1, unit=0.7, warp=Warp(0), limits=(0.5, np.inf)), (0.0, np.inf)),
    "root": Continuous(Scale(center=1, warp=Warp(0.5), limits=(0.1, 6.0)), (0.0, 7.0)),
    "downward": Continuous(
        Scale(center=-1, unit=0.5, warp=Warp(0, 6, -1, (0.5, 9)), limits=(-np.inf, 5)), (-np.inf, 5.2)
    ),
    "tails": Continuous(Scale(limits=(-0.5, np.inf)), (-1.0, np.inf), shares=np.array([0.8, 0.15, 0.04, 0.01])),
}


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_moments_quantiles_chances_and_densities_are_of_one_distribution(name):
    likelihood = LIKELIHOODS[name]
    scores = Scores(np.array([-0.4, 0.9]), np.array([0.6, 1.1]), np.zeros(2, int), np.array([0.6, 0.3]))
    drawn = likelihood.ratings_at(scores, stats.norm.ppf((np.arange(200_000) + 0.5) / 200_000))
    np.testing.assert_allclose(likelihood.moments(scores), [drawn.mean(axis=1), drawn.std(axis=1)], rtol=0.01)
    ratings = np.linspace(0.8, 4, 401)
    below = likelihood.cdf(scores, ratings[[0, -1]])
    np.testing.assert_allclose(below, (drawn[:, :, None] < ratings[[0, -1]]).mean(axis=1), atol=0.002)
    densities = np.exp([likelihood.log_densities(scores, np.full(2, rating)) for rating in ratings])
    np.testing.assert_allclose(integrate.simpson(densities, x=ratings, axis=0), np.diff(below)[:, 0], rtol=0.001)


def test_columns_in_different_units_are_sent_to_complete():
    table = (5 + np.random.default_rng(0).standard_normal((200, 5))) * [1, 0.01, 3, 500, 20]
    with pytest.warns(PmfkitWarning, match=r"different units.*pmfkit\.complete"):
        pmfkit.fit(table, Gibbs(rank=2, sweeps=100, warp=1, heavy_tails=False))


ODD_VALUES = {
    "flags": lambda y, rng: y > 1,
    "two far values": lambda y, rng: 1e6 * (y > 0),
    "one other": lambda y, rng: np.arange(len(y)) == len(y) - 1,
    "both ends": lambda y, rng: y.clip(-0.5, 0.5),
    "a ceiling": lambda y, rng: np.exp(y).clip(max=2),
    "tiny": lambda y, rng: 1e-30 * np.exp(y),
    "huge": lambda y, rng: 1e60 * np.exp(y),
    "refunds": lambda y, rng: np.where(np.arange(len(y)) % 200, np.exp(y), -1),
    "negative skew": lambda y, rng: -np.exp(y),
}


@pytest.mark.parametrize(
    "method", [Gibbs(rank=2, sweeps=20), Gibbs(rank=2, sweeps=20, likelihood="gaussian"), ALS(rank=2)]
)
@pytest.mark.parametrize("name", ODD_VALUES)
def test_odd_values_are_fitted_saved_and_updated(name, method, tmp_path):
    train, test = shaped(ODD_VALUES[name], users=60, items=40)
    quietly(pmfkit.fit, pmfkit.read_ratings(train, missing="nan", implicit=False), method).save(tmp_path / "model.pmf")
    model = quietly(
        pmfkit.load(tmp_path / "model.pmf").update, pmfkit.read_ratings(test, missing="nan", implicit=False)
    )
    table = model.predict(train["user"], train["item"])
    assert np.isfinite(table.select("prediction", "std", "low", "high").to_numpy()).all()
    assert rmse(model, train) < 1.1 * train["rating"].std()
