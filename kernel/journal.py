"""A workflow Turn's journal: all that its code has asked for and been told, in the order that it happened.

It is a list of encoded entries that only grows, so a worker can be sent and read just the part that is new.
"""

from collections.abc import Iterator

import msgspec

from agentruntime.contract import ArtifactReference
from agentruntime.extensions import Disposition
from agentruntime.messages import Stored

MAX_JOURNAL_BYTES = 16 * 1024 * 1024


class Asked(Stored):
    step: int
    name: str
    fingerprint: str


class Sliced(Stored, tag=1):
    """Written by the worker: what one slice of this version of the code asked for."""

    version: int
    code_digest: str
    asked: tuple[Asked, ...] = ()
    ticks: int = 0
    """If its time ran out, how often the code had been resumed since its last result. 0 if it could go no further."""
    given: int = 0
    """How many results the code had been given."""
    state_version: int = 0
    """The version of the state that the Turn began with."""


class Returned(Stored, tag=2):
    """Written by the kernel: the result of one step."""

    step: int
    at: int
    disposition: Disposition
    text: str = ""
    whole: tuple[ArtifactReference, ...] = ()
    """The parts of the whole result, if `text` is only its preview."""


class Kept(Stored, tag=3):
    """Written by the kernel: the artifacts that the next `Sliced` entry's slice made, in order."""

    references: tuple[ArtifactReference, ...]


class Handed(msgspec.Struct):
    """As JSON, the Input of the Turn that handles a detached Operation's result."""

    operation_id: str
    name: str
    disposition: Disposition
    text: str
    values_version: int
    arguments_json: str = "{}"
    whole: tuple[ArtifactReference, ...] = ()


Entry = Sliced | Returned | Kept
_decode = msgspec.msgpack.Decoder(Entry).decode


def encode(entry: Entry) -> bytes:
    return msgspec.msgpack.encode(entry)


def entries(journal: list[bytes]) -> Iterator[Entry]:
    return map(_decode, journal)
