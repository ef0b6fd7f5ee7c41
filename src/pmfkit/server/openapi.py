"""The OpenAPI schema, with examples that the model in service answers."""

import copy
from typing import Any

from pmfkit.server.answers import Answers, Record

_ANY_ID = "1"  # Every route but /similar answers for an id that the model lacks.


def described(schema: Record, answers: Answers, *, locked: bool) -> Record:
    """Return a copy of FastAPI's `schema` with an example request for each route.

    Args:
        locked: Whether the server has a token. The schema needs none, so its examples then hold nothing of the data.
    """
    schema = copy.deepcopy(schema)
    examples = _generic_examples() if locked else _own_examples(answers)
    for path, example in examples.items():
        for operation in schema["paths"][path].values():
            _add_example(operation, example)
    if locked:  # The guard does the checking. This gives the OpenAPI page its Authorize button.
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}]
    return schema


def _generic_examples(item: str = _ANY_ID) -> dict[str, Record]:
    """Return the fields of an example request, by route. No real user is named."""
    pair = {"users": [_ANY_ID], "items": [item]}
    return {"/recommend": {"user": _ANY_ID}, "/recommend_for": {"ratings": {}}, "/predict": pair, "/score": pair}


def _own_examples(answers: Answers) -> dict[str, Record]:
    """Return example requests, by route, about the model's most rated item. A route that it must refuse has none."""
    item = answers.search("", 1)["items"][0]["item"]
    examples = _generic_examples(item) if answers.has_users else {}
    if not answers.info.has_ratings:
        examples.pop("/predict", None)
    return examples | {"/similar": {"item": item}, "/recommend_for": {"ratings": {item: answers.info.choices[-1]}}}


def _add_example(operation: dict[str, Any], example: Record) -> None:
    """Write `example` into an OpenAPI operation, as its body or as its query parameters."""
    if "requestBody" in operation:
        operation["requestBody"]["content"]["application/json"]["example"] = example
    for parameter in operation.get("parameters", []):
        if parameter["name"] in example:
            parameter["example"] = example[parameter["name"]]
