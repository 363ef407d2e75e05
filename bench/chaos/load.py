"""Callers who keep their own record of what was acknowledged, and retry with the same key until it is."""

import asyncio
import random
import uuid
from dataclasses import dataclass

import aiohttp

TOOLS = {"read": 50, "pay": 20, "ship": 10, "book": 10, "deputy": 4, "refund": 4, "wire": 1, "fetch": 0.3}
NEEDS = "X-Agent-Runtime-Needs"
TURNS_FOR_EACH_SESSION = 20
WAIT_SECONDS = 4
"""Short, since a caller of a frozen API process learns nothing until it gives up."""


@dataclass
class Acknowledged:
    session: str
    input: str
    turn: str
    tool: str
    key: str
    state: str = ""
    text: str = ""
    """With `state`, what the caller was told of the Turn's end, if it waited for that."""


class Caller:
    def __init__(self, urls, token):
        self._urls = urls
        timeout = aiohttp.ClientTimeout(total=WAIT_SECONDS + 3)
        connector = aiohttp.TCPConnector(limit=0)
        self.http = aiohttp.ClientSession(
            connector=connector, headers={"Authorization": f"Bearer {token}"}, timeout=timeout
        )
        self.surprises = []
        """Answers that no fault excuses."""

    async def call(self, path, body=None, home=None):
        """The answer's body and headers. After a failure it tries any API process, for as long as it takes."""
        method, headers = "GET" if body is None else "POST", {"Idempotency-Key": uuid.uuid4().hex}
        url = home or random.choice(self._urls)
        while True:
            try:
                async with self.http.request(method, url + path, json=body, headers=headers) as response:
                    if response.status < 300:
                        return await response.json(), response.headers
                    if response.status != 503:
                        self.surprises.append(f"{method} {path}: {response.status} {await response.text()}")
                        if response.status < 500:
                            return None, response.headers
            except (aiohttp.ClientError, TimeoutError):
                pass
            await asyncio.sleep(0.2)
            url = random.choice(self._urls)


class Load:
    def __init__(self, caller, seed):
        self._caller, self._random = caller, random.Random(seed)
        self.acknowledged, self.sessions = [], []
        self.stopping = False
        self.pause_seconds = 0

    async def run(self, clients):
        await asyncio.gather(*(self._client() for _ in range(clients)))

    async def _client(self):
        while not self.stopping:
            session, _ = await self._caller.call("/v1/sessions", {"agent": "clerk"})
            self.sessions.append(session["id"])
            for _ in range(TURNS_FOR_EACH_SESSION):
                if self.stopping or not await self._turn(session["id"]):
                    break
                await asyncio.sleep(self.pause_seconds)

    async def _turn(self, session):
        """Whether the Session is free for another. One with an unknown outcome is left as it is, for the audit."""
        [tool], key, call = self._random.choices(list(TOOLS), TOOLS.values()), uuid.uuid4().hex, self._caller.call
        path = f"/v1/sessions/{session}"
        answer, headers = await call(f"{path}/ask?wait={WAIT_SECONDS}", {"text": f"{tool} {key}"})
        if answer is None:
            return False
        record = Acknowledged(session, answer["turn"]["input_id"], answer["turn"]["id"], tool, key)
        self.acknowledged.append(record)
        while answer and not answer["turn"].get("completed_at"):
            if headers.get(NEEDS) == "unknown":
                return False
            if headers.get(NEEDS) == "approval":
                page, _ = await call(f"/v1/approvals?session_id={session}&state=pending")
                for approval in page["approvals"]:
                    await call(f"/v1/approvals/{approval['id']}/decide", {"decision": "approved"})
            answer, headers = await call(f"{path}/turns/{record.turn}/reply?wait={WAIT_SECONDS}")
        if answer:
            record.state, record.text = answer["turn"]["state"], answer.get("text", "")
        return bool(answer)
