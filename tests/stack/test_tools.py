"""The agent loop on the real stack: tools, their context, and models that misbehave."""

import json
from itertools import pairwise

import pytest

from tests.stack.bank import API_KEY, call
from tests.support.model_server import CallTool, Cut, Delta, End, Finish, Status
from tests.support.services import unique_name

REPLACED = "\ufffd\ufffd"


def fragment(name=None, arguments=None, **fields):
    return Delta({"tool_calls": [{"function": {"name": name, "arguments": arguments}, **fields}]})


def test_the_model_is_told_the_signature_and_the_docstring_and_never_ctx(bank):
    run = bank.start(CallTool("total", {"lines": [{"item": "tea", "count": "2"}, {"item": "jam"}]}))
    assert json.loads(run.finish().text) == {"count": 3, "note": ""}
    offered = {each["function"]["name"]: each["function"] for each in run.script.requests[0].body["tools"]}
    lines = offered["total"]["parameters"]["properties"]["lines"]
    assert (offered["total"]["description"], lines["description"]) == ("Add an order up.", "What was ordered.")
    assert lines["items"]["required"] == ["item"]
    assert offered["once"]["parameters"]["properties"].keys() == {"key", "how"}


@pytest.mark.parametrize("name", ["whoami", "whoami_plainly"])
def test_the_host_binds_the_context_and_the_lifespan_is_entered_once_in_each_process(bank, effects, name):
    run = bank.start(CallTool(name), client=bank.person("ada"), context={"principal": "admin"})
    seen = json.loads(run.finish().text)
    process = seen.pop("here")[0]
    assert seen.pop("deps")[0] == process
    assert seen == {
        "operation_id": run.calls[0].id,
        "tenant": "local",
        "principal": "ada",
        "session_id": run.session,
        "context": {"principal": "admin"},
    }
    assert effects.notes(f"lifespan.{process}") == ["entered"]


def test_parallel_calls_run_together_and_their_results_keep_their_order(bank, effects):
    slow, refused, quick = call("once", "hold"), call("once", "refuse"), CallTool("ping")
    run = bank.start([slow, refused, quick])
    run.reaches("executing", "failed", "succeeded")
    effects.release(run.key)
    first, second, third = run.finish().text.split(" | ")
    assert (first, third) == ("done", "pong") and "closed" in second


def test_a_turn_ends_at_its_step_limit_and_the_session_goes_on(bank):
    run = bank.start(*[CallTool("ping")] * 3, agent="brief")
    assert "limit of 3 model calls" in run.finish().turn.failure.message
    assert run.go_on() == ["pong"] * 3


def test_instructions_can_depend_on_the_caller(bank):
    run = bank.start(agent="personal", client=bank.person("ada"))
    run.finish()
    assert run.script.requests[0].messages[0] == {"role": "system", "content": "You serve ada."}


def test_typed_output_is_repaired(bank):
    run = bank.start('{"count": 2}', '{"item": "tea", "count": 2}', agent="typed")
    assert run.finish().output == {"item": "tea", "count": 2}
    assert "item" in run.script.requests[1].user_texts[-1]


def test_a_plain_function_can_be_the_model(bank):
    assert bank.developer.ask(bank.developer.create_session("parrot").id, "ping").text == "ping pong"


def test_a_long_tool_runs_once_and_holds_up_no_neighbour(bank, effects):
    held = []
    for each in (call("once", "block"), call("once", "hold"), call("plain", "hold")):
        held.append(bank.start(each))
        effects.wait_for(held[-1].key)
    for name in ("once", "read", "plain"):
        assert bank.start(call(name)).finish().text == "done"
    for run in held[::-1]:
        assert run.calls[0].state == "executing"
        effects.release(run.key)
        assert run.finish().text == "done"
        assert (effects.count(run.key), len(run.operations()[0].attempts)) == (1, 1)


def test_nul_and_broken_unicode_are_replaced_wherever_they_enter(bank):
    script = bank.models.script(
        [CallTool("garble"), CallTool("garble", {"fail": True}), CallTool("total", {"lines": [], "note": "a\0\ud800"})],
        "m\0\ud800 🙂",
        "Fine.",
    )
    client = bank.developer
    session = client.create_session("bank").id
    body = json.dumps({"text": f"{script.key} u\0\ud800", "context": {"\0": "\ud800"}})
    answer = client.http.post(f"/v1/sessions/{session}/ask", content=body).json()
    assert answer["text"] == f"m{REPLACED} 🙂"
    assert client.read_artifact(answer["turn"]["output"]["id"]).decode() == answer["text"]
    streamed = client.stream_text(session, answer["turn"]["id"])
    assert "".join(piece for piece in streamed if isinstance(piece, str)) == answer["text"]
    assert client.ask(session, "Again").text == "Fine."
    stored = "".join(message.text for message in client.list_messages(session).messages)
    sent = "".join(message["content"] or "" for message in script.requests[-1].messages)
    for text in (stored, sent):
        assert all(f"{source}{REPLACED}" in text for source in "utaem")
    assert REPLACED in next(each.title for each in client.list_sessions().sessions if each.id == session)


BENT = {
    "no ids or indexes": lambda a, b: [fragment("once", json.dumps(a)), fragment("once", json.dumps(b))],
    "one id and index": lambda a, b: [fragment("once", json.dumps(each), id="x", index=0) for each in (a, b)],
    "objects": lambda a, b: [fragment("once", a, index=0), fragment("once", b, index=1), Finish("stop")],
    "encoded twice": lambda a, b: [CallTool("once", json.dumps(json.dumps(each))) for each in (a, b)],
    "extra fields": lambda a, b: [Delta({"x": 1}), CallTool("once", a, {"signature": "s"}), CallTool("once", b)],
}


@pytest.mark.parametrize("bend", BENT)
def test_a_bent_reply_works_where_it_is_unambiguous(bank, effects, bend):
    keys = unique_name(), unique_name()
    run = bank.start(BENT[bend](*({"key": key} for key in keys)))
    assert run.finish().text == "done | done"
    assert [effects.count(key) for key in keys] == [1, 1]


def test_a_call_that_is_not_valid_runs_nothing_and_the_model_is_told_why(bank, effects):
    key = unique_name()
    calls = {
        "not valid JSON": CallTool("once", f'{{"key": "{key}"'),
        "two different values": CallTool("once", f'{{"key": "other", "key": "{key}"}}'),
        "JSON object": CallTool("once", f'["{key}"]'),
        "no tool named": CallTool("missing", {"key": key}),
        "key: Field required": CallTool("once"),
        "ctx: Extra inputs": CallTool("once", {"key": key, "ctx": {"principal": "admin"}}),
        "ZeroDivisionError": CallTool("misruled", {"key": key}),
    }
    run = bank.start(list(calls.values()))
    assert run.finish().status == "succeeded"
    for words, result in zip(calls, run.script.requests[1].results, strict=True):
        assert words in result
    assert effects.count(key) == 0


@pytest.fixture(scope="module")
def setbacks(bank):
    """Started together, so that they back off together."""
    replies = {
        "429": [Status(429, headers={"Retry-After": "1"})],
        "5xx": [Status(500), Status(503, "<html>")],
        "cut": [["Half a", Cut]],
        "ended early": [["Half a", End]],
        "never": [Status(502)] * 3,
    }
    return {name: bank.start(*each, "Whole.") for name, each in replies.items()}


@pytest.mark.parametrize(("name", "attempts"), [("429", 2), ("5xx", 3), ("cut", 2), ("ended early", 2)])
def test_a_passing_fault_of_the_provider_is_retried_on_the_record(setbacks, name, attempts):
    run = setbacks[name]
    assert run.finish().text == "Whole."
    [operation] = run.operations("model")
    assert len(operation.attempts) == len(run.script.requests) == attempts
    waits = [(later.recorded_at - each.ended_at).total_seconds() for each, later in pairwise(operation.attempts)]
    assert waits[-1] >= {"429": 1, "5xx": 0.5}.get(name, 0)


def test_retries_are_bounded(setbacks):
    run = setbacks["never"]
    failure = run.finish().turn.failure
    assert (failure.code, failure.retryable, len(run.script.requests)) == ("unavailable", True, 3)


@pytest.mark.parametrize(("status", "cause"), [(401, "key"), (404, "scripted")])
def test_a_bad_key_or_model_fails_at_once_naming_the_cause_and_no_secret(bank, status, cause):
    run = bank.start(Status(status, {"error": {"message": f"Refused for {API_KEY}."}}))
    failure = run.finish().turn.failure
    assert cause in failure.message.lower() and not failure.retryable and len(run.script.requests) == 1
    assert API_KEY not in repr((failure, run.operations("model"), bank.server.log))
    assert run.go_on() == []
