"""What an update does with long histories, returns and batches that come twice, and what small requests cost."""

import tracemalloc

import numpy as np
import polars as pl
import pytest
from support import fitted, quietly, stars

import pmfkit
from pmfkit import Gibbs, Implicit
from pmfkit.model import exposure_change


def test_small_requests_take_no_memory_in_step_with_the_model():
    ratings = pmfkit.datasets.simulate(12_000, 24_000, 60_000).ratings
    model = quietly(pmfkit.fit, ratings, Gibbs(rank=8, sweeps=20))
    few = model.items["item"][:20]
    for ask in (
        lambda: model.predict(7, few),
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
