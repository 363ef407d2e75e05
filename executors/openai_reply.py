"""A `Completion` from the bytes of a chat-completions reply, streamed or not."""

import json
from codecs import BOM_UTF8
from collections.abc import Mapping
from typing import Any

import msgspec

from agentruntime.executors.completion import Completion, ModelError, OnText, ReplyText, too_large
from agentruntime.executors.openai_calls import UNNAMED, CallAssembler, not_run, storable
from agentruntime.executors.openai_errors import Refusal
from agentruntime.messages import Call, Message

MAX_OPAQUE_BYTES = 8 * 1024 * 1024
MAX_EVENT_BYTES = 16 * 1024 * 1024
MAX_STREAM_BYTES = 512 * 1024 * 1024
_MAX_TOKENS = 2**31
# Only these go back with the message: servers also add fields that they themselves refuse in a request.
_OPAQUE_FIELDS = (
    "reasoning_content",
    "reasoning",
    "reasoning_text",
    "reasoning_opaque",
    "reasoning_details",
    "thinking_blocks",
    "thought_signature",
    "extra_content",
    "provider_specific_fields",
)
_STREAMED_BLOCK_FIELDS = ("text", "summary", "thinking")
_CUT_SHORT = ("length", "max_tokens", "model_length", "content_filter")
_FAILED = ("error", "abort", "insufficient_system_resource")
_decode_quickly = msgspec.json.Decoder().decode


class _Text(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    content: str


class _Choice(msgspec.Struct, gc=False):
    delta: _Text
    finish_reason: None = None


class _Token(msgspec.Struct, gc=False):
    """An event that holds text and nothing else that counts, as nearly all do. It decodes with no dict built."""

    choices: tuple[_Choice]
    usage: None = None
    error: None = None


_decode_token = msgspec.json.Decoder(_Token).decode


def decode(data: bytes) -> Any:
    """Raises `ValueError` or `RecursionError`."""
    try:
        return _decode_quickly(data)
    except ValueError:
        # msgspec refuses half of a surrogate pair, whose other half may be in the next chunk.
        return json.loads(data.decode(errors="replace"), strict=False)


class ReplyReader:
    """`feed` it the body as it arrives, then `finish`. Both raise `ModelError`."""

    def __init__(self, label: str, names: Mapping[str, str], on_text: OnText) -> None:
        self.done = False
        """The server said that nothing more will come."""
        self._label = label
        self._is_document: bool | None = None
        self._buffer = bytearray()
        self._unfinished_event = bytearray()
        self._stream_bytes = 0
        self._saw_choice = False
        self._finish_reason = ""
        self._unsent: list[str] = []
        self._text = ReplyText(label, on_text)
        self._calls = CallAssembler(names)
        self._opaque: dict[str, list[Any]] = {}
        self._opaque_bytes = 0
        self._usage: dict[str, int] = {}

    def feed(self, data: bytes) -> None:
        self._stream_bytes += len(data)
        if self._stream_bytes > MAX_STREAM_BYTES:
            raise too_large(self._label, "a stream", MAX_STREAM_BYTES)
        # Servers mislabel both kinds of reply, so the first byte decides.
        if self._is_document is None and (start := data.lstrip()):
            self._is_document = start[0] in b"{["
        self._buffer += data
        if len(self._buffer) + len(self._unfinished_event) > MAX_EVENT_BYTES:
            raise too_large(self._label, "a single piece", MAX_EVENT_BYTES)
        if not self._is_document and b"\n" in data:
            *lines, rest = bytes(self._buffer).split(b"\n")
            self._buffer = bytearray(rest)
            try:
                self._read_lines(lines)
            finally:
                self._send_text()

    def finish(self, *, is_page: bool = False) -> Completion:
        """`is_page`: the reply was labelled as HTML."""
        if self._is_document:
            self.done = self._read_event(bytes(self._buffer), "message")
        elif not self.done:
            self._read_lines([bytes(self._buffer)])
            self._read_unfinished_event()
        if not self._saw_choice and (is_page or (self._is_document and self.done)):
            raise ModelError(f"{self._label} sent no chat completion: check the base URL, which usually ends in /v1")
        if not self._finish_reason and not (self.done and self._saw_choice):
            raise self._broken("stopped in the middle of its reply")
        if self._finish_reason in _FAILED:
            raise self._broken("failed in the middle of its reply")
        self._send_text(last=True)
        text = self._text.whole()
        cut_short = self._finish_reason in _CUT_SHORT
        calls = self._calls.finish(cut_short=cut_short)
        if not calls and "malformed_function_call" in self._finish_reason:
            calls = (Call("", UNNAMED, "{}", not_run("it was malformed")),)
        if self._finish_reason == "content_filter" and not (text or calls):
            raise ModelError(f"{self._label} withheld its reply (content filter): reword the input", maybe_billed=True)
        opaque = storable({key: _joined(pieces) for key, pieces in self._opaque.items()})
        return self._with_usage(Message("assistant", text, calls, interrupted=cut_short, opaque=opaque))

    def _read_lines(self, lines: list[bytes]) -> None:
        for line in lines:
            line = line.removeprefix(BOM_UTF8)
            if line.startswith(b"data:"):
                data = line[5:]
                # Some servers leave out the blank line between events, so a line that is JSON is an event.
                if not self._unfinished_event:
                    try:
                        self._unsent.append(_decode_token(data).choices[0].delta.content)
                        self._saw_choice = True
                        continue
                    except (ValueError, RecursionError):
                        if not data.strip() or self._read_event(data, "delta"):
                            continue
                if data.strip() == b"[DONE]":
                    self._end_event()
                    self.done = True
                    return
                self._unfinished_event += data + b"\n"
            elif line.startswith(b"error:"):
                raise Refusal(line[6:].decode(errors="replace")).in_stream(self._label)
            elif self._unfinished_event and not line.strip():
                self._end_event()

    def _end_event(self) -> None:
        if not self._read_unfinished_event():
            raise self._broken("sent a piece of its reply that is not JSON")

    def _read_unfinished_event(self) -> bool:
        """One that spans lines is parsed once, at its end. False if it is not JSON."""
        data, self._unfinished_event = bytes(self._unfinished_event), bytearray()
        return not data or self._read_event(data, "delta")

    def _read_event(self, data: bytes, part: str) -> bool:
        """Whether `data` was JSON."""
        try:
            event = decode(data)
        except (ValueError, RecursionError):
            return False
        try:
            self._read_chunk(event[0] if type(event) is list else event, part)
        except (AttributeError, TypeError, LookupError, RecursionError):
            raise self._broken("sent something that is not a chat completion") from None
        return True

    def _read_chunk(self, chunk: Any, part: str) -> None:
        if usage := chunk.get("usage"):
            self._read_usage(usage)
        choices = chunk.get("choices")
        if chunk.get("error") or (not choices and chunk.get("object") == "error"):
            raise Refusal(chunk).in_stream(self._label)
        if not choices:
            return
        choice = choices[0]
        delta = choice.get(part)
        if delta is None and not self._saw_choice:
            delta, part = choice.get("message"), "message"
        self._saw_choice = True
        if delta:
            content = delta.get("content")
            if type(content) is str:
                self._unsent.append(content)
            elif content:
                self._unsent.append("".join(item["text"] for item in content if item.get("type") == "text"))
            if len(delta) > 1 or content is None:
                self._read_beyond_text(delta, complete=part == "message")
        if reason := choice.get("finish_reason"):
            self._finish_reason = reason.lower()
            if choice.get("error"):
                raise Refusal(choice).in_stream(self._label)
            if usage := choice.get("usage"):
                self._read_usage(usage)

    def _read_beyond_text(self, delta: dict[str, Any], *, complete: bool) -> None:
        for key, value in delta.items():
            if key in _OPAQUE_FIELDS and value is not None:
                self._count_opaque(value)
                self._opaque.setdefault(key, []).append(value)
        if refusal := delta.get("refusal"):
            self._unsent.append(str(refusal))
        fragments = delta.get("tool_calls") or ()
        if not fragments and delta.get("function_call"):
            fragments = [{"function": delta["function_call"]}]
        for position, fragment in enumerate(fragments):
            if opaque := self._calls.add(fragment | {"index": position, "id": position + 1} if complete else fragment):
                self._count_opaque(opaque)

    def _count_opaque(self, value: Any) -> None:
        self._opaque_bytes += len(str(value)) + 1
        if self._opaque_bytes > MAX_OPAQUE_BYTES:
            raise too_large(self._label, "reasoning", MAX_OPAQUE_BYTES)

    def _read_usage(self, usage: dict[str, Any]) -> None:
        """Counts are running totals wherever they are repeated, and some servers fill unknown ones with 0."""
        details = usage.get("prompt_tokens_details")
        for key, count in (usage | details if isinstance(details, dict) else usage).items():
            if type(count) in (int, float) and self._usage.get(key, 0) < count < _MAX_TOKENS:
                self._usage[key] = int(count)

    def _with_usage(self, message: Message) -> Completion:
        count = self._usage.get
        input_tokens = count("prompt_tokens") or count("input_tokens")
        output_tokens = count("completion_tokens") or count("output_tokens")
        if input_tokens and (rest := count("total_tokens", 0) - input_tokens) > (output_tokens or 0):
            output_tokens = rest  # Gemini bills thinking, and counts it only in the total.
        cached_tokens = count("cached_tokens") or count("prompt_cache_hit_tokens", 0)
        return Completion(message, input_tokens, output_tokens, min(cached_tokens, input_tokens or 0))

    def _send_text(self, *, last: bool = False) -> None:
        text = "".join(self._unsent)
        self._unsent.clear()
        if text and not last and "\ud800" <= text[-1] <= "\udbff":
            self._unsent.append(text[-1])
            text = text[:-1]
        self._text.add(text)

    def _broken(self, what: str) -> ModelError:
        return ModelError(f"{self._label} {what}: try again", retryable=True, maybe_billed=True)


def _joined(pieces: list[Any]) -> Any:
    """A streamed field as it would have come in one piece."""
    if all(isinstance(piece, str) for piece in pieces):
        return "".join(pieces)
    if all(isinstance(piece, dict) for piece in pieces):
        return {key: value for piece in pieces for key, value in piece.items()}
    if not all(isinstance(piece, list) for piece in pieces):
        return pieces[-1]
    runs: list[list[Any]] = []
    for block in (block for piece in pieces for block in piece):
        if runs and len(pieces) > 1 and _continues(runs[-1][-1], block):
            runs[-1].append(block)
        else:
            runs.append([block])
    return [run[0] if len(run) == 1 else _joined_block(run) for run in runs]


def _continues(earlier: Any, block: Any) -> bool:
    """A signature covers a whole block of reasoning, and comes with the last of its fragments."""
    return (
        isinstance(earlier, dict)
        and isinstance(block, dict)
        and all(earlier.get(key) == block.get(key) for key in ("type", "index"))
        and any(key in earlier for key in _STREAMED_BLOCK_FIELDS)
        and not earlier.get("signature")
    )


def _joined_block(fragments: list[dict[str, Any]]) -> dict[str, Any]:
    block = fragments[0] | {key: value for fragment in fragments for key, value in fragment.items() if value}
    for key in block.keys() & _STREAMED_BLOCK_FIELDS:
        block[key] = "".join(str(fragment.get(key) or "") for fragment in fragments)
    return block
