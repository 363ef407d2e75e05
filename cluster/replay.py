"""`agentruntime replay`: check the code in this folder against what a running runtime has recorded."""

import asyncio
from argparse import Namespace
from typing import NoReturn

import msgspec

from agentruntime.client import Client
from agentruntime.cluster.display import Exit, progress, say, say_json
from agentruntime.executors.loading import load_app, locate
from agentruntime.executors.program import Program
from agentruntime.executors.replay import replay
from agentruntime.kernel import ids
from agentruntime.kernel.records import Commit


class _RemoteFiles:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def keep(self, tenant: str, principal: str, session: int, media_type: str, content: bytes) -> NoReturn:
        raise AssertionError("a replay stores nothing")

    async def read(self, tenant: str, principal: str, artifact_id: str) -> bytes:
        return self._client.read_artifact(artifact_id)


def _log(client: Client, session_id: str) -> list[Commit]:
    commits: list[Commit] = []
    decode = msgspec.msgpack.Decoder(list[Commit]).decode
    while page := decode(client.read_log(session_id, after=commits[-1].head if commits else 0)):
        commits += page
    return commits


def run(client: Client, args: Namespace) -> Exit:
    program = Program(load_app(locate(args.app)))
    reports = []
    for number, session_id in enumerate(args.ids, 1):
        with progress(f"Replaying {number} of {len(args.ids)}"):
            commits = _log(client, session_id)
            found = asyncio.run(replay(program, ids.key_of("sess", session_id), commits, _RemoteFiles(client)))
        reports.append({"session_id": session_id, **vars(found)})
        if not args.json:
            counts = f"{found.turns} Turn{'s' * (found.turns != 1)}, {found.steps} step{'s' * (found.steps != 1)}"
            say(f"{session_id}: " + (f"differs. {found.difference}" if found.difference else f"agrees ({counts})"))
    if args.json:
        say_json(reports)
    return Exit.ERROR if any(each["difference"] for each in reports) else Exit.OK
