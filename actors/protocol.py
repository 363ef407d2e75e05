"""What travels on the links: between a pool and its session actors, those and runners, and runners and tasks."""

import msgspec

from agentruntime.kernel.commands import Mail, Reply, Report, Started, Streamed, Submission
from agentruntime.kernel.jobs import Job
from agentruntime.kernel.records import Outcome
from agentruntime.messages import Stored

# Pool to session actor, and back. The number pairs a reply with its submission.
decode_submissions = msgspec.msgpack.Decoder(list[tuple[int, Submission]]).decode
decode_replies = msgspec.msgpack.Decoder(list[tuple[int, Reply]]).decode

EVERY_SESSION = 0


class Interest(Stored):
    """Whether the pool wants `Committed` and `Spoke` notices about a Session."""

    session: int
    wanted: bool


class Committed(Stored, tag=1):
    """Without a body, only a hint to look in the store."""

    session: int
    body: bytes = b""


class Spoke(Stored, tag=2):
    session: int
    turn: int
    attempt: int
    offset: int
    text: str


class Parked(Stored, tag=3):
    session: int
    submissions: int
    """How many of its pool's submissions the actor took while it held the Session."""
    due: bool = False


class Posted(Stored, tag=4):
    mail: Mail


Notice = Committed | Spoke | Parked | Posted
decode_interests = msgspec.msgpack.Decoder(list[Interest]).decode
decode_notices = msgspec.msgpack.Decoder(list[Notice]).decode


class Run(Stored, tag=1):
    job: Job
    follows: int = 0
    """If not 0, the Job holds only the messages or journal entries that come after those of this earlier Attempt."""


class Leave(Stored, tag=5):
    """The Session has parked, so its history need not be kept."""

    session: int


class Adopt(Stored, tag=2):
    """Send this Attempt's news here from now on."""

    session: int
    attempt: int


class Stop(Stored, tag=3):
    session: int
    attempt: int


class Acknowledge(Stored, tag=4):
    """This Attempt's Outcome is committed."""

    session: int
    attempt: int
    disposition: str


class Stranger(Stored, tag=0):
    """The answer to `Adopt` from a runner that does not have the Attempt."""

    attempt: int


Order = Run | Adopt | Stop | Acknowledge | Leave
News = tuple[int, Report | Started | Streamed | Stranger]
"""With the Session's key."""
decode_orders = msgspec.msgpack.Decoder(list[Order]).decode
decode_news = msgspec.msgpack.Decoder(list[News]).decode

# Runner to a shift, and back. None dismisses it.
decode_jobs = msgspec.msgpack.Decoder(list[Job | None]).decode
decode_shift_news = msgspec.msgpack.Decoder(list[tuple[int, str | int | Outcome]]).decode
"""With the shift's number: first the name of its process, and then each Job's Outcome.

An integer in place of an Outcome asks for the slice again, with its journal from that entry on.
"""
decode_shift_end = msgspec.msgpack.Decoder(tuple[int, Outcome | None]).decode
"""Its task's result: how many Jobs it did and, if its link failed, the last one's Outcome."""
