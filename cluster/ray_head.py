"""The process that runs an embedded Ray: `python ray_head.py SCRATCH FAILURE_LOGS`, started by `EmbeddedRay`.

It stands in for `ray start --head`, which would report to Ray's makers even with usage statistics off, run an
autoscaler and every dashboard module, and start the dashboard before the node instead of beside it. It uses Ray's
internals, which is one reason why Ray's minor version is pinned.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import ray
from ray._private import ray_constants, services
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._raylet import DASHBOARD_AGENT_LISTEN_PORT_NAME, persist_port  # type: ignore[attr-defined]

from agentruntime.cluster.ports import free_port

DASHBOARD_MODULES = "NodeHead,StateHead,ReportHead,JobHead,EventHead,MetricsHead"
DASHBOARD_TIMEOUT_SECONDS = 60
AGENT_PORTS = ("metrics_agent_port", "metrics_export_port", "dashboard_agent_listen_port", "runtime_env_agent_port")
LOOPBACK = "127.0.0.1"
VITAL_PROCESSES = (ray_constants.PROCESS_TYPE_GCS_SERVER, ray_constants.PROCESS_TYPE_RAYLET)


class PatientNode(Node):
    """A raylet gives its agents 15 seconds to report their ports, and then ends. This one is told them beforehand."""

    def start_raylet(self, *arguments: Any, **options: Any) -> None:
        parameters = self._ray_params
        for name in AGENT_PORTS:
            setattr(parameters, name, getattr(parameters, name) or free_port())
        # It takes the others as flags, and this one only from the file that the agent would write.
        persist_port(
            self._session_dir, self.node_id, DASHBOARD_AGENT_LISTEN_PORT_NAME, parameters.dashboard_agent_listen_port
        )
        super().start_raylet(*arguments, **options)


class Head(PatientNode):
    def start_api_server(self, **_: Any) -> None:
        """Start the dashboard, without waiting for it."""
        process = services.start_ray_process(
            [
                sys.executable,
                str(Path(ray.__file__).parent / "dashboard" / "dashboard.py"),
                f"--host={LOOPBACK}",
                f"--port={ray_constants.DEFAULT_DASHBOARD_PORT}",
                "--port-retries=50",
                f"--temp-dir={self.temp_dir}",
                f"--log-dir={self._logs_dir}",
                f"--session-dir={self._session_dir}",
                f"--logging-rotate-bytes={self.max_bytes}",
                f"--logging-rotate-backup-count={self.backup_count}",
                f"--gcs-address={self.gcs_address}",
                f"--cluster-id-hex={self.cluster_id.hex()}",
                f"--node-ip-address={LOOPBACK}",
                f"--modules-to-load={DASHBOARD_MODULES}",
            ],
            ray_constants.PROCESS_TYPE_DASHBOARD,
            fate_share=self.kernel_fate_share,
            env_updates={"DASHBOARD_METRIC_PORT": str(free_port())},
        )
        self.all_processes[ray_constants.PROCESS_TYPE_DASHBOARD] = [process]

    def has_ended(self, process_type: str) -> bool:
        process: subprocess.Popen[bytes] = self.all_processes[process_type][0].process
        return process.poll() is not None

    def wait_for_dashboard(self) -> str | None:
        """Its URL, or None if it does not start: Turns run without it."""
        deadline = time.monotonic() + DASHBOARD_TIMEOUT_SECONDS
        client, namespace = self.get_gcs_client(), ray_constants.KV_NAMESPACE_DASHBOARD  # type: ignore[no-untyped-call]
        while time.monotonic() < deadline and not self.has_ended(ray_constants.PROCESS_TYPE_DASHBOARD):
            if address := client.internal_kv_get(ray_constants.DASHBOARD_ADDRESS.encode(), namespace):
                client.internal_kv_put(b"webui:url", address, True, namespace)
                return f"http://{address.decode()}"
            time.sleep(0.05)
        return None


def run(scratch: Path) -> None:
    parameters = RayParams(
        node_ip_address=LOOPBACK,
        temp_dir=str(scratch),
        no_monitor=True,
        dashboard_agent_listen_port=0,
        # Workers inherit this from the raylet. A runtime_env would do it too, but makes each one import Ray twice.
        env_vars={"HOME": os.environ.pop("AGENT_RUNTIME_WORKER_HOME")},
    )
    head = Head(parameters, head=True, shutdown_at_exit=False, ray_init_cluster=True)
    addresses = {"address": head.gcs_address, "dashboard_url": head.wait_for_dashboard()}
    (scratch / "starting.json").write_text(json.dumps(addresses))
    (scratch / "starting.json").rename(scratch / "ready.json")
    while not (ended := list(filter(head.has_ended, VITAL_PROCESSES))):
        time.sleep(0.5)
    raise RuntimeError(f"its {ended[0]} ended")


def main() -> None:
    scratch, failure_logs = map(Path, sys.argv[1:])
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        run(scratch)
    except Exception as error:
        shutil.rmtree(failure_logs, ignore_errors=True)
        for logs in scratch.glob("session_latest/logs"):
            shutil.copytree(logs, failure_logs, symlinks=True)
        print(f"{error}; Ray's own logs are in {failure_logs}", flush=True)
    finally:
        # Ray holds nothing worth saving, and its own shutdown takes seconds. Workers end when their raylet does.
        shutil.rmtree(scratch, ignore_errors=True)
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main()
