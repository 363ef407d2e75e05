"""Callers, approvers and admins. They learn what needs them from the stored matters alone."""

from agentruntime.contract import PolicyRule
from agentruntime.kernel import commands as c
from agentruntime.kernel.amounts import CUMULATIVE, Limits
from agentruntime.kernel.runtime import Subscription
from tests.simulator.cast import KEYS, NEWER_LEAD, TOOLS, some_limits


class People:
    def __init__(self, world):
        self.world, self.clock = world, world.clock
        self.requests = 0

    def ask(self, key, command, then=None):
        self.requests += 1
        receipt = c.Receipt(str(self.requests), 0, type(command).__name__)
        watch = isinstance(command, c.Admit) and self.clock.chance(0.3)
        submission = c.Submission(key, command, "tenant", "", receipt, watch)

        def on_answer(reply):
            self.world.note(key, "answers", command, "with", reply)
            self.world.auditor.answered(submission, reply)
            if then:
                then(key)

        self.world.hosts.request(submission, on_answer, self._patience())

    def _patience(self):
        until = self.clock.now + 20_000
        return lambda: self.clock.now < until

    def arrive(self, busy_ms):
        clock = self.clock
        for index in range(clock.pick((1, 1, 1, 2))):
            revision = KEYS[clock.pick(("lead", "lead", "flow"))]
            create = c.Create("tenant", "owner", revision, some_limits(clock), clock.chance(0.5))
            self.ask(index * 100 + clock.between(1, 96), create, self._admit)
        for _ in range(clock.between(1, 10)):
            clock.after(clock.between(0, clock.pick((busy_ms // 10, busy_ms))), self._meddle)

    def _admit(self, key):
        self.ask(key, c.Admit((f"input {self.requests}",)))

    def _meddle(self):
        clock, sessions = self.clock, list(self.world.auditor.sessions.values())
        if not sessions:
            return
        session, roll = clock.pick(sessions), clock.random()
        turns = [*([session.turn.number] if session.turn else []), *session.queue] or [2]
        if roll < 0.35:
            self._admit(session.root)
        elif roll < 0.6:
            self.ask(clock.pick((session.key, session.root)), c.CancelTurn(clock.pick(turns)))
        elif roll < 0.7:
            self.ask(session.key, c.Steer(turns[0], ("and another thing",)))
        elif roll < 0.9:
            decisions = ("allowed", "requires_approval", "denied")
            self.world.store.revise(
                clock.pick(tuple(KEYS)), [PolicyRule(name, clock.pick(decisions)) for name in TOOLS]
            )
            self.world.note("Policies", self.world.store.policies)
        else:
            rare = (c.Signal("go", "1"), c.Close(), c.CancelSession(), c.Fail(), c.Upgrade(NEWER_LEAD))
            self.ask(session.key, clock.pick(rare))

    def notify(self, matter):
        if self.clock.fault_rate and self.clock.chance(0.1):
            self.clock.after(self.clock.between(0, 12_000), self.attend, matter)
        if self.clock.chance(0.7):
            self.clock.after(self.clock.between(0, self.clock.pick((300, 4000))), self.attend, matter)

    def attend(self, matter):
        clock, key = self.clock, matter.session
        if matter.need == "approval":
            self.ask(key, c.Decide(matter.operation, matter.number, clock.chance(0.85), "approver"))
        elif matter.need == "stalled":
            self.ask(key, c.Wake(new_code=True))
        elif matter.need != "budget":
            happened = (key, matter.operation) in self.world.auditor.effects
            self.ask(key, c.Settle(matter.operation, happened != clock.chance(0.2), "settled", "admin"))
        elif clock.chance(0.25):
            self.ask(key, c.SettleUsage(0, 0, "admin"))
        else:
            limits = self.world.auditor.sessions[key].account.limits
            raised = {metric: value * 4 for metric in CUMULATIVE if (value := getattr(limits, metric))}
            self.ask(key, c.ChangeLimits(Limits(**raised), "admin", clock.chance(0.9)))

    def attend_to_everything(self):
        """Says whether there was anything to do."""
        before = self.requests
        for matter in list(self.world.store.matters.values()):
            self.attend(matter)
        for session in self.world.auditor.sessions.values():
            for operation in session.operations.values():
                if isinstance(operation.act, Subscription) and operation.result is None:
                    self.ask(session.key, c.Signal("go", "1"))
        return self.requests > before
