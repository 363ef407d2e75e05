"""What the benchmarks share: a server with default settings, and closed-loop load."""

import asyncio
import statistics
import time
import uuid
from collections import Counter
from contextlib import suppress
from pathlib import Path

import aiohttp
import psutil

from tests.support.server import Server, title

TURNS_FOR_EACH_SESSION = 10
QUESTION, ANSWER = "q" * 200, "a" * 400


def serve(app="app.py", *flags, env=None):
    """`with serve(...) as server:` serves an app in this folder, with its own Postgres and Ray."""
    return Server(Path(__file__).parent / app, *flags, env=env, quiet=True)


def http_client(token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else None
    timeout = aiohttp.ClientTimeout(total=120)
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=headers, timeout=timeout)


async def post(http, url, body):
    async with http.post(url, json=body, headers={"Idempotency-Key": uuid.uuid4().hex}, raise_for_status=True) as reply:
        return await reply.json()


def conversation_with(url, agent):
    """For `drive`: opens a Session, and gives a function that runs one Turn in it through /ask."""

    async def conversation(http):
        ask = f"{url}/v1/sessions/{(await post(http, f'{url}/v1/sessions', {'agent': agent}))['id']}/ask"

        async def turn():
            return (await post(http, ask, {"text": QUESTION}))["text"]

        return turn

    return conversation


def cpu_seconds(processes):
    """By kind of process."""
    seconds = Counter()
    for process in processes:
        with suppress(psutil.Error):
            words = title(process).replace(":", " ").replace(".", " ").split()
            name = words[1] if words[:1] == ["ray"] and words[1:] else process.name()
            seconds[name] += sum(process.cpu_times()[:2])
    return seconds


def machine_seconds():
    times = psutil.cpu_times()
    return sum(times[:8]) - times.idle - times.iowait - times.steal


async def drive(conversation, clients, seconds, token=None, warm_seconds=3, processes=list, answer=ANSWER):
    """Each client runs one Turn after another, checks each reply, and starts a new conversation every ten."""
    latencies, refusals, start = [], Counter(), time.perf_counter() + warm_seconds

    async def client(http):
        while True:
            turn = await conversation(http)
            for _ in range(TURNS_FOR_EACH_SESSION):
                began = time.perf_counter()
                try:
                    reply = await turn()
                except aiohttp.ClientError as error:
                    refusals[getattr(error, "status", type(error).__name__)] += 1
                    break
                if reply != answer:
                    raise AssertionError(f"a wrong reply: {reply[:200]!r}")
                if start < (now := time.perf_counter()) <= start + seconds:
                    latencies.append(now - began)

    async def measure_cpu():
        await asyncio.sleep(warm_seconds)
        watched = [*processes(), psutil.Process()]
        before, machine = cpu_seconds(watched), machine_seconds()
        await asyncio.sleep(seconds)
        return cpu_seconds(watched) - before, machine_seconds() - machine

    async with http_client(token) as http, asyncio.TaskGroup() as group:
        running = [group.create_task(client(http)) for _ in range(clients)]
        by_process, machine = await measure_cpu()
        for task in running:
            task.cancel()
    count = max(len(latencies), 1)
    return {
        "clients": clients,
        "turns_per_second": round(len(latencies) / seconds, 1),
        "refused": dict(refusals),
        "p50_ms": round(statistics.median(latencies or [0]) * 1e3, 1),
        "p99_ms": round(sorted(latencies or [0])[int(len(latencies) * 0.99)] * 1e3, 1),
        "cpu_ms_per_turn": round(machine / count * 1e3, 3),
        "by_process": {name: round(spent / count * 1e3, 3) for name, spent in by_process.most_common(7)},
    }
