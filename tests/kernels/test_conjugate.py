"""The inexact row solve against a bounded least-squares solver."""

import dataclasses

import numpy as np
import pytest
from scipy.optimize import lsq_linear
from support import sparse

from pmfkit.backends import Conditional
from pmfkit.backends.inexact import improved


def least_squares(matrix, conditional, row):
    """A and b, with the ratings and then the prior, such that a row's objective is ‖Ax − b‖²."""
    size, own = len(conditional.precision), slice(*matrix.offsets[row : row + 2])
    others = conditional.others[matrix.indexes[own]].astype(np.float64)
    roots = np.sqrt(conditional.row_weights[row] * matrix.weights[own])
    design = np.column_stack([others[:, :-1], np.ones(len(others))])[:, :size] * roots[:, None]
    targets = (matrix.values[own] - others[:, -1]) * roots
    return np.vstack([design, np.sqrt(conditional.precision)]), np.append(targets, np.zeros(size))


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize(("rank", "biases"), [(0, True), (3, False), (16, True), (37, True)])
def test_rows_go_down_to_the_optimum_and_report_their_errors(rank, biases, nonnegative):
    rng, counts, size = np.random.default_rng(rank), [700, 0, 1, 5, 16, 61, 0], rank + biases
    matrix = sparse(counts, 1000, rng, weighted=True)
    others = rng.random((1000, rank + 1), np.float32) - np.float32(0.2)
    rows = rng.random((len(counts), rank + 1), np.float32)
    others[:, -1] *= biases
    conditional = Conditional(
        others=others,
        precision=np.diag(rng.uniform(0.5, 3, size)),
        row_weights=rng.uniform(0.5, 2, len(counts)),
        nonnegative=nonnegative,
        inexact=True,
        relaxation=-0.5,
    )
    systems, values = [least_squares(matrix, conditional, row) for row in range(len(counts))], []
    for _ in range(40):
        values.append([np.sum((a @ x[:size] - b) ** 2) for (a, b), x in zip(systems, rows, strict=True)])
        solution = improved(matrix, dataclasses.replace(conditional, previous=rows), 2)
        rows = solution.rows[0]
    assert (np.diff(values, axis=0) <= 1e-5 * np.array(values[1:]) + 1e-20).all()
    lowest = np.where(nonnegative & (np.arange(size) < rank), 0, -np.inf)
    for (a, b), x, count, error in zip(systems, rows, counts, solution.errors, strict=True):
        np.testing.assert_allclose(x[:size], lsq_linear(a, b, (lowest, np.inf), "bvls").x, atol=1e-3)
        assert (x[:size] >= lowest).all()
        assert not x[size:].any()
        assert error == pytest.approx(np.sum((a @ x[:size] - b)[:count] ** 2), rel=1e-4, abs=1e-6)
