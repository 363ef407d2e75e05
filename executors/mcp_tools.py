"""An MCP server's tools as the runtime's own. The SDK is imported only by a process that lists or calls one."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

import docstring_parser

from agentruntime import extras
from agentruntime.errors import DefinitionError, SetupError, ToolError
from agentruntime.executors.signatures import Signature, Subset
from agentruntime.mcp import MCPServer
from agentruntime.text import byte_length, clean_value, clip
from agentruntime.tools import Tool, ToolContext

if TYPE_CHECKING:
    from agentruntime.executors.mcp_client import Connections

MAX_SCHEMA_BYTES = 64 * 1024
CLOSE_SECONDS = 10
_CLIENT = "agentruntime.executors.mcp_client"


class Listed(NamedTuple):
    """A tool as its server described it."""

    name: str
    description: str
    schema_json: str


class _Arguments(dict[str, Any]):
    """An approval rule may name a parameter that the call leaves out. The server is sent only what was given."""

    properties: dict[str, Any]

    def __missing__(self, name: str) -> Any:
        schema = self.properties[name]
        return schema.get("default") if isinstance(schema, dict) else None


class _Whole(Subset):
    def arguments(self, values: dict[str, Any], ctx: ToolContext | None = None) -> dict[str, Any]:
        return {"arguments": dict(values), "ctx": ctx}


class _PinnedSignature(Signature):
    """Its calls have been checked against the pinned JSON Schema, so it has nothing of its own to validate."""

    def __init__(self, tool: Tool[..., Any], schema_json: str) -> None:
        self.tool, self.hints, self.schema = tool, {}, json.loads(schema_json)
        self.names = list(self.schema.get("properties", ()))
        self._docstring = docstring_parser.Docstring()
        self._bind_helpers(f"the tool {tool.name}")
        self.run = _Whole(tool.function, ["arguments"], tool.name, context=True)

    def validate(self, arguments_json: str) -> dict[str, Any]:
        values = _Arguments(json.loads(arguments_json))
        values.properties = self.schema.get("properties", {})
        return values


class RemoteTools:
    def __init__(self) -> None:
        self._listings: dict[MCPServer, list[Listed]] = {}
        self._signatures: dict[tuple[MCPServer, Listed, bool], Signature] = {}
        self._connections: dict[asyncio.AbstractEventLoop, Connections] = {}

    def listed(self, server: MCPServer) -> list[Listed]:
        """Asks the server, once. Sorted, so that a server that shuffles its tools makes no new revision."""
        if server not in self._listings:
            client = extras.require(_CLIENT, "mcp", f"The MCP server {server.name}")
            try:
                with ThreadPoolExecutor(1) as thread:  # The caller may have an event loop of its own.
                    found = thread.submit(asyncio.run, client.list_tools(server)).result()
            except ToolError as error:
                raise SetupError(f"{error} Its tools are listed at each start, to pin their schemas.") from None
            names = sorted(each.name for each in found)
            if unknown := server.mentioned - set(names):
                raise DefinitionError(f"the MCP server {server.name} has no tool {min(unknown)}: it has {names}")
            self._listings[server] = sorted(_checked(server, each) for each in found if server.offers(each.name))
        return self._listings[server]

    def signature(self, server: MCPServer, listed: Listed, structured: bool) -> Signature:
        """With `structured`, a call gives the server's structured result, if it has one, instead of its text."""

        async def call(ctx: ToolContext, arguments: Any = None) -> Any:
            return await (await self._here()).call(server, listed.name, arguments, ctx, structured)

        key = (server, listed, structured)
        if key not in self._signatures:
            tool = Tool(
                call,
                name=server.name_for(listed.name),
                description=listed.description,
                read_only=listed.name in server.read_only,
                approval=server.rule_for(listed.name) or False,
                # Connecting gives up first, so a server that never answers is a definite failure.
                timeout=server.timeout + 2 * server.connect_timeout,
            )
            self._signatures[key] = _PinnedSignature(tool, listed.schema_json)
        return self._signatures[key]

    async def _here(self) -> "Connections":
        loop = asyncio.get_running_loop()
        if loop not in self._connections:
            try:
                client = await asyncio.to_thread(extras.require, _CLIENT, "mcp", "An MCP server")
            except SetupError as error:
                raise ToolError(str(error)) from None
            self._connections.setdefault(loop, client.Connections())
        return self._connections[loop]

    async def close(self) -> None:
        while self._connections:
            loop, connections = self._connections.popitem()
            closing = asyncio.run_coroutine_threadsafe(connections.close(), loop)
            await asyncio.wait([asyncio.wrap_future(closing)], timeout=CLOSE_SECONDS)


def _checked(server: MCPServer, tool: Any) -> Listed:
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for

    schema = clean_value(tool.input_schema)
    schema_json = json.dumps(schema, ensure_ascii=False, separators=(",", ":"))
    try:
        dialect: Any = validator_for(schema, Draft202012Validator)
        dialect.check_schema(schema, format_checker=None)  # Its patterns need not be ones that Python can compile.
        problem = f"is over {MAX_SCHEMA_BYTES} bytes" if byte_length(schema_json) > MAX_SCHEMA_BYTES else ""
    except SchemaError as error:
        problem = f"is not valid at {error.json_path}"
    if problem:
        raise DefinitionError(
            f"the schema of {server.name}'s tool {tool.name} {problem}: leave it out with tools=[...]"
        )
    return Listed(tool.name, clip(clean_value(tool.description or "").strip(), 4096) or tool.name, schema_json)
