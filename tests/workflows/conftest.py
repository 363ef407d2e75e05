"""A test that takes `start` runs twice on the real kernel: with its coroutine cached, and with none kept."""

import pytest

from agentruntime import (
    App,
)
from agentruntime.testing import LocalRuntime
from tests.workflows.cast import START


@pytest.fixture
def effects():
    return []


@pytest.fixture(params=["cached", "forgetful"])
def start(request, effects):
    runtimes = []

    def start(flow):
        app, forgetful = App(workflows=[flow]), request.param == "forgetful"
        runtimes.append(LocalRuntime(app, deps=effects, now=START, forgetful=forgetful))
        return runtimes[-1]

    yield start
    for runtime in runtimes:
        runtime.close()
