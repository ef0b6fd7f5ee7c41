"""The kernels of the priors, against float64 formulas and SciPy."""

import numpy as np
import pytest
from scipy import stats

from pmfkit.kernels import dense, gammas


@pytest.mark.parametrize(("rows", "left", "right"), [(1, 1, 1), (70, 3, 38), (7001, 66, 17), (130, 300, 32)])
def test_products_match_the_formula_on_any_threads(rows, left, right):
    rng = np.random.default_rng(0)
    tables = [rng.standard_normal((rows, width), np.float32) for width in (left, right)]
    weights, joined = rng.random(rows, np.float32), np.hstack(tables, dtype=np.float64)
    found = dense.weighted_cross(tables[1], weights, tables, 1)
    np.testing.assert_allclose(found, joined[:, left:].T * weights @ joined, atol=2e-6 * rows)
    np.testing.assert_array_equal(found, dense.weighted_cross(tables[1], weights, tables, 3))
    np.testing.assert_allclose(dense.product(tables[1], found / rows, 2), tables[1] @ found / rows, atol=1e-5)


@pytest.mark.parametrize("shape", [1, 3, 7.5, 300, 100_000])
def test_gamma_numbers_follow_their_distribution(shape):
    drawn = gammas.standard_gammas(np.full(200_001, shape, np.float32), 5)
    assert stats.kstest(drawn, stats.gamma(shape).cdf).pvalue > 1e-3


def test_misfits_match_the_formula():
    counts, squares = np.random.default_rng(0).exponential(30, (2, 4001)).astype(np.float32)
    shapes = np.array([3.0, 200.0])
    found = gammas.misfits(squares, counts, shapes)
    expected = [np.sum((a + counts / 2) * np.log1p(squares.astype(float) / (2 * a))) for a in shapes]
    np.testing.assert_allclose(found, expected, rtol=1e-6)
