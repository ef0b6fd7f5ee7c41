"""Each piece of work beside its fastest peer, or beside its floor where there is no peer."""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import peers
import polars as pl
from common import THREADS, Split, Table, duration, fit, sweep_seconds, time_to_reach, timed, warm_up
from compare import PLAIN
from threadpoolctl import threadpool_limits

import pmfkit
from pmfkit import ALS, SGD, Gibbs

AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+f16c,+bmi,+bmi2",
    "OPENBLAS_CORETYPE": "Haswell",
}


class Benchmarks:
    def __init__(self, folder: Path, dense: str, sparse: str, libmf: Path | None) -> None:
        self.file = folder / dense / "train.csv"
        self.dense, self.sparse = Split.read(folder / dense), Split.read(folder / sparse)
        self.libmf = libmf and peers.Libmf(libmf)
        self.table = Table("work", "pmfkit", "against", "its time", "its time ÷ pmfkit's")

    def row(self, work: str, ours: float, other: str, theirs: float) -> None:
        ratio = f"{theirs / ours:.3g}" if theirs >= ours else f"1/{ours / theirs:.3g}"
        self.table.row(work, duration(ours), other, duration(theirs), ratio)

    @functools.cached_property
    def large(self) -> Split:
        return Split.simulated("10M simulated", 70_000, 10_000, 10_000_000)

    @functools.cached_property
    def model(self) -> pmfkit.Model:
        return fit(self.dense)[0]

    def sweeps(self) -> None:
        """The floor is 2·ratings·K(K + 1) flops at the rate of a large single-precision matrix product."""
        square = np.ones((3000, 3000), np.float32)
        with threadpool_limits(THREADS):
            rate = 2 * 3000**3 / timed(np.matmul, square, square, repeats=4)[1]
        wide = Split.simulated("1M simulated, wide", 2000, 40_000, 1_000_000)
        for split, ranks in (self.dense, (8, 32, 37, 64, 128)), (wide, [32]), (self.large, [32]):
            for rank in ranks:
                seconds = sweep_seconds(split, Gibbs(rank=rank, sweeps=100 if rank == 32 else 30, burn_in=10))
                floor = 2 * len(split.train) * rank * (rank + 1) / rate
                self.row(f"a default sweep, rank {rank}, {split.name}", seconds, "the floor", floor)

    def plain(self) -> None:
        thin = Split.simulated("300,000 items of about 3 ratings", 300_000, 20_000, 1_000_000)
        swap = {"user": "item", "item": "user"}
        thin = Split(thin.name, *(pmfkit.read_ratings(p.to_frame().rename(swap)) for p in (thin.train, thin.test)))
        for split, sweeps in (self.dense, 30), (self.sparse, 50), (thin, 10):
            ours = fit(split, Gibbs(rank=32, sweeps=200, **PLAIN))[1] / 200
            self.row(
                f"plain Bayesian PMF, a sweep, {split.name}", ours, "SMURFF", peers.smurff(split, sweeps)[1] / sweeps
            )

    def als(self) -> None:
        ours = fit(self.dense, ALS(rank=32, regularization_per_rating=0.06, sweeps=10), repeats=5)[1]
        exact = {"k": 32, "niter": 10, "use_cg": False, "lambda_": 0.06, "scale_lam": True, "use_float": True}
        others = {
            "LensKit": lambda: peers.lenskit(self.dense, embedding_size=32, epochs=10),
            "cmfrec": lambda: peers.cmfrec(self.dense, **exact),
        }
        for name, peer in others.items():
            self.row(f"ALS, rank 32, 10 sweeps, {self.dense.name}", ours, name, min(peer()[1] for _ in range(3)))

    def sgd(self) -> None:
        """The goal is LIBMF's best RMSE at 20 epochs. Each then runs as few epochs as reach it, at the best λ for that
        many. LIBMF's is chosen on the test ratings, and pmfkit's on a validation split."""
        lengths = (3, 4, 5, 6, 7, 8, 9, 10, 12, 14, 16, 18, 20, 30)
        grids = (self.dense, (0.04, 0.045, 0.05, 0.055, 0.06, 0.07)), (self.large, (0.02, 0.035, 0.05))
        for split, grid in grids if self.libmf else ():
            best, usual = min((split.rmse(found), seconds) for p in grid for found, seconds in [self.libmf(split, p)])
            goal, held = np.ceil(1000 * best) / 1000, split.validation
            epochs, theirs = next(
                (n, p) for n in lengths for p in grid if split.rmse(self.libmf(split, p, n)[0]) <= goal
            )
            methods = ([SGD(regularization_per_rating=p, epochs=n) for p in grid] for n in lengths)
            tuned = (min(own, key=lambda method, held=held: held.rmse(fit(held, method)[0])) for own in methods)
            method, ours = time_to_reach(split, goal, tuned)
            work = f"SGD to RMSE {goal}, {split.name} ({method and method.epochs} epochs)"
            self.row(
                work, ours, f"LIBMF ({epochs} epochs)", min(self.libmf(split, theirs, epochs)[1] for _ in range(3))
            )
            self.row("the same", ours, "LIBMF (its usual 20)", usual)

    def lists(self) -> None:
        shelf = Split.simulated("10,000 users × 100,000 items", 10_000, 110_000, 2_000_000)
        for split, model in (self.dense, self.model), (shelf, fit(shelf, Gibbs(sweeps=25))[0]):
            other, interactions, _ = peers.implicit_als(split, factors=32, regularization=30, alpha=3, iterations=5)
            times = []
            for threads in 1, THREADS:
                with threadpool_limits(threads, "blas"):
                    times.append(timed(other.recommend, np.arange(split.shape[0]), interactions, N=10, repeats=2)[1])
            for by in "rating", "relevance":
                ours = timed(model.recommend, by=by, repeats=4)[1]
                self.row(f"top 10 for all by {by}, {split.name}", ours, "`implicit`", min(times))

    def predictions(self) -> None:
        other, table = (
            peers.surprise_model(self.dense)[0],
            self.dense.table.sample(100_000, with_replacement=True, seed=0),
        )
        _, theirs = timed(other.test, [(*pair, 0) for pair in np.column_stack(self.dense.pairs).tolist()[:100_000]])
        theirs *= 100_000 / min(100_000, len(self.dense.test))
        ours = timed(self.model.predict, table["user"], table["item"], repeats=5)[1]
        self.row("100,000 predictions with intervals", ours, "Surprise", theirs)
        as_text = [pl.format("{}-{}", pl.lit(name), name).alias(name) for name in ("user", "item")]
        model, table = (
            pmfkit.fit(self.dense.train.to_frame().with_columns(as_text), Gibbs(sweeps=30)),
            table.select(as_text),
        )
        self.row("the same with text ids", timed(model.predict, *table, repeats=5)[1], "Surprise", theirs)

    def processes(self) -> None:
        def seconds(*arguments: object, repeats: int = 7, **variables: str) -> float:
            command = [sys.executable, *map(str, arguments)]
            return timed(
                subprocess.run, command, env=os.environ | variables, check=True, capture_output=True, repeats=repeats
            )[1]

        with tempfile.TemporaryDirectory() as folder:
            self.model.save(path := Path(folder, "model.pmf"))
            ours = seconds("-m", "pmfkit", "recommend", path, "--user", self.dense.train.users.values[0])
            self.row(
                "`pmfkit recommend` for one user", ours, "`import polars, numba`", seconds("-c", "import polars, numba")
            )
            self.row("`pmfkit --help`", seconds("-m", "pmfkit", "--help"), "`python -c pass`", seconds("-c", "pass"))
            first = seconds("-m", "pmfkit", "demo", repeats=1, NUMBA_CACHE_DIR=folder)
            self.row("a first-ever `pmfkit demo`", first, "a later one", seconds("-m", "pmfkit", "demo", repeats=2))
        code = f"import pmfkit, timeit; r = pmfkit.read_ratings({str(self.file)!r})\n"
        code += f"print(min(timeit.repeat(lambda: pmfkit.fit(r, threads={THREADS}), number=1, repeat=8)))"
        own, narrow = (
            float(subprocess.check_output([sys.executable, "-c", code], env=os.environ | v)) for v in ({}, AVX2)
        )
        self.row("the default fit, limited to AVX2", narrow, "unlimited", own)


def main() -> None:
    parts = ["sweeps", "plain", "als", "sgd", "lists", "predictions", "processes"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--dense", default="ml-1m")
    parser.add_argument("--sparse", default="movietweetings")
    parser.add_argument("--libmf", type=Path, help="an installed LIBMF shared library")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    warm_up()
    benchmarks = Benchmarks(arguments.folder, arguments.dense, arguments.sparse, arguments.libmf)
    for name in arguments.only:
        getattr(benchmarks, name)()


if __name__ == "__main__":
    main()
