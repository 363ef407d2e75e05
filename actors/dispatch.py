"""A session actor's dealings with runners: handing out work, hearing of it, and recovering it when they are lost."""

import time
from collections import Counter
from collections.abc import Callable
from functools import partial

from agentruntime.actors import protocol
from agentruntime.actors.claims import Claims
from agentruntime.actors.config import ActorConfig, actor_name
from agentruntime.actors.histories import Retelling, abridge
from agentruntime.actors.link import Link
from agentruntime.actors.ray_calls import ask_named
from agentruntime.actors.resident import Answer, Draft, Resident
from agentruntime.kernel.commands import Again, Reply, Report, Started, Streamed, Submission
from agentruntime.kernel.jobs import NEVER_STARTED, WORKER_LOST, ModelWork
from agentruntime.kernel.runtime import ModelCall
from agentruntime.kernel.transition import Transition
from agentruntime.kernel.writer import in_flight
from agentruntime.store.batching import spawn
from agentruntime.store.leases import Worker

SHUN_SECONDS = 60
"""How long a runner that could not be reached gets no new work, if there is another."""


class _Runner:
    link: Link[protocol.Order, protocol.News]

    def __init__(self) -> None:
        self.attempts: dict[tuple[int, int], Resident] = {}


class Dispatch:
    def __init__(
        self,
        config: ActorConfig,
        claims: Claims,
        submit: Callable[[Submission, Answer], None],
        speak: Callable[[protocol.Spoke], None],
        on_runner_lost: Callable[[], None],
    ) -> None:
        self._config, self._claims = config, claims
        self._submit, self._speak, self._on_runner_lost = submit, speak, on_runner_lost
        self._runners: dict[int, _Runner] = {}
        self._own: list[int] = []
        self._shunned_until: dict[int, float] = {}
        self.backlog: Counter[str] = Counter()
        """How many Attempts are out, for each tenant."""
        self.whole_backlog = 0

    def hear_of(self, workers: list[Worker]) -> None:
        runners = [each for each in workers if each.role == "runner"]
        own, now = [each.id for each in runners if each.ready and each.pool == self._config.pool], time.monotonic()
        self._shunned_until = {worker: until for worker, until in self._shunned_until.items() if until > now}
        self._own = [worker for worker in own if worker not in self._shunned_until] or own
        for lapsed in self._runners.keys() - {each.id for each in runners}:
            self._runners[lapsed].link.close()

    def runner_for(self, session: int) -> int:
        """0 if there is none."""
        return self._own[session % len(self._own)] if self._own else 0

    def flush(self) -> None:
        for runner in self._runners.values():
            runner.link.flush_soon()

    def _runner(self, worker: int) -> _Runner:
        if worker not in self._runners:
            connect = partial(ask_named, actor_name("runner", worker), self._config.namespace, "exchange")
            runner = self._runners[worker] = _Runner()
            receive, lost = partial(self._receive, runner), partial(self._lose, worker)
            runner.link = Link(connect, protocol.decode_news, receive, lost)
        return self._runners[worker]

    def _track(self, resident: Resident, worker: int, operation: int, attempt: int, claimed: bool) -> _Runner:
        runner = self._runner(worker)
        runner.attempts[resident.key, attempt] = resident
        resident.attempts[attempt] = (worker, operation, claimed)
        self.backlog[resident.tenant] += 1
        self.whole_backlog += 1
        return runner

    def _untrack(self, resident: Resident, attempt: int) -> None:
        worker, _, _ = resident.attempts.pop(attempt)
        self.backlog[resident.tenant] -= 1
        self.whole_backlog -= 1
        if runner := self._runners.get(worker):
            runner.attempts.pop((resident.key, attempt), None)
        if resident.draft and resident.draft.attempt == attempt:
            resident.draft = None

    def release(self, resident: Resident, step: Transition) -> None:
        """Send out what a commit has made durable."""
        for job in step.jobs:
            order = protocol.Run(job)
            if isinstance(job.work, ModelWork) and (turn := step.session.turn):
                resident.draft = Draft(job.operation, job.attempt, turn.number, turn.reply_offset)
            if isinstance(job.work, Retelling):
                resident.shared = abridge(order, job.work, step.worker, resident.shared)
            self._track(resident, step.worker, job.operation, job.attempt, job.consequential).link.send(order)
        for worker, attempt in step.stops:
            self._runner(worker).link.send(protocol.Stop(resident.key, attempt))
            if attempt in resident.attempts and attempt not in step.voids:
                self._untrack(resident, attempt)

    def adopt(self, resident: Resident) -> None:
        """After a load, ask after each Attempt that this actor did not send. A slow one is not a dead one."""
        assert resident.session is not None
        wanted = in_flight(resident.session)
        for number in resident.attempts.keys() - {attempt.number for _, attempt in wanted}:
            self._abandon(resident, number)
        reported = {
            each.attempt for letter in resident.mailbox if isinstance(each := letter.submission.command, Report)
        }
        for operation, attempt in wanted:
            if attempt.number in resident.attempts or attempt.number in reported:
                continue
            record, turn = attempt.record, resident.session.turn
            claimed = record.contract.consequential and not record.reconciles
            runner = self._track(resident, record.worker, operation.number, attempt.number, claimed)
            runner.link.send(protocol.Adopt(resident.key, attempt.number))
            if isinstance(operation.act, ModelCall) and turn:
                durable = turn.offset - turn.reply_offset
                resident.draft = Draft(
                    operation.number, attempt.number, turn.number, turn.reply_offset, durable, durable
                )

    def _abandon(self, resident: Resident, attempt: int) -> None:
        self._runner(resident.attempts[attempt][0]).link.send(protocol.Stop(resident.key, attempt))
        self._untrack(resident, attempt)

    def forget(self, resident: Resident, stop: bool) -> None:
        """The Session is leaving this actor. Unless it is gone for good, its work goes on for the next writer."""
        for attempt in list(resident.attempts):
            self._abandon(resident, attempt) if stop else self._untrack(resident, attempt)
        if resident.shared and (runner := self._runners.get(resident.shared.worker)):
            runner.link.send(protocol.Leave(resident.key))

    def _receive(self, runner: _Runner, batch: list[protocol.News]) -> None:
        for session, news in batch:
            resident = runner.attempts.get((session, news.attempt))
            if resident is None:
                # A late Outcome, or another writer's. Since it goes unacknowledged, the runner posts it as mail.
                continue
            if isinstance(news, Report):
                self._untrack(resident, news.attempt)
                if news.outcome.disposition == "cancelled_definite":
                    resident.shared = None
                self._submit(Submission(session, news), partial(self._acknowledge, runner, session, news))
            elif isinstance(news, Streamed):
                if (draft := resident.draft) and draft.attempt == news.attempt:
                    offset = draft.turn_offset + draft.heard_bytes
                    if text := draft.hear(news):
                        self._speak(protocol.Spoke(session, draft.turn, draft.attempt, offset, text))
            elif isinstance(news, Started):
                self._submit(Submission(session, news), None)
            else:
                spawn(self._recover(resident, news.attempt))

    @staticmethod
    def _acknowledge(runner: _Runner, session: int, report: Report, reply: Reply) -> None:
        if not isinstance(reply, Again):
            runner.link.send_later(protocol.Acknowledge(session, report.attempt, report.outcome.disposition))

    def _lose(self, worker: int) -> None:
        runner = self._runners.pop(worker)
        self._own = [each for each in self._own if each != worker]
        self._shunned_until[worker] = time.monotonic() + SHUN_SECONDS
        self._on_runner_lost()
        for (_, attempt), resident in runner.attempts.items():
            spawn(self._recover(resident, attempt))

    async def _recover(self, resident: Resident, attempt: int) -> None:
        if attempt not in resident.attempts:
            return
        _, operation, claimed = resident.attempts[attempt]
        voided = claimed and await self._claims.void(resident.key, attempt)
        if attempt in resident.attempts:
            self._untrack(resident, attempt)
            report = Report(operation, attempt, NEVER_STARTED if voided else WORKER_LOST)
            self._submit(Submission(resident.key, report), None)
