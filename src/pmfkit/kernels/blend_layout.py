"""The arguments and the scratch memory of `blending.top_blended`, whose module explains the scan."""

from typing import NamedTuple

import numpy as np

from pmfkit.kernels.simd import WIDTH, aligned_zeros

PANEL = 2 * WIDTH  # So many items are multiplied by a few users at a time, in registers.
STRETCH = 64  # So many items share one upper bound on their scores, and one word of `Workspace.closed`.
MOST_TABLES = 8
_HEAD = 10_240  # The head is the most popular items. So few can be skipped that it is cheaper to multiply them all.
_MOST_DOTS = 1_000_000
FEW = 6  # The users multiplied at a time. Their twelve sums and three operands fill the registers.
BLOCK = WIDTH * WIDTH  # The reached items that are blended at a time.

# Rows of `Formula.columns`, each of which has a number for every item:
#   BASES    the part of the log score that no user changes, where −∞ rules the item out
#   LEVELS   what is added to the dot product once it is clipped at 0
#   LENGTHS  the length of the item's vector
#   TILTS    what the shared signals add to the slope of z_0
#   SHARED   the z of the first shared signal, after which come the others'
BASES, LEVELS, LENGTHS, TILTS, SHARED = range(5)


class Items(NamedTuple):
    """The items' exposure vectors. A *place* is a position in the scan's order, which is padded to whole stretches."""

    vectors: np.ndarray  # By item.
    panels: np.ndarray  # (panels · rank, PANEL): by place, and transposed in groups.
    items: np.ndarray  # The item at each place.
    places: np.ndarray  # The place of each item.


class Formula(NamedTuple):
    """A blend's constants, and the parts of each item's log score that are the same for every user."""

    gains: np.ndarray
    floors: np.ndarray
    weights: np.ndarray  # (signals that depend on the user, signals): of each product, counted once.
    columns: np.ndarray  # (SHARED + the other signals, places)
    lows: np.ndarray  # The least of each row of `columns` in each stretch, padded to whole vectors.
    highs: np.ndarray  # The greatest, in the same layout.


class Users(NamedTuple):
    """The users to make lists for: their exposure vectors, their histories, and the items that each must skip."""

    vectors: np.ndarray
    offsets: np.ndarray  # Of each one's history.
    items: np.ndarray
    weights: np.ndarray  # (tables' signals, all the histories' entries)
    slopes: np.ndarray  # (users, signals): each user's linear weight on each z.
    skip_offsets: np.ndarray
    skipped: np.ndarray


class Liking(NamedTuple):
    """The chance that user i likes item j: Φ((their score − thresholds[i]) / (user_stds[i] · item_stds[j]))."""

    users: np.ndarray  # One row for each user. Empty to leave the scores alone.
    items: np.ndarray
    thresholds: np.ndarray
    user_stds: np.ndarray
    item_stds: np.ndarray


class Found(NamedTuple):
    """The lists that the kernel fills in. Each row is a heap, with its worst entry first, until it is sorted."""

    scores: np.ndarray  # (users, n): the log scores, best first. They come in as −∞.
    places: np.ndarray  # They come in as −1.


class Workspace(NamedTuple):
    """One thread's scratch memory.

    Each item that the present user skips, or reaches through a table, is given a slot, counted from 1. `slots` and
    `sums` are all zeros between users.
    """

    slots: np.ndarray  # Of each item.
    reached: np.ndarray  # The item in each slot.
    sums: np.ndarray  # (tables' signals, slots)
    logs: np.ndarray  # (signals, BLOCK): the z of some of those.
    block: np.ndarray  # (SHARED, BLOCK): their columns.
    indexes: np.ndarray  # (2, BLOCK): their places, and which of them could enter the list.
    tile: np.ndarray  # (1, WIDTH, WIDTH)
    closed: np.ndarray  # (users, stretches): a bit for each place that had a slot.
    bounds: np.ndarray  # (users, stretches): of the short sums.
    hopeful: np.ndarray  # The users whose lists could gain from the present stretch.
    dots: np.ndarray  # (users, places): of the head, and of one stretch past it. Then the log scores.
    head: int  # The number of places in the head.


def group_size(formula: Formula) -> int:
    """Return how many users to list in one call, so that their dot products stay in the cache."""
    return FEW * min(32, _MOST_DOTS // FEW // min(formula.columns.shape[1], _HEAD))


def workspace(formula: Formula, users: int) -> Workspace:
    """Allocate the scratch memory for listing up to so many users in one call."""
    length, stretches, (personal, signals) = formula.columns.shape[1], formula.lows.shape[1], formula.weights.shape
    return Workspace(
        np.zeros(length, np.uint32),
        np.zeros(length + 2, np.uint32),
        aligned_zeros(personal - 1, length + 3 * WIDTH),
        aligned_zeros(signals, BLOCK),
        aligned_zeros(SHARED, BLOCK),
        np.zeros((2, BLOCK), np.uint32),
        aligned_zeros(1, WIDTH, WIDTH),
        np.zeros((users, stretches), np.int64),
        aligned_zeros(users, stretches),
        np.zeros(users + FEW, np.int64),
        aligned_zeros(users, min(length, _HEAD) + STRETCH + PANEL),
        min(length, _HEAD),
    )
