"""What callers see of Operations: each one's story, gathered from the records that are about it."""

from dataclasses import dataclass, field
from typing import Literal

from agentruntime import contract, extensions
from agentruntime.kernel import ids, matter_views, stages, views
from agentruntime.kernel import records as r
from agentruntime.kernel.amounts import NOTHING, Amount
from agentruntime.kernel.attention import call_summary
from agentruntime.kernel.definitions import Contract, Definition
from agentruntime.kernel.runtime import ModelCall, Slice, Subscription, Summarize, ToolUse
from agentruntime.kernel.state import Attempt, Operation
from agentruntime.kernel.views import moment, moment_if
from agentruntime.text import clip

Kind = Literal["model", "summary", "tool", "agent", "step", "timer", "event"]
_KINDS: dict[type, Kind] = {ModelCall: "model", Summarize: "summary", Slice: "step", Subscription: "event"}


@dataclass
class Story:
    operation: Operation
    outcomes: list[tuple[int, r.OutcomeRecorded]] = field(default_factory=list)
    cost: Amount = NOTHING

    @property
    def may_go_on(self) -> bool:
        """Whether records about it can come after its Turn's end."""
        return self.operation.result is None or bool(self.operation.unaccounted())


class Stories(dict[int, Story]):
    """By Operation. Give it commits in order."""

    def begin(self, record: r.Proposed, number: int, at: int) -> None:
        self[number] = Story(stages.new_operation(record, number, at))

    def hear(self, record: r.Record, number: int, at: int) -> None:
        if isinstance(record, r.Consumed):
            for consumed in self.keys() & record.operations:
                self[consumed].operation.consumed = True
        elif isinstance(record, stages.OperationRecord) and (story := self.get(record.operation)):
            stages.update(story.operation, record, number, at)
            if isinstance(record, r.OutcomeRecorded):
                story.outcomes.append((at, record))
                story.cost += record.spent + record.uncertain


def _contract(recorded: Contract) -> extensions.ExecutorContract:
    effect = recorded.effect
    return extensions.ExecutorContract(
        "never" if effect == "once" else "reconcile" if effect == "reconcilable" else "deduplicated",
        "no_effect" if effect == "none" else "operation" if effect == "idempotent" else "none",
        effect == "reconcilable",
        "unknown" if recorded.consequential else "definite",
        "the worker's report, or a reconciler's" if effect == "reconcilable" else "the worker's report",
        recorded.max_attempts,
        recorded.horizon_ms / 1000 or None,
    )


def operation(session: int, definition: Definition, story: Story) -> extensions.Operation:
    state, act = story.operation, story.operation.act
    kind, name, summary = _KINDS.get(type(act), "timer"), definition.name, None
    child = next((each.record.child for each in state.attempts if each.record.child), 0)
    if isinstance(act, ToolUse):
        tool = definition.tools.get(act.call.name)
        kind, name, summary = "agent" if child or (tool and tool.agent) else "tool", state.name, call_summary(act.call)
    elif isinstance(act, Subscription):
        name = act.name
    elif kind in ("model", "summary"):
        name = definition.model_profile
    ordinals = {attempt.number: ordinal for ordinal, attempt in enumerate(state.attempts, 1)}
    ends = {record.attempt: at for at, record in reversed(story.outcomes)}

    def attempt_view(attempt: Attempt) -> extensions.AttemptView:
        record = attempt.record
        purpose: Literal["run", "reconcile"] = "reconcile" if record.reconciles else "run"
        times = moment(attempt.at), moment_if(ends.get(attempt.number))
        fallback = definition.model.at(record.fallback).reference if record.fallback and definition.model else None
        return extensions.AttemptView(
            ordinals[attempt.number], purpose, record.epoch, _contract(record.contract), *times, fallback
        )

    return extensions.Operation(
        ids.encode("op", session, state.number),
        ids.encode("sess", session),
        ids.encode("turn", session, state.turn),
        kind,
        name,
        state.stage,
        moment(state.at),
        [attempt_view(attempt) for attempt in state.attempts],
        [
            extensions.OutcomeView(
                each.outcome.disposition,
                moment(at),
                ordinals.get(each.attempt),
                each.outcome.evidence or None,
                each.by or None,
            )
            for at, each in story.outcomes
        ],
        state.reason if state.held in ("budget", "stalled") else summary,
        state.result.disposition if state.result else None,
        moment_if(state.resolved_at),
        matter_views.decision(session, state.approval) if state.approval else None,
        ids.encode("sess", child) if child else None,
        story.cost.tokens or None,
        story.cost.nanodollars / 1e9 or None,
        state.detached,
    )


def _call_state(state: Operation) -> contract.ToolCallState:
    stage = state.stage
    if stage == "resolved":
        return "succeeded" if state.result and state.result.disposition == "succeeded" else "failed"
    states: dict[str, contract.ToolCallState] = {
        "pending": "intent",
        "awaiting_grant": "awaiting_approval",
        "authorized": "authorized",
        "unknown": "uncertain",
    }
    return states.get(stage, "executing")


def _execution(session: int, state: Operation, call_state: contract.ToolCallState) -> contract.ToolExecution | None:
    result, began = state.result, moment(state.attempts[0].at if state.attempts else state.at)
    if call_state == "uncertain":
        unknown = contract.Failure("conflict", "whether the call took effect is unknown", False)
        return contract.ToolExecution("uncertain", began, unknown)
    if result is None:
        return contract.ToolExecution("executing", began) if call_state == "executing" else None
    ended = moment(state.resolved_at)
    if call_state == "failed":
        code: Literal["conflict", "internal"] = "internal" if result.disposition == "failed_definite" else "conflict"
        failure = contract.Failure(code, clip(result.evidence or "the call failed", 1024), False)
        return contract.ToolExecution("failed", began, failure, ended)
    text = views.reference(session, state.result_record, views.text_file(result.text)) if result.text else None
    return contract.ToolExecution("succeeded", began, None, ended, text)


def tool_call(session: int, owner: str, state: Operation) -> contract.ToolCall:
    """An Approval that belongs to a role is not the owner's to see."""
    call_state, approval = _call_state(state), state.approval
    grant = state.authorized.grant if state.authorized else None
    return contract.ToolCall(
        ids.encode("op", session, state.number),
        state.name,
        call_state,
        moment(state.at),
        matter_views.approval(session, owner, approval) if approval and not approval.request.terms.role else None,
        contract.CapabilityGrant(grant.maximum_uses, grant.uses, moment(grant.expires_at)) if grant else None,
        _execution(session, state, call_state),
    )
