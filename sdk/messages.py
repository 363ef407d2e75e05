"""The runtime's own message format. The log stores these positionally: add fields only at the end."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import Struct

from agentruntime.contract import ArtifactReference


class Stored(Struct, array_like=True, omit_defaults=True, gc=False):
    """Plain data that is encoded by position, and that never refers back to what holds it."""


class StoredValue(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """The same, but immutable."""


@dataclass(frozen=True)
class ToolRequest:
    """What a `FunctionModel` returns to call a tool."""

    name: str
    arguments: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Artifact:
    """Content for a tool or a workflow to keep with its Session: 1 byte to 8 MiB."""

    content: bytes | str
    media_type: str = "text/plain"


class Call(Stored):
    """A tool call as the history holds it. The runtime mints its `id`."""

    id: str
    name: str
    arguments_json: str
    problem: str = ""
    """Why it cannot run. The model reads this as the call's result."""
    needs_approval: bool = False
    summary: str = ""
    opaque: dict[str, Any] | None = None
    """The provider's own fields, which go back to it unchanged."""

    @property
    def arguments(self) -> dict[str, Any]:
        arguments: dict[str, Any] = json.loads(self.arguments_json)
        return arguments


class Attachment(Stored):
    reference: ArtifactReference
    content: bytes | None = None
    """An image's bytes, present only in what a model is given. Attached text is added to the message's text."""


class Message(StoredValue, frozen=True):
    role: Literal["user", "assistant", "tool"]
    text: str = ""
    calls: tuple[Call, ...] = ()
    call_id: str = ""
    name: str = ""
    """For a tool's result: the tool, with `call_id` naming the call that it answers."""
    failed: bool = False
    attachments: tuple[Attachment, ...] = ()
    interrupted: bool = False
    """The reply was cut short, by a cancel or by the output cap."""
    opaque: dict[str, Any] | None = None
