"""The second runtime. A workflow's code is the user's, so a worker runs it: its RunStep comes back in an Outcome."""

from agentruntime.contract import Failure
from agentruntime.errors import REQUEST_ERRORS, Unavailable
from agentruntime.kernel.definitions import Definition
from agentruntime.kernel.history import user_message
from agentruntime.kernel.jobs import Inquiry, Job, slice_work
from agentruntime.kernel.journal import MAX_JOURNAL_BYTES
from agentruntime.kernel.records import Outcome
from agentruntime.kernel.runtime import AwaitAct, Capability, Fault, Request, RunStep, Slice, Subscription
from agentruntime.kernel.state import Operation, Session, Turn
from agentruntime.messages import Attachment

MAX_INQUIRY_MS = 10_000
_RUN = AwaitAct((Request(Slice()),), trigger="last")


def _inquiry(session: Session, definition: Definition, inquiry: Inquiry) -> Job:
    context_json = session.turn.context_json if session.turn else ""
    owner, timeout_ms = (session.tenant, session.principal), min(definition.step_timeout_ms, MAX_INQUIRY_MS)
    return Job(session.key, 0, 0, *owner, session.revision, timeout_ms, context_json, inquiry)


def about_view(session: Session, definition: Definition, name: str) -> Job:
    return _inquiry(session, definition, Inquiry("view", name, values=dict(session.values)))


def about_input(session: Session, definition: Definition, parts: tuple[str | Attachment, ...]) -> Job:
    return _inquiry(session, definition, Inquiry("input", text=user_message(parts).text))


def about_signal(session: Session, definition: Definition, name: str, payload_json: str) -> Job:
    taken = [
        each
        for each in session.awaited()
        if isinstance(each.act, Subscription) and each.act.name == name and each.result is not None
    ]
    ahead = len(taken) + sum(each.name == name for each in session.signals)
    turn = slice_work(session, session.turn) if session.turn else None
    return _inquiry(session, definition, Inquiry("signal", name, payload_json, {}, turn, ahead))


def answer_in(outcome: Outcome) -> str:
    """What an Inquiry gave. Raises its refusal."""
    if isinstance(outcome.step, Fault):
        raise REQUEST_ERRORS[outcome.step.failure.code](outcome.step.failure.message)
    if outcome.disposition != "succeeded":
        raise Unavailable(outcome.complaint)
    return outcome.text


class WorkflowRuntime:
    def inspect(self, definition: Definition) -> frozenset[Capability]:
        return frozenset({"suspension", "events", "views", "detached", "finality:postgres_commit"})

    def start(self, definition: Definition, snapshot: Session, turn: Turn) -> RunStep:
        return _RUN

    def resume(self, definition: Definition, snapshot: Session, turn: Turn, results: list[Operation]) -> RunStep:
        if results and isinstance(results[0].act, Slice):
            outcome = results[0].result
            assert outcome is not None
            return outcome.step or Fault(Failure("internal", outcome.complaint, False))
        if turn.journal_bytes > MAX_JOURNAL_BYTES:
            message = (
                f"the Turn's journal is over {MAX_JOURNAL_BYTES >> 20} MiB: split the work among Turns or children"
            )
            return Fault(Failure("conflict", message, False))
        return _RUN
