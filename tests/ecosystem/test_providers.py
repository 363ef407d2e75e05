"""The providers' own SDKs, through Pydantic AI, against a local server that speaks their wire formats."""

import asyncio
import json
import sys
import threading
from datetime import timedelta
from functools import partial
from unittest.mock import Mock

import pytest
from pydantic_ai import direct, exceptions

from agentruntime import Agent, App, Budget, DefinitionError, HostedModel, Message, OpenAIModel, Price, tool
from agentruntime.contract import ArtifactReference
from agentruntime.errors import SetupError
from agentruntime.executors.completion import ModelError, ModelRequest
from agentruntime.executors.openai_request import wire_name
from agentruntime.executors.prices import lookup
from agentruntime.executors.providers import provider_for
from agentruntime.kernel import ids
from agentruntime.kernel.records import AttemptRecorded, OutcomeRecorded
from agentruntime.messages import Attachment
from agentruntime.testing import LocalRuntime
from tests.ecosystem.provider_server import SIGNATURE, Failure, Reply
from tests.support.manual import run_example
from tests.support.model_server import CallTool, Cut, Gate, Status
from tests.support.services import free_port

NAMES = ["anthropic:claude-sonnet-5-5", "google:gemini-3.8-flash", "bedrock:us.anthropic.claude-sonnet-5-5"]
ADDING = Reply(("Adding", " up."), (wire_name("maths.add"), {"a": 1, "b": 2}))
each_provider = pytest.mark.parametrize("name", NAMES, ids=lambda name: name.partition(":")[0])


@tool(name="maths.add", read_only=True)
async def add(a: int, b: int) -> int:
    return a + b


def hosted(name, url, **more):
    if name.startswith("bedrock"):
        options = {"region_name": "us-east-1", "aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
        return HostedModel(name, base_url=url, options=options, **more)
    return HostedModel(name, base_url=url, api_key="dummy", **more)


def runtime_for(model, **more):
    return LocalRuntime(App(agents=[Agent("sums", model=model, instructions="Do sums.", tools=[add], **more)]))


def records(runtime, reply, kind):
    commits = runtime._memory.log(ids.key_of("sess", reply.session_id)).commits()
    return [record for commit in commits for record in commit.records if isinstance(record, kind)]


async def complete(model, on_text=len, messages=None, cap=None):
    adapter = await provider_for(model)
    try:
        return await adapter.complete(ModelRequest("Be brief.", messages or [Message("user", "Hi")], (), cap), on_text)
    finally:
        await adapter.close()


def without_cache_marks(value):
    if isinstance(value, dict):
        return {key: without_cache_marks(item) for key, item in value.items() if key != "cache_control"}
    if isinstance(value, list):
        return [without_cache_marks(item) for item in value if not (isinstance(item, dict) and "cachePoint" in item)]
    return value


@each_provider
def test_a_tool_turn_keeps_signatures_usage_and_a_stable_prefix(provider, name):
    provider.script(ADDING, Reply(("It is ", "3.")))
    with runtime_for(hosted(name, provider.url)) as runtime:
        reply = runtime.ask("sums", "1+2?")
        runtime.restart()
        runtime.ask(reply, "Sure?")
        assert [each.text for each in runtime.messages(reply)[:4]] == ["1+2?", "Adding up.", "3", "It is 3."]
    assert (reply.turn.usage.input_tokens, reply.turn.usage.output_tokens) == (2000, 40)
    assert [json.dumps(each).count(SIGNATURE) for each in provider.requests] == [0, 1, 1]
    assert json.dumps(provider.requests[1]).count("Adding up.") == 1
    assert "Do sums." in json.dumps(provider.requests[0])
    assert name.startswith("google") or without_cache_marks(provider.requests[0]) != provider.requests[0]
    first, second, third = map(without_cache_marks, provider.requests)
    conversation = "contents" if name.startswith("google") else "messages"
    for earlier, later in ((first, second), (second, third)):
        assert later | {conversation: later[conversation][: len(earlier[conversation])]} == earlier


@each_provider
async def test_text_streams_and_the_cap_and_images_are_sent(provider, name):
    provider.script(Reply(("One", " two\0"), capped=True))
    image = Attachment(ArtifactReference("art_" + "0" * 16, "image/png", 6, "0" * 64), b"pixels")
    pieces, messages = [], [Message("user", "Hi", attachments=(image,))]
    completion = await complete(hosted(name, provider.url, max_output_tokens=5000), pieces.append, messages, 1234)
    assert pieces == ["One", " two\ufffd"]
    assert (completion.message.text, completion.message.interrupted) == ("One two\ufffd", True)
    assert (completion.input_tokens, completion.cached_tokens) == (1000, 900)
    assert ": 1234" in json.dumps(provider.requests) and "cGl4ZWxz" in json.dumps(provider.requests)


@each_provider
@pytest.mark.parametrize(
    ("reply", "flags"),
    [
        (Failure(503), {"retryable"}),
        (Failure(429, retry_after="7"), {"retryable", "rate_limited"}),
        (Failure(401), set()),
        (Failure(400, "secret: the prompt is too long"), {"overflow"}),
        (Reply(("Half",), whole=False), {"retryable", "maybe_billed"}),
    ],
)
async def test_a_failure_is_classified_and_never_retried_by_the_sdk(provider, name, reply, flags):
    provider.script(reply)
    with pytest.raises(ModelError) as raised:
        await complete(hosted(name, provider.url))
    error = raised.value
    assert {flag for flag in ("retryable", "rate_limited", "overflow", "maybe_billed") if getattr(error, flag)} == flags
    assert len(provider.requests) == 1
    assert "secret" not in str(error) and "OPENAI" not in str(error)
    assert error.retry_after_seconds == (7 if error.rate_limited else 0)


@pytest.mark.parametrize(
    ("kind", "flag"),
    [
        (exceptions.ModelContextWindowExceededError, "overflow"),
        (exceptions.ModelRateLimitError, "rate_limited"),
        (exceptions.ModelOverloadedError, "retryable"),
    ],
)
async def test_a_failure_with_no_http_status_is_classified_too(provider, monkeypatch, kind, flag):
    monkeypatch.setattr(direct, "model_request_stream", Mock(side_effect=kind("m", "secret", retry_after=7)))
    with pytest.raises(ModelError) as raised:
        await complete(hosted(NAMES[0], provider.url))
    assert getattr(raised.value, flag) and raised.value.retry_after_seconds == 7


async def test_the_sdk_waits_as_long_as_the_models_timeout(provider):
    provider.script(Reply(("Here.",)))
    await complete(hosted(NAMES[0], provider.url, timeout=timedelta(hours=1)))
    assert float(provider.headers["X-Stainless-Read-Timeout"]) == 3600


async def test_bedrock_calls_do_not_queue_for_threads(provider, monkeypatch):
    provider.script(Reply(("Here.",)))
    monkeypatch.setattr(provider, "on_request", partial(threading.Barrier(45).wait, 90))
    adapter, request = await provider_for(hosted(NAMES[2], provider.url)), ModelRequest("Hi", [Message("user", "Hi")])
    completions = await asyncio.gather(*(adapter.complete(request, len) for _ in range(45)))
    await adapter.close()
    assert {each.message.text for each in completions} == {"Here."}


@each_provider
async def test_a_server_that_is_down_has_billed_nothing(name):
    with pytest.raises(ModelError, match="cannot connect") as raised:
        await complete(hosted(name, f"http://127.0.0.1:{free_port()}"))
    assert raised.value.retryable and not raised.value.maybe_billed


async def test_a_missing_key_names_its_variable(provider, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    with pytest.raises(ModelError, match="ANTHROPIC_API_KEY"):
        await complete(HostedModel(NAMES[0], base_url=provider.url))


def test_another_provider_works_by_its_name(model_server):
    script = model_server.script(CallTool(ADDING.call[0], {"a": 1, "b": 2}), lambda request: request.results[0])
    with runtime_for(HostedModel(f"ollama:{script.key}", base_url=model_server.url)) as runtime:
        assert runtime.ask("sums", "1+2?").text == "3"


async def test_cancelling_a_call_closes_its_connection(model_server):
    script, speaking = model_server.script(["Start", Gate()]), asyncio.Event()
    adapter = await provider_for(HostedModel(f"ollama:{script.key}", base_url=model_server.url))
    request = ModelRequest("Be brief.", [Message("user", "Hi")])
    call = asyncio.create_task(adapter.complete(request, lambda _: speaking.set()))
    await speaking.wait()
    call.cancel()
    await asyncio.to_thread(script.requests[0].wait_closed)
    await adapter.close()
    assert call.cancelled()


def test_mistakes_are_refused_at_the_start(monkeypatch):
    with pytest.raises(DefinitionError, match="antropic:claude names no provider"):
        runtime_for("antropic:claude")
    with pytest.raises(DefinitionError, match="PROVIDER:NAME"):
        runtime_for("claude-sonnet-5-5")
    with pytest.raises(DefinitionError, match="openai:homemade has no known price"):
        runtime_for(HostedModel(NAMES[0], fallback="openai:homemade"), budget=Budget(usd=1))
    monkeypatch.setitem(sys.modules, "pydantic_ai.providers.anthropic", None)
    with pytest.raises(SetupError, match=r"pip install 'agentruntime\[anthropic\]'"):
        runtime_for(" Anthropic: claude-sonnet-5-5")


@each_provider
def test_prices_are_known_by_name(name):
    assert lookup(HostedModel(name))[0].output > 0
    assert lookup(HostedModel(name, base_url="http://127.0.0.1:1")) == (None, None)


def test_a_longer_cache_is_priced_higher():
    assert lookup(HostedModel(NAMES[0], settings={"cache": "1h"}))[0].input > lookup(HostedModel(NAMES[0]))[0].input
    brief, long = (lookup(HostedModel("openai-responses:gpt-5", settings={"cache": each}))[0] for each in (True, "12h"))
    assert long.input == 2.5 * brief.input


@pytest.mark.parametrize(("status", "tries"), [(503, 2), (429, 1), (401, 1)])
def test_a_fallback_is_an_attempt_of_its_own_at_its_own_price(provider, model_server, status, tries):
    script = model_server.script(Status(status))
    provider.script(Reply(("Here.",)))
    second = hosted(NAMES[0], provider.url, price=Price(10, 100), max_output_tokens=50)
    first = OpenAIModel(script.key, base_url=model_server.url, price=Price(0, 0), max_attempts=2, fallback=second)
    with runtime_for(first, budget=Budget(usd=1)) as runtime:
        reply = runtime.ask("sums", "Hello")
        attempts = records(runtime, reply, AttemptRecorded)
        spent = [each.spent.nanodollars for each in records(runtime, reply, OutcomeRecorded)]
    assert reply.text == "Here."
    assert [each.fallback for each in attempts] == [0] * tries + [1]
    assert [each.reserved.nanodollars > 0 for each in attempts] == [False] * tries + [True]
    assert spent == [0] * tries + [1000 * 10_000 + 20 * 100_000]
    assert len(script.requests) == tries


def test_a_fallback_that_the_budget_cannot_pay_for_is_not_asked(provider, model_server):
    provider.script(Reply(("Here.",)))
    second = hosted(NAMES[0], provider.url, price=Price(10_000, 10_000))
    key = model_server.script(Status(429)).key
    first = OpenAIModel(key, base_url=model_server.url, price=Price(1, 1), fallback=second)
    with runtime_for(first, budget=Budget(usd=0.5)) as runtime:
        reply = runtime.ask("sums", "Hello")
        assert [each.need for each in runtime.inbox()] == ["budget"] and not provider.requests
        assert runtime.raise_budget(reply, Budget(usd=1000)).text == "Here."


def test_one_provider_never_gets_the_fields_of_another(provider, model_server):
    provider.script(ADDING, Failure(429))
    script = model_server.script(["Half a ", Cut], "It is 3.")
    with runtime_for(
        hosted(NAMES[0], provider.url, fallback=OpenAIModel(script.key, base_url=model_server.url))
    ) as run:
        assert run.streamed(run.ask("sums", "1+2?")) == "Adding up.\n\nIt is 3."
    assert not script.refusals
    assert set(script.requests[0].messages[2]) == {"role", "content", "tool_calls"}


def test_the_turn_fails_when_the_last_fallback_does(provider, model_server):
    provider.script(Failure(401))
    script = model_server.script(Status(503))
    last = OpenAIModel(script.key, base_url=model_server.url, max_attempts=3)
    with runtime_for(hosted(NAMES[0], provider.url, fallback=last)) as runtime:
        assert "gave up after 4 attempts" in runtime.ask("sums", "Hello").turn.failure.message


def test_the_documented_example(provider, monkeypatch):
    provider.script(Failure(429), Reply(("From Gemini.",)))
    for name in ("ANTHROPIC", "GOOGLE"):
        monkeypatch.setenv(f"{name}_API_KEY", "dummy")
    for name in ("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"):
        monkeypatch.setenv(name, provider.url)
    with LocalRuntime(run_example("providers.md", "Providers")["app"]) as runtime:
        assert runtime.ask("writer", "Hello").text == "From Gemini."
    assert provider.requests[0]["thinking"]["type"] in ("enabled", "adaptive")
