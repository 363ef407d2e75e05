"""One tenant's latency on a 100 ms model, alone and while another tenant has 10,000 Turns queued."""

import argparse
import asyncio
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime
from itertools import chain, pairwise

import uvloop

from bench.harness import conversation_with, http_client, post, serve
from bench.streams import milliseconds, text

CONNECTIONS = 128


async def in_parallel(function, items):
    results, waiting = [], iter(items)

    async def work():
        for item in waiting:
            results.append(await function(item))

    await asyncio.gather(*(work() for _ in range(CONNECTIONS)))
    return results


async def flood(url, token, turns, sessions):
    """Queue every Turn behind a gate, open it, and wait for them. Gives the times at which those began and ended."""
    async with http_client(token) as http:
        last_turns = {}

        async def create(_):
            return f"{url}/v1/sessions/{(await post(http, f'{url}/v1/sessions', {'agent': 'slow'}))['id']}"

        async def queue(session):
            last_turns[session] = (await post(http, f"{session}/inputs", text(gate.name)))["turn"]["id"]

        async def check(session):
            async with http.get(f"{session}/turns/{last_turns[session]}/reply") as reply:
                answer = await reply.json()
                assert answer["text"] == "done", answer
                return datetime.fromisoformat(answer["turn"]["completed_at"]).timestamp()

        opened = await in_parallel(create, range(sessions))
        began = time.time()
        with tempfile.NamedTemporaryFile() as gate:
            await in_parallel(queue, opened * (turns // sessions))
        opened_at = time.time()
        checked = list(last_turns)[:: -max(sessions // 500, 1)]
        await check(checked[0])
        return began, opened_at, max(await in_parallel(check, checked))


def run_flood(*arguments):
    return uvloop.run(flood(*arguments))


async def sample(http, url, is_over, delay_seconds=0):
    """When each Turn began, and how long it took."""
    await asyncio.sleep(delay_seconds)
    turn, samples = await conversation_with(url, "slow")(http), []
    while not is_over(samples):
        began = time.time()
        assert await turn() == "done"
        samples.append((began, time.time() - began))
    return samples


async def measure(server, turns, spreads):
    async with http_client(server.admin_token) as http:
        token = (await post(http, f"{server.url}/v1/admin/tokens", {"principal": "p", "tenant": "flood"}))["token"]
    async with http_client(server.developer_token) as http:
        idle = milliseconds(seconds for _, seconds in await sample(http, server.url, lambda done: len(done) == 30))
        print("idle:", idle)
        # The flood has a process of its own, so that its client's work is not counted as the other's wait.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            for sessions in spreads:
                flooding = process.submit(run_flood, server.url, token, turns, sessions)
                samplers = [sample(http, server.url, lambda _, it=flooding: it.done(), n / 40) for n in range(4)]
                samples = list(chain(*await asyncio.gather(*samplers)))
                print(f"{turns} Turns over {sessions} Sessions")
                for phase, (began, ended) in zip(("admitted", "run"), pairwise(flooding.result()), strict=True):
                    busy = milliseconds(seconds for at, seconds in samples if began < at + seconds and at < ended)
                    ratio, rate = busy["p50_ms"] / idle["p50_ms"], turns / (ended - began)
                    print(f"  while {phase} at {rate:.0f} a second: {busy}, {ratio:.2f}x idle")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=10_000)
    parser.add_argument("--sessions", type=int, nargs="+", default=[1000, 10_000], help="how many share the Turns")
    arguments = parser.parse_args()
    with serve("talk.py") as server:
        uvloop.run(measure(server, arguments.turns, arguments.sessions))
