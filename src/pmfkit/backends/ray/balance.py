"""Cut rows into shards that take equally long to solve."""

import itertools

import numpy as np

from pmfkit.data.sparse import offsets_of

ROW_COST = 40
"""Factoring and drawing a row takes about as long as adding this many ratings to it."""


def spans(counts: np.ndarray, workers: int) -> list[slice]:
    """Cut rows with these `counts` of ratings into a span for each worker, or for each row if there are fewer rows.

    Each takes an equal share of what is left, so one row that outweighs a share leaves the rest level.
    """
    totals = offsets_of(counts + np.minimum(ROW_COST, counts + 15))  # Short rows have a cheaper solve.
    cuts = [0]
    for left in range(min(workers, len(counts)), 0, -1):
        start = cuts[-1]
        goal = totals[start] + (totals[-1] - totals[start]) / left
        cut = int(totals.searchsorted(goal))
        if totals[cut] - goal > goal - totals[cut - 1]:  # The boundary before is nearer.
            cut -= 1
        latest = len(counts) - left + 1  # This leaves a row for each later span.
        cuts.append(min(max(cut, start + 1), latest))
    return list(itertools.starmap(slice, itertools.pairwise(cuts)))
