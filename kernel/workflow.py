"""The second runtime. A workflow's code is the user's, so a worker runs it: its RunStep comes back in an Outcome."""

from agentruntime.contract import Failure
from agentruntime.kernel.definitions import Definition
from agentruntime.kernel.journal import MAX_JOURNAL_BYTES
from agentruntime.kernel.runtime import AwaitAct, Capability, Fault, Request, RunStep, Slice
from agentruntime.kernel.state import Operation, Session, Turn

_RUN = AwaitAct((Request(Slice()),), trigger="last")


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
        if len(turn.journal) > MAX_JOURNAL_BYTES:
            message = (
                f"the Turn's journal is over {MAX_JOURNAL_BYTES >> 20} MiB: split the work among Turns or children"
            )
            return Fault(Failure("conflict", message, False))
        return _RUN
