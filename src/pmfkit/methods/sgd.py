"""An epoch of stochastic gradient descent on the same objective as ALS, or with another link or loss."""

import math

import numpy as np

from pmfkit.backends import SIDES
from pmfkit.backends.cpu import CpuBackend
from pmfkit.data.sparse import offsets_of
from pmfkit.kernels import descent
from pmfkit.kernels.simd import aligned_zeros, padded
from pmfkit.likelihoods.response import Gaussian, Logistic, Ordinal, Response
from pmfkit.priors.penalties import Penalty
from pmfkit.threads import run, thread_count

_RATINGS_PER_CELL = 4000
_MOST_GROUPS = 128
_LARGEST = 1000


def first_rate(epochs: int) -> float:
    """A longer run has the time to recover from bolder steps."""
    return 0.028 * min(epochs, 60) ** 0.25


class GradientSweeper:
    def __init__(self, backend: CpuBackend, rank: int, biases: bool, seed: int) -> None:
        matrix, rng = backend.by_user, np.random.default_rng([seed, 3])
        self._rank, self._counts = rank, [backend.counts(side) for side in SIDES]
        self._groups = groups = min(math.isqrt(len(matrix.values) // _RATINGS_PER_CELL) + 1, _MOST_GROUPS)
        # A waiting thread spins, so there must be no more of them than cores or than cells to work on.
        self._threads = threads = max(1, min(backend.threads, thread_count(None), groups // 2))

        values = matrix.values
        weights = np.empty(0, np.float32) if matrix.weights is None else matrix.weights
        arrays = matrix.offsets, matrix.indexes, values.view(np.int32), weights.view(np.int32)
        user_groups, item_groups = (_groups(counts, groups) for counts in self._counts)
        bounds, cells = user_groups.searchsorted(np.arange(groups + 1)), (user_groups * groups, item_groups)
        self._entries = np.empty((len(values), 3 + len(weights[:1])), np.int32)
        sizes = np.zeros((groups, groups * groups), np.int64)

        def deal(group: int, cursors: np.ndarray, out: np.ndarray) -> None:
            descent.deal(*arrays, bounds[group], bounds[group + 1], *cells, cursors, out)

        run(lambda group: deal(group, sizes[group], self._entries[:0]), range(groups), threads)
        self._starts, key = offsets_of(sizes.sum(axis=0)), int(rng.integers(2**63))

        def fill(group: int) -> None:
            deal(group, self._starts.copy(), self._entries)
            descent.shuffle(self._entries, self._starts[group * groups : (group + 1) * groups + 1], key)

        run(fill, range(groups), threads)
        self._factors = [aligned_zeros(len(counts), padded(rank)) for counts in self._counts]
        self._terms = [aligned_zeros(len(counts), 4) for counts in self._counts]
        for terms in self._terms:
            terms[:, descent.BIAS_STEP] = biases
        # A row with many ratings takes shorter steps: it has many to take, and each one jolts it.
        typical = math.sqrt(math.prod(np.average(c, weights=c) for c in self._counts))
        self._paces = [np.float32((typical / c.clip(1)) ** 0.25).clip(0.1, 3) for c in self._counts]
        self._shares = [np.float32(1 / c.clip(1)) for c in self._counts]
        self._heaviest = 1.0 if matrix.weights is None else float(np.sqrt(np.mean(np.square(weights))))
        self._most_loss = 3 * self._heaviest * len(values)

    def sweep(
        self,
        rows: list[np.ndarray],
        penalties: list[Penalty],
        response: Response,
        rate: float,
        rng: np.random.Generator,
    ) -> tuple[list[np.ndarray], Response, float]:
        """The new rows and thresholds, and the loss that was met on the way."""
        general = any(penalty.means is not None for penalty in penalties)
        sides = [self._side(side, rows[side], penalties[side], rate / self._heaviest, general) for side in SIDES]
        loss, groups = _loss(response), self._groups
        losses = np.empty(groups * groups)
        shared = rng.permutation(groups), np.zeros(1, np.int64), np.zeros(2 * groups, np.int64), losses
        run(
            lambda _: descent.epoch(self._entries, self._starts, *sides, loss, *shared),
            range(self._threads),
            self._threads,
        )
        rows = [np.hstack([side.factors[:, : self._rank], side.terms[:, descent.BIAS, None]]) for side in sides]
        if isinstance(response, Ordinal):
            cuts = loss.cuts[:, : response.cuts.shape[1]]
            response = Ordinal(response.levels, np.vstack([cuts, cuts.mean(axis=0)]))
        return rows, response, float(losses.sum())

    def is_sane(self, rows: list[np.ndarray], response: Response, loss: float) -> bool:
        """Whether an epoch has not diverged. A model of all zeros has a loss of about ½ for each rating."""
        terms = len(response.levels) if isinstance(response, Ordinal) else 1
        return loss < terms * self._most_loss and all(max(-table.min(), table.max()) < _LARGEST for table in rows)

    def _side(self, side: int, rows: np.ndarray, penalty: Penalty, rate: float, general: bool) -> descent.Side:
        """Unless `general`, the kernel skips the means, and the factors' one precision goes into SHRINK."""
        factors, terms, rank = self._factors[side], self._terms[side], self._rank
        factors[:, :rank], terms[:, descent.BIAS] = rows[:, :-1], rows[:, -1]
        shares = np.float32(1) if penalty.per_rating else self._shares[side]
        steps = np.float32(rate) * self._paces[side]
        steps /= 1 + steps * shares * np.float32(penalty.precision.max())  # So that no step shrinks past zero.
        terms[:, descent.STEP], terms[:, descent.SHRINK] = (
            steps,
            steps * shares * np.float32(penalty.precision[0]),
        )
        means = np.zeros((int(general), rank + 1)) if penalty.means is None else penalty.means
        return descent.Side(factors, terms, _spread(penalty.precision[None] / penalty.precision[0]), _spread(means))


def _groups(counts: np.ndarray, groups: int) -> np.ndarray:
    """Runs of rows with about equal numbers of ratings."""
    return np.int32(np.minimum((counts.cumsum() - counts / 2) * groups // counts.sum(), groups - 1))


def _spread(rows: np.ndarray) -> np.ndarray:
    """Factors padded to whole vectors, and then the bias."""
    out = np.zeros((len(rows), padded(rows.shape[1] - 1) + 1), np.float32)
    out[:, : rows.shape[1] - 1], out[:, -1] = rows[:, :-1], rows[:, -1]
    return out


def _loss(response: Response) -> descent.Loss:
    curve = (response.low, response.span, response.shift) if isinstance(response, Logistic) else (0, 0, 0)
    if isinstance(response, Gaussian):
        return descent.Loss(*np.float32(curve), *np.zeros((3, 0, 0), np.float32))
    count = response.cuts.shape[1]
    cuts, signs = aligned_zeros(len(response.cuts), padded(count)), aligned_zeros(count + 1, padded(count))
    cuts[:, :count], signs[:, :count] = response.cuts, 2 * np.triu(np.ones((count + 1, count))) - 1
    return descent.Loss(*np.float32(curve), cuts[:-1], signs, cuts[-1:])
