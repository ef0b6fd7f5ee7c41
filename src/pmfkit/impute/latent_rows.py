"""A table's rows as the kernel takes them: the bounds of each latent, and a place for what is drawn."""

from collections.abc import Sequence

import numpy as np

from pmfkit.impute.columns import ColumnLikelihood
from pmfkit.kernels import mixture as kernel
from pmfkit.kernels.simd import WIDTH, padded
from pmfkit.priors.mixture import Mixture
from pmfkit.threads import run

_ENDLESS = 1e6
_FARTHEST = 100.0  # A new row's latent goes no further, or float32 would lose the rest of the row beside it.
_ROWS_PER_THREAD = 500
_LEAST_UNEXPLAINED = 1e-4  # One less a leverage. Any less would be float32's rounding.


def spans_of(likelihoods: Sequence[ColumnLikelihood]) -> list[slice]:
    """Return the slice that each column's latents take up in a row of all the latents."""
    ends = np.cumsum([likelihood.width for likelihood in likelihoods]).tolist()
    return [slice(end - likelihood.width, end) for likelihood, end in zip(likelihoods, ends, strict=True)]


def bounds_of(likelihoods: Sequence[ColumnLikelihood], matrix: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Return the latents' lower and upper bounds as (2, rows, latents), infinite where a cell sets none.

    `sides` is -1 for a cell that is below its value in `matrix`, 1 for one that is above it, and otherwise 0.
    """
    spans = spans_of(likelihoods)
    bounds = np.empty((2, len(matrix), spans[-1].stop), np.float32)
    bounds[0], bounds[1] = -np.inf, np.inf
    for likelihood, span, cells, own_sides in zip(likelihoods, spans, matrix.T, sides.T, strict=True):
        seen = ~np.isnan(cells)
        found = np.array(likelihood.bounds(cells[seen]))
        if own_sides.any():
            found = _censored(found[0], found[1], own_sides[seen, None])
        bounds[:, seen, span] = np.where(np.isinf(found), found, found.clip(-_FARTHEST, _FARTHEST))
    return bounds


def _censored(low: np.ndarray, high: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Take the latents' bounds as if each cell were exact, and open those of a censored cell on its side.

    The other bound is then its limit's latent. A limit at a point mass has only one finite bound, and that is used.
    """
    above = np.where(np.isfinite(low), low, high), np.full_like(high, np.inf)
    below = np.full_like(low, -np.inf), np.where(np.isfinite(high), high, low)
    return np.where(sides > 0, above, np.where(sides < 0, below, (low, high)))


def parameters_of(columns: np.ndarray, precisions: np.ndarray, prior: Mixture) -> kernel.Parameters:
    """Pack the model for the kernel. `columns` has a row (v, b) for each latent, and `precisions` its noise's."""
    rank = prior.means.shape[1]
    table = np.ones((rank + 2, padded(len(columns))), np.float32)
    table[:, : len(columns)] = np.vstack([columns.T, np.sqrt(precisions)])
    roots = np.concatenate([prior.roots, prior.means[:, None] @ prior.roots], axis=1)
    components = roots @ roots.mT - np.diag(np.arange(rank + 1) < rank)
    log_weights = np.log(prior.weights) + np.linalg.slogdet(prior.roots).logabsdet
    return kernel.Parameters(table, components.astype(np.float32), log_weights.astype(np.float32))


class LatentRows:
    """The sampler's state for a table's rows: their factors, mixture components (`labels`) and latents.

    The public attributes are views, without the padding, of the arrays that `draw` writes.
    """

    def __init__(
        self, bounds: np.ndarray, rank: int, streams: np.ndarray, moments: bool = False, threads: int = 1
    ) -> None:
        """Start each latent within its `bounds`. Rows with equal bounds and equal `streams` get the same draws.

        With `moments`, `draw` also records each latent's conditional mean and variance.
        """
        _, rows, width = bounds.shape
        shape = padded(rows), padded(width)
        low, high, seen, latents = np.zeros((4, *shape), np.float32)
        low[:rows, :width], high[:rows, :width] = bounds.clip(-_ENDLESS, _ENDLESS)
        seen[:rows, :width] = np.isfinite(bounds).any(axis=0)
        latents[:] = (np.maximum(low, np.minimum(high - 1, -1)) + np.minimum(high, np.maximum(low + 1, 1))) / 2
        lanes = np.resize(streams.astype(np.int32), shape[0]).reshape(-1, WIDTH)
        factors = np.zeros((shape[0], rank + 1), np.float32)
        labels = np.zeros(shape[0], np.int32)
        means, variances = np.zeros((2, shape[0] * moments, shape[1]), np.float32)
        self._rows = kernel.DenseRows(low, high, seen, lanes, latents, factors, labels, means, variances)
        batches = np.arange(shape[0], dtype=np.int32).reshape(-1, WIDTH)
        parts = np.array_split(batches, min(threads, 1 + rows // _ROWS_PER_THREAD))
        self._tasks = [(part, kernel.scratch(rank, width)) for part in parts]
        self.factors, self.labels = factors[:rows], labels[:rows]
        self.latents, self.means, self.variances = (table[:rows, :width] for table in (latents, means, variances))

    def draw(self, parameters: kernel.Parameters, key: int) -> None:
        """Take one Gibbs step for every row, in place, with random numbers that depend on `key`."""

        def draw(task: tuple[np.ndarray, kernel.Scratch]) -> None:
            kernel.draw_rows(self._rows, parameters, self.latents.shape[1], key, *task)

        run(draw, self._tasks, len(self._tasks))

    def draw_with_moments(self, parameters: kernel.Parameters, key: int, at: tuple[np.ndarray, ...]) -> None:
        """Take a step, and give the latents `at` these indexes their mean and variance given the rest of their row.

        The kernel's mean m and variance s² are also given that latent's own last draw z. With σ² for its noise and
        h = s²/σ² − 1 for its leverage, leaving z out gives the mean z − (z − m)/(1 − h) and the variance σ²/(1 − h).
        """
        last = self.latents[at]
        self.draw(parameters, key)
        noise = parameters.columns[-1, at[1]] ** -2
        unexplained = (2 - self.variances[at] / noise).clip(_LEAST_UNEXPLAINED)
        self.means[at] = last - (last - self.means[at]) / unexplained
        self.variances[at] = noise / unexplained
