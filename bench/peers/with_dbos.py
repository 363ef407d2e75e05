"""A workflow for each Turn. To its advantage, messages wait in memory between Turns, and Turns are not queued."""

import asyncio
import os
from functools import partial

from dbos import DBOS
from fastapi import FastAPI

from bench.peers import steps

DBOS(config={"name": "peer", "system_database_url": os.environ["DATABASE_URL"], "log_level": "ERROR"})
think, find = DBOS.step()(steps.think), DBOS.step()(steps.find)
run_find = partial(asyncio.to_thread, find) if steps.find is steps.find_plainly else find
conversations = {}
app = FastAPI()


@DBOS.workflow()
async def take_turn(earlier: list, text: str) -> tuple:
    messages = list(earlier)
    answer = await steps.converse(messages, text, think, run_find)
    return answer, messages[len(earlier) :]


@app.post("/conversations/{name}/ask")
async def ask(name: str, question: dict) -> dict:
    messages = conversations.setdefault(name, [])
    answer, added = await take_turn(messages, question["text"])
    messages += added
    return answer


DBOS.launch()
