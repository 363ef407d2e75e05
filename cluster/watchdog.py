"""What happens when an embedded service dies: Postgres is started again, and without Ray `serve` ends."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from agentruntime.cluster.embedded_postgres import EmbeddedPostgres
from agentruntime.cluster.embedded_ray import EmbeddedRay
from agentruntime.errors import SetupError

CHECK_INTERVAL_SECONDS = 0.5
DRAIN_TIMEOUT_SECONDS = 10


@contextmanager
def watching(postgres: EmbeddedPostgres | None, ray: EmbeddedRay | None, say: Callable[[str], None]) -> Iterator[None]:
    """On a failure that cannot be mended, stop the body with SIGTERM and then raise."""
    finished = threading.Event()
    failures: list[Exception] = []

    def watch() -> None:
        try:
            while not finished.wait(CHECK_INTERVAL_SECONDS):
                _check(postgres, ray, say)
        except (SetupError, OSError) as failure:
            failures.append(failure)
            say(str(failure))  # Now, since Ray may end this process without warning once its node is gone.
            os.kill(os.getpid(), signal.SIGTERM)
            if not finished.wait(DRAIN_TIMEOUT_SECONDS):
                os._exit(1)  # Draining may wait for the dead service. Our children end when we do.

    thread = threading.Thread(target=watch, name="watchdog", daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
        if failures:
            raise SetupError("Stopped after that failure. Serve again, and every Session carries on.")


def _check(postgres: EmbeddedPostgres | None, ray: EmbeddedRay | None, say: Callable[[str], None]) -> None:
    if ray and ray.child.exit_code is not None:
        raise SetupError(f"The embedded Ray died: {ray.child.last_words()}.")
    if postgres and postgres.child.exit_code is not None:
        say("The embedded Postgres died. Starting it again...")
        postgres.start()
        postgres.wait_until_ready()
        say("Postgres is back.")
