"""Declaring tools."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from functools import update_wrapper
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack, get_args, overload

from agentruntime.contract import Target, Verb
from agentruntime.errors import DefinitionError
from agentruntime.messages import Artifact
from agentruntime.names import checked_duration, checked_name

P = ParamSpec("P")
R = TypeVar("R")
Reconciler = TypeVar("Reconciler", bound=Callable[..., Any])


@dataclass(frozen=True, slots=True)
class ToolContext:
    """What the host binds for one call. The model never sees it and cannot set it."""

    operation_id: str
    """The same on every Attempt of one call: pass it to other systems as their idempotency key."""
    tenant: str
    principal: str
    session_id: str
    context: Any = None
    """The Input's `context`. It comes from the caller and grants nothing."""
    deps: Any = None
    """What `App(lifespan=...)` yielded in this process."""
    artifacts: list[Artifact] = field(default_factory=list)

    def artifact(self, content: bytes | str, media_type: str = "text/plain") -> None:
        """Keep `content` with the Session, if the call succeeds."""
        self.artifacts.append(Artifact(content, media_type))


@dataclass(frozen=True, kw_only=True)
class ApprovalRule:
    """When a call needs a person's approval, and whose. `when` and `summary` take any of the tool's parameters."""

    when: Callable[..., bool] | None = None
    by: str | None = None
    expires: timedelta = timedelta(hours=24)
    summary: Callable[..., str] | str | None = None
    verb: Verb = "execute"
    target: Target = "workspace-service"
    maximum_uses: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "expires", checked_duration(self.expires, "an ApprovalRule's expires"))
        if self.by is not None:
            checked_name(self.by, "a role")
        if not (self.when is None or callable(self.when)):
            raise DefinitionError("an ApprovalRule's when is a function: leave it out to ask every time")
        if inspect.iscoroutinefunction(self.when) or inspect.iscoroutinefunction(self.summary):
            raise DefinitionError("an ApprovalRule's when and summary must be plain functions, not async ones")
        for name, value, allowed in (("verb", self.verb, Verb), ("target", self.target, Target)):
            if value not in get_args(allowed):
                raise DefinitionError(f"an ApprovalRule's {name} is one of {', '.join(get_args(allowed))}")
        if not isinstance(self.maximum_uses, int) or not 1 <= self.maximum_uses <= 32:
            raise DefinitionError("an ApprovalRule's maximum_uses is from 1 to 32")


def as_rule(approval: ApprovalRule | bool) -> ApprovalRule | None:
    if not isinstance(approval, ApprovalRule | bool):
        raise DefinitionError("approval is True, False or an ApprovalRule(when=...)")
    return ApprovalRule() if approval is True else approval or None


class ToolOptions(TypedDict, total=False):
    name: str
    description: str
    read_only: bool
    idempotent_for: timedelta
    approval: ApprovalRule | bool
    max_attempts: int
    timeout: timedelta | float
    num_cpus: float
    num_gpus: float
    memory: int


class Tool(Generic[P, R]):
    """A function that a model may call. It stays an ordinary callable."""

    def __init__(
        self,
        function: Callable[P, R],
        *,
        name: str | None = None,
        description: str | None = None,
        read_only: bool = False,
        idempotent_for: timedelta | None = None,
        approval: ApprovalRule | bool = False,
        max_attempts: int | None = None,
        timeout: timedelta | float = timedelta(minutes=10),
        num_cpus: float = 0,
        num_gpus: float = 0,
        memory: int | None = None,
    ) -> None:
        if not inspect.isroutine(inspect.unwrap(function)):
            raise DefinitionError(f"a tool is a function or a method, not {function!r}: give options by name")
        update_wrapper(self, function)
        self.function = function
        self.name = checked_name(name or getattr(function, "__name__", None), "a tool")
        self.description = description
        self.read_only = read_only
        self.idempotent_for = (
            None if idempotent_for is None else checked_duration(idempotent_for, f"{self.name}'s idempotent_for")
        )
        self.approval = as_rule(approval)
        self.max_attempts = max_attempts
        self.timeout = checked_duration(timeout, f"{self.name}'s timeout")
        self.num_cpus, self.num_gpus, self.memory = num_cpus, num_gpus, memory
        self.reconcile: Callable[..., Any] | None = None
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise DefinitionError(f"the tool {self.name} is a generator: return its result instead")
        if read_only and idempotent_for is not None:
            raise DefinitionError(f"the tool {self.name} is read_only, so idempotent_for means nothing: drop one")
        if max_attempts is not None and not 1 <= max_attempts <= 100:
            raise DefinitionError(f"the tool {self.name}'s max_attempts must be from 1 to 100")
        if num_cpus < 0 or num_gpus < 0 or (memory is not None and memory < 2**20):
            raise DefinitionError(f"the tool {self.name} asks for negative CPUs or GPUs, or under 1 MiB of memory")

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<tool {self.name}>"

    def reconciler(self, function: Reconciler) -> Reconciler:
        """Declare how to find out whether an interrupted call took effect.

        The function returns the call's result, or raises `ToolError` if it definitely did not happen. Any other
        exception leaves the outcome unknown.
        """
        if self.read_only or self.idempotent_for is not None:
            raise DefinitionError(f"the tool {self.name} is safe to send again, so it takes no reconciler")
        self.reconcile = function
        return function


@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(
    function: Callable[P, R] | None = None, /, **options: Unpack[ToolOptions]
) -> Tool[P, R] | Callable[[Callable[P, R]], Tool[P, R]]:
    """Make a function a tool. Its schema and description come from its signature and docstring.

    Unless it is `read_only` or `idempotent_for` a while, an interrupted call is never run again.
    """
    if function is None:
        return lambda function: Tool(function, **options)
    return Tool(function, **options)
