"""Inputs and their Turns."""

import asyncio
import json
import time
from contextlib import aclosing, suppress
from typing import Annotated, Literal

from msgspec import Meta

from agentruntime import contract, extensions
from agentruntime.actors.hub import Live, Watcher
from agentruntime.actors.protocol import Committed
from agentruntime.api import bodies, reading, workflows
from agentruntime.api.call import Call
from agentruntime.api.routing import Limit, Routes, Sent, paged
from agentruntime.errors import Conflict, InvalidInput, NotFound
from agentruntime.kernel import commands as c
from agentruntime.kernel import ids, views
from agentruntime.kernel import records as r
from agentruntime.kernel.writer import Mark
from agentruntime.messages import Attachment
from agentruntime.store.artifacts import NO_ARTIFACT
from agentruntime.store.sessions import END, StoredReceipt
from agentruntime.text import unfenced

Wait = Annotated[float, Meta(ge=0, le=300)]
Order = Literal["asc", "desc"]
Parts = tuple[str | Attachment, ...]

_NEEDS = extensions.NEEDS_HEADER.lower().encode()
_ANSWERS = {200: extensions.Answer, 202: extensions.Answer}
_TURNING_POINTS = (r.TurnEnded, r.ApprovalRequested, r.Held, r.ChildNeeds)

routes = Routes()


def given_parts(body: extensions.Ask | contract.SendInput) -> Parts:
    text = body.text if isinstance(body, extensions.Ask) else None
    if text is not None and body.parts is None:
        return (bodies.within(text, "the text"),)
    if text is not None or body.parts is None:
        raise InvalidInput("the body needs either text or parts, and not both")
    return tuple(
        bodies.within(part.text, "a text part") if isinstance(part, contract.TextPart) else Attachment(part.artifact)
        for part in body.parts
    )


def _context(body: extensions.Ask | contract.SendInput) -> str:
    return "" if body.context is None else bodies.stored_json(body.context, "the context")


async def _check_artifacts(call: Call, parts: Parts, receipt: c.Receipt) -> None:
    try:
        for reference in (part.reference for part in parts if isinstance(part, Attachment)):
            located = await call.store.artifacts.locate(call.caller.tenant, call.caller.principal, reference.id)
            if located.reference != reference:
                raise NotFound(NO_ARTIFACT)
    except NotFound:
        if not await call.earlier(receipt):
            raise


async def _admission(call: Call, session: int, body: extensions.Ask | contract.SendInput) -> tuple[c.Admit, c.Receipt]:
    parts = given_parts(body)
    admit, receipt = c.Admit(parts, _context(body)), call.receipt("admit_input", session, parts, body.context)
    if len(parts) > 1 or not isinstance(parts[0], str):
        await _check_artifacts(call, parts, receipt)
    await workflows.check_input(call, session, admit, receipt)
    return admit, receipt


@routes.add("POST", "/v1/sessions/{session_id}/ask", answers=_ANSWERS)
async def ask(call: Call, session_id: str, body: extensions.Ask, wait: Wait = 60) -> Sent:
    """Admit an Input and wait: 200 once its Turn has ended, or 202 when time is up or it needs a person."""
    session, deadline = ids.key_of("sess", session_id), time.monotonic() + wait
    admit, receipt = await _admission(call, session, body)
    try:
        async with asyncio.timeout(wait or None):
            reply = await call.submit(session, admit, receipt, watch=wait > 0)
    except TimeoutError:
        reply = await call.earlier(receipt) or await call.submit(session, admit, receipt)
    if isinstance(reply, c.Done) and reply.turn:
        return _answer(session, reply)
    await call.session(session)
    return _answer(
        session, await outcome(call, session, reply.subject if isinstance(reply, c.Done) else reply.number, deadline)
    )


@routes.add("GET", "/v1/sessions/{session_id}/turns/{turn_id}/reply", answers=_ANSWERS)
async def reply(call: Call, session_id: str, turn_id: str, wait: Wait = 60) -> Sent:
    """Wait for a Turn, as `ask` does."""
    session = (await call.session(session_id)).key
    return _answer(
        session, await outcome(call, session, ids.number_in(session, "turn", turn_id), time.monotonic() + wait)
    )


def _answer(session: int, done: c.Done) -> Sent:
    summary = done.turn
    assert summary is not None
    turn = views.turn(session, summary)
    if not summary.completed_at:
        return Sent(202, extensions.Answer(turn), [(_NEEDS, done.need.encode())] if done.need else ())
    return Sent(200, extensions.Answer(turn, done.text, json.loads(unfenced(done.text)) if summary.typed else None))


async def outcome(call: Call, session: int, number: int, deadline: float) -> c.Done:
    """How a Turn stands once it has ended or needs a person, or at the deadline. It holds no actor meanwhile."""
    hub = call.backend.hub
    with hub.watch(session) as watcher:
        while True:
            done = await reading.turn(call.store, session, number)
            assert done.turn is not None
            if done.turn.output:
                output, _ = await call.store.sessions.record(session, done.turn.output, r.OutcomeRecorded)
                done.text = output.outcome.text
            if done.turn.completed_at or done.need or hub.closing or time.monotonic() >= deadline:
                return done
            watcher.head = done.at
            with suppress(TimeoutError):
                async with asyncio.timeout(deadline - time.monotonic()):
                    while not hub.closing and not _has_news(watcher, await watcher.take()):
                        pass


def _has_news(watcher: Watcher, notices: list[Live]) -> bool:
    """Whether a Turn may have ended or come to need a person. It moves the watcher past commits that say neither."""
    for notice in notices:
        if isinstance(notice, Committed):
            commit = r.decode_commit(notice.body) if notice.body else None
            if not commit or commit.after > watcher.head:
                return True
            if commit.head > watcher.head:
                watcher.head = commit.head
                if any(isinstance(each, _TURNING_POINTS) for each in commit.records):
                    return True
    return False


async def _current(call: Call, session: int, reply: c.Done | StoredReceipt) -> contract.Turn:
    """The Turn that a command was about, whether it was applied just now or before."""
    if not isinstance(reply, c.Done):
        await call.session(session)
        reply = await reading.turn(call.store, session, reply.number)
    assert reply.turn is not None
    return views.turn(session, reply.turn)


@routes.add("POST", "/v1/sessions/{session_id}/inputs", 202)
async def send_input(call: Call, session_id: str, body: contract.SendInput) -> contract.SendInputResult:
    session = ids.key_of("sess", session_id)
    admit, receipt = await _admission(call, session, body)
    reply = await call.submit(session, admit, receipt)
    turn = await _current(call, session, reply)
    return contract.SendInputResult(contract.Input(turn.input_id, body.parts, views.moment(reply.at)), turn)


@routes.add("GET", "/v1/sessions/{session_id}/turns/{turn_id}")
async def inspect_turn(call: Call, session_id: str, turn_id: str) -> contract.Turn:
    session = (await call.session(session_id)).key
    return await _current(
        call, session, await reading.turn(call.store, session, ids.number_in(session, "turn", turn_id))
    )


async def _command_turn(call: Call, session: int, command: c.CancelTurn | c.Steer, receipt: c.Receipt) -> contract.Turn:
    try:
        return await _current(call, session, await call.submit(session, command, receipt))
    except Conflict:
        # The writer knows only the Turns that have not ended, so it cannot tell an old one from none.
        await call.earlier(receipt)
        await call.store.sessions.record(session, command.turn, r.InputAdmitted)
        raise


@routes.add("POST", "/v1/sessions/{session_id}/turns/{turn_id}/cancel")
async def cancel_turn(call: Call, session_id: str, turn_id: str, body: contract.Empty) -> contract.Turn:
    session = ids.key_of("sess", session_id)
    number = ids.number_in(session, "turn", turn_id)
    return await _command_turn(call, session, c.CancelTurn(number), call.receipt("cancel_turn", session, number))


@routes.add("POST", "/v1/sessions/{session_id}/turns/{turn_id}/steer", 202)
async def steer_turn(call: Call, session_id: str, turn_id: str, body: extensions.Ask) -> contract.Turn:
    """Add a message that the model reads before its next call. A `context` takes the place of the Turn's."""
    session = ids.key_of("sess", session_id)
    number, parts = ids.number_in(session, "turn", turn_id), given_parts(body)
    receipt = call.receipt("steer_turn", session, number, parts, body.context)
    await _check_artifacts(call, parts, receipt)
    return await _command_turn(call, session, c.Steer(number, parts, _context(body)), receipt)


@routes.add("GET", "/v1/sessions/{session_id}/turns")
async def list_turns(
    call: Call, session_id: str, after: contract.TurnID | None = None, limit: Limit = 100, order: Order = "asc"
) -> extensions.TurnPage:
    session, backwards = (await call.session(session_id)).key, order == "desc"
    edge = ids.number_in(session, "turn", after) if after else END if backwards else 0
    numbers: list[int] = []
    start = await call.store.sessions.end_of(session, edge) + 1 if backwards else edge
    async with aclosing(call.store.sessions.commits(session, start, Mark.EVENT, backwards=backwards)) as commits:
        async for commit in commits:
            admitted = [number for number, each in commit.numbered() if isinstance(each, r.InputAdmitted)]
            numbers += [n for n in sorted(admitted, reverse=backwards) if (n < edge if backwards else n > edge)]
            if len(numbers) > limit:
                break
    numbers, following = paged(numbers, limit, lambda number: ids.encode("turn", session, number))
    found = await reading.turns(call.store, session, set(numbers)) if numbers else {}
    return extensions.TurnPage([await _current(call, session, found[number]) for number in numbers], following)
