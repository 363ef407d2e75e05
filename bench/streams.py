"""What the runtime adds to the first token, and whether many streams at once keep up."""

import argparse
import asyncio
import json
import statistics
import time

import psutil
import uvloop

from bench.harness import cpu_seconds, http_client, post, serve

TOKEN_BYTES = len(f"{time.time():.4f} ")


async def open_stream(http, url):
    session = f"{url}/v1/sessions/{(await post(http, f'{url}/v1/sessions', {'agent': 'clock'}))['id']}"
    return session, await http.get(f"{session}/stream", raise_for_status=True)


async def read_turn(stream, count):
    """When each token of one Turn was due and when it was first seen, and how many came only as durable chunks."""
    times, durable_bytes, late, rest = [], 0, 0, b""
    while data := await stream.content.readany():
        now = time.time()
        *frames, rest = (rest + data).split(b"\n\n")
        for frame in frames:
            if frame.startswith((b"event: delta", b"event: chunk")):
                item = json.loads(frame.rpartition(b"data: ")[2])
                known_bytes = len(times) * TOKEN_BYTES - item["offset"]
                new = item["text"][known_bytes:].split() if known_bytes >= 0 else []
                times += [(float(token), now) for token in new]
                if "number" in item:
                    assert item["offset"] == durable_bytes, "a gap or a repeat"
                    durable_bytes, late = durable_bytes + len(item["text"]), late + len(new)
            elif b'"turn.succeeded"' in frame:
                assert len(times) == durable_bytes // TOKEN_BYTES == count, "tokens are missing"
                return times, late
    raise AssertionError("the stream ended early")


def milliseconds(seconds):
    ordered = sorted(seconds)
    return {
        "p50_ms": round(statistics.median(ordered) * 1e3, 1),
        "p99_ms": round(ordered[len(ordered) * 99 // 100] * 1e3, 1),
    }


async def first_token(http, url, turns=200):
    """From sending an Input to reading the first token of a model that takes no time: all of it is the runtime's."""
    session, stream = await open_stream(http, url)
    waits = []
    for _ in range(turns):
        sent_at = time.time()
        (times, _), _ = await asyncio.gather(read_turn(stream, 1), post(http, f"{session}/inputs", text("1 0.02")))
        waits.append(times[0][1] - sent_at)
    stream.close()
    return milliseconds(waits[turns // 10 :])


def text(content):
    return {"parts": [{"kind": "text", "text": content}]}


async def crowd(http, server, streams, rate, seconds):
    """A token's lag runs from when the model owed it to when the reader had it."""
    opened = [await open_stream(http, server.url) for _ in range(streams)]

    async def converse(index, session, stream):
        await asyncio.sleep(2 * index / streams)
        await post(http, f"{session}/inputs", text(f"{rate * seconds} {1 / rate}"))
        async with stream:
            return await read_turn(stream, rate * seconds)

    watched = [*server.processes(), psutil.Process()]
    before = cpu_seconds(watched)
    results = await asyncio.gather(*(converse(index, *each) for index, each in enumerate(opened)))
    spent = cpu_seconds(watched) - before
    return {
        "streams": streams,
        "tokens_per_second": streams * rate,
        "lag": milliseconds(seen - due for times, _ in results for due, seen in times),
        "lag_of_last_token": milliseconds(times[-1][1] - times[-1][0] for times, _ in results),
        "tokens_that_missed_their_delta": sum(late for _, late in results),
        "cores": {name: round(used / seconds, 2) for name, used in spent.most_common(6)},
    }


async def measure(server, arguments):
    async with http_client(server.developer_token) as http:
        print("first token:", await first_token(http, server.url))
        print("crowd:", await crowd(http, server, arguments.streams, arguments.rate, arguments.seconds))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=1000)
    parser.add_argument("--rate", type=int, default=20, help="tokens a second on each stream")
    parser.add_argument("--seconds", type=int, default=15)
    with serve("talk.py") as server:
        uvloop.run(measure(server, parser.parse_args()))
