"""Event loops for users' async code, each on a thread of its own.

A tool that blocks its loop then holds up neither the runner's lease nor its model calls. Work that has not started
there moves to another lane.
"""

import asyncio
import logging
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import uvloop

from agentruntime.app import App
from agentruntime.executors.place import Place

MAX_LANES = 16
BLOCKED_AFTER_CHECKS = 3

Result = TypeVar("Result")
log = logging.getLogger(__name__)


class _Inbox:
    """Runs callbacks on another thread's loop, waking it once for all that one pass of the sender's loop adds."""

    def __init__(self, sender: asyncio.AbstractEventLoop, receiver: asyncio.AbstractEventLoop) -> None:
        self._sender, self._receiver = sender, receiver
        self._calls: deque[tuple[Callable[[Any], None], Any]] = deque()
        self._waking = False

    def put(self, callback: Callable[[Any], None], argument: Any) -> None:
        self._calls.append((callback, argument))
        if not self._waking:
            self._waking = True
            self._sender.call_soon(self._wake)

    def _wake(self) -> None:
        self._waking = False
        self._receiver.call_soon_threadsafe(self._drain)

    def _drain(self) -> None:
        while self._calls:
            callback, argument = self._calls.popleft()
            callback(argument)


class _Errand(asyncio.Future[Any]):
    """The runner's handle on work in a lane. Cancelling it asks the work to stop, and it ends as the work does."""

    work: Callable[[Place], Awaitable[Any]]
    lane: "_Lane"
    task: asyncio.Task[None] | None = None

    def cancel(self, msg: Any | None = None) -> bool:
        if self.done() or self.lane.unstarted.pop(self, False):
            return super().cancel(msg)
        self.lane.inbox.put(_cancel, self)
        return True


def _cancel(errand: _Errand) -> None:
    if errand.task:
        errand.task.cancel()


def _deliver(ending: tuple[_Errand, Any, BaseException | None]) -> None:
    errand, result, error = ending
    if isinstance(error, asyncio.CancelledError):
        asyncio.Future.cancel(errand)
    elif error:
        errand.set_exception(error)
    else:
        errand.set_result(result)


class _Lane:
    def __init__(self, app: App) -> None:
        home, self.loop = asyncio.get_running_loop(), uvloop.new_event_loop()
        self.place = Place(app)
        self.inbox, self._results = _Inbox(home, self.loop), _Inbox(self.loop, home)
        # Whichever thread pops an errand from here has it.
        self.unstarted: dict[_Errand, bool] = {}
        self._tasks: dict[_Errand, asyncio.Task[None]] = {}
        self.missed_checks = 0
        threading.Thread(target=self._run, name="lane", daemon=True).start()

    def _run(self) -> None:
        while True:
            try:
                self.loop.run_forever()
            except (SystemExit, KeyboardInterrupt):
                log.error("a task that a tool left running tried to end the process")

    def add(self, errand: _Errand) -> None:
        errand.lane, self.unstarted[errand] = self, True
        self.inbox.put(self._begin, errand)

    def _begin(self, errand: _Errand) -> None:
        self._tasks[errand] = self.loop.create_task(self._do(errand))

    async def _do(self, errand: _Errand) -> None:
        try:
            if self.unstarted.pop(errand, None):
                errand.task = self._tasks[errand]
                self._results.put(_deliver, (errand, await errand.work(self.place), None))
        except (Exception, asyncio.CancelledError) as error:
            self._results.put(_deliver, (errand, None, error))
        finally:
            del self._tasks[errand]

    def answer_check(self, _: None) -> None:
        self.missed_checks = 0

    @property
    def blocked(self) -> bool:
        return self.missed_checks >= BLOCKED_AFTER_CHECKS


class Lanes:
    def __init__(self, app: App) -> None:
        self._app, self._home = app, asyncio.get_running_loop()
        self._lanes = [_Lane(app)]
        self._current = self._lanes[0]

    def run(self, work: Callable[[Place], Awaitable[Result]]) -> Awaitable[Result]:
        errand = _Errand(loop=self._home)
        errand.work = work
        self._current.add(errand)
        return errand

    def check(self) -> None:
        """Call this a few times a second while there is work."""
        for lane in self._lanes:
            if lane.place.entered:
                if not lane.missed_checks:
                    lane.inbox.put(lane.answer_check, None)
                lane.missed_checks += 1
        stuck = self._current
        free = next((lane for lane in self._lanes if not lane.blocked), None)
        if free is None and len(self._lanes) < MAX_LANES:
            log.warning("async code is blocking its event loop: make a tool that blocks a plain def")
            self._lanes.append(free := _Lane(self._app))
        self._current = free or stuck
        if stuck.blocked and free:
            for errand in list(stuck.unstarted):
                if stuck.unstarted.pop(errand, None):
                    free.add(errand)

    async def close(self) -> None:
        for lane in self._lanes:
            if not lane.blocked:
                await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(lane.place.close(), lane.loop))
