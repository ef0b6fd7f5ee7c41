"""An earlier model as the start of a new fit."""

import dataclasses
import math

import numpy as np

from pmfkit.backends import ITEMS, SIDES
from pmfkit.data import Ratings
from pmfkit.errors import PmfkitError
from pmfkit.fitted.state import Fitted
from pmfkit.inference.options import Gibbs, Method
from pmfkit.inference.run import Start
from pmfkit.likelihoods.base import Likelihood
from pmfkit.ranking.exposure import Exposure


def warm_start(old: Fitted, ratings: Ratings, method: Method, likelihood: Likelihood) -> Start | None:
    """Return the `old` model's rows and noise, in the units and for the ids of a new fit to `ratings`.

    The result is None if the old model has no rows on a comparable scale.
    """
    if not old.has_ratings:
        return None
    old_rank = old.rating_model.rows[0].means.shape[1] - 1
    rank = old_rank if method.rank is None else method.rank
    if old_rank > rank and getattr(method, "prior", None) != "nuclear":  # That one grows its rank.
        raise PmfkitError(f"the model to start from has rank {old_rank}: the method's rank cannot be less")
    power = likelihood.scale.warp.power
    if (old.scale.warp.power, old.likelihood.latent) != (power, likelihood.latent):
        return None
    # Warps with different origins have different units, but both give the values a spread of 1.
    ratio = 1.0 if likelihood.latent or power != 1 else old.scale.unit / likelihood.scale.unit
    tables = []
    for side, ids in zip(SIDES, (ratings.users, ratings.items), strict=True):
        rows = old.rating_model.rows[side]
        index = old.indexes(side, ids.values)
        # A sampler starts from a draw, since a mean has too little spread to learn a prior from.
        source = rows.draws[index, :, -1] if rows.draws.size and isinstance(method, Gibbs) else rows.means[index]
        table = np.zeros((len(index), max(old_rank, rank) + 1), np.float32)
        table[:, :old_rank] = source[:, :-1] * math.sqrt(ratio)
        table[:, -1] = source[:, -1] * ratio * method.biases
        tables.append(table)
    history = old.training.history
    penalty = history[-1].regularization if old.training.method == method and history else None
    return Start(tables, old.rating_model.noise_variance * ratio**2, penalty)


def exposure_start(old: Fitted, ratings: Ratings, rank: int | None) -> Exposure:
    """Return the `old` model's exposure settings and item vectors, for a new fit to implicit feedback.

    A new item's vector is zero. It has no users' vectors, since the first sweep finds those.
    """
    users, items = old.exposure.vectors
    if rank is not None and rank < items.shape[1]:
        raise PmfkitError(f"the model to start from has rank {items.shape[1]}: the method's rank cannot be less")
    items = np.pad(items, ((0, 1), (0, 0)))[old.indexes(ITEMS, ratings.items.values)]
    return dataclasses.replace(old.exposure, vectors=(users[:0], items))
