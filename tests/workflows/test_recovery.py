"""Workflows across restarts and changes of code."""

import asyncio
import itertools
from datetime import timedelta

import pytest

from agentruntime import Agent, App, FunctionModel, Migration, ToolContext, tool, workflow
from agentruntime.executors import slices
from agentruntime.executors.slices import Slicer
from agentruntime.kernel.jobs import SliceWork
from agentruntime.testing import LocalRuntime
from agentruntime.testing.host import Host

HOUR = timedelta(hours=1)


@tool
async def charge(cents: int, ctx: ToolContext) -> int:
    ctx.deps.append(f"charge {cents}")
    return cents


@tool
async def ship(ctx: ToolContext) -> str:
    ctx.deps.append("ship")
    return "shipped"


@tool(approval=True)
def publish(body: str, ctx: ToolContext) -> str:
    ctx.deps.append(f"publish {body}")
    return body


analyst = Agent("analyst", model=FunctionModel(lambda messages: messages[-1].text.upper()))


@workflow
async def dossier(ctx, text: str) -> str:
    notes = await ctx.gather(*(ctx.ask(analyst, question) for question in text.split()))
    ctx.progress("researched")
    await ctx.call(charge, len(notes))
    await ctx.sleep(HOUR)
    notes.append(await ctx.event("review", str))
    ctx.state["runs"] = ctx.state.get("runs", 0) + 1
    return await ctx.call(publish, body=f"{' '.join(notes)} {ctx.state['runs']}")


class Restarting(LocalRuntime):
    """Restarts just before its Nth commit or round of work."""

    def __init__(self, app, moment, **options):
        super().__init__(app, **options)
        self.left = moment

    async def _steps(self, until):
        while True:
            self.left -= 1
            if self.left == 0:
                await self._replace_host(self._host.program, 0)
            if not await self._host.step(until):
                return


def test_a_restart_at_every_point_gives_the_same_result_and_each_effect_once():
    for moment in itertools.count(1):
        effects = []
        with Restarting(App(workflows=[dossier]), moment, deps=effects) as runtime:
            reply = runtime.ask(dossier, "a b c")
            runtime.advance(HOUR)
            reply = runtime.approve(runtime.signal(reply, "review", "fine").approvals[0])
            assert (reply.text, effects) == ("A B C fine 1", ["charge 3", "publish A B C fine 1"]), moment
            assert runtime.streamed(reply) == "researched\n\n\nA B C fine 1"
            assert len(runtime._memory.logs) == 4
            assert runtime.replay(reply).difference is None
        if runtime.left > 0:
            break
    assert moment > 30


def test_no_timer_doubles_or_vanishes_whenever_the_restart_comes():
    @workflow
    async def metronome(ctx):
        start = await ctx.now()
        for _ in range(3):
            await ctx.sleep(HOUR)
            await ctx.call(charge, (await ctx.now() - start) // timedelta(minutes=1))

    for moment in itertools.count(1):
        effects = []
        with Restarting(App(workflows=[metronome]), moment, deps=effects) as runtime:
            runtime.ask(metronome, "go")
            runtime.advance(10 * HOUR)
        assert effects == ["charge 60", "charge 120", "charge 180"], moment
        if runtime.left > 0:
            break


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_parallel_steps_replay_in_the_order_that_they_finished(order):
    turns = [asyncio.Event() for _ in range(4)]
    turns[0].set()

    @tool(read_only=True)
    async def fetch(number: int) -> int:
        await turns[order.index(number)].wait()
        return number

    @tool(read_only=True)
    async def seen(number: int) -> None:
        turns[order.index(number) + 1].set()

    @workflow
    async def race(ctx):
        finished = []

        async def branch(number):
            finished.append(await ctx.call(fetch, number))
            await ctx.call(seen, number)

        await ctx.gather(*map(branch, range(3)))
        await ctx.event("go")
        return finished

    runtime = LocalRuntime(App(workflows=[race]))
    reply = runtime.ask(race, "go")
    runtime.restart()
    assert runtime.signal(reply, "go").output == list(order)


@pytest.mark.parametrize("seconds", [1, -1], ids=["whole slices", "a yield at every await"])
def test_slices_that_were_lost_stale_or_run_elsewhere_leave_no_trace(monkeypatch, seconds):
    """Each slice is run twice, by one of three workers in turn, and now and then an old one is run once more."""
    monkeypatch.setattr(slices, "SLICE_SECONDS", seconds)
    perform, workers, jobs = Host.perform, [], []

    async def unreliably(host, job):
        if not isinstance(job.work, SliceWork):
            return await perform(host, job)
        if not workers:
            workers.extend(Slicer(host.program, host.memory) for _ in range(3))
        jobs.append(job)
        worker, definition = workers[len(jobs) % 3], host.memory.revisions[job.revision].definition
        for lost in (jobs[len(jobs) // 2], job) if len(jobs) % 4 == 0 else (job,):
            await worker.run(definition, lost, lost.work)
        return await worker.run(definition, job, job.work)

    @workflow
    async def busy(ctx):
        async def branch(number):
            for cents in (number, number + 10):
                await ctx.pause()
                ctx.progress(cents)
                paid = await ctx.call(charge, cents)
                ctx.state["total"] = ctx.state.get("total", 0) + paid
            return (await ctx.artifact(str(number))).id

        return await ctx.gather(*map(branch, range(4)))

    busy.view(_total)
    monkeypatch.setattr(Host, "perform", unreliably)
    effects = []
    runtime = LocalRuntime(App(workflows=[busy]), deps=effects)
    reply = runtime.ask(busy, "go")
    amounts = [0, 1, 2, 3, 10, 11, 12, 13]
    assert [runtime.read_artifact(each) for each in reply.output] == [b"0", b"1", b"2", b"3"]
    assert sorted(int(effect.split()[1]) for effect in effects) == amounts
    assert sorted(map(int, runtime.streamed(reply).split()[:-1])) == amounts
    assert runtime.view(reply, "_total") == sum(amounts)


def _total(state):
    return state["total"]


# Changed code. Each function is one deployment of the same workflow.


async def original(ctx):
    ctx.state["cents"] = await ctx.call(charge, 5)
    await ctx.event("go")
    return await ctx.call(ship)


async def other_tool(ctx):
    await ctx.call(ship)


async def other_arguments(ctx):
    await ctx.call(charge, 6)
    await ctx.event("go")
    return await ctx.call(ship)


async def step_removed(ctx):
    await ctx.call(charge, 5)


async def step_inserted(ctx):
    await ctx.call(charge, 5)
    await ctx.sleep(1)
    await ctx.event("go")


async def now_raises(ctx):
    await ctx.call(charge, 5)
    raise ValueError


async def swallows_everything(ctx):
    for cents in itertools.count(6):
        try:  # noqa: SIM105
            await ctx.call(charge, cents)
        except Exception:
            pass


def deployed(function, **options):
    return App(workflows=[workflow(function, name="order", **options)])


@pytest.fixture
def effects():
    return []


@pytest.fixture
def waiting(effects):
    with LocalRuntime(deployed(original), deps=effects) as runtime:
        yield runtime, runtime.ask("order", "go")


@pytest.mark.parametrize(
    ("app", "message"),
    [
        (deployed(other_tool), "step 1 (call charge) was recorded, and the code now asks for call ship"),
        (deployed(other_arguments), "step 1 (call charge) was recorded with other arguments"),
        (deployed(swallows_everything), "step 1 (call charge) was recorded with other arguments"),
        (deployed(step_removed), "step 2 (event go) was recorded, and the code no longer asks for it"),
        (deployed(step_inserted), "step 2 (event go) was recorded, and the code now asks for sleep"),
        (deployed(now_raises), "fails before step 2 (event go)"),
        (deployed(original, version=2), "step 1 (call charge) was recorded by version 1, and the code is version 2"),
    ],
)
def test_code_that_does_not_fit_stalls_with_the_steps_name_until_the_old_code_is_back(waiting, effects, app, message):
    runtime, reply = waiting
    assert message in runtime.replay(reply, app).difference
    runtime.restart(app)
    assert runtime.signal(reply, "go").needs == "stalled"
    for _ in range(5):
        runtime.restart()
    [item] = runtime.inbox()
    assert message in item.summary and effects == ["charge 5"]
    runtime.restart(deployed(original))
    assert (runtime.reply(reply).text, effects, runtime.inbox()) == ("shipped", ["charge 5", "ship"], [])


def test_a_workflow_that_is_gone_stalls_and_can_be_cancelled(waiting):
    runtime, reply = waiting
    runtime.restart(App())
    runtime.signal(reply, "go")
    assert "no longer has the workflow order" in runtime.inbox()[0].summary
    assert (runtime.cancel(reply).status, runtime.inbox()) == ("cancelled", [])


def test_a_change_beyond_the_recorded_steps_just_resumes(waiting):
    async def extended(ctx):
        await ctx.now()
        ctx.progress("too late to say")
        await ctx.call(charge, cents=5)
        await ctx.event("go")
        ctx.progress("new")
        return await ctx.call(charge, 7)

    runtime, reply = waiting
    assert runtime.replay(reply, deployed(extended)).difference is None
    runtime.restart(deployed(extended))
    assert runtime.streamed(runtime.signal(reply, "go")) == "new\n\n\n7"


def test_a_tool_that_the_pinned_revision_lacks_needs_an_upgrade(waiting):
    async def extended(ctx):
        await original(ctx)
        return await ctx.ask(analyst, "thanks")

    runtime, reply = waiting
    runtime.restart(deployed(extended))
    runtime.signal(reply, "go")
    assert "step 4 (ask analyst)" in runtime.inbox()[0].summary
    runtime.upgrade(reply)
    assert runtime.reply(reply).text == "THANKS"


def test_a_declared_migration_takes_up_a_waiting_turn(waiting, effects):
    @tool
    def bill(dollars: float) -> float: ...

    async def second(ctx):
        if ctx.version >= 2:
            await ctx.sleep(HOUR)
        await ctx.call(bill, 0.05)
        await ctx.event("proceed")
        return f"{ctx.version} {await ctx.call(ship)}"

    runtime, reply = waiting
    runtime.restart(deployed(second, version=2))
    assert runtime.signal(reply, "go").needs == "stalled"
    migration = Migration(1, renamed={"charge": "bill", "go": "proceed"}, changed=["bill"])
    runtime.restart(deployed(second, version=2, migrations=[migration]))
    assert (runtime.reply(reply).text, effects) == ("1 shipped", ["charge 5", "ship"])


def test_state_of_another_version_needs_a_migration_and_is_migrated_once(waiting):
    async def second(ctx):
        return ctx.state

    runtime, reply = waiting
    runtime.signal(reply, "go")
    runtime.restart(deployed(second, version=2))
    reply = runtime.ask(reply, "go")
    assert reply.needs == "stalled"
    assert "ctx.state was written by version 1" in runtime.inbox()[0].summary
    migration = Migration(1, state=lambda state: {"dollars": state["cents"] / 100})
    runtime.restart(deployed(second, version=2, migrations=[migration]))
    assert runtime.reply(reply).output == runtime.ask(reply, "go").output == {"dollars": 0.05}


def test_code_that_is_not_deterministic_is_told_so():
    counter = itertools.count()

    async def fickle(ctx):
        await ctx.call(charge, next(counter))

    runtime = LocalRuntime(deployed(fickle), deps=[], forgetful=True)
    assert runtime.ask("order", "go").needs == "stalled"
    assert "look for a clock, randomness or a global" in runtime.inbox()[0].summary


def test_replay_checks_finished_turns_to_their_end_and_has_no_effects(waiting, effects):
    async def longer(ctx):
        await original(ctx)
        await ctx.call(charge, 9)

    async def louder(ctx):
        return (await original(ctx)).upper()

    runtime, reply = waiting
    runtime.signal(reply, "go")
    runtime.ask(reply, "again")
    before = list(effects)
    assert vars(runtime.replay(reply)) == {"turns": 2, "steps": 5, "difference": None}
    assert "goes on to step 4 (call charge)" in runtime.replay(reply, deployed(longer)).difference
    assert "returns another result" in runtime.replay(reply, deployed(louder)).difference
    assert "does not declare" in runtime.replay(reply, App()).difference
    assert effects == before
