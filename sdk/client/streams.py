"""Closable iterators over a streamed response."""

from collections.abc import AsyncGenerator, Generator
from typing import Generic, Self, TypeVar

import httpx

from agentruntime.client.connections import AsyncConnection, Connection
from agentruntime.client.readers import Reader
from agentruntime.client.wire import whole_number

T = TypeVar("T")


class _Position(Generic[T]):
    media_type: str | None = None
    size_bytes: int | None = None

    def __init__(self, reader: Reader[T]) -> None:
        self._reader = reader
        self._opened = False

    @property
    def cursor(self) -> str | None:
        """Where a Session's stream continues: just after the last durable item that was read."""
        return self._reader.cursor

    def _start(self, headers: httpx.Headers) -> None:
        self._reader.start(headers)
        self.media_type, self.size_bytes = headers.get("Content-Type"), whole_number(headers, "Content-Length")


class Stream(_Position[T]):
    """Connects on entering `with` or at the first item. Closing it stops the watching, never the work."""

    def __init__(self, connection: Connection, reader: Reader[T]) -> None:
        super().__init__(reader)
        self._connection = connection
        self._items = self._read()

    def _read(self) -> Generator[T | None]:
        """Yields None once the response has begun, and then the items."""
        reader = self._reader
        if reader.done:
            return
        with self._connection.open(reader.call()) as (_, headers, body):
            self._start(headers)
            yield None
            for data in body:
                yield from reader.feed(data)
                if reader.done:
                    return
        self._connection.run(reader.finish())

    def __enter__(self) -> Self:
        if not self._opened:
            self._opened = True
            next(self._items, None)
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        self._opened = True
        while (item := next(self._items)) is None:
            pass
        return item

    def close(self) -> None:
        self._items.close()

    def resume(self) -> None:
        """Make the next read connect again, from `cursor`."""
        self.close()
        self._items, self._opened = self._read(), False


class AsyncStream(_Position[T]):
    """`Stream`, for `async with` and `async for`."""

    def __init__(self, connection: AsyncConnection, reader: Reader[T]) -> None:
        super().__init__(reader)
        self._connection = connection
        self._items = self._read()

    async def _read(self) -> AsyncGenerator[T | None]:
        reader = self._reader
        if reader.done:
            return
        async with self._connection.open(reader.call()) as (_, headers, body):
            self._start(headers)
            yield None
            async for data in body:
                for item in reader.feed(data):
                    yield item
                if reader.done:
                    return
        await self._connection.run(reader.finish())

    async def __aenter__(self) -> Self:
        if not self._opened:
            self._opened = True
            await anext(self._items, None)
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        self._opened = True
        while (item := await anext(self._items)) is None:
            pass
        return item

    async def aclose(self) -> None:
        await self._items.aclose()

    async def resume(self) -> None:
        await self.aclose()
        self._items, self._opened = self._read(), False
