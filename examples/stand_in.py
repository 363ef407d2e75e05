"""Lets the examples run without a key: a script stands in for the model, unless a real one is configured."""

import asyncio
import os
import re

from agentruntime import FunctionModel, ToolRequest

WORD_SECONDS = float(os.environ.get("WORD_SECONDS", "0.03"))


def model_or(script):
    """`script` takes the messages, and gives a reply or one ToolRequest."""
    if os.environ.get("OPENAI_API_KEY") or os.environ.get("OPENAI_BASE_URL"):
        return f"openai:{os.environ.get('OPENAI_MODEL', 'gpt-5-mini')}"

    async def scripted(messages):
        reply = script(messages)
        if isinstance(reply, ToolRequest):
            yield reply
            return
        for word in re.findall(r"\S+\s*", reply):
            yield word
            await asyncio.sleep(WORD_SECONDS)

    return FunctionModel(scripted)
