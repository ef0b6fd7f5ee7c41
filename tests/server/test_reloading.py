import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import httpx2
import pytest
from support import fitted

import pmfkit
from pmfkit.server.live import Live


def settle(live):
    live.refresh()
    live.refresh()
    return live.answers.info.method, live.generation, live.stale


def test_a_bad_or_missing_file_leaves_the_model_in_service_until_a_good_one_comes(model_file):
    told = []
    live = Live(model_file, None, told.append)
    assert settle(live) == ("gibbs", 1, False)
    model_file.write_bytes(model_file.read_bytes()[:-100])
    assert settle(live) == settle(live) == ("gibbs", 1, True)
    assert len(told) == 1
    assert "damaged" in told[0]
    model_file.unlink()
    assert settle(live) == ("gibbs", 1, True)
    fitted("als").save(model_file)
    assert settle(live) == ("als", 2, False)


@pytest.mark.parametrize(
    ("error", "reason"),
    [(AssertionError(), "AssertionError"), (MemoryError(), "MemoryError"), (KeyError(3), "KeyError: 3")],
)
def test_a_model_that_fails_to_warm_up_is_refused_with_a_reason(model_file, monkeypatch, error, reason):
    told = []
    live = Live(model_file, None, told.append)
    fitted("als").save(model_file)
    monkeypatch.setattr(pmfkit.Model, "recommend_for", mock.Mock(side_effect=error))
    assert settle(live) == ("gibbs", 1, True)
    assert told == [f"warning: keeping the model in service: {reason}"]


def test_a_file_that_is_still_growing_is_left_alone(model_file):
    live, content = Live(model_file, None, pytest.fail), model_file.read_bytes()
    for size in 100, 200, 300:
        model_file.write_bytes(content[:size])
        live.refresh()
    assert (live.generation, live.stale) == (1, False)


def test_changed_titles_and_a_turned_link_are_taken_up(model_file, tmp_path):
    link, titles = tmp_path / "current.pmf", tmp_path / "titles.csv"
    link.symlink_to(model_file)
    titles.write_text("item,title\n1,Before\n")
    live = Live(link, titles, lambda _: None)
    titles.write_text("item,title\n1,Afterwards\n")
    assert settle(live) == ("gibbs", 2, False)
    fitted("als").save(tmp_path / "next.pmf")
    link.unlink()
    link.symlink_to(tmp_path / "next.pmf")
    assert settle(live) == ("als", 3, False)
    assert live.answers.search("after", 1)["items"][0]["item"] == "1"


def test_the_command_reads_changed_titles_with_its_flags(running, model_file, tmp_path):
    (titles := tmp_path / "titles.csv").write_text("item,title,title\n1,Heat,Glut\n")
    with (
        running("serve", model_file, "--items", titles, "--title-column", 3) as url,
        httpx2.Client(base_url=url, trust_env=False, timeout=60) as client,
    ):
        assert client.get("/search?q=glut").json()["items"][0]["title"] == "Glut"
        titles.write_text("item,title,title\n1,Heat,Hitze\n")
        while client.get("/health").json() == {"status": "ready", "generation": 1, "stale": False}:
            time.sleep(0.1)
        assert client.get("/search?q=hitze").json()["items"][0]["title"] == "Hitze"


@pytest.mark.parametrize("model", ["missing.pmf", 7])
def test_there_must_be_a_model_to_start_with(model):
    with pytest.raises(pmfkit.PmfkitError, match=r"cannot read|takes a fitted model"):
        Live(model, None, pytest.fail)


def test_a_running_server_swaps_models_without_dropping_a_request(running, model_file):
    old, new = (fitted(name).recommend(1, by="rating")["score"][0] for name in ("gibbs", "als"))
    started = threading.Barrier(5, timeout=60)

    def ask(url):
        with httpx2.Client(base_url=url, trust_env=False, timeout=60) as client:
            scores = []
            while new not in scores[-1:] and len(scores) < 30_000:
                scores.append(client.get("/recommend?user=1&by=rating").raise_for_status().json()["items"][0]["score"])
                if len(scores) == 1:
                    started.wait()
            return set(scores)

    with running("serve", model_file) as url, ThreadPoolExecutor(4) as pool:
        seen = pool.map(ask, [url] * 4)
        started.wait()
        fitted("als").save(model_file)
        assert list(seen) == [{old, new}] * 4
        assert httpx2.get(f"{url}/health", trust_env=False).json() == {
            "status": "ready",
            "generation": 2,
            "stale": False,
        }
