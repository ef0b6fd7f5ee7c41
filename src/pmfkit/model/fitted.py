"""All that a model knows, by index, and what is derived from that on first use."""

import functools
from dataclasses import dataclass

import numpy as np
import polars as pl

from pmfkit.backends.cpu import CpuBackend
from pmfkit.data import Ids, Ratings
from pmfkit.data.sparse import Sparse
from pmfkit.methods.exposure import fit_exposure
from pmfkit.methods.options import Method
from pmfkit.posterior import Exposure, Posterior, Step
from pmfkit.scale import Scale, levels_of
from pmfkit.threads import serial_blas, thread_count


@dataclass(frozen=True)
class Training:
    """How a model came about."""

    method: Method
    seed: int
    history: tuple[Step, ...]
    doubt: str | None
    """Why it has not converged, if it has not."""


@dataclass(frozen=True, eq=False)
class Fitted:
    ratings: Ratings
    scale: Scale
    posterior: Posterior
    training: Training

    @property
    def ids(self) -> tuple[Ids, Ids]:
        return self.ratings.users, self.ratings.items

    def indexes(self, side: int, ids: pl.Series) -> np.ndarray:
        """Row indexes, with the last row for an unknown id."""
        found = self.ids[side].find(ids)
        return np.where(found < 0, np.int32(len(self.ids[side])), found)

    @functools.cached_property
    def counts(self) -> tuple[np.ndarray, np.ndarray]:
        ratings = self.ratings
        return np.diff(ratings.offsets), np.bincount(ratings.item_index, minlength=len(ratings.items))

    @functools.cached_property
    def levels(self) -> np.ndarray | None:
        """The distinct ratings, if they are few."""
        return levels_of(self.ratings.values)

    @functools.cached_property
    def exposure(self) -> Exposure:
        """A method that has no use for it leaves it until a list is first asked for, or the model is saved."""
        if self.posterior.exposure is not None:
            return self.posterior.exposure
        ratings = self.ratings
        ones = np.ones(len(ratings), np.float32)
        picks = Sparse(ratings.offsets, ratings.item_index, ones, ratings.weights, len(ratings.items))
        with serial_blas():
            return fit_exposure(CpuBackend(picks, thread_count(None)), self.training.seed)
