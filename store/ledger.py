"""What writers and runners ask of Postgres: fenced group commit, loading, parking, claims and mail."""

import logging
from typing import Literal, NamedTuple

import msgspec
import psycopg
from msgspec import Struct

from agentruntime.kernel import records
from agentruntime.kernel.commands import Abort, Command, Mail
from agentruntime.kernel.writer import Append
from agentruntime.store.database import Database, now_ms
from agentruntime.store.leases import SUSPECT_STRIKES

MAIL_RETRY_MS = 2000

Verdict = Literal["committed", "rejected", "duplicate", "invalid"]
"""`rejected`: its epoch, head or authority is out of date. `invalid`: the database will never take it."""

log = logging.getLogger(__name__)
_json = msgspec.json.Encoder().encode
_decode_command = msgspec.msgpack.Decoder(Command).decode


class _Item(Struct, omit_defaults=True, gc=False):
    key: int
    epoch: int
    after: int
    head: int
    at: int
    marks: int
    start: int
    size: int
    due: int | None = None
    receipt: str | None = None
    fingerprint: int | None = None
    command: str | None = None
    subject: int | None = None
    stamp: int | None = None
    tools: list[str] | None = None
    status: str | None = None
    revision: int | None = None
    title: bytes | None = None


class Acquired(NamedTuple):
    key: int
    writer: int
    epoch: int
    strikes: int
    tenant: str
    stamp: int
    cancelled: bool
    cancelling: bool
    doubts: list[str]
    checkpoint: bytes | None
    digest: str | None
    tail: list[bytes]


class Claim(Struct):
    """Without a process, a request to void the Attempt."""

    session: int
    attempt: int
    process: str | None = None
    stamp: int = 0


def _item(append: Append, start: int) -> _Item:
    session, step = append.session, append.step
    size = len(append.body)
    item = _Item(session.key, append.epoch, append.after, session.head, step.now, append.marks, start, size, append.due)
    if receipt := append.receipt:
        item.receipt, item.fingerprint, item.command = receipt.id, receipt.fingerprint, receipt.command
        item.subject = append.subject
        if receipt.command == "upgrade_session":
            item.revision = session.revision
    if step.consulted:
        item.stamp = step.authority.stamp
        if step.unapproved and (session.parent or session.has_children):
            item.tools = step.unapproved
    if session.status != "open":
        item.status = session.status
    if append.title:
        item.title = append.title.encode()
    return item


def _add_extras(append: Append, extras: dict[str, list[dict[str, object]]]) -> None:
    """What few commits have."""
    session, step = append.session, append.step

    def add(kind: str, **row: object) -> None:
        extras.setdefault(kind, []).append({"key": session.key, **row})

    if not append.after:
        lineage = session.parent.lineage if session.parent else None
        owner = {"tenant": session.tenant, "principal": session.principal}
        add("created", agent=session.agent, revision=session.revision, at=step.now, lineage=lineage, **owner)
    for attempt in step.voids:
        add("voids", number=attempt)
    for mail_id in append.delivered:
        add("delivered", number=mail_id)
    for mail in step.mail:
        cancels, body = isinstance(mail.command, Abort), records.encode(mail.command)
        retry_at = step.now + MAIL_RETRY_MS
        add("mail", id=mail.id, session=mail.session, root=session.root, cancels=cancels, retry_at=retry_at, body=body)
    for matter in append.matters() if step.flagged else ():
        columns = ("number", "root", "at", "open", "need", "tenant", "principal", "role", "name")
        add("matters", body=records.encode(matter), **{name: getattr(matter, name) for name in columns})


class Ledger:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def append(self, writer: int, appends: list[Append]) -> list[Verdict]:
        """Commit in one statement. After an `Outage`, any of them may have been committed."""
        items, start = [], 1
        extras: dict[str, list[dict[str, object]]] = {}
        for append in appends:
            items.append(_item(append, start))
            start += len(append.body)
            step = append.step
            if not append.after or step.flagged or step.mail or step.voids or append.delivered:
                _add_extras(append, extras)
        bodies = b"".join([append.body for append in appends])
        try:
            fallen = await self._database.run("append", (writer, _json(items).decode(), bodies, _json(extras).decode()))
        except psycopg.Error as error:
            # Two of them raced for one key or one lock, or one is unfit. Alone, each gets its own verdict.
            if len(appends) > 1:
                return [(await self.append(writer, [append]))[0] for append in appends]
            if isinstance(error, psycopg.IntegrityError):
                return ["rejected"]
            log.error("the database refused a commit: %s %s", type(error).__name__, error.sqlstate)
            return ["invalid"]
        verdicts: dict[int, Verdict] = {key: "duplicate" if duplicate else "rejected" for key, duplicate in fallen}
        return [verdicts.get(append.session.key, "committed") for append in appends]

    async def acquire(self, writer: int, keys: list[int], suspects: bool = False) -> list[Acquired | None]:
        """None for a Session that does not exist. One whose `writer` is another, or 0 for a suspect, has no log."""
        rows = await self._database.run("acquire", (writer, keys, None if suspects else SUSPECT_STRIKES))
        found = {row[0]: Acquired(*row) for row in rows}
        return [found.get(key) for key in keys]

    async def park(self, writer: int, parked: list[tuple[int, int, int | None]]) -> None:
        """Give up Sessions, each named by its key and epoch, and say when it is next due."""
        rows = [{"key": key, "epoch": epoch, "due": due} for key, epoch, due in parked]
        await self._database.run("park", (_json(rows).decode(), writer, [key for key, _, _ in parked]))

    async def claim(self, claims: list[Claim]) -> list[str | None]:
        """The process that holds each Attempt, or None if it is void and will never run."""
        rows = await self._database.run("claim", (_json(claims).decode(),))
        holders = {(session, attempt): process for session, attempt, process in rows}
        return [holders.get((claim.session, claim.attempt)) for claim in claims]

    async def post(self, mail: Mail) -> None:
        await self._database.run(
            "post_mail", {"id": mail.id, "session": mail.session, "body": records.encode(mail.command)}
        )

    async def take_mail(self, limit: int) -> list[Mail]:
        """Mail that should have been delivered by now. It stays stored, and comes up again until it is."""
        now = now_ms()
        rows = await self._database.run("take_mail", {"now": now, "retry_at": now + MAIL_RETRY_MS, "limit": limit})
        return [Mail(mail_id, session, _decode_command(body)) for mail_id, session, body in rows]

    async def due(self, before: int, limit: int) -> list[int]:
        return [key for (key,) in await self._database.run("due_sessions", (before, limit))]

    async def stalled(self) -> list[int]:
        return [key for (key,) in await self._database.run("stalled_sessions")]
