"""Fit a blend's weights: a softmax over each user's candidate items, which is McFadden's conditional logit."""

import dataclasses
import functools
from dataclasses import dataclass

import numpy as np

from pmfkit.kernels import logit
from pmfkit.kernels.simd import WIDTH, aligned_zeros
from pmfkit.ranking.blend import CONTEXT
from pmfkit.threads import blocks, run

_PARTS = 4  # The users are cut into so many parts whatever the number of threads, so that changes no digit.
_USERS_IN_CACHE = 17  # A power of two would put all the rows of their features in the same sets of it.
_MOST_STEPS = 12
_TOLERANCE = 3e-4  # Newton's method stops once a step would gain fewer nats than this for each interaction.
_CELLS_PER_WEIGHT = 800  # The Hessian only steers the steps, so a sample of the users will do.


@dataclass(frozen=True, eq=False)
class Choices:
    """The data of the softmax: users who have equally many candidate items, and who chose a few of them."""

    logs: np.ndarray
    """The blend's z, of shape (users, signals, candidates). The number of candidates is a multiple of 32."""
    context: np.ndarray
    chosen: np.ndarray
    """The weight of each candidate as an answer, of shape (users, candidates). It is 0 if it was not chosen."""
    bases: np.ndarray
    """What is added to each logit: 0, or a large negative number for the padding after a user's last candidate."""

    def __len__(self) -> int:
        return len(self.logs)

    def take(self, users: np.ndarray | slice) -> Choices:
        return Choices(*(np.ascontiguousarray(array[users]) for array in vars(self).values()))

    def only(self, signals: np.ndarray) -> Choices:
        """Keep just the signals that the mask `signals` selects."""
        return dataclasses.replace(self, logs=self.logs.compress(signals, axis=1))

    def joined(self, other: Choices) -> Choices:
        """Return these users followed by those of `other`."""
        return Choices(*(np.concatenate(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True)))

    def softmax(self, weights: np.ndarray) -> tuple[float, logit.Softmax]:
        """Return the log likelihood of the choices under `weights`, and the probabilities and sums behind it."""
        users, signals, _ = self.logs.shape
        normalizers, pulls = np.empty(users, np.float32), np.empty((users, signals), np.float32)
        out = logit.Softmax(np.empty_like(self.chosen), normalizers, pulls, aligned_zeros(signals, signals, WIDTH))
        slopes = self.context @ weights[:, -CONTEXT:].T
        return logit.softmax(self.logs, weights, slopes, self.bases, self.chosen, out), out

    def likelihood(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log likelihood of the choices under `weights`, and its gradient."""
        value, out = self.softmax(weights)
        return value, np.hstack([out.products.sum(axis=2), out.pulls.T @ self.context])

    def curvature(self, weights: np.ndarray) -> np.ndarray:
        """Return minus the Hessian of the log likelihood, over the upper triangle of the weights."""
        chances = self.softmax(weights)[1].chances
        roots = np.sqrt(chances * self.chosen.sum(axis=1, keepdims=True))
        count = len(_upper(weights)[0])
        total = np.zeros((count, count))
        for block in blocks(len(self), _USERS_IN_CACHE):
            features = np.empty((count, roots[block].size), np.float32)
            logit.deviations(self.logs[block], self.context[block], chances[block], roots[block], features)
            total += features @ features.T
        return total


@dataclass(frozen=True, eq=False)
class Estimate:
    """A blend's fitted weights, with the Gaussian (Laplace) approximation of their posterior."""

    weights: np.ndarray
    precision: np.ndarray
    """The posterior precision of the weights' upper triangle."""
    interactions: float
    """The total weight of the choices that it was fitted to."""
    null_statistic: float
    """What a useless weight is expected to add to Wald's statistic. It is 1 if every choice weighs 1."""

    def worth(self, signals: np.ndarray) -> float:
        """Return the nats for each interaction that the masked `signals` add beyond chance, by Wald's test."""
        tested = self._weights_of(signals)
        values = self.weights[_upper(self.weights)][tested]
        covariance = np.linalg.inv(self.precision)[np.ix_(tested, tested)]
        statistic = values @ np.linalg.solve(covariance, values)
        return float(statistic - self.null_statistic * tested.sum()) / 2 / self.interactions

    def without(self, signals: np.ndarray) -> Estimate:
        """Drop the masked `signals`, and move the other weights to their posterior mean given that those are zero."""
        dropped = self._weights_of(signals)
        values = self.weights[_upper(self.weights)]
        precision = self.precision[np.ix_(~dropped, ~dropped)]
        shift = np.linalg.solve(precision, self.precision[np.ix_(~dropped, dropped)] @ values[dropped])
        count = int((~signals).sum())
        weights = np.zeros((count, count + CONTEXT), np.float32)
        weights[_upper(weights)] = values[~dropped] + shift
        return Estimate(weights, precision, self.interactions, self.null_statistic)

    def _weights_of(self, signals: np.ndarray) -> np.ndarray:
        """Return a mask, over the upper triangle, of the weights that multiply any of the masked `signals`."""
        rows, columns = _upper(self.weights)
        return signals[rows] | np.append(signals, [False] * CONTEXT)[columns]


def fit_weights(choices: Choices, weights: np.ndarray, ridge: float, threads: int) -> Estimate:
    """Maximise the log likelihood less a ridge penalty, by Newton's method with backtracking, starting at `weights`.

    A signal's plain linear weight is penalised a twentieth as much as the products are.
    """
    upper = _upper(weights)
    ridges = np.where(upper[1] == len(weights), ridge / 20, ridge)
    stride = 1 + choices.chosen.size // (_CELLS_PER_WEIGHT * max(len(ridges), 50))
    sample = choices.take(slice(None, None, stride))
    parts, sample_parts = _parts(choices), _parts(sample)
    interactions = float(choices.chosen.sum())

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        values, gradients = zip(*run(lambda part: part.likelihood(weights), parts, threads), strict=True)
        pull = ridges * weights[upper]
        return sum(values) - pull @ weights[upper] / 2, np.sum(gradients, axis=0)[upper] - pull

    value, gradient = objective(weights)
    for _ in range(_MOST_STEPS):
        curvatures = run(functools.partial(Choices.curvature, weights=weights), sample_parts, threads)
        precision = sum(curvatures) * interactions / sample.chosen.sum() + np.diag(ridges)
        step = np.zeros_like(weights)
        step[upper] = np.linalg.solve(precision, gradient)
        while step[upper] @ gradient > _TOLERANCE * interactions:
            trial_value, trial_gradient = objective(weights + step)
            if trial_value > value:
                weights, value, gradient = weights + step, trial_value, trial_gradient
                break
            step /= 2
        else:  # No step that is worth taking gains anything.
            break
        if gradient @ np.linalg.solve(precision, gradient) <= _TOLERANCE * interactions:
            break  # A new Hessian would say the same.
    return Estimate(weights, precision, interactions, float(np.square(choices.chosen).sum()) / interactions)


def _parts(choices: Choices) -> list[Choices]:
    return [choices.take(block) for block in blocks(len(choices), -(-len(choices) // _PARTS))]


def _upper(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and the columns of the weights on or above the diagonal, which are the free ones."""
    rows, columns = np.nonzero(np.arange(len(weights))[:, None] <= np.arange(weights.shape[1]))
    return rows, columns
