"""The ranker is fitted when it is first needed. Someone who only predicts never pays for it."""

import dataclasses
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from shops import log
from support import quietly

import pmfkit
from pmfkit import ALS, SGD, Gibbs, Implicit
from pmfkit.cli import run
from pmfkit.fitted import state

RATED = [Gibbs(rank=3, sweeps=100), Gibbs(rank=3, sweeps=20, exposure_features=False), ALS(rank=3), SGD(rank=3)]


@pytest.fixture
def fits(monkeypatch):
    """The number of threads of each fit of a ranker."""
    seen, fit_ranker = [], state.fit_ranker

    def counted(history, exposure, backend, *others):
        seen.append(backend.threads)
        return fit_ranker(history, exposure, backend, *others)

    monkeypatch.setattr(state, "fit_ranker", counted)
    return seen


@pytest.mark.parametrize("method", RATED)
def test_predicting_fits_no_ranker(method, fits, tmp_path):
    model = quietly(pmfkit.fit, log(), method)
    model.update([(1, 299, 5), (5000, 1, 1)]).forget(2).save(tmp_path / "model.pmf", lists=False)
    for each in model, pmfkit.load(tmp_path / "model.pmf"):
        tables = [each.predict(1, 2), each.predict_for({1: 5}, 2), each.explain(1, 2), each.item_factors]
        tables += [each.recommend(1, by="rating"), each.recommend_for({1: 5}, by="rating")]
        assert min(map(len, tables)) > 0
        assert "noise_std" in repr(each.summary())
        assert (each.fitted.parts.exposure is not None) == getattr(method, "exposure_features", False)
    assert fits == []


@pytest.mark.parametrize("method", [*RATED, Implicit(rank=8)])
def test_a_file_without_lists_fits_the_same_ranker_again(method, tmp_path):
    model = quietly(pmfkit.fit, log(), method, seed=3)
    model.save(small := tmp_path / "small.pmf", lists=False)
    model.save(whole := tmp_path / "whole.pmf")
    assert small.stat().st_size < whole.stat().st_size - 100_000
    assert_frame_equal(pmfkit.load(small).recommend(), pmfkit.load(whole).recommend())


def test_many_threads_wait_for_one_ranker_which_has_the_fits_threads(fits):
    model = pmfkit.fit(log().drop("rating"), Implicit(rank=8), threads=3)
    with ThreadPoolExecutor(4) as pool:
        assert len(pl.concat(pool.map(model.recommend, range(4)))) == 40
    assert len(model.update([(1, 299)]).recommend(1)) == 10
    assert fits == [3]


def test_a_pickled_summary_has_the_terms_and_not_the_ratings():
    summary = pmfkit.fit(log().drop("rating"), Implicit(rank=8)).summary()
    data = pickle.dumps(summary)
    assert len(data) < 5000
    assert (pickle.loads(data).terms, pickle.loads(data).has_recency) == (summary.terms, True)


def test_the_commands_and_a_file_without_users(fits, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    log().write_csv("ratings.csv")
    assert run(["fit", "ratings.csv", "--sweeps", "20", "--no-lists", "-o", "model.pmf"]) == 0
    assert run(["update", "model.pmf", "ratings.csv", "--no-lists", "-o", "model.pmf"]) == 0
    assert run(["forget", "model.pmf", "--user", "1", "--no-lists", "-o", "model.pmf"]) == 0
    assert run(["forget", "model.pmf", "--all-users", "--no-lists", "-o", "items.pmf"]) == 1
    assert "no ratings to fit a ranker to" in capsys.readouterr().err
    assert fits == []


def test_a_summary_lets_go_of_its_model_once_the_ranker_is_fitted():
    model = pmfkit.fit(log().drop("rating"), Implicit(rank=8))
    early = model.summary()
    terms, late, fitted = early.terms, model.summary(), weakref.ref(model.fitted)
    del model
    gc.collect()
    assert fitted() is None
    assert dataclasses.replace(late, seed=1).terms == terms
