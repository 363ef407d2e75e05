"""What looking tokens up costs under a flood, and how long a token that has ended still serves."""

import asyncio
from time import monotonic

import pytest

from agentruntime.api import auth, routing
from agentruntime.api.backend import ApiConfig
from agentruntime.errors import Unauthorized, Unavailable
from agentruntime.store.database import now_ms
from agentruntime.store.tokens import StoredToken, digest


class Table:
    """It counts its queries, and holds those with an unknown token in them until it is `free`."""

    def __init__(self, *names):
        self.rows = {digest(name.encode()): StoredToken(1, "t", name, [], 0, now_ms() + 10**9) for name in names}
        self.queries, self.free = 0, asyncio.Event()
        config = ApiConfig(admin_token="admin", developer_token="developer", max_requests_per_second=10**6)
        self.authenticator = auth.Authenticator(config, self)

    async def find(self, digests):
        self.queries += 1
        if set(digests) - self.rows.keys():
            await self.free.wait()
        return [self.rows.get(each) for each in digests]

    async def who(self, name):
        try:
            return (await self.authenticator.caller(f"Bearer {name}".encode())).principal
        except (Unauthorized, Unavailable) as refusal:
            return refusal.status


async def test_a_flood_of_unknown_tokens_shares_queries_has_a_bounded_queue_and_holds_up_no_known_caller():
    table = Table("ada", "new")
    assert await table.who("ada") == "ada"
    names = ["new", *range(auth.MAX_UNFAMILIAR_WAITING - 1)]
    flood = asyncio.gather(*map(table.who, names))
    assert await asyncio.create_task(table.who("one too many")) == 503
    assert [await table.who("ada"), await table.who("admin")] == ["ada", "admin"]
    table.free.set()
    assert await flood == ["new"] + [401] * (len(names) - 1)
    assert table.queries == 3
    assert len(table.authenticator._familiar) == 2 and len(table.authenticator._requests) <= 3


async def test_unknown_tokens_that_come_one_by_one_are_looked_up_with_pauses():
    table, began = Table(), monotonic()
    table.free.set()
    assert [await table.who(number) for number in range(10)] == [401] * 10
    assert table.queries <= 2 + (monotonic() - began) / auth.MISS_PAUSE_SECONDS


async def test_a_stream_ends_once_its_token_is_revoked(monkeypatch):
    async def endless():
        while True:
            yield b"piece"

    monkeypatch.setattr(routing, "RECHECK_SECONDS", 0)
    table = Table("ada")
    stream = routing.while_valid(table.authenticator, b"Bearer ada", endless())
    assert await anext(stream) == b"piece"
    table.rows = {key: row._replace(revoked_at=1) for key, row in table.rows.items()}
    with pytest.raises(Unauthorized):
        await anext(stream)
