"""The learned rank: start small, and double it while even the weaker dimensions predict something."""

import numpy as np

from pmfkit.inference import spectrum
from pmfkit.inference.options import USUAL_RANK

FIRST_RANK = 16

_LAST_RANK = 128
_LEAST_POWER = 8e-4  # As a share of the noise variance.
_LEAST_CERTAINTY = 0.22  # As a share of the strongest direction's. On clean data, an empty direction fails only this.


def next_rank(
    means: list[np.ndarray], draw: list[np.ndarray], counts: list[np.ndarray], noise: float, biases: bool, threads: int
) -> int:
    """The rank of the rows, or twice that if a weak direction of UVᵀ still holds signal.

    The direction that is judged lies two thirds of the way down. Its *power* is the variance that it adds to a score
    under the posterior `means`. Its *certainty* is that power, as a share of what it has in a single `draw`.
    """
    rank = means[0].shape[1] - 1
    ratings_per_row = counts[0].sum() / sum(map(len, counts))
    if 2 * rank > np.clip(ratings_per_row, USUAL_RANK, _LAST_RANK):  # A high rank needs as many ratings for each row.
        return rank
    powers = spectrum.powers(means, counts, biases, threads)
    certainties = powers / (spectrum.powers(draw, counts, biases, threads) + 1e-30)
    weak = 2 * rank // 3
    has_signal = powers[weak] > _LEAST_POWER * noise and certainties[weak] > _LEAST_CERTAINTY * certainties[0]
    return 2 * rank if has_signal else rank
