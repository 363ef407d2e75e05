"""The Agents of the benchmarks of streams, long Sessions and fairness."""

import asyncio
import random
import re
import time
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics

from agentruntime import Agent, App, FunctionModel

PROSE = " ".join(re.findall(r"[A-Za-z][a-z]*[,.]?(?=\s)", " ".join(topics.values())))
"""The words of Python's own manual, in their order: English that compresses as English does."""


def prose(seed, size):
    start = random.Random(seed).randrange(len(PROSE) - size)
    return PROSE[start : start + size]


async def clock(messages):
    """Asked for `COUNT SECONDS`, streams that many tokens at that interval. Each is the time at which it was due."""
    count, seconds = messages[-1].text.split()
    began = time.time()
    for index in range(int(count)):
        due = began + index * float(seconds)
        await asyncio.sleep(due - time.time())
        yield f"{due:.4f} "
    await asyncio.sleep(float(seconds))


async def writer(messages):
    """Asked for `SIZE SECONDS ...`, streams prose of that size, a sentence at a time, over that long."""
    text = messages[-1].text
    size, seconds = map(float, text.split()[:2]) if text[0].isdigit() else (600, 0)
    reply = prose(text[-200:], int(size))
    for start in range(0, len(reply), 100 if seconds else len(reply)):
        if seconds:
            await asyncio.sleep(seconds * 100 / size)
        yield reply[start : start + 100] if seconds else reply


@cache
def removal_of(path):
    async def wait():
        while Path(path).exists():
            await asyncio.sleep(0.01)

    return asyncio.ensure_future(wait())


async def slow(messages):
    """Takes 100 ms. Given the path of a file, it first waits until that is gone."""
    if messages[-1].text.startswith("/"):
        await asyncio.shield(removal_of(messages[-1].text))
    await asyncio.sleep(0.1)
    return "done"


app = App(agents=[Agent(each.__name__, model=FunctionModel(each)) for each in (clock, writer, slow)])
