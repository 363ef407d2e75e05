"""Finding Turns and Operations in a Session's log, without waking the Session."""

from collections.abc import Collection
from contextlib import aclosing

from agentruntime.kernel import records as r
from agentruntime.kernel.commands import Done
from agentruntime.kernel.definitions import Definition
from agentruntime.kernel.runtime import ToolUse
from agentruntime.kernel.timeline import Stories
from agentruntime.kernel.writer import Mark
from agentruntime.store.parts import Store
from agentruntime.store.sessions import SessionRow


async def definition(store: Store, row: SessionRow) -> Definition:
    revision = await store.catalog.revision(row.revision)
    assert revision is not None
    return revision.definition


async def endings(store: Store, session: int, turns: Collection[int]) -> dict[int, r.TurnSummary]:
    """Those of these Turns that have ended."""
    found: dict[int, r.TurnSummary] = {}
    async with aclosing(store.sessions.commits(session, min(turns), Mark.TURN_END)) as commits:
        async for commit in commits:
            for each in commit.records:
                if isinstance(each, r.TurnEnded) and each.turn in turns:
                    found[each.turn] = each.summary
            if len(found) == len(turns):
                break
    return found


async def turns(store: Store, session: int, numbers: Collection[int]) -> dict[int, Done]:
    """How these Turns, which exist, stand now."""
    ended = await endings(store, session, numbers)
    found = {number: Done(0, number, summary) for number, summary in ended.items()}
    if len(found) < len(numbers):
        state = await store.sessions.state(session)
        for each in (*([state.turn] if state.turn else []), *state.queue.values()):
            found[each.number] = Done(state.head, each.number, state.summary(each), need=state.need())
        if just_ended := [number for number in numbers if number not in found]:
            found |= {n: Done(0, n, summary) for n, summary in (await endings(store, session, just_ended)).items()}
    return found


async def turn(store: Store, session: int, number: int) -> Done:
    """For a Turn that has not ended, `at` is the head that this is as of."""
    await store.sessions.record(session, number, r.InputAdmitted)
    return (await turns(store, session, [number]))[number]


async def stories(
    store: Store, session: int, first: int, turn: int | None = None, limit: int = 1, tools_only: bool = False
) -> Stories:
    """Up to `limit` of a Turn's Operations, from record `first` on. Without a Turn, just the Operation `first`."""
    found, head, marks = Stories(), first - 1, 0
    while True:
        async with aclosing(store.sessions.commits(session, head, marks)) as commits:
            over = False
            async for commit in commits:
                for number, each in commit.numbered():
                    if isinstance(each, r.Proposed) and number >= first and len(found) < limit:
                        wanted = each.turn == turn if turn else number == first
                        if wanted and (not tools_only or isinstance(each.request.act, ToolUse)):
                            found.begin(each, number, commit.at)
                            turn = each.turn
                    over |= isinstance(each, r.TurnEnded) and each.turn == turn
                    found.hear(each, number, commit.at)
                head = commit.head
                if (over or marks or len(found) == limit) and not any(each.may_go_on for each in found.values()):
                    return found
                if turn is None:
                    return found
                if over:
                    break
            else:
                return found
        # Whatever else there is to know of them is in the few commits that are marked as late.
        marks = Mark.LATE
