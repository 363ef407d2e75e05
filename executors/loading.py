"""Finding and importing the user's App, the same way in `serve` and in every worker."""

import functools
import importlib
import importlib.util
import re
import sys
import sysconfig
import traceback
from pathlib import Path
from types import ModuleType

from agentruntime.app import App
from agentruntime.errors import SetupError


def locate(target: str) -> str:
    """Turn `FILE.py` or `MODULE`, with or without `:ATTRIBUTE`, into a location that means the same in any process.

    That is `/folder/FILE.py:ATTRIBUTE` or `/folder/MODULE:ATTRIBUTE`, where imports look in the folder first and
    the attribute may be empty.
    """
    source, colon, attribute = (part.strip() for part in target.rpartition(":"))
    if not (colon and (attribute.isidentifier() or not attribute)):
        source, attribute = target.strip(), ""
    if not source.endswith(".py") and all(part.isidentifier() for part in source.split(".")):
        return f"{Path.cwd() / source}:{attribute}"
    path = Path(source).expanduser().absolute()
    if path.suffix != ".py" or not path.is_file():
        raise SetupError(f"There is no Python file at {path}. Name the app as app.py, app.py:NAME or MODULE:NAME.")
    return f"{path.parent.resolve() / path.name}:{attribute}"


@functools.cache
def load_app(location: str) -> App:
    source, _, attribute = location.rpartition(":")
    path = Path(source)
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    try:
        module = _import_file(path) if path.suffix == ".py" else importlib.import_module(path.name)
    except (Exception, SystemExit) as error:
        raise SetupError(f"Cannot import {path.name}: {_describe(error)}") from error
    return _find_app(module, attribute, path.name)


def _import_file(path: Path) -> ModuleType:
    # Under its own name where possible, so that a sibling that imports it gets the same module.
    name = re.sub(r"\W", "_", path.stem)
    while name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == str(path):
            return sys.modules[name]
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _describe(error: BaseException) -> str:
    """The exception, the last line of the user's own code that led to it, and what to do."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{type(error).__name__}: {error.msg} ({error.filename}, line {error.lineno}). Fix that line."
    libraries = ("<", sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), str(Path(__file__).parents[1]))
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(libraries)]
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    missing = isinstance(error, ModuleNotFoundError)
    remedy = f"Check the name, or install it for {sys.executable}." if missing else "Fix that and start again."
    return f"{type(error).__name__}: {error}{place}. {remedy}"


def _find_app(module: ModuleType, attribute: str, source: str) -> App:
    apps = {name: value for name, value in vars(module).items() if isinstance(value, App)}
    if (attribute or "app") in apps:
        return apps[attribute or "app"]
    if not apps:
        raise SetupError(f"{source} defines no App. Add `app = App(agents=[...])` at its top level.")
    if not attribute and len(set(apps.values())) == 1:
        return next(iter(apps.values()))
    problem = f"has no App named {attribute}" if attribute else "defines several Apps"
    raise SetupError(f"{source} {problem}. Choose from: {', '.join(f'{source}:{name}' for name in apps)}.")
