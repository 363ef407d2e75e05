"""Checking a tool call, running it, and turning what comes back into an Outcome."""

import json
from dataclasses import dataclass
from typing import Any

import pydantic
from msgspec.structs import replace
from pydantic_core import to_jsonable_python

from agentruntime.contract import MAX_ARTIFACT_BYTES
from agentruntime.errors import ReportedFailure, RequestError, ToolError
from agentruntime.executors import files
from agentruntime.executors.pinning import contract_of
from agentruntime.executors.place import Place, is_cancelling, report
from agentruntime.executors.program import Program
from agentruntime.executors.schemas import schema_problem
from agentruntime.executors.signatures import Signature, explain
from agentruntime.kernel import ids
from agentruntime.kernel.attention import MAX_SUMMARY_BYTES, summarize
from agentruntime.kernel.definitions import Definition
from agentruntime.kernel.jobs import Job, ToolWork
from agentruntime.kernel.records import Outcome
from agentruntime.messages import Artifact, Call
from agentruntime.text import byte_length, clean, clean_value, clip
from agentruntime.tools import Tool, ToolContext

PREVIEW_BYTES = 32 * 1024
MAX_RESULT_PARTS = 8
"""A result that is longer than its preview is kept whole, in up to this many artifacts."""
MAX_ARTIFACTS = 32


def check(program: Program, definition: Definition, call: Call) -> None:
    """Fill in whether a call is valid, whether it needs an Approval, and how to show it. This runs users' code."""
    tool = program.tool(definition, call.name)
    if call.problem:
        return
    if tool is None:
        known = ", ".join(name for name in definition.tools if program.tool(definition, name)) or "none"
        call.problem = f"There is no tool named {call.name}. The tools are: {known}."
        return
    signature, spec = program.signature(tool), definition.tools[call.name]
    if spec.schema_version and (problem := schema_problem(spec.schema_json, call.arguments_json)):
        call.problem = f"The arguments are not valid, so the call did not run. {problem}"
        return
    try:
        values = signature.validate(call.arguments_json)
        rule = tool.approval
        call.needs_approval = rule is not None and (signature.when is None or bool(signature.when(values)))
        if rule or spec.contract.consequential or signature.has_secrets:
            call.summary = _summary(signature, values)
    except pydantic.ValidationError as error:
        call.problem = f"The arguments are not valid, so the call did not run. {explain(error)}"
    except (Exception, SystemExit) as error:
        call.problem = f"The call did not run: {report(f'checking a call of {call.name}', error)}."


def _summary(signature: Signature, values: dict[str, Any]) -> str:
    rule = signature.tool.approval
    own = signature.summary(values) if signature.summary else rule.summary if rule else None
    if own:
        return clip(clean(str(own)), MAX_SUMMARY_BYTES)
    return summarize(signature.tool.name, clean_value(to_jsonable_python(values, bytes_mode="base64", fallback=repr)))


def context_for(job: Job, place: Place) -> ToolContext:
    return ToolContext(
        ids.encode("op", job.session, job.operation),
        job.tenant,
        job.principal,
        ids.encode("sess", job.session),
        json.loads(job.context_json) if job.context_json else None,
        place.deps,
    )


def as_text(value: Any, always_json: bool) -> str:
    """A result as a model reads it. A workflow needs to tell a string from its JSON, so it is `always_json`."""
    if isinstance(value, str) and not always_json:
        return clean(value)
    return to_json(value, fallback=str)


def to_json(value: Any, fallback: Any = None) -> str:
    plain = to_jsonable_python(clean_value(value), bytes_mode="base64", inf_nan_mode="null", fallback=fallback)
    return json.dumps(clean_value(plain), ensure_ascii=False, separators=(",", ":"))


@dataclass(slots=True)
class Returned:
    """A success, before its artifacts have been stored."""

    text: str
    artifacts: list[Artifact]


def _not_run(work: ToolWork, why: str) -> Outcome:
    if work.reconciles is not None:
        return Outcome("unknown", evidence=why)
    return Outcome("failed_definite", f"The call did not run: {why}.", evidence=why, ended=True)


async def run(program: Program, definition: Definition, job: Job, work: ToolWork, place: Place) -> Outcome | Returned:
    name, reconciling = work.call.name, work.reconciles is not None
    tool = program.tool(definition, name)
    if not isinstance(tool, Tool):
        return _not_run(work, f"the app no longer has the tool {name}")
    pinned_effect = work.contract.effect
    if pinned_effect in ("none", "idempotent") and contract_of(tool).effect not in ("none", pinned_effect):
        return _not_run(
            work, f"{name} is no longer safe to repeat, as this Session's revision says: upgrade the Session"
        )
    signature = program.signature(tool)
    function = signature.reconcile if reconciling else signature.run
    if function is None:
        return _not_run(work, f"{name} no longer has a reconciler")
    try:
        if not place.entered:
            await place.enter()
        ctx = context_for(job, place) if function.takes_context else None
        arguments = function.arguments(signature.validate(work.call.arguments_json), ctx)
    except (Exception, SystemExit) as error:
        return _not_run(work, report(f"preparing to run {name}", error))
    try:
        value = await place.call(function.function, **arguments)
    except (ToolError, ReportedFailure) as error:
        text = clip(clean(str(error)), PREVIEW_BYTES) or "The tool failed."
        if isinstance(error, ReportedFailure) and work.contract.consequential:
            return Outcome("unknown", evidence=clip(f"its server answered with an error: {text}", 1024), ended=True)
        return Outcome("failed_definite", text, evidence="it raised ToolError", ended=True)
    except BaseException as error:
        if is_cancelling(error):
            raise
        why = report(f"{name}'s reconciler" if reconciling else name, error, ids.encode("sess", job.session))
        if work.contract.consequential:
            return Outcome("unknown", evidence=why, ended=True)
        return Outcome("failed_definite", f"The tool failed: {why}.", evidence=why, ended=True)
    artifacts = ctx.artifacts if ctx else []
    if isinstance(value, Artifact):
        artifacts = [value, *artifacts]
        value = f"Made an artifact of type {artifacts[0].media_type}."
    try:
        return Returned(as_text(value, definition.kind == "workflow"), artifacts)
    except Exception as error:
        # The effect has happened, so this is still a success.
        note = f"The call succeeded, but {report(f'writing the result of {name} as JSON', error)}."
        return Returned(as_text(note, definition.kind == "workflow"), artifacts)


async def keep(store: files.Files, job: Job, returned: Returned) -> Outcome:
    """Store what is too large for the log. If that fails, the call has succeeded all the same."""
    outcome, owner = Outcome("succeeded", returned.text), (job.tenant, job.principal, job.session)
    if not returned.artifacts and byte_length(returned.text) <= PREVIEW_BYTES:
        return outcome
    kept = []
    if (size := byte_length(returned.text)) > PREVIEW_BYTES:
        try:
            kept = [await store.keep(*owner, "text/plain", part) for part in _parts(returned.text)]
            fate = "The whole result is kept with the Session"
        except RequestError as error:
            fate = f"The rest could not be kept: {error.message}"
        mark = f"\n[This is the start of a result of {size} bytes. {fate}.]"
        outcome = replace(outcome, text=clip(returned.text, PREVIEW_BYTES, mark), clipped=True)
    try:
        if len(returned.artifacts) > MAX_ARTIFACTS:
            raise RequestError(f"one call makes at most {MAX_ARTIFACTS}")
        kept += [await store.keep(*owner, *files.checked(artifact)) for artifact in returned.artifacts]
    except (RequestError, TypeError, AttributeError) as error:
        outcome.evidence = f"its artifacts could not be kept: {getattr(error, 'message', 'one is not bytes or text')}"
        outcome.text += f"\n[The call succeeded, but {outcome.evidence}.]"
    outcome.files = tuple(kept)
    return outcome


def _parts(text: str) -> list[bytes]:
    content = text.encode()
    if len(content) > MAX_RESULT_PARTS * MAX_ARTIFACT_BYTES:
        raise RequestError(f"it is over {MAX_RESULT_PARTS * MAX_ARTIFACT_BYTES >> 20} MiB")
    return [content[start : start + MAX_ARTIFACT_BYTES] for start in range(0, len(content), MAX_ARTIFACT_BYTES)]
