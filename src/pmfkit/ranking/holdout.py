"""Picks that are kept from the terms, and questions whose answers they are."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from pmfkit.data.sparse import Sparse, stretches
from pmfkit.ranking.history import History

_SHARES = 0.15, 0.25  # Of a user's picks, at random. More would distort a history, and less would need more users.
_WANTED_SHARE, _WANTED = 0.06, (12_000, 50_000)  # Of all picks, and the limits of their number.
_PICKS_PER_USER = 3  # A question costs as much however few answers it has.
_MOST_USERS = 8000
_LATEST_SHARE, _MOST_LATEST = 0.1, 12_000  # Of all picks.
_MOST_TIED = 0.3
_SHORTENED = 0.15  # The share of questions that are asked again with as few picks as a visitor has.
_FEW = 3
_COLD_STEP = 4
_MIDWAY = 3  # The most questions about a user that come partway through their held-out picks.


@dataclass(frozen=True, eq=False)
class Questions:
    """Given each row of `history`, and that the items of `skips` are out, which `answers` did the user pick?"""

    history: History
    skips: Sparse
    answers: Sparse

    def every(self, step: int) -> "Questions":
        rows = np.arange(0, len(self.history), step)
        return Questions(self.history.take(rows), self.skips.take(rows), self.answers.take(rows))

    def with_cold_users(self) -> "Questions":
        """Some are asked again with their vectors and no picks, as is a user who is known only by attributes."""
        rows = np.r_[: len(self.history), : len(self.history) : _COLD_STEP]
        history = self.history.take(rows)
        bare = history.only(np.arange(len(history.values)) < len(self.history.values))
        return Questions(
            dataclasses.replace(bare, vectors=history.vectors), self.skips.take(rows), self.answers.take(rows)
        )


@dataclass(frozen=True, eq=False)
class Holdout:
    places: np.ndarray
    """Of the picks that are held out, ascending."""
    anytime: Questions
    upcoming: Questions | None


def hold_out(history: History, rng: np.random.Generator) -> Holdout:
    """Some users' picks at random and, if there are times, the latest picks of all."""
    offsets, counts = history.picks.offsets, history.counts
    wanted = int(np.clip(_WANTED_SHARE * len(history.values), *_WANTED))
    users = rng.permutation(len(history))[: wanted // _PICKS_PER_USER]
    share = np.clip(wanted / max(counts[users].sum(), 1), *_SHARES)
    users = np.sort(users[: 1 + np.searchsorted(share * counts[users].cumsum(), wanted)])
    places = stretches(offsets[users], counts[users])
    hidden, latest = places[rng.random(len(places)) < share], _latest(history)
    every = np.union1d(hidden, latest)

    def rows(chosen: np.ndarray, users: np.ndarray) -> tuple[History, np.ndarray, np.ndarray]:
        places = stretches(offsets[users], counts[users])
        return history.take(users), np.isin(places, chosen), np.isin(places, every)

    users = np.unique(offsets.searchsorted(hidden, "right") - 1)
    again = rng.choice(users, int(_SHORTENED * len(users)), replace=False)
    own, answers, unseen = rows(hidden, np.append(users, again))
    shares = np.append(np.ones(len(users)), rng.exponential(_FEW, len(again)) / counts[again])
    given = ~answers & (rng.random(len(answers)) < np.repeat(shares, own.counts))
    anytime = Questions(own.only(given & ~unseen), own.only(~answers).picks, own.only(answers).picks)
    if not len(latest):
        return Holdout(every, anytime, None)

    # Each user is asked as they were before their held-out picks, and some again partway through them.
    owners = offsets.searchsorted(latest, "right") - 1
    users, held = np.unique(owners, return_counts=True)
    asked = np.sort(rng.permutation(len(users))[:_MOST_USERS])
    users, held = users[asked], held[asked]
    midway = np.repeat(np.arange(len(users)), np.minimum(held // 3, _MIDWAY))
    again = rng.choice(len(users), int(_SHORTENED * len(users)), replace=False)
    own, _, unseen = rows(latest, np.concatenate([users, users[midway], users[again]]))
    left = np.repeat(np.concatenate([held, rng.integers(1, held[midway]), held[again]]), own.counts)
    spans = np.append(np.full(len(users) + len(midway), np.inf), np.floor(rng.exponential(_FEW, len(again))))
    answers = own.ages < left
    given = ~answers & (own.ages < left + np.repeat(spans, own.counts))
    return Holdout(every, anytime, Questions(own.only(given), own.only(~answers).picks, own.only(answers).picks))


def _latest(history: History) -> np.ndarray:
    """The places of the latest picks. Those of one time stay together, so that the rest is the past as it once was."""
    times, count = history.times, min(int(_LATEST_SHARE * len(history.values)), _MOST_LATEST)
    if times is None or not count:
        return np.empty(0, np.int64)
    cut = np.partition(times, -count)[-count]
    places = np.flatnonzero(times >= cut)
    return places if len(places) <= _MOST_TIED * len(times) else np.flatnonzero(times > cut)
