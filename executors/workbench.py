"""Doing one Job, whatever its kind. Deadlines, claims and scheduling are the caller's business."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from agentruntime.executors import models, tools
from agentruntime.executors.completion import ModelError, OnText, Provider, unheard
from agentruntime.executors.files import Files
from agentruntime.executors.place import Place, Places, is_async
from agentruntime.executors.program import Program
from agentruntime.executors.providers import provider_for
from agentruntime.executors.slices import Slicer
from agentruntime.kernel.definitions import Definition
from agentruntime.kernel.jobs import Inquiry, Job, ModelWork, SliceWork, ToolWork
from agentruntime.kernel.records import Outcome
from agentruntime.models import FunctionModel, Model
from agentruntime.tools import Tool


class Needs(NamedTuple):
    """What a Job asks of the scheduler."""

    name: str
    resource: str
    """`model:REFERENCE`, `tool`, `plain tool` or `step`: each has a bound of its own."""
    process: bool = False
    """It may block, so it gets a process to itself."""
    max_concurrency: int | None = None
    num_cpus: float = 0
    num_gpus: float = 0
    memory: int | None = None

    @property
    def declares_resources(self) -> bool:
        return bool(self.num_cpus or self.num_gpus or self.memory)


STEP = Needs("workflow step", "step", True)


class Workbench:
    """Its own code runs on the caller's event loop, and users' code in `places`."""

    def __init__(
        self,
        program: Program,
        files: Files,
        places: Places,
        on_rate_limit: Callable[[str, float], None] = lambda resource, seconds: None,
    ) -> None:
        self.program, self._files, self._places, self._on_rate_limit = program, files, places, on_rate_limit
        self._providers: dict[Model, Provider] = {}
        self._making_provider = asyncio.Lock()
        self.slicer = Slicer(program, files)

    async def close(self) -> None:
        self.slicer.forget()
        await self.program.remote.close()
        for provider in self._providers.values():
            await provider.close()

    def needs(self, definition: Definition, job: Job) -> Needs:
        work = job.work
        if isinstance(work, ModelWork):
            model = self.program.model(definition, work.fallback)
            plain = isinstance(model, FunctionModel) and not is_async(model.function)
            reference = model.reference if model else ""
            return Needs(reference, f"model:{reference}", plain, model.max_concurrency if model else None)
        if isinstance(work, ToolWork):
            tool = self.program.tool(definition, work.call.name)
            if not isinstance(tool, Tool):
                return Needs(work.call.name, "tool")
            function = tool.reconcile if work.reconciles is not None and tool.reconcile else tool.function
            if is_async(function) and not (tool.num_cpus or tool.num_gpus or tool.memory):
                return Needs(tool.name, "tool")
            return Needs(tool.name, "plain tool", True, None, tool.num_cpus, tool.num_gpus, tool.memory)
        return STEP

    async def perform(self, definition: Definition, job: Job, on_text: OnText) -> Outcome:
        """`on_text` is called on the caller's event loop."""
        work = job.work
        if isinstance(work, ModelWork):
            try:
                return await self._ask_model(definition, job, work, on_text)
            except ModelError as error:
                assert definition.model is not None
                spec = definition.model.at(work.fallback)
                # Calls that have somewhere else to go should not queue behind a pause.
                if error.rate_limited and not spec.fallback:
                    self._on_rate_limit(f"model:{spec.reference}", error.retry_after_seconds)
                return models.failure(error, spec.fallback is not None)
        if isinstance(work, SliceWork):
            return await self.slicer.run(definition, job, work)
        if isinstance(work, Inquiry):
            return await self.slicer.answer(definition, job, work)
        result = await self._places.run(partial(tools.run, self.program, definition, job, work))
        return await tools.keep(self._files, job, result) if isinstance(result, tools.Returned) else result

    async def _ask_model(self, definition: Definition, job: Job, work: ModelWork, on_text: OnText) -> Outcome:
        program, model = self.program, self.program.model(definition, work.fallback)
        if model is None:
            raise ModelError(
                f"the app no longer has the model {definition.model_profile}, which this Session's revision pins: "
                "upgrade the Session, or keep that model in App(models=...)"
            )
        worked_out = ""
        if work.summary_input_bytes:
            on_text = unheard
        elif definition.dynamic_instructions and not work.instructions:
            worked_out = await self._places.run(partial(models.work_out_instructions, program.source(definition), job))
        instructions = worked_out or work.instructions or definition.instructions
        request = await models.request_for(definition, job, work, instructions, self._files)
        completion = None
        if not isinstance(model, FunctionModel):
            if model not in self._providers:
                async with self._making_provider:
                    self._providers[model] = self._providers.get(model) or await provider_for(model)
            completion = await self._providers[model].complete(request, on_text)
        loop = asyncio.get_running_loop()

        async def in_place(place: Place) -> Outcome:
            reply = completion
            if reply is None:
                assert isinstance(model, FunctionModel)
                reply = await models.call_function(
                    model, request, lambda text: loop.call_soon_threadsafe(on_text, text), place
                )
            return models.outcome_of(program, definition, job, work, reply)

        if completion and not models.needs_checking(definition, completion):
            outcome = models.outcome_of(program, definition, job, work, completion)
        else:
            outcome = await self._places.run(in_place)
        outcome.instructions = worked_out
        return outcome
