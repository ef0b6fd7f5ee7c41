"""Assemble the app from the routes, the page and the middleware."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from pmfkit import Model, __version__
from pmfkit.io.files import AnyPath
from pmfkit.server import schemas
from pmfkit.server.guard import Guard, checked_token
from pmfkit.server.live import Live, Notify, TitleOptions
from pmfkit.server.metrics import Meter, Metrics
from pmfkit.server.openapi import described
from pmfkit.server.queues import LargeBodies
from pmfkit.server.refusals import Refusal
from pmfkit.server.routes import MODEL_HEADER, add_routes

_STATIC = Path(__file__).parent / "static"


def create_app(
    model: Model | AnyPath,
    titles: Any = None,
    *,
    title_options: TitleOptions = None,
    token: str | None = None,
    notify: Notify | None = None,
) -> FastAPI:
    """Make an ASGI app that serves a model, with its kernels compiled. It reloads its files when they change.

    Args:
        titles: Whatever `read_titles` takes.
        title_options: Its keywords, for each time that the titles are read.
        token: What requests must bear. Without one, only loopback is answered.
        notify: Is told when a changed file is taken up or refused.
    """
    token = None if token is None else checked_token(token)
    live = Live(model, titles, notify or (lambda _: None), title_options)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        """Watch the model's and the titles' files for as long as the app runs."""
        watcher = asyncio.create_task(live.watch())
        yield
        watcher.cancel()

    async def error_response(_: Request, error: Exception) -> Response:
        """Give every refusal, failed validation and HTTP error the same JSON shape."""
        if isinstance(error, HTTPException):
            return JSONResponse({"error": error.detail, "field": None}, error.status_code, error.headers)
        refusal = Refusal.of_invalid(error) if isinstance(error, RequestValidationError) else error
        assert isinstance(refusal, Refusal)
        response = refusal.response()
        response.headers[MODEL_HEADER] = live.answers.tag
        return response

    app = FastAPIOffline(
        title="pmfkit",
        version=__version__,
        redoc_url=None,
        lifespan=lifespan,
        responses={"4XX": {"model": schemas.Problem, "description": "What was wrong, and in which field"}},
        exception_handlers=dict.fromkeys([Refusal, RequestValidationError, HTTPException], error_response),
        generate_unique_id_function=lambda route: route.name,
        # FastAPI's OpenTelemetry spans hold the query string, with its user id, and its logs may quote a request.
        telemetry={"tracing": False, "logs": False},
    )
    app.state.lifespan = lifespan
    metrics = Metrics(live)
    add_routes(app, live, metrics)
    app.get("/", include_in_schema=False)(lambda: FileResponse(_STATIC / "index.html"))
    app.mount("/static", StaticFiles(directory=_STATIC))
    app.add_middleware(LargeBodies)  # The first is the innermost.
    app.add_middleware(Guard, token=token)
    app.add_middleware(Meter, metrics=metrics, routes=set(app.openapi()["paths"]))
    plain_schema = app.openapi
    locked = token is not None
    app.openapi = lambda: described(plain_schema(), live.answers, locked=locked)  # type: ignore[method-assign]
    return app
