"""What one side's prior mean is regressed on: who rated what, and the user's table of attributes."""

from collections.abc import Callable

import numpy as np
import polars as pl

from pmfkit.priors import attributes, features
from pmfkit.priors.attributes import AttributePrior, Attributes
from pmfkit.priors.features import FeatureMap
from pmfkit.priors.hierarchical import Design

_ATTRIBUTE_RATE = 0.002  # So small a rate lets κ grow until a column that says nothing counts for nothing.


class Regressors:
    """The design's columns are a 1, then the exposure features, then the attributes. Each part is optional."""

    def __init__(
        self, counts: np.ndarray, vectors: np.ndarray | None, cells: pl.DataFrame | None, threads: int
    ) -> None:
        self.map: FeatureMap | None = None
        table = np.ones((len(counts), 1), np.float32)
        if vectors is not None:
            self.map = features.learn(vectors, counts)
            table = features.features(self.map, vectors, counts)
        self.own = table.shape[1]
        groups = np.arange(self.own).clip(0, 1)
        self._columns = None if cells is None else attributes.learn_columns(cells)
        rates = np.ones(groups[-1] + 1)
        if cells is not None and self._columns is not None:
            encoded = attributes.encode(self._columns, cells)
            self._center = encoded.mean(axis=0, dtype=np.float64)
            self._has = attributes.with_unknown_row(attributes.presence(encoded))
            table = np.hstack([table, encoded - self._center], dtype=np.float32)
            groups = np.append(groups, groups[-1] + 1 + attributes.groups(self._columns))
            rates = np.append(rates, np.full(len(self._columns), _ATTRIBUTE_RATE))
        self.design = Design(table, groups, rates, threads)

    def attributes(
        self,
        coefficients: np.ndarray,
        covariance: np.ndarray,
        vectors: np.ndarray,
        stand_in: Callable[[np.ndarray], np.ndarray],
    ) -> Attributes | None:
        """How to place a row that has attributes and no ratings, given the learned prior.

        Its exposure features are unknown, so they and its exposure vector are predicted from its attributes.
        `stand_in` gives the best single row for what is left of the known rows once a part is taken from them.
        """
        if self._columns is None:
            return None
        table = self.design.features.astype(np.float64)
        own, encoded = table[:, : self.own] @ coefficients[: self.own], table[:, self.own :]
        direct = coefficients[self.own :]
        to_rows, errors = attributes.regression(encoded, own)
        to_rows[1:] += direct
        to_rows[0] = stand_in(encoded @ to_rows[1:])
        shifts = np.vstack([encoded @ direct, np.zeros(direct.shape[1])], dtype=np.float32)
        to_vectors, _ = attributes.regression(encoded, vectors.astype(np.float64))
        prior = AttributePrior(direct, to_rows, covariance + errors, shifts)
        return Attributes(self._columns, self._center, to_vectors, self._has, prior)
