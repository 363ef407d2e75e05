"""The one protocol that every model provider's adapter implements."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from agentruntime.messages import Message

HOSTED_PARTS = "pydantic_ai"
"""The key in a message's `opaque` that belongs to the adapter for Pydantic AI's providers."""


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


class Provider(Protocol):
    """One model's adapter, used on one event loop. It never retries, and cancelling a call closes its connection."""

    async def complete(self, request: ModelRequest, on_text: Callable[[str], Any]) -> Completion:
        """Call `on_text` with each piece of text as it arrives. The pieces join to exactly the reply's text."""
        ...

    async def close(self) -> None: ...
