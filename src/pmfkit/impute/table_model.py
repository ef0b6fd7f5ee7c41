"""The default model of a table, and the posterior predictive of its blanks. Every row is folded in alike.

A censored cell, which `bounds` marks, counts among the blanks: see `censored.py`.
"""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from pmfkit import checks
from pmfkit.errors import PmfkitError
from pmfkit.impute.censored import beyond, exact_cells, scores_between
from pmfkit.impute.columns import CategoryColumn, ColumnLikelihood
from pmfkit.impute.fills import Fills
from pmfkit.impute.kinds import Heading, likelihoods_of, limits_of
from pmfkit.impute.latent_rows import LatentRows, bounds_of, spans_of
from pmfkit.impute.sampler import TableRun
from pmfkit.inference.options import Gibbs
from pmfkit.inference.progress import Callback, reporter
from pmfkit.kernels.mixture import Parameters
from pmfkit.threads import blocks, run, serial_blas, thread_count
from pmfkit.training import train

_WARM_UP = 4  # Steps in which a row's bounded latents forget where they were.
_POINTS = 320  # Each blank's predictive distribution is represented by this many values.
_STRIDE = 123  # Steps of this size through their quantiles spread those evenly over the parameters' draws.
_BLOCK_ROWS, _BLOCK_CELLS = 256, 100_000


@dataclass(frozen=True, eq=False)
class TableModel:
    """A likelihood for each column, and the posterior draws of the parameters that each chain kept."""

    likelihoods: list[ColumnLikelihood]
    limits: np.ndarray
    """The least and the greatest value of each column, as (2, columns). Outliers are clipped to them."""
    chains: list[list[Parameters]]
    seed: int
    threads: int | None

    @classmethod
    def of(
        cls,
        headings: Sequence[Heading],
        matrix: np.ndarray,
        bounds: np.ndarray,
        method: Gibbs,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | Callback = False,
    ) -> Self:
        """Choose each column's likelihood, and run the sampler on `matrix`, in which NaN is a blank."""
        seed, count = checks.whole_number("seed", seed, 0), thread_count(threads)
        exact = exact_cells(matrix, bounds)
        limits = np.array([limits_of(*column) for column in zip(headings, exact.T, strict=True)]).T
        with serial_blas(), reporter(progress) as report:
            clipped = matrix.clip(*limits)  # A bound that is clipped so says less, but is still true.
            is_outlier = (clipped != matrix) & (bounds == 0)
            likelihoods = likelihoods_of(headings, np.where(is_outlier, np.nan, clipped), bounds)
            sampler = TableRun(likelihoods, bounds_of(likelihoods, clipped, bounds), method, seed, count)
            train(sampler, report, None)
        return cls(likelihoods, limits, sampler.kept, seed, threads)

    def fills(self, matrix: np.ndarray, bounds: np.ndarray, level: float) -> list[Fills]:
        """Return the predictions for each column's blanks. A row's do not depend on the rows that come with it."""
        parts = self._by_blocks(lambda rows: self._block_fills(matrix[rows], bounds[rows], level), matrix, bounds)
        return [Fills.joined(column) for column in zip(*parts, strict=True)]

    def draws(self, matrix: np.ndarray, bounds: np.ndarray, count: int, seed: int) -> list[np.ndarray]:
        """Draw the blanks, as a (count, blanks) array for each column. The blanks of one draw share its parameters."""
        rng = np.random.default_rng([self.seed, seed, 1])
        kept = [each for chain in self.chains for each in chain]
        chosen = np.resize(rng.permutation(len(kept)), count)
        keys = rng.integers(2**63, size=(count, 1 + _WARM_UP)).tolist()

        def draw(indexes: np.ndarray) -> list[np.ndarray]:
            block = matrix[indexes], bounds[indexes]
            rows, blanks = self._rows(*block, indexes), self._blanks(*block)
            latents = np.empty((count, blanks.sum()))
            for out, place, own in zip(latents, chosen, keys, strict=True):
                for key in own:
                    rows.draw(kept[place], key)
                out[:] = rows.latents.T[blanks]
            columns = zip(self.likelihoods, self._split(latents, blanks), _of_blanks(*block), strict=True)
            return [beyond(likelihood.cells(part), *censoring) for likelihood, part, censoring in columns]

        return [np.hstack(column) for column in zip(*self._by_blocks(draw, matrix, bounds), strict=True)]

    def _block_fills(self, matrix: np.ndarray, bounds: np.ndarray, level: float) -> list[Fills]:
        """Return the predictions for each column's blanks in a few rows, averaged over the parameters' draws.

        Given the parameters, the component and the bounded latents, a blank's latent is exactly Gaussian. So the
        predictions come from quantiles of those Gaussians, which vary less than draws would. A censored cell's
        Gaussian is truncated at its limit.
        """
        streams = np.array([zlib.crc32(row.tobytes()) for row in np.nan_to_num(matrix, nan=np.inf)])
        rows, blanks = self._rows(matrix, bounds, streams, moments=True), self._blanks(matrix, bounds)
        censored = np.nonzero(self._by_latent(bounds.T).T)
        rng = np.random.default_rng(self.seed)
        moments = []
        for chain in self.chains:
            for step, parameters in enumerate([chain[0]] * _WARM_UP + chain):
                rows.draw_with_moments(parameters, int(rng.integers(2**63)), censored)
                if step >= _WARM_UP:
                    moments.append([rows.means.T[blanks], np.sqrt(rows.variances.T[blanks]), rows.latents.T[blanks]])
        used = np.linspace(0, len(moments), _POINTS // 2, endpoint=False).astype(int)
        ranks = np.arange(len(used)) * _STRIDE % len(used)
        normal_scores = ndtri((ranks + 0.5) / _POINTS)[:, None, None]
        fills = []
        parts = self._split(np.array(moments), blanks)
        for likelihood, part, (limits, sides) in zip(self.likelihoods, parts, _of_blanks(matrix, bounds), strict=True):
            means, stds, drawn = part[used].astype(np.float64).swapaxes(0, 1)
            if isinstance(likelihood, CategoryColumn):  # Its latents count together, and so must be drawn together.
                latents = np.vstack([drawn, 2 * means - drawn])
                fills.append(Fills.of_labels(likelihood.cells(latents), likelihood.levels))
            else:
                latents = np.vstack([means + normal_scores * stds, means - normal_scores * stds])
                if len(at := np.flatnonzero(sides)):
                    ends = bounds_of([likelihood], limits[at, None], sides[at, None])
                    lower, upper = ((end - means[:, at]) / stds[:, at] for end in ends)
                    halves = (scores_between(sign * normal_scores, lower, upper) for sign in (1, -1))
                    latents[:, at] = np.vstack([means[:, at] + scores * stds[:, at] for scores in halves])
                fills.append(Fills.of(beyond(likelihood.cells(latents), limits, sides), level))
        return fills

    def _rows(self, matrix: np.ndarray, bounds: np.ndarray, streams: np.ndarray, moments: bool = False) -> LatentRows:
        for likelihood, sides in zip(self.likelihoods, bounds.T, strict=True):
            if likelihood.kind in ("categorical", "constant") and sides.any():
                raise PmfkitError(f"a column that was {likelihood.kind} in training cannot have a cell with < or >")
        rank = len(self.chains[0][0].columns) - 2
        matrix = matrix.clip(*self.limits)
        return LatentRows(bounds_of(self.likelihoods, matrix, bounds), rank, streams, moments)

    def _blanks(self, matrix: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        """Return which latents belong to a blank cell, as (latents, rows)."""
        return self._by_latent(np.isnan(exact_cells(matrix, bounds).T))

    def _by_latent(self, by_column: np.ndarray) -> np.ndarray:
        """Repeat each column's row of `by_column` for each of the column's latents."""
        return by_column.repeat([likelihood.width for likelihood in self.likelihoods], axis=0)

    def _split(self, values: np.ndarray, blanks: np.ndarray) -> list[np.ndarray]:
        """Split values of shape (..., blank latents) into a (..., blank cells, width) array for each column."""
        spans = spans_of(self.likelihoods)
        parts = np.split(values, np.cumsum([blanks[span].sum() for span in spans[:-1]], dtype=int), axis=-1)
        shapes = [(span.stop - span.start, blanks[span.start].sum()) for span in spans]
        return [part.reshape(*part.shape[:-1], *shape).mT for part, shape in zip(parts, shapes, strict=True)]

    def _by_blocks[R](self, function: Callable[[np.ndarray], R], matrix: np.ndarray, bounds: np.ndarray) -> list[R]:
        """Call `function` on blocks of the indexes of the rows with blanks. With none, it gets one empty block."""
        incomplete = np.flatnonzero(np.isnan(exact_cells(matrix, bounds)).any(axis=1))
        parts = blocks(max(len(incomplete), 1), min(_BLOCK_ROWS, 1 + _BLOCK_CELLS // matrix.shape[1]))
        return run(function, [incomplete[part] for part in parts], thread_count(self.threads))


def _of_blanks(matrix: np.ndarray, bounds: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return, for each column, the limit and the side of each of its blanks. The side is 0 unless it is censored."""
    blanks = np.isnan(exact_cells(matrix, bounds))
    return [(cells[own], sides[own]) for cells, sides, own in zip(matrix.T, bounds.T, blanks.T, strict=True)]
