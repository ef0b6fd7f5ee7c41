"""A point estimate as a `RatingModel`: the same type as the sampler's, with a simpler spread."""

import math
from dataclasses import replace

import numpy as np

from pmfkit.backends import ITEMS, USERS
from pmfkit.inference import spectrum
from pmfkit.inference.calibration import calibrated, smeared
from pmfkit.inference.options import ALS
from pmfkit.inference.point.state import Plan, PointState
from pmfkit.inference.posterior import Parts, RatingModel, Rows, Spreads
from pmfkit.priors import cold_start
from pmfkit.priors.row_prior import RowPrior

# A direction that the held-out ratings confirm is in use if it adds this share of the noise variance over a typical
# row's ratings. Weaker ones are shrunk away, or only make up for the shrinkage of the others.
_LEAST_SIGNAL = 0.25
_LEAST_DEGREE = 40  # A typical row counts as having at least this many ratings.
_FEWEST_TO_MEASURE = 20  # Held-out ratings.
_SAMPLE = 1024  # Rows.
_LEAST_COLD_EXCESS = 0.05  # The unknown row's variance exceeds every known row's by at least this share.


def estimate(plan: Plan, state: PointState, counts: list[np.ndarray], threads: int) -> Parts:
    """Return the rating model of a finished run of ALS or SGD. `counts` has each row's number of ratings."""
    method, calibration = plan.method, state.calibration
    likelihood = plan.likelihood.with_parameters(state.parameters)
    users, user_prior = _side(plan, state, USERS, counts[USERS])
    items, item_prior = _side(plan, state, ITEMS, counts[ITEMS])
    if state.held_out_scores is not None:
        scores = plan.validation.scores(state.held_out_scores, calibration)
        held_out = plan.validation.held_out
        likelihood = smeared(calibrated(likelihood, scores, held_out), scores, held_out)
    averaged = likelihood.scale.replicates.averaged_variance  # An interval is for one measurement, not for a mean.
    noise = math.sqrt(state.strengths.noise if method.noise_std else calibration.typical + averaged)
    spreads = _spreads(state, counts, noise, method.biases, threads)
    rating_model = RatingModel(
        (users, items),
        (user_prior, item_prior),
        calibration.variance + averaged,
        spreads,
        likelihood,
        certificate=state.certificate,
    )
    return Parts(rating_model=rating_model)


def _side(plan: Plan, state: PointState, side: int, counts: np.ndarray) -> tuple[Rows, RowPrior]:
    """Return one side's rows, with the unknown id's row added, and the prior that its penalty stands for."""
    method, penalty = plan.method, state.priors[side]
    size = state.rows[0].shape[1] - 1 + method.biases
    cold = cold_start.unknown_row(side, state.rows, counts, plan.validation.held_out, size)
    factors = state.calibration.factors(side, counts)
    unknown = 1 + _cold_excess(plan, state, side, cold)
    cold_factor = max(factors.max(), np.average(factors, weights=counts) * unknown)
    variances = np.append(factors, cold_factor * (1 + _LEAST_COLD_EXCESS)).astype(np.float32)
    means = np.vstack([state.rows[side], cold], dtype=np.float32)
    no_draws = np.zeros((*means.shape, 0), np.float16)

    prior_mean = np.zeros(size) if penalty.mean is None else penalty.mean[:size]
    prior = RowPrior(
        np.diag(penalty.precision[:size]),
        prior_mean[None],
        cold_start.fewest(counts),
        noise_excess=state.calibration.excesses[side],
        per_rating=penalty.per_rating,
        l1=penalty.l1,
        pooled=penalty.pooled,
        nonnegative=isinstance(method, ALS) and method.nonnegative,
    )
    return Rows(means, no_draws, variances), prior


def _cold_excess(plan: Plan, state: PointState, side: int, cold: np.ndarray) -> float:
    """Return the share by which a rating's variance grows if its row on this side is unknown, and `cold` stands in."""
    sample, typical = plan.validation.held_out, state.calibration.typical
    some = [table[:: 1 + len(table) // _SAMPLE].astype(np.float64) for table in state.rows]
    others, offsets = some[1 - side], some[side] - cold
    others[:, -1] = 1
    excess = np.vdot(offsets.T @ offsets / len(offsets), others.T @ others / len(others)) / typical
    if len(sample.values) < _FEWEST_TO_MEASURE or not plan.likelihood.is_linear:
        return float(excess)
    # Shrunk factors understate what is lost by not knowing the row. The held-out ratings show it.
    tables = list(state.rows)
    tables[side] = cold[None].astype(np.float32)
    zeros = np.zeros_like(sample.users)
    cold_pairs = replace(sample, users=zeros) if side == USERS else replace(sample, items=zeros)
    cold_error = np.mean(plan.validation.weights * (cold_pairs.scores(tables) - sample.values) ** 2)
    return float(max(excess, cold_error / typical - 1))


def _spreads(state: PointState, counts: list[np.ndarray], noise: float, biases: bool, threads: int) -> Spreads:
    """Return the effective rank, and the priors' spreads that the penalties imply given the noise: σ_prior² = σ²/λ."""
    powers = spectrum.powers(state.rows, counts, biases, threads)
    degree = max(math.sqrt(counts[0].mean() * counts[1].mean()), _LEAST_DEGREE)
    rank = int((powers[: state.confirmed_rank] * degree > _LEAST_SIGNAL * noise**2).sum())
    stds = []
    for penalty, side in zip(state.priors, counts, strict=True):
        precision = np.sort(penalty.precision[:-1])[: max(rank, 1)] * (side.mean() if penalty.per_rating else 1)
        std = noise * math.sqrt(np.mean(1 / precision)) if len(precision) else 0.0
        stds.append(math.sqrt(2) * noise**2 / penalty.l1 if penalty.l1 else std)
    return Spreads(noise, stds[0], stds[1], tuple(np.sqrt(powers).tolist()), rank)
