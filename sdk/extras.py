"""Features whose libraries are installed only on request."""

from importlib import import_module
from types import ModuleType

from agentruntime.errors import SetupError


def missing(what: str, requirement: str) -> SetupError:
    return SetupError(f"{what} needs a package that is not installed. Run: pip install '{requirement}'")


def require(module: str, extra: str, what: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise missing(what, f"agentruntime[{extra}]") from error
