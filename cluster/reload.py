"""`serve --reload`: the runtime runs in a child process, which is replaced when the app's code changes.

Postgres, Ray and the listening socket stay with the parent, so a request that comes during a reload waits for it.
"""

import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import NamedTuple

from agentruntime.cluster import connections
from agentruntime.cluster.display import note
from agentruntime.cluster.services import Services
from agentruntime.cluster.settings import Settings
from agentruntime.errors import AgentRuntimeError, SetupError
from agentruntime.executors.loading import load_app

POLL_SECONDS = 0.3
MAX_WATCHED_FILES = 5000
STOP_MARGIN_SECONDS = 15
UNWATCHED_FOLDERS = ("__pycache__", "node_modules", "site-packages")


class Launch(NamedTuple):
    settings: Settings
    services: Services
    ray_address: str
    listener_descriptor: int


def sources(folder: Path) -> dict[Path, int]:
    """When each Python file under `folder` last changed."""
    found: dict[Path, int] = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".") and name not in UNWATCHED_FOLDERS]
        for path in (Path(parent, name) for name in files if name.endswith(".py") and not name.startswith(".")):
            with suppress(FileNotFoundError):  # Editors save by replacing the file.
                found[path] = path.stat().st_mtime_ns
        if len(found) > MAX_WATCHED_FILES:
            raise SetupError(f"--reload watches up to {MAX_WATCHED_FILES} files: move the app out of {folder}.")
    return found


class _Runtime:
    """A child. It reports that the app loaded, waits for the word to go, and then reports that it is ready."""

    def __init__(self, launch: Launch) -> None:
        self._patience_seconds = launch.settings.grace_seconds + STOP_MARGIN_SECONDS
        self.line, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                pass_fds=(theirs.fileno(), launch.listener_descriptor),
                stdin=subprocess.DEVNULL,
                process_group=0,  # Ctrl-C reaches it through us alone, since a second signal cuts its grace short.
            )
        self.line.send(tuple(launch))

    def report(self) -> str | None:
        """None if it ended instead, having said why."""
        with suppress(EOFError, ConnectionError):
            return self.line.recv_bytes().decode()
        return None

    @property
    def ended(self) -> bool:
        return self._process.poll() is not None

    def stop(self) -> None:
        self._process.terminate()
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(self._patience_seconds)
        finally:
            self._process.kill()
            self._process.wait()
            self.line.close()


def supervise(launch: Launch, on_ready: Callable[[str | None], None]) -> None:
    """Run until a stop signal. `on_ready` is called once, with the address of Ray's dashboard."""
    folder = Path(launch.services.app_location.rpartition(":")[0]).parent
    seen, welcomed = sources(folder), False
    with suppress(KeyboardInterrupt), ExitStack() as serving:
        running = None
        while True:
            with ExitStack() as starting:
                successor = _Runtime(launch)
                starting.callback(successor.stop)
                # Code that cannot be imported leaves the present runtime serving.
                if successor.report() is not None:
                    serving.close()
                    serving.push(starting.pop_all())
                    running = successor
                    running.line.send_bytes(b"go")
                    if (dashboard_url := running.report()) is not None:
                        note("Reloaded.") if welcomed else on_ready(dashboard_url or None)
                        welcomed = True
            if not welcomed:
                raise SetupError("The runtime did not start.")
            while (now := sources(folder)) == seen:
                if running and running.ended:
                    running = None
                    note("The runtime has stopped. It starts again at the next change.")
                time.sleep(POLL_SECONDS)
            changed, seen = min(now.items() ^ seen.items())[0], now
            note(f"{changed.relative_to(folder)} changed. Reloading...")


def _end_with_parent(line: Connection) -> None:
    with suppress(EOFError, ConnectionError):
        line.recv_bytes()
    os._exit(1)


def _run_child(line: Connection) -> None:
    settings, services, ray_address, descriptor = line.recv()
    load_app(services.app_location)
    from agentruntime.cluster import wiring  # Slow to import, so it is done while the old runtime still serves.

    line.send_bytes(b"loaded")
    line.recv_bytes()
    threading.Thread(target=_end_with_parent, args=(line,), daemon=True).start()
    services = replace(services, dashboard_url=connections.join_ray(ray_address))
    ready = (services.dashboard_url or "").encode()
    wiring.run(settings, services, socket.socket(fileno=descriptor), lambda: line.send_bytes(ready))


if __name__ == "__main__":
    to_parent = Connection(int(sys.argv[1]))  # Open to the end, or the parent would stop us before we had said why.
    try:
        _run_child(to_parent)
    except AgentRuntimeError as error:
        note(f"agentruntime: {error}")
        sys.exit(1)
