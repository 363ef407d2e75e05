"""The protocol between a Session and the runtime that decides what its Turns do."""

from typing import TYPE_CHECKING, Literal, Protocol

from agentruntime.contract import Failure
from agentruntime.kernel.amounts import UNLIMITED, Limits
from agentruntime.kernel.definitions import Definition
from agentruntime.messages import Call, Message, Stored

if TYPE_CHECKING:
    from agentruntime.kernel.state import Operation, Session, Turn


class ModelCall(Stored, tag=1):
    """Ask the model for its next message."""


class Summarize(Stored, tag=2):
    """Ask the model to summarize the first `count` messages, shown to it in at most `input_bytes`."""

    count: int
    input_bytes: int
    clip_bytes: int


class ToolUse(Stored, tag=3):
    call: Call
    limits: Limits = UNLIMITED
    """What to delegate, if the tool is a child Session."""


class Timer(Stored, tag=4):
    until: int


class Subscription(Stored, tag=5):
    """Take the next signal of this name. `until` is 0 for no timeout."""

    name: str
    until: int = 0


class Slice(Stored, tag=6):
    """Run the workflow's code up to its next suspension."""


Act = ModelCall | Summarize | ToolUse | Timer | Subscription | Slice


class Request(Stored):
    act: Act
    step: int = 0
    """The runtime's own name for it, which comes back with the result."""
    detached: bool = False


class Compaction(Stored):
    """Put `summary` in place of the first `count` messages, and clip the others to `clip_bytes` unless that is 0."""

    count: int
    summary: str
    clip_bytes: int


class Change(Stored):
    """What a step does to the application's state."""

    messages: tuple[Message, ...] = ()
    absorb_steering: bool = False
    compaction: Compaction | None = None
    state: dict[str, str | None] | None = None
    """New JSON for each key that changed, or None for one that is gone."""
    journal: bytes = b""
    """An entry for the Turn's journal."""
    text: str = ""
    """Text for the Turn's stream."""
    events: tuple[str, ...] = ()
    """The kinds of Product events to note."""


Trigger = Literal["all", "any", "last", "yield"]
"""What resumes a continuation: every result, any result, the result of the last request, or the scheduler."""


class AwaitAct(Stored, tag=1):
    requests: tuple[Request, ...] = ()
    checkpoint: tuple[int, ...] = ()
    change: Change | None = None
    trigger: Trigger = "all"


class AwaitEvent(Stored, tag=2):
    """At least one Subscription is open. Any result resumes it."""

    requests: tuple[Request, ...] = ()
    checkpoint: tuple[int, ...] = ()
    change: Change | None = None


class Yield(Stored, tag=3):
    requests: tuple[Request, ...] = ()
    checkpoint: tuple[int, ...] = ()
    change: Change | None = None


class Complete(Stored, tag=4):
    """The Turn's result is the text of the last result that it consumed. Only detached requests may be left."""

    requests: tuple[Request, ...] = ()
    change: Change | None = None
    typed: bool = False


class Fault(Stored, tag=5):
    failure: Failure


RunStep = AwaitAct | AwaitEvent | Yield | Complete | Fault

Capability = Literal["suspension", "steering", "events", "views", "detached", "finality:postgres_commit"]


class Runtime(Protocol):
    """Pure functions of a pinned definition and a snapshot, which they only read.

    The snapshot carries the authority context (`tenant`, `principal`) and the budget (`account`). Resources are
    measured on the Operations that a RunStep requests, a workflow's own code included.
    """

    def start(self, definition: Definition, snapshot: "Session", turn: "Turn") -> RunStep: ...

    def resume(
        self, definition: Definition, snapshot: "Session", turn: "Turn", results: "list[Operation]"
    ) -> RunStep: ...

    def inspect(self, definition: Definition) -> frozenset[Capability]: ...
