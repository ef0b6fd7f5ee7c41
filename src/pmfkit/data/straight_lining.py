"""Straight-liners: accounts that give nearly everything one and the same rating."""

import math

import numpy as np

from pmfkit.data.sparse import Sparse

_FEWEST_CHANGES = 20  # A row is judged only if a typical one of its length would change its rating so often.
_RARITY = 0.1  # A straight-liner changes its rating under this share as often as is typical.
_MOST_SHARE = 0.01  # What more of the users than this do is data, as with shops that sell none of anything.
_FEW = 3


def straight_liners(matrix: Sparse) -> np.ndarray:
    """Return the ascending rows whose ratings hardly ever change from one item to the next, if those rows are few.

    Such a row says nothing of the items. Yet it can be fitted with no error, and so would outweigh all the others.
    """
    counts = np.diff(matrix.offsets)
    rows = np.flatnonzero(counts)
    is_change = np.ones(len(matrix.values), bool)
    np.not_equal(matrix.values[1:], matrix.values[:-1], out=is_change[1:])
    is_change[matrix.offsets[rows]] = False
    changes = np.add.reduceat(is_change, matrix.offsets[rows], dtype=np.int32)
    chances = counts[rows] - 1
    expected = chances * np.mean(changes[chances > 0] / chances[chances > 0]) if chances.any() else chances
    found = rows[(expected >= _FEWEST_CHANGES) & (changes < _RARITY * expected)]
    return found if len(found) <= max(_FEW, math.ceil(_MOST_SHARE * len(rows))) else found[:0]
