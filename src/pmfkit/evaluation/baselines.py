"""What a model has to beat: the biases alone, and the same popular list for everyone."""

import numpy as np

from pmfkit.backends import ITEMS, SIDES, USERS
from pmfkit.backends.cpu import CpuBackend
from pmfkit.data.sparse import Sparse
from pmfkit.fitted.state import Fitted
from pmfkit.inference.point.als import RidgeSweeper
from pmfkit.kernels import top
from pmfkit.likelihoods.scale import Scale
from pmfkit.priors import penalties
from pmfkit.ranking.history import History
from pmfkit.ranking.top_n import Lists, top_lists
from pmfkit.ranking.trend import Trend
from pmfkit.threads import thread_count

_SWEEPS = 8


def bias_predictions(fitted: Fitted, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Predict each pair's rating as the mean rating plus a shrunk bias for the user and one for the item."""
    ratings = fitted.ratings
    scale = Scale(usual=fitted.scale.usual).measured(ratings.values)
    matrix = Sparse(ratings.offsets, ratings.item_index, scale.standardized(ratings.values), None, len(ratings.items))
    outliers = scale.outliers(ratings.values)
    backend = CpuBackend(matrix.without(outliers) if len(outliers) else matrix, thread_count(None))
    priors = [penalties.Penalty(np.array([p])) for p in penalties.bias_penalties(penalties.bias_variances(backend))]
    rows = [np.zeros((len(ids), 1), np.float32) for ids in fitted.ids]
    for _ in range(_SWEEPS):
        rows, _ = RidgeSweeper(backend, biases=True).sweep(rows, priors)
    biases = [np.append(rows[side], 0) for side in SIDES]
    return fitted.scale.clipped(scale.restored(biases[USERS][users] + biases[ITEMS][items]))


class PopularityList:
    """The same list for everyone: the items with the most ratings above the mean, or the most interactions."""

    def __init__(self, counts: np.ndarray) -> None:
        self._catalogue = top.catalogue(np.zeros((len(counts), 1), np.float32), counts, 0, counts)

    @classmethod
    def of(cls, fitted: Fitted) -> dict[str, PopularityList]:
        """Return the baselines by name: popularity over all time and, if there are times, recent popularity.

        For recent popularity, a rating fades by half as 5% of the others come in.
        """
        ratings = fitted.ratings
        liked = ratings.values > fitted.scale.mean if fitted.has_ratings else np.ones(len(ratings), bool)
        baselines = {"popularity": cls(np.bincount(ratings.item_index[liked], minlength=len(ratings.items)))}
        if "time" in ratings.columns and liked.any():
            likes = History(ratings.by_user, liked, ratings.times).only(liked)
            baselines["recent_popularity"] = cls(Trend.fit(likes, thread_count(None)).counts[1])
        return baselines

    def lists(self, skips: Sparse, n: int) -> Lists:
        """Return the `n` most popular items for each row of `skips`, leaving out the items in that row."""
        return top_lists(np.zeros((skips.rows, 1), np.float32), self._catalogue, skips, n, None)
