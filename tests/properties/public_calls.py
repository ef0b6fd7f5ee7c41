"""Every public call on one log, in the chains in which a user makes them. `benchmarks/subsets.py` runs them too."""

import math

import numpy as np
import polars as pl
from fastapi.testclient import TestClient
from properties.model_calls import ask_everything, assert_finite, stranger, with_stranger
from properties.route_calls import ask_every_route

import pmfkit
from pmfkit.report import report
from pmfkit.server import create_app

_SHARES = "coverage", "ndcg", "precision", "recall"
_TABLE_ROWS, _TABLE_COLUMNS = 60, 6


def make_every_call(trial, log, with_report=True):
    """Returns the model as it was fitted, or None if the log was refused. A report takes as long as all the rest."""
    for call in reading, simulation, events, cross_validation, completion:
        with trial.attempt(call.__name__):
            call(trial, log)
    model = None
    with trial.attempt("fit"):
        train, test = parts_of(trial, log)
        features = features_for(trial, log) if trial.rng.random() < 0.3 else {}
        model = fitted(trial, train, log.method, features)
        ask_everything(trial, model)
        later_life(trial, model, test, features, with_report)
    return model


def later_life(trial, model, test, features, with_report):
    """Each change starts from the last model that was not refused."""
    original = model
    with trial.attempt("evaluate"):
        evaluation(trial, model, test)
    with trial.attempt("create_app"):
        serving(trial, model)
    with trial.attempt("update"):
        model = updated(trial, model, test, **features)
        ask_everything(trial, model)
    with trial.attempt("update -> forget"):
        model = forgetful(trial, model)
        ask_everything(trial, model)
    with trial.attempt("update -> forget -> save -> load"):
        loaded = reloaded(trial, model, users=True)
        assert loaded.recommend(n=3).equals(model.recommend(n=3))
        ask_everything(trial, model := loaded)
    with trial.attempt("save(lists=False) -> load"):
        ask_everything(trial, reloaded(trial, trial.pick(original, model), lists=False))
    with trial.attempt("save(users=False) -> load"):
        bare = reloaded(trial, trial.pick(original, model), users=False)
        assert bare.users.is_empty()
        ask_everything(trial, bare)
        serving(trial, bare)
        trial.pick(evaluation, updated)(trial, bare, test)
    with trial.attempt("update -> forget -> save -> load -> warm start"):
        ask_everything(trial, fitted(trial, model.ratings, None, features, start=model))
    if with_report:
        with trial.attempt("report"):
            subject, held_out = trial.pick((original, test), (original, test), (model, None))
            assert "</html>" in trial.call(report, subject, held_out, titles_of(subject.items["item"])).html


def pairs_of(table):
    return set(table.select("user", "item").iter_rows())


def titles_of(items):
    items = items.unique().sort()[::2]
    return pl.DataFrame({"item": items, "title": [f"Title <{number}>" for number in range(len(items))]})


def features_for(trial, log):
    """For most of the log's ids and one other, a label and a number, both with blanks."""
    if log.method is not None and log.method.name not in ("gibbs", "implicit"):
        return {}
    tables = {}
    for side in trial.pick(["item"], ["user"], ["user", "item"]):
        ids = log.rows[side].unique().sort()
        ids = [*ids.filter(trial.rng.random(len(ids)) < 0.8), stranger(ids, 1)]
        labels = [trial.pick("a", "b", "a|c", None) for _ in ids]
        sizes = [trial.pick(None, 1.0, size) for size in trial.rng.lognormal(0, 2, len(ids))]
        schema = {side: log.rows.schema[side], "label": pl.String, "size": pl.Float64}
        tables[f"{side}_features"] = pl.DataFrame([ids, labels, sizes], schema, orient="col")
    return tables


def reading(trial, log):
    path = trial.folder / trial.pick("log.csv", "log.tsv", "log.parquet", "log.jsonl")
    trial.call(pmfkit.data.write_table, log.rows, path)
    assert trial.call(pmfkit.read_pairs, path).equals(log.rows.select("user", "item"))
    titles = titles_of(log.rows["item"])
    assert trial.call(pmfkit.read_titles, titles).equals(titles)
    features = titles.with_row_index("size").select("item", "size")
    assert trial.call(pmfkit.read_features, features, side="item")["item"].equals(titles["item"])
    ratings = trial.call(pmfkit.read_ratings, path, duplicates=trial.pick("last", "mean"))
    assert_finite(table := ratings.to_frame())
    assert len(table) == len(pairs_of(table))
    assert pairs_of(table) == pairs_of(log.rows)
    assert sum(len(test) for _, test in trial.call(pmfkit.folds, ratings, 3)) == len(ratings)


def simulation(trial, log):
    """In the shape of the log's first rows."""
    rows = log.rows.head(100)
    shape = rows["user"].n_unique(), rows["item"].n_unique(), rows.n_unique(["user", "item"])
    ratings = trial.call(pmfkit.datasets.simulate, *shape, stars=trial.flip()).ratings
    assert len(ratings) == shape[2]
    assert_finite(ratings.to_frame())


def events(trial, log):
    kinds = trial.rng.choice(["view", "cart", "buy"], len(log.rows), p=[0.85, 0.1, 0.05])
    rows = log.rows.select(pl.selectors.by_name("user", "item", "time", require_all=False), event=kinds)
    weights = trial.call(pmfkit.event_weights, rows)
    assert weights.keys() == set(kinds)
    assert all(0 < weight < math.inf for weight in weights.values()), weights
    assert pairs_of(trial.call(pmfkit.read_events, rows, weights).to_frame()) == pairs_of(rows)


def parts_of(trial, log):
    """A log that cannot be split in the way that is drawn is its own test."""
    train = test = pmfkit.read_ratings(log.rows)
    with trial.attempt("split"):
        by = trial.pick("random", "user", "time" if "time" in log.rows.columns else "random")
        train, test = trial.call(pmfkit.split, log.rows, trial.pick(0.02, 0.1, 0.3), by=by)
        assert min(len(train), len(test)) > 0
        assert pairs_of(train.to_frame()) | pairs_of(test.to_frame()) == pairs_of(log.rows)
    return train, test


def fitted(trial, ratings, method, features, start=None):
    steps, scale = [], trial.pick(None, None, None, None if ratings.implicit else "unbounded")
    model = trial.call(pmfkit.fit, ratings, method, scale=scale, start=start, progress=steps.append, **features)
    trial.note_type(steps[0])
    assert pairs_of(model.ratings.to_frame()) == pairs_of(ratings.to_frame())
    return model


def updated(trial, model, newer, **features):
    tables = dict.fromkeys(["user_features", "item_features"]) | trial.pick({}, features)
    new = trial.call(model.update, newer, **tables)
    assert pairs_of(new.ratings.to_frame()) == pairs_of(model.ratings.to_frame()) | pairs_of(newer.to_frame())
    return new


def forgetful(trial, model):
    """It forgets a few users and items, or the busiest, or nearly all."""
    users, items = (
        trial.pick(*[with_stranger(trial, ids, 2)] * 4, ids[-1:].to_list(), ids[2:].to_list())
        for ids in (table.sort("ratings", maintain_order=True)[:, 0] for table in (model.users, model.items))
    )
    new = trial.call(model.forget, users, items)
    kept = model.ratings.to_frame().filter(~pl.col("user").is_in(users), ~pl.col("item").is_in(items))
    assert pairs_of(new.ratings.to_frame()) == pairs_of(kept)
    assert not new.knows_users(users).any()
    assert not new.knows_items(items).any()
    return new


def reloaded(trial, model, **options):
    """A file that pmfkit wrote must open, so there a refusal is a fault."""
    trial.call(model.save, path := trial.folder / "model.pmf", **options)
    try:
        return trial.call(pmfkit.load, path)
    except pmfkit.PmfkitError as error:
        raise AssertionError("a saved model does not open") from error


def assert_figures(figures):
    for name, value in figures.items():
        assert value is None or math.isfinite(value), (name, figures)
        assert value is None or not name.endswith(_SHARES) or 0 <= round(value, 6) <= 1, (name, figures)


def evaluation(trial, model, test):
    options = {"recency": trial.pick(None, True, False), "novelty": trial.pick(0, 0.5), "repeats": trial.flip()}
    if model.has_ratings and trial.rng.random() < 0.2:
        options = {"by": "rating"}
    result = trial.call(pmfkit.evaluate, model, test, level=0.8, n=trial.pick(1, 10, 100), **options)
    assert result.ratings == len(test)
    assert_figures(result.figures())
    for table in result.tables().values():
        assert_finite(table.fill_null(0))


def cross_validation(trial, log):
    """On the first rows alone, since each fold is a fit."""
    table = trial.call(pmfkit.cross_validate, log.rows.head(trial.pick(3, 10, 200)), log.method, k=2)
    assert len(table) == 2
    for figures in table.iter_rows(named=True):
        assert_figures(figures)


def completion(trial, log):
    """Of a table that has a row for each user, and a column for each of the commonest items."""
    rows = pmfkit.read_ratings(log.rows).to_frame()
    commonest = rows["item"].value_counts().sort("count", "item")["item"].tail(_TABLE_COLUMNS)
    rows = rows.filter(pl.col("item").is_in(commonest.implode()))
    table = rows.pivot("item", index="user", values=rows.columns[2]).drop("user").head(_TABLE_ROWS)
    cells, method = table.to_numpy().astype(float), pmfkit.Gibbs(sweeps=8)
    result = trial.call(pmfkit.complete, trial.pick(table, cells), method, same_units=trial.flip())
    values, stds, low, high, drawn = (
        np.asarray(each, float) for each in (result.values, result.stds, result.low, result.high, *result.draws(1))
    )
    assert np.isfinite([values, stds, low, high, drawn]).all(), (cells, values, stds)
    assert (stds >= 0).all()
    assert (low <= high).all()
    assert (values == cells)[~np.isnan(cells)].all()
    assert result.summary()["blanks"].sum() == np.isnan(cells).sum()


def serving(trial, model):
    """Any model can be served, so here too a refusal is a fault."""
    try:
        app = trial.call(create_app, model, trial.pick(None, titles_of(model.items["item"])))
    except pmfkit.PmfkitError as error:
        raise AssertionError("a model cannot be served") from error
    with TestClient(app, base_url="http://localhost", client=("127.0.0.1", 50_000)) as client:
        ask_every_route(trial, model, client)
