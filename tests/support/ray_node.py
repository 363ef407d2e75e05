"""A worker node on loopback, from the arguments of `ray start`.

That command joins a cluster only if Ray may use the machine's other addresses, so this starts the node as
`ray.cluster_utils` does. Like the command, it ends when the node's raylet does.
"""

import os
import signal
import sys

from ray._private.parameter import RayParams
from ray.scripts.scripts import start

from agentruntime.cluster.ray_head import PatientNode

PASSED_ON = ("num_cpus", "num_gpus", "metrics_export_port", "dashboard_agent_listen_port", "object_store_memory")

given = start.make_context("start", sys.argv[1:]).params
sockets = f"{os.environ['RAY_TMPDIR']}/{os.getpid()}"  # Nodes that start at once would race for Ray's default names.
parameters = RayParams(
    gcs_address=given["address"],
    node_ip_address="127.0.0.1",
    plasma_store_socket_name=f"{sockets}.plasma",
    raylet_socket_name=f"{sockets}.raylet",
    **{name: given[name] for name in PASSED_ON},
)
try:
    node = PatientNode(parameters, head=False, shutdown_at_exit=False, spawn_reaper=False)
    print("The node has started.", flush=True)
    node.all_processes["raylet"][0].process.wait()
except Exception as error:
    print(repr(error), flush=True)
finally:
    os.killpg(0, signal.SIGKILL)
