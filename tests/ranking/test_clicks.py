"""Implicit feedback: units, features, exploring, warm starts and kinds of event."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from shops import GENRES, SIZE, clicks, log

import pmfkit
from pmfkit import Implicit, PmfkitError
from pmfkit.cli import run


def test_hours_and_minutes_give_the_same_lists():
    hours, answers = log().select("user", "item", hours=(1 + pl.row_index() % 7) / 4), []
    for unit in 1, 60:
        model = pmfkit.fit(hours.with_columns(pl.col("hours") * unit), Implicit(rank=12))
        newer = model.update(pl.DataFrame({"user": [1, 9999], "item": 5, "hours": 3.0 * unit}))
        answers.append([newer.recommend(), model.recommend_for([1, 40]), model.recommend_for({1: 2 * unit, 40: unit})])
    for one, other in zip(*answers, strict=True):
        assert_frame_equal(one, other)


def test_threads_files_and_interruptions_change_nothing(tmp_path):
    def interrupt(step):
        if step.sweep == 3:
            raise KeyboardInterrupt

    interactions = log().drop("rating")
    with pytest.raises(KeyboardInterrupt):
        pmfkit.fit(interactions, checkpoint=tmp_path / "state", progress=interrupt)
    model = pmfkit.fit(interactions, threads=1)
    model.save(tmp_path / "one")
    pmfkit.fit(interactions, threads=3, checkpoint=tmp_path / "state").save(tmp_path / "three")
    assert (tmp_path / "one").read_bytes() == (tmp_path / "three").read_bytes()
    assert_frame_equal(pmfkit.load(tmp_path / "one").recommend(reasons=1), model.recommend(reasons=1), check_exact=True)


def test_features_place_new_items_and_users(tmp_path):
    items = pl.DataFrame({"item": np.arange(GENRES * SIZE)}).with_columns(
        genre=pl.format("g{}", pl.col("item") // SIZE)
    )
    users = pl.DataFrame({"user": np.arange(1000)}).with_columns(town=pl.format("t{}", pl.col("user") % GENRES))
    interactions, cold = log().select("user", "item").filter(pl.col("item") % SIZE != 9), np.arange(GENRES) * SIZE + 9
    pmfkit.fit(interactions, Implicit(rank=12), item_features=items, user_features=users).save(tmp_path / "model.pmf")
    model = pmfkit.load(tmp_path / "model.pmf")
    for lists in model.recommend(range(900), n=1, candidates=cold), model.recommend(range(900, 1000), n=3):
        assert (lists["item"] // SIZE == lists["user"] % GENRES).mean() > 0.7, "chance gives 0.1"
        assert lists["score"].max() < 100, "the blend must not run away on items with no interactions"
    later = model.update(item_features=pl.DataFrame({"item": [5000], "genre": ["g3"]}))
    assert (later.recommend_users(5000)["user"] % GENRES == 3).all()
    assert (later.similar_items(5000, n=5)["neighbor"] // SIZE == 3).all()


def test_exploring_varies_the_least_known_items_most():
    model = clicks()
    assert_frame_equal(model.recommend(3, explore=1), model.recommend(3, explore=1))
    draws = pl.concat(model.recommend(3, n=300, explore=seed) for seed in range(40))
    spreads = draws.group_by("item").agg(pl.col("score").log().std()).join(model.items, on="item")
    np.testing.assert_allclose(spreads["score"], (spreads["ratings"] + 1) ** -0.5, rtol=0.5)


def test_a_warm_start_needs_no_search_and_one_sweep():
    train, test = pmfkit.split(log().select("user", "item"))
    cold = pmfkit.fit(train, Implicit(rank=12))
    warm = pmfkit.fit(train, Implicit(sweeps=1), start=cold)
    assert (warm.history["stage"].to_list(), warm.summary().rank) == (["fitting"], 12)
    found, wanted = (model.item_vectors.drop("item").to_numpy().ravel() for model in (warm, cold))
    assert np.corrcoef(found, wanted)[0, 1] > 0.95
    assert pmfkit.evaluate(warm, test).ndcg > 0.95 * pmfkit.evaluate(cold, test).ndcg
    with pytest.raises(PmfkitError, match="rank cannot be less"):
        pmfkit.fit(train, Implicit(rank=4), start=cold)


@pytest.fixture(scope="module")
def events():
    """Purchases follow taste, a third of the views do, and adverts are shown at random."""
    rng, own = np.random.default_rng(0), log().select("user", "item")

    def random(count, kind):
        users, items = rng.integers([900, 300], size=(count, 2)).T
        return pl.DataFrame({"user": users, "item": items, "event_type": kind})

    views, purchases = own.with_columns(event_type=pl.lit("view")), own[::2].with_columns(event_type=pl.lit("buy"))
    return pl.concat([views, random(5000, "view"), random(2000, "advert"), purchases])


def test_the_weights_of_events_are_learned(events):
    weights = pmfkit.event_weights(events)
    assert weights["advert"] < 0.6 < weights["view"] == 1 < 1.5 < weights["buy"]
    assert pmfkit.read_events(events).to_frame().equals(pmfkit.read_events(events, weights).to_frame())


def test_the_weights_of_events_can_be_given(events, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    events.with_columns(time=10**9 + pl.row_index()).write_csv("log.csv")
    weights = {"view": 1, "buy": 4, "advert": 0}
    wanted = events.group_by("user", "item").agg(count=pl.col("event_type").replace_strict(weights).sum())
    found = pmfkit.read_events("log.csv", weights).to_frame()
    assert_frame_equal(found.drop("time"), wanted.filter(pl.col("count") > 0).sort("user", "item"), check_dtypes=False)
    assert (
        run(
            ["events", "log.csv", "-o", "counts.csv", "--weight", "view=1", "--weight", "buy=4", "--weight", "advert=0"]
        )
        == 0
    )
    assert pmfkit.read_ratings("counts.csv").to_frame().equals(found)
    with pytest.raises(PmfkitError, match="the event 'advert' needs a weight"):
        pmfkit.read_events(events, {"view": 1, "buy": 4})
    with pytest.raises(PmfkitError, match="cannot tell which column is the event"):
        pmfkit.read_events(unnamed := events.rename({"event_type": "what"}))
    assert len(pmfkit.read_events(unnamed, weights, event="what")) == len(found)
