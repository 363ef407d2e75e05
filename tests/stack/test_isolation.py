"""Every route that the server lists, tried by those whom its subject does not belong to."""

import re

import pytest

from tests.stack.holdings import RUN, Holdings

TENANTS_OWN = ("/v1/agents", "/v1/models", "/v1/models/{name}", "/v1/ag-ui/{agent}")
ADMINS_MAY = ("/budget", "/budget/settle", "/v1/operations/{operation_id}", "{operation_id}/settle")


@pytest.fixture(scope="module")
def holdings(bank):
    return Holdings(bank)


@pytest.fixture(scope="module")
def routes(bank):
    paths = bank.admin.http.get("/openapi.json").json()["paths"]
    found = [(method.upper(), path) for path in paths for method in paths[path] if path.startswith("/v1/")]
    assert len(found) > 21
    return found


def test_every_route_needs_a_token(holdings, routes):
    for method, path in routes:
        for authorization in ("", "Bearer ar_unknown"):
            response = holdings.request(holdings.ada, method, path, headers={"Authorization": authorization})
            assert response.status_code == 401, (method, path)


@pytest.mark.parametrize("who", ["neighbour", "admin", "foreign namesake", "foreign admin"])
def test_nobody_else_gets_anything_from_any_route(bank, holdings, routes, who):
    foreign_admin, namesake = bank.tenant()
    neighbour = bank.person("eve", "supervisor", "developer", tenant=holdings.ada.me().tenant)
    people = {"neighbour": neighbour, "admin": holdings.admin, "foreign namesake": namesake}
    client = people.get(who, foreign_admin)
    before, same_tenant = holdings.snapshot(), client in (neighbour, holdings.admin)
    for method, path in routes:
        for_admins = path.startswith("/v1/admin/")
        if (same_tenant and path in TENANTS_OWN) or (
            client is holdings.admin and (for_admins or path.endswith((*ADMINS_MAY, "/operations", "/inbox")))
        ):
            continue
        response = holdings.request(client, method, path)
        if re.search(r"{\w+}", path) or (for_admins and client is not foreign_admin):
            assert response.status_code == 404, (method, path, response.text)
        for value in (*holdings.private.values(), *holdings.shared.values()):
            assert value not in response.text, (method, path)

    session, revision = holdings.run.session, holdings.shared["revision_id"]
    assert client.list_approvals(session_id=session).approvals == []
    assert client is holdings.admin or client.list_inbox(session_id=session).items == []
    assert client.http.get("/v1/idempotency", headers={"Idempotency-Key": holdings.name}).status_code == 404
    assert client.http.post("/v1/ag-ui/bank", json=RUN | {"threadId": session}).headers.get("X-Session-ID") != session
    named_in_bodies = [
        ("/v1/sessions", {"agent": holdings.name}),
        ("/v1/sessions", {"agent_revision_id": revision}),
        ("/v1/chat/completions", {"model": holdings.name, "messages": [{"role": "user", "content": "Hello"}]}),
    ]
    for path, body in () if same_tenant else named_in_bodies:
        assert client.http.post(path, json=body).status_code == 404
    assert holdings.snapshot() == before


def test_the_same_requests_find_their_subject_for_its_owner(holdings, routes):
    """Or the refusals above could be those of a mistaken path."""
    for method, path in routes:
        if method == "GET" and not path.endswith(("/stream", "{name}", "/idempotency")):
            client = holdings.admin if path.startswith("/v1/admin/") else holdings.ada
            assert holdings.request(client, method, path).is_success, path
