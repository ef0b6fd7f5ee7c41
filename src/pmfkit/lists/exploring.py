"""Thompson sampling: one draw from the posterior, worked out only for the rows that a list needs."""

import math
import secrets

import numpy as np

from pmfkit.backends import ITEMS
from pmfkit.errors import PmfkitError
from pmfkit.fitted.state import Fitted
from pmfkit.inference.posterior import Rows
from pmfkit.kernels.halves import convert
from pmfkit.threads import blocks, run, thread_count

_BLOCK = 512


class Draw:
    """One draw from the posterior. A row gets the same values whichever other rows are asked for with it."""

    def __init__(self, fitted: Fitted, seed: int | None) -> None:
        self._fitted = fitted
        self._seed = secrets.randbits(62) if seed is None else seed
        if not fitted.has_ratings:
            return
        draws = fitted.rating_model.rows[ITEMS].draws
        if not draws.size:
            name = fitted.training.method.name
            raise PmfkitError(f"explore draws from a posterior, and {name} has none: use Gibbs")
        normal = np.random.default_rng(self._seed).standard_normal(draws.shape[2:], np.float32)
        self._mix = (normal - normal.mean()) / np.float32(math.sqrt(len(normal) - 1))

    def rows(self, rows: Rows, indexes: np.ndarray) -> np.ndarray:
        """Return the drawn rows at `indexes`: each one's mean, plus a Gaussian mix of its stored draws' deviations."""
        drawn = rows.means[indexes]

        def add(block: slice) -> None:
            drawn[block] += np.einsum("ikd,d->ik", convert(rows.draws[indexes[block]]), self._mix)

        run(add, blocks(len(indexes), _BLOCK), thread_count(None))
        return drawn

    def log_rates(self, items: np.ndarray) -> np.ndarray:
        """Return the log of each item's drawn rate of interactions over its mean rate, for implicit feedback.

        After n interactions, the rate has a gamma posterior of shape n + 1. Each block of items has its own random
        stream.
        """
        counts = self._fitted.ranker.counts
        needed, places = np.unique(items // _BLOCK, return_inverse=True)
        rates = np.ones((len(needed), _BLOCK), np.float32)
        for row, block in zip(rates, needed.tolist(), strict=True):
            shapes = counts[block * _BLOCK : (block + 1) * _BLOCK] + 1
            row[: len(shapes)] = np.random.default_rng([self._seed, block]).gamma(shapes) / shapes
        return np.log(rates[places, items % _BLOCK] + np.float32(1e-30))
