"""Driving tests/apps/bank.py: its people, and Turns whose model follows a script."""

from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import psycopg

from agentruntime import Client
from tests.stack.wire import Checked
from tests.support.model_server import CallTool
from tests.support.services import unique_name, until

APP = Path(__file__).parents[1] / "apps" / "bank.py"
API_KEY = "sk-not-for-callers-0123456789"
PATIENCE_SECONDS = 90


def environment(model_server, effects):
    return effects.environment | {"OPENAI_BASE_URL": model_server.url, "OPENAI_API_KEY": API_KEY}


def eventually(condition):
    return until(condition, PATIENCE_SECONDS)


def call(name, how="return", key=None):
    return CallTool(name, {"key": key or unique_name(), "how": how})


def recite(request):
    """The scripted model's last word: the results that it was given, or else what the user said."""
    return " | ".join(request.results) or f"echo: {request.user_texts[-1]}"


@contextmanager
def frozen(processes):
    assert processes
    for process in processes:
        process.suspend()
    try:
        yield processes
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


class Bank(ExitStack):
    """A running server's users. Each client also has `http`, for raw requests with the same token."""

    def __init__(self, server, model_server):
        super().__init__()
        self.server, self.models, self.transport = server, model_server, self.enter_context(Checked())
        self.admin, self.developer = self.client(server.admin_token), self.client(server.developer_token)

    def client(self, token):
        client = Client.from_env(url=self.server.url, token=token, transport=self.transport)
        client.token, headers = token, {"Authorization": f"Bearer {token}"}
        client.http = httpx.Client(
            base_url=self.server.url, headers=headers, transport=self.transport, timeout=PATIENCE_SECONDS
        )
        return client

    def database(self):
        flags = self.server.flags
        if "--database-url" in flags:
            return psycopg.connect(flags[flags.index("--database-url") + 1])
        return psycopg.connect(user="postgres", host=str((self.server.data_dir / "postgres.scratch").resolve()))

    def person(self, principal=None, *roles, tenant=None):
        return self.client(self.admin.create_token(principal or unique_name(), roles=roles, tenant=tenant).token)

    def tenant(self):
        """The admin of a new tenant, and one of its users."""
        name = unique_name()
        return self.person("boss", "admin", tenant=name), self.person("ada", "developer", tenant=name)

    def start(self, *replies, client=None, agent="bank", text="", context=None):
        """Start a Turn whose model gives these replies, and after them recites."""
        return Run(client or self.developer, self.models.script(*replies, recite), agent, text, context)


class Run:
    def __init__(self, client, script, agent, text, context):
        self.client, self.script = client, script
        self.session = client.create_session(agent).id
        self.turn = client.send_input(self.session, script.key + text, context=context).turn.id

    @property
    def key(self):
        """That of the first call in the script."""
        first = self.script.replies[0]
        return (first[0] if isinstance(first, list) else first).arguments["key"]

    @property
    def state(self):
        return self.client.inspect_turn(self.session, self.turn).state

    @property
    def calls(self):
        return self.client.inspect_tool_calls(self.session, self.turn).calls

    @property
    def events(self):
        events = self.client.list_events(self.session, limit=1000).events
        assert [event.sequence for event in events] == list(range(1, len(events) + 1))
        return [event.kind for event in events]

    def operations(self, kind="tool"):
        return [each for each in self.client.timeline(self.session, self.turn).operations if each.kind == kind]

    def _reply_when(self, is_wanted, turn=None):
        def reply():
            found = self.client.reply(self.session, turn or self.turn, wait=10)
            return (found.done or is_wanted(found)) and found

        return eventually(reply)

    def finish(self, turn=None):
        reply = self._reply_when(lambda reply: False, turn)
        assert not self.script.refusals
        return reply

    def needs(self, need):
        reply = self._reply_when(lambda reply: reply.needs == need)
        assert reply.needs == need, reply.explanation
        return reply

    def approval(self):
        [approval] = self.needs("approval").approvals
        return approval

    def reaches(self, *states):
        """Wait until its tool calls are in these states, and return them."""
        return eventually(lambda: tuple(each.state for each in self.calls) == states and self.calls)

    def cancel(self):
        assert self.client.cancel_turn(self.session, self.turn).state == "cancelled"

    def go_on(self):
        """Have one more Turn, and return the tool results that the strict model saw in its history."""
        assert self.finish(self.client.send_input(self.session, "And now?").turn.id).text.endswith("And now?")
        return [message["content"] for message in self.script.requests[-1].messages if message["role"] == "tool"]
