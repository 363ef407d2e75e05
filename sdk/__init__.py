"""A self-hosted, durable runtime for LLM agents."""

from agentruntime.agents import Agent
from agentruntime.app import App
from agentruntime.budget import Budget
from agentruntime.errors import (
    AgentRuntimeError,
    Conflict,
    DefinitionError,
    InvalidInput,
    NotFound,
    RequestError,
    ToolError,
    Unauthorized,
    Unavailable,
)
from agentruntime.messages import Artifact, Message, ToolRequest
from agentruntime.models import FunctionModel, OpenAIModel, Price
from agentruntime.tools import ApprovalRule, ToolContext, tool

__all__ = [
    "Agent",
    "AgentRuntimeError",
    "App",
    "ApprovalRule",
    "Artifact",
    "Budget",
    "Conflict",
    "DefinitionError",
    "FunctionModel",
    "InvalidInput",
    "Message",
    "NotFound",
    "OpenAIModel",
    "Price",
    "RequestError",
    "ToolContext",
    "ToolError",
    "ToolRequest",
    "Unauthorized",
    "Unavailable",
    "tool",
]
