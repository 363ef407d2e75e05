"""What a fork takes from its source."""

from agentruntime.kernel import history
from agentruntime.kernel.records import Inheritance
from agentruntime.kernel.runtime import ToolUse
from agentruntime.kernel.state import Session
from agentruntime.messages import Message

NOT_INHERITED = "This call belongs to the Session that this one was forked from. Its outcome is not known here."


def inheritance(source: Session) -> Inheritance:
    """A call that is still open stays with the source. The fork asks a person before it calls that tool itself."""
    messages = list(source.history)
    for operation in source.awaited() if not source.workflow else ():
        if isinstance(operation.act, ToolUse):
            call, result = operation.act.call, operation.result
            known = history.result_message(operation, result) if result else None
            messages.append(known or Message("tool", NOT_INHERITED, (), call.id, call.name, True))
    unfinished = {
        each.name for each in source.operations.values() if each.name and (each.result is None or each.in_doubt)
    }
    return Inheritance(messages, source.values, tuple(sorted(unfinished | set(source.inherited_doubts))))
