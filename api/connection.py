"""uvicorn's HTTP protocol, with the bounds that it lacks, and one write for a response's head and body.

Two writes would cost two system calls and two packets, and wake the reader twice.
"""

import asyncio
import resource
from collections import OrderedDict, deque
from functools import partial
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from agentruntime.api.routing import REQUEST_ID, VOUCH, encode_json, new_request_id, refusal
from agentruntime.errors import InvalidInput

MAX_STRANGERS = 8192
"""Connections on which no valid token has come yet."""
MAX_HEAD_BYTES = 64 * 1024
MAX_HEADERS = 128
MAX_PIPELINED = 16
MAX_SENT_BYTES = 128 * 1024 * 1024
"""The rest of a refused body is read and dropped up to here, since most clients only look for an answer after it."""
PACE_SECONDS = 30.0
PACE_BYTES = 16 * 1024
"""An unfinished request must grow by this much in each `PACE_SECONDS`."""

_TOO_MANY_HEADERS = f"the request has over {MAX_HEADERS} headers"
_MALFORMED = (
    "the request is not valid HTTP ({}): check for a line break in a token or another header, and percent-encode"
    " any space or accent in the URL"
)
_strangers: OrderedDict[int, asyncio.Transport] = OrderedDict()


def _explain(error: httptools.HttpParserError) -> str:
    """What a callback raised, ours or uvicorn's, is the context of the parser's own error."""
    cause = error.__context__
    if isinstance(cause, InvalidInput):
        return cause.message
    if type(cause) is httptools.HttpParserError:
        return f"the request is not valid HTTP ({cause})"
    return _MALFORMED.format(error)


def _receive_stranger(key: int, transport: asyncio.Transport) -> None:
    """The oldest makes room for the newest, so that a crowd of idle connections cannot keep a real caller out."""
    most_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if len(_strangers) >= min(MAX_STRANGERS, most_files // 2):
        _strangers.popitem(last=False)[1].abort()
    _strangers[key] = transport


class _Gathering:
    """A transport that holds a write back until the next one, or until this pass of the event loop ends."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._loop = transport, asyncio.get_running_loop()
        self._held = b""
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if self._held or not data.startswith(b"HTTP/"):
            data, self._held = self._held + data, b""
            self._transport.write(data)
        else:
            self._held = data
            self._loop.call_soon(self._release)

    def _release(self) -> None:
        if self._held and not self.is_closing():
            self.write(b"")

    def close(self) -> None:
        self._release()
        self._transport.close()


class Connection(HttpToolsProtocol):
    """Its pace is looked at on a timer of the connection's own, so that a request sets no timer."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = cast(asyncio.Transport, _Gathering(transport))
        _receive_stranger(id(self), transport)
        self.app_state = {VOUCH: partial(_strangers.pop, id(self), None)}
        self._head_bytes = self._request_bytes = 0
        self._past_head = False
        self._overtaken: deque[RequestResponseCycle] = deque(maxlen=2 * MAX_PIPELINED)
        """Requests that were unanswered when the next came, which is twice for one that offers an upgrade.

        uvicorn tells only the last request that its caller has gone.
        """
        self._last_look: tuple[object, int] | None = None
        self._pace_timer = self.loop.call_later(PACE_SECONDS, self._check_pace)

    def connection_lost(self, exc: Exception | None) -> None:
        self._pace_timer.cancel()
        _strangers.pop(id(self), None)
        self._abandon_requests()
        super().connection_lost(exc)

    def _abandon_requests(self) -> None:
        for cycle in (*self._overtaken, self.cycle):
            if cycle:
                cycle.disconnected = True
                cycle.message_event.set()

    def data_received(self, data: bytes | memoryview) -> None:
        self._unset_keepalive_if_required()
        room, scope, self._past_head = MAX_HEAD_BYTES - self._head_bytes, self.scope, False
        piece = data[:room]
        try:
            self.parser.feed_data(piece)
        except httptools.HttpParserUpgrade as upgrade:
            return self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError as error:
            return self._refuse(_explain(error))
        self._request_bytes = len(piece) + (self._request_bytes if self.scope is scope else 0)
        # Trailers are held as a head is, so they count as one.
        self._head_bytes = 0 if self._past_head and self.cycle.scope is self.scope else self._head_bytes + len(piece)
        if self._head_bytes == MAX_HEAD_BYTES:
            self._refuse(f"the URL and headers are over the limit of {MAX_HEAD_BYTES >> 10} KiB")
        elif self.headers and len(self.headers) > MAX_HEADERS:
            self._refuse(_TOO_MANY_HEADERS)
        elif self._request_bytes > MAX_SENT_BYTES:
            self._refuse(f"the request is over {MAX_SENT_BYTES >> 20} MiB")
        elif len(data) > room:
            self.data_received(data[room:])

    def on_headers_complete(self) -> None:
        if len(self.headers) > MAX_HEADERS:
            raise InvalidInput(_TOO_MANY_HEADERS)
        if self.cycle and not self.cycle.response_complete:
            if len(self.pipeline) == MAX_PIPELINED:
                raise InvalidInput(f"over {MAX_PIPELINED} requests are pipelined")
            self._overtaken.append(self.cycle)
        HttpToolsProtocol.on_headers_complete(self)
        self._past_head = True

    def on_body(self, body: bytes) -> None:
        HttpToolsProtocol.on_body(self, body)
        self._past_head = True

    def _should_upgrade(self) -> bool:
        """So that uvicorn leaves the request to `_decline_upgrade`."""
        return True

    def _decline_upgrade(self, rest: bytes | memoryview) -> None:
        """Java's client and `curl --http2` offer HTTP/2, and the parser then skips the body. Read it again without."""
        method = self.scope["method"].encode()
        if method == b"CONNECT":
            return self._refuse("this is not a proxy")
        headers = b"".join(b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade")
        self.parser, self._head_bytes = httptools.HttpRequestParser(self), 0
        self.data_received(b"%s %s HTTP/1.1\r\n%s\r\n%s" % (method, self.url, headers, rest))

    def _check_pace(self) -> None:
        cycle, last, self._last_look = self.cycle, self._last_look, None
        self._pace_timer = self.loop.call_later(PACE_SECONDS, self._check_pace)
        answering = cycle and not cycle.response_complete and not cycle.more_body
        if answering or self.timeout_keep_alive_task or self.flow.read_paused:
            return
        self._last_look = (self.scope, self._request_bytes)
        if last and last[0] is self.scope and self._request_bytes - last[1] < PACE_BYTES:
            self._refuse(f"the request came too slowly: under {PACE_BYTES >> 10} KiB in {PACE_SECONDS:g} seconds")

    def _refuse(self, message: str) -> None:
        """Hang up, saying why unless that would come amid another answer."""
        cycle = self.cycle
        own = cycle and cycle.scope is self.scope
        if self.scope and (not cycle or (not cycle.response_started if own else cycle.response_complete)):
            given = dict(self.headers).get(b"x-request-id", b"")
            request_id = given if REQUEST_ID.fullmatch(given) else new_request_id()
            status, envelope, _ = refusal(InvalidInput(message), request_id)
            body = encode_json(envelope)
            head = b"connection: close\r\ncontent-type: application/json\r\ncontent-length: %d\r\nx-request-id: %s\r\n"
            self.transport.write(STATUS_LINE[status] + head % (len(body), request_id) + b"\r\n" + body)
        self._abandon_requests()
        self.transport.close()
