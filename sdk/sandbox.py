"""Declaring the tool that runs a model's scripts."""

import keyword
import re
from collections.abc import Collection, Iterable

from agentruntime.budget import Budget
from agentruntime.errors import DefinitionError
from agentruntime.names import checked_name, listed_names
from agentruntime.tools import ApprovalRule, as_rule

CLOSING_EVENT = "sandbox_operation.finalized"
SCHEMA_JSON = (
    '{"type":"object","properties":{"input":{"type":"string","description":"The source of the script."}},'
    '"required":["input"],"additionalProperties":false}'
)


def function_name(tool: str) -> str:
    """What a script calls a tool by."""
    name = re.sub(r"\W|^(?=\d)", "_", tool)
    return f"{name}_" if keyword.iskeyword(name) else name


class Sandbox:
    """A tool that runs a Python script, which may call the Agent's other tools, or just those named in `tools`.

    One script gets `cpu_seconds` of computing, `memory` bytes and `max_calls` tool calls.
    """

    def __init__(
        self,
        *,
        name: str = "run_script",
        tools: Collection[str] | None = None,
        cpu_seconds: float = 10,
        memory: int = 64 * 2**20,
        max_calls: int = 256,
        approval: ApprovalRule | bool = False,
        budget: Budget | None = None,
    ) -> None:
        self.name = checked_name(name, "a Sandbox")
        self.tools = None if tools is None else listed_names(tools)
        self.cpu_seconds, self.memory, self.max_calls = cpu_seconds, memory, max_calls
        self.approval, self.budget = as_rule(approval), budget
        if not (0 < cpu_seconds <= 600 and 2**20 <= memory <= 2**30 and 0 <= max_calls <= 1000):
            raise DefinitionError("a Sandbox takes up to 600 cpu_seconds, 1 MiB to 1 GiB of memory and 1,000 max_calls")

    def offers(self, tool: str) -> bool:
        return self.tools is None or tool in self.tools

    def description(self, tools: Iterable[str]) -> str:
        functions = ", ".join(map(function_name, tools)) or "none"
        return (
            "Run a Python script, and get what it prints and the value of its last expression. Use it to compute, or "
            "to make many tool calls and keep only what matters. It has most of the language and a few standard "
            "modules (asyncio, datetime, json, math, re), but no files, network, sleep or other packages. Nothing is "
            f"kept between scripts. It may compute for {self.cpu_seconds:g} s and make {self.max_calls} tool calls. "
            "Tools are async functions with the same parameters, which return JSON values: `x = await tool(a=1)`, or "
            "`await asyncio.gather(...)` for several at once. A failed call raises RuntimeError, and a denied one "
            f"PermissionError. The functions are: {functions}."
        )
