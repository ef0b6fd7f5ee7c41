"""The best n items for each user under a blend of ranking signals. The lists are exact.

Signal 0 is a dot product, the next are sums of rows of item-item tables, and the rest are the same for every user.
With z_t = log(gain_t · x_t + floor_t), an item's log score is a quadratic in z. A table's signal has a floor of 1,
and so adds nothing to the many items that are in none of the rows of the user's items. Their log score is the *short
sum*, without the tables' terms. The other items are *reached*, and take the *long sum* of all the terms.

The dot product costs the most. It cannot pass the product of the vectors' lengths, which bounds the score. Past the
most popular items, it is worked out only where that bound could enter the list. The reached items go first, since
they raise the *bar*: the lowest score in the user's list so far, which any other item has to beat.
"""

import math
from typing import Any

import numpy as np
from numba import types

from pmfkit.kernels.blend_layout import (
    BASES,
    BLOCK,
    FEW,
    LENGTHS,
    LEVELS,
    PANEL,
    SHARED,
    STRETCH,
    TILTS,
    Formula,
    Found,
    Items,
    Liking,
    Users,
    Workspace,
)
from pmfkit.kernels.item_item import Matrix, prefetch_entries
from pmfkit.kernels.jit import kernel, subroutine
from pmfkit.kernels.normals import log
from pmfkit.kernels.pairs import dot, score
from pmfkit.kernels.simd import (
    CACHE_LINE,
    INT64,
    WIDTH,
    Code,
    greatest,
    instruction,
    lanes_above,
    load,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    splat,
    store,
    vector,
)
from pmfkit.kernels.tiles import add_scaled, store_tile, zero_tile
from pmfkit.kernels.top import sift_down, sort_heap

_ROUNDING = 1e-3  # More than float32 can take from a bound.
_HOPELESS = np.float32(-10)  # Lower still, the chance of liking would underflow and leave no order.

_sums = types.UniTuple(vector, 2 * FEW)


def _first_few(code: Code, users: Any) -> list[Any]:
    """Load the first FEW indexes in `users`."""
    return [code.ir.load(code.address(users, INT64(0), INT64(r))) for r in range(FEW)]


@instruction(_sums)
def _no_dots(code: Code) -> Any:
    """Return sums of zero, for FEW users' dot products with one panel of items."""
    return [code.splat(0.0)] * (2 * FEW)


@instruction(_sums)
def _add_dots(code: Code, sums: Any, vectors: Any, users: Any, k: Any, panels: Any, row: Any) -> Any:
    """Return sums + vectors[users[:FEW], k] ⊗ panels[row], which adds dimension k to the dot products."""
    halves = [code.load(panels, row, INT64(start)) for start in (0, WIDTH)]
    factors = [code.ir.load(code.address(vectors, user, k)) for user in _first_few(code, users)]
    return [code.call("fmuladd", factors[at // 2], halves[at % 2], old) for at, old in enumerate(sums)]


@instruction(types.void)
def _store_dots(code: Code, dots: Any, users: Any, column: Any, sums: Any) -> None:
    """Write the `sums` of the first FEW `users` to their rows of `dots`, from `column` on."""
    rows = _first_few(code, users)
    for at, value in enumerate(sums):
        code.store(dots, rows[at // 2], code.plus(column, at % 2 * WIDTH), value)


@subroutine
def _log_liking(liking: Liking, user: int, item: int) -> float:
    """Return the log of the chance that the user likes the item."""
    excess = score(liking.users, user, liking.items, item) - liking.thresholds[user]
    z = max(excess / (liking.user_stds[user] * liking.item_stds[item]), _HOPELESS)
    return np.log(np.float32(0.5) * math.erfc(z * np.float32(-math.sqrt(0.5))))


@kernel
def add_log_likings(liking: Liking, users: np.ndarray, items: np.ndarray, scores: np.ndarray) -> None:
    """Add to each of `scores` the log of the chance that its user likes its item."""
    for p in range(len(scores)):
        scores[p] += _log_liking(liking, np.int64(users[p]), np.int64(items[p]))


@subroutine
def _offer(liking: Liking, user: int, item: int, place: int, value: float, found: Found) -> None:
    """Add the log chance of liking to the item's log score `value`, and list the item if it then beats the bar.

    That chance can only lower a score, so callers offer only the few items that beat the bar without it.
    """
    if len(liking.users):
        value += _log_liking(liking, user, item)
    if value > found.scores[user, 0]:
        sift_down(found.scores, found.places, user, found.scores.shape[1], value, place)


@subroutine
def _multiply(items: Items, users: Users, count: int, start: int, work: Workspace) -> None:
    """Fill `work.dots` with the dot products of the first `count` hopeful users and the stretch of items at `start`."""
    hopeful, rank = work.hopeful, users.vectors.shape[1]
    for at in range(count, count + FEW):
        hopeful[at] = hopeful[0]
    for first in range(0, count, FEW):
        for column in range(0, STRETCH, PANEL):
            sums, panel, few = _no_dots(), (start + column) // PANEL * rank, hopeful[first:]
            for k in range(rank):
                sums = _add_dots(sums, users.vectors, few, k, items.panels, panel + k)
            _store_dots(work.dots, few, min(start, work.head) + column, sums)


@subroutine
def _length(users: Users, user: int) -> float:
    """Return the length of the user's exposure vector."""
    return np.sqrt(dot(users.vectors, user, users.vectors, user, users.vectors.shape[1]))


@subroutine
def _z0(formula: Formula, dots: Any, levels: Any) -> Any:
    """Return z_0, the exposure signal's z, for a vector of dot products and their items' popularity `levels`."""
    return log((maximum(dots, 0.0) + levels) * formula.gains[0] + formula.floors[0])


@subroutine
def _summit(bend: float, slope: Any, low: Any, high: Any) -> Any:
    """Return the greatest value of z · (bend · z + slope) for z from `low` to `high`."""
    z = minimum(maximum(slope * (np.float32(-0.5) / bend), low), high)
    return maximum(maximum(low * (low * bend + slope), high * (high * bend + slope)), z * (z * bend + slope))


@subroutine
def _slot(work: Workspace, item: int, free: np.uint64) -> tuple[np.uint64, np.uint64]:
    """Return the item's slot, which is `free` if it had none, and the next free one, with no branch to mispredict."""
    slot = np.uint64(work.slots[item])
    is_new = np.uint64(slot == 0)
    slot += is_new * free
    work.slots[item], work.reached[free] = slot, item
    return slot, free + is_new


@subroutine
def _add_rows(table: Matrix, users: Users, user: int, t: int, free: np.uint64, work: Workspace) -> np.uint64:
    """Add the table's rows of the user's items, each times its weight, to `work.sums[t]`. Return the next free slot."""
    (offsets, indexes, values), stop, signal = table, users.offsets[user + 1], np.uint64(t)
    for p in range(users.offsets[user], stop):
        weight, row = users.weights[t, p], users.items[p]
        if p + 2 < stop and users.weights[t, p + 2]:
            prefetch_entries(indexes, values, offsets[users.items[p + 2]], offsets[users.items[p + 2] + 1])
        for q in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1] if weight else 0)):
            slot, free = _slot(work, np.uint32(indexes[q]), free)
            work.sums[signal, slot] += weight * values[q]
    return free


@subroutine
def _take(values: np.ndarray, indexes: np.ndarray, out: np.ndarray) -> None:
    """Set out[i] = values[indexes[i]] for each i."""
    for i in range(np.uint64(len(indexes))):
        out[i] = values[indexes[i]]


@subroutine
def _blend_block(formula: Formula, slopes: np.ndarray, start: int, places: np.ndarray, work: Workspace) -> None:
    """Fill `work.block` for the reached items in the slots from `start` on, whose places are `places`.

    Afterwards its BASES hold the terms of the long sum that lack z_0, and its TILTS hold the slope of z_0.
    """
    logs, block, columns, (personal, signals) = work.logs, work.block, formula.columns, formula.weights.shape
    for row in range(len(columns)):
        if row != TILTS:
            _take(columns[row], places, block[row] if row < SHARED else logs[personal + row - SHARED])
    for t in range(1, personal):
        for i in range(0, len(places), WIDTH):
            store(logs, t, i, log(load(work.sums, t - 1, start + i) * formula.gains[t] + 1.0))
    for t in range(signals):
        tile = zero_tile()
        for s in range(max(t, 1), signals if t < personal else 0):
            tile = add_scaled(tile, logs, s, formula.weights[t, s])
        store_tile(work.tile, 0, 0, tile)
        for i in range(0, BLOCK, WIDTH):
            slope = load(work.tile, 0, i // WIDTH) + slopes[t]
            store(block, BASES if t else TILTS, i, load(block, BASES, i) + load(logs, t, i) * slope if t else slope)


@subroutine
def _dot_hopeful(
    items: Items, formula: Formula, users: Users, user: int, chosen: np.ndarray, bar: float, work: Workspace
) -> None:
    """Set `work.logs[0]` to the user's dot product with each `chosen` item that could beat the `bar`.

    Any other item may get an upper bound in its place, which leaves its score under the bar.
    """
    block, places, dots, count, bend = work.block, work.indexes[0], work.logs[0], 0, formula.weights[0, 0]
    length, low, rank = _length(users, user), _z0(formula, splat(0.0), splat(0.0)), users.vectors.shape[1]
    for i in range(np.uint64(len(chosen))):
        known = work.dots[np.uint64(user), np.uint64(min(places[i], np.uint32(work.head)))]
        dots[i] = known if places[i] < work.head else block[np.uint64(LENGTHS), i] * length
    for i in range(0, len(chosen) if len(items.items) > work.head else 0, WIDTH):
        high = _z0(formula, load(dots, 0, i), load(block, LEVELS, i))
        bounds = load(block, BASES, i) + _summit(bend, load(block, TILTS, i), low, high)
        hits = lanes_above(bounds + _ROUNDING, bar) & ((1 << min(len(chosen) - i, WIDTH)) - 1)
        while hits:
            at, hits = i + lowest_bit(hits), hits & (hits - 1)
            if places[at] >= work.head:
                work.indexes[1, count], count = at, count + 1
                for k in range(0, rank, CACHE_LINE // 4):
                    prefetch(items.vectors, chosen[at], k)
    for at in work.indexes[1][:count]:
        dots[at] = dot(users.vectors, user, items.vectors, np.int64(chosen[at]), rank)


@subroutine
def _offer_reached(
    items: Items,
    formula: Formula,
    users: Users,
    liking: Liking,
    user: int,
    first: int,
    stop: int,
    work: Workspace,
    found: Found,
) -> None:
    """Score the reached items in the slots from `first` to `stop`, and offer those that beat the bar to the user."""
    block, bend = work.block, formula.weights[0, 0]
    for start in range(first, stop, BLOCK):
        chosen = work.reached[start : min(start + BLOCK, stop)]
        places = work.indexes[0][: len(chosen)]
        _take(items.places, chosen, places)
        _blend_block(formula, users.slopes[user], start, places, work)
        _dot_hopeful(items, formula, users, user, chosen, found.scores[user, 0], work)
        for i in range(0, len(chosen), WIDTH):
            z = _z0(formula, load(work.logs, 0, i), load(block, LEVELS, i))
            store(block, BASES, i, load(block, BASES, i) + z * (z * bend + load(block, TILTS, i)))
        for i in range(0, len(chosen), WIDTH):
            hits = lanes_above(load(block, BASES, i), found.scores[user, 0]) & ((1 << min(len(chosen) - i, WIDTH)) - 1)
            while hits:
                at, hits = i + lowest_bit(hits), hits & (hits - 1)
                _offer(liking, user, np.int64(chosen[at]), np.int64(places[at]), block[BASES, at], found)


@subroutine
def _close(items: Items, user: int, stop: int, work: Workspace) -> None:
    """Mark the items in the slots before `stop` as done, so that the user's scan skips them, and free the slots."""
    closed = work.closed[user]
    for stretch in range(len(closed)):
        closed[stretch] = 0
    for item in work.reached[1:stop]:
        place, work.slots[item] = np.int64(np.uint32(items.places[item])), 0
        closed[place // STRETCH] |= 1 << place % STRETCH
    for t in range(len(work.sums)):
        for start in range(0, stop, WIDTH):
            store(work.sums, t, start, splat(0.0))


@subroutine
def _bound(formula: Formula, users: Users, user: int, work: Workspace) -> None:
    """Fill `work.bounds[user]` with an upper bound on the short sums of each stretch of items."""
    lows, highs, bend, personal = formula.lows, formula.highs, formula.weights[0, 0], len(formula.weights)
    slopes, length = users.slopes[user], _length(users, user)
    for stretch in range(lows.shape[1]):
        peak = splat(highs[LENGTHS, stretch] * length)
        if stretch * STRETCH < work.head:
            peak = load(work.dots, user, stretch * STRETCH)
            for at in range(WIDTH, STRETCH, WIDTH):
                peak = maximum(load(work.dots, user, stretch * STRETCH + at), peak)
        work.bounds[user, stretch] = greatest(peak)
    for at in range(0, lows.shape[1], WIDTH):
        low = _z0(formula, splat(0.0), load(lows, LEVELS, at))
        high = _z0(formula, load(work.bounds, user, at), load(highs, LEVELS, at))
        least, most = load(lows, TILTS, at) + slopes[0], load(highs, TILTS, at) + slopes[0]
        bound = maximum(_summit(bend, least, low, high), _summit(bend, most, low, high))
        for t in range(len(lows) - SHARED):
            slope = slopes[personal + t]
            bound += maximum(load(lows, SHARED + t, at) * slope, load(highs, SHARED + t, at) * slope)
        store(work.bounds, user, at, bound + load(highs, BASES, at) + _ROUNDING)


@subroutine
def _short_sums(formula: Formula, slopes: np.ndarray, start: int, dots: np.ndarray) -> None:
    """Turn one user's dot products with the stretch of items at `start` into log scores, in place."""
    columns, bend, personal = formula.columns, formula.weights[0, 0], len(formula.weights)
    for at in range(0, STRETCH, WIDTH):
        z = _z0(formula, load(dots, 0, at), load(columns, LEVELS, start + at))
        slope = z * bend + load(columns, TILTS, start + at) + slopes[0]
        store(dots, 0, at, load(columns, BASES, start + at) + z * slope)
    for t in range(len(columns) - SHARED):
        for at in range(0, STRETCH, WIDTH):
            store(dots, 0, at, load(dots, 0, at) + load(columns, SHARED + t, start + at) * slopes[personal + t])


@subroutine
def _offer_stretch(
    items: Items, formula: Formula, users: Users, liking: Liking, stretch: int, work: Workspace, found: Found
) -> None:
    """Score one stretch of items for each user whose bound on it beats the bar, and offer the items that do."""
    start, count = stretch * STRETCH, 0
    for user in range(len(found.scores)):
        work.hopeful[count] = user
        count += work.bounds[user, stretch] > found.scores[user, 0]
    if start >= work.head:
        _multiply(items, users, count, start, work)
    for user in work.hopeful[:count]:
        values, hits = work.dots[user][min(start, work.head) :], 0
        _short_sums(formula, users.slopes[user], start, values)
        for at in range(0, STRETCH, WIDTH):
            hits |= lanes_above(load(values, 0, at), found.scores[user, 0]) << at
        hits &= ~work.closed[user, stretch]
        while hits:
            at = lowest_bit(hits)
            hits &= ~(1 << at)
            if values[at] > found.scores[user, 0]:
                _offer(liking, user, np.int64(items.items[start + at]), start + at, values[at], found)


@kernel
def top_blended(
    items: Items,
    tables: tuple[Matrix, ...],
    formula: Formula,
    users: Users,
    liking: Liking,
    work: Workspace,
    found: Found,
) -> None:
    """Fill `found` with each user's best items and their log scores, best first.

    There are always MOST_TABLES `tables`, of which the unused are empty, so that one compilation serves every blend.
    """
    for user in range(len(found.scores)):
        work.hopeful[user] = user
    for start in range(0, work.head, STRETCH):
        _multiply(items, users, len(found.scores), start, work)
    for user in range(len(found.scores)):
        free = np.uint64(1)
        for p in range(users.skip_offsets[user], users.skip_offsets[user + 1]):
            free = _slot(work, np.uint32(users.skipped[p]), free)[1]
        first = np.int64(free)
        for t in range(len(work.sums)):
            free = _add_rows(tables[t], users, user, t, free, work)
        _offer_reached(items, formula, users, liking, user, first, np.int64(free), work, found)
        _close(items, user, np.int64(free), work)
        _bound(formula, users, user, work)
    for stretch in range(len(items.items) // STRETCH):
        _offer_stretch(items, formula, users, liking, stretch, work, found)
    for user in range(len(found.scores)):
        sort_heap(found.scores, found.places, user)
