"""Hold ratings out, for an honest test. A split depends on the ratings and the seed, not on row order."""

import math
import numbers
from collections.abc import Iterator
from typing import Literal

import numpy as np

from pmfkit import checks
from pmfkit.data.clock import blanks_first
from pmfkit.data.holdout import latest
from pmfkit.data.ratings import Ratings
from pmfkit.data.reading import read_ratings
from pmfkit.errors import PmfkitError
from pmfkit.io.terminal import counted, quoted


def split(
    ratings: object, test: float = 0.1, seed: int = 0, by: Literal["random", "user", "time"] = "random"
) -> tuple[Ratings, Ratings]:
    """Split ratings into training and test ratings, with the share `test` held out.

    `by="random"` draws from all ratings. `by="user"` draws that share of each user's, and leaves everyone
    at least one to train on. `by="time"` holds out the latest; ratings with the same time stay together,
    and a pair that came both before and after the cut is in both parts, with what it had in each.
    """
    if not isinstance(test, numbers.Real) or not 0 < test < 1:
        raise PmfkitError(f"test is the share to hold out, between 0 and 1, not {quoted(test)}")
    checks.choice("by", by, ("random", "user", "time"))
    random = _generator(seed)
    ratings = read_ratings(ratings)
    if by == "random":
        held = np.arange(len(ratings)) < _share_of(len(ratings), float(test))
        random.shuffle(held)
    elif by == "user":
        held = _share_of_each_user(ratings, float(test), random)
    else:
        return _split_by_time(ratings, float(test))
    if not held.any():
        cause = {"random": "", "user": ": no user has two"}[by]
        raise PmfkitError(f"cannot split {counted(len(ratings), 'rating')}{cause}")
    return ratings.select(~held), ratings.select(held)


def folds(ratings: object, k: int = 5, seed: int = 0) -> Iterator[tuple[Ratings, Ratings]]:
    """Yield `k` pairs of training and test ratings, made one at a time. Each rating is tested exactly once."""
    random = _generator(seed)
    ratings = read_ratings(ratings)
    if not isinstance(k, numbers.Integral) or not 2 <= k <= len(ratings):
        raise PmfkitError(
            f"the number of folds must be from 2 to the number of ratings ({len(ratings):,}), not {quoted(k)}"
        )
    fold = np.resize(np.arange(k, dtype=np.min_scalar_type(k)), len(ratings))
    random.shuffle(fold)
    return ((ratings.select(fold != number), ratings.select(fold == number)) for number in range(k))


def _share_of(count: int, share: float) -> int:
    """Return how many of `count` ratings to hold out, leaving at least one in each part if there are two."""
    return min(max(round(share * count), 1), count - 1)


def _split_by_time(ratings: Ratings, share: float) -> tuple[Ratings, Ratings]:
    """Cut the events at one moment, so that about `share` of them come at or after it."""
    if "time" not in ratings.columns:
        raise PmfkitError(f"a split by time needs a time column, and none was read from {ratings.source.name}")
    if not len(ratings):
        raise PmfkitError("there are no ratings to split")
    times = blanks_first(ratings.event_times())
    first = times.min()
    second = times.min(where=times > first, initial=times.max())
    held_out = latest(times, _share_of(len(times), share))
    cut = max(times[held_out].min(), second)  # The ratings of the first time are always left to train on.
    train, test = ratings.during(first, cut), ratings.during(cut, math.inf)
    if not (len(train) and len(test)):
        cause = "they all have the same time" if first == times.max() else "one part would hold only returns"
        raise PmfkitError(f"cannot split {counted(len(ratings), 'rating')}: {cause}")
    return train, test


def _share_of_each_user(ratings: Ratings, share: float, random: np.random.Generator) -> np.ndarray:
    """Return a mask that holds out `share` of each user's ratings, and never all of them."""
    counts, users = np.diff(ratings.offsets), ratings.user_index
    # Rounding at random keeps the overall share right when most users have few ratings.
    sizes = (share * counts + random.random(len(counts))).astype(np.int64)
    sizes = np.minimum(sizes, counts - 1)
    if not sizes.any() and counts.max() > 1:
        sizes[counts.argmax()] = 1
    # Sorting by user, and then by a random number, shuffles each user's places among themselves.
    keys = users.astype(np.int64) << 32 | random.integers(2**32, size=len(users))
    shuffled = np.argsort(keys, kind="stable")
    ends = ratings.offsets[:-1] + sizes
    return shuffled < ends[users]


def _generator(seed: int) -> np.random.Generator:
    if isinstance(seed, bool) or not isinstance(seed, numbers.Integral) or seed < 0:
        raise PmfkitError(f"seed must be a whole number, 0 or more, not {quoted(seed)}")
    return np.random.default_rng(seed)
