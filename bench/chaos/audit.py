"""Comparing three records: what callers were told, the effects counted outside, and what the runtime has kept.

It uses none of the runtime's code: only its HTTP API, and the log's rows as plain MessagePack.
"""

import asyncio
from collections import Counter, defaultdict

import msgspec

ENDINGS = {"turn.succeeded", "turn.failed", "turn.cancelled"}
HARMLESS, REPEATABLE = {"read", "fetch"}, {"ship"}


async def pages(caller, path, name):
    found, after = [], ""
    while True:
        page, _ = await caller.call(f"{path}{after}")
        found += page[name]
        if not (page[name] and (cursor := page.get("next_cursor") or page.get("next"))):
            return found
        after = f"&after={cursor}"


async def gather(caller, sessions):
    """Each Session's events, the Operations listed as unknown, and the Turns that say that they need a person."""
    limit = asyncio.Semaphore(16)

    async def events_of(session):
        async with limit:
            return await pages(caller, f"/v1/sessions/{session}/events?limit=1000", "events")

    events = dict(zip(sessions, await asyncio.gather(*map(events_of, sessions)), strict=True))
    return events, await pages(caller, "/v1/operations?stage=unknown&limit=200", "operations")


def check_log(rows, heads):
    """`rows` are (Session, head, body) in order. Each must begin where the one before it ended."""
    reached = Counter()
    for session, head, body in rows:
        after, _, _, records = msgspec.msgpack.decode(body)
        if after != reached[session] or head != after + len(records):
            yield f"the log of {session} goes from {reached[session]} to a commit of {after}..{head}"
        reached[session] = head
    yield from (f"the log of {key} ends at {reached[key]}, not {head}" for key, head in heads if reached[key] != head)


def check_events(acknowledged, events, needing_a_person):
    turns = defaultdict(list)
    for each in acknowledged:
        turns[each.session].append(each)
    for session, found in events.items():
        if [event["sequence"] for event in found] != list(range(1, len(found) + 1)):
            yield f"the events of {session} have a hole or a repeat"
        if any(event["kind"] == "session.failed" for event in found):
            yield f"{session} was failed"
        accepted = [event["input_id"] for event in found if event["kind"] == "input.accepted"]
        if accepted != [each.input for each in turns[session]]:
            yield f"{session} has {len(accepted)} Inputs, which are not the {len(turns[session])} acknowledged"
        for each in turns[session]:
            ends = [event["kind"] for event in found if event["kind"] in ENDINGS and event["turn_id"] == each.turn]
            if each.state and ends != [f"turn.{each.state}"]:
                yield f"{each.turn} was reported {each.state}, and its events say {ends}"
            elif len(ends) > 1 or not (ends or each.turn in needing_a_person):
                yield f"{each.turn} ({each.tool}) has the endings {ends}, and is not listed as needing a person"


def check_effects(acknowledged, lines):
    effects = defaultdict(list)
    for line in lines:
        key, operation = line.split()
        effects[key].append(operation)
    for each in acknowledged:
        operations = effects.pop(each.key, [])
        done = each.text.startswith(f"done {each.key}")
        if len(set(operations) if each.tool in REPEATABLE else operations) > 1:
            yield f"{each.turn} ({each.tool}) took effect {len(operations)} times"
        elif each.state and each.tool not in HARMLESS and done != bool(operations):
            yield f"{each.turn} ({each.tool}) said {each.text!r}, and had {len(operations)} effects"
        elif each.text.startswith("done ") and not done:
            yield f"{each.turn} got another Turn's reply"
    yield from (f"the effect {key} belongs to no acknowledged Input" for key in effects)
