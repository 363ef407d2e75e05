"""A self-hosted, durable runtime for LLM agents."""

from importlib import import_module
from typing import TYPE_CHECKING

from agentruntime.agents import Agent
from agentruntime.app import App
from agentruntime.budget import Budget
from agentruntime.errors import (
    AgentRuntimeError,
    Conflict,
    DefinitionError,
    Denied,
    InvalidInput,
    NotConfigured,
    NotFound,
    NotSucceeded,
    ProtocolError,
    RequestError,
    StreamGap,
    ToolError,
    TransportError,
    Unauthorized,
    Unavailable,
    WorkflowError,
)
from agentruntime.mcp import MCPServer
from agentruntime.messages import Artifact, Message, ToolRequest
from agentruntime.models import FunctionModel, HostedModel, OpenAIModel, Price
from agentruntime.sandbox import Sandbox
from agentruntime.schedules import Schedule
from agentruntime.tools import ApprovalRule, ToolContext, tool
from agentruntime.workflows import Context, DetachedResult, Migration, Workflow, workflow

if TYPE_CHECKING:
    from agentruntime.client import AsyncClient, Bounds, Client, Reply
else:

    def __getattr__(name: str) -> object:
        # Workers import this package too, and have no use for an HTTP client.
        if name in ("AsyncClient", "Bounds", "Client", "Reply"):
            return getattr(import_module("agentruntime.client"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "Agent",
    "AgentRuntimeError",
    "App",
    "ApprovalRule",
    "Artifact",
    "AsyncClient",
    "Bounds",
    "Budget",
    "Client",
    "Conflict",
    "Context",
    "DefinitionError",
    "Denied",
    "DetachedResult",
    "FunctionModel",
    "HostedModel",
    "InvalidInput",
    "MCPServer",
    "Message",
    "Migration",
    "NotConfigured",
    "NotFound",
    "NotSucceeded",
    "OpenAIModel",
    "Price",
    "ProtocolError",
    "Reply",
    "RequestError",
    "Sandbox",
    "Schedule",
    "StreamGap",
    "ToolContext",
    "ToolError",
    "ToolRequest",
    "TransportError",
    "Unauthorized",
    "Unavailable",
    "Workflow",
    "WorkflowError",
    "tool",
    "workflow",
]
