"""An epoch of stochastic gradient descent on the same objective as ALS, or with another link or loss."""

import math

import numpy as np

from pmfkit.backends import SIDES, Backend
from pmfkit.backends.cpu import local
from pmfkit.data.sparse import Sparse, offsets_of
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
_LARGEST = 1000  # A factor or a bias beyond this means that the epoch diverged.
_HEAVIEST = 10  # Typical weights. One step at this weight fits its rating, and a longer one would overshoot.


def default_epochs(ratings: int) -> int:
    """Return how many epochs to run on so many ratings: 40, and up to 400 on small data."""
    return min(max(4_000_000 // ratings, 40), 400)


def first_rate(method: SGD, ratings: int) -> float:
    """Return the first learning rate. By default a longer run gets a higher one, as it has time to recover."""
    if not isinstance(method.learning_rate, str):
        return min(method.learning_rate, 1.0)
    return 0.032 * min(method.epochs or default_epochs(ratings), 60) ** 0.25


def first_parameters(task: Task) -> np.ndarray:
    """Return the likelihood's first cuts, repeated for each user and the unknown user. Most likelihoods have none."""
    matrix = local(task.backend).by_user
    return np.tile(task.likelihood.first_parameters(matrix.values).astype(np.float32), (matrix.rows + 1, 1))


class GradientSweeper:
    """Runs the epochs of SGD.

    Users and items are each split into groups, which cuts the ratings into a grid of cells. Threads work at once on
    cells that share no row.
    """

    def __init__(
        self, backend: Backend, method: SGD, curve: tuple[float, ...] | None, seed: int, eases: bool = False
    ) -> None:
        """Lay out the ratings. With `eases`, the factors' penalty grows from zero, and is whole by the last epoch."""
        self._easing = min(_EASING, (method.epochs or math.inf) - 1) if eases else 0
        matrix = local(backend).by_user
        self._curve = None if curve is None else descent.Curve(*np.array(curve, np.float32))
        self._rank = rank = method.rank
        self._counts = [backend.counts(side) for side in SIDES]
        groups = max(len(matrix.values) // (matrix.rows + matrix.columns) // _RATINGS_PER_VISIT, _FEWEST_GROUPS)
        self._groups = min(groups, _MOST_GROUPS, 1 + math.isqrt(len(matrix.values) // _FEWEST_RATINGS_PER_CELL))
        # A waiting thread spins, so there must be no more of them than cores or than cells to work on.
        self._threads = max(1, min(backend.threads, thread_count(None), 3 * self._groups // 4))
        weights = np.empty(0, np.float32) if matrix.weights is None else matrix.weights.clip(max=_HEAVIEST)
        self._entries, self._starts = self._cells(matrix, weights, np.random.default_rng([seed, 3]))

        self._factors = [aligned_zeros(len(counts), padded(rank)) for counts in self._counts]
        self._terms = [aligned_zeros(len(counts), 4) for counts in self._counts]
        self._vectors = (0,) * (padded(rank) // WIDTH)  # Its length tells the kernel how many vectors a row takes.
        self._biases = np.float32(method.biases)
        # A row with many ratings takes shorter steps: it has many to take, and each one adds noise.
        typical = math.sqrt(math.prod(np.average(c, weights=c) for c in self._counts))
        self._paces = [np.float32((typical / c.clip(1)) ** 0.25).clip(0.1, 3) for c in self._counts]
        self._shares = [np.float32(1 / c.clip(1)) for c in self._counts]
        self._rms_weight = 1.0 if matrix.weights is None else float(np.sqrt(np.mean(np.square(weights))))
        self._most_loss = 3 * self._rms_weight * len(matrix.values)

    def _cells(self, matrix: Sparse, weights: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return the ratings sorted by cell and shuffled within each, and the position at which each cell starts."""
        groups = self._groups
        arrays = matrix.offsets, matrix.indexes, matrix.values.view(np.int32), weights.view(np.int32)
        user_groups, item_groups = (_groups(counts, groups) for counts in self._counts)
        bounds = user_groups.searchsorted(np.arange(groups + 1))
        cells = user_groups * groups, item_groups  # A rating's cell is its user's entry plus its item's.
        fields = 4 if len(weights) else 3
        entries = np.empty((len(matrix.values) + descent.AHEAD, fields), np.int32)

        def deal(group: int, cursors: np.ndarray, out: np.ndarray) -> None:
            descent.deal(*arrays, bounds[group], bounds[group + 1], *cells, cursors, out)

        # With nowhere to write, the first pass only counts each cell's ratings.
        sizes = np.zeros((groups, groups * groups), np.int64)
        run(lambda group: deal(group, sizes[group], entries[:0]), range(groups), self._threads)
        starts = offsets_of(sizes.sum(axis=0))
        key = int(rng.integers(2**63))

        def fill(group: int) -> None:
            deal(group, starts.copy(), entries)
            descent.shuffle(entries, starts[group * groups : (group + 1) * groups + 1], key)

        run(fill, range(groups), self._threads)
        return entries, starts

    def advance(self, state: PointState, elapsed: float, rng: np.random.Generator) -> float:
        """Run one epoch on `state` and return its loss, halving the learning rate until it does not diverge.

        The rate falls in step with `elapsed`, the share of the run that has passed.
        """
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
        """Return the new rows, the new cuts and the epoch's loss under this `share` of λ, or None if it diverged."""
        sides = [self._side(side, rows[side], penalties[side], rate / self._rms_weight, share) for side in SIDES]
        plain = all(penalty.means is None for penalty in penalties)
        margins = _margins(cuts) if cuts.size else None
        priors = None if plain else tuple(map(_prior, penalties))
        parts = self._vectors, self._biases, priors, self._curve, margins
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
        is_loss_bounded = losses.max() < most and losses.sum() < most
        if not (is_loss_bounded and all(table.min() > -_LARGEST and table.max() < _LARGEST for table in rows)):
            for table in self._factors:
                table[:] = 0  # The padding has NaNs too.
            return None
        if margins is not None:
            learned = margins.cuts[:, : cuts.shape[1]]
            cuts = np.vstack([learned, learned.mean(axis=0)])
        return rows, cuts, float(losses.sum())

    def _side(self, side: int, rows: np.ndarray, penalty: Penalty, rate: float, share: float) -> descent.Side:
        """Copy one side's rows into the kernel's tables, with each row's step size and its shrinkage per rating."""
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
    """Return each row's group, where groups are runs of rows with about equal numbers of ratings."""
    return np.minimum((counts.cumsum() - counts / 2) * groups // counts.sum(), groups - 1).astype(np.int32)


def _padded_rows(rows: np.ndarray) -> np.ndarray:
    """Return the rows as the kernel takes them: the factors padded to whole vectors, and then the bias."""
    out = np.zeros((len(rows), padded(rows.shape[1] - 1) + 1), np.float32)
    out[:, : rows.shape[1] - 1], out[:, -1] = rows[:, :-1], rows[:, -1]
    return out


def _prior(penalty: Penalty) -> descent.Prior:
    """Return a penalty's precisions and means for the kernel.

    Precisions are relative to the first, which SHRINK has.
    """
    means = np.zeros((1, len(penalty.precision))) if penalty.means is None else penalty.means
    return descent.Prior(_padded_rows(penalty.precision[None] / penalty.precision[0]), _padded_rows(means))


def _margins(cuts: np.ndarray) -> descent.Margins:
    """Return the hinge loss's tables: each user's cuts, the side of each cut that each level is on, and shared cuts."""
    count = cuts.shape[1]
    table, signs = aligned_zeros(len(cuts), padded(count)), aligned_zeros(count + 1, padded(count))
    table[:, :count], signs[:, :count] = cuts, 2 * np.triu(np.ones((count + 1, count))) - 1
    return descent.Margins(table[:-1], signs, table[-1:])
