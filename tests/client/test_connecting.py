"""Where a client finds its URL and token, and what importing it loads."""

import subprocess
import sys

import pytest

from agentruntime import (
    Client,
    NotConfigured,
)
from tests.scripted_server import (
    Script,
    answer,
)


def test_from_env_prefers_variables_to_files(tmp_path, monkeypatch):
    def used(**options):
        script = Script(answer({"agents": []}))
        Client.from_env(transport=script, **options).list_agents()
        return str(script.requests[0].url), script.requests[0].headers["Authorization"].removeprefix("Bearer ")

    for name in ("URL", "TOKEN", "ADMIN_TOKEN", "DEVELOPER_TOKEN"):
        monkeypatch.delenv(f"AGENT_RUNTIME_{name}", raising=False)
    monkeypatch.setenv("AGENT_RUNTIME_DATA_DIR", str(tmp_path))
    with pytest.raises(NotConfigured, match="agentruntime serve"):
        used()
    (tmp_path / "developer.token").write_bytes("filed\r\n".encode("utf-8-sig"))
    (tmp_path / "admin.token").write_text("boss\n")
    assert used() == ("http://127.0.0.1:8088/v1/agents", "filed")
    (tmp_path / "url").write_text("http://127.0.0.1:2/\n")
    monkeypatch.setenv("AGENT_RUNTIME_DEVELOPER_TOKEN", "developer")
    assert (used(), used(admin=True)[1]) == (("http://127.0.0.1:2/v1/agents", "developer"), "boss")
    monkeypatch.setenv("AGENT_RUNTIME_URL", "http://127.0.0.1:3/under")
    monkeypatch.setenv("AGENT_RUNTIME_TOKEN", "mine\n")
    assert used(admin=True) == ("http://127.0.0.1:3/under/v1/agents", "mine")


@pytest.mark.parametrize(
    "options",
    [
        {"url": "localhost:8088"},
        {"url": "http://me:hunter2@localhost"},
        {"url": "http://localhost:99999"},
        {"token": "hunter2 x"},
        {"token": ""},
    ],
)
def test_an_unusable_url_or_token_is_refused_without_being_shown(options):
    with pytest.raises(NotConfigured) as caught:
        Client.from_env(**{"url": "http://localhost", "token": "t"} | options)
    assert "hunter2" not in str(caught.value)


def test_importing_the_client_loads_no_server_or_provider_code():
    program = (
        "import sys, agentruntime; assert 'httpx' not in sys.modules;"
        "agentruntime.AsyncClient.from_env(url='http://127.0.0.1:1', token='t'); print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    heavy = "ray psycopg redis s3fs botocore fastapi starlette pydantic pydantic_ai openai anthropic aiohttp"
    assert "agentruntime.client" in loaded
    assert not loaded & {*heavy.split(), "agentruntime.kernel", "agentruntime.executors", "agentruntime.store"}


def test_a_token_file_that_was_saved_as_utf16_is_refused_with_its_cause(tmp_path, monkeypatch):
    for name in ("TOKEN", "DEVELOPER_TOKEN"):
        monkeypatch.delenv(f"AGENT_RUNTIME_{name}", raising=False)
    (tmp_path / "developer.token").write_text("secret", "utf-16")
    with pytest.raises(NotConfigured, match="save it as UTF-8"):
        Client.from_env(data_dir=tmp_path)
