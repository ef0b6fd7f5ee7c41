"""The learned rank: start small, and double it while even the weaker dimensions predict something."""

import numpy as np

from pmfkit.inference import spectrum
from pmfkit.inference.options import USUAL_RANK

FIRST_RANK = 16

_LAST_RANK = 128
_WORTH = 8e-4  # Of the noise variance.
_KNOWN = 0.22  # Of the first direction's share. On clean data, one that holds nothing has the worth but not this.


def next_rank(
    means: list[np.ndarray], draw: list[np.ndarray], counts: list[np.ndarray], noise: float, biases: bool, threads: int
) -> int:
    """Judged by the direction two thirds of the way down: its power, and the share of that which is in the mean.

    A high rank needs as many ratings for each row.
    """
    rank, density = means[0].shape[1] - 1, counts[0].sum() / sum(map(len, counts))
    if 2 * rank > np.clip(density, USUAL_RANK, _LAST_RANK):
        return rank
    signal, drawn = (spectrum.powers(rows, counts, biases, threads)[[0, 2 * rank // 3]] for rows in (means, draw))
    shares = signal / (drawn + 1e-30)
    return 2 * rank if signal[1] > _WORTH * noise and shares[1] > _KNOWN * shares[0] else rank
