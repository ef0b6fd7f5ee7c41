"""Other CPUs, other ways to install, and other numbers of cores."""

import os
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl
from numba.core.codegen import get_host_cpu_features
from support import METHODS, fitted, predictions, stars

import pmfkit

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


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_default_threads_are_those_that_the_process_may_use():
    code = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
    code += "import pmfkit.threads as t; print(t.thread_count(None))"
    assert python("-c", code) == "1"


def test_help_imports_nothing_heavy():
    code = "import sys; from pmfkit.cli import run; run(['--help'])\n"
    code += "print({'numpy', 'numba', 'polars'} & set(sys.modules))"
    assert python("-c", code).endswith("set()")


def test_fits_on_several_threads_at_once_agree_and_restore_blas():
    def limits():
        return {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}

    before = limits()
    with ThreadPoolExecutor(3) as pool:
        models = list(pool.map(lambda name: pmfkit.fit(stars()[0], METHODS[name]), ["gibbs", "als", "sgd"]))
    for name, model in zip(["gibbs", "als", "sgd"], models, strict=True):
        np.testing.assert_array_equal(predictions(model, stars()[1]), predictions(fitted(name), stars()[1]))
    assert limits().items() >= before.items()
