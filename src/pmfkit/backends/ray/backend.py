"""Half-sweeps on a cluster. The driver sends the other side's rows out, and gets each shard's rows back."""

import dataclasses
import secrets
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import ray

from pmfkit.backends import ITEMS, USERS, Backend, Conditional, Encode, Sample, Solution
from pmfkit.backends.ray import shards
from pmfkit.backends.ray.balance import spans
from pmfkit.backends.ray.ingest import Kept
from pmfkit.backends.ray.shards import HeldOut
from pmfkit.backends.ray.workers import WorkerPool, results
from pmfkit.data import Ratings
from pmfkit.threads import Job, run, run_jobs, thread_count

_BY_ROW = "features", "prior_weights", "row_weights", "previous"  # A conditional's fields that are cut into shards.


class Placement:
    """One set of ratings, spread over the workers by user and by item."""

    def __init__(self, pool: WorkerPool, ratings: Ratings, encode: Encode) -> None:
        self.pool, self.ratings, self.encode = pool, ratings, encode
        kept = next((token for token in pool.holdings if isinstance(token, Kept) and token.ratings is ratings), None)
        self._kept = kept
        self.spans = {USERS: kept.shards if kept else spans(np.diff(ratings.offsets), len(pool))}
        self.known: dict[int, dict[str, Any]] = {}
        """For each side, the fields of a conditional that its workers have kept."""

    def each(self, side: int, work: Callable[[list[slice]], list[Any]]) -> list[Any]:
        """Run `work`, which calls each worker given the side's spans of rows, and return the calls' results.

        If a worker dies, its replacement is given its shards and `work` runs again.
        """

        def attempt() -> list[Any]:
            self._supply()
            try:
                return results(work(self.spans[side]))
            finally:  # A call that was cut short may or may not have changed what a worker keeps.
                self.known.pop(side, None)

        return self.pool.attempt(attempt)

    def _supply(self) -> None:
        """Give their shards to the workers that lack them. Users come from here, and items from the other workers."""
        pool = self.pool
        users = self.spans[USERS]
        lacking = [worker for worker, token in enumerate(pool.holdings) if token is not self]
        if not lacking:
            return
        self.known.clear()
        calls = []
        for worker in lacking:
            token, pool.holdings[worker] = pool.holdings[worker], None
            if worker >= len(users):
                calls.append(pool.call(worker, shards.hold_nothing))
            elif self._kept and token is self._kept:
                calls.append(pool.call(worker, shards.hold_users, None, users[worker].start, self.encode))
            else:  # Waiting for each keeps one shard at a time in this machine's memory.
                matrix = self.ratings.by_user.between(users[worker])
                ray.get(pool.call(worker, shards.hold_users, matrix, users[worker].start, self.encode))
        results(calls)

        # Each worker cuts its users' ratings by item, and each one that lacks its items joins its pieces.
        if ITEMS not in self.spans:
            counts = results([pool.call(worker, shards.item_counts) for worker in range(len(users))])
            self.spans[ITEMS] = spans(np.sum(counts, axis=0), len(pool))
        wanted = {worker: span for worker, span in enumerate(self.spans[ITEMS]) if worker in lacking}
        pieces = results([pool.call(worker, shards.deal_items, list(wanted.values())) for worker in range(len(users))])
        results(
            [
                pool.call(worker, shards.hold_items, span.start, *(dealt[place] for dealt in pieces))
                for place, (worker, span) in enumerate(wanted.items())
            ]
        )
        pool.holdings[:] = [self] * len(pool)


class RayBackend(Backend):
    """A back end whose ratings are on a cluster's workers."""

    def __init__(self, placement: Placement, left_out: np.ndarray | None = None) -> None:
        """Use the ratings of `placement`, but for those at the ascending by-user positions in `left_out`."""
        self._placement = placement
        self.threads = thread_count(None)
        self._left_out = np.empty(0, np.int64)
        self._held_out = None
        if left_out is not None:
            sample = self.sample(left_out)
            self._held_out = ray.put(HeldOut(secrets.token_hex(8), (sample.users, sample.items)))
            self._left_out = left_out
        self._totals: dict[int, list[np.ndarray]] = {}

    def counts(self, side: int) -> np.ndarray:
        return self._totals_of(side)[0]

    def sums(self, side: int) -> np.ndarray:
        return self._totals_of(side)[1]

    def _totals_of(self, side: int) -> list[np.ndarray]:
        """Return each row's count and sum of ratings, which the workers compute once."""

        def work(row_spans: list[slice]) -> list[Any]:
            return [self._placement.pool.call(w, shards.totals, side, self._held_out) for w in range(len(row_spans))]

        if side not in self._totals:
            counts, sums = zip(*self._placement.each(side, work), strict=True)
            self._totals[side] = [np.concatenate(counts), np.concatenate(sums)]
        return self._totals[side]

    def solve(self, side: int, conditional: Conditional, meanwhile: Sequence[Job] = ()) -> Solution:
        """Have each worker solve its shard, and join their rows. Arrays that the workers still hold are not sent."""
        placement = self._placement
        by_row = {name: value for name in _BY_ROW if (value := getattr(conditional, name)) is not None}
        blanks: dict[str, Any] = dict.fromkeys(by_row)
        shared = ray.put(dataclasses.replace(conditional, **blanks))

        def work(row_spans: list[slice]) -> list[Any]:
            # A sampler's features never change, and it goes on from the very rows that the workers drew last.
            again = [
                name
                for name, known in placement.known.get(side, {}).items()
                if _is_same_memory(by_row.get(name), known)
            ]
            calls = []
            for worker, span in enumerate(row_spans):
                own = {name: _for_shard(value, span) for name, value in by_row.items() if name not in again}
                calls.append(placement.pool.call(worker, shards.solve, side, self._held_out, shared, own, again))
            return calls

        parts = run_jobs([lambda: placement.each(side, work), *meanwhile], self.threads)[0]
        row_spans = placement.spans[side]
        rows = np.empty((1 + conditional.draws, row_spans[-1].stop, conditional.others.shape[1]), np.float32)
        run(lambda w: np.copyto(rows[:, row_spans[w]], parts[w].rows), range(len(parts)), self.threads)
        placement.known[side] = {"features": conditional.features, "previous": rows[-1]}
        return Solution(rows, np.hstack([part.errors for part in parts]), np.hstack([part.distances for part in parts]))

    def sample(self, places: np.ndarray) -> Sample:
        part = self._placement.encode(self._placement.ratings.by_user.only(self._among_all(places)))
        return part.sample(np.arange(len(places)))

    def without(self, places: np.ndarray) -> RayBackend:
        return RayBackend(self._placement, np.union1d(self._left_out, self._among_all(places)))

    def rest(self) -> None:
        """Do nothing, since the driver has no caches to free."""

    def _among_all(self, places: np.ndarray) -> np.ndarray:
        """Convert positions among this back end's ratings to positions among all of them, the left out included."""
        return places + (self._left_out - np.arange(len(self._left_out))).searchsorted(places, "right")


def _for_shard(value: Any, span: slice) -> Any:
    """Return the part of a per-row field that belongs to `span`. A number, or a single row, stands for every row."""
    return value[span] if np.ndim(value) and len(value) > 1 else value


def _is_same_memory(array: np.ndarray | None, known: np.ndarray | None) -> bool:
    """Tell whether two arrays view the same memory. They are then equal, since methods never write to old rows."""
    return array is not None and known is not None and array.__array_interface__ == known.__array_interface__
