"""Telling whether two processes have imported the same app."""

import inspect
import sys
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

from agentruntime.actors.config import ActorConfig
from agentruntime.errors import SetupError
from agentruntime.executors.loading import load_app
from agentruntime.executors.program import Program


@cache
def app_version(location: str) -> str:
    """A digest of this release, the names that the app declares, and the files that hold it, its tools and workflows.

    Values are left out, since instructions may well hold today's date or a host's name.
    """
    program = Program(load_app(location))
    source = Path(location.rpartition(":")[0])
    files = {str(source) if source.suffix == ".py" else sys.modules[source.name].__file__}
    names = {f"agentruntime {version('agentruntime')}"}
    parts: list[object] = list(program.app.tools)
    for name, declared in program.declared.items():
        tools = program.tools_of(declared)
        names |= {name, *(f"{name} {tool}" for tool in tools)}
        parts += [declared, *tools.values()]
    for part in parts:
        function = getattr(part, "function", None)
        files.add(getattr(function and inspect.getmodule(function), "__file__", None))
    contents = {sha256(Path(file).read_bytes()).hexdigest() for file in files if file}
    return sha256("\n".join(sorted(names | contents)).encode()).hexdigest()[:12]


def load_program(config: ActorConfig) -> Program:
    """The app, in a worker."""
    program = Program(load_app(config.app_location))
    if config.app_version and (found := app_version(config.app_location)) != config.app_version:
        raise SetupError(
            f"A worker's copy of {config.app_location.rstrip(':')} is version {found}, and that of `serve` is "
            f"{config.app_version}. Put the same files and the same release of agentruntime on every node."
        )
    return program
