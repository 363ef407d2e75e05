"""Connections to Postgres, and the named queries in `sql/`."""

import asyncio
import logging
import re
import secrets
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from importlib.resources import files
from typing import Any

import psycopg
from psycopg import errors
from psycopg_pool import AsyncConnectionPool, PoolTimeout

from agentruntime.errors import Unavailable
from agentruntime.kernel.ids import KEY_BITS

CONNECT_SECONDS = 5
STATEMENT_SECONDS = 30
IDLE_TRANSACTION_SECONDS = 10
"""How long a frozen process can hold a transaction's locks."""
# Nothing is prepared or set on a connection, so a transaction-mode pooler may stand in front of the database.
CONNECTION_OPTIONS: dict[str, Any] = {
    "autocommit": True,
    "prepare_threshold": None,
    "connect_timeout": CONNECT_SECONDS,
    "tcp_user_timeout": 15_000,
    "keepalives_idle": 10,
    "client_encoding": "utf8",
    "application_name": "agentruntime",
}

# A read-only server is a primary that has just been demoted, and a deadlock passes as an outage does.
_OUTAGES = (
    psycopg.OperationalError,
    psycopg.InterfaceError,
    errors.ReadOnlySqlTransaction,
    errors.IdleInTransactionSessionTimeout,
    TimeoutError,
)
_BOUND_IDLENESS = f"set local idle_in_transaction_session_timeout = '{IDLE_TRANSACTION_SECONDS}s'".encode()

DatabaseError = psycopg.Error
Row = tuple[Any, ...]
Parameters = Sequence[Any] | Mapping[str, Any]


def _named_queries() -> dict[str, bytes]:
    queries = {}
    for path in (files("agentruntime.store") / "sql").iterdir():
        _, *parts = re.split(r"^-- name: (\w+)\n", path.read_text(encoding="utf-8"), flags=re.MULTILINE)
        queries.update({name: text.strip().encode() for name, text in zip(parts[::2], parts[1::2], strict=True)})
    return queries


QUERIES = _named_queries()
logging.getLogger("psycopg.pool").setLevel(logging.ERROR)


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def new_key() -> int:
    return secrets.randbits(KEY_BITS)


class Outage(Unavailable):
    """The database did not answer. A write that was under way may have been committed."""

    def __init__(self) -> None:
        super().__init__("the database is not reachable", retry_after=1)

    def __reduce__(self) -> tuple[type["Outage"], tuple[()]]:
        """So that Ray can carry it out of an actor."""
        return Outage, ()


def _is_outage(error: Exception) -> bool:
    # Class 54 is a limit, which the same statement would hit again.
    return not isinstance(error, psycopg.Error) or not (error.sqlstate or "").startswith("54")


class Transaction:
    def __init__(self, connection: psycopg.AsyncConnection[Row]) -> None:
        self._connection = connection

    async def run(self, query: str, parameters: Parameters = ()) -> list[Row]:
        cursor = await self._connection.execute(QUERIES[query], parameters, binary=True)
        return await cursor.fetchall() if cursor.pgresult and cursor.pgresult.ntuples else []


class Database:
    """A pool of connections, for one event loop."""

    def __init__(self, url: str, connections: int = 4) -> None:
        self._pool: AsyncConnectionPool[psycopg.AsyncConnection[Row]] = AsyncConnectionPool(
            url,
            kwargs=CONNECTION_OPTIONS,
            min_size=1,
            max_size=connections,
            timeout=CONNECT_SECONDS,
            max_idle=60,
            # The pool doubles its pause between tries, so it is made to start afresh before that grows long.
            reconnect_timeout=2,
            num_workers=1,
            open=False,
        )

    async def open(self) -> None:
        await self._pool.open()

    async def close(self) -> None:
        await self._pool.close(timeout=1)

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[psycopg.AsyncConnection[Row]]:
        try:
            connection = await self._pool.getconn()
            try:
                async with asyncio.timeout(STATEMENT_SECONDS):
                    yield connection
            finally:
                await self._pool.putconn(connection)
        except _OUTAGES as error:
            if not _is_outage(error):
                raise
            if not isinstance(error, PoolTimeout | errors.DeadlockDetected):
                # After a restart of the server, the pool's other connections are dead too.
                await self._pool.drain()
            raise Outage from error

    async def run(self, query: str, parameters: Parameters = ()) -> list[Row]:
        """Run one statement. Each of ours is safe to repeat, so a dead connection gets one more try on a new one."""
        try:
            async with self._connection() as connection:
                return await Transaction(connection).run(query, parameters)
        except Outage as outage:
            if isinstance(outage.__cause__, PoolTimeout | TimeoutError):
                raise
        async with self._connection() as connection:
            return await Transaction(connection).run(query, parameters)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Transaction]:
        async with self._connection() as connection, connection.transaction():
            await connection.execute(_BOUND_IDLENESS)
            yield Transaction(connection)
