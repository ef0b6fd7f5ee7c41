import socket

import httpx2
import pytest
from fastapi import Depends, FastAPI, HTTPException
from fastapi.testclient import TestClient
from support import fitted

import pmfkit
from pmfkit.cli import run
from pmfkit.server import create_app, serve

TOKEN = "a-token-for-these-tests"


@pytest.fixture(scope="module")
def app():
    return create_app(fitted("gibbs"))


@pytest.fixture(scope="module")
def locked():
    """Like every client here, it calls the app in this process: its address is only a label."""
    return TestClient(create_app(fitted("gibbs"), token=TOKEN), base_url="http://films.example")


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.example"])
def test_other_addresses_are_refused_without_a_token_before_anything_listens(host, monkeypatch, capsys):
    monkeypatch.delenv("PMFKIT_TOKEN", raising=False)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it listened"))
    assert run(["serve", "model.pmf", "--host", host]) == 1
    assert "set a token" in capsys.readouterr().err


@pytest.mark.parametrize("token", ["", " " * 20, "short", "sixteen letters, with spaces", "é" * 20])
def test_a_poor_token_is_refused(token):
    with pytest.raises(pmfkit.PmfkitError, match="at least 16"):
        create_app(fitted("gibbs"), token=token)


def test_every_route_but_health_needs_the_token(locked):
    described = locked.get("/openapi.json").json()
    routes = [(method, path) for path, methods in described["paths"].items() for method in methods]
    assert described["security"] == [{"token": []}]
    assert [path for method, path in routes if locked.request(method, path).status_code != 401] == ["/health"]
    assert [locked.get(path).status_code for path in ("/", "/static/page.js", "/docs")] == [200] * 3


@pytest.mark.parametrize(
    ("given", "status"),
    [(f"Bearer {TOKEN}", 200), (f"bearer {TOKEN}", 200), (f"Bearer {TOKEN}x", 401), (TOKEN, 401), ("Bearer ", 401)],
)
def test_only_the_token_opens(locked, given, status):
    assert locked.get("/recommend?user=1", headers={"Authorization": given}).status_code == status


@pytest.mark.parametrize("padded", ["{} ", " {}", "\t{} \t"])
def test_white_space_around_a_requests_token_is_ignored(locked, padded):
    assert locked.get("/info", headers={"Authorization": f"Bearer {padded.format(TOKEN)}"}).status_code == 200


def test_white_space_around_the_servers_token_is_ignored(running, model_file):
    with running("serve", model_file, token=f" {TOKEN}\r\n") as url, httpx2.Client(trust_env=False) as client:
        assert client.get(f"{url}/info", headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200
        assert client.get(f"{url}/info").status_code == 401


@pytest.mark.parametrize(
    ("headers", "field"),
    [
        ({"Host": "localhost:9000"}, None),
        ({"Host": "[::1]:8000"}, None),
        ({"Origin": "http://127.0.0.1:8000", "Sec-Fetch-Site": "same-origin"}, None),
        ({"Host": "films.example:8000"}, "Host"),
        ({"Host": "127.0.0.1.films.example"}, "Host"),
        ({"Host": ""}, "Host"),
        ({"Origin": "http://films.example"}, "Origin"),
        ({"Origin": "http://127.0.0.1:9000"}, "Origin"),
        ({"Origin": "null"}, "Origin"),
        ({"Sec-Fetch-Site": "cross-site"}, "Origin"),
    ],
)
def test_without_a_token_other_names_and_sites_are_refused(app, headers, field):
    response = TestClient(app, base_url="http://127.0.0.1:8000").get("/recommend?user=1", headers=headers)
    assert (response.status_code, response.json().get("field")) == (403 if field else 200, field)
    assert response.headers["cache-control"] == "no-store"


def test_a_link_from_another_site_still_opens_the_page(app):
    client = TestClient(app, base_url="http://localhost")
    assert client.get("/", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 200


def test_an_app_that_another_server_exposes_refuses_whatever_host_is_claimed(app):
    client = TestClient(app, base_url="http://192.0.2.1")
    assert client.get("/info", headers={"Host": "localhost"}).status_code == 403


def test_a_port_in_use_or_out_of_range_is_the_users_to_put_right():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(pmfkit.PmfkitError, match="cannot listen"):
        serve(fitted("gibbs"), port=taken.getsockname()[1])
    with pytest.raises(pmfkit.PmfkitError, match="port must be"):
        serve(fitted("gibbs"), port=70_000)


def test_a_callers_own_dependencies_guard_every_route(app):
    def deny():
        raise HTTPException(401)

    outer = FastAPI()
    outer.include_router(app.router, dependencies=[Depends(deny)])
    for path in "/recommend?user=1", "/similar?item=1", "/search?q=1", "/info":
        assert TestClient(outer).get(path).status_code == 401
