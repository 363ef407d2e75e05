"""The steps that every peer makes durable. They match the Agents of `bench/app.py`."""

import asyncio
import json
import os

import aiohttp

WORKLOAD = os.environ.get("WORKLOAD", "tool-turn")
MODEL_SECONDS = float(os.environ.get("MODEL_SECONDS", "0"))
FINDING, ANSWER = "f" * 500, "a" * 400
_connections = {}


async def think(messages: list) -> dict:
    if WORKLOAD == "streamed":
        return {"role": "assistant", "content": await _streamed(messages)}
    if MODEL_SECONDS:
        await asyncio.sleep(MODEL_SECONDS)
    if messages[-1]["role"] == "tool":
        return {"role": "assistant", "content": ANSWER}
    return {"role": "assistant", "key": str(len(messages))}


async def _streamed(messages):
    """The leanest client there is, so that the peers pay nothing for a provider's SDK."""
    loop = asyncio.get_running_loop()
    if loop not in _connections:
        _connections[loop] = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
    request = {"model": "bench", "stream": True, "messages": messages}
    text, rest = [], b""
    async with _connections[loop].post(f"{os.environ['MODEL_URL']}/chat/completions", json=request) as response:
        async for data in response.content.iter_any():
            *frames, rest = (rest + data).split(b"\n\n")
            for frame in frames:
                if frame != b"data: [DONE]":
                    text += [choice["delta"].get("content", "") for choice in json.loads(frame[6:])["choices"]]
    return "".join(text)


def find_plainly(key: str) -> dict:
    return {"role": "tool", "content": FINDING + key}


async def find_at_once(key: str) -> dict:
    return find_plainly(key)


# Each peer runs a plain function in its own way, which is a thread.
find = find_plainly if WORKLOAD == "plain-tool" else find_at_once


async def converse(messages, text, run_think, run_find):
    """Add a Turn to `messages`, and give its reply."""
    messages.append({"role": "user", "content": text})
    while "key" in (reply := await run_think(messages)):
        messages += [reply, await run_find(reply["key"])]
    messages.append(reply)
    return {"text": reply["content"]}
