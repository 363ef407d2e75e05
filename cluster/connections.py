"""Reaching what `serve` was pointed at, with errors that name the cause and the remedy."""

import errno
import logging
import socket

from agentruntime.errors import SetupError

CONNECT_TIMEOUT_SECONDS = 5
BACKLOG = 2048


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            message = f"Port {port} on {host} is in use. Stop what is using it, or choose another with --port."
        else:
            message = f"Cannot listen on {host}, port {port}: {error.strerror}. Check --host and --port."
        raise SetupError(message) from error


def base_url(listener: socket.socket) -> str:
    """Where a client on this machine reaches the listener."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def check_database(url: str) -> None:
    import psycopg  # Here, so that other mistakes are reported without waiting for it.

    try:
        psycopg.connect(url, connect_timeout=CONNECT_TIMEOUT_SECONDS).close()
    except psycopg.ProgrammingError:
        # libpq's own message quotes the URL.
        raise SetupError("--database-url is not a valid Postgres URL. Percent-encode special characters.") from None
    except psycopg.OperationalError as error:
        raise SetupError(
            f"Cannot reach the database: {str(error).splitlines()[0].rstrip('.')}. "
            "Start it, correct --database-url, or leave that out to use the embedded one."
        ) from None


def join_ray(address: str) -> str | None:
    """Connect this process to a cluster, and return its dashboard's URL."""
    import ray  # Here, since Ray reads its settings from the environment when it is imported.

    # Ray would show the whole command line as the job's, with any password in --database-url or --redis-url.
    ray._private.utils.get_entrypoint_name = lambda: "agentruntime serve"
    try:
        if address != "auto":  # Ray itself would try for minutes.
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), CONNECT_TIMEOUT_SECONDS).close()
        dashboard = ray.init(address, logging_level=logging.WARNING).dashboard_url
    except Exception as error:  # Ray raises bare exceptions too.
        raise SetupError(
            f"Cannot join Ray at {address}: {str(error).rstrip('.')}. "
            "Check --ray-address and the cluster's token, and run `serve` on one of its nodes."
        ) from error
    return f"http://{dashboard}" if dashboard else None
