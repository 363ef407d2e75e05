"""The adapter for OpenAI-compatible servers. It avoids the OpenAI SDK, which costs five times the CPU for a reply."""

import asyncio
from contextlib import suppress
from typing import Any

import aiohttp
import msgspec
from aiohttp.http import HttpProcessingError

from agentruntime.executors.completion import Completion, ModelError, ModelRequest, OnText
from agentruntime.executors.openai_endpoint import Endpoint
from agentruntime.executors.openai_errors import Refusal
from agentruntime.executors.openai_reply import ReplyReader, decode
from agentruntime.executors.openai_request import RequestWriter, wire_name
from agentruntime.models import OpenAIModel

_CONNECT_SECONDS = 30
# Under the 5 s after which uvicorn and llama.cpp hang up: a request that races with that would cost an Attempt.
_IDLE_SECONDS = 4
_DRAIN_SECONDS = 0.1
_MAX_ERROR_BYTES = 64 * 1024


class OpenAIProvider:
    """A `Provider`. Mistakes in the model's description surface as a `ModelError` from `complete`."""

    def __init__(self, model: OpenAIModel) -> None:
        self._model = model
        self._connection: _Connection | None = None

    async def complete(self, request: ModelRequest, on_text: OnText) -> Completion:
        if self._connection is None:
            self._connection = _Connection(self._model)
        return await self._connection.complete(request, on_text)

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            await connection.session.close()


class _Connection:
    def __init__(self, model: OpenAIModel) -> None:
        endpoint = Endpoint(model)
        self._url = endpoint.url
        self._label = endpoint.label
        self._writer = RequestWriter(model, endpoint)
        # Not the session's default headers, which aiohttp would also show to a proxy.
        self._headers = endpoint.headers()
        self.session = aiohttp.ClientSession(
            proxy=endpoint.proxy(),
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def complete(self, request: ModelRequest, on_text: OnText) -> Completion:
        body = self._writer.body(request)
        reader = ReplyReader(self._label, {wire_name(tool.name): tool.name for tool in request.tools}, on_text)
        # Leaving this block before the body's end, as a cancel does, closes the connection.
        async with await self._post(body) as response:
            if not 200 <= response.status < 300:
                raise await self._refusal(response, body)
            # The reader knows whether what came before a broken connection is a whole reply.
            while not reader.done and (data := await _read(response)):
                reader.feed(data)
            completion = reader.finish(is_page=response.content_type == "text/html")
            if not response.content.is_eof():
                with suppress(TimeoutError):
                    async with asyncio.timeout(_DRAIN_SECONDS):
                        await _read(response)  # Only a connection that was read to the end is used again.
            return completion

    async def _post(self, body: dict[str, Any]) -> aiohttp.ClientResponse:
        try:
            data = msgspec.json.encode(body)
        except TypeError as error:
            raise ModelError(f"the settings of {self._label} must be plain JSON values: {error}") from None
        # aiohttp's errors are not chained, since some of them hold the request's headers.
        try:
            return await self.session.post(self._url, data=data, headers=self._headers, allow_redirects=False)
        except aiohttp.ClientSSLError:
            remedy = "check whether the base URL should be http://, or set SSL_CERT_FILE for a private authority"
            raise ModelError(f"no trusted TLS connection to {self._label}: {remedy}") from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError):
            remedy = "check that the server is running, and the base URL and any proxy"
            raise ModelError(f"cannot connect to {self._label}: {remedy}", retryable=True) from None
        except (aiohttp.ClientError, OSError):
            message = f"{self._label} closed the connection without an HTTP answer: try again"
            raise ModelError(message, retryable=True, maybe_billed=True) from None

    async def _refusal(self, response: aiohttp.ClientResponse, body: dict[str, Any]) -> ModelError:
        content = b""
        while len(content) < _MAX_ERROR_BYTES and (data := await _read(response)):
            content += data
        try:
            refusal = Refusal(decode(content))
        except (ValueError, RecursionError):
            refusal = Refusal(content.decode(errors="replace"))
        if response.status in (400, 422) and (field := self._writer.adapt(body, refusal.complaint)):
            return ModelError(f"{self._label} does not accept {field}: the next try goes without it", retryable=True)
        return refusal.with_status(self._label, response.status, response.headers)


async def _read(response: aiohttp.ClientResponse) -> bytes:
    """What has arrived, or nothing once the body has ended or the connection has broken."""
    try:
        return await response.content.readany()
    except (aiohttp.ClientError, HttpProcessingError, OSError):
        return b""
