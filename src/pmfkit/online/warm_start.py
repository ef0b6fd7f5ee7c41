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
    """A sampler starts from a draw: a mean has too little spread to learn a prior from."""
    if not old.has_ratings:
        return None
    rank, is_same = old.rating_model.rows[0].means.shape[1] - 1, old.training.method == method
    largest = rank if method.rank is None else method.rank
    if rank > largest and getattr(method, "prior", None) != "nuclear":  # That one grows its rank.
        raise PmfkitError(f"the model to start from has rank {rank}: the method's rank cannot be less")
    if (old.scale.power, old.likelihood.latent) != (likelihood.scale.power, likelihood.latent):
        return None  # Its rows are on another scale.
    ratio = 1.0 if old.likelihood.latent else old.scale.unit / likelihood.scale.unit
    tables = []
    for side in SIDES:
        rows, index = old.rating_model.rows[side], old.indexes(side, (ratings.users, ratings.items)[side].values)
        source = rows.draws[index, :, -1] if rows.draws.size and isinstance(method, Gibbs) else rows.means[index]
        table = np.zeros((len(index), max(rank, largest) + 1), np.float32)
        table[:, :rank], table[:, -1] = source[:, :-1] * math.sqrt(ratio), source[:, -1] * ratio * method.biases
        tables.append(table)
    penalty = old.training.history[-1].regularization if is_same and old.training.history else None
    return Start(tables, old.rating_model.noise_variance * ratio**2, penalty)


def exposure_start(old: Fitted, ratings: Ratings, rank: int | None) -> Exposure:
    """For implicit feedback: the earlier model's settings, and its items' vectors, from which the users' follow."""
    users, items = old.exposure.vectors
    if rank is not None and rank < items.shape[1]:
        raise PmfkitError(f"the model to start from has rank {items.shape[1]}: the method's rank cannot be less")
    items = np.pad(items, ((0, 1), (0, 0)))[old.indexes(ITEMS, ratings.items.values)]
    return dataclasses.replace(old.exposure, vectors=(users[:0], items))
