"""Running an app's present code against a Session's recorded history, with no effects."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from agentruntime.agents import Agent
from agentruntime.errors import WorkflowError
from agentruntime.executors import models, shapes, tools
from agentruntime.executors.execution import Execution
from agentruntime.executors.files import Files
from agentruntime.executors.program import Program
from agentruntime.kernel import fold, ids
from agentruntime.kernel import records as r
from agentruntime.kernel.jobs import Job, SliceWork, slice_work
from agentruntime.kernel.state import Session, Turn
from agentruntime.messages import Call
from agentruntime.workflows import Workflow


@dataclass(frozen=True)
class Replay:
    """How many Turns and steps agreed with the code, and the first difference, if there is one."""

    turns: int
    steps: int
    difference: str | None = None


@dataclass
class _Recorded:
    """One Turn, as it ended or as it stands."""

    turn: Turn
    work: SliceWork
    calls: list[Call]
    succeeded: bool
    text: str


def _turns(session: Session, commits: Iterable[r.Commit]) -> Iterator[_Recorded]:
    calls: list[Call] = []
    texts: dict[int, str] = {}
    for commit in commits:
        session.updated_at = commit.at
        for number, record in commit.numbered():
            turn = session.turn
            if isinstance(record, r.OutcomeRecorded):
                calls += record.outcome.calls
                texts[number] = record.outcome.text
            elif isinstance(record, r.TurnEnded) and turn and turn.number == record.turn:
                succeeded, text = record.summary.state == "succeeded", texts.get(record.summary.output, "")
                yield _Recorded(turn, slice_work(session, turn), calls, succeeded, text)
                calls, texts = [], {}
            fold.apply(session, record)
    if session.turn:
        yield _Recorded(session.turn, slice_work(session, session.turn), calls, False, "")


async def replay(program: Program, key: int, commits: list[r.Commit], files: Files) -> Replay:
    """No tool or model is called. A workflow's code runs; an Agent's calls and outputs are checked again."""
    created = commits[0].records[0]
    assert isinstance(created, r.Created)
    names = (name for name in program.declared if ids.derived_key("agent", created.tenant, name) == created.agent)
    source = program.declared.get(next(names, ""))
    if source is None and created.parent:
        return Replay(0, 0, "this child Session ran a model's script, or what the app no longer has: replay its parent")
    if source is None or isinstance(source, Workflow) != created.workflow:
        return Replay(0, 0, f"the app does not declare this Session's {'workflow' if created.workflow else 'Agent'}")
    session, turns, steps = Session(key), 0, 0
    for recorded in _turns(session, commits):
        try:
            if isinstance(source, Workflow):
                steps += await _replay_workflow(program, source, session, recorded, files)
            else:
                assert isinstance(source, Agent)
                steps += _replay_agent(program, source, recorded)
        except (shapes.Mismatch, WorkflowError) as difference:
            turn = recorded.turn
            return Replay(turns, steps, f"Turn {turn.position} ({ids.encode('turn', key, turn.number)}): {difference}")
        turns += 1
    try:
        if isinstance(source, Workflow):
            shapes.loaded_state(source, session.values)
    except shapes.Mismatch as difference:
        return Replay(turns, steps, f"the next Turn: {difference}")
    return Replay(turns, steps)


async def _replay_workflow(
    program: Program, workflow: Workflow, session: Session, recorded: _Recorded, files: Files
) -> int:
    work = recorded.work
    if not work.journal:
        return 0
    job = Job(session.key, 0, 0, session.tenant, session.principal, 0, 0, recorded.turn.context_json, work)
    execution = Execution(program, workflow, files, job, work)
    playback = execution.playback
    try:
        await execution.advance(work, math.inf if recorded.succeeded else 0)
        if recorded.succeeded:
            if playback.strands.failure:
                raise shapes.Mismatch(f"it succeeded, and the code now fails: {execution.failure().message}")
            if playback.unrecorded:
                raise shapes.Mismatch(f"it ended there, and the code now goes on to {playback.unrecorded[0]}")
            if execution.result is None or execution.result[0] != recorded.text:
                raise shapes.Mismatch("its steps are the same, and the code now returns another result")
            shapes.stored_state(execution.ctx.state, workflow.version)
        return playback.steps - len(playback.unrecorded)
    finally:
        execution.close()


def _replay_agent(program: Program, agent: Agent, recorded: _Recorded) -> int:
    definition = program.definitions[agent.name]
    for number, call in enumerate(recorded.calls, 1):
        fresh = Call(call.id, call.name, call.arguments_json)
        if not call.problem:
            tools.check(program, definition, fresh)
            if fresh.problem:
                raise shapes.Mismatch(f"call {number} ({call.name}) would now be refused: {fresh.problem}")
            if fresh.needs_approval != call.needs_approval:
                change = "now needs" if fresh.needs_approval else "no longer needs"
                raise shapes.Mismatch(f"call {number} ({call.name}) {change} an approval")
    typed = recorded.succeeded and definition.output_schema_json
    if typed and (problem := models.output_problem(program, definition, recorded.text)):
        raise shapes.Mismatch(f"its reply no longer fits the Agent's output type: {problem}")
    return len(recorded.calls)
