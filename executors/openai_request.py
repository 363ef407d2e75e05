"""A history as a chat-completions request that strict providers accept.

A message's bytes depend on nothing that comes after it, so each request extends the last and prompt caches hit.
"""

import base64
import hashlib
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import Any

import msgspec

from agentruntime.executors.completion import HOSTED_PARTS, ModelError, ModelRequest, OfferedTool
from agentruntime.executors.openai_endpoint import Endpoint
from agentruntime.messages import Call, Message
from agentruntime.models import OpenAIModel

_STRICT_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_MAX_CALL_ID_LENGTH = 40
_CAP_FIELDS = ("max_tokens", "max_completion_tokens")
_OUR_FIELDS = ("model", "messages", "tools", "n", *_CAP_FIELDS)
NO_TEXT = "(empty)"


class RequestWriter:
    def __init__(self, model: OpenAIModel, endpoint: Endpoint) -> None:
        self._name = model.name.strip()
        self._settings = {key: value for key, value in model.settings.items() if key not in _OUR_FIELDS}
        caps = {field: model.settings[field] for field in _CAP_FIELDS if model.settings.get(field) is not None}
        if not all(type(cap) is int and cap > 0 for cap in caps.values()):
            raise ModelError(f"{' and '.join(caps)} in the settings of {endpoint.label} must be a whole number above 0")
        self._caps = [*caps.values(), model.max_output_tokens]
        # OpenAI's reasoning models refuse the old name, and several other servers silently ignore the new one.
        uses_new_name = endpoint.is_openai or endpoint.host.endswith(".openai.azure.com")
        self._cap_field = next(iter(caps), "max_completion_tokens" if uses_new_name else "max_tokens")
        # Elsewhere a response format is refused, or constrains decoding so that no tool can be called.
        self._left_out = set() if endpoint.is_openai else {"response_format"}

    def body(self, request: ModelRequest) -> dict[str, Any]:
        body: dict[str, Any] = {"model": self._name, "stream": True}
        if self._settings.get("stream", True) and "stream_options" not in self._left_out:
            body["stream_options"] = {"include_usage": True}
        if request.output_schema_json and "response_format" not in self._left_out:
            schema = msgspec.json.decode(request.output_schema_json)
            if schema.get("type") == "object":
                body["response_format"] = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
        body.update(self._settings)
        if request.tools:
            body["tools"] = [_tool(tool) for tool in request.tools]
        else:
            body.pop("tool_choice", None)
            body.pop("parallel_tool_calls", None)
        body["messages"] = _messages(request.instructions, request.messages)
        body[self._cap_field] = min(filter(None, (request.max_output_tokens, *self._caps)), default=None)
        return {key: value for key, value in body.items() if value is not None}

    def adapt(self, body: dict[str, Any], complaint: str) -> str | None:
        """If the server refused a field of `body` that we chose, do without it from now on and return its name."""
        if "max_tokens" in body and re.search(r"use .?max_completion_tokens", complaint, re.I):
            self._cap_field = "max_completion_tokens"
            return "max_tokens"
        for field in ("stream_options", "response_format"):
            if field in body and field not in self._settings and field in complaint:
                self._left_out.add(field)
                return field
        return None


@lru_cache(maxsize=4096)
def wire_name(name: str) -> str:
    """A tool's name as providers accept it. The digest keeps `a.b` apart from `a_b`, whatever else is offered."""
    if _STRICT_NAME.fullmatch(name):
        return name
    return f"{re.sub(r'[^A-Za-z0-9_-]|^[0-9-]', '_', name)[:55]}_{_digest(name)[:8]}"


def _wire_id(call_id: str) -> str:
    return call_id if len(call_id) <= _MAX_CALL_ID_LENGTH else f"call_{_digest(call_id)[:32]}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _tool(tool: OfferedTool) -> dict[str, Any]:
    parameters = msgspec.Raw(tool.schema_json)
    function = {"name": wire_name(tool.name), "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}


def _messages(instructions: str, history: Sequence[Message]) -> list[dict[str, Any]]:
    wire: list[dict[str, Any]] = [{"role": "system", "content": instructions}] if instructions.strip() else []
    # Only a user message can hold images, and none may come between the results of parallel calls.
    result_images: list[dict[str, Any]] = []
    for message in history:
        if message.role == "tool":
            call_id = _wire_id(message.call_id)
            wire.append({"role": "tool", "tool_call_id": call_id, "content": _text(message)})
            if images := _images(message):
                result_images += [*_parts(f"Images from the result of {wire_name(message.name)} ({call_id}):"), *images]
            continue
        if result_images:
            wire.append({"role": "user", "content": result_images})
            result_images = []
        if message.role == "user":
            images = _images(message)
            wire.append({"role": "user", "content": [*_parts(message.text), *images] if images else _text(message)})
        elif message.calls or message.text.strip():
            wire.append(_assistant(message))
    if result_images:
        wire.append({"role": "user", "content": result_images})
    return _alternating(wire)


def _merged(neighbours: list[dict[str, Any]]) -> dict[str, Any]:
    contents = [each["content"] for each in neighbours]
    fields = {key: value for each in neighbours for key, value in each.items()}
    if all(isinstance(each, str) for each in contents):
        return fields | {"content": "\n\n".join(contents)}
    return fields | {"content": [part for each in contents for part in _parts(each)]}


def _alternating(wire: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Many chat templates insist that roles alternate, so neighbours of one role become one message."""
    alternating = []
    for role, group in groupby(wire, itemgetter("role")):
        neighbours = list(group)
        alternating += neighbours if role == "tool" or len(neighbours) == 1 else [_merged(neighbours)]
    return alternating


def _assistant(message: Message) -> dict[str, Any]:
    # Beside calls, an empty string is safer than null: chat templates concatenate it.
    wire = {**(message.opaque or {}), "role": "assistant", "content": message.text if message.text.strip() else ""}
    wire.pop(HOSTED_PARTS, None)
    if message.calls:
        wire["tool_calls"] = [_call(call) for call in message.calls]
    return wire


def _call(call: Call) -> dict[str, Any]:
    function = {"name": wire_name(call.name), "arguments": call.arguments_json}
    return {**(call.opaque or {}), "id": _wire_id(call.id), "type": "function", "function": function}


def _text(message: Message) -> str:
    return message.text if message.text.strip() else NO_TEXT


def _parts(content: str | list[dict[str, Any]]) -> list[dict[str, Any]]:
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content.strip() else []


def _images(message: Message) -> list[dict[str, Any]]:
    return [
        {
            "type": "image_url",
            "image_url": {
                "url": f"data:{image.reference.media_type};base64,{base64.b64encode(image.content).decode()}"
            },
        }
        for image in message.attachments
        if image.content is not None
    ]
