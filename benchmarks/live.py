"""Visitors, updates, ordinal ratings, cold items and clicks."""

import argparse
import itertools
import tempfile
from pathlib import Path

import numpy as np
import peers
import polars as pl
from common import Split, Table, duration, fit, fit_with_ranker, splits, timed, warm_up

import pmfkit


def visitors(split: Split) -> None:
    """Samples of 500 users are left out of training, and then served from some of their training ratings."""
    train, (full, _) = split.train.to_frame().sample(fraction=1, shuffle=True, seed=0), fit(split)
    table = Table("sample", "ratings each", "RMSE", "coverage", "biases alone", "full fit", "time with top 10")
    for sample in range(3):
        left_out = pl.col("user").is_in(split.train.users.values.sample(500, seed=sample).implode())
        model, test = pmfkit.fit(train.filter(~left_out)), split.table.filter(left_out)
        for count in 1, 3, 5, None:
            given = train.filter(left_out).group_by("user", maintain_order=True).head(count or len(train))
            ratings = {user: dict(own.select("item", "rating").iter_rows()) for (user,), own in given.group_by("user")}
            found = pl.concat(
                model.predict_for(ratings[user], own["item"]).hstack([own["rating"]])
                for (user,), own in test.group_by("user")
            )
            errors = found["prediction"] - found["rating"]
            covered = found["rating"].is_between(found["low"], found["high"]).mean()
            biases = pmfkit.evaluate(model.update(given), test).bias_rmse
            seconds = np.mean([timed(model.recommend_for, own)[1] for own in ratings.values()])
            whole = "" if count else pmfkit.evaluate(full, test).rmse
            table.row(
                sample, count or "all", (errors**2).mean() ** 0.5, f"{covered:.1%}", biases, whole, duration(seconds)
            )


def item_side(sets: list[Split]) -> None:
    """1,500 users are left out of training, and come as visitors to the whole model and to its file without users."""
    table = Table("set", "items kept", "ratings each", "nDCG@10, whole model", "without users", "change")
    discounts = 1 / np.log2(np.arange(2, 12))
    for split in sets:
        train = split.train.to_frame().sample(fraction=1, shuffle=True, seed=0)
        left_out = pl.col("user").is_in(split.train.users.values.sample(1500, seed=0).implode())
        whole = pmfkit.fit(train.filter(~left_out))
        with tempfile.TemporaryDirectory() as folder:
            whole.save(f"{folder}/items.pmf", users=False)
            bare = pmfkit.load(f"{folder}/items.pmf")
        test = split.table.filter(left_out)
        test = test.filter(pl.col("rating") > whole.summary().mean_rating) if whole.has_ratings else test
        histories = train.filter(left_out).partition_by("user", as_dict=True)
        for count in 10, None:
            gains = {whole: [], bare: []}
            for user, wanted in test.partition_by("user", as_dict=True).items():
                given = dict(histories[user][:count, 1:3].iter_rows())
                for model, own in gains.items():
                    listed = model.recommend_for(given, recency=False, exclude=histories[user]["item"])["item"]
                    hits = listed.is_in(wanted["item"].implode()).to_numpy()
                    own.append(hits @ discounts / discounts[: len(wanted)].sum())
            before, after = (float(np.mean(own)) for own in gains.values())
            kept = f"{len(bare.items) / len(whole.items):.0%}"
            table.row(split.name, kept, count or "all", before, after, f"{after / before - 1:+.1%}")


def updates(split: Split, file: Path) -> None:
    """The last rows of the training file, which may be in any order, and as many rows at random."""
    refit, refit_seconds = fit(split, repeats=2)
    table = Table("new ratings", "RMSE before", "after", "of a refit", "time", "share of a refit's")
    in_order = pl.read_csv(file).select("user", "item", "rating")
    orders = {"last": in_order, "random": in_order.sample(fraction=1, shuffle=True, seed=0)}
    for (name, rows), steps in itertools.product(orders.items(), (1, 20)):
        size = len(rows) // 100
        model = fit_with_ranker(rows[: -steps * size])
        before = split.rmse(model)
        for part in rows[-steps * size :].iter_slices(size):
            model, seconds = timed(model.update, part, repeats=3 if steps == 1 else 1)
        figures = before, split.rmse(model), split.rmse(refit), duration(seconds), f"{seconds / refit_seconds:.1%}"
        table.row(f"{steps} × {name} 1%", *figures)


def ordinal(sets: list[Split]) -> None:
    table = Table("set", "log loss, Gaussian", "log loss, ordinal", "RMSE, ordinal", "time")
    for split in sets:
        (gaussian, _), (model, seconds) = fit(split), fit(split, pmfkit.Gibbs(likelihood="ordinal"), repeats=2)
        losses = [pmfkit.evaluate(each, split.test).log_loss for each in (gaussian, model)]
        table.row(split.name, *losses, split.rmse(model), duration(seconds))


def cold_items(split: Split, attributes: pl.DataFrame) -> None:
    """A tenth of the items are removed from training, and all of their ratings are predicted."""
    train, rng = split.train.to_frame(), np.random.default_rng(0)
    removed = pl.col("item").is_in(split.train.items.values.sample(fraction=0.1, seed=0).implode())
    noise = attributes.select(pl.first(), **{f"x{k}": rng.standard_normal(len(attributes)) for k in range(20)})
    noise = noise.with_columns(kind=pl.Series(rng.integers(30, size=len(noise))).cast(pl.String))
    table = Table(split.name, "RMSE, removed items", "coverage", "RMSE, other items")
    for name, features in {"no attributes": None, "attributes": attributes, "noise as attributes": noise}.items():
        model = pmfkit.fit(train.filter(~removed), item_features=features)
        cold = pmfkit.evaluate(model, pl.concat([train, split.table]).filter(removed))
        table.row(name, cold.rmse, f"{cold.coverage:.1%}", pmfkit.evaluate(model, split.table.filter(~removed)).rmse)


def implicit_ndcg(split: Split, **options: float) -> tuple[float, float]:
    """As `evaluate` measures it: every test item is relevant, and an unknown user gets the most popular."""
    model, interactions, seconds = peers.implicit_als(split, **options)
    lists, _ = model.recommend(np.arange(split.shape[0]), interactions, N=10)
    lists = np.vstack([lists, np.argsort(-interactions.getnnz(axis=0), kind="stable")[:10]])
    (users, items), discounts = split.pairs, 1 / np.log2(np.arange(2, 12))
    gains = np.bincount(split.test.user_index, (lists[users] == items[:, None]) @ discounts)
    return float(np.mean(gains / discounts.cumsum()[np.diff(split.test.offsets).clip(max=10) - 1])), seconds


def clicks(sets: list[Split]) -> None:
    """`implicit` gets whichever setting does best on the test set itself."""
    table = Table("nDCG@10 on who rated what", "pmfkit", "time", "`implicit` ALS", "time", "its setting", "popularity")
    grid = [
        {"factors": rank, "regularization": penalty * weight / 3, "alpha": weight}
        for rank, penalty, weight in itertools.product((32, 64), (10, 30, 60), (3, 8))
    ]
    for split in sets:
        model, seconds = fit(split, pmfkit.Implicit(), repeats=2)
        ours = pmfkit.evaluate(model, split.test)
        (best, their_seconds), setting = max(((implicit_ndcg(split, **own), own) for own in grid), key=lambda r: r[0])
        how = "rank {factors}, λ {regularization:.0f}, weight {alpha}".format(**setting)
        table.row(split.name, ours.ndcg, duration(seconds), best, duration(their_seconds), how, ours.popularity_ndcg)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--large", default="ml-1m", help="the set for visitors and updates")
    parser.add_argument("--ordinal", nargs="+", default=["ml-100k", "ml-1m"])
    parser.add_argument("--item-side", nargs="+", default=["ml-1m", "gowalla"])
    parser.add_argument("--attributes", nargs=2, metavar=("SET", "FILE"), help="a set, and its items' attributes")
    parser.add_argument("--only", choices=["visitors", "item-side", "updates", "ordinal", "cold", "clicks"], nargs="+")
    arguments = parser.parse_args()
    sets = {split.name: split for split in splits(arguments.folder)}
    parts = {
        "visitors": lambda: visitors(sets[arguments.large]),
        "item-side": lambda: item_side([sets[name] for name in arguments.item_side]),
        "updates": lambda: updates(sets[arguments.large], arguments.folder / arguments.large / "train.csv"),
        "ordinal": lambda: ordinal([sets[name] for name in arguments.ordinal]),
        "clicks": lambda: clicks(list(sets.values())),
    }
    if arguments.attributes:
        own, file = arguments.attributes
        parts["cold"] = lambda: cold_items(sets[own], pmfkit.read_features(file, side="item"))
    warm_up()
    for name in arguments.only or parts:
        parts[name]()


if __name__ == "__main__":
    main()
