"""One Turn of a workflow as a live coroutine, which is only a cache of its journal."""

import json
import traceback
from pathlib import Path

import msgspec
from msgspec.structs import replace

from agentruntime.contract import MAX_ARTIFACT_BYTES, ArtifactReference, Failure
from agentruntime.errors import ToolError, WorkflowError
from agentruntime.executors import shapes
from agentruntime.executors.context import WorkflowContext, value_of
from agentruntime.executors.files import Files
from agentruntime.executors.place import report
from agentruntime.executors.playback import Playback
from agentruntime.executors.program import Program
from agentruntime.executors.shapes import Mismatch
from agentruntime.kernel import journal
from agentruntime.kernel.jobs import Job, SliceWork
from agentruntime.text import clean, clip
from agentruntime.workflows import DetachedResult, Workflow

_decode_handed = msgspec.json.Decoder(journal.Handed).decode
_OWN_FOLDER = str(Path(__file__).parent)


def input_of(work: SliceWork) -> str:
    return "\n\n".join(part for part in work.parts if isinstance(part, str))


async def whole_result(
    files: Files, tenant: str, principal: str, preview: str, references: tuple[ArtifactReference, ...]
) -> str:
    """The result's parts come first, and each but the last is full. The tool's own artifacts follow."""
    content = b""
    for reference in references:
        content += await files.read(tenant, principal, reference.id)
        if reference.size_bytes < MAX_ARTIFACT_BYTES:
            break
    text = content.decode(errors="replace")
    return text if text.startswith(preview[:1024]) else preview


class Execution:
    def __init__(self, program: Program, workflow: Workflow, files: Files, job: Job, work: SliceWork) -> None:
        self._program, self._files, self.workflow = program, files, workflow
        self.digest = program.code_digest(workflow)
        self.playback = Playback(workflow, work.started_at, work.state_version)
        self.ctx = WorkflowContext(program, self.playback, job, work)
        self.read = 0
        """How many of the journal's entries it has read."""
        self.held_bytes = 0
        """A measure of its memory: all that it has been given."""
        self.result: tuple[str, bool] | None = None
        self._began = self._refused_input = False

    def can_follow(self, work: SliceWork) -> bool:
        """Not back in time, and not over other code's slices, which would have had it begin differently."""
        unread = journal.entries(work.journal_from(self.read))
        return self.read <= work.journal_length and all(
            entry.code_digest == self.digest for entry in unread if isinstance(entry, journal.Sliced)
        )

    async def advance(self, work: SliceWork, seconds: float) -> None:
        """Read what is new and run the code. Raises `Mismatch`, or a `RequestError` if a result cannot be read."""
        playback, unread = self.playback, work.journal_from(self.read)
        for entry in journal.entries(unread):
            if isinstance(entry, journal.Returned) and entry.whole:
                entry = replace(entry, text=await self._whole(entry.text, entry.whole))
            playback.read(entry)
        self.held_bytes += sum(map(len, unread))
        self.read = work.journal_length
        if not self._began:
            self._began = True
            await self._begin(work)
        playback.run(seconds)
        failure = playback.strands.failure
        if isinstance(failure, Mismatch):
            raise failure
        if failure and playback.replaying:
            raise Mismatch(f"the code now fails before {playback.next_recorded}: {self.failure().message}")

    async def _whole(self, preview: str, references: tuple[ArtifactReference, ...]) -> str:
        text = await whole_result(self._files, self.ctx.tenant, self.ctx.principal, preview, references)
        self.held_bytes += len(text)
        return text

    async def _begin(self, work: SliceWork) -> None:
        self.ctx.state.update(shapes.loaded_state(self.workflow, work.values))
        self.held_bytes += sum(map(len, work.values.values())) + len(text := input_of(work))
        if not work.entry:
            self.playback.strands.spawn(self._main(text))
            return
        if self.workflow.handler is None:
            raise Mismatch("a detached call has ended, and the code no longer has an on_result handler")
        handed = _decode_handed(text)
        if handed.whole:
            handed.text = await self._whole(handed.text, handed.whole)
        self.playback.strands.spawn(self._handle(handed))

    async def _main(self, text: str) -> None:
        shape = self._program.shape(self.workflow)
        self._refused_input = True
        arguments = shape.arguments(text)
        self._refused_input = False
        self.result = shape.result(await self.workflow.function(self.ctx, *arguments))

    async def _handle(self, handed: journal.Handed) -> None:
        program, workflow = self._program, self.workflow
        assert workflow.handler is not None
        value, error = None, None
        try:
            returned = journal.Returned(0, 0, handed.disposition, handed.text)
            value = value_of(program, program.tools_of(workflow).get(handed.name), handed.name, returned)
        except (ToolError, WorkflowError) as raised:
            error = raised
        stale = handed.values_version != self.playback.state_version
        result = DetachedResult(
            handed.operation_id, handed.name, json.loads(handed.arguments_json), value, error, stale
        )
        self.result = program.shape(workflow, handler=True).result(await workflow.handler(self.ctx, result))

    def failure(self) -> Failure:
        """Only our own errors and `ToolError` are quoted: any other's text may hold content or secrets."""
        error = self.playback.strands.failure
        assert error is not None
        if isinstance(error, WorkflowError):
            message = str(error)
        elif isinstance(error, ToolError):
            message = f"{error.step} failed: {error}" if error.step else str(error)
        else:
            message = report(f"the workflow {self.workflow.name}", error, self.ctx.session_id)
            frames = [
                each for each in traceback.extract_tb(error.__traceback__) if not each.filename.startswith(_OWN_FOLDER)
            ]
            message += f" at {Path(frames[-1].filename).name}, line {frames[-1].lineno}" if frames else ""
        code = "conflict" if isinstance(error, ToolError) else "internal"
        message = clip(clean(message), 1024) or "the workflow failed"
        return Failure("invalid_input" if self._refused_input else code, message, False)  # type: ignore[arg-type]

    def close(self) -> None:
        self.playback.strands.close()
