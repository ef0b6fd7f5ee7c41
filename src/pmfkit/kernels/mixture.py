"""The row conditional of a dense table, under a mixture prior.

A row's latents are z ~ N(b + Vu, diag(σ²)), and u ~ N(μ, Λ⁻¹) in component k. Let Φ be the rows of V/σ at the
observed cells, and t = (z − b)/σ there. One Cholesky factor for each component holds all that is needed:

    (Φ t)ᵀ(Φ t) + (I μ)ᵀΛ(I μ) + (0 1)ᵀ(0 1) = (L 0; hᵀ s)(L 0; hᵀ s)ᵀ
    p(z | k) ∝ |Λ|^½ exp(−s²/2) / |L|              u ~ N(L⁻ᵀh, L⁻ᵀL⁻¹)

So the component is drawn with u and the blanks integrated out. Rows go WIDTH at a time, one in each vector lane.
"""

from typing import Any, NamedTuple

import numpy as np

from pmfkit.kernels.jit import kernel, subroutine
from pmfkit.kernels.lanes import factor_plus_identity, read_rows, row_products, solve_lower, solve_upper, write_rows
from pmfkit.kernels.latent import truncated_normal
from pmfkit.kernels.normals import log, normal_pair, threefry, uniform
from pmfkit.kernels.simd import (
    INT32,
    INT64,
    WIDTH,
    Code,
    aligned_zeros,
    instruction,
    load,
    maximum,
    minimum,
    padded,
    splat,
    store,
    vector,
)
from pmfkit.kernels.tiles import BLOCK

# Rows of `Scratch.vectors`.
LATENTS, SEEN, DRAW, SPARE, LABELS = range(5)

_JITTER = 2.0**-20  # About what rounding can take from the least eigenvalue of a Gram matrix.
_GUMBEL = 1 << 16  # The counters of the components' random numbers start here, past those of u.


class Parameters(NamedTuple):
    """The columns' loadings and the mixture prior, in float32."""

    columns: np.ndarray  # (rank + 2, columns): Vᵀ, then b, then 1/σ.
    components: np.ndarray  # (components, rank + 1, rank + 1): (I μ)ᵀΛ(I μ), less I on the first `rank` rows.
    log_weights: np.ndarray  # log π + ½ log |Λ|


class DenseRows(NamedTuple):
    """A table's rows, with rows and columns padded to whole vectors. A cell's latent lies from `low` to `high`."""

    low: np.ndarray
    high: np.ndarray
    seen: np.ndarray  # 1 or 0
    streams: np.ndarray  # (rows / WIDTH, WIDTH) int32: each row's stream of random numbers.
    latents: np.ndarray  # z, which is read and drawn again. The rest are only written.
    factors: np.ndarray  # (rows, rank + 1): u, and then 0.
    labels: np.ndarray  # k
    means: np.ndarray  # Of a blank's latent, given k and the observed cells' latents. Empty if not wanted.
    variances: np.ndarray  # Of a blank's latent, given the same.


class Scratch(NamedTuple):
    design: np.ndarray
    gram: np.ndarray
    factor: np.ndarray
    chosen: np.ndarray
    vectors: np.ndarray


def scratch(rank: int, columns: int) -> Scratch:
    size = (rank + 2 + BLOCK) | 1  # An odd stride spreads a column over the cache's sets.
    length = max(padded(columns), size) | 1
    shapes = [(size, length), *[(size, size)] * 3, (LABELS + 1, length)]
    return Scratch(*(aligned_zeros(*shape, WIDTH) for shape in shapes))


@instruction(vector)
def _uniform(code: Code, key: Any, streams: Any, batch: Any, counter: Any) -> Any:
    """Draw a uniform number strictly between 0 and 1 for each row of the batch."""
    bits, _ = threefry(code, key, code.load(streams, batch, INT64(0)), code.splat(code.ir.trunc(counter, INT32)))
    return code.extreme("<", uniform(code, bits), 1 - 2.0**-23)


@instruction(vector)
def _if_positive(code: Code, test: Any, then: Any, otherwise: Any) -> Any:
    """Return `then` in the lanes where `test` is positive, and `otherwise` in the rest."""
    return code.ir.select(code.ir.fcmp_ordered(">", test, code.splat(0.0)), then, otherwise)


@subroutine
def _gram(columns: np.ndarray, count: int, work: Scratch) -> None:
    """Set `work.gram` to (Φ t)ᵀ(Φ t) for each row of the batch, over the first `count` columns."""
    design, vectors, rank = work.design, work.vectors, len(columns) - 2
    for j in range(count):
        store(vectors, SEEN, j, load(vectors, SEEN, j) * columns[rank + 1, j])
        store(design, rank, j, load(vectors, SEEN, j) * (load(vectors, LATENTS, j) - columns[rank, j]))
    for d in range(rank):
        for j in range(count):
            store(design, d, j, load(vectors, SEEN, j) * columns[d, j])
    row_products(design, rank + 1, count, work.gram)


@subroutine
def _choose(parameters: Parameters, key: int, streams: np.ndarray, batch: int, work: Scratch) -> None:
    """Draw each row's component k by the Gumbel-max trick, and keep its Cholesky factor in `work.chosen`."""
    factor, chosen, size = work.factor, work.chosen, parameters.components.shape[1]
    best, label = splat(-np.inf), splat(0.0)
    for k in range(len(parameters.components)):
        for i in range(size):
            for j in range(i + 1):
                store(factor, i, j, load(work.gram, i, j) + parameters.components[k, i, j])
        factor_plus_identity(factor, size, splat(_JITTER))
        last = load(factor, size - 1, size - 1)
        score = parameters.log_weights[k] - 0.5 / (last * last)
        score -= log(0.0 - log(_uniform(key, streams, batch, _GUMBEL + k)))
        for d in range(size - 1):
            score += log(load(factor, d, d))
        lead = score - best
        best, label = maximum(score, best), _if_positive(lead, splat(np.float32(k)), label)
        for i in range(size):
            for j in range(i + 1):
                store(chosen, i, j, _if_positive(lead, load(factor, i, j), load(chosen, i, j)))
    store(work.vectors, LABELS, 0, label)


@subroutine
def _moments(columns: np.ndarray, count: int, work: Scratch) -> None:
    """Work out each cell's posterior mean and variance as a blank, given the row's component.

    With x = L⁻¹v, the mean b + xᵀh replaces `LATENTS`, and the variance xᵀx + σ² replaces `SEEN`.
    """
    vectors, rank = work.vectors, len(columns) - 2
    for j in range(count):
        for d in range(rank):
            store(vectors, SPARE, d, splat(columns[d, j]))
        solve_lower(work.chosen, rank, vectors, np.int64(SPARE))
        mean, variance = splat(columns[rank, j]), splat(1 / (columns[rank + 1, j] * columns[rank + 1, j]))
        for d in range(rank):
            mean += load(vectors, SPARE, d) * load(work.chosen, rank, d)
            variance += load(vectors, SPARE, d) * load(vectors, SPARE, d)
        store(vectors, LATENTS, j, mean)
        store(vectors, SEEN, j, variance)


@subroutine
def _draw_latents(rows: DenseRows, columns: np.ndarray, key: int, i: int) -> None:
    """Draw row i's latents given its factors, each within its cell's bounds. Here the lanes are columns."""
    rank, stream = len(columns) - 2, rows.streams[i // WIDTH, i % WIDTH]
    for j in range(0, columns.shape[1], WIDTH):
        score = load(columns, rank, j)
        for d in range(rank):
            score += load(columns, d, j) * rows.factors[i, d]
        low, high, root = load(rows.low, i, j), load(rows.high, i, j), load(columns, rank + 1, j)
        noise = truncated_normal((low - score) * root, (high - score) * root, key, stream, j)
        store(rows.latents, i, j, minimum(maximum(score + noise / root, low), high))


@kernel
def draw_rows(
    rows: DenseRows, parameters: Parameters, count: int, key: int, batches: np.ndarray, work: Scratch
) -> None:
    """Draw k, u and z for `batches` of WIDTH consecutive rows. `count` is of the columns, without the padding."""
    vectors, rank = work.vectors, len(parameters.columns) - 2
    latents, seen, draw = np.int64(LATENTS), np.int64(SEEN), np.int64(DRAW)
    for batch in range(len(batches)):
        first = np.int64(batches[batch, 0])
        read_rows(rows.latents, batches, batch, vectors, latents)
        read_rows(rows.seen, batches, batch, vectors, seen)
        _gram(parameters.columns, count, work)
        _choose(parameters, key, rows.streams, first // WIDTH, work)
        for d in range(rank):
            normal, _ = normal_pair(key, 0, rows.streams, first // WIDTH, d)
            store(vectors, DRAW, d, load(work.chosen, rank, d) + normal)
        store(vectors, DRAW, rank, splat(0.0))
        solve_upper(work.chosen, rank, vectors, draw)
        write_rows(vectors, draw, batches, batch, rows.factors)
        for i in range(first, first + WIDTH):
            rows.labels[i] = vectors[LABELS, 0, i - first]
            _draw_latents(rows, parameters.columns, key, i)
        if len(rows.means):
            _moments(parameters.columns, count, work)
            write_rows(vectors, latents, batches, batch, rows.means)
            write_rows(vectors, seen, batches, batch, rows.variances)
