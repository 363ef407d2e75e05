"""What the model and the workflow's code say."""

from agentruntime.contract import Failure
from agentruntime.kernel import ids, journal
from agentruntime.kernel.commands import Streamed, Submission
from agentruntime.kernel.records import Outcome
from agentruntime.kernel.runtime import (
    AwaitAct,
    AwaitEvent,
    Change,
    Complete,
    Fault,
    Request,
    Subscription,
    Timer,
    ToolUse,
    Yield,
)
from agentruntime.messages import Call
from tests.simulator.audit import check_history
from tests.simulator.cast import PROMPT_TOKENS, some_limits
from tests.simulator.clock import require

NAMES = ("look", "pay", "wire", "wire", "put", "put", "ship", "ship", "helper", "helper", "flow", "missing")


def _call(world, job, index):
    clock = world.clock
    name = world.favourite_tool if clock.chance(0.5) else clock.pick(NAMES)
    needs_approval = name == "wire" or (name == "put" and clock.chance(0.3))
    arguments = '{"input":"b"}' if clock.chance(0.2) else '{"input":"a"}'
    problem = "bad arguments" if clock.chance(0.03) else ""
    return Call(ids.call_id(job.session, job.attempt, index), name, arguments, problem, needs_approval)


def _tokens(text, calls):
    """A token for each character: nearly the most that a budget must allow for."""
    return len(text) + sum(len(call.name) + len(call.arguments_json) for call in calls)


def model(world, job, duration_ms):
    clock, work = world.clock, job.work
    if work.summary_input_bytes:
        input_tokens, text, calls = work.summary_input_bytes, "a summary", ()
    else:
        check_history(work.messages)
        require(work.messages[-1].role != "assistant", "a request ends with the model's own message")
        input_tokens = PROMPT_TOKENS + sum(8 + _tokens(each.text, each.calls) for each in work.messages)
        if input_tokens > world.true_window_tokens:
            return Outcome("failed_definite", "too long", duration_ms, hint="overflow")
        text = f"réply {job.attempt} " * clock.between(0, 3)
        wants_tools = clock.chance(0.7 if work.messages[-1].role == "user" else 0.3)
        calls = tuple(_call(world, job, index) for index in range(clock.pick((1, 1, 2, 3)))) if wants_tools else ()
    cut = 0 < work.max_output_tokens < _tokens(text, calls)
    if cut:
        text, calls = text[: work.max_output_tokens], ()
    if text and not work.summary_input_bytes and clock.chance(0.3):
        _stream(world, job, text, duration_ms)
    if clock.chance(0.06):
        hint = clock.pick(("retry", "retry", ""))
        return Outcome("failed_definite", clock.pick(("refused", "")), duration_ms, hint=hint, retry_after_ms=300)
    output_tokens = _tokens(text, calls)
    world.auditor.billed(job, input_tokens + output_tokens)
    if clock.chance(0.05):
        return Outcome("unknown", "the stream broke", duration_ms, hint="retry")
    usage = (input_tokens, output_tokens) if clock.chance(0.93) else (None, None)
    hint = "invalid_output" if not calls and clock.chance(0.05) else ""
    return Outcome("succeeded", text, duration_ms, calls, *usage, hint=hint, interrupted=cut)


def _stream(world, job, text, duration_ms):
    clock, start = world.clock, 0
    for part in (1, 2):
        end = clock.between(start, len(text))
        piece = Streamed(job.operation, job.attempt, len(text[:start].encode()), text[start:end])
        clock.after(duration_ms * part // 4, world.hosts.send, Submission(job.session, piece))
        start = clock.between(0, end)


def _act(world, job, index):
    clock = world.clock
    if clock.chance(0.6):
        return ToolUse(_call(world, job, index), some_limits(clock))
    until = clock.now + clock.between(0, 5000)
    return Timer(until) if clock.chance(0.5) else Subscription("go", clock.pick((0, until)))


def workflow(world, job):
    clock = world.clock
    entries = list(journal.entries(job.work.journal))
    slices = [entry for entry in entries if isinstance(entry, journal.Sliced)]
    asked = {each.step for entry in slices for each in entry.asked}
    returned = [entry.step for entry in entries if isinstance(entry, journal.Returned)]
    require(len(returned) == len(set(returned)) and asked >= set(returned), "a journal has a result twice or unasked")
    if clock.chance(0.04):
        return Outcome("failed_definite", "the code has changed", 5, hint="stalled")
    if clock.chance(0.03):
        fault = Fault(Failure("internal", "it raised", False))
        return Outcome("succeeded", "", 5, step=clock.pick((fault, Complete())))
    going = not job.work.entry and len(slices) < 2 and clock.chance(0.8)
    count = clock.between(1, 2) if going else 0
    requests = [Request(_act(world, job, index), len(asked) + index + 1) for index in range(count)]
    sliced = journal.Sliced(1, "", tuple(journal.Asked(request.step, "", "") for request in requests))
    if not job.work.entry and clock.chance(0.15):
        requests.append(Request(ToolUse(_call(world, job, 2)), detached=True))
    state = {"seen": clock.pick((None, "1"))} if clock.chance(0.3) else None
    change = Change(state=state, journal=journal.encode(sliced), text="nöte" if clock.chance(0.2) else "")
    if not going and len(returned) == len(asked):
        return Outcome("succeeded", "the result", 5, step=Complete(tuple(requests), change))
    if going and clock.chance(0.15):
        step = Yield(tuple(requests), (), change)
    elif any(isinstance(request.act, Subscription) for request in requests):
        step = AwaitEvent(tuple(requests), (), change)
    else:
        step = AwaitAct(tuple(requests), (), change, clock.pick(("any", "all")))
    return Outcome("succeeded", "", 5, step=step)
