"""The default fit from a Parquet file, at 1M and 10M ratings and at the size of the Netflix Prize."""

import argparse
import functools
import json
import operator
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from common import THREADS, Table, duration, timed, warm_up

import pmfkit
import pmfkit.threads

SHAPES = {1: (6000, 3700), 10: (70_000, 10_000), 100: (480_000, 17_770)}


def simulate(millions: int, folder: Path) -> None:
    ratings = pmfkit.datasets.simulate(*SHAPES[millions], millions * 10**6, rank=16, noise_std=0.7, stars=True).ratings
    ratings.to_frame().write_parquet(folder / "ratings.parquet")


def fit(_: int, folder: Path) -> dict[str, Any]:
    """The serial share is the part of the sweeps' time in which no call is under way that any number of threads
    could share. Two different jobs side by side do not count as one."""
    start, stamps, edges, run = time.perf_counter(), [], [], pmfkit.threads.run

    def shared(call: Any, *arguments: Any) -> Any:
        edges.append((time.perf_counter(), 1))
        result = call(*arguments)
        edges.append((time.perf_counter(), -1))
        return result

    def counting(function: Any, tasks: Any, threads: int) -> Any:
        if function is operator.call:  # Only the first job is the kernel.
            return run(function, [functools.partial(shared, tasks[0]), *tasks[1:]], threads)
        return shared(run, function, tasks, threads) if min(threads, len(tasks)) > 1 else run(function, tasks, threads)

    pmfkit.fit  # noqa: B018 (This imports the modules that are about to be patched.)
    for name, module in list(sys.modules.items()):
        if name.startswith("pmfkit.") and getattr(module, "run", None) is run:
            module.run = counting
    model = pmfkit.fit(
        folder / "ratings.parquet",
        threads=THREADS,
        progress=lambda _: stamps.append(time.perf_counter()),
    )
    model.save(folder / "model.pmf")
    first, last, summary = stamps[0], stamps[-1], model.summary()
    times, changes = np.array(sorted(edges)).T
    busy = np.diff(times.clip(first, last))[changes.cumsum()[:-1] > 0].sum()
    return {
        "seconds": time.perf_counter() - start,
        "sweeps": f"{summary.sweeps}, to rank {summary.rank}",
        "sweep": (last - first) / (len(stamps) - 1),
        "serial": 1 - busy / (last - first),
        "factors": 4 * summary.rank * (summary.users + summary.items),
    }


def recommend(_: int, folder: Path) -> dict[str, float]:
    from pmfkit.cli import run

    status, seconds = timed(run, ["recommend", str(folder / "model.pmf"), "-o", str(folder / "lists.parquet")])
    assert status == 0
    return {"seconds": seconds}


def apart(step: str, millions: int, folder: str) -> dict[str, float]:
    """In a process of its own, so that its peak memory is its own."""
    return json.loads(
        subprocess.check_output([sys.executable, __file__, "--step", step, folder, "--millions", str(millions)])
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--step", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.step:
        result = globals()[arguments.step[0]](arguments.millions[0], Path(arguments.step[1])) or {}
        print(json.dumps(result | {"peak": 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}))
        return
    warm_up()
    names = (
        "read, fit and save",
        "sweeps",
        "a sweep, per rating",
        "serial share",
        "peak memory",
        "file",
        "top 10 for all",
    )
    table = Table("ratings", *names)
    for millions in arguments.millions:
        with tempfile.TemporaryDirectory() as folder:
            _, fitted, listed = (apart(step, millions, folder) for step in ("simulate", "fit", "recommend"))
            size = Path(folder, "model.pmf").stat().st_size
        table.row(
            f"{millions}M",
            duration(fitted["seconds"]),
            fitted["sweeps"],
            f"{fitted['sweep'] / millions * 1000:.1f} ns",
            f"{fitted['serial']:.1%}",
            f"{fitted['peak'] / 1e9:.2f} GB",
            f"{size / 1e6:,.0f} MB = 5 B a rating + {(size - 5e6 * millions) / fitted['factors']:.1f} × the factors",
            f"{duration(listed['seconds'])}, {listed['peak'] / 1e9:.2f} GB",
        )


if __name__ == "__main__":
    main()
