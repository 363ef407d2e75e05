"""How long a busy Session stands still after each kind of loss, with the default lease: `python -m bench.failover`."""

import argparse
import asyncio
import json
import tempfile
import time
import uuid
from pathlib import Path

from agentruntime.cluster.settings import Settings
from bench.chaos.load import Caller
from bench.chaos.run import heal, stage
from tests.support.cluster import TOKENS, send
from tests.support.services import until

SESSIONS = 18
NODES = 3
QUICK = ("kill_session_actor", "kill_runner", "kill_node", "silence_node")
SLOW = ("silence_session_actor", "silence_runner", "crash_postgres", "kill_api", "kill_head", "kill_cluster")


def strike(faults, kind):
    """Gives the processes to thaw afterwards. What is silenced neither answers nor closes its connections."""
    if not kind.startswith("silence_"):
        assert faults.strike(kind)
        return []
    node = next(each for each in faults.nodes if each.processes("ray::SessionActor"))
    prefix = {"silence_node": "", "silence_session_actor": "ray::SessionActor", "silence_runner": "ray::Runner"}[kind]
    send(frozen := node.processes(prefix), "suspend")
    return frozen


async def converse(caller, finished):
    session, _ = await caller.call("/v1/sessions", {"agent": "clerk"})
    while True:
        began, key = time.monotonic(), uuid.uuid4().hex
        answer, _ = await caller.call(f"/v1/sessions/{session['id']}/ask?wait=4", {"text": f"read {key}"})
        while not answer["turn"].get("completed_at"):
            answer, _ = await caller.call(f"/v1/sessions/{session['id']}/turns/{answer['turn']['id']}/reply?wait=4")
        assert answer["text"] == f"done {key}", answer
        finished.append((began, time.monotonic()))


def measure(faults, kind, logs):
    """The longest that any Turn took, from the fault until every Session has run a whole Turn after it."""
    heal(faults)
    until(lambda: all(node.processes("ray::Runner") for node in faults.nodes), 120)
    until(lambda: len(faults.cluster.processes("ray::SessionActor")) >= 2, 120)
    time.sleep(3)  # For the newest actors to get their share of the Sessions.
    began = time.monotonic()
    frozen = strike(faults, kind)
    struck = time.monotonic()

    def resumed():
        if kind in SLOW:
            faults.start_machines()
        time.sleep(0.2)
        return all(log[-1][0] > struck + 0.5 for log in logs)

    until(resumed, 240)
    send(frozen, "resume")
    return round(max(end - start for log in logs for start, end in log if end > began), 2)


async def main(kinds):
    with tempfile.TemporaryDirectory() as folder, stage(Path(folder), NODES, 1, Settings.lease_seconds, 1) as faults:
        heal(faults)
        caller, logs = (
            Caller([faults.apis[0].url], TOKENS["AGENT_RUNTIME_DEVELOPER_TOKEN"]),
            [[] for _ in range(SESSIONS)],
        )
        async with caller.http, asyncio.TaskGroup() as group:
            talks = [group.create_task(converse(caller, log)) for log in logs]
            for kind in kinds:
                print(
                    json.dumps({"fault": kind, "seconds": await asyncio.to_thread(measure, faults, kind, logs)}),
                    flush=True,
                )
            for talk in talks:
                talk.cancel()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=f"Also: {' '.join(SLOW)}.")
    parser.add_argument("faults", nargs="*", default=QUICK)
    asyncio.run(main(parser.parse_args().faults))
