"""Arrays that live in a temporary file, for ratings that outgrow memory. The file goes when the array does."""

import mmap
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack

import numpy as np
from numpy.typing import DTypeLike

from pmfkit.errors import PmfkitError
from pmfkit.io.terminal import printable
from pmfkit.threads import blocks

_BLOCK = 1 << 20


def spilled(pieces: Iterable[Sequence[np.ndarray]], dtypes: Sequence[DTypeLike]) -> list[np.ndarray]:
    """Concatenate each piece's first arrays, its second ones and so on, into arrays mapped from temporary files.

    Only one piece is in memory at a time.
    """
    try:
        with ExitStack() as stack:
            files = [stack.enter_context(tempfile.TemporaryFile()) for _ in dtypes]
            for piece in pieces:
                for file, array, dtype in zip(files, piece, dtypes, strict=True):
                    # Writing through the map would meet a full disk with a signal, not with an error.
                    file.write(np.ascontiguousarray(array, dtype).data)
                    file.flush()
            maps = [mmap.mmap(file.fileno(), 0) for file in files]
    except OSError as error:
        raise PmfkitError(
            f"cannot keep the ratings in {printable(tempfile.gettempdir())}: {error.strerror}: "
            "set TMPDIR to a disk with more room"
        ) from error
    return [np.ndarray(len(data) // np.dtype(t).itemsize, t, data) for data, t in zip(maps, dtypes, strict=True)]


def is_on_disk(array: np.ndarray) -> bool:
    return isinstance(array.base, mmap.mmap)


def converted(
    array: np.ndarray, dtype: DTypeLike, convert: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> np.ndarray:
    """Apply `convert` to `array` a block at a time, giving `dtype`. The result is on disk if `array` is."""
    parts = blocks(len(array), _BLOCK)
    if is_on_disk(array):
        return spilled(([convert(array[part])] for part in parts), [dtype])[0]
    out = np.empty(len(array), dtype)
    for part in parts:
        out[part] = convert(array[part])
    return out
