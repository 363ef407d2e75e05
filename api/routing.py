"""FastAPI routes whose bodies are msgspec types, and whose every answer follows the contract's envelope rules.

A handler takes a `Call`, then its path parameters, its query parameters and its `body`. It returns a body, or `Sent`.
"""

import asyncio
import inspect
import logging
import random
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from time import monotonic
from types import AsyncGeneratorType
from typing import Annotated, Any, NamedTuple, TypeVar, get_type_hints
from urllib.parse import parse_qsl

import msgspec
from fastapi.routing import APIRoute
from starlette.types import Receive, Scope, Send

from agentruntime.api import bodies
from agentruntime.api.auth import Authenticator
from agentruntime.api.backend import Backend
from agentruntime.api.call import Call
from agentruntime.contract import ErrorEnvelope, Failure
from agentruntime.errors import InvalidInput, NotFound, RequestError, Unavailable
from agentruntime.executors.place import report
from agentruntime.kernel import ids
from agentruntime.text import clip

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])
Limit = Annotated[int, msgspec.Meta(ge=1, le=1000)]
Headers = Sequence[tuple[bytes, bytes]]

VOUCH = "vouch"
"""In a scope's state: the function that tells the connection that a valid token has come on it."""
RECHECK_SECONDS = 10
STOPPING = "the server is stopping"
REQUEST_ID = re.compile(rb"req_[A-Za-z0-9]{16}")
_PROXY_REQUEST_ID = re.compile(rb"[0-9A-Fa-f-]{32,36}")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_JSON = (b"content-type", b"application/json")
encode_json = msgspec.json.Encoder().encode
log = logging.getLogger(__name__)


class Sent(NamedTuple):
    """An answer with its own status or headers. Bytes and streams of bytes go out as they are."""

    status: int
    body: Any
    headers: Headers = ()


@dataclass
class Endpoint:
    method: str
    path: str
    handler: Callable[..., Awaitable[Any]]
    status: int
    answers: dict[int, Any]
    """For the OpenAPI document: the type of the body for each status, or its media types."""
    body: Any = None
    reads: Any = None
    """For the OpenAPI document: the type or media type of a body that the handler reads for itself."""
    query: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    """Each parameter's type and default."""


class Routes(list[Endpoint]):
    def add(
        self, method: str, path: str, status: int = 200, answers: dict[int, Any] | None = None, reads: Any = None
    ) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            hints = get_type_hints(handler, include_extras=True)
            endpoint = Endpoint(method, path, handler, status, answers or {status: hints["return"]}, hints.get("body"))
            endpoint.reads = reads
            for name, parameter in inspect.signature(handler).parameters.items():
                if name not in ("call", "body") and f"{{{name}}}" not in path:
                    endpoint.query[name] = (hints[name], parameter.default)
            self.append(endpoint)
            return handler

        return register


def _query(endpoint: Endpoint, query_string: bytes) -> dict[str, Any]:
    values = {}
    for name, text in parse_qsl(query_string.decode("latin-1"), keep_blank_values=True):
        if name not in endpoint.query or name in values:
            known = ", ".join(endpoint.query) or "none"
            raise InvalidInput(f"a query parameter is unknown or repeated: this route takes {known}")
        try:
            values[name] = msgspec.convert(text, endpoint.query[name][0], strict=False)
        except msgspec.ValidationError as error:
            raise InvalidInput(f"the query parameter {name} is not valid: {bodies.without_values(error)}") from None
    return values


def new_request_id() -> bytes:
    return ids.encode("req", random.getrandbits(ids.KEY_BITS)).encode()


def refusal(error: RequestError, request_id: bytes) -> Sent:
    failure = Failure(error.code, clip(_CONTROL.sub(" ", error.message), 1024), error.retryable)
    headers = [(b"retry-after", b"%d" % (error.retry_after or 1))] if error.retryable else []
    if error.status == 401:
        headers.append((b"www-authenticate", b"Bearer"))
    return Sent(error.status, ErrorEnvelope(request_id.decode(), failure), headers)


async def respond(
    scope: Scope, receive: Receive, send: Send, answer: Callable[[dict[bytes, bytes]], Awaitable[Sent]]
) -> None:
    headers = dict(scope["headers"])
    given = request_id = headers.get(b"x-request-id")
    try:
        if request_id is None or not REQUEST_ID.fullmatch(request_id):
            request_id = new_request_id()
            # Proxies add one of their own to a request that has none.
            if given is not None and not _PROXY_REQUEST_ID.fullmatch(given):
                raise InvalidInput("an X-Request-ID is req_ followed by 16 letters or digits")
        status, body, extra = await answer(headers)
    except RequestError as error:
        status, body, extra = refusal(error, request_id or b"")
    except asyncio.CancelledError:  # Only the end of the process cancels a request.
        status, body, extra = refusal(Unavailable(STOPPING), request_id or b"")
    except Exception as error:
        report("a route", error, (request_id or b"").decode())
        status, body, extra = refusal(RequestError("the runtime failed: its log has the cause"), request_id or b"")
    sent = [(b"x-request-id", request_id), *extra]
    if isinstance(body, AsyncGeneratorType):
        await send({"type": "http.response.start", "status": status, "headers": sent})
        await _stream(body, receive, send)
        return
    if not isinstance(body, bytes):
        body = encode_json(body)
        sent.append(_JSON)
    sent.append((b"content-length", b"%d" % len(body)))
    await send({"type": "http.response.start", "status": status, "headers": sent})
    await send({"type": "http.response.body", "body": body})


async def _stream(pieces: AsyncGenerator[bytes, None], receive: Receive, send: Send) -> None:
    """An error part-way leaves the response unfinished, so that the reader cannot take it for whole."""

    async def write() -> None:
        try:
            async with aclosing(pieces):
                async for piece in pieces:
                    await send({"type": "http.response.body", "body": piece, "more_body": True})
            await send({"type": "http.response.body", "body": b""})
        except RequestError as error:
            log.warning("a transfer was cut short: %s", error.message)

    async def await_disconnect() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        writing.cancel()

    async with asyncio.TaskGroup() as group:
        writing = group.create_task(write())
        watching = group.create_task(await_disconnect())
        writing.add_done_callback(lambda _: watching.cancel())


async def while_valid(
    authenticator: Authenticator, authorization: bytes, pieces: AsyncGenerator[bytes, None]
) -> AsyncGenerator[bytes, None]:
    """A stream may last for days, and must not outlive its token."""
    due = monotonic() + RECHECK_SECONDS
    async with aclosing(pieces):
        async for piece in pieces:
            if monotonic() >= due:
                with suppress(Unavailable):
                    await authenticator.caller(authorization)
                    due = monotonic() + RECHECK_SECONDS
            yield piece


async def no_route(scope: Scope, receive: Receive, send: Send) -> None:
    async def answer(headers: dict[bytes, bytes]) -> Sent:
        raise NotFound(f"there is no such route for {scope['method']}: see /docs")

    if scope["type"] == "http":
        await respond(scope, receive, send, answer)


class Route(APIRoute):
    """FastAPI matches and documents it. Its own `handle` skips FastAPI's per-request dependency machinery."""

    def __init__(self, endpoint: Endpoint, backend: Backend, authenticator: Authenticator, **described: Any) -> None:
        super().__init__(endpoint.path, lambda: None, methods=[endpoint.method], **described)
        self._endpoint, self._backend, self._authenticator = endpoint, backend, authenticator
        self._for_admins = endpoint.path.startswith("/v1/admin/")

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        endpoint = self._endpoint

        async def answer(headers: dict[bytes, bytes]) -> Sent:
            caller = await self._authenticator.caller(authorization := headers.get(b"authorization", b""))
            scope["state"][VOUCH]()
            call = Call(self._backend, caller, headers, receive)
            if self._for_admins:
                call.require_admin()
            arguments = scope["path_params"]
            if scope["query_string"]:
                arguments = arguments | _query(endpoint, scope["query_string"])
            if endpoint.body:
                arguments["body"] = bodies.parse(await call.content(), endpoint.body)
            result = await endpoint.handler(call, **arguments)
            if not isinstance(result, Sent):
                return Sent(endpoint.status, result)
            if not caller.own and isinstance(result.body, AsyncGeneratorType):
                return result._replace(body=while_valid(self._authenticator, authorization, result.body))
            return result

        if scope["method"] == endpoint.method:
            await respond(scope, receive, send, answer)
        else:
            await no_route(scope, receive, send)


def paged(items: list[Any], limit: int, position: Callable[[Any], str]) -> tuple[list[Any], str | None]:
    """A page and its `next`, from a read of one more than `limit`."""
    return items[:limit], position(items[limit - 1]) if len(items) > limit else None
