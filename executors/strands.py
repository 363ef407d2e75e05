"""A scheduler for a workflow's coroutines, in which the order of events depends on nothing but the order of wakings."""

import asyncio
import inspect
from collections import deque
from collections.abc import Awaitable, Coroutine, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from agentruntime.errors import WorkflowError

Strand = Coroutine[Any, Any, Any]
FOREIGN = (
    "the workflow used asyncio or awaited something other than ctx, which could not be replayed: "
    "use ctx.sleep and ctx.gather, and put I/O in a tool"
)
MAX_REFUSALS = 1000


@contextmanager
def running_loop(loop: Any) -> Iterator[None]:
    """Have `asyncio.get_running_loop` give this, or fail if it is None."""
    real = asyncio._get_running_loop()
    asyncio._set_running_loop(loop)
    try:
        yield
    finally:
        asyncio._set_running_loop(real)


class _Park:
    def __await__(self) -> Generator["_Park", Any, Any]:
        return (yield self)


_PARK = _Park()


class _NoLoop:
    """Stands in for the event loop, so that a workflow can leave no task or timer on the real one."""

    def __init__(self, strands: "Strands") -> None:
        self._strands = strands

    def __getattr__(self, name: str) -> NoReturn:
        self._strands.halt(WorkflowError(FOREIGN))


class Strands:
    """A suspension is a `yield` and never an exception, so no `except` clause in users' code can see one."""

    current: Strand

    def __init__(self) -> None:
        self.ready: deque[tuple[Strand, Any]] = deque()
        self.failure: BaseException | None = None
        """Once this is set, no strand takes another step."""
        self._live: dict[Strand, None] = {}
        self._refusals = 0

    def spawn(self, strand: Strand) -> None:
        self._live[strand] = None
        self.ready.append((strand, None))

    def wake(self, strand: Strand, value: Any = None) -> None:
        self.ready.append((strand, value))

    def halt(self, failure: BaseException) -> NoReturn:
        """Fail, whatever the code catches."""
        self.failure = self.failure or failure
        raise GeneratorExit

    async def park(self) -> Any:
        """Suspend the current strand until it is woken."""
        # Code that catches everything in a loop would never return to us if it were refused for ever.
        if self.failure and self._refusals < MAX_REFUSALS:
            self._refusals += 1
            raise GeneratorExit
        return await _PARK

    async def pause(self) -> None:
        """The strand goes to the front, so that adding a pause to a program does not reorder its steps."""
        self.ready.appendleft((self.current, None))
        await self.park()

    def isolated(self) -> Any:
        """Call `tick` only within this."""
        return running_loop(_NoLoop(self))

    def tick(self) -> None:
        """Run the first ready strand up to its next await."""
        self.current, value = self.ready.popleft()
        try:
            if self.current.send(value) is not _PARK:
                self.failure = self.failure or WorkflowError(FOREIGN)
        except StopIteration:
            del self._live[self.current]
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            self.failure = self.failure or error

    async def gather(self, branches: Sequence[Awaitable[Any]], limit: int, return_exceptions: bool) -> list[Any]:
        results: list[Any] = [None] * len(branches)
        failures: list[Exception] = []
        waiting, parent, working = deque(enumerate(branches)), self.current, min(limit, len(branches))

        async def work() -> None:
            nonlocal working
            while waiting and not failures and not self.failure:
                index, branch = waiting.popleft()
                try:
                    results[index] = await branch
                except Exception as error:
                    results[index] = error
                    if not return_exceptions:
                        failures.append(error)
            working -= 1
            if not working:
                self.wake(parent)

        try:
            for _ in range(working):
                self.spawn(work())
            if working:
                await self.park()
        finally:
            for _, branch in waiting:
                if inspect.iscoroutine(branch):
                    branch.close()
        if failures:
            raise failures[0]
        return results

    def close(self) -> None:
        """Let go of the coroutines. Python runs their `finally` blocks, but each await in those is refused."""
        self.failure = self.failure or GeneratorExit()
        with self.isolated():
            while self._live:
                self.current, _ = self._live.popitem()
                with suppress(BaseException):
                    self.current.close()
        self.ready.clear()
