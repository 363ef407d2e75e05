"""What a caller asks, and what comes back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from agentruntime.client.wire import encode
from agentruntime.contract import (
    TERMINAL_TURN_STATES,
    Approval,
    ArtifactPart,
    ArtifactReference,
    Part,
    TextPart,
    Turn,
    TurnState,
)
from agentruntime.errors import InvalidInput, NotSucceeded
from agentruntime.extensions import Need

NEEDS: dict[Need, str] = {
    "approval": "is waiting for an approval",
    "unknown": "is waiting for an admin to settle a tool call whose outcome is unknown",
    "budget": "is paused because its budget ran out",
    "stalled": "is stalled until its workflow's code is restored",
}


class Dumpable(Protocol):
    """A pydantic model, named without importing pydantic."""

    def model_dump(self) -> Any: ...


Piece = str | Part | ArtifactReference
Content = Piece | Sequence[Piece] | Mapping[str, Any] | Dumpable


def parts(content: Content) -> list[Part]:
    if isinstance(content, Piece):
        return [_part(content)]
    if isinstance(content, Sequence):
        return [_part(piece) for piece in content]
    return [TextPart(encode(content).decode())]


def _part(piece: object) -> Part:
    if isinstance(piece, str):
        return TextPart(piece)
    if isinstance(piece, ArtifactReference):
        return ArtifactPart(piece)
    if isinstance(piece, Part):
        return piece
    raise InvalidInput(f"a part of an Input is text or an artifact reference, not {type(piece).__name__}")


@dataclass(frozen=True)
class Reply:
    """A Turn as it stood when the wait ended."""

    session_id: str
    turn: Turn
    needs: Need | None = None
    approvals: Sequence[Approval] = ()
    output: Any = None
    _text: str = field(default="", repr=False)

    @property
    def status(self) -> TurnState:
        return self.turn.state

    @property
    def done(self) -> bool:
        return self.status in TERMINAL_TURN_STATES

    @property
    def text(self) -> str:
        """The answer. Raises `NotSucceeded`, saying why, unless the Turn succeeded."""
        if self.status != "succeeded":
            raise NotSucceeded(self.explanation)
        return self._text

    @property
    def explanation(self) -> str:
        if self.needs:
            state = NEEDS[self.needs]
        elif self.status == "failed" and self.turn.failure:
            state = f"failed: {self.turn.failure.message}"
        elif self.status == "cancelled":
            state = "was cancelled"
        else:
            state = self.status if self.done else f"is still {self.status.replace('_', ' ')}"
        return f"Turn {self.turn.id} {state}"
