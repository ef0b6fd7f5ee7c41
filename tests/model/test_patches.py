"""A small update is a patch on a shared base. It must give what an update of the whole gives."""

import pickle
import tracemalloc

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import fitted, quietly, stars

import pmfkit
from pmfkit import Gibbs, Implicit
from pmfkit.model import exposure_change, patches, update


def with_times():
    table = stars()[0].to_frame().with_columns(time=pl.row_index() * 7919 % 5000)
    drifting = table.with_columns(pl.col("rating") + (pl.col("time") / 800 + pl.col("user")).sin())
    model = pmfkit.fit(drifting, Gibbs(rank=3, sweeps=30, likelihood="gaussian"))
    assert model.has_time_effects
    return model


def clicks():
    table = stars()[0].to_frame().select(pl.format("u{}", "user").alias("user"), "item", time=pl.row_index() % 99)
    return pmfkit.fit(pl.concat([table, table[:500].with_columns(time=200)], how="vertical_relaxed"), Implicit(rank=8))


def news(model):
    """One known user's new, changed and repeated ratings, a new user, a new item, and a pair of new ids."""
    first, last = (model.ratings.to_frame().row(at) for at in (0, -1))
    user, lacked = first[0], model.recommend(first[0])["item"]
    stranger = "u9999" if isinstance(user, str) else 9999
    rows = [[(user, lacked[0], 5)], [(*last[:2], 1)], [(stranger, lacked[0], 2), (stranger, -5, 4)]]
    rows += [[(user, -5, 1), (user, lacked[0], 3)], [(user, lacked[1], 4)]]
    return [pl.DataFrame(part, ["user", "item", "rating"], orient="row") for part in rows]


@pytest.mark.parametrize("name", ["gibbs", "ordinal", "constrained", "hinge", with_times, clicks])
def test_a_chain_of_patches_gives_what_whole_updates_give(name, monkeypatch):
    base = fitted(name) if isinstance(name, str) else name()
    before, parts = base.recommend(), news(base)

    def chain(look=lambda model: None):
        model = base
        for part in parts:
            look(model := quietly(model.update, part))
        return model

    patched = chain()
    assert patched._patched.base is base.fitted
    pairs = pl.concat([*parts, base.ratings.to_frame()[::500]], how="diagonal_relaxed").select("user", "item")
    monkeypatch.setattr(patches, "_RATINGS_PER_PART", 0)
    from_a_part = base.has_ratings and patched.predict(*pairs)
    assert "whole" not in vars(patched._patched)
    assert_frame_equal(chain(lambda model: model.recommend(n=1)).recommend(), patched.recommend(), check_exact=True)
    assert_frame_equal(pickle.loads(pickle.dumps(chain())).recommend(), patched.recommend(), check_exact=True)

    monkeypatch.setattr(patches, "_RATINGS_PER_PART", np.inf)
    monkeypatch.setattr(update, "recounted", lambda fitted, threads: fitted)  # As a patch puts that off.
    whole = chain()
    assert_frame_equal(patched.ratings.to_frame(), whole.ratings.to_frame(), check_exact=True)
    for table in "user_factors", "item_factors", "user_vectors", "item_vectors":
        assert_frame_equal(getattr(patched, table), getattr(whole, table), abs_tol=1e-3)
    if base.has_ratings:
        assert_frame_equal(from_a_part, patched.predict(*pairs), check_exact=True)
        assert_frame_equal(from_a_part, whole.predict(*pairs), abs_tol=3e-3)
    assert_frame_equal(base.recommend(), before, check_exact=True)


def test_small_requests_take_no_memory_in_step_with_the_model():
    ratings = pmfkit.datasets.simulate(12_000, 24_000, 60_000).ratings
    model = quietly(pmfkit.fit, ratings, Gibbs(rank=8, sweeps=20))
    item, few = model.items.filter(ratings=2)["item"][0], model.items["item"][:20]
    for ask in (
        lambda: model.update([(7, item, 3.0)]).update([(-1, item, 4.0)]).predict(-1, item),
        lambda: model.recommend(7, candidates=few, explore=1),
        lambda: model.recommend(7, candidates={7: few}, explore=1, by="rating"),
        lambda: model.explain(7, few),
    ):
        ask()
        tracemalloc.start()
        ask()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < sum(rows.draws.nbytes for rows in model.fitted.posterior.rows) / 5


def test_a_sample_of_long_histories_moves_exposure_nearly_as_they_do(monkeypatch):
    model, newer = fitted("gibbs"), stars()[1].to_frame()[::8]
    exact = model.update(newer).item_vectors.to_numpy()
    monkeypatch.setattr(exposure_change, "_MANY_PICKS", 0)
    error, change = (np.linalg.norm(m.item_vectors.to_numpy() - exact) for m in (model.update(newer), model))
    assert 0 < error < 0.15 * change


def test_a_later_return_takes_back_a_purchase():
    table = stars()[0].to_frame().select("user", "item", quantity=2)
    model, own = pmfkit.fit(table, Implicit(rank=8)), table.filter(user=5)
    less = model.update(own[:1].with_columns(quantity=-1))
    assert less.ratings.to_frame().filter(user=5)["count"].to_list() == [1] + [2] * (len(own) - 1)
    none = model.update(pl.concat([own, own[:1].with_columns(item=pl.lit(999, pl.Int64))]).with_columns(quantity=-3))
    assert none.users.filter(user=5)["ratings"].item() == 0
    assert none.items["item"].equals(model.items["item"])
    assert none.recommend(5)["item"].equals(quietly(none.recommend, -1)["item"])
    with pytest.raises(pmfkit.PmfkitError, match="take back all"):
        model.update(table.with_columns(quantity=-2))
