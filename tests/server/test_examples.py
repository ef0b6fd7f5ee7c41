"""The examples that /docs offers."""

import time

import polars as pl
import pytest
from fastapi.testclient import TestClient
from support import METHODS, fitted, quietly, stars

import pmfkit
from pmfkit.server import create_app

LOCAL = "http://localhost"
TOKEN = "a-token-for-these-tests"
NEED_USERS = {"get /recommend", "post /recommend", "post /predict", "post /score"}


@pytest.fixture(scope="module")
def named():
    """Neither its ids nor its scale are those that a fixed example would use."""
    ids = (pl.format(f"private-{side}-{{}}", side).alias(side) for side in ("user", "item"))
    return quietly(pmfkit.fit, stars()[0].to_frame().with_columns(*ids, pl.col("rating") / 10), METHODS["als"])


def without_examples(client):
    """Sends every example, and gives the operations that need one and have none."""
    missing = set()
    for path, operations in client.get("/openapi.json").json()["paths"].items():
        for method, operation in operations.items():
            parameters = operation.get("parameters", [])
            query = {each["name"]: each.get("example", each["schema"].get("default")) for each in parameters}
            content = operation.get("requestBody", {}).get("content", {}).get("application/json")
            body = content and content.get("example")
            if None in query.values() or (content and not body):
                missing.add(f"{method} {path}")
                continue
            response = client.request(method, path, params=query, json=body)
            assert response.status_code == 200, (path, response.text)
    return missing


def test_every_operation_has_an_example_that_works(named):
    assert without_examples(TestClient(create_app(named), base_url=LOCAL)) == set()


def test_only_what_a_model_cannot_answer_has_no_example(named, clicks, tmp_path):
    assert without_examples(TestClient(create_app(clicks), base_url=LOCAL)) == {"post /predict"}
    named.save(tmp_path / "items.pmf", users=False)
    assert without_examples(TestClient(create_app(tmp_path / "items.pmf"), base_url=LOCAL)) == NEED_USERS


def test_the_examples_follow_the_model_in_service(named, tmp_path):
    fitted("gibbs").save(file := tmp_path / "model.pmf")
    with TestClient(create_app(file), base_url=LOCAL) as client:
        assert without_examples(client) == set()
        named.save(file)
        deadline = time.monotonic() + 60
        while client.get("/health").json()["generation"] == 1:
            assert time.monotonic() < deadline
            time.sleep(0.05)
        assert without_examples(client) == set()


def test_the_schema_shows_no_user_and_with_a_token_no_item(named):
    assert "private-user" not in TestClient(create_app(named), base_url=LOCAL).get("/openapi.json").text
    client = TestClient(create_app(named, token=TOKEN), headers={"Authorization": f"Bearer {TOKEN}"})
    assert "private-" not in client.get("/openapi.json").text
    assert without_examples(client) == {"get /similar", "post /similar"}
