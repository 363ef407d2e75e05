"""A workflow's steps, branches, failures and slices."""

import asyncio

import pytest

from agentruntime import (
    App,
    Budget,
    Denied,
    ToolError,
    workflow,
)
from agentruntime.executors import slices
from agentruntime.testing import LocalRuntime
from tests.workflows.cast import HOUR, dossier, note, publish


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
    assert message.startswith("the workflow broken raised SystemExit at test_steps.py, line ")
    assert "hunter2" not in message + caplog.text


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
