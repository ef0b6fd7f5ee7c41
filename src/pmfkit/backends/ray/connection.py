"""Join a Ray cluster, or start one that talks to nothing beyond this machine."""

import contextlib
import logging
import os
import socket
from collections.abc import Iterator
from unittest import mock
from urllib.parse import urlsplit

import ray

from pmfkit.errors import PmfkitError
from pmfkit.io.terminal import printable, quoted

_SECONDS_TO_ANSWER = 5


@contextlib.contextmanager
def offline() -> Iterator[None]:
    """Make the Ray nodes that start within this context bind to loopback, and reach for no other address.

    Left alone, Ray finds its own address by routing to a public one. And even with the dashboard and usage
    reports off, the dashboard's process starts, asks cloud metadata services where it is, and reports that
    reports are off. No option prevents that, so the process is not started.
    """
    settings = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        mock.patch.dict(os.environ, settings),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),  # The first setting, as read on import.
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        yield


@contextlib.contextmanager
def connected(address: str | None, local_cpus: int) -> Iterator[None]:
    """Join the cluster at `address`, or start a local one, for the length of this context.

    A connection that the program made itself is used, and left open.
    """
    if ray.is_initialized():
        current = ray.get_runtime_context().gcs_address
        if address not in (None, "auto", current):
            raise PmfkitError(f"this program has already joined the Ray cluster at {current}: leave the address out")
        yield
        return
    origin = "the address"
    if address in (None, "auto") and (given := os.environ.get("RAY_ADDRESS")):  # Ray Jobs sets it, for one.
        address = None if given == "local" else given
        origin = "RAY_ADDRESS"
    if address not in (None, "auto"):
        _check_reachable(str(address), origin)
    try:
        _init(address, local_cpus)
        yield
    finally:
        ray.shutdown()


def _init(address: str | None, local_cpus: int) -> None:
    """Start Ray's driver, with a new cluster of `local_cpus` CPUs if there is no `address`."""
    try:
        # A driver takes its address from its node, so joining needs no probe either.
        with offline(), _without_upload():
            ray.init(
                address or "local",
                num_cpus=None if address else local_cpus,
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
            )
    except (OSError, RuntimeError, ray.exceptions.RayError) as error:
        what = f"join the Ray cluster at {quoted(address)}" if address else "start a local Ray cluster"
        raise PmfkitError(f"cannot {what}: {printable(error)}") from error


def _without_upload() -> contextlib.AbstractContextManager[object]:
    """Return a context in which Ray, under `uv run`, does not copy the working folder and its data to every node.

    That is left on for whoever sets Ray's variable for it, and in a Ray job, whose folder was sent on purpose.
    """
    if {"RAY_ENABLE_UV_RUN_RUNTIME_ENV", "RAY_JOB_CONFIG_JSON_ENV_VAR"} & os.environ.keys():
        return contextlib.nullcontext()
    return mock.patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False)


def _check_reachable(address: str, origin: str) -> None:
    """Check that something listens at `address`, since Ray would retry for minutes. `origin` names it in errors."""
    try:
        place = urlsplit(f"//{address}")
        host, port = place.hostname, place.port
    except ValueError:
        host = port = None
    if not (host and port):
        raise PmfkitError(f"{origin} must be the Ray head's host:port, or 'auto', not {quoted(address)}")
    try:
        socket.create_connection((host, port), _SECONDS_TO_ANSWER).close()
    except (OSError, UnicodeError) as error:
        raise PmfkitError(
            f"cannot reach a Ray cluster at {quoted(address)} ({getattr(error, 'strerror', None) or error}): "
            f"{origin} must be what 'ray start --head' printed, or be left out to start a local cluster"
        ) from None
