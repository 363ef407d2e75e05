"""Signals, views and the log. Whatever needs a workflow's own code is asked of a runner."""

from typing import Annotated, Any

import msgspec

from agentruntime import contract
from agentruntime.api import bodies, reading
from agentruntime.api.call import Call
from agentruntime.api.routing import Routes, Sent
from agentruntime.errors import InvalidInput, NotFound
from agentruntime.kernel import commands as c
from agentruntime.kernel import workflow
from agentruntime.kernel.jobs import Job
from agentruntime.kernel.state import Session
from agentruntime.names import SAFE_NAME

LOG_PAGE_COMMITS = 256
LOG_PAGE_BYTES = 8 * 1024 * 1024
MSGPACK = "application/vnd.msgpack"

routes = Routes()


async def _check(call: Call, job: Job, receipt: c.Receipt) -> None:
    """A request that was accepted once is answered alike when repeated, though the workflow has moved on."""
    try:
        workflow.answer_in(await call.backend.pool.inquire(job))
    except InvalidInput:
        if not await call.earlier(receipt):
            raise


async def check_input(call: Call, session: int, admit: c.Admit, receipt: c.Receipt) -> None:
    """Refuse an Input that does not fit its workflow's type. An app with no such workflow pays nothing for this."""
    if call.backend.program.has_typed_inputs:
        row = await call.session(session)
        definition = await reading.definition(call.store, row)
        if definition.typed_input:
            known = Session(row.key, tenant=row.tenant, principal=row.principal, revision=row.revision)
            await _check(call, workflow.about_input(known, definition, admit.parts), receipt)


@routes.add("POST", "/v1/sessions/{session_id}/signals/{name}", 202)
async def send_signal(call: Call, session_id: str, name: str, body: Any) -> contract.Empty:
    """Deliver what `ctx.event(name)` awaits, now or later. The body is the payload: any JSON value."""
    if not SAFE_NAME.fullmatch(name):
        raise InvalidInput("a signal's name is 1 to 128 letters, digits, '.', '_' or '-'")
    row = await call.session(session_id)
    signal = c.Signal(name, bodies.stored_json(body, "the payload"))
    receipt = call.receipt("signal", row.key, name, body)
    definition = await reading.definition(call.store, row)
    if definition.kind == "workflow":
        state = await call.store.sessions.state(row.key)
        await _check(call, workflow.about_signal(state, definition, name, signal.payload_json), receipt)
    await call.submit(row.key, signal, receipt)
    return contract.Empty()


@routes.add("GET", "/v1/sessions/{session_id}/views/{name}", answers={200: "application/json"})
async def read_view(call: Call, session_id: str, name: str) -> Sent:
    """A workflow's read-only entry, on its committed state. This does not wake the Session."""
    row = await call.session(session_id)
    definition = await reading.definition(call.store, row)
    if definition.kind != "workflow":
        raise NotFound("only a workflow has views")
    job = workflow.about_view(await call.store.sessions.state(row.key), definition, name)
    text = workflow.answer_in(await call.backend.pool.inquire(job))
    return Sent(200, text.encode(), [(b"content-type", b"application/json")])


@routes.add("GET", "/v1/sessions/{session_id}/log", answers={200: MSGPACK})
async def read_log(call: Call, session_id: str, after: Annotated[int, msgspec.Meta(ge=0, le=2**32)] = 0) -> Sent:
    """The next commits that end after record `after`, for `agentruntime replay`. An empty list is the end."""
    row, caller = await call.session(session_id), call.caller
    # It holds dynamic instructions and a workflow's state, which the app may well hide from its end users.
    if not (caller.own or caller.admin or "developer" in caller.roles):
        raise NotFound("a log needs the developer token, or one with the role developer or admin")
    page: list[msgspec.Raw] = []
    size = 0
    for body in await call.store.sessions.bodies(row.key, after, LOG_PAGE_COMMITS):
        size += len(body)
        if page and size > LOG_PAGE_BYTES:
            break
        page.append(msgspec.Raw(body))
    return Sent(200, msgspec.msgpack.encode(page), [(b"content-type", MSGPACK.encode())])
