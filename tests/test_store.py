"""Two writers, repeated statements, receipts and refusals, against the real Postgres and with no Ray."""

import asyncio
import gc
import random
import secrets
import weakref
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from agentruntime import Agent, App, FunctionModel, Schedule
from agentruntime.actors import residence
from agentruntime.actors.config import ActorConfig
from agentruntime.actors.timekeeper import Timekeeper
from agentruntime.api.call import Call
from agentruntime.executors.program import Program
from agentruntime.kernel import commands as c
from agentruntime.kernel import records as r
from agentruntime.kernel.amounts import UNLIMITED, Limits
from agentruntime.kernel.definitions import Authority
from agentruntime.kernel.state import Session
from agentruntime.kernel.writer import Writer
from agentruntime.store import catalog
from agentruntime.store.burial import bury
from agentruntime.store.catalog import declared_key
from agentruntime.store.database import now_ms
from agentruntime.store.ledger import Claim
from agentruntime.store.parts import Store, StoreConfig
from agentruntime.store.schema import migrate
from tests.kernel.desk import AGENT, Desk, call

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


async def execute(store, statement, *parameters):
    async with store.database.transaction() as transaction:
        await transaction._connection.execute(statement, parameters)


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
    await execute(store, "drop function runtime.acquire")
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
        elsewhere.park_all()
        await store.leases.workers()
    gc.collect()
    assert not held
    assert len(await store.ledger.due(now_ms(), 1000)) == len(keys)


async def test_the_store_holds_back_an_effect_while_a_cancel_is_on_its_way_in_its_tree(store):
    worker, _ = await create(store)
    desk = Desk()
    desk.calls(call("pay"))
    append = desk.append
    append.after, append.session.has_children = 1, True
    await execute(store, "insert into runtime.mail values (1, 99, %s, true, 0, '')", KEY)
    assert await store.ledger.append(worker, [append]) == ["rejected"]
    [acquired] = await store.ledger.acquire(worker, [KEY])
    assert (acquired.cancelling, acquired.cancelled) == (True, False)
    await execute(store, "delete from runtime.mail")
    append.epoch = acquired.epoch
    assert await store.ledger.append(worker, [append]) == ["committed"]


async def test_a_buried_child_is_charged_to_its_parent_and_lists_only_what_may_have_happened(store):
    worker, _ = await create(store)
    spawn = c.Spawn("tenant", "owner", "agent", Limits(tokens=9000), r.Parent((KEY,), ("agent",), 1, 1), "hello", "")
    child = Desk(spawn=c.Mail(1, 8, spawn))
    child.says("", call("pay"), call("pay"), usage=(100, 20))
    started, unstarted = child.jobs[-2:]
    columns = "key, head, agent, revision, created_at, updated_at, tenant, principal, lineage"
    row = f"insert into runtime.sessions ({columns}) values (8, %s, 1, 1, 0, 0, 'tenant', 'owner', %s)"
    await execute(store, row, child.session.head, [KEY])
    for body in child.commits:
        await execute(store, "insert into runtime.log values (8, %s, 0, 0, %s)", r.decode_commit(body).head, body)
    await store.ledger.claim([Claim(8, started.attempt, "process")])

    assert await bury(store, 8)
    [mail] = await store.ledger.take_mail(10)
    assert (mail.command.outcome.spent.tokens, mail.command.outcome.uncertain.tokens) == (120, 8880)
    listed = await store.matters.page("tenant", "owner", [], needs=["unknown"], limit=10)
    assert [matter.number for matter in listed] == [started.operation]
    assert (await store.ledger.acquire(worker, [KEY]))[0].doubts == ["pay"]
    assert await store.ledger.claim([Claim(8, unstarted.attempt, "process")]) == [None]


async def test_a_process_keeps_only_so_many_revisions(store, monkeypatch):
    monkeypatch.setattr(catalog, "KEPT_REVISION_BYTES", 10_000)
    texts = [str(number) * 4000 for number in range(6)]
    keys = [(await store.catalog.declare("tenant", replace(AGENT, instructions=text))).key for text in texts]
    assert [(await store.catalog.revision(key)).definition.instructions for key in keys] == texts
    assert 1 <= sum(bool(store.catalog.known_revision(key)) for key in keys) <= 3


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
