"""The score b_i + c_j + u_i·v_j of given pairs, on a GPU."""

import math
from typing import Any

import cupy
import numpy as np
from numba_cuda_mlir import cuda

from pmfkit.kernels.cuda.jit import kernel, launch

_THREADS = 32


@kernel
def _scores(users: Any, items: Any, user_index: Any, item_index: Any, out: Any) -> None:
    p = cuda.blockIdx.x * _THREADS + cuda.threadIdx.x
    if p < len(out):
        i, j, rank = user_index[p], item_index[p], users.shape[1] - 1
        score = users[i, rank] + items[j, rank]
        for k in range(rank):
            score += users[i, k] * items[j, k]
        out[p] = score


def scores_at(users: np.ndarray, items: np.ndarray, user_index: np.ndarray, item_index: np.ndarray) -> np.ndarray:
    """The result stays on the GPU."""
    out = cupy.empty(len(user_index), np.float32)
    indexes = cupy.asarray(user_index, np.int32), cupy.asarray(item_index, np.int32)
    launch(_scores, math.ceil(len(out) / _THREADS), _THREADS, users, items, *indexes, out)
    return out
