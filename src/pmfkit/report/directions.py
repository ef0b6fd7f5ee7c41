"""Axes to draw the items on. A fit's own are arbitrary, since any rotation of the factors predicts the same."""

import numpy as np

from pmfkit.backends import ITEMS, USERS
from pmfkit.model.fitted import Fitted


def item_coordinates(fitted: Fitted, items: np.ndarray, count: int) -> np.ndarray:
    """(items, count): their places along the directions in which tastes for them differ most.

    A coordinate is how much higher the item scores for a user one standard deviation along that direction.
    """
    users, factors = fitted.factors(USERS)[:, :-1], fitted.factors(ITEMS)[items, :-1].astype(np.float64)
    if not fitted.has_ratings:  # Otherwise the first direction is mere popularity.
        factors /= np.linalg.norm(factors, axis=1, keepdims=True).clip(1e-30)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(users, rowvar=False, bias=True)))
    effects = factors @ axes * np.sqrt(variances.clip(0)) * fitted.score_unit
    effects -= effects.mean(axis=0)
    places = effects @ np.linalg.svd(effects, full_matrices=False)[2][:count].T
    return places * np.where(places[0] < 0, -1, 1)  # So that a refit does not mirror the map.
