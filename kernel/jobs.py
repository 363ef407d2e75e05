"""The work that a committed Attempt hands to a runner."""

from typing import Literal

from agentruntime.kernel.definitions import Contract
from agentruntime.kernel.records import Outcome
from agentruntime.kernel.runtime import ModelCall, Summarize, ToolUse
from agentruntime.kernel.state import Attempt, Operation, Session, Turn
from agentruntime.messages import Attachment, Call, Message, Stored


class ModelWork(Stored, tag=1):
    messages: list[Message]
    max_output_tokens: int
    """0 for the provider's own."""
    instructions: str = ""
    """Dynamic instructions that this Turn has already recorded."""
    summary_input_bytes: int = 0
    """If not 0, summarize the messages instead of answering them."""
    fallback: int = 0


class ToolWork(Stored, tag=2):
    call: Call
    contract: Contract
    stamp: int = 0
    """The Policy stamp that authorized it, which the claim checks again."""
    not_after: int = 0
    """When the executor may have forgotten another Attempt, so that this one must not start."""
    reconciles: tuple[int, ...] | None = None
    """For a reconciler: the Attempts whose workers are not known to have ended."""


class SliceWork(Stored, tag=3):
    turn: int
    started_at: int
    entry: str
    parts: tuple[str | Attachment, ...]
    values: dict[str, str]
    """`ctx.state` as the Turn found it."""
    journal: list[bytes]
    written: dict[str, str] | None = None
    """`ctx.state` as it is stored now, if that differs."""
    state_version: int = 0
    skipped: int = 0
    """How many entries come before `journal`. They are left out only for a worker that has read them."""

    @property
    def journal_length(self) -> int:
        return self.skipped + len(self.journal)

    def journal_from(self, position: int) -> list[bytes]:
        assert position >= self.skipped
        return self.journal[position - self.skipped :]


class Inquiry(Stored, tag=4):
    """A question for a workflow's code, outside any Attempt: a view's value, or whether a signal or an Input fits."""

    kind: Literal["view", "signal", "input"]
    name: str = ""
    text: str = ""
    values: dict[str, str] = {}
    turn: SliceWork | None = None
    ahead: int = 0
    """How many signals of this name the code will be given first."""


def slice_work(session: Session, turn: Turn) -> SliceWork:
    work = SliceWork(
        turn.number, turn.started_at, turn.input.entry, turn.input.parts, turn.initial_values, turn.journal[:]
    )
    work.written = None if session.values == turn.initial_values else dict(session.values)
    work.state_version = session.values_version
    return work


class Job(Stored):
    session: int
    operation: int
    attempt: int
    tenant: str
    principal: str
    revision: int
    timeout_ms: int
    context_json: str
    work: ModelWork | ToolWork | SliceWork | Inquiry

    @property
    def consequential(self) -> bool:
        """It must be claimed before it runs, and its Outcome kept until it is committed."""
        work = self.work
        return isinstance(work, ToolWork) and work.contract.consequential and work.reconciles is None


def job_for(
    session: Session, operation: Operation, attempt: Attempt, timeout_ms: int, max_output_tokens: int, stamp: int
) -> Job:
    act, turn, contract = operation.act, session.turn, attempt.record.contract
    work: ModelWork | ToolWork | SliceWork
    context_json = operation.context_json
    if isinstance(act, ToolUse):
        work = ToolWork(act.call, contract, stamp)
        if attempt.record.reconciles:
            work.reconciles = tuple(each.number for each in operation.unaccounted() if not each.ended)
        elif contract.horizon_ms:
            # The first Attempt needs this too: it may be slow enough to start after a later one.
            work.not_after = (operation.unaccounted() or [attempt])[0].at + contract.horizon_ms
    else:
        assert turn is not None
        context_json = turn.context_json
        if isinstance(act, ModelCall):
            work = ModelWork(session.history[:], max_output_tokens, turn.instructions, 0, attempt.record.fallback)
        elif isinstance(act, Summarize):
            work = ModelWork(
                session.history[: act.count], max_output_tokens, "", act.input_bytes, attempt.record.fallback
            )
        else:
            work = slice_work(session, turn)
    return Job(
        session.key,
        operation.number,
        attempt.number,
        session.tenant,
        session.principal,
        session.revision,
        timeout_ms,
        context_json,
        work,
    )


NEVER_STARTED = Outcome("cancelled_definite", evidence="it was voided before any worker claimed it", ended=True)
WORKER_LOST = Outcome("unknown", evidence="its worker was lost", hint="retry")
