"""What lists mean and what their options do, on interactions whose structure is known."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from shops import GENRES, HIT, SIZE, clicks, log, stars
from support import quietly

import pmfkit
from pmfkit import Implicit, PmfkitError

MODELS = pytest.mark.parametrize("make", [clicks, stars])


def test_with_times_a_list_is_what_comes_next():
    train, test = pmfkit.split(log().drop("rating"), test=0.1, by="time")
    model = pmfkit.fit(train, Implicit(rank=12))
    result, anytime = pmfkit.evaluate(model, test), pmfkit.evaluate(model, test, recency=False)
    assert (result.recency, anytime.recency) == (True, False)
    assert result.ndcg > 1.2 * anytime.ndcg > 2 * result.popularity_ndcg
    assert result.recent_popularity_ndcg > result.popularity_ndcg
    assert min(model.summary().terms[term] for term in ("order", "trend")) > 0.01
    assert model.recommend_for([])["item"][0] == HIT
    train, test = pmfkit.split(log().drop("rating"), test=0.1)
    assert not pmfkit.evaluate(pmfkit.fit(train, Implicit(rank=12)), test).recency


def test_the_latest_interaction_leads_for_visitors_and_after_an_update():
    model, last = clicks(), log()["time"].max()
    visits = [interactions[::way] for interactions in np.arange(5, 60, 6)[:, None] + [0, 60, 130] for way in (1, -1)]
    users = np.arange(len(visits)) + 9000
    news = {"user": users.repeat(3), "item": np.concatenate(visits), "time": last + np.tile([1, 2, 3], len(visits))}
    known = model.update(pl.DataFrame(news)).recommend(users, n=2).partition_by("user")
    for lists in known, [model.recommend_for(interactions.tolist(), n=2) for interactions in visits]:
        follows = np.mean(
            [np.isin(interactions + 1, own["item"]) for interactions, own in zip(visits, lists, strict=True)], axis=0
        )
        assert follows[0] < 0.3 < 0.7 < follows[-1]
    assert_frame_equal(*(model.recommend_for(interactions, recency=False) for interactions in ([40, 100], [100, 40])))


def test_an_update_brings_a_new_item_into_lists_and_forgetting_takes_it_out():
    fans = log().filter(item=40)["user"]
    newer = clicks().update(pl.DataFrame({"user": fans, "item": 5000, "time": log()["time"].max() + 1}))
    assert 5000 in newer.recommend_for([40], n=3)["item"]
    assert newer.similar_items(40, n=1).select("neighbor", "support").row(0) == (5000, len(fans))
    assert 5000 not in newer.forget(items=5000).recommend_for([40], n=300)["item"]


@MODELS
@pytest.mark.parametrize("options", [{}, {"recency": False, "novelty": 0.4}])
def test_a_list_is_the_top_of_the_scores(make, options):
    model, items = make(), make().items["item"]
    for user in 3, 500, "new":
        scores = quietly(model.score, user, items, **options)
        assert scores["known_user"].all() == (user != "new")
        listed = quietly(model.recommend, user, repeats=True, **options)
        np.testing.assert_allclose(listed["score"], scores["score"].top_k(10).sort(descending=True), rtol=1e-4)
        assert listed["known_user"].all() == (user != "new")
    assert model.score([3, 3], [4, "new"])["score"][1] == 0


def test_repeats_allow_a_users_own_items():
    own = set(log().filter(user=3)["item"])
    assert len(own & set(clicks().recommend(3, recency=False, repeats=True)["item"])) >= 3
    assert not own & set(clicks().recommend(3, n=300)["item"])


@MODELS
def test_novelty_trades_popularity_away(make):
    counts = [make().recommend(novelty=each).join(make().items, on="item")["ratings"].mean() for each in (0, 0.5, 1)]
    assert counts[0] > counts[1] > counts[2] < 0.93 * counts[0]


def test_reasons_are_the_users_own_liked_items_that_led_there():
    model = stars()
    lists = model.recommend(range(100), n=3, reasons=2)
    assert lists["reasons"].list.len().is_between(0, 2).all()
    assert (lists["reasons"].list.len() > 0).mean() > 0.9
    named = lists.select("user", item=pl.col("reasons")).explode("item").drop_nulls()
    rated = named.join(model.ratings.to_frame(), on=["user", "item"], how="left")["rating"]
    assert rated.fill_null(0).min() >= model.summary().mean_rating
    for item, reasons in clicks().recommend_for([40, 190], n=300, reasons=1).select("item", "reasons").rows():
        assert item not in (41, 191) or reasons == [item - 1]
    assert model.recommend_for({}, reasons=2)["reasons"].list.len().max() == 0


def test_a_visitors_low_rating_is_no_interest():
    model, brought = stars(), np.zeros(2)
    for item in range(SIZE + 2, GENRES * SIZE, SIZE):
        top, bottom = (set(model.recommend_for({item: rating})["item"]) for rating in (5, 1))
        top -= set(model.recommend_for({})["item"])
        brought += len(top), len(top & bottom)
    assert brought[0] > 50 > 10 * brought[1]


@pytest.mark.parametrize("by", ["relevance", "rating"])
def test_each_user_has_their_own_candidates_and_exclusions(by, tmp_path):
    model, own = stars(), {2: [70, 61, 5, 5, 9999, 200], 1: np.arange(30, 50), 9999: 7, 4: []}
    table = pl.DataFrame(
        [(u, int(i)) for u, items in own.items() for i in np.atleast_1d(items)], ["user", "item"], orient="row"
    )
    table.write_csv(path := tmp_path / "pairs.csv")
    for name in "candidates", "exclude":
        wanted = pl.concat(quietly(model.recommend, u, 3, by=by, **{name: own.get(u, [])}) for u in (1, 2, 3, 9999))
        for given in own, table, table.to_pandas(), table.to_dict(), path, str(path):
            assert_frame_equal(model.recommend([1, 2, 3, 9999], 3, by=by, **{name: given}), wanted, rel_tol=1e-4)
    assert model.recommend(by=by, n=1, candidates=own)["user"].to_list() == [1, 2, 9999]
    best = model.recommend(1, by=by, candidates=own)["item"]
    for exclude in {1: best[0]}, best[:1]:
        assert model.recommend(1, 2, by=by, candidates=own, exclude=exclude)["item"].to_list() == best[1:3].to_list()


def test_the_best_users_for_an_item():
    model = stars()
    found = model.recommend_users([40, 7], n=5)
    for item in 40, 7:
        scores = model.score(model.users["user"], item).join(log(), on=["user", "item"], how="anti")
        assert found.filter(item=item)["user"].to_list() == scores.sort("score", descending=True)["user"][:5].to_list()


@MODELS
def test_vectors_retrieve_most_of_a_list(make):
    users, items = make().user_vectors, make().item_vectors
    nearest = np.argsort(-users.drop("user").to_numpy() @ items.drop("item").to_numpy().T)[:, :60]
    found = pl.DataFrame({"user": users["user"].to_numpy().repeat(60), "item": items["item"].gather(nearest.ravel())})
    lists = make().recommend(recency=False)
    assert len(lists.join(found, on=["user", "item"])) > 0.8 * len(lists)


def test_similar_items_need_and_carry_their_support():
    rare = pl.DataFrame({"user": [1, 2, 1, 2], "item": [900, 900, 901, 901]})
    interactions = pl.concat([log().select("user", "item"), rare])
    table = pmfkit.fit(interactions, Implicit(rank=12)).similar_items(n=5)
    assert table.filter(item=900)["similarity"].max() < 0.3 < 0.5 < table["similarity"].max()
    assert (table["item"] // SIZE == table["neighbor"] // SIZE).mean() > 0.95
    both = interactions.join(interactions.rename({"item": "neighbor"}), on="user").group_by("item", "neighbor").len()
    counted = table.join(both, on=["item", "neighbor"], how="left")
    assert (counted["support"] == counted["len"].fill_null(0)).all()


def test_a_short_list_of_similar_items_is_the_start_of_the_whole():
    whole = clicks().similar_items([3, 200], n=300)
    assert_frame_equal(clicks().similar_items([3, 200], n=8), whole.filter(pl.col("position") <= 8))
    some = whole.filter(item=3)["neighbor"].gather([0, 150, 250])
    assert clicks().similar_items(3, candidates=some)["neighbor"].to_list() == some.to_list()


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda m: m.recommend(1, novelty=1.5), "novelty must be from 0 to 1"),
        (lambda m: m.recommend(1, recency="yes"), "recency must be one of"),
        (lambda m: m.recommend(1, reasons=True), "reasons must be a whole number"),
        (lambda m: m.recommend(1, by="rating", reasons=1), "need by='relevance'"),
        (lambda m: m.recommend([1, 2], candidates=[[1, 2], [3, 4]]), "cannot tell whose candidates"),
        (lambda m: m.recommend([1, 2], exclude=np.eye(2, dtype=int)), "cannot tell whose exclude"),
        (lambda m: m.recommend(1, candidates={1: {10: 0.5}}), "map each user to a list of items"),
        (lambda m: m.recommend_for({1: 5}, candidates={1: [2]}), "recommend_for takes one list"),
        (lambda m: m.similar_items(1, exclude={1: [2]}), "similar_items takes one list"),
        (lambda m: m.recommend_for({1: 5}, noveltty=1), "has no argument 'noveltty': did you mean novelty"),
        (lambda m: m.recommend(1, candidate=[1]), "did you mean candidates"),
    ],
)
def test_what_cannot_be_understood_is_refused(ask, message):
    with pytest.raises(PmfkitError, match=message):
        ask(stars())


def test_a_visitors_order_counts_where_times_teach_nothing_of_what_comes_next():
    """Half of the times are tied at the end, so no latest ratings can be held out."""
    table = log().filter(pl.col("user") < 500).with_columns(pl.col("time").clip(0, pl.col("time").median().cast(int)))
    model = quietly(pmfkit.fit, table, pmfkit.ALS(rank=3))
    assert not model.summary().has_recency
    assert "recent neighbors" in model.fitted.ranker.anytime.signals
    assert (model.recommend_for({1: 5, 2: 5}, n=3, reasons=1)["item"] < SIZE).all()


@pytest.mark.parametrize("novelty", [0, 0.8])
def test_a_visitors_list_changes_smoothly_about_the_mean(novelty):
    model, mean = stars(), stars().summary().mean_rating
    below, above = (
        model.recommend_for(dict.fromkeys([1, 2, 3], mean + step), novelty=novelty, reasons=1) for step in (-1e-3, 1e-3)
    )
    assert below["item"].to_list() == above["item"].to_list()
    np.testing.assert_allclose(below["score"], above["score"], rtol=0.05)
    assert (below["reasons"].list.len() == 1).all()


def test_novelty_follows_a_visitor_only_as_far_as_they_have_shown_a_taste():
    model = stars()

    def listed(rating, novelty):
        return model.recommend_for(dict.fromkeys([1, 2, 3], rating), novelty=novelty)["item"].to_list()

    just_under_the_mean = model.summary().mean_rating - 1e-3
    assert listed(just_under_the_mean, 0.9) != listed(just_under_the_mean, 0)
    assert listed(1, 0.9) == listed(1, 0)
