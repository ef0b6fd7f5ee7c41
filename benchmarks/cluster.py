"""The Ray back end against the local fit and against Spark MLlib's ALS, on simulated ratings.

    ./run benchmark cluster [--ratings 10000000] [--only sweeps memory bytes spark]     # Spark needs Java 17

Every process binds to loopback. Bytes are counted on that interface, so it should be otherwise quiet.
"""

import argparse
import contextlib
import functools
import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import psutil
from ray.cluster_utils import Cluster

import pmfkit
from pmfkit import ALS, Gibbs, cluster
from pmfkit.backends import SIDES
from pmfkit.backends.ray.connection import connected, offline
from pmfkit.backends.ray.workers import Worker, results

CORES = 2
TRUE_RANK = 10
METHODS = {"Gibbs": Gibbs(rank=32, sweeps=16), "ALS": ALS(rank=32, sweeps=12, regularization=10.0)}
TUNING_SHARE = 8  # Spark's rank and penalty are searched on one user in this many, to keep the run to minutes.


def write_data(folder: Path, ratings: int) -> None:
    """MovieLens 10M's shape, shuffled into 8 files, with 2% more for validation and for the test."""
    held = ratings // 50
    users, items = ratings // 143, max(ratings // 1000, 2000)
    table = pmfkit.datasets.simulate(users, items, ratings + 2 * held, rank=TRUE_RANK, stars=True).ratings.to_frame()
    table = table.cast({"user": pl.Int32, "item": pl.Int32, "rating": pl.Float32}).sample(
        fraction=1, shuffle=True, seed=0
    )
    train = table.head(ratings)
    for number, part in enumerate(train.iter_slices(-(-ratings // 8))):
        part.write_parquet(folder / "train" / f"{number}.parquet", mkdir=True)
    table.slice(ratings, held).write_parquet(folder / "validation.parquet")
    table.tail(held).write_parquet(folder / "test.parquet")
    print(f"{ratings:,} ratings by {train['user'].n_unique():,} users of {train['item'].n_unique():,} items")


def per_sweep(meter: Callable[[], float], ratings: Any, method: Any, **options: Any) -> float:
    """The median growth of `meter` in a sweep."""
    readings: list[float] = []
    pmfkit.fit(ratings, method, progress=lambda _: readings.append(meter()), **options)
    return float(np.median(np.diff(readings)[2:]))


def sweeps(folder: Path) -> None:
    print(f"\nSeconds per sweep at rank 32: local on {CORES} threads, {CORES} workers of 1 thread, ratio")
    local = pmfkit.read_ratings(folder / "train")
    with cluster.connect(workers=CORES, threads=1) as workers:
        for name, method in METHODS.items():
            here = per_sweep(time.perf_counter, local, method, threads=CORES)
            there = per_sweep(time.perf_counter, folder / "train", method, backend=workers)
            print(f"  {name:<6}{here:8.3f}{there:8.3f}{there / here:7.2f}")


def held_bytes(worker: Worker) -> int:
    matrices = [worker.held[side].matrix for side in SIDES]
    return sum(array.nbytes for m in matrices for array in (m.offsets, m.indexes, m.values))


def memory(folder: Path) -> None:
    print("\nMB of ratings in the fullest worker: workers, MB, share of one worker's")
    sizes = {}
    with connected(None, 4):
        for count in 1, 2, 4:
            with cluster.connect(workers=count, threads=1) as workers:
                workers.hold(workers.read_ratings(folder / "train"), lambda matrix: matrix).counts(0)
                sizes[count] = max(results([workers.pool.call(w, held_bytes) for w in range(count)]))
            print(f"  {count:<6}{sizes[count] / 1e6:8.1f}{sizes[count] / sizes[1]:7.2f}")


def traffic(folder: Path) -> None:
    print("\nMB moved per sweep at rank 32, with a node for each process: workers, measured, formula")
    with offline():
        nodes = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False})
        for _ in range(3):
            nodes.add_node(num_cpus=1, object_store_memory=500_000_000)

    def sent() -> float:
        return psutil.net_io_counters(pernic=True)["lo0" if sys.platform == "darwin" else "lo"].bytes_sent / 1e6

    with contextlib.ExitStack() as stack:
        stack.callback(nodes.shutdown)
        stack.enter_context(connected(nodes.address, 0))
        for count in 2, 3:
            with cluster.connect(workers=count) as workers:
                ratings = workers.read_ratings(folder / "train")
                rows = len(ratings.users) + len(ratings.items)
                short = Gibbs(rank=32, sweeps=6), ALS(rank=32, sweeps=6, regularization=10.0)
                for method, numbers in zip(short, (34 * count + 68, 33 * count + 67), strict=True):
                    measured = per_sweep(sent, ratings, method, backend=workers)
                    print(f"  {type(method).__name__:<6}{count:3}{measured:8.1f}{4 * numbers * rows / 1e6:8.1f}")


@contextlib.contextmanager
def spark_session(folder: Path) -> Iterator[Any]:
    from pyspark.sql import SparkSession

    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost", "PYSPARK_PYTHON": sys.executable}
    settings = {
        "spark.master": f"local[{CORES}]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "6g",
        "spark.local.dir": str(folder / "spark"),
        "spark.log.level": "ERROR",
        "spark.serializer": "org.apache.spark.serializer.KryoSerializer",
        "spark.sql.shuffle.partitions": CORES,
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
    }
    session = SparkSession.builder.config(map=settings).getOrCreate()
    try:
        yield session
    finally:
        java = session.sparkContext._gateway.proc
        session.stop()
        java.stdin.close()
        java.wait()


def rmse(predictions: Any, truth: pl.DataFrame) -> float:
    return float(np.sqrt(np.mean(np.square(np.clip(predictions, 1, 5) - truth["rating"].to_numpy()))))


def spark_best(
    folder: Path, validation: pl.DataFrame, test: pl.DataFrame
) -> tuple[dict[str, Any], float, float, float]:
    """Its settings, its seconds from Parquet to factors on a warm JVM, and its validation and test RMSE."""
    from pyspark.ml.recommendation import ALS as SPARK_ALS

    mean = pl.scan_parquet(folder / "train").select(pl.col("rating").mean()).collect().item()

    def error(model: Any, truth: pl.DataFrame) -> float:
        rows = []
        for name, factors in ("user", model.userFactors), ("item", model.itemFactors):
            ids, vectors = zip(*factors.collect(), strict=True)
            table = np.zeros((max(*ids, truth[name].max()) + 1, model.rank))
            table[list(ids)] = vectors
            rows.append(table[truth[name].to_numpy()])
        return rmse(mean + np.einsum("pk,pk->p", *rows), truth)

    with spark_session(folder) as session:
        # MLlib has no biases. Centring helps it, and so does one block for each core.
        train = session.read.parquet(str(folder / "train")).selectExpr("user", "item", f"rating - {mean} as rating")
        estimator = functools.partial(SPARK_ALS, numUserBlocks=CORES, numItemBlocks=CORES, seed=0)
        some, checks = (
            train.where(f"user % {TUNING_SHARE} = 0").cache(),
            validation.filter(pl.col("user") % TUNING_SHARE == 0),
        )

        @functools.cache
        def trial(**settings: Any) -> float:
            return error(estimator(**settings).fit(some), checks)

        best: dict[str, Any] = {"rank": TRUE_RANK + 2, "regParam": 0.05, "maxIter": 10}
        grid = {"regParam": [0.07, 0.05, 0.035, 0.025, 0.015], "rank": [TRUE_RANK, TRUE_RANK + 2, 16]}
        for name, values in grid.items():
            errors = {value: trial(**best | {name: value}) for value in values}
            best[name] = min(errors, key=errors.__getitem__)
            print(f"  Spark's {name}:", ", ".join(f"{value} gives {rmse:.4f}" for value, rmse in errors.items()))
        some.unpersist()
        runs = []
        for length in 3, 4, 5, 7, 10, 15:  # On all the ratings: the fewest that more would not better by 0.1%.
            began = time.perf_counter()
            model = estimator(**best | {"maxIter": length}).fit(train)
            seconds = time.perf_counter() - began
            runs.append((best | {"maxIter": length}, seconds, error(model, validation), error(model, test)))
            print(f"  Spark's maxIter: {length} gives {runs[-1][2]:.4f} in {seconds:.1f} s")
            if len(runs) > 1 and runs[-2][2] <= 1.001 * runs[-1][2]:
                settings, shorter, *scores = runs[-2]
                return settings, min(shorter, seconds), scores[0], scores[1]  # A hiccup must not count against it.
        return runs[-1]


def spark(folder: Path) -> None:
    print("\nSeconds from Parquet to Spark's RMSE, with both already started and warm")
    validation, test = (pl.read_parquet(folder / f"{name}.parquet") for name in ("validation", "test"))
    settings, seconds, goal, spark_error = spark_best(folder, validation, test)
    print(f"  Spark {settings}: {seconds:.1f} s, test RMSE {spark_error:.4f}")

    def error(model: pmfkit.Model, truth: pl.DataFrame) -> float:
        return rmse(model.predict(truth["user"], truth["item"])["prediction"].to_numpy(), truth)

    ratings = pmfkit.read_ratings(folder / "train")
    for count in range(1, 16):  # Spark's own rank and penalty. The model is the same on one machine.
        method = ALS(rank=settings["rank"], regularization_per_rating=settings["regParam"], sweeps=count)
        if error(pmfkit.fit(ratings, method), validation) <= goal:
            break
    runs, times = [], []
    with cluster.connect(workers=CORES, threads=1) as workers:
        for _ in range(3):  # Spark's time, too, is the better of two runs that follow others at full size.
            began = time.perf_counter()
            model = pmfkit.fit(
                folder / "train", method, backend=workers, progress=lambda _: times.append(time.perf_counter())
            )
            runs.append((times[-1] - began, time.perf_counter() - began))
    swept, whole = min(runs[1:])
    print(f"  pmfkit, {count} sweeps: {swept:.1f} s, test RMSE {error(model, test):.4f}: {seconds / swept:.1f}x sooner")
    print(f"  on workers' first run: {runs[0][0]:.1f} s, {seconds / runs[0][0]:.1f}x")
    print(f"  with the intervals and the ranking terms, which Spark lacks: {whole:.1f} s, {seconds / whole:.1f}x")


def main() -> None:
    parts = {"sweeps": sweeps, "memory": memory, "bytes": traffic, "spark": spark}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--ratings", type=int, default=10_000_000)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "not converged|PySpark does not yet")
    with tempfile.TemporaryDirectory() as folder:
        write_data(Path(folder), arguments.ratings)
        for name in arguments.only:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
