"""Reading Sessions and their logs, keeping their checkpoints, and erasing them."""

import logging
from collections.abc import AsyncGenerator
from typing import NamedTuple, TypeVar

import msgspec

from agentruntime.contract import SessionState
from agentruntime.errors import NotFound, RequestError
from agentruntime.kernel.commands import Receipt
from agentruntime.kernel.fold import fold
from agentruntime.kernel.records import Commit, decode_commit
from agentruntime.kernel.state import Session, decode_session
from agentruntime.kernel.writer import NO_SESSION
from agentruntime.store.blobs import Blobs
from agentruntime.store.database import Database, Row, Transaction, now_ms
from agentruntime.store.folders import INLINE_BYTES, session_folder

END = 2**62
PAGE_BYTES = 256 * 1024
CHECKPOINT_FORMAT = b"\x01"
"""Change this with the shape of `Session`. A checkpoint of another format is ignored, and the log folded instead."""

Kind = TypeVar("Kind")
log = logging.getLogger(__name__)


class SessionRow(NamedTuple):
    key: int
    tenant: str
    principal: str
    agent: int
    revision: int
    status: SessionState
    created_at: int
    updated_at: int
    head: int
    lineage: list[int] | None
    erased: bool

    @property
    def folder(self) -> str:
        return session_folder(self.tenant, self.principal, self.key)


class StoredReceipt(NamedTuple):
    fingerprint: int
    subject: int
    number: int
    at: int
    command: str


class Duplicate(Exception):
    """The idempotency key has been used."""


async def add_receipt(transaction: Transaction, receipt: Receipt, subject: int, number: int = 0) -> None:
    """For a command that belongs to no Session's log. Call it first, so that a replay is never refused."""
    row = (receipt.id, receipt.fingerprint, subject, number, now_ms(), receipt.command)
    if not await transaction.run("add_receipt", row):
        raise Duplicate


class Sessions:
    def __init__(self, database: Database, blobs: Blobs) -> None:
        self._database, self._blobs = database, blobs

    async def row(self, key: int) -> SessionRow | None:
        """An erased Session still has one."""
        return next((SessionRow(*row) for row in await self._database.run("session", (key,))), None)

    async def heads(self, keys: list[int]) -> dict[int, int]:
        """-1 for an erased Session."""
        return dict(await self._database.run("heads", (keys,)))

    async def page(
        self, tenant: str, principal: str, agent: str | None, status: str | None, after: int | None, limit: int
    ) -> list[Row]:
        query = {"tenant": tenant, "principal": principal, "agent": agent, "status": status}
        return await self._database.run("sessions", {**query, "after": after, "limit": limit})

    async def receipt(self, receipt_id: str) -> StoredReceipt | None:
        return next((StoredReceipt(*row) for row in await self._database.run("receipt", (receipt_id,))), None)

    async def bodies(
        self, key: int, head: int, limit: int, marks: int = 0, since: int = 0, backwards: bool = False
    ) -> list[bytes]:
        """Up to `limit` of them, and no more once they hold `PAGE_BYTES`."""
        query = {"session": key, "head": head, "marks": int(marks), "since": since, "limit": limit, "bytes": PAGE_BYTES}
        return [body for (body,) in await self._database.run("log_before" if backwards else "log_after", query)]

    async def commits(
        self, key: int, head: int = 0, marks: int = 0, since: int = 0, backwards: bool = False
    ) -> AsyncGenerator[Commit, None]:
        """The commits that end after record `head`, or before it, with any of `marks`, made at or after `since`."""
        limit = 16
        while True:
            bodies = await self.bodies(key, head, limit, marks, since, backwards)
            for body in bodies:
                commit = decode_commit(body)
                head = commit.head
                yield commit
            if len(bodies) < limit and sum(map(len, bodies)) < PAGE_BYTES:
                return
            limit = min(limit * 4, 256)

    async def commit_of(self, key: int, number: int, since: int = 0) -> Commit | None:
        """The commit that holds a record, if it was made at or after `since`."""
        bodies = await self.bodies(key, number - 1, 1, 0, since) if number else []
        return next((commit for commit in map(decode_commit, bodies) if commit.after < number), None)

    async def record(self, key: int, number: int, kind: type[Kind]) -> tuple[Kind, int]:
        """A record that should be of this kind, and its time."""
        commit = await self.commit_of(key, number)
        found = commit.records[number - commit.after - 1] if commit else None
        if commit is None or not isinstance(found, kind):
            raise NotFound("this Session has nothing with that ID")
        return found, commit.at

    async def end_of(self, key: int, number: int) -> int:
        """The head of the commit that holds a record, or `END` if there is none."""
        commit = await self.commit_of(key, number) if number < END else None
        return commit.head if commit else END

    async def state(self, key: int) -> Session:
        """The committed state, without waking the Session."""
        for row in await self._database.run("snapshot", (key,)):
            return await self.restore(key, *row)
        raise NotFound(NO_SESSION)

    async def restore(self, key: int, checkpoint: bytes | None, digest: str | None, tail: list[bytes]) -> Session:
        session = Session(key)
        try:
            if digest and (row := await self.row(key)):
                checkpoint = await self._blobs.get(row.folder, digest)
            if checkpoint:
                if not checkpoint.startswith(CHECKPOINT_FORMAT):
                    raise msgspec.DecodeError("another format")
                session = decode_session(memoryview(checkpoint)[1:])
        except (RequestError, msgspec.DecodeError):
            async for commit in self.commits(key):
                fold(session, (commit,))
            return session
        return fold(session, map(decode_commit, tail))

    async def save_checkpoint(self, key: int, head: int, folder: str, state: bytes) -> None:
        """It only saves time, so it needs no fence, and a failure loses nothing."""
        body: bytes | None = CHECKPOINT_FORMAT + state
        digest = None
        try:
            if body and len(body) > 4 * INLINE_BYTES:
                digest, body = await self._blobs.put(folder, body), None
            query = {"session": key, "head": head, "body": body, "digest": digest}
            saved = await self._database.run("save_checkpoint", query)
            if unused := (saved[0][0] if saved else digest):
                await self._blobs.delete(folder, unused)
        except RequestError as error:
            log.warning("could not save a checkpoint: %s", error)

    async def erase(self, root: SessionRow) -> dict[int, int]:
        """Erase the rows of a Session and its descendants. Gives their keys, each with its writer or 0."""
        async with self._database.transaction() as transaction:
            await transaction.run("lock_root", (root.key,))
            writers: dict[int, int] = dict(await transaction.run("entomb", {"root": root.key}))
            await transaction.run("erase", {"keys": list(writers), "root": root.key})
        return writers

    async def erase_blobs(self, root: SessionRow, keys: list[int]) -> None:
        for key in keys:
            await self._blobs.erase(session_folder(root.tenant, root.principal, key))
