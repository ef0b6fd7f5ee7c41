"""The routes."""

from collections.abc import Callable
from typing import Annotated

from fastapi import FastAPI, Query
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic_core import to_json

from pmfkit.server import schemas
from pmfkit.server.answers import Answers, Record
from pmfkit.server.live import Live
from pmfkit.server.metrics import Metrics
from pmfkit.server.queues import LONG_LIST, Queue

MODEL_HEADER = "Pmfkit-Model"

_THREADS = 4  # Most of a small request holds the GIL, so more would only take turns.


def add_routes(app: FastAPI, live: Live, metrics: Metrics) -> None:
    usual, long_lists = Queue(_THREADS), Queue(1)

    async def queued(ask: Callable[[Answers], Record], size: int = 0) -> Response:
        """On a thread, so that the event loop stays free."""
        async with (long_lists if size > LONG_LIST else usual).turn():
            answers = live.answers
            return await run_in_threadpool(lambda: as_json(answers, ask(answers)))

    @app.get("/recommend", response_model=schemas.Recommendations)
    async def recommend(asked: Annotated[schemas.UserQuery, Query()]) -> Response:
        """The best items that a user has not rated. An unknown user gets what is popular and liked."""
        return await queued(lambda answers: answers.recommend([asked.user], asked)[0], asked.size)

    @app.post("/recommend", response_model=schemas.Recommendations)
    async def recommend_among(asked: schemas.UserBody) -> Response:
        """The same, with items to choose among or to leave out."""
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
    async def similar(asked: Annotated[schemas.SimilarQuery, Query()]) -> Response:
        """The items that the same people like and dislike."""
        return await queued(lambda answers: answers.similar(asked.item, asked.n), asked.n)

    @app.post("/similar", response_model=schemas.Neighbors)
    async def similar_among(asked: schemas.SimilarBody) -> Response:
        """The same, with items to choose among or to leave out."""
        return await queued(lambda answers: answers.similar(asked.item, asked.n, **asked.limits), asked.n)

    @app.get("/search", response_model=schemas.Matches)
    async def search(asked: Annotated[schemas.SearchQuery, Query()]) -> Response:
        """The model's items by title, or by id where they have none."""
        return await queued(lambda answers: answers.search(asked.q, asked.n), asked.n)

    @app.get("/info", response_model=schemas.Info)
    async def info() -> Response:
        """The model in service."""
        answers = live.answers
        return as_json(answers, dict(answers.info))

    @app.get("/health")
    async def health() -> schemas.Health:
        """It needs no token."""
        return schemas.Health(generation=live.generation, stale=live.stale)

    @app.get("/metrics", response_class=PlainTextResponse)
    def prometheus_metrics() -> Response:
        """Requests, latency and the model in service, for Prometheus."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def as_json(answers: Answers, answer: Record) -> Response:
    """The tests hold answers to their schemas, so that requests need not pay for it."""
    content = to_json(answer, inf_nan_mode="null")
    return Response(content, media_type="application/json", headers={MODEL_HEADER: answers.tag})
