"""What the benchmarks share: splits, timing and tables."""

import functools
import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import scipy.sparse

import pmfkit

THREADS = 2

warnings.simplefilter("ignore", pmfkit.PmfkitWarning)


@dataclass(frozen=True)
class Split:
    name: str
    train: pmfkit.Ratings
    test: pmfkit.Ratings

    @classmethod
    def read(cls, folder: Path) -> Split:
        return cls(folder.name, *(pmfkit.read_ratings(folder / f"{part}.csv") for part in ("train", "test")))

    @classmethod
    def simulated(cls, name: str, *shape: int, **options: Any) -> Split:
        ratings = pmfkit.datasets.simulate(*shape, **{"rank": 16, "noise_std": 0.7, "stars": True} | options).ratings
        return cls(name, *pmfkit.split(ratings, test=min(0.1, 200_000 / len(ratings))))

    @functools.cached_property
    def validation(self) -> Split:
        """For choosing a setting without looking at the test ratings."""
        return Split(self.name, *pmfkit.split(self.train, test=min(0.1, 200_000 / len(self.train)), seed=1))

    @functools.cached_property
    def table(self) -> pl.DataFrame:
        return self.test.to_frame()

    @functools.cached_property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """The test pairs as training indexes. An unknown id is one past the last."""
        sides = (self.train.users, self.table["user"]), (self.train.items, self.table["item"])
        users, items = (ids.find(asked) % (len(ids) + 1) for ids, asked in sides)
        return users, items

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.train.users), len(self.train.items)

    @functools.cached_property
    def matrix(self) -> scipy.sparse.csr_matrix:
        train = self.train
        return scipy.sparse.csr_matrix((train.values.astype(np.float64), train.item_index, train.offsets), self.shape)

    def rmse(self, predictions: Any) -> float:
        """Of a model, or of predictions for the test pairs, clipped to the scale."""
        if isinstance(predictions, pmfkit.Model):
            predictions = predictions.predict(self.table["user"], self.table["item"])["prediction"]
        clipped = np.clip(np.asarray(predictions), self.train.values.min(), self.train.values.max())
        return float(np.sqrt(np.mean((clipped - self.test.values) ** 2)))


def splits(folder: Path, names: Iterable[str] = ()) -> list[Split]:
    """Each subfolder that holds train.csv and test.csv."""
    found = [path.parent for path in sorted(folder.glob("*/train.csv"))]
    return [Split.read(path) for path in found if not names or path.name in names]


def timed(call: Callable[..., Any], *arguments: Any, repeats: int = 1, **options: Any) -> tuple[Any, float]:
    """The result, and the least seconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call(*arguments, **options)
        times.append(time.perf_counter() - start)
    return result, min(times)


def fit(split: Split, method: Any = None, repeats: int = 1, **options: Any) -> tuple[pmfkit.Model, float]:
    """The default methods are timed with their rankers. The others race peers that only predict."""
    call = fit_with_ranker if method is None or isinstance(method, pmfkit.Implicit) else pmfkit.fit
    return timed(call, split.train, method, threads=THREADS, repeats=repeats, **options)


def fit_with_ranker(*arguments: Any, **options: Any) -> pmfkit.Model:
    """`fit` leaves the ranker until it is first needed, as it is to read its terms."""
    model = pmfkit.fit(*arguments, **options)
    getattr(model.summary(), "terms", None)  # The oldest version has none.
    return model


def time_to_reach(split: Split, rmse: float, methods: Iterable[Any]) -> tuple[Any, float]:
    """The first of `methods` whose fit is at least that accurate, and its seconds."""
    for method in methods:
        if split.rmse(fit(split, method)[0]) <= rmse:
            return method, fit(split, method, repeats=3)[1]
    return None, float("nan")


def sweep_seconds(split: Split, method: Any) -> float:
    """The mean over the sweeps after burn-in, averaging included."""
    stamps = []
    fit(split, method, progress=lambda step: stamps.append((time.perf_counter(), step.stage)))
    times = [stamp for stamp, stage in stamps if stage == "sampling"]
    return (times[-1] - times[0]) / (len(times) - 1)


def warm_up() -> None:
    """Compile or load the kernels, which no timing includes."""
    train, test = pmfkit.split(pmfkit.datasets.simulate(300, 200, 12_000, noise_std=0.01).ratings)
    for method in pmfkit.Gibbs(sweeps=30), pmfkit.ALS(prior="laplace"), pmfkit.SGD():
        pmfkit.evaluate(pmfkit.fit(train, method).update(test), test)


class Table:
    """Markdown, printed a row at a time."""

    def __init__(self, *names: str) -> None:
        print()
        self.row(*names)
        self.row(*["---"] * len(names))

    def row(self, *cells: Any) -> None:
        print(
            "|", " | ".join(f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True
        )


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"
