"""What a model answers, as plain values. Run as a script, it saves this release's fixtures and their answers.

python tests/answers.py VERSION
"""

import json
import sys
from pathlib import Path

import numpy as np
import polars as pl
import shops
from support import METHODS, quietly

import pmfkit
from pmfkit import ALS, Gibbs, Implicit

FIXTURES = Path(__file__).parent / "fixtures"
SUMMARY = ["method", "scale", "rank", "effective_rank", "noise_std", "lambda_user", "sweeps", "converged", "seed"]


def answers(model):
    """The summary, and tables of what the model answers."""
    found = visitors_answers(model) if model.users.is_empty() else whole_answers(model)
    summary = {name: getattr(model.summary(), name) for name in SUMMARY}
    return {"summary": summary} | {name: frame.to_dict(as_series=False) for name, frame in found.items()}


def visitors_answers(model):
    """What a file that was saved with `users=False` can answer."""
    items = model.items.sort("ratings", "item", descending=True)["item"].to_list()
    visitor = {items[0]: 5, items[3]: 1, items[5]: 4}
    found = {
        "items": model.items.sort("item"),
        "similar_items": model.similar_items(items[:2], n=3).select("item", "position", "neighbor", "similarity"),
        "recommend_for": model.recommend_for(visitor, n=3),
    }
    if model.has_ratings:
        found["predict_for"] = model.predict_for(visitor, items[6:10])
    return found


def whole_answers(model):
    """Predictions, lists and visitors' answers, and the same after an update."""
    table = model.ratings.to_frame()
    users, items = (table[side].unique().sort().to_list() for side in ("user", "item"))
    new_user, new_item = (9999 if isinstance(ids[0], int) else "~new" for ids in (users, items))
    value, rated = table.columns[2], model.method.name != "implicit"
    low, high = (table[value].quantile(share) for share in (0.1, 0.9))
    visitor = {items[0]: high, items[3]: low, items[5]: high}
    pairs = [*users[:5], new_user, users[0], new_user], [*items[:6], new_item, new_item]
    unseen = model.recommend(n=1).row(0, named=True)
    news = [(new_user, item, rating) for item, rating in visitor.items()]
    news += [(unseen["user"], unseen["item"], high), (users[0], new_item, low), (*table.row(-1)[:2], low)]
    newer = model.update(pl.DataFrame(news, ["user", "item", value], orient="row"))
    found = {
        "ratings": table.tail(20),
        "spread_ratings": table.gather_every(1 + len(table) // 50),
        "recommend": model.recommend([*users[:4], new_user], n=3),
        "similar_items": model.similar_items(items[:2], n=3).select("item", "position", "neighbor", "similarity"),
        "recommend_for": model.recommend_for(visitor, n=3),
        "updated_recommend": newer.recommend([new_user, users[0], unseen["user"]], n=3),
        "history": model.history.tail(2),
    }
    if rated:
        found |= {
            "predict": model.predict(*pairs),
            "probabilities": model.probabilities(*pairs, at_least=high),
            "by_rating": model.recommend(users[:2], n=3, by="rating"),
            "predict_for": model.predict_for(visitor, items[6:10]),
            "explain": model.explain(users[0], items[0], n=3),
            "updated_predict": newer.predict(*pairs),
        }
    if model.has_time_effects:
        some = table.gather_every(1 + len(table) // 20)
        found["timed_predict"] = model.predict(some["user"], some["item"].reverse(), times=some["time"])
    return found


def dated(table):
    """`table` with times in seconds: each user rates in a few sessions, and a session shifts its ratings."""
    rng = np.random.default_rng(1)
    users = table["user"].to_numpy()
    sessions = 3 * users + rng.integers(3, size=len(table))
    starts, shifts = rng.integers(10**9, 11 * 10**8, sessions.max() + 1), rng.normal(0, 0.6, sessions.max() + 1)
    rating = (pl.col("rating") + shifts[sessions]).round().clip(1, 5)
    return table.with_columns(rating, time=starts[sessions] + rng.integers(900, size=len(table)))


def large_models():
    """With enough ratings for the ranking terms, the time terms and the choice of a likelihood."""
    rng, rating, time = np.random.default_rng(2), pl.col("rating"), pl.col("time")
    shape = {"rank": 2, "signal_std": 0.9, "mean": 3.2}
    stars = dated(pmfkit.datasets.simulate(130, 70, 3300, **shape, stars=True).ratings.to_frame())
    values = pmfkit.datasets.simulate(90, 60, 3100, **shape).ratings.to_frame()
    films = pl.DataFrame({"item": range(74), "year": [None, *rng.normal(size=73)], "genre": ["a|b", "c"] * 37})
    people = pl.DataFrame({"user": range(132), "job": ["cook", "pilot", "nurse", "judge"] * 33})
    features = {"item_features": films, "user_features": people}
    wild_noise = 0.3 * rng.standard_t(2, len(values))
    shop = shops.log().filter(pl.col("user") < 500)
    gibbs, implicit = Gibbs(rank=2, sweeps=100), Implicit(rank=6)
    cases = {
        "times": (stars, gibbs, {}),
        "learned-rank": (stars.filter(pl.col("user") < 40), Gibbs(), {}),
        "chains": (values, Gibbs(rank=2, sweeps=60, chains=2), {}),
        "milliseconds": (stars.with_columns(time * 1000 + pl.col("item")), gibbs, {}),
        "blank-times": (stars.with_columns(pl.when(pl.row_index() % 9 > 0).then(time)), gibbs, {}),
        "years": (stars.with_columns(2015 + time % 9), gibbs, {}),
        "times-features": (stars, gibbs, features),
        "times-ordinal": (stars, Gibbs(rank=2, sweeps=100, likelihood="ordinal"), {}),
        "shop": (shop, ALS(rank=3), {}),
        "shop-clicks": (shop.drop("rating"), implicit, {}),
        "shop-tied-times": (shop.with_columns(time.clip(upper_bound=time.quantile(0.5).cast(int))), ALS(rank=3), {}),
        "times-clicks": (stars.drop("rating"), implicit, features),
        "log": (values.with_columns(rating.exp()), gibbs, {}),
        "root": (values.with_columns(rating.clip(0.1) ** 2), Gibbs(rank=2, sweeps=100, warp=0.5), {}),
        "censored": (values.with_columns((rating - 3).clip(0)), gibbs, {}),
        "heavy-tails": (values.with_columns(rating + wild_noise), Gibbs(rank=2, sweeps=100, heavy_tails=True), {}),
        "log-als": (values.with_columns(rating.exp()), ALS(rank=3), {}),
    }
    models = {name: pmfkit.fit(data, method, **options) for name, (data, method, options) in cases.items()}
    news = pl.DataFrame({"user": [0, 500], "item": [500, 1], "rating": [2, 5], "time": 11 * 10**8 + 1000})
    return models | {"updated": models["times"].update(news).forget(users=[3], items=[4])}


def models():
    stars = pmfkit.datasets.simulate(60, 24, 700, rank=2, signal_std=0.9, mean=3.2, stars=True).ratings.to_frame()
    rating, gibbs, rng = pl.col("rating"), Gibbs(rank=3, sweeps=60), np.random.default_rng(0)
    films = pl.DataFrame({"item": range(26), "year": [None, *rng.normal(size=25)], "genre": ["a|b", "c"] * 13})
    people = pl.DataFrame({"user": range(60), "age": rng.normal(size=60)})
    weights = np.resize([0.5, 1.0, 1.0, 1.5], len(stars))
    named = stars.with_columns(pl.format("é{}", "user").alias("user"), pl.format("0{}", "item").alias("item"))
    amounts = stars.with_columns(rating + rng.normal(size=len(stars)))
    cases = {name: (stars, method, {}) for name, method in METHODS.items()} | {
        "binary": (stars.with_columns((rating > 3).cast(pl.Int8)), Gibbs(rank=3, sweeps=60, likelihood="binary"), {}),
        "features": (stars, gibbs, {"item_features": films, "user_features": people}),
        "weights": (named.with_columns(weight=weights), gibbs, {"scale": (0, 10)}),
        "amounts": (amounts, gibbs, {"scale": "unbounded"}),
        "outlier": (stars.with_columns(rating=pl.when(pl.row_index() == 5).then(999).otherwise(rating)), gibbs, {}),
        "spreads": (stars, ALS(rank=3, noise_std=0.8, user_prior_std=0.5, item_prior_std=0.6, sweeps=9), {}),
        "clicks": (stars.drop("rating"), Implicit(rank=6), {}),
        "plays": (stars.rename({"rating": "plays"}), Implicit(rank=6), {}),
    }
    return {name: pmfkit.fit(data, method, **options) for name, (data, method, options) in cases.items()}


def write(version):
    fitted = quietly(models) | quietly(large_models)
    for name, model in fitted.items():
        model.save(FIXTURES / f"v{version}-{name}.pmf")
    for name in "times-features", "shop-clicks":
        fitted[name].save(FIXTURES / f"v{version}-{name}-no-users.pmf", users=False)
    for file in FIXTURES.glob(f"v{version}-*.pmf"):
        file.with_suffix(".json").write_text(json.dumps(quietly(answers, pmfkit.load(file))) + "\n")


if __name__ == "__main__":
    write(sys.argv[1])
