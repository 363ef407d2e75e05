"""Any Agent or workflow behind OpenAI's chat-completions protocol. Each request is one Turn of a new Session."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

from agentruntime.api import bodies, conversations, following, sessions, turns
from agentruntime.api import openai_requests as requests
from agentruntime.api.call import Call
from agentruntime.api.events import SSE_HEADERS
from agentruntime.api.routing import STOPPING, Routes, Sent, encode_json
from agentruntime.errors import InvalidInput, RequestError, Unavailable
from agentruntime.kernel import commands as c
from agentruntime.kernel import ids
from agentruntime.kernel import records as r
from agentruntime.kernel.definitions import Definition, Revision
from agentruntime.kernel.streams import PARAGRAPH
from agentruntime.text import unfenced

WAIT_SECONDS = 540
"""Less than the ten minutes after which OpenAI's clients give up and send the request again."""
MAX_MODELS = 1000
SESSION_HEADER = "X-Session-ID"

# A client's own retry has no Idempotency-Key, so it would do all the Turn's work again.
_NO_RETRY = (b"x-should-retry", b"false")

Json = dict[str, Any]
routes = Routes()


def _error(code: str, message: str, parameter: str | None = None, kind: str = "agent_error") -> Json:
    return {"error": {"message": message, "type": kind, "param": parameter, "code": code}}


def _headers(session: int) -> tuple[tuple[bytes, bytes], ...]:
    return (SESSION_HEADER.lower().encode(), ids.encode("sess", session).encode()), _NO_RETRY


class _Unanswered(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        self.status, self.body = status, _error(code, message)


class _Exchange:
    def __init__(self, call: Call, request: requests.ChatRequest, session: int, turn: int) -> None:
        self._call, self._request, self._session, self._turn = call, request, session, turn
        self._session_id, self._turn_id = ids.encode("sess", session), ids.encode("turn", session, turn)
        self._common = {"id": self._turn_id, "created": int(time.time()), "model": request.model}
        self._headers = _headers(session)

    def _unfinished(self, status: int, code: str, why: str) -> _Unanswered:
        where = f"GET /v1/sessions/{self._session_id}/turns/{self._turn_id}/reply"
        return _Unanswered(status, code, f"{why}. The Turn goes on, and {where} gives its reply")

    def _needs(self, need: str) -> _Unanswered:
        return self._unfinished(409, f"needs_{need}", f"the Turn needs a person ({need}): see the inbox")

    async def _result(self, wait_seconds: float) -> tuple[str, str, Json | None]:
        """The reply's text, why it ended, and its usage."""
        call = self._call
        done = await turns.outcome(call, self._session, self._turn, time.monotonic() + wait_seconds)
        summary = done.turn
        assert summary is not None
        if not summary.completed_at:
            raise self._needs(done.need) if done.need else self._unfinished(504, "unfinished", "there is no reply yet")
        if summary.state != "succeeded":
            why = summary.failure.message if summary.failure else "the Turn was cancelled"
            raise _Unanswered(502 if summary.failure else 409, f"turn_{summary.state}", why)
        reason, usage = "stop", None
        if summary.output:
            record, _ = await call.store.sessions.record(self._session, summary.output, r.OutcomeRecorded)
            reason = "length" if record.outcome.interrupted else reason
        if summary.input_tokens is not None and summary.output_tokens is not None:
            usage = {"prompt_tokens": summary.input_tokens, "completion_tokens": summary.output_tokens}
            usage["total_tokens"] = sum(usage.values())
        return unfenced(done.text) if summary.typed else done.text, reason, usage

    async def answer(self, definition: Definition) -> Sent:
        if not self._request.stream:
            return await self._whole()
        live = definition.kind == "agent" and not definition.output_schema_json
        return Sent(200, self._streamed(live), SSE_HEADERS + self._headers)

    async def _whole(self) -> Sent:
        try:
            text, reason, usage = await self._result(WAIT_SECONDS)
        except _Unanswered as unanswered:
            return Sent(unanswered.status, unanswered.body, self._headers)
        except RequestError as error:
            return Sent(error.status, self._unfinished(0, error.code, error.message).body, self._headers)
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": reason}
        return Sent(
            200, self._common | {"object": "chat.completion", "choices": [choice], "usage": usage}, self._headers
        )

    def _chunk(self, delta: Json | None, reason: str | None = None, **more: Any) -> bytes:
        choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": reason}]
        return _frame(self._common | {"object": "chat.completion.chunk", "choices": choices} | more)

    async def _streamed(self, live: bool) -> AsyncGenerator[bytes, None]:
        """Unless it is `live`, only the final reply is sent."""
        yield self._chunk({"role": "assistant", "content": ""})
        try:
            speaker = 0
            async with aclosing(following.happenings(self._call.backend, self._session, self._turn)) as batches:
                async for batch in batches:
                    text = ""
                    for each in batch:
                        if isinstance(each, following.Said) and live:
                            text += PARAGRAPH * (speaker not in (0, each.message)) + each.text
                            speaker = each.message
                        elif isinstance(each, following.Retracted) and live:
                            why = "the model broke off, and this protocol cannot take text back"
                            raise self._unfinished(502, "reply_restarted", why)
                    yield self._chunk({"content": text}) if text else b": waiting\n\n"
                    if batch and isinstance(batch[-1], following.Paused):
                        raise self._needs(batch[-1].waits[0][0].need)
            text, reason, usage = await self._result(0)
        except _Unanswered as unanswered:
            yield _frame(unanswered.body)
        except RequestError as error:
            yield _frame(self._unfinished(0, error.code, error.message).body)
        else:
            options = self._request.stream_options
            yield b"" if live else self._chunk({"content": text})
            yield self._chunk({}, reason)
            yield self._chunk(None, usage=usage) if options and options.include_usage else b""
            yield b"data: [DONE]\n\n"


def _frame(body: Json) -> bytes:
    return b"data: %b\n\n" % encode_json(body)


async def _converse(call: Call, content: bytes, request: requests.ChatRequest, revision: Revision) -> Sent:
    said = [(message.role, await requests.parts_of(call, message)) for message in request.messages]
    last = max((index for index, (role, _) in enumerate(said) if role in ("user", "assistant")), default=-1)
    role, parts = said.pop(last)
    if role != "user":
        raise requests.Unsupported("messages", "the conversation must end with a message from the user")
    cap = request.max_completion_tokens or request.max_tokens or 0
    admit = c.Admit(conversations.check_parts(parts), requests.context_of(request), max_output_tokens=cap)
    history = [conversations.earlier_message(*each) for each in said]
    receipt = call.receipt("create_session", content)
    session = await conversations.open_session(call, revision, history, receipt)
    try:
        turn = await conversations.admit(call, session, admit, call.keyed(receipt.id).receipt("admit_input"))
        await _close(call, session)
        return await _Exchange(call, request, session, turn).answer(revision.definition)
    except InvalidInput:
        await _close(call, session)
        raise
    except (Unavailable, asyncio.CancelledError) as error:
        why = error.message if isinstance(error, Unavailable) else STOPPING
        where = f"GET /v1/sessions/{ids.encode('sess', session)}/turns"
        body = _error("unavailable", f"{why}. The Turn may have begun, and {where} lists it if so")
        return Sent(503, body, _headers(session))


def _may_repeat_an_effect(call: Call, definition: Definition) -> bool:
    """OpenAI's clients also retry when they lose the connection, and nothing ties that try to the one before it."""
    if call.header("x-stainless-retry-count") in ("", "0") or call.header("idempotency-key"):
        return False
    return definition.kind != "agent" or any(tool.may_have_effects for tool in definition.tools.values())


async def _close(call: Call, session: int) -> None:
    """A Session that stays open does no harm, while an error now would have the client start its Turn again."""
    with suppress(RequestError):
        await call.submit(session, c.Close(), call.keyed("close", session).receipt("close_session"))


# With these statuses an error may have OpenAI's form.
_ANSWERS = {200: "application/json text/event-stream"} | dict.fromkeys((400, 404, 409, 502, 503, 504), dict)


@routes.add("POST", "/v1/chat/completions", answers=_ANSWERS, reads=requests.ChatRequest)
async def chat_completions(call: Call) -> Sent:
    """OpenAI's chat completions, with an Agent's name as the `model`."""
    content = await call.content()
    request = bodies.parse(content, requests.ChatRequest)
    revision = await sessions.named_revision(call, request.model.strip())
    definition = revision.definition
    if _may_repeat_an_effect(call, definition):
        why = "an earlier try of this request may have begun a Turn. With an Idempotency-Key header, retries are safe"
        return Sent(409, _error("retry_without_key", why), [_NO_RETRY])
    call.backend.hub.check_room()
    try:
        requests.check_parameters(bodies.parse(content, dict), definition)
        return await _converse(call, content, request, revision)
    except requests.Unsupported as error:
        return Sent(400, _error("unsupported_parameter", error.message, error.parameter, "invalid_request_error"))


def _model(revision: Revision) -> Json:
    name, created = revision.definition.name, revision.created_at // 1000
    return {"id": name, "object": "model", "created": created, "owned_by": revision.tenant}


@routes.add("GET", "/v1/models", answers={200: "application/json"})
async def list_models(call: Call) -> Json:
    """The Agents and workflows, as OpenAI's clients list models."""
    await call.backend.declared(call.caller.tenant)
    found = await call.store.catalog.agents(call.caller.tenant, call.backend.program.public, None, MAX_MODELS)
    return {"object": "list", "data": [_model(each) for each in found]}


@routes.add("GET", "/v1/models/{name}", answers={200: "application/json"})
async def inspect_model(call: Call, name: str) -> Json:
    return _model(await sessions.named_revision(call, name))
