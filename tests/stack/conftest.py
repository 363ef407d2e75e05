import pytest

from tests.stack.bank import APP, Bank, environment
from tests.support.conversations import connect
from tests.support.services import unique_name


@pytest.fixture(scope="package")
def bank(shared_server, model_server, effects):
    """One server for every test that leaves it as it found it."""
    with shared_server(APP, env=environment(model_server, effects)) as server, Bank(server, model_server) as bank:
        yield bank


@pytest.fixture
def client(server):
    """The developer, on the module's own `server`."""
    with connect(server) as client:
        yield client


@pytest.fixture
def admin(server):
    with connect(server, server.admin_token) as client:
        yield client


@pytest.fixture
def key():
    return unique_name()
