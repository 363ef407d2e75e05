"""Approvals, Policies, tokens and on_event, and the commands that go with them."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from agentruntime import Conflict, InvalidInput, NotFound
from agentruntime.cluster import cli
from agentruntime.contract import PolicyRule
from agentruntime.errors import Unauthorized
from tests.stack.bank import call, eventually, frozen
from tests.support.model_server import CallTool
from tests.support.services import unique_name


def payment(cents):
    return CallTool("pay", {"key": unique_name(), "cents": cents})


def test_an_approval_holds_the_call_until_its_owner_decides_once(bank, effects):
    ada = bank.person()
    run = bank.start(call("guarded"), client=ada)
    approval = run.approval()
    assert (run.state, approval.requester, effects.count(run.key)) == ("waiting_for_approval", ada.me().principal, 0)
    assert run.key not in repr(approval) and run.key in ada.preview_approval(approval.id).summary
    for body in ({}, {"decision": True}, {"decision": "expired"}):
        assert ada.http.post(f"/v1/approvals/{approval.id}/decide", json=body).status_code == 400
    with pytest.raises(InvalidInput):
        ada.approve(approval.tool_call_id)
    assert ada.inspect_approval(approval.id) == approval

    assert ada.approve(approval.id, idempotency_key="yes") == ada.approve(approval.id, idempotency_key="yes")
    for again in (ada.approve, ada.deny):
        with pytest.raises(Conflict):
            again(approval.id)
    assert (run.finish().text, effects.count(run.key)) == ("done", 1)
    assert run.events[3:] == ["approval.requested", "approval.resolved", "turn.succeeded"]
    assert ada.get_decision(approval.id).decided_by == run.operations()[0].decision.decided_by == approval.requester


@pytest.mark.parametrize(("ending", "words"), [("denied", "denied"), ("expired", "in time"), ("cancelled", "before")])
def test_an_approval_that_is_not_given_becomes_the_result_and_a_late_yes_runs_nothing(bank, effects, ending, words):
    run = bank.start(call("fleeting" if ending == "expired" else "guarded"))
    approval = eventually(lambda: run.calls and run.calls[0].approval)
    if ending == "denied":
        run.client.deny(approval.id)
    elif ending == "cancelled":
        run.cancel()
    eventually(lambda: run.state == ("cancelled" if ending == "cancelled" else "succeeded"))
    with pytest.raises(Conflict):
        run.client.approve(approval.id)
    [result] = run.go_on()
    assert words in result
    assert (run.client.inspect_approval(approval.id).state, effects.count(run.key)) == (ending, 0)


def test_a_rule_asks_only_when_it_applies_and_only_others_with_its_role(bank, effects):
    admin, ada = bank.tenant()
    tenant = ada.me().tenant
    ada, grace = (bank.person(name, "supervisor", tenant=tenant) for name in ("ada", "grace"))
    assert bank.start(payment(100), client=ada).finish().text == "paid"
    run = bank.start(payment(101), client=ada)
    assert run.needs("approval").approvals == []
    [approval] = grace.list_approvals().approvals
    assert (approval.action.verb, approval.action.target, approval.requester) == ("write", "network-request", "ada")
    assert approval.expires_at - grace.get_decision(approval.id).requested_at == timedelta(hours=1)
    assert grace.preview_approval(approval.id).summary == "Pay 101 cents"
    for outsider in (ada, admin, bank.person("grace", "supervisor")):
        assert approval.id not in repr((outsider.list_approvals(), outsider.list_inbox()))
        for attempt in (outsider.approve, outsider.preview_approval):
            with pytest.raises(NotFound):
                attempt(approval.id)
    with pytest.raises(NotFound):
        grace.inspect_session(run.session)
    grace.approve(approval.id)
    assert (run.finish().text, effects.notes(run.key)) == ("paid", [101])
    assert run.operations()[0].decision.decided_by == "grace"


def test_the_default_summary_is_bounded_and_masks_secrets(bank):
    run = bank.start(CallTool("sign_in", {"note": "x" * 9000, "user": "ada", "password": "hunter2", "code": "4711"}))
    approval = run.approval()
    summary = run.client.preview_approval(approval.id).summary
    assert 'user="ada"' in summary and "hunter2" not in summary and "4711" not in summary
    assert len(summary.encode()) <= 4096
    run.client.approve(approval.id)
    assert run.finish().text == "4711"


def test_a_grant_covers_only_the_same_arguments_and_only_so_many_times(bank, effects):
    same, other = call("twice"), call("twice")
    run = bank.start(same, other, same, same)
    run.client.approve(run.approval().id)
    run.client.deny(run.reaches("succeeded", "awaiting_approval")[1].approval.id)
    calls = run.reaches("succeeded", "failed", "succeeded", "awaiting_approval")
    assert (calls[2].approval, calls[2].grant.uses, calls[2].grant.maximum_uses) == (None, 2, 2)
    assert (effects.count(run.key), effects.count(other.arguments["key"])) == (2, 0)


def test_the_list_puts_pending_approvals_first_and_is_paged(bank):
    ada = bank.person()
    runs = [bank.start([call("guarded") for _ in range(count)], client=ada) for count in (33, 33)]
    decided = runs[1].reaches(*["awaiting_approval"] * 33)[-1].approval.id
    runs[0].needs("approval")
    ada.deny(decided)
    first = ada.list_approvals()
    rest = ada.list_approvals(after=first.approvals[-1].id)
    assert (len(first.approvals), first.truncated, rest.truncated) == (64, True, False)
    assert [each.state for each in first.approvals + rest.approvals] == ["pending"] * 65 + ["denied"]
    inbox = ada.list_inbox(limit=40)
    assert len({item.id for item in inbox.items + ada.list_inbox(after=inbox.next).items}) == 65


def test_the_stricter_of_the_policy_and_the_declaration_wins(bank, effects):
    admin, ada = bank.tenant()
    rules = [PolicyRule("once", "denied"), PolicyRule("read", "requires_approval"), PolicyRule("guarded", "allowed")]
    policy = admin.create_policy("bank", rules)
    run = bank.start([call("once"), call("read"), call("guarded"), call("deduplicated")], client=ada)
    calls = run.reaches("failed", "awaiting_approval", "awaiting_approval", "succeeded")
    assert (calls[1].approval.policy_revision, effects.count(run.key)) == (policy.digest, 0)
    assert bank.start(call("once")).finish().text == "done"


def test_a_revocation_wins_over_an_approval_that_was_already_asked_for(bank, effects):
    admin, ada = bank.tenant()
    revoked = bank.start(call("guarded"), client=ada)
    still_allowed = bank.start(call("twice"), client=ada)
    approvals = revoked.approval(), still_allowed.approval()
    admin.create_policy("bank", [PolicyRule("guarded", "denied")])
    for approval in approvals:
        ada.approve(approval.id)
    assert "A Policy forbids" in revoked.finish().text
    assert still_allowed.approval().id != approvals[1].id
    assert effects.count(revoked.key) == effects.count(still_allowed.key) == 0


def test_a_revocation_wins_over_an_attempt_that_was_already_recorded(bank, effects):
    admin, ada = bank.tenant()
    run = bank.start(call("guarded"), client=ada)
    approval = run.approval()
    with frozen(bank.server.processes("ray::Runner")):
        ada.approve(approval.id)
        assert run.operations()[0].stage == "attempt_recorded"
        admin.create_policy("bank", [PolicyRule("guarded", "denied")])
    assert "A Policy forbids" in run.finish().text
    assert effects.count(f"{run.key}.began") == 0


def test_a_token_is_shown_once_stored_hashed_and_ends_when_revoked_or_expired(bank):
    admin, ada = bank.tenant()
    token = admin.create_token("grace@example.com", roles=["supervisor"], idempotency_key="k")
    brief = admin.create_token("brief", ttl_seconds=1)
    assert admin.create_token("grace@example.com", roles=["supervisor"], idempotency_key="k").token is None
    me = bank.client(token.token).me()
    assert (me.tenant, me.principal, me.roles) == (ada.me().tenant, "grace@example.com", ["supervisor"])
    with bank.database() as database:
        stored = repr(database.execute("select * from runtime.tokens").fetchall())
    assert "grace@example.com" in stored and token.token not in stored + repr(admin.list_tokens())
    with pytest.raises(InvalidInput):
        admin.create_token("spy", tenant="local")

    assert admin.revoke_token(token.id).revoked_at
    eventually(lambda: datetime.now(UTC) > brief.expires_at)
    for ended in (token, brief):
        with pytest.raises(Unauthorized):
            bank.client(ended.token).me()


def test_on_event_hears_of_all_that_needs_a_person_even_after_it_has_failed(bank, effects):
    unlucky = bank.start(call("guarded"), client=bank.person("unlucky"))
    effects.wait_for(f"told.{unlucky.session}")
    run = bank.start([call("guarded"), call("once", "raise")])
    waiting, unknown = run.reaches("awaiting_approval", "uncertain")
    told = {(each["need"], each["id"], each["name"]) for each in effects.wait_for(f"told.{run.session}", 2)}
    assert told == {("approval", waiting.approval.id, "guarded"), ("unknown", unknown.id, "once")}
    assert len({each["id"] for each in effects.wait_for(f"told.{unlucky.session}", 2)}) == 1


def test_the_commands_ask_decide_settle_and_manage_tokens(bank, effects, capsys):
    def command(*words, code=0):
        status = cli.main([*words, "--data-dir", str(bank.server.data_dir)])
        printed = capsys.readouterr()
        assert status == code, printed
        return printed.out.strip()

    assert command("ask", "--agent", "bank", "Hello") == "echo: Hello"
    secret = command("tokens", "create", unique_name(), "--ttl", "1h")
    ada, as_ada = bank.client(secret), ("--token", secret)
    approved, denied = call("guarded", "raise"), call("guarded")
    script = bank.models.script([approved, denied], lambda request: " | ".join(request.results))
    command("ask", "--agent", "bank", script.key, *as_ada, code=4)
    listed = {item["summary"]: item for item in json.loads(command("approvals", "--json", *as_ada))}
    yes, no = (next(listed[s] for s in listed if each.arguments["key"] in s) for each in (approved, denied))
    assert yes["id"] in command("approvals", *as_ada)
    command("approve", yes["id"], code=1)
    assert command("deny", no["id"], *as_ada) == f"{no['id']} denied"
    assert command("approve", yes["id"], *as_ada) == f"{yes['id']} approved"
    [unknown] = eventually(lambda: [item for item in ada.list_inbox().items if item.need == "unknown"])
    assert unknown.id in command("settle")
    assert command("settle", unknown.id, "--succeeded", "Sent.") == f"{unknown.id} succeeded"
    command("settle", unknown.id, "--failed", code=1)
    assert ada.reply(unknown.session_id, unknown.turn_id).text.startswith("Sent. | ")
    assert [effects.count(each.arguments["key"]) for each in (approved, denied)] == [1, 0]

    [token] = [each for each in json.loads(command("tokens", "--json")) if each["principal"] == unknown.principal]
    command("tokens", "revoke", token["id"])
    command("approvals", *as_ada, code=1)
