"""Where blobs go: by owner and then by Session, so that erasing one Session touches no other."""

from hashlib import sha256

INLINE_BYTES = 256 * 1024
"""Artifacts and checkpoints up to this size stay in Postgres."""


def _owner(tenant: str, principal: str) -> str:
    return sha256(f"{tenant}/{principal}".encode()).hexdigest()[:24]


def session_folder(tenant: str, principal: str, key: int) -> str:
    return f"{_owner(tenant, principal)}/sessions/{key:016x}"


def upload_folder(tenant: str, principal: str, key: int) -> str:
    return f"{_owner(tenant, principal)}/uploads/{key:016x}"
