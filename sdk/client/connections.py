"""The I/O of an exchange, blocking and async.

Requests go straight to the transport, so there is no layer that could redirect, retry or keep cookies.
"""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from contextlib import aclosing, asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from typing import TypeVar, cast

import httpx

from agentruntime.client.wire import Call, Endpoint, Exchange, Progress, Received, Steps

T = TypeVar("T")


@dataclass(frozen=True)
class Connection:
    endpoint: Endpoint
    transport: httpx.BaseTransport

    def run(self, steps: Steps[T]) -> T:
        with Progress(steps) as progress:
            call = progress.next()
            while call:
                with self.open(call) as (exchange, _, body):
                    received = self._read(exchange, body)
                call = progress.next(received)
        return cast(T, progress.result)

    @contextmanager
    def open(self, call: Call) -> Iterator[tuple[Exchange, httpx.Headers, Iterable[bytes]]]:
        """A successful response, with its body unread."""
        request = self.endpoint.request(call)
        with self.endpoint.translating(), closing(self.transport.handle_request(request)) as response:
            exchange = Exchange(call, request, response, self.endpoint.bounds)
            body = cast(Iterable[bytes], response.stream)
            if exchange.failed:
                self._read(exchange, body)
            yield exchange, response.headers, body

    @staticmethod
    def _read(exchange: Exchange, body: Iterable[bytes]) -> Received:
        exchange.expect_body()
        for data in body:
            exchange.add(data)
        return exchange.received()


@dataclass(frozen=True)
class AsyncConnection:
    endpoint: Endpoint
    transport: httpx.AsyncBaseTransport

    async def run(self, steps: Steps[T]) -> T:
        with Progress(steps) as progress:
            call = progress.next()
            while call:
                async with self.open(call) as (exchange, _, body):
                    received = await self._read(exchange, body)
                call = progress.next(received)
        return cast(T, progress.result)

    @asynccontextmanager
    async def open(self, call: Call) -> AsyncIterator[tuple[Exchange, httpx.Headers, AsyncIterable[bytes]]]:
        request = self.endpoint.request(call)
        with self.endpoint.translating():
            async with aclosing(await self.transport.handle_async_request(request)) as response:
                exchange = Exchange(call, request, response, self.endpoint.bounds)
                body = cast(AsyncIterable[bytes], response.stream)
                if exchange.failed:
                    await self._read(exchange, body)
                yield exchange, response.headers, body

    @staticmethod
    async def _read(exchange: Exchange, body: AsyncIterable[bytes]) -> Received:
        exchange.expect_body()
        async for data in body:
            exchange.add(data)
        return exchange.received()
