"""One HTTP exchange, without its I/O: how a request is built, and what a response must satisfy."""

import math
import re
import secrets
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
import msgspec

from agentruntime.contract import MAX_ARTIFACT_BYTES, ErrorEnvelope
from agentruntime.errors import (
    REQUEST_ERRORS,
    AgentRuntimeError,
    InvalidInput,
    NotConfigured,
    ProtocolError,
    RequestError,
    TransportError,
    Unauthorized,
)
from agentruntime.text import byte_length, clean, clean_value

T = TypeVar("T")

JSON = "application/json"
BINARY = "application/octet-stream"
MAX_FAILURE_BYTES = 128 * 1024
_MAX_MESSAGE_BYTES = 1024
_GATEWAY_STATUSES = (502, 503, 504)
_REQUEST_ID = re.compile(r"req_[A-Za-z0-9]{16}")
_IDEMPOTENCY_KEY = re.compile(r"[!-~]{1,128}")
_TOKEN = re.compile(r"[!-~]+")
_HEADER_VALUE = re.compile(r"[!-~]([ -~]*[!-~])?")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@dataclass(frozen=True, kw_only=True)
class Bounds:
    """How much a client reads, and how long it waits for the next byte."""

    response_bytes: int = 32 * 1024 * 1024
    artifact_bytes: int = MAX_ARTIFACT_BYTES
    event_bytes: int = 8 * 1024 * 1024
    connect_seconds: float = 5
    read_seconds: float = 30
    stream_idle_seconds: float = 60

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not isinstance(value, int | float) or not 0 < value < math.inf:
                raise NotConfigured(f"the bound {name} must be a positive, finite number, not {value!r}")


@dataclass(frozen=True)
class Call:
    """A request that a route wants made."""

    method: str
    path: str
    query: Mapping[str, str | float | None] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    content: bytes | None = None
    idempotency_key: str | None = None
    statuses: tuple[int, ...] = (200,)
    read_seconds: float | None = None
    limit_bytes: int | None = None


@dataclass(frozen=True)
class Received:
    headers: httpx.Headers
    content: bytes

    def decoded(self, kind: type[T]) -> T:
        require_media_type(self.headers, JSON)
        return decode(self.content, kind)


Steps = Generator[Call, Received, T]
"""A route's logic: it yields each request and is sent the response."""


def new_request_id() -> str:
    return "req_" + secrets.token_hex(8)


def new_idempotency_key() -> str:
    return secrets.token_hex(16)


def path(*segments: str | int) -> str:
    return "/v1/" + "/".join(_segment(clean(str(segment))) for segment in segments)


def _segment(text: str) -> str:
    # Servers route on the unescaped path, so an escaped slash could still reach another route.
    if not text or "/" in text:
        raise InvalidInput(f"{text!r} is not an ID or a name")
    return quote(text, safe="") if text.strip(".") else "%2E" * len(text)


def encode(value: Any) -> bytes:
    try:
        return msgspec.json.encode(clean_value(msgspec.to_builtins(value, enc_hook=_dump_model)))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"this value cannot be sent as JSON: {error}") from None


def _dump_model(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it holds a {type(value).__name__}")


def decode(content: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(content, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ProtocolError(f"the response is not a valid {kind.__name__}: {str(error)[:200]!r}") from None


def media_type(headers: httpx.Headers) -> str:
    return str(headers.get("Content-Type", "")).partition(";")[0].strip().lower()


def require_media_type(headers: httpx.Headers, expected: str) -> None:
    if media_type(headers) != expected:
        raise ProtocolError(f"the response is {media_type(headers)[:100]!r}, not {expected}")


def whole_number(headers: httpx.Headers, name: str) -> int | None:
    value = headers.get(name, "")
    return int(value) if re.fullmatch(r"[0-9]{1,18}", value) else None


def require_within(size_bytes: int | None, limit_bytes: int, what: str) -> None:
    if size_bytes is not None and size_bytes > limit_bytes:
        raise ProtocolError(f"{what} is larger than this client's bound of {limit_bytes} bytes")


class Endpoint:
    """Where requests go, and as whom."""

    def __init__(self, base_url: str, token: str, request_ids: Callable[[], str], bounds: Bounds) -> None:
        self.base_url = _checked_url(base_url)
        self.bounds = bounds
        self._request_ids = request_ids
        self._token = token.strip()
        if not _TOKEN.fullmatch(self._token):
            raise NotConfigured("the token is empty, or holds spaces or characters outside ASCII")

    def request(self, call: Call) -> httpx.Request:
        request_id = self._request_ids()
        if not _REQUEST_ID.fullmatch(request_id):
            raise NotConfigured(f"a request ID is 'req_' and 16 letters or digits, not {request_id!r}")
        for name, value in call.headers.items():
            if not _HEADER_VALUE.fullmatch(value):
                raise InvalidInput(f"{value!r} cannot be sent as {name}")
        headers = {
            **call.headers,
            "Authorization": f"Bearer {self._token}",
            "X-Request-ID": request_id,
            "Accept-Encoding": "identity",
        }
        if call.idempotency_key is not None:
            if not _IDEMPOTENCY_KEY.fullmatch(call.idempotency_key):
                raise InvalidInput("an idempotency key is 1 to 128 printable ASCII characters, without spaces")
            headers["Idempotency-Key"] = call.idempotency_key
        query = clean_value({name: value for name, value in call.query.items() if value is not None})
        bounds = self.bounds
        timeout = httpx.Timeout(
            bounds.read_seconds, connect=bounds.connect_seconds, read=call.read_seconds or bounds.read_seconds
        )
        try:
            return httpx.Request(
                call.method,
                self.base_url + call.path,
                params=query or None,
                headers=headers,
                content=call.content,
                extensions={"timeout": timeout.as_dict()},
            )
        except httpx.InvalidURL as error:
            raise InvalidInput(f"an ID, a name or a filter cannot be sent: {error}") from None

    @contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise TransportError(
                f"cannot connect to {self.base_url} ({str(error) or 'timed out'}): "
                "start the runtime with `agentruntime serve app.py`, or check the URL"
            ) from error
        except httpx.TimeoutException as error:
            raise TransportError(f"{self.base_url} did not answer in time ({type(error).__name__})") from error
        except httpx.TransportError as error:
            raise TransportError(f"the connection to {self.base_url} broke: {error!r}") from error


def _checked_url(text: str) -> str:
    # The URL is not repeated in the message, since it may hold a password.
    refusal = NotConfigured("the runtime's URL must look like http://127.0.0.1:8088, with no user, query or fragment")
    try:
        url = httpx.URL(clean(text).strip())
    except httpx.InvalidURL:
        raise refusal from None
    if url.scheme not in ("http", "https") or not url.host or not 0 <= (url.port or 0) < 2**16:
        raise refusal
    if url.userinfo or url.query or url.fragment:
        raise refusal
    return str(url.copy_with(query=None, fragment=None)).rstrip("/")


class Exchange:
    """A response whose head has passed the checks. It collects a bounded body."""

    def __init__(self, call: Call, request: httpx.Request, response: httpx.Response, bounds: Bounds) -> None:
        self._status = status = response.status_code
        self._headers = response.headers
        self._request_id = request.headers["X-Request-ID"]
        self._content = bytearray()
        self.failed = status >= 400
        self._limit_bytes = call.limit_bytes or bounds.response_bytes
        if self.failed:
            self._limit_bytes = min(MAX_FAILURE_BYTES, bounds.response_bytes)
        echoed = self._headers.get("X-Request-ID")
        if echoed != self._request_id and status in _GATEWAY_STATUSES:
            raise TransportError(f"a gateway answered HTTP {status} in place of the runtime")
        if 300 <= status < 400:
            raise ProtocolError(f"the server redirects (HTTP {status}), and this client never follows: check the URL")
        if echoed != self._request_id:
            raise ProtocolError(f"the HTTP {status} response does not echo the request ID: is this the runtime's URL?")
        if not self.failed and status not in call.statuses:
            raise ProtocolError(f"this route never answers HTTP {status}")
        if self._headers.get("Content-Encoding", "identity") != "identity":
            raise ProtocolError("the response is compressed, which this client did not ask for")

    def expect_body(self) -> None:
        require_within(whole_number(self._headers, "Content-Length"), self._limit_bytes, "the response")

    def add(self, data: bytes) -> None:
        require_within(len(self._content) + len(data), self._limit_bytes, "the response")
        self._content += data

    def received(self) -> Received:
        received = Received(self._headers, bytes(self._content))
        if self.failed:
            raise self._refusal(received.decoded(ErrorEnvelope))
        return received

    def _refusal(self, envelope: ErrorEnvelope) -> RequestError:
        failure = envelope.error
        kind = Unauthorized if self._status == Unauthorized.status else REQUEST_ERRORS[failure.code]
        if envelope.request_id != self._request_id:
            raise ProtocolError("the failure envelope names another request ID")
        if (kind.status, kind.code) != (self._status, failure.code):
            raise ProtocolError(f"the failure code {failure.code} does not go with HTTP {self._status}")
        for text in (failure.message, *(failure.details or {}).values()):
            if byte_length(text) > _MAX_MESSAGE_BYTES or _CONTROL.search(text):
                raise ProtocolError(f"the {failure.code} failure's text is too long or holds control characters")
        error = kind(
            failure.message, retry_after=whole_number(self._headers, "Retry-After"), request_id=self._request_id
        )
        error.retryable, error.details = failure.retryable, failure.details
        return error


class Progress:
    """Walks a route's steps, and marks any error with the key under which a retry is safe."""

    def __init__(self, steps: Steps[Any]) -> None:
        self._steps = steps
        self._idempotency_key: str | None = None
        self.result: Any = None

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, AgentRuntimeError):
            error.idempotency_key = self._idempotency_key

    def next(self, received: Received | None = None) -> Call | None:
        try:
            call = next(self._steps) if received is None else self._steps.send(received)
        except StopIteration as stop:
            self.result = stop.value
            return None
        self._idempotency_key = call.idempotency_key or self._idempotency_key
        return call


def get(kind: type[T], route: str, /, **query: str | float | None) -> Steps[T]:
    return (yield Call("GET", route, query)).decoded(kind)


def mutation(method: str, route: str, key: str | None, **fields: Any) -> Call:
    return Call(method, route, idempotency_key=new_idempotency_key() if key is None else key, **fields)


def posting(route: str, body: Any, key: str | None, **fields: Any) -> Call:
    return mutation("POST", route, key, headers={"Content-Type": JSON}, content=encode(body), **fields)


def post(kind: type[T], route: str, body: Any, key: str | None, status: int = 200) -> Steps[T]:
    return (yield posting(route, body, key, statuses=(status,))).decoded(kind)


def delete(kind: type[T], route: str, key: str | None) -> Steps[T]:
    return (yield mutation("DELETE", route, key)).decoded(kind)
