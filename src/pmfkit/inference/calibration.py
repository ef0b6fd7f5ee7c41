"""Calibration: held-out ratings set the width and tails of the intervals, and a total sets the mean through a warp.

Each correction is made only as far as the ratings show that it is needed, beyond what chance would give.
"""

import dataclasses
import math

import numpy as np

from pmfkit.data.sparse import Sample
from pmfkit.likelihoods.base import Likelihood, Scores
from pmfkit.likelihoods.calibration import Calibration

_REACHES = np.array([0.6745, 1.6449])  # The normal scores at which the 50% and the 90% interval end.
_CHANCE = 1.5  # So many standard errors of a correction are put down to chance.
_LEAST_SCORE, _GREATEST_SCORE = 1e-3, 1e3  # One that is far enough out in a tail would be infinite.
_KURTOSES = np.append(0, np.geomspace(0.05, 30, 40))
_FEWEST = 20
_GAUSSIAN_KURTOSIS, _GAUSSIAN_SPREAD = 1.0, 1.25  # A short fit's own errors account for up to so much.
_SMEARINGS = (0.25, 1.0, 1.4, 2.0)  # The predictions' total is computed at these, and interpolated between them.
_SMEARING_SPREAD = 0.5  # The prior standard deviation of the smearing's logarithm.
_TOLERANCE = 0.005  # The share by which the predictions' total may be off without its mattering.


def calibrated[L: Likelihood](likelihood: L, scores: Scores, held_out: Sample) -> L:
    """Return the likelihood with its intervals corrected by how its `scores` did on encoded, `held_out` ratings."""
    likelihood = capped(likelihood, scores)
    if len(held_out.values) < _FEWEST:
        return likelihood
    normal_scores = _normal_scores(likelihood, scores, held_out)
    width, kurtosis = _width_and_kurtosis(normal_scores)
    return _with(likelihood, spread=_spread(normal_scores), width=width, kurtosis=kurtosis)


def are_gaussian(likelihood: Likelihood, scores: Scores, held_out: Sample) -> bool:
    """Return whether the encoded, `held_out` ratings have normal scores of about the right spread and kurtosis."""
    squares = np.square(_normal_scores(likelihood, scores, held_out)) + _LEAST_SCORE**2
    kurtosis = np.mean(squares**2) / squares.mean() ** 2 - 3
    return bool(kurtosis < _GAUSSIAN_KURTOSIS and abs(math.log(squares.mean())) < 2 * math.log(_GAUSSIAN_SPREAD))


def smeared[L: Likelihood](likelihood: L, scores: Scores, encoded: Sample) -> L:
    """Return the likelihood with the smearing at which its predictions add up to the total of the `encoded` ratings."""
    if likelihood.latent or likelihood.is_linear or len(encoded.values) < _FEWEST:
        return likelihood
    ratings = likelihood.decoded(encoded.values)
    if encoded.bounds is not None:  # A draw stands in for a rating that is known only to lie beyond a limit.
        drawn = likelihood.ratings_at(scores, _normal_scores(likelihood, scores, encoded)[:, None])[:, 0]
        ratings = np.where(encoded.bounds, drawn, ratings)
    return _with(likelihood, smearing=_smearing(likelihood, scores, ratings))


def capped[L: Likelihood](likelihood: L, scores: Scores) -> L:
    """Return the likelihood with no variance counting for more than that of all the latents, as these `scores` show it.

    To know nothing of a pair is no worse than that. A row that has strayed can have far more, and through a warp its
    mean would then be astronomical.
    """
    total = float(scores.means.var() + np.median(scores.variances)) if len(scores.means) else 0.0
    return _with(likelihood, widest=max(total, 1.0))


def _with[L: Likelihood](likelihood: L, **corrections: float) -> L:
    return dataclasses.replace(likelihood, calibration=dataclasses.replace(likelihood.calibration, **corrections))


def _normal_scores(likelihood: Likelihood, scores: Scores, held_out: Sample) -> np.ndarray:
    """Return each rating's normal score. One that stands for an interval gets a draw from it (Dunn and Smyth 1996)."""
    from scipy.special import ndtr, ndtri

    lower, upper = likelihood.normal_score_ranges(scores, held_out)
    chances = ndtr(lower) + np.random.default_rng(0).random(len(lower)) * (ndtr(upper) - ndtr(lower))
    return np.asarray(ndtri(chances.clip(1e-12, 1 - 1e-12)).clip(lower, upper).clip(-_GREATEST_SCORE, _GREATEST_SCORE))


def _spread(normal_scores: np.ndarray) -> float:
    """Return the root mean square of the normal scores, which is 1 if the standard deviations are right."""
    squares = np.square(normal_scores) + _LEAST_SCORE**2
    standard_error = squares.std() / squares.mean() / math.sqrt(len(squares))
    return math.exp(_beyond(math.log(squares.mean()), _CHANCE * standard_error) / 2)


def _beyond(value: float, chance: float) -> float:
    """Return the part of `value` that is further from zero than `chance`."""
    return math.copysign(max(abs(value) - chance, 0), value)


def _width_and_kurtosis(normal_scores: np.ndarray) -> tuple[float, float]:
    """Return the stretch at which the 90% interval holds its share of these, and the 50% one as nearly as it can."""
    found = np.quantile(np.abs(normal_scores), [0.5, 0.9])
    inner, outer = np.log(found.clip(_LEAST_SCORE) / _REACHES)
    chance = _CHANCE / math.sqrt(len(normal_scores))  # The log of either quantile has a standard error of about 1/√n.
    outer_log, steepness = _beyond(outer, chance), _beyond(outer - inner, chance)
    stretches = np.log([Calibration(kurtosis=each).stretched(_REACHES) / _REACHES for each in _KURTOSES])
    best = np.abs(stretches[:, 1] - stretches[:, 0] - steepness).argmin()
    return math.exp(outer_log - stretches[best, 1]), float(_KURTOSES[best])


def _smearing(likelihood: Likelihood, scores: Scores, ratings: np.ndarray) -> float:
    """Return the smearing that makes up for noise that is not quite Gaussian, which biases every mean one way."""
    means = [_with(likelihood, smearing=each).moments(scores)[0] for each in _SMEARINGS]
    smearings = np.geomspace(_SMEARINGS[0], _SMEARINGS[-1], 61)
    totals = np.polyval(np.polyfit(_SMEARINGS, np.sum(means, axis=1), len(_SMEARINGS) - 1), smearings)
    # The sample's mean differs by chance from the mean of all ratings. The share of that difference which the
    # predictions do not explain is taken out of the wanted total. Squaring the share leaves strong fits nearly
    # alone, where one large amount could set it.
    deviations = ratings - ratings.mean()
    unexplained = np.clip((ratings - means[1]) @ deviations / (deviations @ deviations or 1), 0, 1)
    wanted = ratings.sum() - unexplained**2 * (ratings - likelihood.scale.mean).sum()
    # A total that is off by no more than chance, or by too little to matter, asks for little change.
    leeway = np.linalg.norm(means[1] - ratings) + _TOLERANCE * np.abs(deviations).sum() or 1
    misfit = np.square((totals - wanted) / leeway) + np.square(np.log(smearings) / _SMEARING_SPREAD)
    return float(smearings[misfit.argmin()])
