"""The Agents, the workflow and the tools of one run."""

from msgspec.structs import replace

from agentruntime.kernel.amounts import UNLIMITED, Limits
from agentruntime.kernel.definitions import ApprovalSpec, Contract, Definition, ModelSpec, Revision, ToolSpec
from tests.simulator.clock import FAR_MS

HORIZON_MS = 2500
PROMPT_TOKENS = 20
TOOLS = {
    tool.name: tool
    for tool in (
        ToolSpec("look", "", "{}", Contract("none", 3), 2000, closing_event="look.finished"),
        ToolSpec("pay", "", "{}", Contract("once"), 2000),
        ToolSpec("wire", "", "{}", Contract("once"), 2000, ApprovalSpec(expires_ms=9000, maximum_uses=2)),
        ToolSpec("put", "", "{}", Contract("idempotent", 3, HORIZON_MS), 2000, ApprovalSpec(maximum_uses=2)),
        ToolSpec("ship", "", "{}", Contract("reconcilable", 2), 2000),
        ToolSpec("helper", "", "{}", Contract("none"), agent="helper"),
        ToolSpec("flow", "", "{}", Contract("none"), agent="flow"),
    )
}
KEYS = {"lead": 1, "helper": 2, "flow": 3}
NEWER_LEAD = 4


def some_limits(clock):
    if clock.chance(0.5):
        return UNLIMITED
    ranges = ((100, 3000), (300, 9000), (1, 12), (500, 9000))
    return Limits(*(clock.between(*bounds) if clock.chance(0.4) else None for bounds in ranges))


def revisions(clock):
    window = clock.pick((200, 400, 100_000, 100_000))
    model = ModelSpec("m", Contract("none", 3), 3000, window, clock.pick((0, 200)), (1.5, 4.0), clock.chance(0.9))
    tools = TOOLS | {"helper": replace(TOOLS["helper"], limits=some_limits(clock))}
    lead = Definition(
        "lead",
        "agent",
        "m",
        "",
        clock.between(2000, 20_000) if clock.chance(0.15) else FAR_MS,
        tools,
        model,
        prompt_bytes=PROMPT_TOKENS,
        max_steps=4,
        limits=Limits(depth=2),
        fail_when_exhausted=clock.chance(0.2),
    )
    flow = replace(lead, name="flow", kind="workflow", model=None, needs=("detached",), step_timeout_ms=1000)
    definitions = {1: lead, 2: replace(lead, name="helper", max_steps=3), 3: flow}
    found = {key: Revision(key, key, 1, "tenant", 0, definition) for key, definition in definitions.items()}
    return found | {NEWER_LEAD: Revision(NEWER_LEAD, 1, 2, "tenant", 0, replace(lead, instructions="newer"))}
