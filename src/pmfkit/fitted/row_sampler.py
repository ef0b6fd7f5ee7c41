"""Gibbs steps for some rows of a fitted model."""

import dataclasses

import numpy as np

from pmfkit.backends import Conditional
from pmfkit.backends.cpu import RowSolver
from pmfkit.data.sparse import Sparse
from pmfkit.fitted.conditional import prior_means, row_conditional
from pmfkit.fitted.state import Fitted


class RowSampler:
    """The row conditional of some of one side's rows, under the model's own prior and noise."""

    def __init__(
        self, fitted: Fitted, side: int, rows: np.ndarray, matrix: Sparse, others: np.ndarray, threads: int
    ) -> None:
        """`matrix` has the ratings of `rows`, and `others` are the ascending columns that the steps will be given."""
        rating_model, likelihood = fitted.rating_model, fitted.likelihood
        self._prior = rating_model.priors[side]
        width = rating_model.rows[side].means.shape[1]
        vectors = fitted.vectors_so_far(side)[rows]
        self._centers = prior_means(fitted, side, rows, matrix, vectors)
        matrix = likelihood.encoded(matrix.without(fitted.scale.outliers(matrix.values)))
        indexes = others.searchsorted(matrix.indexes).astype(np.int32)
        matrix = dataclasses.replace(matrix, indexes=indexes, columns=len(others))
        self.solver = RowSolver(matrix, width - 1, threads)
        conditional = row_conditional(
            fitted,
            side,
            noise=rating_model.rows[side].noise[rows],
            counts=np.diff(matrix.offsets),
            others=rating_model.rows[1 - side],
            columns=others,
            centers=self._centers,
            given_draws=True,
        )
        latents = likelihood.latents(likelihood.parameters, warming=False)
        self._conditional = dataclasses.replace(conditional, draws=1, latents=latents)

    def drawn(self, rows: np.ndarray, others: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Take one Gibbs step from `rows`, given the other side's rows `others`, and return the new rows."""
        return self.solver.solve(self.conditional(rows, others, rng)).rows[1]

    def conditional(self, rows: np.ndarray, others: np.ndarray, rng: np.random.Generator) -> Conditional:
        """Return the conditional of the next step from `rows`, drawing any heavy-tailed prior's precision scales."""
        prior, scales = self._prior, None
        if shape := prior.tail_shape:
            distances = prior.distances(rows - self._centers)
            scales = rng.standard_gamma(shape + len(prior.precision) / 2, len(rows)) / (shape + distances / 2)
        key = int(rng.integers(2**63))
        return dataclasses.replace(self._conditional, others=others, previous=rows, prior_weights=scales, key=key)
