"""What can be told of a Session from those rows of its log that still decode, without folding them."""

from contextlib import suppress

import msgspec

from agentruntime.kernel import records as r
from agentruntime.kernel.amounts import NOTHING, UNLIMITED, Amount
from agentruntime.kernel.runtime import ToolUse
from agentruntime.kernel.state import Operation
from agentruntime.kernel.timeline import Stories


class Remains:
    def __init__(self) -> None:
        self.head = self.events = self._positions = 0
        self.parent: r.Parent | None = None
        self.parent_told = False
        self.unfinished: dict[int, int] = {}
        """Turns, with their positions."""
        self.unreadable: list[int] = []
        self.spent, self._limits = NOTHING, UNLIMITED
        self._calls = Stories()

    def read(self, head: int, body: bytes) -> None:
        after, self.head = self.head, head
        try:
            commit = r.decode_commit(body)
        except msgspec.DecodeError:
            # Any of its records may have been an event, and no sequence number may be used twice.
            self.events += head - after
            self.unreadable.append(head)
            return
        self.events = commit.events + sum(isinstance(record, r.Visible) for record in commit.records)
        for number, record in commit.numbered():
            self._hear(record, number, commit.at)

    def _hear(self, record: r.Record, number: int, at: int) -> None:
        with suppress(IndexError, AssertionError):  # It follows from a record that could not be read.
            self._calls.hear(record, number, at)
        if isinstance(record, r.Created):
            self.parent, self._limits = record.parent, record.limits
        elif isinstance(record, r.InputAdmitted):
            self._positions += 1
            self.unfinished[number] = self._positions
        elif isinstance(record, r.TurnEnded):
            self.unfinished.pop(record.turn, None)
        elif isinstance(record, r.ParentTold):
            self.parent_told = record.final
        elif isinstance(record, r.Proposed) and isinstance(record.request.act, ToolUse):
            self._calls.begin(record, number, at)
        elif isinstance(record, r.OutcomeRecorded):
            self.spent += record.spent
            if (call := self._calls.get(record.operation)) and not call.may_go_on and not call.operation.held:
                del self._calls[record.operation]

    def effects(self) -> list[Operation]:
        """The calls of consequential tools that have been tried, and not concluded."""
        calls = (each.operation for each in self._calls.values())
        return [
            call
            for call in calls
            if (call.result is None or call.held) and any(each.record.contract.consequential for each in call.attempts)
        ]

    def unaccounted_usage(self) -> Amount:
        """Whatever else of its budget it may have spent."""
        tokens = max((self._limits.tokens or 0) - self.spent.tokens, 0)
        return Amount(tokens, nanodollars=max((self._limits.nanodollars or 0) - self.spent.nanodollars, 0))
