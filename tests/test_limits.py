"""The limits that need no runtime: on a connection, on queues, on schemas, and how the cost of parsing grows."""

import asyncio
import json
import random
import re
import socket
import subprocess
import sys
import tracemalloc
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import httpx
import pytest
import uvicorn

from agentruntime.actors import link
from agentruntime.actors.hub import MAX_WATCHERS, Hub
from agentruntime.api import bodies, connection
from agentruntime.api.routing import VOUCH, Sent, respond
from agentruntime.client.readers import EventReader
from agentruntime.client.wire import Bounds
from agentruntime.errors import InvalidInput, Unavailable
from agentruntime.executors import schemas
from agentruntime.executors.openai_reply import ReplyReader
from agentruntime.kernel.commands import Admit, Signal
from agentruntime.kernel.decide import MAX_KEPT_SIGNALS, MAX_QUEUED_TURNS
from agentruntime.kernel.operations import MAX_LIVE_CHILDREN
from tests.kernel.desk import Desk, call

POST = b"POST / HTTP/1.1\r\nHost: here\r\n"


async def count_body(scope, receive, send):
    async def answer(headers):
        if b"authorization" in headers:
            scope["state"][VOUCH]()
        content = await bodies.read(receive, headers.get(b"content-length"), bodies.MAX_BODY_BYTES)
        await asyncio.sleep(float(headers.get(b"think", 0)))
        return Sent(200, {"bytes": len(content)})

    await respond(scope, receive, send, answer)


@asynccontextmanager
async def listening(app=count_body, **options):
    """Gives a function that connects."""
    config = uvicorn.Config(app, lifespan="off", ws="none", log_config=None, **options)
    state, writers = uvicorn.server.ServerState(), []

    async def connect():
        reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
        writers.append(writer)
        return reader, writer

    starting = asyncio.get_running_loop().create_server(lambda: connection.Connection(config, state, {}), "127.0.0.1")
    async with await starting as server:
        try:
            yield connect
        finally:
            for writer in writers:
                writer.close()


@asynccontextmanager
async def connected(app=count_body):
    async with listening(app) as connect:
        yield await connect()


async def answer(reader):
    head = await reader.readuntil(b"\r\n\r\n")
    body = json.loads(await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1])))
    return body["error"]["message"] if "error" in body else body["bytes"]


@pytest.mark.parametrize("start", [b"GET /", POST + b"Cookie: ", POST + b"A: %b\r\n" % (b"b" * 600) * 100 + b"C: "])
async def test_a_head_is_refused_as_soon_as_it_is_too_long(start):
    async with connected() as (reader, writer):
        writer.write(start.ljust(connection.MAX_HEAD_BYTES, b"a"))
        assert "headers are over the limit of 64 KiB" in await answer(reader)
        assert await reader.read() == b""


@pytest.mark.parametrize("end", [b"", b"\r\n"])
async def test_one_header_too_many_is_refused_whether_or_not_the_head_ends(end):
    async with connected() as (reader, writer):
        writer.write(POST + b"A: b\r\n" * (connection.MAX_HEADERS - 1) + b"\r\n")
        assert await answer(reader) == 0
        writer.write(POST + b"A: b\r\n" * (connection.MAX_HEADERS + (not end)) + end)
        assert "over 128 headers" in await answer(reader)


@pytest.mark.parametrize("head", [b"GET / HTTP/1.1\r\n", POST + b"Host: there\r\n"])
async def test_a_request_needs_exactly_one_host_header(head):
    async with connected() as (reader, writer):
        writer.write(head + b"\r\n")
        assert "Host header" in await answer(reader)


async def test_trailers_are_bounded_as_a_head_is():
    async with connected() as (reader, writer):
        writer.write(POST + b"Expect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n")
        await reader.readuntil(b"Continue\r\n\r\n")
        writer.write(b"0\r\nTrailer: ".ljust(connection.MAX_HEAD_BYTES, b"a"))
        assert "over the limit of 64 KiB" in await answer(reader)


async def test_pipelined_requests_are_answered_up_to_their_bound_and_past_it_the_first_hears_of_the_hang_up():
    async with connected() as (reader, writer):
        writer.write((POST + b"\r\n") * (connection.MAX_PIPELINED + 1))
        assert [await answer(reader) for _ in range(connection.MAX_PIPELINED + 1)] == [0] * 17
    gone = asyncio.Event()

    async def await_disconnect(scope, receive, send):
        while (await receive())["type"] != "http.disconnect":
            pass
        gone.set()

    async with connected(await_disconnect) as (reader, writer):
        writer.write((POST + b"\r\n") * (connection.MAX_PIPELINED + 2))
        assert await reader.read() == b""
        await gone.wait()


async def test_the_oldest_connection_without_a_token_makes_room_for_the_newest(monkeypatch):
    monkeypatch.setattr(connection, "MAX_STRANGERS", 3)

    async def is_served(reader, writer, header=b""):
        writer.write(POST + header + b"\r\n")
        return await answer(reader) == 0

    async with listening() as connect:
        assert await is_served(*(known := await connect()), b"Authorization: Bearer good\r\n")
        crowd = []
        for _ in range(4):
            crowd.append(await connect())
            assert await is_served(*crowd[-1])
        assert await crowd[0][0].read() == b""
        assert [await is_served(*each) for each in (known, *crowd[1:])] == [True] * 4


async def test_each_request_of_a_connection_may_have_the_longest_head():
    async with connected() as (reader, writer):
        head = (POST + b"Content-Length: 300000\r\nCookie: ").ljust(connection.MAX_HEAD_BYTES - 4, b"a") + b"\r\n\r\n"
        for _ in range(3):
            writer.write(head + bytes(300_000))
            assert await answer(reader) == 300_000


@pytest.mark.parametrize("start", [b"PO", POST, POST + b"Content-Length: 100000\r\n\r\n{"])
async def test_a_request_that_stalls_is_refused(monkeypatch, start):
    monkeypatch.setattr(connection, "PACE_SECONDS", 0.05)
    async with connected() as (reader, writer):
        writer.write(start)
        assert "too slowly" in await answer(reader)
        assert await reader.read() == b""


async def test_a_body_that_trickles_is_refused_and_a_silent_connection_is_closed(monkeypatch):
    monkeypatch.setattr(connection, "PACE_SECONDS", 0.05)
    async with connected() as (reader, writer):
        writer.write(POST + b"Content-Length: 100000\r\n\r\n")
        answering = asyncio.create_task(answer(reader))
        while not (await asyncio.wait([answering], timeout=0.013))[0]:
            writer.write(b" ")
        assert "too slowly" in answering.result()
    async with connected() as (reader, writer):
        assert await reader.read() == b""


async def test_a_connection_that_stays_idle_after_an_answer_is_closed():
    async with listening(timeout_keep_alive=0.05) as connect:
        reader, writer = await connect()
        writer.write(POST + b"\r\n")
        assert (await answer(reader), await reader.read()) == (0, b"")


async def test_a_slow_answer_is_not_taken_for_a_slow_request(monkeypatch):
    monkeypatch.setattr(connection, "PACE_SECONDS", 0.05)
    async with connected() as (reader, writer):
        writer.write(POST + b"Think: 0.3\r\nContent-Length: 2\r\n\r\n{}")
        assert await answer(reader) == 2


async def test_an_endless_body_is_refused_then_cut_off_and_never_held():
    piece, sent_bytes = b"10000\r\n" + bytes(0x10000) + b"\r\n", 0
    async with connected() as (reader, writer):
        writer.write(POST + b"Transfer-Encoding: chunked\r\n\r\n")
        answering = asyncio.create_task(answer(reader))
        tracemalloc.start()
        with pytest.raises(ConnectionError):
            while (sent_bytes := sent_bytes + len(piece)) < 2 * connection.MAX_SENT_BYTES:
                writer.write(piece)
                await writer.drain()
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert "over the limit of 4 MiB" in await answering
        assert peak_bytes < 3 * bodies.MAX_BODY_BYTES


async def test_an_offer_of_http2_is_declined_and_the_body_is_still_read():
    async with connected() as (reader, writer):
        for _ in range(2):
            writer.write(POST + b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nContent-Length: 2\r\n\r\n{}")
            assert await answer(reader) == 2


@pytest.mark.parametrize(
    ("command", "most"), [(Admit(("next",)), MAX_QUEUED_TURNS), (Signal("go", "1"), MAX_KEPT_SIGNALS)]
)
def test_a_sessions_full_queue_refuses_more(command, most):
    desk = Desk(kind="workflow")
    desk.admit()
    for start in range(0, most, 200):
        assert "refused" not in desk.do(*[command] * min(200, most - start))
    assert desk.do(command) == "refused(unavailable)"


def test_a_child_past_the_most_that_run_waits_for_one_to_end():
    parent = Desk()
    assert parent.calls(*[call("helper")] * (MAX_LIVE_CHILDREN + 1)).count("mail(Spawn)") == MAX_LIVE_CHILDREN
    child = Desk(spawn=parent.mail[0])
    child.says("done")
    assert parent.do(child.mail[-1].command) == "succeeded attempt -> mail(Spawn)"


async def test_a_peer_that_falls_too_far_behind_counts_as_lost(monkeypatch):
    monkeypatch.setattr(link, "MAX_UNSENT_BYTES", 2**20)
    own_end, deaf_end = socket.socketpair()
    with deaf_end:
        _, outbox = await asyncio.get_running_loop().create_connection(lambda: link.Outbox(print), sock=own_end)
        sent_bytes = 0
        while not outbox.lost and sent_bytes < 16 * 2**20:
            outbox.put(bytes(2**16))
            sent_bytes += 2**16
            await asyncio.sleep(0)
        assert outbox.lost and sent_bytes > 2**20


def test_one_stream_too_many_is_refused_until_another_closes():
    hub = Hub(None, None)
    with ExitStack() as streams:
        for session in range(MAX_WATCHERS):
            streams.enter_context(hub.watch(session))
        with pytest.raises(Unavailable, match="20000 open streams"):
            hub.check_room()
    hub.check_room()


def with_text(rule):
    return {"type": "object", "properties": {"text": rule}}


def nested(wrap, depth):
    return wrap(nested(wrap, depth - 1)) if depth else {}


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ({"pattern": r"^(?=a)a"}, "lookaround"),
        ({"patternProperties": {r"(a)\1": {}}}, "backreference"),
        ({"pattern": "((a{100}){100}){100}"}, "repeat count"),
        ({"pattern": "("}, "not valid"),
        ({"allOf": [{"pattern": "a"}] * 33}, "at most 32 patterns"),
        ({"allOf": [{"pattern": "[ab]{3000}"}] * 32}, "too large together"),
        (nested(lambda inner: {"allOf": [inner], "unevaluatedProperties": False}, 5), "at most 4"),
        ({"type": "word"}, r"at \$.properties.text.type"),
        ({"dependencies": {"const": {"$ref": "#"}}}, r"may not use \$ref"),
    ],
)
def test_a_schema_that_could_be_costly_is_refused(rule, cause):
    with pytest.raises(InvalidInput, match=cause):
        schemas.check_schema(with_text(rule))


@pytest.mark.parametrize(
    ("pattern", "fitting"),
    [(r"^\d{4}-\d\d$", "2026-01"), (r"^[\w.+-]+@[\w-]+\.\w+$", "a@b.c"), (r"^\p{L}+$", "Zoë"), ("^.{1,255}$", "😀")],
)
def test_ordinary_patterns_work(pattern, fitting):
    schemas.check_schema(schema := with_text({"pattern": pattern}))
    assert schemas.schema_problem(json.dumps(schema), json.dumps({"text": fitting})) == ""
    assert schemas.schema_problem(json.dumps(schema), '{"text": ""}').startswith("$.text: ")


def apply_costly_schemas():
    noise = "".join(random.Random(0).choices("ab", k=1_000_000))
    for rule, value, outcome in [
        ({"pattern": "^(a+)+$"}, "a" * 100_000 + "!", "does not match"),
        ({"patternProperties": {"^(a|aa)+$": {}}, "additionalProperties": False}, {"a" * 5000 + "!": 1}, "$.text"),
        ({"pattern": "a[ab]{3000}c"}, noise[:10_000], "does not match"),
        ({"pattern": "a[ab]{3000}c"}, noise, "the most that this tool's schema can check"),
        ({"uniqueItems": True}, [{"n": n % 49_999} for n in range(50_000)], "do not fit"),
        ({"anyOf": [{"items": {"type": "string"}}] * 500}, [0] * 50_000, "do not fit"),
        ({"anyOf": [{"items": {"type": "string"}}] * 50}, [0] * 150, "$.text"),
        (nested(lambda inner: {"anyOf": [{"items": inner}], "type": "array"}, 20), [[0]] * 50_000, "do not fit"),
    ]:
        schemas.check_schema(schema := with_text(rule))
        problem = schemas.schema_problem(json.dumps(schema), json.dumps({"text": value}))
        assert outcome in problem or len(problem) > 800, problem


def parse_costly_bodies():
    for content in (b"[" * 4_000_000, b'{"a":' * 800_000, b"9" * 4_000_000, b'"' + b"\\" * 4_000_000):
        with pytest.raises(InvalidInput):
            bodies.parse(content, dict)


def test_the_costliest_input_is_dealt_with_under_a_cap_on_memory_and_processor_time():
    program = """
import resource, psutil
from tests import test_limits
process = psutil.Process()
resource.setrlimit(resource.RLIMIT_AS, (process.memory_info().vms + 256 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (round(sum(process.cpu_times()[:2])) + 15,) * 2)
test_limits.apply_costly_schemas()
test_limits.parse_costly_bodies()
"""
    subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[1], check=True)


def parse_body(size):
    bodies.stored_json(bodies.parse(json.dumps([{"é": [n]} for n in range(size)]).encode(), list), "it", 2**30)


def read_provider_stream(size):
    reader = ReplyReader("model", {}, lambda text: None)
    for _ in range(size):
        reader.feed(b'data: {"choices": [{"delta": {"content": "a", "reasoning": "b", "tool_calls": [')
        reader.feed(b'{"index": 0, "function": {"arguments": " "}}]}}]}\n\n')
    reader.feed(b"data: [DONE]\n\n")
    assert reader.finish().message.text == "a" * size


def read_own_stream(size):
    reader = EventReader("sess_0000000000000000", None, True, Bounds())
    reader.start(httpx.Headers({"Content-Type": "text/event-stream"}))
    assert len(list(reader.feed(b": still here\n\n" * size))) == size


def cost(work, size):
    """Calls made and peak memory, which unlike time do not depend on the machine's load."""
    calls = [0]

    def count(*_):
        calls[0] += 1

    tracemalloc.start()
    sys.setprofile(count)
    try:
        work(size)
        return calls[0], tracemalloc.get_traced_memory()[1]
    finally:
        sys.setprofile(None)
        tracemalloc.stop()


@pytest.mark.parametrize("work", [parse_body, read_provider_stream, read_own_stream])
def test_ten_times_the_input_costs_about_ten_times_as_much_at_most(work):
    work(1)
    for usual, tenfold in zip(cost(work, 300), cost(work, 3000), strict=True):
        assert tenfold < 13 * usual
