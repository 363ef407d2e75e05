"""Schedules, on a virtual clock."""

import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from agentruntime import Agent, App, DefinitionError, FunctionModel, Schedule, workflow
from agentruntime.testing import LocalRuntime

START = datetime(2030, 1, 1, 0, 30, tzinfo=UTC)
HOUR = timedelta(hours=1)


@workflow
async def report(ctx, minutes: int = 0) -> str:
    await ctx.sleep(minutes * 60)
    return ctx.context["tick"]


def scheduled(now=START, **options):
    return LocalRuntime(App(schedules=[Schedule(report, **{"cron": "0 * * * *"} | options)]), now=now)


def ticks(runtime):
    return [reply.text for reply in map(runtime.reply, runtime.sessions()) if reply.done]


def hours(runtime):
    return [(datetime.fromisoformat(tick) - START) // HOUR + 1 for tick in ticks(runtime)]


def test_each_tick_is_a_session_that_completes_and_restarts_repeat_none():
    runtime = scheduled(cron=" @Hourly ")
    for _ in range(6):
        runtime.advance(HOUR / 2)
        runtime.restart()
    assert hours(runtime) == [1, 2, 3]
    assert {session.state for session in runtime.sessions()} == {"completed"}


@pytest.mark.parametrize(("missed", "caught_up"), [("latest", [100]), ("skip", []), ("all", list(range(1, 101)))])
def test_down_for_a_hundred_ticks(missed, caught_up):
    runtime = scheduled(missed=missed)
    runtime.restart(down_for=100 * HOUR)
    runtime.advance(HOUR)
    assert hours(runtime) == [*caught_up, 101]


def test_a_time_zone_works_on_a_machine_that_has_no_database_of_them():
    code = "from agentruntime import *; Schedule(Agent('a', model='openai:a'), cron='@daily', tz='Europe/Paris')"
    assert subprocess.run([sys.executable, "-c", code], env={"PYTHONTZPATH": ""}).returncode == 0


def test_catching_up_is_bounded():
    last = START - timedelta(days=3650)
    tick = Schedule(report, cron="* * * * *", missed="all").due(last, START, False)
    assert tick == (START - timedelta(minutes=999), True)


@pytest.mark.parametrize(
    ("overlap", "run"), [("skip", [1, 4, 7]), ("wait", [1, 3, 5]), ("allow", [1, 2, 3, 4, 5, 6, 7])]
)
def test_a_run_that_outlasts_its_interval(overlap, run):
    runtime = scheduled(overlap=overlap, input=140)
    runtime.advance(9 * HOUR)
    assert hours(runtime) == run


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("30 2 * * *", "2030-03-09T12:00Z", ["03-10T03:00:00-04:00", "03-11T02:30:00-04:00"]),
        ("30 1 * * *", "2030-11-02T12:00Z", ["11-03T01:30:00-04:00", "11-04T01:30:00-05:00"]),
        ("30 * 3 11 *", "2030-11-02T12:00Z", ["11-03T00:30:00-04:00", "11-03T01:30:00-04:00", "11-03T01:30:00-05:00"]),
    ],
    ids=["a time that is skipped", "a time that comes twice", "every hour"],
)
def test_daylight_saving(cron, start, expected):
    runtime = scheduled(datetime.fromisoformat(start), cron=cron, tz="America/New_York")
    for _ in range(48 * 3):
        runtime.advance(HOUR / 3)
    assert [tick[5:] for tick in ticks(runtime)][:3] == expected


def test_an_agent_can_be_scheduled():
    agent = Agent("digest", model=FunctionModel(lambda messages: f"{messages[-1].text}: nothing new"))
    runtime = LocalRuntime(App(schedules=[Schedule(agent, cron="0 9 * * mon", input="News")]), now=START)
    runtime.advance(timedelta(days=7))
    assert ticks(runtime) == ["News: nothing new"]
    with pytest.raises(DefinitionError, match="needs an input="):
        LocalRuntime(App(schedules=[Schedule(agent, cron="@daily")]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cron": "61 * * * *"}, "Bad minute"),
        ({"cron": "daily"}, "Wrong number of fields"),
        ({"tz": "Mars/Olympus"}, "unknown time zone"),
        ({"overlap": "never"}, "skip, wait or allow"),
        ({"input": "soon"}, "does not fit report's input type"),
    ],
)
def test_a_schedule_that_cannot_run_is_refused_at_the_start(options, message):
    with pytest.raises(DefinitionError, match=message):
        scheduled(**options)


def test_two_schedules_need_two_names():
    with pytest.raises(DefinitionError, match="two Schedules are named report"):
        App(schedules=[Schedule(report, cron="@daily"), Schedule(report, cron="@weekly")])
