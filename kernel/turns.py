"""Running Turns one at a time, each to exactly one terminal state. All that this sees of a runtime is its RunSteps."""

from hashlib import sha256

import msgspec

from agentruntime.contract import Failure, TurnState
from agentruntime.kernel import ids, operations, streams, views
from agentruntime.kernel import records as r
from agentruntime.kernel.agent_loop import AgentLoop
from agentruntime.kernel.commands import ChildWaits, Report
from agentruntime.kernel.definitions import Definition
from agentruntime.kernel.journal import Handed
from agentruntime.kernel.runtime import (
    AwaitAct,
    AwaitEvent,
    Complete,
    Fault,
    ModelCall,
    RunStep,
    Runtime,
    Slice,
    ToolUse,
    Trigger,
)
from agentruntime.kernel.state import Operation, Turn
from agentruntime.kernel.transition import NEVER, Transition
from agentruntime.kernel.workflow import WorkflowRuntime
from agentruntime.messages import Attachment
from agentruntime.text import clip

MAX_OPEN_OPERATIONS = 1024
MAX_CHILD_ANSWER_BYTES = 1024 * 1024
RUNTIMES: dict[str, Runtime] = {"agent": AgentLoop(), "workflow": WorkflowRuntime()}


def unsupported(definition: Definition, *wanted: str) -> list[str]:
    """What the definition needs, or a caller wants of it, that its runtime does not offer."""
    offered = RUNTIMES[definition.kind].inspect(definition)
    return [need for need in (*definition.needs, *wanted) if need not in offered]


def advance(step: Transition) -> None:
    """Do all that can be done without waiting, and leave in `step.due` when more can be."""
    session = step.session
    if step.authority.cancelled:
        # A reply that has just come in is followed first, so that each call in it gets a result.
        if session.turn:
            _resume(step, session.turn)
        end_all(step, "cancelled")
    while True:
        step.due, step.starved = NEVER, False
        turn = session.turn
        if turn is None and session.queue:
            step.emit(r.TurnStarted(next(iter(session.queue))))
            turn = session.turn
            assert turn is not None
            _follow(step, turn, RUNTIMES[step.definition.kind].start(step.definition, session, turn), [])
            continue
        if turn is not None and _resume(step, turn):
            continue
        if not _drive(step):
            break
    if session.parent:
        _tell_parent(step, session.parent)
    if session.status == "closing" and session.turn is None and not _detached(step):
        step.emit(r.StatusChanged("completed"))


def _detached(step: Transition) -> list[Operation]:
    return [each for each in step.session.operations.values() if each.detached and not each.consumed]


def _drive(step: Transition) -> bool:
    """Drive every Operation. Says whether that gave a Turn anything new to act on."""
    session, news = step.session, False
    for operation in list(session.operations.values()):
        if operation.result is None:
            operations.drive(step, operation)
            if operation.result is not None:
                news = True
            elif operation.held == "budget" and (step.definition.fail_when_exhausted or session.parent):
                # A child's budget is its parent's gift, so nobody could raise it.
                end_all(step, "failed", Failure("conflict", operation.reason, False), queued=False)
                return True
        if operation.detached and operation.result is not None and not operation.consumed:
            _hand_over(step, operation, operation.result)
            news = True
    return news


def _hand_over(step: Transition, operation: Operation, result: r.Outcome) -> None:
    """Give a detached Operation's result to its handler, as a Turn of its own."""
    session = step.session
    step.emit(r.Consumed((operation.number,)))
    handed = Handed(
        ids.encode("op", session.key, operation.number),
        operation.name,
        result.disposition,
        result.text,
        operation.values_version,
        operation.act.call.arguments_json if isinstance(operation.act, ToolUse) else "{}",
        tuple(each.reference for each in result.attachments if result.clipped),
    )
    admit(step, r.InputAdmitted((msgspec.json.encode(handed).decode(),), operation.context_json, "result"))


def admit(step: Transition, record: r.InputAdmitted) -> int:
    busy = step.session.turn is not None or bool(step.session.queue)
    number = step.emit(record)
    if busy:
        step.emit(r.TurnQueued(number))
    return number


def _resume(step: Transition, turn: Turn) -> bool:
    """Consume the continuation if its trigger has fired, or end the Turn if its time is up."""
    session, definition = step.session, step.definition
    awaited = session.awaited()
    if turn.trigger == "last":
        awaited = awaited[-1:]
    results = [each for each in awaited if each.result is not None]
    if turn.trigger == "yield" or len(results) == len(awaited) or (results and turn.trigger == "any"):
        if turn.trigger != "all":
            results.sort(key=lambda each: each.result_record)
        step.emit(r.Consumed(tuple([each.number for each in results])))
        _follow(step, turn, RUNTIMES[definition.kind].resume(definition, session, turn, results), results)
        return True
    if not step.wait_until(turn.started_at + definition.turn_timeout_ms):
        end(step, turn, "failed", Failure("conflict", "the Turn passed its deadline", False))
        return True
    return False


def _follow(step: Transition, turn: Turn, run: RunStep, results: list[Operation]) -> None:
    if isinstance(run, Fault):
        end(step, turn, "failed", run.failure)
        return
    if problem := _objection(step, run):
        end(step, turn, "failed", Failure("invalid_input", problem, False))
        return
    if not isinstance(run, Complete):
        trigger: Trigger = (
            run.trigger if isinstance(run, AwaitAct) else "any" if isinstance(run, AwaitEvent) else "yield"
        )
        step.emit(r.Suspended(trigger, run.checkpoint, run.change))
    elif run.change:
        step.emit(r.Suspended("yield", (), run.change))
    if run.change:
        streams.write(step, run.change.text)
        for name in run.change.events:
            step.emit(r.Noted(name, turn.number))
        if run.change.compaction:
            step.emit(r.Noted("session.compacted", turn.number))
    for request in run.requests:
        step.emit(r.Proposed(turn.number, request))
    if isinstance(run, Complete):
        end(step, turn, "succeeded", output=results[-1], typed=run.typed)


def _objection(step: Transition, run: RunStep) -> str:
    """Why a RunStep may not be published."""
    assert not isinstance(run, Fault)
    if not step.session.workflow:
        return ""
    if len(step.session.operations) + len(run.requests) > MAX_OPEN_OPERATIONS:
        return f"a Session may have at most {MAX_OPEN_OPERATIONS} Operations open at once"
    if "detached" not in step.definition.needs and any(request.detached for request in run.requests):
        return "this workflow may not detach work: it names no result handler"
    if isinstance(run, Complete) and (step.session.awaited() or not all(each.detached for each in run.requests)):
        return "the workflow returned while steps that it had started were unfinished"
    return ""


def end(
    step: Transition,
    turn: Turn,
    state: TurnState,
    failure: Failure | None = None,
    output: Operation | None = None,
    typed: bool = False,
) -> None:
    session = step.session
    if turn is session.turn and state != "succeeded" and (awaited := session.awaited()):
        _abandon(step, awaited)
        last = awaited[-1]
        if isinstance(last.act, ModelCall) and last.result and last.result.interrupted:
            output = last
    text = output.result.text if output and output.result else ""
    summary = session.summary(turn)
    summary.state, summary.completed_at, summary.failure, summary.typed = state, step.now, failure, typed
    if output and text:
        if isinstance(output.act, Slice):
            streams.write(step, streams.PARAGRAPH + text if turn.offset else text)
        content = text.encode()
        summary.output, summary.output_bytes = output.result_record, len(content)
        summary.output_sha256 = sha256(content).digest()
    step.emit(r.TurnEnded(summary))
    step.ended.append((summary, text))


def _abandon(step: Transition, unwanted: list[Operation]) -> None:
    for operation in unwanted:
        operations.abandon(step, operation)
    step.emit(r.Consumed(tuple(each.number for each in unwanted)))


def end_all(step: Transition, state: TurnState, failure: Failure | None = None, queued: bool = True) -> None:
    """End the running Turn and stop detached work. With `queued`, end the Turns behind it too."""
    session = step.session
    if session.turn:
        end(step, session.turn, state, failure)
    for turn in list(session.queue.values()) if queued else ():
        end(step, turn, state, failure)
    if detached := _detached(step):
        step.late = True
        _abandon(step, detached)


def _tell_parent(step: Transition, parent: r.Parent) -> None:
    session = step.session
    ending = session.ending
    if ending is None:
        if session.turn and (need := session.need()) != session.parent_knows:
            step.send(parent.lineage[-1], ChildWaits(parent.operation, step.emit(r.ParentTold(need)), need))
        return
    # The account is final only when all that could still spend has reported.
    if session.turn or _detached(step) or any(each.open_attempt for each in session.operations.values()):
        return
    if ending.state == "succeeded":
        outcome = r.Outcome("succeeded", clip(session.answer, MAX_CHILD_ANSWER_BYTES))
        if ending.output_bytes > MAX_CHILD_ANSWER_BYTES and (whole := views.turn(session.key, ending).output):
            outcome.clipped, outcome.attachments = True, (Attachment(whole),)
    else:
        why = ending.failure.message if ending.failure else "it was cancelled"
        text = f"The sub-agent did not finish: {why}. Whatever it had done by then stands."
        outcome = r.Outcome("failed_definite", text, evidence=why)
    account = session.account
    outcome.spent, outcome.uncertain, outcome.depth = account.spent, account.uncertain, account.deepest
    step.emit(r.ParentTold(final=True))
    step.send(parent.lineage[-1], Report(parent.operation, parent.attempt, outcome))
