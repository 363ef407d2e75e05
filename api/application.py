"""The FastAPI application."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi.responses import JSONResponse, Response
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from agentruntime.api import (
    ag_ui,
    agents,
    approvals,
    artifacts,
    budgets,
    events,
    openai_chat,
    operations,
    pages,
    policies,
    sessions,
    sign_in,
    tokens,
    transcript,
    turns,
    workflows,
)
from agentruntime.api.auth import Authenticator
from agentruntime.api.backend import Backend
from agentruntime.api.openapi import Describer
from agentruntime.api.routing import Route, no_route
from agentruntime.extensions import NEEDS_HEADER

# Routes are tried in order, so the busiest come first.
MODULES = (
    turns,
    sessions,
    events,
    transcript,
    artifacts,
    approvals,
    operations,
    budgets,
    agents,
    policies,
    tokens,
    sign_in,
    workflows,
    openai_chat,
    ag_ui,
)


class _Application(FastAPI):
    """The API's routes deal with their own errors and limits, so they skip FastAPI's middleware for those."""

    api: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self.api if scope.get("path", "").startswith("/v1/") else super().__call__)(scope, receive, send)


def build(backend: Backend, is_ready: Callable[[], bool]) -> FastAPI:
    app = _Application(
        title="agentruntime", version=version("agentruntime"), redirect_slashes=False, docs_url=None, redoc_url=None
    )
    authenticator, describer = Authenticator(backend.config, backend.store.tokens), Describer()
    endpoints = [endpoint for module in MODULES for endpoint in module.routes]
    app.router.routes[:0] = [Route(each, backend, authenticator, **describer.describe(each)) for each in endpoints]
    app.router.routes += [sign_in.redeeming_route(backend), *pages.routes()]
    app.router.default = no_route

    @app.get("/healthz", tags=["health"])
    async def healthz() -> dict[str, str]:
        """The process is up."""
        return {"status": "ok"}

    @app.get("/readyz", tags=["health"], responses={503: {"description": "Not now"}})
    async def readyz() -> Response:
        """A Turn can run."""
        return JSONResponse({"status": "ready"}) if is_ready() else JSONResponse({"status": "not ready"}, 503)

    generate = app.openapi

    def openapi() -> dict[str, Any]:
        document = generate()
        bearer = {"bearerAuth": {"type": "http", "scheme": "bearer"}}
        document["components"] = {"schemas": describer.schemas, "securitySchemes": bearer}
        return document

    app.openapi = openapi  # type: ignore[method-assign]
    app.api = app.router.app
    if origins := backend.config.cors_origins:
        exposed = ["X-Request-ID", "Retry-After", "Digest", NEEDS_HEADER, openai_chat.SESSION_HEADER, "X-Should-Retry"]
        app.api = CORSMiddleware(
            app.api, allow_origins=origins, allow_methods=["*"], allow_headers=["*"], expose_headers=exposed
        )
    return app
