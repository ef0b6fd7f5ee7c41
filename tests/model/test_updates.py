"""What an update does with long histories, returns and batches that come twice, and what small requests cost."""

import tracemalloc
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import shops
from polars.testing import assert_frame_equal
from support import fitted, quietly, stars

import pmfkit
from pmfkit import Gibbs, Implicit
from pmfkit.cli import run
from pmfkit.online import exposure_change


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
        assert peak < sum(rows.draws.nbytes for rows in model.fitted.rating_model.rows) / 5


def test_a_sample_of_long_histories_moves_exposure_nearly_as_they_do(monkeypatch):
    model, newer = fitted("gibbs"), stars()[1].to_frame()[::8]
    exact = model.update(newer).item_vectors.to_numpy()
    monkeypatch.setattr(exposure_change, "_MANY_INTERACTIONS", 0)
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


@pytest.mark.parametrize(
    ("columns", "warning"),
    [
        ("user,item,time", "already has the user, item and time of 2 rows of {}.csv"),
        ("user,item,quantity", "{}.csv have been added to this model already"),
    ],
)
def test_a_days_file_counts_once_however_often_the_job_runs(columns, warning, tmp_path, monkeypatch, capsys):
    def counts():
        return pmfkit.load("shop.pmf").ratings.values.sum()

    monkeypatch.chdir(tmp_path)
    shops.clicks().save("shop.pmf")
    before, added = counts(), 4 if "time" in columns else 5
    for day, rows in {"monday": "1,7,1\n2,8,1\n", "again": "2,8,1\n1,7,1\n", "tuesday": "1,7,2\n3,8,1\n"}.items():
        Path(f"{day}.csv").write_text(f"{columns}\n{rows}")
    for day, options in ("monday", []), ("tuesday", ["--refit"]):
        assert run(["update", "shop.pmf", f"{day}.csv", "-o", "shop.pmf", *options]) == 0
    assert counts() == before + added
    assert "already" not in capsys.readouterr().err
    lists = pmfkit.load("shop.pmf").recommend()
    for day in "again", "tuesday":
        assert run(["update", "shop.pmf", f"{day}.csv", "-o", "shop.pmf"]) == 0
        assert warning.format(day) in capsys.readouterr().err
    assert counts() == before + added
    assert_frame_equal(pmfkit.load("shop.pmf").recommend(), lists)


def test_a_batch_in_memory_counts_once_unless_it_is_a_few_clicks_with_no_times():
    model, day = shops.clicks(), shops.log().select("user", "item")[:50]
    with pytest.warns(pmfkit.PmfkitWarning, match="already"):
        assert model.update(day).forget(800).update(day).ratings.values.max() == 2
    assert model.update(day[:1]).update(day[:1]).ratings.values.max() == 3
    newer = model.update(day)
    other_data = pmfkit.fit(newer.ratings.to_frame().with_columns(pl.col("user") + 1000), start=newer)
    assert len(other_data.update(day).ratings) == len(newer.ratings) + 50
