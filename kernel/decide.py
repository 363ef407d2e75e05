"""What each command does. One that is refused raises before it has emitted anything."""

from collections.abc import Callable
from typing import Any, TypeVar, get_type_hints

from msgspec.structs import asdict, replace

from agentruntime.contract import Failure
from agentruntime.errors import Conflict, InvalidInput, NotFound, Unavailable
from agentruntime.kernel import authority, outcomes, streams, turns
from agentruntime.kernel import commands as c
from agentruntime.kernel import records as r
from agentruntime.kernel.amounts import DEFAULT_DEPTH, UNLIMITED, Amount, Limits
from agentruntime.kernel.definitions import Definition
from agentruntime.kernel.runtime import ModelCall
from agentruntime.kernel.state import Attempt, Operation
from agentruntime.kernel.transition import Transition

MAX_QUEUED_TURNS = 1000
MAX_KEPT_SIGNALS = 256
MAX_STEERING = 32

Handler = TypeVar("Handler", bound=Callable[[Transition, Any], int | None])
_HANDLERS: dict[type, Callable[[Transition, Any], int | None]] = {}


def _handler(function: Handler) -> Handler:
    _HANDLERS[get_type_hints(function)["command"]] = function
    return function


def decide(step: Transition, command: c.Command) -> int:
    """Apply a command and all that follows from it. Gives the number of the Turn or Operation that it concerns."""
    subject = _HANDLERS[type(command)](step, command)
    turns.advance(step)
    return subject or 0


def _check_admissible(definition: Definition, limits: Limits) -> None:
    if missing := turns.unsupported(definition):
        raise InvalidInput(f"{definition.name} needs what its runtime does not support: {', '.join(missing)}")
    if limits.nanodollars is not None and definition.unpriced:
        raise InvalidInput(
            f"a budget in usd needs a price, and {definition.unpriced} has none: give the model a price="
        )


def _with_depth(limits: Limits) -> Limits:
    return _overlaid(Limits(depth=DEFAULT_DEPTH), limits)


def _check_within(ceiling: Limits, asked: Limits, what: str) -> None:
    if _overlaid(ceiling, asked) != asked & ceiling:
        raise InvalidInput(f"that is more than {what}")


def _overlaid(limits: Limits, asked: Limits) -> Limits:
    return replace(limits, **{name: value for name, value in asdict(asked).items() if value is not None})


def _check_open(step: Transition) -> None:
    if step.session.status != "open":
        raise Conflict(f"the Session is {step.session.status}")


def _check_supports(step: Transition, capability: str, message: str) -> None:
    if turns.unsupported(step.definition, capability):
        raise Conflict(message)


@_handler
def _create(step: Transition, command: c.Create) -> None:
    if step.session.head:
        raise Conflict("the Session exists")
    revision = step.revisions[command.revision]
    definition = revision.definition
    limits = definition.limits
    if command.limits != UNLIMITED:
        limits = _overlaid(limits, command.limits) if command.privileged else command.limits & _with_depth(limits)
    if command.machine != UNLIMITED:
        limits = _with_depth(limits) & command.machine
    _check_admissible(definition, limits)
    workflow = definition.kind == "workflow"
    owner = command.tenant, command.principal
    step.emit(r.Created(*owner, revision.agent, revision.key, workflow, limits, None, command.inheritance))


@_handler
def _spawn(step: Transition, command: c.Spawn) -> None:
    if step.session.head:
        return
    revision = step.revisions[command.revision]
    definition = revision.definition
    limits, workflow = command.limits & definition.limits, definition.kind == "workflow"
    step.emit(
        r.Created(command.tenant, command.principal, revision.agent, revision.key, workflow, limits, command.parent)
    )
    turn = turns.admit(step, r.InputAdmitted((command.text,), command.context_json))
    step.emit(r.StatusChanged("closing"))
    try:
        _check_admissible(definition, limits)
    except InvalidInput as refusal:
        turns.end(step, step.session.queue[turn], "failed", Failure("invalid_input", refusal.message, False))


@_handler
def _admit(step: Transition, command: c.Admit) -> int:
    _check_open(step)
    if len(step.session.queue) >= MAX_QUEUED_TURNS:
        raise Unavailable(f"the Session already has {MAX_QUEUED_TURNS} Turns queued")
    return turns.admit(step, r.InputAdmitted(command.parts, command.context_json, "", command.max_output_tokens))


@_handler
def _cancel_turn(step: Transition, command: c.CancelTurn) -> int:
    session = step.session
    turn = session.turn if session.turn and session.turn.number == command.turn else session.queue.get(command.turn)
    if turn is None:
        raise Conflict("the Turn has already ended")
    turns.end(step, turn, "cancelled")
    return turn.number


@_handler
def _close(step: Transition, command: c.Close) -> None:
    _check_open(step)
    step.emit(r.StatusChanged("closing"))


@_handler
def _cancel_session(step: Transition, command: c.CancelSession) -> None:
    session = step.session
    if session.status not in ("open", "closing"):
        raise Conflict(f"the Session is {session.status}")
    if session.turn or session.queue:
        raise Conflict("the Session has an unfinished Turn: cancel that first")
    turns.end_all(step, "cancelled")
    step.emit(r.StatusChanged("cancelled"))


@_handler
def _abort(step: Transition, command: c.Abort) -> None:
    turns.end_all(step, "cancelled")


@_handler
def _fail(step: Transition, command: c.Fail) -> None:
    if step.session.status in ("open", "closing"):
        turns.end_all(step, "failed", Failure("internal", "the runtime could not keep this Session running", False))
        step.emit(r.StatusChanged("failed"))


@_handler
def _decide(step: Transition, command: c.Decide) -> int:
    operation = step.session.operations.get(command.operation)
    approval = operation.approval if operation else None
    if not (operation and approval and approval.number == command.approval and approval.state == "pending"):
        raise Conflict("the Approval is no longer pending")
    if step.now >= approval.request.expires_at:
        raise Conflict("the Approval has expired")
    step.late |= operation.detached
    authority.resolve_approval(step, operation, "approved" if command.approved else "denied", command.by)
    return operation.turn


@_handler
def _settle(step: Transition, command: c.Settle) -> int:
    operation = step.session.operations.get(command.operation)
    if operation is None or not operation.in_doubt:
        raise Conflict("the Operation's outcome is not unknown")
    attempt = operation.open_attempt
    if attempt and not attempt.record.reconciles and not operation.consumed:
        raise Conflict("the Operation is being sent again: settle it if that Attempt's outcome is unknown too")
    outcomes.settle(step, operation, command)
    return operation.turn


def _attempt(step: Transition, command: c.Report | c.Started | c.Streamed) -> tuple[Operation, Attempt] | None:
    if operation := step.session.find(command.operation):
        for attempt in operation.attempts:
            if attempt.number == command.attempt:
                return operation, attempt
    return None


@_handler
def _report(step: Transition, command: c.Report) -> None:
    if found := _attempt(step, command):
        outcomes.report(step, *found, command.outcome)


@_handler
def _started(step: Transition, command: c.Started) -> None:
    if (found := _attempt(step, command)) and found[1].disposition is None and not found[1].started:
        step.emit(r.Dispatched(command.operation, command.attempt))


@_handler
def _streamed(step: Transition, command: c.Streamed) -> None:
    if (found := _attempt(step, command)) and found[1].disposition is None and isinstance(found[0].act, ModelCall):
        streams.write_reply(step, command.offset, command.text)


@_handler
def _child_waits(step: Transition, command: c.ChildWaits) -> None:
    operation = step.session.operations.get(command.operation)
    if operation and operation.result is None and command.version > operation.child_version:
        step.emit(r.ChildNeeds(command.operation, command.version, command.need))


def _release(step: Transition, held: str) -> None:
    for operation in list(step.session.operations.values()):
        if operation.held == held:
            step.emit(r.Released(operation.number))
            step.flag(operation)


@_handler
def _change_limits(step: Transition, command: c.ChangeLimits) -> None:
    session = step.session
    if session.parent:
        raise Conflict("a child Session's budget is delegated by its parent, and cannot change")
    limits = session.account.limits
    for name, value in asdict(command.limits).items():
        present = session.account.depth_limit if name == "depth" else getattr(limits, name)
        if value is not None and (present is None or value < present):
            raise InvalidInput("a budget can only be raised, and one of these is below its present limit")
    _check_within(command.machine, command.limits, "the App's budget, which nobody can exceed")
    if not command.privileged:
        own = f"{step.definition.name}'s own budget, which only an admin can exceed"
        _check_within(_with_depth(step.definition.limits), command.limits, own)
    step.emit(r.LimitsChanged(_overlaid(limits, command.limits), command.by))
    _release(step, "budget")


@_handler
def _settle_usage(step: Transition, command: c.SettleUsage) -> None:
    if step.session.parent:
        raise Conflict("a child Session's uncertain usage passes to its parent: settle the root Session")
    uncertain = step.session.account.uncertain
    released = Amount(
        tokens=0 if command.tokens is None else uncertain.tokens,
        nanodollars=0 if command.nanodollars is None else uncertain.nanodollars,
    )
    if released == Amount():
        raise Conflict("the Session has no uncertain usage of that kind")
    step.emit(r.UsageSettled(released, Amount(command.tokens or 0, 0, 0, command.nanodollars or 0), command.by))
    _release(step, "budget")


@_handler
def _steer(step: Transition, command: c.Steer) -> int:
    _check_supports(step, "steering", "a workflow cannot be steered: send it a signal")
    turn = step.session.turn
    if turn is None or turn.number != command.turn:
        raise Conflict("only a running Turn can be steered: send a new Input instead")
    if len(turn.steering) >= MAX_STEERING:
        raise Unavailable(f"the Turn has {MAX_STEERING} steering messages that the model has yet to read")
    step.emit(r.Steered(turn.number, command.parts, command.context_json))
    return turn.number


@_handler
def _signal(step: Transition, command: c.Signal) -> None:
    _check_supports(step, "events", "only a workflow takes signals")
    if step.session.status not in ("open", "closing"):
        raise Conflict(f"the Session is {step.session.status}")
    if len(step.session.signals) >= MAX_KEPT_SIGNALS:
        raise Unavailable(f"the Session already keeps {MAX_KEPT_SIGNALS} signals that nothing has awaited")
    step.emit(r.SignalReceived(command.name, command.payload_json))


@_handler
def _upgrade(step: Transition, command: c.Upgrade) -> None:
    _check_open(step)
    session, revision = step.session, step.revisions[command.revision]
    if revision.agent != session.agent:
        raise NotFound("the Session's Agent has no such revision")
    # A stalled workflow may be waiting for just this: a revision with the tools that its new code uses.
    stalled = any(each.held == "stalled" for each in session.operations.values())
    if not stalled and (session.turn or any(not each.consumed for each in session.operations.values())):
        raise Conflict("only an idle Session can be upgraded")
    if revision.number < step.revisions[session.revision].number:
        raise Conflict("that revision is older than the Session's")
    if revision.definition.kind != step.definition.kind:
        raise Conflict("a Session cannot change between an Agent and a workflow")
    _check_admissible(revision.definition, session.account.limits)
    if revision.key != session.revision:
        step.emit(r.Upgraded(revision.key))
    _release(step, "stalled")


@_handler
def _wake(step: Transition, command: c.Wake) -> None:
    if command.new_code:
        _release(step, "stalled")
