"""The CUDA back end beside the CPU's, on all the cores of the same machine: speed at a large size, and accuracy."""

import argparse
import functools
import itertools
import time
from pathlib import Path
from typing import Any

import cupy
import numpy as np
from common import Split, Table, duration, splits, timed

import pmfkit
from pmfkit import ALS, Gibbs, Implicit
from pmfkit.threads import thread_count

SHAPES = {1: (6000, 3700), 10: (70_000, 10_000), 100: (480_000, 17_770)}
BACKENDS = "cuda", "cpu"
RANK = 32


def floor(split: Split) -> str:
    """What no Gibbs sweep can do without, at the card's peak rates in float32."""
    card = cupy.cuda.Device().attributes
    peak_flops = card["MultiProcessorCount"] * 128 * 2 * card["ClockRate"] * 1e3
    peak_bytes = card["GlobalMemoryBusWidth"] / 8 * 2 * card["MemoryClockRate"] * 1e3
    ratings, rows, size = len(split.train), sum(split.shape), RANK + 1
    # Each side adds up a triangle and a right-hand side for each rating. A row is factored, and solved three times.
    flops = 2 * ratings * size * (size + 3) + rows * (size**3 / 3 + 3 * size**2)
    # Each side reads its ratings. A row is read as its own and as the other side's, and its mean and draw are written.
    moved = 2 * 8 * ratings + 4 * 4 * size * rows
    return (
        f"{flops / 1e9:.0f} GFLOP, or {duration(flops / peak_flops)} at {peak_flops / 1e12:.0f} TFLOP/s; "
        f"{moved / 1e9:.2f} GB, or {duration(moved / peak_bytes)} at {peak_bytes / 1e12:.2f} TB/s"
    )


def measured(split: Split, method: Any, backend: str) -> tuple[str, int, str, str]:
    """The fit's seconds, its sweeps, the mean of those in its last stage, and its test RMSE."""
    steps: list[tuple[str, float]] = []

    def note(step: pmfkit.Step) -> None:
        cupy.cuda.Device().synchronize()
        steps.append((step.stage, time.perf_counter()))

    model, seconds = timed(pmfkit.fit, split.train, method, backend=backend, progress=note)
    last = [now - before for (_, before), (stage, now) in itertools.pairwise(steps) if stage == steps[-1][0]]
    return (
        duration(seconds),
        len(steps),
        duration(np.mean(last)),
        f"{split.rmse(model):.4f}" if model.has_ratings else "",
    )


def speed(millions: int, backends: list[str]) -> None:
    split = Split.simulated(f"{millions}M", *SHAPES[millions], millions * 10**6)
    print(f"\n{len(split.train):,} ratings. The floor of a sweep at rank {RANK}: {floor(split)}")
    table = Table("method", "back end", "fit", "sweeps", "a sweep", "RMSE")
    methods = {"Gibbs(rank=32)": Gibbs(rank=RANK), "ALS()": ALS(), "Implicit(rank=64)": Implicit(rank=64)}
    for (name, method), backend in itertools.product(methods.items(), backends):
        table.row(name, backend, *measured(split, method, backend))


def accuracy(folder: Path, seeds: int) -> None:
    """The back ends draw different random numbers, so each figure is a mean over seeds, with their spread."""
    table = Table("data", "method", *(f"{backend}: {what}" for what in ("RMSE", "fit") for backend in BACKENDS))
    for split, method in itertools.product(splits(folder), (Gibbs(), ALS())):
        errors, times = [], []
        for backend in BACKENDS:
            fit = functools.partial(timed, pmfkit.fit, split.train, method, backend=backend)
            found = np.array([(split.rmse(model), took) for model, took in (fit(seed=seed) for seed in range(seeds))])
            errors.append(f"{found[:, 0].mean():.4f} ± {found[:, 0].std(ddof=1):.4f}")
            times.append(duration(np.median(found[:, 1])))
        table.row(split.name, method.name, *errors, *times)


def warm_up(backends: list[str]) -> None:
    """Compile or load the kernels, which no other timing includes."""
    ratings = pmfkit.datasets.simulate(3000, 200, 300_000, stars=True).ratings
    for backend in backends:
        _, seconds = timed(pmfkit.fit, ratings, Gibbs(rank=RANK), backend=backend)
        print(f"The first fit on {backend}, of 300,000 ratings: {duration(seconds)}")
        pmfkit.fit(ratings, ALS(), backend=backend)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="A folder of real splits, for the accuracy.")
    parser.add_argument("--millions", type=int, nargs="*", choices=SHAPES, default=[100])
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=list(BACKENDS), help="For the speed.")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    print(f"{cupy.cuda.runtime.getDeviceProperties(0)['name'].decode()}, and {thread_count(None)} CPU threads")
    warm_up(arguments.backends)
    for millions in arguments.millions:
        speed(millions, arguments.backends)
    if arguments.data:
        accuracy(arguments.data, arguments.seeds)


if __name__ == "__main__":
    main()
