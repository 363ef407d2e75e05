"""Servers that the whole run shares. A test that stops one starts it again before it ends."""

import os

import pytest

from agentruntime.cluster.embedded_ray import EmbeddedRay
from tests.support.effects import Effects
from tests.support.model_server import ModelServer
from tests.support.server import Server
from tests.support.services import S3, Postgres, Redis

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# A worker that a test kills while it starts holds one of Ray's start-up slots for a minute, and there is one a core.
os.environ["RAY_worker_maximum_startup_concurrency"] = "64"  # noqa: SIM112


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    server = Postgres(tmp_path_factory.mktemp("postgres"))
    server.restart()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    server = Redis(tmp_path_factory.mktemp("redis"))
    server.start()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    server = S3(tmp_path_factory.mktemp("s3"))
    server.start()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def ray_cluster(tmp_path_factory):
    """A process that joins it needs its `environment`, from before it imports Ray."""
    cluster = EmbeddedRay(tmp_path_factory.mktemp("ray"))
    cluster.start()
    cluster.wait_until_ready()
    yield cluster
    cluster.stop()


@pytest.fixture(scope="session")
def shared_server(ray_cluster, postgres, s3):
    """`with shared_server(app, *flags, env=...) as server:` serves on the shared Ray and S3, and a new database."""

    def make(app_path, *flags, env=None, database_url=None):
        storage = ["--database-url", database_url or postgres.new_database(), "--blob-url", s3.url]
        return Server(app_path, *storage, *flags, env=s3.environment | (env or {}), cluster=ray_cluster)

    return make


@pytest.fixture(scope="session")
def model_server():
    with ModelServer() as server:
        yield server


@pytest.fixture(scope="session")
def effects(tmp_path_factory):
    """Serve an app that uses them with `env=effects.environment`."""
    return Effects(tmp_path_factory.mktemp("effects"))
