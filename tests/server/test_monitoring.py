"""Metrics, traces and /info, in one process and in several."""

import os
import re
import subprocess
import sys
import time
from datetime import datetime

import httpx2
import psutil
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from opentelemetry import trace
from prometheus_client.parser import text_string_to_metric_families
from support import fitted

import pmfkit
from pmfkit.server import create_app, schemas, serve

LOCAL = "http://localhost"
SECRET = "someone-private"


def samples(response):
    families = text_string_to_metric_families(response.text)
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_count_every_request_and_hold_no_id():
    client = TestClient(create_app(fitted("gibbs")), base_url=LOCAL)
    for path in f"/recommend?user={SECRET}", "/recommend?user=1", f"/recommend?{SECRET}=1", f"/users/{SECRET}":
        client.get(path)
    client.get("/info", headers={"Host": SECRET})
    client.post("/predict", json={"users": [SECRET], "items": [1]})
    client.post("/predict", content=b" " * (schemas.MAX_BODY_BYTES + 1))
    found = samples(response := client.get("/metrics"))
    assert {key[1:]: value for key, value in found.items() if key[0] == "pmfkit_requests_total"} == {
        ("/recommend", "200"): 2,
        ("/recommend", "422"): 1,
        ("other", "404"): 1,
        ("/info", "403"): 1,
        ("/predict", "200"): 1,
        ("/predict", "413"): 1,
    }
    assert found["pmfkit_request_duration_seconds_count", "/recommend"] == 3
    assert (found[("pmfkit_model_generation",)], found[("pmfkit_model_stale",)]) == (1, 0)
    assert SECRET not in response.text


def test_a_request_that_crashes_is_counted(monkeypatch):
    client = TestClient(create_app(fitted("gibbs")), base_url=LOCAL, raise_server_exceptions=False)
    monkeypatch.setattr(pmfkit.Model, "recommend", lambda *_, **__: 1 / 0)
    assert client.get("/recommend?user=1").status_code == 500
    assert samples(client.get("/metrics"))["pmfkit_requests_total", "/recommend", "500"] == 1


def test_a_process_that_traces_gets_no_user_id(monkeypatch):
    spans = []

    class Recorder(trace.NoOpTracer, trace.TracerProvider):
        def get_tracer(self, *_, **__):
            return self

        def start_span(self, *arguments, **options):
            spans.append(options)
            return super().start_span(*arguments, **options)

    monkeypatch.setattr(trace, "get_tracer_provider", Recorder)
    TestClient(create_app(fitted("gibbs")), base_url=LOCAL).get(f"/recommend?user={SECRET}").raise_for_status()
    assert SECRET not in str(spans)
    TestClient(FastAPI()).get(f"/recommend?user={SECRET}")
    assert SECRET in str(spans)


def test_info_and_every_answer_say_which_model_it_is(model_file):
    client, model = TestClient(create_app(model_file), base_url=LOCAL), pmfkit.load(model_file)
    info = schemas.Info.model_validate_json(client.get("/info").content, strict=True, extra="forbid")
    assert (info.checksum, info.fitted_at) == (model.checksum, model.summary().fitted_at)
    assert info.version == pmfkit.__version__
    for path in "/info", "/recommend?user=1", "/search", "/similar?item=nothing":
        assert client.get(path).headers["pmfkit-model"] == model.checksum
    fitted_at = samples(client.get("/metrics"))[("pmfkit_model_fitted_timestamp_seconds",)]
    assert fitted_at == pytest.approx(datetime.fromisoformat(info.fitted_at).timestamp(), abs=1)


def test_workers_share_the_port_the_counts_and_a_new_model(model_file, tmp_path_factory):
    temporary = tmp_path_factory.mktemp("t")  # Short, since a socket's path has about 100 characters at most.
    script = "import sys, pmfkit.server as s; s.serve(sys.argv[1], port=0, workers=2, notify=lambda text: print(text))"
    command = [sys.executable, "-uc", script, model_file]
    environment = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment) as run:
        try:
            url = re.match(r"Ready at (\S+)", run.stdout.readline())[1]
            workers, deadline = [], time.monotonic() + 60
            while len(workers) < 2:
                assert time.monotonic() < deadline
                time.sleep(0.05)
                workers = [child for child in psutil.Process(run.pid).children() if child.net_connections()]
            # Each request is on a new connection, so that both workers count and both are asked for the sum.
            with httpx2.Client(base_url=url, trust_env=False, timeout=30, headers={"Connection": "close"}) as client:
                for count in range(1, 21):
                    client.get("/recommend?user=1")
                    assert samples(client.get("/metrics"))["pmfkit_requests_total", "/recommend", "200"] == count
            fitted("als").save(model_file)
            assert [run.stdout.readline() for _ in workers] == ["Took up the changed files: generation 2\n"] * 2
        finally:
            run.terminate()
        assert run.stdout.read() == ""
    assert not any(worker.is_running() for worker in workers)
    assert list(temporary.iterdir()) == []


@pytest.mark.parametrize("workers", [0, 1.5, True, 1000])
def test_the_number_of_workers_is_checked(workers):
    with pytest.raises(pmfkit.PmfkitError, match="workers must be"):
        serve(fitted("gibbs"), port=0, workers=workers)
