import os
from pathlib import Path

import pytest
from playwright.sync_api import expect

from agentruntime import Client
from tests.support.browser import MISSING, chromium, find_chromium, printed_link

PATIENCE_MS = 60_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """Before any server is started for nothing."""
    if not find_chromium():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(MISSING)


# Playwright keeps an event loop running in this thread, so it must be gone before any async test begins.
@pytest.fixture(scope="package")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="package")
def gates(tmp_path_factory):
    return tmp_path_factory.mktemp("gates")


@pytest.fixture(scope="package")
def server(browser, shared_server, gates):
    with shared_server(Path(__file__).with_name("app.py"), "--lease-seconds", "5", env={"GATES": str(gates)}) as server:
        yield server


@pytest.fixture(scope="package")
def client(server):
    with Client.from_env(url=server.url, token=server.developer_token) as client:
        yield client


@pytest.fixture(scope="package")
def admin(server):
    with Client.from_env(url=server.url, token=server.admin_token) as client:
        yield client


class Tab:
    """A page that remembers every address that it asked for, and every script error and breach of its policy."""

    def __init__(self, context, url):
        context.set_default_timeout(PATIENCE_MS)
        self.page, self.url, self.requested, self.problems = context.new_page(), url, [], []
        self.page.on("request", lambda request: self.requested.append(request.url))
        self.page.on("pageerror", lambda error: self.problems.append(error.stack))
        self.page.on("console", lambda line: "Content Security" in line.text and self.problems.append(line.text))

    def visit(self, path):
        self.page.goto(f"{self.url}/#{path}")
        self.page.locator("main:not([aria-busy]) > *").first.wait_for()
        return self.page

    def check(self):
        requested, problems, self.requested, self.problems = self.requested, self.problems, [], []
        assert problems == []
        assert [url for url in requested if not url.removeprefix("blob:").startswith(self.url + "/")] == []
        assert [url for url in requested if "ar_" in url or "code=" in url.partition("#")[0]] == []


@pytest.fixture(scope="package")
def signed_in(browser, server):
    tab = Tab(browser.new_context(), server.url)
    tab.page.goto(printed_link(server))
    tab.page.get_by_role("navigation", name="Main").wait_for()
    return tab


@pytest.fixture
def tab(signed_in):
    """Signed in by the link that `serve` printed."""
    yield signed_in
    signed_in.check()


@pytest.fixture
def stranger(browser, server):
    """Another browser, which nobody has signed in."""
    with browser.new_context() as context:
        tab = Tab(context, server.url)
        yield tab
        tab.check()
