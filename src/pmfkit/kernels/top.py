"""The best n items for each query, without ever holding a row of all the scores.

WIDTH queries meet WIDTH items in a register tile. Almost every tile is dismissed by one comparison.
"""

from typing import NamedTuple

import numpy as np

from pmfkit.kernels.jit import kernel, subroutine
from pmfkit.kernels.simd import WIDTH, aligned_zeros, lanes_above, load, lowest_bit
from pmfkit.kernels.tiles import add_outer, floor_and_add, store_tile, tile_maximum, zero_tile

ALL_LANES = (1 << WIDTH) - 1


class Catalogue(NamedTuple):
    """The items in the order of the scan, which also settles ties. Place p scores max(q·v_p, floor) + base_p."""

    panels: np.ndarray  # (panels · length, WIDTH): the vectors, transposed in groups of WIDTH.
    bases: np.ndarray  # (panels, WIDTH)
    floor: np.float32
    items: np.ndarray  # The item at each place.
    places: np.ndarray  # The place of each item.


def catalogue(vectors: np.ndarray, bases: np.ndarray, floor: float, promise: np.ndarray) -> Catalogue:
    """Lay the items' `vectors` out for `top_items`.

    The items of most `promise` go first, which fills the lists with good scores early, so that more tiles are
    dismissed.
    """
    count, length = vectors.shape
    items = np.argsort(-promise, kind="stable").astype(np.int32)
    places = np.empty(count, np.int32)
    places[items] = np.arange(count)
    filled = np.resize(items, -(-count // WIDTH) * WIDTH).reshape(-1, WIDTH)
    panels = aligned_zeros(len(filled), length, WIDTH)
    panels[:] = vectors[filled].transpose(0, 2, 1)
    return Catalogue(panels.reshape(-1, WIDTH), bases[filled].astype(np.float32), np.float32(floor), items, places)


@subroutine
def sift_down(scores: np.ndarray, places: np.ndarray, row: int, size: int, value: float, place: int) -> None:
    """Replace the root of a heap that keeps its worst entry there. Of equal scores, the later place is worse."""
    heap, at, one, end = np.uint64(row), np.uint64(0), np.uint64(1), np.uint64(size)
    while at + at + one < end:
        child = at + at + one
        other = min(child + one, end - one)
        left, right = scores[heap, child], scores[heap, other]
        child += np.uint64((right < left) | ((right == left) & (places[heap, other] > places[heap, child])))
        if value < scores[heap, child] or (value == scores[heap, child] and place > places[heap, child]):
            break
        scores[heap, at], places[heap, at] = scores[heap, child], places[heap, child]
        at = child
    scores[heap, at], places[heap, at] = value, place


@subroutine
def sort_heap(scores: np.ndarray, places: np.ndarray, row: int) -> None:
    """Sort one row's heap in place, so that its best entry comes first."""
    for size in range(scores.shape[1] - 1, 0, -1):
        value, last = scores[row, size], np.int64(places[row, size])
        scores[row, size], places[row, size] = scores[row, 0], places[row, 0]
        sift_down(scores, places, row, size, value, last)


@kernel
def best_entries(offsets: np.ndarray, values: np.ndarray, scores: np.ndarray, places: np.ndarray) -> None:
    """Fill row i of `scores` and `places` with the largest of values[offsets[i] : offsets[i + 1]], best first.

    They come in as −∞ and −1, and stay so where a row has too few values.
    """
    for row in range(len(scores)):
        for place in range(offsets[row], offsets[row + 1]):
            if values[place] > scores[row, 0]:
                sift_down(scores, places, row, scores.shape[1], values[place], place)
        sort_heap(scores, places, row)


@kernel
def top_items(
    queries: np.ndarray,
    catalogue: Catalogue,
    offsets: np.ndarray,
    skipped: np.ndarray,
    blocked: np.ndarray,
    work: np.ndarray,
    scores: np.ndarray,
    places: np.ndarray,
) -> None:
    """Fill `scores` and `places`, (queries, n), best first. They come in as −∞ and −1, and stay so if unused.

    Query i skips the items skipped[offsets[i] : offsets[i + 1]]. blocked[0] is ALL_LANES at the places that no query
    may choose, padding included, and blocked[1] is zeros for scratch. `work` is (3, max(length, WIDTH), WIDTH).
    """
    length, n = queries.shape[1], scores.shape[1]
    for first in range(0, len(queries), WIDTH):
        lanes = min(WIDTH, len(queries) - first)
        for lane in range(WIDTH):
            work[2, 0, lane] = -np.inf if lane < lanes else np.inf
            for k in range(length):
                work[0, k, lane] = queries[first + min(lane, lanes - 1), k]
        for lane in range(lanes):
            for p in range(offsets[first + lane], offsets[first + lane + 1]):
                blocked[1, np.uint32(catalogue.places[np.uint32(skipped[np.uint64(p)])])] |= 1 << lane
        for panel in range(len(catalogue.bases)):
            tile = zero_tile()
            for k in range(length):
                tile = add_outer(tile, catalogue.panels, panel * length + k, 0, load(work, 0, k))
            tile = floor_and_add(tile, catalogue.floor, catalogue.bases, panel)
            if not lanes_above(tile_maximum(tile), load(work, 2, 0)):
                continue
            store_tile(work, 1, 0, tile)
            for r in range(WIDTH):
                place = panel * WIDTH + r
                hits = lanes_above(load(work, 1, r), load(work, 2, 0)) & ~(blocked[0, place] | blocked[1, place])
                while hits:
                    lane = lowest_bit(hits)
                    hits &= hits - 1
                    row, value = first + lane, work[1, r, lane]
                    if value > scores[row, 0]:
                        sift_down(scores, places, row, n, value, place)
                        work[2, 0, lane] = scores[row, 0]
        for place in range(blocked.shape[1]):
            blocked[1, place] = 0
        for row in range(first, first + lanes):
            sort_heap(scores, places, row)
