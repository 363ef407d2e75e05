"""Sending each ended Turn's spans, and putting a tool's own spans under its Attempt's.

Trace and span IDs are digests of Session keys and record numbers, so processes agree on them with nothing passed along.
"""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from functools import cache
from hashlib import blake2b
from typing import TypeVar

from opentelemetry import context, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from agentruntime.actors.config import ActorConfig
from agentruntime.actors.trace_spans import Span, TurnSpans
from agentruntime.errors import RequestError
from agentruntime.executors.completion import OnText
from agentruntime.executors.place import Place, Places, report
from agentruntime.executors.program import Program
from agentruntime.executors.workbench import Workbench
from agentruntime.kernel import ids
from agentruntime.kernel import records as r
from agentruntime.kernel.definitions import Definition, Revision
from agentruntime.kernel.jobs import Job, ToolWork
from agentruntime.store.batching import Batcher
from agentruntime.store.parts import Store

MAX_WAITING_TURNS = 10_000
FLUSH_SECONDS = 5
CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_DEFAULTS = {"OTEL_BSP_SCHEDULE_DELAY": "500", "OTEL_BSP_MAX_QUEUE_SIZE": "16384"}
_SCOPE = InstrumentationScope("agentruntime")

Result = TypeVar("Result")
log = logging.getLogger(__name__)


@cache
def _pipeline(variables: tuple[tuple[str, str], ...]) -> tuple[TracerProvider, BatchSpanProcessor]:
    os.environ.update(_DEFAULTS | dict(variables))
    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "agentruntime"}))
    provider, processor = TracerProvider(resource=resource), BatchSpanProcessor(OTLPSpanExporter())
    provider.add_span_processor(processor)
    return provider, processor


def _digest(size_bytes: int, session: int, number: int) -> int:
    return int.from_bytes(blake2b(f"{session} {number}".encode(), digest_size=size_bytes).digest())


class _Trace:
    def __init__(self, provider: TracerProvider, root: int, turn: int) -> None:
        self._id = _digest(16, root, turn)
        sampling = provider.sampler.should_sample(context.Context(), self._id, "turn")
        self.sampled = sampling.decision is Decision.RECORD_AND_SAMPLE

    def span(self, session: int, number: int) -> trace.SpanContext:
        return trace.SpanContext(self._id, _digest(8, session, number), False, trace.TraceFlags(int(self.sampled)))


async def _root_turn(store: Store, session: int, operation: int) -> tuple[int, int]:
    """The root Session, and the Turn of it that led to this Operation."""
    while parent := (await store.sessions.record(session, 1, r.Created))[0].parent:
        session, operation = parent.lineage[-1], parent.operation
    return session, (await store.sessions.record(session, operation, r.Proposed))[0].turn


_Ended = tuple[int, r.Parent | None, Revision, r.TurnSummary]


class TurnExporter:
    """The writer never waits for it, so a slow store or collector costs traces, and never a Turn."""

    def __init__(self, config: ActorConfig, store: Store) -> None:
        self._store, (self._provider, self._processor) = store, _pipeline(config.tracing)
        self._with_content = os.environ.get(CONTENT_VARIABLE, "").lower() in ("true", "span_only", "span_and_event")
        self._ended: Batcher[_Ended] = Batcher(self._export_all)
        self._waiting = 0

    def put(self, session: int, parent: r.Parent | None, revision: Revision, summary: r.TurnSummary) -> None:
        if self._waiting < MAX_WAITING_TURNS:
            self._waiting += 1
            self._ended.put((session, parent, revision, summary))

    async def flush(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(FLUSH_SECONDS):
                while self._waiting:
                    await asyncio.sleep(0.05)
                await asyncio.to_thread(self._processor.force_flush)

    async def _export_all(self, batch: list[_Ended]) -> None:
        for ended in batch:
            try:
                await self._export(*ended)
            except RequestError as error:
                log.warning("a Turn's trace was dropped: %s", error.message)
            except Exception as error:
                report("tracing a Turn", error, ids.encode("sess", ended[0]))
            self._waiting -= 1

    async def _export(self, session: int, parent: r.Parent | None, revision: Revision, summary: r.TurnSummary) -> None:
        root = await _root_turn(self._store, parent.lineage[-1], parent.operation) if parent else None
        whole = _Trace(self._provider, *(root or (session, summary.number)))
        if not whole.sampled:
            return
        turn = TurnSpans(session, revision, summary, self._with_content)
        async with aclosing(self._store.sessions.commits(session, summary.number - 1)) as commits:
            async for commit in commits:
                turn.read(commit)
                if turn.ended:
                    break
            else:
                return
        above = whole.span(parent.lineage[-1], parent.attempt) if parent else None
        for span in turn.spans():
            span.attributes["gen_ai.conversation.id"] = ids.encode("sess", session)
            under = above if span.number == summary.number else whole.span(session, summary.number)
            self._processor.on_end(self._finished(span, whole.span(session, span.number), under))

    def _finished(self, span: Span, own: trace.SpanContext, parent: trace.SpanContext | None) -> ReadableSpan:
        attributes = span.attributes | {"error.type": span.error or None}
        return ReadableSpan(
            span.name,
            own,
            parent,
            self._provider.resource,
            {name: value for name, value in attributes.items() if value is not None},
            kind=trace.SpanKind.CLIENT if span.remote else trace.SpanKind.INTERNAL,
            status=trace.Status(trace.StatusCode.ERROR if span.error else trace.StatusCode.UNSET),
            start_time=span.started_at * 10**6,
            end_time=max(span.ended_at, span.started_at) * 10**6,
            instrumentation_scope=_SCOPE,
        )


class _CarryingPlaces:
    """Takes the current span along to the thread that runs users' code."""

    def __init__(self, places: Places) -> None:
        self._places = places

    def run(self, work: Callable[[Place], Awaitable[Result]]) -> Awaitable[Result]:
        current = trace.get_current_span()

        async def carried(place: Place) -> Result:
            with trace.use_span(current, record_exception=False, set_status_on_exception=False):
                return await work(place)

        return self._places.run(carried)


class TracedWorkbench(Workbench):
    def __init__(
        self,
        config: ActorConfig,
        program: Program,
        store: Store,
        places: Places,
        *on_rate_limit: Callable[[str, float], None],
    ) -> None:
        super().__init__(program, store.artifacts, _CarryingPlaces(places), *on_rate_limit)
        self._store, (self._provider, _) = store, _pipeline(config.tracing)
        if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):  # The app has set none of its own.
            trace.set_tracer_provider(self._provider)

    async def perform(self, definition: Definition, job: Job, on_text: OnText) -> r.Outcome:
        attempt = trace.INVALID_SPAN
        if isinstance(job.work, ToolWork):
            with suppress(RequestError):
                whole = _Trace(self._provider, *await _root_turn(self._store, job.session, job.operation))
                attempt = trace.NonRecordingSpan(whole.span(job.session, job.attempt))
        with trace.use_span(attempt, record_exception=False, set_status_on_exception=False):
            return await super().perform(definition, job, on_text)
