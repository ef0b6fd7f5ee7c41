"""The default model of a table, and the posterior predictive of its blanks. Every row is folded in alike."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from pmfkit import checks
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
        method: Gibbs,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | Callback = False,
    ) -> Self:
        """Choose each column's likelihood, and run the sampler on `matrix`, in which NaN is a blank."""
        seed, count = checks.whole_number("seed", seed, 0), thread_count(threads)
        limits = np.array([limits_of(*column) for column in zip(headings, matrix.T, strict=True)]).T
        with serial_blas(), reporter(progress) as report:
            matrix = matrix.clip(*limits)
            likelihoods = likelihoods_of(headings, matrix)
            sampler = TableRun(likelihoods, matrix, method, seed, count)
            train(sampler, report, None)
        return cls(likelihoods, limits, sampler.kept, seed, threads)

    def fills(self, matrix: np.ndarray, level: float) -> list[Fills]:
        """Return the predictions for each column's blanks. A row's do not depend on the rows that come with it."""
        parts = self._by_blocks(lambda rows: self._block_fills(matrix[rows], level), matrix)
        return [Fills.joined(column) for column in zip(*parts, strict=True)]

    def draws(self, matrix: np.ndarray, count: int, seed: int) -> list[np.ndarray]:
        """Draw the blanks, as a (count, blanks) array for each column. The blanks of one draw share its parameters."""
        rng = np.random.default_rng([self.seed, seed, 1])
        kept = [each for chain in self.chains for each in chain]
        chosen = np.resize(rng.permutation(len(kept)), count)
        keys = rng.integers(2**63, size=(count, 1 + _WARM_UP)).tolist()

        def draw(indexes: np.ndarray) -> list[np.ndarray]:
            rows, blanks = self._rows(matrix[indexes], indexes), self._blanks(matrix[indexes])
            latents = np.empty((count, blanks.sum()))
            for out, place, own in zip(latents, chosen, keys, strict=True):
                for key in own:
                    rows.draw(kept[place], key)
                out[:] = rows.latents.T[blanks]
            return [each.cells(part) for each, part in zip(self.likelihoods, self._split(latents, blanks), strict=True)]

        return [np.hstack(column) for column in zip(*self._by_blocks(draw, matrix), strict=True)]

    def _block_fills(self, matrix: np.ndarray, level: float) -> list[Fills]:
        """Return the predictions for each column's blanks in a few rows, averaged over the parameters' draws.

        Given the parameters, the component and the bounded latents, a blank's latent is exactly Gaussian. So the
        predictions come from quantiles of those Gaussians, which vary less than draws would.
        """
        streams = np.array([zlib.crc32(row.tobytes()) for row in np.nan_to_num(matrix, nan=np.inf)])
        rows, blanks = self._rows(matrix, streams, moments=True), self._blanks(matrix)
        rng = np.random.default_rng(self.seed)
        moments = []
        for chain in self.chains:
            for step, parameters in enumerate([chain[0]] * _WARM_UP + chain):
                rows.draw(parameters, int(rng.integers(2**63)))
                if step >= _WARM_UP:
                    moments.append([rows.means.T[blanks], np.sqrt(rows.variances.T[blanks]), rows.latents.T[blanks]])
        used = np.linspace(0, len(moments), _POINTS // 2, endpoint=False).astype(int)
        ranks = np.arange(len(used)) * _STRIDE % len(used)
        normal_scores = ndtri((ranks + 0.5) / _POINTS)[:, None, None]
        fills = []
        for likelihood, part in zip(self.likelihoods, self._split(np.array(moments), blanks), strict=True):
            means, stds, drawn = part[used].astype(np.float64).swapaxes(0, 1)
            if isinstance(likelihood, CategoryColumn):  # Its latents count together, and so must be drawn together.
                latents = np.vstack([drawn, 2 * means - drawn])
                fills.append(Fills.of_labels(likelihood.cells(latents), likelihood.levels))
            else:
                latents = np.vstack([means + normal_scores * stds, means - normal_scores * stds])
                fills.append(Fills.of(likelihood.cells(latents), level))
        return fills

    def _rows(self, matrix: np.ndarray, streams: np.ndarray, moments: bool = False) -> LatentRows:
        rank = len(self.chains[0][0].columns) - 2
        return LatentRows(bounds_of(self.likelihoods, matrix.clip(*self.limits)), rank, streams, moments)

    def _blanks(self, matrix: np.ndarray) -> np.ndarray:
        """Return which latents belong to a blank cell, as (latents, rows)."""
        return np.isnan(matrix.T).repeat([likelihood.width for likelihood in self.likelihoods], axis=0)

    def _split(self, values: np.ndarray, blanks: np.ndarray) -> list[np.ndarray]:
        """Split values of shape (..., blank latents) into a (..., blank cells, width) array for each column."""
        spans = spans_of(self.likelihoods)
        parts = np.split(values, np.cumsum([blanks[span].sum() for span in spans[:-1]], dtype=int), axis=-1)
        shapes = [(span.stop - span.start, blanks[span.start].sum()) for span in spans]
        return [part.reshape(*part.shape[:-1], *shape).mT for part, shape in zip(parts, shapes, strict=True)]

    def _by_blocks[R](self, function: Callable[[np.ndarray], R], matrix: np.ndarray) -> list[R]:
        """Call `function` on blocks of the indexes of the rows with blanks. With none, it gets one empty block."""
        incomplete = np.flatnonzero(np.isnan(matrix).any(axis=1))
        parts = blocks(max(len(incomplete), 1), min(_BLOCK_ROWS, 1 + _BLOCK_CELLS // matrix.shape[1]))
        return run(function, [incomplete[part] for part in parts], thread_count(self.threads))
