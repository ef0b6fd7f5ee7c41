"""Stand-ins for CuPy and for the kernel compiler, so that the GPU's code is tested on machines that have no GPU.

An array here is as strict as CuPy's: it does not mix with NumPy's, and does not turn into one unasked. A kernel's
Python source runs as it is, on a thread for each of a block's threads.
"""

import contextlib
import functools
import inspect
import math
import threading
import types

import numpy as np
import scipy.special

copied = {"up": 0, "down": 0}
"""The bytes that have crossed to the device, and back."""


def _inside(value, may_be_host=False):
    if isinstance(value, Array):
        return value.data
    if isinstance(value, list | tuple):
        parts = [_inside(part, may_be_host) for part in value]
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    if isinstance(value, np.ndarray) and not may_be_host:
        raise TypeError("a NumPy array was mixed with a device array")
    return value


def _on_device(function):
    def call(*arguments, **options):
        result = function(*_inside(arguments), **{name: _inside(value) for name, value in options.items()})
        return Array(result) if isinstance(result, np.ndarray | np.generic) else result

    return call


class Array(np.lib.mixins.NDArrayOperatorsMixin):
    __cuda_array_interface__ = None

    def __init__(self, data):
        self.data = np.asarray(data)

    def __array__(self, *_, **__):
        raise TypeError("a device array was used as a NumPy array")

    def __array_ufunc__(self, ufunc, method, *arguments, **options):
        with np.errstate(all="ignore"):
            return _on_device(getattr(ufunc, method))(*arguments, **options)

    def __array_function__(self, function, _, arguments, options):
        return (asarray if function is np.asarray else _on_device(function))(*arguments, **options)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self.data, name)
        return _on_device(found) if callable(found) else Array(found) if isinstance(found, np.ndarray) else found

    def __getitem__(self, index):
        return Array(self.data[_inside(index, may_be_host=True)])

    def __setitem__(self, index, value):
        self.data[_inside(index, may_be_host=True)] = _inside(value)

    def __len__(self):
        return len(self.data)

    def __float__(self):
        return float(self.data)

    def __bool__(self):
        return bool(self.data)

    def set(self, values):
        copied["up"] += values.nbytes
        self.data[...] = values

    def get(self):
        copied["down"] += self.data.nbytes
        return self.data.copy()


def asarray(values, dtype=None):
    if isinstance(values, Array):
        return Array(np.asarray(values.data, dtype))
    array = Array(np.array(values, dtype))
    copied["up"] += array.nbytes
    return array


class Generator:
    def __init__(self, seed):
        self._rng = np.random.default_rng(seed)

    def __getattr__(self, name):
        return _on_device(getattr(self._rng, name))


def _module(name, **members):
    module = types.ModuleType(name)
    vars(module).update(members)
    return module


def _cupy():
    namespace, pool = types.SimpleNamespace, types.SimpleNamespace(free_bytes=int, free_all_blocks=int)
    names = "arange", "broadcast_to", "ones", "searchsorted", "stack", "zeros"
    return _module(
        "cupy",
        **{name: _on_device(getattr(np, name)) for name in names},
        empty=lambda shape, dtype: Array(_unset(shape, dtype)),
        argsort=_on_device(functools.partial(np.argsort, kind="stable")),
        ndarray=Array,
        asarray=asarray,
        asnumpy=Array.get,
        random=namespace(Generator=Generator, Philox4x3210=int),
        get_default_memory_pool=lambda: pool,
        get_default_pinned_memory_pool=lambda: pool,
        cuda=namespace(
            Device=lambda: namespace(compute_capability="90"),
            Stream=namespace(null=contextlib.nullcontext()),
            memory=namespace(OutOfMemoryError=type("OutOfMemoryError", (MemoryError,), {})),
            runtime=namespace(
                memGetInfo=lambda: (2**36, 2**36), CUDARuntimeError=type("CUDARuntimeError", (RuntimeError,), {})
            ),
        ),
    )


class _Cuda(threading.local):
    """What a kernel sees as `cuda`. Memory starts as NaN or the largest index, so that a stray read shows."""

    def jit(self, function, device=False, **_):
        return function if device else _Kernel(function)

    @property
    def local(self):
        return types.SimpleNamespace(array=_unset)

    @property
    def shared(self):
        return types.SimpleNamespace(array=self._shared_array)

    def _shared_array(self, shape, dtype):
        caller = inspect.currentframe().f_back
        return self.memory.setdefault((self.blockIdx.x, caller.f_code, caller.f_lasti), _unset(shape, dtype))


def _unset(shape, dtype):
    return np.full(shape, math.nan if np.issubdtype(dtype, np.floating) else np.iinfo(dtype).max, dtype)


cuda = _Cuda()


class _Kernel:
    def __init__(self, function):
        self._function = function

    def __getitem__(self, grid):
        return functools.partial(self._launch, *grid)

    def _launch(self, blocks, threads, *arguments):
        barrier, memory, failures, inside = threading.Barrier(threads, timeout=60), {}, [], _inside(arguments)

        def work(thread):
            cuda.threadIdx, cuda.syncthreads, cuda.memory = types.SimpleNamespace(x=thread), barrier.wait, memory
            try:
                for block in range(blocks):
                    cuda.blockIdx = types.SimpleNamespace(x=block)
                    with np.errstate(all="ignore"):
                        self._function(*inside)
            except Exception as error:
                failures.append(error)
                barrier.abort()

        workers = [threading.Thread(target=work, args=[thread]) for thread in range(threads)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        if failures:
            raise failures[0]


def modules():
    """What to put in `sys.modules`."""
    special = {name: _on_device(getattr(scipy.special, name)) for name in ("ndtr", "ndtri")}
    return {
        "cupy": _cupy(),
        "cupyx.scipy.special": _module("cupyx.scipy.special", **special),
        "numba_cuda_mlir": _module("numba_cuda_mlir", cuda=cuda),
    }


def solve_rows(problem, results, _):
    """What the row kernel's docstrings promise, in float64. Python threads are too slow for a whole fit."""
    p, out = _inside(problem), _inside(results)
    rows, size = out.changes.shape[1:]
    design = np.column_stack([p.table[p.indexes], np.full(len(p.indexes), p.lead)]).astype(np.float64)
    owners = np.repeat(np.arange(rows), np.diff(p.offsets))
    weights = p.row_weights[owners] * p.terms[p.indexes, 1] * p.weights
    origins = np.broadcast_to(p.origins, (rows, size))
    residuals = p.gain * p.values - p.terms[p.indexes, 0] - np.vecdot(design, origins[owners])
    parts = np.split(np.sqrt(weights)[:, None] * np.column_stack([design, residuals]), p.offsets[1:-1])
    sums = np.array([part.T @ part for part in parts])
    precisions, priors = sums[:, :-1, :-1] + np.eye(size), p.means - origins
    mean = np.linalg.solve(precisions, (sums[:, -1, :-1] + priors)[..., None])[..., 0]
    noise = np.broadcast_to(out.noise, (rows, size))[..., None]
    last = (1 - out.relaxation) * mean + np.linalg.solve(np.linalg.cholesky(precisions).mT, noise)[..., 0]
    out.changes[:] = mean, last
    out.errors[:] = np.bincount(owners, weights * (residuals - np.vecdot(design, last[owners])) ** 2, rows)
    out.distances[:] = np.square(last - priors).sum(axis=1)


def launch_scores(_kernel, _blocks, _threads, *arguments):
    """What the kernel that scores pairs computes."""
    users, items, i, j, out = _inside(arguments)
    out[:] = np.vecdot(users[i, :-1], items[j, :-1]) + users[i, -1] + items[j, -1]
