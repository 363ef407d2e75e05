"""How long a parked Session takes to wake after 100 and after 10,000 Turns, and how many bytes Turns take to store."""

import argparse
import asyncio
import statistics
import tempfile
import time
from pathlib import Path

import psycopg
import uvloop

from bench.harness import http_client, post, serve
from bench.talk import prose
from tests.support.services import Postgres

QUESTION_BYTES, REPLY_BYTES = 200, 800
STORED_BYTES = "select sum(pg_total_relation_size(relid))::bigint from pg_stat_user_tables where schemaname = 'runtime'"


def question(seed, seconds=0):
    return f"{REPLY_BYTES} {seconds} {prose(seed, QUESTION_BYTES)}"[:QUESTION_BYTES]


async def ask(http, session, content):
    assert (await post(http, f"{session}/ask", {"text": content}))["text"] == prose(content, REPLY_BYTES)


async def converse(http, url, turns, seconds=0):
    session = f"{url}/v1/sessions/{(await post(http, f'{url}/v1/sessions', {'agent': 'writer'}))['id']}"
    indexes = iter(range(turns))

    async def keep_asking():
        for index in indexes:
            await ask(http, session, question(f"{session} {index}", seconds))

    # A long Session is filled sooner when its next Input is already queued.
    await asyncio.gather(*(keep_asking() for _ in range(4 if turns > 100 else 1)))
    return session


def stored_bytes(database, blobs):
    """Tables, indexes and blobs. Checkpoints that have been replaced are left out, since autovacuum frees them."""
    database.execute("vacuum full runtime.checkpoints")
    return database.execute(STORED_BYTES).fetchone()[0] + sum(
        each.stat().st_size for each in blobs.rglob("*") if each.is_file()
    )


async def wake_ms(http, database, sessions, rounds):
    """A whole Turn of each Session, from parked."""
    waits = [[] for _ in sessions]
    for index in range(rounds):
        while database.execute("select from runtime.sessions where writer is not null limit 1").rowcount:
            await asyncio.sleep(0.1)
        await converse(http, sessions[0].partition("/v1")[0], 1)  # So that neither pays for a machine that has idled.
        for session, own in zip(sessions, waits, strict=True):
            began = time.perf_counter()
            await ask(http, session, question(index))
            own.append(time.perf_counter() - began)
    return [statistics.median(own) * 1e3 for own in waits]


async def measure(server, database, blobs, arguments):
    async with http_client(server.developer_token) as http:

        async def store(what, sessions, turns, seconds=0):
            before = stored_bytes(database, blobs)
            made = await asyncio.gather(*(converse(http, server.url, turns, seconds) for _ in range(sessions)))
            each = (stored_bytes(database, blobs) - before) / (sessions * turns)
            print(f"{what}: {each:.0f} bytes a Turn, {each / (QUESTION_BYTES + REPLY_BYTES):.2f}x its content")
            return made[0]

        await store("200 Sessions of 10 Turns", 200, 10)
        await store("500 Sessions of 2 Turns, each streamed over 5 s", 500, 2, 5)
        short = await store("10 Sessions of 100 Turns", 10, 100)
        long = await store(f"1 Session of {arguments.turns} Turns", 1, arguments.turns)
        after_short, after_long = await wake_ms(http, database, [short, long], arguments.rounds)
        print(f"a Turn from parked: {after_short:.1f} ms after 100 Turns, {after_long:.1f} ms after {arguments.turns}")
        print(f"ratio: {after_long / after_short:.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=5, help="how many times to wake each Session")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        postgres = Postgres(Path(folder))
        postgres.restart()
        try:
            url = postgres.new_database()
            with serve("talk.py", "--database-url", url) as server, psycopg.connect(url, autocommit=True) as database:
                uvloop.run(measure(server, database, server.data_dir / "blobs", arguments))
        finally:
            postgres.stop()
