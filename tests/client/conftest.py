"""Each test that takes `connect` runs on both `Client` and `AsyncClient`."""

import pytest

from agentruntime import (
    AsyncClient,
    Client,
)
from tests.client.samples import build
from tests.scripted_server import (
    Script,
)


@pytest.fixture(params=[Client, AsyncClient])
def connect(request):
    def connect(*answers, **bounds):
        script = Script(*answers)
        return build(request.param, script, **bounds), script

    return connect
