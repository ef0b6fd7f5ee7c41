"""The link between the process that called `serve` and its workers, which Granian starts and replaces.

A worker connects, and is sent the factory of its app. It replies with None once the app is warm, or else with the
reason. Then it sends whatever it has to tell the user, and it ends when the connection does.
"""

import contextlib
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from multiprocessing.connection import Client, Connection, Listener

from fastapi import FastAPI

from pmfkit.errors import PmfkitError
from pmfkit.server.live import Notify, reason
from pmfkit.server.metrics import SHARED_FOLDER

AppFactory = Callable[[Notify], FastAPI]

_PARENT_ADDRESS = "PMFKIT_PARENT_ADDRESS"
_NO_REASON_GIVEN = (
    "it ended or was killed before it was ready. Each needs memory for the model, "
    "and a script that starts them needs `if __name__ == '__main__':` around the call"
)


def worker_app() -> FastAPI:
    """Get the app's factory from the parent, make the app and report how that went.

    Granian calls this in each worker.
    """
    parent = _connect()
    make_app: AppFactory = parent.recv()
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    try:
        app = make_app(parent.send)
    except Exception as error:
        parent.send(reason(error))
        sys.exit(1)
    parent.send(None)
    return app


@contextlib.contextmanager
def linked(make_app: AppFactory, notify: Notify) -> Iterator[None]:
    """Listen for workers while a Granian server of `worker_app` runs, and pass their messages to `notify`.

    If a worker cannot start, this stops the server and raises a `PmfkitError` with the reason.
    """
    if _PARENT_ADDRESS in os.environ:  # This is a worker, which is running a script with no guard as it imports it.
        _connect().close()
        sys.exit(1)
    with contextlib.ExitStack() as stack:
        try:
            listener = stack.enter_context(Listener(authkey=multiprocessing.current_process().authkey))
        except OSError as error:
            raise PmfkitError(f"cannot make a socket for the workers: {error}. Set TMPDIR to a short path") from None
        variables = {_PARENT_ADDRESS: str(listener.address)}
        if SHARED_FOLDER not in os.environ:
            variables[SHARED_FOLDER] = stack.enter_context(tempfile.TemporaryDirectory(prefix="pmfkit-metrics-"))
        for name, value in variables.items():
            os.environ[name] = value
            stack.callback(os.environ.pop, name)
        parent = stack.enter_context(contextlib.closing(_Parent(listener, make_app, notify)))
        try:
            yield
        except SystemExit:  # Granian's way to give up on a worker that keeps dying.
            parent.gave_up = True
    if parent.gave_up:
        raise PmfkitError(f"a worker could not start: {parent.failure or _NO_REASON_GIVEN}")


class _Parent:
    """The other end of every worker's connection."""

    def __init__(self, listener: Listener, make_app: AppFactory, notify: Notify) -> None:
        self._listener, self._make_app, self._notify = listener, make_app, notify
        self.failure: str | None = None
        """Why a worker did not start, if one did not."""
        self.gave_up = self._closed = False
        threading.Thread(target=self._accept_workers, daemon=True).start()

    def close(self) -> None:
        self._closed = True
        _connect().close()  # Nothing else wakes a thread that is waiting in `accept`.

    def _accept_workers(self) -> None:
        """Give each worker that connects a thread of its own, until this is closed."""
        while True:
            with contextlib.suppress(EOFError, ConnectionError):  # A worker may die as it connects.
                worker = self._listener.accept()
                if self._closed:
                    return worker.close()
                threading.Thread(target=self._attend, args=[worker], daemon=True).start()

    def _attend(self, worker: Connection) -> None:
        """Start one worker, and then pass its messages to the user until it ends."""
        # Only a worker that comes after a failure shows that the server is not stopping anyway.
        # Granian's own check sees only the failures that take under six seconds.
        if self.failure is not None:
            self.gave_up = True
            os.kill(os.getpid(), signal.SIGTERM)
        with worker, contextlib.suppress(EOFError, OSError):
            self._start(worker)
            while True:
                self._notify(worker.recv())

    def _start(self, worker: Connection) -> None:
        """Send a worker the app's factory and wait for its reply. The first failure of any worker is kept."""
        failure = _NO_REASON_GIVEN
        try:
            worker.send(self._make_app)
            failure = worker.recv()
        finally:
            self.failure = self.failure or failure


def _connect() -> Connection:
    return Client(os.environ[_PARENT_ADDRESS], authkey=multiprocessing.current_process().authkey)


def _end_with(parent: Connection) -> None:
    """End this worker when its parent ends, even by being killed. The parent sends nothing more, so `recv` waits."""
    with contextlib.suppress(EOFError, OSError):
        parent.recv()
    os._exit(1)
