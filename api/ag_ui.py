"""The route for AG-UI. Its library is an extra, so the rest is imported by the first request."""

import asyncio

from agentruntime import extras
from agentruntime.api.call import Call
from agentruntime.api.routing import Routes, Sent
from agentruntime.errors import NotFound, SetupError

routes = Routes()


@routes.add("POST", "/v1/ag-ui/{agent}", answers={200: "text/event-stream"}, reads=dict)
async def run_agent(call: Call, agent: str) -> Sent:
    """Take AG-UI's `RunAgentInput`, and stream its events. A thread is a Session, and an Approval an interrupt."""
    try:
        await asyncio.to_thread(extras.require, "ag_ui.core", "ag-ui", "AG-UI")
    except SetupError as error:
        raise NotFound(str(error)) from None
    from agentruntime.api import ag_ui_runs

    return await ag_ui_runs.start(call, agent)
