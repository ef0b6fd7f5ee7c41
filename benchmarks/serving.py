"""Load `pmfkit serve` on loopback: with top-10 requests, with the largest requests, and with idle connections.

    ./run benchmark serving MODEL [--items TITLES] [--requests 32000] [--connections 16] [--only lists|large|idle]

lists: Each connection asks for a random known user, and asks again as soon as it has the answer. The server runs on a
copy of MODEL, which is replaced by a damaged file a quarter of the way through, and by a good one half way.
large: 48 clients each repeat one of the costliest legal requests, while another asks /predict for one pair.
idle: The server has 256 descriptors, and more connections than that stay silent, while /health is asked.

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
import psutil
import uvloop

import pmfkit
from pmfkit.server import schemas

JSON = {"Content-Type": "application/json"}
LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)
WARM_UP = 2_000
MOST_SECONDS = 300
LARGE_CLIENTS, LARGE_SECONDS = 48, 3
DESCRIPTORS, IDLE_CONNECTIONS = 256, 270


@dataclass(frozen=True)
class Client:
    """One kept-alive connection. aiohttp takes over twice the CPU time, on cores that the server needs."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    @classmethod
    async def open(cls, url: str) -> "Client":
        return cls(*await asyncio.open_connection(*url.removeprefix("http://").split(":")))

    async def get(self, path: str) -> tuple[int, bytes]:
        self.writer.write(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        head = await self.reader.readuntil(b"\r\n\r\n")
        return int(head.split()[1]), await self.reader.readexactly(int(LENGTH.search(head)[1]))


async def lists(url: str, server: psutil.Process, served: Path, options: argparse.Namespace) -> None:
    ids, rng = pmfkit.load(options.model).users["user"], np.random.default_rng(0)
    good, bad = served.with_name("good.pmf"), served.with_name("bad.pmf")
    shutil.copy(served, good)
    bad.write_bytes(served.read_bytes()[:-1000])
    seconds: list[float] = []
    errors: collections.Counter[str] = collections.Counter()

    clients = [await Client.open(url) for _ in range(options.connections)]

    async def load(count: int) -> None:
        users = ids.gather(rng.integers(len(ids), size=count))
        paths = iter([f"/recommend?{urlencode({'user': user})}" for user in users])

        async def connection(client: Client) -> None:
            for path in paths:
                start = time.perf_counter()
                status, body = await client.get(path)
                seconds.append(time.perf_counter() - start)
                if status != 200 or b'"position":1,' not in body:
                    errors[f"status {status}"] += 1

        await asyncio.gather(*map(connection, clients))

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
    server.rlimit(psutil.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))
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
def running(model: Path, *flags: str) -> Iterator[tuple[str, psutil.Process]]:
    """The address and the process of `pmfkit serve`."""
    command = [sys.executable, "-m", "pmfkit", "serve", str(model), "--port", "0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | {"PMFKIT_TOKEN": ""}) as run:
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
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        served = Path(shutil.copy(options.model, Path(folder, "model.pmf")))
        with running(served, *(["--items", options.items] if options.items else [])) as (url, server):
            uvloop.run(asyncio.wait_for(measure(url, server, served, options), MOST_SECONDS))


if __name__ == "__main__":
    main()
