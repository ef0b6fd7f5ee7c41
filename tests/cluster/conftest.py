"""A real Ray cluster on loopback: a head with no CPUs, so that all data crosses nodes, and two nodes of two."""

import secrets
import tempfile

import numpy as np
import polars as pl
import pytest
from ray.cluster_utils import Cluster

import pmfkit
from pmfkit import cluster
from pmfkit.backends.ray.connection import connected, offline


@pytest.fixture(scope="package")
def nodes():
    # Socket paths have a length limit, which pytest's own folders can pass.
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        patch.setenv("RAY_TMPDIR", folder)
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 300}  # To notice a lost node.
        with offline():
            started = Cluster(
                initialize_head=True,
                head_node_args={"num_cpus": 0, "include_dashboard": False, "_system_config": quick},
            )
            for _ in range(2):
                started.add_node(num_cpus=2)
        try:
            with connected(started.address, 0):
                yield started
        finally:
            started.shutdown()


@pytest.fixture(scope="module")
def two(nodes):
    """Two workers, which leave room for two more."""
    with cluster.connect(workers=2, threads=1) as joined:
        yield joined


@pytest.fixture(scope="package")
def frame():
    """Shuffled, with text for the items' ids and a weight for each rating."""
    table = pmfkit.datasets.simulate(300, 120, 7000, stars=True, seed=3).ratings.to_frame()
    weights = np.random.default_rng(0).uniform(0.5, 3, len(table))
    table = table.with_columns(item=pl.format("film {}", "item"), weight=weights)
    return table.sample(fraction=1, shuffle=True, seed=0)


@pytest.fixture(scope="package")
def as_folder(tmp_path_factory):
    def write(table, files=5):
        folder = tmp_path_factory.mktemp("ratings")
        for number, part in enumerate(table.iter_slices(-(-len(table) // files))):
            part.write_parquet(folder / f"part-{number}.parquet")
        return folder

    return write


@pytest.fixture(scope="package")
def folder(frame, as_folder):
    return as_folder(frame)


@pytest.fixture(scope="package")
def assert_same_model():
    def check(model, expected, tolerance=2e-3):
        assert model.ratings.to_frame().equals(expected.ratings.to_frame())
        assert model.fitted.parts.exposure is not None
        for vectors, wanted in zip(model.fitted.exposure.vectors, expected.fitted.exposure.vectors, strict=True):
            np.testing.assert_allclose(vectors, wanted, atol=tolerance)
        if model.fitted.has_ratings:
            pairs = expected.ratings.to_frame()
            got, wanted = (each.predict(pairs["user"], pairs["item"].reverse()) for each in (model, expected))
            np.testing.assert_allclose(got["prediction", "std"], wanted["prediction", "std"], atol=tolerance)

    return check
