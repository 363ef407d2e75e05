"""Runners, which claim and do jobs, and the world outside that feels their effects."""

from dataclasses import dataclass, field

from agentruntime.kernel import commands as c
from agentruntime.kernel.ids import derived_key
from agentruntime.kernel.jobs import NEVER_STARTED, Job, ModelWork, ToolWork
from agentruntime.kernel.records import Outcome
from agentruntime.kernel.views import text_file
from tests.simulator import scripts
from tests.simulator.cast import HORIZON_MS


@dataclass(slots=True)
class Runner:
    number: int
    alive: bool = True
    reachable: bool = True
    """One that is cut off looks dead to recovery, but carries on."""
    runs: dict = field(default_factory=dict)


@dataclass(slots=True)
class Run:
    runner: Runner
    job: Job
    adopter: tuple
    stopped: bool = False
    ended: bool = False


class Runners:
    def __init__(self, world):
        self.world, self.clock = world, world.clock
        self.current = Runner(1)
        self.claimed, self.remembered = {}, {}

    def _run(self, worker, key, attempt):
        return self.current.runs.get((key, attempt)) if worker == self.current.number else None

    def adopt(self, worker, actor, operation, attempt):
        if run := self._run(worker, actor.key, attempt.number):
            run.adopter = actor.adopt, operation, attempt
        return bool(run)

    def stop(self, worker, key, attempt):
        if (run := self._run(worker, key, attempt)) and not self.clock.fault(2):
            run.stopped = True

    def dispatch(self, worker, actor, job, attempt):
        self.world.auditor.dispatched(job)
        adopter = actor.adopt, job.operation, attempt
        if self.clock.fault():
            # The call fails, which does not tell whether it arrived or still will.
            self.clock.soon(*adopter)
            if self.clock.chance(0.5):
                self.clock.after(self.clock.between(0, 3000), self._receive, self.current, worker, job, adopter)
        else:
            self.clock.soon(self._receive, self.current, worker, job, adopter)

    def _receive(self, runner, worker, job, adopter):
        if runner.number != worker or not runner.reachable:
            self.clock.soon(*adopter)
            return
        run = runner.runs[job.session, job.attempt] = Run(runner, job, adopter)
        if job.consequential:
            self.clock.soon(self._claim, run)
        else:
            self._start(run)

    def _survives(self, run):
        if self.clock.fault(1.5 if run.job.consequential else 0.3):
            self._lose(run.runner, alive=self.clock.chance(0.5))
        return run.runner.alive

    def _lose(self, runner, alive):
        if runner.reachable:
            runner.reachable, runner.alive = False, alive
            self.world.note("runner", runner.number, "is cut off" if runner.alive else "dies")
            self.current = Runner(runner.number + 1)
            for each in runner.runs.values():
                self.clock.soon(*each.adopter)

    def _claim(self, run):
        if not self._survives(run):
            return
        if run.stopped or not self.world.store.claim(run.job):
            self._report(run, NEVER_STARTED)
            return
        self.world.auditor.claimed(run.job)
        self.claimed[run.job.session, run.job.attempt] = run
        # A worker that stalls between its claim and its start is the hardest case, so it is a common one.
        stalls = self.clock.fault(4)
        if stalls and self.clock.chance(0.5):
            self._lose(run.runner, alive=True)
        self.clock.after(self.clock.between(0, 8000 if stalls else 20), self._start, run)

    def _start(self, run):
        job, work, clock = run.job, run.job.work, self.clock
        if not self._survives(run):
            return
        if job.consequential and (run.stopped or 0 < work.not_after <= clock.now or clock.fault()):
            self._report(run, NEVER_STARTED)
            return
        if clock.chance(0.2):
            self.world.hosts.send(c.Submission(job.session, c.Started(job.operation, job.attempt)))
        duration_ms = clock.between(1, 4000 if clock.chance(0.3) else 200)
        if isinstance(work, ToolWork) and work.contract.consequential and duration_ms > job.timeout_ms:
            # The deadline is reported, but the code carries on and may report too.
            timeout = Outcome("unknown", milliseconds=job.timeout_ms, evidence="it timed out", hint="retry")
            clock.after(job.timeout_ms, self.world.hosts.send, self._submission(job, timeout))
        if isinstance(work, ModelWork):
            clock.after(duration_ms, self._finish, run, scripts.model(self.world, job, duration_ms))
        elif not isinstance(work, ToolWork):
            clock.after(duration_ms // 10, self._finish, run, scripts.workflow(self.world, job))
        elif work.reconciles is not None:
            clock.after(duration_ms, self._finish, run, self._reconcile(job))
        elif work.contract.effect == "idempotent":
            clock.after(duration_ms, self._finish, run, self._deduplicated(job))
        elif job.consequential:
            clock.after(duration_ms, self._act, run)
        else:
            files = (text_file("a file"),) if clock.chance(0.1) else ()
            found = Outcome("succeeded", "é" * clock.pick((0, 5, 5, 400)), duration_ms, files=files)
            failures = Outcome("failed_definite", "no"), Outcome("unknown", evidence="it timed out", hint="retry")
            clock.after(duration_ms, self._finish, run, clock.pick(failures) if clock.chance(0.3) else found)

    def _effect(self, job):
        """Do it, or not, and tell the truth about that, or less."""
        clock = self.clock
        done = clock.chance(0.75)
        if done:
            self.world.auditor.effect(job)
            self.remembered[job.session, job.operation] = clock.now
        if clock.chance(0.25):
            return Outcome("unknown", milliseconds=50, evidence="it raised", ended=True)
        return Outcome("succeeded" if done else "failed_definite", "done" if done else "no", 50)

    def _deduplicated(self, job):
        if self.clock.now < self.remembered.get((job.session, job.operation), -HORIZON_MS) + HORIZON_MS:
            return Outcome("succeeded", "done", 5)
        return self._effect(job)

    def _act(self, run):
        if run.runner.alive:
            self._finish(run, self._effect(run.job))

    def _reconcile(self, job):
        runs = (self.claimed[job.session, attempt] for attempt in job.work.reconciles)
        ended = all(run.ended or not run.runner.alive for run in runs)
        if self.clock.chance(0.25):
            return Outcome("unknown", milliseconds=900, evidence="the reconciler raised")
        done = (job.session, job.operation) in self.remembered
        return Outcome("succeeded" if done else "failed_definite", "found" if done else "absent", 900, ended=ended)

    def _finish(self, run, outcome):
        if self._survives(run) and (run.job.consequential or not run.stopped):
            self._report(run, outcome)

    @staticmethod
    def _submission(job, outcome):
        return c.Submission(job.session, c.Report(job.operation, job.attempt, outcome))

    def _report(self, run, outcome):
        job, runner, world = run.job, run.runner, self.world
        run.ended = True
        submission = self._submission(job, outcome)

        def forget(reply):
            world.auditor.acknowledged(job)
            del runner.runs[job.session, job.attempt]

        if self.clock.fault():
            world.store.post(c.Mail(derived_key(job.session, job.attempt), job.session, submission.command))
        else:
            world.hosts.request(submission, forget, lambda: runner.alive)
