"""Each rating's target and weight, drawn on the GPU, for ordinal, censored and heavy-tailed ratings."""

import cupy
import numpy as np

from pmfkit.backends import Conditional, Latents
from pmfkit.data.sparse import Sparse
from pmfkit.kernels.cuda.latent import noise_widths, truncated_normals
from pmfkit.kernels.cuda.pairs import scores_at
from pmfkit.kernels.latent import ENDLESS
from pmfkit.threads import blocks

_BLOCK = 1 << 23  # Ratings at a time. Each of some twenty temporary arrays has this length.


def drawn_targets(
    matrix: Sparse, conditional: Conditional, rng: cupy.random.Generator
) -> tuple[np.ndarray, np.ndarray | None]:
    """The values and weights that stand in for the matrix's in this half-sweep, given the `previous` rows."""
    latents = conditional.latents
    if latents is None:
        return matrix.values, matrix.weights
    rows, others = cupy.asarray(conditional.previous), cupy.asarray(conditional.others)
    row_weights = cupy.broadcast_to(cupy.asarray(conditional.row_weights, np.float32), (matrix.rows,))
    other_weights = cupy.broadcast_to(cupy.asarray(conditional.other_weights, np.float32), (matrix.columns,))
    targets = np.empty_like(matrix.values)
    weights = np.empty_like(matrix.values) if len(latents.shares) else matrix.weights
    for block in blocks(len(targets), _BLOCK):
        i = cupy.searchsorted(matrix.offsets, cupy.arange(block.start, block.stop), side="right") - 1
        j = matrix.indexes[block]
        given = np.float32(1) if matrix.weights is None else matrix.weights[block]
        scores = scores_at(rows, others, i, j)
        stds = 1 / np.sqrt(row_weights[i] * other_weights[j] * given)
        low, high = (end - scores for end in _stretches(matrix.values[block], latents))
        if weights is not None and len(latents.shares):
            widths = noise_widths(low / stds, high / stds, latents.shares, rng)
            weights[block] = given / (widths * widths)
            stds *= widths
        targets[block] = scores + stds * truncated_normals(low / stds, high / stds, rng)
    return targets, weights


def _stretches(values: np.ndarray, latents: Latents) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest target that each rating allows."""
    edges = latents.edges
    if latents.is_ordinal:
        levels, table = values.astype(np.int32), cupy.asarray(edges)
        return table[levels], table[levels + 1]
    return np.where(values > edges[0], values, -ENDLESS), np.where(values < edges[1], values, ENDLESS)
