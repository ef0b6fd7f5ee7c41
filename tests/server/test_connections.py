"""What real clients and proxies send, written byte for byte."""

import http.client
import json
import socket
import time

import httpx2
import pytest
from support import fitted

import pmfkit
from pmfkit.server import serve

BODY = b'{"user": 1, "n": 3}'


@pytest.fixture(scope="module")
def port(running, tmp_path_factory):
    fitted("gibbs").save(file := tmp_path_factory.mktemp("model") / "model.pmf")
    with running("serve", file) as url:
        yield httpx2.URL(url).port


@pytest.fixture
def ask(port):
    """Sends bytes on one connection, and gives the status and the JSON that come back."""
    with socket.create_connection(("127.0.0.1", port), timeout=30) as connection:

        def send(request):
            connection.sendall(request)
            with http.client.HTTPResponse(connection) as response:
                response.begin()
                return response.status, json.load(response)

        yield send


@pytest.mark.parametrize(
    "framed",
    [
        b"Content-Length: %d\r\n\r\n%b" % (len(BODY), BODY),
        b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(BODY), BODY),
    ],
    ids=["with a length", "in chunks"],
)
def test_a_post_that_offers_http2_is_answered(ask, framed):
    """Java's default client makes this offer, and so does `curl --http2`."""
    head = (
        b"POST /recommend HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABkAAQCAAAAAAIAAAAA\r\n"
    )
    for _ in range(2):
        status, answer = ask(head + framed)
        assert status == 200
        assert [int(row["item"]) for row in answer["items"]] == fitted("gibbs").recommend(1, 3)["item"].to_list()


def test_an_idle_connection_is_kept_for_longer_than_a_proxy_keeps_it(ask):
    health = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
    assert ask(health)[0] == 200
    time.sleep(6)  # Servers' usual default is 5 s. The whole minute is too long for a test.
    assert ask(health)[0] == 200
    assert pmfkit.server.running.IDLE_SECONDS > 60


def test_answers_do_not_wait_for_acknowledgements_without_uvloop(scripted, model_file):
    """With Nagle's algorithm, a body waits 40 ms for the client to acknowledge the headers."""
    script = """
        import asyncio, http.client, queue, re, socket, sys, threading
        import psutil
        from pmfkit.server import running, serve

        running.run_event_loop = asyncio.run  # As on Windows.
        told = queue.Queue()
        threading.Thread(target=serve, args=sys.argv[1:], kwargs={"port": 0, "notify": told.put}, daemon=True).start()
        client = http.client.HTTPConnection(re.search(r"//(\\S+)", told.get())[1])
        client.request("GET", "/health")
        client.getresponse().read()
        [accepted] = [each for each in psutil.Process().net_connections() if each.raddr == client.sock.getsockname()]
        with socket.fromfd(accepted.fd, socket.AF_INET, socket.SOCK_STREAM) as own:
            print("no delay:", bool(own.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)))
    """
    with scripted(script, model_file) as server:
        assert server.stdout.read() == "no delay: True\n"


def test_a_second_server_does_not_share_the_port(port):
    with pytest.raises(pmfkit.PmfkitError, match="cannot listen"):
        serve(fitted("gibbs"), port=port)
