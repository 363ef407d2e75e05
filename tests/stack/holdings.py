"""A subject for every route, and a body that each route takes."""

from agentruntime.contract import PolicyRule
from tests.stack.bank import call
from tests.stack.test_contract import AGENT, RULES, text
from tests.support.services import unique_name

RUN = {"threadId": "t", "runId": "r", "messages": [{"id": "m", "role": "user", "content": "Hello"}]}
BODIES = {
    "/ask": {"text": "Hello"},
    "/steer": {"text": "Hello"},
    "/inputs": text("Hello"),
    "/decide": {"decision": "approved"},
    "/budget": {"tokens": 10**9},
    "/budget/settle": {"tokens": 0},
    "{operation_id}/settle": {"disposition": "succeeded"},
    "{agent_id}/revisions": AGENT,
    "{policy_name}/revisions": {"expected_revision": 1, "rules": RULES},
    "/admin/agents": AGENT | {"name": "mine"},
    "/admin/policies": {"name": "mine", "rules": RULES},
    "/admin/tokens": {"principal": "me"},
    "/ag-ui/{agent}": RUN,
    "/chat/completions": {"model": "parrot", "messages": RUN["messages"]},
    "/v1/sessions": {"agent": "parrot"},
}
"""By the end of the path. A body that is not valid is refused before its subject is looked up, and proves nothing."""


def body_for(path):
    return next((body for ending, body in BODIES.items() if path.endswith(ending)), {})


class Holdings:
    """One of everything, which belongs to `ada` or to her tenant, with a Turn that waits for her."""

    def __init__(self, bank):
        self.admin, self.ada = admin, ada = bank.tenant()
        self.name = name = unique_name()
        agent = admin.create_agent(name, **AGENT)
        admin.create_policy(name, [PolicyRule("t", "denied")])
        self.run = run = bank.start([call("once", "raise"), call("guarded")], client=ada)
        unknown, waiting = run.reaches("uncertain", "awaiting_approval")
        self.private = {
            "session_id": run.session,
            "turn_id": run.turn,
            "operation_id": unknown.id,
            "approval_id": waiting.approval.id,
            "artifact_id": ada.upload_artifact(b"notes", idempotency_key=name).id,
            "token_id": admin.create_token("spare").id,
        }
        self.shared = {"agent_id": agent.id, "revision_id": agent.revision_id, "policy_name": name, "agent": name}
        self.parameters = self.private | self.shared | {"revision": "1", "name": name}

    def snapshot(self):
        admin, ada = self.admin, self.ada
        return (
            ada.inspect_session(self.run.session),
            ada.list_sessions(),
            ada.read_artifact(self.private["artifact_id"]),
            admin.list_agents(),
            admin.list_policies(),
            admin.list_tokens(),
        )

    def request(self, client, method, path, **options):
        body = body_for(path) if method == "POST" else None
        return client.http.request(method, path.format(**self.parameters), json=body, **options)
