"""Other CPUs, other ways to install, and other numbers of cores."""

import os
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest
import threadpoolctl
from numba.core.codegen import get_host_cpu_features
from support import METHODS, fitted, predictions, stars

import pmfkit
from pmfkit.inference import memory

TARGETS = {
    "generic": ("generic", "", 8 if platform.machine().lower() in ("arm64", "aarch64") else 4),
    "avx2": ("haswell", "+avx,+avx2,+fma,+f16c,+bmi,+bmi2", 8),
}


def python(*arguments, **variables):
    result = subprocess.run([sys.executable, *arguments], env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


@pytest.mark.parametrize("target", TARGETS)
def test_kernels_pass_their_oracles_on_another_cpu(target):
    if target == "avx2" and "+avx2" not in get_host_cpu_features():
        pytest.skip("this CPU cannot run AVX2")
    name, features, width = TARGETS[target]
    variables = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    assert python("-c", "from pmfkit.kernels.simd import WIDTH; print(WIDTH)", **variables) == str(width)
    assert "passed" in python("-m", "pytest", "-q", str(Path(__file__).parent / "kernels"), **variables)


def test_runs_where_nothing_can_be_cached(tmp_path):
    """A file where each cache folder would go stops root too, which permissions do not."""
    package = shutil.copytree(Path(pmfkit.__file__).parent, tmp_path / "pmfkit", ignore=lambda *_: ["__pycache__"])
    for path in package / "kernels" / "__pycache__", tmp_path / "home":
        path.touch()
    code = "import pmfkit; matrix = pmfkit.read_ratings([(1, 1, 5), (2, 1, 3)]).by_user\n"
    code += "print(pmfkit.__file__, matrix.transposed().values)"
    home = str(tmp_path / "home")
    variables = {"PYTHONPATH": str(tmp_path), "HOME": home, "XDG_CACHE_HOME": home, "NUMBA_CACHE_DIR": "", "PATH": ""}
    assert python("-c", code, **variables) == f"{package / '__init__.py'} [5. 3.]"


@pytest.fixture
def answer(tmp_path):
    """Run a kernel that returns `value`, in a package of its own. It gives the answer and the count of cache hits."""
    shutil.copy(Path(pmfkit.__file__).parent / "kernels" / "jit.py", tmp_path)
    (tmp_path / "caller.py").write_text("import callee, jit\n@jit.kernel\ndef answer(): return callee.value()")

    def run(value, first=""):
        (tmp_path / "callee.py").write_text(f"import jit\n@jit.subroutine\ndef value(): return {value}")
        code = f"{first}\nfrom caller import answer; print(answer(), answer.stats.cache_hits.total())"
        return python("-B", "-c", code, PYTHONPATH=str(tmp_path), NUMBA_CACHE_DIR="")

    return run


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on file sizes")
def test_a_disk_that_fills_after_an_upgrade_leaves_no_old_code_in_use(answer):
    assert answer(1) == "1 0"
    assert answer(2, "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))") == "2 0"
    assert answer(2) == "2 0"


def test_a_truncated_cache_is_a_miss_and_is_mended(answer, tmp_path):
    assert answer(1) == "1 0"
    for path in (tmp_path / "__pycache__").iterdir():
        os.truncate(path, 40)
    assert [answer(1), answer(1)] == ["1 0", "1 1"]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_default_threads_are_those_that_the_process_may_use():
    code = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
    code += "import pmfkit.threads as t; print(t.thread_count(None))"
    assert python("-c", code) == "1"


def test_help_imports_nothing_heavy():
    code = "import sys; from pmfkit.cli import run; run(['--help'])\n"
    code += "print({'numpy', 'numba', 'polars'} & set(sys.modules))"
    assert python("-c", code).endswith("set()")


def blas_limits():
    return {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}


@pytest.mark.parametrize("on_a_thread", [False, True])
def test_a_fit_keeps_blas_serial_inside_the_callers_own_limit(on_a_thread):
    """BLAS's threads spin as they wait, and would take the cores from the kernels."""

    def fit():
        pmfkit.fit(stars()[0], METHODS["textbook"], progress=lambda step: seen.update(blas_limits()))

    seen, before = set(), blas_limits()
    with threadpoolctl.threadpool_limits(4), ThreadPoolExecutor(1) as pool:
        limited = blas_limits()  # CVXPY's solver brings a BLAS that has no threads.
        pool.submit(fit).result() if on_a_thread else fit()
        assert (seen, blas_limits(), max(limited)) == ({1}, limited, 4)
    assert blas_limits() == before


@pytest.mark.parametrize(
    ("groups", "limit_file"),
    [
        ("0::/", "memory.max"),
        ("0::/system.slice/nightly.service", "system.slice/nightly.service/memory.max"),
        ("0::/slurmstepd.scope/job_7/step_0/user/task_0", "slurmstepd.scope/job_7/memory.max"),
        ("5:cpu:/\n4:memory:/slurm/uid_1/job_7/step_0", "memory/slurm/uid_1/job_7/memory.limit_in_bytes"),
        ("4:memory:/docker/seen-only-by-the-host", "memory/memory.limit_in_bytes"),
    ],
)
def test_the_memory_limit_of_a_container_a_service_or_a_job_counts(tmp_path, monkeypatch, groups, limit_file):
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    (tmp_path / "own").write_text(groups + "\n")
    (tmp_path / limit_file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / limit_file).write_text("max\n")
    assert memory.available() > 10**8
    (tmp_path / limit_file).write_text(f"{psutil.Process().memory_info().rss + 10**7}\n")
    assert memory.available() == pytest.approx(10**7, abs=5e6)


def test_a_large_fit_runs_where_swap_cannot_be_measured(monkeypatch):
    """As on Windows with its performance counters off. What memory is free still counts."""
    expected = predictions(fitted("textbook"), stars()[1])
    monkeypatch.setattr(psutil, "swap_memory", mock.Mock(side_effect=RuntimeError("PdhAddEnglishCounterW failed")))
    monkeypatch.setattr(memory, "_SURELY_FITS", 0)
    np.testing.assert_array_equal(predictions(pmfkit.fit(stars()[0], METHODS["textbook"]), stars()[1]), expected)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: mock.Mock(available=1000))
    with pytest.raises(pmfkit.PmfkitError, match="GB is free"):
        pmfkit.fit(stars()[0], METHODS["textbook"])


def test_fits_on_several_threads_at_once_agree_and_restore_blas():
    def limits():
        return {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}

    before = limits()
    with ThreadPoolExecutor(3) as pool:
        models = list(pool.map(lambda name: pmfkit.fit(stars()[0], METHODS[name]), ["gibbs", "als", "sgd"]))
    for name, model in zip(["gibbs", "als", "sgd"], models, strict=True):
        np.testing.assert_array_equal(predictions(model, stars()[1]), predictions(fitted(name), stars()[1]))
    assert limits().items() >= before.items()
