"""How requests wait, so that overload gets a prompt 503 and large requests do not hold up small ones."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Hashable
from typing import Any

from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pmfkit.server.refusals import Refusal
from pmfkit.server.schemas import MAX_BODY_BYTES

MAX_WAITING = 256
MAX_WAIT_SECONDS = 2.0
LARGE_BODY_BYTES = 4096
LONG_LIST = 100
BODY_SECONDS = 10.0
MAX_BATCH_SIZE = 64  # A call's fixed cost is then a small share, and the event loop is not held for long.


class Queue:
    """Lets `width` requests work at once, in order of arrival."""

    def __init__(self, width: int) -> None:
        self._turns = asyncio.Semaphore(width)
        self._waiting = 0

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Wait for a turn and hold it. A request that finds the queue full, or waits too long, is refused with 503."""
        if self._waiting >= MAX_WAITING:
            raise _busy()
        self._waiting += 1
        try:
            async with asyncio.timeout(MAX_WAIT_SECONDS):
                await self._turns.acquire()
        except TimeoutError:
            raise _busy() from None
        finally:
            self._waiting -= 1
        try:
            yield
        finally:
            self._turns.release()


class Batches:
    """Lets requests that arrive together share a call. No timer waits for a batch to fill."""

    def __init__(self) -> None:
        self._open: dict[Hashable, tuple[list[Any], asyncio.Task[list[Any]]]] = {}

    async def join(self, key: Hashable, entry: Any, call: Callable[[list[Any]], list[Any]]) -> Any:
        """Add `entry` to the open batch for `key`, and return its result from one `call` on the whole batch."""
        if key not in self._open:
            self._open[key] = [], asyncio.create_task(self._run(key, call))
        entries, results = self._open[key]
        index = len(entries)
        entries.append(entry)
        return (await asyncio.shield(results))[index]  # A request that is cancelled must not cancel the others.

    async def _run(self, key: Hashable, call: Callable[[list[Any]], list[Any]]) -> list[Any]:
        """Let the batch grow until it is full or no more requests arrive, then close it and make the call."""
        entries, _ = self._open[key]
        seen = 0
        while seen < len(entries) < MAX_BATCH_SIZE:
            seen = len(entries)
            # A request takes two turns of the event loop to get here: one makes its task, and the next runs it.
            await asyncio.sleep(0)
            await asyncio.sleep(0)
        del self._open[key]
        return call(entries)


class LargeBodies:
    """Middleware that limits a body's size and time to arrive, and lets large bodies through one at a time.

    FastAPI parses them on the event loop, where all else waits.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._queue = Queue(1)
        self._limited = RequestBodyLimitMiddleware(self._pass_on, max_body_size=MAX_BODY_BYTES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST":
            return await self._app(scope, receive, send)
        try:
            await self._limited(scope, receive, send)
        except Refusal as refusal:
            await refusal.response()(scope, receive, send)

    async def _pass_on(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Read the whole body, wait for a turn if it is large, and then hand the request to the app."""
        messages = await _whole_body(receive)  # It comes first, so that a slow sender holds no turn.
        if messages[-1]["type"] == "http.disconnect":
            return
        body = b"".join(message.get("body", b"") for message in messages)
        messages = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return messages.pop() if messages else await receive()

        turn = self._queue.turn() if len(body) > LARGE_BODY_BYTES else contextlib.nullcontext()
        async with turn:
            await self._app(scope, replay, send)


async def _whole_body(receive: Receive) -> list[Message]:
    """Receive all the messages of a request's body, or refuse it with 408 if they come too slowly."""
    try:
        async with asyncio.timeout(BODY_SECONDS):
            messages = [await receive()]
            while messages[-1].get("more_body"):
                messages.append(await receive())
    except TimeoutError:
        raise Refusal("body", f"it did not arrive within {BODY_SECONDS:g} s: send it again", 408) from None
    return messages


def _busy() -> Refusal:
    return Refusal(None, "the server is busy: try again in a moment", 503)
