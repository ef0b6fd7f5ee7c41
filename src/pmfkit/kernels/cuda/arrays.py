"""The GPU's forms of the functions that methods call on whole tables. Importing this registers them.

Each is documented where its CPU form is. Tables stay on the GPU, and only sums and small samples come back.
"""

from collections.abc import Sequence

import cupy
import numpy as np

from pmfkit.kernels import dense, gammas, halves, pairs
from pmfkit.kernels.cuda.pairs import scores_at

_SLAB = 1024  # Rows whose products are added in float32. The slabs are multiplied side by side.


def generator(key: int) -> cupy.random.Generator:
    """Of the GPU's random numbers. Philox is the kind that costs nothing to seed."""
    return cupy.random.Generator(cupy.random.Philox4x3210(key))


@dense.product.register(cupy.ndarray)
def _product(tall: np.ndarray, small: np.ndarray, threads: int) -> np.ndarray:
    return tall @ cupy.asarray(small, np.float32)


@dense.cross.register(cupy.ndarray)
def _cross(left: np.ndarray, right: np.ndarray, threads: int) -> np.ndarray:
    (slabs, rest), (most, last) = dense.slabs(left, _SLAB), dense.slabs(right, _SLAB)
    return cupy.asnumpy((slabs.mT @ most).sum(axis=0, dtype=np.float64) + rest.T @ last)


@dense.weighted_cross.register(cupy.ndarray)
def _weighted_cross(left: np.ndarray, weights: np.ndarray, rights: Sequence[np.ndarray], threads: int) -> np.ndarray:
    weighted = left * weights[:, None]
    return np.hstack([_cross(weighted, right, threads) for right in rights])


@halves.narrowed.register(cupy.ndarray)
def _narrowed(table: np.ndarray) -> np.ndarray:
    return table.clip(-halves.LARGEST, halves.LARGEST).astype(np.float16)


@pairs.scores_at.register(cupy.ndarray)
def _scores_at(users: np.ndarray, items: np.ndarray, user_index: np.ndarray, item_index: np.ndarray) -> np.ndarray:
    return cupy.asnumpy(scores_at(users, items, user_index, item_index))


@gammas.misfits.register(cupy.ndarray)
def _misfits(squares: np.ndarray, counts: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    halved, terms = counts / 2, []
    for shape in shapes.tolist():
        terms.append(((shape + halved) * np.log1p(squares / (2 * shape))).astype(np.float64).sum())
    return cupy.asnumpy(cupy.stack(terms))


@gammas.standard_gammas.register(cupy.ndarray)
def _standard_gammas(shapes: np.ndarray, key: int) -> np.ndarray:
    return generator(key).standard_gamma(shapes.astype(np.float64)).astype(np.float32)
