"""Stand-ins for containers: each has its own address, host name, processes and /tmp/ray, on a network with no way out.

They need root. In them, the commands of the deployment files run exactly as written.
"""

import ctypes
import os
import shlex
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

from tests.support.cluster import Machine

CLONE_NEWNET = 0x40000000
GATEWAY = "10.77.0.1"
"""The address of the test itself."""


def are_possible():
    probe = "unshare --net --mount --pid --fork --mount-proc ip link add name one type veth peer name other"
    return os.geteuid() == 0 and subprocess.run(probe, shell=True, capture_output=True).returncode == 0


def ip(arguments):
    subprocess.run(["ip", *arguments.split()], check=True)


@contextmanager
def private_network():
    """Move this thread, and whatever it starts, into a network of its own."""
    libc = ctypes.CDLL(None)
    with Path("/proc/thread-self/ns/net").open() as before:
        assert libc.unshare(CLONE_NEWNET) == 0
        try:
            ip("link set lo up")
            ip("link add name switch up type bridge")
            ip(f"address add {GATEWAY}/24 dev switch")
            yield
        finally:
            assert libc.setns(before.fileno(), CLONE_NEWNET) == 0


class Container(Machine):
    def __init__(self, name, folder, command, environment, addresses):
        """`addresses` has every container's, by name."""
        self.address, hosts, test = addresses[name], folder / f"{name}.hosts", threading.get_native_id()
        hosts.write_text("".join(f"{at} {host}\n" for host, at in {"localhost": "127.0.0.1", **addresses}.items()))
        steps = (
            f"ip link add name eth0 up type veth peer name {name} netns {test}",
            f"nsenter --target {test} --net ip link set dev {name} master switch up",
            f"ip address add {self.address}/24 dev eth0",
            "ip link set lo up",
            f"hostname {name}",
            f"mount --bind {hosts} /etc/hosts",
            f"mount -t tmpfs own {environment['RAY_TMPDIR']}",
            f"exec unshare --pid --fork --kill-child --mount-proc sh -c {shlex.quote(command)}",
        )
        inside = f"exec unshare --net --mount --uts sh -c {shlex.quote(' && '.join(steps))}"
        super().__init__(name, folder, inside, environment)

    @contextmanager
    def cut_off(self):
        """Its packets vanish. It still reaches Postgres, whose socket is a file."""
        ip(f"link set dev {self.name} nomaster")
        try:
            yield
        finally:
            ip(f"link set dev {self.name} master switch")
