"""ALS and SGD against the objective that they state."""

import dataclasses

import cvxpy
import numpy as np
import polars as pl
import pytest
from support import BASE, factors, fitted, predictions, quietly, rmse, stars

import pmfkit
from pmfkit import ALS, SGD, Gibbs, PmfkitError
from pmfkit.datasets import simulate


def objective(model, ratings, lambdas):
    """E and its gradients, in the units of the ratings."""
    users, items = factors(model)
    errors = np.zeros((len(users), len(items)))
    errors[ratings.user_index, ratings.item_index] = (
        ratings.values - (users @ items.T)[ratings.user_index, ratings.item_index]
    )
    value = ((errors**2).sum() + (lambdas[0] * users**2).sum() + (lambdas[1] * items**2).sum()) / 2
    return value, (lambdas[0] * users - errors @ items, lambdas[1] * items - errors.T @ users)


def test_als_reaches_a_point_where_the_gradient_vanishes():
    train, lambdas = stars()[0], (4.0, 9.0)
    model = pmfkit.fit(train, ALS(rank=4, regularization=lambdas, sweeps=400, biases=False))
    value, gradients = objective(model, train, lambdas)
    for gradient, table, penalty in zip(gradients, factors(model), lambdas, strict=True):
        assert np.linalg.norm(gradient) < 1e-3 * penalty * np.linalg.norm(table)
    assert model.history["objective"][-1] == pytest.approx(value, rel=1e-4)
    assert (model.summary().lambda_user, model.summary().lambda_item) == pytest.approx(lambdas)
    assert model.summary().offset == 0
    assert not model.user_factors["bias"].abs().sum()


def test_nonnegative_factors_meet_the_optimality_conditions():
    train, lambdas = stars()[0], (2.0, 3.0)
    model = pmfkit.fit(train, ALS(rank=5, regularization=lambdas, sweeps=500, biases=False, nonnegative=True))
    for gradient, table in zip(objective(model, train, lambdas)[1], factors(model), strict=True):
        assert table.min() == 0
        np.testing.assert_allclose(np.where(table > 0, gradient, gradient.clip(max=0)), 0, atol=0.02)
    newer = model.update([(1, 2, 1), (9999, 3, 1), (9999, 4, 5), (5, 9999, 1)])
    assert min(table.min() for table in factors(newer)) == 0


def test_count_scaled_regularization_is_lambda_times_the_count():
    train = stars()[0]
    model = pmfkit.fit(train, ALS(rank=4, regularization_per_rating=0.1, sweeps=400, biases=False))
    lambdas = [0.1 * np.bincount(index)[:, None] for index in (train.user_index, train.item_index)]
    _, gradients = objective(model, train, lambdas)
    assert np.linalg.norm(gradients[0]) < 1e-3 * np.linalg.norm(lambdas[0] * factors(model)[0])


@pytest.mark.parametrize(("penalty", "epochs"), [(3.0, None), (10.0, None), (10.0, 100)])
def test_sgd_comes_within_a_percent_of_als(penalty, epochs):
    train, options = stars()[0], {"rank": 8, "regularization": penalty, "biases": False}
    exact, descended = (pmfkit.fit(train, method) for method in (ALS(**options), SGD(**options, epochs=epochs)))
    assert objective(descended, train, [penalty] * 2)[0] < 1.01 * objective(exact, train, [penalty] * 2)[0]


@pytest.mark.parametrize(("method", "tolerance"), [(ALS(sweeps=200), 1e-3), (SGD(epochs=1000), 0.01)])
def test_a_full_matrix_gives_the_soft_thresholded_svd(method, tolerance):
    rng = np.random.default_rng(0)
    matrix = rng.standard_normal((40, 3)) @ rng.standard_normal((3, 25)) + 0.2 * rng.standard_normal((40, 25))
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    wanted = left * (values - 5).clip(0) @ right
    users, items = factors(pmfkit.fit(matrix, dataclasses.replace(method, rank=6, regularization=5.0, biases=False)))
    assert np.linalg.norm(users @ items.T - wanted) < tolerance * np.linalg.norm(wanted)


def test_three_spreads_are_one_way_to_give_lambda():
    spreads = pmfkit.fit(stars()[0], ALS(rank=4, noise_std=0.6, user_prior_std=0.3, item_prior_std=0.2, sweeps=8))
    direct = pmfkit.fit(stars()[0], ALS(rank=4, regularization=(4.0, 9.0), sweeps=8))
    np.testing.assert_allclose(predictions(spreads, stars()[1]), predictions(direct, stars()[1]), atol=1e-4)
    summary = spreads.summary()
    assert (summary.noise_std, summary.user_prior_std, summary.item_prior_std) == pytest.approx((0.6, 0.3, 0.2))


@pytest.mark.parametrize(
    "options",
    [{}, {"biases": False}, {"prior": "laplace"}, {"prior": "spherical"}, {"prior": "diagonal", "constrained": True}],
)
def test_the_als_objective_never_rises(options):
    history = pmfkit.fit(stars()[0], ALS(rank=6, regularization=2.0, sweeps=40, **options)).history
    for stage in "validating", "fitting":
        values = history.filter(stage=stage)["objective"].to_numpy()
        assert (np.diff(values) < 1e-5 * np.abs(values).max()).all()
        assert values[-1] < values[0]


@pytest.mark.parametrize(("shape", "penalty"), [((25, 18), 1.5), ((14, 30), 0.4)])
def test_the_nuclear_norm_solver_matches_a_convex_solver(shape, penalty):
    rng = np.random.default_rng(0)
    matrix = rng.standard_normal((shape[0], 3)) @ rng.standard_normal((3, shape[1])) + 0.3 * rng.standard_normal(shape)
    seen, unknown = rng.random(shape) < 0.6, cvxpy.Variable(shape)
    cost = cvxpy.sum_squares(cvxpy.multiply(seen, unknown - matrix)) / 2 + penalty * cvxpy.normNuc(unknown)
    best = cvxpy.Problem(cvxpy.Minimize(cost)).solve(solver="SCS", eps=1e-7)
    wanted = unknown.value
    model = pmfkit.fit(
        np.where(seen, matrix, np.nan), ALS(rank=1, prior="nuclear", regularization=penalty, biases=False)
    )
    users, items = factors(model)
    unknown.value, certificate = users @ items.T, model.summary().certificate
    assert np.linalg.norm(unknown.value - wanted) < 5e-3 * np.linalg.norm(wanted)
    assert cost.value * (1 - certificate.duality_gap) - 1e-4 <= best <= cost.value + 1e-4
    assert certificate.spectral_ratio == pytest.approx(
        np.linalg.norm(seen * (matrix - unknown.value), 2) / penalty, abs=1e-4
    )
    assert certificate.spectral_ratio < 1.001


def test_an_uncertified_nuclear_fit_says_so():
    with pytest.warns(pmfkit.PmfkitWarning, match="not yet certified"):
        model = pmfkit.fit(simulate(300, 250, 9000).ratings, ALS(rank=1, prior="nuclear", regularization=3.0, sweeps=4))
    assert model.summary().certificate.spectral_ratio > 1.5


@pytest.mark.parametrize("rank", [3, 8, 20])
def test_ard_finds_the_true_rank(rank):
    summary = pmfkit.fit(simulate(2000, 1000, 200_000, rank=rank).ratings, ALS(rank=32, prior="ard")).summary()
    assert summary.rank == summary.effective_rank == rank


@pytest.mark.parametrize(
    "method",
    [ALS(), ALS(rank=5, regularization=0.1), ALS(rank=5, prior="laplace"), SGD(rank=5, loss="hinge", epochs=40)],
    ids=["default", "overfitted", "laplace", "hinge"],
)
@pytest.mark.parametrize(("users", "items", "count"), [(4, 4, 12), (10, 8, 40), (60, 40, 1500), (500, 5, 2000)])
def test_noise_supports_no_dimension(method, users, items, count):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        user, item = np.divmod(rng.choice(users * items, count, replace=False), items)
        noise = pl.DataFrame({"user": user, "item": item, "rating": rng.integers(1, 6, count)})
        assert quietly(pmfkit.fit, noise, method).summary().effective_rank == 0


@pytest.mark.parametrize("method", [ALS(), ALS(rank=8, regularization=3.0), SGD(rank=8)], ids=["als", "given", "sgd"])
@pytest.mark.parametrize(("users", "items", "count", "rank"), [(30, 20, 400, 2), (60, 40, 1200, 3)])
def test_the_effective_rank_is_the_true_one_and_not_the_fitted_one(method, users, items, count, rank):
    ratings = simulate(users, items, count, rank=rank, noise_std=0.3).ratings
    assert quietly(pmfkit.fit, ratings, method).summary().effective_rank == rank


def test_laplace_gives_exact_zeros_at_a_stationary_point():
    train = stars()[0]
    model = pmfkit.fit(train, ALS(rank=6, prior="laplace", regularization=3.0, biases=False, sweeps=300))
    _, (_, gradient) = objective(model, train, (0, 0))
    items = factors(model)[1]
    assert 0.05 < (items == 0).mean() < 0.9
    np.testing.assert_allclose(-gradient, np.where(items == 0, (-gradient).clip(-3, 3), 3 * np.sign(items)), atol=0.1)


@pytest.mark.parametrize("kind", [ALS, SGD])
@pytest.mark.parametrize("noise", [0.05, 1.0])
def test_auto_is_as_good_as_the_best_of_a_grid(kind, noise):
    train, test = pmfkit.split(simulate(600, 300, 40_000, rank=4, noise_std=noise).ratings)
    best = min(
        rmse(quietly(pmfkit.fit, train, kind(rank=8, regularization=value)), test) for value in 3.0 ** np.arange(-3, 4)
    )
    assert rmse(quietly(pmfkit.fit, train, kind(rank=8)), test) < 1.02 * best + 0.01


@pytest.mark.parametrize("method", [ALS(rank=20, sweeps=200), SGD(rank=20, epochs=200), Gibbs(rank=20, sweeps=200)])
def test_pure_noise_is_not_overfitted(method):
    rng = np.random.default_rng(0)
    model = quietly(pmfkit.fit, rng.standard_normal((20, 20)), method)
    assert model.predict(*np.indices((20, 20)).reshape(2, -1))["prediction"].std() < 0.4


def test_early_stopping_saves_an_under_regularised_fit():
    train, test = stars()
    method = SGD(rank=32, regularization=0.01, epochs=300)
    stopped = pmfkit.fit(train, dataclasses.replace(method, early_stopping=True))
    assert len(stopped.history) < 100
    assert rmse(stopped, test) < rmse(pmfkit.fit(train, method), test) - 0.05


def test_constrained_pmf_helps_users_with_few_ratings():
    """Two crowds choose from their own shelves, and disagree about the one shelf that both choose from."""
    rng = np.random.default_rng(0)
    own = [(u, 100 + 20 * (u % 2) + i, rng.normal()) for u in range(1500) for i in rng.choice(20, 3, replace=False)]
    shared = [
        (u, i, (-1) ** (u + i) + 0.5 * rng.normal()) for u in range(1500) for i in rng.choice(20, 2, replace=False)
    ]
    train, test = pmfkit.read_ratings(own + shared[::2] + shared[1:2000:2]), pmfkit.read_ratings(shared[2001::2])
    plain, constrained = (pmfkit.fit(train, ALS(rank=4, constrained=on, sweeps=30)) for on in (False, True))
    assert rmse(constrained, test) < rmse(plain, test) - 0.01


def test_margins_are_learned_for_each_user():
    """Half of the users never give a 2 or a 4, which no bias can express."""
    table = stars()[0].to_frame()
    blunt = (pl.col("user") % 2 == 0) & pl.col("rating").is_in([2.0, 4.0])
    table = table.with_columns(rating=pl.when(blunt).then(2 * pl.col("rating") - 3).otherwise("rating"))
    model = pmfkit.fit(table, SGD(rank=5, loss="hinge", regularization=4.0))
    chances = model.probabilities(table["user"], table["item"]).group_by(pl.col("user") % 2).mean().sort("user")
    assert chances["p_4"][0] < 0.6 * chances["p_4"][1]


def test_a_weight_of_two_is_the_rating_counted_twice():
    table = stars()[0].to_frame()
    doubled = pmfkit.fit(table.with_columns(weight=2), ALS(rank=3, regularization=6.0, biases=False, sweeps=200))
    halved = pmfkit.fit(table, ALS(rank=3, regularization=3.0, biases=False, sweeps=200))
    np.testing.assert_allclose(predictions(doubled, table), predictions(halved, table), atol=0.01)


def test_light_users_get_wider_intervals():
    train = stars()[0]
    counts = np.diff(train.offsets)
    light, heavy = fitted("als").predict(train.users.take([counts.argmin(), counts.argmax()]), 3)["std"]
    assert light > 1.2 * heavy


@pytest.mark.parametrize(
    "method",
    [
        SGD(learning_rate=1e9),
        SGD(rank=10, regularization=1e-12),
        ALS(rank=10, regularization=1e-12),
        ALS(regularization=1e300),
    ],
)
@pytest.mark.parametrize("data", [BASE, stars()[0]])
def test_absurd_settings_stay_finite(method, data):
    model = quietly(pmfkit.fit, data, method)
    table = model.predict(model.ratings.users.values[:3], model.ratings.items.values[:3])
    assert np.isfinite(table.select("prediction", "std").to_numpy()).all()


def test_a_wild_learning_rate_recovers():
    assert rmse(pmfkit.fit(stars()[0], SGD(rank=5, regularization=2.0, learning_rate=1e9)), stars()[1]) < 0.75


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SGD(prior="laplace"), "prior='laplace' is not supported by SGD"),
        (lambda: SGD(loss="hinge", link="logistic"), "loss='hinge' is not supported with link='logistic'"),
        (lambda: ALS(prior="nuclear", constrained=True), "prior='nuclear' is not supported with constrained"),
        (lambda: ALS(prior="ard", regularization=1), "prior='ard' is not supported with regularization"),
        (lambda: ALS(regularization=1, regularization_per_rating=0.1), "both set the penalty"),
        (lambda: ALS(noise_std=1), "give all of noise_std"),
        (lambda: ALS(regularization=float("nan")), "regularization.* must be a finite number above 0"),
        (lambda: ALS(rank=2.5), "rank must be a whole number from 0 to 512"),
        (lambda: Gibbs(rank=10**6), "rank must be a whole number from 0 to 512"),
        (lambda: Gibbs(sweeps=5, burn_in=5), "burn_in .* must be less than sweeps"),
        (lambda: Gibbs(biases="no"), "biases must be one of True, False"),
        (lambda: pmfkit.fit(BASE, SGD(link="logistic"), scale="unbounded"), "not supported with an unbounded scale"),
        (lambda: pmfkit.fit(BASE, "als"), "method must be"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(make, message):
    with pytest.raises(PmfkitError, match=message):
        make()
