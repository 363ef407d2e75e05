import pytest

from tests.ecosystem.provider_server import ProviderServer


@pytest.fixture(scope="package")
def provider():
    with ProviderServer() as server:
        yield server
        server.shutdown()
