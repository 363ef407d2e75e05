"""The safety properties. The auditor reads what is committed and watches the outside world, and trusts no writer."""

from collections import Counter, defaultdict

from agentruntime.kernel import commands as c
from agentruntime.kernel import fold
from agentruntime.kernel import records as r
from agentruntime.kernel.amounts import CUMULATIVE, NOTHING, Limits
from agentruntime.kernel.runtime import ModelCall, Slice, ToolUse
from agentruntime.kernel.state import Session
from tests.simulator.clock import require


def check_history(messages):
    """As a strict provider does: each call is followed at once by exactly one result."""
    require(messages[0].role == "user", "a history does not begin with the user")
    unanswered = []
    for message in messages:
        if message.role == "tool":
            require(message.call_id in unanswered, "a history has a result without its call, or twice")
            unanswered.remove(message.call_id)
        else:
            require(not unanswered, "a history has a call without its result")
            unanswered = [call.id for call in message.calls]
    require(not unanswered, "a history ends with a call that has no result")


class Stream:
    def __init__(self):
        self.chunks, self.text, self.replies = 0, b"", ""


class Auditor:
    def __init__(self, world):
        self.world = world
        self.sessions, self.events = {}, Counter()
        # These are keyed by Session and record number, and forget nothing.
        self.operations, self.attempts, self.turns, self.approvals, self.findings = {}, {}, {}, {}, {}
        self.effects, self.consumed, self.reported, self.dispatches, self.inputs = set(), set(), set(), set(), set()
        self.grant_uses, self.streams = defaultdict(set), defaultdict(Stream)
        self.tokens_billed, self.tokens_forgiven = Counter(), Counter()
        self.reply = ""
        self.before = {
            r.InputAdmitted: self._admitted,
            r.TurnEnded: self._turn_ended,
            r.Consumed: self._consumed,
            r.AttemptRecorded: self._attempt_recorded,
            r.OutcomeRecorded: self._outcome_recorded,
            r.ApprovalResolved: self._approval_resolved,
            r.Chunked: self._chunked,
            r.TextReset: self._text_reset,
            r.UsageSettled: self._usage_settled,
        }

    # The log

    def commit(self, append):
        key, commit = append.session.key, r.decode_commit(append.body)
        session = self.sessions.get(key) or self.sessions.setdefault(key, Session(key))
        require(commit.after == session.head, "a head has two successors")
        require(commit.events == self.events[key], "the event sequence has a hole")
        require(commit.at >= session.updated_at, "a Session's time ran backwards")
        session.updated_at = commit.at
        for record in commit.records:
            if self.world.trace:
                self.world.note(key, session.head + 1, record)
            if check := self.before.get(type(record)):
                check(session, record)
            fold.apply(session, record)
            if isinstance(record, r.Visible):
                self.events[key] += 1
            elif isinstance(record, r.Proposed):
                self.operations[key, session.head] = session.operations[session.head]
        require(session == append.session, "the writer's state is not the fold of the log")
        self._check_account(session)
        for grant in session.grants.values():
            require(grant.uses >= len(self.grant_uses[key, grant.approval]), "a grant has regained a use")

    def loaded(self, session):
        require(session == self.sessions.get(session.key, Session(session.key)), "a checkpoint and its tail differ")

    def _admitted(self, session, record):
        identity = session.key, record.parts
        require(identity not in self.inputs, "an Input was admitted twice")
        self.inputs.add(identity)
        self.turns[session.key, session.head + 1] = None

    def _turn_ended(self, session, record):
        turn, summary = (session.key, record.turn), record.summary
        require(self.turns[turn] is None, "a Turn ended twice")
        self.turns[turn] = summary
        stream = self.streams[turn]
        text = stream.text.decode()
        if session.workflow:
            require(summary.state != "succeeded" or text.endswith(stream.replies), "a stream lacks the result")
            return
        require(text.replace("\n\n", "") == stream.replies, "a stream's chunks do not join up to the replies")
        if session.history and session.turn and session.turn.number == record.turn:
            check_history(session.history)

    def _consumed(self, session, record):
        for number in record.operations:
            require((session.key, number) not in self.consumed, "a result was consumed twice")
            self.consumed.add((session.key, number))

    def _approval_resolved(self, session, record):
        operation = session.operations[record.operation]
        approval = operation.approval
        require((session.key, approval.number) not in self.approvals, "an Approval was decided twice")
        require(not record.by or session.updated_at < approval.request.expires_at, "an Approval was decided late")
        self.approvals[session.key, approval.number] = record.state, operation.act.call, approval.request

    def _attempt_recorded(self, session, record):
        operation = session.operations[record.operation]
        require(operation.result is None and not operation.open_attempt, "an Operation was reserved for twice")
        self.attempts[session.key, session.head + 1] = record
        if record.reconciles or not isinstance(operation.act, ToolUse):
            return
        self._check_authority(session, operation)
        if record.contract.consequential and any(
            other is not operation
            and other.name == operation.name
            and (other.in_doubt or (other.open_attempt and self._is_cancelled(relative)))
            for relative in self.sessions.values()
            if relative.root == session.root
            for other in relative.operations.values()
        ):
            require(self._approval(session, operation).covers_doubt, "a tool in doubt ran without an Approval for that")

    def _outcome_recorded(self, session, record):
        identity, outcome = (session.key, record.operation), record.outcome
        operation = self.operations[identity]
        if (session.key, record.attempt) in self.reported:
            require(record.spent == record.uncertain == NOTHING, "an Attempt was settled twice")
        elif record.attempt:
            self.reported.add((session.key, record.attempt))
        self.reply = outcome.text
        if not record.resolves:
            return
        require(identity not in self.findings or record.by, "an Operation was resolved twice")
        self.findings[identity] = record
        self._check_finding(identity)
        if isinstance(operation.act, Slice):
            self.streams[session.key, operation.turn].replies = outcome.text
        elif isinstance(operation.act, ModelCall) and (outcome.disposition == "succeeded" or outcome.interrupted):
            self.streams[session.key, operation.turn].replies += outcome.text

    def _chunked(self, session, record):
        stream = self.streams[session.key, record.turn]
        piece = record.text.encode() or self.reply.encode()[record.start :]
        require(record.number == stream.chunks + 1 and record.offset == len(stream.text), "a stream has a gap")
        require(record.size_bytes == len(piece) > 0, "a chunk has the wrong size")
        stream.chunks, stream.text = record.number, stream.text + piece

    def _text_reset(self, session, record):
        self.streams[session.key, record.turn].text = b""

    def _usage_settled(self, session, record):
        self.tokens_forgiven[session.key] += record.released.tokens

    # Authority

    def _approval(self, session, operation):
        grant, call = operation.authorized and operation.authorized.grant, operation.act.call
        require(grant, "a call that needs an Approval has no grant")
        state, approved, request = self.approvals[session.key, grant.approval]
        require(state == "approved", "a grant comes from an Approval that was not given")
        require((approved.name, approved.arguments_json) == (call.name, call.arguments_json), "a grant was stretched")
        uses = self.grant_uses[session.key, grant.approval]
        uses.add(operation.number)
        require(len(uses) <= request.terms.maximum_uses, "a grant was used too often")
        return request

    def _check_authority(self, session, operation):
        lineage = [self.sessions[key] for key in self.world.store.rows[session.key].lineage]
        names = (self.world.revisions[each.revision].definition.name for each in lineage)
        policies = [self.world.store.policies[name] for name in names if name in self.world.store.policies]
        decisions = [rule.decision for each in policies for rule in each.rules if rule.tool_name == operation.name]
        require("denied" not in decisions, "a call went ahead after its revocation")
        if operation.act.call.needs_approval or "requires_approval" in decisions:
            basis = self._approval(session, operation).basis
            require(basis == " ".join(each.digest for each in policies), "a grant outlived its Policy")
        # A late success can resolve an Operation whose repeat is on its way. The executor deduplicates that one.
        if not (operation.result and operation.result.disposition == "succeeded"):
            require(not operation.consumed, "a call went ahead after its Turn ended")
            require(not self._is_cancelled(session), "a call went ahead after an ancestor was cancelled")

    def _is_cancelled(self, session):
        """Whether an ancestor has stopped waiting for it, even if it has yet to hear of that."""
        parent = session.parent and self.sessions[session.parent.lineage[-1]]
        return parent and ((parent.key, session.parent.operation) in self.consumed or self._is_cancelled(parent))

    # Budgets

    def _check_account(self, session):
        account, held = session.account, NOTHING
        for operation in session.operations.values():
            if attempt := operation.open_attempt:
                held += attempt.record.reserved
        require(account.reserved == held, "reservations are not those of the open Attempts")
        if account.limits != Limits(depth=account.limits.depth):
            require(all((account.left(metric) or 0) >= 0 for metric in CUMULATIVE), "a budget is overdrawn")

    def _check_delegation(self, child):
        parent = self.sessions[child.parent.lineage[-1]]
        reserved = self.attempts[parent.key, child.parent.attempt].reserved
        require(child.account.depth_limit < parent.account.depth_limit, "a child may nest as deep as its parent")
        for metric in CUMULATIVE:
            if getattr(parent.account.limits, metric) is not None:
                limit = getattr(child.account.limits, metric)
                require(limit is not None and limit <= getattr(reserved, metric), "a child has more than was reserved")

    def billed(self, job, tokens):
        if self.world.revisions[job.revision].definition.model.metered:
            for key in self.world.store.rows[job.session].lineage:
                self.tokens_billed[key] += tokens
                limit = self.sessions[key].account.limits.tokens
                within = limit is None or self.tokens_billed[key] - self.tokens_forgiven[key] <= limit
                require(within, "the provider billed a tree for more than its budget")

    # The world outside

    def dispatched(self, job):
        attempt = job.session, job.attempt
        require(attempt in self.attempts, "an Attempt was dispatched before its commit")
        require(attempt not in self.dispatches, "an Attempt was dispatched twice")
        self.dispatches.add(attempt)

    def claimed(self, job):
        self._check_authority(self.sessions[job.session], self.operations[job.session, job.operation])

    def effect(self, job):
        identity = job.session, job.operation
        self.world.note(job.session, "has the effect of Operation", job.operation)
        require(identity not in self.effects, "a consequential effect happened twice")
        self.effects.add(identity)
        self._check_finding(identity)

    def _check_finding(self, identity):
        """A person may be wrong about what happened, but the kernel may not."""
        finding, attempts = self.findings.get(identity), self.operations[identity].attempts
        if finding and not finding.by and attempts and attempts[0].record.contract.consequential:
            succeeded = finding.outcome.disposition == "succeeded"
            require(succeeded == (identity in self.effects), "an Operation's result is not what happened")

    def acknowledged(self, job):
        require((job.session, job.attempt) in self.reported, "an Outcome was acknowledged and not kept")

    def answered(self, submission, reply):
        if not isinstance(reply, c.Refused):
            require(submission.receipt.id in self.world.store.receipts, "a command was acknowledged and not kept")
        if isinstance(reply, c.Done) and reply.turn and reply.turn.completed_at:
            require(self.turns[submission.session, reply.turn.number] == reply.turn, "a caller saw another ending")

    def check_all_finished(self):
        require(all(self.turns.values()), "no progress: a Turn never ended")
        require(not self.world.store.mail, "no progress: mail was never consumed")
        for session in self.sessions.values():
            require(not session.operations, "no progress: an Operation never finished")
            require(session.status != "closing", "no progress: a Session never finished closing")
            if session.parent:
                self._check_delegation(session)
        for actor in self.world.hosts.actors.values():
            require(not actor.writer.watchers, "no progress: a caller still waits for a Turn that has ended")
