"""One authenticated request: its caller, its idempotency key, and its way to a Session."""

import random
import re
from hashlib import blake2b

import msgspec
from starlette.types import Receive

from agentruntime.api import bodies
from agentruntime.api.auth import Caller
from agentruntime.api.backend import Backend
from agentruntime.errors import REQUEST_ERRORS, Conflict, InvalidInput, NotFound
from agentruntime.kernel import ids
from agentruntime.kernel.commands import Command, Done, Receipt, Refused, Submission
from agentruntime.kernel.writer import NO_SESSION
from agentruntime.store.sessions import SessionRow, StoredReceipt

_KEY = re.compile(rb"[!-~]{1,128}")
# Not the module's own generator: an app that seeds that would have every start repeat the same receipts.
_random = random.Random()
_canonical = msgspec.json.Encoder(order="sorted").encode


class Call:
    __slots__ = ("_receive", "backend", "caller", "headers", "store")

    def __init__(self, backend: Backend, caller: Caller, headers: dict[bytes, bytes], receive: Receive) -> None:
        self.backend, self.store = backend, backend.store
        self.caller, self.headers, self._receive = caller, headers, receive

    def header(self, name: str) -> str:
        return self.headers.get(name.encode(), b"").decode("latin-1").strip()

    async def content(self, limit_bytes: int = bodies.MAX_BODY_BYTES) -> bytes:
        return await bodies.read(self._receive, self.headers.get(b"content-length"), limit_bytes)

    def keyed(self, *key: object) -> "Call":
        """This call under an idempotency key of our own, for protocols that name a request in some other way."""
        digest = blake2b(_canonical(key), digest_size=16).hexdigest()
        return Call(self.backend, self.caller, {b"idempotency-key": digest.encode()}, self._receive)

    def receipt_id(self, for_tenant: bool = False) -> str:
        """Without a key from the caller it is random, so that we can still deliver the command twice without harm."""
        key = self.headers.get(b"idempotency-key")
        if key is None:
            return f"{_random.getrandbits(128):032x}"
        if not _KEY.fullmatch(key):
            raise InvalidInput("an Idempotency-Key is 1 to 128 visible ASCII characters")
        scope = f"{self.caller.tenant} {'' if for_tenant else self.caller.principal} "
        return blake2b(scope.encode() + key, digest_size=16).hexdigest()

    def receipt(self, command: str, *request: object, for_tenant: bool = False) -> Receipt:
        """`request` is all that makes this the same request as an earlier one."""
        receipt_id = self.receipt_id(for_tenant)
        fingerprint = blake2b(_canonical((receipt_id, command, request)), digest_size=8).digest()
        return Receipt(receipt_id, int.from_bytes(fingerprint, signed=True), command)

    async def earlier(self, receipt: Receipt) -> StoredReceipt | None:
        """What this key did before, if it has been used."""
        stored = await self.store.sessions.receipt(receipt.id)
        if stored and stored.fingerprint != receipt.fingerprint:
            raise Conflict("this Idempotency-Key was used for a different request")
        return stored

    async def replayed(self, receipt: Receipt) -> StoredReceipt:
        stored = await self.earlier(receipt)
        assert stored is not None
        return stored

    async def submit(
        self, session: int, command: Command, receipt: Receipt, *, watch: bool = False, as_owner: bool = True
    ) -> Done | StoredReceipt:
        """Have a Session commit a command, or find that it already has. Without `as_owner`, authorize it first."""
        principal = self.caller.principal if as_owner else ""
        reply = await self.backend.pool.submit(
            Submission(session, command, self.caller.tenant, principal, receipt, watch)
        )
        if isinstance(reply, Done):
            return reply
        if not isinstance(reply, Refused):
            return await self.replayed(receipt)
        # A replay is refused by the state that its first try made, and must be answered as that one was.
        if reply.code != "internal" and (stored := await self.earlier(receipt)):
            return stored
        raise REQUEST_ERRORS[reply.code](reply.message)

    async def session(self, session: str | int, *, or_admin: bool = False, erased: bool = False) -> SessionRow:
        """The caller's own Session. Anyone else's is as good as absent."""
        row = await self.store.sessions.row(ids.key_of("sess", session) if isinstance(session, str) else session)
        caller = self.caller
        if row is None or row.tenant != caller.tenant or (row.erased and not erased):
            raise NotFound(NO_SESSION)
        if row.principal != caller.principal and not (or_admin and caller.admin):
            raise NotFound(NO_SESSION)
        return row

    def require_admin(self) -> None:
        if not self.caller.admin:
            raise NotFound("there is no such route for this token: it needs an admin's")
