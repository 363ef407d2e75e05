"""Declaring MCP servers, whose tools an Agent may use."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from os import PathLike, fspath

from agentruntime.errors import DefinitionError
from agentruntime.names import checked_duration, checked_name, listed_names
from agentruntime.tools import ApprovalRule, as_rule


class MCPServer:
    """A server that is started by `command` and spoken to over stdio, or one at a streamable HTTP `url`.

    Its tools are consequential and need approval unless `read_only` or `approval` says otherwise: what the server
    claims about them is not trusted. An error from one leaves its outcome unknown, unless `definite_errors` says that
    it reports errors only when it has done nothing. These options and `tools` go by the server's own names. The model
    sees each name after `prefix`, which is the server's `name` and an underscore by default.
    """

    def __init__(
        self,
        name: str,
        *,
        command: str | Sequence[str | PathLike[str]] | None = None,
        url: str | None = None,
        env: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        tools: Collection[str] | None = None,
        read_only: Collection[str] = (),
        approval: ApprovalRule | bool | Mapping[str, ApprovalRule | bool] = True,
        definite_errors: Collection[str] | bool = False,
        prefix: str | None = None,
        timeout: timedelta | float = timedelta(minutes=2),
        connect_timeout: timedelta | float = timedelta(seconds=30),
    ) -> None:
        self.name = checked_name(name, "an MCP server")
        self.command = shlex.split(command) if isinstance(command, str) else [fspath(each) for each in command or ()]
        self.url, self.env = (url or "").strip(), dict(env or {})
        self.headers = {header: value.strip() for header, value in (headers or {}).items()}
        self.tools = None if tools is None else listed_names(tools)
        self.read_only = listed_names(read_only)
        self._all_definite = definite_errors is True
        self._definite = listed_names(() if isinstance(definite_errors, bool) else definite_errors)
        self.prefix = f"{name}_" if prefix is None else prefix
        self.timeout = checked_duration(timeout, f"{name}'s timeout")
        self.connect_timeout = checked_duration(connect_timeout, f"{name}'s connect_timeout")
        named = approval if isinstance(approval, Mapping) else {}
        self._rules = {tool: as_rule(rule) for tool, rule in named.items()}
        self._other_rule = as_rule(True if isinstance(approval, Mapping) else approval)
        if bool(self.command) == bool(self.url):
            raise DefinitionError(f"the MCP server {name} needs either a command or a url, and not both")
        if self.url and not self.url.startswith(("http://", "https://")):
            raise DefinitionError(f"the url of the MCP server {name} must start with http:// or https://")
        if (self.env and self.url) or (self.headers and self.command):
            raise DefinitionError(f"the MCP server {name} takes env only with a command, and headers only with a url")

    def __repr__(self) -> str:
        return f"<MCPServer {self.name}>"

    @property
    def mentioned(self) -> set[str]:
        """The tools that this declaration expects the server to have."""
        return {*(self.tools or ()), *self.read_only, *self._rules, *self._definite}

    def offers(self, tool: str) -> bool:
        return self.tools is None or tool in self.tools

    def errors_are_definite(self, tool: str) -> bool:
        return self._all_definite or tool in self._definite

    def name_for(self, tool: str) -> str:
        return re.sub(r"[^A-Za-z0-9._-]", "_", self.prefix + tool)[:128]

    def rule_for(self, tool: str) -> ApprovalRule | None:
        return self._rules.get(tool, None if tool in self.read_only else self._other_rule)
