"""The OpenAI-compatible adapter, over HTTP, against the ways that real servers bend the format."""

import asyncio
import json
import socket
import time
from email.utils import formatdate
from types import SimpleNamespace

import httpx
import pytest

from agentruntime.contract import ArtifactReference
from agentruntime.executors.completion import ModelError, ModelRequest
from agentruntime.executors.openai import OpenAIProvider
from agentruntime.executors.openai_endpoint import Endpoint
from agentruntime.executors.openai_request import RequestWriter
from agentruntime.messages import Attachment, Call, Message
from agentruntime.models import OpenAIModel
from tests.support.model_server import CallTool, Cut, Delta, End, Finish, Gate, ModelServer, Raw, Status, chunk

KEY = "sk-test-0123456789"
PRIVATE = "the patient is called Ada"
HELLO = [Message("user", PRIVATE)]
IMAGE = Attachment(ArtifactReference(id="a", media_type="image/png", size_bytes=3, sha256="0" * 64), b"png")


def offered(*names):
    return [SimpleNamespace(name=name, description="A tool.", schema_json='{"type":"object"}') for name in names]


@pytest.fixture(scope="module")
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture
async def connect(server, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    providers = []

    def connect(*replies, window=None, **options):
        script = server.script(*replies, context_window=window)
        provider = OpenAIProvider(OpenAIModel(script.key, **{"base_url": server.url, "api_key": KEY, **options}))
        providers.append(provider)

        async def ask(messages=HELLO, tools=("add", "log"), pieces=None, **fields):
            pieces = [] if pieces is None else pieces
            completion = await provider.complete(
                ModelRequest("Help.", messages, offered(*tools), **fields), pieces.append
            )
            assert "".join(pieces) == completion.message.text
            return completion

        ask.requests = script.requests
        return ask

    yield connect
    for provider in providers:
        await provider.close()


async def failure(ask, **options):
    with pytest.raises(ModelError) as caught:
        await ask(**options)
    assert KEY not in str(caught.value) and "Ada" not in str(caught.value)
    return caught.value


def flags(error):
    return {name for name, value in vars(error).items() if value is True}


def fragment(name=None, arguments=None, **fields):
    return Delta({"tool_calls": [{**fields, "function": {"name": name, "arguments": arguments}}]})


def answered(message):
    """A history in which the runtime has minted ids for the reply's calls, and run them."""
    for number, call in enumerate(message.calls):
        call.id = f"minted-{number}"
    return [*HELLO, message, *(Message("tool", "done", call_id=call.id, name=call.name) for call in message.calls)]


async def test_a_reply_reports_usage_and_its_connection_is_used_again(connect):
    ask = connect("one two three")
    completion = await ask()
    await ask()
    first, second = ask.requests
    assert completion.message == Message("assistant", "one two three")
    assert (completion.input_tokens, completion.output_tokens) == (first.input_tokens, 3)
    assert first.client_port == second.client_port


async def test_text_arrives_before_the_end_and_a_cancel_closes_the_connection(connect):
    ask, arrived = connect(["early", Gate(), " late"]), asyncio.Queue()
    task = asyncio.create_task(ask(pieces=SimpleNamespace(append=arrived.put_nowait)))
    assert await arrived.get() == "early"
    task.cancel()
    await asyncio.to_thread(ask.requests[0].wait_closed)
    assert task.cancelled()


async def test_calls_do_not_queue_for_connections(connect):
    gate = Gate()
    ask = connect([gate, "ok"])
    calls = asyncio.gather(*(ask() for _ in range(150)))
    await asyncio.to_thread(gate.wait_reached, 150)
    gate.release()
    assert {completion.message.text for completion in await calls} == {"ok"}


@pytest.mark.parametrize("ending", ["", "/", " \n", "/chat/completions"])
async def test_the_environment_is_read_as_people_type_it(connect, server, monkeypatch, ending):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url + ending)
    monkeypatch.setenv("OPENAI_API_KEY", f" {KEY}\r\n")
    ask = connect(base_url=None, api_key=None)
    await ask()
    assert ask.requests[0].headers["Authorization"] == f"Bearer {KEY}"


async def test_a_local_server_needs_no_key(connect):
    ask = connect(api_key=None)
    await ask()
    assert "Authorization" not in ask.requests[0].headers


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"base_url": "localhost:8000"}, "http://"),
        ({"api_key": f"{KEY}\nmore"}, "line break"),
        ({"settings": {"seed": object()}}, "JSON"),
        ({"settings": {"max_tokens": "9"}}, "whole number"),
    ],
)
async def test_a_mistaken_model_is_explained(connect, options, cause):
    error = await failure(connect(**options))
    assert cause in str(error) and not flags(error)


async def test_a_server_that_is_down_is_retryable_and_free(connect):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        error = await failure(connect(base_url=f"http://127.0.0.1:{unused.getsockname()[1]}/v1?key={KEY}"))
    assert "cannot connect" in str(error) and flags(error) == {"retryable"}


def test_openai_itself_gets_its_own_fields_and_needs_a_key():
    model = OpenAIModel("gpt-5", base_url="https://api.openai.com/v1", api_key="")
    request = ModelRequest("", HELLO, max_output_tokens=7, output_schema_json='{"type":"object"}')
    body = RequestWriter(model, Endpoint(model)).body(request)
    assert body["max_completion_tokens"] == 7 and "max_tokens" not in body
    assert body["response_format"]["json_schema"]["schema"] == {"type": "object"}
    with pytest.raises(ModelError, match="OPENAI_API_KEY"):
        Endpoint(model).headers()


async def test_settings_cannot_lift_the_output_cap(connect):
    ask = connect("a b c d", settings={"max_tokens": 99, "n": 5, "temperature": 0, "tool_choice": "auto"})
    message = (await ask(max_output_tokens=2, tools=())).message
    assert (message.text, message.interrupted) == ("a b", True)
    assert set(ask.requests[0].body) == {"model", "messages", "stream", "stream_options", "temperature", "max_tokens"}


async def test_a_field_that_the_server_refuses_is_replaced_on_the_next_try(connect):
    ask = connect(
        Status(400, {"error": {"message": "'max_tokens' is not supported. Use 'max_completion_tokens' instead."}}),
        Status(422, {"detail": [{"loc": ["body", "stream_options"], "msg": "Extra inputs are not permitted"}]}),
        "a b c",
        max_output_tokens=2,
    )
    assert flags(await failure(ask)) == flags(await failure(ask)) == {"retryable"}
    assert (await ask()).message.text == "a b"
    assert not {"max_tokens", "stream_options"} & set(ask.requests[2].body)


async def test_tool_names_that_providers_refuse_are_mapped_both_ways(connect):
    names = ["files.read", "files_read", "x" * 128, "x" * 127, "7zip"]
    ask = connect(lambda request: [CallTool(name) for name in request.tool_names], "ok")
    message = (await ask(tools=names)).message
    assert [call.name for call in message.calls] == names
    await ask(answered(message), tools=names)
    first, second = ask.requests
    assert second.messages[:2] == first.messages and second.body["tools"] == first.body["tools"]


async def test_an_awkward_history_is_accepted_and_images_follow_all_results(connect):
    long_id = "c" * 80
    ask = connect()
    await ask(
        [
            Message("user", "one"),
            Message("assistant", " ", interrupted=True),
            Message("user", "two", attachments=(IMAGE,)),
            Message("assistant", "Looking."),
            Message("assistant", calls=(Call(long_id, "add", "{}"), Call("b", "gone.tool", "{}"))),
            Message("tool", "", call_id=long_id, name="add", attachments=(IMAGE,)),
            Message("tool", "fine", call_id="b", name="gone.tool"),
            Message("user", "three"),
        ]
    )
    messages = ask.requests[0].messages
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,cG5n"}}
    assert [message["role"] for message in messages] == ["system", "user", "assistant", "tool", "tool", "user"]
    assert messages[1]["content"] == [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}, image]
    assert messages[5]["content"][1:] == [image, {"type": "text", "text": "three"}]


A, B = '{"a":1}', '{"b":2}'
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


async def test_opaque_fields_go_back_unchanged(connect):
    signature = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
    block, sealed = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted", "data": "eA=="}
    steps = [
        Delta({"reasoning_content": "Let me", "reasoning_details": [block | {"text": "Let me"}], "token_ids": [1]}),
        Delta({"reasoning_content": " add", "reasoning_details": [block | {"text": " add", "signature": "s"}, sealed]}),
        CallTool("add", A),
        Delta({"tool_calls": [signature]}),
    ]
    ask = connect(steps, "ok")
    await ask(answered((await ask()).message))
    assert ask.requests[1].messages[2] == {
        "role": "assistant",
        "content": "",
        "reasoning_content": "Let me add",
        "reasoning_details": [block | {"text": "Let me add", "signature": "s"}, sealed],
        "tool_calls": [
            {"id": "minted-0", "type": "function", "function": {"name": "add", "arguments": A}, **signature}
        ],
    }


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


def refused(status, message="", **fields):
    return Status(status, {"error": {"message": f"{message} {KEY} {PRIVATE}", **fields}})


BROKEN = {"retryable", "maybe_billed"}
FAILURES = [
    (refused(401, code="invalid_api_key"), "OPENAI_API_KEY", set()),
    (Status(400, [{"error": {"code": 400, "message": "API key not valid."}}]), "OPENAI_API_KEY", set()),
    (refused(403), "denied access", set()),
    (refused(404, code="model_not_found"), "model's name", set()),
    (refused(400, "Model Not Exist"), "model's name", set()),
    (Status(400, {"detail": "Server is pinned to 'a'; requested 'b'."}), "model's name", set()),
    (refused(400, "gemma does not support tools"), "cannot call tools", set()),
    (refused(400, code="unsupported_value", param="temperature"), "unsupported_value, temperature", set()),
    (refused(400, code=KEY, param=PRIVATE), "refused the request", set()),
    (refused(429, code="insufficient_quota"), "no quota", set()),
    (refused(429, "You exceeded your current quota", code=429), "rate limited", {"retryable", "rate_limited"}),
    (refused(429, "Request too large for gpt-4o on tokens per min"), "context window", {"overflow"}),
    (refused(400, type="exceed_context_size_error"), "context window", {"overflow"}),
    (Status(502, "<html>Bad gateway</html>"), "HTTP 502", BROKEN),
    (refused(503), "HTTP 503", {"retryable"}),
    (Status(307, headers={"Location": "/v1/chat/completions"}), "redirect", set()),
    (Status(200, "<html></html>", {"Content-Type": "text/html"}), "base URL", set()),
    (Status(200, {"status": "ok"}), "base URL", set()),
    (refused(200, code=402), "no quota", {"maybe_billed"}),
    (["hi", Raw({"error": PRIVATE})], "an error in its reply", BROKEN),
    ([Raw(b'error: {"message":"exceeds the context size"}\n\n')], "context window", {"overflow", "maybe_billed"}),
    (["hi", Finish("error")], "middle", BROKEN),
    (["hi", CallTool("add"), Cut], "middle", BROKEN),
    (["hi", End], "middle", BROKEN),
    ([Cut], "closed the connection", BROKEN),
    (["hi", Raw(b"data: {oops\n\n")], "not JSON", BROKEN),
    ([Raw({"choices": [7]})], "not a chat completion", BROKEN),
    ([Finish("content_filter")], "content filter", {"maybe_billed"}),
    (lambda _: ["x" * 2**20] * 5, "over 4 MiB", {"maybe_billed"}),
    (lambda _: [Raw(b"x" * 2**20)] * 17, "over 16 MiB", {"maybe_billed"}),
]


@pytest.mark.parametrize(("reply", "cause", "expected"), FAILURES, ids=[cause for _, cause, _ in FAILURES])
async def test_a_failure_names_its_cause_and_is_not_retried(connect, reply, cause, expected):
    ask = connect(reply)
    error = await failure(ask)
    assert cause in str(error) and flags(error) == expected
    assert len(ask.requests) == 1


async def test_a_full_context_window_is_an_overflow(connect):
    assert flags(await failure(connect(window=100), messages=[Message("user", "word " * 100)])) == {"overflow"}


async def test_retry_after_is_read_as_seconds_or_a_date(connect):
    values = ["7", formatdate(time.time() + 1000, usegmt=True), formatdate(0, usegmt=True), "soon", "9" * 400]
    ask = connect(*(Status(429, headers={"Retry-After": value}) for value in values))
    waits = [(await failure(ask)).retry_after_seconds for _ in values]
    assert waits == [7, pytest.approx(1000, abs=200), 0, 0, 3600]


async def test_a_wait_in_milliseconds_is_preferred(connect):
    ask = connect(Status(429, headers={"retry-after-ms": "1500", "Retry-After": "2"}))
    assert (await failure(ask)).retry_after_seconds == 1.5


def calling(call_id="a", name="add", arguments="{}"):
    return {"role": "assistant", "tool_calls": [{"id": call_id, "function": {"name": name, "arguments": arguments}}]}


USER, RESULT = {"role": "user", "content": "hi"}, {"role": "tool", "tool_call_id": "a", "content": "ok"}


@pytest.mark.parametrize(
    ("history", "status"),
    [
        ([calling(), RESULT], 200),
        ([calling()], 400),
        ([calling(), USER, RESULT], 400),
        ([calling(), RESULT, RESULT], 400),
        ([calling("b"), RESULT], 400),
        ([calling(), RESULT, calling(), RESULT], 400),
        ([calling(arguments="{"), RESULT], 400),
        ([calling(name="a.b"), RESULT], 400),
        ([USER], 400),
    ],
)
def test_the_test_server_refuses_malformed_history(server, history, status):
    script = server.script()
    body = {"model": "any", "messages": [{"role": "user", "content": f"for {script.key}"}, *history]}
    response = httpx.post(f"{server.url}/chat/completions", json=body, trust_env=False)
    assert (response.status_code, len(script.requests)) == (status, 1)
