"""What `evaluate` says of a test set that cannot be taken at its word."""

import json

import numpy as np
import polars as pl
import pytest
from support import fitted, quietly, stars

import pmfkit
from pmfkit.cli import run


def judged(test, model=None, **options):
    result = quietly(pmfkit.evaluate, model or fitted("als"), test, **options)
    return " | ".join(result.doubts), result.can_judge_predictions, result.can_judge_lists


def test_a_fair_test_raises_no_doubt():
    assert judged(stars()[1]) == ("", True, True)


@pytest.mark.parametrize(
    ("spoiled", "message", "predictions", "lists"),
    [
        (lambda train, test: train, "pairs that the model was fitted to (100%): errors", False, False),
        (lambda train, test: pl.concat([train[::50], test]), "272 of the 2,672", False, False),
        (lambda train, test: pl.concat([train[:3], test]), "too few to sway", True, True),
        (lambda train, test: test.with_columns(pl.col("user") + 1000), "the user of none", False, False),
        (lambda train, test: test.with_columns(pl.format("i{}", "item")), "the item of none", False, False),
        (lambda train, test: test.with_columns(pl.col("user") + 395), "the user of only", False, False),
        (lambda train, test: test[:1], "1 rating, too few", False, False),
        (lambda train, test: test.filter(pl.col("user") < 20), "too few to tell how good lists", True, False),
        (lambda train, test: test.with_columns(pl.col("rating") * 2), "same scale", False, False),
        (lambda train, test: test.with_columns(pl.col("rating") / 5), "same scale", False, False),
        (lambda train, test: test.with_columns(test["rating"].clone().scatter(0, 999)), "out as 999", True, True),
    ],
)
def test_each_doubt_and_what_it_rules_out(spoiled, message, predictions, lists):
    doubts, *can_judge = judged(spoiled(*(part.to_frame() for part in stars())))
    assert message in doubts
    assert can_judge == [predictions, lists]


def test_a_pair_that_recurs_after_a_split_by_time_is_no_overlap():
    interactions = stars()[0].to_frame().drop("rating").sample(6000, shuffle=True, seed=0)
    events = pl.concat([interactions, interactions[:1000]]).with_columns(time=pl.row_index() + 10**9)
    train, test = pmfkit.split(events, test=0.2, by="time")
    model = pmfkit.fit(train, pmfkit.Implicit(rank=4))
    assert train.places_of(test)[1].sum() == 1000
    doubts, *can_judge = judged(test, model)
    assert doubts.startswith("1,000 of the 1,400 test ratings (71%) are repeats")
    assert can_judge == [False, True]
    assert judged(test, model, repeats=True) == ("", False, True)
    assert "(100%): lists will mislead" in judged(train, model)[0]
    assert judged(train, model, repeats=True)[2] is False


def purchases(dated):
    """A model of 3,000 purchases, and a test in which 1,000 of them are made again."""
    interactions = stars()[0].to_frame().drop("rating").sample(3000, shuffle=True, seed=0)
    events = pl.concat([interactions, interactions[:1000]])
    events = events.with_columns(time=pl.row_index() + 10**9) if dated else events
    return pmfkit.fit(events[:3000], pmfkit.Implicit(rank=4)), events[3000:]


@pytest.mark.parametrize("dated", [True, False])
def test_a_test_of_repeats_alone_gets_a_verdict_only_if_lists_may_hold_them(dated):
    model, test = purchases(dated)
    without, allowed = (quietly(pmfkit.evaluate, model, test, repeats=repeats) for repeats in (False, True))
    assert (without.repeat_share, without.ndcg, without.can_judge_lists) == (1, 0, False)
    assert "repeats=True" in without.doubts[0]
    assert (allowed.repeat_share, allowed.can_judge_lists) == (1, True)
    assert allowed.ndcg > 0


def test_the_report_gives_the_share_of_repeats_and_takes_the_flag(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model, test = purchases(dated=True)
    model.save("model.pmf")
    test.write_csv("test.csv")
    pages = []
    for flags in [], ["--repeats"]:
        assert run(["report", "model.pmf", "--test", "test.csv", "-o", "-", *flags]) == 0
        pages.append(capsys.readouterr().out)
    assert all(text in pages[0] for text in ("(100%) are repeats", "--repeats", "no hit is possible", "No verdict"))
    assert "nDCG" not in pages[0]
    assert all(text in pages[1] for text in ("100.0% are repeats", "nDCG@10"))
    assert "No verdict" not in pages[1]


def long_tailed(users, items, values):
    """Training and test ratings whose users and items are both numbered from 0, in no order of frequency."""
    rng = np.random.default_rng(0)
    shares = [rng.lognormal(size=count) for count in (users, items)]
    user, item = (rng.choice(len(share), 6000, p=share / share.sum()) for share in shares)
    table = pl.DataFrame({"user": user, "item": item, "rating": values(rng, 6000)})
    table = table.unique(["user", "item"], maintain_order=True).sample(fraction=1, shuffle=True, seed=0)
    return table[1000:], table[:1000]


def plain_model(train):
    return quietly(pmfkit.fit, train, pmfkit.ALS(rank=2, regularization=10.0))


@pytest.mark.parametrize(("users", "items"), [(300, 300), (400, 150), (100, 500)])
def test_swapped_columns_are_doubted_and_new_users_are_not(users, items):
    train, test = long_tailed(users, items, lambda rng, count: rng.integers(1, 6, count))
    doubts, *can_judge = judged(test.rename({"user": "item", "item": "user"}), plain_model(train))
    assert "not swapped" in doubts
    assert can_judge == [False, False]
    for kept in train, train.filter(pl.col("user") % 5 == 0), train.filter(pl.col("item") % 2 == 0):
        assert judged(test, plain_model(kept)) == ("", True, True)


@pytest.mark.parametrize("size", [12, 40, 100])
def test_a_full_square_table_is_not_taken_for_swapped(size):
    """What its test has more of, its training ratings have less of, so the other side's frequencies match better."""
    user, item = np.divmod(np.arange(size * size), size)
    table = pl.DataFrame({"user": user, "item": item, "rating": np.random.default_rng(0).normal(size=size * size)})
    train, test = pmfkit.split(table, test=0.4)
    assert "swapped" not in judged(test, plain_model(train))[0]


AMOUNTS = {
    "skewed": lambda rng, count: rng.lognormal(8, 2, count),
    "mostly zeros": lambda rng, count: rng.lognormal(8, 2, count) * (rng.random(count) < 0.3),
    "of either sign": lambda rng, count: 100 * rng.standard_t(3, count),
}


@pytest.mark.parametrize("kind", AMOUNTS)
def test_amounts_in_another_unit_are_doubted_and_a_little_growth_is_not(kind):
    train, test = long_tailed(300, 200, AMOUNTS[kind])
    model = plain_model(train)
    for factor, is_doubted in (0.001, True), (1000, True), (1, False), (1.5, False):
        doubts, can_judge, _ = judged(test.with_columns(pl.col("rating") * factor), model)
        assert ("same scale" in doubts, can_judge) == (is_doubted, not is_doubted)


def test_a_test_of_the_best_ratings_alone_is_on_the_same_scale():
    assert judged(stars()[1].to_frame().filter(rating=5)) == ("", True, True)


@pytest.mark.parametrize("flag", ["--json", "-o -"])
def test_the_command_gives_the_doubts_with_the_figures(tmp_path, monkeypatch, capsys, flag):
    monkeypatch.chdir(tmp_path)
    fitted("als").save("model.pmf")
    stars()[0].to_frame()[:5].write_csv("test.csv")
    assert run(["evaluate", "model.pmf", "test.csv", *flag.split()]) == 0
    out = capsys.readouterr().out
    record = json.loads(out) if flag == "--json" else pl.read_csv(out.encode()).row(0, named=True)
    assert "was fitted to" in str(record["doubts"])
    assert "too few to tell" in str(record["doubts"])
    assert record["can_judge_predictions"] is False


def test_five_stars_do_not_pass_for_ten():
    rng, table = np.random.default_rng(0), stars()[0].to_frame()
    shares = np.array([1, 1, 2, 4, 8, 14, 24, 24, 12, 10]) / 100
    train, test = pmfkit.split(table.with_columns(rating=1 + rng.choice(10, len(table), p=shares)))
    halved = test.to_frame().with_columns((pl.col("rating") / 2).ceil())
    message, predictions, _ = judged(halved, pmfkit.fit(train, pmfkit.ALS(rank=2, regularization=9.0)))
    assert ("same scale" in message, predictions) == (True, False)
