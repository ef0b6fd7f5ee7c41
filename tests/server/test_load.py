"""Overload, and clients that are idle or slow."""

import asyncio
import contextlib
import re
import socket
import sys
import threading
import time

import httpx2
import pytest
from support import fitted

import pmfkit
from pmfkit.server import create_app, queues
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


@pytest.fixture(scope="module")
def impatient(scripted, tmp_path_factory):
    """The port of a server that gives clients half a second, and takes longer than that over /similar."""
    script = """
        import sys, time, pmfkit
        from pmfkit.server import queues, running

        running.IDLE_SECONDS = queues.BODY_SECONDS = 0.5
        real = pmfkit.Model.similar_items
        pmfkit.Model.similar_items = lambda *given: time.sleep(1.2) or real(*given)
        running.serve(sys.argv[1], port=0, notify=print)
    """
    fitted("gibbs").save(file := tmp_path_factory.mktemp("model") / "model.pmf")
    with scripted(script, file) as server:
        yield port_of(server)
        server.terminate()
        assert server.stdout.read() == ""


@pytest.fixture
def client(impatient):
    with socket.create_connection(("127.0.0.1", impatient), timeout=30) as connection:
        yield connection


def port_of(server):
    return int(re.match(r"Ready at \S+:(\d+)", server.stdout.readline())[1])


@pytest.mark.parametrize(
    ("sent", "statuses"), [(b"", []), (HEALTH[:20], []), (UNFINISHED, [b"408"]), (HEALTH + HEALTH[:20], [b"200"])]
)
def test_a_client_that_stops_is_dropped(client, sent, statuses):
    client.sendall(sent)
    with client.makefile("rb") as stream:  # Reading to the end times out unless the server closes.
        assert re.findall(rb"HTTP/1.1 (\d+)", stream.read()) == statuses


@pytest.mark.parametrize("start", [HEALTH[:-2], UNFINISHED])
def test_a_client_that_trickles_is_dropped(client, start):
    client.sendall(start)

    def trickle():
        for _ in range(600):
            client.sendall(b"x")
            time.sleep(0.05)

    with pytest.raises(ConnectionError):
        trickle()


def test_a_client_is_kept_while_the_server_works(client):
    client.sendall(HEALTH.replace(b"health", b"similar?item=1"))
    assert client.recv(1 << 20).startswith(b"HTTP/1.1 200")


def test_a_client_that_does_not_read_holds_up_no_other(client, impatient):
    client.sendall(HEALTH.replace(b"health", b"static-offline-docs/swagger-ui-bundle.js") * 50)
    assert client.recv(20).startswith(b"HTTP/1.1 200")
    assert httpx2.get(f"http://127.0.0.1:{impatient}/recommend?user=1", trust_env=False).status_code == 200


def test_headers_over_the_limit_are_refused(client):
    client.sendall(HEALTH[:-2] + b"Cookie: " + b"x" * 70_000)
    assert client.recv(1 << 20).startswith(b"HTTP/1.1 431")


@pytest.mark.skipif(sys.platform == "win32", reason="it has no limit on descriptors")
@pytest.mark.parametrize("hard_limit", [256, 1024])
def test_idle_connections_do_not_lock_others_out(scripted, model_file, hard_limit):
    """Under the hard limit there is room for all. Beyond it, the idle ones are dropped once their time is up."""
    script = """
        import resource, sys
        from pmfkit.server import running

        resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard_limit := int(sys.argv[2])))
        running.IDLE_SECONDS = 2 if hard_limit == 256 else 600
        running.serve(sys.argv[1], port=0, notify=print)
    """
    with scripted(script, model_file, hard_limit) as server, contextlib.ExitStack() as stack:
        port = port_of(server)
        for _ in range(270):
            stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        assert httpx2.get(f"http://127.0.0.1:{port}/health", trust_env=False, timeout=30).status_code == 200
