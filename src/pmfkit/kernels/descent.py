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
BIAS, STEP, SHRINK, BIAS_STEP = range(4)

_AHEAD = 6


class Side(NamedTuple):
    """For one rating, x += STEP · pull · (the other row) − SHRINK · precision · (x − mean)."""

    factors: np.ndarray  # (rows, padded rank), aligned
    terms: np.ndarray  # (rows, 4)
    precision: np.ndarray  # (1, padded rank + 1): the bias's is last.
    means: np.ndarray  # (rows or 1, padded rank + 1), or no rows for zeros


class Loss(NamedTuple):
    """Squared error, through a logistic curve if `span` is not 0. With `cuts`, the all-threshold smooth hinge."""

    low: np.float32
    span: np.float32
    shift: np.float32
    cuts: np.ndarray  # (users, padded): each user's thresholds. No rows unless the loss is the hinge.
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
    """Append (row, column, value[, weight]) to its cell, for rows `first` to `last`. With no `out`, just count."""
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
    """Fisher–Yates within each cell, from a 64-bit linear congruential generator's top bits."""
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
def _hinge(loss: Loss, users: Side, i: int, level: int, score: float, weight: float) -> tuple[float, float]:
    """Step user i's thresholds. Returns −∂loss/∂score and the loss, Σ h(sign · (cut − score))."""
    pull = value = splat(0.0)
    shrink = users.terms[i, SHRINK] * users.precision[0, users.precision.shape[1] - 1]
    for k in range(0, loss.cuts.shape[1], WIDTH):
        cuts, signs = load(loss.cuts, i, k), load(loss.signs, level, k)
        shortfall = maximum(signs * (signs - (cuts - score)), 0.0)
        slope = minimum(shortfall, 1.0)
        pull -= signs * slope
        value += slope * (shortfall - 0.5 * slope)
        cuts += signs * slope * (weight * users.terms[i, STEP]) - (cuts - load(loss.shared_cuts, 0, k)) * shrink
        store(loss.cuts, i, k, cuts)
    return total(pull), total(value)


@subroutine
def _step_cell(entries: np.ndarray, first: int, last: int, users: Side, items: Side, loss: Loss) -> float:
    width, summed = users.factors.shape[1], 0.0
    for p in range(first, last):
        at, ahead = np.uint64(p), np.uint64(min(p + _AHEAD, last - 1))
        i, j = np.uint32(entries[at, 0]), np.uint32(entries[at, 1])
        rating = np.int32(entries[at, 2]).view(np.float32)
        weight = np.int32(entries[at, 3]).view(np.float32) if entries.shape[1] > 3 else np.float32(1)
        products = splat(0.0)
        for k in range(0, width, WIDTH):
            prefetch(users.factors, np.uint32(entries[ahead, 0]), k)
            prefetch(items.factors, np.uint32(entries[ahead, 1]), k)
            products += load(users.factors, i, k) * load(items.factors, j, k)
        user_bias, item_bias = users.terms[i, BIAS], items.terms[j, BIAS]
        score = total(products) + (user_bias + item_bias)
        if len(loss.cuts):
            pull, value = _hinge(loss, users, np.int64(i), np.int64(rating), score, weight)
        elif loss.span:
            height = np.float32(1) / (np.float32(1) + math.exp(np.float32(-4) * score / loss.span - loss.shift))
            error = rating - loss.low - loss.span * height
            pull, value = (
                error * np.float32(4) * height * (np.float32(1) - height),
                np.float32(0.5) * error * error,
            )
        else:
            pull = rating - score
            value = np.float32(0.5) * pull * pull
        pull *= weight
        summed += value * weight

        user_gain, user_shrink = pull * users.terms[i, STEP], users.terms[i, SHRINK]
        item_gain, item_shrink = pull * items.terms[j, STEP], items.terms[j, SHRINK]
        mean_i = np.uint32(i if len(users.means) > 1 else 0)
        for k in range(0, width, WIDTH):
            u, v = load(users.factors, i, k), load(items.factors, j, k)
            u_off, v_off = u, v
            if len(users.means):
                u_off = (u - load(users.means, mean_i, k)) * load(users.precision, 0, k)
                v_off = (v - load(items.means, 0, k)) * load(items.precision, 0, k)
            store(users.factors, i, k, u - u_off * user_shrink + v * user_gain)
            store(items.factors, j, k, v - v_off * item_shrink + u * item_gain)
        user_off, item_off = user_bias, item_bias
        if len(users.means):
            user_off, item_off = (
                user_bias - users.means[mean_i, np.uint64(width)],
                item_bias - items.means[0, np.uint64(width)],
            )
        user_off *= users.precision[0, np.uint64(width)]
        item_off *= items.precision[0, np.uint64(width)]
        users.terms[i, BIAS] = user_bias + users.terms[i, BIAS_STEP] * (user_gain - user_shrink * user_off)
        items.terms[j, BIAS] = item_bias + items.terms[j, BIAS_STEP] * (item_gain - item_shrink * item_off)
    return summed


@kernel
def epoch(
    entries: np.ndarray,
    starts: np.ndarray,
    users: Side,
    items: Side,
    loss: Loss,
    shifts: np.ndarray,
    tickets: np.ndarray,
    rounds_done: np.ndarray,
    losses: np.ndarray,
) -> None:
    """Take cells from the shared counter `tickets` until none is left. losses[cell] is the loss met on the way."""
    groups = len(shifts)
    while True:
        ticket = take_ticket(tickets)
        if ticket >= groups * groups:
            return
        turn, row = ticket // groups, ticket % groups
        column = (row + shifts[turn]) % groups
        while read_progress(rounds_done, row) < turn or read_progress(rounds_done, groups + column) < turn:
            pass
        cell = row * groups + column
        losses[cell] = _step_cell(entries, starts[cell], starts[cell + 1], users, items, loss)
        write_progress(rounds_done, row, turn + 1)
        write_progress(rounds_done, groups + column, turn + 1)
