"""Where users' code runs: one event loop, with the app's lifespan entered once."""

import asyncio
import contextvars
import inspect
import logging
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from typing import Any, Protocol, TypeVar

from agentruntime.app import App
from agentruntime.parameters import parameters_of

Result = TypeVar("Result")
log = logging.getLogger(__name__)


def is_async(function: Callable[..., Any]) -> bool:
    candidates = (function, type(function).__call__)
    return any(inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each) for each in candidates)


def report(what: str, error: BaseException, where: str = "") -> str:
    """Log where users' code failed, and say so. The exception's text may hold secrets, so it is left out."""
    words = f"{what} raised {type(error).__name__}"
    log.error("%s%s\n%s", words, f" ({where})" if where else "", "".join(traceback.format_tb(error.__traceback__)[1:]))
    return words


def is_cancelling(error: BaseException) -> bool:
    """Whether this is our own cancellation. Any other exception from users' code, even SystemExit, is its failure."""
    task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError | GeneratorExit) and (task is None or task.cancelling() > 0)


class Place:
    """With a `thread`, plain functions and a plain lifespan all run on it, and can share what is bound to it."""

    def __init__(self, app: App, thread: Executor | None = None) -> None:
        self._app, self._thread = app, thread
        self._stack, self._lock = AsyncExitStack(), asyncio.Lock()
        self.entered = app.lifespan is None
        self.deps: Any = None

    async def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if inspect.iscoroutinefunction(function):
            return await function(*args, **kwargs)
        result = await asyncio.get_running_loop().run_in_executor(
            self._thread, partial(contextvars.copy_context().run, _plainly, function, args, kwargs)
        )
        return await result if inspect.isawaitable(result) else result

    async def enter(self) -> None:
        async with self._lock:
            if not self.entered:
                self.deps, self.entered = await self._enter(), True

    async def _enter(self) -> Any:
        lifespan = self._app.lifespan
        assert lifespan is not None
        arguments = [self._app] if parameters_of(lifespan) else []
        if inspect.isasyncgenfunction(lifespan):
            lifespan = asynccontextmanager(lifespan)
        elif inspect.isgeneratorfunction(lifespan):
            lifespan = contextmanager(lifespan)
        manager = lifespan(*arguments)
        if isinstance(manager, AbstractAsyncContextManager):
            return await self._stack.enter_async_context(manager)
        if self._thread is None:
            return self._stack.enter_context(manager)
        deps = await self.call(manager.__enter__)
        self._stack.push_async_callback(self.call, manager.__exit__, None, None, None)
        return deps

    async def close(self) -> None:
        await self._stack.aclose()

    def run(self, work: "Callable[[Place], Awaitable[Result]]") -> Awaitable[Result]:
        return work(self)


def _plainly(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        return function(*args, **kwargs)
    except StopIteration as error:  # A future cannot carry this one.
        raise RuntimeError from error


class Places(Protocol):
    """A way to reach a Place: the Place itself, or one on another thread."""

    def run(self, work: Callable[[Place], Awaitable[Result]]) -> Awaitable[Result]: ...
