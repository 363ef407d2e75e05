"""schemathesis, on the server's own OpenAPI document: nothing answers 500, and nothing answers outside its schema.

FUZZ_EXAMPLES=100 looks further.
"""

import os
from collections import defaultdict

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis import GenerationMode
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance

from tests.stack.bank import call

SEEDED = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 5)),
    derandomize=True,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
STREAMS = ("/v1/sessions/{session_id}/stream",)
HELLO = {"id": "1", "role": "user", "content": "Hello"}
NEEDED = {
    "ask": {"text": "Hello"},
    "steer": {"text": "Hello"},
    "completions": {"model": "parrot", "messages": [HELLO]},
    "{agent}": {"threadId": "t", "runId": "r", "messages": [HELLO], "tools": [], "context": []},
}
"""What a body must have to get past rules that the schema cannot state, by the end of the path."""
CHECKS = [schemathesis.checks.not_a_server_error, content_type_conformance, response_schema_conformance]


@pytest.fixture(scope="module")
def subjects(bank):
    """An admin in a tenant of its own, and one of everything that a route can name."""
    admin, _ = bank.tenant()
    run = bank.start([call("guarded"), call("once", "raise")], client=admin)
    run.reaches("awaiting_approval", "uncertain")
    [approval], [unknown] = admin.list_approvals().approvals, admin.http.get("/v1/operations").json()["operations"]
    agent = admin.http.post("/v1/admin/agents", json={"name": "a", "model_profile": "balanced", "instructions": "Hi."})
    admin.http.post("/v1/admin/policies", json={"name": "a", "rules": [{"tool_name": "t", "decision": "denied"}]})
    return admin, {
        "session_id": run.session,
        "turn_id": run.turn,
        "approval_id": approval.id,
        "operation_id": unknown["id"],
        "agent_id": agent.json()["id"],
        "revision_id": agent.json()["revision_id"],
        "agent_revision_id": agent.json()["revision_id"],
        "artifact_id": admin.upload_artifact(b"words", "text/plain").id,
        "token_id": admin.create_token("spare").id,
        "policy_name": "a",
        "revision": 1,
        "expected_revision": 1,
        "agent": "parrot",
        "name": "parrot",
        "model_profile": "balanced",
    }


def least_destructive_first(operation):
    ends = operation.path.endswith(("/cancel", "/close"))
    return ["get", "post", "delete"].index(operation.method.lower()), ends, "/turns/" not in operation.path


def test_every_route_answers_generated_requests_as_it_says(bank, subjects):
    admin, real = subjects
    schema = schemathesis.openapi.from_dict(admin.http.get("/openapi.json").json())
    operations = [each.ok() for each in schema.get_all_operations()]
    statuses, failures = defaultdict(set), {}

    def send(case, realistic):
        if realistic or case.path in STREAMS:
            for values in (case.path_parameters, case.body):
                if isinstance(values, dict):
                    values.update({name: real[name] for name in values.keys() & real.keys()})
        if realistic and isinstance(case.body, dict):
            case.body |= NEEDED.get(case.path.rpartition("/")[2], {})
        if case.path in STREAMS:
            case.path_parameters["session_id"] = ended
        if case.path.endswith(("/ask", "/reply")):
            case.query = {**(case.query if isinstance(case.query, dict) else {}), "wait": 0}
        response = case.call(bank.server.url, headers={"Authorization": f"Bearer {admin.token}"}, timeout=90)
        statuses[case.operation.label].add(response.status_code)
        try:
            case.validate_response(response, checks=CHECKS)
        except BaseExceptionGroup as group:
            failures[case.operation.label] = group

    ended = admin.cancel_session(admin.create_session("parrot").id).id
    for operation in sorted(operations, key=least_destructive_first):
        for mode in GenerationMode if operation.path.startswith("/v1/") else [GenerationMode.POSITIVE]:

            @SEEDED
            @given(operation.as_strategy(generation_mode=mode))
            def attempt(case):
                send(case, realistic=False)
                send(case, realistic=True)

            attempt()
    assert not failures, "\n\n".join(f"{label}: {failure}" for label, failure in failures.items())
    assert sum(min(seen) < 300 for seen in statuses.values()) > 0.7 * len(operations)
