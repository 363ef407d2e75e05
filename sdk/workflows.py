"""Declaring workflows: durable programs in plain async Python."""

import inspect
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime, timedelta
from typing import Any, Literal, Protocol, TypedDict, TypeVar, Unpack, overload
from uuid import UUID

from agentruntime.agents import AnyTool, Definable, Delegation
from agentruntime.budget import Budget
from agentruntime.contract import ArtifactReference
from agentruntime.errors import DefinitionError
from agentruntime.names import checked_duration, checked_name, listed_names
from agentruntime.parameters import parameters_of
from agentruntime.tools import Tool

T = TypeVar("T")
Entry = Callable[..., Coroutine[Any, Any, Any]]
View = TypeVar("View", bound=Callable[[Any], Any])
Handler = TypeVar("Handler", bound=Entry)


class Context(Protocol):
    """A workflow's only way to the world.

    Its code is run again from the top whenever a process takes it up, and is given the recorded result of each step
    that it has already taken. So it must await nothing but these methods, and ask for the same steps each time.
    """

    tenant: str
    principal: str
    session_id: str
    turn_id: str
    context: Any
    """The Input's `context`. It comes from the caller and grants nothing."""
    attachments: Sequence[ArtifactReference]

    @property
    def state(self) -> dict[str, Any]:
        """JSON values that are kept between Turns, and stored each time that the workflow waits or returns."""

    @property
    def version(self) -> int:
        """The version of the workflow under which this Turn began."""

    @overload
    async def call(self, tool: Tool[..., Coroutine[Any, Any, T]], /, *args: Any, **kwargs: Any) -> T: ...
    @overload
    async def call(self, tool: Tool[..., T], /, *args: Any, **kwargs: Any) -> T: ...
    @overload
    async def call(self, tool: Delegation, /, *args: Any, **kwargs: Any) -> Any: ...
    async def call(self, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call a tool, under its approval rule and the workflow's Policy. A failure raises `ToolError`."""

    async def ask(self, agent: Definable | Delegation, input: Any, *, budget: Budget | None = None) -> Any:
        """Put a question to an Agent or a workflow, in a child Session. Gives its text, or its typed output."""

    async def detach(self, tool: AnyTool | Definable, /, *args: Any, **kwargs: Any) -> None:
        """Start a call that may outlive this Turn. Its result goes to the workflow's `on_result` handler."""

    async def gather(
        self, *branches: Awaitable[Any], limit: int | None = None, return_exceptions: bool = False
    ) -> list[Any]:
        """Run branches side by side, at most `limit` at once, and give their results in the order of the arguments.

        After a failure no further branch starts, and the failure is raised once those under way have ended.
        """

    async def sleep(self, duration: timedelta | float | datetime) -> None:
        """Wait for a while, or until a time."""

    async def event(self, name: str, type: Any = Any, *, timeout: timedelta | float | None = None) -> Any:
        """Take the next signal of this name that fits `type`, even one that came early. May raise `TimeoutError`."""

    async def now(self) -> datetime:
        """When the latest result that the code has seen was recorded, or else when the Turn began. In UTC."""

    async def random(self) -> float:
        """A number from 0 up to 1, the same on every replay. It is not fit for secrets."""

    async def uuid(self) -> UUID:
        """A UUID, the same on every replay. It is not fit for secrets."""

    async def pause(self) -> None:
        """Let a long computation be split between slices here."""

    async def artifact(self, content: bytes | str, media_type: str = "text/plain") -> ArtifactReference:
        """Keep `content` with the Session."""

    def progress(self, text: str) -> None:
        """Add a line to the Turn's stream, once however often the code is replayed."""


@dataclass(frozen=True)
class DetachedResult:
    """What became of a call that `ctx.detach` started."""

    operation_id: str
    name: str
    arguments: dict[str, Any]
    value: Any
    error: Exception | None
    """What `ctx.call` would have raised."""
    stale: bool
    """`ctx.state` has changed since the call was started, so `value` may not fit it any more."""


@dataclass(frozen=True)
class Migration:
    """Leave for the present code to take up Turns and state that version `from_version` left behind.

    `renamed` maps the names of tools, Agents and signals that it recorded to their present ones. Its steps with a name
    in `changed` may have had other arguments than the code now gives. `state` turns its `ctx.state` into today's.
    """

    from_version: int
    _: KW_ONLY
    renamed: Mapping[str, str] = field(default_factory=dict)
    changed: Collection[str] = ()
    state: Callable[[dict[str, Any]], dict[str, Any]] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "changed", listed_names(self.changed))


class WorkflowOptions(TypedDict, total=False):
    name: str
    description: str
    uses: Sequence[AnyTool | Definable]
    signals: Mapping[str, Any]
    version: int
    migrations: Sequence[Migration]
    budget: Budget
    timeout: timedelta | float
    step_timeout: timedelta | float
    finality_gate: Literal["postgres_commit"]


class Workflow(Definable):
    """One Turn lasts at most `timeout`, and its code runs for at most `step_timeout` between two awaits."""

    def __init__(
        self,
        function: Entry,
        *,
        name: str | None = None,
        description: str | None = None,
        uses: Sequence[AnyTool | Definable] = (),
        signals: Mapping[str, Any] | None = None,
        version: int = 1,
        migrations: Sequence[Migration] = (),
        budget: Budget | None = None,
        timeout: timedelta | float = timedelta(days=366),
        step_timeout: timedelta | float = timedelta(minutes=1),
        finality_gate: str = "postgres_commit",
    ) -> None:
        description = description or inspect.getdoc(function) or ""
        super().__init__(name or getattr(function, "__name__", ""), description, budget, timeout)
        self.function = _checked_entry(function, f"the workflow {self.name}", "(ctx) or (ctx, input)", (1, 2))
        self.uses, self.version, self.finality_gate = list(uses), version, finality_gate
        self.signals = {checked_name(name, "a signal"): kind for name, kind in (signals or {}).items()}
        self.step_timeout = checked_duration(step_timeout, f"{self.name}'s step_timeout")
        self.views: dict[str, Callable[[Any], Any]] = {}
        self.handler: Entry | None = None
        for each in self.uses:
            if not isinstance(each, Tool | Delegation | Definable):
                raise DefinitionError(f"{self.name} uses {each!r}, which is not a tool, an Agent or a workflow")
        if not isinstance(version, int) or not 1 <= version < 2**31:
            raise DefinitionError(f"{self.name}'s version must be a whole number from 1")
        self.migrations = {each.from_version: each for each in migrations if isinstance(each, Migration)}
        if len(self.migrations) < len(migrations) or version in self.migrations:
            raise DefinitionError(f"{self.name}'s migrations must each be a Migration from a different, other version")

    def view(self, function: View) -> View:
        """Declare a read-only entry: a plain function of the stored `ctx.state`, served under its own name."""
        name = checked_name(getattr(function, "__name__", None), "a view")
        if inspect.iscoroutinefunction(function) or len(parameters_of(function)) != 1:
            raise DefinitionError(f"the view {name} can only read: write it as a plain `def {name}(state)`")
        if self.views.setdefault(name, function) is not function:
            raise DefinitionError(f"{self.name} has two views named {name}")
        return function

    def on_result(self, function: Handler) -> Handler:
        """Permit `ctx.detach`, and declare the entry that gets each `DetachedResult`, in a Turn of its own."""
        if self.handler:
            raise DefinitionError(f"{self.name} has a result handler already")
        self.handler = _checked_entry(function, f"{self.name}'s result handler", "(ctx, result)", (2,))
        return function


def _checked_entry(function: Entry, owner: str, form: str, counts: tuple[int, ...]) -> Entry:
    if not inspect.iscoroutinefunction(function):
        raise DefinitionError(f"{owner} must be an `async def` that takes {form}")
    parameters = parameters_of(function)
    if len(parameters) not in counts or any(each.kind > each.POSITIONAL_OR_KEYWORD for each in parameters):
        raise DefinitionError(f"{owner} must take {form}: put several values in one pydantic model")
    return function


@overload
def workflow(function: Entry, /, **options: Unpack[WorkflowOptions]) -> Workflow: ...
@overload
def workflow(**options: Unpack[WorkflowOptions]) -> Callable[[Entry], Workflow]: ...
def workflow(
    function: Entry | None = None, /, **options: Unpack[WorkflowOptions]
) -> Workflow | Callable[[Entry], Workflow]:
    """Make an async function of a `Context` and an input a workflow. Each Input runs it once.

    It may use the tools and Agents that its code names, and those in `uses`.
    """
    if function is None:
        return lambda function: Workflow(function, **options)
    return Workflow(function, **options)
