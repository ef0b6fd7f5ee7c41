"""Load `pmfkit serve` with top-10 requests on loopback, and replace its model meanwhile.

    ./run benchmark serving MODEL [--items TITLES] [--requests 100000] [--connections 16]

Each connection asks for a random known user, and asks again as soon as it has the answer. The server runs on a
copy of MODEL, which is replaced by a damaged file a quarter of the way through, and by a good one half way.
The client shares the machine, so the server's own CPU time is given too.
"""

import argparse
import asyncio
import collections
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import numpy as np
import psutil

import pmfkit

WARM_UP = 2_000
MOST_SECONDS = 300


async def measure(url: str, server: psutil.Process, served: Path, options: argparse.Namespace) -> None:
    ids, rng = pmfkit.load(options.model).ratings.users.values, np.random.default_rng(0)
    good, bad = served.with_name("good.pmf"), served.with_name("bad.pmf")
    shutil.copy(served, good)
    bad.write_bytes(served.read_bytes()[:-1000])
    seconds: list[float] = []
    errors: collections.Counter[str] = collections.Counter()

    async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=options.connections)) as session:

        async def load(count: int) -> None:
            users = iter(ids.gather(rng.integers(len(ids), size=count)).to_list())

            async def connection() -> None:
                for user in users:
                    start = time.perf_counter()
                    try:
                        async with session.get("/recommend", params={"user": user}) as response:
                            body = await response.read()
                        if response.status != 200 or b'"position":1,' not in body:
                            errors[f"status {response.status}"] += 1
                    except aiohttp.ClientError as error:
                        errors[type(error).__name__] += 1
                    seconds.append(time.perf_counter() - start)

            await asyncio.gather(*(connection() for _ in range(options.connections)))

        await load(WARM_UP)
        seconds.clear()
        print(f"{'requests':>9} {'per second':>11} {'p99 ms':>7} {'server MB':>10} {'generation':>11} {'stale':>6}")
        cpu, began, part = sum(server.cpu_times()[:2]), time.perf_counter(), options.requests // 8
        for stage in range(8):
            if replacement := {2: bad, 4: good}.get(stage):
                os.replace(replacement, served)
            start = time.perf_counter()
            await load(part)
            rate, p99 = part / (time.perf_counter() - start), np.percentile(seconds[-part:], 99) * 1e3
            async with session.get("/health") as response:
                health = await response.json()
            print(
                f"{len(seconds):9,} {rate:11,.0f} {p99:7.1f} {server.memory_info().rss / 1e6:10.1f} "
                f"{health['generation']:11} {health['stale']!s:>6}"
            )
    elapsed, cpu = time.perf_counter() - began, sum(server.cpu_times()[:2]) - cpu
    p50, p99, worst = np.percentile(seconds, [50, 99, 100]) * 1e3
    print(f"\n{len(seconds) / elapsed:,.0f} requests a second at {options.connections} connections")
    print(f"p50 {p50:.1f} ms, p99 {p99:.1f} ms, worst {worst:.0f} ms")
    print(f"{cpu / len(seconds) * 1e6:.0f} µs of the server's CPU time a request")
    print(f"{errors.total()} errors across {health['generation'] - 1} model swap", *errors.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--items")
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument("--connections", type=int, default=16)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        served = Path(shutil.copy(options.model, Path(folder, "model.pmf")))
        command = [sys.executable, "-m", "pmfkit", "serve", str(served), "--port", "0"]
        command += ["--items", options.items] if options.items else []
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | {"PMFKIT_TOKEN": ""}) as run:
            try:
                url = re.search(r"http://\S+", line := run.stderr.readline()) or sys.exit(line)
                asyncio.run(asyncio.wait_for(measure(url[0], psutil.Process(run.pid), served, options), MOST_SECONDS))
            finally:
                run.terminate()


if __name__ == "__main__":
    main()
