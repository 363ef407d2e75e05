"""A model that makes the call that it is told to, and replies with its result."""

import json

from agentruntime import FunctionModel, ToolRequest


async def _obey(messages):
    return messages[-1].text if messages[-1].role == "tool" else [ToolRequest(*json.loads(messages[-1].text))]


obedient = FunctionModel(_obey)


def call(tool, /, **arguments):
    return json.dumps([tool, arguments])
