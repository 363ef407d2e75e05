"""Each feature through the interfaces that users call, at a small, a usual and about ten times the usual size."""

import asyncio
import os
import statistics
import subprocess
import time
from functools import partial

from agentruntime import AsyncClient, Client
from bench.harness import serve
from tests.support.server import COMMAND

KIB, MIB = 2**10, 2**20


def median_ms(action, times=5):
    action()
    seconds = []
    for _ in range(times):
        began = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds) * 1000


def row(name, sizes, prepare):
    """`prepare(size)` gives the action to time."""
    print(
        f"| {name} | " + " | ".join(f"{size:,}: {median_ms(prepare(size)):,.1f}" for size in sizes) + " |", flush=True
    )


class Paths:
    def __init__(self, server, client):
        self.server, self.client = server, client
        self._long = {}

    def ask(self, text, agent="agent", session=None):
        reply = self.client.ask(session or self.client.create_session(agent=agent).id, text)
        assert reply.status == "succeeded" and "done" in reply.text

    def session_of(self, turns):
        if turns not in self._long:
            self._long[turns] = self.client.create_session(agent="agent").id
            for _ in range(turns):
                self.ask("call produce 1 500", session=self._long[turns])
        return self._long[turns]

    def approve(self, count):
        session = self.client.create_session(agent="agent").id
        reply = self.client.ask(session, f"call guarded {count} 10")
        for approval in reply.approvals:
            self.client.approve(approval.id)
        assert len(reply.approvals) == count and self.client.reply(session, reply.turn.id).text == "done"

    def transfer(self, content):
        assert self.client.read_artifact(self.client.upload_artifact(content, "application/octet-stream")) == content

    def list_sessions(self, count):
        async def fill():
            async with AsyncClient.from_env(data_dir=self.server.data_dir) as client:
                for _ in range(count // 10):
                    await asyncio.gather(*(client.create_session(agent="agent") for _ in range(10)))

        asyncio.run(fill())
        return self.client.list_sessions

    def command(self, *words):
        subprocess.run([*COMMAND, *words, "--data-dir", self.server.data_dir], check=True, capture_output=True)

    def sweep(self):
        ask, client, long = self.ask, self.client, self.session_of
        print("| median ms, through the Python client | small | usual | large |\n|---|---|---|---|")
        row("a tool Turn after N Turns", (1, 100, 1000), lambda n: partial(ask, "call produce 1 500", session=long(n)))
        row("new Session and Turn, N tools", (1, 6, 64), lambda n: partial(ask, "call produce 1 500", f"tools{n}"))
        row("the same, N parallel calls", (1, 6, 64), lambda n: partial(ask, f"call produce {n} 500"))
        row("the same, a result of N KiB", (1, 2000, 20000), lambda n: partial(ask, f"call produce 1 {n * KIB}"))
        row("the same, N sub-agents", (1, 6, 64), lambda n: partial(ask, f"call helper {n} 0"))
        row("the same, N approvals given", (1, 6, 64), lambda n: partial(self.approve, n))
        row("a workflow of N calls", (1, 10, 100), lambda n: partial(ask, str(n), "chain"))
        row("upload and download of N KiB", (1, 800, 8192), lambda n: partial(self.transfer, os.urandom(n * KIB)))
        row(
            "last 100 messages of N Turns",
            (1, 100, 1000),
            lambda n: partial(client.list_messages, long(n), order="desc"),
        )
        row("inspecting a Session of N Turns", (1, 100, 1000), lambda n: partial(client.inspect_session, long(n)))
        row("a page of Sessions, after N more", (10, 500, 5000), self.list_sessions)
        row(
            "`agentruntime ask`, N bytes",
            (10, 6000, 60000),
            lambda n: partial(self.command, "ask", "--agent", "agent", "q" * n),
        )

    def first_turn(self):
        firsts, laters = [], []
        for _ in range(50):
            session = self.client.create_session(agent="agent").id
            for seconds in (firsts, laters):
                began = time.perf_counter()
                self.ask("call produce 1 500", session=session)
                seconds.append(time.perf_counter() - began)
        first, later = statistics.median(firsts) * 1000, statistics.median(laters) * 1000
        print(f"a Session's first Turn: {first:.1f} ms; its second: {later:.1f} ms; {first / later:.2f}x")


def idle(server, seconds=10):
    processes = server.processes()
    before = sum(sum(each.cpu_times()[:2]) for each in processes)
    time.sleep(seconds)
    busy = sum(sum(each.cpu_times()[:2]) for each in processes) - before
    memory = sum(each.memory_full_info().pss for each in processes)
    print(f"idle: {busy / seconds:.1%} of a core, {memory / MIB:,.0f} MiB (PSS), {len(processes)} processes")


if __name__ == "__main__":
    with serve("paths_app.py") as server:
        server.stop()
        began = time.perf_counter()
        server.start()
        print(f"serve to ready, after the first run: {time.perf_counter() - began:.1f} s")
        time.sleep(8)  # The dashboard goes on starting after `serve` is ready.
        idle(server)
        with Client.from_env(data_dir=server.data_dir) as client:
            paths = Paths(server, client)
            paths.sweep()
            paths.first_turn()
        print(f"`agentruntime sessions`: {median_ms(partial(paths.command, 'sessions')):.0f} ms")
