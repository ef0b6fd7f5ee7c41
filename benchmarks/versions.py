"""The defaults beside those of another version of pmfkit, on ratings with no times.

    ./run benchmark versions SPLITS OTHER/src

Each version has processes of its own, in turns, and each time is the least of several.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from common import THREADS, Split, Table, duration, fit_with_ranker, timed

import pmfkit

TURNS = 2


def measured(folder: Path) -> list[float]:
    split = Split.read(folder)
    table = split.train.to_frame().select("user", "item", "rating")
    model, seconds = timed(fit_with_ranker, pmfkit.read_ratings(table), threads=THREADS, repeats=3)
    visitor = dict(zip(split.train.items.values[:10], table["rating"][:10], strict=True))
    newer = split.table.select(table.columns).sample(len(table) // 100, seed=0)
    calls = (model.recommend, [], 3), (model.recommend_for, [visitor], 50), (model.update, [newer], 3)
    times = [timed(call, *given, repeats=repeats)[1] for call, given, repeats in calls]
    return [model.summary().rank, split.rmse(model), seconds, *times]


def apart(folder: Path, source: Path) -> list[float]:
    command = [sys.executable, __file__, folder, source, "--measure"]
    return json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(source)}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("other", type=Path, help="the src folder of another checkout")
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measured(arguments.folder)))
        return
    sources = {"this": Path(pmfkit.__file__).parents[1], "other": arguments.other}
    table = Table("set", "version", "rank", "RMSE", "the fit", "all lists", "a visitor's list", "a 1% update")
    for folder in sorted(path.parent for path in arguments.folder.glob("*/train.csv")):
        turns = [{name: apart(folder, source) for name, source in sources.items()} for _ in range(TURNS)]
        for name in sources:
            rank, rmse, *times = map(min, *(turn[name] for turn in turns), strict=True)
            table.row(folder.name, name, rank, rmse, *map(duration, times))


if __name__ == "__main__":
    main()
