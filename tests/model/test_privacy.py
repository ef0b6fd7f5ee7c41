"""Forgetting users and items, and handing over a model without anyone's data."""

import numpy as np
import polars as pl
import pytest
import safetensors.numpy
import shops
from answers import FIXTURES
from polars.testing import assert_frame_equal
from support import BASE, METHODS, fitted, predictions, quietly, stars, unbiased

import pmfkit
from pmfkit import PmfkitError, PmfkitWarning
from pmfkit.cli import run


@pytest.fixture(scope="module")
def named():
    """A model with text ids, times and attributes, and one of clicks."""
    table = (
        stars()[0].to_frame().with_columns(pl.format("person-{}-", "user").alias("user"), time=10**9 + pl.row_index())
    )
    table = table.with_columns(pl.format("film-{}-", "item").alias("item"))
    people = pl.DataFrame({"user": table["user"].unique().sort()}).with_columns(
        club=pl.format("club-{}", pl.row_index() % 3)
    )
    return {
        "gibbs": pmfkit.fit(table, METHODS["gibbs"], user_features=people),
        "clicks": pmfkit.fit(table.drop("rating")),
    }


@pytest.mark.parametrize("name", ["gibbs", "clicks"])
def test_forgotten_ids_ratings_and_rows_are_gone_from_the_file(named, name, tmp_path):
    model, path = named[name], tmp_path / "model.pmf"
    model.forget(users=["person-7-", "person-8-"], items="film-3-").save(path)
    row = model.fitted.exposure.vectors[0][model.fitted.ids[0].find("person-7-")].tobytes()
    assert [text in path.read_bytes() for text in (b"person-7-", b"film-3-", row, b"person-9-")] == [0, 0, 0, 1]
    newer, table = pmfkit.load(path), model.ratings.to_frame()
    kept = table.filter(~pl.col("user").is_in(["person-7-", "person-8-"]), pl.col("item") != "film-3-")
    assert_frame_equal(newer.ratings.to_frame(), kept)
    assert newer.items["ratings"].sum() == len(kept)
    assert "film-3-" not in {*newer.recommend()["item"], *newer.similar_items()["neighbor"]}
    assert model.knows_users("person-7-")[0]


@pytest.mark.parametrize("name", ["gibbs", "hinge", "constrained"])
def test_everyone_else_is_predicted_as_before(name):
    model, test = fitted(name), stars()[1].to_frame().filter(pl.col("user") != 7, pl.col("item") != 3)
    newer = model.forget(7, 3)
    np.testing.assert_array_equal(predictions(newer, test), predictions(model, test))
    assert_frame_equal(quietly(newer.predict, 7, 5).drop("user"), quietly(model.predict, "new", 5).drop("user"))


def test_forgetting_strangers_or_everyone():
    with pytest.warns(PmfkitWarning, match="knows none of these users"):
        assert_frame_equal(fitted("gibbs").forget("nobody").recommend(), fitted("gibbs").recommend(), rel_tol=1e-4)
    with pytest.raises(PmfkitError, match="no ratings"):
        fitted("gibbs").forget(items=range(150))


@pytest.mark.parametrize("name", ["gibbs", "clicks", "hinge", "constrained", "laplace"])
def test_the_item_side_serves_visitors_as_the_whole_model_does(named, name, tmp_path):
    model = named.get(name) or fitted(name)
    model.save(tmp_path / "items.pmf", users=False)
    data, bare, items = (tmp_path / "items.pmf").read_bytes(), pmfkit.load(tmp_path / "items.pmf"), model.items["item"]
    assert b"person-" not in data
    assert b"club-" not in data
    assert (len(bare.users), bare.levels) == (0, model.levels)
    for figure in "ratings", "users", "noise_std", "mean_rating", "time_terms", "factor_shares", "converged":
        assert getattr(bare.summary(), figure) == getattr(model.summary(), figure)
    liked = {items[1]: 5, items[20]: 4, items[7]: 1}
    asks = [lambda m: m.items, lambda m: m.item_factors]
    if model.has_ratings:
        asks += [lambda m: m.predict_for(liked, items), lambda m: m.explain_for(liked, items[3])]
        asks += [lambda m: m.recommend_for(liked, by="rating")]
    for ask in asks:
        assert_frame_equal(ask(bare), ask(model), abs_tol=1e-4)
    # Lists of what comes next are not compared: the times here go user by user, so the trend is a few users' own.
    # The item-item tables have lost their weakest entries, and the blend has been fitted to those that are left.
    lists = [lambda m: m.recommend_for(liked, reasons=2, recency=False)["item"]]
    lists += [lambda m: m.recommend_for({}, recency=False)["item"]]
    for ask in [*lists, lambda m: m.similar_items(items[1])["neighbor"]]:
        assert len(set(ask(bare)) & set(ask(model))) >= 8


LONE_ITEM, THEIR_ITEMS, THEIR_TIME = 987_654, range(5, 300, 25), 1_000_765_432


@pytest.fixture(scope="module", params=["clicks", "stars"])
def with_a_lone_user(request):
    """One person alone has one item. They also have twelve of the shop's, which have little else in common."""
    rows = [(5000, item, THEIR_TIME, 5) for item in (*THEIR_ITEMS, LONE_ITEM)]
    table = pl.concat([shops.log(), pl.DataFrame(rows, shops.log().schema, orient="row")])
    if request.param == "clicks":
        return pmfkit.fit(table.drop("rating"), pmfkit.Implicit(rank=12))
    return quietly(pmfkit.fit, table, pmfkit.Gibbs(rank=4, sweeps=40))


def test_no_call_on_the_item_side_gives_back_a_lone_users_items(with_a_lone_user, tmp_path):
    def given_back(model):
        listed = quietly(model.recommend_for, {LONE_ITEM: 5}, 12, novelty=0.5, recency=False)
        return len(set(listed["item"]) & set(THEIR_ITEMS))

    with_a_lone_user.save(tmp_path / "items.pmf", users=False)
    bare = pmfkit.load(tmp_path / "items.pmf")
    assert given_back(with_a_lone_user) >= 4
    assert given_back(bare) <= 1
    assert not bare.knows_items(LONE_ITEM)[0]
    assert_frame_equal(bare.items, with_a_lone_user.items.filter(pl.col("ratings") >= 5))


def test_no_array_of_the_item_side_rests_on_fewer_than_five_users(with_a_lone_user, tmp_path):
    with_a_lone_user.save(tmp_path / "items.pmf", users=False)
    bare, table = pmfkit.load(tmp_path / "items.pmf").fitted, with_a_lone_user.ratings.to_frame()
    table = table.filter(pl.col("item").is_in(bare.ids[1].values.implode()))
    has = np.zeros((5001, len(bare.ids[1])))
    has[table["user"], bare.ids[1].find(table["item"])] = 1
    order = bare.ranker.order.tables if bare.ranker.order else {}
    users_in_common = has.T @ has
    for direct in bare.ranker.neighbors.tables["neighbors"], *order.values():
        assert users_in_common[direct.row_index, direct.indexes].min() >= 5
    # The other items' vectors account for all of the sum, which leaves nothing to solve for.
    damped = bare.exposure.vectors[1] * (bare.ranker.counts[:, None] + 1.0) ** -bare.exposure.settings.powers[1]
    rest = bare.exposure.precisions[0] - damped.T @ damped - bare.exposure.penalty * np.eye(damped.shape[1])
    assert np.abs(rest).max() < 1e-5 * bare.exposure.precisions[0].max()
    times = set(table["time"])
    for array in safetensors.numpy.load_file(tmp_path / "items.pmf").values():
        assert times.isdisjoint(array[array > 10**9 * np.float64(1)].tolist())


def test_the_item_side_holds_nobodys_own_amount(tmp_path):
    train, _ = unbiased(200, 50, 0.4)
    model = pmfkit.fit(train, pmfkit.ALS(rank=3))
    model.save(tmp_path / "items.pmf", users=False)
    low, high = pmfkit.load(tmp_path / "items.pmf").fitted.scale.usual
    assert (low, high) == (float(f"{low:.2g}"), float(f"{high:.2g}"))
    assert low <= model.fitted.scale.usual[0] < model.fitted.scale.usual[1] <= high


def test_the_item_side_holds_no_cut_beside_the_least_amount(tmp_path):
    model = pmfkit.load(FIXTURES / "v3-censored.pmf")
    model.save(tmp_path / "items.pmf", users=False)
    cut, exact = pmfkit.load(tmp_path / "items.pmf").fitted.scale.limits[0], model.fitted.scale.limits[0]
    assert 0.9 * exact < cut == float(f"{cut:.2g}") != exact


def test_no_trend_is_one_users_last_session(tmp_path):
    """Its items would have one faded count, which tells its time."""
    session = shops.log()[:1].select(user=5000, time=2 * 10**9).join(pl.DataFrame({"item": THEIR_ITEMS}), how="cross")
    model = pmfkit.fit(
        pl.concat([shops.log().drop("rating"), session], how="diagonal_relaxed"), pmfkit.Implicit(rank=8)
    )
    model.save(tmp_path / "items.pmf", users=False)
    bare = pmfkit.load(tmp_path / "items.pmf")
    whole, kept = (m.fitted.ranker.trend.counts[0, m.fitted.ids[1].find(THEIR_ITEMS)] for m in (model, bare))
    assert (whole >= 1).all()
    assert not kept.any()
    assert bare.fitted.ranker.trend.counts[0, bare.fitted.ids[1].find(shops.HIT)] > 0


def test_an_older_file_loses_its_users_labels_and_keeps_its_items():
    users, items = pmfkit.load(FIXTURES / "v3-times-features.pmf").forget(1, 1).fitted.parts.attributes
    assert users.columns == ()
    assert {"a", "b", "c"} == {label for column in items.columns for label in column.categories}


def test_an_older_item_side_cannot_pass_for_a_safe_one(tmp_path):
    with pytest.raises(PmfkitError, match="save it again from the whole model"):
        pmfkit.load(FIXTURES / "v3-times-features-no-users.pmf").save(tmp_path / "items.pmf", users=False)


def test_too_few_users_have_no_item_side(tmp_path):
    with pytest.raises(PmfkitError, match="at least 5 users have, and no item here has more than 2"):
        quietly(pmfkit.fit, BASE).save(tmp_path / "items.pmf", users=False)
    assert not list(tmp_path.iterdir())


def test_an_item_that_only_a_forgotten_user_had_goes_with_them(with_a_lone_user):
    assert not with_a_lone_user.forget(5000).knows_items(LONE_ITEM)[0]


@pytest.mark.parametrize("method", [METHODS["gibbs"], pmfkit.Implicit(rank=4)])
@pytest.mark.parametrize("side", ["user", "item"])
def test_a_label_is_forgotten_with_the_last_id_that_has_it(method, side, tmp_path):
    def is_in_the_file(model, label):
        model.save(tmp_path / "model.pmf")
        return label in (tmp_path / "model.pmf").read_bytes()

    clubs = ["dialysis" if number in (7, 8) else f"club-{number % 3}" for number in range(150)]
    table = pl.DataFrame({side: range(150), "age": range(150), "club": clubs})
    model = pmfkit.fit(stars()[0], method, **{f"{side}_features": table})
    newcomers = pl.DataFrame({side: [900, 901], "age": 30, "club": ["dialysis", "club-1"]})
    model.forget(**{f"{side}s": 7}).save(tmp_path / "model.pmf")
    model = pmfkit.load(tmp_path / "model.pmf").update(**{f"{side}_features": newcomers})
    model = model.forget(**{f"{side}s": 8})
    assert is_in_the_file(model, b"dialysis")
    model = model.forget(**{f"{side}s": 900})
    assert (is_in_the_file(model, b"dialysis"), is_in_the_file(model, b"club-1")) == (False, True)
    later = pmfkit.load(tmp_path / "model.pmf").update(**{f"{side}_features": newcomers.with_columns(pl.col(side) + 9)})
    vectors = getattr(later, f"{side}_vectors").filter(pl.col(side).is_in([901, 910])).drop(side).to_numpy()
    np.testing.assert_allclose(*vectors, atol=0.02 * np.abs(vectors).max())


def test_the_item_side_refuses_the_rest_by_name(tmp_path):
    fitted("gibbs").save(tmp_path / "items.pmf", users=False)
    bare = pmfkit.load(tmp_path / "items.pmf")
    for ask in (
        lambda: bare.predict(1, 2),
        lambda: bare.probabilities(1, 2),
        lambda: bare.draws(1, 2),
        lambda: bare.score(1, 2),
        lambda: bare.explain(1, 2),
        lambda: bare.recommend(),
        lambda: bare.recommend(candidates={1: [2]}),
        lambda: bare.recommend_users(2),
        lambda: bare.update([(1, 2, 3)]),
        lambda: bare.forget(items=2),
        lambda: bare.ratings,
        lambda: bare.outliers,
        lambda: bare.user_factors,
        lambda: bare.user_vectors,
        lambda: pmfkit.evaluate(bare, stars()[1]),
        lambda: pmfkit.fit(stars()[0], start=bare),
    ):
        with pytest.raises(PmfkitError, match="saved with users=False"):
            ask()


def test_the_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    fitted("gibbs").save("model.pmf")
    assert run(["forget", "model.pmf", "--user", "7", "--user", "8", "--item", "3", "-o", "model.pmf"]) == 0
    assert pmfkit.load("model.pmf").knows_users([6, 7, 8]).tolist() == [True, False, False]
    assert run(["forget", "model.pmf", "--all-users", "-o", "model.pmf"]) == 1
    assert run(["forget", "model.pmf", "--all-users", "-o", "items.pmf"]) == 0
    for command in ["recommend", "items.pmf", "--rate", "1=5"], ["similar", "items.pmf", "1"], ["info", "items.pmf"]:
        assert run(command) == 0
    assert run(["recommend", "items.pmf", "--user", "1"]) == 1
    assert "users=False" in capsys.readouterr().err


def test_a_file_without_users_counts_those_who_had_only_features(tmp_path):
    people = pl.DataFrame({"user": range(405), "age": np.arange(405) % 50})
    model = pmfkit.fit(stars()[0], METHODS["gibbs"], user_features=people)
    model.save(tmp_path / "items.pmf", users=False)
    assert pmfkit.load(tmp_path / "items.pmf").summary().users == model.summary().users == 405
