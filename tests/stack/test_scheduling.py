"""The scheduler's bounds, with two slots for each tenant and one session actor, and the limits on tasks."""

import psutil
import pytest

from agentruntime.cluster.children import is_alive
from agentruntime.errors import Unavailable
from tests.support.conversations import APPS, connect, environment, start
from tests.support.model_server import CallTool, Gate, Status
from tests.support.services import unique_name, until

BOUNDS = ("--session-actors", 1, "--max-running", 3, "--max-running-for-tenant", 2)
BACKLOG = 30


def count_leaves(client):
    session = client.create_session("level-3").id
    assert client.ask(session, "count", wait=150).text == "27"
    budget = client.get_budget(session)
    assert (budget.depth.spent, budget.steps.spent, budget.steps.reserved) == (3, 2 * 13 + 27, 0)


def test_a_tree_wider_and_deeper_than_slots_and_actors_completes_when_dedicated(shared_server, model_server, effects):
    flags = [*BOUNDS, "--placement", "dedicated"]
    env = environment(model_server, effects)
    with shared_server(APPS / "crowds.py", *flags, env=env) as server, connect(server) as client:
        count_leaves(client)


@pytest.fixture(scope="module")
def server(shared_server, model_server, effects):
    flags = [*BOUNDS, "--max-backlog-for-tenant", BACKLOG, "--max-backlog", BACKLOG + 2]
    with shared_server(APPS / "crowds.py", *flags, env=environment(model_server, effects)) as server:
        yield server


def test_a_tree_wider_and_deeper_than_slots_and_actors_completes_when_elastic(client):
    count_leaves(client)


def test_a_full_queue_refuses_only_that_tenants_inputs(server, client, model_server):
    gate = Gate()
    script = model_server.script([gate, "Done."])
    turns = [start(client, "talker", script.key) for _ in range(BACKLOG)]
    gate.wait_reached(2)
    late = client.create_session("talker").id
    with pytest.raises(Unavailable) as refusal:
        client.send_input(late, "Me too", idempotency_key="late")
    assert refusal.value.retry_after >= 1 and not client.list_turns(late).turns
    with connect(server, server.admin_token) as admin:
        token = admin.create_token("someone", tenant="other").token
    with connect(server, token) as other:
        assert other.ask(other.create_session("talker").id, "Hi").text == "echo: Hi"
    assert client.cancel_turn(*turns.pop()).state == "cancelled" and len(script.requests) == 2
    turns.append((late, client.send_input(late, script.key, idempotency_key="late").turn.id))
    gate.release()
    assert [client.reply(*turn).text for turn in turns] == ["Done."] * BACKLOG
    assert len(script.requests) == BACKLOG


def test_a_full_session_actor_refuses_every_tenants_inputs_until_there_is_room(server, client, admin, model_server):
    script = model_server.script([gate := Gate(), "Done."])
    tokens = [admin.create_token("someone", tenant=unique_name()).token for _ in range(2)]
    with connect(server, tokens[0]) as second, connect(server, tokens[1]) as idle:
        turns = [(each, start(each, "talker", script.key)) for each in (client, second) * (BACKLOG // 2 + 1)]
        late = idle.create_session("talker").id
        with pytest.raises(Unavailable, match="too much work") as refusal:
            idle.send_input(late, "Me too")
        gate.release()
        assert [each.reply(*turn).text for each, turn in turns] == ["Done."] * (BACKLOG + 2)
        assert idle.ask(late, "Me too", idempotency_key=refusal.value.idempotency_key).turn.position == 1


def test_a_rate_limit_slows_only_its_model(client, model_server):
    script = model_server.script(Status(429, headers={"Retry-After": "600"}), key="limited")
    first = start(client, "limited", "Hi")
    until(lambda: client.timeline(*first).operations[0].outcomes)
    waiting = [start(client, "limited", "Hi") for _ in range(3)]
    assert client.ask(client.create_session("talker").id, "Hi").text == "echo: Hi"
    assert len(script.requests) == 1
    assert [client.cancel_turn(*turn).state for turn in (first, *waiting)] == ["cancelled"] * 4


def use(client, model_server, tool, **arguments):
    script = model_server.script(CallTool(tool, arguments), lambda request: request.results[0])
    return client.ask(client.create_session("talker").id, script.key, wait=150)


def test_a_tool_that_spins_is_killed_at_its_deadline(client, model_server, effects):
    reply = use(client, model_server, "spin", key=(key := unique_name()))
    (outcome,) = client.timeline(reply.session_id, reply.turn.id).operations[-1].outcomes
    assert (reply.needs, outcome.evidence) == ("unknown", "it passed its timeout of 1 s")
    (pid,) = effects.notes(key)
    until(lambda: not psutil.pid_exists(pid) or not is_alive(psutil.Process(pid)))
    assert use(client, model_server, "plain").text == "fine"


def test_a_tool_that_allocates_without_end_is_stopped_at_its_bound(client, model_server, effects):
    assert "MemoryError" in use(client, model_server, "hoard", key=(key := unique_name())).text
    assert 3 <= effects.count(key) <= 8
    assert use(client, model_server, "plain").text == "fine"


def test_a_process_that_dies_takes_only_its_own_call_with_it(client, model_server, effects):
    keys = [unique_name() + ("fatal" if index == 8 else "") for index in range(16)]
    script = model_server.script([CallTool("fragile", {"key": key}) for key in keys], "Done.")
    turn = start(client, "talker", script.key)

    def states():
        found = [each.state for each in client.inspect_tool_calls(*turn).calls]
        return found and set(found) <= {"succeeded", "uncertain"} and found

    assert until(states, 150) == ["uncertain" if key.endswith("fatal") else "succeeded" for key in keys]
    assert [effects.count(key) for key in keys] == [1] * 16
