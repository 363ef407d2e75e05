import pytest

from tests.stack.bank import APP, Bank, environment


@pytest.fixture(scope="package")
def bank(shared_server, model_server, effects):
    """One server for every test that leaves it as it found it."""
    with shared_server(APP, env=environment(model_server, effects)) as server, Bank(server, model_server) as bank:
        yield bank
