"""The learned rank: start small, and double it while even the weaker dimensions predict something."""

import numpy as np

from pmfkit.methods import spectrum
from pmfkit.methods.options import USUAL_RANK

FIRST_RANK = 16

_LAST_RANK = 128
_WORTH = 8e-4  # Of the noise variance. In the mean of one block, a direction that holds nothing has about half of it.


def next_rank(means: list[np.ndarray], counts: list[np.ndarray], noise: float, biases: bool, threads: int) -> int:
    """Judged by the direction two thirds of the way down. A high rank needs as many ratings for each row."""
    rank, density = means[0].shape[1] - 1, counts[0].sum() / sum(map(len, counts))
    if 2 * rank > np.clip(density, USUAL_RANK, _LAST_RANK):
        return rank
    return 2 * rank if spectrum.powers(means, counts, biases, threads)[2 * rank // 3] > _WORTH * noise else rank
