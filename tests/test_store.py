"""Two writers, repeated statements, receipts and refusals, against the real Postgres and with no Ray."""

import asyncio
import gc
import random
import secrets
import weakref
from types import SimpleNamespace

import pytest

from agentruntime import Agent, App, FunctionModel, Schedule
from agentruntime.actors import residence
from agentruntime.actors.config import ActorConfig
from agentruntime.actors.timekeeper import Timekeeper
from agentruntime.api.call import Call
from agentruntime.executors.program import Program
from agentruntime.kernel import commands as c
from agentruntime.kernel import records as r
from agentruntime.kernel.amounts import UNLIMITED
from agentruntime.kernel.definitions import Authority
from agentruntime.kernel.state import Session
from agentruntime.kernel.writer import Writer
from agentruntime.store.catalog import declared_key
from agentruntime.store.database import now_ms
from agentruntime.store.parts import Store, StoreConfig
from agentruntime.store.schema import migrate
from tests.kernel.desk import AGENT

KEY = 7


@pytest.fixture
async def config(postgres, tmp_path):
    await migrate(url := postgres.new_database())
    return StoreConfig(url, str(tmp_path))


@pytest.fixture
async def store(config):
    store = Store(config)
    await store.open()
    yield store
    await store.close()


async def create(store, principal="owner"):
    """Gives the new Session's writer, and the store's verdict."""
    revision, worker = await store.catalog.declare("tenant", AGENT), await store.leases.enlist("session", 1)
    writer = Writer(KEY, {revision.key: revision})
    writer.load(Session(KEY), 1, Authority())
    writer.post(c.Submission(KEY, c.Create("tenant", principal, revision.key, UNLIMITED)), None)
    [verdict] = await store.ledger.append(worker, [writer.prepare(now_ms(), 0).append])
    return worker, verdict


@pytest.fixture
async def elsewhere(config, store, monkeypatch):
    """Another session actor's Sessions. It has no runner, so it makes no claims."""
    monkeypatch.setattr(residence, "Claims", lambda ledger: None)
    actors = ActorConfig(app_location="", app_version="", store=config, namespace="", pool=2)
    worker = await store.leases.enlist("session", 2)
    return residence.Residence(actors, worker, "shared", store, lambda notice: None, lambda: None)


def submit(actor, command, key=KEY):
    reply = asyncio.get_running_loop().create_future()
    actor.submit(c.Submission(key, command), reply.set_result)
    return reply


async def test_only_its_writer_can_park_a_session(store):
    writer, _ = await create(store)
    await store.ledger.park(await store.leases.enlist("session", 2), [(KEY, 1, None)])
    await store.ledger.park(writer, [(KEY, 1, 5)])
    assert await store.ledger.due(5, 10) == [KEY]


async def test_a_repeated_spawn_does_not_make_a_session_look_absent(store, elsewhere):
    writer, _ = await create(store)
    spawn = c.Spawn("tenant", "owner", "agent", UNLIMITED, r.Parent((1,), ("agent",), 1, 1), "hello", "")
    replies = await asyncio.gather(submit(elsewhere, spawn), submit(elsewhere, c.Close()))
    assert replies == [c.Again("moved", writer)] * 2


async def test_a_load_that_the_database_refuses_is_answered_and_tried_again(config, store, elsewhere):
    writer, _ = await create(store)
    await store.ledger.park(writer, [(KEY, 1, None)])
    async with store.database.transaction() as transaction:
        await transaction._connection.execute("drop function runtime.acquire")
    assert (await asyncio.wait_for(submit(elsewhere, c.Close()), 60)).code == "unavailable"
    await migrate(config.database_url)
    assert isinstance(await submit(elsewhere, c.Close()), c.Done)


async def test_parked_sessions_leave_nothing_in_their_actor(store, elsewhere):
    revision, keys = await store.catalog.declare("tenant", AGENT), range(1, 301)
    for command in (c.Create("tenant", "owner", revision.key, UNLIMITED), c.Admit(("hello",))):
        replies = await asyncio.gather(*(submit(elsewhere, command, key) for key in keys))
        assert {type(reply) for reply in replies} == {c.Done}
    held = weakref.WeakSet(elsewhere.residents.values())
    assert len(held) == len(keys)
    while elsewhere.residents:
        elsewhere.release()
        await store.leases.workers()
    gc.collect()
    assert not held
    assert len(await store.ledger.due(now_ms(), 1000)) == len(keys)


async def test_a_commit_past_a_limit_of_the_database_is_not_tried_for_ever(store):
    assert (await create(store, principal=secrets.token_hex(8000)))[1] == "invalid"


async def test_saving_a_checkpoint_twice_keeps_it_and_a_later_one_replaces_it(store, tmp_path):
    await create(store)
    for head in (1, 1, 2):
        await store.sessions.save_checkpoint(KEY, head, "folder", bytes([head]) * 2**21)
        assert [path.read_bytes()[-1] for path in (tmp_path / "folder").iterdir()] == [head]


async def test_a_schedule_of_a_new_tenant_can_start_its_sub_agents(store):
    helper = Agent("helper", model=FunctionModel(str))
    boss = Agent("boss", model=helper.model, tools=[helper.as_tool()])
    app = App(agents=[boss], schedules=[Schedule(boss, cron="* * * * * *", input="go", tenant="new")])

    async def submit(submission):
        pool.draining = True
        return c.Done(0, 0)

    pool = SimpleNamespace(draining=False, submit=submit)
    await Timekeeper(Program(app), pool, store).run()
    assert await store.catalog.latest(declared_key("new", "helper"))


def test_an_app_that_seeds_random_cannot_make_receipts_repeat():
    def receipt_id():
        random.seed(0)
        return Call(SimpleNamespace(store=None), None, {}, None).receipt_id()

    state = random.getstate()
    assert receipt_id() != receipt_id()
    random.setstate(state)
