"""What an OpenAI-compatible server is sent."""

import pytest

from agentruntime.contract import ArtifactReference
from agentruntime.executors.completion import ModelError, ModelRequest
from agentruntime.executors.openai_endpoint import Endpoint
from agentruntime.executors.openai_request import RequestWriter
from agentruntime.messages import Attachment, Call, Message
from agentruntime.models import OpenAIModel
from tests.openai_compatible.adapter import HELLO, A, answered, failure, flags
from tests.support.model_server import CallTool, Delta, Status

IMAGE = Attachment(ArtifactReference(id="a", media_type="image/png", size_bytes=3, sha256="0" * 64), b"png")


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
