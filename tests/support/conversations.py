"""Serving and calling tests/apps/conversations.py."""

from pathlib import Path

import httpx
import psycopg

from agentruntime import Client
from agentruntime.client import Bounds
from agentruntime.kernel import ids

APPS = Path(__file__).parents[1] / "apps"
TOKENS = {"AGENT_RUNTIME_ADMIN_TOKEN": "admin-" + "a" * 32, "AGENT_RUNTIME_DEVELOPER_TOKEN": "developer-" + "d" * 32}


def environment(model_server, effects):
    return effects.environment | TOKENS | {"OPENAI_BASE_URL": model_server.url, "OPENAI_API_KEY": "unused"}


def connect(server, token=None):
    return Client.from_env(url=server.url, token=token or server.developer_token, bounds=Bounds(read_seconds=90))


def plain_http(server):
    headers = {"Authorization": f"Bearer {server.developer_token}"}
    return httpx.Client(base_url=server.url, headers=headers, timeout=90, trust_env=False)


def start(client, agent, text, budget=None, context=None):
    """A new Session with a Turn under way: the ID of each."""
    session = client.create_session(agent, budget=budget).id
    return session, client.send_input(session, text, context=context).turn.id


def kinds(client, session):
    return [event.kind for event in client.list_events(session, limit=1000).events]


def children(client, session, turn):
    return [each.child_session_id for each in client.timeline(session, turn).operations if each.child_session_id]


def query(server, statement, session):
    """`%s` in the statement is the Session's key."""
    url = server.flags[server.flags.index("--database-url") + 1]
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, (ids.key_of("sess", session),))
        return cursor.fetchall() if cursor.description else None
