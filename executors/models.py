"""One model call: building its request, making it, and checking its reply."""

import inspect
import json
from typing import Any

import pydantic
from msgspec.structs import replace

from agentruntime.agents import Agent
from agentruntime.errors import NotFound, RequestError
from agentruntime.executors import tools
from agentruntime.executors.completion import (
    MAX_CALLS,
    Completion,
    ModelError,
    ModelRequest,
    OnText,
    ReplyText,
    unheard,
)
from agentruntime.executors.files import Files, text_in
from agentruntime.executors.pinning import MAX_DYNAMIC_INSTRUCTIONS_BYTES, OUTPUT_INSTRUCTIONS
from agentruntime.executors.place import Place, is_cancelling, report
from agentruntime.executors.program import Program
from agentruntime.executors.signatures import explain
from agentruntime.kernel import history, ids
from agentruntime.kernel.definitions import Definition
from agentruntime.kernel.jobs import Job, ModelWork
from agentruntime.kernel.records import Outcome
from agentruntime.media import IMAGE_TYPES, may_be_shown
from agentruntime.messages import Attachment, Call, Message, ToolRequest
from agentruntime.models import FunctionModel
from agentruntime.names import SAFE_NAME
from agentruntime.text import byte_length, clean, unfenced

SUMMARY_INSTRUCTIONS = (
    "Summarize the conversation below for the assistant who will carry it on. Keep the user's goals and wishes, "
    "decisions, names, numbers and identifiers, what tools did and found, and what is still to do. Be brief."
)


async def request_for(
    definition: Definition, job: Job, work: ModelWork, instructions: str, files: Files
) -> ModelRequest:
    cap = work.max_output_tokens or None
    if work.summary_input_bytes:
        transcript = Message("user", history.as_text(work.messages, work.summary_input_bytes))
        return ModelRequest(SUMMARY_INSTRUCTIONS, [transcript], (), cap)
    messages = work.messages
    for index, message in enumerate(messages):
        if message.attachments:
            messages[index] = await _with_attachments(message, job, files)
    if schema := definition.output_schema_json:
        instructions += OUTPUT_INSTRUCTIONS + schema
    return ModelRequest(instructions, messages, list(definition.tools.values()), cap, schema)


async def _with_attachments(message: Message, job: Job, files: Files) -> Message:
    texts, images = [message.text] if message.text else [], []
    for attachment in message.attachments:
        reference = attachment.reference
        label = f"[Attachment {reference.id}, {reference.media_type}"
        if not may_be_shown(reference.media_type):
            texts.append(f"{label}, which cannot be shown]")
            continue
        try:
            content = await files.read(job.tenant, job.principal, reference.id)
        except NotFound:
            texts.append(f"{label}, which has been deleted]")
            continue
        except RequestError as error:
            if error.retryable:
                raise ModelError(f"an attachment could not be read: {error.message}", retryable=True) from None
            texts.append(f"{label}, which is damaged and cannot be read]")
            continue
        if reference.media_type in IMAGE_TYPES:
            images.append(Attachment(reference, content))
        elif (text := text_in(content)) is None:
            texts.append(f"{label}, which is not UTF-8 text and cannot be shown]")
        else:
            texts.append(f"{label}]\n{text}")
    return replace(message, text="\n\n".join(texts), attachments=tuple(images))


async def work_out_instructions(agent: object, job: Job, place: Place) -> str:
    if not (isinstance(agent, Agent) and callable(agent.instructions)):
        raise ModelError(
            "the Agent's instructions are no longer a function, as this Session's revision says: upgrade it"
        )
    try:
        await place.enter()
        text = await place.call(agent.instructions, tools.context_for(job, place))
    except (Exception, SystemExit) as error:
        raise ModelError(report("the Agent's instructions", error)) from None
    if not isinstance(text, str) or not text or byte_length(text := clean(text)) > MAX_DYNAMIC_INSTRUCTIONS_BYTES:
        raise ModelError(f"the Agent's instructions must return text of 1 to {MAX_DYNAMIC_INSTRUCTIONS_BYTES} bytes")
    return text


async def call_function(model: FunctionModel, request: ModelRequest, on_text: OnText, place: Place) -> Completion:
    try:
        function, messages = model.function, request.messages
        reply = function(messages) if inspect.isasyncgenfunction(function) else await place.call(function, messages)
        if isinstance(reply, str):
            (text := ReplyText("the model", unheard)).add(reply)
            return Completion(Message("assistant", text.whole()))
        if not inspect.isasyncgen(reply):
            return Completion(Message("assistant", "", _calls(reply)))
        text = ReplyText("the model", on_text)
        requests: list[Any] = []
        async for piece in reply:
            if isinstance(piece, str):
                text.add(piece)
            else:
                requests += piece if isinstance(piece, list) else [piece]
        return Completion(Message("assistant", text.whole(), _calls(requests)))
    except BaseException as error:
        if isinstance(error, ModelError) or is_cancelling(error):
            raise
        raise ModelError(report("the model's function", error)) from None


def _calls(requests: Any) -> tuple[Call, ...]:
    requests = [requests] if isinstance(requests, ToolRequest) else requests
    if not isinstance(requests, list | tuple) or not all(isinstance(each, ToolRequest) for each in requests):
        raise ModelError("a FunctionModel must return a string or a list of ToolRequest")
    if len(requests) > MAX_CALLS:
        raise ModelError(f"a reply may make at most {MAX_CALLS} tool calls")
    if not all(isinstance(each.arguments, dict) and SAFE_NAME.fullmatch(each.name) for each in requests):
        raise ModelError("a ToolRequest takes a tool's name and a dict of arguments")
    return tuple([Call("", each.name, tools.to_json(each.arguments)) for each in requests])


def needs_checking(definition: Definition, completion: Completion) -> bool:
    return bool(completion.message.calls or definition.output_schema_json)


def outcome_of(program: Program, definition: Definition, job: Job, work: ModelWork, completion: Completion) -> Outcome:
    """If the reply `needs_checking`, this runs users' code."""
    message = completion.message
    calls = () if work.summary_input_bytes else message.calls
    outcome = Outcome("succeeded", message.text, 0, calls, completion.input_tokens, completion.output_tokens)
    outcome.interrupted, outcome.opaque = message.interrupted, message.opaque
    for index, call in enumerate(calls):
        call.id = ids.call_id(job.session, job.attempt, index)
        tools.check(program, definition, call)
    if definition.output_schema_json and not calls and not work.summary_input_bytes:
        outcome.evidence = output_problem(program, definition, message.text)
        outcome.hint = "invalid_output" if outcome.evidence else ""
    return outcome


def output_problem(program: Program, definition: Definition, text: str) -> str:
    agent = program.source(definition)
    try:
        if isinstance(agent, Agent) and agent.output is not None:
            program.output(agent).validate_json(unfenced(text))
        else:
            json.loads(unfenced(text))
    except pydantic.ValidationError as error:
        return explain(error)
    except (Exception, SystemExit) as error:
        return report("checking the reply", error)
    return ""


def failure(error: ModelError, has_fallback: bool) -> Outcome:
    outcome = Outcome("unknown" if error.maybe_billed else "failed_definite", clean(str(error)))
    outcome.hint = "overflow" if error.overflow else "retry" if error.retryable else ""
    outcome.evidence, outcome.retry_after_ms = outcome.text, round(error.retry_after_seconds * 1000)
    if has_fallback and not error.overflow and (error.rate_limited or not error.retryable):
        outcome.hint, outcome.retry_after_ms = "fallback", 0
    return outcome
