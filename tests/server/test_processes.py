"""How the server and its workers start, die and stop."""

import re
import signal
import socket
import time

import httpx2
import psutil
import pytest

WORKERS = """
    import os, sys, time
    import pmfkit.cli, pmfkit.server.live

    def load(path, real=pmfkit.load):
        if os.path.exists(f"{path}.seconds"):  # A large model is slow to load, and slow to prove damaged.
            print("loading")
            time.sleep(float(open(f"{path}.seconds").read()))
        return real(path)

    if __name__ == "__main__":
        sys.exit(pmfkit.cli.run(["serve", sys.argv[1], "--port", "0", "--workers", "2"]))
    pmfkit.server.live.load = load
"""


def ready(server):
    return re.match(r"Ready at (\S+)", server.stdout.readline())[1]


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def both_workers(server, but=None):
    def listening():
        children = [child for child in psutil.Process(server.pid).children() if child != but]
        workers = [child for child in children if child.net_connections()]
        return workers if len(workers) == 2 else None

    return eventually(listening)


def test_workers_import_nothing_from_the_current_folder(scripted, model_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module in "csv", "html", "polars":
        (tmp_path / f"{module}.py").write_text("open('imported', 'w')")
    with scripted(WORKERS, model_file) as server:
        assert httpx2.get(f"{ready(server)}/health", trust_env=False, timeout=30).status_code == 200
    assert not (tmp_path / "imported").exists()


def test_a_worker_that_dies_is_replaced(scripted, model_file):
    with scripted(WORKERS, model_file) as server:
        url = ready(server)
        (dead := both_workers(server)[0]).kill()
        both_workers(server, but=dead)
        assert httpx2.get(f"{url}/recommend?user=1", trust_env=False, timeout=30).status_code == 200
        server.terminate()
        assert server.wait(60) == 0


@pytest.mark.parametrize(("deaths", "seconds"), [(2, 0), (1, 6)])
def test_the_server_exits_if_a_dead_worker_cannot_be_replaced(scripted, model_file, deaths, seconds):
    with scripted(WORKERS, model_file) as server:
        ready(server)
        workers = both_workers(server)
        model_file.write_bytes(model_file.read_bytes()[:-100])
        model_file.with_suffix(".pmf.seconds").write_text(str(seconds))
        for worker in workers[:deaths]:
            worker.kill()
        assert server.wait(90) == 1
        assert re.search("error: a worker could not start: .*damaged", output := server.stdout.read())
        assert "Traceback" not in output


def test_workers_end_with_a_parent_that_is_killed(scripted, model_file):
    with scripted(WORKERS, model_file) as server:
        port = httpx2.URL(ready(server)).port
        both_workers(server)
        server.kill()
        server.communicate(timeout=30)  # The output ends when the last process that shares it does.

        def closed():
            with socket.socket() as client:
                return client.connect_ex(("127.0.0.1", port)) != 0

        assert eventually(closed)


def test_a_server_that_is_starting_stops_without_waiting_for_its_workers(scripted, model_file):
    model_file.with_suffix(".pmf.seconds").write_text("600")
    patient = "\n    import pmfkit.server.running as running; running.STOP_SECONDS = 600" + WORKERS
    with scripted(patient, model_file) as server:
        assert server.stdout.readline().startswith("loading")
        server.terminate()
        assert server.communicate(timeout=30)[0].replace("loading", "").strip() == ""
        assert server.returncode == 0


def test_a_stalled_client_does_not_keep_the_server_from_stopping(scripted, model_file):
    script = "import sys, pmfkit.server.running as r; r.STOP_SECONDS = 1; r.serve(sys.argv[1], port=0, notify=print)"
    with scripted(script, model_file) as server:
        url = ready(server)
        with socket.create_connection(("127.0.0.1", httpx2.URL(url).port)) as stalled:
            stalled.sendall(b"GET /health HTTP/1.1\r\n")
            httpx2.get(f"{url}/health", trust_env=False, timeout=30)  # By now the first has been read.
            server.terminate()
            assert (server.communicate(timeout=30)[0], server.returncode) == ("", 0)


def test_a_script_that_starts_workers_is_told_of_the_guard_that_it_lacks(scripted, model_file):
    script = """
        import sys, time, pmfkit.server

        if __name__ != "__main__":  # Granian's own check sees only the failures that take under six seconds.
            time.sleep(6)
        pmfkit.server.serve(sys.argv[1], port=0, workers=2)
    """
    with scripted(script, model_file) as server:
        assert "needs `if __name__ == '__main__':`" in server.stdout.read().splitlines()[-1]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_script_with_no_guard_serves_a_model_and_then_goes_on_as_it_was(scripted, model_file, tmp_path, number):
    script = """
        import logging, os, signal, sys, time, pmfkit.server

        def slow(*given, real=pmfkit.Model.similar_items):
            if given[2] == 7:
                os.kill(os.getpid(), int(sys.argv[3]))
                time.sleep(1)
            return real(*given)

        pmfkit.Model.similar_items = slow
        logging.basicConfig(filename=sys.argv[2], filemode="w", format="%(message)s")
        state = lambda: (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM), sys.getswitchinterval())
        before = state()
        pmfkit.server.serve(pmfkit.load(sys.argv[1]), host="localhost", port=0, notify=print)
        logging.warning("as it was: %s", state() == before)
    """
    with scripted(script, model_file, tmp_path / "log", int(number)) as server:
        under_way = httpx2.get(f"{ready(server)}/similar?item=1&n=7", trust_env=False, timeout=30)
        assert len(under_way.json()["items"]) == 7
        assert (server.stdout.read(), server.wait()) == ("", 0)
    assert (tmp_path / "log").read_text() == "as it was: True\n"
