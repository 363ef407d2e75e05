import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from agentruntime import Client
from tests.ecosystem.collector import Collector
from tests.ecosystem.provider_server import ProviderServer
from tests.support.manual import ROOT


@pytest.fixture(scope="package")
def provider():
    with ProviderServer() as server:
        yield server
        server.shutdown()


@pytest.fixture(scope="package")
def origin():
    """Where the pages in examples/ are served."""
    handler = partial(SimpleHTTPRequestHandler, directory=ROOT / "examples")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as pages:
        threading.Thread(target=pages.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{pages.server_port}"
        pages.shutdown()


@pytest.fixture(scope="package")
def collector():
    with Collector() as collector:
        yield collector
        collector.shutdown()


@pytest.fixture(scope="package")
def server(shared_server, model_server, provider, collector, effects, origin):
    env = effects.environment | {"TEST_MODEL_URL": model_server.url, "TEST_PROVIDER_URL": provider.url}
    env["OTEL_EXPORTER_OTLP_ENDPOINT"] = collector.url
    flags = ["--cors-origin", origin, "--session-actors", 1, "--lease-seconds", 5]
    with shared_server(Path(__file__).with_name("app.py"), *flags, env=env) as server:
        yield server


@pytest.fixture
def environment(server, monkeypatch):
    monkeypatch.setenv("AGENT_RUNTIME_URL", server.url)
    monkeypatch.setenv("AGENT_RUNTIME_TOKEN", server.developer_token)


@pytest.fixture
def client(environment):
    with Client.from_env() as client:
        yield client
