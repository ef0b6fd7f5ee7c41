"""Small data and slow, plain formulas that several test files share."""

import functools
import re
import warnings

import numpy as np
import polars as pl

import pmfkit
from pmfkit import ALS, SGD, Gibbs
from pmfkit.data.sparse import Sparse, offsets_of

BASE = [("a", "x", 5), ("a", "y", 3), ("b", "x", 4), ("b", "z", 1), ("c", "y", 2)]

METHODS = {
    "gibbs": Gibbs(rank=5, sweeps=60),
    "plain": Gibbs(rank=5, sweeps=60, biases=False, user_noise=False, item_noise=False, exposure_features=False),
    "ordinal": Gibbs(rank=5, sweeps=60, likelihood="ordinal"),
    "als": ALS(rank=5),
    "textbook": ALS(rank=5, regularization=(2.0, 3.0), sweeps=20, biases=False),
    "per-rating": ALS(rank=5, regularization_per_rating="auto"),
    "diagonal": ALS(rank=5, prior="diagonal", sweeps=20),
    "constrained": ALS(rank=5, constrained=True, sweeps=20),
    "laplace": ALS(rank=5, prior="laplace", sweeps=20),
    "nonnegative": ALS(rank=8, nonnegative=True),
    "ard": ALS(rank=5, prior="ard"),
    "nuclear": ALS(rank=2, prior="nuclear"),
    "sgd": SGD(rank=5, epochs=40),
    "spherical": SGD(rank=5, prior="spherical", constrained=True, regularization=2.0, epochs=40),
    "logistic": SGD(rank=5, link="logistic", regularization=2.0, epochs=40),
    "hinge": SGD(rank=5, loss="hinge", regularization=4.0, epochs=40),
}


@functools.cache
def stars():
    """Training and test ratings from 1 to 5."""
    ratings = pmfkit.datasets.simulate(400, 150, 16_000, rank=3, signal_std=0.9, mean=3.2, stars=True).ratings
    return pmfkit.split(ratings, test=0.15)


@functools.cache
def fitted(name):
    return pmfkit.fit(stars()[0], METHODS[name])


def quietly(function, *arguments, **options):
    """For a call whose warnings are not what is being tested."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pmfkit.PmfkitWarning)
        return function(*arguments, **options)


def predictions(model, ratings):
    table = ratings if isinstance(ratings, pl.DataFrame) else ratings.to_frame()
    return model.predict(table["user"], table["item"])["prediction"].to_numpy()


def rmse(model, ratings):
    table = ratings if isinstance(ratings, pl.DataFrame) else ratings.to_frame()
    return np.sqrt(np.mean((quietly(predictions, model, table) - table["rating"].to_numpy()) ** 2))


def accuracy(model, test, **options):
    """`evaluate`, for a test of predictions. Lists by rating spare it the fit of the ranker."""
    return pmfkit.evaluate(model, test, by="rating", **options)


def factors(model):
    return [table.select("^factor_.*$").to_numpy() for table in (model.user_factors, model.item_factors)]


def unbiased(users, items, density, rank=3, noise=0.5, shape=lambda values: values):
    """Training and test frames of evenly spread low-rank ratings with no biases, passed through `shape`."""
    rng = np.random.default_rng(0)
    user, item = np.divmod(rng.choice(users * items, int(users * items * density), replace=False), items)
    scores = (rng.standard_normal((users, rank))[user] * rng.standard_normal((items, rank))[item]).sum(axis=1)
    ratings = shape(scores / rank**0.5 + noise * rng.standard_normal(len(user)))
    table = pl.DataFrame({"user": user, "item": item, "rating": ratings})
    return table[len(table) // 5 :], table[: len(table) // 5]


def sparse(counts, columns, rng, weighted=False):
    indexes = np.concatenate([np.sort(rng.choice(columns, count, replace=False)) for count in counts]).astype(np.int32)
    weights = rng.uniform(0.2, 3, len(indexes)).astype(np.float32) if weighted else None
    return Sparse(
        offsets_of(np.array(counts)), indexes, rng.standard_normal(len(indexes), np.float32), weights, columns
    )


def code_blocks(page):
    """The language and the code of each, in order."""
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
