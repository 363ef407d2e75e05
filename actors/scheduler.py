"""Which work may run now: bounded overall, for each tenant and for each resource, and fair when it must queue."""

from collections import Counter, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

STARTS_AT_ONCE = 32


@dataclass(frozen=True, kw_only=True)
class Bounds:
    """The scheduler's, for each runner."""

    running: int = 8192
    running_for_tenant: int = 4096
    running_for_model: int = 6144
    """Between the two above, so that no tenant fills a model and no model fills a runner."""
    processes_for_each_core: int = 8
    backlog: int = 100_000
    """Jobs that one session actor may have handed out before it refuses new Inputs."""
    backlog_for_tenant: int = 20_000


class Schedulable(Protocol):
    tenant: str
    session: int
    resource: str


Work = TypeVar("Work", bound=Schedulable)
Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class _Resource(Generic[Work]):
    def __init__(self, bound: int, bound_for_tenant: int) -> None:
        self.bound, self.bound_for_tenant = bound, bound_for_tenant
        self.running, self.paused = 0, False
        self.tenants: Counter[str] = Counter()
        self.waiting: dict[str, dict[int, deque[Work]]] = {}


def _to_back(order: dict[Key, Value], key: Key) -> None:
    """Whoever has just been served goes to the back of the line, or leaves it if they want nothing more."""
    if value := order.pop(key):
        order[key] = value


class Scheduler(Generic[Work]):
    """Takes turns among resources, within each among tenants, and within each among Sessions. It does no I/O.

    Queued work starts a little at a time, and the rest `later`. Thousands of starts at once would hold the event loop,
    end together, and start the next thousands together.
    """

    def __init__(
        self, bounds: Bounds, start: Callable[[Work], None], later: Callable[[Callable[[], None]], object]
    ) -> None:
        self._bound, self._bound_for_tenant = bounds.running, bounds.running_for_tenant
        self._start, self._later, self._starts = start, later, 0
        self._resources: dict[str, _Resource[Work]] = {}
        self._tenants: Counter[str] = Counter()
        self.running = self.queued = 0

    def define(self, resource: str, bound: int, bound_for_tenant: int) -> None:
        if resource not in self._resources:
            self._resources[resource] = _Resource(bound, bound_for_tenant)

    def submit(self, work: Work) -> None:
        resource = self._resources[work.resource]
        if work.tenant not in resource.waiting and self._has_room(resource) and self._may_run(resource, work.tenant):
            self._run(resource, work)
        else:
            resource.waiting.setdefault(work.tenant, {}).setdefault(work.session, deque()).append(work)
            self.queued += 1

    def withdraw(self, work: Work) -> None:
        """Take back work that has not started."""
        waiting = self._resources[work.resource].waiting
        waiting[work.tenant][work.session].remove(work)
        self.queued -= 1
        _to_back(waiting[work.tenant], work.session)
        _to_back(waiting, work.tenant)

    def finish(self, work: Work) -> None:
        resource = self._resources[work.resource]
        self.running -= 1
        resource.running -= 1
        resource.tenants[work.tenant] -= 1
        self._tenants[work.tenant] -= 1
        if self.queued:
            self._serve()

    def pause(self, resource: str, paused: bool) -> None:
        if resource in self._resources:
            self._resources[resource].paused = paused
            self._serve()

    def _has_room(self, resource: _Resource[Work]) -> bool:
        return self.running < self._bound and resource.running < resource.bound and not resource.paused

    def _may_run(self, resource: _Resource[Work], tenant: str) -> bool:
        return self._tenants[tenant] < self._bound_for_tenant and resource.tenants[tenant] < resource.bound_for_tenant

    def _run(self, resource: _Resource[Work], work: Work) -> None:
        self.running += 1
        resource.running += 1
        resource.tenants[work.tenant] += 1
        self._tenants[work.tenant] += 1
        self._start(work)

    def _serve(self) -> None:
        while self._starts < STARTS_AT_ONCE and (turn := self._next()):
            if not self._starts:
                self._later(self._serve_more)
            self._starts += 1
            name, resource, tenant = turn
            sessions = resource.waiting[tenant]
            session = next(iter(sessions))
            work = sessions[session].popleft()
            _to_back(sessions, session)
            _to_back(resource.waiting, tenant)
            _to_back(self._resources, name)
            self.queued -= 1
            self._run(resource, work)

    def _serve_more(self) -> None:
        self._starts = 0
        self._serve()

    def _next(self) -> tuple[str, _Resource[Work], str] | None:
        for name, resource in self._resources.items():
            if resource.waiting and self._has_room(resource):
                for tenant in resource.waiting:
                    if self._may_run(resource, tenant):
                        return name, resource, tenant
        return None
