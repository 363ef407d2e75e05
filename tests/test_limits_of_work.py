"""The limits on models, tools and workflows in docs/limits.md: each just within, and just past."""

import pytest

from agentruntime import (
    Agent,
    App,
    ApprovalRule,
    Context,
    FunctionModel,
    OpenAIModel,
    ToolContext,
    ToolRequest,
    tool,
    workflow,
)
from agentruntime.kernel.jobs import NEVER_STARTED
from agentruntime.kernel.workflow import about_view
from agentruntime.testing import LocalRuntime
from tests.ecosystem.stand_ins import call, obedient
from tests.kernel.desk import AGENT, Desk
from tests.support.model_server import Status

KIB, MIB = 2**10, 2**20


def text_of(size_bytes):
    """With about half as many characters as bytes."""
    return "é" * (size_bytes // 2) + "x" * (size_bytes % 2)


def replies(target, *inputs):
    app = App(agents=[target]) if isinstance(target, Agent) else App(workflows=[target])
    with LocalRuntime(app) as runtime:
        return [runtime.ask(target, str(each)) for each in inputs]


def refusal(target, most):
    """Why a Turn fails with the Input `most + 1`, when one with `most` succeeds."""
    within, past = replies(target, most, most + 1)
    assert (within.status, past.status) == ("succeeded", "failed"), within.explanation
    return past.turn.failure.message


@tool(read_only=True)
async def make(size_bytes: int, artifacts: int, ctx: ToolContext) -> str:
    for number in range(artifacts):
        ctx.artifact(f"page {number}")
    return "x" * size_bytes


class Streaming:
    async def __call__(self, messages):
        yield "x"
        yield text_of(int(messages[-1].text) - 1)


@pytest.mark.parametrize("function", [lambda messages: text_of(int(messages[-1].text)), Streaming()])
def test_the_text_of_a_reply(function):
    assert "text of over 4 MiB" in refusal(Agent("talker", model=FunctionModel(function)), 4 * MIB)


def test_tool_calls_in_a_reply():
    def model(messages):
        last, request = messages[-1], ToolRequest("make", {"size_bytes": 1, "artifacts": 0})
        return "done" if last.role == "tool" else [request] * int(last.text)

    assert "at most 64 tool calls" in refusal(Agent("eager", model=FunctionModel(model), tools=[make]), 64)


def test_repairs_of_typed_output():
    def model(messages):
        return "7" if sum(each.role == "assistant" for each in messages) == int(messages[0].text) else "seven"

    assert "output" in refusal(Agent("counter", model=FunctionModel(model), output=int), 2)


def test_retries_after_an_overflow(model_server):
    overflow = Status(400, {"error": {"code": "context_length_exceeded"}})
    statuses = []
    for overflows in (5, 6):
        script = model_server.script(*[overflow] * overflows, "It fits.")
        [reply] = replies(Agent("reader", model=OpenAIModel(script.key, base_url=model_server.url)), "word " * 12_000)
        statuses.append((reply.status, len(script.requests)))
    assert statuses == [("succeeded", 6), ("failed", 6)]


@pytest.mark.parametrize(
    ("answers", "least_seconds", "most_seconds"),
    [
        ([Status(429, headers={"Retry-After": "599"})], 599, 599),
        ([Status(429, headers={"Retry-After": "601"})], 600, 600),
        ([Status(503)] * 12, 30, 45),
    ],
)
def test_the_delay_before_a_retry(model_server, answers, least_seconds, most_seconds):
    asked_at = []
    script = model_server.script(lambda request: asked_at.append(runtime.now) or [*answers, "Here."][request.number])
    agent = Agent("patient", model=OpenAIModel(script.key, base_url=model_server.url, max_attempts=20))
    with LocalRuntime(App(agents=[agent])) as runtime:
        assert runtime.ask(agent, "Hello").text == "Here."
    assert least_seconds <= (asked_at[-1] - asked_at[-2]).total_seconds() <= most_seconds


@pytest.mark.parametrize(("false_starts", "still_running"), [(19, True), (20, False)])
def test_attempts_that_never_started(false_starts, still_running):
    desk = Desk()
    desk.admit()
    for _ in range(false_starts):
        desk.report(NEVER_STARTED)
        desk.wait(60_000)
    assert (len(desk.jobs), desk.session.turn is not None) == (20, still_running)


def made(*sizes):
    agent = Agent("maker", model=obedient, tools=[make])
    return replies(agent, *(call("make", size_bytes=size, artifacts=count) for size, count in sizes))


def test_a_result_that_is_kept_whole():
    within, past = made((64 * MIB, 0), (64 * MIB + 1, 0))
    assert within.text.endswith("The whole result is kept with the Session.]")
    assert past.text.endswith("could not be kept: it is over 64 MiB.]") and len(past.text) == 32 * KIB


def test_artifacts_from_one_call():
    within, past = made((1, 32), (1, 33))
    assert within.text == "x" and "one call makes at most 32" in past.text


def test_an_approvals_summary():
    @tool(approval=ApprovalRule(summary=lambda size_bytes: text_of(size_bytes)))
    def send(size_bytes: int) -> None: ...

    with LocalRuntime(App(agents=[Agent("sender", model=obedient, tools=[send])])) as runtime:
        for size_bytes in (4 * KIB, 4 * KIB + 1):
            runtime.ask("sender", call("send", size_bytes=size_bytes))
        assert [each.summary for each in runtime.inbox()] == [text_of(4 * KIB), text_of(4 * KIB - 4) + "…"]


def test_a_sub_agents_answer():
    talker = Agent("talker", model=FunctionModel(lambda messages: "x" * int(messages[-1].text)))

    def model(messages):
        last = messages[-1]
        return last.text if last.role == "tool" else [ToolRequest("talker", {"input": last.text})]

    listener = Agent("listener", model=FunctionModel(model, context_window=10**7), tools=[talker.as_tool()])
    within, past = (each.text for each in replies(listener, MIB, MIB + 1))
    assert within == "x" * MIB != past and len(past.encode()) == MIB


@tool(read_only=True)
async def take(text: str) -> None: ...


@workflow
async def with_arguments(ctx: Context, size_bytes: int):
    await ctx.call(take, text_of(size_bytes - len('{"text":""}')))


@workflow
async def with_result(ctx: Context, size_bytes: int):
    return text_of(size_bytes)


@workflow
async def with_state(ctx: Context, size_bytes: int):
    ctx.state.update(a=1, large=text_of(size_bytes - len('a1large""')))


@workflow
async def with_key(ctx: Context, length: int):
    ctx.state["é" * length] = 1


@pytest.mark.parametrize(
    ("flow", "most", "message"),
    [
        (with_arguments, MIB, "the arguments of take are over 1 MiB"),
        (with_result, 4 * MIB, "result is over 4 MiB"),
        (with_state, MIB, "ctx.state['large'] cannot be stored: it takes the state over 1 MiB"),
        (with_key, 256, "a key is text of 1 to 256 characters"),
    ],
    ids=["arguments", "result", "state", "key"],
)
def test_a_workflows_values(flow, most, message):
    assert message in refusal(flow, most)


def test_a_turns_journal():
    talker = Agent("talker", model=FunctionModel(lambda messages: "x" * MIB))

    @workflow
    async def hoarder(ctx: Context, mebibytes: int):
        for _ in range(mebibytes):
            await ctx.ask(talker, "More")

    assert "journal is over 16 MiB" in refusal(hoarder, 15)


@tool(approval=True)
async def wait() -> None: ...


def test_steps_outstanding():
    @workflow
    async def wide(ctx: Context):
        await ctx.gather(*(ctx.call(wait) for _ in range(513)))

    with LocalRuntime(App(workflows=[wide])) as runtime:
        runtime.ask(wide, "go")
        first = {each.id for each in runtime.inbox()}
        runtime.approve(min(first))
        assert (len(first), len({each.id for each in runtime.inbox()} - first)) == (512, 1)


def test_operations_open_in_a_session():
    @workflow
    async def scatter(ctx: Context, count: int):
        await ctx.gather(*(ctx.detach(wait) for _ in range(count)))

    @scatter.on_result
    async def ignore(ctx: Context, result): ...

    assert "at most 1024 Operations" in refusal(scatter, 1023)  # The slice that starts them is one too.


def test_a_view_gets_ten_seconds_however_long_a_slice_may_take():
    assert AGENT.step_timeout_ms > about_view(Desk().session, AGENT, "any").timeout_ms == 10_000


def test_progress_text_between_two_waits():
    @workflow
    async def chatty(ctx: Context, size_bytes: int):
        ctx.progress("x" * (size_bytes - 1))
        await ctx.event("never")

    with LocalRuntime(App(workflows=[chatty])) as runtime:
        within, past = (runtime.streamed(runtime.ask(chatty, str(size))) for size in (MIB, MIB + 1))
    assert (within, past) == ("x" * (MIB - 1) + "\n", "x" * (MIB - 4) + "…\n")
