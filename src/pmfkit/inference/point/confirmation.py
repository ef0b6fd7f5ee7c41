"""How many directions of a point estimate are real. With no posterior to ask, the held-out ratings decide."""

import math

import numpy as np
import polars as pl

from pmfkit.backends import Sample
from pmfkit.inference import spectrum
from pmfkit.likelihoods.base import Likelihood, Scores

_STANDARD_ERRORS = 2.5  # A direction that only fits noise passes about once in a hundred, at any size.


def confirmed_rank(
    rows: list[np.ndarray],
    held_out: Sample,
    likelihood: Likelihood,
    counts: list[np.ndarray],
    biases: bool,
    threads: int,
) -> int | None:
    """Return how many directions of UVᵀ predict `held_out` before one fails to, or None if every one does.

    A direction predicts if its scores correlate with the residuals that the biases and the stronger directions leave.
    The correlation is of ranks, so it depends neither on how much the direction was shrunk nor on the noise's tails.
    """
    parts = spectrum.direction_scores(rows, counts, biases, threads, held_out.users, held_out.items)
    scores = held_out.scores(rows) - parts.sum(axis=1)
    unit_variances = np.ones(len(parts))
    for place, part in enumerate(parts.T):
        residuals = -likelihood.errors(Scores(scores, unit_variances, held_out.users), held_out.values)
        both = [pl.Series(_apart_from(scores, values)) for values in (part, residuals)]
        correlation = pl.select(pl.corr(both[0], both[1], method="spearman")).item()
        if not correlation * math.sqrt(len(part) - 1) > _STANDARD_ERRORS:  # That of a constant is NaN.
            return place
        scores = scores + part
    return None


def _apart_from(scores: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return `values` less their regression on `scores`, so that no direction passes by undoing overfitted biases."""
    design = np.column_stack([np.ones(len(scores)), scores])
    return values - design @ np.linalg.lstsq(design, values, rcond=None)[0]
