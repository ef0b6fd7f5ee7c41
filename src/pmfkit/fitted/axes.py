"""The axes on which the factors are shown.

Ratings determine only the product U Vᵀ, and U A and V A⁻ᵀ give the same one for any invertible A. A fit ends on an
arbitrary A, which differs from seed to seed. The principal axes of the product do not.
"""

import numpy as np

from pmfkit.backends import ITEMS, USERS
from pmfkit.inference.posterior import Axes, RatingModel

_MOST_ROWS = 100_000  # More would take memory and hardly turn an axis.
_RIDGE = 1e-4  # Of the mean variance. It keeps the maps invertible where there are fewer rows than dimensions.


def principal_axes(factors: list[np.ndarray], rating_model: RatingModel | None) -> Axes:
    """Return axes along which the users' and the items' `factors` are uncorrelated, the strongest first.

    A point estimate is only rotated, so that it has the same objective. Its sparse or non-negative factors are only
    put in order. The items are skewed toward the positive end of each other axis.
    """
    factors = [table[:: 1 + len(table) // _MOST_ROWS] for table in factors]
    users, items = (_covariance(table) for table in factors)
    prior = rating_model and rating_model.priors[ITEMS]
    if (prior and (prior.l1 or prior.nonnegative)) or not len(items):
        user_map = item_map = np.eye(len(items))
    elif rating_model and rating_model.rows[ITEMS].draws.size:
        user_map, item_map = _signed(factors[ITEMS], *_balanced(users, items))
    else:
        rotation = np.linalg.eigh(items).eigenvectors
        user_map, item_map = _signed(factors[ITEMS], rotation, rotation)
    variances = np.diag(user_map.T @ users @ user_map) * np.diag(item_map.T @ items @ item_map)
    order = np.argsort(-variances, kind="stable")
    shares = variances[order].clip(0) / (variances.sum() or 1)
    return Axes((user_map[:, order], item_map[:, order]), shares)


def _covariance(table: np.ndarray) -> np.ndarray:
    centered = table - table.mean(axis=0, dtype=np.float64)
    return centered.T @ centered / len(table)


def _balanced(*covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each side's map, such that both get the same diagonal covariance. That is the SVD of U Vᵀ."""
    roots = [np.linalg.cholesky(own + (_RIDGE * own.diagonal().mean() or 1) * np.eye(len(own))) for own in covariances]
    left, values, right = np.linalg.svd(roots[USERS].T @ roots[ITEMS])
    user_map = np.linalg.solve(roots[USERS].T, left * np.sqrt(values))
    item_map = np.linalg.solve(roots[ITEMS].T, right.T * np.sqrt(values))
    return user_map, item_map


def _signed(items: np.ndarray, user_map: np.ndarray, item_map: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return both maps, with each axis flipped if need be so that the items are skewed toward its positive end."""
    places = (items - items.mean(axis=0)) @ item_map.astype(np.float32)
    signs = np.where(np.einsum("jk,jk,jk->k", places, places, places) < 0, -1, 1)
    return user_map * signs, item_map * signs
