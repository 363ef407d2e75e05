"""Decorators that turn one description of a route into a blocking method and an async one."""

from collections.abc import Callable, Coroutine
from functools import wraps
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from agentruntime.client.connections import AsyncConnection, Connection
from agentruntime.client.readers import Reader
from agentruntime.client.streams import AsyncStream, Stream
from agentruntime.client.wire import Steps

P = ParamSpec("P")
T = TypeVar("T")


class Blocking:
    _connection: Connection


class Awaiting:
    _connection: AsyncConnection


def _bind(client: object, blocking: Callable[..., Any], awaiting: Callable[..., Any], owner: type) -> Any:
    function = awaiting if issubclass(owner, Awaiting) else blocking
    return function if client is None else MethodType(function, client)


class route(Generic[P, T]):
    def __init__(self, steps: Callable[Concatenate[Any, P], Steps[T]]) -> None:
        @wraps(steps)
        def blocking(client: Blocking, /, *args: P.args, **kwargs: P.kwargs) -> T:
            return client._connection.run(steps(client, *args, **kwargs))

        @wraps(steps)
        async def awaiting(client: Awaiting, /, *args: P.args, **kwargs: P.kwargs) -> T:
            return await client._connection.run(steps(client, *args, **kwargs))

        self._forms = blocking, awaiting

    @overload
    def __get__(self, client: Blocking, owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, client: Awaiting, owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def __get__(self, client: None, owner: type) -> Callable[..., Any]: ...
    def __get__(self, client: object, owner: type) -> Any:
        return _bind(client, *self._forms, owner)


class streamed(Generic[P, T]):
    def __init__(self, reader: Callable[Concatenate[Any, P], Reader[T]]) -> None:
        @wraps(reader)
        def blocking(client: Blocking, /, *args: P.args, **kwargs: P.kwargs) -> Stream[T]:
            return Stream(client._connection, reader(client, *args, **kwargs))

        @wraps(reader)
        def awaiting(client: Awaiting, /, *args: P.args, **kwargs: P.kwargs) -> AsyncStream[T]:
            return AsyncStream(client._connection, reader(client, *args, **kwargs))

        self._forms = blocking, awaiting

    @overload
    def __get__(self, client: Blocking, owner: type) -> Callable[P, Stream[T]]: ...
    @overload
    def __get__(self, client: Awaiting, owner: type) -> Callable[P, AsyncStream[T]]: ...
    @overload
    def __get__(self, client: None, owner: type) -> Callable[..., Any]: ...
    def __get__(self, client: object, owner: type) -> Any:
        return _bind(client, *self._forms, owner)
