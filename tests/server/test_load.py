"""Overload, and clients that are idle or slow."""

import asyncio
import contextlib
import socket
import threading
import time

import httpx2
import psutil
import pytest
import uvicorn
from support import fitted

import pmfkit
from pmfkit.server import connections, create_app, queues
from pmfkit.server.answers import Answers
from pmfkit.server.schemas import PredictBody

HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
UNFINISHED = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 90000\r\n\r\n{"
PAIR = {"users": [1], "items": [1]}


@pytest.mark.parametrize(
    ("call", "path", "body"),
    [
        ("predict", "/predict", {"users": [2], "items": [1] * 10_000}),
        ("recommend_for", "/recommend_for", {"ratings": {}, "n": 1000}),
        ("recommend", "/recommend?user=2&n=1000", None),
        ("recommend", "/recommend?user=2&n=11&reasons=1", None),
        ("score", "/score", {"users": list(range(101)), "items": [1]}),
    ],
)
@pytest.mark.parametrize(("limit", "value", "answered"), [("MAX_WAITING", 3, 4), ("MAX_WAIT_SECONDS", 0.05, 1)])
def test_large_requests_queue_or_get_503_while_small_ones_pass(monkeypatch, call, path, body, limit, value, answered):
    app, release, real = create_app(fitted("gibbs")), threading.Event(), getattr(pmfkit.Model, call)

    def held(model, *arguments, **options):
        assert options.get("users") == PAIR["users"] or release.wait(60)
        return real(model, *arguments, **options)

    async def load():
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://localhost") as client:
            large = [asyncio.create_task(client.request("POST" if body else "GET", path, json=body)) for _ in range(8)]
            finished = asyncio.as_completed(large)
            refused = [await next(finished) for _ in range(8 - answered)]
            small = await client.post("/predict", json=PAIR)
            release.set()
            return refused, small, [await response for response in finished]

    monkeypatch.setattr(pmfkit.Model, call, held)
    monkeypatch.setattr(queues, "MAX_WAIT_SECONDS", 60)
    monkeypatch.setattr(queues, limit, value)
    refused, small, rest = asyncio.run(load())
    assert {(response.status_code, response.headers["retry-after"]) for response in refused} == {(503, "1")}
    assert "busy" in refused[0].json()["error"]
    assert [response.status_code for response in [small, *rest]] == [200] * (1 + answered)


def test_a_timed_prediction_is_as_large_as_the_ratings_that_it_reads(monkeypatch):
    monkeypatch.setattr(pmfkit.Model, "has_time_effects", True)
    answers, items = Answers(model := fitted("gibbs"), None), model.items.sort("ratings")["item"].to_list()
    asked = [(items[:5], [1]), (items[-90:], None), (items[-90:], [1]), (items, [1])]
    sizes = [answers.size_of(PredictBody(users=["nobody"], items=some, times=times)) for some, times in asked]
    assert [size > queues.LONG_LIST for size in sizes] == [False, False, True, True]


@pytest.fixture
def connect(monkeypatch):
    """Opens a connection to a server in this process, which gives clients half a second."""
    monkeypatch.setattr(connections, "CLIENT_SECONDS", 0.5)
    config = uvicorn.Config(create_app(fitted("gibbs")), http=connections.Connection, ws="none", log_config=None)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener, contextlib.ExitStack() as stack:
        address, thread = listener.getsockname(), threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield lambda: stack.enter_context(socket.create_connection(address, timeout=30))
        finally:
            stack.close()
            server.should_exit = True
            thread.join()


@pytest.mark.parametrize("sent", [b"", HEALTH[:20], UNFINISHED, HEALTH + HEALTH[:20]])
def test_a_client_that_stops_is_dropped(connect, sent, caplog):
    (client := connect()).sendall(sent)
    with client.makefile("rb") as stream:  # Reading to the end times out unless the server closes.
        assert stream.read().count(b"200 OK") == sent.count(HEALTH)
    assert not caplog.records


@pytest.mark.parametrize("start", [HEALTH[:-2], UNFINISHED])
def test_a_client_that_trickles_is_dropped(connect, start):
    (client := connect()).sendall(start)

    def trickle():
        for _ in range(600):
            client.sendall(b"x")
            time.sleep(0.05)

    with pytest.raises(ConnectionError):
        trickle()


def test_a_client_that_does_not_read_is_dropped(connect):
    (client := connect()).sendall(HEALTH.replace(b"health", b"static-offline-docs/swagger-ui-bundle.js") * 50)
    assert client.recv(20).startswith(b"HTTP/1.1 200")

    def ask_on():
        for _ in range(600):
            client.sendall(HEALTH)
            time.sleep(0.05)

    with pytest.raises(ConnectionError):
        ask_on()


def test_a_client_is_kept_while_the_server_works(connect, monkeypatch):
    client, real = connect(), pmfkit.Model.similar_items
    monkeypatch.setattr(pmfkit.Model, "similar_items", lambda *given: time.sleep(1.2) or real(*given))
    client.sendall(HEALTH.replace(b"health", b"similar?item=1"))
    assert client.recv(1 << 20).startswith(b"HTTP/1.1 200")


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_NOFILE"), reason="another process's limits cannot be set here")
def test_idle_connections_make_way_before_descriptors_run_out(running, model_file):
    with running("serve", model_file, descriptors=256) as url, contextlib.ExitStack() as stack:
        for _ in range(270):
            stack.enter_context(socket.create_connection(("127.0.0.1", httpx2.URL(url).port)))
        assert httpx2.get(f"{url}/health", trust_env=False, timeout=30).status_code == 200
        assert httpx2.get(f"{url}/static/page.js", trust_env=False, timeout=30).status_code == 200
