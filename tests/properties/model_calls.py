"""Every question that a fitted model takes, with options at random, and what a sane answer to it is."""

import dataclasses
import math
import pickle

import numpy as np
import polars as pl

ROUNDING = 1e-4
"""Chances are sums of float32 terms."""


def stranger(ids, number=0):
    """An id of the same type that no log has."""
    return f"stranger {number}" if ids.dtype == pl.String else 2**62 + number


def with_stranger(trial, ids, most):
    return [*trial.some(ids, most), stranger(ids)]


def some_pairs(trial, model):
    sides = [with_stranger(trial, ids, 6) for ids in (model.users["user"], model.items["item"])]
    return ([trial.pick(*ids) for _ in range(12)] for ids in sides)


def some_times(trial, model):
    """None, or a time in the model's own unit from before, during or after its ratings."""
    rows = model.ratings.to_frame() if len(model.users) else pl.DataFrame()
    if "time" not in rows.columns or (times := rows["time"].drop_nulls()).is_empty():
        return None
    return trial.pick(None, times.max(), trial.pick(*times[:50]), times.max() + abs(times.max()) // 10)


def some_noise(trial, model):
    """Only a sampler can leave the noise out, so the others are seldom asked to."""
    return trial.rng.random() < (0.5 if model.method.name == "gibbs" else 0.9)


def a_visitor(trial, model):
    """Up to some dozens of ratings or counts. A visitor may give none, and may name an item that is unknown."""
    items = trial.pick(trial.some, lambda *given: with_stranger(trial, *given))(model.items["item"], trial.pick(3, 40))
    low, high = model.summary().usual_range
    values = (low, high, high, (low + high) / 2) if model.has_ratings else (1, 1, 7)
    return {item: trial.pick(*values) for item in items[: trial.pick(0, *[None] * 5)]}


def list_options(trial, model):
    items = model.items["item"]
    by = trial.pick("relevance", "relevance", "rating" if model.has_ratings else "relevance")
    return {
        "by": by,
        "candidates": trial.pick(None, None, trial.some(items, 30)),
        "exclude": trial.pick(None, trial.some(items, 30)),
        "explore": trial.pick(False, False, 7 if model.method.name == "gibbs" else False),
        "recency": trial.flip(),
        "novelty": trial.pick(0.0, 0.5, 1.0) if by == "relevance" else 0.0,
        "repeats": trial.pick(False, False, True),
        "reasons": trial.pick(0, 3) if by == "relevance" else 0,
    }


def assert_finite(table):
    for column in table.select(pl.selectors.float()):
        assert np.isfinite(column.to_numpy()).all(), f"{column.name} is not finite in {table}"


def assert_intervals(model, table):
    assert_finite(table)
    low, high = model.summary().scale
    slack = ROUNDING * max(map(abs, model.summary().usual_range))
    assert (table["low"] <= table["high"]).all(), table
    assert (table["std"] >= 0).all(), table
    assert table["prediction"].is_between(low - slack, high + slack).all(), (table, low, high)


def assert_ranked(table, listed, score, n):
    assert_finite(table)
    assert table["position"].to_list() == list(range(1, len(table) + 1)), table
    assert len(table) <= n, table
    assert table[listed].is_unique().all(), table
    assert table[score].is_sorted(descending=True), table


def assert_list(model, table, n, own, options):
    """It is as long as it can be, and holds only what the options allow to someone who has the items `own`."""
    assert_ranked(table, "item", "score", n)
    allowed = set(options["candidates"] or model.items["item"]) - set(options["exclude"] or ())
    allowed -= set() if options["repeats"] else set(own)
    assert set(table["item"]) <= allowed, (table, options)
    assert len(table) == min(n, len(allowed)), (table, n, len(allowed), options)
    if options["reasons"]:
        assert all(len(set(reasons) & set(own)) == len(reasons) <= options["reasons"] for reasons in table["reasons"])


def items_of(model, user):
    return model.ratings.to_frame().filter(user=user)["item"] if len(model.users) else []


def description(trial, model):
    summary = trial.call(model.summary)
    figures = dataclasses.asdict(summary) | summary.terms | summary.time_terms
    assert not [name for name, value in figures.items() if isinstance(value, float) and math.isnan(value)], summary
    assert summary.scale[0] <= summary.scale[1], summary
    assert 0 <= summary.effective_rank <= summary.rank, summary
    assert trial.read(model, "method").name == summary.method
    assert trial.read(model, "has_ratings") == (summary.method != "implicit")
    assert trial.read(model, "has_time_effects") == bool(summary.time_terms)
    assert len(trial.read(model, "checksum") or "0" * 64) == 64
    assert summary.method in repr(model)
    levels = trial.read(model, "levels") or ()
    assert list(levels) == sorted(set(levels))
    assert_finite(trial.read(model, "history").fill_null(0))


def ids(trial, model):
    for side, knows in ("user", model.knows_users), ("item", model.knows_items):
        known = trial.read(model, f"{side}s")[side]
        assert known.is_unique().all()
        assert trial.call(knows, [*known, stranger(known)]).tolist() == [True] * len(known) + [False]


def training_ratings(trial, model):
    ratings = trial.read(model, "ratings")
    assert len(ratings) == model.users["ratings"].sum() == model.items["ratings"].sum() == model.summary().ratings
    assert len(trial.read(model, "outliers")) == model.summary().outliers < len(ratings)


def factors(trial, model):
    for side in "item", "user":
        for kind in "factors", "vectors":
            table = trial.read(model, f"{side}_{kind}")
            assert table[side].equals(getattr(model, f"{side}s")[side])
            assert_finite(table)


def trace(trial, model):
    assert all(np.isfinite(values).all() for values in trial.read(model, "trace").values())


def predict(trial, model):
    users, items = some_pairs(trial, model)
    level, times = trial.pick(0.01, 0.9, 0.999), some_times(trial, model)
    table = trial.call(model.predict, users, items, level, times=times, noise=some_noise(trial, model))
    assert table["known_user"].to_list() == model.knows_users(users).tolist()
    assert_intervals(model, table)


def draws(trial, model):
    users, items = some_pairs(trial, model)
    drawn = trial.call(
        model.draws, users, items, 5, times=some_times(trial, model), noise=some_noise(trial, model), seed=1
    )
    assert drawn.shape == (5, len(users))
    assert np.isfinite(drawn).all(), drawn


def probabilities(trial, model):
    at_least = trial.pick(None if model.levels else 0, *model.summary().usual_range)
    table = trial.call(model.probabilities, *some_pairs(trial, model), at_least, times=some_times(trial, model))
    chances = table.drop("user", "item").to_numpy()
    assert ((chances >= 0) & (chances <= 1)).all(), table
    assert at_least is not None or np.allclose(chances.sum(axis=1), 1, atol=ROUNDING), table


def recommend(trial, model):
    users, n, options = with_stranger(trial, model.users["user"], 4), trial.pick(1, 10, 300), list_options(trial, model)
    table = trial.call(model.recommend, users, n, **options)
    for user in users:
        assert_list(model, table.filter(user=user), n, items_of(model, user), options)


def recommend_batches(trial, model):
    table = pl.concat(trial.call(model.recommend_batches, None, 3, recency=trial.flip()))
    assert_finite(table)
    assert table.join(model.ratings.to_frame(), ["user", "item"]).is_empty()


def recommend_for(trial, model):
    for ratings in a_visitor(trial, model), a_visitor(trial, model):
        n, options = trial.pick(1, 10, 300), list_options(trial, model)
        table = trial.call(model.recommend_for, ratings, n, level=0.8, **options)
        assert_list(model, table, n, ratings, options)
        if model.has_ratings:
            assert_intervals(model, table)


def recommend_users(trial, model):
    items, repeats = trial.some(model.items["item"], 3), trial.flip()
    table = trial.call(model.recommend_users, items, 5, recency=trial.flip(), repeats=repeats)
    assert repeats or table.join(model.ratings.to_frame(), ["user", "item"]).is_empty()
    for item in items:
        assert_ranked(table.filter(item=item), "user", "score", 5)


def score(trial, model):
    table = trial.call(model.score, *some_pairs(trial, model), recency=trial.flip(), novelty=trial.pick(0, 0.5, 1))
    assert_finite(table)
    assert (table["score"] >= 0).all(), table


def predict_for(trial, model):
    items = with_stranger(trial, model.items["item"], 9)
    assert_intervals(
        model, trial.call(model.predict_for, a_visitor(trial, model), items, 0.9, noise=some_noise(trial, model))
    )


def explain(trial, model):
    user = trial.pick(*with_stranger(trial, model.users["user"], 9))
    table = trial.call(model.explain, user, with_stranger(trial, model.items["item"], 3), trial.pick(None, 2))
    assert_finite(table)
    assert set(table["rated_item"]) <= set(items_of(model, user))


def explain_for(trial, model):
    ratings = a_visitor(trial, model)
    table = trial.call(model.explain_for, ratings, with_stranger(trial, model.items["item"], 3), trial.pick(None, 2))
    assert_finite(table)
    assert set(table["rated_item"]) <= set(ratings)


def similar_items(trial, model):
    items, options = trial.some(model.items["item"], 4), list_options(trial, model)
    table = trial.call(model.similar_items, items, 10, candidates=options["candidates"], exclude=options["exclude"])
    allowed = set(options["candidates"] or model.items["item"]) - set(options["exclude"] or ())
    for item in items:
        assert_ranked(own := table.filter(item=item), "neighbor", "similarity", 10)
        assert set(own["neighbor"]) <= allowed - {item}, own


def pickled(trial, model):
    assert pickle.loads(pickle.dumps(model)).recommend_for({}).equals(model.recommend_for({}))


QUESTIONS = [
    *(description, ids, training_ratings, factors, trace, pickled),
    *(predict, draws, probabilities, predict_for, explain, explain_for),
    *(recommend, recommend_batches, recommend_for, recommend_users, score, similar_items),
]


def ask_everything(trial, model):
    for question in QUESTIONS:
        with trial.attempt(question.__name__):
            question(trial, model)
