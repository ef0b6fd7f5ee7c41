"""Standard streams that are closed, full, or piped to a reader that has left."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import IO, Any

from pmfkit.io.files import writing_to


class _Guarded:
    """A stream whose writes happen within `guard`, which decides what a failure means."""

    def __init__(self, stream: IO[Any], guard: Callable[[], contextlib.AbstractContextManager[None]]) -> None:
        self._stream, self._guard = stream, guard

    def __getattr__(self, name: str) -> object:
        found = getattr(self._stream, name)
        return _Guarded(found, self._guard) if name == "buffer" else found

    def write(self, data: str | bytes) -> int:
        with self._guard():
            self._stream.write(data)
        return len(data)

    def flush(self) -> None:
        with self._guard():
            self._stream.flush()


@contextlib.contextmanager
def standard_streams() -> Iterator[None]:
    """Guard the standard streams while a command runs.

    A failed write to stdout is an error, since it loses the result. One to stderr is ignored, since losing a note must
    not cost the model.
    """
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:  # It was closed. The stand-in reads as empty, and fails when written to.
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDONLY), mode))
    stdout = sys.stdout
    sys.stdout = _Guarded(stdout, lambda: writing_to("to standard output"))
    sys.stderr = _Guarded(sys.stderr, lambda: contextlib.suppress(OSError))
    yield
    try:
        stdout.flush()
    except OSError:  # Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stdout.fileno())
