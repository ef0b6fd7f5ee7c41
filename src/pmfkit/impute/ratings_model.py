"""A table as a matrix of ratings, for `fit` and all its methods. The ids are row and column numbers.

A censored cell, which `bounds` marks, is fitted as a bound and then counts among the blanks: see `censored.py`.
"""

import contextlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from scipy.special import ndtri

from pmfkit.backends import ITEMS, USERS
from pmfkit.data import Ids, Ratings
from pmfkit.data.column import Column
from pmfkit.data.sparse import Sparse, offsets_of
from pmfkit.errors import PmfkitError, silenced, warn
from pmfkit.fitted import predict
from pmfkit.fitted.state import Fitted
from pmfkit.fitting import fit
from pmfkit.impute.censored import beyond, exact_cells, scores_between
from pmfkit.impute.fills import Fills
from pmfkit.inference.options import Implicit, Method
from pmfkit.inference.posterior import Rows
from pmfkit.likelihoods.base import Scores
from pmfkit.likelihoods.scale import FARTHEST
from pmfkit.model import Model
from pmfkit.online import fold_in
from pmfkit.threads import blocks, serial_blas, thread_count

_ROWS_PER_BATCH = 8192
_FEWEST_FOR_SPREAD = 3
_POINTS = 200  # A censored cell's predictive distribution is represented by this many of its quantiles.


@dataclass(frozen=True, eq=False)
class RatingsModel:
    """A model from `fit` of a table whose columns were standardised by `centers` and `spreads`."""

    fitted: Fitted
    centers: np.ndarray
    spreads: np.ndarray
    floors: np.ndarray
    """The least value for a cell that is under a limit: 0 in a column with no negative value, and otherwise -inf."""
    folds_in: bool
    """Whether rows are taken as visitors. If not, only the matrix that was fitted can be filled."""

    @classmethod
    def of(
        cls,
        matrix: np.ndarray,
        bounds: np.ndarray,
        method: Method | None,
        same_units: bool,
        folds_in: bool,
        **options: Any,
    ) -> Self:
        """Fit the cells of `matrix` as ratings, each column standardised unless all have the `same_units`."""
        if isinstance(method, Implicit):
            raise PmfkitError("Implicit predicts no values, so it cannot fill blanks")
        counts = (~np.isnan(matrix)).sum(axis=0)
        centers, spreads = np.zeros(len(counts)), np.ones(len(counts))
        if same_units and np.nanmin(matrix) == np.nanmax(matrix):
            centers, spreads = centers + np.nanmin(matrix), np.zeros(len(counts))
        elif not same_units:
            sizes = np.ldexp(1.0, np.frexp(np.nanmax(np.abs(matrix), axis=0))[1])  # Or squares might overflow.
            centers, spreads = (sizes * moment(matrix / sizes, axis=0) for moment in (np.nanmean, np.nanstd))
            spreads = np.where(counts < _FEWEST_FOR_SPREAD, np.maximum(spreads, np.abs(centers)), spreads)
            options.setdefault("scale", "unbounded")
        cells = _cells(matrix, bounds, centers, spreads)
        if not cells.values.any():  # Every column is constant. Any model would do, and no value is uncertain.
            cells.values[0] = 1
        ids = Ids.of(np.arange(cells.rows)), Ids.of(np.arange(cells.columns))
        columns = {} if cells.bounds is None else {"bound": Column(cells.bounds)}
        ratings = Ratings(*ids, cells.offsets, cells.indexes, cells.values, columns)
        ratings = ratings.select(np.ones(len(cells.values), bool))  # This drops the ids that have no cells.
        with contextlib.nullcontext() if same_units else silenced():  # Its values are standardised.
            fitted = fit(ratings, method, **options).fitted
        if not same_units and (problem := fitted.training.convergence_problem):
            warn(f"not converged: {problem}. Raise {fitted.training.method.length_option}")
        return cls(fitted, centers, spreads, np.where((matrix < 0).any(axis=0), -np.inf, 0), folds_in)

    @property
    def likelihoods(self) -> list[None]:
        """A None for each column, since none has a likelihood of its own."""
        return [None] * len(self.centers)

    def fills(self, matrix: np.ndarray, bounds: np.ndarray, level: float) -> list[Fills]:
        """Return the predictions for each column's blanks, with intervals of probability `level`."""
        incomplete = np.flatnonzero(np.isnan(exact_cells(matrix, bounds)).any(axis=1))
        batches = [incomplete[block] for block in blocks(max(len(incomplete), 1), _ROWS_PER_BATCH)]
        parts = [self._fills(matrix[rows], bounds[rows], rows, level) for rows in batches]
        return [Fills.joined(column) for column in zip(*parts, strict=True)]

    def draws(self, matrix: np.ndarray, bounds: np.ndarray, count: int, seed: int) -> list[np.ndarray]:
        """Draw the blanks of the matrix that was fitted, as a (count, blanks) array for each column.

        A censored cell is drawn from its own predictive distribution, apart from the others.
        """
        columns, rows = np.nonzero(np.isnan(exact_cells(matrix, bounds).T))
        drawn = self.centers[columns] + self.spreads[columns] * Model(self.fitted).draws(
            rows, columns, count, seed=seed
        )
        if len(at := np.flatnonzero(bounds[rows, columns])):
            cells = rows[at], columns[at]
            scores = self._scores(*self._users(matrix[rows[at]], bounds[rows[at]], rows[at]), columns[at])
            normal_scores = np.random.default_rng([seed, 1]).standard_normal((len(at), count))
            drawn[:, at] = self._beyond_limits(scores, columns[at], matrix[cells], bounds[cells], normal_scores)
        return self._split(drawn, columns)

    def _split(self, values: np.ndarray, columns: np.ndarray) -> list[np.ndarray]:
        """Split (any, blanks) values into an array for each column, given each blank's column in ascending order."""
        return np.split(values, columns.searchsorted(range(1, len(self.centers))), axis=1)

    def _users(self, matrix: np.ndarray, bounds: np.ndarray, rows: np.ndarray) -> tuple[Rows, np.ndarray]:
        """Return factors for the rows of `matrix`, folded in or as they were fitted, and each row's index in them."""
        if not self.folds_in or not len(rows):
            return self.fitted.rating_model.rows[USERS], self.fitted.indexes(USERS, pl.Series(rows))
        used, scale = self.fitted.ids[ITEMS].values.to_numpy(), self.fitted.scale
        with serial_blas():
            cells = _cells(matrix[:, used], bounds[:, used], self.centers[used], self.spreads[used])
            reach = FARTHEST * scale.unit
            cells.values.clip(scale.center - reach, scale.center + reach, out=cells.values)
            visitors = fold_in.visitors(self.fitted, cells, thread_count(None))
            return visitors.rows, np.arange(len(rows), dtype=np.int32)

    def _scores(self, users: Rows, indexes: np.ndarray, columns: np.ndarray) -> Scores:
        """Return the scores of some cells, given each one's index among `users` and its column of the table."""
        items = self.fitted.indexes(ITEMS, pl.Series(np.arange(len(self.centers))))
        return predict.scores(self.fitted, users, indexes, items[columns])

    def _beyond_limits(
        self, scores: Scores, columns: np.ndarray, limits: np.ndarray, sides: np.ndarray, normal_scores: np.ndarray
    ) -> np.ndarray:
        """Return censored cells' quantiles at Φ(normal_scores), given that they lie beyond their `limits`.

        `normal_scores` broadcasts to (cells, any), and the result is (any, cells), in the table's units.
        """
        likelihood, scale = self.fitted.likelihood, self.fitted.scale
        centers, spreads = self.centers[columns], self.spreads[columns]
        floors = np.where(limits > 0, self.floors[columns], -np.inf)
        ends = np.column_stack([np.where(sides < 0, floors, limits), np.where(sides < 0, limits, np.inf)])
        units = np.where(spreads > 0, spreads, 1)
        standardized = (limits - centers) / units
        edges = likelihood.normal_scores(scores, (ends - centers[:, None]) / units[:, None])
        points = likelihood.ratings_at(scores, scores_between(normal_scores, edges[:, :1], edges[:, 1:])).T
        # A scale that ends at a limit is only the range of what could be measured.
        ends_at_limit = np.where(sides < 0, standardized <= scale.low, standardized >= scale.high)
        points = np.where(ends_at_limit, points, scale.clipped(points))
        return beyond(np.maximum(centers + spreads * points, floors), limits, sides)

    def _fills(self, matrix: np.ndarray, bounds: np.ndarray, numbers: np.ndarray, level: float) -> list[Fills]:
        """Return the predictions for each column's blanks in some rows, which have these `numbers` in their table."""
        users, indexes = self._users(matrix, bounds, numbers)
        columns, rows = np.nonzero(np.isnan(exact_cells(matrix, bounds).T))
        found = predict.intervals(self.fitted, self._scores(users, indexes[rows], columns), level)
        figures = self.spreads[columns] * [found[name] for name in ("prediction", "std", "low", "high")]
        figures[[0, 2, 3]] += self.centers[columns]  # All but the standard deviation.
        if len(at := np.flatnonzero(bounds[rows, columns])):
            cells = rows[at], columns[at]
            scores = self._scores(users, indexes[rows[at]], columns[at])
            normal_scores = ndtri((np.arange(_POINTS) + 0.5) / _POINTS)
            points = self._beyond_limits(scores, columns[at], matrix[cells], bounds[cells], normal_scores)
            fills = Fills.of(points, level)
            figures[:, at] = fills.values, fills.stds, fills.low, fills.high
        return [Fills(*part) for part in self._split(figures, columns)]


def _cells(matrix: np.ndarray, bounds: np.ndarray, centers: np.ndarray, spreads: np.ndarray) -> Sparse:
    """Return the cells that are not blank, standardised, as a sparse matrix. A constant column is all zeros."""
    present = ~np.isnan(matrix)
    columns = np.nonzero(present)[1].astype(np.int32)
    values = (matrix[present] - centers[columns]) / np.where(spreads > 0, spreads, np.inf)[columns]
    sides = bounds[present] if bounds.any() else None
    return Sparse(offsets_of(present.sum(axis=1)), columns, values, None, matrix.shape[1], sides)
