"""A Ray cluster of several nodes on loopback, started with the commands and settings of the deployment files."""

import os
import re
import shlex
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg
import yaml

from agentruntime.cluster import children
from tests.support.server import clean_environment, title
from tests.support.services import answers, free_port, is_listening, unique_name, until

DEPLOY = Path(__file__).resolve().parents[2] / "cluster" / "deploy"
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
IMAGE_ENVIRONMENT = dict(re.findall(r"^ENV (RAY_\w+)=(.*)$", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE))
TOKENS = {"AGENT_RUNTIME_ADMIN_TOKEN": "admin-token", "AGENT_RUNTIME_DEVELOPER_TOKEN": "developer-token"}
START_SECONDS = 180

# What each container would have to itself.
SHARING_A_MACHINE = (
    "--min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0 --object-store-memory=80000000"
)


class Machine:
    """One container's worth of processes."""

    def __init__(self, name, folder, command, environment):
        self.name, self._command, self.environment = name, command, environment
        self.child = children.Child(name, folder)
        self.on = False

    def start(self):
        self.child.start(["sh", "-c", self._command], self.environment)
        self._session, self.on = self.child.pid, True
        return self

    @property
    def running(self):
        return self.on and self.child.exit_code is None

    def processes(self, title_prefix=""):
        members = children.session_members(self._session) if self.on else []
        return [each for each in members if children.is_alive(each) and title(each).startswith(title_prefix)]

    def kill(self):
        """As a power cut: no process sees another die."""
        family = self.processes()
        send(family, "suspend")
        children.kill({*family, *self.processes()})
        self.child.stop()
        self.on = False

    @property
    def log(self):
        return self.child.log.read_text()


class Api(Machine):
    url: str

    @property
    def ready(self):
        return answers(f"{self.url}/readyz")

    def wait(self):
        until(lambda: not self.running or self.ready, START_SECONDS)
        assert self.running, self.log
        return self


def send(processes, action):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            getattr(process, action)()


class Cluster:
    """`environment` reaches every machine. Nothing starts until it is told to."""

    def __init__(self, folder, database_url, s3, environment=None, dashboard=False):
        self._folder, self.database_url, self._s3 = folder, database_url, s3
        self._scratch = children.make_scratch(folder / "scratch")
        (self._scratch / "ray_bootstrap_config.yaml").write_text("{}")
        # `ray start --head` fails if Python's path has a space, which in an image it never has.
        (python := self._scratch / "python").symlink_to(sys.prefix)
        self._port, self.dashboard_port = free_port(), free_port()
        self.address = f"127.0.0.1:{self._port}"
        self.environment = (
            clean_environment()
            | IMAGE_ENVIRONMENT
            | s3.environment
            | {
                "PATH": f"{python}/bin:{os.environ['PATH']}",
                "HOME": str(self._scratch),
                "RAY_TMPDIR": str(self._scratch),
                "RAY_AUTH_TOKEN": unique_name(),
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Keeps every port on loopback.
                "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
                "RAY_worker_niceness": "0",  # Otherwise the callers and the services would starve the actors.
            }
            | (environment or {})
        )
        self.machines, self.metrics_ports = [], []
        flags = f"--include-dashboard={dashboard} --dashboard-port={self.dashboard_port} --no-monitor"
        self.head = self._machine(Machine, "head", f"exec {self.localized(SERVICES['head']['command'])} {flags}")

    def localized(self, command):
        port = free_port()
        self.metrics_ports += [port] * ("--metrics" in command)
        return (
            command.replace("head:6379", self.address)
            .replace("ray start --head", "python -m ray.scripts.scripts start --head")
            .replace("--port=6379", f"--port={self._port} --ray-client-server-port={free_port()}")
            .replace("0.0.0.0", "127.0.0.1")
            .replace("--metrics-export-port=8080", f"--metrics-export-port={port} {SHARING_A_MACHINE}")
        )

    def _machine(self, kind, role, command, environment=None):
        name = f"{role}-{len(self.machines)}"
        self.machines.append(kind(name, self._folder, command, self.environment | (environment or {})))
        return self.machines[-1]

    def start_head(self):
        self.head.start()
        until(
            lambda: not self.head.running or (is_listening(self._port) and self.has_started(self.head)), START_SECONDS
        )
        assert self.head.running, self.head.log

    @staticmethod
    def has_started(node):
        return any(process.name() == "raylet" for process in node.processes())

    def node(self, flags="--num-cpus=1", environment=None):
        arguments = self.localized(SERVICES["worker"]["command"]).removeprefix("ray start ")
        command = f"exec python -P {shlex.quote(str(Path(__file__).with_name('ray_node.py')))} {arguments} {flags}"
        return self._machine(Machine, "node", command, environment)

    def api(self, app, *flags, environment=None):
        """It shares the head's node, where a container would start one of its own."""
        command = self.localized(SERVICES["api"]["command"][-1].partition("&& ")[2])
        port = free_port()
        settings = {
            "APP": app,
            "PORT": port,
            "DATA_DIR": self._folder / unique_name(),
            "DATABASE_URL": self.database_url,
            "BLOB_URL": self._s3.url,
        }
        variables = {f"AGENT_RUNTIME_{name}": str(value) for name, value in settings.items()} | TOKENS
        api = self._machine(Api, "api", f"{command} {shlex.join(flags)}", variables | (environment or {}))
        api.url = f"http://127.0.0.1:{port}"
        return api

    def processes(self, title_prefix=""):
        return [process for machine in self.machines for process in machine.processes(title_prefix)]

    def query(self, statement, *parameters):
        with psycopg.connect(self.database_url, autocommit=True) as connection:
            cursor = connection.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description else []

    def close(self):
        for machine in self.machines:
            machine.kill()
        children.remove_scratch(self._folder / "scratch")
