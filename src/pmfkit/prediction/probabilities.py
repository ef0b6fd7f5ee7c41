"""The chance of each rating value, and the log loss."""

import functools
import math

import numpy as np

from pmfkit import checks
from pmfkit.backends import USERS
from pmfkit.data.holdout import at_random
from pmfkit.errors import PmfkitError
from pmfkit.fitted import predict
from pmfkit.fitted.state import Fitted
from pmfkit.likelihoods.base import Scores
from pmfkit.likelihoods.levels import bins, levels_of, plain_edges

_SAMPLE = 50_000
_FEW_LEVELS = 12
_UNFORESEEN = 1e-6  # The chance given to a rating that the likelihood rules out, such as a level it has never met.
_MIDPOINT_WEIGHT = 10  # In ratings. It settles the edges of small data, and of levels that nobody has given.


class Rounding:
    """Turns a continuous prediction into the probability of each rating value, by edges between the levels.

    The edges are placed so that ratings simulated from the model have the observed share of each level. Midpoints would
    give one stray 3.9 among whole stars most of what belongs to the 4.
    """

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted

    @functools.cached_property
    def _samples(self) -> tuple[np.ndarray, np.ndarray]:
        """Some training ratings, and ratings simulated for the same pairs, each sorted."""
        fitted, ratings = self._fitted, self._fitted.ratings
        rng = np.random.default_rng(0)
        places = at_random(len(ratings), _SAMPLE, rng)
        sample = ratings.by_user.only(places[~fitted.scale.is_outlier(ratings.values[places])])
        scores = predict.scores(fitted, fitted.rating_model.rows[USERS], sample.row_index, sample.indexes)
        simulated = fitted.likelihood.draws(scores, math.ceil(_SAMPLE / len(sample.values)), rng)
        return np.sort(sample.values.astype(np.float64)), np.sort(simulated, None)

    def edges(self, levels: np.ndarray) -> np.ndarray:
        """Return edges such that a value from edges[k] to edges[k + 1] rounds to level k.

        A discrete likelihood has learned cuts of its own, so its edges are plain midpoints.
        """
        plain = plain_edges(levels)
        if self._fitted.likelihood.own_levels is not None:
            return plain
        given, simulated = self._samples
        below = given.searchsorted(plain) + _MIDPOINT_WEIGHT * simulated.searchsorted(plain) / len(simulated)
        shares = below / (len(given) + _MIDPOINT_WEIGHT)
        matched = simulated.take((shares * len(simulated)).astype(np.int64), mode="clip")
        return np.where((shares > 0) & (shares < 1), matched, plain)

    def chances(self, scores: Scores, at_least: float | None) -> dict[str, np.ndarray]:
        """Return named columns: each pair's probability of every level, or else of a rating of `at_least` or more."""
        levels, likelihood, scale = self._fitted.usual_levels, self._fitted.likelihood, self._fitted.scale
        if at_least is not None:
            edge = at_least = checks.number("at_least", at_least)
            if levels is not None:  # A rating is at least 4 once it no longer rounds to 3.
                # The scale may have room for values that nobody has given yet.
                levels = np.union1d(levels, [end for end in (scale.low, scale.high) if np.isfinite(end)])
                edge = self.edges(levels)[levels.searchsorted(at_least)]
            return {"probability": 1 - likelihood.cdf(scores, np.array([edge]))[:, 0]}
        if levels is None:
            raise PmfkitError("the ratings take too many values to list the chance of each: give at_least")
        below = likelihood.cdf(scores, self.edges(levels))
        return {f"p_{level:.12g}": column for level, column in zip(levels, np.diff(below).T, strict=True)}

    def log_loss(self, scores: Scores, ratings: np.ndarray) -> float:
        """Return the mean −log probability of the ratings or, if they take many values, their mean −log density."""
        fitted = self._fitted
        levels = None if fitted.usual_levels is None else levels_of(np.concatenate([fitted.usual_levels, ratings]))
        if levels is None or len(levels) > max(_FEW_LEVELS, len(fitted.ratings) / 10):
            chances = fitted.likelihood.log_densities(scores, ratings)
        else:
            chances = fitted.likelihood.log_chances(scores, *bins(levels, self.edges(levels), ratings))
        return -float(np.where(np.isneginf(chances), math.log(_UNFORESEEN), chances).mean())
