"""The exposure model: who interacts with what, whatever they then think of it.

It is implicit-feedback ALS (Hu, Koren and Volinsky 2008) on the 0/1 matrix A, with each cell divided by powers
of its user's and its item's counts so that a few heavy rows do not take all the dimensions:

    minimise  Σ_ij c_ij (p_i q_j A_ij − u_i·v_j)² + λ(‖U‖² + ‖V‖²),     c > 1 on interactions and 1 elsewhere

λ is set from the largest singular value that noise alone would give a matrix of this energy, so it fits any
size of data, and by default it is small enough to leave the first direction standing. Vectors are kept as u/p and
v/q, whose product estimates A itself.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pmfkit.backends import ITEMS, SIDES, USERS, Backend, Conditional
from pmfkit.backends.cpu import RowSolver
from pmfkit.data.sparse import Sparse
from pmfkit.kernels.dense import cross
from pmfkit.kernels.pairs import dots
from pmfkit.ranking.history import History

RANK = 64
SWEEPS = 5

_SAMPLE = 1 << 20  # So many counts are enough to find their median.
_OVERSHOOT = 0.6  # Over-relaxation: going this share beyond each solve converges in half the sweeps.
_UNLEARNING_OVERSHOOTS = 0.8, 0.4  # The second is for the last solve, which nothing corrects.


@dataclass(frozen=True)
class Settings:
    """The exposure model's hyperparameters."""

    powers: tuple[float, float] = (0.15, 0.25)
    """A cell is divided by its user's and its item's counts, each to this power."""
    confidence: float = 3.0
    """The weight of a cell with an interaction, against 1 for the others."""
    shrinkage: float = 1.35
    """λ, as a multiple of the largest singular value of noise."""
    popularity: float = 0.005
    """What popularity adds to every propensity. It keeps that positive, and orders an unknown user's list."""


@dataclass(frozen=True, eq=False)
class Exposure:
    """A fitted exposure model. User i's propensity for item j is max(0, vectors[0][i] · vectors[1][j])."""

    vectors: tuple[np.ndarray, np.ndarray]
    precisions: tuple[np.ndarray, np.ndarray]
    """For each side, VᵀV + λI of the other side: the part of the normal equations that all rows share."""
    penalty: float
    """λ, the weight of the ridge penalty."""
    settings: Settings
    count_unit: float = 1.0
    """The count that weighs 1. It is the median in training, so hours and minutes give the same model."""


def typical_count(counts: np.ndarray) -> float:
    """Return the median of the counts, or of an even sample if they are very many."""
    return float(np.median(counts[:: 1 + len(counts) // _SAMPLE]))


def interactions(matrix: Sparse, count_unit: float | None) -> Sparse:
    """Return who interacted with what, as a matrix with values of zero and a weight for each interaction.

    With a `count_unit`, the values are counts, and each multiplies its weight by log₂(1 + count / count_unit).
    """
    weights = matrix.weights
    if count_unit is not None and (matrix.values != count_unit).any():
        strengths = np.log2(1 + (matrix.values / count_unit).clip(0.1, 1e9)).astype(np.float32)
        weights = strengths if weights is None else strengths * weights
    return Sparse(matrix.offsets, matrix.indexes, np.zeros(len(matrix.indexes), np.float32), weights, matrix.columns)


def damping(settings: Settings, side: int, counts: np.ndarray) -> np.ndarray:
    """Return the factor (count + 1)^−power that scales each row's cells. It is p for users and q for items."""
    return (counts + 1).astype(np.float32) ** np.float32(-settings.powers[side])


def damped(vectors: np.ndarray, damping: np.ndarray) -> np.ndarray:
    """Multiply each vector by its `damping`, and append a bias of 0, as the row kernel expects."""
    rows = np.zeros((len(vectors), vectors.shape[1] + 1), np.float32)
    np.multiply(vectors, damping[:, None], out=rows[:, :-1])
    return rows


def conditional(
    settings: Settings, others: np.ndarray, other_damping: np.ndarray, precision: np.ndarray
) -> Conditional:
    """Return the row problem whose solution is a row's exposure vector, given the other side's damped rows."""
    target = other_damping * np.float32(settings.confidence / (settings.confidence - 1))
    return Conditional(others=others, precision=precision, row_weights=settings.confidence - 1, target=target)


def _precision(others: np.ndarray, penalty: float, threads: int) -> np.ndarray:
    """Return VᵀV + λI, where V is the other side's damped rows without their biases."""
    return cross(others, others, threads)[:-1, :-1] + penalty * np.eye(others.shape[1] - 1)


def with_vectors(old: Exposure, vectors: Sequence[np.ndarray], counts: Sequence[np.ndarray], threads: int) -> Exposure:
    """Return `old` with these vectors, and with its precisions computed again from them and the `counts`."""
    tables = (damped(vectors[side], damping(old.settings, side, counts[side])) for side in SIDES)
    items, users = (_precision(table, old.penalty, threads) for table in tables)
    return dataclasses.replace(old, vectors=(vectors[USERS], vectors[ITEMS]), precisions=(users, items))


def start(backend: Backend, seed: int, rank: int, settings: Settings, old: np.ndarray | None = None) -> Exposure:
    """Return an unfitted model: λ set from the data, user vectors of zero, and small random item vectors.

    If `old` holds the item vectors of an earlier fit, the random ones only perturb those.
    """
    dampings = [damping(settings, side, backend.counts(side)) for side in SIDES]
    users, items = (len(values) for values in dampings)
    rank = min(rank, users, items)
    # The energy Σ (p_i q_j)² is the squared error of a model that is all zeros.
    zeros = Conditional(
        others=np.zeros((items, 2), np.float32),
        precision=np.eye(1),
        row_weights=dampings[USERS] ** 2,
        target=dampings[ITEMS],
    )
    energy = float(backend.solve(USERS, zeros).errors.sum(dtype=np.float64))
    penalty = settings.shrinkage * settings.confidence / 3 * (math.sqrt(energy / users) + math.sqrt(energy / items))
    vectors = np.random.default_rng([seed, 0]).standard_normal((items, rank), np.float32)
    vectors *= 0.3 * math.sqrt(penalty / items) / dampings[ITEMS][:, None]
    if old is not None:
        vectors[:, : old.shape[1]] = old[:, :rank] + vectors[:, : old.shape[1]] / 10
    return Exposure((np.zeros((users, rank), np.float32), vectors), (np.eye(rank), np.eye(rank)), penalty, settings)


def _half_sweep(old: Exposure, backend: Backend, side: int, other_damping: np.ndarray, overshoot: float) -> Exposure:
    """Solve for one side's vectors given the other's, and go beyond the solution by the share `overshoot`."""
    vectors, precisions = list(old.vectors), list(old.precisions)
    others = damped(vectors[1 - side], other_damping)
    precisions[side] = _precision(others, old.penalty, backend.threads)
    solved = backend.solve(side, conditional(old.settings, others, other_damping, precisions[side])).rows[0, :, :-1]
    vectors[side] = solved - vectors[side]
    vectors[side] *= overshoot
    vectors[side] += solved
    return dataclasses.replace(
        old, vectors=(vectors[USERS], vectors[ITEMS]), precisions=(precisions[USERS], precisions[ITEMS])
    )


def sweep(old: Exposure, backend: Backend, number: int, last: int) -> Exposure:
    """Run sweep `number` of ALS, counted from 1 to `last`.

    Every sweep ends with the users, so that a visitor with a known user's interactions gets that user's vector.
    """
    for place, side in enumerate([USERS, ITEMS, USERS] if number == 1 else [ITEMS, USERS]):
        overshoot = _OVERSHOOT if number < last and (number > 1 or place == 2) else 0.0
        old = _half_sweep(old, backend, side, damping(old.settings, 1 - side, backend.counts(1 - side)), overshoot)
    return old


def swept(exposure: Exposure, backend: Backend, sweeps: int) -> Exposure:
    """Return the model after so many sweeps of ALS."""
    for number in range(1, sweeps + 1):
        exposure = sweep(exposure, backend, number, sweeps)
    return exposure


def unlearned(old: Exposure, rest: Backend, counts: np.ndarray, stride: int) -> Exposure:
    """Make the item vectors forget held-out interactions, by a few sweeps over the `rest`.

    `rest` has one user in every `stride`, and `counts` are the items' among all users. The result's user vectors are
    not to be used: fold the users in.
    """
    user_damping = damping(old.settings, USERS, rest.counts(USERS)) * stride**0.5
    dampings = user_damping, damping(old.settings, ITEMS, counts)
    # The more an interaction weighs, the longer it takes to forget.
    sweeps = max(2, 1 + round(math.log(old.settings.confidence, 4)))
    usual, last = _UNLEARNING_OVERSHOOTS
    overshoots = [0.0, *[usual] * (2 * sweeps - 2), last]
    for side, overshoot in zip(SIDES * sweeps, overshoots, strict=True):
        old = _half_sweep(old, rest, side, dampings[1 - side], overshoot)
    precision = _precision(damped(old.vectors[ITEMS], dampings[ITEMS]), old.penalty, rest.threads)
    return dataclasses.replace(old, precisions=(precision, old.precisions[ITEMS]))


def fit_exposure(backend: Backend, seed: int, sweeps: int = SWEEPS) -> Exposure:
    """Fit the exposure model, with its default rank and settings, to the interactions that `backend` holds."""
    return swept(start(backend, seed, RANK, Settings()), backend, sweeps)


def folded_in(exposure: Exposure, counts: np.ndarray, interactions: Sparse, threads: int) -> np.ndarray:
    """Return the exposure vectors of users with these `interactions`, given the items' `counts`."""
    solver, problem = _fold_in(exposure, counts, interactions, threads)
    return np.ascontiguousarray(solver.solve(problem).rows[0, :, :-1])


def _fold_in(
    exposure: Exposure, counts: np.ndarray, interactions: Sparse, threads: int
) -> tuple[RowSolver, Conditional]:
    """Return the solver and the row problem that give the exposure vectors of users with these `interactions`."""
    columns, compact = interactions.compacted()
    weights = damping(exposure.settings, ITEMS, counts[columns])
    others = damped(exposure.vectors[ITEMS][columns], weights)
    solver = RowSolver(compact, others.shape[1] - 1, threads)
    return solver, conditional(exposure.settings, others, weights, exposure.precisions[USERS])


@dataclass(frozen=True, eq=False)
class Propensity:
    """The exposure model as a ranking signal: max(0, u·v), plus a little for popularity."""

    exposure: Exposure
    counts: np.ndarray
    """The number of each item's interactions."""
    users: int

    @functools.cached_property
    def levels(self) -> np.ndarray:
        """What each item's popularity adds to every user's propensity for it."""
        return (self.exposure.settings.popularity * (self.counts + 0.5) / (self.users + 1)).astype(np.float32)

    def scores(self, history: History, pairs: Sparse) -> np.ndarray:
        assert history.vectors is not None
        products = dots_at(history.vectors, pairs.row_index, self.exposure.vectors[ITEMS], pairs.indexes)
        return products.clip(0) + self.levels[pairs.indexes]

    def credits(self, history: History, interactions: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return what the interaction at each of these places adds to its user's u·v for the item beside it.

        A user's vector is u = P⁻¹ Σ w_j t_j v_j, so interaction j adds w_j t_j v_j · P⁻¹v. The row kernel gives P⁻¹v as
        the vector of a user with the same interactions, targets of zero, and a prior mean that pulls toward v.
        """
        if not len(interactions):
            return np.empty(0, np.float32)
        exposure, matrix = self.exposure, history.interactions
        vectors = exposure.vectors[ITEMS]
        users = matrix.row_index[interactions]
        starts_pair = np.diff(users.astype(np.int64) * len(vectors) + items, prepend=-1) != 0
        solver, usual = _fold_in(exposure, self.counts, matrix.take(users[starts_pair]), 1)
        toward_item = dataclasses.replace(
            usual,
            target=np.zeros(len(usual.others), np.float32),
            features=vectors[items[starts_pair]],
            coefficients=np.linalg.inv(usual.precision),
        )
        solved = np.ascontiguousarray(solver.solve(toward_item).rows[0, :, :-1])
        weights = damping(exposure.settings, ITEMS, self.counts[matrix.indexes]) ** 2 * exposure.settings.confidence
        weights = weights if matrix.weights is None else weights * matrix.weights
        pairs = starts_pair.cumsum(dtype=np.int32) - 1
        return weights[interactions] * dots_at(solved, pairs, vectors, matrix.indexes[interactions])


def dots_at(left: np.ndarray, rows: np.ndarray, right: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return left[rows[p]] · right[columns[p]] for each p."""
    out = np.empty(len(rows), np.float32)
    dots(left, right, rows, columns, out)
    return out
