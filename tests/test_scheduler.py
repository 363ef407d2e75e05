"""The scheduler, the placement rule and a reader's queue, none of which does any I/O."""

import asyncio
from collections import Counter
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentruntime.actors import hub
from agentruntime.actors.placement import Choice, place
from agentruntime.actors.protocol import Committed, Spoke
from agentruntime.actors.scheduler import STARTS_AT_ONCE, Bounds, Scheduler
from agentruntime.store.batching import SHARE, FairBatcher


@dataclass(eq=False)
class Work:
    tenant: str = "a"
    session: int = 1
    resource: str = "model"


class Desk:
    def __init__(self, bound=100, for_tenant=100, for_resource=100):
        self.running, self.later = [], []
        bounds = Bounds(running=bound, running_for_tenant=for_tenant)
        self.scheduler = Scheduler(bounds, self.running.append, self.later.append)
        for resource in ("model", "other"):
            self.scheduler.define(resource, for_resource, for_resource)

    def submit(self, count=1, **fields):
        works = [Work(**fields) for _ in range(count)]
        for work in works:
            self.scheduler.submit(work)
        return works

    def finish(self, index=0):
        self.scheduler.finish(work := self.running.pop(index))
        self.catch_up()
        return work

    def catch_up(self):
        while self.later:
            self.later.pop()()

    def drain(self):
        finished = []
        while self.running:
            finished.append(self.finish())
        return finished


def test_tenants_take_turns_however_many_sessions_each_has():
    desk = Desk(bound=1)
    for session in range(10):
        desk.submit(tenant="a", session=session)
    desk.submit(3, tenant="b")
    assert "".join(work.tenant for work in desk.drain()) == "aababab" + "a" * 6


def test_a_tenants_sessions_take_turns_and_each_keeps_its_order():
    desk = Desk(bound=1)
    first, second = desk.submit(4, session=1), desk.submit(2, session=2)
    assert desk.drain() == [first[0], first[1], second[0], first[2], second[1], first[3]]


def test_a_tenant_at_its_bound_leaves_room_for_others():
    desk = Desk(bound=3, for_tenant=2)
    desk.submit(10, tenant="a")
    desk.submit(tenant="b")
    assert [work.tenant for work in desk.running] == ["a", "a", "b"]


def test_a_paused_or_full_resource_holds_up_no_other():
    desk = Desk(for_resource=2)
    desk.scheduler.pause("model", True)
    desk.submit(3)
    desk.submit(3, resource="other")
    assert [work.resource for work in desk.running] == ["other"] * 2
    desk.scheduler.pause("model", False)
    assert Counter(work.resource for work in desk.running) == {"model": 2, "other": 2}


def test_a_long_queue_starts_a_little_at_a_time():
    desk = Desk()
    desk.scheduler.pause("model", True)
    works = desk.submit(100)
    desk.scheduler.pause("model", False)
    assert desk.running == works[:STARTS_AT_ONCE]
    desk.catch_up()
    assert desk.running == works


async def test_a_commit_does_not_wait_behind_another_tenants_backlog():
    batches = asyncio.Queue()
    batcher = FairBatcher(batches.put, 256, lambda work: work.tenant)
    flood, own = [Work("a") for _ in range(1000)], Work("b")
    for work in (*flood, own):
        batcher.put(work)
    assert await batches.get() == [*flood[:SHARE], own]
    assert await batches.get() == flood[SHARE : SHARE + 256]


def test_withdrawn_work_never_starts():
    desk = Desk(bound=1)
    first, second, third = desk.submit(3)
    desk.scheduler.withdraw(second)
    assert (desk.drain(), desk.scheduler.queued) == ([first, third], 0)


WORK = st.builds(Work, st.sampled_from("abc"), st.integers(1, 3), st.sampled_from(["model", "other"]))


@given(st.lists(WORK | st.integers(0, 9), max_size=80))
def test_bounds_always_hold_no_slot_idles_and_all_work_runs_once(steps):
    desk, finished, submitted = Desk(bound=5, for_tenant=2, for_resource=3), [], []
    for step in steps:
        if isinstance(step, Work):
            submitted.append(step)
            desk.scheduler.submit(step)
        elif desk.running:
            finished.append(desk.finish(step % len(desk.running)))
        tenants, resources = Counter(w.tenant for w in desk.running), Counter(w.resource for w in desk.running)
        assert len(desk.running) <= 5 and max([0, *tenants.values()]) <= 2 and max([0, *resources.values()]) <= 3
        for work in set(submitted) - {*finished, *desk.running}:
            assert len(desk.running) == 5 or tenants[work.tenant] == 2 or resources[work.resource] == 3
    assert Counter(finished + desk.drain()) == Counter(submitted)


@pytest.mark.parametrize(
    ("rule", "loads", "choice"),
    [
        ("elastic", [], Choice(None, True)),
        ("elastic", [1, 0, 0], Choice(1, False)),
        ("elastic", [1, 0], Choice(1, True)),
        ("elastic", [2, 1], Choice(1, True)),
        ("elastic", [9, 8, 1, 0], Choice(1, False)),
        ("dedicated", [1, 0], Choice(1, True)),
        ("dedicated", [1, 1], Choice(None, True)),
        ("dedicated", [1, 1, 1, 1], Choice(None, False)),
    ],
)
def test_placement(rule, loads, choice):
    assert place(rule, loads, limit=4, few=2) == choice


@given(st.lists(st.integers(0, 5), min_size=1, max_size=4))
def test_elastic_never_waits_dedicated_never_shares_and_neither_outgrows_the_pool(loads):
    elastic, dedicated = place("elastic", loads, 4, 2), place("dedicated", loads, 4, 2)
    assert elastic.actor is not None
    assert loads[dedicated.actor] == 0 if dedicated.actor is not None else all(loads)
    assert len(loads) < 4 or not (elastic.grow or dedicated.grow)


@pytest.mark.parametrize("size", [1, 100_000])
async def test_a_reader_that_falls_behind_keeps_a_bounded_queue_and_a_hint_to_look_in_the_store(size):
    watcher = hub.Watcher(7)
    for index in range(2000):
        watcher.put(Spoke(7, 2, 5, index * size, "x" * size))
    hint, *rest = await watcher.take()
    assert hint == Committed(7)
    assert len(rest) < hub.MAX_WAITING_NOTICES and len(rest) * size <= hub.MAX_WAITING_BYTES
