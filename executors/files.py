"""Artifacts as work makes and reads them."""

import re
from typing import Protocol

from agentruntime.contract import MAX_ARTIFACT_BYTES
from agentruntime.errors import InvalidInput
from agentruntime.kernel.records import File
from agentruntime.messages import Artifact
from agentruntime.text import clean

_MEDIA_TYPE = re.compile(r"[a-z0-9][a-z0-9!#$&^_.+-]{0,126}/[a-z0-9][a-z0-9!#$&^_.+-]{0,126}")


class Files(Protocol):
    async def keep(self, tenant: str, principal: str, session: int, media_type: str, content: bytes) -> File: ...

    async def read(self, tenant: str, principal: str, artifact_id: str) -> bytes: ...


def bare_media_type(given: str) -> str:
    """Without parameters. Contract clients take `application/json` for an error, so JSON gets a `+json` type."""
    media_type = given.partition(";")[0].strip().lower()
    if not _MEDIA_TYPE.fullmatch(media_type):
        raise InvalidInput("a media type looks like text/plain or image/png")
    return "application/vnd.agentruntime+json" if media_type == "application/json" else media_type


def text_in(content: bytes, charset: str = "utf-8-sig") -> str | None:
    """None if it is not text in that charset. A NUL is how UTF-16 shows when it is read as UTF-8."""
    try:
        text = content.decode(charset)
    except UnicodeError:
        return None
    return None if "\0" in text else text


def checked(artifact: Artifact) -> tuple[str, bytes]:
    """Its media type and bytes."""
    content = clean(artifact.content).encode() if isinstance(artifact.content, str) else bytes(artifact.content)
    if not 0 < len(content) <= MAX_ARTIFACT_BYTES:
        raise InvalidInput(f"an artifact holds from 1 byte to {MAX_ARTIFACT_BYTES >> 20} MiB, not {len(content)} bytes")
    return bare_media_type(artifact.media_type), content
