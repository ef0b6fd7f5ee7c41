"""Answer the top-N requests that arrive together with one call, which costs little more than a call for one."""

import asyncio
import contextlib
from urllib.parse import parse_qsl

from pydantic import ValidationError
from starlette.types import ASGIApp, Receive, Scope, Send

from pmfkit.server.answers import Answers, Record
from pmfkit.server.live import Live
from pmfkit.server.queues import LONG_LIST
from pmfkit.server.refusals import Refusal
from pmfkit.server.routes import as_json
from pmfkit.server.schemas import UserQuery

_MOST_USERS = 64  # The call's fixed cost is then a small share, and no request is kept waiting for long.


class Batcher:
    """A short cut for `GET /recommend`: FastAPI's way to a route costs more than a list does.

    No timer waits for a batch to fill: it is whatever has come in once the event loop finds no more. The call runs on
    the loop itself, since handing it to a thread costs more than it does, in waiting for the GIL.
    """

    def __init__(self, app: ASGIApp, live: Live) -> None:
        self._app, self._live = app, live
        self._waiting: dict[object, list[tuple[int | str, asyncio.Future[Record]]]] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The route has whatever is costly or must be refused."""
        response = self._app
        if scope.get("method") == "GET" and scope["path"].removeprefix(scope.get("root_path", "")) == "/recommend":
            with contextlib.suppress(ValidationError, Refusal):
                query = parse_qsl(scope["query_string"].decode("latin-1"), keep_blank_values=True)
                asked, answers = UserQuery.model_validate(dict(query)), self._live.answers
                if asked.n <= LONG_LIST and not asked.reasons:
                    response = as_json(answers, await self._join(answers, asked))
        await response(scope, receive, send)

    def _join(self, answers: Answers, asked: UserQuery) -> asyncio.Future[Record]:
        loop, shared = asyncio.get_running_loop(), (answers, *asked.options.values())
        if shared not in self._waiting:
            loop.call_soon(self._gather, answers, asked, shared, (0, 0))
        self._waiting.setdefault(shared, []).append((asked.user, future := loop.create_future()))
        return future

    def _gather(self, answers: Answers, first: UserQuery, shared: object, sizes: tuple[int, int]) -> None:
        """`sizes` are from the loop's last two turns, as a request takes two to get here from its socket."""
        if sizes[0] < (size := len(self._waiting[shared])) < _MOST_USERS:
            asyncio.get_running_loop().call_soon(self._gather, answers, first, shared, (sizes[1], size))
        else:
            self._answer(answers, first, shared)

    def _answer(self, answers: Answers, first: UserQuery, shared: object) -> None:
        waiting = [(user, future) for user, future in self._waiting.pop(shared) if not future.cancelled()]
        try:
            lists = answers.recommend([user for user, _ in waiting], first)
        except Exception as error:  # Only the options can be at fault, and these requests share them.
            for _, future in waiting:
                future.set_exception(error)
        else:
            for (_, future), answer in zip(waiting, lists, strict=True):
                future.set_result(answer)
