"""Load `pmfkit serve` on loopback: with top-10 requests, with the largest requests, and with idle connections.

    ./run benchmark serving MODEL [--items TITLES] [--requests 32000] [--connections 16] [--only lists|large|idle]
    ./run benchmark serving MODEL --other OTHER/src

lists: Each connection asks for a random known user, and asks again as soon as it has the answer. The server runs on a
copy of MODEL, which is replaced by a damaged file a quarter of the way through, and by a good one half way.
large: 48 clients each repeat one of the costliest legal requests, while another asks /predict for one pair.
idle: 900 connections stay silent, while /health is asked.

With --other, this version and another serve MODEL side by side, and are asked for lists in turns.

The clients share the machine, so the server's own CPU time is given too.
"""

import argparse
import asyncio
import collections
import contextlib
import http.client
import itertools
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

import aiohttp
import numpy as np
import polars as pl
import psutil
import uvloop

import pmfkit
from pmfkit.server import schemas

SOURCE = Path(pmfkit.__file__).parents[1]
JSON = {"Content-Type": "application/json"}
LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)
WARM_UP = 2_000
MOST_SECONDS = 300
TURNS = 16
LARGE_CLIENTS, LARGE_SECONDS = 48, 3
IDLE_CONNECTIONS = 900  # This process may have only 1,024 descriptors.


@dataclass(frozen=True)
class Client:
    """One kept-alive connection. aiohttp takes over twice the CPU time, on cores that the server needs."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    @classmethod
    async def open(cls, url: str) -> Client:
        return cls(*await asyncio.open_connection(*url.removeprefix("http://").split(":")))

    async def get(self, path: str) -> tuple[int, bytes]:
        self.writer.write(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        head = await self.reader.readuntil(b"\r\n\r\n")
        return int(head.split()[1]), await self.reader.readexactly(int(LENGTH.search(head)[1]))


async def ask_for_lists(clients: list[Client], users: pl.Series) -> tuple[list[float], list[str]]:
    """Each request's seconds, and the errors. A connection asks again as soon as it has its answer."""
    paths = iter([f"/recommend?{urlencode({'user': user})}" for user in users])
    seconds, errors = [], []

    async def connection(client: Client) -> None:
        for path in paths:
            start = time.perf_counter()
            status, body = await client.get(path)
            seconds.append(time.perf_counter() - start)
            if status != 200 or b'"position":1,' not in body:
                errors.append(f"status {status}")

    await asyncio.gather(*map(connection, clients))
    return seconds, errors


async def side_by_side(servers: dict[str, tuple[str, psutil.Process]], options: argparse.Namespace) -> None:
    """Short turns, so that whatever else the machine does falls on both versions alike."""
    ids, count = pmfkit.load(options.model).users["user"], options.requests // TURNS
    turns: dict[str, list[tuple[float, float, float, int]]] = {name: [] for name in servers}
    for turn in range(1 + TURNS):
        users = ids.sample(count, with_replacement=True, seed=turn)
        for name, (url, server) in servers.items():
            clients = [await Client.open(url) for _ in range(options.connections)]
            cpu, start = sum(server.cpu_times()[:2]), time.perf_counter()
            seconds, errors = await ask_for_lists(clients, users)
            elapsed, cpu = time.perf_counter() - start, sum(server.cpu_times()[:2]) - cpu
            turns[name].append((count / elapsed, 1e6 * cpu / count, 1e3 * np.percentile(seconds, 99), len(errors)))
            for client in clients:
                client.writer.close()
    measured = {name: np.array(rows[1:]) for name, rows in turns.items()}  # The first turn warms up.
    print(f"{'version':>8} {'lists a second':>15} {'CPU µs a list':>14} {'p99 ms':>7} {'errors':>7}")
    for name, rows in measured.items():
        rate, cpu, p99 = np.median(rows[:, :3], axis=0)
        print(f"{name:>8} {rate:15,.0f} {cpu:14.0f} {p99:7.1f} {rows[:, 3].sum():7.0f}")
    low, middle, high = np.percentile(measured["this"][:, 0] / measured["other"][:, 0], [25, 50, 75])
    print(f"\nThis version gives {middle:.0%} of the other's lists a second (quartiles {low:.0%} and {high:.0%})")


async def lists(url: str, server: psutil.Process, served: Path, options: argparse.Namespace) -> None:
    ids, rng = pmfkit.load(options.model).users["user"], np.random.default_rng(0)
    good, bad = served.with_name("good.pmf"), served.with_name("bad.pmf")
    shutil.copy(served, good)
    bad.write_bytes(served.read_bytes()[:-1000])
    seconds: list[float] = []
    errors: collections.Counter[str] = collections.Counter()

    clients = [await Client.open(url) for _ in range(options.connections)]

    async def load(count: int) -> None:
        taken, failed = await ask_for_lists(clients, ids.gather(rng.integers(len(ids), size=count)))
        seconds.extend(taken)
        errors.update(failed)

    await load(WARM_UP)
    seconds.clear()
    print(f"{'requests':>9} {'per second':>11} {'p99 ms':>7} {'server MB':>10} {'generation':>11} {'stale':>6}")
    cpu, own_cpu, began = sum(server.cpu_times()[:2]), time.process_time(), time.perf_counter()
    for stage in range(8):
        if replacement := {2: bad, 4: good}.get(stage):
            os.replace(replacement, served)
        start = time.perf_counter()
        await load(part := options.requests // 8)
        rate, p99 = part / (time.perf_counter() - start), np.percentile(seconds[-part:], 99) * 1e3
        health = json.loads((await clients[0].get("/health"))[1])
        print(
            f"{len(seconds):9,} {rate:11,.0f} {p99:7.1f} {server.memory_info().rss / 1e6:10.1f} "
            f"{health['generation']:11} {health['stale']!s:>6}"
        )
    for client in clients:
        client.writer.close()
    elapsed, cpu = time.perf_counter() - began, sum(server.cpu_times()[:2]) - cpu
    p50, p99, worst = np.percentile(seconds, [50, 99, 100]) * 1e3
    print(f"\n{len(seconds) / elapsed:,.0f} requests a second at {options.connections} connections")
    print(f"p50 {p50:.1f} ms, p99 {p99:.1f} ms, worst {worst:.0f} ms")
    cpu, own_cpu = (1e6 * spent / len(seconds) for spent in (cpu, time.process_time() - own_cpu))
    print(f"{cpu:.0f} µs of the server's CPU time a request, and {own_cpu:.0f} µs of the client's")
    print(f"{errors.total()} errors across {health['generation'] - 1} model swap", *errors.items())


def probe(url: str, path: str, body: object, seconds: float) -> str:
    """Small requests, one after another and each on a new connection."""
    taken, statuses, end = [], collections.Counter[object](), time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=30)
        try:
            connection.request("POST" if body else "GET", path, json.dumps(body) if body else None, JSON)
            statuses[connection.getresponse().status] += 1
        except OSError as error:
            statuses[type(error).__name__] += 1
        taken.append(time.perf_counter() - start)
        connection.close()
        time.sleep(0.005)
    p50, p99 = np.percentile(taken, [50, 99]) * 1e3
    return f"{path} p50 {p50:.0f} ms, p99 {p99:.0f} ms, {dict(statuses)}"


async def large(url: str, server: psutil.Process, served: Path, options: argparse.Namespace) -> None:
    model = pmfkit.load(options.model)
    users, items = model.users.sort("ratings", descending=True)["user"].to_list(), model.items["item"].to_list()
    user, many = users[0], (items * schemas.MAX_BATCH)[: schemas.MAX_BATCH]
    pairs = {"users": list(itertools.islice(itertools.cycle(users), schemas.MAX_BATCH)), "items": many}
    visitor = {"ratings": dict.fromkeys(items[: schemas.MAX_RATINGS], model.summary().scale[1])}
    longest = {"n": schemas.MAX_N, "candidates": many, "exclude": items[:1] * schemas.MAX_BATCH}
    reasoned = {"n": schemas.MAX_N_WITH_REASONS, "reasons": schemas.MAX_REASONS, "novelty": 0.5}
    bodies = [
        ("/predict", pairs),
        ("/score", pairs | {"novelty": 0.5}),
        ("/recommend", {"user": user, **longest}),
        ("/recommend", {"user": user, **reasoned}),
        ("/recommend_for", {**visitor, "explain": schemas.MAX_REASONS, **longest}),
    ]

    async def repeat(session: aiohttp.ClientSession, path: str, body: bytes, until: asyncio.Future[str]) -> list[int]:
        statuses = []
        while not until.done():
            async with session.post(path, data=body, headers=JSON) as response:
                await response.read()
            statuses.append(response.status)
        return statuses

    async with aiohttp.ClientSession(url) as session:
        for path, body in bodies:
            # Reasons are costly in a small body too, which no queue of large bodies holds back.
            padded = json.dumps(body).encode().ljust(0 if "reasons" in body else schemas.MAX_BODY_BYTES)
            pair = {"users": [user], "items": items[:1]}
            small = asyncio.create_task(asyncio.to_thread(probe, url, "/predict", pair, LARGE_SECONDS))
            statuses = await asyncio.gather(*(repeat(session, path, padded, small) for _ in range(LARGE_CLIENTS)))
            counts = collections.Counter(itertools.chain(*statuses))
            name = path + " with reasons" * ("reasons" in body)
            print(f"Beside {LARGE_CLIENTS} clients of {name} {dict(counts)}: {small.result()}")


async def idle(url: str, server: psutil.Process, served: Path, options: argparse.Namespace) -> None:
    host, port = url.removeprefix("http://").split(":")
    with contextlib.ExitStack() as stack:
        for _ in range(IDLE_CONNECTIONS):
            stack.enter_context(socket.create_connection((host, int(port))))
        print(f"Beside {IDLE_CONNECTIONS} idle connections: {probe(url, '/health', None, 2)}")


async def measure(url: str, server: psutil.Process, served: Path, options: argparse.Namespace) -> None:
    for part in lists, large, idle:
        if options.only in (None, part.__name__):
            await part(url, server, served, options)


@contextlib.contextmanager
def running(model: Path, *flags: str, source: Path = SOURCE) -> Iterator[tuple[str, psutil.Process]]:
    """The address and the process of `pmfkit serve`."""
    command = [sys.executable, "-m", "pmfkit", "serve", str(model), "--port", "0", *flags]
    environment = os.environ | {"PMFKIT_TOKEN": "", "PYTHONPATH": str(source)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as run:
        try:
            url = re.search(r"http://\S+", line := run.stderr.readline()) or sys.exit(line)
            yield url[0], psutil.Process(run.pid)
        finally:
            run.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--items")
    parser.add_argument("--requests", type=int, default=32_000)
    parser.add_argument("--connections", type=int, default=16)
    parser.add_argument("--only", choices=["lists", "large", "idle"])
    parser.add_argument("--other", type=Path, help="the src folder of another checkout")
    options = parser.parse_args()
    flags = ["--items", options.items] if options.items else []
    if options.other:
        with running(options.model, *flags) as this, running(options.model, *flags, source=options.other) as other:
            uvloop.run(asyncio.wait_for(side_by_side({"this": this, "other": other}, options), MOST_SECONDS))
        return
    with tempfile.TemporaryDirectory() as folder:
        served = Path(shutil.copy(options.model, Path(folder, "model.pmf")))
        with running(served, *flags) as (url, server):
            uvloop.run(asyncio.wait_for(measure(url, server, served, options), MOST_SECONDS))


if __name__ == "__main__":
    main()
