"""Session actors, each an incarnation around one production Writer, and the unreliable way to them."""

from msgspec.structs import replace

from agentruntime.kernel import commands as c
from agentruntime.kernel.jobs import NEVER_STARTED, WORKER_LOST
from agentruntime.kernel.transition import NEVER
from agentruntime.kernel.writer import Writer, in_flight
from tests.simulator.cast import KEYS

LEASE_MS = 1000
RESEND_MS = 3000


class Actor:
    def __init__(self, world, key):
        self.world, self.clock, self.key = world, world.clock, key
        self.writer = Writer(key, world.revisions)
        self.alive, self.busy, self.frozen_until, self.alarm = True, False, 0, NEVER
        self.skew_ms = self.clock.between(-300, 0) if self.clock.fault(2) else 0

    def load(self):
        self.writer.load(*self.world.store.acquire(self.key))
        self.world.auditor.loaded(self.writer.session)
        for operation, attempt in in_flight(self.writer.session):
            self.clock.soon(self.adopt, operation.number, attempt)

    def adopt(self, operation, attempt):
        record = attempt.record
        if not self.alive or self.world.runners.adopt(record.worker, self, operation, attempt):
            return
        void = (
            record.contract.consequential and not record.reconciles and self.world.store.void(self.key, attempt.number)
        )
        report = c.Report(operation, attempt.number, NEVER_STARTED if void else WORKER_LOST)
        self.post(c.Submission(self.key, report), None)

    def post(self, submission, on_reply):
        self.writer.post(submission, on_reply)
        self.wake()

    def wake(self):
        if self.alive and not self.busy:
            self.busy = True
            self.clock.after(1, self.prepare)

    def interrupted(self, resume, *arguments):
        """A point at which the process may crash or freeze. Says whether it must stop here for now."""
        clock = self.clock
        if self.alive and clock.fault(0.5):
            if clock.chance(0.5):
                self.leave("crashes")
            else:
                self.frozen_until = clock.now + clock.between(100, 6000)
                clock.after(LEASE_MS, self.lose_lease)
        if self.alive and self.frozen_until > clock.now:
            clock.after(self.frozen_until - clock.now, resume, *arguments)
            return True
        return not self.alive

    def lose_lease(self):
        if self.frozen_until > self.clock.now:
            self.world.note(self.key, "is frozen, and replaced")
            self.world.hosts.stale[self.key] = self
            self.world.hosts.vacate(self)

    def leave(self, how):
        self.world.note(self.key, how)
        self.alive = False
        self.world.hosts.vacate(self)

    def prepare(self):
        if self.interrupted(self.prepare):
            return
        worker = 0 if self.clock.fault() else self.world.runners.current.number
        proposal = self.writer.prepare(self.clock.now + self.skew_ms, worker)
        if proposal.append:
            self.clock.soon(self.append, proposal)
        else:
            self.conclude(proposal, "committed")

    def append(self, proposal):
        """The statement reaches the database whatever has become of its sender."""
        verdict = "rejected" if self.clock.fault(0.3) else self.world.store.append(proposal.append)
        if verdict != "committed":
            self.world.note(self.key, "has a commit fail:", verdict)
        if self.world.hosts.actors.get(self.key) is not self:
            self.world.hosts.sweep(self.key)
        self.clock.after(1, self.conclude, proposal, "ambiguous" if self.clock.fault(0.5) else verdict)

    def conclude(self, proposal, verdict):
        if self.interrupted(self.conclude, proposal, verdict):
            return
        writer, world = self.writer, self.world
        if verdict == "committed":
            if proposal.append and self.clock.chance(0.1):
                world.store.save_checkpoint(writer.session)
            self.release(proposal.step, writer.confirm(proposal))
            return
        self.answer(writer.reject(proposal, verdict == "duplicate"))
        if world.hosts.actors.get(self.key) is self:
            self.load()
            self.clock.after(1, self.prepare)
        else:
            self.answer(writer.dismiss(c.Again("moved")))
            self.leave("finds that it was replaced")

    def release(self, step, replies):
        world = self.world
        for job in step.jobs:
            if self.clock.fault(0.3):
                self.leave("crashes while dispatching")
                return
            attempt = step.session.find(job.operation).attempts[-1]
            world.runners.dispatch(step.worker, self, job, attempt)
        for worker, attempt in step.stops:
            world.runners.stop(worker, self.key, attempt)
        for mail in step.mail:
            world.hosts.deliver(mail)
        self.answer(replies)
        self.rest()

    def answer(self, replies):
        for on_reply, reply in replies:
            if on_reply and not self.clock.fault():
                on_reply(reply)

    def rest(self):
        writer, clock, row = self.writer, self.clock, self.world.store.rows.get(self.key)
        self.busy = False
        if writer.mailbox or writer.starved:
            self.wake()
        elif clock.chance(0.15) and not writer.watchers and not in_flight(writer.session):
            if row and row.epoch == writer.epoch:
                row.epoch, row.due = row.epoch + 1, None if writer.due == NEVER else writer.due
            self.leave("parks")
        elif writer.due != self.alarm:
            self.alarm = writer.due
            clock.after(max(writer.due - self.skew_ms - clock.now, 0), self.ring, writer.due)

    def ring(self, due):
        if due == self.alarm:
            self.alarm = NEVER
            self.wake()


class Hosts:
    def __init__(self, world):
        self.world, self.clock = world, world.clock
        self.actors, self.stale = {}, {}

    def actor(self, key):
        if key not in self.actors:
            self.actors[key] = Actor(self.world, key)
            self.actors[key].load()
        return self.actors[key]

    def vacate(self, actor):
        if self.actors.get(actor.key) is actor:
            del self.actors[actor.key]
            self.clock.after(LEASE_MS, self.sweep, actor.key)

    def sweep(self, key):
        """Only what a commit stored brings back a Session that nobody is writing."""
        row = self.world.store.rows.get(key)
        if row and row.due is not None and key not in self.actors:
            if row.due <= self.clock.now:
                self.actor(key).wake()
            else:
                self.clock.after(row.due - self.clock.now, self.sweep, key)

    def send(self, submission, on_reply=None):
        """The message may be lost, late or repeated, or reach a writer that has been replaced."""
        clock = self.clock
        for _ in range(clock.pick((0, 2)) if clock.fault(2) else 1):
            clock.soon(self._arrive, submission, on_reply)

    def _arrive(self, submission, on_reply):
        stale = self.stale.get(submission.session)
        actor = stale if stale and stale.alive and self.clock.fault(4) else self.actor(submission.session)
        actor.post(submission, on_reply)

    def deliver(self, mail):
        command = mail.command
        if isinstance(command, c.Spawn):
            command = replace(command, revision=KEYS[command.agent])
        self.send(c.Submission(mail.session, command, mail=mail.id))

    def request(self, submission, on_answer, wanted=lambda: True):
        """Send until there is an answer."""
        answered = False

        def on_reply(reply):
            nonlocal answered
            if not answered and reply != c.Again("moved"):
                answered = True
                on_answer(reply)

        def attempt():
            if not answered and wanted():
                self.send(submission, on_reply)
                self.clock.after(RESEND_MS, attempt)

        attempt()
