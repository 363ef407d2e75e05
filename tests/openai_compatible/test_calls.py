"""Tool calls, in the ways that real servers bend the format."""

import json

import pytest

from agentruntime.messages import Call
from tests.openai_compatible.adapter import A, B, answered
from tests.support.model_server import CallTool, Delta, Finish


def fragment(name=None, arguments=None, **fields):
    return Delta({"tool_calls": [{**fields, "function": {"name": name, "arguments": arguments}}]})


TWO = [("add", A), ("log", B)]
ASSEMBLY = {
    "interleaved": (
        [fragment("add", index=0), fragment("log", index=1), fragment(None, A, index=0), fragment(None, B, index=1)],
        TWO,
    ),
    "no index or id": ([fragment("add", '{"a"'), fragment(None, ":1}"), fragment("log", B)], TWO),
    "only ids": ([fragment("add", id="x"), fragment("log", B, id="y"), fragment(None, A, id="x")], TWO),
    "one index and id": ([fragment("add", A, index=0, id="x"), fragment("log", B, index=0, id="x")], TWO),
    "one tool twice": ([fragment("add", A, index=0), fragment("add", B, index=0)], [("add", A), ("add", B)]),
    "one id twice": ([fragment("add", A, index=0, id="x"), fragment("add", A, index=1, id="x")], [("add", A)] * 2),
    "no arguments": ([fragment("add"), fragment("log", "")], [("add", "{}"), ("log", "{}")]),
    "ids change": ([fragment("add", '{"a"', index=0, id="x"), fragment("add", ":1}", index=0, id="y")], TWO[:1]),
    "indexes change": ([fragment("add", '{"a"', index=0), fragment(None, ":1}", index=1)], TWO[:1]),
    "name in parts": ([fragment("a", index=0), fragment("dd", index=0), fragment(None, A, index=0)], TWO[:1]),
    "sent again": ([fragment("add", '{"a"', id="x"), fragment(None, ":1}"), fragment("add", A, id="x")], TWO[:1]),
    "placeholder": ([fragment("add", "{}", index=0), fragment(None, A, index=0)], TWO[:1]),
    "object": ([fragment("add", {"a": 1})], TWO[:1]),
    "encoded twice": ([fragment("functions.add", json.dumps(A))], TWO[:1]),
    "legacy": ([Delta({"function_call": {"name": "add", "arguments": A}})], TWO[:1]),
    "broken text": (
        [fragment("add", '{"a":"\ud83d'), fragment(None, '\ude00\\u0000"}')],
        [("add", '{"a":"😀\ufffd"}')],
    ),
}


@pytest.mark.parametrize(("steps", "expected"), ASSEMBLY.values(), ids=ASSEMBLY)
async def test_unambiguous_calls_work(connect, steps, expected):
    calls = (await connect(steps)()).message.calls
    assert calls == tuple(Call("", name, arguments) for name, arguments in expected)


PROBLEMS = {
    "not valid JSON": [CallTool("add", '{"a": ')],
    "Extra data": [CallTool("add", A + B)],
    "JSON object": [CallTool("add", "[1]")],
    "two different values": [CallTool("add", '{"a":1,"a":2}')],
    "not finite": [CallTool("add", '{"a":1e999}')],
    "nested": [CallTool("add", '{"a":' * 40 + "1" + "}" * 40)],
    "levels": [CallTool("add", "[" * 100_000)],
    "larger": [CallTool("add", {"a": "x" * 2**20})],
    "name a tool": [CallTool("rm -rf\0")],
    "more than 64": [CallTool("add")] * 65,
    "malformed": [Finish("function_call_filter: MALFORMED_FUNCTION_CALL")],
}


@pytest.mark.parametrize(("problem", "steps"), PROBLEMS.items(), ids=PROBLEMS)
async def test_other_calls_cannot_run_and_leave_a_valid_history(connect, problem, steps):
    ask = connect(steps, "ok")
    message = (await ask()).message
    [call] = message.calls
    assert problem in call.problem and call.arguments == {}
    assert (await ask(answered(message))).message.text == "ok"


@pytest.mark.parametrize("cap", [4, 5])
async def test_a_call_cut_off_by_the_output_cap_cannot_run(connect, cap):
    message = (await connect([CallTool("add", A), CallTool("log", B)])(max_output_tokens=cap)).message
    assert message.interrupted and message.calls[0] == Call("", "add", A)
    assert "cut off" in message.calls[1].problem


@pytest.mark.parametrize("size", [1, 2, 3, 7])
async def test_braces_and_quotes_inside_strings_do_not_end_a_call(connect, size):
    arguments = json.dumps({"a": '}"}\\', "b": [{"c": "{"}, {}]}, separators=(",", ":"))
    steps = [fragment("add", arguments[start : start + size], index=0) for start in range(0, len(arguments), size)]
    assert (await connect(steps * 2)()).message.calls == (Call("", "add", arguments),) * 2


def nested(levels):
    return '{"a":' * levels + "1" + "}" * levels


@pytest.mark.parametrize(
    ("most", "steps"),
    [
        (64, lambda count: [CallTool("add")] * count),
        (32, lambda levels: [CallTool("add", nested(levels))]),
        (2**20, lambda size: [CallTool("add", '{"a":"' + "é" * 1000 + "x" * (size - 2008) + '"}')]),
    ],
    ids=["calls", "depth", "bytes"],
)
async def test_calls_run_up_to_each_limit_and_not_past_it(connect, most, steps):
    ask = connect(steps(most), steps(most + 1))
    assert {call.problem for call in (await ask()).message.calls} == {""}
    [refused] = (await ask()).message.calls
    assert str(most) in refused.problem
