"""The two passes of a counting sort, which turn a matrix stored by row into one stored by column."""

import numpy as np

from pmfkit.kernels.jit import kernel


@kernel
def count(indexes: np.ndarray, counts: np.ndarray) -> None:
    """Add one to `counts` at each of `indexes`."""
    for entry in range(len(indexes)):
        counts[indexes[entry]] += 1


@kernel
def scatter(
    start: int,
    stop: int,
    offsets: np.ndarray,
    indexes: np.ndarray,
    values: np.ndarray,
    cursors: np.ndarray,
    out_indexes: np.ndarray,
    out_values: np.ndarray,
) -> None:
    """Write the entries of rows `start` to `stop` at their columns' cursors, which advance."""
    for row in range(start, stop):
        for entry in range(offsets[row], offsets[row + 1]):
            place = cursors[indexes[entry]]
            cursors[indexes[entry]] = place + 1
            out_indexes[place] = row
            out_values[place] = values[entry]
