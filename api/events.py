"""Product events: in pages, and live, with each Turn's text."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from agentruntime import contract, extensions
from agentruntime.actors.protocol import Spoke
from agentruntime.api.backend import Backend
from agentruntime.api.call import Call
from agentruntime.api.routing import Limit, Routes, Sent, encode_json
from agentruntime.kernel import ids, views
from agentruntime.kernel import records as r
from agentruntime.kernel.commands import Submission, Wake
from agentruntime.kernel.writer import Mark
from agentruntime.store.sessions import SessionRow
from agentruntime.text import byte_length

KEEP_ALIVE_SECONDS = 10
ITEMS_PER_WRITE = 256
TEXT_PER_WRITE_BYTES = 256 * 1024
MAX_AHEAD_BYTES = 16 * 1024
SSE_HEADERS = ((b"content-type", b"text/event-stream"), (b"cache-control", b"no-store"), (b"x-accel-buffering", b"no"))

Item = views.FeedItem | extensions.Delta
_NAMES = {contract.Event: b"event", extensions.Chunk: b"chunk", extensions.Reset: b"reset", extensions.Delta: b"delta"}
_LAST_EVENTS = frozenset({"session.completed", "session.cancelled", "session.failed"})

routes = Routes()


async def _events(call: Call, session: int, after: int, limit: int) -> list[contract.Event]:
    events: list[contract.Event] = []
    async with aclosing(call.store.sessions.commits(session, after, Mark.EVENT, call.backend.events_since)) as commits:
        async for commit in commits:
            events += views.events(session, commit, after)
            if len(events) >= limit:
                break
    return events[:limit]


async def _position(call: Call, row: SessionRow, cursor: str | None) -> int | contract.EventGap:
    if not cursor:
        return 0
    key, number = ids.decode("cur", cursor)
    if key == row.key and 0 < number <= row.head:
        since = call.backend.events_since
        if not since or await call.store.sessions.commit_of(key, number, since):
            return number
    earliest = await _events(call, row.key, 0, 1)
    return contract.EventGap(cursor, True, earliest[0].cursor if earliest else None)


@routes.add("GET", "/v1/sessions/{session_id}/events")
async def list_events(
    call: Call, session_id: str, after: contract.Cursor | None = None, limit: Limit = 100
) -> contract.EventPage:
    row = await call.session(session_id)
    position = await _position(call, row, after)
    if isinstance(position, contract.EventGap):
        return contract.EventPage([], gap=position)
    events = await _events(call, row.key, position, limit)
    return contract.EventPage(events, events[-1].cursor if events else after)


class Reader:
    """Where one reader is in a Session, and what it may be shown next."""

    marks: int = Mark.EVENT | Mark.TEXT
    """The commits that it needs from the store, or 0 for all."""

    def __init__(self, session: int, head: int) -> None:
        self.session, self.head, self.ended = session, head, False
        self._turn, self._turn_id, self._shown_bytes = 0, "", 0
        self._ahead: list[Spoke] = []
        """Deltas that come after text which this reader missed. They wait for the chunk that has it."""
        self.wants_chunk = False
        self._stale_before = 0
        """Deltas of an Attempt recorded before this are of text that has been taken back, or of a Turn that is over."""

    def read(self, commit: r.Commit) -> list[tuple[int, Item]]:
        items: list[tuple[int, Item]] = [each for each in views.feed(self.session, commit) if each[0] > self.head]
        for number, record in commit.numbered():
            if isinstance(record, r.Chunked):
                self._shown_bytes = max(self._shown_bytes, record.offset + record.size_bytes)
            elif isinstance(record, r.TextReset) or (isinstance(record, r.TurnEnded) and record.summary.started_at):
                self._stale_before, self._shown_bytes = number, 0
            elif isinstance(record, r.StatusChanged):
                self.ended = record.kind in _LAST_EVENTS
        self.head = max(self.head, commit.head)
        if items and self._ahead:
            ahead, self._ahead = self._ahead, []
            items += [item for spoke in ahead for item in self.overhear(spoke)]
        return items

    def overhear(self, spoke: Spoke) -> list[tuple[int, Item]]:
        end = spoke.offset + byte_length(spoke.text)
        if spoke.attempt < self._stale_before or end <= self._shown_bytes:
            return []
        if spoke.offset > self._shown_bytes:
            self.wants_chunk |= not self._ahead
            if not self._ahead or end - self._ahead[0].offset <= MAX_AHEAD_BYTES:
                self._ahead.append(spoke)
            return []
        self._shown_bytes = end
        if spoke.turn != self._turn:
            self._turn, self._turn_id = spoke.turn, ids.encode("turn", self.session, spoke.turn)
        return [(0, extensions.Delta(self._turn_id, spoke.offset, spoke.text, True))]


def _is_enough_to_write(items: list[tuple[int, Item]]) -> bool:
    texts = (item.text for _, item in items if isinstance(item, extensions.Chunk))
    return len(items) >= ITEMS_PER_WRITE or sum(map(len, texts)) >= TEXT_PER_WRITE_BYTES


async def follow(
    backend: Backend, session: int, after: int, reader: Reader | None = None
) -> AsyncGenerator[list[tuple[int, Item]], None]:
    """Batches of all that follows record `after`, each item with its number, or 0 if it is transient.

    An empty batch comes about once a second while nothing happens. It ends with the Session, or with this process.
    """
    sessions, reader = backend.store.sessions, reader or Reader(session, after)
    with backend.hub.watch(session) as watcher:
        behind = True
        held: list[Spoke] = []
        while not backend.hub.closing:
            items: list[tuple[int, Item]] = []
            if behind:
                row = await sessions.row(session)
                if row is None or row.erased:
                    return
                marks = reader.marks
                async with aclosing(sessions.commits(session, reader.head, marks, backend.events_since)) as commits:
                    async for commit in commits:
                        items += reader.read(commit)
                        if _is_enough_to_write(items):
                            yield items
                            items = []
                reader.head = max(reader.head, row.head)
                reader.ended |= f"session.{row.status}" in _LAST_EVENTS
                items += [item for spoke in held for item in reader.overhear(spoke)]
                behind, held = False, []
            else:
                for notice in await watcher.take():
                    if isinstance(notice, Spoke):
                        # Its Attempt's commit, and any reset before that, must come first.
                        behind |= notice.attempt > reader.head
                        held.append(notice) if behind else items.extend(reader.overhear(notice))
                    elif not behind:
                        commit = r.decode_commit(notice.body) if notice.body else r.Commit(reader.head + 1, 0, 0, [])
                        behind = commit.after > reader.head
                        items += reader.read(commit) if not behind and commit.head > reader.head else []
            watcher.head = reader.head
            if reader.wants_chunk:
                # Any command makes the writer commit the text that it has heard.
                reader.wants_chunk = False
                backend.pool.post(Submission(session, Wake()))
            yield items
            if reader.ended:
                return


async def _frames(backend: Backend, session: int, position: int | contract.EventGap) -> AsyncGenerator[bytes, None]:
    if isinstance(position, contract.EventGap):
        yield b"event: gap\ndata: %b\n\n" % encode_json(position)
        return
    written_at = 0.0
    async with aclosing(follow(backend, session, position)) as batches:
        async for items in batches:
            if items or time.monotonic() - written_at > KEEP_ALIVE_SECONDS:
                written_at = time.monotonic()
                yield b"".join([_frame(session, *each) for each in items]) or b": waiting\n\n"


def _frame(session: int, number: int, item: Item) -> bytes:
    cursor = b"id: %b\n" % ids.encode("cur", session, number).encode() if number else b""
    return b"event: %b\n%bdata: %b\n\n" % (_NAMES[type(item)], cursor, encode_json(item))


@routes.add("GET", "/v1/sessions/{session_id}/stream", answers={200: "text/event-stream"})
async def stream(call: Call, session_id: str) -> Sent:
    """Server-sent events from the start, or after the cursor in `Last-Event-ID`. A `gap` ends the stream."""
    row = await call.session(session_id)
    position = await _position(call, row, call.header("last-event-id"))
    call.backend.hub.check_room()
    return Sent(200, _frames(call.backend, row.key, position), SSE_HEADERS)
