"""Workers, nodes and drivers that die."""

import os
import signal
import subprocess
import sys

import polars as pl
import pytest
import ray

import pmfkit
from pmfkit import ALS, Gibbs, cluster
from pmfkit.backends.ray import ingest, shards
from pmfkit.backends.ray import workers as pool
from pmfkit.backends.ray.connection import offline
from pmfkit.cluster import lists

pytestmark = pytest.mark.filterwarnings("ignore:not converged")

GIBBS = Gibbs(rank=7, sweeps=14, burn_in=4)


@pytest.fixture
def kill_during(two, monkeypatch):
    """Have the worker that gets the nth call of a function die in it."""

    def arrange(*targets):
        call, left = two.pool.call, dict(targets)

        def fatal(worker, function, *arguments):
            left[function] = left.get(function, 0) - 1
            return call(worker, function if left[function] else lambda *_: os.kill(os.getpid(), 9), *arguments)

        monkeypatch.setattr(two.pool, "call", fatal)

    return arrange


@pytest.mark.parametrize(
    ("method", "deaths"),
    [
        (GIBBS, [(shards.solve, 50)]),
        (ALS(rank=5, sweeps=6, regularization=5.0), [(shards.solve, 7), (shards.deal_items, 4)]),
        (GIBBS, [(ingest._deal, 2)]),
    ],
    ids=["mid-sweep", "again while recovering", "while reading"],
)
def test_a_killed_worker_is_replaced(two, folder, kill_during, method, deaths, assert_same_model):
    undisturbed = pmfkit.fit(folder, method, seed=1, backend=two)
    kill_during(*deaths)
    with pytest.warns(pmfkit.PmfkitWarning) as caught:
        model = pmfkit.fit(folder, method, seed=1, backend=two)
    assert sum("died, and was replaced" in str(warning.message) for warning in caught) == len(deaths)
    assert_same_model(model, undisturbed, tolerance=0)
    assert_same_model(model, pmfkit.fit(folder, method, seed=1))


def test_a_worker_killed_while_writing_lists(two, frame, kill_during, tmp_path):
    model = pmfkit.fit(frame, GIBBS)
    kill_during((lists._write_lists, 2))
    with pytest.warns(pmfkit.PmfkitWarning, match="worker 2 of 2 died"):
        two.recommend(model, tmp_path)
    assert pl.read_parquet(tmp_path).equals(model.recommend())


@pytest.mark.filterwarnings("ignore:worker 1 of 2 died")
def test_a_worker_that_always_dies(two, monkeypatch):
    monkeypatch.setattr(pool, "_MOST_ATTEMPTS", 2)
    with pytest.raises(pmfkit.PmfkitError, match="failed 2 times"):
        two.pool.attempt(lambda: ray.get(two.pool.call(0, lambda _: os.kill(os.getpid(), 9))))


def test_a_lost_node_with_no_room_elsewhere(nodes, two, folder, monkeypatch, assert_same_model):
    monkeypatch.setattr(pool, "_SECONDS_FOR_ROOM", 1)
    with offline():
        spare = nodes.add_node(num_cpus=1)

    def unplug(step):
        if step.sweep == 5:
            nodes.remove_node(spare, allow_graceful=False)

    with pytest.warns(pmfkit.PmfkitWarning, match="died, and was replaced"):
        model = pmfkit.fit(folder, GIBBS, backend="ray", workers=3, threads=1, progress=unplug)
    assert_same_model(model, pmfkit.fit(folder, GIBBS))


def test_a_killed_driver_resumes(nodes, folder, tmp_path, assert_same_model):
    program = f"""
import os, pmfkit
pmfkit.fit(
    {str(folder)!r}, pmfkit.{GIBBS!r}, backend="ray", address={nodes.address!r}, workers=1, threads=1,
    checkpoint={str(tmp_path / "fit.ckpt")!r}, progress=lambda step: step.sweep < 6 or os.kill(os.getpid(), 9),
)"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    steps = []
    options = {"backend": "ray", "workers": 2, "threads": 1, "checkpoint": tmp_path / "fit.ckpt"}
    model = pmfkit.fit(folder, GIBBS, **options, progress=steps.append)
    assert 1 < steps[0].sweep <= 6
    assert_same_model(model, pmfkit.fit(folder, GIBBS))


def test_a_cluster_that_is_busy_or_closed(two, monkeypatch, frame):
    monkeypatch.setattr(pool, "_SECONDS_TO_START", 1)
    with pytest.raises(pmfkit.PmfkitError, match="no free CPUs"), cluster.connect(workers=4, threads=1):
        pass
    with pytest.raises(pmfkit.PmfkitError, match="have stopped"):
        pmfkit.fit(frame, backend=cluster.Cluster(pool.WorkerPool(1, 1)))
