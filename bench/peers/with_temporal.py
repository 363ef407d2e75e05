"""A workflow for each conversation, and an update for each Turn. To its advantage, the activities are local."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from datetime import timedelta
from functools import partial

from fastapi import FastAPI
from temporalio import activity, client, common, worker, workflow

from bench.peers import steps

think, find = activity.defn(steps.think), activity.defn(steps.find)
locally = partial(workflow.execute_local_activity, start_to_close_timeout=timedelta(minutes=1))
QUEUE, ROOM = "conversations", 10_000


@workflow.defn
class Conversation:
    def __init__(self):
        self.messages, self.one_at_a_time = [], asyncio.Lock()

    @workflow.run
    async def stay_open(self):
        await asyncio.Future()

    @workflow.update
    async def ask(self, text: str) -> dict:
        async with self.one_at_a_time:
            return await steps.converse(self.messages, text, partial(locally, think), partial(locally, find))


@asynccontextmanager
async def working(app):
    app.state.temporal = await client.Client.connect("127.0.0.1:7233")
    room = ("max_cached_workflows", "max_concurrent_workflow_tasks", "max_concurrent_local_activities")
    async with worker.Worker(
        app.state.temporal,
        task_queue=QUEUE,
        workflows=[Conversation],
        activities=[think, find],
        activity_executor=ThreadPoolExecutor(100),
        workflow_runner=worker.UnsandboxedWorkflowRunner(),
        **dict.fromkeys(room, ROOM),
    ):
        yield


app = FastAPI(lifespan=working)


@app.post("/conversations/{name}/ask")
async def ask(name: str, question: dict) -> dict:
    reuse = common.WorkflowIDConflictPolicy.USE_EXISTING
    opening = client.WithStartWorkflowOperation(
        Conversation.stay_open, id=name, task_queue=QUEUE, id_conflict_policy=reuse
    )
    return await app.state.temporal.execute_update_with_start_workflow(
        Conversation.ask, question["text"], start_workflow_operation=opening
    )
