"""Taking each Operation as far as it can go now: to a result, an Attempt, a wait or a person."""

import json

from agentruntime.kernel import authority, budgets, ids, jobs, outcomes, streams
from agentruntime.kernel.amounts import NOTHING, PUBLIC_NAMES, Metric
from agentruntime.kernel.commands import Abort, Spawn
from agentruntime.kernel.definitions import Contract, ModelSpec, ToolSpec
from agentruntime.kernel.records import AttemptRecorded, Held, Outcome, Parent, SignalTaken
from agentruntime.kernel.runtime import ModelCall, Slice, Subscription, Summarize, Timer, ToolUse
from agentruntime.kernel.state import Operation
from agentruntime.kernel.transition import Transition

MAX_LIVE_CHILDREN = 64
SLICE_CONTRACT = Contract("none", 3)
SUMMARY_CONTRACT = Contract("none", 2)
NOT_RUN = "The Turn ended before this call ran."
STOPPED = "The Turn ended while this call was under way, and it was stopped."


def drive(step: Transition, operation: Operation) -> None:
    if operation.result is not None or operation.held or operation.open_attempt or step.wait_until(operation.retry_at):
        return
    act = operation.act
    if isinstance(act, ToolUse):
        _drive_tool(step, operation, act)
    elif isinstance(act, Timer):
        if not step.wait_until(act.until):
            outcomes.conclude(step, operation, "succeeded", "")
    elif isinstance(act, Subscription):
        _drive_subscription(step, operation, act)
    else:
        _drive_step(step, operation)


def _drive_subscription(step: Transition, operation: Operation, act: Subscription) -> None:
    for index, signal in enumerate(step.session.signals):
        if signal.name == act.name:
            step.emit(SignalTaken(index))
            outcomes.conclude(step, operation, "succeeded", signal.payload_json)
            return
    if act.until and not step.wait_until(act.until):
        outcomes.conclude(step, operation, "failed_definite", "", "no signal came in time")


def _has_attempts_left(operation: Operation, contract: Contract, reconciles: bool = False, fallback: int = 0) -> bool:
    tries = [
        each for each in operation.attempts if (each.record.reconciles, each.record.fallback) == (reconciles, fallback)
    ]
    ran = sum(each.disposition != "cancelled_definite" for each in tries)
    return ran < contract.max_attempts and len(tries) - ran < outcomes.MAX_FALSE_STARTS


def _drive_step(step: Transition, operation: Operation) -> None:
    """A model call or a slice of a workflow: neither has an effect, so either may be tried again."""
    definition, model, fallback = step.definition, step.definition.model, 0
    if operation.attempts and model and model.fallback:
        fallback = _fallback_due(model, operation)
        model = model.at(fallback)
    if isinstance(operation.act, Slice) or model is None:
        contract = SLICE_CONTRACT
    else:
        contract = _model_contract(model, operation)
    if operation.attempts and not _has_attempts_left(operation, contract, False, fallback):
        outcomes.exhaust(step, operation)
    elif _may_start(step):
        if model is None or contract is SLICE_CONTRACT:
            allowance = budgets.for_work(step.session.account, definition.step_timeout_ms, True)
        else:
            allowance = budgets.for_model(definition, model, step.session, operation)
        if isinstance(allowance, str):
            _lack(step, operation, allowance)
        else:
            _attempt(step, operation, contract, allowance, False, fallback)


def _model_contract(model: ModelSpec, operation: Operation) -> Contract:
    return SUMMARY_CONTRACT if isinstance(operation.act, Summarize) else model.contract


def _fallback_due(first: ModelSpec, operation: Operation) -> int:
    """Stay with the model of the last Attempt until there is no use in asking it again."""
    last = operation.attempts[-1].record.fallback
    model, refused = first.at(last), operation.setback is not None and operation.setback.hint == "fallback"
    spent = refused or not _has_attempts_left(operation, _model_contract(model, operation), False, last)
    return last + 1 if spent and model.fallback else last


def _drive_tool(step: Transition, operation: Operation, act: ToolUse) -> None:
    call = act.call
    if (approval := operation.approval) and approval.state == "pending":
        if step.wait_until(approval.request.expires_at):
            return
        step.late |= operation.detached
        authority.resolve_approval(step, operation, "expired")
    tool = step.definition.tools.get(call.name)
    if operation.attempts and not _may_try_again(step, operation, tool):
        return
    if call.problem or tool is None:
        problem = call.problem or f"There is no tool named {call.name}."
        outcomes.give_up(step, operation, "failed_definite", problem, "the call was not valid")
        return
    if not _may_start(step):
        return
    step.late |= operation.detached
    verdict = authority.authorize(step, operation, call, tool)
    if isinstance(verdict, str):
        outcomes.give_up(step, operation, "denied", verdict, verdict)
    elif verdict and tool.agent:
        _delegate(step, operation, act, tool)
    elif verdict:
        allowance = budgets.for_work(step.session.account, tool.timeout_ms, False)
        if isinstance(allowance, str):
            _lack(step, operation, allowance)
        else:
            contract = operation.attempts[0].record.contract if operation.attempts else tool.contract
            _attempt(step, operation, contract, allowance)


def _may_try_again(step: Transition, operation: Operation, tool: ToolSpec | None) -> bool:
    """Follow the contract that the first Attempt recorded. If that allows no other run, do what it asks instead."""
    contract, doubtful = operation.attempts[0].record.contract, operation.unaccounted()
    if doubtful and contract.effect == "reconcilable" and tool and _has_attempts_left(operation, contract, True):
        if _may_start(step):
            # Finding out what happened is never held up for budget, so it reserves nothing.
            step.late |= operation.consumed or operation.detached
            _attempt(step, operation, contract, budgets.Allowance(NOTHING, tool.timeout_ms), reconciles=True)
        return False
    safe = not doubtful or (contract.effect == "idempotent" and step.now < doubtful[0].at + contract.horizon_ms)
    if safe and not operation.consumed and _has_attempts_left(operation, contract):
        return True
    if operation.consumed and not doubtful:
        outcomes.conclude(step, operation, "cancelled_definite", NOT_RUN, "its Turn ended")
    else:
        outcomes.exhaust(step, operation)
    return False


def _may_start(step: Transition) -> bool:
    step.starved |= not step.worker
    return bool(step.worker)


def _lack(step: Transition, operation: Operation, metric: Metric) -> None:
    """Wait if an Attempt under way may give back enough, and else ask for more."""
    if not getattr(step.session.account.reserved, metric):
        step.emit(Held(operation.turn, operation.number, "budget", f"the budget of {PUBLIC_NAMES[metric]} has run out"))
        step.flag(operation)


def _attempt(
    step: Transition,
    operation: Operation,
    contract: Contract,
    allowance: budgets.Allowance,
    reconciles: bool = False,
    fallback: int = 0,
) -> None:
    step.consulted |= step.session.parent is not None and not reconciles
    step.emit(
        AttemptRecorded(
            operation.number, step.epoch, step.worker, contract, allowance.reserved, reconciles, 0, fallback
        )
    )
    caps = allowance.timeout_ms, allowance.max_output_tokens
    step.jobs.append(jobs.job_for(step.session, operation, operation.attempts[-1], *caps, step.authority.stamp))


def _delegate(step: Transition, operation: Operation, act: ToolUse, tool: ToolSpec) -> None:
    session, account = step.session, step.session.account
    if account.depth_limit < 1:
        text = "Sub-agents may not be nested any deeper, so the call did not run."
        outcomes.conclude(step, operation, "failed_definite", text, "the budget of depth has run out")
        return
    tools = step.definition.tools
    siblings = [
        other
        for other in session.operations.values()
        if other.result is None and other.name in tools and tools[other.name].agent
    ]
    live = sum(bool(other.attempts) for other in siblings)
    if live >= MAX_LIVE_CHILDREN:
        return
    allowance = budgets.for_child(account, tool.limits & act.limits, len(siblings) - live, may_wait=live > 0)
    if isinstance(allowance, str):
        if not live:
            _lack(step, operation, allowance)
        return
    child = ids.derived_key(session.key, operation.number)
    record = AttemptRecorded(operation.number, step.epoch, 0, tool.contract, allowance.reserved, child=child)
    above = session.parent or Parent((), (), 0, 0)
    lineage, governors = (*above.lineage, session.key), (*above.governors, step.definition.name)
    parent = Parent(lineage, governors, operation.number, step.emit(record))
    text = json.loads(act.call.arguments_json)["input"]
    step.send(
        child,
        Spawn(session.tenant, session.principal, tool.agent, allowance.delegated, parent, text, operation.context_json),
    )


def abandon(step: Transition, operation: Operation) -> None:
    """Its result is no longer awaited. Stop what can safely be stopped, and let nothing new start."""
    if operation.awaits_approval:
        authority.resolve_approval(step, operation, "cancelled")
    if operation.result is not None:
        return
    for job in step.jobs:
        if job.attempt == (operation.open_attempt and operation.open_attempt.number):
            # It was recorded in this very commit, so it need never be sent.
            step.jobs.remove(job)
            outcomes.report(step, operation, operation.attempts[-1], jobs.NEVER_STARTED)
            break
    if attempt := operation.open_attempt:
        record = attempt.record
        if record.child:
            step.send(record.child, Abort())
            return
        if record.contract.consequential:
            if not record.reconciles:
                step.voids.append(attempt.number)
                step.stops.append((record.worker, attempt.number))
                step.flag(operation)
            return
        step.stops.append((record.worker, attempt.number))
        stopped = Outcome("unknown", STOPPED, evidence="its Turn ended")
        if isinstance(operation.act, ModelCall):
            stopped.text = streams.reply_so_far(step)
            stopped.interrupted = bool(stopped.text)
        outcomes.report(step, operation, attempt, stopped)
    elif not operation.unaccounted():
        outcomes.conclude(step, operation, "cancelled_definite", NOT_RUN, "its Turn ended")
    elif operation.held == "budget":
        outcomes.exhaust(step, operation)
