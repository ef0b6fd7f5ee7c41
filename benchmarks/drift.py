"""What the time terms gain and cost, and myFM with and without features of time."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from common import THREADS, Split, Table, duration, fit, fit_with_ranker, splits, timed

import pmfkit

DAY = 86_400


def figures(split: Split, model: pmfkit.Model, times: Any) -> str:
    found, truth = model.predict(split.table["user"], split.table["item"], times=times), split.table["rating"]
    return f"{split.rmse(found['prediction']):.4f}, {truth.is_between(found['low'], found['high']).mean():.1%}"


def shuffled(split: Split) -> Split:
    rng = np.random.default_rng(0)
    parts = (
        part.with_times_converted(lambda times: times[rng.permutation(len(times))])
        for part in (split.train, split.test)
    )
    return Split(split.name, *parts)


def one_hot(keys: np.ndarray, count: int) -> scipy.sparse.csr_matrix:
    """A key that the first `count` lack gets no column."""
    known = np.unique(keys[:count])
    places = known.searchsorted(keys).clip(max=len(known) - 1)
    cells = (known[places] == keys).astype(np.float64), (np.arange(len(keys)), places)
    return scipy.sparse.csr_matrix(cells, (len(keys), len(known)))


def myfm_row(split: Split) -> list[str]:
    """Its "SVD++" blocks, alone, with the day as in its own timeSVD++ example, and with each user's day too."""
    from peers import myfm

    count, days = len(split.train), np.concatenate([split.train.times, split.test.times]) // DAY
    users = np.concatenate([split.train.user_index, split.pairs[0]]).astype(np.int64)
    day, session = one_hot(days, count), one_hot(users * (days.max() + 1) + days, count)
    results = (myfm(split, True, features) for features in ([], [day], [day, session]))
    return [f"{split.rmse(predictions):.4f}, {duration(seconds)}" for predictions, seconds in results]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+", default=[])
    parser.add_argument("--repeats", type=int, default=3, help="of each timed fit")
    parser.add_argument("--myfm", action="store_true")
    arguments = parser.parse_args()
    sets = [s for s in splits(arguments.folder, arguments.sets) if s.train.times is not None and not s.train.implicit]
    pmfkit.fit(sets[0].train, pmfkit.Gibbs(sweeps=12), threads=THREADS)  # Kernels load.
    table = Table(
        "RMSE, coverage", "terms off", "at the test times", "with no time", "times shuffled", "fit, off", "on"
    )
    for split in sets:
        off, off_seconds = timed(
            fit_with_ranker, split.train, pmfkit.Gibbs(time_effects=False), threads=THREADS, repeats=arguments.repeats
        )
        (model, seconds), mixed = fit(split, repeats=arguments.repeats), shuffled(split)
        cells = [figures(split, off, None), figures(split, model, split.table["time"]), figures(split, model, None)]
        cells.append(figures(mixed, fit(mixed)[0], mixed.table["time"]))
        table.row(split.name, *cells, duration(off_seconds), duration(seconds))
    if arguments.myfm:
        table = Table("myFM: RMSE, time to fit", "no times", "day", "day, and user's day")
        for split in sets:
            table.row(split.name, *myfm_row(split))


if __name__ == "__main__":
    main()
