"""An epoch of stochastic gradient descent, on any number of threads with the same result.

Users and items are each dealt into G groups, which cuts the ratings into G × G cells. Round r takes the cells
(g, g + r), which share no row. A thread starts a cell once the round before has finished with its two groups.
"""

import math
from typing import NamedTuple

import numpy as np

from pmfkit.kernels.atomics import read_progress, take_ticket, write_progress
from pmfkit.kernels.jit import kernel, subroutine
from pmfkit.kernels.simd import WIDTH, load, maximum, minimum, prefetch, splat, store, total

# Columns of `Side.terms`.
BIAS, STEP, SHRINK, BIAS_SHRINK = range(4)

AHEAD = 6  # Rows are prefetched this many entries early, so as many spare entries must follow the last.


class Side(NamedTuple):
    """One side's rows and step sizes. A rating moves x by STEP · pull · (the other row) − SHRINK · x.

    The pull is minus the loss's derivative by the score. The bias moves in the same way, with BIAS_SHRINK.
    """

    factors: np.ndarray  # (rows, padded rank), aligned
    terms: np.ndarray  # (rows, 4)


class Prior(NamedTuple):
    """A prior that makes the shrinking SHRINK · precision · (x − mean). Each has padded factors, then the bias."""

    precision: np.ndarray  # One row
    means: np.ndarray  # One row, or one for each


class Curve(NamedTuple):
    """A logistic link: the prediction is low + span · sigmoid(4 · score / span + shift)."""

    low: np.float32
    span: np.float32
    shift: np.float32


class Margins(NamedTuple):
    """The thresholds of the all-threshold smooth hinge loss, as in maximum-margin matrix factorization."""

    cuts: np.ndarray  # (users, padded): each user's thresholds.
    signs: np.ndarray  # (levels, padded): +1 where a threshold should lie above that level, −1 below, 0 padding.
    shared_cuts: np.ndarray  # (1, padded): what the thresholds are shrunk toward.


@kernel
def deal(
    offsets: np.ndarray,
    indexes: np.ndarray,
    bits: np.ndarray,
    weight_bits: np.ndarray,
    first: int,
    last: int,
    row_cells: np.ndarray,
    column_cells: np.ndarray,
    cursors: np.ndarray,
    out: np.ndarray,
) -> None:
    """Append each rating of rows `first` to `last` to its cell of `out`, as (row, column, value[, weight]).

    Values and weights come as their bits. If `out` is empty, this only counts each cell's ratings, in `cursors`.
    """
    for i in range(first, last):
        for p in range(np.uint64(offsets[i]), np.uint64(offsets[i + 1])):
            cell = np.uint32(row_cells[i] + column_cells[np.uint32(indexes[p])])
            at = np.uint64(cursors[cell])
            cursors[cell] += 1
            if len(out):
                out[at, 0], out[at, 1], out[at, 2] = i, indexes[p], bits[p]
                if len(weight_bits):
                    out[at, 3] = weight_bits[p]


@kernel
def shuffle(entries: np.ndarray, starts: np.ndarray, seed: int) -> None:
    """Shuffle each cell's entries in place, by Fisher–Yates on a 64-bit linear congruential generator's top bits."""
    for cell in range(len(starts) - 1):
        first = np.uint64(starts[cell])
        state = np.uint64(seed) + first * np.uint64(0x9E3779B97F4A7C15)
        for n in range(np.uint64(starts[cell + 1]) - first):
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            here, there = first + n, first + ((state >> np.uint64(32)) * (n + np.uint64(1)) >> np.uint64(32))
            for k in range(3):
                entries[here, k], entries[there, k] = entries[there, k], entries[here, k]
            if entries.shape[1] > 3:
                entries[here, 3], entries[there, 3] = entries[there, 3], entries[here, 3]


@subroutine
def _hinge(margins: Margins, users: Side, i: int, level: int, score: float, weight: float) -> tuple[float, float]:
    """Step user i's thresholds. Returns −∂loss/∂score and the loss, Σ h(sign · (cut − score))."""
    pull = value = splat(0.0)
    step, shrink = weight * users.terms[i, STEP], users.terms[i, BIAS_SHRINK]
    for k in range(0, margins.cuts.shape[1], WIDTH):
        cuts, signs = load(margins.cuts, i, k), load(margins.signs, level, k)
        shortfall = maximum(signs * (signs - (cuts - score)), 0.0)
        slope = minimum(shortfall, 1.0)
        pull -= signs * slope
        value += slope * (shortfall - 0.5 * slope)
        store(margins.cuts, i, k, cuts + signs * slope * step - (cuts - load(margins.shared_cuts, 0, k)) * shrink)
    return total(pull), total(value)


@kernel
def epoch(
    entries: np.ndarray,
    starts: np.ndarray,
    users: Side,
    items: Side,
    vectors: tuple[int, ...],
    biases: float,
    priors: tuple[Prior, Prior] | None,
    curve: Curve | None,
    margins: Margins | None,
    shifts: np.ndarray,
    tickets: np.ndarray,
    rounds_done: np.ndarray,
    losses: np.ndarray,
) -> None:
    """Run SGD on cells taken from the shared counter `tickets` until none is left. `losses` gets each one's loss.

    The loop is so short that what it might do costs as much as what it does. So it is compiled without each part
    that is None, and for the width that the length of `vectors` gives. `biases` is 1, or 0 to leave them alone.
    """
    groups, width, one = len(shifts), len(vectors) * WIDTH, np.float32(1)
    while True:
        ticket = take_ticket(tickets)
        if ticket >= groups * groups:
            return
        turn, row = ticket // groups, ticket % groups
        column = (row + shifts[turn]) % groups
        while read_progress(rounds_done, row) < turn or read_progress(rounds_done, groups + column) < turn:
            pass
        cell, summed = row * groups + column, 0.0
        for p in range(np.uint64(starts[cell]), np.uint64(starts[cell + 1])):
            i, j, ahead = np.uint32(entries[p, 0]), np.uint32(entries[p, 1]), p + np.uint64(AHEAD)
            rating = np.int32(entries[p, 2]).view(np.float32)
            weight = np.int32(entries[p, 3]).view(np.float32) if entries.shape[1] > 3 else one
            products = splat(0.0)
            for k in range(0, width, WIDTH):
                prefetch(users.factors, np.uint32(entries[ahead, 0]), k)
                prefetch(items.factors, np.uint32(entries[ahead, 1]), k)
                products += load(users.factors, i, k) * load(items.factors, j, k)
            user_bias, item_bias = users.terms[i, BIAS], items.terms[j, BIAS]
            score = total(products) + (user_bias + item_bias)
            pull = rating - score
            value = np.float32(0.5) * pull * pull
            if curve is not None:
                height = one / (one + math.exp(np.float32(-4) * score / curve.span - curve.shift))
                error = rating - curve.low - curve.span * height
                pull, value = error * np.float32(4) * height * (one - height), np.float32(0.5) * error * error
            if margins is not None:
                pull, value = _hinge(margins, users, np.int64(i), np.int64(rating), score, weight)
            summed += value * weight

            user_gain, user_shrink = pull * (weight * users.terms[i, STEP]), users.terms[i, SHRINK]
            item_gain, item_shrink = pull * (weight * items.terms[j, STEP]), items.terms[j, SHRINK]
            user_off, item_off, own = user_bias, item_bias, np.uint32(0)
            if priors is not None:
                own = np.uint32(i if len(priors[0].means) > 1 else 0)
                user_off, item_off = user_bias - priors[0].means[own, width], item_bias - priors[1].means[0, width]
            users.terms[i, BIAS] = user_bias + biases * (user_gain - users.terms[i, BIAS_SHRINK] * user_off)
            items.terms[j, BIAS] = item_bias + biases * (item_gain - items.terms[j, BIAS_SHRINK] * item_off)
            for k in range(0, width, WIDTH):
                u, v = load(users.factors, i, k), load(items.factors, j, k)
                u_off, v_off = u, v
                if priors is not None:
                    u_off = (u - load(priors[0].means, own, k)) * load(priors[0].precision, 0, k)
                    v_off = (v - load(priors[1].means, 0, k)) * load(priors[1].precision, 0, k)
                store(users.factors, i, k, u - u_off * user_shrink + v * user_gain)
                store(items.factors, j, k, v - v_off * item_shrink + u * item_gain)
        losses[cell] = summed
        write_progress(rounds_done, row, turn + 1)
        write_progress(rounds_done, groups + column, turn + 1)
