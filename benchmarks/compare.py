"""pmfkit and its peers side by side, on a folder with a train.csv and a test.csv in each subfolder."""

import argparse
import functools
import tempfile
from pathlib import Path

import peers
from common import Split, Table, duration, fit, splits, time_to_reach, warm_up

import pmfkit

PLAIN = {"biases": False, "user_noise": False, "item_noise": False, "exposure_features": False}
OURS = {
    "pmfkit, default, with no times": pmfkit.Gibbs(time_effects=False),
    "pmfkit, plain Bayesian PMF, 200 sweeps": pmfkit.Gibbs(sweeps=200, **PLAIN),
    "pmfkit `ALS()`": pmfkit.ALS(),
    "pmfkit `SGD()`": pmfkit.SGD(),
    "pmfkit `ALS(nonnegative=True)`": pmfkit.ALS(nonnegative=True),
}
PEERS = {
    "myFM SVD++": functools.partial(peers.myfm, implicit=True),
    "SMURFF": peers.smurff,
    "cmfrec": peers.cmfrec,
    "LensKit": functools.partial(peers.lenskit, embedding_size=32, epochs=10),
    "Surprise": peers.surprise,
    "Surprise NMF": functools.partial(peers.surprise, name="NMF"),
}


def reloaded(model: pmfkit.Model) -> pmfkit.Model:
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model.pmf"))
        return pmfkit.load(Path(folder, "model.pmf"))


def race(split: Split, name: str, rmse: float, seconds: float, table: Table) -> None:
    """Ever longer runs, until one is as accurate as the peer. SMURFF has no features, so try without too."""
    lengths = [8, 10, 12, 14, 16, 18, 20, 22, 25, 30, 40, 60, 100]
    options = [{}, {"exposure_features": False}] if name == "SMURFF" else [{}]
    results = [
        time_to_reach(split, rmse, (pmfkit.Gibbs(sweeps=n, time_effects=False, **own) for n in lengths))
        for own in options
    ]
    if reached := [result for result in results if result[0]]:
        method, ours = min(reached, key=lambda result: result[1])
        how = f"{method.sweeps} sweeps" + ", no features" * (not method.exposure_features)
        table.row(split.name, name, rmse, duration(seconds), f"{duration(ours)} ({how})", f"{seconds / ours:.0f}×")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+", default=[], help="only these subfolders")
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=PEERS)
    parser.add_argument("--libmf", type=Path, help="an installed LIBMF shared library")
    arguments = parser.parse_args()
    sets, others = splits(arguments.folder, arguments.sets), {name: PEERS[name] for name in arguments.peers}
    if arguments.libmf:
        others["LIBMF"] = peers.Libmf(arguments.libmf)
    warm_up()

    table, scores, results = Table("RMSE, time to fit", *(split.name for split in sets)), [], {}
    for name, method in OURS.items():
        fits = [fit(split, method, repeats=2) for split in sets]
        found = [pmfkit.evaluate(reloaded(model), split.test) for (model, _), split in zip(fits, sets, strict=True)]
        table.row(name, *(f"{e.rmse:.4f}, {duration(seconds)}" for e, (_, seconds) in zip(found, fits, strict=True)))
        scores = scores or found
    for name, peer in others.items():
        results[name] = [(split.rmse(found), seconds) for split in sets for found, seconds in [peer(split)]]
        table.row(name, *(f"{rmse:.4f}, {duration(seconds)}" for rmse, seconds in results[name]))

    table = Table("pmfkit, default", *(split.name for split in sets))
    for name in "coverage", "log_loss", "ndcg", "popularity_ndcg", "bias_rmse":
        table.row(name, *(getattr(found, name) for found in scores))

    table = Table("set", "peer", "its RMSE", "its time", "pmfkit's time to that RMSE", "sooner")
    for name in sorted(results.keys() & {"myFM SVD++", "SMURFF"}):
        for split, (rmse, seconds) in zip(sets, results[name], strict=True):
            race(split, name, rmse, seconds, table)


if __name__ == "__main__":
    main()
