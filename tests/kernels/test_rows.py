"""The row conditional against its float64 formula."""

import dataclasses

import numpy as np
import pytest
from conditionals import formula, problem
from scipy import stats
from support import sparse

from pmfkit.backends import Conditional, Latents
from pmfkit.backends.cpu import RowSolver, residuals
from pmfkit.data.sparse import Sparse


@pytest.mark.parametrize(
    ("rank", "biases", "weighted"),
    [(0, True, True), *((rank, on, not on) for rank in (1, 2, 7, 16, 17, 32, 37, 64, 130) for on in (True, False))],
)
def test_mean_and_error_match_the_formula(rank, biases, weighted):
    rng = np.random.default_rng(rank)
    counts = [0, 0, 3000, 129, 128, 127, *range(1, 40), rank, rank + 1, 0]
    matrix, conditional = problem(rank, counts, rng, biases, weighted)
    previous = rng.standard_normal((len(counts), rank + 1), np.float32) * np.append(np.ones(rank, np.float32), biases)
    conditional = dataclasses.replace(conditional, draws=1, relaxation=-0.5, previous=previous.astype(np.float32))
    solution = RowSolver(matrix, rank, 2).solve(conditional)
    for row in range(len(counts)):
        mean, _, error = formula(matrix, conditional, row)
        np.testing.assert_allclose(solution.rows[0, row, : len(mean)], mean, atol=1e-4)
        assert solution.errors[row] == pytest.approx(error(solution.rows[1, row]), rel=1e-3, abs=1e-3)
    assert biases or not solution.rows[:, :, -1].any()


@pytest.mark.parametrize("count", [0, 2, 4, 30])
@pytest.mark.parametrize("relaxation", [0.0, -0.6])
def test_draws_have_the_conditional_distribution(count, relaxation):
    """Starting from exact draws, many copies of one row give exact draws, correlated with the old as asked."""
    rank, copies, rng = 5, 20_000, np.random.default_rng(count)
    one, conditional = problem(rank, [count], rng)
    mean, precision, _ = formula(one, conditional, 0)
    root = np.linalg.cholesky(precision)
    old = rng.standard_normal((copies, rank + 1))
    matrix = Sparse(
        np.arange(copies + 1) * count, np.tile(one.indexes, copies), np.tile(one.values, copies), None, 3000
    )
    conditional = dataclasses.replace(
        conditional,
        features=np.tile(conditional.features, (copies, 1)),
        row_weights=conditional.row_weights[0],
        draws=2,
        relaxation=relaxation,
        previous=(mean + old @ np.linalg.inv(root)).astype(np.float32),
    )
    first, second = (RowSolver(matrix, rank, 2).solve(conditional).rows[1:] - mean) @ root
    tolerance, identity = 6.5 / np.sqrt(copies), np.eye(rank + 1)
    np.testing.assert_allclose(first.mean(axis=0), 0, atol=tolerance)
    np.testing.assert_allclose(first.T @ first / copies, identity, atol=tolerance)
    np.testing.assert_allclose(first.T @ old / copies, relaxation * identity, atol=tolerance)
    np.testing.assert_allclose(first.T @ second / copies, relaxation**2 * identity, atol=tolerance)


def prior_draws(rows, key, first_row=0):
    matrix = Sparse(np.zeros(rows + 1, np.int64), np.empty(0, np.int32), np.empty(0, np.float32), None, 1)
    conditional = Conditional(others=np.zeros((1, 10), np.float32), precision=np.eye(10), draws=1, key=key)
    return RowSolver(matrix, 9, 1, first_row).solve(conditional).rows[1]


def test_normal_numbers_are_normal_and_independent():
    draws = prior_draws(100_000, key=1)
    assert stats.kstest(draws.ravel(), "norm").pvalue > 1e-3
    assert np.mean(np.abs(draws) > 3.5) == pytest.approx(2 * stats.norm.sf(3.5), rel=0.2)
    for other in np.roll(draws, 1, axis=0), np.roll(draws, 1, axis=1), prior_draws(100_000, key=2):
        assert abs(np.mean(draws * other)) < 0.005
        assert abs(np.corrcoef(draws.ravel() ** 2, other.ravel() ** 2)[0, 1]) < 0.005


def test_a_shard_draws_what_the_whole_would():
    np.testing.assert_array_equal(prior_draws(30, key=2**62, first_row=70), prior_draws(100, key=2**62)[70:])


def test_nearly_noiseless_ratings_keep_their_digits():
    rng = np.random.default_rng(0)
    matrix, conditional = problem(8, [200] * 20, rng)
    truth = rng.standard_normal((20, 9), np.float32)
    matrix.values[:] += 1e-3 * rng.standard_normal(4000) - residuals(matrix, truth, conditional.others, 1)
    conditional = dataclasses.replace(conditional, row_weights=np.full(20, 1e6), previous=truth)
    solution = RowSolver(matrix, 8, 1).solve(conditional)
    for row in range(20):
        mean, _, error = formula(matrix, conditional, row)
        np.testing.assert_allclose(solution.rows[0, row], mean, atol=2e-6)
        assert solution.errors[row] == pytest.approx(error(mean), rel=0.01)


def test_a_singular_problem_still_fits_its_ratings():
    rng = np.random.default_rng(0)
    matrix = sparse([3, 20, 40, 500], 600, rng)
    others = (rng.standard_normal((600, 2)) @ rng.standard_normal((2, 33))).astype(np.float32)
    matrix.values[:] -= residuals(matrix, rng.standard_normal((4, 33), np.float32), others, 1)
    rows = RowSolver(matrix, 32, 1).solve(Conditional(others=others, precision=1e-9 * np.eye(33))).rows[0]
    assert np.abs(residuals(matrix, rows, others, 1)).max() < 1e-3 * np.abs(matrix.values).max()


@pytest.mark.parametrize("rank", [3, 19])
def test_lasso_meets_its_optimality_conditions(rank):
    rng, l1 = np.random.default_rng(0), 2.0
    matrix, conditional = problem(rank, [0, 1, 5, 60, 700], rng)
    conditional = dataclasses.replace(conditional, precision=np.diag([1e-4] * rank + [3]), l1=l1)
    conditional = dataclasses.replace(conditional, coefficients=0 * conditional.coefficients)
    solver, rows = RowSolver(matrix, rank, 1), np.ones((5, rank + 1), np.float32)
    for _ in range(30):
        solution = solver.solve(dataclasses.replace(conditional, previous=rows))
        rows = solution.rows[0]
    assert 0 < (rows[2:, :-1] == 0).sum() < rows[2:, :-1].size
    for row, x in enumerate(rows):
        mean, precision, error = formula(matrix, conditional, row)
        pull = precision @ (mean - x)
        wanted = np.where(x[:-1] == 0, pull[:-1].clip(-l1, l1), l1 * np.sign(x[:-1]))
        np.testing.assert_allclose(pull, np.append(wanted, 0), atol=2e-3)
        assert solution.errors[row] == pytest.approx(error(x), rel=1e-3, abs=1e-4)


@pytest.mark.parametrize(("level", "score"), [(0, 0.3), (1, 0.0), (1, -2.0), (2, -1.5), (0, 3.0), (2, 9.0)])
def test_latent_values_are_truncated_normals(level, score):
    """With a flat prior and one rating, a row's mean is the latent value that was drawn for it."""
    rows, edges, std = 20_000, [-np.inf, -0.5, 0.7, np.inf], 0.5
    matrix = Sparse(np.arange(rows + 1), np.zeros(rows, np.int32), np.full(rows, level, np.float32), None, 1)
    conditional = Conditional(
        others=np.zeros((1, 1), np.float32),
        precision=np.eye(1) * 1e-6,
        row_weights=std**-2,
        previous=np.full((rows, 1), score, np.float32),
        latents=Latents(cuts=np.array(edges[1:-1])),
    )
    latents = RowSolver(matrix, 0, 2).solve(conditional).rows[0, :, 0]
    truth = stats.truncnorm((edges[level] - score) / std, (edges[level + 1] - score) / std, score, std)
    assert stats.kstest(latents, truth.cdf).statistic < 0.015
