"""Every public call, and a real server, on seeded subsets of real ratings. It exits with 1 if any has a fault.

    ./run benchmark subsets SPLITS [--sets NAME ...] [--count 50]

The calls are those of the property test, in tests/properties. A call may answer or be refused with a `PmfkitError`.
Anything else is a fault, and so is a subset that gets no model or no server.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import httpx2
import numpy as np
import polars as pl
from common import Table, duration, timed
from serving import running

import pmfkit

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from properties.logs import Log
from properties.public_calls import make_every_call
from properties.route_calls import ask_every_route
from properties.trial import Trial

FEWEST, MOST = 100, 50_000
WAYS = "users", "items", "period", "random"


def subset(rows: pl.DataFrame, way: str, size: int, rng: np.random.Generator) -> pl.DataFrame:
    """`size` rows: the whole histories of some users or items, a stretch of time, or any."""
    if way == "period":
        return rows.sort("time", maintain_order=True).slice(rng.integers(max(len(rows) - size, 1)), size)
    if way == "random":
        return rows[rng.permutation(len(rows))[:size]]
    owners = rows[way.removesuffix("s")].rank("dense").to_numpy()
    return rows[rng.permutation(owners.max() + 1)[owners].argsort(kind="stable")[:size]]


def try_out(trial: Trial, log: Log) -> None:
    if (model := make_every_call(trial, log)) is None:
        trial.faults.append(f"no model: {trial.refusals[-1:]}")
        return
    model.save(path := trial.folder / "served.pmf")
    with trial.attempt("pmfkit serve"), running(path) as (url, _), httpx2.Client(base_url=url, timeout=60) as client:
        ask_every_route(trial, model, client)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+", help="By default, every set that has ratings.")
    parser.add_argument("--count", type=int, default=50)
    arguments = parser.parse_args()
    names = arguments.sets or sorted(path.parent.name for path in arguments.folder.glob("*/train.csv"))
    read = ((name, pmfkit.read_ratings(arguments.folder / name / "train.csv")) for name in names)
    sets = [(name, ratings.to_frame()) for name, ratings in read if not ratings.implicit]
    table, faults = Table("seed", "set", "by", "as", "rows", "users", "answers", "refusals", "faults", "time"), []
    for seed, size in enumerate(np.geomspace(FEWEST, MOST, arguments.count).round().astype(int).tolist()):
        rng, (name, rows) = np.random.default_rng(seed), sets[seed % len(sets)]
        way = str(rng.choice([way for way in WAYS if way != "period" or "time" in rows.columns]))
        kind, rows = str(rng.choice(["ratings", "ratings", "clicks"])), subset(rows, way, size, rng)
        with tempfile.TemporaryDirectory() as folder:
            trial = Trial(seed, Path(folder))
            _, seconds = timed(try_out, trial, Log(rows.drop("rating") if kind == "clicks" else rows, None, name))
        counts = len(rows), rows["user"].n_unique(), trial.answers, len(trial.refusals), len(trial.faults)
        table.row(seed, name, way, kind, *counts, duration(seconds))
        faults += [f"\nSeed {seed}: {fault}" for fault in trial.faults]
    sys.exit("".join(faults) or None)


if __name__ == "__main__":
    main()
