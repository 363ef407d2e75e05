"""`serve --reload`."""

import pytest

from agentruntime import Client
from agentruntime.cluster.reload import sources
from tests.support.services import until

APP = """
from agentruntime import Agent, App, FunctionModel
from words import GREETING

app = App(agents=[Agent("greeter", model=FunctionModel(lambda messages: f"{GREETING} after {len(messages)}"))])
"""


@pytest.mark.timeout(400)
def test_new_code_takes_over_a_session_and_broken_code_does_not(shared_server, tmp_path):
    words = tmp_path / "words.py"
    words.write_text("GREETING = 'hello'")
    (tmp_path / "app.py").write_text(APP)
    with (
        shared_server(tmp_path / "app.py", "--reload") as server,
        Client.from_env(url=server.url, token=server.developer_token) as client,
    ):
        session = client.create_session("greeter").id
        assert client.ask(session, "hi").text == "hello after 1"

        words.write_text("GREETING = (")
        until(lambda: "SyntaxError" in server.log, timeout=120)
        assert client.inspect_session(session).session.state == "open"

        words.write_text("GREETING = 'good morning'")
        until(lambda: "Reloaded." in server.log, timeout=120)
        assert client.ask(session, "hi").text == "good morning after 3"
        assert server.log.count("#code=") == 1

        assert server.stop() == 0
        until(lambda: not server.processes(), timeout=60)


def test_only_the_apps_own_python_files_are_watched(tmp_path):
    for name in ("app.py", "tools/mail.py", ".venv/lib.py", "env/lib/site-packages/x.py", "notes.md", ".#app.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert set(sources(tmp_path)) == {tmp_path / "app.py", tmp_path / "tools/mail.py"}
