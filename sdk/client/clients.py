"""The two clients: the shared routes, joined to a blocking or an async transport."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Generic, Self, TypeVar

import httpx

from agentruntime.client.admin import AdminRoutes
from agentruntime.client.binding import Awaiting, Blocking
from agentruntime.client.connections import AsyncConnection, Connection
from agentruntime.client.environment import locate, transport_options
from agentruntime.client.routes import SessionRoutes
from agentruntime.client.wire import Bounds, Endpoint, new_request_id

Transport = TypeVar("Transport")


class _Routes(SessionRoutes, AdminRoutes, ABC, Generic[Transport]):
    def __init__(
        self, *, base_url: str, transport: Transport, token: str, request_ids: Callable[[], str], bounds: Bounds
    ) -> None:
        """Takes nothing from the environment. Closing the client closes `transport`."""
        endpoint = Endpoint(base_url, token, request_ids, bounds)
        self.base_url, self.bounds = endpoint.base_url, bounds
        self._connect(endpoint, transport)

    @classmethod
    def from_env(
        cls,
        *,
        admin: bool = False,
        url: str | None = None,
        token: str | None = None,
        data_dir: str | Path | None = None,
        transport: Transport | None = None,
        bounds: Bounds | None = None,
    ) -> Self:
        """Fill in whatever is not given from `AGENT_RUNTIME_...` variables, and then from the data folder."""
        url, token = locate(url, token, data_dir, admin)
        return cls(
            base_url=url,
            transport=transport or cls._default_transport(url),
            token=token,
            request_ids=new_request_id,
            bounds=bounds or Bounds(),
        )

    @abstractmethod
    def _connect(self, endpoint: Endpoint, transport: Transport) -> None: ...

    @staticmethod
    @abstractmethod
    def _default_transport(url: str) -> Transport: ...


class Client(_Routes[httpx.BaseTransport], Blocking):
    """A blocking client, which threads may share. It never retries and never follows a redirect."""

    def _connect(self, endpoint: Endpoint, transport: httpx.BaseTransport) -> None:
        self._connection = Connection(endpoint, transport)

    @staticmethod
    def _default_transport(url: str) -> httpx.BaseTransport:
        return httpx.HTTPTransport(**transport_options(url))

    def close(self) -> None:
        self._connection.transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class AsyncClient(_Routes[httpx.AsyncBaseTransport], Awaiting):
    """`Client`, with methods to await."""

    def _connect(self, endpoint: Endpoint, transport: httpx.AsyncBaseTransport) -> None:
        self._connection = AsyncConnection(endpoint, transport)

    @staticmethod
    def _default_transport(url: str) -> httpx.AsyncBaseTransport:
        return httpx.AsyncHTTPTransport(**transport_options(url))

    async def aclose(self) -> None:
        await self._connection.transport.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()
