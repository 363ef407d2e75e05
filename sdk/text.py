"""The rules for text that enters the runtime from a user, a model or a tool."""

import re
from typing import Any

_SURROGATE = re.compile("[\ud800-\udfff]")
_SECRET_NAME = re.compile(r"passw|passphrase|secret|token$|credential|authorization|(api|private|access).?key", re.I)
_FENCE = re.compile(r"```(?:\w*[ \r]*\n|json)?(.*)```", re.DOTALL)
MASK = "**********"


def clean(text: str) -> str:
    """Replace each NUL and each unpaired surrogate with U+FFFD. Nothing else changes."""
    if not text.isascii() and _SURROGATE.search(text):
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text.replace("\0", "\ufffd")


def clean_value(value: Any) -> Any:
    """`clean` every string in a JSON-like value, keys included."""
    if isinstance(value, str):
        return clean(value)
    if isinstance(value, dict):
        return {clean(key) if isinstance(key, str) else key: clean_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [clean_value(item) for item in value]
    return value


def byte_length(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


def clip(text: str, limit_bytes: int, mark: str = "…") -> str:
    """`text`, or its start followed by `mark`, in at most `limit_bytes` of UTF-8."""
    if len(text) <= limit_bytes and byte_length(text) <= limit_bytes:
        return text
    room = max(limit_bytes - byte_length(mark), 0)
    return text[:room].encode()[:room].decode(errors="ignore") + mark


def unfenced(text: str) -> str:
    """Models often put JSON or code in a Markdown block."""
    stripped = text.strip()
    return fenced[1] if stripped.endswith("```") and (fenced := _FENCE.fullmatch(stripped)) else text


def masked(value: Any) -> Any:
    """A JSON-like value with whatever sits under a secret-looking key hidden."""
    if isinstance(value, dict):
        return {key: MASK if _SECRET_NAME.search(str(key)) else masked(item) for key, item in value.items()}
    if isinstance(value, list):
        return [masked(item) for item in value]
    return value
