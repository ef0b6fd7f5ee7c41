"""Choose the interactions that the ranker holds out, and make the validation queries that its blends are learned from.

There are two blends, so there are two kinds of query. An *anytime* query asks for interactions that were held out at
random. An *upcoming* query asks for a user's latest interactions, given the earlier ones.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np

from pmfkit.data import holdout
from pmfkit.data.sparse import Sparse
from pmfkit.ranking.history import History

# The interactions that are held out at random.
_WANTED_SHARE = 0.06  # Of all interactions, within the limits on the next line.
_FEWEST_WANTED, _MOST_WANTED = 12_000, 50_000
_USER_SHARES = 0.15, 0.25  # Of one user's interactions. More would distort a history, and less would need more users.
_ANSWERS_PER_USER = 3  # This limits the number of users, since a query costs as much however few answers it has.

# The latest interactions.
_LATEST_SHARE, _MOST_LATEST = 0.1, 12_000
_MOST_WITH_TIES = 0.3  # The share of all interactions that the latest may grow to because their times are tied.
_MOST_UPCOMING_USERS = 8000

# The further queries about a user who already has one.
_SHORTENED_SHARE = 0.15  # This share of the users get a query whose history is as short as a visitor's.
_SHORT_LENGTH = 3  # The mean length of such a history.
_MIDWAY_STEP, _MOST_MIDWAY = 3, 3  # A user gets one midway query for every few latest interactions, up to a limit.
_COLD_STEP = 4  # One query in this many is repeated for a cold user.


@dataclass(frozen=True, eq=False)
class Queries:
    """Validation queries, one to a row. Each asks for a list, and knows the items that a good list would hold."""

    history: History
    """The interactions that the ranker is shown."""
    skips: Sparse
    """The items that the list must leave out: all of the user's, except for the answers."""
    answers: Sparse
    """The held-out interactions that the list should find."""

    @classmethod
    def of(cls, history: History, is_shown: np.ndarray, is_answer: np.ndarray) -> Queries:
        """Make a query of each row of `history`. The two masks have an entry for each of its interactions."""
        return cls(history.only(is_shown), history.only(~is_answer).interactions, history.only(is_answer).interactions)

    def take(self, rows: np.ndarray) -> Queries:
        return Queries(self.history.take(rows), self.skips.take(rows), self.answers.take(rows))

    def every(self, step: int) -> Queries:
        """Keep one query in every `step`."""
        return self.take(np.arange(0, len(self.history), step))

    def with_cold_users(self) -> Queries:
        """Add copies of some queries that keep the user's exposure vector and show no interactions.

        That is all that the ranker has for a user who is known only by attributes.
        """
        rows = np.arange(len(self.history))
        extended = self.take(np.append(rows, rows[::_COLD_STEP]))
        is_original = np.arange(len(extended.history.values)) < len(self.history.values)
        history = dataclasses.replace(extended.history.only(is_original), vectors=extended.history.vectors)
        return dataclasses.replace(extended, history=history)


@dataclass(frozen=True, eq=False)
class Validation:
    """The queries for both blends, and the interactions that the terms must not see before they answer them."""

    places: np.ndarray
    """The ascending places of the interactions to hold out. Every query's answers are among them."""
    anytime: Queries
    upcoming: Queries | None
    """This is None if the interactions have no times that tell the latest from the rest."""


def validation_of(history: History, rng: np.random.Generator) -> Validation:
    """Choose some users' interactions at random and the latest interactions of all, and make queries of both."""
    at_random, latest = _random_places(history, rng), _latest_places(history)
    held_out = np.union1d(at_random, latest)
    anytime = _anytime_queries(history, at_random, held_out, rng)
    upcoming = _upcoming_queries(history, latest, rng) if len(latest) else None
    return Validation(held_out, anytime, upcoming)


def _random_places(history: History, rng: np.random.Generator) -> np.ndarray:
    """Choose a share of the interactions of random users, taking just enough users to reach the number wanted."""
    wanted = int(np.clip(_WANTED_SHARE * len(history.values), _FEWEST_WANTED, _MOST_WANTED))
    candidates = rng.permutation(len(history))[: wanted // _ANSWERS_PER_USER]
    counts = history.counts[candidates]
    share = np.clip(wanted / max(counts.sum(), 1), *_USER_SHARES)
    enough = 1 + np.searchsorted(share * counts.cumsum(), wanted)
    return holdout.within_users(history.interactions.offsets, np.sort(candidates[:enough]), share, rng)


def _latest_places(history: History) -> np.ndarray:
    """Choose the latest interactions of all. If too many of them share the earliest time, those are not chosen."""
    times = history.times
    count = min(int(_LATEST_SHARE * len(history.values)), _MOST_LATEST)
    if times is None or not count:
        return np.empty(0, np.int64)
    places = holdout.latest(times, count)
    if len(places) > _MOST_WITH_TIES * len(times):
        return places[times[places] > times[places].min()]
    return places


def _anytime_queries(history: History, answers: np.ndarray, held_out: np.ndarray, rng: np.random.Generator) -> Queries:
    """Make a query for each user who has any of the places `answers`, and a shortened query for some of those users.

    No query shows an interaction whose place is in `held_out`, which includes the answers.
    """
    users = np.unique(history.sample(answers).users)
    shortened = rng.choice(users, int(_SHORTENED_SHARE * len(users)), replace=False)
    short_lengths = rng.exponential(_SHORT_LENGTH, len(shortened))

    # These have an entry for each query.
    query_users = np.append(users, shortened)
    shown_shares = np.append(np.ones(len(users)), short_lengths / history.counts[shortened])

    # These have an entry for each interaction of each query's user.
    histories = history.take(query_users)
    places = holdout.places_of(history.interactions.offsets, query_users)
    is_drawn = rng.random(len(places)) < np.repeat(shown_shares, histories.counts)
    return Queries.of(histories, is_shown=is_drawn & ~np.isin(places, held_out), is_answer=np.isin(places, answers))


def _upcoming_queries(history: History, latest: np.ndarray, rng: np.random.Generator) -> Queries:
    """Make queries whose answers are a user's last few interactions, which are all among the places `latest`.

    Each user's first query comes just before their latest interactions. A midway query comes partway through those,
    and a shortened query is the first one again with only the end of its history shown.
    """
    users, latest_counts = np.unique(history.sample(latest).users, return_counts=True)
    chosen = np.sort(rng.permutation(len(users))[:_MOST_UPCOMING_USERS])
    users, latest_counts = users[chosen], latest_counts[chosen]

    # Both `midway` and `shortened` are positions in `users`.
    midway = np.repeat(np.arange(len(users)), np.minimum(latest_counts // _MIDWAY_STEP, _MOST_MIDWAY))
    shortened = rng.choice(len(users), int(_SHORTENED_SHARE * len(users)), replace=False)
    midway_counts = rng.integers(1, latest_counts[midway])
    short_lengths = np.floor(rng.exponential(_SHORT_LENGTH, len(shortened)))

    # These have an entry for each query.
    query_users = np.concatenate([users, users[midway], users[shortened]])
    answer_counts = np.concatenate([latest_counts, midway_counts, latest_counts[shortened]])
    shown_counts = np.append(np.full(len(users) + len(midway), np.inf), short_lengths)

    # These have an entry for each interaction of each query's user. A user's last interaction has the age 0.
    histories = history.take(query_users)
    is_answer = histories.ages < np.repeat(answer_counts, histories.counts)
    is_recent = histories.ages < np.repeat(answer_counts + shown_counts, histories.counts)
    return Queries.of(histories, is_shown=is_recent & ~is_answer, is_answer=is_answer)
