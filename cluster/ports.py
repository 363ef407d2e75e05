"""Ports for programs that must be told theirs before they start."""

import random
import socket
from contextlib import suppress

from agentruntime.errors import SetupError

PORTS = range(20_000, 32_000)
"""Above those that Ray gives its workers, and below those that the system gives outgoing connections."""

_reservations: list[socket.socket] = []


def free_port() -> int:
    """A free TCP port of loopback. While this process lives, no other caller of this gets the same one."""
    for port in random.SystemRandom().sample(PORTS, 100):
        # The UDP port of the same number serves as the lock.
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        with suppress(OSError):
            reservation.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
            _reservations.append(reservation)
            return port
        reservation.close()
    raise SetupError(f"No port from {PORTS.start} to {PORTS.stop} is free on 127.0.0.1.")
