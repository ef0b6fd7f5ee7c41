"""Turns a finished run into a small posterior: each row's mean and a few draws, and the priors of new rows."""

import dataclasses
import functools
import math
from collections.abc import Iterator

import numpy as np

from pmfkit.backends import ITEMS, SIDES, USERS, Sample
from pmfkit.inference import spectrum
from pmfkit.inference.calibration import smeared
from pmfkit.inference.gibbs.averaging import Average, rotation
from pmfkit.inference.gibbs.sampler import Chain
from pmfkit.inference.options import Gibbs
from pmfkit.inference.posterior import Parts, RatingModel, Rows
from pmfkit.inference.run import Task
from pmfkit.kernels.halves import convert
from pmfkit.likelihoods.base import Likelihood, Scores
from pmfkit.priors import cold_start
from pmfkit.priors.base import FittedPrior, Prior
from pmfkit.priors.precision_scales import unseen_variance
from pmfkit.priors.row_prior import RowPrior
from pmfkit.ranking.exposure import Exposure
from pmfkit.threads import blocks, run

_SPECTRUM_DRAWS, _SMEARING_DRAWS = 4, 16


def draws_kept(rows: int) -> int:
    """How many draws a model keeps, if it has so many users and items in all.

    Draws are most of a model's size. Small data can afford more, and its intervals lean on them more.
    """
    return 128 if rows <= 500 else 32 if rows <= 4000 else 16


def typical_noise(level: float, row_variances: list[np.ndarray], shares: list[np.ndarray]) -> float:
    """The noise variance of a typical rating, given each row's noise factor and its share of the ratings."""
    return level * math.prod(float(row_variances[side] @ shares[side]) for side in SIDES)


class Result:
    """Builds a model's parts from the last state of a `chain`, and from the `average` of its sweeps since burn-in."""

    def __init__(
        self, method: Gibbs, task: Task, chain: Chain, average: Average, priors: list[Prior], sample: Sample
    ) -> None:
        self._method, self._likelihood, self._threads = method, task.likelihood, task.backend.threads
        self._chain, self._average, self._priors, self._sample = chain, average, priors, sample
        self._counts = [task.backend.counts(side) for side in SIDES]
        self._draws = draws_kept(sum(map(len, self._counts)))
        self._size = chain.rank + method.biases
        self._level = average.noise_variance / average.sweeps
        self._rotations = [rotation(draw.in_float32(), average.means, self._threads) for draw in average.draws]
        """What rotates each kept draw into line with the mean."""

    def parts(self, exposure: Exposure | None) -> Parts:
        user_prior, item_prior = self._fitted_prior(USERS), self._fitted_prior(ITEMS)
        users, items = self._rows(USERS, user_prior), self._rows(ITEMS, item_prior)
        cold_start.unrelate(users.draws[-1], items.draws[-1])
        likelihood = self._fitted_likelihood(users, items)

        shares = [(counts / counts.sum()).astype(np.float32) for counts in self._counts]
        noise = typical_noise(self._level, [users.noise[:-1], items.noise[:-1]], shares) * likelihood.noise_inflation
        draws = list(self._some_draws(_SPECTRUM_DRAWS))
        spreads = spectrum.spreads(self._average.means, draws, self._counts, noise, self._method.biases, self._threads)

        user_map, item_map = user_prior.feature_map, item_prior.feature_map
        rating_model = RatingModel(
            rows=(users, items),
            priors=(self._row_prior(USERS, user_prior), self._row_prior(ITEMS, item_prior)),
            noise_variance=self._level,
            spreads=spreads,
            likelihood=likelihood,
            feature_maps=(user_map, item_map) if user_map and item_map else None,
        )
        attributes = user_prior.attributes, item_prior.attributes
        return Parts(rating_model=rating_model, exposure=exposure, attributes=attributes)

    def _fitted_prior(self, side: int) -> FittedPrior:
        kept = [draw.priors[side] for draw in self._average.draws]
        rotations = [turn[: self._size, : self._size] for turn in self._rotations]
        stand_in = functools.partial(self._stand_in, side)
        return self._priors[side].fitted(self._chain.sides[side].prior, kept, rotations, stand_in)

    def _row_prior(self, side: int, prior: FittedPrior) -> RowPrior:
        """The prior of a new row, with the two facts about such a row that the prior itself does not know."""
        fewest = cold_start.fewest(self._counts[side])
        return dataclasses.replace(prior.row_prior, fewest=fewest, noise_shape=self._noise_shape(side))

    def _noise_shape(self, side: int) -> float | None:
        """The shape of the distribution of this side's noise scales, or None if its rows all have the same noise."""
        has_row_noise = (self._method.user_noise, self._method.item_noise)[side]
        return self._chain.sides[side].noise.shape if has_row_noise else None

    def _stand_in(self, side: int, explained: np.ndarray | float = 0.0) -> np.ndarray:
        """The one row that best stands in for this side's rows, once their `explained` part is taken from them."""
        rows = list(self._average.means)
        rows[side] = rows[side].copy()
        rows[side][:, : self._size] -= explained
        return cold_start.unknown_row(side, rows, self._counts[side], self._sample, self._size)[: self._size]

    def _rows(self, side: int, prior: FittedPrior) -> Rows:
        """This side's fitted rows, and after them the row that stands for any unknown id."""
        average, size = self._average, self._size
        count, width = average.means[side].shape
        means = np.zeros((count + 1, width), np.float32)
        means[:-1] = average.means[side]
        means[-1, :size] = self._stand_in(side)

        draws = np.zeros((count + 1, width, self._draws), np.float16)
        deviations = cold_start.matched_deviations(prior.unknown_covariance, self._draws, side)
        draws[-1, :size] = means[-1, :size, None] + deviations

        def fill(block: slice) -> None:
            kept = zip(average.draws, self._rotations, strict=True)
            turned = [convert(draw.rows[side][block]) @ turn.astype(np.float32) for draw, turn in kept]
            # A short run has fewer draws than a model holds, so they are repeated.
            repeated = [turned[place % len(turned)] for place in range(self._draws)]
            convert(np.stack(repeated, axis=2), draws[block])

        run(fill, blocks(count, 512), self._threads)
        noise = np.append(average.row_variances[side] / average.sweeps, unseen_variance(self._noise_shape(side)))
        return Rows(means, draws, noise.astype(np.float32))

    def _fitted_likelihood(self, users: Rows, items: Rows) -> Likelihood:
        """The likelihood with its parameters' posterior mean, and with predictions that add up to the ratings' total.

        That total is known far better from the training ratings than from a few held-out ones.
        """
        likelihood = self._likelihood.with_parameters(self._average.parameters / self._average.sweeps)
        if likelihood.is_linear or likelihood.latent:
            return likelihood
        # At rated pairs only the draws will do: their low-rank mean lacks what each of them fitted by chance.
        sample = self._sample
        drawn = np.array([sample.scores(rows) for rows in self._some_draws(_SMEARING_DRAWS)])
        # The noise is that of a prediction, which is for one measurement, whatever a rating's weight.
        noise = self._level * users.noise[sample.users] * items.noise[sample.items]
        return smeared(likelihood, Scores(drawn.mean(axis=0), drawn.var(axis=0) + noise, sample.users, noise), sample)

    def _some_draws(self, most: int) -> Iterator[list[np.ndarray]]:
        """Both sides' rows in up to `most` of the kept draws, evenly spaced."""
        draws = self._average.draws
        return (draw.in_float32() for draw in draws[:: math.ceil(len(draws) / most)])
