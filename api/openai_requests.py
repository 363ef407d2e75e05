"""Reading a chat-completions request."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from agentruntime.api import bodies, conversations
from agentruntime.api.call import Call
from agentruntime.api.turns import Parts
from agentruntime.errors import InvalidInput
from agentruntime.kernel.definitions import Definition
from agentruntime.messages import Attachment
from agentruntime.text import clip

Cap = Annotated[int, Meta(ge=1, le=2**31 - 1)]

IGNORED = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "frequency_penalty", "presence_penalty"),
    *("reasoning_effort", "verbosity", "service_tier", "parallel_tool_calls", "prediction"),
    *("user", "safety_identifier", "store", "prompt_cache_key", "prompt_cache_retention"),
)
"""The Agent's own model settings decide these, and a reply is still what the caller expects."""
_AS_GOOD_AS_ABSENT: dict[str, tuple[Any, ...]] = {
    "n": (1,),
    "tool_choice": ("auto", "none"),
    "function_call": ("auto", "none"),
    "modalities": (["text"],),
    "response_format": ({"type": "text"},),
}


class Unsupported(InvalidInput):
    def __init__(self, parameter: str, why: str) -> None:
        self.parameter = clip(parameter, 64)
        super().__init__(f"{self.parameter} is not supported: {why}")


class _Url(Struct):
    url: str


class _File(Struct):
    file_data: str = ""


class _Part(Struct):
    type: str
    text: str = ""
    refusal: str = ""
    image_url: _Url | str = ""
    file: _File | None = None


class ChatMessage(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[_Part] | None = None
    tool_calls: list[Any] | None = None


class _StreamOptions(Struct):
    include_usage: bool | None = None


class ChatRequest(Struct):
    model: str
    messages: Annotated[list[ChatMessage], Meta(min_length=1, max_length=4096)]
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    max_tokens: Cap | None = None
    max_completion_tokens: Cap | None = None
    metadata: dict[str, Any] | None = None


def check_parameters(given: dict[str, Any], definition: Definition) -> None:
    for name, value in given.items():
        if not value or name in IGNORED or name in ChatRequest.__struct_fields__:
            continue
        if name == "response_format" and value == {"type": "json_object"} and definition.output_schema_json:
            continue
        if value not in _AS_GOOD_AS_ABSENT.get(name, ()):
            raise Unsupported(name, "an Agent has its own tools and output type, and gives one reply in text")


def context_of(request: ChatRequest) -> str:
    return bodies.stored_json(request.metadata, "the metadata") if request.metadata else ""


async def parts_of(call: Call, message: ChatMessage) -> Parts:
    if message.tool_calls or message.role in ("tool", "function"):
        raise Unsupported("messages[].tool_calls", "an Agent runs its own tools, so send only what was said")
    if not isinstance(message.content, list):
        return (message.content or "",)
    return tuple([await _part(call, part) for part in message.content])


async def _part(call: Call, part: _Part) -> str | Attachment:
    if part.type in ("text", "refusal"):
        return part.text or part.refusal
    if part.type == "image_url":
        return await conversations.attachment_at(call, getattr(part.image_url, "url", str(part.image_url)))
    if part.type == "file" and part.file:
        return await conversations.attachment_at(call, part.file.file_data)
    raise Unsupported(f"messages[].content[].{part.type}", "a part is text, an image or a file")
