"""The folder where `serve` keeps its data, and where the other commands find its address and tokens."""

import fcntl
import os
import re
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agentruntime.errors import SetupError


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create the folder if need be, and keep every other `serve` out of it."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (folder / "serve.lock").open("a+")
        if {entry.name for entry in folder.iterdir()} == {"serve.lock"}:  # It is ours, not shared with other files.
            folder.chmod(0o700)
            (folder / ".gitignore").write_text("*\n")
    except OSError as error:
        raise SetupError(f"Cannot use {folder} for data: {error.strerror}. Choose another with --data-dir.") from error
    with lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # Unlike flock, not even a forked child inherits it.
        except (BlockingIOError, PermissionError):
            lock.seek(0)
            raise SetupError(
                f"Another `agentruntime serve` (process {lock.read()}) is using {folder}. "
                "Stop it, or choose another folder with --data-dir."
            ) from None
        lock.truncate(0)
        lock.write(str(os.getpid()))
        lock.flush()
        yield


def write_private(path: Path, text: str) -> None:
    """Replace a file in one step, with mode 0600."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=f".{path.name}.", delete=False) as partial:
        partial.write(text)
        partial.flush()
        os.fsync(partial.fileno())
    Path(partial.name).replace(path)


def kept_token(path: Path) -> str:
    """The token in a file, generated if there is none yet."""
    if not (token := path.read_text("utf-8-sig", "replace").strip() if path.exists() else ""):
        write_private(path, token := secrets.token_hex(32))
    return token


def principal_tokens(folder: Path) -> tuple[str, str]:
    """The admin's token and the developer's."""
    admin, developer = (_principal_token(folder, principal) for principal in ("admin", "developer"))
    if admin == developer:
        raise SetupError("The admin's and the developer's tokens are the same. Give each principal its own.")
    return admin, developer


def _principal_token(folder: Path, principal: str) -> str:
    variable, path = f"AGENT_RUNTIME_{principal.upper()}_TOKEN", folder / f"{principal}.token"
    given = os.environ.get(variable, "").strip()
    token = given or kept_token(path)
    if not re.fullmatch(r"[!-~]+", token):
        raise SetupError(
            f"The token in {variable if given else path} cannot be sent in an HTTP header. "
            "Use ASCII letters, digits and punctuation, without spaces."
        )
    return token
