"""Budgets and sub-agents, on an App whose own budget is a million tokens."""

import pytest

from agentruntime import Agent, App, Budget
from agentruntime.contract import PolicyRule
from agentruntime.errors import Conflict, DefinitionError, InvalidInput, NotFound
from agentruntime.executors.program import Program
from tests.support.conversations import APPS, children, connect, environment, kinds, plain_http, start
from tests.support.model_server import CallTool, Cut, Finish, Gate
from tests.support.services import until


@pytest.fixture(scope="module")
def server(shared_server, model_server, effects):
    env = environment(model_server, effects) | {"CAPPED": "1"}
    with shared_server(APPS / "conversations.py", "--session-actors", 1, env=env) as server:
        yield server


def using(input_tokens, output_tokens):
    return Finish(usage={"prompt_tokens": input_tokens, "completion_tokens": output_tokens})


def delegate(tool, script):
    return CallTool(tool, {"input": script.key})


def test_a_call_is_reserved_first_and_settled_from_the_providers_usage(client, model_server):
    gate = Gate()
    session, turn = start(client, "thrifty", model_server.script([gate, "Hi.", using(300, 20)]).key)
    gate.wait_reached()
    held = client.get_budget(session)
    assert held.tokens.reserved > 1000 and held.usd.reserved > 0.1 and held.steps.reserved == 1
    gate.release()
    client.reply(session, turn)
    budget = client.get_budget(session)
    assert (budget.tokens.spent, budget.usd.spent, budget.steps.spent) == (320, 0.005, 1)
    assert budget.tokens.reserved == budget.usd.reserved == budget.seconds.reserved == 0


@pytest.mark.parametrize(("metric", "low", "high"), [("tokens", 1000, 20_000), ("usd", 0.05, 0.5), ("steps", 1, 10)])
def test_exhaustion_pauses_the_turn_and_a_raise_resumes_it(client, model_server, effects, key, metric, low, high):
    script = model_server.script([CallTool("pause", {"key": key}), using(600, 390)], "Done.")
    effects.release(key)
    session = client.create_session("thrifty", budget=Budget(**{metric: low})).id
    paused = client.ask(session, script.key)
    assert (paused.status, paused.needs, kinds(client, session)[-1]) == ("running", "budget", "budget.exhausted")
    (item,) = client.list_inbox(session_id=session).items
    assert metric in item.summary and len(script.requests) == 1
    assert (script.requests[0].output_cap < 1000) == (metric != "steps")
    assert getattr(client.raise_budget(session, Budget(**{metric: high})), metric).limit == high
    assert client.reply(session, paused.turn.id).text == "Done."
    assert "budget.changed" in kinds(client, session) and not client.list_inbox(session_id=session).items


def test_a_budget_of_seconds_stops_the_work_that_would_pass_it(client, model_server):
    script = model_server.script(Gate())
    session = client.create_session("thrifty", budget=Budget(seconds=0.5)).id
    paused = client.ask(session, script.key)
    assert (paused.needs, client.get_budget(session).seconds.spent) == ("budget", 0.5)
    script.replies = ["Done."]
    client.raise_budget(session, Budget(seconds=600))
    assert client.reply(session, paused.turn.id).text == "Done."


def test_on_exhausted_fail_ends_the_turn_and_the_session_goes_on(client, admin, model_server, effects, key):
    script = model_server.script(CallTool("pause", {"key": key}), "Done.")
    effects.release(key)
    session = client.create_session("strict").id
    assert client.ask(session, script.key).turn.failure.message == "the budget of steps has run out"
    admin.raise_budget(session, Budget(steps=2))
    assert client.ask(session, "Again").text == "Done."


def test_a_caller_is_capped_by_the_agent_and_an_admin_by_the_app(client, admin):
    session = client.create_session("thrifty", budget=Budget(tokens=10**9)).id
    assert client.get_budget(session).tokens.limit == 50_000
    with pytest.raises(InvalidInput, match="only an admin"):
        client.raise_budget(session, Budget(tokens=50_001))
    assert admin.raise_budget(session, Budget(tokens=1_000_000)).tokens.limit == 1_000_000
    with pytest.raises(InvalidInput, match="nobody can exceed"):
        admin.raise_budget(session, Budget(tokens=1_000_001))
    with pytest.raises(InvalidInput, match="only be raised"):
        admin.raise_budget(session, Budget(tokens=5))
    for budget in (None, Budget(tokens=10**9)):
        limits = admin.get_budget(admin.create_session("talker", budget=budget).id)
        assert (limits.tokens.limit, limits.depth.limit) == (1_000_000, 4)


@pytest.mark.parametrize(
    "budget", [{"tokens": -1}, {"tokens": 0}, {"steps": 1.5}, {"usd": "1"}, {"depth": 99}, {"coins": 1}, {"usd": 1}]
)
def test_a_meaningless_budget_or_dollars_without_a_price_is_refused_at_creation(server, budget):
    with plain_http(server) as http:
        error = http.post("/v1/sessions", json={"agent": "talker", "budget": budget}).json()["error"]
    assert error["code"] == "invalid_input" and next(iter(budget)) in error["message"]


def test_an_apps_own_budget_is_checked_before_it_serves():
    with pytest.raises(DefinitionError, match="limits alone"):
        App(budget=Budget(tokens=1, on_exhausted="fail"))
    with pytest.raises(DefinitionError, match="no known price"):
        dict(Program(App(agents=[Agent("a", model="openai:unpriced")], budget=Budget(usd=1))).definitions)


def test_uncertain_usage_stays_reserved_until_an_admin_settles_it(client, admin, model_server):
    script = model_server.script(["Half", Cut], ["Whole.", using(100, 10)])
    session = client.create_session("thrifty", budget=Budget(tokens=2000)).id
    paused = client.ask(session, script.key)
    tokens = client.get_budget(session).tokens
    assert (paused.needs, tokens.spent) == ("budget", 0) and tokens.reserved == tokens.uncertain > 1000
    with pytest.raises(NotFound):
        client.settle_usage(session, tokens=0)
    admin.settle_usage(session, tokens=40, usd=0.001)
    assert client.reply(session, paused.turn.id).text == "Whole."
    budget = client.get_budget(session)
    assert (budget.tokens.spent, budget.tokens.reserved, budget.usd.spent, budget.usd.reserved) == (150, 0, 0.003, 0)
    with pytest.raises(Conflict):
        admin.settle_usage(session, tokens=0)


def test_five_children_share_a_budget_that_fits_two(client, model_server):
    gate, whole = Gate(), ["Found.", using(200, 50)]
    scripts = [
        model_server.script([gate, "Half", Cut], whole),
        model_server.script([gate, "Found.", Finish(usage=False)]),
        *(model_server.script([gate, *whole]) for _ in range(3)),
    ]
    boss = model_server.script([*(delegate("share", each) for each in scripts), using(200, 50)], whole)
    session, turn = start(client, "boss", boss.key, Budget(tokens=25_000))
    gate.wait_reached(2)
    tokens = client.get_budget(session).tokens
    assert (tokens.spent, tokens.reserved, len(children(client, session, turn))) == (250, 20_000, 2)
    gate.release()

    def within_limit_until_done():
        tokens = client.get_budget(session).tokens
        assert tokens.spent + tokens.reserved <= 25_000
        return client.reply(session, turn, wait=0).done

    until(within_limit_until_done, 90)
    assert boss.requests[1].results == ["Found."] * 5
    doubts = [client.get_budget(child).tokens.uncertain for child in children(client, session, turn)]
    assert [doubt > 1000 for doubt in doubts] == [True, True, False, False, False]
    tokens = client.get_budget(session).tokens
    assert (tokens.spent, tokens.reserved, tokens.uncertain) == (6 * 250, sum(doubts), sum(doubts))


def tree(model_server, *steps):
    """Scripts for a root, its child, and a grandchild that takes these steps. Each passes its result up."""
    scripts = [model_server.script(*steps, lambda request: request.results[0])]
    for tool in ("helper", "middle"):
        scripts.insert(0, model_server.script(delegate(tool, scripts[0]), lambda request: request.results[0]))
    return scripts


def descendants(client, session):
    below = children(client, session, client.list_turns(session).turns[0].id)
    return [each for child in below for each in (child, *descendants(client, child))]


def test_depth_is_bounded(client, model_server):
    root, _, grandchild = tree(model_server)
    session = client.create_session("boss", budget=Budget(depth=1)).id
    assert "nested any deeper" in client.ask(session, root.key).text
    assert (client.get_budget(session).depth.spent, grandchild.requests) == (1, [])


def test_a_grandchilds_approval_reaches_the_roots_owner_across_a_restart(server, client, model_server, effects, key):
    scripts = tree(model_server, CallTool("pay", {"key": key}))
    session = client.create_session("boss").id
    waiting = client.ask(session, scripts[0].key)
    assert waiting.status == "waiting_for_approval"
    before = descendants(client, session)
    server.stop()
    server.start()
    (approval,) = client.reply(session, waiting.turn.id).approvals
    assert [approval] == waiting.approvals and approval.session_id == before[1]
    client.approve(approval.id)
    until(lambda: client.reply(session, waiting.turn.id).done, 90)
    assert client.reply(session, waiting.turn.id).text == "paid"
    assert descendants(client, session) == before and effects.count(key) == 1
    assert [len(script.requests) for script in scripts] == [2, 2, 2]


def test_a_cancel_reaches_every_descendant(client, model_server, effects, key):
    gate = Gate()
    talking, paying = tree(model_server, ["Well", gate]), tree(model_server, CallTool("pay", {"key": key}))
    boss = model_server.script([delegate("middle", talking[1]), delegate("middle", paying[1])], "Next.")
    session = client.create_session("boss").id
    waiting = client.ask(session, boss.key)
    gate.wait_reached()
    client.cancel_turn(session, waiting.turn.id)
    talking[2].requests[0].wait_closed()
    below = descendants(client, session)
    until(lambda: [client.list_turns(each).turns[0].state for each in below] == ["cancelled"] * 4)
    with pytest.raises(Conflict):
        client.approve(waiting.approvals[0].id)
    until(lambda: (tokens := client.get_budget(session).tokens).reserved == tokens.uncertain)
    assert (client.ask(session, "Again").text, effects.count(key)) == ("Next.", 0)


def test_the_roots_policy_governs_its_grandchild(server, admin, model_server, effects, key):
    root, *_ = tree(model_server, CallTool("pause", {"key": key}))
    with connect(server, admin.create_token("owner", roles=["admin"], tenant=key).token) as owner:
        rules = [PolicyRule("middle", "allowed"), PolicyRule("helper", "allowed"), PolicyRule("pause", "denied")]
        owner.create_policy("boss", rules)
        assert "Policy" in owner.ask(owner.create_session("boss").id, root.key).text
    assert effects.count(key) == 0
