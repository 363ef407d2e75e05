"""What a fork takes from its source."""

from agentruntime.kernel import history
from agentruntime.kernel.definitions import Definition
from agentruntime.kernel.records import Inheritance
from agentruntime.kernel.runtime import ToolUse
from agentruntime.kernel.state import Session
from agentruntime.messages import Message

NOT_INHERITED = "This call belongs to the Session that this one was forked from. Its outcome is not known here."


def inheritance(source: Session, definition: Definition, tree_in_doubt: bool) -> Inheritance:
    """A call that is still open stays with the source. The fork asks a person before it calls that tool itself."""
    messages = list(source.history)
    for operation in source.awaited() if not source.workflow else ():
        if isinstance(operation.act, ToolUse):
            call, result = operation.act.call, operation.result
            known = history.result_message(operation, result) if result else None
            messages.append(known or Message("tool", NOT_INHERITED, (), call.id, call.name, True))
    unfinished = {each.name for each in source.operations.values() if each.result is None or each.in_doubt}
    tools = definition.tools.values()
    doubts = {tool.name for tool in tools if tool.name in unfinished and tool.may_have_effects}
    doubts.update(source.inherited_doubts)
    if doubts or tree_in_doubt:
        # The fork's children start a tree of their own, and any of them may have the tool that is in doubt.
        doubts.update(tool.name for tool in tools if tool.agent)
    return Inheritance(messages, source.values, tuple(sorted(doubts)))
