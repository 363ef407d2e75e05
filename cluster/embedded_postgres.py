"""A private Postgres, reachable only through a Unix socket in a folder that only its owner can enter."""

import os
import pwd
import shutil
import signal
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import psutil

from agentruntime.cluster.binaries import fetch
from agentruntime.cluster.children import Child, make_scratch, remove_scratch, wait_for
from agentruntime.errors import SetupError

PACKAGE = "postgresql=18"
START_TIMEOUT_SECONDS = 300  # Includes replaying the write-ahead log after a crash.
ORPHAN_TIMEOUT_SECONDS = 30

SETTINGS = {
    "listen_addresses": "",
    "fsync": "on",
    "synchronous_commit": "on",
    "max_connections": "200",
    "shared_buffers": "256MB",
    "wal_buffers": "16MB",
    "max_wal_size": "2GB",
    # Compiling a plan costs more than any of our statements.
    "jit": "off",
    "random_page_cost": "1.1",
    # Failed statements and their details would put users' content in the log.
    "log_min_error_statement": "panic",
    "log_error_verbosity": "terse",
    "log_checkpoints": "off",
}


class EmbeddedPostgres:
    """Keeps its data in `folder/postgres`. The caller makes sure that nobody else uses `folder`."""

    def __init__(self, folder: Path) -> None:
        self._data = folder / "postgres"
        self._link = folder / "postgres.scratch"
        self._sockets: Path | None = None
        self.child = Child("postgres", folder, signal.SIGINT)  # SIGTERM would wait for every client to leave.

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://postgres@/{database}?host={quote(str(self._sockets))}"

    def start(self) -> None:
        """Begin to start, or to start again at the same URL. `wait_until_ready` finishes the job."""
        programs = fetch(PACKAGE)
        self.child.stop()
        if not self._data.exists():
            self._initialize(programs)
        self._clear_stale_locks()
        self._sockets = self._sockets or make_scratch(self._link)
        settings = {**SETTINGS, "unix_socket_directories": f'"{self._sockets}"'}
        self._run(programs / "postgres", "-D", self._data, *(f"--{name}={value}" for name, value in settings.items()))

    def wait_until_ready(self) -> None:
        self.child.wait_until(self._is_ready, START_TIMEOUT_SECONDS)

    def stop(self) -> None:
        self.child.stop()
        remove_scratch(self._link)
        self._sockets = None

    def _is_ready(self) -> bool:
        with suppress(FileNotFoundError):
            return (self._data / "postmaster.pid").read_bytes().split()[-1:] == [b"ready"]  # What pg_ctl waits for.
        return False

    def _initialize(self, programs: Path) -> None:
        partial = self._data.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(mode=0o700)
        if account := _unprivileged_account():
            os.chown(partial, account.pw_uid, account.pw_gid)
        self._run(programs / "initdb", "-D", partial, "-U", "postgres", "--auth=trust", "--encoding=UTF8", "--locale=C")
        self.child.wait_until(lambda: self.child.exit_code == 0, START_TIMEOUT_SECONDS)
        partial.rename(self._data)
        folder = os.open(self._data.parent, os.O_RDONLY)
        try:
            os.fsync(folder)  # If a power cut undid the rename, the next start would discard the database.
        finally:
            os.close(folder)

    def _clear_stale_locks(self) -> None:
        """Postgres believes a lock file whose id is in use, even by a zombie or, after a reboot, a stranger."""
        lock = self._data / "postmaster.pid"
        if not lock.exists():
            return
        # Backends of a killed postmaster end by themselves, and two servers must never share the data.
        if not wait_for(lambda: not self._users_of_data(), ORPHAN_TIMEOUT_SECONDS):
            raise SetupError(f"Postgres processes {self._users_of_data()} still use {self._data}. End them first.")
        lock.unlink(missing_ok=True)
        for socket_lock in self._sockets.glob("*.lock") if self._sockets else ():
            socket_lock.unlink()

    def _users_of_data(self) -> list[int]:
        data = str(self._data.resolve())
        processes = psutil.process_iter(["name", "cwd"])
        return [process.pid for process in processes if process.info == {"name": "postgres", "cwd": data}]

    def _run(self, *command: str | Path) -> None:
        # PGPORT, PGOPTIONS and the like are meant for some other database.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
        self.child.start([*unprivileged(), *command], environment | {"LC_ALL": "C"})


def _unprivileged_account() -> pwd.struct_passwd | None:
    return pwd.getpwnam("nobody") if os.geteuid() == 0 else None


def unprivileged() -> list[str]:
    """Postgres refuses to run as root. It keeps the right to enter root's folders, so that none need be opened up."""
    if not (account := _unprivileged_account()):
        return []
    if not shutil.which("setpriv"):
        raise SetupError("Postgres cannot run as root. Install setpriv (in util-linux), or serve as an ordinary user.")
    return [
        "setpriv",
        f"--reuid={account.pw_uid}",
        f"--regid={account.pw_gid}",
        "--clear-groups",
        "--securebits=+no_setuid_fixup",
        "--inh-caps=+dac_override",
        "--ambient-caps=+dac_override",
    ]
