"""A Turn's spans, in OpenTelemetry's GenAI conventions, as a projection of its records.

So they show what the log shows, Attempts whose workers were lost included. Each is named by the number of its record.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field

from agentruntime.kernel import history, ids
from agentruntime.kernel import records as r
from agentruntime.kernel.definitions import Revision
from agentruntime.kernel.runtime import ModelCall, Slice, Summarize, Timer, ToolUse
from agentruntime.kernel.state import Attempt, Operation
from agentruntime.kernel.timeline import Stories, Story
from agentruntime.messages import Call
from agentruntime.text import clip, masked

MAX_OPERATIONS = 2000
MAX_CONTENT_BYTES = 16 * 1024
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "google": "gcp.gemini",
    "google-cloud": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "openai-responses": "openai",
    "xai": "x_ai",
}

Attributes = dict[str, str | int | float | None]


@dataclass
class Span:
    number: int
    name: str
    started_at: int
    ended_at: int
    attributes: Attributes = field(default_factory=dict)
    error: str = ""
    remote: bool = False


def _messages(role: str, text: str, calls: tuple[Call, ...] = (), **more: str) -> str:
    parts = [{"type": "text", "content": clip(text, MAX_CONTENT_BYTES)}] if text else []
    parts += [{"type": "tool_call", "id": call.id, "name": call.name} for call in calls]
    return json.dumps([{"role": role, "parts": parts, **more}], ensure_ascii=False)


class TurnSpans:
    """Give it the commits from the Turn's admission to its end."""

    def __init__(self, session: int, revision: Revision, summary: r.TurnSummary, with_content: bool) -> None:
        self._session, self._revision, self._summary, self._with_content = session, revision, summary, with_content
        self._stories = Stories()
        self._approvals: dict[int, Span] = {}
        self._admitted_at, self._input, self._output = summary.started_at, "", ""
        self.ended = False

    def read(self, commit: r.Commit) -> None:
        turn, at = self._summary.number, commit.at
        for number, record in commit.numbered():
            self._stories.hear(record, number, at)
            if isinstance(record, r.InputAdmitted) and number == turn:
                self._admitted_at, self._input = at, history.user_message(record.parts).text
            elif isinstance(record, r.OutcomeRecorded) and number == self._summary.output:
                self._output = record.outcome.text
            elif isinstance(record, r.Proposed) and record.turn == turn and len(self._stories) < MAX_OPERATIONS:
                self._stories.begin(record, number, at)
            elif isinstance(record, r.ApprovalRequested) and (story := self._stories.get(record.operation)):
                name, named = story.operation.name, {"agentruntime.approval.id": self._id("appr", number)}
                self._approvals[number] = Span(number, f"approval {name}", at, self._summary.completed_at, dict(named))
            elif isinstance(record, r.ApprovalResolved) and (story := self._stories.get(record.operation)):
                assert story.operation.approval is not None
                span = self._approvals[story.operation.approval.number]
                span.ended_at, span.attributes["agentruntime.approval.state"] = at, record.state
            self.ended |= isinstance(record, r.TurnEnded) and record.turn == turn

    def _id(self, kind: ids.Kind, number: int) -> str:
        return ids.encode(kind, self._session, number)

    def spans(self) -> Iterator[Span]:
        """The Turn's own comes first, and is the parent of the rest."""
        yield self._turn()
        yield from self._approvals.values()
        for story in self._stories.values():
            operation = story.operation
            for attempt in operation.attempts or (None,):
                span = self._work(story, attempt)
                span.attributes["agentruntime.operation.id"] = self._id("op", operation.number)
                yield span

    def _turn(self) -> Span:
        summary, definition = self._summary, self._revision.definition
        action = f"invoke_{definition.kind}"
        attributes: Attributes = {
            "gen_ai.operation.name": action,
            f"gen_ai.{definition.kind}.name": definition.name,
            "gen_ai.agent.id": ids.encode("agent", self._revision.agent),
            "gen_ai.agent.version": str(self._revision.number),
            "gen_ai.usage.input_tokens": summary.input_tokens,
            "gen_ai.usage.output_tokens": summary.output_tokens,
            "agentruntime.tenant": self._revision.tenant,
            "agentruntime.turn.id": self._id("turn", summary.number),
            "agentruntime.turn.state": summary.state,
        }
        if definition.model:
            attributes |= _model_attributes(definition.model.reference)
        if self._with_content:
            attributes["gen_ai.input.messages"] = _messages("user", self._input)
            attributes["gen_ai.output.messages"] = _messages("assistant", self._output, finish_reason="stop")
        error = summary.failure.code if summary.failure else ""
        name = f"{action} {definition.name}"
        return Span(summary.number, name, self._admitted_at, summary.completed_at, attributes, error)

    def _work(self, story: Story, attempt: Attempt | None) -> Span:
        """One Attempt, or an Operation that had none."""
        operation, act = story.operation, story.operation.act
        wanted = attempt.number if attempt else 0
        reports = [(at, each) for at, each in story.outcomes if each.attempt == wanted]
        ended_at, report = reports[0] if reports else (self._summary.completed_at, None)
        span = Span(wanted or operation.number, "", (attempt or operation).at, ended_at)
        outcome = report.outcome if report else None
        if outcome and outcome.disposition != "succeeded":
            span.error = outcome.disposition
        span.attributes["agentruntime.outcome"] = outcome.disposition if outcome else "unfinished"
        if attempt:
            span.attributes["agentruntime.attempt"] = operation.attempts.index(attempt) + 1
        if isinstance(act, ToolUse):
            self._describe_tool(span, act.call, outcome, bool(attempt and attempt.record.reconciles))
        elif isinstance(act, ModelCall | Summarize):
            self._describe_model(span, operation, attempt.record.fallback if attempt else 0, report)
        else:
            span.name = "step" if isinstance(act, Slice) else "sleep" if isinstance(act, Timer) else f"event {act.name}"
        return span

    def _describe_tool(self, span: Span, call: Call, outcome: r.Outcome | None, reconciles: bool) -> None:
        # A name that is not one of the Agent's tools is something that the model wrote.
        name = call.name if call.name in self._revision.definition.tools else "unknown_tool"
        span.name = f"{'reconcile' if reconciles else 'execute'}_tool {name}"
        span.attributes["gen_ai.operation.name"] = None if reconciles else "execute_tool"
        span.attributes |= {"gen_ai.tool.name": name, "gen_ai.tool.call.id": call.id}
        if self._with_content:
            arguments = json.dumps(masked(call.arguments), ensure_ascii=False)
            span.attributes["gen_ai.tool.call.arguments"] = clip(arguments, MAX_CONTENT_BYTES)
            span.attributes["gen_ai.tool.call.result"] = clip(outcome.text, MAX_CONTENT_BYTES) if outcome else None

    def _describe_model(
        self, span: Span, operation: Operation, fallback: int, report: r.OutcomeRecorded | None
    ) -> None:
        model = self._revision.definition.model
        assert model is not None
        span.attributes |= _model_attributes(model.at(fallback).reference)
        span.name, span.remote = f"chat {span.attributes['gen_ai.request.model']}", True
        span.attributes["gen_ai.operation.name"] = "chat"
        span.attributes["agentruntime.fallback"] = fallback or None
        span.attributes["agentruntime.compaction"] = isinstance(operation.act, Summarize) or None
        if report is None:
            return
        outcome = report.outcome
        span.attributes["gen_ai.usage.input_tokens"] = outcome.input_tokens
        span.attributes["gen_ai.usage.output_tokens"] = outcome.output_tokens
        span.attributes["agentruntime.usd"] = report.spent.nanodollars / 1e9 or None
        if self._with_content and outcome.disposition == "succeeded":
            reason = "tool_call" if outcome.calls else "length" if outcome.interrupted else "stop"
            said = _messages("assistant", outcome.text, outcome.calls, finish_reason=reason)
            span.attributes["gen_ai.output.messages"] = said


def _model_attributes(reference: str) -> Attributes:
    provider, _, name = reference.partition(":")
    return {"gen_ai.provider.name": _PROVIDERS.get(provider, provider), "gen_ai.request.model": name}
