"""schemathesis, on the server's own OpenAPI document: nothing answers 500, and nothing answers outside its schema.

FUZZ_EXAMPLES=100 looks further.
"""

import os
import re

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis import GenerationMode
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance

from agentruntime import Budget
from tests.stack.bank import call
from tests.stack.holdings import Holdings, body_for
from tests.stack.test_contract import AGENT
from tests.support.model_server import Finish

SEEDED = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 5)),
    derandomize=True,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
STREAM = "/v1/sessions/{session_id}/stream"
PARTLY_STATED = ("/ask", "/steer", "/chat/completions", "/ag-ui/{agent}")
"""Their bodies have rules that the schema cannot state."""
CHECKS = [schemathesis.checks.not_a_server_error, content_type_conformance, response_schema_conformance]


@pytest.fixture(scope="module")
def operations(bank):
    schema = schemathesis.openapi.from_dict(bank.admin.http.get("/openapi.json").json())
    return sorted((each.ok() for each in schema.get_all_operations()), key=least_destructive_first)


@pytest.fixture
def holdings(bank):
    """Its `owner` is its Sessions' owner and an admin too, so that one token reaches every subject."""
    holdings = Holdings(bank)
    holdings.owner = owner = bank.person("ada", "admin", tenant=holdings.ada.me().tenant)
    holdings.ended = owner.cancel_session(owner.create_session("parrot").id).id
    return holdings


def status_of(case, client):
    """Raises unless the answer is as the document says."""
    if case.path.endswith(("/ask", "/reply")):
        case.query = {**(case.query if isinstance(case.query, dict) else {}), "wait": 0}
    response = case.call(client.base_url, headers={"Authorization": f"Bearer {client.token}"}, timeout=90)
    case.validate_response(response, checks=CHECKS)
    return response.status_code


def least_destructive_first(operation):
    ends = operation.path.endswith(("/cancel", "/close"))
    return ["get", "post", "delete"].index(operation.method.lower()), ends, "/turns/" not in operation.path


def particulars(bank, holdings):
    """By the end of the path: what takes the place of the holdings' own subjects, for a route to succeed."""
    owner = holdings.owner

    def new(agent, **options):
        return owner.create_session(agent, **options).id

    outdated, workflow = new(holdings.name), new("tally")
    owner.revise_agent(holdings.shared["agent_id"], **AGENT)
    unmetered = bank.start(["No usage.", Finish(usage=False)], client=owner)
    unmetered.finish()
    busy = bank.start(call("guarded"), client=owner)
    busy.approval()
    return {
        "/stream": {"session_id": holdings.ended},
        "/upgrade": {"session_id": outdated},
        "/budget": {"session_id": new("bank", budget=Budget(tokens=10))},
        "/budget/settle": {"session_id": unmetered.session},
        "/signals/{name}": {"session_id": workflow, "name": "add"},
        "/views/{name}": {"session_id": workflow, "name": "kept"},
        "{session_id}/cancel": {"session_id": new("parrot")},
        "{turn_id}/cancel": {"session_id": busy.session, "turn_id": busy.turn},
        "/steer": {"session_id": busy.session, "turn_id": busy.turn},
    }


def test_every_route_succeeds_as_it_says(bank, holdings, operations):
    subjects, refused = particulars(bank, holdings), {}
    for operation in operations:
        path, method = operation.path, operation.method.upper()
        named = holdings.parameters | next((each for ending, each in subjects.items() if path.endswith(ending)), {})
        case = operation.Case(path_parameters={name: named[name] for name in re.findall(r"{(\w+)}", path)})
        if path == "/v1/idempotency":
            case.headers = {"Idempotency-Key": holdings.name}
        elif path == "/v1/artifacts":
            case.body, case.media_type = b"words", "application/octet-stream"
        elif method == "POST" and operation.body:
            case.body, case.media_type = "more" if "/signals/" in path else body_for(path), "application/json"
        if (status := status_of(case, bank.admin if path.endswith("/sign-in-codes") else holdings.owner)) >= 300:
            refused[operation.label] = status
    assert refused == {}


def test_every_route_answers_generated_requests_as_it_says(holdings, operations):
    revision = holdings.shared["revision_id"]
    real = holdings.parameters | {"agent_revision_id": revision, "expected_revision": 1, "model_profile": "balanced"}
    failures = {}

    def send(case, realistic):
        for values in (case.path_parameters, case.body) if realistic else ():
            if isinstance(values, dict):
                values.update({name: real[name] for name in values.keys() & real.keys()})
        if realistic and isinstance(case.body, dict) and case.path.endswith(PARTLY_STATED):
            case.body |= body_for(case.path)
        if case.path == STREAM:
            case.path_parameters["session_id"] = holdings.ended
        try:
            status_of(case, holdings.owner)
        except BaseExceptionGroup as group:
            failures[case.operation.label] = group

    for operation in operations:
        for mode in GenerationMode if operation.path.startswith("/v1/") else [GenerationMode.POSITIVE]:

            @SEEDED
            @given(operation.as_strategy(generation_mode=mode))
            def attempt(case):
                send(case, realistic=False)
                send(case, realistic=True)

            attempt()
    assert not failures, "\n\n".join(f"{label}: {failure}" for label, failure in failures.items())
