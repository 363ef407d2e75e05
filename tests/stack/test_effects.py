"""A call under each declaration, when it raises, passes its timeout, loses its process or is cancelled."""

import psutil
import pytest

from agentruntime import Conflict, InvalidInput, NotFound
from agentruntime.cluster.children import is_alive
from tests.stack.bank import call, eventually
from tests.support.model_server import CallTool, Gate


def dispositions(operation):
    return [outcome.disposition for outcome in operation.outcomes]


def unknown_ids(client):
    return {each.id for each in client.list_operations(limit=200).operations}


@pytest.fixture(scope="module")
def timed_out(bank):
    """Started together, so that their timeouts pass together."""
    calls = {
        "once": call("once_hasty", "hold"),
        "plain": call("plain_hasty", "hold"),
        "read": call("read_hasty", "hold_first"),
        "read, always": call("read_hasty", "hold"),
        "deduplicated": call("deduplicated_hasty", "hold_first"),
        "deduplicated, always": call("deduplicated_hasty", "hold"),
        "reconciled": call("reconciled_hasty", "hold"),
        "reconciled, not yet": call("reconciled_hasty", "wait_first"),
        "unsure": call("unsure_hasty", "hold"),
        "late": call("once_hasty", "outlast"),
        "contradicted": call("once_hasty", "outlast"),
    }
    return {name: bank.start(each) for name, each in calls.items()}


@pytest.mark.parametrize(("name", "runs"), [("once", 1), ("plain", 1), ("unsure", 1), ("deduplicated, always", 2)])
def test_a_timeout_that_nothing_can_explain_waits_for_an_admin(bank, effects, timed_out, name, runs):
    run = timed_out[name]
    assert run.needs("unknown").status == "running"
    [uncertain] = run.reaches("uncertain")
    assert "timeout" in run.operations()[0].outcomes[0].evidence
    bank.admin.settle(uncertain.id, "succeeded", {"receipt": 7})
    assert run.finish().text == '{"receipt":7}'
    assert effects.notes(run.key) == [uncertain.id] * runs
    assert len(run.script.requests) == 2


def test_a_plain_tool_is_killed_at_its_timeout(effects, timed_out):
    [pid] = effects.wait_for(f"{timed_out['plain'].key}.process")
    assert eventually(lambda: not psutil.pid_exists(pid) or not is_alive(psutil.Process(pid)))


@pytest.mark.parametrize("name", ["read", "deduplicated"])
def test_a_timeout_is_retried_under_the_same_operation_id_where_that_is_safe(effects, timed_out, name):
    run = timed_out[name]
    assert run.finish().text == "done"
    assert effects.notes(run.key) == [run.calls[0].id] * 2


def test_a_read_that_keeps_timing_out_fails_after_its_attempts(effects, timed_out):
    run = timed_out["read, always"]
    assert "passed its timeout of 1 s" in run.finish().text
    assert (run.calls[0].state, effects.count(run.key)) == ("failed", 2)


def test_a_reconciler_explains_a_timeout(effects, timed_out):
    run = timed_out["reconciled"]
    assert run.finish().text == "found"
    assert effects.count(run.key) == 1
    assert [attempt.purpose for attempt in run.operations()[0].attempts] == ["run", "reconcile"]


def test_it_did_not_happen_is_not_believed_while_the_worker_may_be_alive(effects, timed_out):
    run = timed_out["reconciled, not yet"]
    run.needs("unknown")
    assert effects.count(f"{run.key}.asked") and effects.count(f"{run.key}.began") == 1
    assert run.calls[0].state == "uncertain"


def test_a_late_outcome_settles_an_unknown(bank, effects, timed_out):
    run = timed_out["late"]
    run.needs("unknown")
    effects.release(run.key)
    assert run.finish().text == "done"
    [operation] = run.operations()
    assert dispositions(operation) == ["unknown", "succeeded"]
    assert operation.id not in unknown_ids(bank.admin)
    with pytest.raises(Conflict):
        bank.admin.settle(operation.id, "failed_definite")


def test_an_outcome_that_contradicts_a_finding_is_kept_and_raised_but_not_consumed(bank, effects, timed_out):
    run = timed_out["contradicted"]
    run.needs("unknown")
    operation_id = run.calls[0].id
    bank.admin.settle(operation_id, "failed_definite", "No trace of it.")
    assert "No trace of it." in run.finish().text
    effects.release(run.key)
    eventually(lambda: operation_id in unknown_ids(bank.admin))
    assert dispositions(run.operations()[0]) == ["unknown", "failed_definite", "succeeded"]
    bank.admin.settle(operation_id, "succeeded", "It did happen.")
    assert operation_id not in unknown_ids(bank.admin)
    assert (run.events.count("turn.succeeded"), len(run.script.requests), effects.count(run.key)) == (1, 2, 1)
    assert len(run.go_on()) == 1


@pytest.mark.parametrize("name", ["once", "read", "deduplicated", "reconciled"])
def test_a_tool_error_is_a_definite_failure_that_the_model_reads(bank, effects, name):
    run = bank.start(call(name, "refuse"))
    assert "The account is closed." in run.finish().text
    assert (run.calls[0].state, effects.count(f"{run.key}.began")) == ("failed", 1)


@pytest.mark.parametrize(
    ("name", "result", "runs"), [("read", "RuntimeError", 1), ("deduplicated", "done", 2), ("reconciled", "found", 1)]
)
def test_another_exception_follows_the_declaration_and_its_text_reaches_nobody(bank, effects, name, result, runs):
    run = bank.start(call(name, "raise_first"))
    assert result in run.finish().text
    assert effects.count(run.key) == runs
    assert f"private {run.key}" not in repr((run.script.requests, run.operations(), run.calls, bank.server.log))


def test_a_process_that_dies_leaves_an_effect_unknown_and_a_read_retried(bank, effects):
    effect, read = bank.start(call("plain", "die_first")), bank.start(call("plain_read", "die_first"))
    effect.needs("unknown")
    assert read.finish().text == "done"
    assert (effects.count(effect.key), effects.count(read.key)) == (1, 2)


def test_a_bad_settlement_is_refused_and_a_repeated_one_changes_nothing(bank, effects):
    owner, (foreign_admin, _) = bank.person(), bank.tenant()
    run = bank.start(call("once", "raise"), client=owner)
    run.needs("unknown")
    operation_id, before = run.calls[0].id, run.events
    assert unknown_ids(owner) == {operation_id} and operation_id in unknown_ids(bank.admin)
    for outsider in (owner, foreign_admin):
        with pytest.raises(NotFound):
            outsider.settle(operation_id, "succeeded")
    for body in (
        {},
        {"disposition": "unknown"},
        {"disposition": "failed_definite", "value": 7},
        {"disposition": "succeeded", "value": "x" * 40_000},
    ):
        assert bank.admin.http.post(f"/v1/operations/{operation_id}/settle", json=body).status_code == 400
    with pytest.raises(InvalidInput):
        bank.admin.settle(run.turn, "succeeded")
    with pytest.raises(Conflict):
        bank.admin.settle(run.operations("model")[0].id, "succeeded")
    assert run.events == before

    for _ in range(2):
        settled = bank.admin.settle(operation_id, "succeeded", "Sent.", idempotency_key=operation_id)
        assert [each.settled_by for each in settled.outcomes] == [None, "admin"]
    with pytest.raises(Conflict):
        bank.admin.settle(operation_id, "failed_definite")
    assert run.finish().text == "Sent."
    assert (effects.count(run.key), len(run.script.requests), run.events.count("operation.settled")) == (1, 2, 1)


def test_a_call_that_is_still_running_cannot_be_settled(bank, effects):
    run = bank.start(call("once", "hold"))
    effects.wait_for(run.key)
    with pytest.raises(Conflict):
        bank.admin.settle(run.calls[0].id, "failed_definite")
    effects.release(run.key)
    assert run.finish().text == "done"


def test_while_an_outcome_is_unknown_the_same_tool_needs_an_approval(bank, effects):
    first = call("once", "raise")
    run = bank.start(first, call("once", key=first.arguments["key"]))
    run.needs("unknown")
    run.cancel()
    [approval] = run.client.ask(run.session, "Try again").approvals
    assert "may have taken effect" in run.client.preview_approval(approval.id).summary
    run.client.deny(approval.id)
    assert "denied" in run.finish(approval.turn_id).text
    assert effects.count(run.key) == 1


def test_a_cancel_before_the_calls_runs_none(bank, effects):
    gate, unwanted = Gate(), call("once")
    run = bank.start([unwanted, gate])
    gate.wait_reached()
    run.cancel()
    run.script.requests[0].wait_closed()
    assert (run.go_on(), run.calls, effects.count(run.key)) == ([], [], 0)


def test_a_cancel_during_the_calls_gives_each_one_result(bank, effects):
    finished, running, waiting = call("once"), call("deduplicated", "hold"), call("guarded")
    run = bank.start([finished, running, waiting])
    run.reaches("succeeded", "executing", "awaiting_approval")
    effects.wait_for(running.arguments["key"])
    run.cancel()
    real, unknown, not_run = run.go_on()
    assert real == "done" and "unknown" in unknown and "before this call ran" in not_run
    assert [each.state for each in run.calls] == ["succeeded", "uncertain", "failed"]
    assert effects.count(waiting.arguments["key"]) == 0
    effects.release(running.arguments["key"])


def test_a_cancel_between_calls_keeps_the_real_result(bank, effects):
    gate, unwanted = Gate(), call("once")
    run = bank.start(call("once"), [gate, unwanted])
    gate.wait_reached()
    run.cancel()
    gate.release()
    assert (run.go_on(), effects.count(unwanted.arguments["key"])) == (["done"], 0)


@pytest.mark.parametrize("name", ["once", "plain", "deduplicated", "reconciled"])
def test_a_cancel_leaves_a_started_effect_uncertain_until_it_reports(bank, effects, name):
    run = bank.start(call(name, "hold"))
    effects.wait_for(run.key)
    run.cancel()
    [uncertain] = run.reaches("uncertain")
    assert uncertain.id in unknown_ids(bank.admin)
    effects.release(run.key)
    run.reaches("succeeded")
    assert (run.state, effects.count(run.key), len(run.go_on())) == ("cancelled", 1, 1)
    assert uncertain.id not in unknown_ids(bank.admin)


def test_a_cancel_stops_a_read_and_it_is_not_retried(bank, effects):
    run = bank.start([call("read", "hold"), CallTool("ping")])
    effects.wait_for(run.key)
    run.reaches("executing", "succeeded")
    run.cancel()
    stopped, real = run.go_on()
    assert "stopped" in stopped and real == "pong"
    assert (run.calls[0].state, effects.count(run.key)) == ("failed", 1)
