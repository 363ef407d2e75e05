"""Reaching an OpenAI-compatible server: its address, its key and its connections."""

import asyncio
import socket
from types import SimpleNamespace

import pytest

from agentruntime.messages import Message
from tests.openai_compatible.adapter import KEY, failure, flags
from tests.support.model_server import Gate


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
async def test_the_environment_is_read_as_people_type_it(connect, model_server, monkeypatch, ending):
    monkeypatch.setenv("OPENAI_BASE_URL", model_server.url + ending)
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
