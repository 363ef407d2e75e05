"""Reading what callers send, strictly and within bounds."""

import json
import re
from typing import Any, NoReturn

import msgspec
from starlette.types import Receive

from agentruntime.errors import InvalidInput
from agentruntime.text import byte_length, clean_value

MAX_BODY_BYTES = 4 * 1024 * 1024
MAX_VALUE_BYTES = 64 * 1024
MAX_NESTING = 64

_QUOTED_VALUE = re.compile(r"(value) .*?(?= - at `|$)", re.DOTALL)


async def read(receive: Receive, declared_length: bytes | None, limit_bytes: int) -> bytes:
    """Refuses a body that is too large before reading it, or as soon as it grows so."""
    size, pieces = int(declared_length or 0), []
    if size <= limit_bytes:
        size = 0
        while size <= limit_bytes:
            message = await receive()
            if message["type"] != "http.request":
                raise InvalidInput("the connection closed before the whole body arrived")
            pieces.append(piece := message.get("body", b""))
            size += len(piece)
            if size <= limit_bytes and not message.get("more_body"):
                return b"".join(pieces)
    raise InvalidInput(f"the body is over the limit of {limit_bytes >> 20} MiB")


def _refuse_constant(name: str) -> NoReturn:
    raise InvalidInput(f"the body is not valid JSON: it holds {name}")


def parse(content: bytes, kind: Any) -> Any:
    """JSON as the type `kind`, with every string `clean`. No body at all counts as an empty object."""
    try:
        value = json.loads(content or b"{}", parse_constant=_refuse_constant)
        if b"\\u" in content or not content.isascii() or b"\0" in content:
            value = clean_value(value)
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"the body is not valid: {without_values(error)}") from None
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise InvalidInput(f"the body is not valid JSON: {error.msg} ({place})") from None
    except UnicodeDecodeError as error:
        raise InvalidInput(f"the body is not UTF-8, at byte {error.start}") from None
    except (RecursionError, ValueError):
        raise InvalidInput("the body is nested too deeply, or holds too long a number") from None


def without_values(error: msgspec.ValidationError) -> str:
    return _QUOTED_VALUE.sub(r"\1", str(error)).replace(r"(?!\\n)", "")


def stored_json(value: Any, what: str, limit_bytes: int = MAX_VALUE_BYTES) -> str:
    """Any JSON value that a caller may have us keep."""
    level = [value]
    for _ in range(MAX_NESTING + 1):
        containers = [
            each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list)
        ]
        level = [item for container in containers for item in container]
    if containers:
        raise InvalidInput(f"{what} is nested more than {MAX_NESTING} deep")
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except ValueError:
        raise InvalidInput(f"{what} holds a number that is too large") from None
    return within(text, what, limit_bytes)


def within(text: str, what: str, limit_bytes: int = MAX_VALUE_BYTES) -> str:
    if byte_length(text) > limit_bytes:
        raise InvalidInput(f"{what} is over the limit of {limit_bytes} bytes")
    return text
