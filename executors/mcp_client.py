"""Connections to MCP servers, through the official SDK."""

import asyncio
import base64
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import httpx2
import mcp_types as types
from mcp import Client, MCPError, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from agentruntime.errors import ReportedFailure, ToolError
from agentruntime.mcp import MCPServer
from agentruntime.tools import ToolContext

MAX_PAGES = 100
OPERATION_KEY = "agentruntime/operation_id"


class _Connection:
    """The SDK's client must be entered and left by one task, so it has one of its own."""

    def __init__(self, server: MCPServer) -> None:
        self.users, self.retired = 0, False
        self.ready: asyncio.Future[Client | Exception] = asyncio.get_running_loop().create_future()
        self.task = asyncio.create_task(self._hold(server))
        self._done = asyncio.Event()

    async def _hold(self, server: MCPServer) -> None:
        try:
            async with AsyncExitStack() as stack:
                if server.url:
                    http = await stack.enter_async_context(httpx2.AsyncClient(headers=server.headers, timeout=None))
                    transport = streamable_http_client(server.url, http_client=http)
                else:
                    command, *arguments = server.command
                    parameters = StdioServerParameters(command=command, args=arguments, env=server.env)
                    transport = stdio_client(parameters, errlog=sys.__stderr__ or sys.stderr)
                # A result that does not fit the server's own schema has still had its effect.
                client = Client(transport, cache=None, validate_tool_results=False)
                self.ready.set_result(await stack.enter_async_context(client))
                await self._done.wait()
        except Exception as error:
            if not self.ready.done():
                self.ready.set_result(error)
        finally:
            self.retired = True

    def end(self) -> None:
        self._done.set() if self.ready.done() else self.task.cancel()


class Connections:
    """One event loop's, one for each server. One that has misbehaved is replaced, and ends with its last call."""

    def __init__(self) -> None:
        self._current: dict[MCPServer, _Connection] = {}
        self._open: set[_Connection] = set()

    def _take(self, server: MCPServer) -> _Connection:
        connection = self._current.get(server)
        if connection is None or connection.retired:
            connection = self._current[server] = _Connection(server)
            self._open.add(connection)
            connection.task.add_done_callback(lambda _: self._open.discard(connection))
        return connection

    @asynccontextmanager
    async def client(self, server: MCPServer) -> AsyncIterator[Client]:
        """A client whose server has just answered. Raises `ToolError` if there is none, since nothing has been sent."""
        while True:
            connection = self._take(server)
            is_new = not connection.ready.done()
            connection.users += 1
            try:
                try:
                    client = await _answering(connection, server)
                except Exception as error:
                    connection.retired = True
                    if is_new or isinstance(error, TimeoutError):
                        raise _unreachable(server, error) from None
                    continue
                try:
                    yield client
                except Exception as error:
                    connection.retired |= not isinstance(error, ToolError | ReportedFailure)
                    raise
                return
            finally:
                connection.users -= 1
                if connection.retired and not connection.users:
                    connection.end()

    async def call(
        self, server: MCPServer, name: str, arguments: dict[str, Any], ctx: ToolContext, structured: bool
    ) -> Any:
        """Any exception but `ToolError` leaves a consequential call's outcome unknown."""
        # The SDKs answer in the same way whether a tool refused or crashed half-way.
        failure = ToolError if server.errors_are_definite(name) else ReportedFailure
        async with self.client(server) as client, asyncio.timeout(server.timeout.total_seconds()):
            meta: Any = {OPERATION_KEY: ctx.operation_id}
            try:
                result = await client.call_tool(name, arguments, meta=meta)
            except MCPError as error:
                if error.code == types.METHOD_NOT_FOUND:
                    raise ToolError(f"The MCP server refused the call: {error.message}") from None
                if error.code == types.INVALID_PARAMS:  # Also what a ValidationError in the tool's own code becomes.
                    raise failure(error.message) from None
                raise
        text = "\n".join(_text_of(block, ctx) for block in result.content)
        if result.is_error:
            raise failure(text)
        return result.structured_content if result.structured_content is not None and (structured or not text) else text

    async def close(self) -> None:
        for connection in self._open:
            connection.end()
        if self._open:
            await asyncio.wait([each.task for each in self._open])


async def _answering(connection: _Connection, server: MCPServer) -> Client:
    """Without a question first, a server that had died while idle would make the next call's outcome unknown."""
    async with asyncio.timeout(server.connect_timeout.total_seconds()):
        client = await asyncio.shield(connection.ready)
        if isinstance(client, Exception):
            raise client
        await client.list_tools()
        return client


def _unreachable(server: MCPServer, error: BaseException) -> ToolError:
    """The error's own text is left out, since it may quote a URL or a command that holds a secret."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    late = f"no answer in {server.connect_timeout.total_seconds():g} s"
    cause = late if isinstance(error, TimeoutError) else type(error).__name__
    what = "url and headers" if server.url else "command"
    return ToolError(f"The MCP server {server.name} cannot be reached ({cause}): check its {what}.")


def _text_of(block: types.ContentBlock, ctx: ToolContext) -> str:
    content = block.resource if isinstance(block, types.EmbeddedResource) else block
    if isinstance(content, types.TextContent | types.TextResourceContents):
        return content.text
    if isinstance(content, types.ResourceLink):
        return f"[A link to {content.name}: {content.uri}]"
    media_type = content.mime_type or "application/octet-stream"
    encoded = content.blob if isinstance(content, types.BlobResourceContents) else content.data
    ctx.artifact(base64.b64decode(encoded), media_type)
    return f"[An artifact of type {media_type}]"


async def list_tools(server: MCPServer) -> list[types.Tool]:
    connections, tools, cursor = Connections(), [], None
    try:
        async with connections.client(server) as client, asyncio.timeout(server.connect_timeout.total_seconds()):
            for _ in range(MAX_PAGES):
                page = await client.list_tools(cursor=cursor)
                tools += page.tools
                if not (cursor := page.next_cursor):
                    return tools
        raise ToolError(f"The MCP server {server.name} has more than {MAX_PAGES} pages of tools.")
    except (MCPError, TimeoutError) as error:
        raise _unreachable(server, error) from None
    finally:
        await connections.close()
