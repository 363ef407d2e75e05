"""The real `agentruntime serve`, as a subprocess."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from agentruntime.cluster import children
from tests.support.services import answers, free_port, until

COMMAND = [str(Path(sys.executable).with_name("agentruntime"))]
MARK = "TEST_SERVER_MARK"


def clean_environment():
    """This process's environment, without what would point a server at something of the developer's."""
    foreign = ("AGENT_RUNTIME_", "OPENAI_", "AWS_", "RAY_")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    return inherited | {"AWS_EC2_METADATA_DISABLED": "true"}


class Server:
    """`with Server(app) as server:` starts it and leaves nothing behind. It keeps its port and data across restarts.

    With `cluster=`, it joins that Ray, and `env` reaches the workers there too.
    """

    def __init__(self, app_path, *flags, env=None, data_dir=None, cluster=None, quiet=False):
        self._folder = Path(tempfile.mkdtemp(prefix="server-"))
        self.data_dir = Path(data_dir or self._folder / "data")
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.app_path, self.flags, self.env = app_path, list(flags), dict(env or {})
        self.process = None
        self._cluster, self._quiet = cluster, quiet
        self._log = self._folder / "serve.log"

    def start(self):
        """Return once GET /readyz answers 200."""
        flags = ["--port", self.port, "--data-dir", self.data_dir, *self.flags]
        environment = clean_environment() | self.env
        if self._cluster:
            flags += ["--ray-address", self._cluster.address]
            variables = self.env | {MARK: str(self._folder), "SPT_NOENV": "1"}
            # With a runtime_env, Ray puts Python's path into a shell command as it is.
            job = {"runtime_env": {"env_vars": variables, "py_executable": shlex.quote(sys.executable)}}
            environment |= self._cluster.environment | {"RAY_JOB_CONFIG_JSON_ENV_VAR": json.dumps(job)}
        with self._log.open("ab") as log:
            command = [*COMMAND, "serve", *map(str, [self.app_path, *flags])]
            self.process = psutil.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        until(lambda: self.process.poll() is not None or answers(f"{self.url}/readyz"), timeout=120)
        assert self.process.poll() is None, f"serve exited:\n{self.log}"
        return self

    def stop(self, stop_signal=signal.SIGTERM):
        """Stop it gracefully, and return its exit code."""
        self.process.send_signal(stop_signal)
        return self.process.wait(timeout=90)

    def kill(self):
        """kill -9 of every process of this server. They are frozen first, so none sees another die."""
        family = self.processes()
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        children.kill({*family, *self.processes()})
        self.process.wait()

    def processes(self, title_prefix=""):
        """Its live processes whose command line starts so, such as `ray::SessionActor`."""
        family = set()
        with suppress(psutil.NoSuchProcess):
            family = {self.process, *self.process.children(recursive=True)}
        for process in list(family):
            with suppress(ProcessLookupError):
                if os.getsid(process.pid) == process.pid:
                    family.update(children.session_members(process.pid))
        if self._cluster:
            family.update(filter(self._is_own_worker, children.session_members(self._cluster.child.pid)))
        return [process for process in family if children.is_alive(process) and title(process).startswith(title_prefix)]

    def _is_own_worker(self, process):
        with suppress(psutil.Error):
            return process.environ().get(MARK) == str(self._folder)

    @property
    def admin_token(self):
        return self._token("admin")

    @property
    def developer_token(self):
        return self._token("developer")

    def _token(self, principal):
        given = self.env.get(f"AGENT_RUNTIME_{principal.upper()}_TOKEN")
        return given or (self.data_dir / f"{principal}.token").read_text()

    @property
    def log(self):
        """All that it has printed, across restarts."""
        return self._log.read_text()

    def close(self):
        if self.process:
            self.kill()
        if self.process and not self._quiet:
            print(self.log)  # Shown when a test fails.
        for name in ("ray", "postgres"):
            children.Child(name, self.data_dir).stop()
        for link in self.data_dir.glob("*.scratch"):
            children.remove_scratch(link)
        shutil.rmtree(self._folder)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()


def title(process):
    try:
        return " ".join(process.cmdline())
    except psutil.Error:
        return ""
