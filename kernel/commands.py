"""What a Session can be asked to do. Commands between Sessions are stored as mail, so these follow records' rules."""

from typing import Literal

from agentruntime.errors import FailureCode
from agentruntime.extensions import Need
from agentruntime.kernel.amounts import UNLIMITED, Limits
from agentruntime.kernel.records import Inheritance, Outcome, Parent, TurnSummary
from agentruntime.messages import Attachment, Stored


class Create(Stored, tag=1):
    tenant: str
    principal: str
    revision: int
    limits: Limits
    privileged: bool = False
    inheritance: Inheritance | None = None
    machine: Limits = UNLIMITED
    """The host's own budget, which no privilege exceeds."""


class Spawn(Stored, tag=2):
    """Create a child Session that runs one Turn. Its writer fills in the Agent's latest `revision`."""

    tenant: str
    principal: str
    agent: str
    limits: Limits
    parent: Parent
    text: str
    context_json: str
    revision: int = 0


class Admit(Stored, tag=3):
    parts: tuple[str | Attachment, ...]
    context_json: str = ""
    max_output_tokens: int = 0


class CancelTurn(Stored, tag=4):
    turn: int


class Close(Stored, tag=5):
    pass


class CancelSession(Stored, tag=6):
    pass


class Abort(Stored, tag=7):
    """An ancestor was cancelled."""


class Fail(Stored, tag=8):
    """The runtime cannot keep this Session going."""


class Decide(Stored, tag=9):
    operation: int
    approval: int
    approved: bool
    by: str


class Settle(Stored, tag=10):
    operation: int
    succeeded: bool
    text: str
    by: str


class Report(Stored, tag=11):
    """An Attempt's Outcome, from its worker, its child Session or recovery."""

    operation: int
    attempt: int
    outcome: Outcome


class Started(Stored, tag=12):
    operation: int
    attempt: int


class Streamed(Stored, tag=13):
    """Text of a model's reply, from this byte of the reply on."""

    operation: int
    attempt: int
    offset: int
    text: str


class ChildWaits(Stored, tag=14):
    operation: int
    version: int
    need: Need | None


class ChangeLimits(Stored, tag=15):
    limits: Limits
    by: str
    privileged: bool
    machine: Limits = UNLIMITED


class SettleUsage(Stored, tag=16):
    tokens: int | None
    nanodollars: int | None
    by: str


class Steer(Stored, tag=17):
    turn: int
    parts: tuple[str | Attachment, ...]
    context_json: str = ""


class Signal(Stored, tag=18):
    name: str
    payload_json: str


class Upgrade(Stored, tag=19):
    revision: int


class Wake(Stored, tag=20):
    """Do whatever is due. With `new_code`, a stalled workflow tries again."""

    new_code: bool = False


Command = (
    Create
    | Spawn
    | Admit
    | CancelTurn
    | Close
    | CancelSession
    | Abort
    | Fail
    | Decide
    | Settle
    | Report
    | Started
    | Streamed
    | ChildWaits
    | ChangeLimits
    | SettleUsage
    | Steer
    | Signal
    | Upgrade
    | Wake
)


class Receipt(Stored):
    """An idempotency key, to be stored in the same commit as its command's records."""

    id: str
    """A digest of the key and its scope."""
    fingerprint: int
    command: str


class Submission(Stored):
    session: int
    command: Command
    tenant: str = ""
    principal: str = ""
    """With `tenant`, who must own the Session. Empty where the host has authorized the command already."""
    receipt: Receipt | None = None
    watch: bool = False
    """Hold the reply until the Turn ends or needs a person."""
    mail: int = 0
    """The stored mail that this delivers."""


class Mail(Stored):
    id: int
    session: int
    command: Command


class Done(Stored, tag=1):
    at: int
    subject: int = 0
    """The number of the Turn or Operation that the command made or named."""
    turn: TurnSummary | None = None
    text: str = ""
    need: Need | None = None


class Refused(Stored, tag=2):
    code: FailureCode
    message: str


class Again(Stored, tag=3):
    """Not done here. `duplicate`: its receipt exists. `moved`: send it to `writer`, or to anyone if that is 0."""

    why: Literal["duplicate", "moved", "suspect"]
    writer: int = 0
    strikes: int = 0
    """How many of a suspect's writers have died in a row."""


Reply = Done | Refused | Again
