"""These tests run on an NVIDIA GPU if there is one and the `cuda` extra is installed, and on a stand-in if not."""

import importlib
import sys
import types

import pretend_gpu
import pytest

import pmfkit


def has_gpu():
    try:
        importlib.import_module("pmfkit.gpu").check(None)
    except pmfkit.PmfkitError:
        return False
    return True


def forget_gpu_modules():
    for name in list(sys.modules):
        if name.startswith(("pmfkit.gpu", "pmfkit.kernels.cuda", "pmfkit.backends.cuda")):
            parent, _, own = name.rpartition(".")
            del sys.modules[name]
            if parent in sys.modules:
                vars(sys.modules[parent]).pop(own, None)


@pytest.fixture(scope="module")
def gpu():
    """The GPU's modules. On the stand-in, kernels run as they are written, which is very slow."""
    with pytest.MonkeyPatch.context() as patch:
        if not (is_real := has_gpu()):
            forget_gpu_modules()
            for name, module in pretend_gpu.modules().items():
                patch.setitem(sys.modules, name, module)
        importlib.import_module("pmfkit.gpu")
        yield types.SimpleNamespace(
            is_real=is_real,
            cupy=sys.modules["cupy"],
            backend=sys.modules["pmfkit.backends.cuda.backend"],
            latents=sys.modules["pmfkit.backends.cuda.latents"],
            rows=sys.modules["pmfkit.kernels.cuda.rows"],
            pairs=sys.modules["pmfkit.kernels.cuda.pairs"],
        )
    if not is_real:
        forget_gpu_modules()


@pytest.fixture
def quick_gpu(gpu, monkeypatch):
    """For many rows. The stand-in has formulas in place of the kernels."""
    if not gpu.is_real:
        monkeypatch.setattr(gpu.rows, "solve_rows", pretend_gpu.solve_rows)
        monkeypatch.setattr(gpu.pairs, "launch", pretend_gpu.launch_scores)
    return gpu
