"""An epoch with a tiny step is a step down the objective's gradient, here found by finite differences."""

import numpy as np
import pytest
from support import sparse

from pmfkit import SGD
from pmfkit.backends.cpu import CpuBackend
from pmfkit.inference.point.sgd import GradientSweeper
from pmfkit.priors.penalties import Penalty


def loss(matrix, rows, curve, cuts):
    users, items = rows[0][matrix.row_index].astype(np.float64), rows[1][matrix.indexes].astype(np.float64)
    scores = (users[:, :-1] * items[:, :-1]).sum(axis=1) + users[:, -1] + items[:, -1]
    if cuts.size:
        signs = np.where(np.arange(cuts.shape[1]) >= matrix.values[:, None], 1, -1)
        z = signs * (cuts[matrix.row_index] - scores[:, None])
        return matrix.weights @ np.where(z <= 0, 0.5 - z, (1 - z).clip(0) ** 2 / 2).sum(axis=1)
    means = scores if curve is None else curve[0] + curve[1] / (1 + np.exp(-4 * scores / curve[1] - curve[2]))
    return matrix.weights @ (matrix.values - means) ** 2 / 2


@pytest.mark.parametrize("rank", [3, 18])
@pytest.mark.parametrize("kind", ["squared", "per-rating", "means", "logistic", "hinge"])
def test_an_epoch_follows_the_gradient(rank, kind):
    rng = np.random.default_rng(rank)
    matrix, curve, cuts = sparse([4, 6, 1, 5], 6, rng, weighted=True), None, np.empty(0)
    if kind == "logistic":
        curve = -2.0, 3.5, 0.3
    elif kind == "hinge":
        matrix.values[:] = rng.integers(20, size=16)
        cuts = np.sort(rng.standard_normal((5, 19), np.float32))
    rows = [0.4 * rng.standard_normal((count, rank + 1), np.float32) for count in (4, 6)]
    penalties = [Penalty.fixed(rank, 2.0 + side, 0.7, kind == "per-rating", False) for side in (0, 1)]
    if kind == "means":
        penalties = [
            Penalty(rng.uniform(1, 3, rank + 1), means=rng.standard_normal((count, rank + 1), np.float32))
            for count in (4, 1)
        ]
    backend, rate = CpuBackend(matrix, 1), 1e-4
    moved, _, met = GradientSweeper(backend, SGD(rank=rank), curve, 0).epoch(rows, penalties, cuts, rate, rng)
    assert met == pytest.approx(loss(matrix, rows, curve, cuts), rel=0.01)

    def objective(side, change):
        trial = [
            table.astype(np.float64) + (own == side) * (change if own == side else 0) for own, table in enumerate(rows)
        ]
        return loss(matrix, trial, curve, cuts) + penalties[side].value(trial[side], backend.counts(side))

    for side, table in enumerate(rows):
        units = 1e-4 * np.eye(table.size).reshape(-1, *table.shape)
        gradient = np.reshape([objective(side, unit) - objective(side, -unit) for unit in units], table.shape) / 2e-4
        steps = (table - moved[side]) / rate
        paces = (steps * gradient).sum(axis=1, keepdims=True) / (gradient**2).sum(axis=1, keepdims=True)
        assert paces.min() > 0.1
        np.testing.assert_allclose(steps / paces, gradient, atol=0.02 * np.abs(gradient).max())
