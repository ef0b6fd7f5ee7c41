"""What `novelty` moves a list toward: personal taste, whatever is popular or acclaimed.

    score = P(interaction)^(1 − ν) · lift^ν · Φ((1 − ν) z + ν · _SHARPNESS · affinity)

ν is the novelty, and Φ(z) is P(liked). The lift is the exposure model's propensity over the item's count. The affinity
is the mean cosine between the item's factors and those of the user's items, each times the user's opinion of that item,
from −1 to 1.

Dividing P(interaction) by a power of the count would not do. It can rise far faster than the count, so bestsellers
stay on top until the power is so high that items with one interaction take over.
"""

import functools

import numpy as np

from pmfkit.backends import ITEMS
from pmfkit.data.sparse import Sparse
from pmfkit.fitted.state import Fitted
from pmfkit.kernels.blend_layout import Liking
from pmfkit.lists.audience import Audience
from pmfkit.lists.similar import Similarity

_EXTRA_INTERACTIONS = 10  # Added to each count, since the lift of an item with a few interactions is mostly luck.
_SHARPNESS = 2  # The cosines' range, from −1 to 1, then spans nearly all of Φ's.


class Taste:
    """The two changes that novelty makes to a score: a shift for the item's count, and the affinity inside Φ."""

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted

    def shifts(self, novelty: float, items: np.ndarray) -> np.ndarray:
        """Return what novelty adds to each item's log score: −ν times the log of the lift's denominator."""
        return -novelty * np.log(self._fitted.ranker.counts[items] + _EXTRA_INTERACTIONS, dtype=np.float32)

    def extended(self, rows: np.ndarray, items: np.ndarray | slice) -> np.ndarray:
        """Extend these `rows` of `items` with their directions, for `liking`. The old bias becomes a factor."""
        stds = np.sqrt(self._fitted.rating_model.rows[ITEMS].noise[items])
        directions = self._directions[items] * stds[:, None]
        return np.hstack([rows, directions, np.zeros((len(rows), 1))], dtype=np.float32)

    @functools.cached_property
    def items(self) -> np.ndarray:
        """All the items' mean rows, `extended`."""
        return self.extended(self._fitted.rating_model.rows[ITEMS].means, slice(None))

    def liking(self, usual: Liking, audience: Audience, novelty: float) -> Liking:
        """Extend the users' rows in `usual`, whose items are `extended`, so that Φ gets the module's argument."""
        rated = audience.rated
        opinions = 2 * self._fitted.approvals(rated.values) - 1
        tastes = self._summed(rated, opinions) / np.diff(rated.offsets).clip(1)[:, None]
        kept = np.float32(1 - novelty)
        factors, biases = kept * usual.users[:, :-1], kept * usual.users[:, -1:]
        meets_item_bias = np.full((len(tastes), 1), kept)
        meets_directions = novelty * _SHARPNESS * usual.user_stds[:, None] * tastes
        users = np.hstack([factors, meets_item_bias, meets_directions, biases], dtype=np.float32)
        return usual._replace(users=users, thresholds=kept * usual.thresholds)

    def _summed(self, rated: Sparse, weights: np.ndarray) -> np.ndarray:
        """Return, for each user, the weighted sum of their items' directions."""
        from scipy.sparse import csr_array

        shape = rated.rows, len(self._directions)
        return csr_array((weights, rated.indexes, rated.offsets), shape) @ self._directions

    @functools.cached_property
    def _directions(self) -> np.ndarray:
        """The items' `Similarity.directions`, and a last row of zeros for the unknown item."""
        return np.pad(Similarity(self._fitted).directions, ((0, 1), (0, 0)))
