"""Starting an AG-UI run: finding its thread's Session, and then admitting a message or answering interrupts."""

import re
from contextlib import suppress
from typing import Any

import pydantic
from ag_ui import core

from agentruntime import contract
from agentruntime.api import approvals, bodies, conversations, following, sessions
from agentruntime.api.ag_ui_events import Run
from agentruntime.api.call import Call
from agentruntime.api.events import SSE_HEADERS
from agentruntime.api.openai_chat import SESSION_HEADER
from agentruntime.api.routing import Sent
from agentruntime.api.turns import Parts
from agentruntime.errors import Conflict, InvalidInput, NotFound
from agentruntime.executors.signatures import explain
from agentruntime.kernel import commands as c
from agentruntime.kernel import ids
from agentruntime.kernel import records as r
from agentruntime.kernel.definitions import Revision
from agentruntime.messages import Attachment

MAX_MESSAGES = 4096
MAX_ANSWERS = 1024
_SESSION = re.compile(r"sess_[A-Za-z0-9]{16}")
_INTERRUPT = re.compile(r"((?:appr|op)_[A-Za-z0-9]{16})\.([0-9]{1,9})\.([0-9]{1,9})")


async def start(call: Call, agent: str) -> Sent:
    try:
        given = core.RunAgentInput.model_validate(bodies.parse(await call.content(), dict))
    except pydantic.ValidationError as error:
        raise InvalidInput(f"the body is not a RunAgentInput: {explain(error)}") from None
    if not given.thread_id or len(given.messages) > MAX_MESSAGES or len(given.resume or ()) > MAX_ANSWERS:
        raise InvalidInput(f"a run needs a threadId, and at most {MAX_MESSAGES} messages and {MAX_ANSWERS} answers")
    revision = await sessions.named_revision(call, agent)
    call.backend.hub.check_room()
    last = given.messages[-1] if given.messages and not given.resume else None
    parts = conversations.check_parts(await _parts(call, last.content)) if isinstance(last, core.UserMessage) else ()
    session, shown = await _session(call, revision, given, may_open=bool(parts)), 0
    if given.resume:
        turn, shown = await _answer(call, session, given.resume)
    elif parts:
        turn = await _admit(call, session, given, parts)
    elif running := (await call.store.sessions.state(session)).turn:
        turn = running.number
    else:
        raise InvalidInput("the thread has no running Turn, so the messages must end with one from the user")
    header = (SESSION_HEADER.lower().encode(), ids.encode("sess", session).encode())
    return Sent(200, Run(call, given, session, turn).frames(shown), (*SSE_HEADERS, header))


async def _parts(call: Call, content: Any) -> Parts:
    if not isinstance(content, list):
        return (content or "",)
    return tuple([await _part(call, part) for part in content])


async def _part(call: Call, part: Any) -> str | Attachment:
    if isinstance(part, core.TextPart):
        return part.text
    if isinstance(part.source, core.DataSource):
        return await conversations.attachment(call, part.source.mime_type, part.source.value)
    return await conversations.attachment_at(call, part.source.value)


async def _session(call: Call, revision: Revision, given: core.RunAgentInput, may_open: bool) -> int:
    """The receipt for a thread's Session is all the mapping there is, and like any receipt it is its caller's own."""
    receipt = call.keyed("thread", revision.agent, given.thread_id).receipt("create_session")
    if _SESSION.fullmatch(given.thread_id):
        row = await call.session(given.thread_id)
    elif stored := await call.earlier(receipt):
        row = await call.session(stored.subject)
    elif may_open:
        history = [
            conversations.earlier_message(each.role, await _parts(call, each.content))
            for each in given.messages[:-1]
            if each.role in ("user", "assistant", "system", "developer")
        ]
        return await conversations.open_session(call, revision, history, receipt)
    else:
        raise NotFound("there is no such thread: start it with a message from the user")
    if row.agent != revision.agent:
        raise Conflict("that Session belongs to another Agent")
    return row.key


async def _admit(call: Call, session: int, given: core.RunAgentInput, parts: Parts) -> int:
    receipt = call.keyed("message", session, given.messages[-1].id).receipt("admit_input", parts)
    try:
        if stored := await call.earlier(receipt):
            return stored.number
    except Conflict:
        raise Conflict("the thread has a different message with that id: give each message its own") from None
    if await following.waits(call.backend, await call.store.sessions.state(session)):
        raise Conflict("the thread is interrupted: resume it first. A run with no messages repeats its interrupts")
    context = given.model_dump(include={"context", "state", "forwarded_props"}, by_alias=True, mode="json")
    context = {name: value for name, value in context.items() if value}
    admit = c.Admit(parts, bodies.stored_json(context, "the context, with the state") if context else "")
    return await conversations.admit(call, session, admit, receipt)


async def _answer(call: Call, session: int, entries: list[core.ResumeEntry]) -> tuple[int, int]:
    """Gives the Turn, and how much of it the interrupted run showed. All are checked before any is acted on."""
    decisions: dict[str, contract.DecideApproval] = {}
    turn, shown, abandoned = 0, 0, False
    for entry in entries:
        found = _INTERRUPT.fullmatch(entry.interrupt_id)
        if not found or turn not in (0, int(found[2])):
            raise InvalidInput("an interruptId is not one that this thread's last run gave")
        subject, turn, shown = found[1], int(found[2]), max(shown, int(found[3]))
        if subject.startswith("op_"):
            abandoned |= entry.status == "cancelled"
            continue
        approved = entry.status == "resolved" and entry.payload == {"approved": True}
        if entry.status == "resolved" and not approved and entry.payload != {"approved": False}:
            raise InvalidInput('the payload that resolves an approval is {"approved": true} or {"approved": false}')
        if (await approvals.find(call, subject))[0].root != session:
            raise NotFound("the thread has no such interrupt")
        decisions[subject] = contract.DecideApproval("approved" if approved else "denied")
    await call.store.sessions.record(session, turn, r.InputAdmitted)
    # What has expired or been decided elsewhere meanwhile stands, and the run shows what came of it.
    for approval_id, decision in decisions.items():
        with suppress(Conflict):
            await approvals.decide_approval(call.keyed("decide", approval_id), approval_id, decision)
    if abandoned:
        with suppress(Conflict):
            await call.submit(session, c.CancelTurn(turn), call.keyed("cancel", session, turn).receipt("cancel_turn"))
    return turn, shown
