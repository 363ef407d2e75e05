"""A Session's stream, and a Turn's text from it."""

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentruntime import (
    Client,
    ProtocolError,
    StreamGap,
    TransportError,
)
from agentruntime.client import KeepAlive
from agentruntime.contract import Event, EventGap
from agentruntime.extensions import Chunk, Delta, Reset
from tests import scripted_server as canned
from tests.client.samples import build, done, drain
from tests.scripted_server import (
    SESSION,
    TURN,
    Pieces,
    Script,
    answer,
    chunk,
    cursor,
    delta,
    events,
    happened,
    reset,
)


def shown(items):
    text = ""
    for item in items:
        text = "" if isinstance(item, Reset) else text + item if isinstance(item, str) else text
    return text


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
async def test_the_stream_yields_typed_items_however_it_is_cut(connect, line_end):
    gap = canned.frame("gap", {"requested_after": cursor(9), "inspect_session": True})
    body = (
        gap + b": ping\n\n" + delta(0, "é\u2028") + chunk(1, 0, "é\u2028") + reset(2) + happened(3, "session.completed")
    )
    client, _ = connect(events(*(bytes([byte]) for byte in body.replace(b"\n", line_end))))
    stream = client.stream(SESSION, keep_alives=True)
    items = await drain(stream)
    assert [type(item) for item in items] == [EventGap, KeepAlive, Delta, Chunk, Reset, Event]
    assert (items[3].text, stream.cursor) == ("é\u2028", cursor(3))


async def test_closing_a_stream_leaves_its_cursor_at_the_last_item_read(connect):
    body = Pieces([chunk(1, 0, "a") + chunk(2, 1, "b")])
    client, _ = connect(answer(body, headers={"Content-Type": "text/event-stream"}))
    stream = client.stream(SESSION)
    if isinstance(client, Client):
        with stream:
            next(stream)
    else:
        async with stream:
            await anext(stream)
    assert (stream.cursor, body.closed, await drain(stream)) == (cursor(1), True, [])


async def test_a_stream_that_ends_early_is_an_error_unless_the_session_is_over(connect):
    over = canned.session_view("completed", recent_events=[canned.event(5, "session.completed")])
    client, _ = connect(events(), answer(canned.session_view()), events(), answer(over), events(), answer(over))
    for _ in range(2):
        with pytest.raises(TransportError, match="before the Session did"):
            await drain(client.stream(SESSION, after=cursor(4)))
    assert await drain(client.stream(SESSION, after=cursor(5))) == []


@pytest.mark.parametrize("pieces", [[b"data: " + b"x" * 300], [b"data: x\n"] * 300, [canned.frame("novel", {})]])
async def test_an_endless_or_unknown_stream_item_is_rejected(connect, pieces):
    client, _ = connect(events(*pieces), event_bytes=200)
    with pytest.raises(ProtocolError):
        await drain(client.stream(SESSION))


async def test_text_resumes_with_no_gap_or_repeat(connect):
    other = "turn_" + "b" * 16
    client, script = connect(
        events(
            chunk(1, 0, "x", other),
            happened(2, "turn.failed", other),
            chunk(3, 0, "né"),
            delta(3, "e "),
            chunk(4, 3, "e ici")[:-3],
            httpx.ReadError("cut"),
        ),
        events(
            delta(20, "lost"), chunk(4, 3, "e ici"), delta(3, "e "), happened(5, "turn.succeeded"), chunk(6, 8, "!")
        ),
    )
    stream, items = client.stream_text(SESSION, TURN), []
    with pytest.raises(TransportError):
        await drain(stream, items)
    assert len(script.requests) == 1
    await done(stream.resume())
    await drain(stream, items)
    assert (items[:-1], items[-1].kind) == (["né", "e ", "ici"], "turn.succeeded")
    assert script.requests[1].headers["Last-Event-ID"] == cursor(3)


@pytest.mark.parametrize(
    "pieces",
    [
        [chunk(1, 0, "old"), reset(2), chunk(3, 0, "new text")],
        [chunk(1, 0, "new "), delta(4, "words of a dead Attempt"), chunk(2, 4, "text")],
    ],
)
async def test_abandoned_text_is_reset(connect, pieces):
    client, _ = connect(events(*pieces, happened(9, "turn.succeeded")))
    assert shown(await drain(client.stream_text(SESSION, TURN))) == "new text"


@pytest.mark.parametrize(
    "piece",
    [
        chunk(2, 5, "late"),
        canned.frame("gap", {"requested_after": cursor(1), "inspect_session": True}),
        happened(2, "session.failed", None),
    ],
)
async def test_text_with_a_hole_is_an_error(connect, piece):
    client, _ = connect(events(piece))
    with pytest.raises(StreamGap):
        await drain(client.stream_text(SESSION, TURN))


@given(st.text("aé🙂", min_size=1, max_size=12), st.data())
def test_any_mix_of_deltas_and_chunks_gives_the_text_once(text, data):
    def part(start, end):
        return len(text[:start].encode()), text[start:end]

    positions = st.integers(0, len(text))
    cuts = sorted({0, len(text), *data.draw(st.lists(positions))})
    pieces = []
    for number in range(1, len(cuts)):
        pieces += [delta(*part(*span)) for span in data.draw(st.lists(st.tuples(positions, positions), max_size=4))]
        pieces.append(chunk(number, *part(cuts[number - 1], cuts[number])))
    client = build(Client, Script(events(*pieces, happened(99, "turn.succeeded"))))
    assert "".join(list(client.stream_text(SESSION, TURN))[:-1]) == text
