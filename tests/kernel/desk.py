"""One Session's production Writer with every commit confirmed, and each commit shown as a line to read."""

from msgspec.structs import replace

from agentruntime.contract import PolicyRule
from agentruntime.kernel import commands as c
from agentruntime.kernel import records as r
from agentruntime.kernel.amounts import UNLIMITED
from agentruntime.kernel.definitions import (
    ApprovalSpec,
    Authority,
    Contract,
    Definition,
    ModelSpec,
    Revision,
    Rules,
    ToolSpec,
)
from agentruntime.kernel.fold import fold
from agentruntime.kernel.jobs import ToolWork
from agentruntime.kernel.state import Session
from agentruntime.kernel.writer import Writer
from agentruntime.messages import Call

HOUR_MS = 3_600_000
TOOLS = {
    tool.name: tool
    for tool in (
        ToolSpec("look", "", "{}", Contract("none", 2), 1000),
        ToolSpec("pay", "", "{}", Contract("once"), 1000, ApprovalSpec(expires_ms=HOUR_MS)),
        ToolSpec("wire", "", "{}", Contract("once"), 1000, ApprovalSpec(maximum_uses=3)),
        ToolSpec("put", "", "{}", Contract("idempotent", 2, HOUR_MS), 1000),
        ToolSpec("ship", "", "{}", Contract("reconcilable", 2), 1000),
        ToolSpec("helper", "", "{}", Contract("none"), agent="agent"),
    )
}
MODEL = ModelSpec("model", Contract("none", 3), 1000, 100_000)
AGENT = Definition("agent", "agent", "model", "", 100 * HOUR_MS, TOOLS, MODEL)
DONE = r.Outcome("succeeded", "done", 10)
FAILED = r.Outcome("failed_definite", "it did not happen", 10)

_DETAILS = {r.OutcomeRecorded: lambda record: record.outcome.disposition}
_DETAILS[r.AttemptRecorded] = lambda record: "reconcile" if record.reconciles else "attempt"
_PLUMBING = (r.Suspended, r.Proposed, r.Authorized, r.Chunked, r.ParentTold)


def _word(record):
    if isinstance(record, r.Visible):
        return record.kind
    return _DETAILS[type(record)](record) if type(record) in _DETAILS else type(record).__name__.lower()


def _job_word(job):
    return f"run({job.work.call.name})" if isinstance(job.work, ToolWork) else f"run({type(job.work).__name__})"


def call(name, arguments='{"input":"a"}', needs_approval=False):
    return Call("", name, arguments, needs_approval=needs_approval)


def policy(name="agent", revision=1, **decisions):
    rules = [PolicyRule(tool, decision) for tool, decision in decisions.items()]
    return Authority({name: Rules.of(name, revision, rules)}, revision)


class Desk:
    """Each method gives its commit's records, then `->` and its actions. `jobs` and `mail` gather every action."""

    def __init__(self, budget=UNLIMITED, spawn=None, **changes):
        self.revisions = {1: Revision(1, 1, 1, "tenant", 0, replace(AGENT, **changes))}
        self.key = spawn.session if spawn else 7
        self.now, self.worker, self.commits, self.jobs, self.mail = 1000, 1, [], [], []
        self.writer = Writer(self.key, self.revisions)
        self.restart()
        self.do(replace(spawn.command, revision=1) if spawn else c.Create("tenant", "owner", 1, budget))
        self.wait(0)

    @property
    def session(self):
        return self.writer.session

    def restart(self, authority=None):
        self.writer.load(self.folded(), self.writer.epoch + 1, authority or Authority())

    def folded(self):
        return fold(Session(self.key), map(r.decode_commit, self.commits))

    def do(self, *commands):
        for command in commands:
            self.writer.post(c.Submission(self.key, command), None)
        proposal = self.writer.prepare(self.now, self.worker)
        self.step, self.append = proposal.step, proposal.append
        if self.step.records:
            self.commits.append(self.append.body)
        replies = [reply for _, reply in self.writer.confirm(proposal)]
        self.reply = replies[-1] if replies else None
        assert self.session == self.folded()
        self.jobs += self.step.jobs
        self.mail += self.step.mail
        words = [_word(record) for record in self.step.records if not isinstance(record, _PLUMBING)]
        words += [f"refused({reply.code})" for reply in replies if isinstance(reply, c.Refused)]
        actions = [_job_word(job) for job in self.step.jobs] + ["void"] * len(self.step.voids)
        actions += ["stop"] * len(self.step.stops) + [f"mail({type(m.command).__name__})" for m in self.step.mail]
        return " ".join(words + (["->", *actions] if actions else []))

    def wait(self, milliseconds):
        self.now += milliseconds
        return self.do()

    def admit(self, text="hello"):
        return self.do(c.Admit((text,)))

    def cancel(self):
        return self.do(c.CancelTurn(self.session.turn.number))

    def report(self, outcome, job=None):
        job = job or self.jobs[-1]
        return self.do(c.Report(job.operation, job.attempt, outcome))

    def says(self, text="", *calls, usage=(10, 5)):
        """The model's reply to the latest job."""
        calls = tuple(replace(each, id=f"{self.jobs[-1].attempt}.{index}") for index, each in enumerate(calls))
        return self.report(r.Outcome("succeeded", text, 10, calls, *usage))

    def calls(self, *calls):
        """Start a Turn whose model makes these calls."""
        self.admit()
        return self.says("", *calls)

    def decisions(self, approved=True):
        waiting = [each for each in self.session.operations.values() if each.awaits_approval]
        return [c.Decide(each.number, each.approval.number, approved, "boss") for each in waiting]

    def approve(self):
        return self.do(*self.decisions())

    def settle(self, job, succeeded=True):
        return self.do(c.Settle(job.operation, succeeded, "settled", "admin"))

    def results(self):
        return [message.text for message in self.session.history if message.role == "tool"]
