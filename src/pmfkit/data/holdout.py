"""Hold some ratings out of a fit, so that the fit can be judged on ratings that it has not seen.

A rating's *place* is its position when all the ratings are ordered by user and then by item. User u's ratings lie from
place `offsets[u]` up to `offsets[u + 1]`. The functions here choose places, always in ascending order, and `hold_out`
divides the ratings at them.
"""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from pmfkit.data.sparse import Sample, stretches


class Divisible(Protocol):
    """Ratings that can be divided by place: a sparse matrix, a back end, or the users' histories."""

    def sample(self, places: np.ndarray) -> Sample: ...

    def without(self, places: np.ndarray) -> Self: ...


@dataclass(frozen=True, eq=False)
class Holdout[R: Divisible]:
    """Ratings in two parts: those that a fit is judged on, and those that it is fitted to."""

    held_out: Sample
    rest: R
    """All the other ratings. Users and items keep their indexes, even if they have no rating left."""


def hold_out[R: Divisible](ratings: R, places: np.ndarray) -> Holdout[R]:
    """Divide `ratings` into those at the ascending `places` and the rest."""
    return Holdout(ratings.sample(places), ratings.without(places))


def at_random(total: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Choose `count` of the numbers below `total` without replacement, or all of them if there are fewer."""
    return np.sort(rng.choice(total, min(count, total), replace=False))


def within_users(offsets: np.ndarray, users: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Choose each rating of the ascending `users` with probability `share`."""
    places = places_of(offsets, users)
    return places[rng.random(len(places)) < share]


def one_per_user(offsets: np.ndarray, users: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Choose one rating of each of `users` at random. Each of them must have a rating."""
    return np.sort(rng.integers(offsets[users], offsets[users + 1]))


def latest(times: np.ndarray, count: int) -> np.ndarray:
    """Choose the `count` latest ratings, and any others that have the same time as the earliest of those.

    Ratings of one time stay together, so that the rest is the past as it once was. `count` must be at least 1.
    """
    cut = np.partition(times, -count)[-count]
    return np.flatnonzero(times >= cut)


def places_of(offsets: np.ndarray, users: np.ndarray) -> np.ndarray:
    """Return the places of all the ratings of `users`, one user after another in the order given."""
    return stretches(offsets[users], offsets[users + 1] - offsets[users])
