"""The routes, and the queue that each waits in. A route's docstring is its description on the OpenAPI page."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any, get_type_hints
from urllib.parse import parse_qsl

from fastapi import FastAPI, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse, Response
from fastapi.routing import APIRoute
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import ValidationError
from pydantic_core import to_json

from pmfkit.server import schemas
from pmfkit.server.answers import Answers, Record
from pmfkit.server.live import Live
from pmfkit.server.metrics import Metrics
from pmfkit.server.queues import LONG_LIST, Batches, Queue

MODEL_HEADER = "Pmfkit-Model"

_THREADS = 4  # Most of a small request holds the GIL, so more would only take turns.


class _Route(APIRoute):
    """A route that validates its endpoint's `query` in one Pydantic call. FastAPI's way costs more than a list does."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        schema = get_type_hints(self.endpoint).get("query")
        default_handler = super().get_route_handler()
        if schema is None:
            return default_handler

        async def handle(request: Request) -> Response:
            if not hasattr(request.app.state, "has_pmfkit_routes"):
                return await default_handler(
                    request
                )  # Another app has included the route, perhaps behind its authentication.
            fields = parse_qsl(request.scope["query_string"].decode("latin-1"), keep_blank_values=True)
            try:
                query = schema.model_validate(dict(fields))
            except ValidationError as error:
                located = [each | {"loc": ("query", *each["loc"])} for each in error.errors()]
                raise RequestValidationError(located) from None
            return await self.endpoint(query)

        return handle


def add_routes(app: FastAPI, live: Live, metrics: Metrics) -> None:
    """Add the API's routes to `app`. Each answers from the model that is in service when its turn comes."""
    usual = Queue(_THREADS)
    long_lists = Queue(1)
    short_lists = Batches()
    app.router.route_class = _Route
    app.state.has_pmfkit_routes = True

    async def queued(ask: Callable[[Answers], Record], size: int = 0) -> Response:
        """Wait for a turn, then run `ask` on a thread. `size` is its cost, as the length of a list."""
        queue = long_lists if size > LONG_LIST else usual
        async with queue.turn():
            answers = live.answers
            return await run_in_threadpool(lambda: _as_json(answers, ask(answers)))

    @app.get("/recommend", response_model=schemas.Recommendations)
    async def recommend(query: Annotated[schemas.UserQuery, Query()]) -> Response:
        """The best items that a user has not rated. An unknown user gets what is popular and liked."""
        if query.n > LONG_LIST or query.reasons:
            return await queued(lambda answers: answers.recommend([query.user], query)[0], query.size)
        # A short list is made on the event loop, since handing it to a thread costs more than it does.
        answers = live.answers
        batch_key = (answers, *query.options.values())
        answer = await short_lists.join(batch_key, query.user, lambda users: answers.recommend(users, query))
        return _as_json(answers, answer)

    @app.post("/recommend", response_model=schemas.Recommendations)
    async def recommend_among(asked: schemas.UserBody) -> Response:
        """The best items that a user has not rated, with items to choose among or to leave out."""
        return await queued(lambda answers: answers.recommend([asked.user], asked, **asked.limits)[0], asked.size)

    @app.post("/recommend_for", response_model=schemas.VisitorRecommendations)
    async def recommend_for(asked: schemas.VisitorBody) -> Response:
        """The best items for a visitor who gave these ratings, which are not stored."""
        return await queued(lambda answers: answers.recommend_for(asked), asked.size)

    @app.post("/predict", response_model=schemas.Predictions)
    async def predict(asked: schemas.PredictBody) -> Response:
        """The rating that each user would give the item beside it, with an interval."""
        return await queued(lambda answers: answers.predict(asked), live.answers.size_of(asked))

    @app.post("/score", response_model=schemas.Scores)
    async def score(asked: schemas.ScoreBody) -> Response:
        """The relevance of each item to the user beside it, as `/recommend` scores it."""
        return await queued(lambda answers: answers.score(asked), len(set(asked.users)))

    @app.get("/similar", response_model=schemas.Neighbors)
    async def similar(query: Annotated[schemas.SimilarQuery, Query()]) -> Response:
        """The items that the same people like and dislike."""
        return await queued(lambda answers: answers.similar(query.item, query.n), query.n)

    @app.post("/similar", response_model=schemas.Neighbors)
    async def similar_among(asked: schemas.SimilarBody) -> Response:
        """The items that the same people like and dislike, with items to choose among or to leave out."""
        return await queued(lambda answers: answers.similar(asked.item, asked.n, **asked.limits), asked.n)

    @app.get("/search", response_model=schemas.Matches)
    async def search(query: Annotated[schemas.SearchQuery, Query()]) -> Response:
        """The model's items by title, or by id where they have none."""
        return await queued(lambda answers: answers.search(query.q, query.n), query.n)

    @app.get("/info", response_model=schemas.Info)
    async def info() -> Response:
        """The model in service."""
        answers = live.answers
        return _as_json(answers, dict(answers.info))

    @app.get("/health")
    async def health() -> schemas.Health:
        """Whether the server is ready, and whether it has taken up its latest files. It needs no token."""
        return schemas.Health(generation=live.generation, stale=live.stale)

    @app.get("/metrics", response_class=PlainTextResponse)
    def prometheus_metrics() -> Response:
        """Requests, latency and the model in service, for Prometheus."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    app.router.route_class = APIRoute  # For the routes that a caller adds.


def _as_json(answers: Answers, answer: Record) -> Response:
    """Serialise an answer, with its model's tag in a header.

    The tests check it against its schema, so this does not.
    """
    content = to_json(answer, inf_nan_mode="null")
    return Response(content, media_type="application/json", headers={MODEL_HEADER: answers.tag})
