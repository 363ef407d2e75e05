"""Real servers on loopback. Tests get them from the fixtures of conftest.py."""

import os
import socket
import time
import uuid

import httpx
import psutil
import psycopg

from agentruntime.cluster.binaries import fetch
from agentruntime.cluster.children import Child
from agentruntime.cluster.embedded_postgres import PACKAGE as POSTGRES_PACKAGE
from agentruntime.cluster.embedded_postgres import EmbeddedPostgres
from agentruntime.cluster.ports import free_port

REDIS_PACKAGE = "redis-server"
MINIO_PACKAGE = "minio-server"
COMPOSE_PACKAGE = "docker-compose"
START_TIMEOUT_SECONDS = 60

_probe = httpx.Client(timeout=2, trust_env=False, headers={"Connection": "close"})


def until(condition, timeout=30):
    """Wait for `condition()` to give something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still {value!r} after {timeout} seconds: {condition}"
        time.sleep(0.02)
    return value


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def answers(url):
    try:
        return _probe.get(url).status_code == 200
    except httpx.TransportError:
        return False


def unique_name():
    return f"test{uuid.uuid4().hex[:12]}"


class Postgres(EmbeddedPostgres):
    def new_database(self):
        name = unique_name()
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"create database {name}")
        return self.url(name)

    def processes(self):
        postmaster = psutil.Process(self.child.pid)
        return [postmaster, *postmaster.children()]

    def pause(self):
        """Shut down until `restart`. URLs stay valid."""
        self.child.stop()

    def restart(self):
        self.start()
        self.wait_until_ready()


class Redis:
    def __init__(self, folder):
        self._folder, self._port, self._child = folder, free_port(), Child("redis", folder)
        self.url = f"redis://127.0.0.1:{self._port}"

    def start(self):
        flags = ["--bind", "127.0.0.1", "--port", str(self._port), "--dir", self._folder, "--save", ""]
        self._child.start([fetch(REDIS_PACKAGE) / "redis-server", *flags])
        self._child.wait_until(lambda: is_listening(self._port), START_TIMEOUT_SECONDS)

    def stop(self):
        self._child.stop()


class S3:
    """MinIO with one bucket. `url` is for --blob-url, and `environment` lets a process use it."""

    def __init__(self, folder, host="127.0.0.1"):
        self._folder, self._child = folder, Child("minio", folder)
        self.endpoint = f"http://{host}:{free_port()}"
        self.url = "s3://tests/blobs"
        self.environment = {
            "AWS_ACCESS_KEY_ID": "dummy-key",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        (folder / "data" / "tests").mkdir(parents=True)  # MinIO takes a folder for a bucket.

    def start(self):
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self._folder),
            "MINIO_ROOT_USER": self.environment["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": self.environment["AWS_SECRET_ACCESS_KEY"],
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
        }
        flags = ["--quiet", "--address", self.endpoint.removeprefix("http://")]
        self._child.start([fetch(MINIO_PACKAGE) / "minio", "server", *flags, self._folder / "data"], environment)
        self._child.wait_until(lambda: answers(f"{self.endpoint}/minio/health/cluster"), START_TIMEOUT_SECONDS)

    def stop(self):
        self._child.stop()


if __name__ == "__main__":
    for package in (POSTGRES_PACKAGE, REDIS_PACKAGE, MINIO_PACKAGE, COMPOSE_PACKAGE):
        print(fetch(package))
