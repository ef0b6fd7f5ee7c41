"""From a finished chain to a small posterior."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from pmfkit.backends import ITEMS, SIDES, USERS, Sample
from pmfkit.inference import spectrum
from pmfkit.inference.gibbs.averaging import Average, rotation
from pmfkit.inference.gibbs.regressors import Regressors
from pmfkit.inference.gibbs.sampler import Chain
from pmfkit.inference.options import Gibbs
from pmfkit.inference.posterior import Parts, RatingModel, Rows
from pmfkit.inference.run import Task
from pmfkit.kernels.dense import cross
from pmfkit.kernels.halves import convert
from pmfkit.likelihoods.base import Likelihood, Scores
from pmfkit.likelihoods.noise import SHAPES, expected_variance
from pmfkit.priors import cold_start
from pmfkit.priors.attributes import Attributes
from pmfkit.priors.row_prior import RowPrior
from pmfkit.ranking.exposure import Exposure
from pmfkit.threads import blocks, run

_SPECTRUM_DRAWS, _CALIBRATION_DRAWS = 4, 16
_KURTOSIS_PAIRS = 1000


def draws_kept(rows: int) -> int:
    """Draws are most of a model's size. Small data can afford more, and its intervals lean on them more."""
    return 128 if rows <= 500 else 32 if rows <= 4000 else 16


def typical_noise(level: float, row_variances: list[np.ndarray], shares: list[np.ndarray]) -> float:
    """The noise variance of a typical rating, given each row's share of the ratings."""
    return level * math.prod(float(row_variances[side] @ shares[side]) for side in SIDES)


class Result:
    def __init__(
        self,
        method: Gibbs,
        task: Task,
        chain: Chain,
        average: Average,
        regressors: list[Regressors],
        sample: Sample,
        exposure: Exposure | None,
    ) -> None:
        self._method, self._likelihood, self._threads = method, task.likelihood, task.backend.threads
        self._chain, self._average, self._regressors, self._sample = chain, average, regressors, sample
        self._exposure, self._vectors = exposure, None if exposure is None else exposure.vectors
        self._counts = [task.backend.counts(side) for side in SIDES]
        self._draws = draws_kept(sum(map(len, self._counts)))
        self._turns = [rotation(list(map(convert, draw.rows)), average.means, self._threads) for draw in average.draws]
        """What rotates each kept draw into line with the mean."""

    def parts(self) -> Parts:
        average, level = self._average, self._average.noise_variance / self._average.sweeps
        (users, user_prior, user_attributes), (items, item_prior, item_attributes) = map(self._side, SIDES)
        cold_start.unrelate(users.draws[-1], items.draws[-1])
        likelihood = self._settled((users, items), (user_prior, item_prior), level)
        shares = [(counts / counts.sum()).astype(np.float32) for counts in self._counts]
        noise = typical_noise(level, [users.noise[:-1], items.noise[:-1]], shares) * likelihood.noise_inflation
        some = list(self._some_draws(_SPECTRUM_DRAWS))
        user_map, item_map = (regressors.map for regressors in self._regressors)
        rating_model = RatingModel(
            rows=(users, items),
            priors=(user_prior, item_prior),
            noise_variance=level,
            spreads=spectrum.spreads(average.means, some, self._counts, noise, self._method.biases, self._threads),
            likelihood=likelihood,
            feature_maps=(user_map, item_map) if user_map and item_map else None,
        )
        return Parts(rating_model=rating_model, exposure=self._exposure, attributes=(user_attributes, item_attributes))

    def _settled(self, rows: tuple[Rows, Rows], priors: tuple[RowPrior, RowPrior], level: float) -> Likelihood:
        likelihood, sample = (
            self._likelihood.with_parameters(self._average.parameters / self._average.sweeps),
            self._sample,
        )
        likelihood = dataclasses.replace(likelihood, kurtosis=self._kurtosis(rows, priors, level))
        if likelihood.is_linear or likelihood.latent:
            return likelihood
        # At rated pairs only the draws will do: their low-rank mean lacks what each of them fitted by chance.
        drawn = np.array([sample.scores(rows) for rows in self._some_draws(_CALIBRATION_DRAWS)])
        noise = level * rows[USERS].noise[sample.users] * rows[ITEMS].noise[sample.items]
        noise = noise if sample.weights is None else noise / sample.weights
        return likelihood.calibrated(
            Scores(drawn.mean(axis=0), drawn.var(axis=0) + noise, sample.users, noise), sample.values
        )

    def _some_draws(self, count: int) -> Iterator[list[np.ndarray]]:
        draws = self._average.draws
        return (list(map(convert, draw.rows)) for draw in draws[:: math.ceil(len(draws) / count)])

    def _kurtosis(self, rows: tuple[Rows, Rows], priors: tuple[RowPrior, RowPrior], level: float) -> float:
        """Of the error at pairs like those that will be asked about: the scores' from the draws, and the noise's."""
        picks = np.random.default_rng(0).integers(len(self._sample.values), size=(2, _KURTOSIS_PAIRS))
        indexes = self._sample.users[picks[USERS]], self._sample.items[picks[ITEMS]]
        users, items = (convert(rows[side].draws[indexes[side]]) for side in SIDES)
        drawn = (np.einsum("pkd,pkd->pd", users[:, :-1], items[:, :-1]) + users[:, -1] + items[:, -1]).astype(
            np.float64
        )
        squares, count = np.square(drawn - drawn.mean(axis=1, keepdims=True)), self._draws
        variances = squares.mean(axis=1)
        of_scores = np.square(squares).mean(axis=1) * (count + 1) / (count - 1) - 3 * variances**2
        noise = level * rows[USERS].noise[indexes[USERS]] * rows[ITEMS].noise[indexes[ITEMS]]
        # With τ ~ Gamma(a), the variance of 1/τ is its squared mean over a − 2.
        shapes = [(priors[side].noise_shape or np.inf) + self._counts[side][indexes[side]] / 2 for side in SIDES]
        of_noise = 3 * noise**2 * (math.prod(1 + 1 / (shape - 2) for shape in shapes) - 1)
        return max(float(np.mean((of_scores + of_noise) / (variances + noise) ** 2)), 0.0)

    def _side(self, side: int) -> tuple[Rows, RowPrior, Attributes | None]:
        regressors, own = self._regressors[side], self._chain.sides[side]
        size, table = len(own.prior.precision), regressors.design.features
        scatter = cross(table, table, self._threads) / len(table)
        turned = [(draw, turn[:size, :size]) for draw, turn in zip(self._average.draws, self._turns, strict=True)]
        covariance = np.mean([t.T @ np.linalg.inv(draw.precisions[side]) @ t for draw, t in turned], axis=0)
        coefficients = np.array([draw.coefficients[side] @ t for draw, t in turned])
        # Uncertain coefficients make a new row uncertain too. An unknown one could be like any known one.
        slopes = coefficients.mean(axis=0)
        covariance += np.mean([(drawn - slopes).T @ scatter @ (drawn - slopes) for drawn in coefficients], axis=0)
        has_noise = (self._method.user_noise, self._method.item_noise)[side]
        noise_shape = float(SHAPES[own.noise.shape_index]) if has_noise else None
        tail_shape = None if own.firmness is None else float(SHAPES[own.firmness.shape_index])
        cold_covariance = _mean_variance(tail_shape) * covariance + slopes[1:].T @ scatter[1:, 1:] @ slopes[1:]

        def stand_in(part: np.ndarray | float) -> np.ndarray:
            rows = list(self._average.means)
            rows[side] = rows[side].copy()
            rows[side][:, :size] -= part
            return cold_start.unknown_row(side, rows, self._counts[side], self._sample, size)[:size]

        fewest = cold_start.fewest(self._counts[side])
        prior = RowPrior(
            np.linalg.inv(covariance), slopes[: regressors.own], fewest, noise_shape, tail_shape=tail_shape
        )
        rows = self._rows(side, stand_in(0.0), cold_covariance, _mean_variance(noise_shape))
        attributes = (
            None if self._vectors is None else regressors.attributes(slopes, covariance, self._vectors[side], stand_in)
        )
        return rows, prior, attributes

    def _rows(self, side: int, cold_mean: np.ndarray, cold_covariance: np.ndarray, cold_noise: float) -> Rows:
        average, (count, width), size = self._average, self._average.means[side].shape, len(cold_mean)
        means, draws = np.zeros((count + 1, width), np.float32), np.zeros((count + 1, width, self._draws), np.float16)
        means[:-1], means[-1, :size] = average.means[side], cold_mean
        draws[-1, :size] = means[-1, :size, None] + cold_start.matched_deviations(cold_covariance, self._draws, side)

        def fill(block: slice) -> None:
            kept = zip(average.draws, self._turns, strict=True)
            turned = [convert(draw.rows[side][block]) @ turn.astype(np.float32) for draw, turn in kept]
            convert(np.stack([turned[d % len(turned)] for d in range(self._draws)], axis=2), draws[block])

        run(fill, blocks(count, 512), self._threads)
        noise = np.append(average.row_variances[side] / average.sweeps, cold_noise)
        return Rows(means, draws, noise.astype(np.float32))


def _mean_variance(shape: float | None) -> float:
    """E[1/τ] for τ ~ Gamma(shape, shape)."""
    return float(expected_variance(shape, 0, 0)) if shape else 1.0
