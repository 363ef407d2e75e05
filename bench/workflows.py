"""Three figures for workflows, on a server of its own: `uv run python -m bench.workflows`."""

import argparse
import asyncio
import os
import statistics
import time
from contextlib import suppress

import psutil

from agentruntime import Client
from bench.harness import http_client, serve
from tests.support.server import Server, title

MIB = 2**20
SENDERS = 128
SETTLE_SECONDS = 4


def steps(client: Client, workflow: str, few: int) -> None:
    def seconds(count: int) -> float:
        session = client.create_session(agent=workflow)
        began = time.perf_counter()
        assert client.ask(session.id, str(count), wait=120).output == count
        return time.perf_counter() - began

    seconds(few)
    times = [seconds(count) for count in (few, 10 * few) * 3]
    short, long = statistics.median(times[::2]), statistics.median(times[1::2])
    print(
        f"{workflow}: {few:,} steps in {short:.2f} s, {10 * few:,} in {long:.2f} s: {long / short:.1f}x (medians of 3)"
    )


def timers(client: Client) -> None:
    """Sleeps of under 8 s, spread so that short ones stay in their actor and long ones are parked first."""
    sessions = [client.create_session(agent="alarm").id for _ in range(40)]
    turns = [client.send_input(each, str(1 + 0.17 * index)).turn.id for index, each in enumerate(sessions)]
    time.sleep(8.5)  # Asking for a reply might keep a Session awake.
    lateness = [client.reply(session, turn).output for session, turn in zip(sessions, turns, strict=True)]
    for what, column in zip(("fired", "next step ran"), zip(*lateness, strict=True), strict=True):
        median, worst = statistics.median(column) * 1000, max(column) * 1000
        print(f"timers: {what} {median:.0f} ms late at the median, {worst:.0f} ms at worst ({len(column)} timers)")


def memory(server: Server) -> dict[str, float]:
    """Proportional set sizes in MiB, so that shared pages count once."""
    groups = dict.fromkeys(("runtime", "Ray", "Postgres"), 0.0)
    for process in server.processes():
        name = title(process)
        ours = process == server.process or name.startswith("ray::")
        with suppress(psutil.Error):
            size = process.memory_full_info().pss / MIB
            groups["runtime" if ours else "Postgres" if "postgres" in name[:200] else "Ray"] += size
    return groups


async def put_to_sleep(server: Server, count: int, deadline: float) -> int:
    """Start up to `count` sleepers over HTTP, until `deadline`. Returns once they have all reached their timer."""
    started = 0

    async def call(method: str, path: str, body: object = None) -> dict:
        async with http.request(method, f"{server.url}/v1/sessions{path}", json=body) as response:
            assert response.ok, await response.text()
            return await response.json()

    async def send() -> None:
        nonlocal started
        while started < count and time.monotonic() < deadline:
            for _ in range(64):
                started += 1
                session = (await call("POST", "", {"agent": "sleeper"}))["id"]
                turn = (await call("POST", f"/{session}/inputs", {"parts": [{"kind": "text", "text": "go"}]}))["turn"]
                if started == count or time.monotonic() > deadline:
                    break
            # Slices start in about the order of their Inputs, so waiting for the last keeps the backlog short.
            while len((timeline := await call("GET", f"/{session}/turns/{turn['id']}/timeline"))["operations"]) < 2:
                assert timeline["turn"]["state"] == "running", timeline
                await asyncio.sleep(0.5)

    async with http_client(server.developer_token) as http:
        await asyncio.gather(*(send() for _ in range(SENDERS)))
    return started


def sleepers(server: Server, count: int, seconds: float) -> None:
    """The first 10,000 bring every pool and cache to its working size, and `count` more follow in two halves."""
    total, deadline = 0, time.monotonic() + seconds
    for wanted in (10_000, count // 2, count - count // 2):
        began = time.monotonic()
        total += (started := asyncio.run(put_to_sleep(server, wanted, deadline)))
        rate = started / (time.monotonic() - began)
        time.sleep(SETTLE_SECONDS)
        sizes = ", ".join(f"{name} {size:,.0f} MiB" for name, size in memory(server).items())
        workers = len(server.processes("ray::"))
        print(f"sleepers: {total:,} ({rate:,.0f} started a second): {sizes}; {workers} Ray workers")
        if started < wanted:
            print("sleepers: time ran out: raise --fill-seconds")
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sleepers", type=int, default=100_000)
    parser.add_argument("--fill-seconds", type=float, default=170, help="stop starting sleepers after this long")
    arguments = parser.parse_args()
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} at the start")
    with serve("workflows_app.py") as server:
        with Client.from_env(url=server.url, token=server.developer_token) as client:
            steps(client, "chain", 100)
            steps(client, "crawl", 50)
            timers(client)
        if arguments.sleepers:
            sleepers(server, arguments.sleepers, arguments.fill_seconds)


if __name__ == "__main__":
    main()
