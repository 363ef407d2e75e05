"""One run: start the cluster, load it, break it, let it heal, and audit it."""

import asyncio
import math
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path

from agentruntime.cluster.children import wait_for
from bench.chaos import audit
from bench.chaos.faults import Faults
from bench.chaos.load import Caller, Load
from tests.support.cluster import TOKENS, Cluster
from tests.support.services import S3, Postgres, Redis, until

APP = Path(__file__).with_name("app.py")
HEAL_SECONDS = 180
TURNS_BETWEEN_FAULTS = 10
"""So that each fault meets a cluster that is doing something."""


@contextmanager
def stage(folder, node_count, api_count, lease_seconds, seed, environment=None, dashboard=False):
    """A cluster with services of its own, as the faults that can befall it. `heal` starts its machines."""
    for name in ("postgres", "redis", "s3"):
        (folder / name).mkdir()
    postgres, redis, s3 = Postgres(folder / "postgres"), Redis(folder / "redis"), S3(folder / "s3")
    (folder / "effects").touch()
    with ExitStack() as cleanup:
        for service, start in ((postgres, postgres.restart), (redis, redis.start), (s3, s3.start)):
            cleanup.callback(service.stop)
            start()
        # By default, a node waits a minute for a head that is gone.
        settings = {"CHAOS_EFFECTS": str(folder / "effects"), "RAY_gcs_rpc_server_reconnect_timeout_s": "15"}
        cluster = Cluster(folder, postgres.new_database(), s3, settings | (environment or {}), dashboard)
        cleanup.callback(cluster.close)
        nodes = [cluster.node() for _ in range(node_count)]
        flags = (f"--redis-url={redis.url}", f"--lease-seconds={lease_seconds}", f"--session-actors={node_count}")
        apis = [cluster.api(APP, *flags) for _ in range(api_count)]
        faults = Faults(cluster, nodes, apis, postgres, redis, s3, lease_seconds, seed)
        cleanup.callback(faults.thaw_all)
        yield faults


def heal(faults):
    until(lambda: faults.start_machines() or time.sleep(0.2) or all(api.ready for api in faults.apis), HEAL_SECONDS)


def _wait_for_turns(faults, load, enough, seconds):
    def arrived():
        time.sleep(0.1)
        faults.start_machines()
        return len(load.acknowledged) >= enough

    return wait_for(arrived, seconds)


def _break(faults, load, kinds, turns, pause_seconds, most_seconds, say):
    """Gives how many Turns had been acknowledged when the faults ended."""
    began, pending = time.monotonic(), list(kinds)
    while pending and time.monotonic() - began < most_seconds:
        faults.start_machines()
        before = len(load.acknowledged)
        kind = pending.pop(0)
        if not faults.strike(kind):
            pending.insert(min(len(pending), 3), kind)
        _wait_for_turns(faults, load, before + turns / len(kinds), pause_seconds)
        assert _wait_for_turns(faults, load, before + TURNS_BETWEEN_FAULTS, HEAL_SECONDS), f"no progress after {kind}"
        # Callers hold back when they are ahead, which spreads the Turns over all the faults.
        ahead = len(load.acknowledged) > turns * (1 - len(pending) / len(kinds)) * 1.1
        load.pause_seconds = 2 if ahead else 0
        say(
            f"{time.monotonic() - began:5.0f} s {faults.done.total():4} faults {len(load.acknowledged):6} Turns  {kind}"
        )
    among_faults = len(load.acknowledged)
    faults.thaw_all()
    heal(faults)
    load.pause_seconds = 0
    until(lambda: len(load.acknowledged) >= turns or time.monotonic() - began > most_seconds, HEAL_SECONDS)
    return among_faults


async def run(faults, kinds, turns, clients, pause_seconds, seed, most_seconds=math.inf, say=print):
    """Gives the run's figures, and what the audit found wrong."""
    cluster = faults.cluster
    await asyncio.to_thread(heal, faults)
    caller = Caller([api.url for api in faults.apis], TOKENS["AGENT_RUNTIME_DEVELOPER_TOKEN"])
    async with caller.http:
        load, began = Load(caller, seed), time.monotonic()
        loading = asyncio.create_task(load.run(clients))
        try:
            among_faults = await asyncio.to_thread(_break, faults, load, kinds, turns, pause_seconds, most_seconds, say)
        finally:
            load.stopping = True
            await asyncio.wait([loading], timeout=HEAL_SECONDS / 2)
        problems = [] if loading.done() and not loading.result() else ["callers are still waiting"]
        loading.cancel()
        seconds = time.monotonic() - began
        await asyncio.to_thread(until, lambda: not cluster.query(BUSY), HEAL_SECONDS)
        events, unknown = await audit.gather(caller, load.sessions)
        waiting = {operation["turn_id"] for operation in unknown}
        for each in load.acknowledged:
            if not each.state and each.tool == "deputy":  # Its child's Operation is the one that is listed.
                timeline, _ = await caller.call(f"/v1/sessions/{each.session}/turns/{each.turn}/timeline")
                children = {operation["session_id"] for operation in unknown}
                waiting |= {each.turn for child in children if child in str(timeline)}
    effects = Path(cluster.environment["CHAOS_EFFECTS"]).read_text().splitlines()
    log = cluster.query("select session, head, body from runtime.log order by session, head")
    problems += caller.surprises
    problems += audit.check_log(log, cluster.query("select key, head from runtime.sessions"))
    problems += audit.check_events(load.acknowledged, events, waiting)
    problems += audit.check_effects(load.acknowledged, effects)
    kinds_seen = Counter(event["kind"] for found in events.values() for event in found)
    figures = {
        "seconds": round(seconds),
        "faults": faults.done.total(),
        "faults_by_kind": dict(faults.done),
        "turns": len(load.acknowledged),
        "turns_among_faults": among_faults,
        "turns_by_ending": {kind: kinds_seen[kind] for kind in sorted(audit.ENDINGS)},
        "unknown_outcomes_listed": len(unknown),
        "sessions": len(load.sessions),
        "effects": len(effects),
        "commits": len(log),
    }
    return figures, problems


BUSY = """
select 1 from runtime.sessions where writer is not null or wake_at < extract(epoch from now()) * 1000 + 60000
union all select 1 from runtime.mail
"""
