"""The owner's transcript: every original message, whatever compaction has done to what the model sees."""

from contextlib import aclosing
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from agentruntime import contract, extensions
from agentruntime.api import reading
from agentruntime.api.call import Call
from agentruntime.api.routing import Limit, Routes
from agentruntime.api.turns import Order
from agentruntime.kernel import history, ids, stages, views
from agentruntime.kernel import records as r
from agentruntime.kernel.runtime import Complete, Slice, ToolUse
from agentruntime.messages import Message
from agentruntime.store.parts import Store
from agentruntime.store.sessions import END

MAX_PAGE_BYTES = 4 * 1024 * 1024

Kind = TypeVar("Kind")
routes = Routes()


class _Transcriber:
    def __init__(self, store: Store, session: int) -> None:
        self._store, self._session = store, session
        self._seen: dict[int, r.Record] = {}
        self._seen_bytes = 0

    def anchors(self, commit: r.Commit) -> list[tuple[int, int, r.Record]]:
        """The records at which a message may stand, each with its number and time."""
        cut_short = any(isinstance(each, r.TurnEnded) and each.summary.state != "succeeded" for each in commit.records)
        found: list[tuple[int, int, r.Record]] = []
        for number, record in commit.numbered():
            if isinstance(record, r.InputAdmitted | r.Proposed):
                if self._seen_bytes < MAX_PAGE_BYTES:
                    self._seen[number] = record
                    self._seen_bytes += _size(record)
            elif (
                isinstance(record, r.TurnStarted | r.Steered)
                or (isinstance(record, r.OutcomeRecorded) and record.resolves and _may_show(record.outcome))
                or (isinstance(record, r.Consumed) and cut_short)
                or (isinstance(record, r.Created) and record.inheritance)
            ):
                found.append((number, commit.at, record))
        return found

    async def _earlier(self, number: int, kind: type[Kind]) -> Kind:
        seen = self._seen.get(number)
        return seen if isinstance(seen, kind) else (await self._store.sessions.record(self._session, number, kind))[0]

    async def messages(self, record: r.Record) -> list[tuple[int, Message]]:
        """Each with its Turn."""
        if isinstance(record, r.TurnStarted):
            return [(record.turn, history.user_message((await self._earlier(record.turn, r.InputAdmitted)).parts))]
        if isinstance(record, r.Steered):
            return [(record.turn, history.user_message(record.parts))]
        if isinstance(record, r.Created) and record.inheritance:
            return [(0, message) for message in record.inheritance.history]
        if isinstance(record, r.Consumed):
            return [each for number in record.operations for each in await self._if_unknown(number)]
        assert isinstance(record, r.OutcomeRecorded)
        operation = stages.new_operation(await self._earlier(record.operation, r.Proposed), record.operation, 0)
        message = history.result_message(operation, record.outcome)
        if isinstance(operation.act, Slice) and record.outcome.step:
            message = Message("assistant", record.outcome.text)
        if message is None:
            return []
        return [(operation.turn, replace(message, attachments=record.outcome.attachments))]

    async def _if_unknown(self, number: int) -> list[tuple[int, Message]]:
        if not isinstance((await self._earlier(number, r.Proposed)).request.act, ToolUse):
            return []
        operation = (await reading.stories(self._store, self._session, number))[number].operation
        message = None if operation.result else history.result_message(operation, None)
        return [(operation.turn, message)] if message else []


def _size(value: object) -> int:
    return len(msgspec.msgpack.encode(value))


def _may_show(outcome: r.Outcome) -> bool:
    return outcome.step is None or isinstance(outcome.step, Complete)


def _view(session: int, number: int, at: int, turn: int, message: Message) -> extensions.TranscriptMessage:
    return extensions.TranscriptMessage(
        ids.encode("cur", session, number),
        message.role,
        message.text,
        views.moment(at),
        ids.encode("turn", session, turn) if turn else None,
        [extensions.TranscriptCall(call.id, call.name, call.arguments_json) for call in message.calls],
        message.call_id or None,
        message.name or None,
        message.failed,
        message.interrupted,
        [attachment.reference for attachment in message.attachments],
    )


@routes.add("GET", "/v1/sessions/{session_id}/messages")
async def list_messages(
    call: Call, session_id: str, after: contract.Cursor | None = None, limit: Limit = 100, order: Order = "asc"
) -> extensions.MessagePage:
    """Messages that share a cursor, such as those that a fork inherits, stay on one page even past `limit`."""
    session, backwards, sessions = (await call.session(session_id)).key, order == "desc", call.store.sessions
    edge = ids.number_in(session, "cur", after) if after else END if backwards else 0
    transcriber, anchors, size = _Transcriber(call.store, session), [], 0
    start = await sessions.end_of(session, edge) + 1 if backwards else edge
    async with aclosing(sessions.commits(session, start, backwards=backwards)) as commits:
        async for commit in commits:
            found = transcriber.anchors(commit)
            anchors += [a for a in (found[::-1] if backwards else found) if (a[0] < edge if backwards else a[0] > edge)]
            size += sum(_size(record) for _, _, record in found)
            if size > MAX_PAGE_BYTES:
                limit = min(limit, max(len(anchors) - 1, 1))
            if len(anchors) > limit:
                break
    messages, size, following = [], 0, None
    for count, (number, at, record) in enumerate(anchors[:limit], 1):
        here = [_view(session, number, at, *each) for each in await transcriber.messages(record)]
        messages += here[::-1] if backwards else here
        following = ids.encode("cur", session, number) if count < len(anchors) else None
        # An Input is not in the record at which it stands, so its size is known only now.
        if (size := size + _size(here)) > MAX_PAGE_BYTES:
            break
    return extensions.MessagePage(messages, following)
