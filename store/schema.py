"""Bringing a database to the format that this code uses."""

from importlib.resources import files

import psycopg

from agentruntime.errors import SetupError
from agentruntime.store.database import CONNECTION_OPTIONS

_PACKAGE = files("agentruntime.store")
_LOCK = 0x6167656E74


def migrations() -> list[bytes]:
    """The store's format version is how many of these it has had."""
    return [path.read_bytes() for path in sorted((_PACKAGE / "migrations").iterdir(), key=lambda path: path.name)]


async def migrate(url: str) -> str:
    """Apply what is missing, in one transaction, however many processes start at once. Gives the store's own ID."""
    try:
        connection = await psycopg.AsyncConnection.connect(url, **CONNECTION_OPTIONS)
        async with connection, connection.transaction():
            return await _migrate(connection)
    except psycopg.Error as error:
        reason = error.diag.message_primary or "the connection failed"
        remedy = "check --database-url, and that its user may create a schema named runtime"
        raise SetupError(f"cannot prepare the database ({reason}): {remedy}") from None


async def _migrate(connection: psycopg.AsyncConnection[tuple[object, ...]]) -> str:
    for setting in ("fsync", "synchronous_commit"):
        if await (await connection.execute("select current_setting(%s)", [setting])).fetchone() == ("off",):
            raise SetupError(f"the database has {setting} off, so a crash could lose acknowledged work: turn it on")
    await connection.execute("select pg_advisory_xact_lock(%s)", [_LOCK])
    await connection.execute(
        "create schema if not exists runtime;"
        "create table if not exists runtime.store (id uuid not null, version integer not null);"
        "insert into runtime.store select gen_random_uuid(), 0 where not exists (select from runtime.store)"
    )
    [(store_id, version)] = await (await connection.execute("select id, version from runtime.store")).fetchall()
    steps = migrations()
    assert isinstance(version, int)
    if version > len(steps):
        raise SetupError(
            f"the database has format {version}, and this release knows only up to {len(steps)}: upgrade agentruntime"
        )
    for step in steps[version:]:
        await connection.execute(step)
    await connection.execute("update runtime.store set version = %s", [len(steps)])
    await connection.execute((_PACKAGE / "sql" / "functions.sql").read_bytes())
    return str(store_id)
