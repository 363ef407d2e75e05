"""A Turn as AG-UI's events."""

import json
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing

from ag_ui import core
from ag_ui.encoder import EventEncoder

from agentruntime.api import following, turns
from agentruntime.api.call import Call
from agentruntime.errors import RequestError
from agentruntime.kernel import ids
from agentruntime.kernel.attention import Matter
from agentruntime.kernel.records import TurnSummary
from agentruntime.kernel.views import moment
from agentruntime.text import unfenced

DECISION_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}},
    "required": ["approved"],
    "additionalProperties": False,
}
_encode = EventEncoder().encode


class Run:
    def __init__(self, call: Call, given: core.RunAgentInput, session: int, turn: int) -> None:
        self._call, self._session, self._turn = call, session, turn
        self._thread_id, self._run_id = given.thread_id, given.run_id
        self._messages = list(given.messages)
        """What the front end holds, apart from the message under way."""
        self._open, self._pieces = "", list[str]()

    async def frames(self, shown: int) -> AsyncGenerator[bytes, None]:
        yield _encode(core.RunStartedEvent(thread_id=self._thread_id, run_id=self._run_id)).encode()
        try:
            async with aclosing(following.happenings(self._call.backend, self._session, self._turn, shown)) as batches:
                async for batch in batches:
                    events = [event for each in batch for event in self._events(each)]
                    if batch and isinstance(batch[-1], TurnSummary):
                        events.append(await self._ending(batch[-1]))
                    yield "".join(map(_encode, events)).encode() or b": waiting\n\n"
        except RequestError as error:
            yield _encode(core.RunErrorEvent(message=error.message, code=error.code)).encode()

    def _id(self, number: int) -> str:
        return ids.encode("evt", self._session, number)

    def _events(self, happening: following.Happening) -> Iterator[core.BaseEvent]:
        if isinstance(happening, following.Said):
            yield from self._say(self._id(happening.message), happening.text)
            return
        text = "".join(self._pieces)
        if self._open:
            yield core.TextMessageEndEvent(message_id=self._open)
            self._open, self._pieces = "", []
        if isinstance(happening, following.Retracted):
            yield core.MessagesSnapshotEvent(messages=self._messages)
        elif isinstance(happening, following.Replied):
            yield from self._calls(happening, text)
        elif isinstance(happening, following.Resulted):
            message_id, call_id = self._id(happening.operation), happening.call_id
            self._messages.append(core.ToolMessage(id=message_id, content=happening.text, tool_call_id=call_id))
            yield core.ToolCallResultEvent(message_id=message_id, tool_call_id=call_id, content=happening.text)
        elif isinstance(happening, following.Paused):
            interrupts = [self._interrupt(*wait, happening.head) for wait in happening.waits]
            outcome = core.RunFinishedInterruptOutcome(interrupts=interrupts)
            yield core.RunFinishedEvent(thread_id=self._thread_id, run_id=self._run_id, outcome=outcome)

    def _say(self, message_id: str, text: str) -> Iterator[core.BaseEvent]:
        if not self._open:
            self._open = message_id
            yield core.TextMessageStartEvent(message_id=message_id, role="assistant")
        self._pieces.append(text)
        yield core.TextMessageContentEvent(message_id=message_id, delta=text)

    def _calls(self, reply: following.Replied, text: str) -> Iterator[core.BaseEvent]:
        message_id, calls = self._id(reply.message), []
        for call in reply.calls:
            function = core.FunctionCall(name=call.name, arguments=call.arguments_json)
            calls.append(core.ToolCall(id=call.id, function=function))
            yield core.ToolCallStartEvent(tool_call_id=call.id, tool_call_name=call.name, parent_message_id=message_id)
            yield core.ToolCallArgsEvent(tool_call_id=call.id, delta=call.arguments_json)
            yield core.ToolCallEndEvent(tool_call_id=call.id)
        self._messages.append(core.AssistantMessage(id=message_id, content=text or None, tool_calls=calls or None))

    def _interrupt(self, matter: Matter, call_id: str, head: int) -> core.Interrupt:
        """Its ID says where the next run goes on from, so that any server can take that run."""
        place = f".{self._turn}.{head}"
        if matter.approval and not matter.role:
            return core.Interrupt(
                id=ids.encode("appr", matter.session, matter.number) + place,
                reason="tool_call",
                message=matter.summary,
                tool_call_id=call_id or None,
                response_schema=DECISION_SCHEMA,
                expires_at=moment(matter.approval.request.expires_at).isoformat(),
            )
        return core.Interrupt(
            id=ids.encode("op", matter.session, matter.operation) + place,
            reason=f"agentruntime:{matter.need}",
            message=f"Someone with the role {matter.role} must decide." if matter.role else matter.summary,
            tool_call_id=call_id or None,
        )

    async def _ending(self, summary: TurnSummary) -> core.BaseEvent:
        usage = None
        if summary.input_tokens is not None:
            usage = [core.TokenUsage(input_tokens=summary.input_tokens, output_tokens=summary.output_tokens)]
        if summary.failure:
            return core.RunErrorEvent(message=summary.failure.message, code=summary.failure.code, usage=usage)
        finished = core.RunFinishedEvent(thread_id=self._thread_id, run_id=self._run_id, usage=usage)
        if summary.state == "cancelled":
            finished.outcome = core.RunFinishedCancelledOutcome()
        else:
            finished.outcome = core.RunFinishedSuccessOutcome()
        if summary.typed:
            finished.result = json.loads(unfenced((await turns.outcome(self._call, self._session, self._turn, 0)).text))
        return finished
