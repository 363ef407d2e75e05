"""A Session while a session actor holds it."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from agentruntime.actors.histories import Shared
from agentruntime.kernel.commands import Reply, Streamed, Submission
from agentruntime.kernel.definitions import Revision
from agentruntime.kernel.writer import Letter, Writer
from agentruntime.text import byte_length

CHUNK_AFTER_SECONDS = 1.0
MAX_CHUNK_AFTER_SECONDS = 4.0
"""The wait doubles up to this. A slow reply's rows would otherwise take more room than its text."""
CHUNK_AFTER_BYTES = 16 * 1024

Answer = Callable[[Reply], None] | None


def tell(replies: Iterable[tuple[Answer, Reply]]) -> None:
    for answer, reply in replies:
        if answer:
            answer(reply)


@dataclass(slots=True)
class Draft:
    """The text of a model's reply that has been heard and not yet handed to the writer."""

    operation: int
    attempt: int
    turn: int
    turn_offset: int
    """Where the reply starts in the Turn's text."""
    written_bytes: int = 0
    heard_bytes: int = 0
    pieces: list[str] = field(default_factory=list)
    since: float = 0
    wait_seconds: float = CHUNK_AFTER_SECONDS

    def hear(self, news: Streamed) -> str:
        """The part that is new. A runner repeats all that it has to a writer that adopts its work."""
        known = self.heard_bytes - news.offset
        text = news.text if not known else news.text.encode()[known:].decode() if known > 0 else ""
        if text:
            if not self.pieces:
                self.since = time.monotonic()
            self.pieces.append(text)
            self.heard_bytes += byte_length(text)
        return text

    def is_due(self, now: float) -> bool:
        waiting_bytes = self.heard_bytes - self.written_bytes
        return waiting_bytes >= CHUNK_AFTER_BYTES or (waiting_bytes > 0 and now - self.since >= self.wait_seconds)


class Resident(Writer[Answer]):
    """While it is `occupied`, a load, a commit or a parking is queued or under way, and no other may be."""

    revisions: dict[int, Revision]

    def __init__(self, key: int) -> None:
        super().__init__(key, {})
        self.occupied = self.seated = False
        self.submissions = self.failures = 0
        self.active_at = time.monotonic()
        self.tenant = ""
        self.attempts: dict[int, tuple[int, int, bool]] = {}
        """Those that a runner has been given or asked about: its ID, the Operation, and whether it must be claimed."""
        self.draft: Draft | None = None
        self.shared: Shared | None = None
        self.timer: asyncio.TimerHandle | None = None

    def take_letters(self, *kinds: type) -> list[Letter[Answer]]:
        taken = [each for each in self.mailbox if isinstance(each.submission.command, kinds)]
        self.mailbox = deque(each for each in self.mailbox if not isinstance(each.submission.command, kinds))
        return taken

    def write_draft(self) -> None:
        if (draft := self.draft) and draft.pieces:
            text = Streamed(draft.operation, draft.attempt, draft.written_bytes, "".join(draft.pieces))
            draft.pieces, draft.written_bytes = [], draft.heard_bytes
            draft.wait_seconds = min(2 * draft.wait_seconds, MAX_CHUNK_AFTER_SECONDS)
            self.post(Submission(self.key, text), None)
