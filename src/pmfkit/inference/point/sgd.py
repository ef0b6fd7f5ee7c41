"""An epoch of stochastic gradient descent on the same objective as ALS, or with another link or loss."""

import math

import numpy as np

from pmfkit.backends import SIDES, Backend
from pmfkit.backends.cpu import local
from pmfkit.data.sparse import offsets_of
from pmfkit.errors import PmfkitError
from pmfkit.inference.options import SGD
from pmfkit.inference.point.state import PointState
from pmfkit.inference.run import Task
from pmfkit.kernels import descent
from pmfkit.kernels.simd import WIDTH, aligned_zeros, padded
from pmfkit.priors.penalties import Penalty
from pmfkit.threads import run, thread_count

START = 0.35
"""How small the first factors are. Noise that a short run has no time to shrink away stays as error."""

_RATINGS_PER_VISIT = 14  # A row moves between cores with its cell, so it should have this much to do there.
_FEWEST_GROUPS, _MOST_GROUPS, _FEWEST_RATINGS_PER_CELL = 4, 64, 2000
_EASING = 3  # Epochs over which λ comes in. Under all of it, small first factors take twice as long to grow.
_LARGEST = 1000
_HEAVIEST = 10  # Typical weights. One step at this weight fits its rating, and a longer one would overshoot.


def default_epochs(ratings: int) -> int:
    return min(max(4_000_000 // ratings, 40), 400)


def first_rate(method: SGD, ratings: int) -> float:
    """A longer run has the time to recover from bolder steps."""
    if not isinstance(method.learning_rate, str):
        return min(method.learning_rate, 1.0)
    return 0.032 * min(method.epochs or default_epochs(ratings), 60) ** 0.25


def first_parameters(task: Task) -> np.ndarray:
    """If the likelihood has cuts, a row of them for each user, and one for the unknown user."""
    matrix = local(task.backend).by_user
    return np.tile(task.likelihood.first_parameters(matrix.values).astype(np.float32), (matrix.rows + 1, 1))


class GradientSweeper:
    def __init__(
        self, backend: Backend, method: SGD, curve: tuple[float, ...] | None, seed: int, eases: bool = False
    ) -> None:
        """If it `eases`, the factors' penalty starts at zero. It is whole by the last epoch of even a short run."""
        self._easing = min(_EASING, (method.epochs or math.inf) - 1) if eases else 0
        matrix, rank, rng = local(backend).by_user, method.rank, np.random.default_rng([seed, 3])
        self._curve = None if curve is None else descent.Curve(*np.array(curve, np.float32))
        self._rank, self._counts = rank, [backend.counts(side) for side in SIDES]
        groups = max(len(matrix.values) // (matrix.rows + matrix.columns) // _RATINGS_PER_VISIT, _FEWEST_GROUPS)
        self._groups = groups = min(
            groups, _MOST_GROUPS, 1 + math.isqrt(len(matrix.values) // _FEWEST_RATINGS_PER_CELL)
        )
        # A waiting thread spins, so there must be no more of them than cores or than cells to work on.
        self._threads = threads = max(1, min(backend.threads, thread_count(None), 3 * groups // 4))

        values = matrix.values
        weights = np.empty(0, np.float32) if matrix.weights is None else matrix.weights.clip(max=_HEAVIEST)
        arrays = matrix.offsets, matrix.indexes, values.view(np.int32), weights.view(np.int32)
        user_groups, item_groups = (_groups(counts, groups) for counts in self._counts)
        bounds, cells = user_groups.searchsorted(np.arange(groups + 1)), (user_groups * groups, item_groups)
        self._entries = np.empty((len(values) + descent.AHEAD, 3 + len(weights[:1])), np.int32)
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
        self._vectors, self._biases = (0,) * (padded(rank) // WIDTH), np.float32(method.biases)
        # A row with many ratings takes shorter steps: it has many to take, and each one jolts it.
        typical = math.sqrt(math.prod(np.average(c, weights=c) for c in self._counts))
        self._paces = [np.float32((typical / c.clip(1)) ** 0.25).clip(0.1, 3) for c in self._counts]
        self._shares = [np.float32(1 / c.clip(1)) for c in self._counts]
        self._heaviest = 1.0 if matrix.weights is None else float(np.sqrt(np.mean(np.square(weights))))
        self._most_loss = 3 * self._heaviest * len(values)

    def advance(self, state: PointState, elapsed: float, rng: np.random.Generator) -> float:
        share = 1 if state.sweep > self._easing else (state.sweep - 1) / self._easing
        while state.rate > 1e-12:
            if result := self.epoch(state.rows, state.priors, state.parameters, state.rate * (1 - elapsed), rng, share):
                state.rows, state.parameters, loss = result
                return loss
            state.rate /= 2
            state.rows = [rows * np.float32(0.9) for rows in state.rows]  # The last epoch may have begun the blow-up.
        raise PmfkitError("SGD diverges at any learning_rate: check the weights, or use ALS")

    def epoch(
        self,
        rows: list[np.ndarray],
        penalties: list[Penalty],
        cuts: np.ndarray,
        rate: float,
        rng: np.random.Generator,
        share: float = 1.0,
    ) -> tuple[list[np.ndarray], np.ndarray, float] | None:
        """The new rows and cuts, and the loss that was met on the way, under this `share` of λ. None if it diverged."""
        sides = [self._side(side, rows[side], penalties[side], rate / self._heaviest, share) for side in SIDES]
        plain = all(penalty.means is None for penalty in penalties)
        margins = _margins(cuts) if cuts.size else None
        parts = self._vectors, self._biases, None if plain else tuple(map(_prior, penalties)), self._curve, margins
        losses = np.empty(self._groups**2)
        shared = rng.permutation(self._groups), np.zeros(1, np.int64), np.zeros(2 * self._groups, np.int64), losses
        run(
            lambda _: descent.epoch(self._entries, self._starts, *sides, *parts, *shared),
            range(self._threads),
            self._threads,
        )

        rows = [np.hstack([side.factors[:, : self._rank], side.terms[:, descent.BIAS, None]]) for side in sides]
        # A model of all zeros has a loss of about ½ for each rating and threshold.
        most = self._most_loss * (1 if margins is None else len(margins.signs))
        if not (
            losses.max() < most
            and losses.sum() < most
            and all(t.min() > -_LARGEST and t.max() < _LARGEST for t in rows)
        ):
            for table in self._factors:
                table[:] = 0  # The padding has NaNs too.
            return None
        if margins is not None:
            learned = margins.cuts[:, : cuts.shape[1]]
            cuts = np.vstack([learned, learned.mean(axis=0)])
        return rows, cuts, float(losses.sum())

    def _side(self, side: int, rows: np.ndarray, penalty: Penalty, rate: float, share: float) -> descent.Side:
        factors, terms = self._factors[side], self._terms[side]
        factors[:, : self._rank], terms[:, descent.BIAS] = rows[:, :-1], rows[:, -1]
        shares = np.float32(1) if penalty.per_rating else self._shares[side]
        steps = np.float32(rate) * self._paces[side]
        steps /= 1 + steps * shares * np.float32(penalty.precision.max())  # So that no step shrinks past zero.
        terms[:, descent.STEP] = steps
        terms[:, descent.SHRINK] = steps * shares * np.float32(share * penalty.precision[0])
        terms[:, descent.BIAS_SHRINK] = steps * shares * np.float32(penalty.precision[-1])
        return descent.Side(factors, terms)


def _groups(counts: np.ndarray, groups: int) -> np.ndarray:
    """Runs of rows with about equal numbers of ratings."""
    return np.minimum((counts.cumsum() - counts / 2) * groups // counts.sum(), groups - 1).astype(np.int32)


def _spread(rows: np.ndarray) -> np.ndarray:
    """Factors padded to whole vectors, and then the bias."""
    out = np.zeros((len(rows), padded(rows.shape[1] - 1) + 1), np.float32)
    out[:, : rows.shape[1] - 1], out[:, -1] = rows[:, :-1], rows[:, -1]
    return out


def _prior(penalty: Penalty) -> descent.Prior:
    """The first dimension's precision is already in SHRINK."""
    means = np.zeros((1, len(penalty.precision))) if penalty.means is None else penalty.means
    return descent.Prior(_spread(penalty.precision[None] / penalty.precision[0]), _spread(means))


def _margins(cuts: np.ndarray) -> descent.Margins:
    count = cuts.shape[1]
    table, signs = aligned_zeros(len(cuts), padded(count)), aligned_zeros(count + 1, padded(count))
    table[:, :count], signs[:, :count] = cuts, 2 * np.triu(np.ones((count + 1, count))) - 1
    return descent.Margins(table[:-1], signs, table[-1:])
