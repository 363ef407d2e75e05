"""What a workflow is found to use, and which declarations are refused."""

import asyncio
import time
from functools import partial
from types import ModuleType

import pytest

from agentruntime import (
    App,
    DefinitionError,
    Migration,
    tool,
    workflow,
)
from agentruntime.executors.program import Program
from agentruntime.testing import LocalRuntime
from tests.workflows.cast import note, researcher


def test_tools_are_found_through_helpers_modules_classes_and_collections():
    found = {name: tool(lambda: None, name=name) for name in ("a", "b", "c", "d", "e", "unused")}
    module = ModuleType("helpers")
    module.a, module.unused = found["a"], found["unused"]
    table, bound = {"key": [found["b"]]}, partial(print, found["c"])

    class Helper:
        mine = found["d"]

    async def helper(ctx):
        return module.a, [(table, bound) for _ in ()], Helper().mine, time.time

    @workflow(uses=[found["e"]])
    async def seeker(ctx):
        await helper(ctx)
        await ctx.ask(researcher, "?")

    program = Program(App(workflows=[seeker]))
    assert list(program.definitions["seeker"].tools) == ["a", "b", "c", "d", "e", "researcher"]
    assert program.public == ["seeker"]


async def _entry(ctx): ...
async def _two_inputs(ctx, one, two): ...
async def _odd_input(ctx, lock: asyncio.Lock): ...


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: workflow(lambda ctx: None, name="plain"), "must be an `async def`"),
        (lambda: workflow(_two_inputs), "one pydantic model"),
        (lambda: workflow(_odd_input), "not a type that JSON can carry"),
        (lambda: workflow(_entry, finality_gate="quorum"), "does not support: finality:quorum"),
        (lambda: workflow(_entry, uses=[tool(_entry, name="eager", max_attempts=2)]), "nothing makes another attempt"),
        (lambda: workflow(_entry, uses=[print]), "not a tool"),
        (lambda: workflow(_entry, uses=[note, tool(_entry, name="note")]), "two tools named note"),
        (lambda: workflow(_entry).view(_entry), "can only read"),
        (lambda: _entry, "decorate it with @workflow"),
    ],
)
def test_what_cannot_run_is_refused_at_the_start(declare, message):
    with pytest.raises(DefinitionError, match=message):
        LocalRuntime(App(workflows=[declare()]))


def test_workflows_that_all_use_each_other_load():
    flows = [workflow(_entry, name=f"flow{number}") for number in range(20)]
    for flow in flows:
        flow.uses += flows
    assert {len(each.tools) for each in Program(App(workflows=flows)).definitions.values()} == {20}


def test_one_changed_name_on_its_own_is_not_taken_for_its_letters():
    assert Migration(1, changed="bill_twice").changed == {"bill_twice"}
