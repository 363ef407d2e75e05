"""What a workflow's code can do, on the real kernel. Each test runs with its coroutine cached, and with none kept."""

import asyncio
import time
from datetime import UTC, date, datetime, timedelta
from functools import partial
from types import ModuleType

import pytest
from pydantic import BaseModel

from agentruntime import (
    Agent,
    App,
    Budget,
    Conflict,
    Context,
    DefinitionError,
    Denied,
    FunctionModel,
    InvalidInput,
    NotFound,
    ToolContext,
    ToolError,
    tool,
    workflow,
)
from agentruntime.executors import slices
from agentruntime.executors.program import Program
from agentruntime.testing import LocalRuntime

START = datetime(2030, 1, 1, tzinfo=UTC)
HOUR = timedelta(hours=1)


@pytest.fixture
def effects():
    return []


@pytest.fixture(params=["cached", "forgetful"])
def start(request, effects):
    runtimes = []

    def start(flow):
        app, forgetful = App(workflows=[flow]), request.param == "forgetful"
        runtimes.append(LocalRuntime(app, deps=effects, now=START, forgetful=forgetful))
        return runtimes[-1]

    yield start
    for runtime in runtimes:
        runtime.close()


class Review(BaseModel):
    ok: bool


class Order(BaseModel):
    id: str
    due: date


@tool
async def note(text: str, ctx: ToolContext) -> str:
    ctx.deps.append(text)
    if text.startswith("bad"):
        raise ToolError(f"{text} was refused")
    return text


@tool(approval=True)
def publish(body: str, ctx: ToolContext) -> str:
    ctx.deps.append(body)
    return f"published {body}"


researcher = Agent("researcher", model=FunctionModel(lambda messages: messages[-1].text.upper()))


@workflow
async def dossier(ctx: Context, text: str) -> str:
    notes = await ctx.gather(*(ctx.ask(researcher, q, budget=Budget(tokens=20_000)) for q in text.splitlines()))
    await ctx.sleep(timedelta(hours=1))
    verdict = await ctx.event("review", Review)
    assert verdict == Review(ok=True)
    ctx.state["runs"] = ctx.state.get("runs", 0) + 1
    return await ctx.call(publish, body="\n".join(notes))


@dossier.view
def runs(state):
    return state.get("runs", 0)


def test_agents_a_timer_a_signal_and_an_approval(start, effects):
    runtime = start(dossier)
    session = runtime.create_session("dossier")
    for count in (1, 2):
        assert runtime.ask(session, "a\nb\nc").status == "running"
        runtime.advance(HOUR)
        reply = runtime.signal(session, "review", Review(ok=True))
        assert runtime.approve(reply.approvals[0]).text == "published A\nB\nC"
        assert (runtime.view(session, "runs"), len(effects)) == (count, count)


def test_a_signal_of_the_wrong_type_is_refused_and_changes_nothing(start):
    runtime = start(dossier)
    reply = runtime.ask(dossier, "a")
    runtime.advance(HOUR)
    before = runtime.events(reply)
    with pytest.raises(InvalidInput, match="review: ok: Input should be a valid boolean"):
        runtime.signal(reply, "review", {"ok": "perhaps"})
    assert runtime.events(reply) == before
    assert runtime.signal(reply, "review", {"ok": True}).status == "waiting_for_approval"


def test_early_signals_are_kept_in_order_and_one_that_does_not_fit_is_passed_over(start):
    @workflow
    async def add(ctx):
        return [await ctx.event("number", int), await ctx.event("number", int)]

    runtime = start(add)
    session = runtime.create_session(add)
    for payload in (1, "many", 2, 3):
        runtime.signal(session, "number", payload)
    assert runtime.ask(session, "go").output == [1, 2]
    assert [event.kind for event in runtime.events(session)].count("signal.discarded") == 1
    assert not runtime.ask(session, "go").done
    assert runtime.signal(session, "number", 4).output == [3, 4]


def test_a_declared_signal_is_checked_even_when_it_is_early(start):
    @workflow(signals={"review": Review})
    async def reviewed(ctx):
        return (await ctx.event("review")).ok

    runtime = start(reviewed)
    session = runtime.create_session(reviewed)
    with pytest.raises(InvalidInput):
        runtime.signal(session, "review", 7)
    runtime.signal(session, "review", {"ok": False})
    assert runtime.ask(session, "go").output is False


def test_time_is_recorded_and_waits_end_on_time(start):
    @workflow
    async def timed(ctx) -> list[datetime]:
        times = [await ctx.now()]
        await ctx.sleep(60)
        times.append(await ctx.now())
        try:
            await ctx.event("never", timeout=HOUR)
        except TimeoutError:
            times.append(await ctx.now())
        await ctx.sleep(START + 5 * HOUR)
        await ctx.sleep(START)
        return [*times, await ctx.now()]

    runtime = start(timed)
    reply = runtime.ask(timed, "go")
    runtime.advance(timedelta(days=1))
    assert [text[11:16] for text in runtime.reply(reply).output] == ["00:00", "00:01", "01:01", "05:00"]


def test_randomness_replays_alike_and_differs_between_turns(start, effects):
    @workflow
    async def drawn(ctx):
        text = f"{await ctx.random()} {await ctx.uuid()}"
        await ctx.call(note, text)
        return text

    runtime = start(drawn)
    session = runtime.create_session(drawn)
    assert [runtime.ask(session, "go").text for _ in range(2)] == effects
    assert effects[0] != effects[1]


def test_gather_keeps_its_limit_and_the_order_of_its_arguments(start):
    @workflow
    async def batch(ctx):
        async def one(hours):
            await ctx.sleep(hours * HOUR)
            return (await ctx.now()).hour

        return [await ctx.gather(*map(one, [5, 1, 1, 2]), limit=2), await ctx.gather()]

    runtime = start(batch)
    reply = runtime.ask(batch, "go")
    runtime.advance(9 * HOUR)
    assert runtime.reply(reply).output == [[5, 1, 2, 4], []]


@pytest.mark.filterwarnings("error")
def test_after_a_failure_gather_starts_no_more_branches_unless_it_returns_exceptions(start, effects):
    @workflow
    async def batch(ctx):
        results = await ctx.gather(ctx.call(note, "bad 1"), ctx.call(note, "a"), return_exceptions=True, limit=1)
        assert isinstance(results[0], ToolError) and results[1] == "a"
        await ctx.gather(*(ctx.call(note, text) for text in ("bad 2", "b", "c")), limit=2)

    assert start(batch).ask(batch, "go").turn.failure.message == "step 3 (call note) failed: bad 2 was refused"
    assert effects == ["bad 1", "a", "bad 2", "b"]


def test_more_branches_than_a_session_may_have_open(effects):
    @workflow
    async def wide(ctx):
        return len(await ctx.gather(*(ctx.call(note, str(number)) for number in range(1100))))

    assert LocalRuntime(App(workflows=[wide]), deps=effects).ask(wide, "go").output == 1100
    assert effects == [str(number) for number in range(1100)]


def test_no_except_clause_sees_a_suspension_and_no_finally_block_acts_early(start, effects):
    @workflow
    async def guarded(ctx):
        try:
            try:
                await ctx.sleep(HOUR)
            except BaseException:
                ctx.state["caught"] = True
                ctx.progress("caught")
                await ctx.call(note, "caught")
        finally:
            await ctx.call(note, "cleanup")
        return ctx.state

    runtime = start(guarded)
    reply = runtime.ask(guarded, "go")
    runtime.restart()
    assert effects == []
    runtime.advance(HOUR)
    assert (runtime.reply(reply).output, runtime.streamed(reply), effects) == ({}, "{}", ["cleanup"])


async def _timeout(ctx):
    async with asyncio.timeout(5):
        await ctx.sleep(1)


async def _task(ctx):
    await asyncio.create_task(_timeout(ctx))


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("foreign", [lambda ctx: asyncio.sleep(1), lambda ctx: asyncio.sleep(0), _timeout, _task])
def test_awaiting_anything_foreign_faults_the_turn_whatever_is_caught(start, effects, foreign):
    @workflow
    async def impatient(ctx):
        try:
            await foreign(ctx)
        except BaseException:
            await ctx.call(note, "went on")

    assert "use ctx.sleep and ctx.gather" in start(impatient).ask(impatient, "go").explanation
    assert effects == []


def test_a_denial_is_an_exception_of_its_own(start):
    @workflow
    async def careful(ctx):
        try:
            return await ctx.call(publish, "x")
        except Denied:
            return "left unpublished"

    runtime = start(careful)
    assert runtime.deny(runtime.ask(careful, "go").approvals[0]).text == "left unpublished"


def test_an_exceptions_text_stays_out_of_the_failure(start, caplog):
    @workflow
    async def broken(ctx, text):
        raise SystemExit(text)

    message = start(broken).ask(broken, "hunter2").turn.failure.message
    assert message.startswith("the workflow broken raised SystemExit at test_workflows.py, line ")
    assert "hunter2" not in message + caplog.text


def test_inputs_results_and_answers_keep_their_types(start):
    @tool(read_only=True)
    def postpone(order: Order, days: int = 1) -> Order:
        return Order(id=order.id, due=order.due + timedelta(days))

    @tool(read_only=True)
    def raw() -> bytes:
        return b"\xff\x00"

    @workflow
    async def inner(ctx, order: Order) -> Order:
        return await ctx.call(postpone, order)

    judge = Agent("judge", model=FunctionModel(lambda messages: '```json\n{"ok": true}\n```'), output=Review)

    @workflow
    async def outer(ctx, due: date) -> Order:
        assert await ctx.ask(judge, "well?") == Review(ok=True)
        assert (await ctx.call(note, "123"), await ctx.call(raw)) == ("123", b"\xff\x00")
        order = await ctx.ask(inner, Order(id=ctx.context["id"], due=due))
        return await ctx.call(postpone, order, days=order.due.day)

    runtime = start(outer)
    assert runtime.ask(outer, " 2030-01-01\n", context={"id": "A7"}).output == {"id": "A7", "due": "2030-01-04"}
    with pytest.raises(InvalidInput, match="does not fit outer's input type"):
        runtime.ask(outer, "tomorrow")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda ctx: ctx.call(note, 5), "text: Input should be a valid string"),
        (lambda ctx: ctx.call(note, "a", "b"), "too many arguments: it takes text"),
        (lambda ctx: ctx.call(note, object()), "type object cannot be recorded"),
        (lambda ctx: ctx.call(note, "x" * 2**20), "over 1 MiB"),
        (lambda ctx: ctx.call(print), "is @tool missing"),
        (lambda ctx: ctx.call(globals()["publish"], "x"), "add it to @workflow(uses="),
        (lambda ctx: ctx.detach(note, "x"), "may not detach work"),
        (lambda ctx: ctx.gather([]), "ctx.gather(*branches)"),
        (lambda ctx: ctx.sleep("1h"), "takes a timedelta"),
        (lambda ctx: ctx.sleep(float("nan")), "takes a timedelta"),
        (lambda ctx: ctx.event("a b"), "cannot name a signal"),
        (lambda ctx: ctx.artifact(""), "from 1 byte"),
        (lambda ctx: ctx.now(), "does not fit its return type"),
    ],
)
def test_misuse_fails_the_turn_with_its_cause(effects, body, message):
    @workflow
    async def wrong(ctx) -> str:
        return await body(ctx)

    assert message in LocalRuntime(App(workflows=[wrong]), deps=effects).ask(wrong, "go").turn.failure.message
    assert effects == []


def _circular():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize("value", [object(), {1}, {1: 2}, [START], float("inf"), _circular(), "x" * 2**20], ids=type)
def test_state_that_cannot_be_stored_faults_the_turn_and_the_previous_state_stays(start, effects, value):
    @workflow
    async def keeper(ctx, text):
        ctx.state["last"] = text
        if text == "spoil":
            ctx.state["culprit"] = value
            await ctx.call(note, "never")

    @keeper.view
    def everything(state):
        return state

    runtime = start(keeper)
    reply = runtime.ask(keeper, "first\0")
    assert "ctx.state['culprit'] cannot be stored" in runtime.ask(reply, "spoil").turn.failure.message
    assert (runtime.view(reply, "everything"), effects) == ({"last": "first\ufffd"}, [])


def test_views_see_each_stored_state_and_cannot_change_it(start):
    @workflow
    async def staged(ctx):
        ctx.state["stages"] = ["begun"]
        await ctx.event("go")
        ctx.state["stages"].append("midway")
        await ctx.event("go")
        del ctx.state["stages"]

    @staged.view
    def stages(state):
        return state.get("stages")

    @staged.view
    def meddle(state):
        state["stages"].append("meddled")

    runtime = start(staged)
    reply = runtime.ask(staged, "go")
    with pytest.raises(Conflict, match="cannot change the state"):
        runtime.view(reply, "meddle")
    with pytest.raises(NotFound, match="stages, meddle"):
        runtime.view(reply, "stage")
    for expected in (["begun"], ["begun", "midway"]):
        assert runtime.view(reply, "stages") == expected
        runtime.signal(reply, "go")
    assert runtime.view(reply, "stages") is None


def test_artifacts_and_progress_happen_once(start):
    @workflow
    async def reporter(ctx):
        ctx.progress("writing")
        references = await ctx.gather(*(ctx.artifact(f"page {number}") for number in range(40)))
        ctx.progress("resting")
        await ctx.sleep(0)
        ctx.progress("done")
        return " ".join(each.id for each in references)

    runtime = start(reporter)
    reply = runtime.ask(reporter, "go")
    assert [runtime.read_artifact(each) for each in reply.text.split()] == [b"page %d" % n for n in range(40)]
    assert runtime.streamed(reply) == f"writing\nresting\ndone\n\n\n{reply.text}"


def test_a_long_result_reaches_the_code_whole(start):
    @tool(read_only=True)
    def dump(ctx: ToolContext) -> list[str]:
        ctx.artifact("an aside")
        return ["é" * 5_000_000, "end"]

    @workflow
    async def reader(ctx):
        first, last = await ctx.call(dump)
        return f"{len(first)} {last}"

    assert start(reader).ask(reader, "go").text == "5000000 end"


def test_a_childs_long_answer_reaches_the_code_whole():
    @workflow
    async def counter(ctx: Context, count: int) -> list[int]:
        return list(range(count))

    @workflow
    async def asker(ctx: Context) -> int:
        return len(await ctx.ask(counter, 200_000))

    with LocalRuntime(App(workflows=[asker])) as runtime:
        assert runtime.ask(asker, "go").text == "200000"


def test_a_settled_value_is_read_as_the_tools_result(start):
    @tool
    def place() -> Order:
        raise ConnectionError

    @workflow
    async def buyer(ctx):
        return (await ctx.call(place)).due.year

    runtime = start(buyer)
    for value, ending in (({"id": "A", "due": "2031-01-01"}, "succeeded"), ("done", "succeeded, but its result")):
        assert runtime.ask(buyer, "go").needs == "unknown"
        assert ending in runtime.settle(runtime.inbox()[0].id, "succeeded", value).explanation


def test_a_spent_slice_yields_and_each_slice_is_a_step_of_the_budget(start, monkeypatch):
    monkeypatch.setattr(slices, "SLICE_SECONDS", -1)

    @workflow(budget=Budget(steps=10))
    async def grind(ctx):
        for number in range(20):
            ctx.progress(number)
            await ctx.pause()

    runtime = start(grind)
    reply = runtime.ask(grind, "go")
    assert (reply.needs, runtime.streamed(reply).split()) == ("budget", [str(number) for number in range(10)])
    assert runtime.raise_budget(reply, Budget(steps=100)).text == ""
    assert runtime.streamed(reply).split() == [str(number) for number in range(20)]


def test_detached_work_outlives_its_turn_and_its_handler_learns_if_it_is_stale(start):
    @workflow
    async def editor(ctx, text):
        ctx.state["draft"] = text
        if text != "rewrite":
            await ctx.detach(publish, body=text)
        return "started"

    @editor.on_result
    async def adopt(ctx, result):
        return [result.name, result.arguments, result.value, result.error and type(result.error).__name__, result.stale]

    runtime = start(editor)
    session = runtime.create_session(editor)
    assert runtime.ask(session, "one").text == "started"
    runtime.approve(runtime.inbox()[0].id)
    assert runtime.reply(session).output == ["publish", {"body": "one"}, "published one", None, False]
    runtime.ask(session, "two")
    runtime.ask(session, "rewrite")
    runtime.deny(runtime.inbox()[0].id)
    assert runtime.reply(session).output == ["publish", {"body": "two"}, None, "Denied", True]


def test_cancelling_a_turn_reaches_its_children_and_the_session_goes_on(start, effects):
    @workflow
    async def parent(ctx, text):
        return text if text == "plain" else await ctx.ask(dossier, text)

    runtime = start(parent)
    reply = runtime.cancel(runtime.ask(parent, "a"))
    runtime.advance(2 * HOUR)
    assert (reply.status, runtime.ask(reply, "plain").text, effects) == ("cancelled", "plain", [])


def test_a_workflow_may_ask_itself_down_to_its_depth(start):
    @workflow
    async def countdown(ctx, number: int) -> int:
        return 1 + await ctx.ask(countdown, number - 1) if number else 0

    runtime = start(countdown)
    assert runtime.ask(countdown, "4").output == 4
    assert "nested any deeper" in runtime.ask(countdown, "5").explanation


def test_a_step_does_not_replay_the_journal_and_the_cache_is_bounded(effects, monkeypatch):
    monkeypatch.setattr(slices, "MAX_CACHED", 2)
    beginnings = []

    @workflow
    async def long(ctx, text):
        beginnings.append(text)
        for _ in range(50):
            await ctx.call(note, text)
        await ctx.event("go")

    runtime = LocalRuntime(App(workflows=[long]), deps=effects)
    for reply in [runtime.ask(long, text) for text in "abc"][::-1]:
        assert runtime.signal(reply, "go").done
    assert beginnings == ["a", "b", "c", "a"]


def test_tools_are_found_through_helpers_modules_classes_and_collections():
    found = {name: tool(lambda: None, name=name) for name in ("a", "b", "c", "d", "e", "unused")}
    module = ModuleType("helpers")
    module.a, module.unused = found["a"], found["unused"]
    table, bound = {"key": [found["b"]]}, partial(print, found["c"])

    class Helper:
        mine = found["d"]

    async def helper(ctx):
        return module.a, [(table, bound) for _ in ()], Helper().mine, time.time

    @workflow(uses=[found["e"]])
    async def seeker(ctx):
        await helper(ctx)
        await ctx.ask(researcher, "?")

    program = Program(App(workflows=[seeker]))
    assert list(program.definitions["seeker"].tools) == ["a", "b", "c", "d", "e", "researcher"]
    assert program.public == ["seeker"]


async def _entry(ctx): ...
async def _two_inputs(ctx, one, two): ...
async def _odd_input(ctx, lock: asyncio.Lock): ...


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: workflow(lambda ctx: None, name="plain"), "must be an `async def`"),
        (lambda: workflow(_two_inputs), "one pydantic model"),
        (lambda: workflow(_odd_input), "not a type that JSON can carry"),
        (lambda: workflow(_entry, finality_gate="quorum"), "does not support: finality:quorum"),
        (lambda: workflow(_entry, uses=[tool(_entry, name="eager", max_attempts=2)]), "nothing makes another attempt"),
        (lambda: workflow(_entry, uses=[print]), "not a tool"),
        (lambda: workflow(_entry, uses=[note, tool(_entry, name="note")]), "two tools named note"),
        (lambda: workflow(_entry).view(_entry), "can only read"),
        (lambda: _entry, "decorate it with @workflow"),
    ],
)
def test_what_cannot_run_is_refused_at_the_start(declare, message):
    with pytest.raises(DefinitionError, match=message):
        LocalRuntime(App(workflows=[declare()]))
