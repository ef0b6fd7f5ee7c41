"""Gamma numbers and likelihoods for the rows' precision scales, each of which has a Gamma(a, a) prior."""

import numpy as np

from pmfkit.kernels.jit import kernel
from pmfkit.kernels.normals import log, normal_pair
from pmfkit.kernels.simd import WIDTH, lanes_above, load, maximum, sqrt, store, total

_LANES = np.arange(WIDTH, dtype=np.int32)[None]


def misfits(squares: np.ndarray, counts: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """Return Σ (a + count/2) · log(1 + squares/2a) over the rows, for each a of `shapes`.

    That is the part of minus the log marginal likelihood of a that depends on each row's sum of squared residuals.
    """
    out = np.empty(len(shapes))
    _misfits(shapes, _in_vectors(counts, 0), _in_vectors(squares, 0), out)
    return out


def standard_gammas(shapes: np.ndarray, key: int) -> np.ndarray:
    """Draw a float32 gamma number for each of `shapes`, which are 1 or more. `key` selects the random numbers."""
    vectors = _in_vectors(shapes, 1)
    out = np.empty_like(vectors)
    _draw_gammas(vectors, key, _LANES, np.empty((1, WIDTH), np.float32), out)
    return out.ravel()[: len(shapes)]


def _in_vectors(values: np.ndarray, padding: float) -> np.ndarray:
    """Return `values` as float32 rows of WIDTH, with the last row filled up with `padding`."""
    return np.concatenate([values, np.full(-len(values) % WIDTH, padding)], dtype=np.float32).reshape(-1, WIDTH)


@kernel
def _misfits(shapes: np.ndarray, counts: np.ndarray, squares: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with what `misfits` returns, given `counts` and `squares` in rows of WIDTH."""
    for place in range(len(shapes)):
        shape, summed = shapes[place], 0.0
        for i in range(len(squares)):
            summed += total((load(counts, i, 0) * 0.5 + shape) * log(load(squares, i, 0) * (0.5 / shape) + 1.0))
        out[place] = summed


@kernel
def _draw_gammas(shapes: np.ndarray, key: int, lanes: np.ndarray, work: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with gamma numbers of these `shapes`, by rejection in each lane (Marsaglia and Tsang 2000)."""
    for i in range(len(shapes)):
        d, waiting, counter = load(shapes, i, 0) - 1 / 3, (1 << WIDTH) - 1, 0
        while waiting:
            x = normal_pair(key, i * WIDTH, lanes, 0, counter)[0]
            y, z = normal_pair(key, i * WIDTH, lanes, 0, counter + 1)  # −(y² + z²)/2 is the log of a uniform number.
            root = maximum(x / sqrt(d * 9.0) + 1.0, 1e-10)
            v = root * root * root
            refused = lanes_above(d * (v - 1.0 - log(v)), (x * x + y * y + z * z) * 0.5)
            store(work, 0, 0, d * v)
            for lane in range(WIDTH):
                if waiting >> lane & 1:
                    out[i, lane] = work[0, lane]
            waiting, counter = waiting & refused, counter + 2
