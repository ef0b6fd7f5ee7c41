"""Every route of the server, asked through any client that works like HTTPX's."""

import polars as pl
from properties.model_calls import a_visitor, list_options, some_noise, some_pairs, some_times, with_stranger

from pmfkit import PmfkitError

_REFUSALS = 400, 404, 422


def requests_of(trial, model):
    """The method, the path, and the query or the body."""
    user, item = trial.pick(*with_stranger(trial, model.users["user"], 4)), trial.some(model.items["item"], 1)[0]
    options = {name: value for name, value in list_options(trial, model).items() if name != "explore"}
    limits = {name: options.pop(name) for name in ("candidates", "exclude")}
    pairs = dict(zip(("users", "items"), some_pairs(trial, model), strict=True))
    return [
        ("GET", "/recommend", {"user": user, **options}),
        ("POST", "/recommend", {"user": user, **options, **limits}),
        ("POST", "/recommend_for", {"ratings": a_visitor(trial, model), "explain": 2, **options, **limits}),
        ("POST", "/predict", {**pairs, "times": some_times(trial, model), "noise": some_noise(trial, model)}),
        ("POST", "/score", pairs),
        ("GET", "/similar", {"item": item}),
        ("POST", "/similar", {"item": item, **limits}),
        ("GET", "/search", {"q": trial.pick("", "1", "title 2")}),
        *(("GET", path, {}) for path in ("/info", "/health", "/metrics", "/")),
    ]


def ask_every_route(trial, model, client):
    for method, path, asked in requests_of(trial, model):
        with trial.attempt(f"{method} {path}"):
            response = client.request(method, path, **{"params" if method == "GET" else "json": asked})
            if response.status_code in _REFUSALS:
                raise PmfkitError(response.json()["error"])
            assert response.status_code == 200, (asked, response.text)
            if response.headers["content-type"] == "application/json":
                assert_rows(response.json())
            trial.note(f"{method} {path}")


def assert_rows(answer):
    """JSON has null in place of a number that is not finite."""
    rows = pl.DataFrame(answer.get("predictions") or answer.get("scores") or _listed(answer))
    for name in {"score", "prediction", "std", "low", "high", "similarity"} & set(rows.columns):
        assert not rows[name].has_nulls(), rows


def _listed(answer):
    return answer["items"] if isinstance(answer.get("items"), list) else []
