"""The worker's half of the workflow runtime: running one slice, and answering questions that need the app's code."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING

import pydantic

from agentruntime.agents import Script
from agentruntime.contract import MAX_ARTIFACT_BYTES, Failure
from agentruntime.errors import FailureCode, RequestError, WorkflowError
from agentruntime.executors import shapes, tools
from agentruntime.executors.execution import Execution
from agentruntime.executors.files import Files
from agentruntime.executors.place import report
from agentruntime.executors.playback import Playback, Step, is_instant
from agentruntime.executors.program import Program
from agentruntime.executors.shapes import Adapter, Mismatch
from agentruntime.executors.signatures import explain
from agentruntime.kernel import journal
from agentruntime.kernel.definitions import Definition
from agentruntime.kernel.jobs import Inquiry, Job, SliceWork
from agentruntime.kernel.records import Outcome
from agentruntime.kernel.runtime import AwaitAct, AwaitEvent, Change, Complete, Fault, RunStep, ToolUse, Yield
from agentruntime.text import clip
from agentruntime.workflows import Workflow

if TYPE_CHECKING:
    from agentruntime.executors.scripts import Scripts

SLICE_SECONDS = 1.0
MAX_OUTSTANDING_STEPS = 512
"""Further steps wait in the worker until some of these have ended."""
MAX_PROGRESS_BYTES = 1024 * 1024
MAX_CACHED = 128
MAX_CACHED_BYTES = 32 * 1024 * 1024
REMEDY = "Restore the code, or raise its version and declare a Migration."


def _stalled(message: str) -> Outcome:
    return Outcome("failed_definite", clip(message, 1024), evidence="the code does not fit the journal", hint="stalled")


def _refusal(code: FailureCode, message: str) -> Outcome:
    return Outcome("succeeded", step=Fault(Failure(code, clip(message, 1024), False)))


class Slicer:
    def __init__(self, program: Program, files: Files) -> None:
        self._program, self._files = program, files
        self._cache: dict[tuple[int, int], Execution] = {}
        self._scripts: Scripts | None = None

    def forget(self) -> None:
        self._scripts = None
        while self._cache:
            self._cache.popitem()[1].close()

    def needs_journal_from(self, session: int, work: SliceWork) -> int:
        """The first entry that this process must be given to run the slice."""
        if execution := self._cache.get((session, work.turn)):
            return execution.read if execution.read < work.skipped or execution.can_follow(work) else 0
        return self._scripts.needs_journal_from(session, work) if self._scripts else 0

    @asynccontextmanager
    async def _execution(self, workflow: Workflow, job: Job, work: SliceWork) -> AsyncIterator[Execution]:
        """The Turn's coroutine, run as far as this journal and one slice of time take it."""
        key, cache = (job.session, work.turn), self._cache
        execution = cache.pop(key, None)
        if execution and not execution.can_follow(work):
            execution.close()
            execution = None
        execution = execution or Execution(self._program, workflow, self._files, job, work)
        try:
            await execution.advance(work, min(SLICE_SECONDS, job.timeout_ms / 4000))
            yield execution
        except BaseException:
            execution.close()
            raise
        if execution.result or execution.playback.strands.failure or key in cache:
            execution.close()
            return
        cache[key] = execution
        held_bytes = sum(each.held_bytes for each in cache.values())
        while len(cache) > MAX_CACHED or held_bytes > MAX_CACHED_BYTES:
            oldest = cache.pop(next(iter(cache)))
            held_bytes -= oldest.held_bytes
            oldest.close()

    async def run(self, definition: Definition, job: Job, work: SliceWork) -> Outcome:
        workflow = self._program.source(definition)
        if isinstance(workflow, Script):
            from agentruntime.executors.scripts import Scripts  # Its interpreter is an extra.

            self._scripts = self._scripts or Scripts(self._program, self._files)
            return await self._scripts.run(workflow, definition, job, work)
        if not isinstance(workflow, Workflow):
            return _stalled(f"The app no longer has the workflow {definition.name}. Restore it, or cancel the Turn.")
        try:
            async with self._execution(workflow, job, work) as execution:
                return await self._outcome(execution, definition, job, work)
        except Mismatch as mismatch:
            recorded = {each.code_digest for each in journal.entries(work.journal) if isinstance(each, journal.Sliced)}
            advice = REMEDY
            if recorded == {self._program.code_digest(workflow)}:
                advice = "Its functions are unchanged, so look for a clock, randomness or a global that it reads."
            return _stalled(f"The workflow {workflow.name} cannot resume: {mismatch}. {advice}")
        except WorkflowError as error:
            return _refusal("invalid_input", str(error))
        except RequestError as error:
            why = f"the workflow's artifacts are out of reach: {error.message}"
            # An outage is not the code's failure, so it does not use up the slice's few Attempts.
            return Outcome("cancelled_definite", why, evidence=why, ended=True) if error.retryable else _stalled(why)

    async def _outcome(self, execution: Execution, definition: Definition, job: Job, work: SliceWork) -> Outcome:
        playback, workflow = execution.playback, execution.workflow
        if playback.strands.failure:
            return Outcome("succeeded", step=Fault(execution.failure()))
        steps, more = _next_steps(playback)
        requests = tuple(step.request for step in steps if step.request)
        for request in requests:
            if isinstance(request.act, ToolUse):
                name = request.act.call.name
                if name not in definition.tools or (request.detached and "detached" not in definition.needs):
                    return _stalled(
                        f"The workflow {workflow.name} cannot take {playback.open[request.step]}, which this "
                        "Session's revision does not allow. Upgrade the Session, or restore the code."
                    )
                tools.check(self._program, definition, request.act.call)
        asked, ticks = tuple(step.asked for step in steps), 0 if playback.idle else playback.ticks
        entry = journal.Sliced(workflow.version, execution.digest, asked, ticks, playback.given, playback.state_version)
        change = Change(
            # Where a slice runs out of time is chance, and the state may be half made there.
            state=_changes(execution, work) if playback.idle else None,
            journal=journal.encode(entry),
            text=clip("".join(each.text for each in playback.said), MAX_PROGRESS_BYTES, "…\n"),
            events=tuple(each.event for each in playback.said if each.event),
        )
        if execution.result:
            text, typed = execution.result
            return Outcome("succeeded", text, step=Complete((), change, typed))
        run: RunStep
        if more or not playback.idle or any(map(is_instant, asked)):
            run = Yield(requests, (), change)
        elif any(step.accepts for step in playback.open.values()):
            run = AwaitEvent(requests, (), change)
        else:
            run = AwaitAct(requests, (), change, "any")
        owner = job.tenant, job.principal, job.session
        kept = [await self._files.keep(*owner, *step.artifact) for step in steps if step.artifact]
        return Outcome("succeeded", files=tuple(kept), step=run)

    async def answer(self, definition: Definition, job: Job, inquiry: Inquiry) -> Outcome:
        """A view's JSON, or no text for a value that fits. A refusal is a `Fault`. Nothing comes of it."""
        workflow = self._program.source(definition)
        if not isinstance(workflow, Workflow):
            absent = _refusal("not_found", f"the app has no workflow named {definition.name}, so it has no views")
            return absent if inquiry.kind == "view" else Outcome("succeeded")
        try:
            if inquiry.kind == "view":
                return _view(workflow, inquiry)
            if inquiry.kind == "input":
                self._program.shape(workflow).arguments(inquiry.text)
            elif adapter := await self._awaited_type(workflow, job, inquiry):
                adapter.validate_json(inquiry.text)
        except pydantic.ValidationError as error:
            return _refusal("invalid_input", f"the payload does not fit the signal {inquiry.name}: {explain(error)}")
        except WorkflowError as error:
            return _refusal("invalid_input", str(error))
        except Exception as error:
            return _refusal("invalid_input", report(f"checking the {inquiry.kind}", error))
        return Outcome("succeeded")

    async def _awaited_type(self, workflow: Workflow, job: Job, inquiry: Inquiry) -> Adapter | None:
        """The type of the wait that would take this signal, or else the one that the workflow declares for it."""
        if inquiry.turn:
            with suppress(Mismatch, RequestError):
                async with self._execution(workflow, job, inquiry.turn) as execution:
                    steps = execution.playback.open.values()
                    waits = [step.accepts for step in steps if step.asked.name == f"event {inquiry.name}"]
                if len(waits) > inquiry.ahead:
                    return waits[inquiry.ahead]
        return shapes.signal_types(workflow).get(inquiry.name)


def _view(workflow: Workflow, inquiry: Inquiry) -> Outcome:
    if (view := workflow.views.get(inquiry.name)) is None:
        return _refusal("not_found", f"{workflow.name}'s views are: {', '.join(workflow.views) or 'none'}")
    try:
        state = shapes.frozen(shapes.loaded_state(workflow, inquiry.values))
        return Outcome("succeeded", shapes.view_json(view(state)))
    except (WorkflowError, Mismatch) as error:
        return _refusal("conflict", f"the view {inquiry.name} failed: {error}")
    except Exception as error:
        return _refusal("conflict", report(f"the view {inquiry.name}", error))


def _next_steps(playback: Playback) -> tuple[list[Step], bool]:
    """The unrecorded steps that one commit can take, and whether another commit could take more at once."""
    steps: list[Step] = []
    room = MAX_ARTIFACT_BYTES
    for step in playback.unrecorded:
        if playback.outstanding + len(steps) >= MAX_OUTSTANDING_STEPS:
            break
        if room <= 0:
            return steps, True
        steps.append(step)
        if step.artifact:
            room -= max(len(step.artifact[1]), MAX_ARTIFACT_BYTES // tools.MAX_ARTIFACTS)
        elif step.request and isinstance(step.request.act, ToolUse):
            room -= 2 * len(step.request.act.call.arguments_json)
    return steps, False


def _changes(execution: Execution, work: SliceWork) -> dict[str, str | None] | None:
    stored = shapes.stored_state(execution.ctx.state, execution.workflow.version)
    before = work.values if work.written is None else work.written
    changes: dict[str, str | None] = {key: text for key, text in stored.items() if before.get(key) != text}
    return changes | dict.fromkeys(before.keys() - stored.keys()) or None
