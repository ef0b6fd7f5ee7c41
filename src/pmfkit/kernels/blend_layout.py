"""What the kernel of `blending` is given."""

from typing import NamedTuple

import numpy as np

from pmfkit.kernels.simd import WIDTH, aligned_zeros

PANEL = 2 * WIDTH  # The items that meet a few users in registers.
STRETCH = 64  # The items that one bound dismisses, and one word's bits close.
MOST_TABLES = 8
_HEAD = 10_240  # So many of these items are needed that it is cheaper to multiply them all, in tiles.
_MOST_DOTS = 1_000_000
FEW = 6  # Their twelve sums and three operands fill the registers.
BLOCK = WIDTH * WIDTH  # The reached items that are blended at a time.

# Rows of `Formula.columns`: the part of the log score that no user changes, where −∞ closes a place; what is added to
# the dot product once it is clipped at 0; the vector's length; what the shared signals add to the slope of z_0; and
# the first of their z.
BASES, LEVELS, LENGTHS, TILTS, SHARED = range(5)


class Items(NamedTuple):
    """Places are in the order of the scan, and padded to whole stretches."""

    vectors: np.ndarray  # By item.
    panels: np.ndarray  # (panels · rank, PANEL): by place, and transposed in groups.
    items: np.ndarray  # The item at each place.
    places: np.ndarray  # The place of each item.


class Formula(NamedTuple):
    gains: np.ndarray
    floors: np.ndarray
    weights: np.ndarray  # (signals that depend on the user, signals): of each product, counted once.
    columns: np.ndarray  # (SHARED + the other signals, places)
    lows: np.ndarray  # Their least in each stretch, padded to whole vectors.
    highs: np.ndarray


class Users(NamedTuple):
    vectors: np.ndarray
    offsets: np.ndarray  # Of each one's history.
    items: np.ndarray
    weights: np.ndarray  # (tables' signals, all the histories' entries)
    slopes: np.ndarray
    skip_offsets: np.ndarray
    skipped: np.ndarray


class Liking(NamedTuple):
    """Multiplies a score by Φ((the pair's score − thresholds[i]) / (user_stds[i] · item_stds[j]))."""

    users: np.ndarray  # One row for each user. Empty to leave the scores alone.
    items: np.ndarray
    thresholds: np.ndarray
    user_stds: np.ndarray
    item_stds: np.ndarray


class Found(NamedTuple):
    scores: np.ndarray  # (users, n): the log scores, best first. They come in as −∞.
    places: np.ndarray  # They come in as −1.


class Workspace(NamedTuple):
    """The items that a user skips or reaches are given slots, from 1 up. All slots are zeros between users."""

    slots: np.ndarray  # Of each item.
    reached: np.ndarray  # The item in each slot.
    sums: np.ndarray  # (tables' signals, slots)
    logs: np.ndarray  # (signals, BLOCK): the z of some of those.
    block: np.ndarray  # (SHARED, BLOCK): their columns.
    indexes: np.ndarray  # (2, BLOCK): their places, and which of them could enter the list.
    tile: np.ndarray  # (1, WIDTH, WIDTH)
    closed: np.ndarray  # (users, stretches): a bit for each place that had a slot.
    bounds: np.ndarray  # (users, stretches): of the short sums.
    hopeful: np.ndarray  # Those who could gain from one stretch.
    dots: np.ndarray  # (users, places): of the head, and of one stretch past it. Then the log scores.
    head: int


def group_size(formula: Formula) -> int:
    """How many users to list in one call, so that their dot products stay in the cache."""
    return FEW * min(32, _MOST_DOTS // FEW // min(formula.columns.shape[1], _HEAD))


def workspace(formula: Formula, users: int) -> Workspace:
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
