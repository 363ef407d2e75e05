"""A Session's life: creating, inspecting, closing, upgrading, forking and erasing it."""

from contextlib import aclosing

from agentruntime import contract, extensions
from agentruntime.actors.protocol import Committed
from agentruntime.api.call import Call
from agentruntime.api.routing import Limit, Routes, paged
from agentruntime.errors import Conflict, InvalidInput, NotFound
from agentruntime.kernel import commands as c
from agentruntime.kernel import ids, views
from agentruntime.kernel.amounts import Limits
from agentruntime.kernel.definitions import Revision
from agentruntime.kernel.forks import inheritance
from agentruntime.kernel.state import Session
from agentruntime.kernel.views import moment
from agentruntime.kernel.writer import Mark
from agentruntime.store.database import new_key
from agentruntime.store.sessions import SessionRow

RECENT_EVENTS = 20
QUEUED_TURNS = 100

routes = Routes()


def _view(of: SessionRow | Session) -> contract.Session:
    return contract.Session(
        ids.encode("sess", of.key),
        ids.encode("agent", of.agent),
        ids.encode("arev", of.revision),
        of.status,
        moment(of.created_at),
        moment(of.updated_at),
    )


async def _revision(call: Call, revision_id: str) -> Revision:
    revision = await call.store.catalog.revision(ids.key_of("arev", revision_id))
    if revision is None or revision.tenant != call.caller.tenant or not call.backend.is_open_to_callers(revision):
        raise NotFound("there is no such Agent revision")
    await call.backend.declared(revision.tenant)
    return revision


async def named_revision(call: Call, name: str) -> Revision:
    await call.backend.declared(call.caller.tenant)
    if revision := await call.backend.latest(call.caller.tenant, name):
        return revision
    raise NotFound("there is no Agent or workflow of that name: GET /v1/agents lists them")


async def create(call: Call, revision: Revision, command: c.Create, receipt: c.Receipt) -> contract.Session:
    key, command.machine = new_key(), call.backend.program.machine_limits
    reply = await call.submit(key, command, receipt)
    if not isinstance(reply, c.Done):
        return _view(await call.session(reply.subject))
    return _view(Session(key, created_at=reply.at, updated_at=reply.at, agent=revision.agent, revision=revision.key))


@routes.add("POST", "/v1/sessions", 201)
async def create_session(call: Call, body: contract.CreateSession) -> contract.Session:
    if body.agent and not body.agent_revision_id:
        revision = await named_revision(call, body.agent)
    elif body.agent_revision_id and not body.agent:
        revision = await _revision(call, body.agent_revision_id)
    else:
        raise InvalidInput("the body needs either agent or agent_revision_id, and not both")
    caller = call.caller
    command = c.Create(caller.tenant, caller.principal, revision.key, Limits.of(body.budget), caller.admin)
    return await create(call, revision, command, call.receipt("create_session", body))


@routes.add("GET", "/v1/sessions")
async def list_sessions(
    call: Call,
    agent: contract.SafeName | None = None,
    state: contract.SessionState | None = None,
    after: contract.SessionID | None = None,
    limit: Limit = 100,
) -> extensions.SessionPage:
    """The caller's Sessions, newest first. Child Sessions are reached through their parents' timelines."""
    position = ids.key_of("sess", after) if after else None
    rows = await call.store.sessions.page(call.caller.tenant, call.caller.principal, agent, state, position, limit + 1)
    summaries = [
        extensions.SessionSummary(
            ids.encode("sess", key), name, status, moment(created), moment(updated), title and title.decode()
        )
        for key, name, status, created, updated, title in rows
    ]
    return extensions.SessionPage(*paged(summaries, limit, lambda each: each.id))


@routes.add("GET", "/v1/sessions/{session_id}")
async def inspect_session(call: Call, session_id: str) -> contract.SessionView:
    key, sessions = (await call.session(session_id)).key, call.store.sessions
    state = await sessions.state(key)
    events: list[contract.Event] = []
    async with aclosing(sessions.commits(key, state.head + 1, Mark.EVENT, call.backend.events_since, True)) as commits:
        async for commit in commits:
            events[:0] = views.events(key, commit)
            if len(events) >= RECENT_EVENTS:
                break
    queued = [views.turn(key, state.summary(each)) for each in list(state.queue.values())[:QUEUED_TURNS]]
    active = views.turn(key, state.summary(state.turn)) if state.turn else None
    count = len(state.queue)
    return contract.SessionView(_view(state), count, count > QUEUED_TURNS, active, queued, events[-RECENT_EVENTS:])


async def _command(call: Call, session_id: str, command: c.Command, name: str, *request: object) -> contract.Session:
    key = ids.key_of("sess", session_id)
    await call.submit(key, command, call.receipt(name, key, *request))
    return _view(await call.session(key))


@routes.add("POST", "/v1/sessions/{session_id}/close")
async def close_session(call: Call, session_id: str, body: contract.Empty) -> contract.Session:
    return await _command(call, session_id, c.Close(), "close_session")


@routes.add("POST", "/v1/sessions/{session_id}/cancel")
async def cancel_session(call: Call, session_id: str, body: contract.Empty) -> contract.Session:
    return await _command(call, session_id, c.CancelSession(), "cancel_session")


@routes.add("POST", "/v1/sessions/{session_id}/upgrade")
async def upgrade_session(call: Call, session_id: str, body: extensions.Upgrade) -> contract.Session:
    """Move an idle Session to a newer revision of its Agent. Its budget stays as it is."""
    row = await call.session(session_id)
    if body.agent_revision_id:
        revision = await _revision(call, body.agent_revision_id)
    else:
        own = (each for each in (await call.backend.declared(row.tenant)).values() if each.agent == row.agent)
        latest = next(own, None) or await call.store.catalog.latest(row.agent)
        assert latest is not None
        revision = latest
    return await _command(call, session_id, c.Upgrade(revision.key), "upgrade_session", body)


@routes.add("POST", "/v1/sessions/{session_id}/fork", 201)
async def fork_session(call: Call, session_id: str, body: contract.Empty) -> contract.Session:
    """A new Session with this one's history and state, and none of its grants, reservations or pending work."""
    row = await call.session(session_id)
    if row.lineage:
        raise Conflict("a child Session cannot be forked, since that would free it from its ancestors' Policies")
    state = await call.store.sessions.state(row.key)
    revision = await _revision(call, ids.encode("arev", state.revision))
    doubts = await call.store.matters.page(*call.caller[:3], needs=["unknown", "doubt"], root=row.key, limit=1)
    inherited = inheritance(state, revision.definition, bool(doubts))
    command = c.Create(row.tenant, row.principal, revision.key, state.account.limits, False, inherited)
    return await create(call, revision, command, call.receipt("fork_session", row.key))


@routes.add("DELETE", "/v1/sessions/{session_id}")
async def delete_session(call: Call, session_id: str) -> contract.Empty:
    """Erase a Session, its descendants and their artifacts, for good. If it fails part-way, ask again."""
    row, backend = await call.session(session_id, erased=True), call.backend
    if row.lineage:
        raise Conflict("a child Session is erased with its root")
    writers = await call.store.sessions.erase(row)
    backend.hub.publish([Committed(key) for key in writers])
    for key, writer in writers.items():
        if writer:
            backend.pool.dismiss(key, writer)
    await call.store.sessions.erase_blobs(row, list(writers))
    return contract.Empty()


@routes.add("GET", "/v1/idempotency")
async def idempotency_status(call: Call) -> contract.IdempotencyStatus:
    if not (key := call.header("idempotency-key")):
        raise InvalidInput("send the key to look up as the header Idempotency-Key")
    stored = await call.store.sessions.receipt(call.receipt_id())
    if stored is None and call.caller.admin:
        stored = await call.store.sessions.receipt(call.receipt_id(for_tenant=True))
    if stored is None:
        raise NotFound("no command has been accepted with this key")
    session = turn = artifact = None
    if stored.command == "upload_artifact":
        artifact = ids.encode("art", stored.subject)
    elif not stored.command.startswith("register_"):
        session = ids.encode("sess", stored.subject)
        turn = ids.encode("turn", stored.subject, stored.number) if stored.number else None
    return contract.IdempotencyStatus(key, stored.command, moment(stored.at), session, turn, artifact)
