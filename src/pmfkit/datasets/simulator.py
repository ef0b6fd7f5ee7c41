"""Ratings drawn from the model itself, so that the truth is known."""

import math
from dataclasses import dataclass

import numpy as np

from pmfkit import checks
from pmfkit.data import Ids, Ratings
from pmfkit.data.sparse import offsets_of
from pmfkit.errors import PmfkitError
from pmfkit.threads import blocks

_CLUSTERS = 32  # Groups of users with similar tastes, who tend to rate the same items.
_USER_SKEW, _ITEM_SKEW = 0.9, 1.4  # Standard deviations of log activity and of log popularity.
_CELLS_PER_BLOCK = 1 << 22


@dataclass(frozen=True, eq=False, kw_only=True)
class Simulation:
    """Simulated ratings, and the true parameters that they were drawn from.

    rating = mean + user_biases[u] + item_biases[i] + user_factors[u] · item_factors[i] + noise

    Ids are the indexes u and i, counted from 0. An item that nobody interacted with is not in `ratings`.
    """

    ratings: Ratings
    mean: float
    noise_std: float
    prior_std: float
    user_factors: np.ndarray
    item_factors: np.ndarray
    user_biases: np.ndarray
    item_biases: np.ndarray

    @property
    def rank(self) -> int:
        return self.user_factors.shape[1]

    @property
    def regularization(self) -> float:
        """The true λ = σ²/σ_prior²."""
        return (self.noise_std / self.prior_std) ** 2


def simulate(
    users: int = 2000,
    items: int = 1000,
    ratings: int = 100_000,
    *,
    rank: int = 5,
    noise_std: float = 0.5,
    signal_std: float = 0.7,
    bias_std: float = 0.35,
    mean: float = 3.5,
    stars: bool = False,
    seed: int = 0,
) -> Simulation:
    """Draw ratings from a PMF model with known parameters.

    They are skewed like real data: a few users and items have most ratings, and people rate what they tend to like.

    Args:
        signal_std: The spread of u·v. Each factor then has the spread (signal_std² / rank)^¼.
        stars: Round to whole stars from 1 to 5, which changes the noise from `noise_std`.
    """
    for name, value in {"users": users, "items": items, "rank": rank}.items():
        checks.whole_number(name, value, 1, 2**31 - 1)
    if not users <= checks.whole_number("ratings", ratings, 1) <= users * items:
        raise PmfkitError(f"{users:,} users can give {items:,} items from {users:,} to {users * items:,} ratings")
    if min(checks.number("noise_std", noise_std), checks.number("bias_std", bias_std)) < 0:
        raise PmfkitError("noise_std and bias_std cannot be negative")
    mean = checks.number("mean", mean)
    rng = np.random.default_rng(checks.whole_number("seed", seed, 0))
    prior_std = (checks.number("signal_std", signal_std, 0) ** 2 / rank) ** 0.25
    tastes, traits = (rng.standard_normal((count, rank), np.float32) for count in (users, items))
    user_biases, item_biases = (bias_std * rng.standard_normal(count) for count in (users, items))
    offsets = offsets_of(_activity(users, items, ratings, rng))
    item_index = _chosen_items(tastes, traits, offsets, rng)

    values = np.empty(ratings, np.float32)
    for block in blocks(ratings, _CELLS_PER_BLOCK // rank):
        u = offsets.searchsorted(np.arange(block.start, block.stop), "right") - 1
        i = item_index[block]
        score = mean + user_biases[u] + item_biases[i] + prior_std**2 * np.einsum("pk,pk->p", tastes[u], traits[i])
        score += noise_std * rng.standard_normal(len(score))
        values[block] = score.round().clip(1, 5) if stars else score
    is_rated = np.zeros(items, bool)
    is_rated[item_index] = True
    item_index = (is_rated.cumsum(dtype=np.int32) - 1)[item_index]
    return Simulation(
        ratings=Ratings(Ids.of(np.arange(users)), Ids.of(np.flatnonzero(is_rated)), offsets, item_index, values),
        mean=mean,
        noise_std=noise_std,
        prior_std=prior_std,
        user_factors=prior_std * tastes,
        item_factors=prior_std * traits,
        user_biases=user_biases,
        item_biases=item_biases,
    )


def _activity(users: int, items: int, ratings: int, rng: np.random.Generator) -> np.ndarray:
    """Draw each user's number of ratings: log-normal counts from 1 to `items` that add up to `ratings`."""
    counts = np.ones(users, np.int64)
    shares = rng.lognormal(0, _USER_SKEW, users)
    while missing := ratings - counts.sum():
        shares[counts == items] = 0
        counts = np.minimum(counts + rng.multinomial(missing, shares / shares.sum()), items)
    return counts


def _chosen_items(tastes: np.ndarray, traits: np.ndarray, offsets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw each user's items, ascending. Users fall into clusters by taste, each with its own popularity of items."""
    items, rank = traits.shape
    centers = rng.standard_normal((_CLUSTERS, rank), np.float32)
    centers /= np.linalg.norm(centers, axis=1, keepdims=True)
    clusters = (tastes @ centers.T).argmax(axis=1)
    appeal = _ITEM_SKEW * rng.standard_normal(items)
    chosen = np.empty(offsets[-1], np.int32)
    counts = np.diff(offsets)
    for cluster, center in enumerate(centers):
        members = np.flatnonzero(clusters == cluster)
        popularity = np.exp(appeal + traits @ center * min(1, 2 / math.sqrt(rank)))
        keys = _distinct_draws(counts[members], popularity / popularity.sum(), rng)
        starts = np.repeat(offsets[members] - offsets_of(counts[members])[:-1], counts[members])
        chosen[starts + np.arange(len(keys))] = keys % items
    return chosen


def _distinct_draws(counts: np.ndarray, chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw `counts[row]` different items for each row, by their `chances`. Return the sorted keys row · items + item.

    Each round draws with replacement and drops the repeats, until no row is missing any.
    """
    items = len(chances)
    full_rows = []
    keys = np.empty(0, np.int64)  # Those of the rows that are not yet full.
    missing = counts.copy()
    while missing.any():
        rows = np.repeat(np.arange(len(counts)), missing)
        drawn = rng.permutation(np.repeat(np.arange(items), rng.multinomial(len(rows), chances)))
        keys = np.sort(np.concatenate([keys, rows * items + drawn]))
        keys = keys[np.diff(keys, prepend=-1) > 0]
        missing[missing > 0] = (counts - np.bincount(keys // items, minlength=len(counts)))[missing > 0]
        full = missing[keys // items] == 0
        full_rows.append(keys[full])
        keys = keys[~full]
        chances = 0.9 * chances + 0.1 / items  # Whoever has rated all the hits moves on to the rest.
    return np.sort(np.concatenate([keys, *full_rows]))
