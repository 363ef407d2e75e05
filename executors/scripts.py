"""One slice of a sandboxed script's child Session.

The journal holds each round of calls that the script awaited, and their results. That is all that is durable: a process
that takes the script up runs it again from the top on those results, unless it still has a dump of it from later on.
"""

from copy import copy
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, NamedTuple

from msgspec.structs import replace

from agentruntime.agents import Script
from agentruntime.errors import Denied, RequestError, ToolError, WorkflowError
from agentruntime.executors import tools
from agentruntime.executors.context import value_of
from agentruntime.executors.execution import input_of, whole_result
from agentruntime.executors.files import Files
from agentruntime.executors.interpreter import Progress, ScriptError, explain, interpreter
from agentruntime.executors.program import Program
from agentruntime.kernel import journal
from agentruntime.kernel.definitions import Definition
from agentruntime.kernel.jobs import Job, SliceWork
from agentruntime.kernel.records import Outcome
from agentruntime.kernel.runtime import AwaitAct, Change, Complete, Request, ToolUse
from agentruntime.kernel.views import moment
from agentruntime.text import unfenced

MAX_DUMPS = 128
MAX_DUMPED_BYTES = 32 * 1024 * 1024


@dataclass
class _Round:
    asked: tuple[journal.Asked, ...]
    results: list[journal.Returned] = field(default_factory=list)


class _Dump(NamedTuple):
    """A script's state, once it had read so many of the journal's entries and had the results of so many calls."""

    read: int
    calls: int
    state: bytes
    progress: Progress


def _rounds(recorded: list[bytes]) -> list[_Round]:
    rounds: list[_Round] = []
    for entry in journal.entries(recorded):
        if isinstance(entry, journal.Sliced):
            rounds.append(_Round(entry.asked))
        elif isinstance(entry, journal.Returned):
            rounds[-1].results.append(entry)
    return rounds


def _asked(progress: Progress) -> tuple[journal.Asked, ...]:
    return tuple(
        journal.Asked(number, call.name, blake2b(call.arguments_json.encode(), digest_size=8).hexdigest())
        for number, call in progress.calls.items()
    )


def _ended(progress: Progress, text: str) -> Outcome:
    text = progress.output + text
    return Outcome("succeeded", text or "The script printed nothing, and ended with no value.", step=Complete())


def _failed(progress: Progress, calls: int, why: str) -> Outcome:
    """This is its result, and not a Fault, since the model must read it and a Fault's message holds no content."""
    return _ended(progress, f"The script failed. The {calls} tool calls that it had made stand.\n{why}")


class Scripts:
    def __init__(self, program: Program, files: Files) -> None:
        self._program, self._files = program, files
        self._dumps: dict[int, _Dump] = {}
        """By Session."""

    def needs_journal_from(self, session: int, work: SliceWork) -> int:
        dump = self._dumps.get(session)
        return dump.read if dump and dump.read <= work.journal_length else 0

    async def run(self, script: Script, definition: Definition, job: Job, work: SliceWork) -> Outcome:
        dump, now = self._dumps.pop(job.session, None), moment(work.started_at)
        if dump and dump.read > work.journal_length:
            dump = None
        rounds = _rounds(work.journal_from(dump.read if dump else 0))
        calls = (dump.calls if dump else 0) + sum(len(each.asked) for each in rounds)
        with interpreter(script.sandbox, definition.tools, now, job.session, job.timeout_ms / 1000 - 10) as running:
            try:
                if dump:
                    running.load(dump.state, dump.progress)
                else:
                    running.start(unfenced(input_of(work)))
                for each in rounds:
                    if not running.waiting or _asked(running.progress) != each.asked:
                        return _failed(running.progress, calls, "It took another path when it was resumed.")
                    running.resume(await self._values(definition, job, each))
                if not running.waiting:
                    unawaited = ", ".join(sorted({call.name for call in running.progress.calls.values()}))
                    note = unawaited and f"\nCalls of {unawaited} were never awaited, so they did not run."
                    return _ended(running.progress, running.result() + note)
                if not running.progress.calls:
                    return _failed(running.progress, calls, "It waits for something that can never happen.")
                self._keep(job.session, _Dump(work.journal_length, calls, running.dump(), running.progress))
            except ScriptError as error:
                return _failed(running.progress, calls, explain(error))
            except RequestError as error:
                why = f"a result that the script needs is out of reach: {error.message}"
                return Outcome("cancelled_definite" if error.retryable else "failed_definite", why, ended=True)
        return self._awaiting(definition, running.progress)

    def _awaiting(self, definition: Definition, progress: Progress) -> Outcome:
        requests = []
        for number, call in progress.calls.items():
            tools.check(self._program, definition, checked := copy(call))
            requests.append(Request(ToolUse(checked), number))
        change = Change(journal=journal.encode(journal.Sliced(1, definition.code_digest, _asked(progress))))
        return Outcome("succeeded", step=AwaitAct(tuple(requests), (), change))

    async def _values(self, definition: Definition, job: Job, of: _Round) -> dict[int, Any]:
        names = {asked.step: asked.name for asked in of.asked}
        return {each.step: await self._value(definition, job, names[each.step], each) for each in of.results}

    async def _value(self, definition: Definition, job: Job, name: str, result: journal.Returned) -> Any:
        if result.whole:
            text = await whole_result(self._files, job.tenant, job.principal, result.text, result.whole)
            result = replace(result, text=text)
        if result.disposition == "succeeded" and definition.tools[name].agent:
            return result.text
        try:
            return value_of(self._program, None, name, result)
        except (ToolError, WorkflowError) as error:
            return (PermissionError if isinstance(error, Denied) else RuntimeError)(str(error))

    def _keep(self, session: int, dump: _Dump) -> None:
        dumps = self._dumps
        dumps[session] = dump
        while len(dumps) > MAX_DUMPS or sum(len(each.state) for each in dumps.values()) > MAX_DUMPED_BYTES:
            del dumps[next(iter(dumps))]
