"""Changes of the factors' axes that leave every prediction as it is, and lower the penalty.

For any invertible A, the factors UA and VA⁻ᵀ give the same UVᵀ. Alternating solves take very many sweeps to find the
best A for themselves. The penalty here is Σ weight · ‖row's factors‖², and a side's weight is one number, or one for
each of its rows.
"""

import numpy as np

from pmfkit.kernels.dense import cross, product
from pmfkit.priors.penalties import NEGLIGIBLE

Weights = list[np.ndarray | float]


def balanced(rows: list[np.ndarray], weights: Weights, threads: int) -> tuple[list[np.ndarray], np.ndarray]:
    """The rows with the least penalty, along their principal axes, and the singular values of their weighted UVᵀ."""
    user_root, item_root = (_gram_root(table, weight, threads) for table, weight in zip(rows, weights, strict=True))
    left, values, right = np.linalg.svd(user_root.T @ item_root)
    is_alive = values > max(1e-7 * values.max(initial=0), 1e-20)
    gains = np.where(is_alive, values.clip(1e-20) ** -0.5, 0)
    maps = np.array([np.eye(len(values) + 1)] * 2)  # The last column is the bias, which stays as it is.
    maps[0, :-1, :-1] = item_root @ right.T * gains
    maps[1, :-1, :-1] = user_root @ left * gains
    return [product(table, matrix, threads) for table, matrix in zip(rows, maps, strict=True)], values * is_alive


def _gram_root(rows: np.ndarray, weight: np.ndarray | float, threads: int) -> np.ndarray:
    """R, where R Rᵀ = Σ weight · u uᵀ over the rows' factors u."""
    if isinstance(weight, np.ndarray):
        rows = rows * np.sqrt(weight, dtype=np.float32)[:, None]
        weight = 1.0
    variances, axes = np.linalg.eigh(cross(rows, rows, threads)[:-1, :-1])
    return axes * np.sqrt(variances.clip(0) * weight)


def rescaled(rows: list[np.ndarray], weights: Weights) -> list[np.ndarray]:
    """The rows with the least penalty that only stretching each dimension gives. Rotating would make some negative."""
    user_squares, item_squares = (
        np.full(len(table), weight, np.float32) @ np.square(table) for table, weight in zip(rows, weights, strict=True)
    )
    ratios = (item_squares + 1e-30) / (user_squares + 1e-30)
    gains = np.where(user_squares * item_squares > 0, ratios**0.25, 1).astype(np.float32)
    gains[-1] = 1
    return [rows[0] * gains, rows[1] / gains]


def pruned(rows: list[np.ndarray], singular_values: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """What `balanced` returned, without the dimensions that have shrunk to nothing."""
    is_alive = singular_values > NEGLIGIBLE * np.sqrt(len(rows[0]) * len(rows[1]))
    columns = np.append(is_alive, True)
    return [table[:, columns].copy() for table in rows], singular_values[is_alive]
