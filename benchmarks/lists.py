"""Top-N lists: accuracy and time beside `implicit` and LensKit, and the time of each way to ask.

python benchmarks/lists.py SPLITS [--sets NAME ...] [--only accuracy peers asking]
"""

import argparse
from pathlib import Path

import numpy as np
import peers
import polars as pl
from common import Split, Table, duration, fit, splits, timed
from threadpoolctl import threadpool_limits

import pmfkit

ALS_SETTINGS = {"factors": 256, "regularization": 60.0, "alpha": 20.0}
NEIGHBORS = 20, 200
_SAMPLE = 2000


def length(split: Split) -> int:
    """The published figures are at 20 for clicks with no times, and otherwise at 10."""
    return 20 if split.train.implicit and split.train.times is None else 10


def judged(split: Split, users: np.ndarray, lists: np.ndarray) -> tuple[float, float]:
    """Recall and nDCG of a peer's lists for some known users, of whom only those with a test item count."""
    rows = np.full(split.shape[0] + 1, -1)
    rows[users] = np.arange(len(users))
    owners, items = rows[split.pairs[0]], split.pairs[1]
    owners, items, discounts = owners[owners >= 0], items[owners >= 0], 1 / np.log2(2 + np.arange(lists.shape[1]))
    hits, wanted = lists[owners] == items[:, None], np.bincount(owners)
    found, gains = (np.bincount(owners, each)[wanted > 0] for each in (hits.sum(axis=1), hits @ discounts))
    wanted = wanted[wanted > 0]
    return float(np.mean(found / wanted)), float(
        np.mean(gains / discounts.cumsum()[wanted.clip(max=len(discounts)) - 1])
    )


def retrieved(model: pmfkit.Model, recency: bool) -> float:
    """The share of the top 10 that is among the 200 highest dot products of the vectors, own items aside."""
    users, items = model.user_vectors[:: 1 + len(model.users) // _SAMPLE], model.item_vectors
    products = users.drop("user").to_numpy() @ items.drop("item").to_numpy().T
    rows, columns = (
        table.select(side, pl.row_index(f"{side}_at")) for table, side in ((users, "user"), (items, "item"))
    )
    own, listed = (
        tuple(table.join(rows, on="user").join(columns, on="item")["user_at", "item_at"].to_numpy().T)
        for table in (model.ratings.to_frame(), model.recommend(users["user"], recency=recency))
    )
    products[own] = -np.inf
    bars = np.sort(products, axis=1)[:, -min(200, len(items))]
    return float(np.mean(products[listed] >= bars[listed[0]]))


def accuracy(sets: list[Split]) -> None:
    table = Table(
        "set", "n", "recall", "nDCG", "±", "recent popularity", "fit", "in the vectors' 200", "terms, in nats"
    )
    for split in sets:
        model, seconds = fit(split)
        result = pmfkit.evaluate(model, split.test, n=length(split))
        kinds = result.by_user_kind.filter(user_kind="known")
        recent = kinds.filter(lists="recent_popularity")["ndcg"].to_list() or [""]
        terms = ", ".join(f"{term} {nats:.2f}" for term, nats in model.summary().terms.items())
        figures = result.known_recall, result.known_ndcg, kinds["ndcg_se"][0], recent[0], duration(seconds)
        table.row(split.name, result.n, *figures, f"{retrieved(model, result.recency):.0%}", terms)


def item_item(split: Split, users: np.ndarray, neighbors: int) -> tuple[np.ndarray, float, float]:
    """LensKit's lists for `users`, and its seconds to fit and to make those."""
    from lenskit import batch, topn_pipeline
    from lenskit.data import from_interactions_df
    from lenskit.knn import ItemKNNScorer

    frame = pl.DataFrame({"user_id": split.train.user_index, "item_id": split.train.item_index}).to_pandas()
    pipeline = topn_pipeline(ItemKNNScorer(feedback="implicit", max_nbrs=neighbors, save_nbrs=1000), n=length(split))
    _, fitting = timed(pipeline.train, from_interactions_df(frame))
    found, listing = timed(batch.recommend, pipeline, users.tolist(), n_jobs=1)
    lists = np.full((len(users), length(split)), -1)
    for row, user in enumerate(users.tolist()):
        own = found.lookup(user).ids()
        lists[row, : len(own)] = own
    return lists, fitting, listing


def beside_peers(sets: list[Split]) -> None:
    """LensKit lists a sample of the users, on one thread, and its time is scaled to all of them on two."""
    table = Table("set", "model", "recall", "nDCG", "fit", "all lists")
    for split in sets:
        n, users = length(split), np.arange(split.shape[0])
        model, seconds = fit(split)
        lists, listing = timed(model.recommend, n=n, repeats=2)
        ours = split.train.items.find(lists["item"]).reshape(-1, n)
        table.row(split.name, "pmfkit", *judged(split, users, ours), duration(seconds), duration(listing))
        other, interactions, seconds = peers.implicit_als(split, **ALS_SETTINGS)
        with threadpool_limits(1, "blas"):
            single = timed(other.recommend, users, interactions, N=n)
        (lists, _), listing = min(
            single, timed(other.recommend, users, interactions, N=n), key=lambda result: result[1]
        )
        table.row("", "`implicit` ALS, rank 256", *judged(split, users, lists), duration(seconds), duration(listing))
        some = users[:: 1 + len(users) // _SAMPLE]
        table.row("", "pmfkit, on the sample", *judged(split, some, ours[some]), "", "")
        for neighbors in NEIGHBORS:
            lists, seconds, listing = item_item(split, some, neighbors)
            times = duration(seconds), duration(listing * len(users) / len(some) / 2)
            table.row("", f"LensKit item-item, {neighbors} neighbours", *judged(split, some, lists), *times)


def asking(sets: list[Split]) -> None:
    table = Table(
        "set", "all lists", "with 2 reasons", "a visitor", "100 pairs a user", "re-ranking them", "similar items"
    )
    for split in sets:
        model, rng = fit(split)[0], np.random.default_rng(0)
        users, items = model.users["user"], model.items["item"]
        pairs = pl.DataFrame(
            {
                "user": users.to_numpy().repeat(100),
                "item": items.gather(rng.integers(len(items), size=100 * len(users))),
            }
        )
        visitor = dict(zip(items[:10], split.train.values[:10].tolist(), strict=True))
        calls = [
            (model.recommend, (), {}),
            (model.recommend, (), {"reasons": 2}),
            (model.recommend_for, (visitor,), {}),
            (model.score, (pairs["user"], pairs["item"]), {}),
            (model.recommend, (), {"candidates": pairs}),
            (model.similar_items, (), {}),
        ]
        table.row(
            split.name, *(duration(timed(call, *given, repeats=3, **options)[1]) for call, given, options in calls)
        )


def main() -> None:
    parts = {"accuracy": accuracy, "peers": beside_peers, "asking": asking}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("splits", type=Path)
    parser.add_argument("--sets", nargs="*", default=())
    parser.add_argument("--only", nargs="*", choices=parts, default=parts)
    arguments = parser.parse_args()
    clicks = pmfkit.datasets.simulate(300, 200, 12_000).ratings.to_frame().select("user", "item")
    pmfkit.fit(clicks).recommend(reasons=1)  # No timing includes compiling.
    for name in arguments.only:
        parts[name](splits(arguments.splits, arguments.sets))


if __name__ == "__main__":
    main()
