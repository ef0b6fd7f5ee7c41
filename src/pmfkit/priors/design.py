"""The design matrix on which one side's prior mean is regressed.

Its columns are a 1, then features of who rated what, and then the user's table of attributes. The last two parts are
optional. Columns come in groups, and the prior learns how far to shrink each group's coefficients.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np
import polars as pl

from pmfkit.priors import attributes, features
from pmfkit.priors.attributes import AttributePrior, Attributes
from pmfkit.priors.base import StandIn
from pmfkit.priors.features import FeatureMap

_ATTRIBUTE_RATE = 0.002  # So small a rate lets the shrinkage grow until a column that says nothing counts for nothing.


@dataclass(frozen=True, eq=False)
class Design:
    features: np.ndarray
    """(rows, columns) in float32."""
    groups: np.ndarray
    """The group of each column. Group 0 is the column of ones."""
    rates: np.ndarray
    """For each group, the rate of the Gamma(1, rate) prior on its shrinkage."""
    feature_map: FeatureMap | None = None
    """How the exposure features were made, if there are any."""
    attributes: Attributes | None = None
    """How the attributes were encoded, if there are any."""

    @classmethod
    def of_ones(cls, rows: int) -> Design:
        """The design under which all rows have the same prior mean."""
        return cls(np.ones((rows, 1), np.float32), np.zeros(1, np.int64), np.ones(1))

    @classmethod
    def of_exposure(cls, vectors: np.ndarray, counts: np.ndarray) -> Design:
        """The ones, and then a group of features from each row's exposure vector and its count of ratings."""
        feature_map = features.learn(vectors, counts)
        table = features.features(feature_map, vectors, counts)
        groups = np.arange(table.shape[1]).clip(0, 1)
        return cls(table, groups, np.ones(2), feature_map)

    def with_attributes(self, cells: pl.DataFrame, vectors: np.ndarray) -> Design:
        """This design, and then a group of centred features for each usable column of `cells`.

        A row with no ratings has no exposure vector, so the attributes also learn to predict the `vectors`.
        """
        known = attributes.of_vectors(cells, vectors)
        encoded = attributes.encode(known.columns, cells) - known.center
        return Design(
            features=np.hstack([self.features, encoded], dtype=np.float32),
            groups=np.append(self.groups, len(self.rates) + attributes.groups(known.columns)),
            rates=np.append(self.rates, np.full(len(known.columns), _ATTRIBUTE_RATE)),
            feature_map=self.feature_map,
            attributes=known,
        )

    @property
    def first_attribute(self) -> int:
        """The number of columns that come before the attributes'."""
        return len(self.groups) - (len(self.attributes.center) if self.attributes else 0)

    def fitted_attributes(
        self, coefficients: np.ndarray, covariance: np.ndarray, stand_in: StandIn
    ) -> Attributes | None:
        """How to place a row that has attributes and no ratings, given the prior's `coefficients` and `covariance`.

        Such a row's exposure features are unknown, so their part of its prior mean is predicted from its attributes.
        """
        if self.attributes is None:
            return None
        table, first = self.features.astype(np.float64), self.first_attribute
        encoded, direct = table[:, first:], coefficients[first:]
        exposure_part = table[:, :first] @ coefficients[:first]
        to_rows, error_covariance = attributes.regression(encoded, exposure_part)
        to_rows[1:] += direct
        to_rows[0] = stand_in(encoded @ to_rows[1:])
        shifts = attributes.with_unknown_row(encoded @ direct).astype(np.float32)
        prior = AttributePrior(direct, to_rows, covariance + error_covariance, shifts)
        return dataclasses.replace(self.attributes, prior=prior)
