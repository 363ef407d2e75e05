"""What the bytes of a streamed response mean, without their I/O."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import httpx

from agentruntime.client.wire import (
    Bounds,
    Call,
    Steps,
    decode,
    get,
    path,
    require_media_type,
    require_within,
    whole_number,
)
from agentruntime.contract import TERMINAL_TURN_STATES, ArtifactReference, Event, EventGap, SessionView
from agentruntime.errors import ProtocolError, StreamGap, TransportError
from agentruntime.extensions import Chunk, Delta, Reset

T = TypeVar("T")


@dataclass(frozen=True)
class KeepAlive:
    """The server is there, with nothing to say. Streams yield it only on request."""


StreamItem = Event | Chunk | Delta | Reset | EventGap | KeepAlive
TextItem = str | Reset | Event | KeepAlive

_EVENT_STREAM = "text/event-stream"
_KINDS: dict[bytes, type[StreamItem]] = {
    b"event": Event,
    b"chunk": Chunk,
    b"delta": Delta,
    b"reset": Reset,
    b"gap": EventGap,
}
_ENDED_SESSION_STATES = ("completed", "cancelled", "failed")
_SESSION_ENDS = {f"session.{state}" for state in _ENDED_SESSION_STATES}
_TURN_ENDS = {f"turn.{state}" for state in TERMINAL_TURN_STATES}


class Reader(ABC, Generic[T]):
    cursor: str | None = None
    done = False
    """True once nothing more is wanted, although the response may go on."""

    @abstractmethod
    def call(self) -> Call:
        """The request that continues from what was read so far."""

    @abstractmethod
    def start(self, headers: httpx.Headers) -> None: ...

    @abstractmethod
    def feed(self, data: bytes) -> Iterator[T]: ...

    @abstractmethod
    def finish(self) -> Steps[None]:
        """Raise unless the response was entitled to end here."""


class ArtifactReader(Reader[bytes]):
    def __init__(self, artifact: str | ArtifactReference, bounds: Bounds) -> None:
        self._id = artifact if isinstance(artifact, str) else artifact.id
        self._reference = None if isinstance(artifact, str) else artifact
        self._bounds = bounds
        self._digest = hashlib.sha256()
        self._read_bytes = 0

    def call(self) -> Call:
        if self._read_bytes:
            raise StreamGap("an artifact cannot be resumed part of the way through: open it again")
        return Call("GET", path("artifacts", self._id), limit_bytes=self._bounds.artifact_bytes)

    def start(self, headers: httpx.Headers) -> None:
        # httpx drops trailers. A server that sends the digest as one announces it in the second header.
        self._digests = {headers.get("Digest", "").removeprefix("sha-256=")}
        self._digests.add(headers.get("X-Agent-Runtime-Artifact-SHA256", ""))
        self._sizes = {size for size in [whole_number(headers, "Content-Length")] if size is not None}
        if self._reference:
            self._digests.add(self._reference.sha256)
            self._sizes.add(self._reference.size_bytes)
        self._digests.discard("")
        if not self._digests:
            raise ProtocolError("the artifact comes with no digest, so it cannot be verified")
        require_within(max(self._sizes, default=None), self._bounds.artifact_bytes, "the artifact")

    def feed(self, data: bytes) -> Iterator[bytes]:
        self._read_bytes += len(data)
        require_within(self._read_bytes, self._bounds.artifact_bytes, "the artifact")
        self._digest.update(data)
        yield data

    def verify(self) -> None:
        if self._sizes - {self._read_bytes}:
            raise ProtocolError(f"the artifact's {self._read_bytes} bytes are not its declared size")
        if self._digests != {self._digest.hexdigest()}:
            raise ProtocolError("the artifact's content does not match its digest")

    def finish(self) -> Steps[None]:
        self.verify()
        yield from ()


class _SessionReader(Reader[T]):
    """Parses server-sent events. The cursor moves only as each item is handed over."""

    def __init__(self, session_id: str, after: str | None, keep_alives: bool, bounds: Bounds) -> None:
        self.cursor = after
        self._session_id = session_id
        self._keep_alives = keep_alives
        self._bounds = bounds
        self._may_end = False

    def call(self) -> Call:
        headers = {"Accept": _EVENT_STREAM} | ({"Last-Event-ID": self.cursor} if self.cursor else {})
        route = path("sessions", self._session_id, "stream")
        return Call("GET", route, headers=headers, read_seconds=self._bounds.stream_idle_seconds)

    def start(self, headers: httpx.Headers) -> None:
        require_media_type(headers, _EVENT_STREAM)
        self._line = bytearray()
        self._fields: dict[bytes, bytes] = {}
        self._data = bytearray()

    def _items(self, data: bytes) -> Iterator[StreamItem]:
        for piece in data.splitlines(keepends=True):
            require_within(len(self._data) + len(self._line) + len(piece), self._bounds.event_bytes, "a stream event")
            self._line += piece
            if piece.endswith(b"\n"):
                line, self._line = bytes(self._line).rstrip(b"\r\n"), bytearray()
                if item := self._take(line):
                    yield item

    def _take(self, line: bytes) -> StreamItem | None:
        if not line:
            return self._dispatch()
        name, _, value = line.partition(b":")
        if name == b"data":
            self._data += value + b"\n"
        elif name in (b"event", b"id"):
            self._fields[name] = value.strip()
        return KeepAlive() if not name and self._keep_alives else None

    def _dispatch(self) -> StreamItem | None:
        fields, data = self._fields, self._data
        self._fields, self._data = {}, bytearray()
        item = None
        if data:
            name = fields.get(b"event", b"")
            if name not in _KINDS:
                raise ProtocolError(f"the stream holds an unknown kind of item, {name[:40]!r}")
            item = decode(bytes(data), _KINDS[name])
        if fields.get(b"id") and not isinstance(item, Delta):
            self.cursor = fields[b"id"].decode(errors="replace")
        if isinstance(item, EventGap) or (isinstance(item, Event) and item.kind in _SESSION_ENDS):
            self._may_end = True
        return item

    def finish(self) -> Steps[None]:
        if self._may_end:
            return
        # A stream that was resumed after the Session's last event ends in silence, as does one that was cut.
        view = yield from get(SessionView, path("sessions", self._session_id))
        unread = view.recent_events and view.recent_events[-1].cursor != self.cursor
        if unread or view.session.state not in _ENDED_SESSION_STATES:
            raise TransportError("the stream ended before the Session did: resume it from its cursor")


class EventReader(_SessionReader[StreamItem]):
    def feed(self, data: bytes) -> Iterator[StreamItem]:
        return self._items(data)


class TextReader(_SessionReader[TextItem]):
    """One Turn's text, each byte once, from whichever of a delta and a chunk brings it first."""

    def __init__(self, session_id: str, turn_id: str, after: str | None, keep_alives: bool, bounds: Bounds) -> None:
        super().__init__(session_id, after, keep_alives, bounds)
        self._turn_id = turn_id
        self._text = bytearray()
        self._durable_bytes = 0

    def feed(self, data: bytes) -> Iterator[TextItem]:
        for item in self._items(data):
            if isinstance(item, EventGap):
                raise StreamGap("that part of the stream is no longer kept: read the Turn with `reply`")
            if isinstance(item, KeepAlive):
                yield item
            elif item.turn_id != self._turn_id:
                continue
            elif isinstance(item, Chunk | Delta):
                yield from self._merge(item)
            elif isinstance(item, Reset):
                self._text, self._durable_bytes = bytearray(), 0
                yield item
            else:
                self.done = item.kind in _TURN_ENDS
                yield item
                if self.done:
                    return

    def _merge(self, item: Chunk | Delta) -> Iterator[TextItem]:
        data = item.text.encode()
        shown = self._text[item.offset : item.offset + len(data)]
        agrees = 0 <= item.offset <= len(self._text) and data.startswith(shown)
        if isinstance(item, Chunk):
            if not 0 <= item.offset <= self._durable_bytes:
                raise StreamGap("the Turn's earlier text is missing: stream from a cursor before the Turn started")
            self._durable_bytes = max(self._durable_bytes, item.offset + len(data))
        require_within(item.offset + len(data), self._bounds.response_bytes, "the Turn's text")
        if agrees and len(data) > len(shown):
            self._text += data[len(shown) :]
            yield data[len(shown) :].decode(errors="replace")
        elif not agrees and isinstance(item, Chunk):
            # The deltas came from an abandoned Attempt. What is durable wins.
            self._text[item.offset :] = data
            yield Reset(self._turn_id)
            yield self._text.decode(errors="replace")

    def finish(self) -> Steps[None]:
        yield from super().finish()
        raise StreamGap("the Session ended, and the Turn's end is not in this part of its stream")
