"""`fit`: the one training loop, for every method and back end."""

import dataclasses
from typing import Any

from pmfkit import checks
from pmfkit.backends.cpu import CpuBackend
from pmfkit.data import read_ratings
from pmfkit.errors import PmfkitError, warn
from pmfkit.methods.gibbs import GibbsRun
from pmfkit.methods.options import Gibbs, Method
from pmfkit.methods.point import PointRun
from pmfkit.model import Model
from pmfkit.model.fitted import Fitted, Training
from pmfkit.model.summary import notes
from pmfkit.progress import Callback, reporter
from pmfkit.scale import Bounds, Scale, levels_of
from pmfkit.threads import serial_blas, thread_count


def fit(
    ratings: Any,
    method: Method | None = None,
    *,
    scale: Bounds = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | Callback = False,
) -> Model:
    """Fit a model to whatever `read_ratings` takes. It warns if it has not converged.

    Args:
        method: `Gibbs()` by default.
        scale: The lowest and highest possible rating, or "unbounded". By default, the range of the data.
        seed: The same seed gives the same model, on any number of threads.
        threads: By default, as many as the process may use.
        progress: True for a bar on standard error, or a function to call with each `Step`.
    """
    method = Gibbs() if method is None else method
    if not isinstance(method, Method):
        raise PmfkitError(f"method must be Gibbs(), ALS() or SGD(), not {method!r}")
    seed, threads = checks.whole_number("seed", seed, 0), thread_count(threads)
    ratings = read_ratings(ratings)
    if not len(ratings):
        raise PmfkitError("there are no ratings to fit")
    units = Scale.of(ratings.values, scale, centered=isinstance(method, Gibbs) or method.biases)
    with reporter(progress) as report, serial_blas():
        backend = CpuBackend(dataclasses.replace(ratings.by_user, values=units.standardized(ratings.values)), threads)
        run = GibbsRun(method, backend, units, seed) if isinstance(method, Gibbs) else PointRun(method, backend, units, levels_of(ratings.values) if getattr(method, "loss", "") == "hinge" else None, seed)
        history = []
        while not run.state.finished:
            history.append(run.step())
            report(history[-1])
        fitted = Fitted(ratings, units, run.result(), Training(method, seed, tuple(history), run.doubt()))
    for note in notes(fitted):
        warn(note)
    return Model(fitted)
