"""The time terms at given times, smoothed from the residuals of the ratings that the model holds.

Nothing is stored for each rating. So what an update adds counts at once, and what is forgotten leaves no trace.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from pmfkit.backends import USERS, Sample
from pmfkit.backends.cpu import RowSolver, residuals
from pmfkit.data.clock import in_unit_of
from pmfkit.data.column import Column
from pmfkit.data.sparse import Sparse
from pmfkit.errors import PmfkitError
from pmfkit.fitted import predict
from pmfkit.fitted.conditional import of_the_change, row_conditional
from pmfkit.fitted.state import Fitted
from pmfkit.inference.options import Gibbs
from pmfkit.io.given_times import as_times
from pmfkit.likelihoods.base import Scores
from pmfkit.priors.drift import BLANK, Drift, Timeline, clock, trend_at
from pmfkit.threads import run, serial_blas, thread_count

_REFITS = 3  # Each refit recovers most of the time terms that the factors still hold.
_RATINGS_PER_TASK = 32_768


def asked_times(fitted: Fitted, times: object, pairs: int) -> np.ndarray | None:
    """Check a caller's times, and return one for each pair, on the clock of the model's ratings."""
    if times is None:
        return None
    found = Column.of(as_times(times))
    if len(found) not in (1, pairs):
        raise PmfkitError(f"got {len(found):,} times for {pairs:,} pairs: give one for each, or one")
    return np.broadcast_to(on_clock(fitted, found), pairs)


def on_clock(fitted: Fitted, times: Column) -> np.ndarray:
    """Return times as the numbers that the time terms take, in the unit of the model's ratings."""
    own = fitted.ratings.columns.get("time")
    return clock(times if own is None else in_unit_of(times, own))


def timeless(fitted: Fitted, side: int, indexes: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    """Return the rows at `indexes` with their biases moved from the present back to their average over time.

    If `rows` are given, they stand in for the posterior means, and are changed in place.
    """
    rows = fitted.rating_model.rows[side].means[indexes] if rows is None else rows
    if drift := fitted.rating_model.drifts[side]:
        rows[:, -1] -= drift.present[indexes]
    return rows


def timeless_scores(fitted: Fitted, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Return the pairs' mean scores with the biases at their average over time."""
    scores = Sample(users, items, users, None).scores([rows.means for rows in fitted.rating_model.rows])
    return scores - sum(d.present[own] for d, own in zip(fitted.rating_model.drifts, (users, items), strict=True) if d)


def noise_share(fitted: Fitted) -> float:
    """Return the share of the noise's variance that is left once the time is known."""
    return math.prod(drift.noise_share for drift in fitted.rating_model.drifts if drift)


def uses_times(fitted: Fitted) -> bool:
    method = fitted.training.method
    return "time" in fitted.ratings.columns and isinstance(method, Gibbs) and method.time_effects and method.biases


def explained_share(fitted: Fitted) -> float | None:
    """Return the share of the noise that the time terms predict, or None if the fit did not try them."""
    left = math.prod(1 - drift.explained for drift in fitted.rating_model.drifts if drift)
    return 1.0 - left if uses_times(fitted) else None


def term_stds(fitted: Fitted) -> dict[str, float]:
    """Return the standard deviation that sessions and each side's drift add to a score, in the user's units.

    A user's terms count as sessions if their span is under a thousandth of the longest.
    """
    stds: dict[str, float] = {}
    for name, drift in zip(("user drift", "item drift"), fitted.rating_model.drifts, strict=True):
        if drift:
            noise_std = fitted.likelihood.score_unit * fitted.rating_model.spreads.noise
            variances = drift.variances * drift.noise_share * noise_std**2
            is_session = (drift.spans < drift.spans[-1] / 1000) & (name == "user drift")
            if is_session.any():
                stds["sessions"] = math.sqrt(variances[is_session].sum())
            stds[name] = math.sqrt(variances[~is_session].sum())
    return stds


class TimeEffects:
    """Scores a fitted model's pairs at given times, with the sessions and drift of their users and items."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted = fitted
        self._drifts = {side: drift for side, drift in enumerate(fitted.rating_model.drifts) if drift}

    def scores(self, users: np.ndarray, items: np.ndarray, times: np.ndarray | None, exact: bool = True) -> Scores:
        """Return the scores of these pairs of rows at `times`.

        Where the time is known, the time terms take the place of their part of the noise.
        """
        fitted, indexes = self.fitted, (users, items)
        now = predict.scores(fitted, fitted.rating_model.rows[USERS], users, items, exact)
        if times is None or not self._drifts:
            return now
        assert now.noise is not None
        asked = np.flatnonzero(times > BLANK)
        noise = np.where(times > BLANK, noise_share(fitted), 1) * now.noise
        means, variances = now.means, now.variances - now.noise + noise
        for side, drift in self._drifts.items():

            def add(places: np.ndarray, side: int = side, drift: Drift = drift) -> None:
                own, others = indexes[side][places], indexes[1 - side][places]
                shifts, spreads = Events(self, side, own, times[places], others).effects(drift)
                shifts -= trend_at(drift.trend, times[places]) * (side != USERS)  # Only the users' side adds it.
                means[places] += shifts - drift.present[own]
                variances[places] += spreads

            with serial_blas():
                run(add, [asked[part] for part in self.parts(side, indexes[side][asked])], thread_count(None))
        variances, noise = variances.astype(np.float32), noise.astype(np.float32)
        return dataclasses.replace(now, means=means, variances=variances, noise=noise)

    def deviations(
        self, users: np.ndarray, items: np.ndarray, times: np.ndarray | None, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Yield joint draws of the pairs' time terms, less their mean, without end."""
        indexes = users, items
        asked = np.empty(0, np.int64)
        sides = []
        if times is not None and len(asked := np.flatnonzero(times > BLANK)):
            for side, drift in self._drifts.items():
                events = Events(self, side, indexes[side][asked], times[asked], indexes[1 - side][asked])
                sides.append((events, drift))
        while True:
            out = np.zeros(len(users), np.float32)
            out[asked] = sum(events.deviations(drift, rng) for events, drift in sides)
            yield out

    def parts(self, side: int, rows: np.ndarray) -> list[np.ndarray]:
        """Split the positions of `rows` into tasks with about equal numbers of ratings, keeping equal rows together."""
        order = np.argsort(rows, kind="stable")
        distinct, firsts = np.unique(rows[order], return_index=True)
        work = firsts + np.cumsum(self.fitted.counts[side].take(distinct, mode="clip"))
        edges = firsts[np.flatnonzero(np.diff(work // _RATINGS_PER_TASK, prepend=-1))]
        return [order[start:stop] for start, stop in itertools.pairwise([*edges, len(rows)])]

    def history(self, side: int, rows: np.ndarray) -> tuple[Sparse, np.ndarray]:
        """Return the ratings of these ascending rows, without outliers, and their times. The unknown row has none."""
        ratings, known = self.fitted.ratings, rows[rows < len(self.fitted.ids[side])]
        found = self.fitted.places_of(side, known)
        found = dataclasses.replace(found, offsets=np.pad(found.offsets, (0, len(rows) - len(known)), "edge"))
        found = found.without(self.fitted.scale.outliers(ratings.values[found.values]))
        times = clock(ratings.columns["time"][found.values])
        for drift in self._drifts.values():
            if drift.blank_time is not None:
                times = np.where(times == drift.blank_time, BLANK, times)
        return self.fitted.ratings_at(found), times


class Events:
    """One timeline of some rows' ratings, followed by the times at which those rows are asked about.

    Of its arrays with an entry for each event, the first `count` entries are the ratings'.
    """

    def __init__(
        self,
        effects: TimeEffects,
        side: int,
        asked: np.ndarray,
        times: np.ndarray,
        others: np.ndarray | None = None,
        rows: np.ndarray | None = None,
    ) -> None:
        """Event i asks about row asked[i] at times[i], paired with others[i] of the other side if those are given.

        The timeline has the ratings of `rows`, which by default are the asked rows.
        """
        self._others = others
        self._fitted, self._side = effects.fitted, side
        rating_model = effects.fitted.rating_model
        self.rows = np.unique(asked if rows is None else rows)
        self._asked = self.rows.searchsorted(asked)
        self.ratings, rated_times = effects.history(side, self.rows)
        self.columns, self._matrix = self._fitted.scale.prepared(self.ratings).compacted()
        owners = self._matrix.row_index
        self.count = len(rated_times)
        self._users = self.rows[owners] if side == USERS else self.ratings.indexes
        # The terms grow with a pair's noise, as they are part of it. Cold rows have the most of both.
        own, other = (rating_model.rows[each].noise for each in (side, 1 - side))
        self.scales = np.sqrt(np.append(own[self.rows][owners] * other[self.ratings.indexes], own[asked]))
        self.scales[self.count :] *= 1 if others is None else np.sqrt(other[others])
        self.weights = np.ones(self.count, np.float32) if self._matrix.weights is None else self._matrix.weights
        event_owners = np.append(owners, self._asked)
        event_times = np.append(rated_times, times)
        self.timeline = Timeline(event_owners, len(self.rows), event_times, self._padded(self.weights))

    def effects(self, drift: Drift) -> tuple[np.ndarray, np.ndarray]:
        """Return what time adds to each asked score, and the variance of that.

        The rows were fitted without times, so their factors took up some of the terms: the films of one evening are
        alike. If the asked rows are paired with others, the rows are refitted in turns with the terms. If not, the
        result is only how far each row is from its own average.
        """
        fitted, likelihood = self._fitted, self._fitted.likelihood
        side, count, others, scales = self._side, self.count, self._others, self.scales
        zeros = dataclasses.replace(self._matrix, values=np.zeros(count, np.float32))
        rows, table = timeless(fitted, side, self.rows), timeless(fitted, 1 - side, self.columns)
        noise = fitted.rating_model.noise_variance * drift.noise_share
        common = self.timeline.foreseen(drift.spans, drift.aging, drift.trend)
        terms = common
        change = np.zeros_like(rows)
        refit = None if others is None else self._refit(table)
        for turn in range(1 + _REFITS if refit else 1):
            if refit and turn:
                change = refit(terms[:count])
            row_scores = -residuals(zeros, rows + change, table, 1)  # A residual from zero is the score, negated.
            scores = Scores(terms[:count] + row_scores, noise * scales[:count] ** 2 / self.weights, self._users)
            targets = (terms - common)[:count] + likelihood.residuals(scores, self.ratings)
            weights = self._padded(likelihood.weights(scores, self.ratings))
            found = self.timeline.smoothed(
                drift.spans, drift.variances, self._padded(targets / scales[:count]), weights, centered=others is None
            )[0]
            terms = common + scales * found.means
        if others is not None:
            other_factors = fitted.rating_model.rows[1 - side].means[others, :-1]
            terms[count:] += np.einsum("pk,pk->p", change[self._asked, :-1], other_factors) + change[self._asked, -1]
        return terms[count:], self._variances(drift, found.variances)

    def deviations(self, drift: Drift, rng: np.random.Generator) -> np.ndarray:
        """Return one joint draw of the terms at the asked events, less their mean."""
        zeros = self._padded(np.zeros(self.count))
        key = int(rng.integers(2**63))
        found = self.timeline.smoothed(drift.spans, drift.variances, zeros, key=key, centered=False)[0]
        cold = (np.diff(self._matrix.offsets) == 0)[self._asked]
        drawn = found.deviations[self.count :] / np.sqrt(found.variances[self.count :].clip(1e-12))
        stds = np.sqrt(self._variances(drift, found.variances))
        return np.asarray(stds * (drawn + cold * rng.normal(size=len(cold))))

    def _variances(self, drift: Drift, smoothed: np.ndarray) -> np.ndarray:
        """Return the variance that the terms add at each asked event, given the smoother's variances.

        It is at most the terms' part of the noise, since the rest of their variance is already in the rows' own.
        """
        shares = np.minimum(drift.noise_share * smoothed[self.count :], 1 - drift.noise_share)
        return np.asarray(self._fitted.rating_model.noise_variance * self.scales[self.count :] ** 2 * shares)

    def _refit(self, table: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function from the terms at the ratings to the change in the rows once those are taken out."""
        fitted, side = self._fitted, self._side
        targets = np.empty(self.count, np.float32)
        solver = RowSolver(dataclasses.replace(self._matrix, values=targets), table.shape[1] - 1, 1)
        conditional = of_the_change(
            row_conditional(
                fitted,
                side,
                noise=fitted.rating_model.rows[side].noise[self.rows],
                counts=np.diff(self._matrix.offsets),
                others=fitted.rating_model.rows[1 - side],
                columns=self.columns,
            )
        )

        def change(terms: np.ndarray) -> np.ndarray:
            targets[:] = -terms
            return np.asarray(solver.solve(conditional).rows[0])

        return change

    def _padded(self, of_ratings: np.ndarray) -> np.ndarray:
        """Extend an array with an entry for each rating by a zero for each asked event."""
        return np.pad(of_ratings.astype(np.float32), (0, len(self._asked)))
