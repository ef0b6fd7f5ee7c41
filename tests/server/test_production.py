"""The steps of docs/guides/production.md, in order, against a real server."""

import contextlib
import shlex
import time
from pathlib import Path

import httpx2
import pytest
from support import code_blocks

import pmfkit
from pmfkit.cli import run

GUIDE = Path(__file__).parents[2] / "docs" / "guides" / "production.md"


@pytest.mark.filterwarnings("ignore::pmfkit.PmfkitWarning")
def test_an_event_log_becomes_a_served_model_that_follows_its_nightly_updates(running, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, address = {}, None
    with contextlib.ExitStack() as server:
        for language, code in code_blocks(GUIDE):
            if language == "python":
                exec(code, names)
            for words in map(shlex.split, code.splitlines() if language == "sh" else []):
                if words[1] != "serve":
                    assert run(words[1:]) == 0, words
                    continue
                address = server.enter_context(running(*words[1:]))
                assert httpx2.get(f"{address}/recommend?user=7").json()["known_user"]

        model, deadline = pmfkit.load("shop.pmf"), time.monotonic() + 60
        while httpx2.get(f"{address}/info").json()["checksum"] != model.checksum:
            assert time.monotonic() < deadline
            time.sleep(0.1)
        assert len(model.ratings) > 14_000
        assert not httpx2.get(f"{address}/recommend?user=7").json()["known_user"]
        served = [row["item"] for row in httpx2.get(f"{address}/recommend?user=1").json()["items"]]
        assert served == [str(item) for item in model.recommend(1)["item"]]
