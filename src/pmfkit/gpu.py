"""A fit on an NVIDIA GPU: what it can run, and whether there is room. It needs the `cuda` extra."""

import contextlib
import traceback
from collections.abc import Iterator

from pmfkit.errors import PmfkitError, needs_extra

with needs_extra("cuda"):
    import cupy

    from pmfkit.backends.cuda import backend, solver
    from pmfkit.kernels.cuda import rows

from pmfkit.backends import Backend, Encode
from pmfkit.backends.cpu import CpuBackend
from pmfkit.data import Ratings, read_ratings
from pmfkit.inference import memory
from pmfkit.inference.options import ALS, SGD, Method
from pmfkit.ranking import exposure

_OLDEST_CAPABILITY = 75  # Turing, which is the oldest that CUDA 13 compiles for.


class Gpu:
    """This machine reads the ratings, and its GPU holds a copy of them."""

    is_local = True

    def __init__(self, threads: int) -> None:
        self.threads = threads

    def read_ratings(self, source: object) -> Ratings:
        return read_ratings(source)

    def check_memory(self, ratings: Ratings, method: Method) -> None:
        memory.check(ratings, method)
        if (size := _needed(ratings, method)) > (free := backend.free_memory()):
            raise PmfkitError(_too_little(f"about {size / 1e9:,.1f} GB of GPU memory and {free / 1e9:,.1f} GB is free"))

    def hold(self, ratings: Ratings, encode: Encode) -> Backend:
        return backend.CudaBackend(CpuBackend(encode(ratings.by_user), self.threads))


@contextlib.contextmanager
def connect(threads: int) -> Iterator[Gpu]:
    """The GPU's memory is given back on the way out."""
    try:
        with cupy.cuda.Stream.null:  # The kernels run on this one, whichever the program has chosen for itself.
            yield Gpu(threads)
    except KeyboardInterrupt as error:
        traceback.clear_frames(error.__traceback__)  # A notebook keeps them, and they would keep the GPU's arrays.
        raise
    except cupy.cuda.memory.OutOfMemoryError as error:  # Another program may have taken what was free at the start.
        traceback.clear_frames(error.__traceback__)
        raise PmfkitError(_too_little("more GPU memory than is free")) from None
    finally:
        cupy.get_default_memory_pool().free_all_blocks()
        cupy.get_default_pinned_memory_pool().free_all_blocks()


def _needed(ratings: Ratings, method: Method) -> int:
    """Roughly the bytes that a fit takes on the GPU, apart from the user's own features."""
    rank = memory.first_rank(method)
    layout = rows.layout(rank if isinstance(method, ALS) else max(rank, exposure.RANK))
    # Sorting the ratings by item takes more than holding them both ways does.
    each = (48 if ratings.weights is None else 60) + 4 * rows.EDGE**2 * layout.threads // rows.SEGMENT
    return memory.for_rows(len(ratings.users) + len(ratings.items), method, layout.width) + len(ratings) * each


def _too_little(need: str) -> str:
    return f"this fit needs {need}: lower the rank, drop the least active users and items, or use the cpu back end"


def check(method: Method | None) -> None:
    """Refuse a method that the GPU has no kernels for, and a machine with no GPU that can run them."""
    if name := _unsupported(method):
        raise PmfkitError(f"{name} is not supported on the cuda back end: use the cpu back end for it")
    if method is not None and method.rank is not None:
        solver.check_rank(method.rank)
    try:
        capability = int(cupy.cuda.Device().compute_capability)
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise PmfkitError(
            f"the cuda back end needs an NVIDIA GPU and a driver for CUDA 13, and found none ({error})"
        ) from None
    if capability < _OLDEST_CAPABILITY:
        raise PmfkitError(
            f"the cuda back end needs a GPU of compute capability {_OLDEST_CAPABILITY / 10} or more, "
            f"and this one has {capability / 10}"
        )


def _unsupported(method: Method | None) -> str | None:
    if isinstance(method, SGD):
        return "SGD"
    if not isinstance(method, ALS):
        return None
    if method.prior in ("laplace", "nuclear"):
        return f"ALS with prior={method.prior!r}"
    return next((f"ALS with {name}=True" for name in ("constrained", "nonnegative") if getattr(method, name)), None)
