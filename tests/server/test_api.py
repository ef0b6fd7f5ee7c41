import asyncio
import json

import httpx2
import polars as pl
import pytest
from fastapi import FastAPI
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.testclient import TestClient
from support import BASE, METHODS, fitted, quietly, stars

import pmfkit
from pmfkit.server import create_app, schemas

LOCAL = "http://127.0.0.1:8000"
RATINGS = {"1": 5, "2": 1, "3": 4}


def client_of(model, titles=None):
    return TestClient(create_app(model, titles), base_url=LOCAL)


def as_text(table):
    ids, lists = pl.col("^(user|item|neighbor|rated_item)$"), pl.col("^reasons$")
    return table.with_columns(ids.cast(pl.String), lists.cast(pl.List(pl.String))).to_dicts()


def checked(response, schema):
    """The answer, once it is seen to hold what the OpenAPI page says and nothing else."""
    assert response.status_code == 200, response.text
    schema.model_validate_json(response.content, strict=True, extra="forbid")
    return response.json()


@pytest.fixture(scope="module")
def client(titles):
    return client_of(fitted("gibbs"), titles)


@pytest.mark.parametrize("method", ["gibbs", "ordinal", "als", "sgd"])
def test_answers_are_the_librarys(method):
    model = fitted(method)
    client = client_of(model)
    answer = client.post("/predict", json={"users": [1, "2"], "items": ["3", 4], "level": 0.5})
    assert checked(answer, schemas.Predictions)["predictions"] == as_text(model.predict([1, 2], [3, 4], 0.5))
    answer = checked(client.get("/recommend?user=7&n=4&by=rating"), schemas.Recommendations)
    assert answer == {"known_user": True, "items": as_text(model.recommend(7, 4, by="rating").drop("^.*user$"))}
    options = {"candidates": list(range(20)), "exclude": [5]}
    answer = checked(client.post("/recommend", json={"user": 7, **options}), schemas.Recommendations)
    assert answer["items"] == as_text(model.recommend(7, **options).drop("^.*user$"))
    answer = checked(client.get("/similar?item=3"), schemas.Neighbors)
    assert answer["items"] == as_text(model.similar_items(3).drop("item"))

    answer = client.post("/recommend_for", json={"ratings": RATINGS, "explain": 2})
    items = checked(answer, schemas.VisitorRecommendations)["items"]
    reasons = [{"item": row["item"], **reason} for row in items for reason in row.pop("because")]
    assert items == as_text(listed := model.recommend_for(RATINGS))
    assert reasons == as_text(model.explain_for(RATINGS, listed["item"], 2))
    answer = client.post("/recommend_for", json={"ratings": [{"item": 1, "rating": "<2"}, {"item": 2, "rating": 4}]})
    assert [row["score"] for row in answer.json()["items"]] == model.recommend_for({1: "<2", 2: 4})["score"].to_list()


@pytest.mark.parametrize("options", [{"recency": False}, {"novelty": 0.7}, {"repeats": True}, {"reasons": 2}])
def test_each_option_of_lists_reaches_the_library(timely, options):
    client, limits = client_of(timely), {"exclude": [timely.recommend(7)["item"][0]]}
    assert not timely.recommend(7, **options).equals(timely.recommend(7))
    for answer, more in [
        (client.get("/recommend", params={"user": 7, **options}), {}),
        (client.post("/recommend", json={"user": 7, **options, **limits}), limits),
    ]:
        expected = timely.recommend(7, **options, **more).drop("^.*user$")
        assert checked(answer, schemas.Recommendations)["items"] == as_text(expected)
    answer = client.post("/recommend_for", json={"ratings": RATINGS, **options})
    expected = [row | {"because": []} for row in as_text(timely.recommend_for(RATINGS, **options))]
    assert checked(answer, schemas.VisitorRecommendations)["items"] == expected


@pytest.mark.parametrize("options", [{}, {"recency": False}, {"novelty": 0.7}])
def test_any_pairs_get_their_relevance(timely, options):
    pairs = {"users": ["7", "7", "nobody", "2"], "items": ["1", "nothing", "1", "3"]}
    answer = checked(client_of(timely).post("/score", json=pairs | options), schemas.Scores)
    assert answer["scores"] == as_text(timely.score(**pairs, **options))


def test_intervals_without_noise_and_similar_items_among_some():
    model, client = fitted("gibbs"), client_of(fitted("gibbs"))
    answer = client.post("/predict", json={"users": [1], "items": [3], "noise": False})
    assert checked(answer, schemas.Predictions)["predictions"] == as_text(model.predict(1, 3, noise=False))
    limits = {"candidates": [3, 4, 5, 6], "exclude": [5]}
    answer = checked(client.post("/similar", json={"item": 3, **limits}), schemas.Neighbors)
    assert answer["items"] == as_text(model.similar_items(3, **limits).drop("item"))
    assert {row["neighbor"] for row in answer["items"]} == {"4", "6"}


def test_predictions_follow_their_times():
    days = pl.int_range(pl.len()).shuffle(0) % 1000
    table = stars()[0].to_frame().with_columns(time=1_600_000_000 + 86_400 * days, rating=pl.col("rating") + days / 500)
    model = pmfkit.fit(table, METHODS["gibbs"])
    client, pairs, seen = client_of(model), {"users": [1, 1], "items": [3, 4]}, set()
    for times in None, 1_600_000_000, "2022-01-01", ["2021-01-01T12:00:00Z", "2022-01-01T12:00:00Z"]:
        answer = client.post("/predict", json=pairs | {"times": times})
        assert checked(answer, schemas.Predictions)["predictions"] == as_text(model.predict(**pairs, times=times))
        seen.add(answer.content)
    assert len(seen) == 4


def test_a_visitors_ratings_count_in_the_order_given(timely):
    def listed(ratings):
        return [int(row["item"]) for row in client.post("/recommend_for", json={"ratings": ratings}).json()["items"]]

    client, seen = client_of(timely), []
    for items in [10, 90], [90, 10]:
        seen.append(timely.recommend_for(ratings := dict.fromkeys(items, 5))["item"].to_list())
        rows = [{"item": item, "rating": 5} for item in items]
        assert listed(ratings) == listed(rows) == listed([{"item": items[1], "rating": 1}, *rows]) == seen[-1]
    assert seen[0] != seen[1]


def test_a_list_of_interactions_counts_as_typical_interactions():
    minutes = pmfkit.fit(stars()[0].to_frame().with_columns(pl.col("rating") * 60), pmfkit.Implicit(rank=8))
    answer = client_of(minutes).post("/recommend_for", json={"ratings": [1, "2", "nothing"], "explain": 1}).json()
    assert [row["score"] for row in answer["items"]] == minutes.recommend_for([1, 2])["score"].to_list()
    assert answer["unknown_items"] == ["nothing"]


@pytest.mark.parametrize(
    ("path", "body"), [("/recommend", {"user": 1}), ("/recommend_for", {"ratings": {}}), ("/similar", {"item": 1})]
)
def test_text_is_never_taken_for_a_file(client, tmp_path, path, body):
    (file := tmp_path / "pairs.csv").write_text("user,item\n1,2\n1,3\n1,4\n")
    assert client.post(path, json=body | {"candidates": [str(file)]}).json()["items"] == []
    for field in "candidates", "exclude":
        assert client.post(path, json=body | {field: str(file)}).json()["field"] == field


@pytest.mark.parametrize("has_ratings", [True, False])
def test_a_file_without_users_serves_visitors_and_refuses_the_rest_by_name(clicks, titles, tmp_path, has_ratings):
    model = fitted("gibbs") if has_ratings else clicks
    model.save(tmp_path / "items.pmf", users=False)
    whole, client = client_of(model, titles), client_of(tmp_path / "items.pmf", titles)
    visitor = {"ratings": RATINGS, "reasons": 2, "explain": 2, "novelty": 0.5}
    answer = checked(client.post("/recommend_for", json=visitor), schemas.VisitorRecommendations)
    listed = pmfkit.load(tmp_path / "items.pmf").recommend_for(RATINGS, reasons=2, novelty=0.5)
    assert [{name: row[name] for name in listed.columns} for row in answer["items"]] == as_text(listed)
    assert all(row["because"] for row in answer["items"])
    neighbors = [row | {"support": None} for row in whole.get("/similar?item=3").json()["items"]]
    assert checked(client.get("/similar?item=3"), schemas.Neighbors)["items"] == neighbors
    assert checked(client.get("/search?q=film+1"), schemas.Matches) == whole.get("/search?q=film+1").json()
    assert checked(client.get("/info"), schemas.Info) | {"checksum": None} == whole.get("/info").json()

    pair = {"users": [1], "items": [1]}
    refusals = [client.get("/recommend?user=1"), client.post("/recommend", json={"user": 1})]
    refusals += [client.post(path, json=pair) for path in ["/score", *["/predict"] * has_ratings]]
    for refusal in refusals:
        assert refusal.status_code == 422
        assert "users=False" in refusal.json()["error"]


def test_titles_of_other_items_get_a_warning():
    with pytest.warns(pmfkit.PmfkitWarning, match="no id in the titles is an item of the model: found 'tt1'"):
        create_app(fitted("gibbs"), pl.DataFrame({"item": ["tt1"], "title": ["Heat"]}))


def test_reasons_have_titles_or_else_ids():
    client = client_of(fitted("gibbs"), pl.DataFrame({"item": [1], "title": ["Heat"]}))
    for ratings, labels in ({"1": 5, "2": 1, "3": 5}, {("1", "Heat"), ("3", "3")}), ({"1": 1}, set()):
        answer = client.post("/recommend_for", json={"ratings": ratings, "reasons": 2, "n": 50})
        rows = checked(answer, schemas.VisitorRecommendations)["items"]
        assert {pair for row in rows for pair in zip(row["reasons"], row["reason_titles"], strict=True)} == labels
    assert client.post("/recommend", json={"user": 1, "reasons": 1, "candidates": []}).json()["items"] == []


def test_a_model_with_no_ratings_recommends_and_says_what_it_cannot_do(clicks, titles):
    client = client_of(clicks, titles)
    answer = client.post("/recommend_for", json={"ratings": {"1": 1, "2": 3}, "explain": 1})
    items = checked(answer, schemas.VisitorRecommendations)["items"]
    assert [int(row["item"]) for row in items] == clicks.recommend_for({1: 1, 2: 3})["item"].to_list()
    assert {row["because"][0]["rated_title"] for row in items} <= {"Film 1", "Film 2"}
    assert len(checked(client.get("/recommend?user=1"), schemas.Recommendations)["items"]) == 10
    assert client.get("/recommend?user=1&by=rating").json()["field"] == "by"
    assert client.post("/recommend_for", json={"ratings": {"1": -1}}).json()["field"] == "ratings"
    refusal = client.post("/predict", json={"users": [1], "items": [1]})
    assert refusal.status_code == 422
    assert "no ratings to predict" in refusal.json()["error"]


def test_titles_come_beside_ids(client):
    assert checked(client.get("/search?q=FILM+12"), schemas.Matches)["items"][0]["title"] == "Film 12"
    first = checked(client.get("/similar?item=3"), schemas.Neighbors)["items"][0]
    assert first["neighbor_title"] == f"Film {first['neighbor']}"
    answer = client.post("/recommend_for", json={"ratings": {"3": 5}, "explain": 1})
    first = checked(answer, schemas.VisitorRecommendations)["items"][0]
    assert (first["title"], first["because"][0]["rated_title"]) == (f"Film {first['item']}", "Film 3")


def test_unknown_ids_are_flagged_and_not_warned_about(client):
    answer = client.get("/recommend?user=nobody").json()
    assert not answer["known_user"]
    assert [row["item"] for row in answer["items"]] == [
        row["item"] for row in as_text(quietly(fitted("gibbs").recommend, "nobody"))
    ]
    answer = client.post("/recommend_for", json={"ratings": {"nothing": 3}, "explain": 2}).json()
    assert answer["unknown_items"] == ["nothing"]
    assert [row["because"] for row in answer["items"]] == [[]] * 10
    row = client.post("/predict", json={"users": ["nobody"], "items": [1]}).json()["predictions"][0]
    assert (row["known_user"], row["known_item"]) == (False, True)
    with pytest.warns(pmfkit.PmfkitWarning, match="knows none"):
        fitted("gibbs").recommend("nobody")


@pytest.mark.parametrize("ids", [[2**53, 2**53 + 1, 2**63 - 1], ["007", "7", "a/b é&?"], [2**70, 2**70 + 1, 5]])
def test_ids_survive_exactly(ids):
    names = dict(zip("abcxyz", ids * 2, strict=True))
    rows = [(str(names[user]), str(names[item]), rating) for user, item, rating in BASE]
    client = client_of(quietly(pmfkit.fit, pl.DataFrame(rows, ["user", "item", "rating"], orient="row")))
    for asked in ids, list(map(str, ids)):
        rows = client.post("/predict", json={"users": asked, "items": asked}).json()["predictions"]
        assert [(row["user"], row["item"], row["known_user"]) for row in rows] == [(str(i), str(i), True) for i in ids]
    assert [row["item"] for row in client.get("/recommend", params={"user": ids[1]}).json()["items"]] == [str(ids[1])]


def test_requests_that_arrive_together_share_a_call_and_get_their_own_answers(monkeypatch):
    app, calls, recommend = create_app(fitted("gibbs")), [], pmfkit.Model.recommend
    queries = [
        f"user={user}&{rest}" for user in (1, 2, 2, "2.0", "nobody", 9) for rest in ("n=3", "n=100", "n=3&novelty=1")
    ]
    alone = [TestClient(app, base_url=LOCAL).get(f"/recommend?{query}").json() for query in queries]

    def counting(model, users, **options):
        calls.append(len(users))
        return recommend(model, users, **options)

    async def together():
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url=LOCAL) as client:
            return await asyncio.gather(*(client.get(f"/recommend?{query}") for query in queries))

    monkeypatch.setattr(pmfkit.Model, "recommend", counting)
    assert [response.json() for response in asyncio.run(together())] == alone
    assert calls == [5] * 3


def test_a_callers_middleware_and_prefix_apply_to_batched_requests():
    app, parent = create_app(fitted("gibbs")), FastAPI()
    app.add_middleware(GZipMiddleware, minimum_size=1)
    parent.mount("/lists", app)
    response = TestClient(parent, base_url=LOCAL).get("/lists/recommend?user=1")
    assert (response.headers["content-encoding"], len(response.json()["items"])) == ("gzip", 10)


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("/recommend", None, "user"),
        ("/recommend?user=", None, "user"),
        ("/recommend?user=1&n=0", None, "n"),
        (f"/recommend?user=1&n={schemas.MAX_N + 1}", None, "n"),
        ("/recommend?user=1&by=luck", None, "by"),
        ("/recommend?user=1&top=3", None, "top"),
        ("/search?q=" + "a" * 201, None, "q"),
        ("/recommend", {"user": 1, "n": True}, "n"),
        ("/recommend", {"user": 1, "exclude": [[1]]}, "exclude.0"),
        ("/recommend?user=1&novelty=1.5", None, "novelty"),
        ("/recommend?user=1&novelty=nan", None, "novelty"),
        ("/recommend?user=1&recency=maybe", None, "recency"),
        ("/recommend?user=1&by=rating&novelty=0.5", None, "novelty"),
        ("/recommend?user=1&by=rating&reasons=1", None, "reasons"),
        (f"/recommend?user=1&reasons={schemas.MAX_REASONS + 1}", None, "reasons"),
        (f"/recommend?user=1&reasons=1&n={schemas.MAX_N_WITH_REASONS + 1}", None, "n"),
        ("/recommend", {"user": 1, "repeats": 1}, "repeats"),
        ("/similar", {"item": 1, "n": "3"}, "n"),
        ("/score", {"users": [1, 2], "items": [1, 2, 3]}, "users, items"),
        ("/score", {"users": [1], "items": [1], "novelty": -1}, "novelty"),
        ("/score", {"users": [1] * (schemas.MAX_BATCH + 1), "items": [1]}, "users"),
        ("/recommend_for", {"ratings": "1"}, "ratings"),
        ("/recommend_for", {"ratings": [1, 2]}, "ratings"),
        ("/recommend_for", {"ratings": [[1, 5]]}, "ratings.0"),
        ("/recommend_for", {"ratings": [{"item": 1}]}, "ratings.0.rating"),
        ("/recommend_for", {"ratings": [{"item": 1, "rating": 50}]}, "ratings"),
        ("/recommend_for", {"ratings": [{"item": 1, "rating": 5}] * (schemas.MAX_RATINGS + 1)}, "ratings"),
        ("/predict", {"users": [1]}, "items"),
        ("/predict", {"users": [1, 1.5], "items": [1]}, "users.1"),
        ("/predict", {"users": [None], "items": [1]}, "users.0"),
        ("/predict", {"users": [1, 2], "items": [1, 2, 3]}, "users, items"),
        ("/predict", {"users": [1], "items": [1] * (schemas.MAX_BATCH + 1)}, "items"),
        ("/predict", {"users": [1], "items": [1], "level": 1}, "level"),
        ("/predict", {"users": [1], "items": [1], "times": [True]}, "times.0"),
        ("/predict", {"users": [1], "items": [1], "times": "1" * 51}, "times.0"),
        ("/predict", {"users": [1], "items": [1], "times": [1] * (schemas.MAX_BATCH + 1)}, "times"),
        ("/predict", {"users": [1], "items": [1], "times": [1, 2]}, "users, items, times"),
        ("/predict", {"users": [1], "items": [1], "times": "soon"}, "users, items, times"),
        ("/predict", {"users": [1], "items": [1], "times": 1e300}, "users, items, times"),
        ("/predict", [1], "body"),
        ("/recommend_for", {"ratings": {"1": float("nan")}}, "ratings.1"),
        ("/recommend_for", {"ratings": {"1": "5"}}, "ratings.1"),
        ("/recommend_for", {"ratings": {"1": 50}}, "ratings"),
        ("/recommend_for", {"ratings": {"1": ">50"}}, "ratings"),
        ("/recommend_for", {"ratings": {"1": "<1,000"}}, "ratings"),
        ("/recommend_for", {"ratings": {"1": "<LOD"}}, "ratings.1"),
        ("/recommend_for", {"ratings": dict.fromkeys(range(schemas.MAX_RATINGS + 1), 3)}, "ratings"),
        ("/recommend_for", {"ratings": {}, "explain": 11}, "explain"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_names_the_field(client, path, body, field):
    content = {} if body is None else {"content": json.dumps(body), "headers": {"Content-Type": "application/json"}}
    response = client.request("GET" if body is None else "POST", path, **content)
    assert (response.status_code, response.json()["field"]) == (422, field)
    assert response.json()["error"].startswith(f"{field}: ")


@pytest.mark.parametrize(
    ("path", "content", "status"),
    [
        ("/predict", b"{", 422),
        ("/predict", b"\xff\xfe\xfd", 400),
        ("/predict", b"[" * 100_000, 400),
        ("/predict", rb'{"users": ["\ud800"], "items": [1]}', 200),
        ("/predict", rb'{"users": [1], "items": [1], "\ud800": 1}', 422),
        ("/predict", b'{"users": [], "items": []}', 200),
        ("/predict", b'{"users": [], "items": [], "times": []}', 200),
        ("/predict", rb'{"users": [1], "items": [1], "times": "\ud800"}', 422),
        ("/recommend", b'{"user": 1, "candidates": []}', 200),
        ("/recommend_for", rb'{"ratings": {"\ud800": 3, "1": 3}, "explain": 1}', 200),
        ("/recommend_for", b'{"ratings": {"1": 3}, "candidates": [1], "explain": 1}', 200),
    ],
    ids=lambda value: str(value)[:30],
)
def test_odd_bodies_get_an_answer(client, path, content, status):
    response = client.post(path, content=content, headers={"Content-Type": "application/json"})
    assert response.status_code == status
    assert ("error" in response.json()) == (status != 200)


def test_a_large_body_is_refused_whether_or_not_it_gives_its_length(client):
    body = b" " * (schemas.MAX_BODY_BYTES + 1)
    for content in body, iter([body]):
        response = client.post("/predict", content=content, headers={"Content-Type": "application/json"})
        assert response.status_code == 413


def test_an_unknown_item_has_no_neighbors(client):
    response = client.get("/similar?item=nothing")
    assert (response.status_code, response.json()["field"]) == (404, "item")


@pytest.mark.parametrize("jitter", [0, 0.001])
def test_an_outlier_in_the_training_ratings_is_not_offered(jitter):
    rows = [(n % 10, n // 10, 1 + n % 4 + jitter * n) for n in range(90)]
    client = client_of(quietly(pmfkit.fit, [*rows, (10, 0, 99999)]))
    choices = client.get("/info").json()["choices"]
    assert choices[0] == 1
    assert choices[-1] == pytest.approx(4, abs=0.15)


@pytest.mark.parametrize(
    ("low", "high", "choices"),
    [
        (0, 100, [0, 20, 40, 60, 80, 100]),
        (-10, 10, [-10, -5, 0, 5, 10]),
        (0.007, 0.053, [0.01, 0.02, 0.03, 0.04, 0.05]),
    ],
)
def test_many_levels_give_round_choices_within_the_scale(low, high, choices):
    rows = [(n % 10, n // 10, low + (high - low) * n / 99) for n in range(100)]
    assert client_of(quietly(pmfkit.fit, rows)).get("/info").json()["choices"] == choices


def test_continuous_and_unbounded_ratings_get_round_choices_and_finite_answers():
    ratings = pmfkit.datasets.simulate(100, 50, 2000, rank=2).ratings
    client = client_of(quietly(pmfkit.fit, ratings, pmfkit.Gibbs(rank=2, sweeps=30), scale="unbounded"))
    choices = client.get("/info").json()["choices"]
    assert choices == list(range(int(choices[0]), int(choices[-1]) + 1))
    assert 4 <= len(choices) <= 8
    assert client.post("/recommend_for", json={"ratings": {"1": 500}}).json()["items"][0]["high"] > 5
    assert client.post("/recommend_for", json={"ratings": {"1": 1e90}}).json()["field"] == "ratings"
