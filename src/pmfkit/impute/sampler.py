"""Gibbs sampling for a table. Row i's latent in column j is

    z_ij ~ N(u_i·v_j + b_j, 1/τ_j)      u_i ~ a mixture, in priors/mixture.py
    v_jd ~ N(0, 1/λ_d)                  λ_d ~ Gamma(1, ψ)        ψ ~ Gamma(1, 1)
    b_j ~ N(0, 10)                      τ_j ~ Gamma(1, β)        β ~ Gamma(1, 1)

A λ for each dimension lets the unused ones fade. With so few columns, the Wishart prior that ratings have would
shrink the strong dimensions too, and so bias the fills of a column whose high values are missing.

A mixture's posterior has many modes, and a chain stays in one. So several short chains do better than a long one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pmfkit.backends import Conditional
from pmfkit.backends.cpu import RowSolver
from pmfkit.data.sparse import Sparse, offsets_of
from pmfkit.impute.columns import ColumnLikelihood
from pmfkit.impute.latent_rows import LatentRows, parameters_of
from pmfkit.inference.options import USUAL_RANK, Gibbs
from pmfkit.inference.posterior import Step
from pmfkit.kernels.mixture import Parameters
from pmfkit.priors import mixture
from pmfkit.threads import run

_COMPONENTS = 16
_CHAINS, _FEWEST_CHAINS = 8, 2
_CELLS_IN_ALL_CHAINS = 4_000_000  # A larger table gets fewer chains, since its modes differ less.
_BURN_IN, _KEPT = 25, 20
_GAUSSIAN_SHARE = 0.2  # Of the burn-in, which finds the factors before their rows are put in clusters.
_RELAXATION = -0.7  # Over-relaxation: a column's draw leans away from its last, which speeds mixing.
_BIAS_PRECISION = 0.1
_FIRST_NOISE, _LEAST_NOISE = 0.2, 1e-5  # Variances. Less would be lost in float32.
_PROBIT_NOISE = 0.2  # A latent with one cut has no scale of its own, so its noise sets one.


class Chain:
    """One Gibbs chain. `columns` has the row (v, b) of each latent, and `precisions` has its τ."""

    def __init__(
        self, bounds: np.ndarray, is_probit: np.ndarray, start: np.ndarray, rng: np.random.Generator, threads: int
    ) -> None:
        _, rows, width = bounds.shape
        rank = start.shape[1] - 1
        self._is_probit, self._rng = is_probit, rng
        self._rows = LatentRows(bounds, rank, np.arange(rows), threads=threads)
        self._seen = np.isfinite(bounds).any(axis=0).T
        self._counts = self._seen.sum(axis=1)
        indexes = np.nonzero(self._seen)[1].astype(np.int32)
        by_column = Sparse(offsets_of(self._counts), indexes, np.zeros(len(indexes), np.float32), None, rows)
        self._solver = RowSolver(by_column, rank, threads)
        self._relevance = np.full(rank, float(rank))
        self._row_prior = mixture.Mixture.standard(rank)
        self.columns, self.precisions = start, np.full(width, 1 / _FIRST_NOISE)

    @property
    def parameters(self) -> Parameters:
        return parameters_of(self.columns, self.precisions, self._row_prior)

    def sweep(self, is_mixture: bool) -> None:
        """Draw every variable once. Until `is_mixture`, the rows' prior stays a standard normal."""
        self._rows.draw(self.parameters, self._key())
        if is_mixture:
            factors = self._rows.factors[:, :-1]
            labels = self._rows.labels if len(self._row_prior.weights) > 1 else self._clusters()
            self._row_prior = mixture.draw(self._row_prior, factors, labels, _COMPONENTS, self._rng)
        self._draw_noise(self._draw_columns())
        self._draw_relevance()

    def _clusters(self) -> np.ndarray:
        """Return a first mixture component for each row: the nearest of some rows that are taken at random."""
        points = self._rows.latents
        centers = points[self._rng.choice(len(points), _COMPONENTS)]
        return (np.square(centers).sum(axis=1) - 2 * points @ centers.T).argmin(axis=1)

    def _draw_columns(self) -> np.ndarray:
        """Draw each column's factors and bias given the rows, and return its sum of squared residuals."""
        self._solver.matrix.values[:] = self._rows.latents.T[self._seen]
        conditional = Conditional(
            others=self._rows.factors,
            precision=np.diag([*self._relevance, _BIAS_PRECISION]),
            row_weights=self.precisions,
            draws=1,
            relaxation=_RELAXATION,
            previous=self.columns,
            key=self._key(),
        )
        solution = self._solver.solve(conditional)
        self.columns = solution.rows[1]
        return solution.errors / self.precisions

    def _draw_noise(self, squares: np.ndarray) -> None:
        """Draw the rate β, and then each column's noise precision τ given its sum of squared residuals."""
        free, gamma = self.precisions[~self._is_probit], self._rng.standard_gamma
        rate = gamma(1 + len(free)) / (1 + free.sum())
        drawn = gamma(1 + self._counts / 2) / (rate + squares / 2)
        self.precisions = np.where(self._is_probit, 1 / _PROBIT_NOISE, drawn.clip(max=1 / _LEAST_NOISE))

    def _draw_relevance(self) -> None:
        """Draw the rate ψ, and then the precision λ of each dimension of the columns' factors."""
        loadings, gamma = self.columns[:, :-1], self._rng.standard_gamma
        rate = gamma(1 + len(self._relevance)) / (1 + self._relevance.sum())
        self._relevance = gamma(1 + len(loadings) / 2, loadings.shape[1]) / (rate + np.square(loadings).sum(axis=0) / 2)

    def _key(self) -> int:
        return int(self._rng.integers(2**63))


@dataclass
class Progress:
    sweep: int = 0
    finished: bool = False


class TableRun:
    """A run that steps every chain together. `kept` has, for each chain, its parameters at each sweep after burn-in.

    `bounds` are those of the table's latents, from `bounds_of`.
    """

    def __init__(
        self, likelihoods: Sequence[ColumnLikelihood], bounds: np.ndarray, method: Gibbs, seed: int, threads: int
    ) -> None:
        share = _BURN_IN / (_BURN_IN + _KEPT)
        self._burn_in = int(share * (method.sweeps or _BURN_IN + _KEPT)) if method.burn_in is None else method.burn_in
        self._sweeps = method.sweeps or self._burn_in + _KEPT
        self._threads = threads
        has_one_cut = [each.kind in ("constant", "binary", "categorical") for each in likelihoods]
        is_probit = np.repeat(has_one_cut, [each.width for each in likelihoods])
        count = max(min(_CELLS_IN_ALL_CHAINS // bounds[0].size, _CHAINS), _FEWEST_CHAINS, method.chains)
        rank = USUAL_RANK if method.rank is None else max(method.rank, 1)
        start = _principal_axes(bounds, min(rank, len(is_probit)))
        generators = np.random.default_rng(seed).spawn(count)
        threads_per_chain = math.ceil(threads / count)
        self._chains = [Chain(bounds, is_probit, start, rng, threads_per_chain) for rng in generators]
        self.kept: list[list[Parameters]] = [[] for _ in generators]
        self.state = Progress()

    def step(self) -> Step:
        sweep = self.state.sweep + 1
        is_mixture = sweep > _GAUSSIAN_SHARE * self._burn_in
        is_kept = sweep > self._burn_in

        def advance(place: int) -> None:
            self._chains[place].sweep(is_mixture)
            if is_kept:
                self.kept[place].append(self._chains[place].parameters)

        run(advance, range(len(self._chains)), self._threads)
        self.state = Progress(sweep, sweep == self._sweeps)
        return Step(stage="sampling" if is_kept else "burn-in", sweep=sweep, total=self._sweeps)


def _principal_axes(bounds: np.ndarray, rank: int) -> np.ndarray:
    """Return the columns (v, b) that a chain starts from: the principal axes of the latents, with blanks at zero."""
    latents = LatentRows(bounds, rank, np.zeros(1)).latents
    _, sizes, axes = np.linalg.svd(latents / len(latents) ** 0.5, full_matrices=False)
    columns = np.zeros((latents.shape[1], rank + 1), np.float32)
    columns[:, : len(sizes[:rank])] = axes[:rank].T * sizes[:rank]
    return columns
