"""Links that sign a browser in. A link may end up in a log, so its code is no token: it works once, and not for long.

A code is signed and not stored, so any API process can take it. Its receipt is what stops a second use.
"""

import hmac
import secrets

from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from agentruntime import extensions
from agentruntime.api.auth import ADMIN
from agentruntime.api.backend import LOCAL_TENANT, Backend
from agentruntime.api.call import Call
from agentruntime.api.routing import Routes, Sent, respond
from agentruntime.api.tokens import token_view
from agentruntime.errors import InvalidInput, Unauthorized
from agentruntime.kernel.commands import Receipt
from agentruntime.store.database import now_ms
from agentruntime.store.sessions import Duplicate

CODE_SECONDS = 15 * 60
TOKEN_SECONDS = 7 * 86400

routes = Routes()


def _signature(admin_token: str, claim: str) -> str:
    return hmac.digest(admin_token.encode(), f"sign-in {claim}".encode(), "sha256")[:16].hex()


def new_code(admin_token: str, lifetime_seconds: int = CODE_SECONDS) -> str:
    claim = f"{now_ms() // 1000 + lifetime_seconds:x}-{secrets.token_hex(4)}"
    return f"{claim}.{_signature(admin_token, claim)}"


@routes.add("POST", "/v1/admin/sign-in-codes", 201)
async def create_sign_in_code(call: Call) -> extensions.SignInCode:
    """For the link `/#code=CODE`. Within 15 minutes, one `POST /v1/sign-in` with it as the bearer gives a token."""
    if not call.caller.operator:
        raise InvalidInput("only the deployment's own admin token can make a sign-in link")
    return extensions.SignInCode(new_code(call.backend.config.admin_token))


class _Redeemer:
    def __init__(self, backend: Backend) -> None:
        self._admin_token, self._tokens = backend.config.admin_token, backend.store.tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await respond(scope, receive, send, self._redeem)

    async def _redeem(self, headers: dict[bytes, bytes]) -> Sent:
        claim, _, given = headers.get(b"authorization", b"").decode("latin-1").removeprefix("Bearer ").partition(".")
        signature = _signature(self._admin_token, claim)
        if not hmac.compare_digest(given.encode(), signature.encode()):
            raise Unauthorized("this link is incomplete, or is for another runtime")
        if int(claim.partition("-")[0], 16) * 1000 < now_ms():
            raise Unauthorized("this link has expired")
        # The developer, so that it shares the command line's Sessions, and an admin, so that it can settle.
        receipt = Receipt(signature, 0, "register_token")
        try:
            made = await self._tokens.create(LOCAL_TENANT, "developer", [ADMIN], TOKEN_SECONDS, receipt)
        except Duplicate:
            raise Unauthorized("this link has been used already") from None
        return Sent(201, token_view(*made))


def redeeming_route(backend: Backend) -> Route:
    return Route("/v1/sign-in", _Redeemer(backend), methods=["POST"], include_in_schema=False)
