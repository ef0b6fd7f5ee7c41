"""Listen on an address, with Granian."""

import asyncio
import contextlib
import functools
import gc
import http.client
import ipaddress
import os
import signal
import socket
import sys
import threading
import webbrowser
from collections.abc import Callable, Iterator
from typing import Any

from fastapi import FastAPI
from granian import Granian
from granian.constants import HTTPModes, Interfaces
from granian.http import HTTP1Settings
from granian.log import LogLevels
from granian.server.embed.asyncio import Server

from pmfkit import Model, checks, read_titles
from pmfkit.errors import PmfkitError, silenced
from pmfkit.io.files import AnyPath
from pmfkit.server.app import create_app
from pmfkit.server.guard import is_loopback
from pmfkit.server.live import Notify, TitleOptions
from pmfkit.server.workers import AppFactory, linked, worker_app

if sys.platform == "win32":
    from asyncio import run as run_event_loop
else:  # It gives a tenth more lists a second, and Granian's workers take it too. Windows has none.
    from uvloop import run as run_event_loop

MAX_WORKERS = 256
IDLE_SECONDS = 75.0
"""How long a client has to send its next headers. Proxies reuse a connection for 60 s, and must close it first."""
STOP_SECONDS = 10
"""How long the requests under way have to finish, once the server is told to stop."""

_BACKLOG = 2048  # More than the queues hold, so that it is they that refuse a request, with a reason.
_DESCRIPTORS = 10_240  # The most that macOS allows. Idle connections would soon use up the usual 256 or 1,024.
_HEAD_BYTES = 1 << 16  # For a request's URL and headers. The longest id takes 12,000 in a URL.
_PROBE_SECONDS = 0.02
_SWITCH_SECONDS = 0.0002  # Beside a large request, a small one waits this long for the GIL some fifty times.
_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGBREAK", "SIGHUP")]


def serve(
    model: Model | AnyPath,
    titles: Any = None,
    *,
    title_options: TitleOptions = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    workers: int = 1,
    token: str | None = None,
    notify: Notify | None = None,
    browse: bool = False,
) -> None:
    """Serve a model over HTTP until interrupted. The port opens only once the kernels are compiled.

    Args:
        port: 0 takes a free one.
        workers: How many processes answer. Each holds a copy of the model.
        notify: Is also told the address, once it is ready.
        browse: Open the page in a browser.
    """
    checks.whole_number("port", port, 0, 65535)
    workers = checks.whole_number("workers", workers, 1, MAX_WORKERS)
    if token is None and not is_loopback(host):
        raise PmfkitError(
            f"serving on '{host}' would show other machines what people like: "
            "set a token (PMFKIT_TOKEN or --token), or stay on 127.0.0.1"
        )
    if workers > 1 and not _in_main_thread():
        raise PmfkitError("workers are stopped by signals, so serve them from the main thread")
    notify = notify or (lambda _: None)
    if workers > 1 and titles is not None and not _is_file(titles):
        titles = read_titles(titles, **title_options or {})  # A pipe can be read only once.
        title_options = None
    make_app = functools.partial(create_app, model, titles, title_options=title_options, token=token)
    # The app is made here even if workers will serve, so that a bad file is reported and the kernels compiled once.
    app = make_app(notify=notify)
    address, port = _free_address(host, port)
    url_host = f"[{host}]" if ":" in host else host
    url = f"http://{url_host}:{port}"
    options = _granian_options(address, port)

    def ready() -> None:
        notify(f"Ready at {url} (the API is at {url}/docs). Ctrl-C stops it.")
        if browse:
            webbrowser.open(url)

    with _process_restored(), _when_answering(address, port, ready):
        if workers == 1:
            _tune_process()
            run_event_loop(_serve_here(app, options))
        else:
            del app
            gc.collect()
            _serve_in_workers(functools.partial(_worker_app, make_app), workers, options, notify)


def _granian_options(address: str, port: int) -> dict[str, Any]:
    return {
        "address": address,
        "port": port,
        "http": HTTPModes.http1,
        "websockets": False,
        "backlog": _BACKLOG,
        "backpressure": _BACKLOG,
        "http1_settings": HTTP1Settings(header_read_timeout=round(1000 * IDLE_SECONDS), max_buffer_size=_HEAD_BYTES),
        "log_access": False,  # It would be a list of who asked for what.
        "log_level": LogLevels.error,
        "log_dictconfig": {"incremental": True, "handlers": {}, "loggers": {}},  # The caller's logging stays as it is.
    }


async def _serve_here(app: FastAPI, options: dict[str, Any]) -> None:
    """Serve from this process until SIGINT or SIGTERM. That works from a script or a thread, with no guard."""
    # The lifespan is run here, since Granian would leave it open if a stalled client outlasts the time to stop.
    server = Server(app, interface=Interfaces.ASGINL, **options)
    stopping = asyncio.Event()
    loop = asyncio.get_running_loop()
    if _in_main_thread():
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stopping.set))
    async with app.state.lifespan(app):
        serving = asyncio.create_task(server.serve())
        serving.add_done_callback(lambda _: stopping.set())
        await stopping.wait()
    server.stop()
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(serving, STOP_SECONDS)


def _serve_in_workers(make_app: AppFactory, workers: int, options: dict[str, Any], notify: Notify) -> None:
    """Serve from several processes, each with an app from `make_app`. Granian replaces any that dies."""
    server = Granian(
        "pmfkit",
        interface=Interfaces.ASGI,
        workers=workers,
        respawn_failed_workers=True,
        workers_kill_timeout=STOP_SECONDS,
        **options,
    )
    with linked(make_app, notify):
        # Granian's own loader would put the current folder first on the path, before the standard library.
        server.serve(target_loader=worker_app, wrap_loader=False)


def _worker_app(make_app: Callable[..., FastAPI], notify: Notify) -> FastAPI:
    """Make the app in a worker, and tune that process for serving."""
    with silenced():  # `serve` has given the warnings once.
        app = make_app(notify=notify)
    _tune_process()
    return app


def _tune_process() -> None:
    """Set the process for short pauses and many connections."""
    gc.freeze()  # Or else a full collection walks all of Numba's objects while every request waits.
    sys.setswitchinterval(_SWITCH_SECONDS)
    if sys.platform != "win32":  # Windows has no such limit.
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < _DESCRIPTORS:
            allowed = _DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _DESCRIPTORS)
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))


@contextlib.contextmanager
def _process_restored() -> Iterator[None]:
    """On exit, put back the garbage collector's state, the GIL's switch interval and the signal handlers."""
    with contextlib.ExitStack() as stack:
        stack.callback(gc.unfreeze)
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        for number in _SIGNALS if _in_main_thread() else []:
            stack.callback(signal.signal, number, signal.getsignal(number))
        yield


def _free_address(host: str, port: int) -> tuple[str, int]:
    """Resolve `host` and `port` to an IP address and a port that are free to listen on.

    Granian looks up no name, and would share a port with another Granian.
    """
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with socket.create_server((host, port), family=family) as trial:
            return trial.getsockname()[:2]
    except (OSError, TypeError) as error:  # A TypeError is a name that cannot be encoded.
        raise PmfkitError(f"cannot listen on {host}, port {port}: {error}. Try another --port or --host") from None


@contextlib.contextmanager
def _when_answering(address: str, port: int, ready: Callable[[], None]) -> Iterator[None]:
    """Poll the server from a thread, and call `ready` once it answers. Granian's hooks run before it listens."""
    if ipaddress.ip_address(address).is_unspecified:
        address = "::1" if ":" in address else "127.0.0.1"
    ended = threading.Event()

    def probe() -> None:
        while not ended.wait(_PROBE_SECONDS):
            if _is_answering(address, port):
                ready()
                return

    threading.Thread(target=probe, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def _is_answering(address: str, port: int) -> bool:
    try:
        with contextlib.closing(http.client.HTTPConnection(address, port)) as connection:
            connection.request("GET", "/health")
            return bool(connection.getresponse().read())
    except OSError, http.client.HTTPException:
        return False


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _is_file(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and os.path.isfile(os.path.expanduser(source))
