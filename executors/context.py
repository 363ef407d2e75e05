"""The `Context` that a workflow's code is given."""

import inspect
import json
import random
from collections.abc import Awaitable
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

import pydantic

from agentruntime.agents import Agent, AnyTool, Definable, Delegation
from agentruntime.budget import Budget
from agentruntime.contract import ArtifactReference
from agentruntime.errors import DefinitionError, Denied, InvalidInput, ToolError, WorkflowError
from agentruntime.executors import files, shapes
from agentruntime.executors.playback import Playback
from agentruntime.executors.program import Program
from agentruntime.executors.signatures import explain
from agentruntime.kernel import ids
from agentruntime.kernel.amounts import UNLIMITED, Limits
from agentruntime.kernel.jobs import Job, SliceWork
from agentruntime.kernel.journal import Returned
from agentruntime.kernel.runtime import Request, Subscription, Timer, ToolUse
from agentruntime.kernel.views import moment
from agentruntime.messages import Artifact, Attachment, Call
from agentruntime.names import LONGEST, checked_name
from agentruntime.text import clean, unfenced
from agentruntime.tools import Tool
from agentruntime.workflows import Workflow

SIGNAL_DISCARDED = "signal.discarded"
_first_value = json.JSONDecoder().raw_decode


def _milliseconds(duration: object, what: str) -> int:
    """One that has run out already is 0."""
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not isinstance(seconds, int | float) or not seconds <= LONGEST.total_seconds():
        raise WorkflowError(f"{what} takes a timedelta or a number of seconds, up to 10 years")
    return round(max(seconds, 0) * 1000)


def value_of(program: Program, tool: AnyTool | None, name: str, result: Returned) -> Any:
    """What a call gives the code, or the exception that it raises there."""
    if result.disposition != "succeeded":
        raise (Denied if result.disposition == "denied" else ToolError)(result.text)
    try:
        if isinstance(tool, Delegation):
            return _answer(program, tool.target, result.text)
        # A note may follow the value, and an admin who settles a call need not know its result.
        value, end = _first_value(result.text or "null")
        adapter = program.returns(tool) if tool and value is not None else None
        return adapter.validate_json(result.text[:end]) if adapter else value
    except pydantic.ValidationError as error:
        raise WorkflowError(f"{name} succeeded, but its result does not fit its type: {explain(error)}") from None
    except json.JSONDecodeError:
        raise WorkflowError(f"{name} succeeded, but its whole result could not be kept") from None


def _answer(program: Program, target: Definable, text: str) -> Any:
    if isinstance(target, Agent):
        return text if target.output in (None, str) else program.output(target).validate_json(unfenced(text))
    assert isinstance(target, Workflow)
    shape = program.shape(target)
    return shape.output.validate_json(text) if shape.output and not shape.returns_text else text


class WorkflowContext:
    def __init__(self, program: Program, playback: Playback, job: Job, work: SliceWork) -> None:
        self.tenant, self.principal = job.tenant, job.principal
        self.session_id, self.turn_id = ids.encode("sess", job.session), ids.encode("turn", job.session, work.turn)
        self.context = json.loads(job.context_json) if job.context_json else None
        self.attachments = [part.reference for part in work.parts if isinstance(part, Attachment)]
        self._program, self._playback, self._strands = program, playback, playback.strands
        self._random = random.Random(ids.derived_key(job.session, work.turn, work.started_at))
        self._state: dict[str, Any] = {}

    @property
    def state(self) -> dict[str, Any]:
        return self._state

    @property
    def version(self) -> int:
        return self._playback.version

    def _declared(self, used: object) -> AnyTool:
        if not isinstance(used, Tool | Delegation | Definable):
            raise WorkflowError(f"a {type(used).__name__} is not a tool, an Agent or a workflow: is @tool missing?")
        workflow = self._playback.workflow
        tool = self._program.used(workflow, used)
        if tool is None:
            message = f"{workflow.name} uses {used.name}, which its code does not name: add it to @workflow(uses=[...])"
            self._strands.halt(WorkflowError(message))
        return tool

    async def _use(
        self, kind: str, tool: AnyTool, args: tuple[Any, ...], kwargs: dict[str, Any], limits: Limits = UNLIMITED
    ) -> Any:
        arguments = shapes.named_arguments(self._program.signature(tool).names, args, kwargs, tool.name)
        if isinstance(tool, Delegation) and "input" in arguments:
            arguments["input"] = shapes.input_text(arguments["input"])
        sent, canonical = shapes.arguments_json(arguments, tool.name)
        step = self._playback.ask(f"{kind} {tool.name}", canonical)
        number = step.asked.step
        step.request = Request(ToolUse(Call(str(number), tool.name, sent), limits), number, kind == "detach")
        result = await self._strands.park()
        if kind == "detach":
            return None
        try:
            return value_of(self._program, tool, str(step), result)
        except ToolError as error:
            error.step = str(step)
            raise

    async def call(self, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
        declared = self._declared(tool)
        return await self._use("ask" if isinstance(declared, Delegation) else "call", declared, args, kwargs)

    async def ask(self, agent: Definable | Delegation, input: Any, *, budget: Budget | None = None) -> Any:
        declared = self._declared(agent)
        if not isinstance(declared, Delegation):
            raise WorkflowError(f"{declared.name} is a tool: use ctx.call")
        return await self._use("ask", declared, (input,), {}, Limits.of(budget.limits() if budget else None))

    async def detach(self, tool: AnyTool | Definable, /, *args: Any, **kwargs: Any) -> None:
        workflow = self._playback.workflow
        if workflow.handler is None:
            message = f"{workflow.name} may not detach work: declare a handler with @{workflow.name}.on_result"
            self._strands.halt(WorkflowError(message))
        await self._use("detach", self._declared(tool), args, kwargs)

    async def gather(
        self, *branches: Awaitable[Any], limit: int | None = None, return_exceptions: bool = False
    ) -> list[Any]:
        if not all(map(inspect.isawaitable, branches)):
            raise WorkflowError("ctx.gather takes awaitables one by one: write ctx.gather(*branches)")
        if limit is not None and not (isinstance(limit, int) and limit > 0):
            raise WorkflowError("ctx.gather's limit is a whole number above 0")
        return await self._strands.gather(branches, limit or len(branches), return_exceptions)

    async def sleep(self, duration: timedelta | float | datetime) -> None:
        now = self._playback.now
        if isinstance(duration, datetime):
            if duration.tzinfo is None:
                raise WorkflowError("ctx.sleep needs a datetime that has a time zone")
            duration -= moment(now)
        milliseconds = _milliseconds(duration, "ctx.sleep")
        step = self._playback.ask("sleep", str(milliseconds))
        step.request = Request(Timer(now + milliseconds), step.asked.step)
        await self._strands.park()

    async def event(self, name: str, type: Any = Any, *, timeout: timedelta | float | None = None) -> Any:
        playback = self._playback
        try:
            checked_name(name, "a signal")
            adapter = shapes.adapter_for(playback.workflow.signals.get(name, Any) if type is Any else type)
        except (DefinitionError, pydantic.PydanticUserError) as error:
            raise WorkflowError(f"ctx.event takes a name and a type that pydantic validates: {error}") from None
        milliseconds = None if timeout is None else _milliseconds(timeout, "ctx.event's timeout")
        until = 0 if milliseconds is None else playback.now + milliseconds
        while True:
            step = playback.ask(f"event {name}", str(milliseconds))
            step.request, step.accepts = Request(Subscription(name, until), step.asked.step), adapter
            result = await self._strands.park()
            if result.disposition != "succeeded":
                raise TimeoutError(f"no signal {name} came in time")
            try:
                return adapter.validate_json(result.text)
            except Exception:
                # It came before this wait was open, when nothing could have refused it. A validator may raise anything.
                playback.say(event=SIGNAL_DISCARDED)

    async def now(self) -> datetime:
        await self.pause()
        return moment(self._playback.now)

    async def random(self) -> float:
        await self.pause()
        return self._random.random()

    async def uuid(self) -> UUID:
        await self.pause()
        return UUID(int=self._random.getrandbits(128), version=4)

    async def pause(self) -> None:
        await self._strands.pause()

    async def artifact(self, content: bytes | str, media_type: str = "text/plain") -> ArtifactReference:
        if not isinstance(content, str | bytes | bytearray | memoryview):
            raise WorkflowError("an artifact's content is bytes or text")
        try:
            artifact = files.checked(Artifact(content, media_type))
        except InvalidInput as error:
            raise WorkflowError(error.message) from None
        self._playback.ask("artifact", artifact[1]).artifact = artifact
        reference: ArtifactReference = await self._strands.park()
        return reference

    def progress(self, text: str) -> None:
        self._playback.say(clean(str(text)).removesuffix("\n") + "\n")
