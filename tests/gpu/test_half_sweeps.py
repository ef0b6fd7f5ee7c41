"""The GPU's half-sweep against its float64 formula."""

import dataclasses

import numpy as np
import pretend_gpu
import pytest
from conditionals import formula, problem
from scipy import stats
from support import sparse

from pmfkit.backends import ITEMS, NOISE_WIDTHS, USERS, Conditional, Latents
from pmfkit.backends.cpu import CpuBackend, residuals
from pmfkit.data.sparse import Sparse
from pmfkit.kernels import dense, gammas, halves, pairs
from pmfkit.kernels.placement import on_host


def solved(gpu, matrix, conditional, side=USERS):
    return on_host(gpu.backend.CudaBackend(CpuBackend(matrix, 1)).solve(side, conditional))


@pytest.mark.parametrize("rank", [0, 1, 7, 31, 32, 33, 63, 64, 65, 97, 127, 128])
@pytest.mark.parametrize("biases", [True, False])
def test_a_half_sweep_matches_the_formula(gpu, rank, biases, monkeypatch):
    rng, rank = np.random.default_rng(rank), rank if biases else max(rank, 2)
    if gpu.is_real:
        counts = [0, 0, 300_000, 2047, 2048, 2049, 4096, 4097, *range(1, 70), rank, rank + 1, 0]
    elif (rank, biases) in ((0, True), (7, False), (32, True), (33, True)):
        counts = [0, 85, 3]
        monkeypatch.setattr(gpu.rows, "SEGMENT", 40)
    else:
        pytest.skip("the stand-in for a GPU is too slow for every rank")
    matrix, conditional = problem(rank, counts, rng, biases, weighted=rank % 2, columns=2 * max(counts))
    previous = rng.standard_normal((len(counts), rank + 1), np.float32)
    previous[:, -1] *= biases
    prior_weights = rng.uniform(0.5, 2, len(counts))
    scaled = dataclasses.replace(conditional, draws=1, relaxation=-0.5, previous=previous, prior_weights=prior_weights)
    solution = solved(gpu, matrix, scaled)
    for row, (means, draw) in enumerate(solution.rows.swapaxes(0, 1)):
        own = dataclasses.replace(conditional, precision=prior_weights[row] * conditional.precision)
        mean, _, error = formula(matrix, own, row)
        offset = draw[: len(mean)] - conditional.features[row] @ conditional.coefficients
        assert np.linalg.norm(means[: len(mean)] - mean) <= 1e-4 * np.linalg.norm(mean)
        assert solution.errors[row] == pytest.approx(error(draw), rel=1e-4, abs=1e-3)
        assert solution.distances[row] == pytest.approx(offset @ conditional.precision @ offset, rel=1e-4, abs=1e-6)
    assert biases or not solution.rows[:, :, -1].any()


def test_the_kernel_turns_noise_into_the_draw_that_it_promises(gpu, monkeypatch):
    """This ties the kernel to the formula that stands in for it, on machines with no GPU, in the tests below."""
    rng = np.random.default_rng(0)
    matrix, conditional = problem(5, [0, 2, 40], rng)
    conditional = dataclasses.replace(conditional, draws=1, relaxation=-0.6, previous=np.ones((3, 6), np.float32))
    calls, solve = [], gpu.rows.solve_rows
    monkeypatch.setattr(gpu.rows, "solve_rows", lambda *arguments: (calls.append(arguments), solve(*arguments)))
    solved(gpu, matrix, conditional)
    found, wanted = ([type(part)(*map(as_pretend, part)) for part in calls[0][:2]] for _ in range(2))
    pretend_gpu.solve_rows(*wanted, None)
    for name in "changes", "errors", "distances":
        np.testing.assert_allclose(*(getattr(each[1], name).data for each in (found, wanted)), rtol=1e-4, atol=1e-4)


def as_pretend(value):
    return value if isinstance(value, np.generic) else pretend_gpu.Array(on_host(value))


@pytest.mark.parametrize("weighted", [True, False])
def test_both_sides_and_a_target_match_the_cpu(quick_gpu, weighted):
    rng = np.random.default_rng(0)
    matrix = sparse(rng.integers(0, 30, 5000), 30, rng, weighted)
    for side, columns in (USERS, 30), (ITEMS, 5000):
        for target in None, rng.random(columns, np.float32):
            others = rng.standard_normal((columns, 10), np.float32)
            conditional = Conditional(others=others, precision=3 * np.eye(10), row_weights=2.0, target=target)
            found, wanted = solved(quick_gpu, matrix, conditional, side), CpuBackend(matrix, 1).solve(side, conditional)
            np.testing.assert_allclose(found.rows, wanted.rows, atol=1e-4)
            np.testing.assert_allclose(found.errors, wanted.errors, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("count", [0, 2, 30])
def test_draws_have_the_conditional_distribution(quick_gpu, count):
    """Starting from exact draws, many copies of one row give exact draws, correlated with the old as asked."""
    rank, copies, rng = 5, 200_000 if quick_gpu.is_real else 5000, np.random.default_rng(count)
    one, conditional = problem(rank, [count], rng)
    mean, precision, _ = formula(one, dataclasses.replace(conditional, precision=3 * conditional.precision), 0)
    root, old = np.linalg.cholesky(precision), rng.standard_normal((copies, rank + 1))
    offsets = np.arange(copies + 1) * count
    matrix = Sparse(offsets, np.tile(one.indexes, copies), np.tile(one.values, copies), None, 3000)
    conditional = dataclasses.replace(
        conditional,
        features=np.tile(conditional.features, (copies, 1)),
        row_weights=conditional.row_weights[0],
        prior_weights=np.full(copies, 3.0),
        draws=1,
        relaxation=-0.6,
        previous=(mean + old @ np.linalg.inv(root)).astype(np.float32),
    )
    first, second = (
        (solved(quick_gpu, matrix, dataclasses.replace(conditional, key=key)).rows[1] - mean) @ root
        for key in (1, 2**62)
    )
    tolerance, identity = 6.5 / np.sqrt(copies), np.eye(rank + 1)
    np.testing.assert_allclose(first.mean(axis=0), 0, atol=tolerance)
    np.testing.assert_allclose(first.T @ first / copies, identity, atol=tolerance)
    np.testing.assert_allclose(first.T @ old / copies, -0.6 * identity, atol=tolerance)
    np.testing.assert_allclose(first.T @ second / copies, 0.36 * identity, atol=tolerance)


def test_nearly_noiseless_ratings_keep_their_digits(gpu):
    rng = np.random.default_rng(0)
    matrix, conditional = problem(8, [200], rng)
    truth = rng.standard_normal((1, 9), np.float32)
    matrix.values[:] += 1e-3 * rng.standard_normal(200) - residuals(matrix, truth, conditional.others, 1)
    conditional = dataclasses.replace(conditional, row_weights=np.full(1, 1e6), previous=truth)
    solution, (mean, _, error) = solved(gpu, matrix, conditional), formula(matrix, conditional, 0)
    np.testing.assert_allclose(solution.rows[0, 0], mean, atol=2e-6)
    assert solution.errors[0] == pytest.approx(error(mean), rel=0.01)


def test_a_singular_problem_still_fits_its_ratings(gpu):
    rng = np.random.default_rng(0)
    matrix = sparse([3, 20, 40, 500, 50_000] if gpu.is_real else [3, 100], 50_000, rng)
    others = (rng.standard_normal((50_000, 2)) @ rng.standard_normal((2, 33))).astype(np.float32)
    matrix.values[:] -= residuals(matrix, rng.standard_normal((matrix.rows, 33), np.float32), others, 1)
    rows = solved(gpu, matrix, Conditional(others=others, precision=1e-9 * np.eye(33))).rows[0]
    assert np.abs(residuals(matrix, rows, others, 1)).max() < 1e-3 * np.abs(matrix.values).max()


def drawn(gpu, monkeypatch, value, score, latents, rows=20_000):
    """The targets and weights of many copies of one rating, whose noise has a standard deviation of a half."""
    monkeypatch.setattr(gpu.latents, "_BLOCK", 7000)
    arrays = (
        np.arange(rows + 1),
        np.zeros(rows, np.int32),
        np.full(rows, value, np.float32),
        np.full(rows, 2, np.float32),
    )
    conditional = Conditional(
        others=np.array([[2, -1]], np.float32),
        precision=np.eye(2),
        row_weights=4.0,
        other_weights=0.5,
        previous=np.tile(np.float32([0.5, score]), (rows, 1)),
        latents=latents,
    )
    matrix, rng = Sparse(*map(gpu.cupy.asarray, arrays), 1), gpu.cupy.random.Generator(gpu.cupy.random.Philox4x3210(0))
    return on_host(gpu.latents.drawn_targets(matrix, conditional, rng))


@pytest.mark.parametrize(("level", "score"), [(0, 0.3), (1, 0.0), (1, -2.0), (2, -1.5), (0, 3.0), (2, 9.0)])
def test_ordinal_targets_are_truncated_normals(quick_gpu, monkeypatch, level, score):
    edges = np.array([-np.inf, -0.5, 0.7, np.inf])
    targets, _ = drawn(quick_gpu, monkeypatch, level, score, Latents(edges[1:-1], is_ordinal=True))
    truth = stats.truncnorm(*(edges[level : level + 2] - score) / 0.5, score, 0.5)
    assert stats.kstest(targets, truth.cdf).statistic < 0.015


@pytest.mark.parametrize(("value", "score"), [(0.0, 0.2), (0.0, 1.5), (0.5, 40.0), (1.0, 0.0), (-1.0, 2.0)])
def test_noise_widths_follow_their_posterior(quick_gpu, monkeypatch, value, score):
    """A value on either cut is censored."""
    shares, stds = np.array([0.7, 0.2, 0.07, 0.03]), 0.5 * NOISE_WIDTHS
    targets, weights = drawn(quick_gpu, monkeypatch, value, score, Latents(np.array([-1.0, 1.0]), False, shares))
    noise = stats.norm(score, stds)
    chances = shares * {-1: noise.cdf, 1: noise.sf}.get(value, noise.pdf)(value)
    found = [np.isclose(weights, 2 / width**2).mean() for width in NOISE_WIDTHS]
    np.testing.assert_allclose(found, chances / chances.sum(), atol=0.015)
    if abs(value) == 1:
        assert (targets * value > 1 - 1e-5).all()
    else:
        np.testing.assert_allclose(targets, value, atol=1e-4)


@pytest.mark.parametrize("rows", [1, 1024, 5000])
def test_whole_tables_give_what_they_do_on_the_cpu(gpu, rows):
    rng = np.random.default_rng(0)
    left, right = rng.standard_normal((2, rows, 7), np.float32)
    weights, small, index = (
        rng.random(rows, np.float32),
        rng.random((7, 3)),
        rng.integers(rows, size=(2, 70), dtype=np.int32),
    )
    for call in (
        lambda place: dense.product(place(left), small, 1),
        lambda place: dense.cross(place(left), place(right), 1),
        lambda place: dense.weighted_cross(place(left), place(weights), [place(right), place(left)], 1),
        lambda place: halves.narrowed(place(np.float32([[0.1, 1e9, -1e9]]))),
        lambda place: pairs.scores_at(place(left), place(right), *index),
        lambda place: gammas.misfits(place(weights), place(weights * 9), np.array([3.0, 200.0])),
    ):
        found, wanted = on_host(call(gpu.cupy.asarray)), call(np.asarray)
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-6 * rows, strict=True)


@pytest.mark.parametrize("shape", [3, 300, 100_000])
def test_gamma_numbers_follow_their_distribution(gpu, shape):
    numbers = on_host(gammas.standard_gammas(gpu.cupy.asarray(np.full(600_000, shape, np.float32)), 5))
    assert stats.kstest(numbers, stats.gamma(shape).cdf).pvalue > 1e-3
