"""Finding the tools and Agents that a workflow's code names, and a digest of that code."""

import inspect
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from hashlib import sha256
from types import CodeType, FunctionType, MethodType, ModuleType

from agentruntime.agents import AnyTool, Definable, Delegation
from agentruntime.tools import Tool
from agentruntime.workflows import Workflow

_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")})
MAX_ITEMS = 1024
"""A larger collection is data, and is not searched."""


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _describe(code: CodeType) -> str:
    """What it does, apart from where it is written. A set's order differs from one process to the next."""
    constants = [
        sorted(map(repr, each)) if isinstance(each, frozenset) else each
        for each in code.co_consts
        if not isinstance(each, CodeType)
    ]
    return repr((code.co_code, code.co_names, constants))


class Survey:
    """Follows globals, closures and defaults through the app's own functions, classes, modules and collections."""

    def __init__(self, workflow: Workflow) -> None:
        self.found: list[AnyTool | Definable] = []
        self._package = workflow.function.__module__.partition(".")[0]
        self._seen: dict[int, object] = {}
        self._descriptions: set[str] = set()
        waiting: list[object] = [workflow.function, workflow.handler, *workflow.uses]
        while waiting:
            value = waiting.pop()
            if id(value) not in self._seen:
                self._seen[id(value)] = value
                waiting += self._within(value)
        self.digest = sha256(repr((workflow.version, sorted(self._descriptions))).encode()).hexdigest()[:16]

    def _is_own(self, module_name: str | None) -> bool:
        package = (module_name or "").partition(".")[0]
        if package == self._package:
            return True
        if package == "agentruntime" or package in sys.stdlib_module_names:
            return False
        return not (getattr(sys.modules.get(module_name or ""), "__file__", None) or "").startswith(_LIBRARIES)

    def _within(self, value: object) -> Iterable[object]:
        if isinstance(value, Tool | Delegation | Definable):
            self.found.append(value)
        elif isinstance(value, FunctionType):
            return [inspect.unwrap(value), *(self._named_by(value) if self._is_own(value.__module__) else ())]
        elif isinstance(value, MethodType):
            return value.__func__, value.__self__
        elif isinstance(value, staticmethod | classmethod):
            return (value.__func__,)
        elif isinstance(value, partial):
            return value.func, value.args, value.keywords
        elif isinstance(value, dict | list | tuple | set | frozenset):
            if len(value) <= MAX_ITEMS:
                return [*value, *value.values()] if isinstance(value, dict) else value
        elif isinstance(value, type):
            if self._is_own(value.__module__):
                return [*vars(value).values(), *value.__bases__]
        elif self._is_own(type(value).__module__):
            return type(value), getattr(value, "__dict__", None)
        return ()

    def _named_by(self, function: FunctionType) -> list[object]:
        codes = list(_codes(function.__code__))
        self._descriptions.update(map(_describe, codes))
        names = {name for code in codes for name in code.co_names}
        named: list[object] = [function.__defaults__, function.__kwdefaults__]
        named += [function.__globals__[name] for name in names if name in function.__globals__]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # The variable has no value yet.
                named.append(cell.cell_contents)
        modules: set[ModuleType] = set()
        for value in named:
            if isinstance(value, ModuleType) and value not in modules and self._is_own(value.__name__):
                modules.add(value)
                named.extend(vars(value)[name] for name in names if name in vars(value))
        return named
