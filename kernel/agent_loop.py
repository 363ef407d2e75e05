"""The first runtime: ask the model, run the tools that it calls, and repeat until it answers."""

from typing import NamedTuple

from agentruntime.contract import Failure
from agentruntime.kernel import history
from agentruntime.kernel.definitions import Definition
from agentruntime.kernel.records import Outcome
from agentruntime.kernel.runtime import (
    AwaitAct,
    Capability,
    Change,
    Compaction,
    Complete,
    Fault,
    ModelCall,
    Request,
    RunStep,
    Summarize,
    ToolUse,
)
from agentruntime.kernel.state import Operation, Session, Turn
from agentruntime.messages import Message
from agentruntime.text import clip

BYTES_PER_TOKEN = 3
"""Fewer than prose has, so that compaction comes early and not late."""
COMPACT_AT = 0.75
MAX_OVERFLOWS = 5
MAX_REPAIRS = 2
_ASK = (Request(ModelCall()),)


class Progress(NamedTuple):
    """The loop's checkpoint. Its other state is the Session's history."""

    steps: int = 0
    overflows: int = 0
    repairs: int = 0


class AgentLoop:
    def inspect(self, definition: Definition) -> frozenset[Capability]:
        return frozenset({"suspension", "steering", "finality:postgres_commit"})

    def start(self, definition: Definition, snapshot: Session, turn: Turn) -> RunStep:
        return _ask(definition, snapshot, turn, Progress())

    def resume(self, definition: Definition, snapshot: Session, turn: Turn, results: list[Operation]) -> RunStep:
        progress = Progress(*turn.checkpoint)
        act, outcome = results[0].act, results[0].result
        assert outcome is not None
        if isinstance(act, ToolUse):
            return _ask(definition, snapshot, turn, progress)
        if isinstance(act, Summarize):
            return _ask_after(_summarized(snapshot, act, outcome), turn, progress)
        if outcome.disposition != "succeeded":
            if outcome.hint == "overflow" and progress.overflows < MAX_OVERFLOWS:
                # The window is smaller than we thought, so go by what did not fit.
                progress = progress._replace(steps=progress.steps - 1, overflows=progress.overflows + 1)
                return _compact(snapshot, turn, snapshot.history_bytes * 3 // 4, progress)
            passing = outcome.hint == "retry"
            return Fault(Failure("unavailable" if passing else "invalid_input", outcome.complaint, passing))
        if outcome.calls:
            return AwaitAct(tuple(Request(ToolUse(call)) for call in outcome.calls), turn.checkpoint)
        if turn.steering:
            return _ask(definition, snapshot, turn, progress)
        if outcome.hint == "invalid_output":
            if progress.repairs >= MAX_REPAIRS:
                return Fault(Failure("internal", "the model's reply did not fit the Agent's output type", True))
            note = Message("user", f"That reply is not valid: {outcome.evidence}\nReply again, with only the JSON.")
            return _ask(definition, snapshot, turn, progress._replace(repairs=progress.repairs + 1), (note,))
        return Complete(typed=bool(definition.output_schema_json))


def _ask(
    definition: Definition, snapshot: Session, turn: Turn, progress: Progress, notes: tuple[Message, ...] = ()
) -> RunStep:
    if progress.steps >= definition.max_steps:
        message = f"the Turn reached its limit of {definition.max_steps} model calls: raise the Agent's max_steps"
        return Fault(Failure("conflict", message, False))
    assert definition.model is not None
    window = definition.model.context_window
    unmeasured = snapshot.history_bytes - snapshot.measured_bytes
    tokens = (snapshot.measured_tokens or definition.prompt_bytes // BYTES_PER_TOKEN) + unmeasured // BYTES_PER_TOKEN
    # Where the prompt takes most of the window, compacting a short history would gain nothing.
    if tokens > window * COMPACT_AT and snapshot.history_bytes > window // 2 and not notes:
        room = min(snapshot.history_bytes, int(window * COMPACT_AT) * BYTES_PER_TOKEN)
        return _compact(snapshot, turn, room, progress)
    change = Change(notes, bool(turn.steering)) if notes or turn.steering else None
    return AwaitAct(_ASK, (progress.steps + 1, progress.overflows, progress.repairs), change)


def _ask_after(compaction: Compaction, turn: Turn, progress: Progress) -> RunStep:
    change = Change(absorb_steering=bool(turn.steering), compaction=compaction)
    return AwaitAct(_ASK, tuple(progress._replace(steps=progress.steps + 1)), change)


def _compact(snapshot: Session, turn: Turn, room_bytes: int, progress: Progress) -> RunStep:
    """Keep the latest messages that fit a third of the room, never parting a call from its result."""
    messages, count, kept_bytes, tail_bytes = snapshot.history, len(snapshot.history), 0, 0
    for index in reversed(range(len(messages))):
        tail_bytes += history.size_bytes(messages[index])
        if tail_bytes > room_bytes // 3 and kept_bytes:
            break
        if messages[index].role != "tool":
            count, kept_bytes = index, tail_bytes
    limit_bytes = room_bytes * 2 // 3
    clip_bytes = max(limit_bytes // (len(messages) - count), 128) if kept_bytes > limit_bytes else 0
    if not count:
        return _ask_after(Compaction(0, "", clip_bytes), turn, progress)
    input_bytes = min(max(room_bytes * 3 // 4, 256), snapshot.history_bytes - kept_bytes + 256)
    return AwaitAct((Request(Summarize(count, input_bytes, clip_bytes)),), tuple(progress))


def _summarized(snapshot: Session, act: Summarize, outcome: Outcome) -> Compaction:
    limit_bytes = min(max(act.input_bytes // 4, 128), 16 * 1024)
    if outcome.disposition == "succeeded" and outcome.text.strip():
        return Compaction(act.count, clip(outcome.text, limit_bytes), act.clip_bytes)
    # Without a summarizer, the start of each recent message is the best that is left.
    recent = snapshot.history[max(act.count - limit_bytes // 64, 0) : act.count]
    return Compaction(act.count, history.as_text(recent, limit_bytes), act.clip_bytes)
