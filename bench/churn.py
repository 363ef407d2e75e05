"""Whether memory levels off as Sessions come and go, in our processes and in Ray's head: `python -m bench.churn`."""

import argparse
import asyncio
import json
import tempfile
import uuid
from collections import Counter
from contextlib import suppress

import psutil

from bench.harness import http_client, post, serve
from tests.support.server import title

CLIENTS = 64
KINDS = {"agentruntime serve": "serve", "ray::SessionActor": "session_actor", "ray::Runner": "runner"}
KINDS |= {"gcs_server ": "ray_head", "raylet ": "raylet", "ray-dashboard": "ray_dashboard"}


def megabytes(server):
    """The largest process of each kind."""
    sizes = Counter()
    for process in server.processes():
        with suppress(psutil.Error):
            if kind := next((kind for words, kind in KINDS.items() if words in title(process)[:300]), None):
                memory = process.memory_info()
                sizes[kind] = max(sizes[kind], round((memory.rss - memory.shared) / 2**20, 1))
    return dict(sorted(sizes.items()))


async def churn(server, sessions):
    """Each Session runs one Turn and is left. One in four runs a Ray task, which the head keeps a record of."""
    numbers = iter(range(sessions))

    async def client(http):
        for number in numbers:
            session, key = await post(http, f"{server.url}/v1/sessions", {"agent": "clerk"}), uuid.uuid4().hex
            text = f"{'read' if number % 4 else 'wire'} {key}"
            answer = await post(http, f"{server.url}/v1/sessions/{session['id']}/ask", {"text": text})
            assert answer["text"] == f"done {key}", answer

    async with http_client(server.developer_token) as http:
        await asyncio.gather(*(client(http) for _ in range(CLIENTS)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--sessions", type=int, default=4000, help="in each round")
    given = parser.parse_args()
    with tempfile.NamedTemporaryFile() as effects, serve("chaos/app.py", env={"CHAOS_EFFECTS": effects.name}) as server:
        for done in range(1, given.rounds + 1):
            asyncio.run(churn(server, given.sessions))
            print(json.dumps({"sessions": done * given.sessions, "megabytes": megabytes(server)}), flush=True)
