"""The same seed and settings give the same model on a cluster as on one machine."""

import numpy as np
import polars as pl
import pytest
import ray

import pmfkit
from pmfkit import ALS, Gibbs, Implicit, cluster
from pmfkit.backends import SIDES
from pmfkit.backends.cpu import CpuBackend
from pmfkit.backends.ray import shards
from pmfkit.data.spilling import is_on_disk

pytestmark = pytest.mark.filterwarnings("ignore:not converged")

GIBBS = Gibbs(rank=7, sweeps=14, burn_in=4, item_noise=False)


@pytest.mark.parametrize("workers", [1, 3])  # The other tests have two.
def test_any_number_of_workers(nodes, folder, workers, assert_same_model):
    with cluster.connect(nodes.address, workers, threads=1) as joined:
        for method in GIBBS, ALS(rank=5, sweeps=6, regularization=(4.0, 9.0)):
            model = pmfkit.fit(folder, method, seed=5, scale=(0, 6), backend=joined)
            assert_same_model(model, pmfkit.fit(folder, method, seed=5, scale=(0, 6)))


@pytest.mark.parametrize(
    "method",
    [
        Gibbs(rank=4, sweeps=8, likelihood="ordinal"),
        Gibbs(rank=4, sweeps=8, exposure_features=False, biases=False),
        ALS(rank=4, sweeps=4),
        ALS(rank=4, sweeps=4, regularization_per_rating=0.1, biases=False),
        ALS(rank=4, sweeps=4, regularization=2.0, prior="laplace"),
        ALS(rank=4, sweeps=4, regularization=5.0, prior="diagonal"),
        ALS(rank=4, sweeps=4, prior="ard"),
        ALS(rank=4, sweeps=4, nonnegative=True),
        Implicit(rank=6, sweeps=3),
    ],
    ids=["ordinal", "plain", "searched", "per rating", "laplace", "diagonal", "ard", "non-negative", "implicit"],
)
def test_each_method(two, folder, method, assert_same_model):
    assert_same_model(pmfkit.fit(folder, method, seed=2, backend=two), pmfkit.fit(folder, method, seed=2))


def test_time_terms(two, frame, as_folder):
    session = (pl.int_range(pl.len()).over("user") // 5 + pl.col("user")).cast(pl.Int64)
    table = frame.with_columns(rating=pl.col("rating") + session % 2, time=10**9 + 10**5 * session)
    folder, pairs = as_folder(table), (table["user"], table["item"])
    remote, local = (pmfkit.fit(folder, GIBBS, backend=backend) for backend in (two, "cpu"))
    assert remote.has_time_effects
    got, wanted = (model.predict(*pairs, times=table["time"])["prediction", "std"] for model in (remote, local))
    np.testing.assert_allclose(got, wanted, atol=2e-3)


def test_counts_that_are_all_one_in_one_shard(two, frame, as_folder, assert_same_model):
    plays = as_folder(frame.select("user", "item", plays=pl.when(pl.col("user") > 280).then("rating").otherwise(1)))
    method = Implicit(rank=6, sweeps=3)
    assert_same_model(pmfkit.fit(plays, method, backend=two), pmfkit.fit(plays, method))


def test_ratings_in_memory_with_features_and_a_start(two, frame, assert_same_model):
    features = pl.DataFrame({"item": [f"film {n}" for n in range(130)], "year": np.arange(130) % 7})
    options = {"item_features": features, "start": pmfkit.fit(frame, GIBBS)}
    assert_same_model(pmfkit.fit(frame, **options, backend=two), pmfkit.fit(frame, **options))


@pytest.mark.parametrize("rows", [[(1, 1, 4.0), (1, 2, 2.0), (1, 3, 1.0)], [(1, 1, 4.0), (2, 1, 2.0), (3, 1, 1.0)]])
def test_more_workers_than_rows(two, as_folder, rows, assert_same_model):
    tiny = as_folder(pl.DataFrame(rows, ["user", "item", "rating"], orient="row"))
    assert_same_model(pmfkit.fit(tiny, GIBBS, backend=two), pmfkit.fit(tiny, GIBBS))


def test_the_model_keeps_its_ratings_on_disk_and_saves_an_ordinary_file(two, folder, tmp_path, assert_same_model):
    model = pmfkit.fit(folder, GIBBS, backend=two)
    assert all(map(is_on_disk, (model.ratings.item_index, model.ratings.values, model.ratings.weights)))
    model.save(tmp_path / "model.pmf")
    assert_same_model(pmfkit.load(tmp_path / "model.pmf"), model, tolerance=0)
    assert len(model.update([(1000, "film 3", 5)]).ratings) == len(model.ratings) + 1


def test_held_out_ratings_leave_both_sides(two, frame):
    ratings, backends = pmfkit.read_ratings(frame), []
    for backend in two.hold(ratings, lambda matrix: matrix), CpuBackend(ratings.by_user, 1):
        backends.append(backend.without(np.arange(0, 7000, 3)).without(np.arange(5, 4000, 7)))
    got, wanted = backends
    for side in SIDES:
        np.testing.assert_array_equal(got.counts(side), wanted.counts(side))
        np.testing.assert_array_equal(got.sums(side), wanted.sums(side))
    np.testing.assert_equal(vars(got.sample(np.arange(0, 4000, 11))), vars(wanted.sample(np.arange(0, 4000, 11))))


def test_workers_hold_only_their_shards_and_are_sent_nothing_twice(two, folder, monkeypatch):
    calls, call = [], two.pool.call
    monkeypatch.setattr(two.pool, "call", lambda *arguments: calls.append(arguments[1:]) or call(*arguments))
    ends = []
    pmfkit.fit(folder, GIBBS, backend=two, progress=lambda _: ends.append(len(calls)))
    assert [matrix for function, *given in calls if function is shards.hold_users for matrix in given[:1]] == [None] * 2
    last_sweep = [given[-2] for function, *given in calls[ends[-2] : ends[-1]] if function is shards.solve]
    assert [list(own) for own in last_sweep] == [["prior_weights", "row_weights"]] * 4

    def sizes(worker):
        return [len(worker.held[side].matrix.values) for side in SIDES]

    held = np.array(ray.get([call(worker, sizes) for worker in range(2)]))
    assert held.sum(axis=0).tolist() == [7000, 7000]
    assert held.max() < 0.6 * 7000
