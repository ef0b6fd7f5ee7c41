"""Random row conditionals, and their float64 formula."""

import numpy as np
from support import sparse

from pmfkit.backends import Conditional


def problem(rank, counts, rng, biases=True, weighted=False, columns=3000):
    matrix, size = sparse(counts, columns, rng, weighted), rank + biases
    others = (0.4 * rng.standard_normal((columns, rank + 1))).astype(np.float32)
    others[:, -1] *= biases
    root = rng.standard_normal((size, size))
    conditional = Conditional(
        others=others,
        precision=root @ root.T / max(size, 1) + 2 * np.eye(size),
        features=rng.standard_normal((len(counts), 3), np.float32),
        coefficients=0.3 * rng.standard_normal((3, size)),
        row_weights=rng.uniform(0.5, 2, len(counts)),
        other_weights=rng.uniform(0.5, 2, columns),
    )
    return matrix, conditional


def formula(matrix, conditional, row):
    """The mean, the precision, and the weighted squared error as a function of a row."""
    size, own = len(conditional.precision), slice(*matrix.offsets[row : row + 2])
    others = conditional.others[matrix.indexes[own]].astype(np.float64)
    design, targets = (
        np.column_stack([others[:, :-1], np.ones(len(others))])[:, :size],
        matrix.values[own] - others[:, -1],
    )
    weights = conditional.row_weights[row] * conditional.other_weights[matrix.indexes[own]]
    weights = weights if matrix.weights is None else weights * matrix.weights[own]
    precision = conditional.precision + design.T * weights @ design
    shift = conditional.precision @ (conditional.features[row] @ conditional.coefficients)
    mean = np.linalg.solve(precision, shift + design.T @ (weights * targets))
    return mean, precision, lambda x: weights @ (targets - design @ x[:size]) ** 2
