"""`agentruntime serve`, from the checks to the point where the runtime takes over, and the tidying up afterwards."""

import atexit
import os
import shlex
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from ipaddress import ip_address
from pathlib import Path

from agentruntime.app import App
from agentruntime.cluster import binaries, connections, data_folder, embedded_postgres, reload
from agentruntime.cluster.embedded_postgres import EmbeddedPostgres
from agentruntime.cluster.embedded_ray import DRIVER_ENVIRONMENT, FOREIGN_VARIABLES, EmbeddedRay
from agentruntime.cluster.services import Services
from agentruntime.cluster.settings import Settings
from agentruntime.cluster.watchdog import watching
from agentruntime.executors.loading import load_app, locate

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
LEAVE_SECONDS = 3


def serve(settings: Settings, reloading: bool = False) -> None:
    folder = settings.data_dir
    postgres = None if settings.database_url else EmbeddedPostgres(folder)
    own_ray = None if settings.ray_address else EmbeddedRay(folder)
    _configure_ray(own_ray)  # First, since the app may import Ray.
    _handle_stop_signals()
    app_location = locate(settings.app)
    app = load_app(app_location)

    with ExitStack() as cleanup:
        cleanup.enter_context(data_folder.locked(folder))
        admin_token, developer_token = data_folder.principal_tokens(folder)
        listener = cleanup.enter_context(connections.listen(settings.host, settings.port))
        if settings.database_url:
            connections.check_database(settings.database_url)
        url = connections.base_url(listener)
        data_folder.write_private(folder / "url", url)

        cleanup.callback(_stop, own_ray, postgres)
        if own_ray:
            _say("Starting Ray...")
            own_ray.start()
        if postgres:
            fetch_postgres()
            _say("Starting Postgres...")
            postgres.start()
        from agentruntime.cluster import wiring  # Slow to import, so it is done while those two start.

        if postgres:
            postgres.wait_until_ready()
        if own_ray:
            own_ray.wait_until_ready()
        ray_address = own_ray.address if own_ray else str(settings.ray_address)
        dashboard_url = None if reloading else connections.join_ray(ray_address)
        _handle_stop_signals()  # Again, since Ray put in its own handler.
        services = Services(
            app_location=app_location,
            database_url=postgres.url() if postgres else str(settings.database_url),
            blob_url=settings.blob_url or str(folder / "blobs"),
            admin_token=admin_token,
            developer_token=developer_token,
            dashboard_url=dashboard_url,
            exclusive=postgres is not None,
        )

        def welcome(dashboard_url: str | None) -> None:
            _say(_welcome(app, url, _sign_in(url, folder, listener, admin_token), folder, dashboard_url, own_ray))

        with watching(postgres, own_ray, _say):
            _say("Starting the runtime...")
            if reloading:
                reload.supervise(reload.Launch(settings, services, ray_address, listener.fileno()), welcome)
            else:
                wiring.run(settings, services, listener, lambda: welcome(dashboard_url))


def fetch_postgres() -> Path:
    if not binaries.is_fetched(embedded_postgres.PACKAGE):
        _say("Fetching Postgres from conda-forge (about 40 MB, only this once)...")
    return binaries.fetch(embedded_postgres.PACKAGE)


def _configure_ray(own_ray: EmbeddedRay | None) -> None:
    os.environ.update(own_ray.environment if own_ray else DRIVER_ENVIRONMENT)
    for name in FOREIGN_VARIABLES if own_ray else ():
        os.environ.pop(name, None)


def _handle_stop_signals() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)


def _stop(own_ray: EmbeddedRay | None, postgres: EmbeddedPostgres | None) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)  # Each wait below is bounded.
    with ExitStack() as in_reverse:
        if postgres:
            in_reverse.callback(postgres.stop)
        if own_ray:
            in_reverse.callback(own_ray.stop)
        if ray := sys.modules.get("ray"):
            _leave(ray.shutdown)


def _leave(shutdown: Callable[[], None]) -> None:
    """Ray's own goodbye waits for its head, which may be gone."""
    atexit.unregister(shutdown)
    goodbye = threading.Thread(target=shutdown, name="leaving Ray", daemon=True)
    goodbye.start()
    goodbye.join(LEAVE_SECONDS)


def _sign_in(url: str, folder: Path, listener: socket.socket, admin_token: str) -> str:
    """A log that others may read, of a runtime that others may reach, gets no link."""
    from agentruntime.api.sign_in import new_code

    again = f"{_command()} console{_data_flag(folder)}"
    if sys.stderr.isatty() or ip_address(listener.getsockname()[0]).is_loopback:
        return f"{url}/#code={new_code(admin_token)}\n{'':19}(it works once; for another: {again})"
    return f"for a link, run: {again}"


def _data_flag(folder: Path) -> str:
    return "" if folder == Settings.data_dir.absolute() else f" --data-dir {_typed(folder)}"


def _welcome(
    app: App, url: str, sign_in: str, folder: Path, dashboard_url: str | None, own_ray: EmbeddedRay | None
) -> str:
    lines = ["", "agentruntime is ready.", f"  API and console  {url}", f"  Sign in          {sign_in}"]
    if dashboard_url:
        token = f"  (token: cat {_typed(own_ray.token_file)})" if own_ray else ""
        lines.append(f"  Ray dashboard    {dashboard_url}{token}")
    if app.agents:
        where = _data_flag(folder)
        lines.append(f'  Try it           {_command()} ask{where} --agent {shlex.quote(app.agents[0].name)} "Hello"')
    return "\n".join([*lines, ""])


def _command() -> str:
    """How the user can run this program from here: it is not on their PATH after `make run`."""
    program = Path(sys.argv[0]).absolute()
    return "agentruntime" if str(program.parent) in os.get_exec_path() else _typed(program)


def _typed(path: Path) -> str:
    return shlex.quote(str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path))


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
