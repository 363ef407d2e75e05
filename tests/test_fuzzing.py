"""Our own parsers, on generated and damaged input: each gives a result or its own kind of error, and nothing else."""

import json
from contextlib import suppress
from functools import cache
from itertools import pairwise
from typing import get_args

import httpx
import msgspec
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from agentruntime import contract, extensions
from agentruntime.api import bodies
from agentruntime.client.readers import EventReader, TextReader
from agentruntime.client.wire import Bounds
from agentruntime.errors import InvalidInput, ProtocolError, StreamGap
from agentruntime.executors.completion import ModelError
from agentruntime.executors.openai_reply import ReplyReader
from agentruntime.executors.schemas import check_schema, schema_problem
from agentruntime.kernel import ids, records
from agentruntime.kernel.state import decode_session
from agentruntime.store.sessions import CHECKPOINT_FORMAT, Sessions
from agentruntime.text import clean
from tests.kernel.desk import DONE, Desk, call

seeded = settings(max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
SESSION, TURN = ids.encode("sess", 7), ids.encode("turn", 7, 2)

texts = st.text('a \n\r\0"\\{}é😀\ud83d\ude00\u2028', max_size=6)
scalars = st.sampled_from([None, True, 0, 1, -1, 2**70, 0.5, float("nan"), float("inf")]) | texts
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner), max_leaves=3)
cuts = st.lists(st.integers(0, 600), max_size=6)


def pieces(content, places):
    edges = sorted({0, len(content), *(place % (len(content) + 1) for place in places)})
    return [content[start:end] for start, end in pairwise(edges)]


@st.composite
def damaged(draw, content):
    content = bytearray(content)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(content)))
        content[start : start + draw(st.integers(0, 2))] = draw(st.binary(max_size=2))
    return bytes(content)


def slots(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        yield from slots(item)


@st.composite
def altered(draw, sample):
    """`sample` with a value or two, at any depth, swapped for anything."""
    sample = json.loads(json.dumps(sample))
    for _ in range(draw(st.integers(1, 2))):
        places = list(slots(sample))
        container, key = places[draw(st.integers(0, len(places) - 1))]
        container[key] = draw(values)
    return sample


def chunk(reason=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": reason}]}


def provider_stream(chunks, ending="\n"):
    return "".join(f"data: {each}{ending * 2}" for each in [*map(json.dumps, chunks), "[DONE]"]).encode()


def read_reply(arriving):
    spoken = []
    reader = ReplyReader("model", {"look": "look"}, spoken.append)
    for piece in arriving:
        reader.feed(piece)
    completion = reader.finish()
    message = completion.message
    assert "".join(spoken) == message.text == clean(message.text)
    assert all(isinstance(each.arguments, dict) for each in message.calls)
    assert msgspec.msgpack.decode(records.encode(message), type=type(message)).text == message.text
    return message


REPLY = [
    chunk(content="Hi", reasoning_details=[{"type": "reasoning.text", "text": "Hm", "index": 0}]),
    chunk(content=[{"type": "text", "text": "!"}], reasoning_details=[{"type": "reasoning.text", "index": 0}]),
    chunk(tool_calls=[{"index": 0, "id": "a", "function": {"name": "look", "arguments": '{"a"'}, "extra_content": {}}]),
    chunk("tool_calls", tool_calls=[{"index": 0, "function": {"arguments": ": 1}"}}]),
    {"usage": {"prompt_tokens": 3, "total_tokens": 5, "prompt_tokens_details": {"cached_tokens": 1}}, "error": None},
]


@seeded
@given(st.lists(texts, max_size=5), st.sampled_from(["\n", "\r\n"]), st.sampled_from([b"", b"\xef\xbb\xbf"]), cuts)
def test_a_providers_text_is_the_same_wherever_its_stream_is_cut(words, ending, mark, places):
    content = mark + provider_stream([*(chunk(content=each) for each in words), chunk("stop")], ending)
    assert read_reply(pieces(content, places)).text == clean("".join(words))


@settings(seeded, max_examples=500)
@example(provider_stream([chunk("stop", content="Hi", extra_content={"n": 2**70})]), [])
@given(altered(REPLY).map(provider_stream) | damaged(provider_stream(REPLY)), cuts)
def test_a_broken_provider_stream_gives_a_storable_message_or_a_model_error(content, places):
    with suppress(ModelError):
        read_reply(pieces(content, places))


@seeded
@given(st.sampled_from(get_args(ids.Kind)), st.data())
def test_a_damaged_id_or_cursor_is_invalid_or_names_something_else(kind, data):
    whole = ids.encode(kind, 7, 2)
    text = data.draw(damaged(whole.encode())).decode("latin-1")
    with suppress(InvalidInput):
        key, number = ids.decode(kind, text)
        assert 0 <= key < 2**63 and ((key, number) == (7, 2)) == (text == whole)


@seeded
@given(st.data())
def test_a_request_body_is_storable_or_invalid(data):
    sample = {"parts": [{"kind": "text", "text": "Hi"}], "context": {"a": [1]}}
    encoded = altered(sample).map(lambda each: json.dumps(each).encode())
    content = data.draw(encoded | damaged(json.dumps(sample).encode(data.draw(st.sampled_from(["utf-8", "utf-16"])))))
    with suppress(InvalidInput):
        body = bodies.parse(content, data.draw(st.sampled_from([extensions.Ask, contract.SendInput])))
        assert b"\\u0000" not in bodies.stored_json(body.context, "it").encode() + msgspec.json.encode(body)


def test_text_in_utf16_is_cleaned_like_any_other():
    assert bodies.parse('{"text": "\\u0000"}'.encode("utf-16-le"), extensions.Ask).text == "\ufffd"


SCHEMA = {
    "type": "object",
    "properties": {"a": {"anyOf": [{"pattern": "^a+$"}, {"items": {"multipleOf": 0.5}, "maxItems": 1}]}},
    "patternProperties": {"b": {"enum": [1]}},
    "required": ["a"],
}


@seeded
@given(altered(SCHEMA), values)
def test_a_schema_is_refused_or_can_check_any_arguments(schema, value):
    with suppress(InvalidInput):
        schema, value = bodies.parse(json.dumps([schema, value]).encode(), list)
        check_schema(schema)
        assert len(schema_problem(json.dumps(schema), json.dumps({"a": value})).encode()) <= 900


@cache
def busy_desk():
    desk = Desk()
    desk.calls(call("look"), call("pay", needs_approval=True))
    desk.report(DONE)
    desk.admit("next")
    return desk


@seeded
@given(st.data())
def test_a_damaged_commit_is_a_decoding_error_or_a_commit_that_can_be_written_again(data):
    content = data.draw(st.sampled_from(busy_desk().commits).flatmap(damaged))
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        written = records.encode(records.decode_commit(content))
        assert records.encode(records.decode_commit(written)) == written


class LogOnly(Sessions):
    def __init__(self):
        pass

    async def commits(self, key):
        for body in busy_desk().commits:
            yield records.decode_commit(body)


@seeded
@given(st.data())
async def test_a_checkpoint_that_cannot_be_read_gives_way_to_the_log(data):
    desk = busy_desk()
    state = data.draw(damaged(records.encode(desk.session)))
    try:
        expected = decode_session(state)
    except (msgspec.DecodeError, ValueError):
        expected = desk.session
    assert await LogOnly().restore(desk.key, CHECKPOINT_FORMAT + state, None, []) == expected


def own_stream(items, ending="\n"):
    frames = (f"event: {kind}\nid: c{n}\ndata: {json.dumps(item)}\n\n: \n\n" for n, (kind, item) in enumerate(items))
    return "".join(frames).replace("\n", ending).encode(errors="replace")


def read_own(reader, arriving):
    reader.start(httpx.Headers({"Content-Type": "text/event-stream"}))
    return [item for piece in arriving for item in reader.feed(piece)]


def spoken(words):
    offset = 0
    for number, text in enumerate(words, 1):
        yield "delta", {"turn_id": TURN, "offset": offset, "text": text, "transient": True}
        yield "chunk", {"turn_id": TURN, "number": number, "offset": offset, "text": text}
        offset += len(text.encode())


@seeded
@given(st.lists(texts.map(clean).filter(bool), min_size=1, max_size=4), st.sampled_from(["\n", "\r\n"]), cuts)
def test_the_client_gives_each_byte_of_text_once_wherever_the_stream_is_cut(words, ending, places):
    reader = TextReader(SESSION, TURN, None, False, Bounds())
    assert read_own(reader, pieces(own_stream(spoken(words), ending), places)) == words
    assert reader.cursor == f"c{2 * len(words) - 1}"


ITEMS = [*spoken(["é", "b"]), ("reset", {"turn_id": TURN})]


@seeded
@given(st.data(), cuts)
def test_a_broken_stream_gives_the_client_items_or_a_protocol_error(data, places):
    items = altered([item for _, item in ITEMS]).map(lambda all: zip((kind for kind, _ in ITEMS), all, strict=True))
    content = data.draw(items.map(own_stream) | damaged(own_stream(ITEMS)))
    for reader in (EventReader(SESSION, None, True, Bounds()), TextReader(SESSION, TURN, None, True, Bounds())):
        with suppress(ProtocolError, StreamGap):
            assert None not in read_own(reader, pieces(content, places))
