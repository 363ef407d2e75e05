"""A one-node Ray on loopback, with token authentication, that contacts nothing outside."""

import json
import os
import site
import sys
from pathlib import Path

from agentruntime.cluster.children import Child, make_scratch, remove_scratch
from agentruntime.cluster.data_folder import kept_token

START_TIMEOUT_SECONDS = 120

DRIVER_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Otherwise, under `uv run`, Ray uploads the working directory and builds each worker an environment.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
"""For any cluster. Ray reads these when it is imported."""

FOREIGN_VARIABLES = ("RAY_ADDRESS", "RAY_AUTH_TOKEN", "RAY_REDIS_ADDRESS")
"""These describe some other cluster, and would override what we set."""

HEAD_DEFAULTS = {
    # Ray's defaults suit a large cluster: 512 MB log files, and a dashboard that measures itself every 5 seconds.
    "RAY_ROTATION_MAX_BYTES": str(32 * 2**20),
    "RAY_ROTATION_BACKUP_COUNT": "2",
    "METRICS_RECORD_INTERVAL_S": "30",
    # Ray would run actors at a low priority, and on a busy machine they would be too slow to keep their leases.
    "RAY_worker_niceness": "0",
    # The head would otherwise remember 100,000 of each, and grow for weeks.
    "RAY_task_events_max_num_task_in_gcs": "5000",
    "RAY_maximum_gcs_destroyed_actor_cached_count": "500",
    "RAY_maximum_gcs_dead_worker_cached_count": "500",
}


class EmbeddedRay:
    """Keeps its token and log in `folder`. The caller makes sure that nobody else uses `folder`."""

    address: str
    dashboard_url: str | None

    def __init__(self, folder: Path) -> None:
        self.token_file = folder / "ray.token"
        self.child = Child("ray", folder)
        self._link = folder / "ray.scratch"
        self._failure_logs = folder / "ray.failure"

    @property
    def environment(self) -> dict[str, str]:
        """What a process must have set before it imports Ray, to join this cluster."""
        return {
            **DRIVER_ENVIRONMENT,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Keeps every port on loopback, on Linux too.
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN_PATH": str(self.token_file),
        }

    def start(self) -> None:
        """Begin to start, with this process's environment and directory. `wait_until_ready` finishes the job."""
        self.child.stop()
        kept_token(self.token_file)
        scratch = make_scratch(self._link)
        # Without this file in its home folder, Ray's head asks cloud metadata addresses where it is running.
        (scratch / "ray_bootstrap_config.yaml").write_text("{}")
        home = {
            "HOME": str(scratch),
            "PYTHONUSERBASE": site.getuserbase(),  # So that `pip install --user` is still found.
            "AGENT_RUNTIME_WORKER_HOME": str(Path.home()),
        }
        inherited = {name: value for name, value in os.environ.items() if name not in FOREIGN_VARIABLES}
        command: list[str | Path] = [sys.executable, "-P", Path(__file__).with_name("ray_head.py")]
        self.child.start([*command, scratch, self._failure_logs], HEAD_DEFAULTS | inherited | self.environment | home)

    def wait_until_ready(self) -> None:
        ready = self._link / "ready.json"
        self.child.wait_until(ready.exists, START_TIMEOUT_SECONDS)
        addresses = json.loads(ready.read_text())
        self.address, self.dashboard_url = addresses["address"], addresses["dashboard_url"]

    def stop(self) -> None:
        self.child.stop()
        remove_scratch(self._link)
