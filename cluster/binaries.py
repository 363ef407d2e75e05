"""Server programs from conda-forge, fetched once into the user's cache."""

import asyncio
import os
import re
import shutil
import tempfile
from pathlib import Path

from filelock import FileLock

from agentruntime.errors import SetupError

FETCH_TIMEOUT_SECONDS = 600


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "agentruntime"


def is_fetched(spec: str) -> bool:
    return _prefix(spec).exists()


def fetch(spec: str) -> Path:
    """The folder that holds the programs of a conda package, such as `postgresql=18`."""
    prefix = _prefix(spec)
    if not prefix.exists():
        try:
            prefix.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(prefix.parent / "fetch.lock", timeout=FETCH_TIMEOUT_SECONDS):
                if not prefix.exists():
                    _install_atomically(spec, prefix)
        except Exception as error:  # Rattler's errors share no base class.
            cause = " ".join(str(error).split()) or type(error).__name__
            raise SetupError(
                f"Cannot fetch {spec} from conda-forge into {prefix.parent}: {cause}. "
                "Check the network and that folder (XDG_CACHE_HOME moves it), or pass --database-url."
            ) from error
    return prefix / "bin"


def _prefix(spec: str) -> Path:
    return cache_dir() / re.sub(r"[^\w.]+", "-", spec)


def _install_atomically(spec: str, prefix: Path) -> None:
    for interrupted in prefix.parent.glob("partial-*"):
        shutil.rmtree(interrupted)
    with tempfile.TemporaryDirectory(prefix="partial-", dir=prefix.parent) as scratch:
        asyncio.run(asyncio.wait_for(_install(spec, Path(scratch), prefix), FETCH_TIMEOUT_SECONDS))
        (Path(scratch) / "prefix").rename(prefix)


async def _install(spec: str, scratch: Path, prefix: Path) -> None:
    import rattler  # Here, since only the first start needs it.

    records = await rattler.solve(
        ["conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=scratch / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records,
        scratch / "prefix",
        alternative_target_prefix=prefix,  # The programs have their final location written into them.
        cache_dir=scratch / "packages",
        execute_link_scripts=False,
        show_progress=False,
    )
