"""The one protocol that every model provider's adapter implements."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from agentruntime.messages import Message
from agentruntime.text import byte_length, clean

MAX_CALLS = 64
MAX_REPLY_BYTES = 4 * 1024 * 1024
HOSTED_PARTS = "pydantic_ai"
"""The key in a message's `opaque` that belongs to the adapter for Pydantic AI's providers."""

OnText = Callable[[str], Any]


class OfferedTool(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def description(self) -> str: ...
    @property
    def schema_json(self) -> str: ...


@dataclass(slots=True)
class ModelRequest:
    instructions: str
    messages: list[Message]
    tools: Sequence[OfferedTool] = ()
    max_output_tokens: int | None = None
    output_schema_json: str = ""
    """The JSON Schema of the final reply, if it is typed. The instructions already describe it."""


@dataclass(slots=True)
class Completion:
    """A whole reply, its text already `clean`. Its calls have an empty `id`: the caller mints them.

    A call that the adapter could not make sense of has a `problem`, a safe name and `{}` for arguments.
    """

    message: Message
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int = 0
    """The part of `input_tokens` that the provider read from its cache."""


class ModelError(Exception):
    """A failed model call. Callers read the message, so it holds no secret and none of the conversation."""

    def __init__(
        self,
        message: str,
        *,
        retryable: bool = False,
        retry_after_seconds: float = 0,
        rate_limited: bool = False,
        overflow: bool = False,
        maybe_billed: bool = False,
    ) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.retry_after_seconds = retry_after_seconds
        self.rate_limited = rate_limited
        self.overflow = overflow
        """The request did not fit the context window."""
        self.maybe_billed = maybe_billed
        """The provider may have started work, so the cost is unknown."""


class ReplyText:
    """A reply's text as it arrives: each piece is cleaned, counted and passed on."""

    def __init__(self, label: str, on_text: OnText) -> None:
        self._label, self._on_text = label, on_text
        self._pieces: list[str] = []
        self._size_bytes = 0

    def add(self, piece: str) -> None:
        if not piece:
            return
        piece = clean(piece)
        self._size_bytes += byte_length(piece)
        if self._size_bytes > MAX_REPLY_BYTES:
            raise too_large(self._label, "text", MAX_REPLY_BYTES)
        self._pieces.append(piece)
        self._on_text(piece)

    def whole(self) -> str:
        return "".join(self._pieces)


def too_large(label: str, what: str, limit_bytes: int) -> ModelError:
    message = f"{label} sent {what} of over {limit_bytes >> 20} MiB: set the model's max_output_tokens"
    return ModelError(message, maybe_billed=True)


def unheard(text: str) -> None:
    """The `OnText` for a reply that nobody follows."""


class Provider(Protocol):
    """One model's adapter, used on one event loop. It never retries, and cancelling a call closes its connection."""

    async def complete(self, request: ModelRequest, on_text: OnText) -> Completion:
        """Call `on_text` with each piece of text as it arrives. The pieces join to exactly the reply's text."""
        ...

    async def close(self) -> None: ...
