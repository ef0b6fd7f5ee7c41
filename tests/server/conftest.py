import contextlib
import os
import re
import signal
import subprocess
import sys
import textwrap
import threading

import numpy as np
import polars as pl
import pytest
from support import METHODS, fitted, stars

import pmfkit


@pytest.fixture(scope="session")
def clicks():
    return pmfkit.fit(stars()[0], pmfkit.Implicit(rank=8))


@pytest.fixture(scope="session")
def timely():
    """A model in which order matters: each user works up through a stretch of the items."""
    rng = np.random.default_rng(0)
    user, step = np.divmod(np.arange(500 * 12), 12)
    item = (rng.integers(150, size=500)[user] + 2 * step + rng.integers(2, size=len(user))) % 150
    time = 1_700_000_000 + rng.integers(10**6, size=500)[user] + 10**5 * step
    table = pl.DataFrame({"user": user, "item": item, "rating": rng.integers(1, 6, len(user)), "time": time})
    return pmfkit.fit(table, METHODS["gibbs"])


@pytest.fixture(scope="session")
def titles():
    items = stars()[0].items.values
    return pl.DataFrame({"item": items, "title": [f"Film {item}" for item in items]})


@pytest.fixture
def model_file(tmp_path):
    fitted("gibbs").save(tmp_path / "model.pmf")
    return tmp_path / "model.pmf"


@pytest.fixture(scope="session")
def running():
    """Runs a command on a free loopback port, and gives its address. No real browser is opened."""

    @contextlib.contextmanager
    def run(*arguments, token=""):
        command = [sys.executable, "-m", "pmfkit", *map(str, arguments), "--port", "0"]
        environment = os.environ | {"PMFKIT_TOKEN": token, "BROWSER": f"{sys.executable} -c pass %s"}
        streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, env=environment, encoding="utf-8", **streams) as process:
            try:
                ready = next(filter(None, (re.search(r"Ready at (\S+)", line) for line in process.stderr)), None)
                assert ready, "the server ended before it was ready"
                yield ready[1]
            finally:
                process.terminate()
            assert "Traceback" not in process.stderr.read()

    return run


@pytest.fixture(scope="session")
def scripted(tmp_path_factory):
    """Runs a script, with all its output on `stdout`. Its processes are killed at the end, or in two minutes."""

    @contextlib.contextmanager
    def run(code, *arguments):
        (script := tmp_path_factory.mktemp("script") / "script.py").write_text(textwrap.dedent(code))
        command = [sys.executable, "-u", script, *map(str, arguments)]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, text=True, start_new_session=True, **streams) as process:

            def kill():
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

            (deadline := threading.Timer(120, kill)).start()
            try:
                yield process
                assert deadline.is_alive(), "the script had to be killed"
            finally:
                deadline.cancel()
                kill()

    return run
