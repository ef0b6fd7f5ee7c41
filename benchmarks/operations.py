"""Every public operation, through the library, the command line and the server, at one size and at ten times that.

    ./run benchmark operations [--users 4000] [--only library|commands|server]

The ratings are simulated, with times. Users, items and ratings all grow, so a user and an item have as many ratings at
either size. A request about a few ids should take the same time at both, a list at most ten times as long, and so
should whatever reads all the data. A quick call's time is the median of many, after a first that may compile or index.
"""

import argparse
import contextlib
import functools
import http.client
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
import serving
from common import Table, duration, fit_with_ranker, timed

import pmfkit

Operations = dict[str, Callable[[], object]]

METHOD = pmfkit.Gibbs(rank=16, sweeps=20)
METHOD_FLAGS = "--rank 16 --sweeps 20"
SECONDS_EACH = 0.1


class Shop:
    """Data of one size, a model of it, and the ids that are asked about."""

    def __init__(self, users: int, folder: Path) -> None:
        self.folder, rng = folder / str(users), np.random.default_rng(0)
        table = pmfkit.datasets.simulate(users, users // 2, 10 * users, stars=True).ratings.to_frame()
        table = table.with_columns(time=rng.integers(10**6, size=len(table))).sample(fraction=1, shuffle=True, seed=0)
        drift = (pl.col("time") / 2e5 + pl.col("user")).sin().round()
        table = table.with_columns((pl.col("rating") + drift).clip(1, 5))
        self.test, self.train = table[: len(table) // 100], table[len(table) // 100 :]
        self.log = self.train.select("user", "item", event=rng.choice(["view", "buy"], len(self.train)))
        cells = rng.standard_normal((users // 20, 2)) @ rng.standard_normal((2, 8)) + rng.normal(size=(users // 20, 8))
        self.holes = pl.DataFrame(np.where(rng.random(cells.shape) < 0.1, np.nan, cells), nan_to_null=True)
        self.model = fit_with_ranker(self.train, METHOD)
        self.user = self.model.users.filter(ratings=20)["user"][0]
        self.items = self.model.items.filter(pl.col("ratings").is_between(30, 60))["item"][:20].to_list()
        self.visitor = dict(zip(self.items, [5, 4, 1, 5, 2] * 2, strict=False))
        self.one = pl.DataFrame({"user": self.user, "item": self.items[0], "rating": 5})
        self.folder.mkdir()
        self.model.save(self.folder / "model.pmf")
        for name in "train", "test", "one", "log":
            getattr(self, name).write_csv(self.folder / f"{name}.csv")
        self.holes.with_row_index("row").write_csv(self.folder / "holes.csv")


def library(shop: Shop, _: contextlib.ExitStack) -> Operations:
    model, user, items, item, visitor = shop.model, shop.user, shop.items, shop.items[0], shop.visitor
    ratings, path = model.ratings, shop.folder / "copy.pmf"
    return {
        "predict, one pair": lambda: model.predict(user, item),
        "predict, one pair at a time given": lambda: model.predict(user, item, times=500_000),
        "probabilities, one pair": lambda: model.probabilities(user, item),
        "draws, 100 of one pair": lambda: model.draws(user, item),
        "score, 20 pairs": lambda: model.score(user, items),
        "explain": lambda: model.explain(user, item),
        "predict_for": lambda: model.predict_for(visitor, item),
        "explain_for": lambda: model.explain_for(visitor, item),
        "knows_users": lambda: model.knows_users(user),
        "recommend, among 20": lambda: model.recommend(user, candidates=items),
        "recommend, exploring among 20": lambda: model.recommend(user, candidates=items, explore=True),
        "recommend_for, exploring among 20": lambda: model.recommend_for(visitor, candidates=items, explore=True),
        "update, one rating": lambda: model.update(shop.one),
        "update, one new user": lambda: model.update(shop.one.with_columns(user=-1)),
        "update, one rating, and predict": lambda: model.update(shop.one).predict(user, item),
        "update, one rating, and recommend": lambda: model.update(shop.one).recommend(user),
        "recommend, one user": lambda: model.recommend(user),
        "recommend, by rating": lambda: model.recommend(user, by="rating"),
        "recommend, exploring": lambda: model.recommend(user, explore=True),
        "recommend, with novelty and reasons": lambda: model.recommend(user, novelty=0.5, reasons=2),
        "recommend_for": lambda: model.recommend_for(visitor),
        "similar_items, one item": lambda: model.similar_items(item),
        "recommend_users, one item": lambda: model.recommend_users(item),
        "recommend, 1,000 users": lambda: model.recommend(range(1000)),
        "update, 1% more ratings": lambda: model.update(shop.test),
        "forget, one user": lambda: model.forget(user),
        "summary": model.summary,
        "ratings, factors and vectors": lambda: (model.ratings.to_frame(), model.user_factors, model.item_vectors),
        "save": lambda: model.save(path),
        "load": lambda: pmfkit.load(path),
        "read_ratings": lambda: pmfkit.read_ratings(shop.folder / "train.csv"),
        "read_events": lambda: pmfkit.read_events(shop.log, {"view": 1, "buy": 5}),
        "split": lambda: pmfkit.split(ratings),
        "evaluate": lambda: pmfkit.evaluate(model, shop.test),
        "fit": lambda: pmfkit.fit(ratings, METHOD),
        "complete": lambda: pmfkit.complete(shop.holes),
    }


def commands(shop: Shop, _: contextlib.ExitStack) -> Operations:
    pair = f"model.pmf --user {shop.user} --item {shop.items[0]}"
    lines = [
        *(f"{name} {pair}" for name in ("predict", "draws", "score", "explain")),
        f"recommend model.pmf --user {shop.user}",
        *(f"{name} model.pmf {shop.items[0]}" for name in ("recommend-users", "similar")),
        "info model.pmf",
        "update model.pmf one.csv -o out.pmf",
        f"forget model.pmf --user {shop.user} -o out.pmf",
        "evaluate model.pmf test.csv",
        "report model.pmf -o out.html",
        "split train.csv a.csv b.csv",
        "events log.csv --weight view=1 --weight buy=5 -o out.csv",
        "complete holes.csv -o out.csv",
        f"fit train.csv -o out.pmf {METHOD_FLAGS}",
        f"cross-validate test.csv -k 2 {METHOD_FLAGS}",
    ]

    def run(line: str) -> None:
        done = subprocess.run([sys.executable, "-m", "pmfkit", *line.split()], cwd=shop.folder, capture_output=True)
        if done.returncode:
            sys.exit(done.stderr.decode())

    return {f"pmfkit {line.split()[0]}": functools.partial(run, line) for line in lines}


def server(shop: Shop, stack: contextlib.ExitStack) -> Operations:
    url, _ = stack.enter_context(serving.running(shop.folder / "model.pmf"))
    pairs = {"users": [shop.user], "items": shop.items}

    def ask(path: str, body: object) -> None:
        with contextlib.closing(http.client.HTTPConnection(url.removeprefix("http://"))) as connection:
            connection.request("POST" if body else "GET", path, body and json.dumps(body), serving.JSON)
            answer = (response := connection.getresponse()).read()
        if response.status != 200:
            sys.exit(answer.decode())

    requests = {
        f"/recommend?user={shop.user}": None,
        "/recommend": {"user": shop.user, "candidates": shop.items},
        "/recommend_for": {"ratings": shop.visitor, "explain": 2},
        "/predict": pairs,
        "/score": pairs,
        f"/similar?item={shop.items[0]}": None,
        **dict.fromkeys(["/search?q=12", "/info", "/health", "/metrics"]),
    }
    return {
        f"{'POST' if body else 'GET'} {path.partition('?')[0]}": functools.partial(ask, path, body)
        for path, body in requests.items()
    }


def seconds(call: Callable[[], object]) -> float:
    call()
    times = [timed(call)[1]]
    while sum(times) < SECONDS_EACH:
        times.append(timed(call)[1])
    return statistics.median(times)


def main() -> None:
    parts = {part.__name__: part for part in (library, commands, server)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--users", type=int, default=4000, help="at the smaller size")
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        shops = [Shop(users, Path(folder)) for users in (options.users, 10 * options.users)]
        for name in options.only:
            small, large = (parts[name](shop, stack) for shop in shops)
            table = Table(name, *(f"{len(shop.train):,} ratings" for shop in shops), "ratio")
            for operation in small:
                few, many = seconds(small[operation]), seconds(large[operation])
                table.row(operation, duration(few), duration(many), f"{many / few:.1f}")


if __name__ == "__main__":
    main()
