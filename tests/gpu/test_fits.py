"""Whole fits on the GPU, against the CPU's."""

import functools
import gc
import subprocess
import sys

import numpy as np
import polars as pl
import pretend_gpu
import pytest
from support import BASE, METHODS, predictions, quietly, rmse

import pmfkit
from pmfkit import ALS, SGD, Gibbs, Implicit, PmfkitError
from pmfkit.cli import run

pytestmark = pytest.mark.usefixtures("quick_gpu")

BRIEF = Gibbs(rank=3, sweeps=30, exposure_features=False)
SUPPORTED = {
    "default": Gibbs(),
    "chains": Gibbs(rank=3, sweeps=40, chains=2, exposure_features=False),
    "continuous": Gibbs(rank=3, sweeps=60, censoring=True, heavy_tails=True, exposure_features=False),
    "biases": ALS(rank=0),
} | {name: METHODS[name] for name in ("plain", "ordinal", "als", "textbook", "per-rating", "diagonal", "ard")}


@functools.cache
def stars():
    ratings = pmfkit.datasets.simulate(100, 50, 3500, rank=2, signal_std=0.9, mean=3.2, stars=True).ratings
    return pmfkit.split(ratings, test=0.3)


def fit(*arguments, **options):
    return quietly(pmfkit.fit, *arguments, backend="cuda", **options)


@pytest.mark.parametrize("name", SUPPORTED)
def test_a_fit_is_as_accurate_as_the_cpus_and_saves_an_ordinary_file(name, tmp_path):
    (train, test), method = stars(), SUPPORTED[name]
    model, wanted = fit(train, method), quietly(pmfkit.fit, train, method)
    # A sampler's random numbers differ, and on so few ratings that moves the error by up to 1%.
    # ALS solves rows exactly there and inexactly here, so its search may stop at the next λ.
    assert rmse(model, test) == pytest.approx(rmse(wanted, test), rel=0.015 if isinstance(method, Gibbs) else 0.005)
    assert model.summary().noise_std == pytest.approx(wanted.summary().noise_std, rel=0.05)
    model.save(tmp_path / "model.pmf")
    np.testing.assert_array_equal(predictions(pmfkit.load(tmp_path / "model.pmf"), test), predictions(model, test))


def test_clicks_give_the_cpus_lists():
    clicks = pmfkit.datasets.simulate(300, 60, 6000).ratings.to_frame().select("user", "item")
    found, wanted = (pmfkit.fit(clicks, backend=backend) for backend in ("cuda", "cpu"))
    lists = [model.recommend(n=5).select("user", "item") for model in (found, wanted)]
    assert len(lists[0].join(lists[1], on=["user", "item"])) > 0.98 * len(lists[1])
    assert len(fit(clicks, start=found).recommend(n=5)) == len(lists[0])


def test_features_weights_times_and_a_start():
    train, test = stars()
    table = train.to_frame().with_columns(weight=1.0 + pl.col("user") % 2, time=pl.int_range(pl.len()) * 10**4)
    options = {"item_features": pl.DataFrame({"item": range(50), "size": np.arange(50) % 7})}
    first, wanted = fit(table, BRIEF, **options), quietly(pmfkit.fit, table, BRIEF, **options)
    for model in first, fit(table, start=first, **options):
        assert rmse(model, test) == pytest.approx(rmse(wanted, test), rel=0.02)


@pytest.mark.parametrize("method", [None, ALS()])
@pytest.mark.parametrize("ratings", [BASE, BASE[:1], [("a", "x", 2), ("b", "x", 2)]])
def test_tiny_data(method, ratings):
    assert np.isfinite(fit(ratings, method).predict(["a"], ["x"])["prediction"][0])


@pytest.mark.parametrize("method", [BRIEF, ALS(rank=3), Implicit(rank=4, sweeps=30)])
def test_a_resumed_fit_is_the_uninterrupted_one(method, tmp_path):
    def interrupt(step):
        if step.sweep == 23:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(stars()[0], method, checkpoint=tmp_path / "state", progress=interrupt)
    with pytest.raises(PmfkitError, match="checkpoint of a fit with other"):
        pmfkit.fit(stars()[0], method, checkpoint=tmp_path / "state")
    seen = []
    fit(stars()[0], method, checkpoint=tmp_path / "state", progress=seen.append).save(tmp_path / "resumed")
    fit(stars()[0], method).save(tmp_path / "whole")
    assert seen[0].sweep == 24
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "whole").read_bytes()


@pytest.mark.parametrize("method", [BRIEF, ALS(rank=3, regularization=5.0, sweeps=30)])
def test_ratings_and_rows_stay_on_the_device_between_sweeps(gpu, method):
    if gpu.is_real:
        pytest.skip("only the stand-in for a GPU counts what is copied")
    crossed = []
    for users in 100, 400:
        totals = []
        ratings = pmfkit.datasets.simulate(users, 50, 10 * users).ratings
        fit(ratings, method, progress=lambda _, totals=totals: totals.append(sum(pretend_gpu.copied.values())))
        crossed.append(np.median(np.diff(totals[-10:])))
    assert crossed[1] - crossed[0] < 4 * 300, "that is a number for each further user"


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (SGD(), "SGD is not supported on the cuda back end"),
        (ALS(prior="laplace"), "ALS with prior='laplace' is not supported"),
        (ALS(prior="nuclear"), "ALS with prior='nuclear' is not supported"),
        (ALS(nonnegative=True), "ALS with nonnegative=True is not supported"),
        (ALS(constrained=True), "ALS with constrained=True is not supported"),
        (Gibbs(rank=129), "a rank of 129 is not supported on the cuda back end: the most is 128"),
    ],
)
def test_what_it_lacks_is_refused_before_the_ratings_are_read(method, message):
    with pytest.raises(PmfkitError, match=message):
        fit("no-such-file.csv", method)


def test_a_missing_or_old_gpu_is_named(gpu, monkeypatch):
    class Device:
        @property
        def compute_capability(self):
            raise gpu.cupy.cuda.runtime.CUDARuntimeError(100)

    monkeypatch.setattr(gpu.cupy.cuda, "Device", Device)
    with pytest.raises(PmfkitError, match="needs an NVIDIA GPU"):
        fit(BASE)
    Device.compute_capability = "61"
    with pytest.raises(PmfkitError, match=r"capability 7\.5 or more, and this one has 6\.1"):
        fit(BASE)


def test_too_little_memory_is_refused_before_training(gpu, monkeypatch):
    monkeypatch.setattr(gpu.backend, "free_memory", lambda: 10**5)
    with pytest.raises(PmfkitError, match=r"needs about .* GB of GPU memory"):
        fit(stars()[0], progress=pytest.fail)


def test_memory_that_runs_out_later_is_a_clear_error_and_is_given_back(gpu):
    gc.collect()

    def fail(_):
        raise gpu.cupy.cuda.memory.OutOfMemoryError(1, 1)

    with pytest.raises(PmfkitError, match="more GPU memory than is free") as kept:
        fit(stars()[0], BRIEF, progress=fail)
    assert kept.value.__traceback__
    assert not [each for each in gc.get_objects() if type(each) is gpu.backend.CudaBackend], "it holds the ratings"


def test_the_command(tmp_path, capsys):
    ratings, model = str(tmp_path / "ratings.csv"), str(tmp_path / "model.pmf")
    stars()[0].to_frame().write_csv(ratings)
    flags = ["--rank", "3", "--sweeps", "30", "--no-exposure-features"]
    assert run(["fit", ratings, "-o", model, "--backend", "cuda", *flags]) == 0
    found, wanted = (predictions(each, stars()[1]) for each in (pmfkit.load(model), fit(ratings, BRIEF)))
    np.testing.assert_array_equal(found, wanted)
    for arguments, message in (
        (["fit", "no-such-file.csv", "-o", model, "--method", "sgd"], "SGD is not supported on the cuda back end"),
        (["fit", ratings, "-o", model, "--workers", "2"], "need --backend ray"),
        (["recommend", model], "--backend cuda is only for fit"),
    ):
        assert run([*arguments, "--backend", "cuda"]) != 0
        assert message in capsys.readouterr().err


def test_without_the_extra_a_model_loads_and_a_fit_says_what_to_install(tmp_path):
    fit(stars()[0], BRIEF).save(tmp_path / "model.pmf")
    script = f"""
import sys
sys.modules["cupy"] = sys.modules["numba_cuda_mlir"] = None
import pmfkit
print(len(pmfkit.load({str(tmp_path / "model.pmf")!r}).recommend(0, 3)))
pmfkit.fit({BASE}, backend="cuda")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert done.stdout == "3\n"
    assert "PmfkitError: this needs cupy, which comes with pmfkit's 'cuda' extra" in done.stderr
