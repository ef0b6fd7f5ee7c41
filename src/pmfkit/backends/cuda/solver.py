"""From a `Conditional` to the GPU's row kernel, and from its results to a `Solution` that stays on the GPU."""

import math

import cupy
import numpy as np

from pmfkit.backends import Conditional, Solution
from pmfkit.backends.cuda.latents import drawn_targets
from pmfkit.data.sparse import Sparse, offsets_of
from pmfkit.errors import PmfkitError
from pmfkit.kernels.cuda import rows as kernel
from pmfkit.kernels.cuda.arrays import generator


def check_rank(rank: int) -> None:
    if rank > kernel.MAX_RANK:
        raise PmfkitError(f"a rank of {rank} is not supported on the cuda back end: the most is {kernel.MAX_RANK}")


class RowSolver:
    """Solves the rows of one matrix whose arrays lie on the GPU. A conditional's arrays may lie on either side.

    Every solve is exact, even if an `inexact` one would do. There is at most one draw, and no prior that makes zeros.
    """

    def __init__(self, matrix: Sparse, counts: np.ndarray) -> None:
        self.matrix = matrix
        further = (counts - 1).clip(0) // kernel.SEGMENT
        self._segment_offsets = cupy.asarray(offsets_of(further))
        self._segment_rows = cupy.asarray(np.repeat(np.arange(len(counts)), further))

    def solve(self, conditional: Conditional) -> Solution:
        assert conditional.draws <= 1
        assert conditional.is_smooth
        assert conditional.shifts is None
        rows, rank = self.matrix.rows, conditional.others.shape[1] - 1
        check_rank(rank)
        layout, rng = kernel.layout(rank), generator(conditional.key)
        whiten, unwhiten = _padded_whitening(conditional, layout.width)
        # A higher precision scale gives the mean that lighter ratings would give, with less spread about it.
        prior_weights = _floats(1.0 if conditional.prior_weights is None else conditional.prior_weights)
        previous = _floats(np.zeros((1, rank + 1)) if conditional.previous is None else conditional.previous)
        values, weights = drawn_targets(self.matrix, conditional, rng)
        problem = kernel.Problem(
            offsets=self.matrix.offsets,
            indexes=self.matrix.indexes,
            values=values,
            gain=np.float32(conditional.target is None),
            weights=cupy.ones(1, np.float32) if weights is None else weights,
            table=_whitened_others(conditional, unwhiten),
            terms=_terms(conditional),
            lead=unwhiten[-1, -1],
            row_weights=cupy.broadcast_to(_floats(conditional.row_weights), (rows,)) / prior_weights,
            means=_whitened_means(conditional, whiten),
            origins=previous @ _floats(whiten),
            segment_offsets=self._segment_offsets,
            segment_rows=self._segment_rows,
            segment_sums=cupy.empty((len(self._segment_rows), kernel.EDGE, kernel.EDGE, layout.threads), np.float32),
        )
        results = kernel.Results(
            relaxation=np.float32(conditional.relaxation),
            noise=_noise(conditional, (rows, layout.width + 1), prior_weights, rng),
            changes=cupy.empty((2, rows, layout.width + 1), np.float32),
            errors=cupy.empty(rows, np.float32),
            distances=cupy.empty(rows, np.float32),
        )
        kernel.solve_rows(problem, results, layout)

        changes = results.changes if conditional.draws else results.changes[1:]
        solved = (changes.reshape(-1, layout.width + 1) @ _floats(unwhiten)).reshape(len(changes), rows, rank + 1)
        solved += previous
        return Solution(solved, results.errors * prior_weights, results.distances)


def _floats(values: np.ndarray | float) -> np.ndarray:
    return cupy.asarray(values, np.float32)


def _padded_whitening(conditional: Conditional, width: int) -> tuple[np.ndarray, np.ndarray]:
    """`Conditional.whitening`, to and from the kernel's rows, which have zeros between the factors and the bias."""
    size = conditional.others.shape[1]
    places = np.append(np.arange(size - 1), width)
    whiten, unwhiten = np.zeros((size, width + 1), np.float32), np.zeros((width + 1, size), np.float32)
    whiten[:, places], unwhiten[places] = conditional.whitening()
    return whiten, unwhiten


def _whitened_means(conditional: Conditional, whiten: np.ndarray) -> np.ndarray:
    size = len(conditional.precision)
    coefficients = np.zeros((1, size)) if conditional.coefficients is None else conditional.coefficients
    whitened = _floats(coefficients @ whiten[:size])
    return whitened if conditional.features is None else _floats(conditional.features) @ whitened


def _whitened_others(conditional: Conditional, unwhiten: np.ndarray) -> np.ndarray:
    """Row j is the whitened (v_j, 1), but for its last entry, which is the same for every j."""
    transform = unwhiten[:-1].T.copy()
    constant = _floats(transform[-1])
    transform[-1] = 0  # A row of `others` ends in its own bias, and not in that 1.
    table = _floats(conditional.others) @ _floats(transform)
    table += constant
    return table


def _terms(conditional: Conditional) -> np.ndarray:
    biases = _floats(conditional.others[:, -1])
    terms = cupy.empty((len(biases), 2), np.float32)
    terms[:, 0] = biases if conditional.target is None else biases - _floats(conditional.target)
    terms[:, 1] = _floats(conditional.other_weights)
    return terms


def _noise(
    conditional: Conditional, shape: tuple[int, int], prior_weights: np.ndarray, rng: cupy.random.Generator
) -> np.ndarray:
    """The random part of an over-relaxed draw (Adler 1981). It is zero in the padding, and in a bias that is absent."""
    if not conditional.draws:
        return cupy.zeros((1, shape[1]), np.float32)
    rank = conditional.others.shape[1] - 1
    has_bias = len(conditional.precision) > rank
    unused = slice(rank, -1 if has_bias else None)
    noise = rng.standard_normal(shape, dtype=np.float32)
    noise *= (math.sqrt(1 - conditional.relaxation**2) / np.sqrt(prior_weights))[..., None]
    noise[:, unused] = 0
    return noise
