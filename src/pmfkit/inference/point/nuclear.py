"""Nuclear-norm completion. Since ‖X‖_* = min ½(‖U‖² + ‖V‖²), a ridge fit of enough rank solves the convex problem.

It has done so exactly when no singular value of the residual matrix exceeds λ. Any that does gives a descent direction.
"""

import math
from typing import Any

import numpy as np

from pmfkit.backends import ITEMS, SIDES, USERS
from pmfkit.backends.cpu import CpuBackend, residuals
from pmfkit.inference.options import MAX_RANK
from pmfkit.inference.posterior import Certificate
from pmfkit.priors.penalties import Penalty

TOLERANCE = 1e-3

_BLOCK, _DEPTH = 24, 16  # Of the Krylov space that new dimensions come from.
_DENSE = 200  # A matrix with no more rows or columns than this has its norm computed exactly.


def is_optimal(certificate: Certificate) -> bool:
    return max(certificate.spectral_ratio - 1, certificate.duality_gap) <= TOLERANCE


class Residual:
    """The weighted errors of `rows` as a sparse matrix, which is the loss's gradient with the sign changed."""

    def __init__(self, backend: CpuBackend, rows: list[np.ndarray], lambdas: list[float]) -> None:
        self._backend, self._rows, self._lambdas = backend, rows, lambdas
        self._penalty = math.sqrt(lambdas[0] * lambdas[1])
        weights = backend.by_user.weights
        self._errors = residuals(backend.by_user, rows[USERS], rows[ITEMS], backend.threads)
        self._weights = np.ones_like(self._errors) if weights is None else weights
        self._matrix = self._sparse(self._errors * self._weights)

    def certificate(self, penalties: list[Penalty], biases: bool) -> Certificate:
        """Return how near the rows are to the global optimum: the residual's spectral ratio, and the duality gap.

        The residual, scaled until it is feasible, is a point of the dual problem, and so a bound on the optimum.
        """
        backend, residual = self._backend, self._matrix.astype(np.float64)
        ratio = _spectral_norm(residual) / self._penalty
        squares = float(residual.data @ self._errors)
        scale = 1 / max(ratio, 1)
        primal = squares / 2 + sum(penalties[side].value(self._rows[side], backend.counts(side)) for side in SIDES)
        for side in SIDES if biases else ():
            squares += float(np.square(residual.sum(axis=1 - side)).sum()) / penalties[side].precision[-1]
        dual = scale * float(residual.data @ backend.by_user.values) - scale**2 * squares / 2
        return Certificate(ratio, float(max(0.0, primal - dual) / max(primal, 1e-30)))

    def grown(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Return the rows with a new dimension for each singular value of the residual that exceeds λ.

        Each new dimension has the strength that would minimise the objective if it were the only one added.
        """
        held = self._rows[ITEMS][:, :-1]
        users, values, items = _leading_beside(self._matrix, held, self._penalty * (1 + TOLERANCE / 2), rng)
        curvatures = (np.square(users) * (self._sparse(self._weights) @ np.square(items))).sum(axis=0)
        strengths = (values - self._penalty) / curvatures
        room = MAX_RANK - held.shape[1]
        added = [
            new * np.sqrt(strengths * self._penalty / own)
            for new, own in zip((users, items), self._lambdas, strict=True)
        ]
        return [
            np.hstack([old[:, :-1], new[:, :room], old[:, -1:]], dtype=np.float32)
            for old, new in zip(self._rows, added, strict=True)
        ]

    def _sparse(self, values: np.ndarray) -> Any:
        """Return a SciPy matrix that has `values` in place of the ratings."""
        from scipy.sparse import csr_array

        matrix = self._backend.by_user
        return csr_array((values, matrix.indexes, matrix.offsets), (matrix.rows, matrix.columns))


def _leading_beside(
    matrix: Any, held: np.ndarray, least: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (u, values, v) for the singular values above `least`, largest first, with v orthogonal to `held`.

    They come from one run of block Lanczos, and are rough. But each has uᵀ · matrix · v equal to its value.
    """
    basis = np.linalg.qr(held)[0]
    block = rng.standard_normal((len(held), _BLOCK), np.float32)
    for _ in range(_DEPTH):
        block = matrix.T @ (matrix @ block)
        for _ in range(2):  # Once leaves rounding errors along the basis, which grow.
            block = np.linalg.qr(block - basis @ (basis.T @ block))[0][:, : len(basis) - basis.shape[1]]
        basis = np.hstack([basis, block])
    basis = basis[:, held.shape[1] :]
    images = matrix @ basis
    squares, axes = np.linalg.eigh(images.T @ images)
    above = np.flatnonzero(squares > least**2)[::-1]
    values = np.sqrt(squares[above])
    return images @ axes[:, above] / values, values, basis @ axes[:, above]


def _spectral_norm(matrix: Any) -> float:
    """Return the largest singular value of a sparse matrix."""
    from scipy.sparse.linalg import svds

    if min(matrix.shape) <= _DENSE or not matrix.data.any():
        gram = matrix.T @ matrix if matrix.shape[1] <= matrix.shape[0] else matrix @ matrix.T
        return math.sqrt(np.linalg.eigvalsh(gram.toarray())[-1]) if gram.nnz else 0.0
    start = np.random.default_rng(0).standard_normal(min(matrix.shape))
    return float(svds(matrix, 1, ncv=42, tol=math.sqrt(TOLERANCE / 4), v0=start, return_singular_vectors=False)[0])
