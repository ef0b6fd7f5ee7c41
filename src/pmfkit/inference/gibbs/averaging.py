"""A small posterior from a long chain: one pair of factor tables for the mean, and a few draws for the spread.

The factors are free to rotate, so they cannot simply be averaged. Within a block of sweeps they are rotated
into line and added. Each block's product UVᵀ is then folded into the best factorisation of the running mean.
"""

from dataclasses import dataclass, field

import numpy as np

from pmfkit.backends import SIDES
from pmfkit.inference.gibbs.sampler import Chain
from pmfkit.kernels.dense import cross, product
from pmfkit.kernels.halves import convert
from pmfkit.priors.base import PriorState

_STEADY = 250  # With this many rows for each dimension, the factors turn too little within a block to matter.
_RIDGE = 1e-5  # Leaves a direction that holds next to nothing where plain averaging puts it.


def rotation(rows: list[np.ndarray], reference: list[np.ndarray], threads: int) -> np.ndarray:
    """The orthogonal map of the factors that brings `rows` nearest to `reference`. It leaves the bias as it is."""
    overlap = sum(cross(rows[side], reference[side], threads) for side in SIDES)
    left, _, right = np.linalg.svd(np.asarray(overlap)[:-1, :-1])
    turn = np.eye(len(left) + 1)
    turn[:-1, :-1] = left @ right
    return turn


def blend(old: list[np.ndarray], new: list[np.ndarray], share: float, threads: int) -> list[np.ndarray]:
    """Rows of the same rank whose predictions are nearest to (1 − share) · those of `old` + share · those of `new`.

    Each side's answer is its [old, new] columns times a small matrix, its mix. So alternating least squares can run on
    those columns' Gram matrices. It starts from the plain average of the aligned rows, which the biases keep.
    """
    stacks = [np.hstack(pair) for pair in zip(old, new, strict=True)]
    grams = [cross(stack, stack, threads) for stack in stacks]
    size = old[0].shape[1]
    plain = np.vstack([(1 - share) * np.eye(size), share * rotation(new, old, threads)])
    weights = np.repeat([1 - share, share], size)
    weights[[size - 1, -1]] = 0  # The biases are no part of UVᵀ.
    mixes = [plain[:, :-1], plain[:, :-1]]
    # The first step is halved, or the users alone would take up a change of scale that both sides should share.
    for side, step in (0, 0.5), (1, 1.0), (0, 1.0):
        overlaps = grams[1 - side] @ mixes[1 - side]
        normal = mixes[1 - side].T @ overlaps
        ridge = _RIDGE * normal.diagonal().max(initial=0) + 1e-30
        targets = weights[:, None] * overlaps + ridge * mixes[side]
        best = np.linalg.solve(normal + ridge * np.eye(size - 1), targets.T).T
        mixes[side] = mixes[side] + step * (best - mixes[side])
    return [product(stacks[side], np.hstack([mixes[side], plain[:, -1:]]), threads) for side in SIDES]


@dataclass(frozen=True)
class Draw:
    """What is kept of a chain after one sweep."""

    sweep: int
    """The sweep's number, counted from the end of burn-in."""
    rows: list[np.ndarray]
    """Each side's rows, in float16."""
    priors: list[PriorState]

    def in_float32(self) -> list[np.ndarray]:
        return [convert(table) for table in self.rows]


@dataclass
class Average:
    """What is kept of one chain's sweeps since burn-in."""

    sweeps: int = 0
    means: list[np.ndarray] = field(default_factory=list)
    """Each side's mean rows, over the blocks that have been closed."""
    block: list[np.ndarray] = field(default_factory=list)
    """The sum of each side's rows over the open block."""
    block_sweeps: int = 0
    noise_variance: float = 0.0
    """The sum over all sweeps of the overall noise variance."""
    row_variances: list[np.ndarray] = field(default_factory=list)
    """For each side, the sum over all sweeps of each row's noise factor."""
    parameters: np.ndarray = field(default_factory=lambda: np.empty(0))
    """The sum over all sweeps of the likelihood's parameters."""
    draws: list[Draw] = field(default_factory=list)

    def add(self, chain: Chain, means: list[np.ndarray], most_draws: int, threads: int) -> None:
        """Count the sweep that `chain` has just made, whose rows had these conditional `means`."""
        if not self.sweeps:
            self.row_variances = [np.zeros_like(side.noise.variances) for side in chain.sides]
            self.parameters = np.zeros_like(chain.parameters)
        self.sweeps += 1
        self.noise_variance += 1 / chain.level.precision
        for total, side in zip(self.row_variances, chain.sides, strict=True):
            total += side.noise.variances
        self.parameters += chain.parameters
        self._add_to_block(means, threads)
        spacing = self.sweeps // most_draws
        if not self.draws or self.sweeps - self.draws[-1].sweep >= spacing:
            self._keep(chain, most_draws, threads)

    def _add_to_block(self, means: list[np.ndarray], threads: int) -> None:
        self.block_sweeps += 1
        if self.block_sweeps == 1:
            self.block = [rows.copy() for rows in means]
            return
        is_steady = sum(map(len, means)) >= _STEADY * means[0].shape[1]
        turn = None if is_steady else rotation(means, self.block, threads)
        for total, table in zip(self.block, means, strict=True):
            total += table if turn is None else product(table, turn, threads)

    def _keep(self, chain: Chain, most_draws: int, threads: int) -> None:
        """Keep this draw, and drop the one that is missed least, so that those kept stay evenly spaced."""
        if len(self.draws) == most_draws:
            places = np.array([0, *(draw.sweep for draw in self.draws), self.sweeps])
            gaps_if_dropped = places[2:] - places[:-2]
            del self.draws[np.argmin(gaps_if_dropped)]
        rows = [convert(side.rows) for side in chain.sides]
        priors = [side.prior.for_keeping() for side in chain.sides]
        self.draws.append(Draw(self.sweeps, rows, priors))

    def close_block(self, threads: int) -> list[np.ndarray]:
        """Fold the open block into `means`, and return its own mean."""
        block = [total / np.float32(self.block_sweeps) for total in self.block]
        share = self.block_sweeps / self.sweeps
        self.means = blend(self.means, block, share, threads) if self.means else block
        self.block, self.block_sweeps = [], 0
        return block


def pooled(averages: list[Average], threads: int) -> Average:
    """The average of several chains of the same length, from that of each.

    The draws are the first chain's. Each chain has axes of its own, and a new row is drawn along just one set.
    """
    total = averages[0]
    for count, other in enumerate(averages[1:], 2):
        total = Average(
            sweeps=total.sweeps + other.sweeps,
            means=blend(total.means, other.means, 1 / count, threads),
            noise_variance=total.noise_variance + other.noise_variance,
            row_variances=list(map(np.add, total.row_variances, other.row_variances, strict=True)),
            parameters=total.parameters + other.parameters,
            draws=total.draws,
        )
    return total
