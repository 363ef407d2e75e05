"""Operations: a Turn's tool calls and timeline, the unknown ones, and settling those."""

from typing import Annotated, Literal

from msgspec import Meta

from agentruntime import contract, extensions
from agentruntime.api import bodies, reading
from agentruntime.api.call import Call
from agentruntime.api.routing import Limit, Routes, paged
from agentruntime.errors import InvalidInput, NotFound
from agentruntime.executors.tools import PREVIEW_BYTES
from agentruntime.kernel import ids, timeline, views
from agentruntime.kernel import records as r
from agentruntime.kernel.commands import Settle

TOOL_CALLS = 64
NO_OPERATION = "there is no such Operation"
DID_NOT_HAPPEN = "A person found that this call did not take effect."

routes = Routes()


@routes.add("GET", "/v1/sessions/{session_id}/turns/{turn_id}/tools")
async def inspect_tool_calls(call: Call, session_id: str, turn_id: str) -> contract.ToolCallPage:
    row = await call.session(session_id)
    turn = ids.number_in(row.key, "turn", turn_id)
    await call.store.sessions.record(row.key, turn, r.InputAdmitted)
    stories = await reading.stories(call.store, row.key, turn, turn, TOOL_CALLS + 1, tools_only=True)
    calls = [timeline.tool_call(row.key, row.principal, story.operation) for story in stories.values()]
    return contract.ToolCallPage(calls[:TOOL_CALLS], len(calls) > TOOL_CALLS)


@routes.add("GET", "/v1/sessions/{session_id}/turns/{turn_id}/timeline")
async def inspect_timeline(
    call: Call, session_id: str, turn_id: str, after: contract.OperationID | None = None, limit: Limit = 200
) -> extensions.Timeline:
    """The Turn's Operations, with their Attempts, Outcomes, decisions and cost."""
    row = await call.session(session_id)
    turn = ids.number_in(row.key, "turn", turn_id)
    summary = (await reading.turn(call.store, row.key, turn)).turn
    assert summary is not None
    first = ids.number_in(row.key, "op", after) + 1 if after else turn
    stories = await reading.stories(call.store, row.key, first, turn, limit + 1)
    definition = await reading.definition(call.store, row)
    found = [timeline.operation(row.key, definition, story) for story in stories.values()]
    found, following = paged(found, limit, lambda each: each.id)
    return extensions.Timeline(
        views.turn(row.key, summary), found, [each.id for each in found if each.detached], following
    )


async def _operation(call: Call, session: int, number: int) -> extensions.Operation:
    try:
        row = await call.session(session, or_admin=True)
        story = (await reading.stories(call.store, session, number))[number]
    except (NotFound, KeyError):
        raise NotFound(NO_OPERATION) from None
    return timeline.operation(session, await reading.definition(call.store, row), story)


@routes.add("GET", "/v1/operations")
async def list_operations(
    call: Call,
    stage: Literal["unknown"] = "unknown",
    after: contract.OperationID | None = None,
    limit: Annotated[int, Meta(ge=1, le=200)] = 50,
) -> extensions.OperationPage:
    """The caller's Operations whose outcome is unknown, or for an admin the tenant's, newest first."""
    position = ids.decode("op", after) if after else None
    found = await call.store.matters.page(*call.caller[:3], needs=["unknown", "doubt"], after=position, limit=limit + 1)
    found, following = paged(found, limit, lambda matter: ids.encode("op", matter.session, matter.number))
    return extensions.OperationPage([await _operation(call, each.session, each.number) for each in found], following)


@routes.add("GET", "/v1/operations/{operation_id}")
async def inspect_operation(call: Call, operation_id: str) -> extensions.Operation:
    return await _operation(call, *ids.decode("op", operation_id))


@routes.add("POST", "/v1/operations/{operation_id}/settle")
async def settle_operation(call: Call, operation_id: str, body: extensions.Settle) -> extensions.Operation:
    """Record an admin's finding. `value` is the tool's result, or for a failure the text that the model reads."""
    call.require_admin()
    session, number = ids.decode("op", operation_id)
    await _operation(call, session, number)
    succeeded, value = body.disposition == "succeeded", body.value
    if not succeeded and not isinstance(value, str | None):
        raise InvalidInput("the value of a failure is the text that the model reads")
    workflow = (await reading.definition(call.store, await call.session(session, or_admin=True))).kind == "workflow"
    if succeeded and (workflow or not isinstance(value, str)):
        text = bodies.stored_json(value, "the value", PREVIEW_BYTES)
    else:
        text = bodies.within(value if succeeded else value or DID_NOT_HAPPEN, "the value", PREVIEW_BYTES)
    command = Settle(number, succeeded, text, call.caller.principal)
    await call.submit(session, command, call.receipt("settle_operation", operation_id, body), as_owner=False)
    return await _operation(call, session, number)
