"""Live streams, through two `serve` processes that share a database and Redis."""

import itertools
import os
import pty
import select
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from agentruntime.contract import Event, EventGap
from agentruntime.errors import Conflict, InvalidInput, NotFound
from agentruntime.extensions import Chunk, Delta, Reset
from agentruntime.kernel import ids
from tests.support.conversations import APPS, connect, environment, kinds, query, start
from tests.support.model_server import CallTool, Cut, Gate
from tests.support.model_server import Delta as Fragment
from tests.support.server import COMMAND, clean_environment
from tests.support.services import answers, unique_name, until

FIFTY = " ".join(f"word{number}" for number in range(50))
ENDINGS = ("turn.succeeded", "turn.failed", "turn.cancelled")


@pytest.fixture(scope="module")
def servers(shared_server, postgres, redis_server, model_server, effects):
    flags = ["--redis-url", redis_server.url, "--session-actors", 1, "--event-retention-days", 1]
    options = {"env": environment(model_server, effects), "database_url": postgres.new_database()}
    with ExitStack() as stack, ThreadPoolExecutor() as threads:
        yield list(
            threads.map(
                lambda _: stack.enter_context(shared_server(APPS / "conversations.py", *flags, **options)), "ab"
            )
        )


@pytest.fixture
def near(servers):
    """A client of the process whose actors run the Turn."""
    wait_ready(servers[0])
    with connect(servers[0]) as client:
        yield client


@pytest.fixture
def far(servers):
    with connect(servers[1]) as client:
        yield client


def read_until(stream, enough):
    """Items up to the one with which `enough(items)` holds."""
    items = []
    while not enough(items):
        items.append(next(stream))
    return items


def text_of(items, kind=Chunk):
    return "".join(item.text for item in items if isinstance(item, kind))


def has_ended(items):
    return bool(items) and isinstance(items[-1], Event) and items[-1].kind in ENDINGS


def durable(items):
    return [item for item in items if not isinstance(item, Delta)]


def history(client, session):
    with client.stream(session) as stream:
        return durable(read_until(stream, has_ended))


def wait_ready(server):
    until(lambda: answers(f"{server.url}/readyz"), 120)


def kill_writer(server):
    for process in until(lambda: server.processes("ray::SessionActor")):
        process.kill()


def test_deltas_reach_another_process_at_once_and_chunks_repeat_them(near, far, model_server):
    opening, rest = Gate(), Gate()
    script = model_server.script([opening, "Grüße, 世界", rest, " and goodbye."])
    session, turn = start(near, "talker", script.key)
    opening.wait_reached()
    with far.stream(session) as stream:
        items = read_until(stream, lambda items: len(items) == 3)
        opening.release()
        items += read_until(stream, lambda items: text_of(items) == "Grüße, 世界")
        assert text_of(items, Delta) == "Grüße, 世界"
        rest.release()
        items += read_until(stream, has_ended)
    chunks = [item for item in items if isinstance(item, Chunk)]
    assert [chunk.number for chunk in chunks] == list(range(1, len(chunks) + 1))
    assert [chunk.offset for chunk in chunks] == [0, *itertools.accumulate(len(c.text.encode()) for c in chunks[:-1])]
    assert text_of(items).encode() == far.read_artifact(far.inspect_turn(session, turn).output)
    assert text_of(items) == "Grüße, 世界 and goodbye."


def test_reconnecting_after_every_item_to_either_process_gives_no_gap_and_no_repeat(near, far, model_server, effects):
    gate, key = Gate(), unique_name()
    effects.release(key)
    script = model_server.script(["Let me see.", CallTool("pause", {"key": key})], [FIFTY, gate, " The end."])
    session, _ = start(near, "talker", script.key)
    items, cursor, clients = [], None, itertools.cycle([far, near])
    while not has_ended(items):
        with next(clients).stream(session, after=cursor) as stream:
            items += durable(read_until(stream, durable))
            cursor = stream.cursor
        if text_of(items).endswith(FIFTY):
            gate.release()
    assert items == history(near, session)
    assert text_of(items) == f"Let me see.\n\n{FIFTY} The end."


def test_a_reader_that_joins_part_way_gets_what_it_missed_and_then_deltas(near, far, model_server):
    first, second, third = Gate(), Gate(), Gate()
    script = model_server.script([first, "One", second, " two", third, " three"])
    session, _ = start(near, "talker", script.key)
    with far.stream(session) as early:
        read_until(early, lambda items: len(items) == 3)
        first.release()
        assert next(early).text == "One"
    with far.stream(session) as late:
        read_until(late, lambda items: len(items) == 3)
        second.release()
        items = read_until(late, lambda items: items and items[-1].text.endswith("two"))
        third.release()
        assert (type(items[0]), items[0].offset) == (Chunk, 0)
        assert text_of(read_until(late, has_ended), Delta) == " three"


def test_a_reply_outlives_its_writer(servers, near, far, model_server):
    first, second = Gate(), Gate()
    script = model_server.script([FIFTY, first, " and more", second, " The end."])
    session, _ = start(near, "talker", script.key)
    with far.stream(session) as stream:
        items = read_until(stream, lambda items: text_of(items) == FIFTY)
        first.release()
        items += read_until(stream, lambda items: text_of(items, Delta).endswith("more"))
        kill_writer(servers[0])
        second.release()
        items += read_until(stream, has_ended)
    assert text_of(items) == f"{FIFTY} and more The end."
    assert durable(items) == history(near, session)
    assert (len(script.requests), sum(kind in ENDINGS for kind in kinds(far, session))) == (1, 1)


def test_an_abandoned_attempt_is_taken_back_with_a_reset(near, far, model_server):
    gate = Gate()
    script = model_server.script(["A false start", gate, Cut], "The real reply.")
    session, turn = start(near, "talker", script.key)
    with far.stream_text(session, turn) as stream:
        read_until(stream, lambda items: "".join(item for item in items if isinstance(item, str)) == "A false start")
        gate.release()
        reset, *texts, ending = stream
    assert (reset, "".join(texts), ending.kind) == (Reset(turn), "The real reply.", "turn.succeeded")


@pytest.mark.parametrize("writer", ["alive", "dead"])
def test_a_cancel_through_another_process_keeps_and_charges_the_text_so_far(servers, near, far, model_server, writer):
    gate = Gate()
    half_a_call = Fragment({"tool_calls": [{"index": 0, "id": "x", "function": {"name": "pay", "arguments": '{"k'}}]})
    script = model_server.script([FIFTY, half_a_call, gate, "never sent"], "Next.")
    session, turn = start(near, "talker", script.key)
    with far.stream(session) as stream:
        read_until(stream, lambda items: text_of(items) == FIFTY)
    if writer == "dead":
        kill_writer(servers[0])
    cancelled = far.cancel_turn(session, turn)
    assert cancelled.state == "cancelled" and near.inspect_turn(session, turn) == cancelled
    script.requests[0].wait_closed()
    gate.release()

    kept = near.list_messages(session).messages[-1]
    assert (kept.text, kept.interrupted, kept.calls) == (FIFTY, True, [])
    assert near.read_artifact(cancelled.output) == FIFTY.encode()
    tokens = near.get_budget(session).tokens
    assert tokens.uncertain == tokens.reserved > 50
    wait_ready(servers[0])
    assert near.ask(session, "Go on").text == "Next."
    assert script.requests[1].messages[2]["content"].startswith(FIFTY) and not script.refusals
    assert near.inspect_turn(session, turn) == cancelled
    with pytest.raises(Conflict):
        near.cancel_turn(session, turn)


def test_losing_redis_loses_only_deltas(near, far, model_server, redis_server):
    gate = Gate()
    script = model_server.script([FIFTY, gate, " The end."])
    session, _ = start(near, "talker", script.key)
    with far.stream(session) as stream:
        items = read_until(stream, lambda items: text_of(items) == FIFTY)
        redis_server.stop()
        try:
            gate.release()
            items += (later := read_until(stream, has_ended))
        finally:
            redis_server.start()
        assert (text_of(items), text_of(later, Delta)) == (f"{FIFTY} The end.", "")

        def deltas_flow():
            near.send_input(session, model_server.script(FIFTY).key)
            return text_of(read_until(stream, has_ended), Delta)

        until(deltas_flow)


def test_a_reader_that_stops_reading_costs_bounded_memory_and_misses_nothing(servers, near):
    server, readers, turns, size = servers[0], 10, 40, 400_000
    session = near.create_session("reciter").id
    request = f"GET /v1/sessions/{session}/stream HTTP/1.0\r\nAuthorization: Bearer {server.developer_token}\r\n\r\n"
    with ExitStack() as stack:
        stalled = stack.enter_context(near.stream(session))
        before = server.process.memory_info().rss
        for _ in range(readers):
            reader = stack.enter_context(socket.socket())
            reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            reader.connect(("127.0.0.1", server.port))
            reader.sendall(request.encode())
        replies = [near.ask(session, f"20 {size // 20}").text for _ in range(turns)]
        growth = server.process.memory_info().rss - before
        assert [text_of(read_until(stalled, has_ended)) for _ in replies] == replies
    assert growth < readers * turns * size / 2


def test_expired_events_give_a_gap_and_leave_the_transcript(servers, near):
    session = near.create_session("talker").id
    near.ask(session, "old")
    cursor = near.list_events(session).events[1].cursor
    query(servers[0], "update runtime.log set at = at - 2 * 86400000 where session = %s", session)
    near.ask(session, "new")
    kept = near.list_events(session).events
    assert (kept[0].sequence, kept[0].kind) == (5, "input.accepted")
    gap = EventGap(cursor, True, kept[0].cursor)
    assert (near.list_events(session, after=cursor).gap, near.inspect_session(session).recent_events) == (gap, kept)
    with near.stream(session, after=cursor) as stream:
        assert list(stream) == [gap]
    assert [message.text for message in near.list_messages(session).messages][::2] == ["old", "new"]


def test_a_forged_cursor_reveals_nothing(servers, near):
    session, other = near.create_session("talker").id, near.create_session("talker").id
    earliest, key = near.list_events(session).events[0].cursor, ids.key_of("sess", session)
    for cursor in (near.list_events(other).events[0].cursor, ids.encode("cur", key, 999), "cur_" + "z" * 16):
        page = near.list_events(session, after=cursor)
        assert (page.events, page.gap) == ([], EventGap(cursor, True, earliest))
    with pytest.raises(InvalidInput):
        next(near.stream(session, after="nonsense"))
    with connect(servers[0], servers[0].admin_token) as stranger, pytest.raises(NotFound):
        next(stranger.stream(session, after=earliest))


def test_a_stream_ends_with_its_session(near, far):
    session = near.create_session("talker").id
    with far.stream(session) as stream:
        near.close_session(session)
        assert [event.kind for event in stream] == ["session.created", "session.closing", "session.completed"]


class Terminal:
    """`agentruntime chat`, with a pseudo-terminal as its controlling terminal, so that Ctrl-C is a real one."""

    def __init__(self, server, *arguments):
        self._keyboard, inner = pty.openpty()
        env = clean_environment() | {"AGENT_RUNTIME_URL": server.url, "AGENT_RUNTIME_TOKEN": server.developer_token}
        # A suite that a script starts in the background inherits a SIGINT that is ignored.
        command = ["env", "--default-signal=INT", "setsid", "--ctty", *COMMAND, "chat", *arguments]
        self.process = subprocess.Popen(command, stdin=inner, stdout=inner, stderr=inner, env=env)
        os.close(inner)
        self._unread = b""

    def expect(self, text):
        """Gives what was shown before it."""
        while text.encode() not in self._unread:
            assert select.select([self._keyboard], [], [], 60)[0], f"no {text!r} in {self._unread!r}"
            self._unread += os.read(self._keyboard, 4096)
        before, _, self._unread = self._unread.partition(text.encode())
        return before.decode()

    def answer(self, prompt, keys):
        self.expect(prompt)
        os.write(self._keyboard, keys.encode())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._keyboard)


def test_chat_streams_asks_for_approval_cancels_on_control_c_and_resumes(servers, near, model_server, effects):
    key, stuck, later = unique_name(), Gate(), Gate()
    script = model_server.script(
        CallTool("pay", {"key": key}), "Paid.", ["Once upon a time", stuck], ["Still", later, " here."]
    )
    with Terminal(servers[0], "--agent", "talker") as terminal:
        terminal.expect("Session ")
        session = terminal.expect(".")
        terminal.answer("you> ", f"{script.key}\n")
        terminal.expect(key)
        terminal.answer("[y/n] ", "y\n")
        terminal.expect("agent> Paid.")
        terminal.answer("you> ", "A story\n")
        terminal.answer("agent> Once upon a time", "\x03")
        terminal.expect("[Cancelled.]")
        script.requests[2].wait_closed()
        terminal.answer("you> ", "\x04")
        assert terminal.process.wait(60) == 0
    near.send_input(session, "Hello?")
    with Terminal(servers[1], "--session", session) as terminal:
        terminal.expect("Paid.")
        terminal.expect("agent> Still")
        later.release()
        terminal.expect(" here.")
    assert [turn.state for turn in near.list_turns(session).turns] == ["succeeded", "cancelled", "succeeded"]
    assert effects.count(key) == 1
