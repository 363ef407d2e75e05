"""Our messages as Pydantic AI's, and back.

A reply's parts are kept in order with the provider's own fields, reasoning and its signatures included. They go back
to that provider alone. Text and arguments are in the message already, so a part holds only its share of them.
"""

from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai import messages as m

from agentruntime.executors.completion import HOSTED_PARTS, ModelRequest
from agentruntime.executors.openai_calls import CallAssembler, storable
from agentruntime.executors.openai_request import NO_TEXT, wire_name
from agentruntime.messages import Message

_KEPT = m.TextPart | m.ThinkingPart | m.ToolCallPart
_part: TypeAdapter[m.ModelResponsePart] = TypeAdapter(m.ModelResponsePart)


def message_of(response: m.ModelResponse, text: str, names: Mapping[str, str], provider: str) -> Message:
    reader, parts = CallAssembler(names), []
    for index, part in enumerate(response.parts):
        if not isinstance(part, _KEPT):
            continue
        kept = _part.dump_python(part, mode="json", exclude_none=True)
        if isinstance(part, m.TextPart):
            kept["content"] = len(part.content)
        elif isinstance(part, m.ToolCallPart):
            kept.pop("args", None)
            arguments = part.args if isinstance(part.args, str) else part.args_as_json_str()
            reader.add({"index": index, "function": {"name": part.tool_name, "arguments": arguments}})
        parts.append(kept)
    cut_short = response.finish_reason in ("length", "content_filter")
    calls = reader.finish(cut_short=cut_short)
    record = {"provider": provider, "system": response.provider_name, "model": response.model_name, "parts": parts}
    return Message("assistant", text, calls, interrupted=cut_short, opaque=storable({HOSTED_PARTS: record}))


def history_for(request: ModelRequest, provider: str) -> list[m.ModelMessage]:
    """Nothing in it depends on the time or on a later message, so each request extends the last."""
    history: list[m.ModelMessage] = []
    waiting: list[m.ModelRequestPart] = []
    call_ids: dict[str, str] = {}
    for message in request.messages:
        text = message.text if message.text.strip() else NO_TEXT
        images = [
            m.BinaryContent(each.content, media_type=each.reference.media_type)
            for each in message.attachments
            if each.content is not None
        ]
        content: Any = [text, *images] if images else text
        if message.role == "user":
            waiting.append(m.UserPromptPart(content))
        elif message.role == "tool":
            call_id = call_ids.get(message.call_id, message.call_id)
            outcome: Any = "failed" if message.failed else "success"
            waiting.append(m.ToolReturnPart(wire_name(message.name), content, call_id, outcome=outcome))
        elif message.calls or message.text.strip():
            history += [m.ModelRequest(waiting)] if waiting else []
            history.append(_response(message, provider, call_ids))
            waiting = []
    return [*history, m.ModelRequest(waiting, instructions=request.instructions)]


def _response(message: Message, provider: str, call_ids: dict[str, str]) -> m.ModelResponse:
    record = (message.opaque or {}).get(HOSTED_PARTS)
    if not record or record["provider"] != provider:
        record = {"system": None, "model": None, "parts": []}
    parts: list[m.ModelResponsePart] = []
    text, calls = message.text, list(message.calls)
    for kept in record["parts"]:
        if kept["part_kind"] == "text":
            kept, text = kept | {"content": text[: kept["content"]]}, text[kept["content"] :]
        elif kept["part_kind"] == "tool-call":
            if not calls:
                continue
            call = calls.pop(0)
            kept = kept | {"tool_name": wire_name(call.name), "args": call.arguments_json}
            call_ids[call.id] = kept["tool_call_id"]
        parts.append(_part.validate_python(kept))
    parts += [m.TextPart(text)] if text.strip() else []
    parts += [m.ToolCallPart(wire_name(call.name), call.arguments_json, call.id) for call in calls]
    return m.ModelResponse(parts, provider_name=record["system"], model_name=record["model"])
