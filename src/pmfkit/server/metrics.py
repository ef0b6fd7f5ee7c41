"""Prometheus metrics. Labels come from fixed sets and never from a request, so they hold no id."""

import functools
import os
import time
from collections.abc import Collection, Iterator
from datetime import datetime

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pmfkit.server.live import Live

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
"""The variable that has the client keep counts in files, where any worker can add them up."""

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics:
    """The registry of request counts and latencies, which also reports on the model in service."""

    def __init__(self, live: Live) -> None:
        self._live = live
        self.registry = CollectorRegistry()
        self.registry.register(self)
        # With several workers the counts are read from their files, so this process's own must not be registered too.
        own = None if SHARED_FOLDER in os.environ else self.registry
        if own is None:
            MultiProcessCollector(self.registry)
        ProcessCollector(registry=own)
        requests = Counter("pmfkit_requests", "Requests answered or refused.", ["route", "status"], registry=own)
        seconds = Histogram(
            "pmfkit_request_duration_seconds", "Time to an answer's start.", ["route"], registry=own, buckets=_SECONDS
        )
        # Looking a label up costs more than counting.
        self._requests = functools.cache(requests.labels)
        self._seconds = functools.cache(seconds.labels)

    def count(self, route: str, status: int, seconds: float) -> None:
        """Record one request's status and latency."""
        self._requests(route, status).inc()
        self._seconds(route).observe(seconds)

    def collect(self) -> Iterator[Metric]:
        """Yield the metrics that describe the model in service. Prometheus' client calls this at each scrape."""
        live = self._live
        info = live.answers.info
        about = {"method": info.method, "checksum": info.checksum or "", "version": info.version}
        yield InfoMetricFamily("pmfkit_model", "The model in service.", about)
        yield GaugeMetricFamily("pmfkit_model_generation", "1, and one more for each replacement.", live.generation)
        yield GaugeMetricFamily("pmfkit_model_stale", "1 if the latest change to the files was refused.", live.stale)
        if info.fitted_at is not None:
            fitted = datetime.fromisoformat(info.fitted_at).timestamp()
            yield GaugeMetricFamily("pmfkit_model_fitted_timestamp_seconds", "When the model was fitted.", fitted)


class Meter:
    """Middleware that counts and times each request. It is plain ASGI, for speed."""

    def __init__(self, app: ASGIApp, metrics: Metrics, routes: Collection[str]) -> None:
        self._app, self._metrics, self._routes = app, metrics, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start = time.perf_counter()
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        route = path if path in self._routes else "other"
        started = False

        async def send_counted(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                self._metrics.count(route, message["status"], time.perf_counter() - start)
            await send(message)

        try:
            return await self._app(scope, receive, send_counted)
        except Exception:
            if not started:  # FastAPI sends its 500 from outside all middleware.
                self._metrics.count(route, 500, time.perf_counter() - start)
            raise
