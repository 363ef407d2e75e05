"""A workflow's signals and timers."""

from datetime import datetime, timedelta

import pytest

from agentruntime import (
    InvalidInput,
    workflow,
)
from tests.workflows.cast import HOUR, START, Review, dossier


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
