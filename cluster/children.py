"""Child processes that neither get the terminal's Ctrl-C nor outlive their parent."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from agentruntime.errors import SetupError

STOP_TIMEOUT_SECONDS = 20
POLL_SECONDS = 0.02
MAXIMUM_TEMPORARY_PATH_BYTES = 12  # Ray adds about 70 to a scratch folder's path, and a socket's may have 103.

# Only the parent holds the other end of standard input, so `read` returns when it ends, however it ends. The shell
# that waits is forked twice because Postgres takes the death of any child of its own for a crash.
_TETHER = 'exec 3<&0 </dev/null; ( (read -r _ <&3; kill -s "$0" 0) & ); exec "$@" 3<&-'


class Child:
    """A program in a session of its own. It keeps `NAME.log` and `NAME.pid` in `folder`."""

    def __init__(self, name: str, folder: Path, stop_signal: signal.Signals = signal.SIGTERM) -> None:
        self.name = name
        self.log = folder / f"{name}.log"
        self._record = folder / f"{name}.pid"
        self._stop_signal = stop_signal
        self._process: subprocess.Popen[bytes] | None = None

    def start(self, command: Sequence[str | Path], environment: Mapping[str, str] | None = None) -> None:
        self.stop()
        if self.log.exists():
            self.log.replace(self.log.with_suffix(".previous.log"))
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _TETHER, self._stop_signal.name.removeprefix("SIG"), *command],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._record.write_text(json.dumps([self._process.pid, psutil.Process(self._process.pid).create_time()]))

    @property
    def pid(self) -> int:
        assert self._process
        return self._process.pid

    @property
    def exit_code(self) -> int | None:
        """None while it runs."""
        assert self._process
        return self._process.poll()

    def wait_until(self, ready: Callable[[], object], timeout_seconds: float) -> None:
        """Return once `ready()` holds, or raise with the end of the log."""
        wait_for(lambda: self.exit_code is not None or ready(), timeout_seconds)
        if not ready():
            how = f"was not ready in {timeout_seconds:g} seconds" if self.exit_code is None else "failed to start"
            raise SetupError(f"The embedded {self.name} {how}: {self.last_words()} (see {self.log}).")

    def last_words(self) -> str:
        lines = self.log.read_text(errors="replace").strip().splitlines()
        return " | ".join(lines[-2:]) or f"exit code {self.exit_code}"

    def stop(self) -> None:
        """End the program and its descendants, even if an earlier parent started it."""
        if leader := self._recorded():
            with suppress(psutil.NoSuchProcess):
                family = [leader, *leader.children(recursive=True)]
                leader.send_signal(self._stop_signal)
                wait_for(lambda: not is_alive(leader), STOP_TIMEOUT_SECONDS)
                kill(family)
        if self._process:
            kill(session_members(self._process.pid))
            self._process.communicate()
            self._process = None
        self._record.unlink(missing_ok=True)

    def _recorded(self) -> psutil.Process | None:
        with suppress(FileNotFoundError, ValueError, psutil.NoSuchProcess):
            pid, created = json.loads(self._record.read_text())
            process = psutil.Process(pid)
            if process.create_time() == created:  # Otherwise the id now belongs to a stranger.
                return process
        return None


def wait_for(condition: Callable[[], object], timeout_seconds: float) -> bool:
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL_SECONDS)
    return True


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill(processes: Iterable[psutil.Process]) -> None:
    processes = list(processes)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    wait_for(lambda: not any(map(is_alive, processes)), STOP_TIMEOUT_SECONDS)


def session_members(leader_pid: int) -> list[psutil.Process]:
    """The processes of a session, which include those that lost their parent."""
    members = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.NoSuchProcess):
            if os.getsid(pid) == leader_pid:
                members.append(psutil.Process(pid))
    return members


def make_scratch(link: Path) -> Path:
    """A new private folder whose path is short enough for Unix sockets. `link` remembers it across a crash."""
    remove_scratch(link)
    temporary = tempfile.gettempdir()
    parent = temporary if len(os.fsencode(temporary)) <= MAXIMUM_TEMPORARY_PATH_BYTES else "/tmp"
    scratch = Path(tempfile.mkdtemp(prefix="agentrt-", dir=parent))
    link.symlink_to(scratch)
    return scratch


def remove_scratch(link: Path) -> None:
    if link.is_symlink():
        shutil.rmtree(link.readlink(), ignore_errors=True)
        link.unlink()
