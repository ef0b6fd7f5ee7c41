"""Fit a blend's weights: a softmax over each user's candidate items, which is McFadden's conditional logit."""

import dataclasses
import functools
from dataclasses import dataclass

import numpy as np

from pmfkit.kernels import logit
from pmfkit.kernels.simd import WIDTH, aligned_zeros
from pmfkit.ranking.blend import CONTEXT
from pmfkit.threads import blocks, run

_PARTS = 4
_USERS_IN_CACHE = 17  # A power of two would put all the rows of their features in the same sets of it.
_MOST_STEPS = 12
_SETTLED = 3e-4  # Nats for each interaction.
_CELLS_PER_WEIGHT = 800  # The Hessian only steers the steps, so a sample of the users will do.


@dataclass(frozen=True, eq=False)
class Choices:
    """Some users, each with as many candidates, of which they went on to choose a few."""

    logs: np.ndarray
    """(users, signals, candidates), where the candidates are a multiple of 32."""
    context: np.ndarray
    chosen: np.ndarray
    """(users, candidates): the weight of each interaction."""
    bases: np.ndarray
    """(users, candidates): 0, or far below it where a user has run out of them."""

    def __len__(self) -> int:
        return len(self.logs)

    def take(self, users: np.ndarray | slice) -> "Choices":
        return Choices(*(np.ascontiguousarray(array[users]) for array in vars(self).values()))

    def only(self, signals: np.ndarray) -> "Choices":
        return dataclasses.replace(self, logs=self.logs.compress(signals, axis=1))

    def joined(self, other: "Choices") -> "Choices":
        return Choices(*(np.concatenate(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True)))

    def softmax(self, weights: np.ndarray) -> tuple[float, logit.Softmax]:
        """The log likelihood, and what went into it."""
        users, signals, _ = self.logs.shape
        normalizers, pulls = np.empty(users, np.float32), np.empty((users, signals), np.float32)
        out = logit.Softmax(np.empty_like(self.chosen), normalizers, pulls, aligned_zeros(signals, signals, WIDTH))
        slopes = self.context @ weights[:, -CONTEXT:].T
        return logit.softmax(self.logs, weights, slopes, self.bases, self.chosen, out), out

    def likelihood(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Its log, and the gradient of that."""
        value, out = self.softmax(weights)
        return value, np.hstack([out.products.sum(axis=2), out.pulls.T @ self.context])

    def curvature(self, weights: np.ndarray) -> np.ndarray:
        """Minus the Hessian, over the upper triangle of the weights."""
        chances, count = self.softmax(weights)[1].chances, len(_upper(weights)[0])
        roots, total = np.sqrt(chances * self.chosen.sum(axis=1, keepdims=True)), np.zeros((count, count))
        for b in blocks(len(self), _USERS_IN_CACHE):
            features = np.empty((count, roots[b].size), np.float32)
            logit.deviations(self.logs[b], self.context[b], chances[b], roots[b], features)
            total += features @ features.T
        return total


@dataclass(frozen=True, eq=False)
class Estimate:
    weights: np.ndarray
    precision: np.ndarray
    """Of their upper triangle."""
    interactions: float
    luck: float
    """What a useless weight adds to Wald's statistic: 1, if every interaction weighs 1."""

    def worth(self, signals: np.ndarray) -> float:
        """The nats for each interaction that the `signals` of a mask add, beyond what chance would: Wald's test."""
        own = self._weights_of(signals)
        values, covariance = self.weights[_upper(self.weights)][own], np.linalg.inv(self.precision)[np.ix_(own, own)]
        return float(values @ np.linalg.solve(covariance, values) - self.luck * own.sum()) / 2 / self.interactions

    def without(self, signals: np.ndarray) -> "Estimate":
        """The other weights make up for these as well as they can."""
        own, values = self._weights_of(signals), self.weights[_upper(self.weights)]
        precision, count = self.precision[np.ix_(~own, ~own)], int((~signals).sum())
        weights = np.zeros((count, count + CONTEXT), np.float32)
        shift = np.linalg.solve(precision, self.precision[np.ix_(~own, own)] @ values[own])
        weights[_upper(weights)] = values[~own] + shift
        return Estimate(weights, precision, self.interactions, self.luck)

    def _weights_of(self, signals: np.ndarray) -> np.ndarray:
        rows, columns = _upper(self.weights)
        return signals[rows] | np.append(signals, [False] * CONTEXT)[columns]


def fit_weights(choices: Choices, weights: np.ndarray, ridge: float, threads: int) -> Estimate:
    """The posterior's mode, by Newton's method from `weights`. A signal's own weight has a twentieth of the `ridge`."""
    upper = _upper(weights)
    ridges = np.where(upper[1] == len(weights), ridge / 20, ridge)
    sample = choices.take(slice(None, None, 1 + choices.chosen.size // (_CELLS_PER_WEIGHT * max(len(ridges), 50))))
    interactions, parts, samples = float(choices.chosen.sum()), _parts(choices), _parts(sample)

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        values, gradients = zip(*run(lambda part: part.likelihood(weights), parts, threads), strict=True)
        pull = ridges * weights[upper]
        return sum(values) - pull @ weights[upper] / 2, np.sum(gradients, axis=0)[upper] - pull

    value, gradient = objective(weights)
    for _ in range(_MOST_STEPS):
        curvatures = run(functools.partial(Choices.curvature, weights=weights), samples, threads)
        precision, move = sum(curvatures) * interactions / sample.chosen.sum() + np.diag(ridges), np.zeros_like(weights)
        move[upper] = np.linalg.solve(precision, gradient)
        while move[upper] @ gradient > _SETTLED * interactions:
            trial = objective(weights + move)
            if trial[0] > value:
                weights, (value, gradient) = weights + move, trial
                break
            move /= 2
        else:
            break
        if (
            gradient @ np.linalg.solve(precision, gradient) <= _SETTLED * interactions
        ):  # A new Hessian would say the same.
            break
    return Estimate(weights, precision, interactions, float(np.square(choices.chosen).sum()) / interactions)


def _parts(choices: Choices) -> list[Choices]:
    return [choices.take(block) for block in blocks(len(choices), -(-len(choices) // _PARTS))]


def _upper(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = np.nonzero(np.arange(len(weights))[:, None] <= np.arange(weights.shape[1]))
    return rows, columns
