"""A reply's text and usage, in the ways that real servers bend the format."""

import json

import pytest

from agentruntime.executors.completion import ModelError
from agentruntime.executors.openai_reply import ReplyReader
from agentruntime.messages import Call, Message
from tests.openai_compatible.adapter import A
from tests.support.model_server import Cut, Delta, End, Finish, Gate, Raw, Status, chunk


def used(**usage):
    return Raw({"choices": [], "usage": usage})


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([], (None, None, 0)),
        ([used(prompt_tokens=0, completion_tokens=0)], (None, None, 0)),
        ([used(prompt_tokens=9, completion_tokens=-1)], (9, None, 0)),
        ([used(prompt_tokens=9, completion_tokens=1), used(prompt_tokens=None, completion_tokens=2)], (9, 2, 0)),
        ([used(prompt_tokens=9, completion_tokens=2, total_tokens=30)], (9, 21, 0)),
        ([used(prompt_tokens=9, completion_tokens=2, prompt_tokens_details={"cached_tokens": 4})], (9, 2, 4)),
    ],
)
async def test_usage_is_read_and_never_invented(connect, steps, expected):
    completion = await connect(["hi", *steps, Finish(usage=False)])()
    assert (completion.input_tokens, completion.output_tokens, completion.cached_tokens) == expected


ODD_STREAM = (
    ': ping\r\n\r\nevent: message\r\ndata:{"choices":[{"delta":{"content":"é"}}]}\r\n\r\ndata:\r\n\r\n'
    'data: {"choices":\r\ndata: [{"delta":{"content":"!"}}]}\r\n\r\ndata: [DONE]'
).encode()
TEXTS = {
    "odd framing": ([*(Raw(bytes([byte])) for byte in ODD_STREAM), End], "é!"),
    "broken Unicode": (["a\0", "\ud83d", "\ude00", "\ude00", "\ud83d"], "a\ufffd😀\ufffd\ufffd"),
    "broken UTF-8": ([Raw(b'data: {"choices":[{"delta":{"content":"a\xff"}}]}\n\n')], "a\ufffd"),
    "parts": ([Delta({"content": [{"type": "thinking"}, {"type": "text", "text": "hi"}]})], "hi"),
    "refusal": ([Delta({"content": None, "refusal": "I cannot."})], "I cannot."),
    "cut after the finish": (["hi", Raw(chunk({}, "stop")), Cut], "hi"),
    "left open": (["hi", Raw(b"data: [DONE]\n\n"), Gate()], "hi"),
    "empty": ([], ""),
}


@pytest.mark.parametrize(("steps", "text"), TEXTS.values(), ids=TEXTS)
async def test_text_survives_bent_streams(connect, steps, text):
    assert (await connect(steps)()).message.text == text


async def test_a_surrogate_pair_survives_a_pause_between_its_halves(connect):
    class Pieces(list):
        def append(self, text):
            super().append(text)
            gate.release()

    gate, pieces = Gate(), Pieces()
    await connect(["a\ud83d", gate, "\ude00"])(pieces=pieces)
    assert pieces == ["a", "😀"]


async def test_an_answer_that_is_not_streamed_works(connect):
    call = {"id": "same", "function": {"name": "add", "arguments": {"a": 1}}}
    body = {"choices": [{"message": {"content": "hi", "tool_calls": [call, call]}}], "usage": {"prompt_tokens": 3}}
    completion = await connect(Status(200, json.dumps(body, indent=1)))()
    assert completion.message == Message("assistant", "hi", (Call("", "add", A),) * 2)
    assert completion.input_tokens == 3


def event(delta, reason=None):
    return f"data: {json.dumps(chunk(delta, reason), ensure_ascii=False)}\n\n".encode()


def read(pieces):
    reader = ReplyReader("the model", {}, len)
    for piece in pieces:
        reader.feed(piece)
    return reader.finish().message


MIB, STOP = 2**20, event({}, "stop")


def padded_event(size):
    return b'data: {"choices":[{"delta":{}}]}'.ljust(size - 1) + b"\n"


@pytest.mark.parametrize(
    ("most", "stream"),
    [
        (4 * MIB, lambda size: [event({"content": "é" * (size // 2) + "x" * (size % 2)})]),
        (8 * MIB, lambda size: [event({"reasoning": "x" * (size - 1)})]),
        (16 * MIB, lambda size: [padded_event(size)]),
        (512 * MIB, lambda size: [b":".ljust(MIB - 1) + b"\n"] * 511 + [padded_event(size - 511 * MIB - len(STOP))]),
    ],
    ids=["text", "reasoning", "event", "stream"],
)
def test_a_reply_is_read_up_to_each_limit_and_not_past_it(most, stream):
    assert not read([*stream(most), STOP]).interrupted
    with pytest.raises(ModelError, match=f"over {most // MIB} MiB"):
        read([*stream(most + 1), STOP])


def spread_event(count):
    return [
        b'data: {"choices": [{"delta": {"content": "a"}}], "padding": [\n',
        *[b"data: 1,\n"] * count,
        b"data: 1]}\n\n",
    ]


def named_fragments(count):
    pieces = ['{"a":[{}', *[",{}"] * count, "]}"]
    calls = ({"index": 0, "id": "x", "function": {"name": "add", "arguments": each}} for each in pieces)
    return [event({"content": "a"}), *(event({"tool_calls": [call]}) for call in calls)]


@pytest.mark.parametrize("stream", [spread_event, named_fragments])
def test_what_comes_in_many_pieces_is_not_parsed_again_for_each(stream, monkeypatch):
    parsed, loads = [], json.loads
    monkeypatch.setattr(json, "loads", lambda text, **options: parsed.append(len(text)) or loads(text, **options))
    message = read([*(pieces := stream(2000)), STOP])
    assert message.text == "a" and not any(call.problem for call in message.calls)
    assert sum(parsed) <= sum(map(len, pieces))
